//! Moves, drains, removals and rebalances.

use std::time::Duration;

use warren_catalog::*;
use warren_proto::{CatalogIndex, NodeId, SessionId};

use crate::machine::Machine;
use crate::support::*;

fn move_to(machine: &Machine, name: &str, letters: &str) -> Order {
    Order::Move { queue: machine.queue(name).id, candidates: replicas(1), to: ids(letters) }
}

/// A queue `q` on its way from node `a` to these nodes.
fn moving_to(letters: &str) -> (Machine, Move) {
    let mut machine = Machine::with_nodes(&["a", "b", "c"]);
    created(machine.declare("q", &pinned_to("a")));
    machine.order(move_to(&machine, "q", letters));
    let moving = machine.queue("q").moving.expect("a move");
    (machine, moving)
}

#[test]
fn a_move_takes_its_steps_once_and_in_order_and_routers_can_replay_them() {
    let (mut machine, Move { id, from, to, .. }) = moving_to("cb");
    let (queue, before) = (machine.queue("q").id, machine.index());
    machine.apply(&Command::Horizon(before));
    machine.make([Request::FinishMove { queue, id }, Request::SwitchMove { queue, id: CatalogIndex(1) }]);
    assert_eq!(machine.queue("q").partition, from);
    machine.make([Request::SwitchMove { queue, id }, Request::SwitchMove { queue, id }]);
    assert_eq!(machine.queue("q").moving, Some(Move { id, from, to, switched: Some(machine.index()) }));
    assert!(machine.state.check(&Order::CancelMove(queue)).unwrap_err().contains("gone too far"));
    machine.make([Request::FinishMove { queue, id }]);
    let partition = machine.partition_of("q");
    assert_eq!((machine.queue("q").moving, partition.id, partition.replicas.clone()), (None, to, ids("cb")));

    let mut router = Definitions::default();
    let mut homes = Vec::new();
    for update in machine.state.updates_after(None)[0].replay().unwrap() {
        router.apply(&update);
        homes.push(router.queue_by_id(queue).unwrap().partition);
    }
    assert_eq!(homes, [from, from, to, to]);
}

#[test]
fn a_cancelled_move_cannot_be_switched_as_the_next_one() {
    let (mut machine, Move { id, from, .. }) = moving_to("b");
    let queue = machine.queue("q").id;
    machine.order(Order::CancelMove(queue));
    machine.order(move_to(&machine, "q", "b"));
    machine.make([Request::SwitchMove { queue, id }]);
    assert_eq!(machine.queue("q").partition, from);
}

#[test]
fn the_horizon_is_urgent_once_every_source_has_passed_a_switch() {
    let (mut machine, Move { id, .. }) = moving_to("b");
    let mut leases = Leases::new(SessionId(1), &machine.state, Duration::ZERO);
    machine.make([Request::SwitchMove { queue: machine.queue("q").id, id }]);
    for node in machine.state.nodes() {
        assert_eq!(leases.urgent_horizon(&machine.state), None);
        leases.note_oldest(node.session, machine.index());
    }
    assert_eq!(leases.urgent_horizon(&machine.state), Some(machine.index()));
    machine.apply(&Command::Horizon(machine.index()));
    assert_eq!(leases.urgent_horizon(&machine.state), None);
}

#[test]
fn the_horizon_is_urgent_once_every_source_has_passed_the_start_of_a_move() {
    let (machine, Move { id, .. }) = moving_to("b");
    let mut leases = Leases::new(SessionId(1), &machine.state, Duration::ZERO);
    machine.state.nodes().for_each(|node| leases.note_oldest(node.session, id));
    assert_eq!(leases.urgent_horizon(&machine.state), Some(id));
}

#[test]
fn a_dead_target_is_not_given_up_while_the_source_has_the_queue() {
    let (mut machine, Move { id, .. }) = moving_to("b");
    machine.make([Request::SwitchMove { queue: machine.queue("q").id, id }]);
    machine.expire("b");
    let order = Order::Abandon(warren_proto::NodeId::of("b"));
    assert!(machine.state.check(&order).unwrap_err().contains("let the move finish"));
    machine.expire("a");
    assert_eq!(machine.state.check(&order), Ok(()));
}

#[test]
fn a_move_that_cannot_work_is_refused_with_its_reason() {
    let mut machine = Machine::with_nodes(&["a", "b", "c"]);
    machine.make([queue("q"), transient_queue("t")]);
    machine.expire("c");
    let why = |order| machine.state.check(&order).unwrap_err();
    assert_eq!(why(move_to(&machine, "q", "c")), "c is down");
    assert_eq!(why(move_to(&machine, "q", "aa")), "a is named twice");
    assert_eq!(why(move_to(&machine, "q", "z")), "the cluster has no such node");
    assert!(why(move_to(&machine, "t", "ab")).contains("that many replicas"));
    assert!(
        why(Order::Move { queue: machine.queue("q").id, candidates: pinned_to("a"), to: ids("b") })
            .contains("ruled out")
    );
}

#[test]
fn a_drain_moves_all_that_can_go_and_the_rest_when_it_can() {
    let mut machine = Machine::with_nodes(&["a"]);
    machine.declare_many(3 * MAX_MOVES, &replicas(1));
    created(machine.declare("pinned", &pinned_to("az")));
    ["b", "c"].iter().for_each(|node| machine.join(node));
    machine.order(Order::Drain(NodeId::of("a")));
    assert_eq!((machine.work(), machine.loads(["a", "b", "c"])), (3 * MAX_MOVES, [1, 384, 384]));
    machine.join("a");
    machine.join("z");
    assert_eq!((machine.work(), machine.loads(["a", "z"])), (1, [0, 1]));
}

