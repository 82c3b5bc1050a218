//! Reading records where their queue left them.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::Stream;
use tokio::task::coop;
use warren_catalog::Refusal;
use warren_proto::parcel::Outcome;
use warren_proto::properties::Properties;
use warren_proto::record::{Record, Records};

use super::line::{Hold, Line};
use super::vigil::Vigil;
use crate::connection::Handed;
use crate::limits::MIN_CREDIT_BYTES;

/// The shard is woken to return credit once this much has been taken up. Credit goes back in halves, so it never stalls.
const CREDIT_STEP_BYTES: u64 = MIN_CREDIT_BYTES as u64 / 4;

/// A queue's messages, as a [`Stream`]. It follows its queue through restarts, failovers and moves.
///
/// It ends, after one error that says why, when its queue is deleted or its node stops. When it is dropped, what it has
/// not settled goes back to the queue.
#[derive(Debug)]
pub struct Consumer {
    line: Hold,
    settles: bool,
    /// The next delivery, if the last run has more.
    next: Option<Delivery>,
    has_ended: bool,
    vigil: Vigil,
}

/// Messages that came together.
struct Run {
    records: Records,
    redelivered: bool,
    /// Where they are settled, unless they have been.
    line: Option<Arc<Line>>,
}

impl Run {
    fn first(self, tag: u64) -> Delivery {
        Delivery { run: Arc::new(self), offset: 0, tag }
    }
}

/// One message. It keeps the batch that it came in alive, so copy out what is to be kept for long.
pub struct Delivery {
    run: Arc<Run>,
    offset: usize,
    tag: u64,
}

impl Consumer {
    pub(super) fn new(line: Hold, settles: bool, vigil: Duration) -> Self {
        Self { line, settles, next: None, has_ended: false, vigil: Vigil::new(vigil) }
    }

    /// The first delivery of the next run.
    fn poll_run(&mut self, context: &mut Context<'_>) -> Poll<Result<Delivery, Refusal>> {
        let turn = ready!(coop::poll_proceed(context));
        let mut state = self.line.lock();
        if state.carried.1 > 0 {
            let (buffer, count) = std::mem::take(&mut state.carried);
            drop(state);
            self.vigil.end();
            turn.made_progress();
            let records = Records::new(buffer.into(), count);
            return Poll::Ready(Ok(Run { records, redelivered: false, line: None }.first(0)));
        }
        let Some(Handed { delivery, first_tag }) = state.handed.pop_front() else {
            if let Some(why) = &state.end {
                return Poll::Ready(Err(why.clone()));
            }
            state.app.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker());
            drop(state);
            if self.vigil.goes_on(Instant::now) {
                // This wakes the task again, once its thread has done all else and looked at its sockets.
                _ = pin!(tokio::task::yield_now()).poll(context);
            }
            return Poll::Pending;
        };
        self.vigil.end();
        let size = delivery.records.size() as u64;
        match state.taken.last_mut() {
            Some((consumer, bytes)) if *consumer == delivery.consumer => *bytes += size,
            _ => state.taken.push((delivery.consumer, size)),
        }
        let is_due = !matches!(*state.taken, [(_, ..CREDIT_STEP_BYTES)]);
        drop(state);
        if is_due {
            self.line.front.wake();
        }
        turn.made_progress();
        let (records, line) = (delivery.records, self.settles.then(|| Arc::clone(&self.line)));
        Poll::Ready(Ok(Run { records, redelivered: delivery.redelivered, line }.first(first_tag)))
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery, Refusal>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let delivery = match self.next.take() {
            Some(delivery) => Ok(delivery),
            None if self.has_ended => return Poll::Ready(None),
            None => ready!(self.poll_run(context)),
        };
        match &delivery {
            Ok(delivery) => self.next = delivery.successor(),
            Err(_) => self.has_ended = true,
        }
        Poll::Ready(Some(delivery))
    }
}

impl Delivery {
    #[inline]
    fn split(&self) -> (Record<'_>, &[u8]) {
        Record::split_first(&self.run.records.bytes()[self.offset..]).unwrap_or_default()
    }

    #[inline]
    fn successor(&self) -> Option<Self> {
        let left = self.split().1.len();
        (left > 0).then(|| Self { run: self.run.clone(), offset: self.run.records.size() - left, tag: self.tag + 1 })
    }

    /// Its payload.
    #[inline]
    pub fn body(&self) -> &[u8] {
        self.split().0.body
    }

    /// The exchange that it was published to.
    pub fn exchange(&self) -> &[u8] {
        self.split().0.exchange_and_key().0
    }

    /// Its routing key. An AMQP client's need not be UTF-8.
    pub fn key(&self) -> &[u8] {
        self.split().0.exchange_and_key().1
    }

    /// Its properties and headers.
    pub fn properties(&self) -> Properties<'_> {
        Properties::parse(self.split().0.properties).unwrap_or_default()
    }

    /// Whether it may have been delivered before.
    pub fn is_redelivered(&self) -> bool {
        self.run.redelivered
    }

    /// Says that it has been dealt with. This, like the next two, does nothing for a subscription's message.
    #[inline]
    pub fn ack(self) {
        self.settle(Outcome::Ack);
    }

    /// Puts it back in its place in the queue.
    pub fn requeue(self) {
        self.settle(Outcome::Requeue);
    }

    /// Has it dead-lettered, or dropped.
    pub fn reject(self) {
        self.settle(Outcome::Reject);
    }

    #[inline]
    fn settle(self, outcome: Outcome) {
        let Some(line) = &self.run.line else { return };
        let mut state = line.lock();
        let is_first = state.settled.is_empty();
        match state.settled.last_mut() {
            Some((tags, last)) if (tags.end, *last) == (self.tag, outcome) => tags.end += 1,
            _ => state.settled.push((self.tag..self.tag + 1, outcome)),
        }
        drop(state);
        if is_first {
            line.front.wake();
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, body_bytes) = (String::from_utf8_lossy(self.key()), self.body().len());
        f.debug_struct("Delivery").field("key", &key).field("body_bytes", &body_bytes).finish_non_exhaustive()
    }
}
