//! A connection's one timer, and what it drives: heartbeats, deadlines, retries and `connection.blocked`.
//!
//! The timer is only ever brought forward. When it fires, whatever still has a deadline sets it again, so traffic
//! never has to reset it.

use std::time::Duration;

use warren_amqp::HEARTBEAT;
use warren_amqp::protocol::connection::{AMQPMethod, Blocked};
use warren_proto::Timestamp;

use super::Connection;
use super::client::{Client, Phase, Socket};
use crate::hub::Hub;
use crate::limits::BLOCKED_AFTER;

/// Ticks, of half a heartbeat timeout each, that a client may stay silent for. RabbitMQ allows two to three timeouts,
/// and this the upper half of that. Counting ticks means that a broker which was itself stalled blames no client.
const MAX_SILENT_TICKS: u8 = 5;

/// The state of heartbeats in both directions.
#[derive(Debug, Default)]
pub(super) struct Pulse {
    /// Zero if there are no heartbeats.
    tick: Duration,
    next_tick: Timestamp,
    /// Ticks since the client was last heard.
    silent_ticks: u8,
    /// The end of the output at the last tick.
    spoken: u64,
}

impl Pulse {
    pub fn heard(&mut self) {
        self.silent_ticks = 0;
    }
}

/// Whether the broker is holding a publisher back.
#[derive(Clone, Copy, Debug)]
pub(super) enum Pressure {
    None,
    Since(Timestamp),
    /// It has been sent `connection.blocked`.
    Announced,
}

impl Connection {
    pub fn handle_timer(&mut self, hub: &mut Hub) {
        let client = &mut self.client;
        client.timer = None;
        if client.hang_up_at.take_if(|at| *at <= hub.now).is_some() {
            if !client.is_ending() {
                tracing::warn!(peer = %client.peer, "closing a connection: its handshake took too long");
            }
            client.say_farewell(hub);
            client.hang_up();
        }
        if let Some(at) = client.hang_up_at {
            client.wake_by(hub, at);
        }
        let paused = client.read_bytes(hub) == 0;
        client.beat(hub, paused);
        client.publisher.handle_timer(hub.now);
        self.take_verdicts(hub);
        self.with_each_channel(hub, |scope| scope.handle_timer(paused));
    }
}

impl Client {
    /// Makes sure that the timer fires no later than `at`.
    #[inline]
    pub fn wake_by(&mut self, hub: &mut Hub, at: Timestamp) {
        if self.timer.is_none_or(|set| at < set) {
            if let Some(set) = self.timer.replace(at) {
                hub.timers.remove(&(set, self.id));
            }
            hub.timers.insert((at, self.id));
        }
    }

    pub(super) fn start_heartbeats(&mut self, hub: &mut Hub, timeout_seconds: u16) {
        self.pulse.tick = Duration::from_secs(timeout_seconds.into()) / 2;
        self.pulse.next_tick = hub.now + self.pulse.tick;
        self.beat(hub, false);
    }

    /// A client that is `paused` cannot be heard, so its silence does not count.
    fn beat(&mut self, hub: &mut Hub, paused: bool) {
        let pulse = &mut self.pulse;
        if pulse.tick.is_zero() || self.muted || self.socket != Socket::Open {
            return;
        }
        if pulse.next_tick <= hub.now {
            pulse.next_tick = hub.now + pulse.tick;
            pulse.silent_ticks = if paused { 0 } else { pulse.silent_ticks + 1 };
            if pulse.silent_ticks > MAX_SILENT_TICKS {
                tracing::warn!(peer = %self.peer, "closing a connection: it missed its heartbeats");
                return self.hang_up();
            }
            if self.output.end() == pulse.spoken && self.output.unsent_bytes() == 0 {
                self.output.buffer().extend_from_slice(&HEARTBEAT);
            }
            pulse.spoken = self.output.end();
        }
        self.wake_by(hub, self.pulse.next_tick);
    }

    /// Tells a publisher that has been held back for a while that it is, and later that it no longer is.
    #[inline]
    pub(super) fn note_pressure(&mut self, hub: &mut Hub) {
        if !self.capabilities.blocked {
            return;
        }
        self.pressure = match (self.pressure, self.window_room(hub) == 0 && matches!(self.phase, Phase::Open)) {
            (Pressure::None | Pressure::Since(_), false) => Pressure::None,
            (Pressure::None, true) => Pressure::Since(hub.now),
            (Pressure::Since(since), true) if since + BLOCKED_AFTER <= hub.now => {
                let reason = if hub.leased { "waiting for queues to take messages" } else { "waiting for the catalog" };
                self.tell(AMQPMethod::Blocked(Blocked { reason: reason.into() }));
                Pressure::Announced
            }
            (Pressure::Announced, false) => {
                self.tell(AMQPMethod::Unblocked(Default::default()));
                Pressure::None
            }
            (unchanged, true) => unchanged,
        };
        if let Pressure::Since(since) = self.pressure {
            self.wake_by(hub, since + BLOCKED_AFTER);
        }
    }
}
