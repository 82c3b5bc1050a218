//! What nodes ask of the catalog. Names are as the client sent them: the catalog strips CR and LF.
//! Arguments are the entries of a field table, without a length in front.

use std::sync::Arc;

use bytes::Bytes;
use warren_proto::{CatalogIndex, PartitionId, QueueId, Timestamp, VhostId};

use crate::codec::Codec;
use crate::{Candidates, Edit, Fault, ImportStep, Owner, Queue};

const NO_PLACE: &str = "cannot place the queue";

/// A change that is asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// `exchange.declare`, not passive.
    DeclareExchange(DeclareExchange),
    /// `exchange.delete`. It succeeds if there is no such exchange.
    DeleteExchange {
        /// Where it lives.
        vhost: VhostId,
        /// Its name.
        name: Bytes,
        /// Only if it is the source of no binding.
        if_unused: bool,
    },
    /// `queue.declare`, not passive. Answered by [`Outcome::Queue`].
    DeclareQueue(DeclareQueue),
    /// Deletes a queue, for the service that holds it. It succeeds if the queue is gone already.
    DeleteQueue(QueueId),
    /// `queue.bind` or `exchange.bind`.
    Bind(Bind),
    /// `queue.unbind` or `exchange.unbind`. It succeeds if there is no such binding.
    Unbind(Bind),
    /// Deletes the exclusive queues of a connection that has closed.
    DropExclusive(Owner),
    /// Changes nothing, but like any request is answered only when every front has all that this node had.
    Confirm,
    /// From a move's source, when it has nearly caught up: makes the target the queue's partition.
    SwitchMove {
        /// The queue.
        queue: QueueId,
        /// The move. If it is not under way, nothing happens.
        id: CatalogIndex,
    },
    /// Ends a move that has been switched, once the target holds everything durably.
    FinishMove {
        /// The queue.
        queue: QueueId,
        /// The move. If it is not under way, nothing happens.
        id: CatalogIndex,
    },
    /// From a partition's leader: its voters are now the replicas that are wanted.
    Reconfigured {
        /// The partition.
        partition: PartitionId,
        /// The version of those replicas. If there is a later one, nothing happens.
        version: u32,
    },
    /// An operator's change, and when it was asked for. See [`Client::edit`](crate::Client::edit).
    Edit(Box<Edit>, Timestamp),
    /// A step of an import, and when it was asked for. See [`Client::import`](crate::Client::import).
    Import(ImportStep, Timestamp),
    /// Changes nothing, and asks whether edits have reached all that they concern.
    Progress,
}

impl Request {
    /// The size of the only part that can be large.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::DeclareExchange(request) => request.arguments.len(),
            Self::DeclareQueue(request) => request.arguments.len(),
            Self::Bind(request) | Self::Unbind(request) => request.arguments.len(),
            Self::Edit(edit, _) => edit.encoded_len(),
            Self::Import(ImportStep::Part { edits, .. }, _) => edits.len(),
            _ => 0,
        }
    }

    /// Whether it may fail for want of a catalog. Only a client waits for these, and can ask again.
    pub(crate) fn may_be_given_up(&self) -> bool {
        use Request::{Bind, Confirm, DeclareExchange, DeclareQueue, DeleteExchange, Unbind};
        matches!(self, DeclareExchange(_) | DeleteExchange { .. } | DeclareQueue(_) | Bind(_) | Unbind(_) | Confirm)
            || matches!(self, Self::Edit(..) | Self::Import(..) | Self::Progress)
    }
}

/// An exchange as a client declares it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeclareExchange {
    /// Where it lives.
    pub vhost: VhostId,
    /// Its name.
    pub name: Bytes,
    /// The name of its type.
    pub kind: Bytes,
    /// It survives a restart.
    pub durable: bool,
    /// It goes with its last binding.
    pub auto_delete: bool,
    /// Clients may not publish to it.
    pub internal: bool,
    /// Its arguments.
    pub arguments: Bytes,
}

