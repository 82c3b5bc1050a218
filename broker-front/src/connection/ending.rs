//! How a connection ends, whoever ends it: its channels finish what they hold, its publishes are settled, its
//! exclusive queues are dropped, and only then is it forgotten.

use std::time::Duration;

use warren_amqp::protocol::connection::AMQPMethod;
use warren_amqp::{ConnectionCode, FrameError};
use warren_catalog::Request;

use super::Connection;
use super::client::{Client, Phase, Socket};
use crate::fault::Fault;
use crate::hub::{Hub, Place};
use crate::limits::{CLOSE_TIMEOUT, HASTY_CLOSE_TIMEOUT};

#[derive(Debug)]
pub(super) struct Ending {
    stage: Stage,
    farewell: Farewell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The channels have yet to be told.
    Begun,
    /// Channels are closing, and publishes settling.
    Draining,
    /// The catalog is deleting the exclusive queues.
    Dropping,
    /// Only the farewell and the socket are left.
    Over,
}

/// What the client is told once its publishes have been confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Farewell {
    None,
    CloseOk,
    Shutdown,
}

impl Connection {
    pub(super) fn go_on_ending(&mut self, hub: &mut Hub) {
        if self.client.advance(Stage::Begun, Stage::Draining) {
            self.resume(hub);
        }
        let client = &mut self.client;
        let Phase::Ending(ending) = &mut client.phase else { return };
        if ending.stage == Stage::Draining && self.channel_count == 0 && client.publisher.flow.is_settled() {
            let drops_queues = std::mem::take(&mut client.owns_queues);
            if drops_queues {
                hub.submit(Place { connection: client.id, channel: 0 }, Request::DropExclusive(client.owner));
            }
            // A client that sees `close-ok` may declare the same names again at once.
            let waits = drops_queues && ending.farewell == Farewell::CloseOk;
            ending.stage = if waits { Stage::Dropping } else { Stage::Over };
        }
        if ending.stage == Stage::Over {
            client.say_farewell(hub);
        }
    }
}

impl Client {
    fn advance(&mut self, from: Stage, to: Stage) -> bool {
        let Phase::Ending(Ending { stage, .. }) = &mut self.phase else { return false };
        let moves = *stage == from;
        if moves {
            *stage = to;
        }
        moves
    }

    fn end(&mut self, farewell: Farewell) {
        if !self.is_ending() {
            self.phase = Phase::Ending(Ending { stage: Stage::Begun, farewell });
            // A client that has closed one connection may open the next at once.
            self.login.entries = None;
        }
    }

    /// Ends with nothing more said. Channels that were waiting in order to say something need not any more.
    fn end_silently(&mut self) {
        self.end(Farewell::None);
        if !std::mem::replace(&mut self.muted, true) {
            self.advance(Stage::Draining, Stage::Begun);
        }
    }

    pub(super) fn say_farewell(&mut self, hub: &mut Hub) {
        let Phase::Ending(ending) = &mut self.phase else { return };
        match std::mem::replace(&mut ending.farewell, Farewell::None) {
            Farewell::None => return,
            Farewell::CloseOk => self.tell(AMQPMethod::CloseOk(Default::default())),
            Farewell::Shutdown => {
                let detail = "broker forced connection closure with reason 'shutdown'";
                self.send(0, Fault::new(ConnectionCode::ConnectionForced, detail).to_close());
            }
        }
        self.end_silently();
        self.hang_up_within(hub, CLOSE_TIMEOUT);
    }

    pub(super) fn handle_close(&mut self, hub: &mut Hub) {
        match &mut self.phase {
            // It crossed ours.
            Phase::Ending(_) if self.muted => {
                self.muted = false;
                self.tell(AMQPMethod::CloseOk(Default::default()));
                self.muted = true;
                self.hang_up_within(hub, HASTY_CLOSE_TIMEOUT);
            }
            Phase::Ending(ending) => ending.farewell = Farewell::CloseOk,
            _ => self.end(Farewell::CloseOk),
        }
    }

    /// Closes the connection for a fault, at once.
    pub fn abort(&mut self, hub: &mut Hub, fault: &Fault) {
        if self.is_listening() {
            tracing::warn!(peer = %self.peer, "closing a connection: {fault}");
            self.close_with(hub, fault);
        }
    }

    /// The same, with nothing in the log.
    pub(super) fn close_with(&mut self, hub: &mut Hub, fault: &Fault) {
        self.send(0, fault.to_close());
        self.end_silently();
        self.hang_up_within(hub, CLOSE_TIMEOUT);
    }

    /// Closes a connection whose `close-ok` could not be recognised.
    pub(super) fn lose_framing(&mut self, hub: &mut Hub, error: FrameError) {
        self.abort(hub, &Fault::new(ConnectionCode::FrameError, error));
        self.hang_up_within(hub, HASTY_CLOSE_TIMEOUT);
    }

    pub fn lose_exclusive_queues(&mut self, hub: &mut Hub) {
        if self.owns_queues {
            let detail = "the node was cut off from its cluster for so long that its exclusive queues were deleted";
            self.abort(hub, &Fault::new(ConnectionCode::ConnectionForced, detail));
        }
    }

    pub fn shut_down(&mut self, hub: &mut Hub) {
        if !matches!(self.phase, Phase::Open | Phase::Ending(_)) {
            return self.hang_up();
        }
        self.end(Farewell::Shutdown);
        self.hang_up_within(hub, HASTY_CLOSE_TIMEOUT);
    }

    pub(super) fn hang_up_within(&mut self, hub: &mut Hub, patience: Duration) {
        let at = self.hang_up_at.into_iter().fold(hub.now + patience, Ord::min);
        self.hang_up_at = Some(at);
        self.wake_by(hub, at);
    }

    pub(super) fn hang_up(&mut self) {
        self.end_silently();
        if self.socket == Socket::Open {
            self.socket = Socket::HangingUp;
        }
    }

    pub fn disconnected(&mut self) {
        tracing::debug!(peer = %self.peer, "a connection's socket closed");
        self.end_silently();
        self.socket = Socket::Gone;
        self.output.discard();
    }

    pub fn exclusive_queues_dropped(&mut self) {
        self.advance(Stage::Dropping, Stage::Over);
    }

    pub fn is_finished(&self) -> bool {
        self.socket == Socket::Gone
            && matches!(self.phase, Phase::Ending(Ending { stage: Stage::Dropping | Stage::Over, .. }))
    }

    /// Takes away what is left of a finished connection outside itself.
    pub fn forget(&mut self, hub: &mut Hub) {
        self.end_upload(hub);
        self.publisher.end(hub);
        if let Some(at) = self.timer {
            hub.timers.remove(&(at, self.id));
        }
    }
}
