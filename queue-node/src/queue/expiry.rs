//! Times to live. As in RabbitMQ, a message expires only once it is at the head.

use warren_proto::parcel::DeathReason;
use warren_proto::{IdRange, Timestamp};
use warren_store::{Run, Store};

use super::Queue;
use super::metering::PATIENCE_MS;
use crate::context::{Context, Stall};

/// Why the head is looked at, which matters to a message with no time at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occasion {
    /// A waiting consumer would get it for the first time. It lives for the millisecond in which it came, or until
    /// the consumer's grant is due.
    Offer,
    Other,
}

impl Queue {
    /// The first moment at which a message is too old. Clocks round down, so its last millisecond is waited out.
    fn expiry(&self, arrived: Timestamp, own_ttl_ms: Option<u64>, occasion: Occasion) -> Option<Timestamp> {
        let queue_ttl_ms = self.rules.former_ttls.as_of(arrived, self.rules.message_ttl_ms);
        let ttl_ms = own_ttl_ms.into_iter().chain(queue_ttl_ms).min()?;
        let grace = match (ttl_ms, occasion) {
            (0, Occasion::Other) => 0,
            (0, Occasion::Offer) if !self.grants.is_empty() => PATIENCE_MS,
            _ => 1,
        };
        Some(Timestamp(arrived.0.saturating_add(ttl_ms).saturating_add(grace)))
    }

    /// Whether the first message of `run` has expired, and how many of the first `most` are like it.
    pub(super) fn expired(&self, run: &Run, most: u64, occasion: Occasion, now: Timestamp) -> (bool, u64) {
        let is_expired = |ttl_ms| self.expiry(run.at, ttl_ms, occasion).is_some_and(|at| at <= now);
        let most = most.min(run.records.count().into());
        let first_ttl_ms = run.records.first().and_then(|record| record.ttl_ms);
        let expired = is_expired(first_ttl_ms);
        if first_ttl_ms.is_none() {
            return (expired, most);
        }
        let alike = run.records.iter().take(most as usize).take_while(|record| is_expired(record.ttl_ms) == expired);
        (expired, alike.count() as u64)
    }

    /// Dead-letters the first `count` messages of `run`, which is at the `head`.
    pub(super) fn expire_run<S: Store>(&mut self, head: IdRange, run: &Run, count: u64, cx: &mut Context<S>) {
        let ids = IdRange::new(head.start, count);
        self.pop(ids, &run.records);
        self.kill(ids, DeathReason::Expired, cx);
    }

    /// Expires messages until a live one is at the head, and notes when its time is up.
    pub(super) fn expire<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        while self.timed
            && let Some(head) = self.ready.head()
        {
            if self.head_expiry.is_some_and(|(id, at)| id == head.start && at.is_none_or(|at| cx.now < at)) {
                return Ok(());
            }
            let run = cx.read(self.id, head.start)?;
            let at = self.expiry(run.at, run.records.first().and_then(|record| record.ttl_ms), Occasion::Other);
            self.head_expiry = Some((head.start, at));
            if at.is_some_and(|at| at <= cx.now) {
                let (_, count) = self.expired(&run, head.len(), Occasion::Other, cx.now);
                self.expire_run(head, &run, count, cx);
            }
        }
        self.head_expiry = None;
        Ok(())
    }
}
