//! The metrics of each queue, exchange, connection, channel and shovel of a node, in RabbitMQ's groups.

use std::collections::BTreeMap;

use warren_catalog::{Definitions, ExchangeId};
use warren_observe::{ChannelReport, Clients, ConnectionReport, Detail, Freshness, Observer, QueueReport, Routings};
use warren_proto::VhostId;

use super::text::{Exposition, Family, Rows, families, labels};
use crate::json::text;
use crate::{Error, Result};

/// A group's name, and its families.
type Group<T> = (&'static str, &'static [Family<T>]);

const QUEUE_CONSUMERS: Group<QueueReport> =
    ("queue_consumer_count", families! { it: "rabbitmq_queue_consumers" = it.consumers, "The queue's consumers."; });

const QUEUES: &[Group<QueueReport>] = &[
    (
        "queue_coarse_metrics",
        families! { it:
            "rabbitmq_queue_messages_ready" = it.ready, "Messages that wait for a consumer.";
            "rabbitmq_queue_messages_unacked" = it.unacked, "Messages that clients hold.";
            "rabbitmq_queue_messages" = it.messages(), "Ready and held messages.";
        },
    ),
    QUEUE_CONSUMERS,
    (
        "queue_metrics",
        families! { it:
            "rabbitmq_queue_messages_bytes" = it.ready_bytes + it.unacked_bytes, "About the size of all bodies.";
            "rabbitmq_queue_messages_ready_bytes" = it.ready_bytes, "About the size of the ready ones.";
            "rabbitmq_queue_messages_unacked_bytes" = it.unacked_bytes, "About the size of the held ones.";
        },
    ),
    (
        "queue_exchange_metrics",
        families! { it:
            "rabbitmq_queue_messages_published_total" = it.traffic.published, "Messages that it has taken.";
        },
    ),
    (
        "queue_delivery_metrics",
        families! { it:
            "rabbitmq_queue_messages_delivered_ack_total" = it.traffic.delivered, "Deliveries to be acknowledged.";
            "rabbitmq_queue_messages_delivered_total" = it.traffic.delivered_no_ack, "Deliveries with no-ack.";
            "rabbitmq_queue_get_ack_total" = it.traffic.got, "Gets to be acknowledged.";
            "rabbitmq_queue_get_total" = it.traffic.got_no_ack, "Gets with no-ack.";
            "rabbitmq_queue_get_empty_total" = it.traffic.got_empty, "Gets that found no message.";
            "rabbitmq_queue_messages_redelivered_total" = it.traffic.redelivered, "Messages marked as redelivered.";
            "rabbitmq_queue_messages_acked_total" = it.traffic.acked, "Messages acknowledged.";
        },
    ),
];

const EXCHANGES: &[Group<Routings>] = &[(
    "exchange_metrics",
    families! { it:
        "rabbitmq_exchange_messages_published_total" = it.publish_in, "Messages published to the exchange.";
        "warren_exchange_messages_routed_total" = it.publish_out, "Those that reached a queue.";
    },
)];

const CONNECTIONS: &[Group<ConnectionReport>] = &[
    (
        "connection_coarse_metrics",
        families! { it:
            "rabbitmq_connection_incoming_bytes_total" = it.octets.received, "Bytes from the client.";
            "rabbitmq_connection_outgoing_bytes_total" = it.octets.sent, "Bytes to the client.";
        },
    ),
    ("connection_metrics", families! { it: "rabbitmq_connection_channels" = it.channel_count, "Its open channels."; }),
];

const CHANNELS: &[Group<ChannelReport>] = &[
    (
        "channel_metrics",
        families! { it:
            "rabbitmq_channel_consumers" = it.consumer_count, "The channel's consumers.";
            "rabbitmq_channel_messages_unacked" = it.unacked, "Deliveries that are not settled.";
            "rabbitmq_channel_messages_unconfirmed" = it.unconfirmed, "Messages that are not confirmed.";
            "rabbitmq_channel_messages_uncommitted" = it.uncommitted, "Messages in its open transaction.";
            "rabbitmq_channel_acks_uncommitted" = it.acks_uncommitted, "Acknowledgements in its open transaction.";
            "rabbitmq_consumer_prefetch" = it.prefetch, "The prefetch of each new consumer.";
            "rabbitmq_channel_prefetch" = it.global_prefetch, "The prefetch that its consumers share.";
        },
    ),
    (
        "channel_exchange_metrics",
        families! { it:
            "rabbitmq_channel_messages_published_total" = it.traffic.published, "Messages published.";
            "rabbitmq_channel_messages_confirmed_total" = it.traffic.confirmed, "Messages confirmed.";
            "rabbitmq_channel_messages_unroutable_returned_total" = it.traffic.returned, "Messages returned.";
        },
    ),
    (
        "channel_queue_metrics",
        families! { it:
            "rabbitmq_channel_messages_delivered_ack_total" = it.traffic.delivered, "Deliveries to be acknowledged.";
            "rabbitmq_channel_messages_delivered_total" = it.traffic.delivered_no_ack, "Deliveries with no-ack.";
            "rabbitmq_channel_get_ack_total" = it.traffic.got, "Gets to be acknowledged.";
            "rabbitmq_channel_get_total" = it.traffic.got_no_ack, "Gets with no-ack.";
            "rabbitmq_channel_get_empty_total" = it.traffic.got_empty, "Gets that found no message.";
            "rabbitmq_channel_messages_redelivered_total" = it.traffic.redelivered, "Messages marked as redelivered.";
            "rabbitmq_channel_messages_acked_total" = it.traffic.acked, "Messages acknowledged.";
        },
    ),
];

