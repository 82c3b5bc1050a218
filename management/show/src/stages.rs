//! How a cluster is doing: the answer of `GET /api/warren/stages`. Rates are for a second, over the last few.

use serde::{Deserialize, Serialize};

/// Every node's stages, and what limits them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stages {
    /// The cluster's name.
    pub cluster: String,
    /// The stage that limits it, if one does.
    pub bottleneck: Option<Bottleneck>,
    /// The sums over its nodes. A silent node counts as it was last heard.
    pub totals: Totals,
    /// In order of name.
    pub nodes: Vec<Node>,
    /// Those that move most messages, and then the longest.
    pub queues: Vec<Queue>,
}

/// The stage that limits a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bottleneck {
    /// The name of its node.
    pub node: String,
    /// Its own name.
    pub stage: String,
    /// The evidence, as a clause.
    pub reason: String,
}

/// Messages, in a queue or in all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Messages {
    /// Those that wait for a consumer.
    pub ready: u64,
    /// Those that consumers hold.
    pub unacked: u64,
    /// Those consumers.
    pub consumers: u64,
    /// How many come in.
    pub publish_rate: f64,
    /// How many are delivered or fetched.
    pub deliver_rate: f64,
    /// How many are acknowledged.
    pub ack_rate: f64,
}

/// The sums over a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// Its messages.
    pub messages: Messages,
    /// Its queues.
    pub queues: u64,
    /// Its clients' connections.
    pub connections: u64,
    /// Those of them that are blocked.
    pub blocked_connections: u64,
}

/// Whether a node is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It has just answered.
    #[default]
    Up,
    /// It has not, but its lease has not run out yet.
    Silent,
    /// The catalog has given it up.
    Down,
}

/// One node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// Its name.
    pub name: String,
    /// Its data roles.
    pub roles: Vec<String>,
    /// Whether it is there.
    pub state: State,
    /// An operator wants its queues and clients elsewhere.
    pub draining: bool,
    /// How it is doing, if it is up.
    pub load: Option<Load>,
}

/// How a node is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Its version of Warren.
    pub version: String,
    /// How long it has run.
    pub uptime_seconds: u64,
    /// The cores that it uses.
    pub cpu: f64,
    /// The share of the time that each shard is awake.
    pub shards: Vec<f64>,
    /// Its resident memory.
    pub memory_bytes: u64,
    /// The message buffers that it holds.
    pub budget_used_bytes: u64,
    /// What it aims to keep those under.
    pub budget_bytes: u64,
    /// The room for its data folder, if it has one.
    pub disk_free_bytes: Option<u64>,
    /// Its clients' connections.
    pub connections: u64,
    /// What it is so short of that clients wait.
    pub alarms: Vec<String>,
    /// In the order in which a message meets them.
    pub stages: Vec<Stage>,
    /// Its links to other nodes.
    pub links: Vec<Link>,
}

/// One stage of a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    /// Its name.
    pub name: String,
    /// The messages or connections that it handles.
    pub rate: f64,
    /// The time that it works, where 1 is all of one thread's.
    pub busy: f64,
    /// What waits for it now.
    pub depth: u64,
    /// How much may.
    pub bound: u64,
    /// Those two are in bytes, and not in connections.
    pub in_bytes: bool,
    /// The mean wait for it.
    pub wait_seconds: f64,
    /// The mean work for a batch.
    pub service_seconds: f64,
    /// The mean size of a batch.
    pub batch_size: f64,
    /// How often it has work and cannot go on.
    pub stall_rate: f64,
    /// How often it turns something away.
    pub refusal_rate: f64,
}

/// What a node sends to another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// The other's name.
    pub peer: String,
    /// They are connected now.
    pub up: bool,
    /// The messages.
    pub message_rate: f64,
    /// The bytes.
    pub byte_rate: f64,
}

/// One queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    /// Its vhost.
    pub vhost: String,
    /// Its name.
    pub name: String,
    /// The node that last served it.
    pub node: Option<String>,
    /// That node is silent, so the figures are old.
    pub stale: bool,
    /// Its messages.
    pub messages: Messages,
}
