//! When a connection is not read, and what it is told of that.

use std::time::Duration;

use warren_amqp::protocol::connection::{AMQPMethod, Blocked};
use warren_proto::Timestamp;

use super::client::{Client, Phase};
use crate::hub::Hub;
use crate::limits::{BATCH_OVERHEAD_BYTES, BLOCKED_AFTER, MAX_HANDSHAKE_FRAME_BYTES, MAX_HELD_BYTES, READ_BYTES};

/// A read is at least this large, however little of the window is left.
const MIN_READ_BYTES: usize = 4096;

/// The same while a quarter of the budget is free. Small reads would leave more flows unsettled, which keeps windows small.
const ROOMY_READ_BYTES: usize = 64 * 1024;

/// How long a client counts as a consumer after it has settled its last delivery. It may publish what came of it next.
const CONSUMER_MEMORY: Duration = Duration::from_secs(1);

/// How often a blocked client looks whether it may be read. Its window and its overdraft also grow by what others do.
const BLOCKED_RECHECK: Duration = Duration::from_secs(1);

/// Whether the broker is holding a publisher back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pressure {
    #[default]
    None,
    Since(Timestamp),
    /// It has been sent `connection.blocked`, if it understands that.
    Announced,
}

/// What a connection has of the deliveries that must be acknowledged.
#[derive(Debug, Default)]
pub(super) struct Holdings {
    channels: u16,
    until: Timestamp,
}

impl Holdings {
    /// Notes that a channel has begun or ceased to hold any.
    pub fn note(&mut self, holds: bool, now: Timestamp) {
        self.channels = if holds { self.channels + 1 } else { self.channels - 1 };
        self.until = now + CONSUMER_MEMORY;
    }

    fn is_consuming(&self, now: Timestamp) -> bool {
        self.channels > 0 || now < self.until
    }
}

impl Client {
    fn unsettled_bytes(&self) -> usize {
        self.publisher.flow.unsettled_bytes() + self.publisher.flow.unsettled_batches() * BATCH_OVERHEAD_BYTES
    }

    /// How many more bytes of messages the broker would take from it.
    pub(super) fn window_room(&self, hub: &Hub) -> usize {
        if self.may_publish(hub) { hub.window_bytes().saturating_sub(self.unsettled_bytes()) } else { 0 }
    }

    /// Whether its next message may be what frees space, so that it must not wait behind those of pure publishers.
    #[inline]
    pub(super) fn is_worker(&self, hub: &Hub) -> bool {
        self.holdings.is_consuming(hub.now) || self.publisher.has_grant()
    }

    pub fn is_blocked(&self) -> bool {
        self.pressure == Pressure::Announced
    }

    /// Whether it is read beyond its window, because acks that would relieve the broker may lie behind its publishes.
    fn may_overdraw(&self, hub: &Hub) -> bool {
        let (budget, is_blocked) = (&hub.seat.budget, self.is_blocked() && hub.leased);
        let overdraft = budget.limit_bytes() / 2;
        is_blocked
            && self.holdings.channels > 0
            && self.unsettled_bytes() < hub.window_bytes() + overdraft
            && budget.used_bytes() < budget.limit_bytes() + overdraft
    }

    /// How much to read from it next. Zero pauses it.
    pub(super) fn read_bytes(&self, hub: &Hub) -> usize {
        match self.phase {
            Phase::Open => {}
            Phase::Ending(_) => return READ_BYTES,
            Phase::Verifying(_) => return 0,
            _ => return if hub.leased { MAX_HANDSHAKE_FRAME_BYTES } else { 0 },
        }
        if self.held_bytes >= MAX_HELD_BYTES || self.is_congested() || self.awaits_pass(hub) || self.departure.is_some()
        {
            return 0;
        }
        let budget = &hub.seat.budget;
        match self.window_room(hub) {
            0 if self.may_overdraw(hub) => READ_BYTES,
            0 => 0,
            room if budget.used_bytes() < budget.limit_bytes() / 4 * 3 => room.clamp(ROOMY_READ_BYTES, READ_BYTES),
            room => room.clamp(MIN_READ_BYTES, READ_BYTES),
        }
    }

    pub(super) fn is_held_back(&self, hub: &Hub) -> bool {
        let is_stuck =
            !self.publisher.flow.is_settled() && (self.publisher.awaits_disk() || self.window_room(hub) == 0);
        (is_stuck || !hub.leased || self.awaits_pass(hub)) && matches!(self.phase, Phase::Open)
    }

    /// Why it is held back. The two that RabbitMQ has are in its words, which clients may look for.
    fn reason(&self, hub: &Hub) -> &'static str {
        if !hub.leased {
            "waiting for the catalog"
        } else if self.publisher.awaits_disk() {
            "low on disk"
        } else if self.awaits_pass(hub) {
            "low on memory"
        } else if hub.network.routerless_since.is_some() {
            "waiting for a router"
        } else if self.publisher.awaits_partition() {
            "waiting for a queue node"
        } else {
            "waiting for queues to take messages"
        }
    }

    /// Tells a publisher that has been held back for a while that it is, and later that it no longer is.
    #[inline]
    pub(super) fn note_pressure(&mut self, hub: &mut Hub) {
        let mut news = None;
        self.pressure = match (self.pressure, self.is_held_back(hub)) {
            (Pressure::None | Pressure::Since(_), false) => Pressure::None,
            (Pressure::None, true) => Pressure::Since(hub.now),
            (Pressure::Since(since), true) if since + BLOCKED_AFTER <= hub.now => {
                news = Some(AMQPMethod::Blocked(Blocked { reason: self.reason(hub).into() }));
                Pressure::Announced
            }
            (Pressure::Announced, false) => {
                news = Some(AMQPMethod::Unblocked(Default::default()));
                self.unblocked_at = hub.now;
                Pressure::None
            }
            (unchanged, true) => unchanged,
        };
        if let Some(news) = news.filter(|_| self.capabilities.blocked) {
            self.tell(news);
        }
        match self.pressure {
            Pressure::Since(since) => self.wake_by(hub, since + BLOCKED_AFTER),
            Pressure::Announced if !self.publisher.flow.is_settled() => self.wake_by(hub, hub.now + BLOCKED_RECHECK),
            _ => {}
        }
    }
}
