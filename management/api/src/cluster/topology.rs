//! Where everything is, as the catalog has it.

use serde::Serialize;
use warren_catalog::{Definitions, Node, Partition, Queue, Survey};
use warren_proto::NodeId;

use crate::json::text;
use crate::{Api, Caller, Result, Tag};

/// A cluster's nodes, and the partitions on them.
#[derive(Clone, Debug, Serialize)]
pub struct Topology {
    /// In order of name.
    pub nodes: Vec<NodePlace>,
    /// Those that are replicated or have queues.
    pub partitions: Vec<PartitionPlace>,
    /// The node that leads the catalog.
    pub catalog_leader: String,
    /// A rebalance is under way.
    pub rebalancing: bool,
}

/// A node's place in the cluster.
#[derive(Clone, Debug, Serialize)]
pub struct NodePlace {
    /// Its name.
    pub name: String,
    /// Its jobs.
    pub roles: Vec<&'static str>,
    /// It lives in an application, and is in no topology.
    pub peer: bool,
    /// Where other nodes reach it.
    pub address: Option<String>,
    /// Where it is.
    pub site: Option<String>,
    /// What placement rules know it by.
    pub labels: Vec<String>,
    /// Its lease holds.
    pub running: bool,
    /// An operator wants its queues and clients elsewhere.
    pub draining: bool,
    /// The queues that it serves, or should lead.
    pub queues: u64,
    /// The replicated queues of which it has a copy.
    pub replicas: u64,
    /// The clients that it still has, if it is a draining front and has said.
    pub remaining_clients: Option<u64>,
}

/// A set of queues with one log.
#[derive(Clone, Debug, Serialize)]
pub struct PartitionPlace {
    /// Its id.
    pub id: u32,
    /// How many queues it has.
    pub queues: u64,
    /// The node that serves it, unless it has no leader.
    pub leader: Option<String>,
    /// The nodes that should have a copy, if it is replicated.
    pub replicas: Vec<String>,
    /// Those of them that have not caught up.
    pub behind: Vec<String>,
    /// Those that do not vote yet.
    pub joining: Vec<String>,
    /// Nodes that are giving up their copies.
    pub leaving: Vec<String>,
}

/// A queue that is on its way.
#[derive(Clone, Debug, Serialize)]
pub struct MoveView {
    /// Its vhost.
    pub vhost: String,
    /// Its name.
    pub queue: String,
    /// The nodes that it leaves.
    pub from: Vec<String>,
    /// The nodes that it goes to.
    pub to: Vec<String>,
    /// `starting`, `copying` or `switching`. A move can be cancelled until it is switching.
    pub state: &'static str,
    /// The messages that have been copied.
    pub copied: Option<u64>,
    /// Those, and the ones that have not.
    pub total: Option<u64>,
}

impl Api {
    /// The cluster's nodes and partitions.
    pub async fn topology(&self, caller: &Caller) -> Result<Topology> {
        caller.require(Tag::Monitoring)?;
        let survey = self.survey().await?.unwrap_or_else(|| survey_of_one(&self.view()));
        let mut nodes = Vec::from_iter(survey.definitions.nodes().map(|node| node_place(&survey, node)));
        nodes.sort_by(|this, other| this.name.cmp(&other.name));
        let partitions = survey.definitions.partitions().map(|partition| partition_place(&survey, partition));
        let partitions = partitions.filter(|it| it.queues > 0 || !it.replicas.is_empty()).collect();
        Ok(Topology { nodes, partitions, catalog_leader: survey.leader, rebalancing: survey.rebalancing })
    }

    /// The moves that are under way.
    pub async fn moves(&self, caller: &Caller) -> Result<Vec<MoveView>> {
        caller.require(Tag::Monitoring)?;
        let survey = self.survey().await?.unwrap_or_default();
        let (definitions, copies) = (&survey.definitions, survey.copies());
        let view = |queue: &Queue| {
            let (moving, (copied, total)) = (queue.moving?, copies.get(&queue.id).copied().unzip());
            let [from, to] =
                [moving.from, moving.to].map(|id| Some(names(definitions, definitions.partition(id)?.hosts())));
            let state = if moving.switched.is_some() { "switching" } else { copied.map_or("starting", |_| "copying") };
            let vhost = text(definitions.vhost_name(queue.vhost)?);
            Some(MoveView { vhost, queue: text(&queue.name), from: from?, to: to?, state, copied, total })
        };
        let mut moves = Vec::from_iter(definitions.queues().filter_map(|queue| view(queue)));
        moves.sort_by(|this, other| (&this.vhost, &this.queue).cmp(&(&other.vhost, &other.queue)));
        Ok(moves)
    }
}

/// What a node that is the whole broker would say of itself.
fn survey_of_one(definitions: &Definitions) -> Survey {
    let mut survey = Survey { definitions: definitions.clone(), ..Survey::default() };
    definitions.queues().for_each(|queue| *survey.queue_counts.entry(queue.partition).or_default() += 1);
    survey.leader = definitions.nodes().find(|node| node.live).map(|node| node.name.clone()).unwrap_or_default();
    survey.voters.insert(survey.leader.clone());
    survey
}

fn node_place(survey: &Survey, node: &Node) -> NodePlace {
    NodePlace {
        name: node.name.clone(),
        roles: node.roles.names().chain(survey.voters.contains(&node.name).then_some("catalog")).collect(),
        peer: node.profile.is_peer,
        address: node.profile.address.clone(),
        site: node.profile.site.clone(),
        labels: node.profile.labels.iter().cloned().collect(),
        running: node.live,
        draining: node.draining,
        queues: survey.count_queues(|it| it.node == node.id),
        replicas: survey.count_queues(|it| it.replicas.contains(&node.id)),
        remaining_clients: survey.clients_of(node.id),
    }
}

fn partition_place(survey: &Survey, partition: &Partition) -> PartitionPlace {
    let named = |nodes: &[NodeId]| names(&survey.definitions, nodes.iter().copied());
    let unreplicated = (!partition.is_replicated()).then_some((partition.node, &[][..]));
    let (leader, behind) = unreplicated.or_else(|| survey.leader_of(partition.id)).unzip();
    PartitionPlace {
        id: partition.id.0,
        queues: survey.queue_counts.get(&partition.id).copied().unwrap_or(0),
        leader: named(leader.as_slice()).pop(),
        replicas: named(&partition.replicas),
        behind: named(behind.unwrap_or_default()),
        joining: named(&partition.joining),
        leaving: named(&partition.leaving),
    }
}

/// A node that has been removed is left out.
fn names(definitions: &Definitions, nodes: impl Iterator<Item = NodeId>) -> Vec<String> {
    nodes.filter_map(|id| Some(definitions.node(id)?.name.clone())).collect()
}
