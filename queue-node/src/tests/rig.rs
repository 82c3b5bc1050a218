//! A partition on virtual time, with the test in the place of fronts and routers.

use std::ops::Range;
use std::sync::Arc;

use warren_catalog::{Move, Request};
use warren_proto::parcel::*;
use warren_proto::record::{Flags, Record, Records};
use warren_proto::*;
use warren_store::Contents;

use super::store::TestStore;
use crate::{DeadLetterRoute, Identity, Neighbours, Partition, Rules};

pub const QUEUE: QueueId = QueueId(1);
pub const FRONT: Address = Address { node: NodeId(1), port: Port::Front(0) };
pub const ROUTER: Address = Address { node: NodeId(2), port: Port::Router(0) };
pub const HERE: Address = Address { node: NodeId(3), port: Port::Partition(PartitionId(0)) };
pub const THERE: Address = Address { node: NodeId(4), port: Port::Partition(PartitionId(1)) };
pub const FLOW: FlowId = FlowId { session: SessionId(1), serial: 1 };
pub const INDEX: CatalogIndex = CatalogIndex(7);

/// A persistent message whose number is in its properties.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub number: u32,
    pub priority: u8,
    pub ttl_ms: Option<u64>,
    pub size: u32,
}

impl Message {
    pub fn encode(messages: &[Self]) -> Records {
        let mut bytes = Vec::new();
        for &Self { number, priority, ttl_ms, size } in messages {
            let (properties, body) = (&number.to_le_bytes(), &vec![0; size as usize]);
            Record { flags: Flags::PERSISTENT, priority, ttl_ms, properties, body, ..Record::default() }
                .write(&mut bytes);
        }
        Records::parse(bytes.into()).unwrap()
    }
}

pub fn plain(numbers: Range<u32>) -> Vec<Message> {
    numbers.map(|number| Message { number, ..Message::default() }).collect()
}

pub fn numbers(records: &Records) -> Vec<u32> {
    records.iter().map(|record| u32::from_le_bytes(record.properties.try_into().unwrap())).collect()
}

pub fn durable() -> Rules {
    Rules { durable: true, ..Rules::default() }
}

pub fn with_dead_letters() -> Rules {
    Rules { dead_letters: Some(Box::new(DeadLetterRoute::default())), ..durable() }
}

pub fn terms(consumer: u64) -> Subscription {
    let (consumer, credit_bytes) = (ConsumerId(consumer), u64::MAX);
    Subscription {
        consumer,
        no_ack: false,
        exclusive: false,
        priority: 0,
        prefetch: 0,
        credit_bytes,
        metered: false,
        carrier: false,
        has_short_cut: false,
    }
}

/// The claim of a consumer that holds these.
pub fn claim(consumer: u64, subscription: Option<Subscription>, held: &[Seen]) -> Reattachment {
    Reattachment { consumer: ConsumerId(consumer), subscription, held: ids_of(held), acked: vec![], rejected: vec![] }
}

pub fn ids_of(seen: &[Seen]) -> Vec<IdRange> {
    seen.iter().map(|seen| IdRange::new(seen.id, 1)).collect()
}

pub fn id_of(partition: Address) -> PartitionId {
    PartitionId(u32::from(partition == THERE))
}

/// One delivered message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub consumer: u64,
    pub number: u32,
    pub id: MessageId,
    pub redelivered: bool,
    pub returns: u32,
}

pub fn seen_in(delivery: &Delivery) -> Vec<Seen> {
    let &Delivery { consumer: ConsumerId(consumer), first, redelivered, returns, ref records, .. } = delivery;
    let see = |(offset, number)| Seen { consumer, number, id: first.plus(offset), redelivered, returns };
    (0..).zip(numbers(records)).map(see).collect()
}

/// What a partition has sent, in order.
#[derive(Debug, Default)]
pub struct Sent(pub Vec<Parcel>);

