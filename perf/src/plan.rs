//! The command line, checked and with its defaults worked out.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, channel};
use amq_protocol::uri::AMQPScheme;
use warren_client::{CHANNEL, Connection, Endpoint, Keep, Settings, tls_config};

use crate::args::{Args, ExchangeType, Mode};
use crate::error::Error;
use crate::stamp::{RUN_BITS, STAMP_BYTES};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_PREFETCH: u16 = 1000;
/// Enough to keep a broker busy, and too little to build a backlog. At either limit, publishers wait for consumers.
const DEFAULT_IN_FLIGHT_MESSAGES: usize = 50_000;
const DEFAULT_IN_FLIGHT_BYTES: usize = 32 * 1024 * 1024;
/// Each get is a round trip, so a run would take seconds to work off more than this once its time is up.
const DEFAULT_IN_FLIGHT_GETS: usize = 1000;

pub struct Plan {
    pub args: Args,
    endpoint: Endpoint,
    /// Tells this run's messages and names from those of other runs.
    pub run: u32,
    pub keys: u32,
    /// How many queues each message reaches.
    pub copies: u32,
    pub prefetch: u16,
    pub duration: Option<Duration>,
}

impl Plan {
    /// A new connection, which keeps only the stamp of each body.
    pub async fn connect(&self) -> Result<Connection, Error> {
        self.connect_with(self.args.channels).await
    }