/// A queue as a client declares it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeclareQueue {
    /// Where it lives.
    pub vhost: VhostId,
    /// Its name.
    pub name: Bytes,
    /// The client gave no name, so the front made this one up. It may start with `amq.`.
    pub server_named: bool,
    /// It survives a restart.
    pub durable: bool,
    /// It belongs to `connection`.
    pub exclusive: bool,
    /// It goes with its last consumer.
    pub auto_delete: bool,
    /// Its arguments.
    pub arguments: Bytes,
    /// Who asks.
    pub connection: Owner,
    /// The shard of that connection. A new queue is placed on the same shard of its node.
    pub shard: u16,
    /// Where the topology of that connection's front lets it go.
    pub candidates: Candidates,
}

/// The name of a binding's destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A queue.
    Queue(Bytes),
    /// An exchange.
    Exchange(Bytes),
}

/// A binding as a client names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bind {
    /// Where both ends live.
    pub vhost: VhostId,
    /// The name of the exchange that it leads from.
    pub source: Bytes,
    /// Where it leads.
    pub destination: Target,
    /// Its key.
    pub key: Bytes,
    /// Its arguments.
    pub arguments: Bytes,
    /// Who asks.
    pub connection: Owner,
}

/// What a request came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is done.
    Done,
    /// The queue that was declared.
    Queue {
        /// Its definition.
        queue: Arc<Queue>,
        /// This request made it, so it has no messages or consumers to count.
        created: bool,
    },
    /// It has been accepted, and the catalog is still working through what it concerns.
    Unfinished,
    /// These edits of an import were refused.
    Faults(Vec<Fault>),
}

/// A request's outcome, or why it was refused.
pub type Verdict = Result<Outcome, Refusal>;

/// Why a request was refused, as a client is told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code} {text}")]
pub struct Refusal {
    /// The AMQP reply code.
    pub code: u16,
    /// The whole reply text, such as `NOT_FOUND - no queue 'q' in vhost '/'`. It may be too long for a short string.
    pub text: String,
}

impl Refusal {
    /// Whether the code closes the connection, and not only the channel.
    pub fn closes_connection(&self) -> bool {
        self.code >= 500
    }

    /// The text without the code's name in front.
    pub fn reason(&self) -> &str {
        self.text.split_once(" - ").map_or(&self.text, |(_, reason)| reason)
    }

    pub(crate) fn no_place(why: impl std::fmt::Display) -> Self {
        Self::internal(format_args!("{NO_PLACE}: {why}"))
    }

    /// Whether a queue node's arrival would help.
    pub(crate) fn is_no_place(&self) -> bool {
        self.code == 541 && self.text.contains(NO_PLACE)
    }

    pub(crate) fn access_refused(why: impl std::fmt::Display) -> Self {
        Self { code: 403, text: format!("ACCESS_REFUSED - {why}") }
    }

    pub(crate) fn not_found(what: impl std::fmt::Display) -> Self {
        Self { code: 404, text: format!("NOT_FOUND - no {what}") }
    }

    pub(crate) fn locked(why: impl std::fmt::Display) -> Self {
        Self { code: 405, text: format!("RESOURCE_LOCKED - {why}") }
    }

    pub(crate) fn precondition(why: impl std::fmt::Display) -> Self {
        Self { code: 406, text: format!("PRECONDITION_FAILED - {why}") }
    }

    pub(crate) fn resource(why: impl std::fmt::Display) -> Self {
        Self { code: 506, text: format!("RESOURCE_ERROR - {why}") }
    }

    pub(crate) fn not_allowed(why: impl std::fmt::Display) -> Self {
        Self { code: 530, text: format!("NOT_ALLOWED - {why}") }
    }

    pub(crate) fn internal(why: impl std::fmt::Display) -> Self {
        Self { code: 541, text: format!("INTERNAL_ERROR - {why}") }
    }
}