#[test]
fn a_drain_gives_up_leading_at_once_and_replicas_only_to_a_spare_node() {
    let mut machine = Machine::with_nodes(&["a", "b", "c"]);
    machine.declare_many(9, &replicas(3));
    machine.work();
    machine.order(Order::Drain(NodeId::of("a")));
    assert!(machine.loads(["a"]) == [0] && machine.view.partitions().all(|it| machine.names(it.hosts()) == "abc"));
    machine.order(Order::Restore(NodeId::of("a")));
    machine.order(Order::Rebalance);
    assert_eq!((machine.work(), machine.loads(["a", "b", "c"])), (0, [3; 3]));

    machine.order(Order::Drain(NodeId::of("a")));
    machine.join("d");
    assert!(machine.view.partitions().all(|it| it.leaving == ids("a") && it.joining == ids("d")));
    assert_eq!(machine.work(), 0);
    assert!(machine.view.partitions().all(|it| machine.names(it.hosts()) == "bcd"));
}

#[test]
fn a_rebalance_evens_the_load_with_no_needless_move_and_ends() {
    for count in [1, 3] {
        let mut machine = Machine::with_nodes(&["a", "b", "c"]);
        machine.declare_many(1200, &replicas(count));
        machine.join("d");
        machine.order(Order::Rebalance);
        assert_eq!((machine.work(), machine.loads(["a", "b", "c", "d"])), (300, [300; 4]));
        machine.join("e");
        assert_eq!(machine.work(), 0);
    }
}

#[test]
fn a_rebalance_keeps_pinned_queues_on_their_nodes() {
    let mut machine = Machine::with_nodes(&["a"]);
    machine.declare_many(10, &pinned_to("ab"));
    ["b", "c"].iter().for_each(|node| machine.join(node));
    machine.order(Order::Rebalance);
    assert_eq!((machine.work(), machine.loads(["a", "b", "c"])), (5, [5, 5, 0]));
}

#[test]
fn a_removed_node_is_forgotten_once_it_is_empty_and_has_stopped() {
    let (mut machine, a) = (Machine::with_nodes(&["a", "b", "c"]), NodeId::of("a"));
    machine.declare_many(3, &replicas(3));
    machine.declare_many(3, &replicas(1));
    machine.work();
    machine.expire("b");
    assert!(machine.state.check(&Order::Remove(a)).unwrap_err().contains("too few replicas"));
    machine.join("b");
    machine.order(Order::Remove(a));
    assert!(!machine.state.is_dismissed(a));
    machine.work();
    assert!(machine.state.is_dismissed(a) && machine.view.node(a).is_some());
    machine.expire("a");
    machine.join("a");
    assert!(machine.view.node(a).is_none() && machine.loads(["b", "c"]).iter().sum::<usize>() == 6);
    machine.order(Order::Restore(a));
    machine.join("a");
    assert!(machine.view.partitions().filter(|it| it.is_replicated()).all(|it| it.joining == [a]));
}

#[test]
fn abandoning_nodes_deletes_only_the_queues_that_have_no_copy_left() {
    let (mut machine, _) = moving_to("b");
    created(machine.declare("on-b", &pinned_to("b")));
    created(machine.declare("on-b-and-c", &Candidates { replicas: 2, ..pinned_to("bc") }));
    let partition = machine.partition_of("on-b-and-c");
    machine.make([Request::Reconfigured { partition: partition.id, version: partition.version }]);
    assert!(machine.state.check(&Order::Abandon(NodeId::of("b"))).is_err());
    for (node, left) in [("b", "[q on-b-and-c] 0"), ("c", "[q] 0")] {
        machine.expire(node);
        machine.order(Order::Abandon(NodeId::of(node)));
        assert_eq!((machine.contents().as_str(), machine.queue("q").moving), (left, None));
    }
}

#[test]
fn a_transient_queue_goes_with_the_node_that_has_it_at_that_moment() {
    for (is_switched, restarted, left) in
        [(false, "a", "[] 0"), (false, "b", "[t] 0"), (true, "a", "[t] 0"), (true, "b", "[] 0")]
    {
        let mut machine = Machine::with_nodes(&["a"]);
        machine.make([transient_queue("t")]);
        machine.join("b");
        machine.order(move_to(&machine, "t", "b"));
        let queue = machine.queue("t");
        machine.make(is_switched.then_some(Request::SwitchMove { queue: queue.id, id: queue.moving.unwrap().id }));
        machine.join(restarted);
        assert_eq!(machine.contents(), left);
    }
}

#[test]
fn a_queue_that_arrives_on_a_draining_node_moves_on_while_another_move_is_stuck() {
    let (mut machine, Move { id, .. }) = moving_to("b");
    created(machine.declare("stuck", &pinned_to("a")));
    machine.order(move_to(&machine, "stuck", "c"));
    machine.order(Order::Drain(NodeId::of("b")));
    let queue = machine.queue("q").id;
    machine.make([Request::SwitchMove { queue, id }, Request::FinishMove { queue, id }]);
    assert_eq!(machine.view.node_of(machine.queue("q").moving.unwrap().to), Some(NodeId::of("a")));
}
