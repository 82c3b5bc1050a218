//! Moving queues, by name or to even the load out.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use warren_catalog::{MAX_MOVES, Order, Partition, Queue, Survey};
use warren_proto::{NodeId, PartitionId, QueueId};

use super::{Admin, Progress, counted, find_node, names, queue_name};
use crate::Error;
use crate::cli::say;

#[derive(clap::Args)]
#[group(skip)]
pub(in crate::cli) struct Move {
    /// The queues to move
    #[arg(value_name = "QUEUE", required_unless_present = "all")]
    queues: Vec<String>,
    /// Every queue of the vhost
    #[arg(long, conflicts_with = "queues")]
    all: bool,
    /// The vhost of the queues
    #[arg(long, default_value = "/")]
    vhost: String,
    /// The node to hold them, or one for each replica with the leader first [default: where the topology says]
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    to: Vec<String>,
    /// Change how many replicas they have
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..))]
    replicas: Option<u8>,
    /// Give their moves up, and leave them where they were
    #[arg(long, conflicts_with_all = ["to", "replicas"])]
    cancel: bool,
}

impl Move {
    pub(in crate::cli) async fn run(self, admin: &mut Admin) -> Result<(), Error> {
        let mut survey = admin.survey_queues().await?;
        let queues = self.select(&survey)?;
        if self.cancel {
            return cancel(admin, &survey, &queues).await;
        }
        let to = self.to.iter().map(|name| Ok(find_node(&survey, name)?.id)).collect::<Result<Vec<_>, Error>>()?;
        let order = |queue: &Arc<Queue>| Ok((queue.clone(), self.order_for(queue, &to, &survey, admin)?));
        let mut waiting = queues.iter().map(order).collect::<Result<VecDeque<_>, Error>>()?;

        let (mut progress, mut goals) = (Progress::new("moving".into())?, BTreeMap::new());
        survey = admin.survey().await?;
        loop {
            // A move that is under way ends first. If it was this one, the order then changes nothing.
            while survey.definitions.queues().count() < MAX_MOVES
                && let Some((queue, order)) =
                    waiting.pop_front_if(|(it, _)| survey.definitions.queue_by_id(it.id).is_none())
            {
                let doing = format!("move {}", queue_name(&survey.definitions, &queue));
                survey = admin.order(order, &doing).await?;
                goals.extend(survey.definitions.queue_by_id(queue.id).and_then(|it| Some((it.id, it.moving?.to))));
            }
            let is_next = |queue: &Queue| waiting.front().is_some_and(|(next, _)| next.id == queue.id);
            let moving: Vec<_> =
                survey.definitions.queues().filter(|it| goals.contains_key(&it.id) || is_next(it)).collect();
            let left = (waiting.len() + moving.iter().filter(|queue| !is_next(queue)).count()) as u64;
            if left == 0 {
                drop(progress);
                return report(&admin.survey_queues().await?, &queues, &goals);
            }
            progress.show(&survey, left, &moving, &format!("{} to go", counted(left, "queue")));
            survey = admin.look_again().await?;
        }
    }

    fn select(&self, survey: &Survey) -> Result<Vec<Arc<Queue>>, Error> {
        let vhost = survey.definitions.vhost(self.vhost.as_bytes());
        let vhost = vhost.ok_or_else(|| Error(format!("there is no vhost {:?}", self.vhost)))?.id;
        let find = |name: &String| {
            let queue = survey.definitions.queue(vhost, name.as_bytes()).cloned();
            queue.ok_or_else(|| Error(format!("there is no queue {name:?} in vhost {:?}", self.vhost)))
        };
        let mut queues = self.queues.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        // Exclusive queues come and go, and would not be there when their turn came.
        queues.extend(
            survey.definitions.queues().filter(|it| self.all && it.vhost == vhost && it.owner.is_none()).cloned(),
        );
        queues.sort_by_key(|queue| queue.id);
        queues.dedup_by_key(|queue| queue.id);
        Ok(queues)
    }

