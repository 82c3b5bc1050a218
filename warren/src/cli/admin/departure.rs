//! Draining a node, and removing it.

use std::sync::Arc;

use warren_catalog::{Order, Partition, Queue, Survey};
use warren_proto::NodeId;

use super::{Admin, Progress, counted, find_node, queue_name};
use crate::Error;
use crate::cli::say;

/// What is still on its way off a node.
struct Remainder<'a> {
    moving: Vec<&'a Arc<Queue>>,
    /// Unreplicated queues that have not begun to move.
    staying: u64,
    /// Partitions of which it is still a member, or still the leader, though it should not be.
    partitions: u64,
    /// `None` until a running front has said.
    clients: Option<u64>,
}

impl<'a> Remainder<'a> {
    fn of(node: NodeId, survey: &'a Survey) -> Self {
        let is_own = |partition: &Partition| !partition.is_replicated() && partition.node == node;
        let source = |queue: &Queue| survey.definitions.partition(queue.moving?.from);
        let is_owed = |it: &&Partition| {
            it.leaving.contains(&node)
                || it.node != node && survey.leader_of(it.id).is_some_and(|(leader, _)| leader == node)
        };
        let is_down = |id: &NodeId| survey.definitions.node(*id).is_some_and(|node| !node.live);
        // Of several nodes that are lost, the first is forgotten without waiting for the others, which come next.
        let can_settle = |it: &&Partition| survey.definitions.node(node).is_some() || !it.replicas.iter().any(is_down);
        let has_clients = survey.definitions.node(node).is_some_and(|node| node.live && node.roles.front);
        Self {
            moving: survey.definitions.queues().filter(|queue| source(queue).is_some_and(|it| is_own(it))).collect(),
            staying: survey.count_queues(is_own),
            partitions: survey.groups().filter(is_owed).filter(can_settle).count() as u64,
            clients: if has_clients { survey.clients_of(node) } else { Some(0) },
        }
    }
}

/// Watches until nothing more can leave the node.
async fn watch(admin: &mut Admin, name: &str, mut survey: Survey, doing: &str) -> Result<Survey, Error> {
    let (node, mut progress) = (NodeId::of(name), Progress::new(format!("{doing} {name}"))?);
    loop {
        if survey.definitions.node(node).is_some_and(|node| !node.draining) {
            return Err(Error(format!("{doing} {name} has been undone")));
        }
        let Remainder { moving, staying, partitions, clients } = Remainder::of(node, &survey);
        // Other moves may be using up the catalog's allowance.
        let may_start = staying > 0 && survey.definitions.queues().next().is_some();
        if moving.is_empty() && !may_start && partitions == 0 && clients == Some(0) {
            if staying == 0 {
                return Ok(survey);
            }
            let why = match find_node(&survey, name)?.live {
                true => "no other node is up, not draining, and allowed by the placement rules",
                false => "it is down",
            };
            return Err(Error(format!(
                "{} cannot leave {name} yet, because {why}; it goes on draining",
                counted(staying, "queue")
            )));
        }
        let (queues, clients) = (staying + moving.len() as u64, clients.unwrap_or(0));
        let parts = [counted(queues, "queue"), counted(partitions, "partition"), counted(clients, "client")];
        progress.show(&survey, queues + partitions + clients, &moving, &format!("{} to go", parts.join(", ")));
        survey = admin.look_again().await?;
    }
}

fn kept_replicas(survey: &Survey, node: NodeId) -> u64 {
    survey.groups().filter(|group| group.replicas.contains(&node)).count() as u64
}

async fn empty(admin: &mut Admin, name: &str) -> Result<Survey, Error> {
    let node = find_node(&admin.survey().await?, name)?.id;
    let survey = admin.order(Order::Drain(node), &format!("drain {name}")).await?;
    watch(admin, name, survey, "draining").await
}

pub(in crate::cli) async fn drain(admin: &mut Admin, name: &str) -> Result<(), Error> {
    match kept_replicas(&empty(admin, name).await?, NodeId::of(name)) {
        0 => say(&format!("{name} is drained")),
        kept => say(&format!("{name} is drained, but for {} that no other node can take", counted(kept, "replica"))),
    }
}

pub(in crate::cli) async fn restore(admin: &mut Admin, name: &str) -> Result<(), Error> {
    let (node, survey) = (NodeId::of(name), admin.survey().await?);
    if !survey.removed.contains(&node) {
        find_node(&survey, name)?;
    }
    match admin.order(Order::Restore(node), &format!("restore {name}")).await?.definitions.node(node) {
        Some(_) => say(&format!("{name} is back in service; `warren cluster rebalance` gives it its share of queues")),
        None => say(&format!("{name} may join again, with an empty data folder")),
    }
}

pub(in crate::cli) async fn remove(admin: &mut Admin, name: &str, yes: bool) -> Result<(), Error> {
    let (node, survey) = (NodeId::of(name), admin.survey_queues().await?);
    let is_gone = survey.removed.contains(&node) && survey.definitions.node(node).is_none();
    let order = if !is_gone && find_node(&survey, name)?.live {
        empty(admin, name).await?;
        Order::Remove(node)
    } else {
        accept_loss(&survey, name, yes)?;
        Order::Abandon(node)
    };
    let survey = admin.order(order, &format!("remove {name}")).await?;
    let mut survey = watch(admin, name, survey, "removing").await?;
    while survey.definitions.node(node).is_some() || survey.voters.contains(name) {
        if !survey.removed.contains(&node) {
            return Err(Error(format!("removing {name} has been undone")));
        }
        if kept_replicas(&survey, node) > 0 && survey.definitions.node(node).is_some() {
            return Err(Error(format!(
                "{name} has the only replica of a partition, and stays until another node can take it"
            )));
        }
        survey = admin.look_again().await?;
    }
    say(&format!("{name} has been removed; take it out of the topology"))
}

/// Lists the queues that would go with a node that is down.
fn accept_loss(survey: &Survey, name: &str, yes: bool) -> Result<(), Error> {
    let (node, definitions) = (NodeId::of(name), &survey.definitions);
    let is_lost = |it: &Arc<Partition>| {
        it.founder.is_none() && it.holders().all(|id| id == node || definitions.node(id).is_none())
    };
    let lost = definitions.queues().filter(|queue| definitions.partition(queue.partition).is_some_and(is_lost));
    let mut lost: Vec<_> =
        lost.map(|queue| format!("lost with its messages and bindings: {}", queue_name(definitions, queue))).collect();
    let halfway = |queue: &&Arc<Queue>| {
        queue
            .moving
            .filter(|it| it.switched.is_some())
            .and_then(|it| definitions.partition(it.from))
            .is_some_and(is_lost)
    };
    lost.extend(definitions.queues().filter(halfway).map(|it| {
        format!("loses all its messages, unless its move has just finished: {}", queue_name(definitions, it))
    }));
    lost.sort();
    lost.iter().try_for_each(|line| say(line))?;
    if lost.is_empty() || yes {
        return Ok(());
    }
    Err(Error(format!(
        "{name} is down, so nothing was changed; start it, or add --yes to give up what is listed above"
    )))
}
