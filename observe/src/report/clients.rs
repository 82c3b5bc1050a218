//! Connections, their channels, and the consumers on those.

use std::net::SocketAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_proto::{FlowId, NodeId, QueueId, Timestamp, VhostId};

use crate::{Octets, Traffic};

/// Which connections a question is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clients {
    /// Every one.
    #[default]
    All,
    /// The one with this [`ConnectionReport::id`].
    WithId(FlowId),
    /// Those with this [`ConnectionReport::name`].
    Named(String),
    /// Those that this user has logged in on.
    OfUser(Bytes),
    /// Those in this vhost.
    InVhost(VhostId),
    /// Those with a consumer of this queue.
    Consuming(QueueId),
}

/// What a limit may be set on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Counted {
    /// The connections to a vhost.
    VhostConnections(VhostId),
    /// Those of the user with this id.
    UserConnections(u64),
    /// That user's channels.
    UserChannels(u64),
}

/// How much is wanted of each connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Detail {
    /// The connection alone.
    Connections,
    /// Its channels too.
    Channels,
    /// And their consumers.
    Consumers,
}

/// What a connection is doing, under RabbitMQ's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ConnectionState {
    /// It is read as fast as it writes.
    Running,
    /// Its window is full for the moment.
    Flow,
    /// It has been held back for so long that it is sent `connection.blocked`.
    Blocked,
    /// One side has begun to close it.
    Closing,
}

impl ConnectionState {
    /// Its name in RabbitMQ's API.
    pub fn name(self) -> &'static str {
        ["running", "flow", "blocked", "closing"][self as usize]
    }
}

/// How a connection is encrypted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsReport {
    /// Such as `tlsv1.3`.
    pub protocol: String,
    /// The name of the cipher suite.
    pub cipher: String,
    /// Whom the client's certificate names, if it showed one.
    pub peer_subject: Option<String>,
    /// Who signed that.
    pub peer_issuer: Option<String>,
}

/// A client's connection that has completed its handshake.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionReport {
    /// Unique in the cluster, for ever. Its parts are those of the owner of its exclusive queues.
    pub id: FlowId,
    /// Its front.
    pub node: NodeId,
    /// The shard that serves it.
    pub shard: u16,
    /// The client's address.
    pub peer: SocketAddr,
    /// The address that it connected to.
    pub local: SocketAddr,
    /// Who logged in.
    pub user: Bytes,
    /// Its vhost.
    pub vhost: VhostId,
    /// The entries of the field table that the client described itself with, without a length in front.
    pub client_properties: Bytes,
    /// `None` if it is not encrypted.
    pub tls: Option<TlsReport>,
    /// The SASL mechanism.
    pub mechanism: String,
    /// What it is doing.
    pub state: ConnectionState,
    /// The heartbeat timeout, or zero.
    pub heartbeat_seconds: u16,
    /// The largest frame.
    pub frame_max: u32,
    /// The highest channel number.
    pub channel_max: u16,
    /// When it was accepted.
    pub connected_at: Timestamp,
    /// Its bytes so far.
    pub octets: Octets,
    /// Their rates, which the asking node works out.
    #[serde(skip)]
    pub rates: Octets<f64>,
    /// What waits for its socket.
    pub unsent_bytes: u64,
    /// How many channels it has open.
    pub channel_count: u32,
    /// Those channels, from [`Detail::Channels`] on.
    pub channels: Vec<ChannelReport>,
}

impl ConnectionReport {
    /// Its name, as RabbitMQ makes it.
    pub fn name(&self) -> String {
        connection_name(self.peer, self.local)
    }

    /// The name of one of its channels, as RabbitMQ makes it.
    pub fn channel_name(&self, number: u16) -> String {
        format!("{} ({number})", self.name())
    }
}

/// The name of a connection between these addresses.
pub fn connection_name(peer: SocketAddr, local: SocketAddr) -> String {
    format!("{peer} -> {local}")
}

/// An open channel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChannelReport {
    /// Its number.
    pub number: u16,
    /// It is in confirm mode.
    pub confirm: bool,
    /// It is in transaction mode.
    pub transactional: bool,
    /// The prefetch that its next consumer gets, or zero.
    pub prefetch: u32,
    /// The prefetch that its consumers share, or zero.
    pub global_prefetch: u32,
    /// Deliveries that the client has yet to settle.
    pub unacked: u64,
    /// Messages that have yet to be confirmed, in confirm mode.
    pub unconfirmed: u64,
    /// Messages in its open transaction.
    pub uncommitted: u64,
    /// Acknowledgements in its open transaction.
    pub acks_uncommitted: u64,
    /// Its messages so far.
    pub traffic: Traffic,
    /// Their rates, which the asking node works out.
    #[serde(skip)]
    pub rates: Traffic<f64>,
    /// How many consumers it has.
    pub consumer_count: u32,
    /// Those consumers, with [`Detail::Consumers`]. With [`Clients::Consuming`], only those of that queue.
    pub consumers: Vec<ConsumerReport>,
}

/// A subscription to a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerReport {
    /// Its id on its connection's shard.
    pub id: warren_proto::ConsumerId,
    /// Its tag.
    pub tag: Bytes,
    /// Its queue.
    pub queue: QueueId,
    /// It acknowledges.
    pub ack_required: bool,
    /// It is the only one allowed.
    pub exclusive: bool,
    /// Whether it gets messages, which the asking node finds out.
    #[serde(skip)]
    pub activity: Activity,
    /// The most that it may hold, or zero.
    pub prefetch: u32,
    /// What it holds.
    pub unacked: u64,
    /// How long it may hold a message.
    pub timeout_ms: u64,
    /// The entries of the field table that it subscribed with, without a length in front.
    pub arguments: Bytes,
}

/// Whether a consumer gets messages, under RabbitMQ's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    /// It takes its turn with any others.
    #[default]
    Up,
    /// It is its queue's single active consumer.
    SingleActive,
    /// Another is.
    Waiting,
}

impl Activity {
    /// Its name in RabbitMQ's API.
    pub fn name(self) -> &'static str {
        ["up", "single_active", "waiting"][self as usize]
    }
}
