//! Writing records straight into the batch that will carry them.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;
use warren_catalog::Refusal;
use warren_proto::properties::Properties;
use warren_proto::record::{Flags, Record};
use warren_proto::table::write_short;

use super::line::{Hold, State, Terms};
use super::{check_name, stopped};
use crate::channel::{head_for, too_large};
use crate::fault::Fault;
use crate::limits::MAX_FRAME_BYTES;

/// A publisher that never has to wait lets its thread's other tasks run after this many messages.
const MESSAGES_PER_TURN: u64 = 4096;

/// Publishes to one exchange. Its messages reach each queue in order and once, unless they travel as datagrams.
///
/// A call returns once the message is on its way, and waits only while the queues that it feeds are behind. What
/// has been published is still delivered after the publisher is dropped.
#[derive(Debug)]
pub struct Publisher {
    line: Hold,
    /// The exchange, which takes the first `exchange_bytes`, and then the last key.
    address: Vec<u8>,
    exchange_bytes: usize,
    /// What its messages have in common.
    head: Record<'static>,
    properties: Vec<u8>,
    terms: Terms,
    calls: u64,
}

impl Publisher {
    pub(super) fn new(line: Hold, exchange: &str, terms: Terms) -> Self {
        let (mut address, head) = (Vec::new(), Record::default());
        write_short(exchange.as_bytes(), &mut address);
        Self { line, exchange_bytes: address.len(), address, head, properties: vec![0, 0], terms, calls: 0 }
    }

    /// Sets the properties of the messages that follow. `delivery_mode: Some(2)` makes them persistent.
    pub fn set_properties(&mut self, properties: &Properties<'_>) -> Result<(), Refusal> {
        let mut encoded = Vec::new();
        properties.write(&mut encoded);
        if encoded.len() > MAX_FRAME_BYTES || Properties::parse(&encoded).as_ref() != Ok(properties) {
            let limits = format_args!("a text property can take 255 bytes, and all together {MAX_FRAME_BYTES}");
            return Err(Fault::precondition(limits).into());
        }
        (self.head, self.properties) = (head_for(properties)?, encoded);
        Ok(())
    }

    /// Publishes a copy of `body`, with no word of what becomes of it. Dropping the future publishes nothing.
    #[inline]
    pub async fn publish(&mut self, key: &str, body: &[u8]) -> Result<(), Refusal> {
        self.prepare(key, body.len())?;
        let write = |this: &Self, state: &mut State| {
            let record = Record { body, ..this.record(Flags::UNCONFIRMED) };
            let short_cut = this.terms.short_cut.as_ref().filter(|_| !state.is_in_flight && !state.has_batches());
            if !short_cut.is_some_and(|short_cut| short_cut.carry(this.terms.vhost, &record)) {
                record.write(state.next_record());
            }
        };
        self.enter(write).await
    }

    /// The same, and gives the message's confirm. Publish more before awaiting that, and they share their syncs.
    pub async fn publish_confirmed(&mut self, key: &str, body: &[u8]) -> Result<Confirm, Refusal> {
        self.prepare(key, body.len())?;
        let (answer, answered) = oneshot::channel();
        let write = |this: &Self, state: &mut State| {
            Record { body, ..this.record(Flags::NONE) }.write(state.next_record());
            state.waiters.push((state.published, answer));
        };
        self.enter(write).await.map(|()| Confirm(answered))
    }

    /// A message whose body, of `size` zeroes, is filled in where it lies. It is not copied: a consumer in this process
    /// reads that very memory, unless the node is over its budget. Each is a batch by itself, so it suits large bodies.
    pub fn draft(&mut self, key: &str, size: usize) -> Result<Draft<'_>, Refusal> {
        self.prepare(key, size)?;
        let head = self.record(Flags::UNCONFIRMED);
        let body_at = head.head_size();
        let mut record = Vec::with_capacity(body_at + size);
        head.write_head(size, &mut record);
        record.resize(body_at + size, 0);
        Ok(Draft { publisher: self, record, body_at })
    }

    /// Waits until all that it has published is with its queues, or has left as datagrams. It fails if a queue has
    /// refused any message since the last flush. Unlike a confirm, it promises nothing while the catalog is away.
    pub async fn flush(&mut self) -> Result<(), Refusal> {
        self.line.ask(|state, answer| state.flushes.push(answer)).await
    }

    #[inline]
    fn prepare(&mut self, key: &str, body_bytes: usize) -> Result<(), Refusal> {
        if body_bytes > self.terms.max_body_bytes {
            return Err(too_large(body_bytes as u64, self.terms.max_body_bytes).into());
        }
        check_name(key)?;
        self.address.truncate(self.exchange_bytes);
        write_short(key.as_bytes(), &mut self.address);
        Ok(())
    }

    #[inline]
    fn record(&self, flags: Flags) -> Record<'_> {
        Record { flags: self.head.flags | flags, address: &self.address, properties: &self.properties, ..self.head }
    }

    /// Waits for room on the line, and has `write` send one message.
    #[inline]
    async fn enter(&mut self, write: impl FnOnce(&Self, &mut State)) -> Result<(), Refusal> {
        self.calls += 1;
        if self.calls.is_multiple_of(MESSAGES_PER_TURN) {
            tokio::task::yield_now().await;
        }
        let mut write = Some(write);
        let is_first = poll_fn(|context| {
            let mut state = self.line.lock();
            if let Some(why) = &state.end {
                return Poll::Ready(Err(why.clone()));
            } else if !state.has_room() {
                state.app = Some(context.waker().clone());
                return Poll::Pending;
            }
            let had_batches = state.has_batches();
            write.take().into_iter().for_each(|write| write(self, &mut state));
            Poll::Ready(Ok(!had_batches && state.has_batches()))
        })
        .await?;
        if is_first {
            self.line.front.wake();
        }
        Ok(())
    }
}

/// A message that is being written. It derefs to its body.
#[derive(Debug)]
#[must_use = "a draft is published only by `send`"]
pub struct Draft<'a> {
    publisher: &'a mut Publisher,
    record: Vec<u8>,
    body_at: usize,
}

impl Draft<'_> {
    /// Publishes it.
    pub async fn send(self) -> Result<(), Refusal> {
        let Self { publisher, record, .. } = self;
        publisher.enter(|_, state| state.push_whole(record)).await
    }
}

impl Deref for Draft<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.record[self.body_at..]
    }
}

impl DerefMut for Draft<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.record[self.body_at..]
    }
}

/// Completes once every queue that a message was routed to has it, on disk if it is persistent and the queue durable.
/// After an error the message may or may not have arrived.
#[derive(Debug)]
#[must_use = "the message is published either way, but only the confirm says that it arrived"]
pub struct Confirm(oneshot::Receiver<Result<(), Refusal>>);

impl Future for Confirm {
    type Output = Result<(), Refusal>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.unwrap_or_else(|_| Err(stopped())))
    }
}
