//! Names what limits a cluster, from two reports of each node.
//!
//! Pressure travels upstream, so a full stage says little: the stage to blame is the one that is itself at its limit.
//! Causes are tried from those that stop everything to those that only let a backlog grow.

use std::time::Duration;

use warren_observe::{Backlog, NodeRates, NodeReading, NodeReport, Stage};
use warren_proto::NodeId;
use warren_show::text::count;

/// The share of the time from which a shard counts as saturated.
const SATURATED_SHARD: f64 = 0.85;

/// The same for a log's writer. It is lower, since publishers that wait for confirms leave it idle between rounds.
const SATURATED_DISK: f64 = 0.6;

/// The share of the time that a link's socket must have been full for.
const STALLED_LINK: f64 = 0.5;

/// The share of its bound from which a stage counts as full.
const FULL: f64 = 0.5;

/// A verdict that takes this long has waited somewhere.
const SLOW_VERDICT: Duration = Duration::from_millis(100);

/// Fewer messages than this that wait for busy consumers are no backlog.
const MIN_BEHIND: u64 = 100;

/// The stage that limits a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bottleneck {
    /// The name of its node.
    pub node: String,
    /// The stage.
    pub stage: Stage,
    /// The evidence, as a clause in lower case.
    pub reason: String,
}

/// A node that has answered.
struct Seen<'a> {
    name: &'a str,
    report: &'a NodeReport,
    rates: &'a NodeRates,
}

/// A stage that is at its limit, and how badly, to compare with others of the same cause.
type Suspect = (f64, Stage, String);

/// The bottleneck, or `None` if every stage has room to spare. Silent nodes are left out.
pub fn find_bottleneck(nodes: &[NodeReading]) -> Option<Bottleneck> {
    fn see(it: &NodeReading) -> Option<Seen<'_>> {
        Some(Seen { name: &it.node.name, report: it.report.as_deref()?, rates: it.rates.as_ref()? })
    }
    let seen: Vec<_> = nodes.iter().filter_map(see).collect();
    let worst = |cause: &dyn Fn(&Seen<'_>) -> Option<Suspect>| {
        let suspects = seen.iter().filter_map(|node| Some((node.name, cause(node)?)));
        let (node, (_, stage, reason)) = suspects.max_by(|(_, a), (_, b)| a.0.total_cmp(&b.0))?;
        Some(Bottleneck { node: node.into(), stage, reason })
    };
    let backlog: Backlog = seen.iter().map(|node| node.report.backlog()).sum();
    let is_growing = seen.iter().map(|node| node.rates.falling_behind).sum::<f64>() >= 0.0;
    worst(&alarm)
        .or_else(|| worst(&full_door))
        .or_else(|| worst(&saturated_shard))
        .or_else(|| worst(&|node| stalled_link(node, nodes)))
        .or_else(|| worst(&saturated_disk))
        .or_else(|| worst(&|node| clogged_link(node, nodes)))
        .or_else(|| {
            (backlog.behind >= MIN_BEHIND && is_growing).then(|| worst(&|node| slow_consumers(node, backlog)))?
        })
}

fn percent(share: f64) -> f64 {
    (share * 100.0).round().min(100.0)
}

fn alarm(node: &Seen<'_>) -> Option<Suspect> {
    let alarms = node.report.alarms;
    let causes = [
        (alarms.disk, Stage::Disk, "its disk is full, so publishers wait"),
        (alarms.memory, Stage::Queue, "its memory is used up and its disk has no room, so publishers wait"),
        (alarms.descriptors, Stage::Accept, "it has run out of file descriptors, so new clients wait"),
    ];
    causes.into_iter().find(|(is_on, ..)| *is_on).map(|(_, stage, reason)| (1.0, stage, reason.into()))
}

fn full_door(node: &Seen<'_>) -> Option<Suspect> {
    [(Stage::Login, "logins wait to be checked"), (Stage::Accept, "connections wait for a shard")].into_iter().find_map(
        |(stage, what)| {
            let rates = node.rates.stage(stage);
            let fullness = rates.depth as f64 / rates.bound as f64;
            (rates.bound > 0 && fullness >= FULL).then(|| (fullness, stage, format!("{} {what}", count(rates.depth))))
        },
    )
}

