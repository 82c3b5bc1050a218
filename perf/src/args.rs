//! The command line.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use amq_protocol::types::AMQPValue;
use clap::{ValueEnum, value_parser};
use serde_json::Value;
use warren_show::input;

use crate::drill::Drill;

/// The largest body: the most that Warren and RabbitMQ accept by default. A larger `--size` is refused.
const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;
/// The longest time that a flag may name, so that no deadline overflows the clock. A longer one is refused.
const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);
/// Leaves room for a number and a suffix within AMQP's 255 bytes. A longer name is refused.
const MAX_NAME_BYTES: usize = 240;

/// Put load on any AMQP 0-9-1 broker, measure it, and check that nothing is lost
#[derive(clap::Args, Clone)] // No `Debug`: the URL may hold a password.
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    pub(crate) drill: Option<Drill>,
    /// The broker; the user and password default to guest
    #[arg(long, global = true, env = "AMQP_URL", hide_env_values = true, default_value = "amqp://127.0.0.1:5672")]
    pub(crate) url: String,
    /// Trust the authorities in this PEM file for amqps [default: the system's]
    #[arg(long, global = true, env = "WARREN_CA_FILE", value_name = "FILE")]
    pub(crate) ca_file: Option<PathBuf>,
    /// How messages reach their consumers
    #[arg(long, value_enum, default_value_t = Mode::Consume)]
    pub(crate) mode: Mode,
    /// Body size, such as 0, 700, 4KiB or 16MiB; under 16 bytes, messages are only counted
    #[arg(long, default_value = "16", value_parser = size)]
    pub(crate) size: usize,
    /// Messages per second over all publishers [default: as fast as the broker takes them]
    #[arg(long)]
    pub(crate) rate: Option<NonZeroU64>,
    /// How long to run, such as 500ms, 30s or 2m [default: 10s, unless a count is given or a backlog is drained]
    #[arg(long, value_parser = time)]
    pub(crate) duration: Option<Duration>,
    /// Messages to publish over all publishers, or to take when there is no publisher
    #[arg(long)]
    pub(crate) count: Option<NonZeroU64>,
    /// Publishing connections; 0 drains the backlog named by --queue
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(..=4096))]
    pub(crate) publishers: u16,
    /// Consuming connections, shared out among the queues; 0 fills the backlog named by --queue
    #[arg(long, default_value_t = 1)]
    pub(crate) consumers: u16,
    /// Channels on each connection, shared out among the queues
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    #[arg(conflicts_with_all = ["confirms", "transaction", "retry", "forward", "leave_unacked"])]
    pub(crate) channels: u16,
    /// Threads that drive the connections
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    pub(crate) threads: u16,
    /// Give up when the broker has made no progress for this long
    #[arg(long, global = true, default_value = "10s", value_parser = time)]
    pub(crate) timeout: Duration,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,

    /// Number of queues
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=1_000_000), help_heading = "Routing")]
    pub(crate) queues: u32,
    /// Use this queue (NAME-0, NAME-1, ... if several) and keep it [default: new queues, deleted afterwards]
    #[arg(long, value_name = "NAME", value_parser = name, help_heading = "Routing")]
    pub(crate) queue: Option<String>,
    /// The queues' x-queue-type, such as classic or quorum
    #[arg(long, value_name = "TYPE", help_heading = "Routing")]
    pub(crate) queue_type: Option<String>,
    /// A queue argument, such as x-max-length=1000; may be repeated
    #[arg(long = "queue-arg", value_name = "NAME=VALUE", value_parser = argument, help_heading = "Routing")]
    pub(crate) queue_args: Vec<(String, AMQPValue)>,
    /// The type of exchange to publish to
    #[arg(long, value_enum, value_name = "TYPE", default_value_t = ExchangeType::Default, help_heading = "Routing")]
    pub(crate) exchange_type: ExchangeType,
    /// Routing keys (or header values), each with its own binding [default: one for each queue]
    #[arg(long, value_parser = value_parser!(u32).range(1..=1_000_000), help_heading = "Routing")]
    pub(crate) keys: Option<u32>,
    /// End each routing key in a number that never repeats; a direct exchange then routes by its alternate exchange
    #[arg(long, help_heading = "Routing")]
    pub(crate) unique_keys: bool,
    /// Hold each message in a queue with this TTL, from which it is dead-lettered to its consumer's queue
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Routing")]
    pub(crate) ttl: Option<Duration>,

    /// Publish persistent messages
    #[arg(long, help_heading = "Publishing")]
    pub(crate) persistent: bool,
    /// Use publisher confirms, with at most this many outstanding for each publisher [alone: 1000]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1000", help_heading = "Publishing")]
    pub(crate) confirms: Option<NonZeroU64>,
    /// Publish in transactions of this many messages
    #[arg(long, value_name = "N", conflicts_with = "confirms", help_heading = "Publishing")]
    pub(crate) transaction: Option<NonZeroU64>,
    /// Publish with this many priorities in turn, to priority queues
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    #[arg(help_heading = "Publishing")]
    pub(crate) priorities: u8,
    /// The most messages in one write to the socket [default: about 128 KiB of them]
    #[arg(long, value_name = "N", help_heading = "Publishing")]
    pub(crate) batch: Option<NonZeroU64>,
    /// The most messages published and not yet consumed [default: 50000 or 32 MiB; get: 1000; reply: 1 per publisher]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Publishing")]
    pub(crate) in_flight: Option<u32>,
    /// The same for each publisher, which then waits only for its own messages
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), conflicts_with = "in_flight")]
    #[arg(help_heading = "Publishing")]
    pub(crate) in_flight_each: Option<u32>,

    /// Acknowledge deliveries, this many with each basic.ack [alone: 1; default: automatic acknowledgement]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1", help_heading = "Consuming")]
    pub(crate) acks: Option<NonZeroU64>,
    /// Unacknowledged deliveries for each consumer; 0 is no limit [default: 1000, or 0 with --leave-unacked]
    #[arg(long, value_name = "N", requires = "acks", help_heading = "Consuming")]
    pub(crate) prefetch: Option<u16>,
    /// Acknowledge out of order: keep this many deliveries back, and pick one of them at random each time
    #[arg(long, value_name = "N", default_value_t = 0, requires = "acks", help_heading = "Consuming")]
    pub(crate) shuffle_acks: u16,
    /// Never acknowledge this percentage of deliveries, evenly spread
    #[arg(long, value_name = "PERCENT", value_parser = percent, requires = "acks", help_heading = "Consuming")]
    pub(crate) leave_unacked: Option<f64>,
    /// Reject each message once; it waits this long in a retry queue, and is counted when it comes back
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "ttl", help_heading = "Consuming")]
    pub(crate) retry: Option<Duration>,
    /// Publish each message to this queue, which is kept, on the connection that then acknowledges it
    #[arg(long, value_name = "QUEUE", value_parser = name, help_heading = "Consuming")]
    pub(crate) forward: Option<String>,
    /// Stay connected for this long after the run, holding whatever is unacknowledged
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Consuming")]
    pub(crate) hold: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Mode {
    /// Consumers subscribe
    Consume,
    /// Consumers poll with basic.get
    Get,
    /// Consumers answer each message through direct reply-to, and the round trip is measured
    Reply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum ExchangeType {
    Default,
    Direct,
    Fanout,
    Topic,
    Headers,
}

fn size(text: &str) -> Result<usize, &'static str> {
    input::size(text)
        .filter(|&bytes| bytes <= MAX_BODY_BYTES)
        .ok_or("expected a whole number of B, KiB or MiB, from 0 B to 16 MiB")
}

pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    (1..=MAX_NAME_BYTES).contains(&text.len()).then(|| text.to_owned()).ok_or("expected from 1 to 240 bytes")
}

pub(crate) fn time(text: &str) -> Result<Duration, &'static str> {
    let time = input::time_or_seconds(text);
    time.filter(|&time| time <= MAX_TIME).ok_or("expected a time of up to a year, such as 500ms or 30s")
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("expected a percentage, from 0 to 100")
}

fn argument(text: &str) -> Result<(String, AMQPValue), String> {
    let (name, value) = input::pair(text)?;
    warren_show::json::short("the name", &name).map_err(|error| error.to_string())?;
    let value = match value {
        Value::Bool(value) => AMQPValue::Boolean(value),
        Value::String(value) => AMQPValue::LongString(value.into()),
        other => AMQPValue::LongLongInt(other.as_i64().ok_or("expected text, a whole number, true or false")?),
    };
    Ok((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_run_from_nothing_to_16_mib() {
        assert_eq!([size("0"), size("4KiB"), size("16 MiB")], [Ok(0), Ok(4096), Ok(MAX_BODY_BYTES)]);
        for bad in ["16777217", "-1", "1.5k", "1GiB", "", "99999999999999999M"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn times_take_a_unit_and_default_to_seconds() {
        let millis = |text| time(text).map(|time| time.as_millis());
        assert_eq!([millis("250ms"), millis("1.5"), millis("2m")], [Ok(250), Ok(1500), Ok(120_000)]);
        for bad in ["-1s", "NaN", "9999999h", "1d", ""] {
            assert!(time(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn queue_arguments_get_the_type_that_they_look_like() {
        let value = |text| argument(text).unwrap().1;
        assert_eq!(value("x-max-length=10"), AMQPValue::LongLongInt(10));
        assert_eq!(value("x-single-active-consumer=true"), AMQPValue::Boolean(true));
        assert_eq!(value("x-overflow=a=b"), AMQPValue::LongString("a=b".into()));
    }
}
