//! What a handle shares with the task that serves it.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use tokio::sync::oneshot;
use warren_amqp::protocol::AMQPClass;
use warren_catalog::{Owner, Refusal};
use warren_proto::parcel::Outcome;
use warren_proto::{ConsumerId, VhostId};

use super::{ShortCut, stopped};
use crate::connection::Handed;
use crate::limits::{BATCH_OVERHEAD_BYTES, READ_BYTES};

pub(crate) type Answer<T> = oneshot::Sender<Result<T, Refusal>>;

/// Records, back to back, and their number.
pub(crate) type Batch = (Vec<u8>, u32);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Declare,
    /// To this exchange.
    Publish(String),
    Consume,
}

/// A line that asks to be served.
#[derive(Debug)]
pub(crate) struct Opening {
    pub line: Arc<Line>,
    pub vhost: String,
    pub owner: Owner,
    pub purpose: Purpose,
    pub answer: Answer<Terms>,
}

/// What a publisher needs to know of its front.
#[derive(Debug)]
pub(crate) struct Terms {
    pub vhost: VhostId,
    pub max_body_bytes: usize,
    pub short_cut: Option<Arc<ShortCut>>,
}

#[derive(Debug, Default)]
pub(crate) struct Line {
    state: Mutex<State>,
    /// The task. A handle wakes it for the first of anything that gathers.
    pub front: AtomicWaker,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    /// The payloads of methods. Each has a caller that waits.
    pub calls: VecDeque<(Vec<u8>, Answer<AMQPClass>)>,
    /// The batch that is being gathered, and those before it. The publisher waits while they hold [`READ_BYTES`].
    open: Batch,
    sealed: Vec<Batch>,
    sealed_bytes: usize,
    /// The size of the last batch, as a guess at the next.
    last_bytes: usize,
    /// The number of the last message in them.
    pub published: u64,
    /// Some batch that the task has taken has not been answered for.
    pub is_in_flight: bool,
    /// Who waits for the confirm of one of those messages, and its number.
    pub waiters: Vec<(u64, Answer<()>)>,
    pub flushes: Vec<Answer<()>>,
    /// What has come by the short cut. It is read before `handed`.
    pub carried: Batch,
    /// How many messages have found others unread there.
    pub followers: u64,
    /// Deliveries that the consumer has not taken up. Its credit bounds them.
    pub handed: VecDeque<Handed>,
    /// The bytes that it has taken up since the task last looked.
    pub taken: Vec<(ConsumerId, u64)>,
    pub settled: Vec<(Range<u64>, Outcome)>,
    /// The publisher that waits for room, or the consumer that waits for deliveries.
    pub app: Option<Waker>,
    pub is_dropped: bool,
    pub end: Option<Refusal>,
}

impl State {
    #[inline]
    pub fn has_batches(&self) -> bool {
        self.open.1 > 0 || !self.sealed.is_empty()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.open.0.len() + self.sealed_bytes < READ_BYTES
    }

    /// Where one more record is to be appended.
    #[inline]
    pub fn next_record(&mut self) -> &mut Vec<u8> {
        if self.open.1 == 0 {
            self.open.0.reserve(self.last_bytes);
        }
        self.open.1 += 1;
        self.published += 1;
        &mut self.open.0
    }

    /// Adds a record that keeps its own buffer.
    pub fn push_whole(&mut self, record: Vec<u8>) {
        self.seal();
        self.sealed_bytes += record.len() + BATCH_OVERHEAD_BYTES;
        self.sealed.push((record, 1));
        self.published += 1;
    }

    fn seal(&mut self) {
        if self.open.1 > 0 {
            self.last_bytes = self.open.0.len().min(READ_BYTES);
            self.sealed_bytes += self.open.0.len();
            self.sealed.push(take(&mut self.open));
        }
    }

    /// Moves all that has gathered to `batches`.
    pub fn take_batches(&mut self, batches: &mut Vec<Batch>) {
        self.seal();
        (self.sealed_bytes, self.is_in_flight) = (0, true);
        batches.append(&mut self.sealed);
    }
}

impl Line {
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Leaves a question for the task, at once. The future has its answer.
    pub fn ask<T, F>(&self, leave: F) -> impl Future<Output = Result<T, Refusal>> + use<T, F>
    where
        F: FnOnce(&mut State, Answer<T>),
    {
        let ((answer, answered), mut state) = (oneshot::channel(), self.lock());
        match &state.end {
            Some(why) => _ = answer.send(Err(why.clone())),
            None => leave(&mut state, answer),
        }
        drop(state);
        self.front.wake();
        async { answered.await.unwrap_or_else(|_| Err(stopped())) }
    }

    /// Fails whatever waits, and whatever comes later. The first reason counts.
    pub fn end(&self, why: &Refusal) {
        let mut guard = self.lock();
        let state = &mut *guard;
        state.end.get_or_insert_with(|| why.clone());
        state.calls.drain(..).for_each(|(_, answer)| _ = answer.send(Err(why.clone())));
        let waiters = state.waiters.drain(..).map(|(_, answer)| answer).chain(state.flushes.drain(..));
        waiters.for_each(|answer| _ = answer.send(Err(why.clone())));
        let app = state.app.take();
        drop(guard);
        app.into_iter().for_each(Waker::wake);
    }
}

/// A handle's hold on its line. When it is dropped, the task hands in what is left and closes the connection.
#[derive(Debug, Default)]
pub(super) struct Hold(Arc<Line>);

impl Deref for Hold {
    type Target = Arc<Line>;

    fn deref(&self) -> &Arc<Line> {
        &self.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.lock().is_dropped = true;
        self.front.wake();
    }
}
