//! Seeded runs in which the power fails, the process dies and the disk errs, at any call, recovery's included.
//!
//! After each restart the store must hold exactly what it held at some commit no older than the last safe one.
//! `WARREN_SEEDS=10000` sets the number of runs, and `WARREN_SEED=17` replays one.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use warren_proto::flow::Mark;
use warren_proto::{BatchSeq, FlowId, IdRange, MessageId, QueueId, SessionId, Timestamp};
use warren_store::disk::{Faults, SimulatedDisk};
use warren_store::{Claim, Commit, Contents, Store, StoreError};

use crate::rig::{Rig, body, files_ending};

const DISK_BYTES: u64 = 128 * 1024;
const RESTARTS: usize = 6;

type Key = (QueueId, MessageId);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Message {
    number: u64,
    at: Timestamp,
    logged: bool,
    returns: u32,
    delivered: bool,
}

#[derive(Clone, Debug, Default)]
struct Model {
    messages: BTreeMap<Key, Message>,
    marks: BTreeMap<FlowId, Mark>,
}

impl Model {
    fn matches(&self, contents: &Contents) -> bool {
        let found = contents.queues.iter().flat_map(|queue| {
            let returns = |id| queue.returns.iter().find(|(ids, _)| ids.contains(id)).map_or(0, |(_, count)| *count);
            let ids = queue.live.ranges().flat_map(|ids| ids.start.0..ids.end.0).map(MessageId);
            ids.map(move |id| ((queue.queue, id), returns(id)))
        });
        let logged = || self.messages.iter().filter(|(_, message)| message.logged);
        let weight =
            |queue| logged().filter(|(key, _)| key.0 == queue).map(|(_, it)| body(it.number).len() as u64).sum();
        found.eq(logged().map(|(key, message)| (*key, message.returns)))
            && contents.marks.iter().map(|(flow, mark)| (flow, mark)).eq(&self.marks)
            && contents.queues.iter().all(|queue| queue.body_bytes == Some(weight(queue.queue)))
    }
}

/// What the runs have been through, to show that they reach it.
#[derive(Debug, Default)]
struct Coverage {
    compacted: u32,
    recycled: u32,
    spilled: u32,
    cut_recoveries: u32,
    stopped_by_errors: u32,
    safe_messages: u64,
}

struct World {
    rng: Rng,
    disk: SimulatedDisk,
    sabotage: Faults,
    model: Model,
    /// The model at each commit that a restart may still find.
    history: VecDeque<(Commit, Model)>,
    /// Each is durable if its number is not a multiple of four.
    queues: Vec<QueueId>,
    next_ids: BTreeMap<(QueueId, u8), MessageId>,
    numbers: u64,
}

impl World {
    fn set_faults(&mut self, io_error: f64, no_space: f64) {
        self.disk.set_faults(Faults { io_error, no_space, ..self.sabotage });
    }

    fn crash(&mut self) {
        self.disk.fail_after(None);
        if self.rng.u8(..4) > 0 {
            self.disk.lose_power();
        }
    }

