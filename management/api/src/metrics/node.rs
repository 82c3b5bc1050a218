//! The metrics of a node as a whole. They name no vhost, user, queue or client.

use std::sync::Arc;

use warren_catalog::Node;
use warren_observe::{
    Backlog, DiskReport, FollowerReport, LinkReport, NodeReport, PartitionReport, PartitionState, ShardReport, Stage,
    StageCounts, Totals, Traffic,
};
use warren_proto::NodeId;

use super::text::{Exposition, Family, families, labels};

/// What the metrics of a node are made from.
pub(super) struct Scene {
    pub own: Arc<Node>,
    pub report: Arc<NodeReport>,
    pub members: Vec<Arc<Node>>,
    pub cluster_name: String,
    pub is_ready: bool,
}

impl Scene {
    fn name_of(&self, id: NodeId) -> String {
        self.members.iter().find(|node| node.id == id).map_or_else(|| id.to_string(), |node| node.name.clone())
    }

    /// Every other member, with its link. One that was never linked to has a link that is down.
    fn links(&self) -> impl Iterator<Item = (&Arc<Node>, LinkReport)> {
        let link = |id| self.report.links.iter().find(|link| link.peer == id).copied().unwrap_or_default();
        self.members.iter().filter(|node| node.id != self.own.id).map(move |node| (node, link(node.id)))
    }
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

const IDENTITY: &[Family<()>] = families! { _it: "rabbitmq_identity_info" = 1, "The node and its cluster."; };
const BUILD: &[Family<()>] = families! { _it: "warren_build_info" = 1, "The node's version, roles and site."; };

const NODE: &[Family<Arc<Scene>>] = families! { it:
    "warren_ready" = u8::from(it.is_ready), "1 if the node is ready to serve.";
    "rabbitmq_unreachable_cluster_peers_count" = it.links().filter(|(_, link)| !link.is_up).count(), "Members that it has no link to.";
    "process_start_time_seconds" = it.report.started_at.0 as f64 / 1e3, "When the node started.";
    "process_cpu_seconds_total" = it.report.process.cpu.as_secs_f64(), "Processor time that it has used.";
    "rabbitmq_process_resident_memory_bytes" = it.report.process.memory_bytes, "Its resident memory.";
    "rabbitmq_resident_memory_limit_bytes" = it.report.process.memory_limit_bytes, "The memory of its machine or container.";
    "rabbitmq_process_open_fds" = it.report.process.descriptors, "Open file descriptors.";
    "rabbitmq_process_max_fds" = it.report.process.descriptor_limit, "The limit on file descriptors.";
    "warren_budget_used_bytes" = it.report.budget_used_bytes, "Message buffers in memory.";
    "warren_budget_limit_bytes" = it.report.budget_bytes, "What the node aims to keep message buffers under.";
    "rabbitmq_alarms_memory_used_watermark" = u8::from(it.report.alarms.memory), "1 if publishers wait for memory.";
    "rabbitmq_alarms_free_disk_space_watermark" = u8::from(it.report.alarms.disk), "1 if publishers wait for disk space.";
    "rabbitmq_alarms_file_descriptor_limit" = u8::from(it.report.alarms.descriptors), "1 if new clients wait for descriptors.";
};

const DISK: &[Family<DiskReport>] = families! { it:
    "rabbitmq_disk_space_available_bytes" = it.free_bytes, "Free space for the data folder.";
    "rabbitmq_disk_space_available_limit_bytes" = it.reserve_bytes, "The free space below which publishers wait.";
};

const FRONT: &[Family<Totals>] = families! { it:
    "rabbitmq_connections" = it.connections, "Open connections.";
    "rabbitmq_channels" = it.channels, "Open channels.";
    "rabbitmq_consumers" = it.consumers, "Consumers on those channels.";
    "warren_connections_blocked" = it.blocked_connections, "Connections that are blocked.";
    "rabbitmq_connections_opened_total" = it.churn.connections_opened, "Connections opened.";
    "rabbitmq_connections_closed_total" = it.churn.connections_closed, "Connections closed.";
    "rabbitmq_channels_opened_total" = it.churn.channels_opened, "Channels opened.";
    "rabbitmq_channels_closed_total" = it.churn.channels_closed, "Channels closed.";
    "rabbitmq_queues_declared_total" = it.churn.queues_declared, "Queue declarations.";
    "warren_settled_messages_total" = it.settling.messages, "Published messages that have had their verdict.";
    "warren_settle_seconds_total" = it.settling.total_ms as f64 / 1e3, "Their time from being read to that verdict.";
};

const LOGINS: &[Family<StageCounts>] = families! { it:
    "rabbitmq_auth_attempts_total" = it.items, "Logins, over AMQP and HTTP.";
    "rabbitmq_auth_attempts_failed_total" = it.refusals, "Logins that were refused.";
};

const CONSUMERS: &[Family<u64>] = families! { it: "rabbitmq_global_consumers" = *it, "Consumers."; };

const TRAFFIC: &[Family<Traffic>] = families! { it:
    "rabbitmq_global_messages_received_total" = it.published, "Messages from publishers.";
    "rabbitmq_global_messages_confirmed_total" = it.confirmed, "Messages confirmed to publishers.";
    "rabbitmq_global_messages_unroutable_returned_total" = it.returned, "Unroutable messages that were returned.";
    "rabbitmq_global_messages_unroutable_dropped_total" = it.dropped, "Unroutable messages that were dropped.";
    "rabbitmq_global_messages_delivered_total" = it.handed_out(), "Messages handed to consumers and gets.";
    "rabbitmq_global_messages_delivered_consume_manual_ack_total" = it.delivered, "Deliveries to be acknowledged.";
    "rabbitmq_global_messages_delivered_consume_auto_ack_total" = it.delivered_no_ack, "Deliveries with no-ack.";
    "rabbitmq_global_messages_delivered_get_manual_ack_total" = it.got, "Gets to be acknowledged.";
    "rabbitmq_global_messages_delivered_get_auto_ack_total" = it.got_no_ack, "Gets with no-ack.";
    "rabbitmq_global_messages_get_empty_total" = it.got_empty, "Gets that found no message.";
    "rabbitmq_global_messages_redelivered_total" = it.redelivered, "Messages marked as redelivered.";
    "rabbitmq_global_messages_acknowledged_total" = it.acked, "Messages acknowledged by consumers.";
};

const ENQUEUED: &[Family<u64>] = families! { it:
    "rabbitmq_global_messages_routed_total" = *it, "Messages that queues have taken, once for each queue.";
};

const QUEUE_NODE: &[Family<(Totals, Backlog)>] = families! { it:
    "rabbitmq_queues" = it.1.queues, "Queues that the node serves.";
    "warren_messages_behind" = it.1.behind, "Ready messages in queues that have consumers.";
    "rabbitmq_queues_created_total" = it.0.churn.queues_created, "Queues created.";
    "rabbitmq_queues_deleted_total" = it.0.churn.queues_deleted, "Queues deleted.";
    "rabbitmq_global_messages_dead_lettered_rejected_total" = it.0.deaths.rejected, "Messages that consumers refused.";
    "rabbitmq_global_messages_dead_lettered_expired_total" = it.0.deaths.expired, "Messages that expired.";
    "rabbitmq_global_messages_dead_lettered_maxlen_total" = it.0.deaths.max_length, "Messages over a length limit.";
    "rabbitmq_global_messages_dead_lettered_delivery_limit_total" = it.0.deaths.delivery_limit, "Messages returned too often.";
    "warren_dequeued_messages_total" = it.0.queueing.messages, "Messages that queues have handed out.";
    "warren_queued_seconds_total" = it.0.queueing.total_ms as f64 / 1e3, "Their time from being enqueued to then.";
};

/// The sums of what [`super::objects`] has for each queue.
const BACKLOG: &[Family<Backlog>] = families! { it:
    "rabbitmq_queue_messages_ready" = it.ready, "Messages that wait for a consumer.";
    "rabbitmq_queue_messages_unacked" = it.unacked, "Messages that clients hold.";
    "rabbitmq_queue_messages" = it.ready + it.unacked, "Ready and held messages.";
    "rabbitmq_queue_messages_bytes" = it.bytes, "About the size of their bodies.";
    "rabbitmq_queue_consumers" = it.consumers, "Consumers of queues.";
};

const STAGES: &[Family<StageCounts>] = families! { it:
    "warren_stage_depth" = it.depth, "What waits for the stage: connections for accept and login, else bytes.";
    "warren_stage_bound" = it.bound, "How much may wait for it.";
    "warren_stage_batches_total" = it.batches, "Batches that it has handled.";
    "warren_stage_items_total" = it.items, "Messages, connections or log entries in them.";
    "warren_stage_busy_seconds_total" = seconds(it.busy_ns), "Time that it has worked.";
    "warren_stage_waits_total" = it.waits, "Waits for it that were measured.";
    "warren_stage_wait_seconds_total" = seconds(it.waited_ns), "Their sum.";
    "warren_stage_stalls_total" = it.stalls, "Times that it had work and could not go on.";
    "warren_stage_refusals_total" = it.refusals, "What it has turned away.";
};

const SHARDS: &[Family<ShardReport>] = families! { it:
    "warren_shard_busy_seconds_total" = it.awake.as_secs_f64(), "Time that the shard has been awake.";
};

const LINKS: &[Family<LinkReport>] = families! { it:
    "warren_link_up" = u8::from(it.is_up), "1 if there is a link to the peer.";
    "warren_link_sent_bytes_total" = it.crossed.bytes_sent, "Bytes to the peer.";
    "warren_link_received_bytes_total" = it.crossed.bytes_received, "Bytes from the peer.";
    "warren_link_sent_messages_total" = it.crossed.messages_sent, "Messages to the peer.";
    "warren_link_received_messages_total" = it.crossed.messages_received, "Messages from the peer.";
    "warren_datagram_messages_received_total" = it.datagrams.messages, "Messages that came from the peer as datagrams.";
    "warren_datagram_messages_missed_total" = it.datagrams.missed, "Those that were lost for good.";
    "warren_datagram_gaps_total" = it.datagrams.gaps, "The places at which they are missing.";
    "warren_datagram_repairs_total" = it.datagrams.repairs, "Datagrams that came after they were asked for.";
    "warren_link_waiting_bytes" = it.outbound.depth, "Batches that wait to be sent.";
    "warren_link_stalled_seconds_total" = seconds(it.outbound.stalled_ns), "Time that its socket was full.";
};

const PARTITIONS: &[Family<PartitionReport>] = families! { it:
    "warren_partition_serving" = u8::from(it.state == PartitionState::Serving), "1 if this node serves the partition.";
    "warren_partition_stopped" = u8::from(it.state == PartitionState::Stopped), "1 if its store has failed here.";
    "warren_partition_disk_busy_seconds_total" = seconds(it.disk.busy_ns), "Time spent writing and syncing its log.";
};

const FOLLOWERS: &[Family<FollowerReport>] = families! { it:
    "warren_partition_replica_lag_entries" = it.lag_entries, "Log entries that a replica is not known to have.";
};

/// The metric by which dashboards find a node's name.
pub(super) fn add_identity(out: &mut Exposition, scene: &Scene, endpoint: &str) {
    let (node, cluster) = (&scene.own.name, &scene.cluster_name);
    let identity = labels(&[("rabbitmq_node", node), ("rabbitmq_cluster", cluster), ("rabbitmq_endpoint", &endpoint)]);
    out.add_one(IDENTITY, &identity, ());
}

/// The sums over all queues, which a reply with each queue leaves out.
pub(super) fn add_backlog(out: &mut Exposition, scene: &Scene) {
    out.add(BACKLOG, scene.own.roles.queue.then(|| (String::new(), scene.report.backlog())));
}

pub(super) fn add(out: &mut Exposition, scene: &Arc<Scene>) {
    let (report, roles, protocol) = (&scene.report, scene.own.roles, labels(&[("protocol", &"amqp091")]));
    let names = Vec::from_iter(roles.names()).join(",");
    let site = scene.own.profile.site.as_deref().unwrap_or_default();
    out.add_one(BUILD, &labels(&[("version", &report.version), ("roles", &names), ("site", &site)]), ());
    out.add_one(NODE, "", scene.clone());
    out.add(DISK, report.disk.map(|disk| (String::new(), disk)));
    out.add_one(TRAFFIC, &protocol, report.traffic());
    if roles.front {
        out.add_one(FRONT, "", report.totals.clone());
        out.add_one(CONSUMERS, &protocol, report.totals.consumers);
        out.add(LOGINS, report.stages.get(&Stage::Login).map(|&logins| (String::new(), logins)));
    }
    if roles.queue {
        out.add_one(ENQUEUED, &protocol, report.totals.enqueued);
        out.add_one(QUEUE_NODE, "", (report.totals.clone(), report.backlog()));
    }
    out.add(STAGES, report.stages.iter().map(|(stage, &counts)| (labels(&[("stage", stage)]), counts)));
    out.add(SHARDS, report.shards.iter().enumerate().map(|(index, it)| (labels(&[("shard", &index)]), it.clone())));
    out.add(LINKS, scene.links().map(|(peer, link)| (labels(&[("peer", &peer.name)]), link)));
    out.add(PARTITIONS, report.partitions.iter().map(|it| (labels(&[("partition", &it.id)]), it.clone())));
    let followers = report.partitions.iter().flat_map(|it| it.followers.iter().map(|follower| (it.id, *follower)));
    out.add(
        FOLLOWERS,
        followers.map(|(id, it)| (labels(&[("partition", &id), ("replica", &scene.name_of(it.node))]), it)),
    );
}
