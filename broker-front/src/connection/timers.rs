//! A connection's one timer, and what it drives: heartbeats, deadlines, retries and `connection.blocked`.
//!
//! The timer is only ever brought forward. When it fires, whatever still has a deadline sets it again, so traffic
//! never has to reset it.

use std::time::Duration;

use warren_amqp::HEARTBEAT;
use warren_proto::Timestamp;

use super::Connection;
use super::client::{Client, Socket};
use crate::hub::Hub;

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
    /// The driver has yet to give it its turn to be read.
    pub is_in_line: bool,
}

impl Pulse {
    pub fn timeout_seconds(&self) -> u16 {
        (2 * self.tick).as_secs() as u16
    }

    pub fn heard(&mut self) {
        self.silent_ticks = 0;
    }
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
        let paused = !client.can_be_heard(hub);
        // One that leaves its answers unread has paused itself, and shows that it lives by reading them.
        client.beat(hub, paused && !client.is_congested());
        client.publisher.handle_timer(hub);
        self.take_verdicts(hub);
        self.with_each_channel(hub, |scope| scope.handle_timer(paused));
        if self.client.has_stalled_upload() {
            self.with_each_channel(hub, |scope| scope.refuse_stalled_message());
        }
    }
}

impl Client {
    pub fn set_in_line(&mut self, is_in_line: bool) {
        self.pulse.is_in_line = is_in_line;
    }

    pub(super) fn can_be_heard(&self, hub: &Hub) -> bool {
        self.read_bytes(hub) > 0 && !self.pulse.is_in_line
    }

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
            pulse.silent_ticks += u8::from(!paused);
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
}
