//! Settings that have a default. Each is a flag of `warren serve`, and a key of a topology's cluster or node.

use std::num::NonZeroU16;

use serde::Deserialize;
use warren_proto::NodeId;
use warren_runtime::{Machine, Preference, Settings};

use crate::{Period, Size};

/// The most shards: partitions are dealt over 256 slots, so more could hold no queue. A larger setting is refused.
const MAX_SHARDS: NonZeroU16 = NonZeroU16::new(256).expect("not zero");

/// The highest `max_message_size`, which is RabbitMQ's too. A larger setting is refused.
const MAX_MESSAGE_SIZE: Size = Size(warren_front::limits::MAX_MESSAGE_BYTES);

/// Latency against throughput.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Prefer {
    /// Small batches, and threads that stay awake between messages
    Latency,
    /// Batches of whatever is already waiting
    Balanced,
    /// Large batches, and a short wait for them to fill
    Throughput,
}

/// What an operator may change. `None` leaves the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(next_help_heading = "Tuning"))]
pub struct Tuning {
    /// Threads that carry messages [default: one for each core that the process may use]
    #[cfg_attr(feature = "cli", arg(long, value_name = "COUNT"))]
    pub shards: Option<NonZeroU16>,
    /// Deal connections to shards in turn, rather than filling one shard first [default: false]
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true"))]
    pub spread: Option<bool>,
    /// What to give up for what [default: balanced]
    #[cfg_attr(feature = "cli", arg(long, value_name = "GOAL"))]
    pub prefer: Option<Prefer>,
    /// Keep each shard's thread on a core of its own [default: false]
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true"))]
    pub pin_cores: Option<bool>,
    /// Message buffers to hold in memory; the rest waits on disk or at its publisher [default: 32MiB, or an eighth
    /// of the memory that the process may use if that is less]
    #[cfg_attr(feature = "cli", arg(long, value_name = "SIZE"))]
    pub memory_budget: Option<Size>,
    /// The largest body that a client may publish, at most 512MiB [default: 16MiB]
    #[cfg_attr(feature = "cli", arg(long, value_name = "SIZE"))]
    pub max_message_size: Option<Size>,
    /// How long a delivery may go unacknowledged before its channel is closed [default: 30m]
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    pub consumer_timeout: Option<Period>,
    /// How long a client may take to log in [default: 10s]
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    pub handshake_timeout: Option<Period>,
}

impl Tuning {
    /// Each setting that is out of bounds, by its key.
    pub(crate) fn mistakes(&self) -> impl Iterator<Item = (&'static str, String)> {
        let shards = (self.shards > Some(MAX_SHARDS))
            .then(|| ("shards", format!("the number of shards can be at most {MAX_SHARDS}")));
        let size = (self.max_message_size > Some(MAX_MESSAGE_SIZE)).then(|| {
            ("max_message_size", format!("the maximum message size can be at most {}MiB", MAX_MESSAGE_SIZE.0 >> 20))
        });
        shards.into_iter().chain(size)
    }

    pub(crate) fn or(self, defaults: Self) -> Self {
        Self {
            shards: self.shards.or(defaults.shards),
            spread: self.spread.or(defaults.spread),
            prefer: self.prefer.or(defaults.prefer),
            pin_cores: self.pin_cores.or(defaults.pin_cores),
            memory_budget: self.memory_budget.or(defaults.memory_budget),
            max_message_size: self.max_message_size.or(defaults.max_message_size),
            consumer_timeout: self.consumer_timeout.or(defaults.consumer_timeout),
            handshake_timeout: self.handshake_timeout.or(defaults.handshake_timeout),
        }
    }

    pub(crate) fn front(&self, routers: Vec<NodeId>) -> warren_front::Config {
        let defaults = warren_front::Config::default();
        warren_front::Config {
            routers,
            max_message_bytes: self.max_message_size.map_or(defaults.max_message_bytes, |size| size.0),
            consumer_timeout: self.consumer_timeout.map_or(defaults.consumer_timeout, |period| period.0),
            handshake_timeout: self.handshake_timeout.map_or(defaults.handshake_timeout, |period| period.0),
            ..defaults
        }
    }

    pub(crate) fn runtime(&self, node: NodeId) -> Settings {
        let machine = Machine::this();
        let shards = self.shards.unwrap_or(machine.shards().min(MAX_SHARDS));
        Settings {
            node,
            machine,
            shards,
            spread: self.spread.unwrap_or_default(),
            budget_bytes: self.memory_budget.map_or(machine.budget_bytes(shards), |size| size.0),
            preference: match self.prefer {
                Some(Prefer::Latency) => Preference::Latency,
                Some(Prefer::Balanced) | None => Preference::Balanced,
                Some(Prefer::Throughput) => Preference::Throughput,
            },
            pin_cores: self.pin_cores.unwrap_or_default(),
        }
    }
}
