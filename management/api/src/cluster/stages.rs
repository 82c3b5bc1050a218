//! Every node's stages and the busiest queues, in one answer.

use std::cmp::Reverse;
use std::sync::Arc;

use warren_observe::{Freshness, NodeReading, QueueReading, QueueTable, StageRates, Traffic};
use warren_show::stages::{Bottleneck, Link, Load, Messages, Node, Queue, Stage, Stages, State, Totals};

use super::find_bottleneck;
use crate::json::text;
use crate::{Api, Caller, Result, Tag, View};

impl Api {
    /// How the cluster is doing, with at most `queues` of its queues.
    pub async fn stages(&self, caller: &Caller, queues: usize) -> Result<Stages> {
        caller.require(Tag::Monitoring)?;
        let observer = self.observer();
        let (nodes, ()) = tokio::join!(observer.nodes(), observer.refresh_queues());
        let (backlog, busiest) = {
            let table = observer.known_queues();
            (table.backlog(|_| true), busiest(&table, queues))
        };
        let (cluster, view, totals) = (self.cluster_name(), self.view(), nodes.totals());
        let messages = messages([backlog.ready, backlog.unacked, backlog.consumers], &nodes.traffic_rates(|_| true));
        let queue = |(queue, reading): (Arc<warren_catalog::Queue>, QueueReading)| {
            let QueueReading { freshness, server, report, rates, .. } = reading;
            Some(Queue {
                vhost: text(view.vhost_name(queue.vhost)?),
                name: text(&queue.name),
                node: server.map(|id| view.node_name(id)),
                stale: freshness != Freshness::Fresh,
                messages: self::messages([report.ready, report.unacked, report.consumers.into()], &rates),
            })
        };
        Ok(Stages {
            cluster,
            totals: Totals {
                messages,
                queues: view.queues().count() as u64,
                connections: totals.connections,
                blocked_connections: totals.blocked_connections,
            },
            nodes: nodes.nodes.iter().map(|reading| node(&view, reading)).collect(),
            queues: busiest.into_iter().filter_map(queue).collect(),
            bottleneck: find_bottleneck(&nodes.nodes).map(|it| Bottleneck {
                node: it.node,
                stage: it.stage.name().into(),
                reason: it.reason,
            }),
        })
    }
}

/// Where few queues move messages, those that hold most fill the list.
fn busiest(table: &QueueTable, count: usize) -> Vec<(Arc<warren_catalog::Queue>, QueueReading)> {
    let (mut chosen, backlog) = (table.busiest(count, |_| true), table.backlog(|_| true));
    if chosen.len() < count && backlog.ready + backlog.unacked > 0 {
        let mut longest = Vec::from_iter(table.iter().filter(|(_, reading)| reading.report.messages() > 0));
        longest.sort_unstable_by_key(|(queue, reading)| (Reverse(reading.report.messages()), queue.id));
        longest.truncate(count);
        longest.retain(|(queue, _)| chosen.iter().all(|(busy, _)| busy.id != queue.id));
        chosen.extend(longest);
    }
    chosen.into_iter().take(count).map(|(queue, reading)| (queue.clone(), reading)).collect()
}

fn messages([ready, unacked, consumers]: [u64; 3], rates: &Traffic<f64>) -> Messages {
    Messages {
        ready,
        unacked,
        consumers,
        publish_rate: rates.published,
        deliver_rate: rates.handed_out(),
        ack_rate: rates.acked,
    }
}

fn node(view: &View<'_>, NodeReading { node, is_silent, report, rates, .. }: &NodeReading) -> Node {
    let load = report.as_ref().zip(rates.as_ref()).map(|(report, rates)| {
        let link = |link: &warren_observe::LinkReport| {
            let crossed = rates.links.get(&link.peer).map(|rates| rates.crossed).unwrap_or_default();
            let (message_rate, byte_rate) = (crossed.messages_sent, crossed.bytes_sent);
            Link { peer: view.node_name(link.peer), up: link.is_up, message_rate, byte_rate }
        };
        Load {
            version: report.version.clone(),
            uptime_seconds: report.uptime.as_secs(),
            cpu: rates.cpu,
            shards: rates.shards.iter().map(|shard| shard.busy).collect(),
            memory_bytes: report.process.memory_bytes,
            budget_used_bytes: report.budget_used_bytes,
            budget_bytes: report.budget_bytes,
            disk_free_bytes: report.disk.map(|disk| disk.free_bytes),
            connections: report.totals.connections,
            alarms: report.alarms.names().map(String::from).collect(),
            stages: rates.stages.iter().map(|(&name, rates)| stage(name, rates)).collect(),
            links: report.links.iter().map(link).collect(),
        }
    });
    let state = match (is_silent, node.live) {
        (false, _) => State::Up,
        (true, true) => State::Silent,
        (true, false) => State::Down,
    };
    Node {
        name: node.name.clone(),
        roles: node.roles.names().map(String::from).collect(),
        state,
        draining: node.draining,
        load,
    }
}

fn stage(stage: warren_observe::Stage, rates: &StageRates) -> Stage {
    Stage {
        name: stage.name().into(),
        rate: rates.items,
        busy: rates.busy,
        depth: rates.depth,
        bound: rates.bound,
        in_bytes: stage.is_depth_in_bytes(),
        wait_seconds: rates.wait.as_secs_f64(),
        service_seconds: rates.service.as_secs_f64(),
        batch_size: rates.batch_size,
        stall_rate: rates.stalls,
        refusal_rate: rates.refusals,
    }
}
