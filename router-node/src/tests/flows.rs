use std::time::Duration;

use warren_catalog::Snapshot;
use warren_proto::flow::FLOW_IDLE_LIMIT;
use warren_proto::parcel::Share;
use warren_proto::{BatchSeq, Epoch};

use super::*;
use crate::{MAX_CATALOG_WAIT, MAX_WAITING_BYTES};

/// A rig with queue `a` in partition 0 and queue `b` in partition 1.
fn two_partitions() -> Rig {
    let mut rig = Rig::new();
    rig.queue_in(0, "a");
    rig.queue_in(1, "b");
    rig
}

/// Each part's batch and predecessor.
fn links(sent: &[(Address, Parcel)]) -> Vec<(u64, Option<u64>)> {
    parts(sent).iter().map(|part| (part.stamp.batch.0, part.stamp.after.map(|BatchSeq(after)| after))).collect()
}

impl Rig {
    fn pass(&mut self, time: Duration) -> Vec<(Address, Parcel)> {
        let end = self.now + time;
        while let Some(due) = self.router.next_tick().filter(|&due| due <= end) {
            self.router.handle_tick(due, &mut self.wires);
        }
        self.now = end;
        self.pump()
    }
}

#[test]
fn each_partition_has_its_own_chain_in_each_epoch() {
    let mut rig = two_partitions();
    let chains = [(1, None), (2, None), (3, Some(1)), (4, Some(2))];
    assert_eq!(links(&["a", "b", "a", "b"].map(|queue| rig.to(queue)).concat()), chains);
    assert_eq!(links(&rig.resend()), chains);
}

#[test]
fn a_gap_fails_the_epoch_once_and_a_stale_batch_is_dropped() {
    let mut rig = two_partitions();
    rig.flow.push(batch(&[message("", "a")]), rig.index, ());
    let delayed = rig.flow.poll_send().unwrap();
    assert_eq!([rig.to("a"), rig.to("a")].concat(), rig.epoch_failed());
    assert_eq!(links(&rig.resend()), [(1, None), (2, Some(1)), (3, Some(2))]);
    rig.router.handle_parcel(SOURCE, Parcel::Publish(delayed), rig.now, &mut rig.wires);
    assert_eq!(rig.pump(), []);
}

#[test]
fn nothing_more_of_an_epoch_is_sent_after_a_link_breaks_under_it() {
    let mut rig = two_partitions();
    rig.wires.faults.push((QUEUE_NODES[0], SendError::Unreachable));
    assert_eq!(rig.to("a"), rig.epoch_failed());
    rig.wires.faults.clear();
    assert_eq!([rig.to("a"), rig.to("b")].concat(), []);
    assert_eq!(links(&rig.resend()), [(1, None), (2, Some(1)), (3, None)]);
}

#[test]
fn a_partition_whose_link_was_full_gets_no_more_of_that_epoch_and_the_others_go_on() {
    let mut rig = two_partitions();
    rig.wires.faults.push((QUEUE_NODES[0], SendError::Full));
    assert_eq!(deferrals(&rig.to("a"))[0].share, Share::WHOLE);
    rig.wires.faults.clear();
    let sent = [rig.to("a"), rig.to("b")].concat();
    assert_eq!((deferrals(&sent).len(), links(&sent)), (1, vec![(3, None)]));
    assert_eq!(links(&rig.resend()), [(1, None), (2, Some(1)), (3, None)]);
}

#[test]
fn losing_a_queue_node_fails_only_the_flows_that_used_it() {
    let mut rig = two_partitions();
    rig.to("a");
    assert_eq!(rig.lose(QUEUE_NODES[1]), []);
    assert_eq!(rig.lose(QUEUE_NODES[0]), rig.epoch_failed());
}

#[test]
fn only_the_messages_for_a_lost_node_wait_and_they_are_asked_for_when_it_returns() {
    let mut rig = two_partitions();
    rig.lose(QUEUE_NODES[1]);
    let sent = rig.send(&[message("", "b"), message("", "a"), message("", "b")]);
    let deferred = deferrals(&sent)[0];
    assert_eq!((rig.names(&sent).as_str(), &deferred.positions[..]), ("a", &[0..1, 2..3][..]));
    assert_eq!(deferred.share.0 + parts(&sent)[0].share.0, Share::WHOLE.0);

    rig.wires.faults.clear();
    rig.router.handle_up(QUEUE_NODES[1], &mut rig.wires);
    assert_eq!(rig.to("b"), rig.epoch_failed());
}

#[test]
fn a_replicated_partitions_messages_follow_its_leader() {
    let (mut rig, id) = (Rig::new(), PartitionId(2));
    let replicas = QUEUE_NODES.map(|node| Address { node, port: Port::Partition(id) });
    rig.update(vec![Change::PartitionSet(
        Partition { id, replicas: QUEUE_NODES.into(), ..Partition::default() }.into(),
    )]);
    rig.queue_in(2, "r");
    assert_eq!(rig.pump(), [replicas[1], replicas[0]].map(|to| (to, Parcel::WhoLeads)));
    assert_eq!(deferrals(&rig.to("r")).len(), 1);
    for (term, leader) in (1..).zip(replicas) {
        assert_eq!(rig.give(leader, Parcel::Leading { term, serving: true }), rig.epoch_failed());
        assert_eq!(nodes(&rig.resend()), [leader.node.0]);
    }
}