    /// The same with this many channels.
    pub async fn connect_with(&self, channels: u16) -> Result<Connection, Error> {
        let (uri, timeout) = (&self.endpoint.uri, self.endpoint.timeout);
        let settings = Settings { uri, product: "warren perf", keep: Keep::Start(STAMP_BYTES), timeout };
        let mut broker = Connection::open(self.endpoint.dial().await?, settings).await?;
        for number in (CHANNEL..=channels).skip(1) {
            broker.call_on(number, AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}))).await?;
        }
        Ok(broker)
    }

    pub fn channels(&self) -> RangeInclusive<u16> {
        CHANNEL..=self.args.channels
    }

    /// A queue keeps to one channel, since AMQP promises no order between channels.
    #[inline]
    pub fn channel_of(&self, queue: u32) -> u16 {
        CHANNEL + (queue % u32::from(self.args.channels)) as u16
    }

    pub fn new(args: Args) -> Result<Self, Error> {
        let mut endpoint = Endpoint { timeout: args.timeout, ..Endpoint::parse(&args.url)? };
        if endpoint.uri.scheme == AMQPScheme::AMQPS {
            endpoint.tls = Some(Arc::new(tls_config(args.ca_file.as_deref(), None)?));
        }
        let keys = args.keys.unwrap_or(args.queues);
        let prefetch = args.prefetch.unwrap_or(if args.leave_unacked.is_some() { 0 } else { DEFAULT_PREFETCH });
        let ack_every = args.acks.map_or(0, NonZeroU64::get);
        let one_sided = args.publishers == 0 || args.consumers == 0;
        let fanout = args.exchange_type == ExchangeType::Fanout;
        let keyless = fanout || args.exchange_type == ExchangeType::Default;
        let direct = args.exchange_type == ExchangeType::Direct;
        let has_key = fanout || direct || args.exchange_type == ExchangeType::Topic;
        let (many_channels, shuffled) = (args.channels > 1, args.shuffle_acks > 0);
        let mistakes = [
            (args.publishers == 0 && args.consumers == 0, "there must be a publisher or a consumer"),
            (one_sided && args.queue.is_none(), "name the backlog to fill or drain with --queue"),
            (one_sided && args.ttl.is_some(), "--ttl needs both publishers and consumers"),
            (one_sided && args.in_flight.is_some(), "--in-flight needs both publishers and consumers"),
            (one_sided && args.in_flight_each.is_some(), "--in-flight-each needs both publishers and consumers"),
            (args.size < STAMP_BYTES && args.in_flight_each.is_some(), "--in-flight-each needs a --size of 16 or more"),
            (one_sided && args.mode == Mode::Reply, "--mode reply needs both publishers and consumers"),
            (args.publishers == 0 && args.rate.is_some(), "--rate needs a publisher"),
            (fanout && args.mode == Mode::Reply, "--mode reply cannot use a fanout exchange"),
            (keyless && args.keys.is_some(), "--keys needs --exchange-type direct, topic or headers"),
            (keys < args.queues, "--keys must be at least --queues, or some queues would get nothing"),
            (prefetch > 0 && ack_every > prefetch.into(), "--acks must not be more than --prefetch"),
            (args.leave_unacked.is_some() && ack_every > 1, "--leave-unacked needs --acks 1"),
            (args.retry.is_some() && args.consumers > 0 && ack_every != 1, "--retry needs --acks 1"),
            (args.retry.is_some() && args.exchange_type == ExchangeType::Headers, "--retry cannot use headers"),
            (u32::from(args.channels) > args.queues, "--channels must not be more than --queues"),
            (many_channels && args.mode != Mode::Consume, "--channels needs --mode consume"),
            ((many_channels || shuffled) && ack_every > 1, "--channels and --shuffle-acks need --acks 1"),
            (shuffled && (1..=args.shuffle_acks).contains(&prefetch), "--shuffle-acks must be less than --prefetch"),
            (args.unique_keys && !has_key, "--unique-keys needs --exchange-type direct, fanout or topic"),
            (args.unique_keys && direct && args.queues > 1, "--unique-keys with a direct exchange needs --queues 1"),
            (args.forward.is_some() && args.mode == Mode::Reply, "--mode reply cannot also --forward"),
        ];
        if let Some((_, message)) = mistakes.into_iter().find(|&(made, _)| made) {
            return Err(Error::Usage(message));
        }
        let duration = args.duration.or((args.count.is_none() && args.publishers > 0).then_some(DEFAULT_DURATION));
        let copies = if fanout { args.queues } else { 1 };
        Ok(Self { endpoint, run: fastrand::u32(..1 << RUN_BITS), keys, copies, prefetch, duration, args })
    }

    /// How many publishers share a window.
    pub fn sharers(&self) -> u16 {
        if self.args.in_flight_each.is_some() { 1 } else { self.args.publishers }
    }

    /// How many messages of one window may be published and not yet consumed, or `None` if nothing consumes them.
    pub fn in_flight(&self) -> Option<u64> {
        let publishers = u64::from(self.sharers());
        let fitting = DEFAULT_IN_FLIGHT_BYTES / self.args.size.max(1);
        let default = match self.args.mode {
            Mode::Reply => publishers,
            Mode::Get => fitting.min(DEFAULT_IN_FLIGHT_GETS) as u64,
            Mode::Consume => fitting.min(DEFAULT_IN_FLIGHT_MESSAGES) as u64,
        };
        // Open transactions must not be able to take up all the room, as nothing would then be delivered.
        let transactions = self.args.transaction.map_or(0, |size| size.get().saturating_mul(publishers));
        let chosen = self.args.in_flight.or(self.args.in_flight_each);
        (self.args.consumers > 0).then(|| chosen.map_or(default, u64::from).max(transactions))
    }

    /// The longest that a healthy run can go without a message moving.
    pub fn patience(&self) -> Duration {
        let pause = self.args.rate.map_or(Duration::ZERO, |rate| Duration::from_secs(1).div_f64(rate.get() as f64));
        self.args.timeout + self.args.ttl.or(self.args.retry).unwrap_or_default() + pause
    }
}

/// Which of `items` a worker takes, so that each item has a worker and each worker has an item.
pub fn share(worker: u16, workers: u16, items: u32) -> impl Iterator<Item = u32> {
    let groups = items.min(workers.into());
    (u32::from(worker) % groups..items).step_by(groups as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_cover_every_item_and_every_worker() {
        let shares = |workers, items| Vec::from_iter((0..workers).map(|w| Vec::from_iter(share(w, workers, items))));
        assert_eq!(shares(2, 5), [vec![0, 2, 4], vec![1, 3]]);
        assert_eq!(shares(3, 2), [[0], [1], [0]]);
    }
}
