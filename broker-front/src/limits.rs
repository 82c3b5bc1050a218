//! The bounds that a front keeps to. `docs/limits.md` lists them for users.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The largest body by default, as in RabbitMQ. A larger one closes its channel as soon as its header arrives.
pub const DEFAULT_MESSAGE_BYTES: usize = 16 * MIB;
/// The largest body under any configuration, as in RabbitMQ.
pub const MAX_MESSAGE_BYTES: usize = 512 * MIB;
/// The `frame_max` that is offered, as in RabbitMQ. A frame over the negotiated size closes its connection.
pub const MAX_FRAME_BYTES: usize = 128 * KIB;
/// The largest frame before tuning, so that a stranger costs little. A larger one closes its connection.
pub const MAX_HANDSHAKE_FRAME_BYTES: usize = 8 * KIB;
/// The `channel_max` that is offered, as in RabbitMQ. A number over the negotiated one closes its connection.
pub const MAX_CHANNELS: u16 = 2047;
/// The heartbeat timeout that is offered, as in RabbitMQ. A client silent for three of its own is dropped.
pub const HEARTBEAT_SECONDS: u16 = 60;

/// From accepting a socket to `connection.open`, so that strangers cannot hold descriptors. Then it is dropped.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client has to read our last method and close its socket. Then it is dropped.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// The same when its answer could not be understood, or the node is stopping.
pub const HASTY_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a delivery may stay unacknowledged by default, as in RabbitMQ. Then its channel is closed.
pub const DEFAULT_CONSUMER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How long a method waits for its queue's node, which is enough for a restart. Then its channel is closed.
pub const METHOD_WAIT: Duration = Duration::from_secs(10);
/// How long messages wait for a partition by default, which is enough for a restart. Then they are nacked.
pub const DEFAULT_QUEUE_NODE_WAIT: Duration = Duration::from_secs(30);
/// How long a draining front takes to close its clients at most, so that they do not all reconnect at once.
pub const DRAIN_TIME: Duration = Duration::from_secs(30);
/// How long publishes wait while no router is up. Then they are nacked.
pub const ROUTER_WAIT: Duration = Duration::from_secs(60);
/// The longest pause between attempts to send a batch again, or to subscribe again.
pub const MAX_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long a publisher is held back before it is told so. Shorter pauses are ordinary flow control.
pub const BLOCKED_AFTER: Duration = Duration::from_secs(2);

/// The size of a shard's read buffer, and so of a batch of small messages: large enough that per-batch work
/// vanishes, and small enough to stay in the processor's cache.
pub const READ_BYTES: usize = 256 * KIB;
/// Unsettled bytes of a publisher that is alone: enough to keep group commit busy. At its window, it is not read.
pub const MAX_WINDOW_BYTES: usize = 4 * MIB;
/// Transient messages that a shard may have sent in the last [`FLIGHT_TIME`] with no verdict. Then floods wait, if a
/// quiet client publishes too and other threads need the shard's core. With no such client it is four times as much.
pub const MAX_FLIGHT_BYTES: usize = 256 * KIB;
/// So a slow or distant node holds a shard's floods to no less than that much in this time.
pub const FLIGHT_TIME: Duration = Duration::from_millis(8);
/// The least window, however many publishers share half of the budget.
pub const MIN_WINDOW_BYTES: usize = 4 * KIB;
/// What a batch takes of a window besides its records: its entries at the front, the router and a partition.
pub const BATCH_OVERHEAD_BYTES: usize = 512;
/// While the budget is short, a connection with more half received than this and than its window waits for its turn.
pub const LARGE_BODY_BYTES: usize = 64 * KIB;
/// What a connection sends to another node's router before its first answer, which may say that the rest is unwanted.
pub const FIRST_FLIGHT_BYTES: usize = 64 * KIB;
/// Memory of one shard for keys that lead nowhere. At the limit they are forgotten, and learned again.
pub const MAX_UNWANTED_BYTES: usize = 4 * MIB;
/// A connection's frames that lie behind waiting methods. At the limit it is not read until a wait ends.
pub const MAX_HELD_BYTES: usize = MIB;
/// Bodies of the largest size that a connection's half-received messages may add up to, over all of its channels.
/// The message that would pass it closes its channel.
pub const MAX_HALF_RECEIVED_BODIES: usize = 4;
/// Bodies of the largest size that a connection's open transactions may add up to, and at least this many of the
/// default size. The message that would pass it closes its channel.
pub const MAX_UNCOMMITTED_BODIES: usize = 8;
/// Bodies of the largest size, and at least of the default size, that a node's half-received messages and open
/// transactions may add up to. The message that would pass it closes its channel, unless its connection has no more
/// than [`READ_BYTES`] of them, so that small messages always get through.
pub const MAX_UNFINISHED_BODIES: usize = 64;
/// A transaction of more than [`READ_BYTES`] closes its channel if it would take the node's message buffers past one part
/// in this many of its memory, and so does a large message that has all but stopped coming. A buffer that grows is there
/// twice over for a moment.
pub const MEMORY_PER_BUFFERS: usize = 3;

/// Bytes of messages on their way to one consumer's socket: enough to keep it full. The rest wait in their queue.
pub const MAX_CREDIT_BYTES: usize = 512 * KIB;
/// The same for a queue that is replicated or on another node, where credit takes longer to come round. With less, a crowd
/// of publishers outruns the consumer, and the backlog goes through the disk.
pub const MAX_DISTANT_CREDIT_BYTES: usize = 2 * MIB;
/// A connection's nth consumer gets this much divided by n, so that many consumers cost little more than a few.
pub const SHARED_CREDIT_BYTES: usize = 4 * MIB;
/// A consumer starts with no more, and gets its whole share once its socket has taken half of that. Credit cannot be
/// taken back, so a crowd that subscribes while its queue is empty must not be promised much.
pub const FIRST_CREDIT_BYTES: usize = 32 * KIB;
/// What the kernel holds for a client that is not reading, besides what is on the wire. Left alone it would take
/// megabytes for each, and a control group is charged for them. The rest waits under the consumer's credit.
pub const MAX_KERNEL_UNSENT_BYTES: u32 = 256 * 1024;
/// The least credit of a consumer.
pub const MIN_CREDIT_BYTES: usize = 16 * KIB;
/// Unsent answers to a connection's own requests, such as returns and gets. At the limit it is not read until it
/// reads. Deliveries do not count, so a client that publishes without reading them keeps going.
pub const MAX_UNSENT_ANSWER_BYTES: usize = 8 * MIB;
/// Unsent bytes at which a connection is given no more direct replies. Further ones are dropped.
pub const MAX_UNSENT_REPLY_BYTES: usize = 32 * MIB;

/// How long a crowd that is connecting or leaving waits between its spells of about half a millisecond. A shard that
/// never slept would keep a neighbour on its core, such as a client or another node, waiting for whole time slices.
pub const STORM_PAUSE: Duration = Duration::from_millis(1);