    fn restart(&mut self, coverage: &mut Coverage) -> Result<Rig, String> {
        let (mut rig, contents) = loop {
            let troubled = self.rng.u8(..3) == 0;
            self.disk.fail_after(troubled.then(|| self.rng.u64(..70)));
            self.set_faults(if troubled { 0.01 } else { 0. }, if troubled { 0.05 } else { 0. });
            match Rig::open(&self.disk, self.rng.u64(..), self.rng.usize(1000..30_000)) {
                Ok(opened) => break opened,
                Err(StoreError::Io { .. }) if troubled => coverage.cut_recoveries += 1,
                Err(error) => return Err(format!("the store does not open: {error}")),
            }
            self.crash();
        };
        self.disk.fail_after(None);
        self.set_faults(0., 0.);

        let found = self.history.iter().rev().find(|(_, model)| model.matches(&contents));
        let mut found = found.ok_or("the store holds what it never held since its last safe commit")?.1.clone();
        found.messages.retain(|_, message| message.logged);
        for (key, message) in &mut found.messages {
            let marks = contents.queues.iter().filter(|it| it.queue == key.0).flat_map(|it| &it.undelivered);
            let marked = marks.into_iter().any(|mark| mark.sub_queue() == key.1.sub_queue() && key.1 < *mark);
            if !marked && self.model.messages.get(key).is_none_or(|now| now.delivered) {
                return Err(format!("{key:?} would come again without being marked"));
            }
            message.delivered = marked;
        }
        self.next_ids.clear();
        for queue in &contents.queues {
            self.next_ids.extend(queue.next.iter().map(|next| ((queue.queue, next.sub_queue()), *next)));
            if !self.queues.contains(&queue.queue) {
                self.queues.push(queue.queue);
            }
        }
        self.queues.iter().for_each(|&queue| rig.store.create(queue, !queue.0.is_multiple_of(4)));
        self.history = [(Commit(0), found.clone())].into();
        self.model = found;
        self.model
            .messages
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|key| self.read(&mut rig, key))?;
        rig.store.failure().map_or(Ok(()), |error| Err(format!("a recovered message cannot be read: {error}")))?;
        Ok(rig)
    }

    fn read(&self, rig: &mut Rig, (queue, first): Key) -> Result<(), String> {
        let Some(run) = rig.read(queue, first) else { return Ok(()) };
        let wrong = run.records.iter().zip(first.0..).any(|(record, id)| {
            let message = self.model.messages.get(&(queue, MessageId(id)));
            message.is_some_and(|message| record.body != body(message.number) || run.at != message.at)
        });
        if wrong || run.records.first().is_none() {
            Err(format!("{first:?} of {queue} reads back changed"))
        } else {
            Ok(())
        }
    }

    fn publish(&mut self, rig: &mut Rig) {
        let (count, persistent) = (self.rng.u64(1..8), self.rng.u8(..4) > 0);
        let (run, sub_queue) = (rig.run(self.numbers, count, persistent), [0, 0, 0, 200][self.rng.usize(..4)]);
        let copies = if self.rng.u8(..4) == 0 { 3 } else { 1 };
        let mut targets = Vec::new();
        for queue in self.rng.choose_multiple(self.queues.iter().copied(), copies) {
            let next = self.next_ids.entry((queue, sub_queue)).or_insert(MessageId::first_in(sub_queue));
            let first = std::mem::replace(next, next.plus(count));
            let logged = persistent && !queue.0.is_multiple_of(4);
            let message = |n| Message { number: self.numbers + n, at: run.at, logged, returns: 0, delivered: false };
            self.model.messages.extend((0..count).map(|n| ((queue, first.plus(n)), message(n))));
            targets.push((queue, first));
        }
        self.numbers += count;
        if rig.store.append(&run, &targets) {
            let flow = FlowId { session: SessionId(7), serial: self.rng.u64(..3) };
            let refused = self.rng.bool().then(|| (BatchSeq(1), vec![0..1, 4..self.rng.u32(5..)]));
            let mark = Mark { last: BatchSeq(self.numbers), refused: refused.into_iter().collect() };
            rig.store.set_mark(flow, Some(&mark));
            self.model.marks.insert(flow, mark);
        }
    }

    /// Some consecutive live messages. Most are near the head of a queue, and a few stay behind for ever.
    fn choose(&mut self) -> Option<(QueueId, IdRange)> {
        let (queue, stubborn) = (self.rng.choice(self.queues.iter().copied())?, self.rng.u8(..20) > 0);
        let from = MessageId::first_in([0, 0, 0, 200][self.rng.usize(..4)]);
        let live = self.model.messages.range((queue, from)..=(queue, MessageId(u64::MAX)));
        let mut live = live
            .filter(|(_, it)| !stubborn || !it.number.is_multiple_of(23))
            .map(|(key, _)| key.1)
            .skip(self.rng.usize(..2));
        let first = live.next()?;
        let more = live.zip(1..self.rng.u64(1..30)).take_while(|(id, n)| *id == first.plus(*n)).count();
        Some((queue, IdRange::new(first, 1 + more as u64)))
    }

    fn act(&mut self, rig: &mut Rig) -> Result<(), String> {
        let keys = |queue, ids: IdRange| (queue, ids.start)..(queue, ids.end);
        match (self.rng.u8(..100), self.choose()) {
            (0..25, _) if rig.store.has_room(Claim::Publisher) && self.model.messages.len() < 200 => self.publish(rig),
            (25..45, Some((queue, ids))) => {
                rig.store.remove(queue, ids);
                self.model.messages.retain(|key, _| !keys(queue, ids).contains(key));
            }
            (45..53, Some((queue, ids))) => {
                self.read(rig, (queue, ids.start))?;
                let earlier = (queue, MessageId::first_in(ids.start.sub_queue()))..(queue, ids.end);
                self.model.messages.range_mut(earlier).for_each(|(_, message)| message.delivered = true);
            }
            (53..55, Some((queue, ids))) => _ = rig.store.read(queue, ids.start),
            (55..57, Some((queue, ids))) => {
                let returns = self.rng.u32(1..4);
                rig.store.set_returns(queue, ids, returns);
                self.model.messages.range_mut(keys(queue, ids)).for_each(|(_, message)| message.returns = returns);
            }
            (57, _) if self.rng.u8(..4) == 0 => {
                let (new, at) = (QueueId(100 + self.numbers), self.rng.usize(..self.queues.len()));
                self.numbers += 1;
                let old = std::mem::replace(&mut self.queues[at], new);
                rig.store.delete(old);
                rig.store.create(new, !new.0.is_multiple_of(4));
                self.model.messages.retain(|key, _| key.0 != old);
            }
            (58, _) => self.model.marks.pop_first().into_iter().for_each(|(flow, _)| rig.store.set_mark(flow, None)),
            (59..63, _) => rig.stepper.tick(),
            (63..80, _) => self.commit(rig),
            _ => (0..self.rng.u8(..8)).for_each(|_| _ = rig.step()),
        }
        Ok(())
    }

    fn commit(&mut self, rig: &mut Rig) {
        self.history.push_back((rig.store.commit(), self.model.clone()));
    }

    /// Forgets the commits from before the last that was confirmed.
    fn confirm(&mut self, safe: Commit) {
        let last = self.history.iter().map(|(commit, _)| *commit).filter(|commit| *commit <= safe).max();
        while self.history.pop_front_if(|(commit, _)| Some(*commit) < last).is_some() {}
    }

    fn close(&mut self, mut rig: Rig) {
        self.commit(&mut rig);
        let first_undelivered = |(&(queue, _), &next): (&(QueueId, u8), &MessageId)| {
            let mut lane = self.model.messages.range((queue, MessageId::first_in(next.sub_queue()))..(queue, next));
            (queue, lane.find(|(_, message)| !message.delivered).map_or(next, |(key, _)| key.1))
        };
        if rig.close(self.next_ids.iter().map(first_undelivered).collect()).is_ok() {
            self.history.drain(..self.history.len() - 1);
        }
    }
}

