//! A store on a simulated disk, and messages whose contents follow from their number.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use warren_proto::record::{Flags, Record, Records};
use warren_proto::{IdRange, MessageId, QueueId, Timestamp};
use warren_runtime::Budget;
use warren_store::disk::{Disk, SimulatedDisk};
use warren_store::{Contents, LogStore, Run, Stepper, Store, StoreError};

pub const QUEUE: QueueId = QueueId(1);

pub fn body(number: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(number);
    let size = if rng.u8(..40) == 0 { rng.usize(..900) } else { rng.usize(..120) };
    number.to_le_bytes().into_iter().chain(std::iter::repeat_with(|| rng.u8(..)).take(size)).collect()
}

pub fn ids(start: u64, count: u64) -> IdRange {
    IdRange::new(MessageId(start), count)
}

pub struct Rig {
    pub disk: SimulatedDisk,
    pub store: LogStore,
    pub stepper: Stepper,
    pub budget: Budget,
    pub rng: Rng,
}

impl Rig {
    pub fn open(disk: &SimulatedDisk, seed: u64, budget_bytes: usize) -> Result<(Self, Contents), StoreError> {
        let budget = Budget::new(budget_bytes);
        let (store, contents, stepper) =
            LogStore::open_stepped(Arc::new(disk.clone()), seed, budget.clone(), &|_| true)?;
        Ok((Self { disk: disk.clone(), store, stepper, budget, rng: Rng::with_seed(seed) }, contents))
    }

    /// A new store, with segments of a sixteenth of `disk_bytes`.
    pub fn new(disk_bytes: u64, budget_bytes: usize) -> Self {
        Self::open(&SimulatedDisk::new(1, disk_bytes), 1, budget_bytes).expect("an empty disk opens").0
    }

    /// The messages with these numbers. They were enqueued at the time of the first.
    pub fn run(&self, first: u64, count: u64, persistent: bool) -> Run {
        let (mut bytes, flags) = (Vec::new(), if persistent { Flags::PERSISTENT } else { Flags::NONE });
        (first..first + count)
            .for_each(|number| Record { flags, body: &body(number), ..Record::default() }.write(&mut bytes));
        Run { records: Records::new(self.budget.share(bytes), count as u32), at: Timestamp(first) }
    }

    /// Adds messages whose ids are their numbers, ten at a time.
    pub fn fill(&mut self, queues: &[QueueId], numbers: std::ops::Range<u64>, persistent: bool) {
        queues.iter().for_each(|&queue| self.store.create(queue, true));
        for first in numbers.step_by(10) {
            let targets: Vec<_> = queues.iter().map(|&queue| (queue, MessageId(first))).collect();
            self.store.append(&self.run(first, 10, persistent), &targets);
            self.settle();
        }
    }

    /// One turn of a worker. Says whether there was, or is, anything to do.
    pub fn step(&mut self) -> bool {
        let busy = self.stepper.step(&mut self.rng);
        self.store.poll_progress(&mut Context::from_waker(Waker::noop())).is_ready() || busy
    }

    pub fn settle(&mut self) {
        self.store.commit();
        while self.step() {
            self.store.commit();
        }
    }

    pub fn pass_seconds(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.stepper.tick();
            self.settle();
        }
    }

    /// Reads a message, from disk if need be. `None` if the store stops first.
    pub fn read(&mut self, queue: QueueId, id: MessageId) -> Option<Run> {
        // An old report, one for the queue's other sub-queue, and a load of other messages may come first.
        for _ in 0..5 {
            if let Some(run) = self.store.read(queue, id) {
                return Some(run);
            }
            while !self.store.take_loaded().contains(&queue) {
                let busy = self.step();
                if self.store.failure().is_some() {
                    return None;
                }
                assert!(busy, "the load of {id:?} was forgotten");
            }
        }
        assert!(self.store.failure().is_some(), "{id:?} is never loaded");
        None
    }

    pub fn assert_holds(&mut self, queue: QueueId, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            let run = self.read(queue, MessageId(number)).expect("the store runs");
            assert_eq!(run.records.first().map(|record| record.body.to_vec()), Some(body(number)), "message {number}");
            self.store.commit();
        }
    }

    pub fn close(mut self, undelivered: Vec<(QueueId, MessageId)>) -> Result<(), StoreError> {
        let mut closing = pin!(self.store.close(undelivered));
        loop {
            if let Poll::Ready(outcome) = closing.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return outcome;
            }
            self.stepper.step(&mut self.rng);
        }
    }
}

pub fn files_ending(disk: &SimulatedDisk, ending: &str) -> Vec<(String, u64)> {
    disk.list().unwrap_or_default().into_iter().filter(|(name, _)| name.ends_with(ending)).collect()
}
