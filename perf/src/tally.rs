//! What the tasks of a run share.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use hdrhistogram::Histogram;
use serde::Serialize;
use tokio::sync::{Semaphore, watch};

use crate::ledger::Ledger;
use crate::plan::Plan;
use crate::stamp::Ticks;
use crate::windows::Windows;

/// Latencies are kept to three significant digits, which is 0.1%.
const LATENCY_DIGITS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Connecting,
    /// Since when.
    Publishing(Instant),
    /// Publishers send nothing new, and wait for their confirms and replies.
    Settling,
    /// Consumers cancel, and take what was already on its way.
    Stopping,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub published: u64,
    /// Confirmed or committed.
    pub confirmed: u64,
    pub nacked: u64,
    /// Deliveries that the run was waiting for, each counted once.
    pub received: u64,
    pub received_bytes: u64,
    pub replies: u64,
    pub redelivered: u64,
    pub left_unacked: u64,
    /// Rejected into the retry queue.
    pub retried: u64,
    /// Deliveries that were in the queue before the run, or that something else published.
    pub foreign: u64,
    /// Repeats that were not marked `redelivered`.
    pub duplicated: u64,
    pub out_of_order: u64,
    pub wrong_size: u64,
}

pub struct Latencies(pub Histogram<u64>);

impl Latencies {
    fn new() -> Self {
        Self(Histogram::new(LATENCY_DIGITS).expect("up to five digits are allowed"))
    }

    pub fn record(&mut self, due: Ticks, now: Ticks) {
        self.0.record(now.nanos_since(due)).expect("the histogram grows to fit any value");
    }
}

pub struct Tally {
    pub counts: Counts,
    pub ledger: Ledger,
    /// To the consumer, or in reply mode to the consumer and back.
    pub delivery: Latencies,
    /// To the confirm or the commit.
    pub confirm: Latencies,
    /// Publishers that have finished, and close once the run is over.
    pub waiting_publishers: usize,
    /// When a message last moved.
    pub last_progress: Instant,
}

pub struct Shared {
    pub plan: Plan,
    pub phase: watch::Sender<Phase>,
    pub windows: Windows,
    turns: Semaphore,
    epoch: Instant,
    tally: Mutex<Tally>,
}

impl Shared {
    pub fn new(plan: Plan) -> Self {
        let (windows, epoch) = (Windows::new(&plan), Instant::now());
        let (delivery, confirm) = (Latencies::new(), Latencies::new());
        let (counts, ledger, waiting_publishers) = Default::default();
        let tally = Tally { counts, ledger, delivery, confirm, waiting_publishers, last_progress: epoch };
        let turns = Semaphore::new(if plan.args.consumers > 0 { plan.args.consumers } else { u16::MAX }.into());
        Self { plan, phase: watch::Sender::new(Phase::Connecting), windows, turns, epoch, tally: Mutex::new(tally) }
    }

    /// Returns when a publisher may write. Each consumer gets to read in between, even if no socket ever fills.
    ///
    /// Were every publisher to write once for each read, a crowd of them would starve the run's own consumers, and the
    /// backlog would be the generator's doing.
    pub async fn take_turns(&self) {
        let _turn = self.turns.acquire().await;
        tokio::task::yield_now().await;
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn ticks(&self, time: Instant) -> Ticks {
        Ticks::new(time - self.epoch)
    }
}
