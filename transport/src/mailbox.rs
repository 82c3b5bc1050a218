//! The queue in front of every service, link and ramp.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use crossbeam_queue::SegQueue;
use futures_util::task::AtomicWaker;
use warren_proto::parcel::Lane;
use warren_runtime::{Meter, SAMPLE_PERIOD, StageCounts};

/// Bytes of refusable parcels that may wait for one service or link: all that a front's default budget lets it have
/// unsettled, so only several sources together reach it. From there on sends fail as full, and their sources retry.
pub const MAX_WAITING_BYTES: usize = warren_runtime::DEFAULT_BUDGET_BYTES;

/// The same on a node that only routes, which is to stay small whichever peer is slow. There it also bounds what links
/// bring in: they are not read while a router's inbox is full.
pub const MAX_ROUTER_WAITING_BYTES: usize = 6 * 1024 * 1024;

/// The wait of every parcel of this size is timed. Of smaller ones, a sample is.
const TIMED_BYTES: usize = 16 * 1024;

thread_local! {
    static PUSHES: Cell<u64> = const { Cell::new(0) };
}

/// An item of the data lane, with what it counts for and, if its wait is timed, when it came.
type Posted<T> = (T, usize, Option<Instant>);

/// Two lock-free lanes with many senders and one [`Receiver`].
///
/// What cannot be refused has no bound here, because it has one at its source: an insight answers a message or a
/// change of state, a delivery spends credit, and a batch that came over a link is within its flow's window.
pub struct Mailbox<T> {
    insights: SegQueue<T>,
    data: SegQueue<Posted<T>>,
    waiting_bytes: AtomicUsize,
    limit_bytes: usize,
    /// What an item counts for at least, if it counts at all.
    least_bytes: AtomicUsize,
    receiver: AtomicWaker,
    pub(crate) meter: Arc<Meter>,
}

impl<T> Mailbox<T> {
    /// One that is full once `limit_bytes` wait on its data lane.
    pub fn new(limit_bytes: usize, meter: Arc<Meter>) -> Arc<Self> {
        Arc::new(Self {
            insights: SegQueue::new(),
            data: SegQueue::new(),
            waiting_bytes: AtomicUsize::new(0),
            limit_bytes,
            least_bytes: AtomicUsize::new(0),
            receiver: AtomicWaker::new(),
            meter,
        })
    }

    pub(crate) fn read(&self) -> StageCounts {
        let (depth, bound) = (self.waiting_bytes.load(Relaxed) as u64, self.limit_bytes as u64);
        StageCounts { depth, bound, ..self.meter.read() }
    }

    /// Below the bound there is room for a parcel of any size.
    pub(crate) fn is_full(&self) -> bool {
        self.waiting_bytes.load(Relaxed) >= self.limit_bytes
    }

    /// How many insights wait.
    pub fn insights(&self) -> usize {
        self.insights.len()
    }

    /// Makes each item from now on count for at least this much.
    pub(crate) fn set_least_bytes(&self, bytes: usize) {
        self.least_bytes.store(bytes, Relaxed);
    }

    /// Atomic addition wraps, so this also lowers the count.
    pub(crate) fn add_waiting(&self, bytes: isize) {
        self.waiting_bytes.fetch_add(bytes.cast_unsigned(), Relaxed);
    }

    /// Counts an item of this size as waiting, and says for how much.
    #[inline]
    pub(crate) fn count(&self, bytes: usize) -> usize {
        let bytes = if bytes == 0 { 0 } else { bytes.max(self.least_bytes.load(Relaxed)) };
        if bytes > 0 {
            self.waiting_bytes.fetch_add(bytes, Relaxed);
        }
        bytes
    }

    /// Adds an item. On the data lane it counts as `bytes` towards the bound.
    #[inline]
    pub fn push(&self, lane: Lane, bytes: usize, item: T) {
        match lane {
            Lane::Insight => self.insights.push(item),
            Lane::Data => {
                let bytes = self.count(bytes);
                let is_timed = bytes >= TIMED_BYTES || PUSHES.replace(PUSHES.get() + 1).is_multiple_of(SAMPLE_PERIOD);
                self.data.push((item, bytes, is_timed.then(Instant::now)));
            }
        }
        self.receiver.wake();
    }
}

/// The taking end of a [`Mailbox`].
pub struct Receiver<T> {
    mailbox: Arc<Mailbox<T>>,
}

impl<T> Receiver<T> {
    /// The one that takes from `mailbox`.
    pub fn new(mailbox: Arc<Mailbox<T>>) -> Self {
        Self { mailbox }
    }

    /// How many items wait in the data lane.
    pub fn waiting_data(&self) -> usize {
        self.mailbox.data.len()
    }

    /// The next insight, or failing that the next data.
    ///
    /// It asks whether a lane is empty before it takes from it, since a take that finds nothing still costs a fence.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let Mailbox { insights, data, waiting_bytes, meter, .. } = &*self.mailbox;
        // Data is seen before insights are looked for, so it cannot slip past an insight that was pushed before it.
        let has_data = !data.is_empty();
        if !insights.is_empty() {
            return insights.pop();
        } else if !has_data {
            return None;
        }
        let (item, bytes, since) = data.pop()?;
        since.inspect(|since| meter.waited(since.elapsed()));
        if bytes > 0 {
            waiting_bytes.fetch_sub(bytes, Relaxed);
        }
        Some(item)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.mailbox.insights.is_empty() && self.mailbox.data.is_empty()
    }

    /// Ready when [`Self::pop`] has something.
    #[inline]
    pub(crate) fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.is_empty() {
            self.mailbox.receiver.register(context.waker());
            if self.is_empty() {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// The next item, or a wake-up when there is one.
    pub fn poll_pop(&mut self, context: &mut Context<'_>) -> Poll<T> {
        loop {
            ready!(self.poll_ready(context));
            if let Some(item) = self.pop() {
                return Poll::Ready(item);
            }
        }
    }
}
