//! Counts and their rates, which RabbitMQ writes as `"publish": 7, "publish_details": {"rate": 0.2}`.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use warren_observe::{Churn, Counters, Freshness, Nodes, Octets, Routings, Traffic};
use warren_proto::VhostId;

use crate::Api;

#[derive(Serialize)]
struct Details {
    rate: f64,
}

macro_rules! write_figures {
    ($serializer:ident, $($name:literal: $count:expr, $rate:expr;)*) => {{
        let mut map = $serializer.serialize_map(None)?;
        $(
            map.serialize_entry($name, &$count)?;
            map.serialize_entry(concat!($name, "_details"), &Details { rate: ($rate * 10.0).round() / 10.0 })?;
        )*
        map.end()
    }};
}

/// Counters, and how fast each grows in a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paced<C: Counters<Rates: std::fmt::Debug>> {
    pub counts: C,
    pub rates: C::Rates,
}

macro_rules! name_counters {
    ($($counters:ident { $($name:literal: $field:ident $(($($none:tt)*))?,)* })*) => {$(
        impl Serialize for Paced<$counters> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let Self { counts, rates } = self;
                write_figures!(serializer, $($name: counts.$field$(($($none)*))?, rates.$field$(($($none)*))?;)*)
            }
        }
    )*};
}

name_counters! {
    Traffic {
        "publish": published,
        "confirm": confirmed,
        "return_unroutable": returned,
        "drop_unroutable": dropped,
        "deliver": delivered,
        "deliver_no_ack": delivered_no_ack,
        "get": got,
        "get_no_ack": got_no_ack,
        "get_empty": got_empty,
        "deliver_get": handed_out(),
        "redeliver": redelivered,
        "ack": acked,
    }
    Churn {
        "connection_created": connections_opened,
        "connection_closed": connections_closed,
        "channel_created": channels_opened,
        "channel_closed": channels_closed,
        "queue_declared": queues_declared,
        "queue_created": queues_created,
        "queue_deleted": queues_deleted,
    }
    Octets {
        "recv_oct": received,
        "send_oct": sent,
    }
    Routings {
        "publish_in": publish_in,
        "publish_out": publish_out,
    }
}

/// The messages in some queues, and how fast their numbers change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Depth {
    /// Those that wait for a consumer.
    pub ready: u64,
    /// Those that clients hold.
    pub unacked: u64,
    pub ready_rate: f64,
    pub unacked_rate: f64,
}

impl Depth {
    /// Both kinds.
    pub fn messages(&self) -> u64 {
        self.ready + self.unacked
    }
}

impl Serialize for Depth {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        write_figures!(serializer,
            "messages": self.messages(), self.ready_rate + self.unacked_rate;
            "messages_ready": self.ready, self.ready_rate;
            "messages_unacknowledged": self.unacked, self.unacked_rate;
        )
    }
}

/// The messages of a vhost, or of several.
#[derive(Clone, Copy, Default)]
pub(super) struct Figures {
    pub(super) depth: Depth,
    pub(super) traffic: Paced<Traffic>,
    /// The queues that `depth` leaves out, because nothing is known of them.
    pub(super) uncounted_queues: u64,
}

impl AddAssign for Figures {
    fn add_assign(&mut self, Self { depth, traffic, uncounted_queues }: Self) {
        self.depth.ready += depth.ready;
        self.depth.unacked += depth.unacked;
        self.depth.ready_rate += depth.ready_rate;
        self.depth.unacked_rate += depth.unacked_rate;
        self.traffic.counts += traffic.counts;
        self.traffic.rates += traffic.rates;
        self.uncounted_queues += uncounted_queues;
    }
}

impl Api {
    /// Asks every node. While they all answer, the work depends on how many queues change, not on how many there are.
    pub(super) async fn figures(&self) -> (Nodes, BTreeMap<VhostId, Figures>) {
        let (nodes, ()) = tokio::join!(self.observer().nodes(), self.observer().refresh_queues());
        let mut vhosts = BTreeMap::<_, Figures>::new();
        for (id, counts) in nodes.totals().vhosts {
            vhosts.entry(id).or_default().traffic.counts = counts;
        }
        for (id, rates) in nodes.nodes.iter().flat_map(|node| &node.rates).flat_map(|rates| &rates.vhosts) {
            vhosts.entry(*id).or_default().traffic.rates += *rates;
        }
        let table = self.observer().known_queues();
        for (id, backlog) in table.backlogs() {
            vhosts.entry(id).or_default().depth =
                Depth { ready: backlog.ready, unacked: backlog.unacked, ..Depth::default() };
        }
        for (queue, reading) in table.busiest(usize::MAX, |_| true) {
            let depth = &mut vhosts.entry(queue.vhost).or_default().depth;
            depth.ready_rate += reading.ready_rate;
            depth.unacked_rate += reading.unacked_rate;
        }
        if !table.is_fresh() {
            for (queue, _) in table.iter().filter(|(_, reading)| reading.freshness == Freshness::Unknown) {
                vhosts.entry(queue.vhost).or_default().uncounted_queues += 1;
            }
        }
        (nodes, vhosts)
    }
}