/// Which objects and groups are wanted.
#[derive(Default)]
pub(super) struct Choice {
    /// All if `None`. As in RabbitMQ, a name that is not known picks nothing.
    pub groups: Option<Vec<String>>,
    /// All if there are none.
    pub vhosts: Vec<String>,
}

impl Choice {
    fn has(&self, group: &str) -> bool {
        let is_named = |name: &String| name == group || (name == "queue_metrics" && group == QUEUE_CONSUMERS.0);
        self.groups.as_ref().is_none_or(|groups| groups.iter().any(is_named))
    }

    fn has_any<T>(&self, groups: &[Group<T>]) -> bool {
        groups.iter().any(|(name, _)| self.has(name))
    }

    fn vhost(&self, definitions: &Definitions, id: VhostId) -> Option<String> {
        definitions.vhost_name(id).map(|name| text(name)).filter(|it| self.has_vhost(it))
    }

    fn has_vhost(&self, name: &String) -> bool {
        self.vhosts.is_empty() || self.vhosts.contains(name)
    }

    fn add<T: Send + Sync + 'static>(&self, out: &mut Exposition, groups: &[Group<T>], rows: &Rows<T>) {
        groups.iter().filter(|(name, _)| self.has(name)).for_each(|(_, families)| out.add_shared(families, rows));
    }
}

/// Adds the objects that this node serves, so that each is counted once over the cluster.
pub(super) async fn add(out: &mut Exposition, observer: &Observer, choice: &Choice) -> Result<()> {
    let own = observer.id();
    if choice.has_any(QUEUES) {
        observer.refresh_own_queues().await;
        let rows = observer.look_up(|definitions, queues| {
            let served = queues.iter().filter(|(_, it)| it.server == Some(own) && it.freshness == Freshness::Fresh);
            let rows = served.filter_map(|(queue, reading)| {
                let vhost = choice.vhost(definitions, queue.vhost)?;
                Some((labels(&[("vhost", &vhost), ("queue", &text(&queue.name))]), reading.report))
            });
            rows.collect()
        });
        choice.add(out, QUEUES, &rows);
    }
    if choice.has_any(EXCHANGES) {
        let (answer, mut sums) = (observer.exchanges_of(vec![own]).await, BTreeMap::<_, Routings>::new());
        require_answer(&answer.silent)?;
        answer.found.into_values().flatten().for_each(|(id, counts)| *sums.entry(id).or_default() += counts);
        let rows = observer.look_up(|definitions, _| {
            let rows = sums.into_iter().filter_map(|(id, counts)| {
                let exchange = definitions.exchange_by_id(ExchangeId(id))?;
                let vhost = choice.vhost(definitions, exchange.vhost)?;
                Some((labels(&[("vhost", &vhost), ("exchange", &text(&exchange.name))]), counts))
            });
            rows.collect()
        });
        choice.add(out, EXCHANGES, &rows);
    }
    if choice.has_any(CONNECTIONS) || choice.has_any(CHANNELS) {
        let answer = observer.clients_of(vec![own], Clients::All, Detail::Channels).await;
        require_answer(&answer.silent)?;
        let (mut connections, mut channels) = (Vec::new(), Vec::new());
        for mut connection in answer.found {
            let Some(vhost) = observer.look_up(|definitions, _| choice.vhost(definitions, connection.vhost)) else {
                continue;
            };
            for channel in std::mem::take(&mut connection.channels) {
                channels.push((
                    labels(&[("vhost", &vhost), ("channel", &connection.channel_name(channel.number))]),
                    channel,
                ));
            }
            connections.push((labels(&[("vhost", &vhost), ("connection", &connection.name())]), connection));
        }
        choice.add(out, CONNECTIONS, &connections.into());
        choice.add(out, CHANNELS, &channels.into());
    }
    let shovels = observer.own_shovels().into_iter().filter(|it| choice.has_vhost(&it.vhost));
    let rows = shovels.map(|it| (labels(&[("vhost", &it.vhost), ("shovel", &it.name)]), it));
    choice.add(out, &[("shovel_metrics", super::shovels::EACH)], &rows.collect());
    Ok(())
}

/// A scrape that fails is better than one that leaves objects out.
fn require_answer(silent: &[String]) -> Result<()> {
    if silent.is_empty() { Ok(()) } else { Err(Error::unavailable(super::SILENT)) }
}
