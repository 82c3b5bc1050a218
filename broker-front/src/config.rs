use std::time::Duration;

use warren_proto::NodeId;

use crate::limits::{DEFAULT_CONSUMER_TIMEOUT, DEFAULT_MESSAGE_BYTES, HANDSHAKE_TIMEOUT};

/// What an operator decides about a front.
#[derive(Clone, Debug)]
pub struct Config {
    /// The nodes that may route its publishes. If its own node is among them, it uses no other.
    pub routers: Vec<NodeId>,
    /// The largest body that it takes. A value over [`crate::limits::MAX_MESSAGE_BYTES`] counts as that.
    pub max_message_bytes: usize,
    /// How long a delivery may stay unacknowledged, unless its queue has `x-consumer-timeout`.
    pub consumer_timeout: Duration,
    /// How long a client may take to open its connection.
    pub handshake_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            routers: Vec::new(),
            max_message_bytes: DEFAULT_MESSAGE_BYTES,
            consumer_timeout: DEFAULT_CONSUMER_TIMEOUT,
            handshake_timeout: HANDSHAKE_TIMEOUT,
        }
    }
}