macro_rules! pick {
    ($sent:expr, $pattern:pat => $value:expr) => {
        $sent.0.iter().filter_map(|parcel| if let $pattern = parcel { Some($value) } else { None })
    };
}

impl Sent {
    pub fn seen(&self) -> Vec<Seen> {
        pick!(self, Parcel::Deliveries(deliveries) => deliveries).flatten().flat_map(seen_in).collect()
    }

    pub fn numbers_for(&self, consumer: u64) -> Vec<u32> {
        self.seen().iter().filter(|seen| seen.consumer == consumer).map(|seen| seen.number).collect()
    }

    pub fn replies(&self) -> Vec<Result<Reply, Refusal>> {
        pick!(self, Parcel::Reply(_, response) => response.clone()).collect()
    }

    pub fn notices(&self) -> Vec<(u64, Notice)> {
        pick!(self, Parcel::Notice(consumer, notice) => (consumer.0, *notice)).collect()
    }

    /// Each answered batch, with its refused positions.
    pub fn verdicts(&self) -> Vec<(u64, Vec<u32>)> {
        pick!(self, Parcel::Settled(it) => (it.batch.0, it.refused.iter().cloned().flatten().collect())).collect()
    }

    pub fn batches(&self) -> Vec<Publish> {
        pick!(self, Parcel::Publish(publish) => publish.clone()).collect()
    }

    pub fn dead(&self) -> Vec<(u32, DeathReason)> {
        let letters = |Publish { batch, .. }| {
            let reason = batch.death.unwrap().reason;
            numbers(&batch.records).into_iter().map(move |number| (number, reason))
        };
        self.batches().into_iter().flat_map(letters).collect()
    }
}

pub struct Rig {
    pub partition: Partition<TestStore>,
    pub now: Timestamp,
    pub identity: Identity,
    pub neighbours: Neighbours,
    queues: Vec<(QueueId, Rules)>,
    last_batch: u64,
}

impl Rig {
    pub fn new(rules: Rules) -> Self {
        Self::with_queues(vec![(QUEUE, rules)])
    }

    pub fn with_queues(queues: Vec<(QueueId, Rules)>) -> Self {
        Self::at(HERE, false, queues, Timestamp(1000))
    }

    /// The first leader of a replicated partition.
    pub fn replicated(rules: Rules) -> Self {
        let mut rig = Self::at(HERE, true, Vec::new(), Timestamp(1000));
        rig.declare(rules).finish();
        rig
    }

    pub fn at(address: Address, replicated: bool, queues: Vec<(QueueId, Rules)>, now: Timestamp) -> Self {
        let flow = FlowId { session: SessionId(address.node.0), serial: 0 };
        let identity = Identity { address, flow, since: CatalogIndex(0), replicated };
        let hosts = [HERE, THERE].map(|address| (id_of(address), vec![address.node])).into();
        let neighbours = Neighbours { routers: vec![ROUTER], hosts, ..Neighbours::default() };
        Self::open((identity, neighbours), Default::default(), queues, now)
    }

    fn open(
        (identity, neighbours): (Identity, Neighbours),
        (mut store, held): (TestStore, Contents),
        queues: Vec<(QueueId, Rules)>,
        now: Timestamp,
    ) -> Self {
        store.replicated = identity.replicated;
        let mut partition = Partition::new(identity, store, held, queues.clone(), now);
        partition.set_neighbours(&Arc::new(neighbours.clone()));
        partition.await_fronts(vec![FRONT]);
        Self { partition, now, identity, neighbours, queues, last_batch: 0 }
    }

    /// Changes what the partition knows of the cluster.
    pub fn learn(&mut self, change: impl FnOnce(&mut Neighbours)) -> &mut Self {
        change(&mut self.neighbours);
        self.partition.set_neighbours(&Arc::new(self.neighbours.clone()));
        self
    }

