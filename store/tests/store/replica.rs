//! The store as one replica's log: seeded runs of appending, applying, truncating, purging, copying and power cuts.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use warren_proto::{CatalogIndex, IdRange, MessageId, QueueId};
use warren_store::disk::{Faults, SimulatedDisk};
use warren_store::{Bookmark, Change, Claim, Commit, Draft, IncomingSnapshot, Position, Store};

use crate::rig::{Rig, body};

const DISK_BYTES: u64 = 256 * 1024;

/// The number of each live message, and each queue's next id.
#[derive(Clone, Default)]
struct State {
    messages: BTreeMap<(QueueId, MessageId), u64>,
    next: [u64; 2],
}

struct Entry {
    position: Position,
    change: Change,
    after: State,
    commit: Commit,
}

struct World {
    rng: Rng,
    rig: Rig,
    log: Vec<Entry>,
    /// No entry up to here is ever truncated.
    committed: usize,
    term: u64,
    numbers: u64,
}

impl World {
    fn append(&mut self) {
        let (mut after, mut draft) =
            (self.log.last().map(|entry| entry.after.clone()).unwrap_or_default(), Draft::default());
        for _ in 0..self.rng.u8(..3) {
            if after.messages.len() < 150 && self.rng.bool() {
                let (count, mut targets) = (self.rng.u64(1..6), Vec::new());
                for queue in self.rng.choose_multiple(0..2, 1 + self.numbers as usize % 2) {
                    let (queue, first) = (QueueId(queue), MessageId(after.next[queue as usize]));
                    after.next[queue.0 as usize] += count;
                    after.messages.extend((0..count).map(|n| ((queue, first.plus(n)), self.numbers + n)));
                    targets.push((queue, first));
                }
                draft.append(&self.rig.run(self.numbers, count, false), &targets);
                self.numbers += count;
            } else {
                for (queue, id) in self.rng.choose_multiple(after.messages.keys().copied(), 4) {
                    after.messages.remove(&(queue, id));
                    draft.remove(queue, IdRange::new(id, 1));
                }
            }
        }
        let change = draft.finish(CatalogIndex(self.numbers)).unwrap_or_else(|| Change::note(body(self.term).into()));
        let position = Position { term: self.term, index: self.log.len() as u64 + 1 };
        let commit = self.rig.store.log_entry(position, &change, self.rng.bool()).expect("it follows the last");
        self.log.push(Entry { position, change, after, commit });
    }

    fn truncate(&mut self) {
        self.term += 1;
        self.log.truncate(self.rng.usize(self.committed..=self.log.len()));
        let commit = self.rig.store.truncate_after(self.log.len() as u64);
        while self.rig.store.safe() < commit {
            self.rig.step();
        }
    }

    fn restart(&mut self) {
        let safe = self.log.iter().take_while(|entry| entry.commit <= self.rig.store.safe()).count();
        self.rig.disk.fail_after(Some(self.rng.u64(..12)));
        (0..20).for_each(|_| _ = self.rig.step());
        self.rig.disk.fail_after(None);
        self.rig.disk.lose_power();
        self.reopen(&self.rig.disk.clone());
        assert!(self.log.len() >= safe, "a safe entry is lost");
    }

    fn copy(&mut self) {
        let (applied, (commit, snapshot)) = (self.rig.store.ledger().applied, self.rig.store.snapshot());
        // The original goes on meanwhile.
        for _ in 0..self.rng.u8(..60) {
            self.append();
            self.rig.store.apply_through(u64::MAX);
            self.rig.store.purge_through(u64::MAX);
            self.rig.pass_seconds(1);
        }
        self.rig.settle();
        assert!(self.rig.store.safe() >= commit);
        let disk = SimulatedDisk::new(self.rng.u64(..), DISK_BYTES);
        let mut incoming = IncomingSnapshot::new(Arc::new(disk.clone())).expect("the disk works");
        for (name, size) in snapshot.files() {
            for offset in (0..size).step_by(5000) {
                let bytes = snapshot.read(&name, offset, 5000.min(size - offset) as usize).expect("it is pinned");
                incoming.write(&name, offset, &bytes).expect("the disk works");
            }
        }
        let ledger = incoming.finish(Bytes::from_static(b"copy")).expect("the copy is sound");
        assert_eq!((ledger.purged, ledger.last()), (applied, applied));
        disk.lose_power();
        self.reopen(&disk);
        assert_eq!(self.rig.store.ledger(), &ledger);
    }

