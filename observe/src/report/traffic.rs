//! Sets of counters. With `f64` in place of `u64`, each is a set of rates for a second.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Counters from two readings of which rates follow.
pub trait Counters: Copy + Default {
    /// The rates.
    type Rates: Copy + Default;

    /// How fast each has grown since `earlier`, which was `elapsed` ago.
    fn rates(&self, earlier: &Self, elapsed: Duration) -> Self::Rates;
}

/// How fast a counter has grown. One that has fallen has started again from zero.
pub fn rate(now: u64, earlier: u64, elapsed: Duration) -> f64 {
    if elapsed.is_zero() { 0.0 } else { now.checked_sub(earlier).unwrap_or(now) as f64 / elapsed.as_secs_f64() }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $name<T = u64> {
            $($(#[$field_doc])* pub $field: T,)*
        }

        impl<T: AddAssign> AddAssign for $name<T> {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }

        impl<T: AddAssign + Default> std::iter::Sum for $name<T> {
            fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
                let mut sum = Self::default();
                parts.for_each(|part| sum += part);
                sum
            }
        }

        impl Counters for $name {
            type Rates = $name<f64>;

            fn rates(&self, earlier: &Self, elapsed: Duration) -> Self::Rates {
                $name { $($field: rate(self.$field, earlier.$field, elapsed),)* }
            }
        }
    )*};
}

counters! {
    /// What has become of the messages of a channel, queue, vhost or node.
    Traffic {
        /// Taken from publishers. For a queue, enqueued.
        published,
        /// Confirmed to publishers.
        confirmed,
        /// Mandatory and unroutable, so given back.
        returned,
        /// Unroutable and not mandatory. Routers count these, so a channel has none.
        dropped,
        /// Delivered to consumers that acknowledge.
        delivered,
        /// Delivered to consumers that do not.
        delivered_no_ack,
        /// Fetched by `basic.get`, to be acknowledged.
        got,
        /// Fetched by `basic.get` with `no-ack`.
        got_no_ack,
        /// Gets that found no message.
        got_empty,
        /// Those of the deliveries and gets that were marked as redelivered.
        redelivered,
        /// Acknowledged by consumers.
        acked,
    }

    /// What has been opened and closed on a node.
    Churn {
        /// Connections that completed their handshake.
        connections_opened,
        /// Those of them that have ended.
        connections_closed,
        /// Channels that were opened.
        channels_opened,
        /// Those of them that have ended.
        channels_closed,
        /// `queue.declare` methods that were not passive.
        queues_declared,
        /// Queues that came to be on this node.
        queues_created,
        /// Queues that ceased to be on it.
        queues_deleted,
    }

    /// Messages that queues have given up, whether they had a dead-letter exchange or not.
    Deaths {
        /// Refused by a consumer.
        rejected,
        /// Out of time.
        expired,
        /// Over a length limit.
        max_length,
        /// Returned too often.
        delivery_limit,
    }

    /// The bytes of a connection.
    Octets {
        /// From the client.
        received,
        /// To the client.
        sent,
    }

    /// What has crossed between two nodes.
    Crossings {
        /// Messages to the peer.
        messages_sent,
        /// Messages from the peer.
        messages_received,
        /// Of the messages to the peer, those on their way to a router.
        published_sent,
        /// The same from the peer.
        published_received,
        /// Of the messages to the peer, those on their way to a partition.
        routed_sent,
        /// The same from the peer.
        routed_received,
        /// Of the messages to the peer, those on their way to a front. The rest are copies for replicas and moves.
        delivered_sent,
        /// The same from the peer.
        delivered_received,
        /// Bytes to the peer.
        bytes_sent,
        /// Bytes from the peer.
        bytes_received,
    }

    /// The messages that were published to an exchange.
    Routings {
        /// All of them.
        publish_in,
        /// Those that reached a queue.
        publish_out,
    }

    /// Time that messages have spent on a part of their way.
    Delay {
        /// How many were timed.
        messages,
        /// The sum of their times. Each is a difference of whole milliseconds, which evens out over many.
        total_ms,
    }
}

impl<T: Copy + std::iter::Sum> Traffic<T> {
    /// Deliveries and gets of all four kinds: RabbitMQ's `deliver_get`.
    pub fn handed_out(&self) -> T {
        [self.delivered, self.delivered_no_ack, self.got, self.got_no_ack].into_iter().sum()
    }
}

impl Traffic {
    /// Counts messages that have been handed to a consumer, or else to a get.
    #[inline]
    pub fn hand_out(&mut self, count: u64, Handout { is_get, no_ack, redelivered }: Handout) {
        *match (is_get, no_ack) {
            (false, false) => &mut self.delivered,
            (false, true) => &mut self.delivered_no_ack,
            (true, false) => &mut self.got,
            (true, true) => &mut self.got_no_ack,
        } += count;
        self.redelivered += if redelivered { count } else { 0 };
    }
}

/// How messages left a queue for a client.
#[derive(Clone, Copy, Debug)]
pub struct Handout {
    /// By `basic.get`.
    pub is_get: bool,
    /// Settled as they were sent.
    pub no_ack: bool,
    /// Marked as redelivered.
    pub redelivered: bool,
}

impl Delay {
    /// Counts messages that each took `time`.
    #[inline]
    pub fn add(&mut self, messages: u64, time: Duration) {
        self.messages += messages;
        self.total_ms = self.total_ms.wrapping_add(messages.wrapping_mul(time.as_millis() as u64));
    }
}

impl Delay<f64> {
    /// The mean time in milliseconds, if there were any messages.
    pub fn mean_ms(&self) -> Option<f64> {
        (self.messages > 0.0).then(|| self.total_ms / self.messages)
    }
}