    pub fn declare(&mut self, rules: Rules) -> &mut Self {
        self.queues = vec![(QUEUE, rules.clone())];
        self.partition.handle_declared(QUEUE, rules, self.now);
        self
    }

    pub fn remove(&mut self) -> &mut Self {
        self.queues.clear();
        self.partition.handle_removed(QUEUE);
        self
    }

    /// Declares [`QUEUE`] again, with this move.
    pub fn plan(&mut self, plan: Option<Move>) -> &mut Self {
        self.declare(Rules { moving: plan.map(Box::new), ..self.queues[0].1.clone() })
    }

    /// Starts to move [`QUEUE`] to a new partition, and gives that.
    pub fn start_move(&mut self, replicated: bool) -> (Self, Move) {
        let address = if self.identity.address == HERE { THERE } else { HERE };
        let (from, to) = (id_of(self.identity.address), id_of(address));
        let plan = Move { id: CatalogIndex(1 + u64::from(to.0)), from, to, switched: None };
        let mut target = Self::at(address, replicated, Vec::new(), self.now);
        target.learn(|neighbours| neighbours.routers.clone_from(&self.neighbours.routers));
        target.command(Command::Reattached(CatalogIndex(0))).finish();
        self.learn(|neighbours| neighbours.horizon = neighbours.horizon.max(plan.id));
        target.declare(self.plan(Some(plan)).queues[0].1.clone());
        (target, plan)
    }

    /// Carries a move's parcels there and back once. Says whether there were any.
    pub fn exchange(&mut self, target: &mut Self) -> bool {
        let carry = |from: &mut Self, to: &mut Self| {
            let Sent(parcels) = from.finish();
            assert!(parcels.iter().all(|parcel| matches!(parcel, Parcel::Transfer(_))), "{parcels:?}");
            parcels.into_iter().map(|parcel| _ = to.give(from.identity.address, parcel)).count()
        };
        carry(self, target) + carry(target, self) > 0
    }

    /// Moves [`QUEUE`] to a new partition, which then waits for its consumers.
    pub fn move_away(mut self, replicated: bool) -> Self {
        let (mut target, plan) = self.start_move(replicated);
        while self.exchange(&mut target) {}
        assert_eq!(self.partition.poll_move_request(), Some(Request::SwitchMove { queue: QUEUE, id: plan.id }));
        for rig in [&mut self, &mut target] {
            rig.plan(Some(Move { switched: Some(INDEX), ..plan })).learn(|neighbours| neighbours.horizon = INDEX);
        }
        target.store().misses = self.store().misses.clone();
        while self.exchange(&mut target) {}
        assert_eq!(target.partition.poll_move_request(), Some(Request::FinishMove { queue: QUEUE, id: plan.id }));
        assert_eq!((self.remove().finish().0, self.store().state.queues.len()), (vec![], 0));
        target.plan(None);
        target
    }

    /// Loses what was not synced, and starts again: as a new leader, if it is replicated.
    pub fn crash(self) -> Self {
        let queues = self.queues.clone();
        self.crash_into(queues)
    }

    pub fn crash_into(self, queues: Vec<(QueueId, Rules)>) -> Self {
        self.crash_since(queues, INDEX)
    }

    /// The same, with the catalog at `index`.
    pub fn crash_since(self, queues: Vec<(QueueId, Rules)>, index: CatalogIndex) -> Self {
        let flow = FlowId { serial: self.identity.flow.serial + 1, ..self.identity.flow };
        let since = if self.identity.replicated { CatalogIndex(0) } else { index };
        let identity = Identity { flow, since, ..self.identity };
        Self::open((identity, self.neighbours), self.partition.abort().0.crash(), queues, self.now)
    }

    pub fn store(&mut self) -> &mut TestStore {
        self.partition.store()
    }

    /// The messages that the store holds for [`QUEUE`], in the order of their numbers.
    pub fn stored(&mut self) -> Vec<u32> {
        let messages = self.store().state.queues[&QUEUE].messages.values();
        let mut stored: Vec<_> = messages.map(|stored| numbers(&stored.records.clone().take(1))[0]).collect();
        stored.sort_unstable();
        stored
    }