fn simulate(seed: u64, sabotage: Faults, coverage: &mut Coverage) -> Result<(), String> {
    let mut world = World {
        rng: Rng::with_seed(seed),
        disk: SimulatedDisk::new(seed, DISK_BYTES),
        sabotage,
        model: Model::default(),
        history: [Default::default()].into(),
        queues: (1..=4).map(QueueId).collect(),
        next_ids: BTreeMap::new(),
        numbers: 0,
    };
    for _ in 0..RESTARTS {
        let mut rig = world.restart(coverage)?;
        let mut seen = [false; 2];
        for _ in 0..world.rng.u32(..1200) {
            world.act(&mut rig)?;
            seen =
                [(0, ".archive"), (1, ".spill")].map(|(n, end)| seen[n] || !files_ending(&world.disk, end).is_empty());
        }
        rig.store.failure().map_or(Ok(()), |error| Err(format!("the store stopped on a sound disk: {error}")))?;
        (coverage.compacted, coverage.spilled) =
            (coverage.compacted + u32::from(seen[0]), coverage.spilled + u32::from(seen[1]));

        let errs = world.rng.u8(..3) == 0;
        world.set_faults(if errs { 0.02 } else { 0. }, if errs { 0.1 } else { 0. });
        world.disk.fail_after(Some(world.rng.u64(..if errs { 1000 } else { 150 })));
        let actions = world.rng.u32(..600);
        for _ in 0..actions {
            world.act(&mut rig)?;
        }
        match rig.store.failure() {
            Some(error @ StoreError::Damaged(_)) => return Err(format!("damage from nowhere: {error}")),
            failure => coverage.stopped_by_errors += u32::from(errs && failure.is_some()),
        }
        world.confirm(rig.store.safe());
        coverage.safe_messages += world.history[0].1.messages.values().filter(|message| message.logged).count() as u64;
        if actions.is_multiple_of(4) {
            world.close(rig);
        }
        world.crash();
    }
    coverage.recycled += world.disk.renamed().iter().filter(|name| name.ends_with(".log")).count() as u32;
    world.restart(coverage).map(drop)
}

pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

#[test]
fn nothing_safe_is_lost_and_nothing_is_invented_or_repeated_unmarked() {
    let seeds = setting("WARREN_SEED").map_or(0..setting("WARREN_SEEDS").unwrap_or(40), |seed| seed..seed + 1);
    let mut coverage = Coverage::default();
    for seed in seeds.clone() {
        assert_eq!(simulate(seed, Faults::default(), &mut coverage), Ok(()), "WARREN_SEED={seed}");
    }
    println!("seeds {seeds:?}: {coverage:?}");
    let Coverage { compacted, recycled, spilled, cut_recoveries, stopped_by_errors, safe_messages } = coverage;
    let reached = [compacted, recycled, spilled, cut_recoveries, stopped_by_errors, safe_messages.min(1) as u32];
    assert!(seeds.count() < 20 || !reached.contains(&0), "some hard case was never reached");
}

#[test]
fn the_simulation_notices_each_sync_being_taken_out() {
    let files = [".log", ".archive", ".checkpoint", "unfinished"];
    let files = files.map(|ending| Faults { skip_syncs_of: Some(ending), ..Faults::default() });
    for sabotage in files.into_iter().chain([Faults { skip_folder_syncs: true, ..Faults::default() }]) {
        let caught = (0..500).find_map(|seed| Some((seed, simulate(seed, sabotage, &mut Coverage::default()).err()?)));
        println!("{sabotage:?}: {caught:?}");
        assert!(caught.is_some(), "{sabotage:?} went unnoticed");
    }
}