    fn reopen(&mut self, disk: &SimulatedDisk) {
        self.rig = Rig::open(disk, self.rng.u64(..), 8192).expect("it opens").0;
        let ledger = self.rig.store.ledger();
        self.log.truncate(ledger.last().index as usize);
        assert_eq!(self.log.last().map(|entry| entry.position).unwrap_or_default(), ledger.last());
        self.log.iter_mut().for_each(|entry| entry.commit = Commit(0));
        self.committed = self.committed.clamp(ledger.applied.index as usize, self.log.len());
    }

    fn check_entries(&mut self) {
        self.rig.settle();
        let (mut next, mut bookmark) = (self.rig.store.ledger().purged.index + 1, Bookmark::default());
        while let Some(errand) = self.rig.store.entries(next) {
            for (position, change) in errand.run(u64::MAX, self.rng.usize(..3000), &mut bookmark).expect("it reads") {
                let entry = &self.log[next as usize - 1];
                assert_eq!((position, change), (entry.position, entry.change.clone()));
                assert_eq!(self.rig.store.ledger().position(next), Some(position));
                next += 1;
            }
        }
        assert_eq!(next, self.log.len() as u64 + 1);
    }

    fn check_messages(&mut self) {
        self.committed = self.log.len();
        self.rig.store.apply_through(u64::MAX);
        self.rig.settle();
        let expected = self.log.last().map(|entry| entry.after.messages.clone()).unwrap_or_default();
        let contents = self.rig.store.contents(&|_| true).run().expect("it reads");
        assert_eq!(contents.queues.iter().map(|queue| queue.live.len()).sum::<u64>(), expected.len() as u64);
        let weight: u64 = expected.values().map(|number| body(*number).len() as u64).sum();
        assert_eq!(contents.queues.iter().filter_map(|queue| queue.body_bytes).sum::<u64>(), weight);
        for ((queue, id), number) in expected {
            let run = self.rig.read(queue, id).expect("the store runs");
            assert_eq!(run.records.first().map(|record| record.body.to_vec()), Some(body(number)));
        }
        let note = self.log.iter().rev().find_map(|entry| Some((entry.position, entry.change.as_note()?)));
        assert_eq!(self.rig.store.ledger().note, note);
    }
}

#[test]
fn a_replica_holds_exactly_its_log_through_truncation_purging_copying_and_power_cuts() {
    for seed in 0..crate::power_loss::setting("WARREN_SEEDS").unwrap_or(25) {
        let rig = Rig::new(DISK_BYTES, 8192);
        let mut world = World { rng: Rng::with_seed(seed), rig, log: Vec::new(), committed: 0, term: 1, numbers: 0 };
        for _ in 0..2500 {
            match world.rng.u16(..1000) {
                0..300 => world.append(),
                300..380 => {
                    world.committed = world.rng.usize(world.committed..=world.log.len());
                    world.rig.store.apply_through(world.committed as u64);
                }
                380..420 => world.rig.store.purge_through(world.committed.saturating_sub(world.rng.usize(..40)) as u64),
                420..435 => world.truncate(),
                435..441 => world.restart(),
                441..443 => world.copy(),
                443..448 => world.check_entries(),
                448..453 => world.check_messages(),
                453..500 => world.rig.stepper.tick(),
                500..700 => _ = world.rig.store.commit(),
                _ => (0..4).for_each(|_| _ = world.rig.step()),
            }
            assert!(world.rig.store.failure().is_none(), "seed {seed}: {:?}", world.rig.store.failure());
        }
        world.check_entries();
        world.check_messages();
    }
}

