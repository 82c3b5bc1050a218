//! Exchanges and queues, as an application describes them.

use warren_proto::table::{TableWriter, Value};

/// An exchange to declare. It is durable, wherever there is a disk to keep it on.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub(super) name: String,
    pub(super) kind: String,
    pub(super) durable: bool,
    pub(super) arguments: Vec<u8>,
}

impl Exchange {
    /// One of any type that AMQP clients can declare, such as `headers`.
    pub fn new(name: &str, kind: &str) -> Self {
        Self { name: name.into(), kind: kind.into(), durable: true, arguments: Vec::new() }
    }

    /// One that routes by the whole key.
    pub fn direct(name: &str) -> Self {
        Self::new(name, "direct")
    }

    /// One that routes by patterns of words, with `*` and `#`.
    pub fn topic(name: &str) -> Self {
        Self::new(name, "topic")
    }

    /// One that routes to all that is bound to it.
    pub fn fanout(name: &str) -> Self {
        Self::new(name, "fanout")
    }

    /// Makes it go when the whole cluster restarts.
    pub fn transient(self) -> Self {
        Self { durable: false, ..self }
    }

    /// Adds an argument, such as `alternate-exchange`.
    pub fn argument(mut self, name: &str, value: Value<'_>) -> Self {
        TableWriter::new(&mut self.arguments).put(name, value);
        self
    }
}

/// A queue to declare.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub(super) name: String,
    pub(super) durable: bool,
    pub(super) exclusive: bool,
    pub(super) arguments: Vec<u8>,
}

impl Queue {
    /// A queue in this process, which ends with it. Anyone may bind it, publish to it or consume from it.
    ///
    /// If this is a topology's node that lacks the queue role, it goes where the topology says.
    pub fn here(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// A queue in this process that gets a new name, and that nobody else may bind or consume from.
    pub fn private() -> Self {
        Self { exclusive: true, ..Self::default() }
    }

    /// A durable queue on the cluster's queue nodes, placed and replicated as the topology says.
    pub fn durable(name: &str) -> Self {
        Self { durable: true, ..Self::here(name) }
    }

    /// Adds an argument, such as `x-max-length` or `x-dead-letter-exchange`.
    pub fn argument(mut self, name: &str, value: Value<'_>) -> Self {
        TableWriter::new(&mut self.arguments).put(name, value);
        self
    }
}
