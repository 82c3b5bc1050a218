//! A node as a whole.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use warren_proto::{NodeId, PartitionId, SessionId, Timestamp, VhostId};
use warren_runtime::{Stage, StageCounts};
use warren_transport::datagram::Intake;

use crate::{Backlog, Churn, Crossings, Deaths, Delay, Traffic};

/// What a node says of itself. Its size does not depend on how many queues or connections there are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    /// This run of the node. Counters of different runs have nothing to do with each other.
    pub session: SessionId,
    /// Its version of Warren.
    pub version: String,
    /// When the run began.
    pub started_at: Timestamp,
    /// How long it has lasted, by a clock that never jumps.
    pub uptime: Duration,
    /// Its process.
    pub process: ProcessReport,
    /// Its ports for clients and operators.
    pub listeners: Vec<Listener>,
    /// The message buffers that it holds.
    pub budget_used_bytes: u64,
    /// What it aims to keep those under.
    pub budget_bytes: u64,
    /// The file system of its data folder, if it has one.
    pub disk: Option<DiskReport>,
    /// What it is short of.
    pub alarms: Alarms,
    /// The stages that it has.
    pub stages: BTreeMap<Stage, StageCounts>,
    /// Its shards, in order.
    pub shards: Vec<ShardReport>,
    /// Its links.
    pub links: Vec<LinkReport>,
    /// The partitions that it serves or has a replica of.
    pub partitions: Vec<PartitionReport>,
    /// What its roles have counted.
    pub totals: Totals,
}

impl NodeReport {
    /// Its clients' messages, over all vhosts.
    pub fn traffic(&self) -> Traffic {
        self.totals.vhosts.values().copied().chain([self.totals.of_deleted_vhosts]).sum()
    }

    /// The messages in the queues that it serves.
    pub fn backlog(&self) -> Backlog {
        self.partitions.iter().map(|partition| partition.backlog).sum()
    }
}

/// A port that a node listens on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    /// RabbitMQ's name for what it speaks: `amqp`, `amqp/ssl`, `http` or `https`.
    pub protocol: String,
    /// Where.
    pub address: SocketAddr,
}

/// What the operating system says of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessReport {
    /// Its process id.
    pub pid: u32,
    /// The cores that it may use.
    pub cores: u32,
    /// The processor time that it has used.
    pub cpu: Duration,
    /// Its resident memory.
    pub memory_bytes: u64,
    /// The memory of its machine, or of its container if that is less.
    pub memory_limit_bytes: u64,
    /// Its open file descriptors.
    pub descriptors: u64,
    /// How many it may have.
    pub descriptor_limit: u64,
}

/// The room in a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskReport {
    /// What is free.
    pub free_bytes: u64,
    /// What is kept free: below it, publishers wait.
    pub reserve_bytes: u64,
}

/// What a node is so short of that clients wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarms {
    /// Its budget is used up, and nothing can be moved to disk.
    pub memory: bool,
    /// A partition has no room on disk.
    pub disk: bool,
    /// It accepts no more connections.
    pub descriptors: bool,
}

impl Alarms {
    /// The names of those that are in effect.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let all = [(self.memory, "memory"), (self.disk, "disk"), (self.descriptors, "descriptors")];
        all.into_iter().filter_map(|(is_on, name)| is_on.then_some(name))
    }
}

/// How one shard has spent its time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardReport {
    /// How long it has been awake.
    pub awake: Duration,
    /// The nanoseconds of that which each stage took, in the order of [`Stage::ALL`].
    pub busy_ns: [u64; Stage::ALL.len()],
}

/// The links to one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkReport {
    /// The other node.
    pub peer: NodeId,
    /// There is a link now.
    pub is_up: bool,
    /// What has crossed.
    pub crossed: Crossings,
    /// What has come from it as datagrams, beside the link.
    pub datagrams: Intake,
    /// What waits to be sent, for how long, and how long the socket took nothing.
    pub outbound: StageCounts,
}

/// What a node does for a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartitionState {
    /// It reads the log.
    #[default]
    Opening,
    /// It serves it, as its leader if it is replicated.
    Serving,
    /// It keeps a replica.
    Following,
    /// Its store has failed.
    Stopped,
}

/// A partition, as one of its nodes sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionReport {
    /// Which.
    pub id: PartitionId,
    /// What this node does for it.
    pub state: PartitionState,
    /// The term in which this node leads it, if it is replicated and this node does.
    pub term: Option<u64>,
    /// The other replicas, if this node leads it.
    pub followers: Vec<FollowerReport>,
    /// Its messages, if this node serves it.
    pub backlog: Backlog,
    /// The work of its log's writer.
    pub disk: StageCounts,
}

/// A replica, as its leader sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowerReport {
    /// Where it is.
    pub node: NodeId,
    /// The log entries that it is not known to have.
    pub lag_entries: u64,
}

/// What a node's roles have counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Its clients' messages in each vhost, and those that its routers dropped.
    pub vhosts: BTreeMap<VhostId, Traffic>,
    /// The same for all vhosts that are gone, so that the sum never goes back.
    pub of_deleted_vhosts: Traffic,
    /// What has been opened and closed.
    pub churn: Churn,
    /// Its open connections.
    pub connections: u64,
    /// Those of them that are blocked.
    pub blocked_connections: u64,
    /// Their open channels.
    pub channels: u64,
    /// The consumers on those.
    pub consumers: u64,
    /// Messages that its queues have taken, once for each queue.
    pub enqueued: u64,
    /// Messages that its queues have given up.
    pub deaths: Deaths,
    /// From reading a publish to its verdict, which is when it is confirmed.
    pub settling: Delay,
    /// From enqueueing a message to handing it out.
    pub queueing: Delay,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        other.vhosts.into_iter().for_each(|(vhost, traffic)| *self.vhosts.entry(vhost).or_default() += traffic);
        self.of_deleted_vhosts += other.of_deleted_vhosts;
        self.churn += other.churn;
        self.connections += other.connections;
        self.blocked_connections += other.blocked_connections;
        self.channels += other.channels;
        self.consumers += other.consumers;
        self.enqueued += other.enqueued;
        self.deaths += other.deaths;
        self.settling += other.settling;
        self.queueing += other.queueing;
    }
}
