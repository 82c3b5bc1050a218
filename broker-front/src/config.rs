use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use warren_catalog::Candidates;
use warren_proto::NodeId;

use crate::limits::{DEFAULT_CONSUMER_TIMEOUT, DEFAULT_MESSAGE_BYTES, DEFAULT_QUEUE_NODE_WAIT, HANDSHAKE_TIMEOUT};
use crate::native::ShortCut;

/// What an operator decides about a front.
#[derive(Clone, Debug)]
pub struct Config {
    /// The nodes that may route its publishes. If its own node is among them, it uses no other. If there are none, it
    /// takes its own node's router, or else those at its site, or else any.
    pub routers: Vec<NodeId>,
    /// Where the queues that it declares may go.
    pub placement: Placement,
    /// How long messages wait for a partition that cannot be reached. Then they are nacked.
    pub queue_node_wait: Duration,
    /// The largest body that it takes. A value over [`crate::limits::MAX_MESSAGE_BYTES`] counts as that.
    pub max_message_bytes: usize,
    /// How long a delivery may stay unacknowledged, unless its queue has `x-consumer-timeout`.
    pub consumer_timeout: Duration,
    /// How long a client may take to open its connection.
    pub handshake_timeout: Duration,
    /// Moves every connection that is at work to the next shard, again and again. It is for trying moves out.
    pub is_restless: bool,
    /// For a node that is alone, has one shard, and serves only code in its own process.
    pub short_cut: Option<Arc<ShortCut>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            routers: Vec::new(),
            placement: Placement::new(|_, _| Candidates::default()),
            queue_node_wait: DEFAULT_QUEUE_NODE_WAIT,
            max_message_bytes: DEFAULT_MESSAGE_BYTES,
            consumer_timeout: DEFAULT_CONSUMER_TIMEOUT,
            handshake_timeout: HANDSHAKE_TIMEOUT,
            is_restless: false,
            short_cut: None,
        }
    }
}

/// The candidates for a queue, by the names of its vhost and itself.
#[derive(Clone)]
pub struct Placement(Arc<Rule>);

type Rule = dyn Fn(&[u8], &[u8]) -> Candidates + Send + Sync;

impl Placement {
    /// The placement that asks `rule`.
    pub fn new(rule: impl Fn(&[u8], &[u8]) -> Candidates + Send + Sync + 'static) -> Self {
        Self(Arc::new(rule))
    }

    pub(crate) fn candidates(&self, vhost: &[u8], queue: &[u8]) -> Candidates {
        self.0(vhost, queue)
    }
}

impl fmt::Debug for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Placement").finish_non_exhaustive()
    }
}
