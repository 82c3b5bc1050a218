//! A queue as the API shows it.

use std::time::Duration;

use jiff::tz::Offset;
use serde::Serialize;
use warren_catalog::{Queue, QueueKind, Vhost};
use warren_observe::{Freshness, QueueReading, Traffic};
use warren_proto::{NodeId, Timestamp};

use super::{ConsumerView, Depth, Paced};
use crate::View;
use crate::json::{Object, from_table, text};

/// A queue that nothing has happened to for this long is idle.
const IDLE_AFTER: Duration = Duration::from_secs(5);

/// A queue.
#[derive(Clone, Debug, Serialize)]
pub struct QueueView {
    pub name: String,
    pub vhost: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub durable: bool,
    pub auto_delete: bool,
    pub exclusive: bool,
    pub arguments: Object,
    pub node: String,
    /// `running`, or `down` while no node answers for it.
    pub state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator_policy: Option<String>,
    pub effective_policy_definition: Object,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_limit: Option<u32>,
    /// Set for a quorum queue, and for any other that is replicated.
    #[serde(flatten)]
    pub replicas: Option<Replicas>,
    /// `None` if it is down, and this front has never heard them.
    #[serde(flatten)]
    pub counts: Option<QueueCounts>,
    /// Set when one queue is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_details: Option<Vec<ConsumerView>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclusive_consumer_tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub single_active_consumer_tag: Option<String>,
}

/// The nodes that have a copy of a queue.
#[derive(Clone, Debug, Serialize)]
pub struct Replicas {
    pub leader: String,
    pub members: Vec<String>,
    pub online: Vec<String>,
}

/// What is in a queue, and what passes through it.
#[derive(Clone, Debug, Serialize)]
pub struct QueueCounts {
    #[serde(flatten)]
    pub depth: Depth,
    pub consumers: u32,
    pub message_bytes: u64,
    pub message_bytes_ready: u64,
    pub message_bytes_unacknowledged: u64,
    pub message_stats: Paced<Traffic>,
    /// Set while the queue is down: when these counts were true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<String>,
}

/// The time of a queue's last change as RabbitMQ writes it, if that is long enough ago. Zero is no time at all.
fn idle_since(changed_at: Timestamp, now: Timestamp) -> Option<String> {
    let milliseconds = (changed_at.0 > 0 && now.since(changed_at) >= IDLE_AFTER).then_some(changed_at.0)?;
    let time = jiff::Timestamp::from_millisecond(milliseconds.try_into().ok()?).ok()?;
    Some(format!("{:.3}", time.display_with_offset(Offset::UTC)))
}

impl QueueCounts {
    fn new(&QueueReading { freshness, report, rates, ready_rate, unacked_rate, .. }: &QueueReading) -> Option<Self> {
        let stale_since = match freshness {
            Freshness::Fresh => None,
            Freshness::Stale(since) => Some(since),
            Freshness::Unknown => return None,
        };
        Some(Self {
            depth: Depth { ready: report.ready, unacked: report.unacked, ready_rate, unacked_rate },
            consumers: report.consumers,
            message_bytes: report.ready_bytes + report.unacked_bytes,
            message_bytes_ready: report.ready_bytes,
            message_bytes_unacknowledged: report.unacked_bytes,
            message_stats: Paced { counts: report.traffic, rates },
            stale_since,
            // Of a silent queue nobody can tell, and scripts delete what is idle.
            idle_since: stale_since.is_none().then(|| idle_since(report.changed_at, warren_runtime::now())).flatten(),
        })
    }
}

impl QueueView {
    /// A queue that has no reading has just been deleted.
    pub(super) fn new(view: &View<'_>, vhost: &Vhost, queue: &Queue, reading: Option<QueueReading>) -> Self {
        let (kind, partition, applied) =
            (queue.settings.kind, view.partition(queue.partition), queue.policies.as_ref());
        let mut arguments = from_table(&queue.arguments);
        arguments.entry("x-queue-type").or_insert_with(|| kind.name().into());
        let server = reading.and_then(|reading| reading.server).or(view.node_of(queue.partition));
        let node = server.map(|id| view.node_name(id)).unwrap_or_default();
        let replicas = partition.filter(|it| it.is_replicated() || kind == QueueKind::Quorum).map(|partition| {
            let (name, is_live) = (|id| view.node_name(id), |&id: &NodeId| view.node(id).is_some_and(|node| node.live));
            let (members, online) = (partition.hosts().map(name), partition.hosts().filter(is_live).map(name));
            Replicas { leader: node.clone(), members: members.collect(), online: online.collect() }
        });
        Self {
            name: text(&queue.name),
            vhost: text(&vhost.name),
            kind: kind.name(),
            durable: queue.durable,
            auto_delete: queue.auto_delete,
            exclusive: queue.owner.is_some(),
            arguments,
            node,
            state: if reading.is_some_and(|reading| reading.freshness == Freshness::Fresh) {
                "running"
            } else {
                "down"
            },
            policy: applied.and_then(|applied| applied.policy.clone()),
            operator_policy: applied.and_then(|applied| applied.operator_policy.clone()),
            effective_policy_definition: applied.map(|applied| applied.definition()).unwrap_or_default(),
            delivery_limit: queue.settings.delivery_limit,
            replicas,
            counts: reading.as_ref().and_then(QueueCounts::new),
            consumer_details: None,
            exclusive_consumer_tag: None,
            single_active_consumer_tag: None,
        }
    }

    pub(super) fn with_consumers(self, consumers: Vec<ConsumerView>) -> Self {
        let tag_of = |is_it: fn(&&ConsumerView) -> bool| consumers.iter().find(is_it).map(|it| it.consumer_tag.clone());
        Self {
            exclusive_consumer_tag: tag_of(|consumer| consumer.exclusive),
            single_active_consumer_tag: tag_of(|consumer| consumer.activity_status == "single_active"),
            consumer_details: Some(consumers),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_is_idle_some_time_after_a_change_that_is_known() {
        let then = Timestamp(86_400_050);
        assert_eq!(idle_since(then, then + IDLE_AFTER).unwrap(), "1970-01-02T00:00:00.050+00:00");
        assert_eq!([idle_since(then, then + IDLE_AFTER / 2), idle_since(Timestamp(0), then)], [None, None]);
    }
}