    fn order_for(&self, queue: &Queue, to: &[NodeId], survey: &Survey, admin: &Admin) -> Result<Order, Error> {
        let rule = admin.topology.placement.candidates(self.vhost.as_bytes(), &queue.name).clone();
        Order::to_move(&survey.definitions, queue, rule, to, self.replicas).map_err(|replicas| {
            let (queue, wanted) = (queue_name(&survey.definitions, queue), counted(replicas.into(), "replica"));
            Error(format!("{queue} is to have {wanted}: give --to as many nodes, or change that with --replicas"))
        })
    }
}

async fn cancel(admin: &mut Admin, survey: &Survey, queues: &[Arc<Queue>]) -> Result<(), Error> {
    let moving: Vec<_> = queues.iter().filter(|queue| queue.moving.is_some()).collect();
    for queue in &moving {
        let doing = format!("leave {} where it was", queue_name(&survey.definitions, queue));
        admin.order(Order::CancelMove(queue.id), &doing).await?;
    }
    say(&format!("cancelled {}", counted(moving.len() as u64, "move")))
}

/// Says where each queue has ended up.
fn report(survey: &Survey, queues: &[Arc<Queue>], goals: &BTreeMap<QueueId, PartitionId>) -> Result<(), Error> {
    let (definitions, mut failures) = (&survey.definitions, 0);
    for queue in queues {
        let now = definitions.queue_by_id(queue.id).and_then(|queue| definitions.partition(queue.partition));
        let has_failed = now.is_none_or(|now| goals.get(&queue.id).is_some_and(|&goal| goal != now.id));
        failures += u64::from(has_failed);
        let place = now.map_or("has been deleted".into(), |now| format!("is on {}", names(definitions, now.hosts())));
        say(&format!("{} {place}", queue_name(definitions, queue)))?;
    }
    match failures {
        0 => Ok(()),
        _ => Err(Error(format!("{} ended early, by a cancellation or a deletion", counted(failures, "move")))),
    }
}

pub(in crate::cli) async fn rebalance(admin: &mut Admin, stop: bool) -> Result<(), Error> {
    if stop {
        admin.order(Order::StopRebalancing, "stop the rebalance").await?;
        return say("no more moves are started; those under way go on");
    }
    let mut survey = admin.order(Order::Rebalance, "rebalance").await?;
    let mut progress = Progress::new("rebalancing".into())?;
    loop {
        let is_live = |node| survey.definitions.node(node).is_some_and(|node| node.live);
        let is_misled =
            |it: &&Partition| is_live(it.node) && survey.leader_of(it.id).is_some_and(|(leader, _)| leader != it.node);
        let leaders = survey.groups().filter(is_misled).count() as u64;
        if !survey.rebalancing && leaders == 0 {
            break;
        }
        let moving: Vec<_> = survey.definitions.queues().collect();
        let queues = moving.len() as u64 + surplus(&survey, false) + surplus(&survey, true);
        let detail = format!("about {} and {} to go", counted(queues, "queue"), counted(leaders, "leader"));
        progress.show(&survey, queues + leaders, &moving, &detail);
        survey = admin.look_again().await?;
    }
    drop(progress);
    say(&super::status::nodes(&survey))
}

/// How many queues are on nodes that have more than their share.
fn surplus(survey: &Survey, replicated: bool) -> u64 {
    let nodes = survey.definitions.nodes().filter(|node| node.takes_queues() && node.live && !node.draining);
    let load = |node| survey.count_queues(|it| it.node == node && it.is_replicated() == replicated);
    let loads: Vec<_> = nodes.map(|node| load(node.id)).collect();
    let share = loads.iter().sum::<u64>().div_ceil(loads.len().max(1) as u64);
    loads.iter().map(|load| load.saturating_sub(share)).sum()
}