#[test]
fn a_queue_that_has_moved_is_found_where_it_was_as_of_each_batch() {
    let mut rig = two_partitions();
    let (old, entries) = (rig.index, rig.router.definition_entries());
    for partition in [1, 0].map(PartitionId) {
        let before = rig.queues[0].clone();
        rig.queues[0] = Arc::new(Queue { partition, ..Queue::clone(&before) });
        rig.update(vec![Change::QueueChanged { before, after: rig.queues[0].clone() }]);
    }
    let sent = [0, 1, 2].map(|later| rig.send_as_of(CatalogIndex(old.0 + later), batch(&[message("", "a")])));
    assert_eq!(nodes(&sent.concat()), [10, 11, 10]);
    rig.update(vec![Change::Horizon(rig.index)]);
    assert_eq!((nodes(&rig.to("a")), rig.router.definition_entries()), (vec![10], entries));
}

#[test]
fn a_batch_waits_for_its_index_and_holds_back_only_its_own_flow() {
    let mut rig = two_partitions();
    assert_eq!(rig.send_as_of(CatalogIndex(rig.index.0 + 1), batch(&[message("", "new")])), []);
    assert_eq!(rig.to("a"), []);
    rig.flow = Flow::new(FlowId { session: SessionId(1), serial: 2 }, SOURCE);
    assert_eq!(rig.route(message("", "b")), "b");

    rig.queue("new");
    let sent = rig.pump();
    assert_eq!((rig.names(&sent).as_str(), links(&sent)), ("a new", vec![(1, None), (2, Some(1))]));
}

#[test]
fn waiting_is_bounded_in_bytes_and_in_time() {
    let mut rig = two_partitions();
    let (ahead, body) = (CatalogIndex(rig.index.0 + 1), vec![0; MAX_WAITING_BYTES]);
    let large = message_from("", "a", Properties::default(), Record { body: &body, ..Record::default() });
    assert_eq!(rig.send_as_of(ahead, batch(&[large])), []);
    assert_eq!(rig.send_as_of(ahead, batch(&[message("", "a")])), rig.epoch_failed());

    rig.flow.abandon_oldest();
    assert_eq!(rig.resend(), []);
    assert_eq!(rig.pass(MAX_CATALOG_WAIT - Duration::from_millis(1)), []);
    assert_eq!(rig.pass(Duration::from_millis(1)), rig.epoch_failed());
}

#[test]
fn a_batch_from_before_the_horizon_is_refused() {
    let mut rig = two_partitions();
    let old = rig.index;
    rig.update(vec![Change::Horizon(old)]);
    assert_eq!(arrivals(&rig.send_as_of(old, batch(&[message("", "a")]))).len(), 1);
    rig.update(vec![Change::Horizon(rig.index)]);
    let sent = rig.send_as_of(old, batch(&[message("", "a"), message("", "b")]));
    assert_eq!((sent.len(), verdict(&sent).unwrap().refused.first()), (1, Some(&(0..2))));
}

#[test]
fn a_snapshot_replaces_the_definitions_and_routes_as_of_its_history() {
    let mut rig = two_partitions();
    rig.to("a");
    let (horizon, index) = (CatalogIndex(50), CatalogIndex(51));
    let history = vec![Arc::new(Update::new(index, vec![Change::QueueRemoved(rig.queues[1].clone())]))];
    let snapshot = Some(Snapshot { horizon, history, ..Snapshot::default() });
    rig.router.handle_update(&Update { index, changes: placement(), snapshot }.into(), rig.now, &mut rig.wires);

    let both = batch(&[message("", "a"), message("", "b")]);
    let sent = [CatalogIndex(49), horizon, index].map(|at| rig.send_as_of(at, both.clone()));
    assert_eq!(sent.each_ref().map(|sent| rig.names(sent)), ["", "b", ""]);
    assert_eq!(sent.each_ref().map(|sent| verdict(sent).map_or(0, |verdict| verdict.refused.len())), [1, 0, 0]);
}

#[test]
fn a_flow_is_forgotten_when_it_ends_falls_silent_or_loses_its_source() {
    let endings: [fn(&mut Rig); 3] = [
        |rig| rig.router.handle_parcel(SOURCE, Parcel::FlowEnded(rig.flow.id()), rig.now, &mut rig.wires),
        |rig| _ = rig.pass(FLOW_IDLE_LIMIT),
        |rig| rig.router.handle_down(SOURCE.node, &mut rig.wires),
    ];
    for end in endings {
        let mut rig = two_partitions();
        rig.to("a");
        end(&mut rig);
        assert_eq!(rig.to("a"), rig.epoch_failed());
        assert_eq!(parts(&rig.resend()).iter().map(|part| part.stamp.epoch).collect::<Vec<_>>(), [Epoch(2); 2]);
    }
}
