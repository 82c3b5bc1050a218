//! One publishing connection.

mod messages;
mod schedule;

use std::sync::Arc;
use std::time::{Duration, Instant};

use amq_protocol::protocol::{AMQPClass, basic, confirm, tx};
pub use messages::publish_plain;
use messages::{DIRECT_REPLY_TO, Messages};
use schedule::Schedule;
use warren_client::{Connection, Incoming, Unconfirmed};

use crate::args::Mode;
use crate::error::Error;
use crate::stamp::{Stamp, Ticks};
use crate::tally::{Phase, Shared};

/// About how much is written at a time: enough to make the system call cheap, and soon done, as it has one due time.
const BATCH_BYTES: usize = 128 * 1024;
/// About what frames and names add to a body.
const ENVELOPE_BYTES: usize = 64;

pub struct Publisher {
    shared: Arc<Shared>,
    index: u16,
    broker: Connection,
    messages: Messages,
    /// How many it is to send in all.
    quota: u64,
    sent: u64,
    /// When each of them was due.
    unconfirmed: Unconfirmed<Ticks>,
    committing: bool,
    /// Replies that are still to come.
    awaited: u64,
}

impl Publisher {
    pub async fn connect(shared: Arc<Shared>, index: u16) -> Result<Self, Error> {
        let args = &shared.plan.args;
        let mut broker = shared.plan.connect().await?;
        if args.confirms.is_some() {
            broker.call(AMQPClass::Confirm(confirm::AMQPMethod::Select(Default::default()))).await?;
        }
        if args.transaction.is_some() {
            broker.call(AMQPClass::Tx(tx::AMQPMethod::Select(tx::Select {}))).await?;
        }
        if args.mode == Mode::Reply {
            let consume = basic::Consume { queue: DIRECT_REPLY_TO.into(), no_ack: true, ..Default::default() };
            broker.call(AMQPClass::Basic(basic::AMQPMethod::Consume(consume))).await?;
        }
        let own_part = |count: u64| count.saturating_sub(index.into()).div_ceil(args.publishers.into());
        let quota = args.count.map_or(u64::MAX, |count| own_part(count.get()));
        let (messages, unconfirmed) = (Messages::new(&shared.plan, index)?, Unconfirmed::default());
        Ok(Self { shared, index, broker, messages, quota, sent: 0, unconfirmed, committing: false, awaited: 0 })
    }

    /// Publishes until its quota or the time is used up, waits for what it is owed, and closes.
    pub async fn run(mut self) -> Result<(), Error> {
        let shared = self.shared.clone();
        let mut phase = shared.phase.subscribe();
        let started = tokio::select! {
            started = phase.wait_for(|phase| *phase != Phase::Connecting) => started.map(|phase| *phase),
            error = self.broker.idle() => return Err(error.into()),
        };
        if let Ok(Phase::Publishing(start)) = started {
            let (publisher, publishers) = (self.index, shared.plan.args.publishers);
            self.publish(shared.plan.args.rate.map(|rate| Schedule { start, rate, publisher, publishers })).await?;
        }
        self.commit()?;
        while !self.broker.out.is_empty() || self.unconfirmed.count() > 0 || self.awaited > 0 {
            self.broker.transfer().await?;
            self.read()?;
        }
        if shared.plan.args.consumers > 0 {
            // A crowd that closed now would take time from the deliveries that are still being timed.
            shared.tally().waiting_publishers += 1;
            tokio::select! {
                () = async { drop(phase.wait_for(|phase| *phase == Phase::Stopping).await) } => {}
                error = self.broker.idle() => return Err(error.into()),
            }
        }
        // The close queues behind every publish that the broker has yet to read. The supervisor notices a real stall.
        self.broker.timeout = Duration::MAX;
        self.broker.close().await?;
        if shared.plan.args.consumers == 0 {
            // With nobody to receive them, this is the first sign that the broker has all the messages.
            shared.tally().last_progress = Instant::now();
        }
        Ok(())
    }

