use warren_proto::{FlowId, SessionId};

use super::*;

const A: NodeId = NodeId(1);
const B: NodeId = NodeId(2);
const START: u64 = 1_000_000;

fn queue(id: u64, partition: u32) -> Arc<Queue> {
    Arc::new(Queue { id: QueueId(id), partition: PartitionId(partition), ..Queue::default() })
}

fn change(table: &mut QueueTable, change: Change) {
    table.apply(&Update { changes: vec![change], ..Update::default() });
}

/// Partition 1 is on `A`, partition 2 is on `B`, and queue 7 is in the first.
fn table() -> QueueTable {
    let mut table = QueueTable::default();
    table.start_period(Timestamp(START));
    let partition = |(id, node)| Change::PartitionSet(Arc::new(Partition::single(PartitionId(id), node)));
    let changes = [(1, A), (2, B)].map(partition).to_vec();
    table.apply(&Update { changes, snapshot: Some(warren_catalog::Snapshot::default()), ..Update::default() });
    change(&mut table, Change::QueueAdded(queue(7, 1)));
    table
}

/// Each queue is given by its id and the number of messages that were published to it, and are all still there.
fn census(node: NodeId, (partition, term): (u32, u64), queues: &[(u64, u64)]) -> (NodeId, Census) {
    let report = |&(id, ready)| {
        let traffic = Traffic { published: ready, ..Traffic::default() };
        QueueReport { id: QueueId(id), ready, traffic, ..QueueReport::default() }
    };
    let edition = Some(Edition { run: FlowId { session: SessionId(node.0), serial: term }, number: 1 });
    (node, Census { partition: PartitionId(partition), term, edition, queues: queues.iter().map(report).collect() })
}

fn hear(table: &mut QueueTable, second: u64, answers: Vec<(NodeId, Census)>) {
    let survey = table.survey_of_all(None);
    table.note(&survey, answers, Timestamp(START + 1000 * second));
}

fn ready(table: &QueueTable, id: u64) -> (Freshness, u64) {
    table.get(QueueId(id)).map(|reading| (reading.freshness, reading.report.ready)).unwrap()
}

#[test]
fn counts_outlast_their_server_and_say_so() {
    let mut table = table();
    hear(&mut table, 0, vec![]);
    assert_eq!(ready(&table, 7).0, Freshness::Unknown);
    hear(&mut table, 1, vec![census(A, (1, 0), &[(7, 40)])]);
    assert_eq!(ready(&table, 7), (Freshness::Fresh, 40));
    hear(&mut table, 2, vec![census(A, (1, 0), &[])]);
    assert_eq!(ready(&table, 7), (Freshness::Fresh, 40));
    hear(&mut table, 3, vec![]);
    assert_eq!(ready(&table, 7), (Freshness::Stale(Timestamp(START + 2000)), 40));
    assert_eq!(table.backlog(|_| true).ready, 40);
    change(&mut table, Change::QueueRemoved(queue(7, 1)));
    assert_eq!(table.backlog(|_| true), Backlog::default());
}

#[test]
fn a_moving_queue_counts_once_and_is_asked_for_by_name_at_its_new_place() {
    let mut table = table();
    hear(&mut table, 0, vec![census(A, (1, 0), &[(7, 40)]), census(B, (2, 0), &[(7, 25)])]);
    assert_eq!(table.backlog(|_| true).ready, 40);
    change(&mut table, Change::QueueChanged { before: queue(7, 1), after: queue(7, 2) });
    assert_eq!(table.survey_of_all(Some(B)).wanted[0].ids, [QueueId(7)]);
    hear(&mut table, 1, vec![census(A, (1, 0), &[(7, 40)]), census(B, (2, 0), &[(7, 41)])]);
    assert_eq!((table.backlog(|_| true).ready, table.get(QueueId(7)).unwrap().server), (41, Some(B)));
    assert_eq!(table.survey_of_all(Some(B)).wanted[0].ids, []);
}

#[test]
fn a_deposed_leader_and_a_late_answer_are_not_believed() {
    let mut table = table();
    let early = table.survey_of(&[QueueId(7)]);
    hear(&mut table, 0, vec![census(B, (1, 5), &[(7, 9)]), census(A, (1, 4), &[(7, 3)])]);
    table.note(&early, vec![census(B, (1, 5), &[(7, 8)])], Timestamp(START));
    assert_eq!(ready(&table, 7), (Freshness::Fresh, 9));
}

#[test]
fn a_rate_is_what_has_changed_lately_and_not_what_was_there_at_first() {
    let mut table = table();
    let rate = |table: &QueueTable| table.get(QueueId(7)).unwrap().rates.published;
    hear(&mut table, 1, vec![census(A, (1, 0), &[(7, 5000)])]);
    assert_eq!(rate(&table), 0.0);
    hear(&mut table, 5, vec![census(A, (1, 0), &[(7, 5500)])]);
    table.start_period(Timestamp(START + 5000));
    assert_eq!(rate(&table), 100.0);
    hear(&mut table, 6, vec![census(A, (1, 0), &[(7, 5600)])]);
    assert_eq!((rate(&table), table.busiest(5, |_| true).len()), (100.0, 1));
    table.start_period(Timestamp(START + 10_000));
    hear(&mut table, 13, vec![census(A, (1, 0), &[])]);
    assert_eq!((rate(&table), table.busiest(5, |_| true).len()), (0.0, 0));
}

#[test]
fn a_partition_that_a_snapshot_leaves_out_is_not_waited_for() {
    let mut table = table();
    let changes = vec![Change::PartitionSet(Arc::new(Partition::single(PartitionId(2), B)))];
    table.apply(&Update { changes, snapshot: Some(warren_catalog::Snapshot::default()), ..Update::default() });
    assert_eq!(table.survey_of_all(None).nodes, [B]);
    hear(&mut table, 0, vec![census(B, (2, 0), &[])]);
    assert!(table.is_fresh());
}
