//! RabbitMQ's health checks.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use warren_access::{Published, SessionError};
use warren_amqp::protocol::{AMQPClass, queue};
use warren_catalog::{Partition, Pattern, Queue, Vhost};
use warren_observe::{NodeReading, Nodes};
use warren_proto::NodeId;

use super::ListenerView;
use crate::json::text;
use crate::{Api, Caller, Error, Result};

/// A failed check names at most this many queues.
const MAX_NAMED_QUEUES: usize = 100;

/// A question about this node, unless it says otherwise. None needs more than a login.
#[derive(Clone, Debug)]
pub enum Check {
    /// No node of the cluster has an alarm.
    Alarms,
    LocalAlarms,
    /// Its certificate, if it has one, lasts this long.
    CertificateExpiration(Duration),
    PortListener(u16),
    ProtocolListeners(Vec<String>),
    /// It is in touch with the catalog, so that its vhosts can be used.
    Catalog,
    /// It is not being drained.
    InService,
    /// It has descriptors for more connections.
    BelowConnectionLimit,
    /// Those three, and its AMQP port is open.
    ReadyToServeClients,
    /// The node with this name answers, and has no alarm.
    Node(String),
}

/// The answer to a check, whose details are RabbitMQ's.
#[derive(Clone, Debug)]
pub struct Health {
    /// Why it failed, if it did.
    pub failure: Option<&'static str>,
    /// An object.
    pub details: Value,
}

impl Health {
    fn new(has_failed: bool, reason: &'static str, details: Value) -> Self {
        Self { failure: has_failed.then_some(reason), details }
    }

    fn unless_any(found: Vec<Value>, key: &str, reason: &'static str) -> Self {
        Self::new(!found.is_empty(), reason, if found.is_empty() { json!({}) } else { json!({key: found}) })
    }

    fn of_alarms<'a>(nodes: impl IntoIterator<Item = &'a NodeReading>, reason: &'static str) -> Self {
        let alarms = nodes.into_iter().flat_map(|reading| {
            let names = reading.report.iter().flat_map(|report| report.alarms.names());
            names.map(|resource| json!({"node": reading.node.name, "resource": resource}))
        });
        Self::unless_any(alarms.collect(), "alarms", reason)
    }
}

impl Api {
    /// Answers a check.
    pub async fn check(&self, check: Check) -> Result<Health> {
        let id = if let Check::Node(name) = &check { NodeId::of(name) } else { self.observer().id() };
        let node = self.observer().node(id).await.ok_or_else(Error::not_found)?;
        let ports = BTreeSet::from_iter(ListenerView::all_of(&node).map(|listener| listener.port));
        let protocols = BTreeSet::from_iter(ListenerView::all_of(&node).map(|listener| listener.protocol));
        let conditions = [
            (!self.is_current(), "this node is out of touch with the catalog"),
            (node.node.draining, "this node is being drained"),
            (
                node.report.as_ref().is_some_and(|report| report.alarms.descriptors),
                "this node takes no more connections",
            ),
            (!protocols.iter().any(|protocol| protocol.starts_with("amqp")), "this node's AMQP port is not open yet"),
        ];
        let plain = |(has_failed, reason)| Health::new(has_failed, reason, json!({}));
        Ok(match check {
            _ if node.is_silent => plain((true, "the node does not answer")),
            Check::Alarms => {
                Health::of_alarms(&self.observer().nodes().await.nodes, "There are alarms in effect in the cluster")
            }
            Check::LocalAlarms | Check::Node(_) => Health::of_alarms([&node], "There are alarms in effect on the node"),
            Check::CertificateExpiration(within) => {
                let left =
                    self.0.tls.as_ref().map(|tls| tls.expires().duration_since(SystemTime::now()).unwrap_or_default());
                plain((left.is_some_and(|left| left <= within), "Certificates expiring"))
            }
            Check::PortListener(port) if ports.contains(&port) => {
                Health { failure: None, details: json!({"port": port}) }
            }
            Check::PortListener(port) => {
                Health::new(true, "No active listener", json!({"missing": port, "ports": ports}))
            }
            Check::ProtocolListeners(mut missing) => {
                missing.retain(|protocol| !protocols.contains(protocol));
                let mut health =
                    Health::unless_any(missing.into_iter().map(Value::from).collect(), "missing", "No active listener");
                health.details["protocols"] = json!(protocols);
                health
            }
            Check::Catalog => plain(conditions[0]),
            Check::InService => plain(conditions[1]),
            Check::BelowConnectionLimit => plain(conditions[2]),
            Check::ReadyToServeClients => {
                plain(conditions.into_iter().find(|(has_failed, _)| *has_failed).unwrap_or_default())
            }
        })
    }