    async fn publish(&mut self, schedule: Option<Schedule>) -> Result<(), Error> {
        let shared = self.shared.clone();
        let mut phase = shared.phase.subscribe();
        let mut over =
            std::pin::pin!(async { drop(phase.wait_for(|phase| !matches!(phase, Phase::Publishing(_))).await) });
        let mut held_up = false;
        shared.take_turns().await;
        while self.sent < self.quota {
            let now = Instant::now();
            let due = schedule.map_or(u64::MAX, |schedule| schedule.due_by(now) - self.sent);
            let (room, next_due) = (self.room(), schedule.map(|schedule| schedule.due(self.sent)));
            let asleep = due == 0 && room > 0;
            tokio::select! {
                biased;
                () = &mut over => break,
                admitted = shared.windows.admit(self.index, due.min(room)), if due.min(room) > 0 => {
                    self.write(admitted, schedule, held_up)?;
                    held_up = true;
                    self.broker.transfer().await?;
                    self.read()?;
                    if self.broker.out.is_empty() && shared.plan.args.size <= BATCH_BYTES {
                        // The next publisher gets this memory while it is still in the processor's cache. A larger
                        // buffer would go back to the system, and be faulted in again for each message.
                        self.broker.out = Vec::new();
                    }
                    shared.take_turns().await;
                }
                transferred = self.broker.transfer() => {
                    transferred?;
                    self.read()?;
                }
                () = async { tokio::time::sleep_until(next_due.unwrap_or(now).into()).await }, if asleep => {}
            }
            held_up &= !asleep;
        }
        Ok(())
    }

    /// How many messages it may write now, as far as this connection alone is concerned.
    fn room(&self) -> u64 {
        if self.committing || !self.broker.out.is_empty() {
            return 0;
        }
        let args = &self.shared.plan.args;
        let unanswered =
            args.confirms.or(args.transaction).map_or(u64::MAX, |limit| limit.get() - self.unconfirmed.count());
        let batch = BATCH_BYTES.div_ceil(args.size + ENVELOPE_BYTES) as u64;
        batch.min(args.batch.map_or(u64::MAX, u64::from)).min(unanswered).min(self.quota - self.sent)
    }

    fn write(&mut self, count: u64, schedule: Option<Schedule>, held_up: bool) -> Result<(), Error> {
        let (shared, now) = (&*self.shared, Instant::now());
        let (args, now_ticks) = (&shared.plan.args, shared.ticks(now));
        let answered = args.confirms.or(args.transaction).is_some();
        self.broker.out.reserve(count as usize * (args.size + 2 * ENVELOPE_BYTES));
        for message in self.sent..self.sent + count {
            let due =
                schedule.map_or(now_ticks, |schedule| shared.ticks(schedule.latency_start(message, now, held_up)));
            self.messages.write_next(due, &mut self.broker);
            if answered {
                self.unconfirmed.push(due);
            }
        }
        self.sent += count;
        self.awaited += if args.mode == Mode::Reply { count } else { 0 };
        let mut tally = shared.tally();
        tally.counts.published += count;
        tally.last_progress = now;
        drop(tally);
        if args.transaction.is_some_and(|size| self.unconfirmed.count() == size.get()) { self.commit() } else { Ok(()) }
    }

    /// Commits the open transaction, if there is one.
    fn commit(&mut self) -> Result<(), Error> {
        if self.shared.plan.args.transaction.is_some() && self.unconfirmed.count() > 0 && !self.committing {
            self.committing = true;
            self.broker.send(AMQPClass::Tx(tx::AMQPMethod::Commit(tx::Commit {})))?;
        }
        Ok(())
    }

    fn read(&mut self) -> Result<(), Error> {
        let (shared, now) = (&*self.shared, Instant::now());
        let (mut tally, now_ticks) = (shared.tally(), shared.ticks(now));
        while let Some(incoming) = self.broker.reader.take()? {
            tally.last_progress = now;
            let (tag, multiple, accepted) = match incoming {
                Incoming::Confirm { tag, multiple, accepted } => (tag, multiple, accepted),
                Incoming::Reply(_) => {
                    self.committing = false;
                    (u64::MAX, true, true)
                }
                Incoming::Returned => continue,
                Incoming::Message(_) => {
                    if let Some(stamp) = Stamp::read(self.broker.reader.body()) {
                        tally.delivery.record(stamp.due, now_ticks);
                    }
                    tally.counts.replies += 1;
                    self.awaited = self.awaited.saturating_sub(1);
                    shared.windows.release(self.index, 1);
                    continue;
                }
            };
            let answered = self.unconfirmed.answer(tag, multiple, |due| tally.confirm.record(due, now_ticks));
            if accepted {
                tally.counts.confirmed += answered;
            } else {
                tally.counts.nacked += answered;
                self.awaited = self.awaited.saturating_sub(answered);
                shared.windows.release(self.index, answered * u64::from(shared.plan.copies));
            }
        }
        Ok(())
    }
}