#[test]
fn a_queue_that_comes_back_keeps_its_messages_on_a_replica_that_had_not_applied_its_deletion() {
    let mut rig = Rig::new(DISK_BYTES, 8192);
    let (queue, mut draft) = (QueueId(1), Draft::default());
    for index in 1..=3 {
        match index {
            1 => draft.append(&rig.run(100, 5, false), &[(queue, MessageId(0))]),
            2 => draft.delete(queue),
            _ => draft.append(&rig.run(2, 5, false), &[(queue, MessageId(2))]),
        }
        let change = draft.finish(CatalogIndex(1)).expect("it is not empty");
        rig.store.log_entry(Position { term: 1, index }, &change, false).expect("it follows the last");
        rig.settle();
    }
    for _running_then_restarted in 0..2 {
        rig.store.apply_through(3);
        let contents = rig.store.contents(&|_| false).run().expect("it reads");
        assert_eq!(Vec::from_iter(contents.queues[0].live.ranges()), [IdRange::new(MessageId(2), 5)]);
        rig.assert_holds(queue, 2..7);
        rig.disk.lose_power();
        rig = Rig::open(&rig.disk.clone(), 1, 8192).expect("it opens").0;
    }
}

fn log_and_apply(rig: &mut Rig, draft: &mut Draft) {
    let index = rig.store.ledger().last().index + 1;
    let change = draft.finish(CatalogIndex(1)).expect("it is not empty");
    rig.store.log_entry(Position { term: 1, index }, &change, false).expect("it follows the last");
    rig.store.apply_through(index);
    rig.pass_seconds(1);
}

#[test]
fn on_a_low_disk_the_log_is_kept_for_a_lagging_replica_as_long_as_that_costs_no_space() {
    let (mut rig, mut draft, queue, mut count) = (Rig::new(DISK_BYTES, 8192), Draft::default(), QueueId(1), 0);
    while !rig.store.is_low(Claim::Publisher) {
        draft.append(&rig.run(count, 10, false), &[(queue, MessageId(count))]);
        log_and_apply(&mut rig, &mut draft);
        count += 10;
    }
    // Only the segment that was open at the start is not known to be without waste.
    assert!(rig.store.overdue_purge(u64::MAX) < count / 10 / 8);
    draft.remove(queue, IdRange::new(MessageId(0), count / 2));
    log_and_apply(&mut rig, &mut draft);
    assert!(rig.store.overdue_purge(u64::MAX) >= count / 10 / 2);
}

/// What an endless snapshot leaves of a disk that had `free_bytes`.
fn left_by_a_snapshot(free_bytes: u64) -> u64 {
    let (disk, part) = (SimulatedDisk::new(1, DISK_BYTES), [0; 1024]);
    let name = Rig::new(DISK_BYTES, 8192).store.snapshot().1.files().into_iter().next().expect("it has files").0;
    disk.set_faults(Faults { foreign_bytes: DISK_BYTES - free_bytes, ..Faults::default() });
    let mut incoming = IncomingSnapshot::new(Arc::new(disk.clone())).expect("the disk works");
    let refusal = (0..).step_by(part.len()).find_map(|offset| incoming.write(&name, offset, &part).err());
    assert!(refusal.is_some_and(|error| error.to_string().contains("receive a snapshot")));
    DISK_BYTES - disk.used_bytes()
}

#[test]
fn a_snapshot_is_refused_before_it_takes_the_space_for_acks() {
    assert!((DISK_BYTES / 16..DISK_BYTES / 8).contains(&left_by_a_snapshot(DISK_BYTES)));
}

#[test]
fn a_snapshot_may_take_half_of_what_a_very_low_disk_has_left() {
    assert!((DISK_BYTES / 64..DISK_BYTES / 48).contains(&left_by_a_snapshot(DISK_BYTES / 32)));
}
