//! The cluster as tables.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use warren_catalog::{Node, Partition, Queue, Survey};
use warren_proto::NodeId;

use super::{Admin, Progress, counted, names, queue_name};
use crate::cli::say;
use crate::{Error, Topology};

/// After this long, `--wait` says what for. A script has no bar to look at.
const PATIENCE: Duration = Duration::from_secs(10);

pub(in crate::cli) async fn show(admin: &mut Admin, wait: bool) -> Result<(), Error> {
    let mut survey = admin.survey().await?;
    if wait {
        let (mut progress, began) = (Progress::new("waiting".into())?, Instant::now());
        // In a busy cluster some replica lags at any moment, so each partition only has to be seen well once.
        let (mut well, mut has_remarked) = (BTreeSet::new(), false);
        loop {
            let waited = began.elapsed();
            survey = admin.look_again().await?;
            let nodes = awaited_nodes(&survey, &admin.topology, waited);
            match nodes.is_empty() {
                true => well.extend(survey.groups().filter(|it| troubles(&survey, it).is_empty()).map(|it| it.id)),
                false => well.clear(),
            }
            let ailing = survey.groups().filter(|group| !well.contains(&group.id)).count() as u64;
            if nodes.is_empty() && ailing == 0 {
                break;
            }
            let left = nodes.len() as u64 + ailing;
            let things: Vec<_> = nodes.into_iter().chain((ailing > 0).then(|| counted(ailing, "partition"))).collect();
            let detail = format!("for {}", things.join(", "));
            progress.show(&survey, left, &[], &detail);
            if waited >= PATIENCE && !std::mem::replace(&mut has_remarked, true) {
                progress.remark(format_args!("still waiting {detail}"));
            }
        }
    }
    let rebalancing = if survey.rebalancing { "A rebalance is under way.".into() } else { String::new() };
    let mut sections = vec![nodes(&survey), partitions(&survey), moves(&survey), rebalancing];
    sections.retain(|section| !section.is_empty());
    say(&sections.join("\n\n"))
}

/// The nodes that are not voting yet, or have said nothing for as long as the command has `waited`. What they said before
/// may be from before a crash.
fn awaited_nodes(survey: &Survey, topology: &Topology, waited: Duration) -> BTreeSet<String> {
    let listed = topology.members.iter().filter(|it| !survey.removed.contains(&it.id())).map(|it| &it.node.name);
    let is_silent = |name: &&String| survey.silences.get(&NodeId::of(name)).is_none_or(|&silence| silence >= waited);
    survey
        .definitions
        .nodes()
        .map(|node| &node.name)
        .chain(listed)
        .filter(is_silent)
        .chain(&survey.learners)
        .cloned()
        .collect()
}

pub(super) fn nodes(survey: &Survey) -> String {
    let row = |node: &Node| {
        let roles = node.roles.names().chain(survey.voters.contains(&node.name).then_some("catalog"));
        let is_leaving = survey.removed.contains(&node.id);
        let states = [
            (if node.live { "up" } else { "DOWN" }, true),
            (if is_leaving { "being removed" } else { "draining" }, node.draining),
            ("catching up with the catalog", survey.learners.contains(&node.name)),
            ("leads the catalog", survey.leader == node.name),
        ];
        [
            node.name.clone(),
            Vec::from_iter(roles).join(","),
            node.profile.address.clone().unwrap_or_default(),
            node.profile.site.clone().unwrap_or_default(),
            node.profile.labels.iter().cloned().collect::<Vec<_>>().join(","),
            survey.count_queues(|it| it.node == node.id).to_string(),
            survey.count_queues(|it| it.replicas.contains(&node.id)).to_string(),
            Vec::from_iter(states.into_iter().filter_map(|(state, holds)| holds.then_some(state))).join(", "),
        ]
    };
    let mut rows: Vec<_> = survey.definitions.nodes().map(|node| row(node)).collect();
    rows.sort();
    table(["NODE", "ROLES", "ADDRESS", "SITE", "LABELS", "QUEUES", "REPLICAS", "STATE"], rows)
}

fn partitions(survey: &Survey) -> String {
    let definitions = &survey.definitions;
    let count = |partition: &Partition| survey.queue_counts.get(&partition.id).copied().unwrap_or(0);
    let row = |partition: &Partition| {
        let leader = match partition.is_replicated() {
            true => survey.leader_of(partition.id).map(|(leader, _)| leader),
            false => Some(partition.node),
        };
        let mut state = troubles(survey, partition);
        if partition.replicas.len() < partition.candidates.replicas.into() {
            state.push(format!("wants {} replicas", partition.candidates.replicas));
        }
        if state.is_empty() && leader != Some(partition.node) {
            state.push(format!("should be led by {}", names(definitions, [partition.node])));
        }
        let state = if state.is_empty() { "ok".into() } else { state.join("; ") };
        let replicas = names(definitions, partition.replicas.iter().copied()).replace(", ", ",");
        [partition.id.to_string(), count(partition).to_string(), names(definitions, leader), replicas, state]
    };
    let shown = definitions.partitions().filter(|partition| partition.is_group() || count(partition) > 0);
    table(["PARTITION", "QUEUES", "LEADER", "REPLICAS", "STATE"], shown.map(|partition| row(partition)).collect())
}

/// What keeps a partition from being as safe as its nodes allow.
fn troubles(survey: &Survey, partition: &Partition) -> Vec<String> {
    let definitions = &survey.definitions;
    let leader = survey.leader_of(partition.id);
    let down: Vec<_> = partition.hosts().filter(|&id| definitions.node(id).is_some_and(|node| !node.live)).collect();
    let behind = leader.map_or(&[][..], |(_, behind)| behind);
    let lists =
        [("down", &*down), ("behind", behind), ("joining", &partition.joining), ("leaving", &partition.leaving)];
    let lists = lists.into_iter().filter(|(_, nodes)| !nodes.is_empty());
    let leaderless = (partition.is_replicated() && leader.is_none()).then(|| "no leader".into());
    leaderless
        .into_iter()
        .chain(lists.map(|(what, nodes)| format!("{what}: {}", names(definitions, nodes.iter().copied()))))
        .collect()
}

fn moves(survey: &Survey) -> String {
    let (definitions, copies) = (&survey.definitions, survey.copies());
    let row = |queue: &Queue| {
        let moving = queue.moving?;
        let state = match copies.get(&queue.id) {
            _ if moving.switched.is_some() => "switching".into(),
            Some((copied, total)) => format!("{copied} of {total} messages copied"),
            None => "starting".into(),
        };
        let hosts = |id| Some(names(definitions, definitions.partition(id)?.hosts()));
        Some([queue_name(definitions, queue), hosts(moving.from)?, hosts(moving.to)?, state])
    };
    let mut rows: Vec<_> = definitions.queues().filter_map(|queue| row(queue)).collect();
    rows.sort();
    table(["MOVING", "FROM", "TO", "STATE"], rows)
}

/// Nothing, if there are no rows.
fn table<const COLUMNS: usize>(headings: [&str; COLUMNS], rows: Vec<[String; COLUMNS]>) -> String {
    if rows.is_empty() { String::new() } else { warren_ctl::table(&headings, rows) }
}
