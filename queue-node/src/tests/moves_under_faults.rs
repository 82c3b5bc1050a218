//! A queue moves to and fro under traffic, while either partition crashes or fails over at any step.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use warren_catalog::{Move, Request};
use warren_proto::flow::Flow;
use warren_proto::parcel::*;
use warren_proto::*;
use warren_store::{Commit, Store};

use super::rig::*;
use crate::Rules;

const STEPS: usize = 1500;
const ENDS: [Address; 2] = [HERE, THERE];

/// The catalog at one index.
#[derive(Clone, Copy, Default)]
struct Definition {
    home: usize,
    plan: Option<Move>,
    horizon: CatalogIndex,
}

struct End {
    rig: Rig,
    /// How far it has followed the catalog.
    index: usize,
    /// What a leader has said, and the commit that each waits for.
    withheld: VecDeque<(Commit, Address, Parcel)>,
}

#[derive(Default)]
struct Consumer {
    id: u64,
    held: Vec<Seen>,
    /// Acks, each with the barrier that will cover it.
    uncommitted: Vec<(u64, Seen)>,
    barriers: u64,
}

struct World {
    random: Rng,
    catalog: Vec<Definition>,
    /// They may take effect after their sender has crashed.
    requests: Vec<Request>,
    ends: [End; 2],
    links: BTreeMap<(Address, Address), VecDeque<Parcel>>,
    front_index: usize,
    flow: Flow<()>,
    last_routed: [Option<(Epoch, BatchSeq)>; 2],
    published: u32,
    consumer: Option<Consumer>,
    seen: BTreeSet<u32>,
    moves: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let ends = ENDS.map(|address| {
            let mut rig = Rig::at(address, random.bool(), Vec::new(), Timestamp(1000));
            rig.store().misses = Some((20, random.fork()));
            End { rig, index: 0, withheld: VecDeque::new() }
        });
        let mut world = Self {
            consumer: random.bool().then(Consumer::default),
            random,
            catalog: vec![Definition::default()],
            requests: Vec::new(),
            ends,
            links: BTreeMap::new(),
            front_index: 0,
            flow: Flow::new(FLOW, FRONT),
            last_routed: [None; 2],
            published: 0,
            seen: BTreeSet::new(),
            moves: 0,
        };
        world.ends[0].rig.declare(durable());
        world.reattach();
        world
    }

    fn send(&mut self, from: Address, to: Address, parcel: Parcel) {
        self.links.entry((from, to)).or_default().push_back(parcel);
    }

    fn home(&self) -> Address {
        ENDS[self.catalog[self.front_index].home]
    }

    fn command(&mut self, command: Command) {
        self.send(FRONT, self.home(), Parcel::Command(command));
    }

    fn reattach(&mut self) {
        let catalog = CatalogIndex(self.front_index as u64);
        if let Some(Consumer { id, held, uncommitted, .. }) = &self.consumer {
            let acked = uncommitted.iter().map(|(_, seen)| IdRange::new(seen.id, 1)).collect();
            let claim = Reattachment { acked, ..claim(*id, Some(Subscription { prefetch: 4, ..terms(*id) }), held) };
            let operation = Operation::Reattach(Box::new(claim));
            self.command(Command::Request { id: RequestId(0), catalog, queue: QUEUE, operation });
        }
        self.command(Command::Reattached(catalog));
    }

    fn change_catalog(&mut self, change: impl FnOnce(&mut Definition, CatalogIndex)) {
        let mut next = self.catalog[self.catalog.len() - 1];
        change(&mut next, CatalogIndex(self.catalog.len() as u64));
        self.catalog.push(next);
    }

    fn take_request(&mut self) {
        let request = self.requests.swap_remove(self.random.usize(..self.requests.len()));
        let mut finished = false;
        self.change_catalog(|it, index| match (request, &mut it.plan) {
            (Request::SwitchMove { id, .. }, Some(plan)) if plan.id == id && plan.switched.is_none() => {
                (plan.switched, it.home) = (Some(index), plan.to.0 as usize);
            }
            (Request::FinishMove { id, .. }, Some(plan)) if plan.id == id => (it.plan, finished) = (None, true),
            _ => {}
        });
        self.moves += usize::from(finished);
    }

    /// What the catalog at `index` places at one end.
    fn placed(&self, end: usize, index: usize) -> Option<Rules> {
        let Definition { home, plan, .. } = self.catalog[index];
        (home == end || plan.is_some()).then(|| Rules { moving: plan.map(Box::new), ..durable() })
    }

    fn follow(&mut self, end: usize, until: usize) {
        for index in self.ends[end].index + 1..=until.min(self.catalog.len() - 1) {
            let (placed, End { rig, .. }) = (self.placed(end, index), &mut self.ends[end]);
            let rig = if let Some(rules) = placed { rig.declare(rules) } else { rig.remove() };
            rig.learn(|neighbours| neighbours.horizon = self.catalog[index].horizon);
            self.ends[end].index = index;
        }
    }

    fn flush(&mut self, end: usize) {
        let End { rig, index, withheld } = &mut self.ends[end];
        let parcels: Vec<_> = rig.partition.flush(CatalogIndex(*index as u64), rig.now).collect();
        let commit = if rig.identity.replicated { rig.store().commit() } else { Commit(0) };
        withheld.extend(parcels.into_iter().map(|(to, parcel)| (commit, to, parcel)));
        self.requests.extend(std::iter::from_fn(|| rig.partition.poll_move_request()));
        let safe = rig.store().safe();
        while let Some((_, to, parcel)) = self.ends[end].withheld.pop_front_if(|(commit, ..)| *commit <= safe) {
            self.send(ENDS[end], to, parcel);
        }
    }

    fn crash(&mut self, end: usize) {
        let index = self.catalog.len() - 1;
        let queues = self.placed(end, index).map(|rules| (QUEUE, rules)).into_iter().collect();
        let mut rig = std::mem::replace(&mut self.ends[end].rig, Rig::new(durable()));
        rig.pass(1).learn(|neighbours| neighbours.horizon = self.catalog[index].horizon);
        let rig = rig.crash_since(queues, CatalogIndex(index as u64));
        let replicated = rig.identity.replicated;
        self.ends[end] = End { rig, index, withheld: VecDeque::new() };
        // What it had sent to the other partition may still arrive.
        self.links.retain(|&(from, to), _| to != ENDS[end] && (from, to) != (ENDS[end], FRONT));
        self.flow.fail(self.flow.epoch());
        if self.home() == ENDS[end] {
            if let Some(consumer) = self.consumer.as_mut().filter(|_| !replicated) {
                *consumer = Consumer { id: consumer.id + 1, ..Consumer::default() };
            }
            self.reattach();
        }
    }

    fn route(&mut self) {
        while let Some(Publish { stamp, batch }) = self.flow.poll_send() {
            let end = self.catalog[stamp.catalog.0 as usize].home;
            let last = self.last_routed[end].replace((stamp.epoch, stamp.batch));
            let stamp = Stamp { after: last.filter(|(epoch, _)| *epoch == stamp.epoch).map(|last| last.1), ..stamp };
            let (spans, queues) = (vec![Span { position: 0, records: batch.records, queues: 0..1 }], vec![QUEUE]);
            let routed = Routed {
                stamp,
                vhost: Default::default(),
                share: Share::WHOLE,
                dead_letters: false,
                spans,
                queues,
                positions: vec![],
            };
            self.send(ROUTER, ENDS[end], Parcel::Routed(routed));
        }
    }

    fn carry(&mut self, (from, to): (Address, Address)) {
        let Some(parcel) = self.links.get_mut(&(from, to)).and_then(VecDeque::pop_front) else { return };
        let Some(end) = ENDS.iter().position(|end| *end == to) else { return self.hear(from, parcel) };
        if let Parcel::Routed(Routed { stamp: Stamp { catalog, .. }, .. })
        | Parcel::Command(Command::Request { catalog, .. }) = &parcel
        {
            self.follow(end, catalog.0 as usize);
        }
        self.ends[end].rig.give(from, parcel);
        self.flush(end);
    }

    fn hear(&mut self, from: Address, parcel: Parcel) {
        let is_home = from == self.home();
        match (parcel, self.consumer.as_mut().filter(|_| is_home)) {
            (Parcel::Settled(settled), _) => self.flow.handle_settled(from, settled),
            (Parcel::EpochFailed(_, epoch), _) => _ = self.flow.fail(epoch),
            (Parcel::Committed(number), Some(consumer)) => consumer.uncommitted.retain(|(by, _)| *by > number),
            (parcel @ Parcel::Deliveries(_), Some(consumer)) => {
                for seen in Sent(vec![parcel]).seen() {
                    let is_next = self.seen.last().is_none_or(|last| *last < seen.number);
                    assert!(seen.redelivered || is_next, "{seen:?} is an unmarked duplicate, or out of order");
                    self.seen.insert(seen.number);
                    consumer.held.push(seen);
                }
            }
            (Parcel::Notice(_, notice), _) => panic!("the consumer is told {notice:?}"),
            _ => {}
        }
        while let Some(verdict) = self.flow.poll_settled() {
            assert_eq!(verdict.refused, []);
        }
    }

    fn ack(&mut self) {
        let Some(consumer) = self.consumer.as_mut().filter(|consumer| !consumer.held.is_empty()) else { return };
        let seen = consumer.held.swap_remove(self.random.usize(..consumer.held.len()));
        consumer.barriers += 1;
        consumer.uncommitted.push((consumer.barriers, seen));
        let (barrier, consumer) = (consumer.barriers, ConsumerId(consumer.id));
        self.command(Command::Settle { consumer, outcome: Outcome::Ack, ids: ids_of(&[seen]), catalog: INDEX });
        self.command(Command::Barrier(barrier));
    }

    /// Does one thing. Unless it is `wild`, that adds no work.
    fn step(&mut self, wild: bool) {
        let end = self.random.usize(..2);
        match self.random.u8(..100) {
            0 if wild => self.crash(end),
            1 if wild => self.change_catalog(|it, id| {
                let (from, to) = (PartitionId(it.home as u32), PartitionId(1 - it.home as u32));
                it.plan = it.plan.or(Some(Move { id, from, to, switched: None }));
            }),
            2 if wild && end == 0 => match self.random.u8(..3) {
                0 => self.change_catalog(|it, _| _ = it.plan.take_if(|plan| plan.switched.is_none())),
                1 => drop(self.links.remove(&(HERE, THERE)).zip(self.links.remove(&(THERE, HERE)))),
                _ => _ = self.flow.fail(self.flow.epoch()),
            },
            3..8 if wild => {
                let first = self.published;
                self.published += self.random.u32(1..4);
                let batch =
                    Batch { vhost: VhostId(0), records: Message::encode(&plain(first..self.published)), death: None };
                self.flow.push(batch, CatalogIndex(self.front_index as u64), ());
            }
            8..12 if !self.requests.is_empty() => self.take_request(),
            12..15 => {
                let oldest = self.flow.oldest_catalog().unwrap_or(CatalogIndex(self.front_index as u64));
                if self
                    .catalog
                    .last()
                    .is_some_and(|it| it.plan.map(|plan| plan.switched.unwrap_or(plan.id)) > Some(it.horizon))
                {
                    self.change_catalog(|it, _| it.horizon = oldest);
                }
            }
            15..22 => self.follow(end, self.ends[end].index + 2),
            22..29 if self.front_index + 1 < self.catalog.len() => {
                let before = self.home();
                self.front_index += 1;
                if self.home() != before {
                    self.reattach();
                }
            }
            29..39 => return self.ends[end].rig.store().sync(),
            39..43 => self.ends.iter_mut().for_each(|end| end.rig.pass(25).load()),
            43..50 => self.ack(),
            _ => {
                let busy: Vec<_> =
                    self.links.iter().filter(|(_, link)| !link.is_empty()).map(|(ends, _)| *ends).collect();
                self.random.choice(busy).into_iter().for_each(|link| self.carry(link));
            }
        }
        self.route();
        self.flush(end);
    }

    fn is_quiet(&self) -> bool {
        let last = self.catalog.len() - 1;
        self.catalog[last].plan.is_none()
            && self.flow.is_settled()
            && [self.front_index, self.ends[0].index, self.ends[1].index] == [last; 3]
            && (self.consumer.is_none() || self.seen.len() == self.published as usize)
    }
}

/// Gives the number of moves that were finished.
fn run(seed: u64) -> usize {
    let mut world = World::new(seed);
    (0..STEPS).for_each(|_| world.step(true));
    for step in 0.. {
        assert!(step < 20 * STEPS, "a move is stuck, or a confirmed message is lost");
        world.step(false);
        if world.is_quiet() {
            break;
        }
    }
    let home = world.catalog[world.front_index].home;
    world.ends.iter_mut().for_each(|end| drop(end.rig.finish()));
    assert!(world.ends[1 - home].rig.store().state.queues.is_empty(), "the other end has kept a copy");
    if world.consumer.is_none() {
        let drained = world.ends[home].rig.pass(500).subscribe(terms(1)).finish().numbers_for(1);
        assert_eq!(drained, Vec::from_iter(0..world.published));
    }
    world.moves
}

#[test]
fn a_move_loses_duplicates_and_reorders_nothing_whatever_crashes_when() {
    let seeds = std::env::var("WARREN_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    let attempt = |seed| std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed} fails"));
    let moves: usize = (0..seeds).map(attempt).sum();
    assert!(moves as u64 >= seeds, "only {moves} moves were finished");
}