    /// The flow's next batch, as one span.
    pub fn batch(&mut self, messages: &[Message], queues: &[QueueId]) -> Routed {
        self.last_batch += 1;
        let stamp = Stamp {
            flow: FLOW,
            source: FRONT,
            epoch: Epoch(1),
            batch: BatchSeq(self.last_batch),
            after: (self.last_batch > 1).then(|| BatchSeq(self.last_batch - 1)),
            settled_below: BatchSeq(1),
            catalog: INDEX,
            resent: false,
            from_consumer: false,
        };
        let span = Span { position: 0, records: Message::encode(messages), queues: 0..queues.len() as u32 };
        let (spans, queues) = (vec![span], queues.to_vec());
        Routed {
            stamp,
            vhost: Default::default(),
            share: Share::WHOLE,
            dead_letters: false,
            spans,
            queues,
            positions: Vec::new(),
        }
    }

    pub fn route(&mut self, routed: Routed) -> &mut Self {
        self.give(ROUTER, Parcel::Routed(routed))
    }

    pub fn publish(&mut self, messages: &[Message]) -> &mut Self {
        let routed = self.batch(messages, &[QUEUE]);
        self.route(routed)
    }

    pub fn give(&mut self, from: Address, parcel: Parcel) -> &mut Self {
        self.partition.handle_parcel(from, parcel, self.now);
        self
    }

    pub fn command(&mut self, command: Command) -> &mut Self {
        self.give(FRONT, Parcel::Command(command))
    }

    pub fn request_of(&mut self, queue: QueueId, operation: Operation) -> &mut Self {
        self.command(Command::Request { id: RequestId(0), catalog: INDEX, queue, operation })
    }

    pub fn request(&mut self, operation: Operation) -> &mut Self {
        self.request_of(QUEUE, operation)
    }

    pub fn subscribe(&mut self, terms: Subscription) -> &mut Self {
        self.request(Operation::Subscribe(terms))
    }

    pub fn settle(&mut self, outcome: Outcome, seen: &[Seen]) -> &mut Self {
        self.command(Command::Settle {
            consumer: ConsumerId(seen[0].consumer),
            outcome,
            ids: ids_of(seen),
            catalog: INDEX,
        })
    }

    pub fn reattach(&mut self, claim: Reattachment) -> &mut Self {
        self.request(Operation::Reattach(Box::new(claim)))
    }

    pub fn reattached(&mut self) -> &mut Self {
        self.command(Command::Reattached(INDEX))
    }

    /// Answers a batch of dead letters.
    pub fn answer(&mut self, publish: &Publish, refused: Option<Range<u32>>) -> &mut Self {
        let refused = refused.into_iter().collect();
        self.give(ROUTER, Parcel::Settled(Settled { refused, ..Settled::accepting(&publish.stamp, Share::WHOLE) }))
    }

    pub fn pass(&mut self, milliseconds: u64) -> &mut Self {
        self.now.0 += milliseconds;
        self
    }

    /// Ends one round.
    pub fn flush(&mut self) -> Sent {
        Sent(self.partition.flush(INDEX, self.now).map(|(_, parcel)| parcel).collect())
    }

    /// Ends the store's loads.
    pub fn load(&mut self) {
        std::mem::take(&mut self.store().loading).into_iter().for_each(|id| self.partition.handle_loaded(id));
    }

    /// Runs rounds, loads and syncs until there is nothing to do at this time.
    pub fn finish(&mut self) -> Sent {
        let mut sent = Sent::default();
        loop {
            sent.0.extend(self.flush().0);
            self.store().sync();
            sent.0.extend(self.flush().0);
            self.load();
            if self.partition.deadline().is_none_or(|at| at > self.now) && !self.store().is_behind() {
                return sent;
            }
        }
    }
}