    /// Fails if a replicated queue would lose its majority without this node.
    pub async fn check_quorum_critical(&self, caller: &Caller) -> Result<Health> {
        let (nodes, own) = (self.observer().nodes().await, self.observer().id());
        let is_up = |id: &NodeId| nodes.nodes.iter().any(|reading| reading.node.id == *id && !reading.is_silent);
        let is_critical = |partition: &Partition| {
            let others = partition.holders().filter(|id| *id != own && is_up(id)).count();
            partition.holders().any(|id| id == own) && others <= partition.holders().count() / 2
        };
        let reason = "There are quorum queues that would lose their quorum if the target node is shut down";
        self.check_replicated(caller, None, is_critical, |_| true, reason)
    }

    /// Fails if a replicated queue has no leader: in one vhost or any, and with a name that matches or any.
    pub async fn check_leaders(&self, caller: &Caller, vhost: Option<&str>, pattern: Option<&str>) -> Result<Health> {
        let (pattern, nodes): (_, Nodes) = (Pattern::new(pattern.unwrap_or_default())?, self.observer().nodes().await);
        let (is_leaderless, reason) =
            (|it: &Partition| nodes.server(it.id).is_none(), "Detected quorum queues without an elected leader");
        self.check_replicated(caller, vhost, is_leaderless, |queue| pattern.is_match(&queue.name), reason)
    }

    /// Every vhost counts if none is named, but only queues that the caller may look at are named.
    fn check_replicated(
        &self,
        caller: &Caller,
        vhost: Option<&str>,
        is_unwell: impl Fn(&Partition) -> bool,
        is_wanted: impl Fn(&Queue) -> bool,
        reason: &'static str,
    ) -> Result<Health> {
        let view = self.view();
        let seen = BTreeSet::from_iter(caller.vhosts(&view, vhost)?.iter().map(|vhost| vhost.id));
        let unwell =
            BTreeSet::from_iter(view.partitions().filter(|it| it.is_replicated() && is_unwell(it)).map(|it| it.id));
        let queues =
            view.queues().filter(|it| unwell.contains(&it.partition) && (vhost.is_none() || seen.contains(&it.vhost)));
        let queues = Vec::from_iter(queues.filter(|queue| is_wanted(queue)));
        let describe = |queue: &Queue, vhost: &Vhost| {
            let (name, readable_name) = (text(&queue.name), view.queue_resource(vhost.id, &queue.name).to_string());
            json!({"name": name, "readable_name": readable_name, "virtual_host": text(&vhost.name), "type": queue.settings.kind.name()})
        };
        let named = queues
            .iter()
            .filter(|it| seen.contains(&it.vhost))
            .filter_map(|it| Some(describe(it, view.vhost_by_id(it.vhost)?)));
        let health = Health::unless_any(named.take(MAX_NAMED_QUEUES).collect(), "queues", reason);
        Ok(Health::new(!queues.is_empty(), reason, health.details))
    }

    /// Sends a message through a temporary queue. A caller who may not do that learns only that the front answers.
    pub async fn aliveness_test(&self, caller: &Caller, vhost: &str) -> Result<Health> {
        caller.vhost(&self.view(), vhost).map_err(Error::in_path)?;
        let trip = self.in_session(caller, vhost, |mut session| async move {
            let declare = queue::Declare { exclusive: true, ..Default::default() };
            let declared = session.call(AMQPClass::Queue(queue::AMQPMethod::Declare(declare)), &[]).await?;
            let AMQPClass::Queue(queue::AMQPMethod::DeclareOk(queue::DeclareOk { queue, .. })) = declared else {
                return Err(SessionError::Unexpected.into());
            };
            let published = session.publish(b"", queue.as_str().as_bytes(), &[0, 0], b"alive").await?;
            let delete = queue::Delete { queue, ..Default::default() };
            session.call(AMQPClass::Queue(queue::AMQPMethod::Delete(delete)), &[]).await?;
            Ok((session, published == Published::Routed))
        });
        let has_arrived =
            trip.await.or_else(|error| if error.status.is_client_error() { Ok(true) } else { Err(error) })?;
        Ok(Health::new(!has_arrived, "a message did not reach its queue", json!({})))
    }
}
