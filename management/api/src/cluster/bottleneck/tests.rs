use std::sync::Arc;
use std::time::Duration;

use warren_catalog::Node;
use warren_observe::{Crossings, LinkReport, PartitionReport, ShardReport, StageCounts};
use warren_proto::NodeId;

use super::*;

const MS: u64 = 1_000_000;

/// A node that has run for a second since it was idle, and has then said what `change` makes it say.
fn node(name: &str, change: impl FnOnce(&mut NodeReport)) -> NodeReading {
    let earlier = NodeReport {
        uptime: Duration::from_secs(60),
        shards: vec![ShardReport::default(); 2],
        ..NodeReport::default()
    };
    let mut later = NodeReport { uptime: Duration::from_secs(61), ..earlier.clone() };
    change(&mut later);
    NodeReading {
        node: Arc::new(Node { id: NodeId::of(name), name: name.into(), ..Node::default() }),
        is_silent: false,
        rates: Some(NodeRates::between(Some(&earlier), &later)),
        report: Some(Arc::new(later)),
        heard_at: None,
    }
}

fn busy(awake_ms: u64, stages: &[(Stage, u64)]) -> impl FnOnce(&mut NodeReport) {
    move |report| {
        report.shards[1].awake = Duration::from_millis(awake_ms);
        report.process.cpu = report.shards[1].awake;
        stages.iter().for_each(|&(stage, ms)| report.shards[1].busy_ns[stage as usize] = ms * MS);
    }
}

fn writing(busy_ms: u64) -> impl FnOnce(&mut NodeReport) {
    let disk = StageCounts { busy_ns: busy_ms * MS, batches: 100, ..StageCounts::default() };
    move |report| report.partitions.push(PartitionReport { disk, ..PartitionReport::default() })
}

fn stalled_to(peer: &str, stalled_ms: u64) -> impl FnOnce(&mut NodeReport) {
    let outbound = StageCounts { stalled_ns: stalled_ms * MS, ..StageCounts::default() };
    move |report| report.links.push(LinkReport { peer: NodeId::of(peer), outbound, ..LinkReport::default() })
}

fn behind(behind: u64) -> impl FnOnce(&mut NodeReport) {
    let backlog = Backlog { behind, unacked: 1, ..Backlog::default() };
    move |report| report.partitions.push(PartitionReport { backlog, ..PartitionReport::default() })
}

fn verdict(nodes: &[NodeReading]) -> String {
    find_bottleneck(nodes).map_or("none".into(), |it| format!("{} {}: {}", it.node, it.stage, it.reason))
}

#[test]
fn a_cluster_with_room_everywhere_has_none() {
    let nodes =
        [node("a", busy(700, &[(Stage::Decode, 600)])), node("b", writing(300)), node("c", stalled_to("b", 100))];
    assert_eq!(verdict(&nodes), "none");
    assert_eq!(verdict(&[]), "none");
}

#[test]
fn the_busiest_shard_blames_the_stage_that_takes_most_of_it() {
    let nodes = [
        node("front", busy(880, &[(Stage::Decode, 800)])),
        node("router", busy(990, &[(Stage::Link, 300), (Stage::Route, 650), (Stage::Login, 900)])),
    ];
    assert_eq!(verdict(&nodes), "router route: shard 1 is busy 99% of the time, and spends 65% in this stage");
}

#[test]
fn a_shard_that_is_busy_for_want_of_a_core_says_so() {
    let starved = node("a", |report| {
        busy(950, &[(Stage::Queue, 900)])(report);
        report.process.cpu = Duration::from_millis(200);
    });
    assert_eq!(
        verdict(&[starved]),
        "a queue: shard 1 is busy 95% of the time, and the whole node gets only 20% of a core"
    );
}

#[test]
fn a_full_link_is_blamed_only_if_its_far_end_could_take_more() {
    let front = || node("front", stalled_to("store", 900));
    assert_eq!(
        verdict(&[front(), node("store", |_| {})]),
        "front link: the link to store is full 90% of the time, at 0.0 MB/s"
    );
    assert!(verdict(&[front(), node("store", busy(1000, &[(Stage::Queue, 900)]))]).starts_with("store queue"));
}

#[test]
fn full_windows_with_slow_verdicts_blame_the_link_if_nothing_else_is_at_its_limit() {
    let front = |depth| {
        node("front", |report| {
            let decode = StageCounts { depth, bound: 100, waits: 1, waited_ns: 800 * MS, ..StageCounts::default() };
            report.stages.insert(Stage::Decode, decode);
            let crossed = Crossings { routed_sent: 5000, bytes_sent: 5_000_000, ..Default::default() };
            report.links.push(LinkReport { peer: NodeId::of("store"), crossed, ..LinkReport::default() });
        })
    };
    assert_eq!(
        verdict(&[front(100), node("store", writing(100))]),
        "front link: publishers wait 800ms on full windows, and the link to store takes 5.0 MB/s"
    );
    assert!(verdict(&[front(100), node("store", writing(900))]).starts_with("store disk"));
    assert_eq!(verdict(&[front(10), node("store", writing(100))]), "none");
}

#[test]
fn a_writer_that_seldom_rests_is_blamed_and_a_full_disk_above_all() {
    assert_eq!(
        verdict(&[node("a", writing(700)), node("b", writing(950))]),
        "b disk: the log of partition 0 is written 95% of the time, 9.5ms a round"
    );
    let nodes = [node("a", busy(1000, &[(Stage::Queue, 900)])), node("b", |report| report.alarms.disk = true)];
    assert_eq!(verdict(&nodes), "b disk: its disk is full, so publishers wait");
}

#[test]
fn a_backlog_before_consumers_blames_the_front_that_cannot_write_to_them() {
    let front = |name, depth| {
        node(name, |report| {
            report.totals.consumers = 1;
            report.stages.insert(Stage::Deliver, StageCounts { depth, ..StageCounts::default() });
        })
    };
    assert_eq!(
        verdict(&[front("a", 0), front("b", 500_000), node("store", behind(9000))]),
        "b deliver: 9,000 messages wait for consumers that do not read their sockets fast enough"
    );
    assert!(verdict(&[front("a", 0), node("store", behind(9000))]).ends_with("are at their prefetch limit"));
    assert_eq!(verdict(&[front("a", 0), node("store", behind(5))]), "none");
}

#[test]
fn a_silent_node_is_not_judged_by_its_last_report() {
    let silent = NodeReading { is_silent: true, rates: None, ..node("a", |report| report.alarms.disk = true) };
    assert_eq!(verdict(&[silent]), "none");
}