fn saturated_shard(node: &Seen<'_>) -> Option<Suspect> {
    let (index, shard) = node.rates.shards.iter().enumerate().max_by(|(_, a), (_, b)| a.busy.total_cmp(&b.busy))?;
    let stages = Stage::ALL.into_iter().zip(shard.stages).filter(|(stage, _)| stage.is_confined());
    let (stage, share) = stages.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let (busy, share) = (percent(shard.busy), percent(share));
    let reason = || match node.rates.cpu {
        // A thread that waits for a core is awake too.
        cpu if cpu < shard.busy / 2.0 => {
            format!(
                "shard {index} is busy {busy}% of the time, and the whole node gets only {}% of a core",
                percent(cpu)
            )
        }
        _ => format!("shard {index} is busy {busy}% of the time, and spends {share}% in this stage"),
    };
    (shard.busy >= SATURATED_SHARD).then(|| (shard.busy, stage, reason()))
}

fn name_of(peer: NodeId, nodes: &[NodeReading]) -> String {
    nodes.iter().find(|it| it.node.id == peer).map_or_else(|| peer.to_string(), |it| it.node.name.clone())
}

/// A whole window may fit in a socket's buffer, which is then never full. So if publishers wait on full windows, and
/// no shard or disk is at its limit, their batches are on the way.
fn clogged_link(node: &Seen<'_>, nodes: &[NodeReading]) -> Option<Suspect> {
    let decode = node.rates.stage(Stage::Decode);
    let is_held_back =
        decode.bound > 0 && decode.depth as f64 >= FULL * decode.bound as f64 && decode.wait >= SLOW_VERDICT;
    let used = node.rates.links.iter().filter(|(_, link)| link.crossed.published_sent + link.crossed.routed_sent > 0.0);
    let (peer, link) = used.max_by(|(_, a), (_, b)| a.crossed.bytes_sent.total_cmp(&b.crossed.bytes_sent))?;
    let (peer, wait, megabytes) = (name_of(*peer, nodes), decode.wait, link.crossed.bytes_sent / 1e6);
    let reason =
        || format!("publishers wait {wait:.0?} on full windows, and the link to {peer} takes {megabytes:.1} MB/s");
    is_held_back.then(|| (wait.as_secs_f64(), Stage::Link, reason()))
}

fn stalled_link(node: &Seen<'_>, nodes: &[NodeReading]) -> Option<Suspect> {
    let links = node.rates.links.iter();
    let (peer, link) = links.max_by(|(_, a), (_, b)| a.outbound.stalled.total_cmp(&b.outbound.stalled))?;
    let peer = name_of(*peer, nodes);
    let (stalled, megabytes) = (link.outbound.stalled, link.crossed.bytes_sent / 1e6);
    let reason = || format!("the link to {peer} is full {}% of the time, at {megabytes:.1} MB/s", percent(stalled));
    (stalled >= STALLED_LINK).then(|| (stalled, Stage::Link, reason()))
}

fn saturated_disk(node: &Seen<'_>) -> Option<Suspect> {
    let (partition, disk) = node.rates.disks.iter().max_by(|(_, a), (_, b)| a.busy.total_cmp(&b.busy))?;
    let (busy, round) = (percent(disk.busy), disk.service);
    let reason = || format!("the log of partition {partition} is written {busy}% of the time, {round:.1?} a round");
    (disk.busy >= SATURATED_DISK).then(|| (disk.busy, Stage::Disk, reason()))
}

/// Of the fronts with consumers, the one with most output that its clients have not read is the likeliest.
fn slow_consumers(node: &Seen<'_>, Backlog { behind, unacked, .. }: Backlog) -> Option<Suspect> {
    let unsent = node.rates.stage(Stage::Deliver).depth;
    let why = match (unsent, unacked) {
        (0, 0) => "are sent them more slowly than they come",
        (0, _) => "are at their prefetch limit",
        _ => "do not read their sockets fast enough",
    };
    let reason = || format!("{} messages wait for consumers that {why}", count(behind));
    let consumers = node.report.totals.consumers;
    (consumers > 0).then(|| ((unsent + consumers) as f64, Stage::Deliver, reason()))
}

#[cfg(test)]
mod tests;
