//! What observers say to each other, and to the roles on their own node.
//!
//! ```text
//! observer ──Ask──▶ observer ──Inquiry──▶ role on each shard
//!          ◀─Part──          ◀──Slice───
//! ```
//!
//! A role answers a slice at a time, and is asked again from where it left off. So it keeps no state for a question,
//! and its shard does other work in between.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_proto::parcel::Parcel;
use warren_proto::{FlowId, PartitionId, QueueId};
use warren_runtime::{Stage, StageCounts};

use crate::{
    Alarms, Clients, ConnectionReport, Counted, Detail, NodeReport, PartitionReport, PeekedMessage, QueueReport,
    Routings, ShovelReport, Totals,
};

/// How many things a role looks at for one slice, which keeps it to about a tenth of a millisecond.
pub const SLICE_ITEMS: usize = 512;

/// What can be asked of a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// Every role answers with [`Finding::Role`], and the node with [`Finding::Node`].
    Node,
    /// Fronts answer with [`Finding::Connections`].
    Clients(Clients, Detail),
    /// Fronts close these connections, give them this reason, and answer with [`Finding::Closed`].
    Close(Clients, String),
    /// A front answers for its whole node, with [`Finding::Counts`].
    Counts(Vec<Counted>),
    /// Routers answer with [`Finding::Exchanges`].
    Exchanges,
    /// Those who serve these partitions, which are in order, answer with [`Finding::Queues`].
    Queues(Vec<Wanted>),
    /// The queue's server answers with [`Finding::Messages`].
    Peek(Peek),
    /// The node answers with [`Finding::Shovels`].
    Shovels,
    /// The node restarts this shovel, if it has begun to run it. The answer has no findings.
    RestartShovel {
        /// Its vhost.
        vhost: String,
        /// Its name.
        name: String,
    },
}

/// Which queues of a partition a question is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    /// The partition.
    pub partition: PartitionId,
    /// These queues.
    pub ids: Vec<QueueId>,
    /// And these.
    pub others: Others,
}

/// The queues that are wanted without being named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Others {
    /// No others.
    #[default]
    None,
    /// Those that have changed since an earlier answer, or all if that came from another run of the partition.
    ChangedSince(Edition),
    /// All.
    All,
}

/// A point in the changes to a partition's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    /// The run of the partition, by its flow of dead letters.
    pub run: FlowId,
    /// Changes from here on bear this number or a higher one.
    pub number: u64,
}

/// A look at the start of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peek {
    /// Where it is.
    pub partition: PartitionId,
    /// The queue.
    pub queue: QueueId,
    /// The most messages.
    pub count: u32,
    /// The most of each body.
    pub body_bytes: u32,
}

/// A piece of an answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// What one role on one shard has counted.
    Role(Box<RoleReport>),
    /// The whole node.
    Node(Box<NodeReport>),
    /// Some connections.
    Connections(Vec<ConnectionReport>),
    /// This many connections are being closed.
    Closed(u64),
    /// How many it has of each thing that was asked about.
    Counts(Vec<u64>),
    /// Some exchanges, by the number of their id.
    Exchanges(Vec<(u64, Routings)>),
    /// Some queues.
    Queues(Vec<Census>),
    /// The next messages of a queue, or `None` if it is not served here.
    Messages(Option<Vec<PeekedMessage>>),
    /// Some shovels.
    Shovels(Vec<ShovelReport>),
}

/// What a role's logic counts for itself. It is added to the shards' meters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoleReport {
    /// Its part of the node's totals.
    pub totals: Totals,
    /// Its part of the stages.
    pub stages: Vec<(Stage, StageCounts)>,
    /// Its partitions.
    pub partitions: Vec<PartitionReport>,
    /// What it is short of.
    pub alarms: Alarms,
    /// The disk space that it keeps free.
    pub disk_reserve_bytes: u64,
}

/// Some queues of one partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Census {
    /// The partition.
    pub partition: PartitionId,
    /// The term in which this node leads it, or zero.
    pub term: u64,
    /// In the first slice of an answer about others: whatever that answer misses has changed since this.
    pub edition: Option<Edition>,
    /// The queues.
    pub queues: Vec<QueueReport>,
}

/// Where a role has left off. Only that role knows what the numbers mean.
pub type Bookmark = [u64; 3];

/// A question, as a role gets it in a [`Parcel::Inquiry`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inquiry {
    pub(crate) id: u64,
    /// What is asked.
    pub question: Question,
    /// Where to go on. `None` at first.
    pub from: Option<Bookmark>,
}

impl Inquiry {
    /// The inquiry that a parcel carries.
    pub fn open(bytes: &[u8]) -> Option<Self> {
        if let Some(Note::Inquiry(inquiry)) = Note::open(bytes) { Some(inquiry) } else { None }
    }

    /// The parcel for whoever asked. With `next`, there is more to say.
    pub fn answer(&self, finding: &Finding, next: Option<Bookmark>) -> Parcel {
        Note::Slice { id: self.id, slice: Slice { finding: encode(finding), next } }.seal()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Note {
    Ask {
        id: u64,
        question: Question,
    },
    Inquiry(Inquiry),
    /// From a role. From an observer it is a part of the whole answer, and the last has no `next` and no finding.
    Slice {
        id: u64,
        slice: Slice,
    },
}

/// A [`Finding`], still encoded so that an observer can pass it on as it is.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Slice {
    pub(crate) finding: Bytes,
    pub(crate) next: Option<Bookmark>,
}

impl Slice {
    pub(crate) fn open(&self) -> Option<Finding> {
        postcard::from_bytes(&self.finding).ok()
    }
}

impl Note {
    pub(crate) fn open(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub(crate) fn seal(&self) -> Parcel {
        Parcel::Inquiry(encode(self))
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_allocvec(value).expect("these types know their lengths, and a vector is never full").into()
}
