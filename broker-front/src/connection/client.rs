//! What the channels of one connection share.

use std::net::SocketAddr;

use bytes::Bytes;
use warren_access::Origin;
use warren_amqp::protocol::AMQPClass;
use warren_amqp::{FRAME_OVERHEAD_BYTES, write_method};
use warren_catalog::Owner;
use warren_proto::{FlowId, Timestamp, VhostId};
use warren_runtime::Charge;

use super::ending::Ending;
use super::login::Login;
use super::moving::Departure;
use super::native::{Native, News};
use super::output::Output;
use super::pressure::{Holdings, Pressure};
use super::publisher::Publisher;
use super::timers::Pulse;
use super::upload::Upload;
use crate::fault::Fault;
use crate::hub::{ConnectionId, Hub};
use crate::limits::{
    DEFAULT_MESSAGE_BYTES, MAX_HANDSHAKE_FRAME_BYTES, MAX_UNFINISHED_BODIES, MAX_UNSENT_ANSWER_BYTES, READ_BYTES,
};

/// What is expected of the client next.
#[derive(Debug)]
pub(super) enum Phase {
    /// The protocol header, of which this much has come.
    Greeting(Vec<u8>),
    /// `connection.start-ok`.
    Starting,
    /// Nothing, until its login has been checked. This came in the same read, and waits.
    Verifying(Vec<u8>),
    /// `connection.tune-ok`.
    Tuning,
    /// `connection.open`.
    Opening,
    Open,
    /// Nothing but `connection.close` or `connection.close-ok`.
    Ending(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Socket {
    Open,
    /// The driver is to close it.
    HangingUp,
    Gone,
}

/// What the client says that it understands.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capabilities {
    pub cancel_notify: bool,
    pub blocked: bool,
}

#[derive(Debug)]
pub(crate) struct Client {
    pub id: ConnectionId,
    pub owner: Owner,
    pub peer: SocketAddr,
    pub origin: Origin,
    pub login: Login,
    pub(super) connected_at: Timestamp,
    pub(super) received_bytes: u64,
    /// It has been opened, from outside this process. Only such connections are shown to operators.
    pub is_counted: bool,
    pub user: Bytes,
    pub capabilities: Capabilities,
    /// As in RabbitMQ, a frame's payload may be this large, though the protocol counts the whole frame.
    pub frame_max: usize,
    pub channel_max: u16,
    pub output: Output,
    /// Set for code in this process, which is handed values in place of `output`.
    pub native: Option<Box<Native>>,
    pub publisher: Publisher,
    /// It has asked for an exclusive queue.
    pub owns_queues: bool,
    pub subscriptions: usize,
    /// Frames behind waiting methods, over all channels.
    pub held_bytes: usize,
    /// The announced sizes of half-received bodies.
    pub half_received_bytes: usize,
    /// Records in open transactions.
    pub uncommitted_bytes: usize,
    /// Those two together, in the count of the whole node.
    unfinished: Charge,
    /// It has been sent its last method, or is gone.
    pub(super) muted: bool,
    pub(super) phase: Phase,
    pub(super) socket: Socket,
    pub(super) pulse: Pulse,
    pub(super) pressure: Pressure,
    /// When it last ceased to be blocked.
    pub unblocked_at: Timestamp,
    pub(super) holdings: Holdings,
    pub(super) upload: Option<Box<Upload>>,
    pub(super) departure: Option<Box<Departure>>,
    /// Its entry among the hub's timers.
    pub(super) timer: Option<Timestamp>,
    pub(super) hang_up_at: Option<Timestamp>,
}

impl Client {
    /// Whether it is the node's own: an end of a shovel, or a call of the API.
    pub fn is_the_nodes_own(&self) -> bool {
        self.origin.is_in_process && self.native.is_none()
    }

    pub(super) fn new(id: ConnectionId, flow: FlowId, origin: Origin, hub: &Hub) -> Self {
        Self {
            id,
            owner: Owner { session: flow.session, connection: flow.serial },
            peer: origin.peer,
            origin,
            login: Login::default(),
            connected_at: hub.now,
            received_bytes: 0,
            is_counted: false,
            user: Bytes::new(),
            capabilities: Capabilities::default(),
            frame_max: MAX_HANDSHAKE_FRAME_BYTES,
            channel_max: 0,
            output: Output::new(&hub.seat.budget),
            native: None,
            publisher: Publisher::new(flow, hub.address()),
            owns_queues: false,
            subscriptions: 0,
            held_bytes: 0,
            half_received_bytes: 0,
            uncommitted_bytes: 0,
            unfinished: hub.seat.unfinished.charge(0),
            muted: false,
            phase: Phase::Greeting(Vec::new()),
            socket: Socket::Open,
            pulse: Pulse::default(),
            pressure: Pressure::None,
            unblocked_at: Timestamp::default(),
            holdings: Holdings::default(),
            upload: None,
            departure: None,
            timer: None,
            hang_up_at: None,
        }
    }

    pub fn vhost(&self) -> VhostId {
        self.publisher.vhost
    }

    /// The largest body frame that it may be sent.
    pub fn max_payload(&self) -> usize {
        self.frame_max - FRAME_OVERHEAD_BYTES
    }

    /// Whether anything may still be sent to it.
    pub fn is_listening(&self) -> bool {
        !self.muted
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Ending(_))
    }

    /// Whether it has left so many answers unread that it may ask for no more.
    pub fn is_congested(&self) -> bool {
        self.output.unsent_answer_bytes() >= MAX_UNSENT_ANSWER_BYTES && !self.is_ending()
    }

    pub fn send(&mut self, channel: u16, method: AMQPClass) {
        if let Some(native) = self.native.as_mut().filter(|_| !self.muted) {
            native.news.push(News::Method(Box::new(method)));
        } else if self.is_listening()
            && let Err(error) = write_method(channel, method, self.output.buffer())
        {
            tracing::error!(peer = %self.peer, %error, "closing a connection: a method could not be encoded");
            self.hang_up();
        }
    }

    /// Checks that the node has room for `size` more bytes of half-received messages and open transactions.
    pub fn check_unfinished(&mut self, hub: &Hub, size: usize) -> Result<(), Fault> {
        let limit = MAX_UNFINISHED_BODIES * hub.config.max_message_bytes.max(DEFAULT_MESSAGE_BYTES);
        let is_little = self.half_received_bytes + self.uncommitted_bytes + size <= READ_BYTES;
        if is_little {
            return Ok(());
        }
        self.count_unfinished();
        if hub.seat.unfinished.used_bytes() + size <= limit {
            return Ok(());
        }
        Err(Fault::precondition(format_args!(
            "the half-received messages and open transactions of this node would take more than {limit} bytes"
        )))
    }

    /// Brings the node's count of those up to date.
    #[inline]
    pub(super) fn count_unfinished(&mut self) {
        self.unfinished.set(self.half_received_bytes + self.uncommitted_bytes);
    }
}
