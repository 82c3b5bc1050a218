//! Which nodes get a queue and its replicas.

use warren_catalog::*;
use warren_proto::table::Value;

use crate::machine::Machine;
use crate::support::*;

#[test]
fn a_pinned_queue_is_refused_rather_than_put_elsewhere() {
    let mut machine = Machine::with_nodes(&["a", "b"]);
    let fast = Candidates { labels: ["ssd".into(), "big".into()].into(), ..pinned_to("c") };
    let why = |machine: &mut Machine| machine.declare("refused", &fast).unwrap_err().text;
    assert!(
        why(&mut machine).ends_with("cannot place the queue: no queue node that may hold it has joined the cluster")
    );
    ["c", "d ssd big", "e ssd"].iter().for_each(|node| machine.join(node));
    machine.declare_many(6, &fast);
    assert_eq!(machine.loads(["a", "b", "c", "d", "e"]), [0, 0, 3, 3, 0]);
    machine.expire("c");
    machine.order(Order::Drain(ids("d")[0]));
    assert!(
        why(&mut machine).ends_with("it needs 1 of the queue nodes that may hold it, and c is down, d is draining")
    );
}

#[test]
fn ten_thousand_replicated_queues_share_a_few_partitions_and_their_leaders_are_even() {
    let mut machine = Machine::with_nodes(&["a", "b", "c", "d", "e"]);
    for shard in 0..10_000 {
        let declare = DeclareQueue { shard, candidates: replicas(3), ..durable_queue(&shard.to_string()) };
        created(machine.ask(Request::DeclareQueue(declare)));
    }
    assert_eq!(machine.loads(["a", "b", "c", "d", "e"]), [2000; 5]);
    assert_eq!(machine.view.partitions().count(), 20);
    for node in ids("abcde") {
        let held = machine.view.partitions().filter(|partition| partition.replicas.contains(&node)).count();
        assert!((11..=13).contains(&held), "{held}");
    }
}

#[test]
fn replicas_go_to_different_sites_or_else_to_different_labels() {
    for nodes in [
        ["a @1", "A @1", "b @2", "B @2", "c @3", "C @3"],
        ["a ssd r1", "A ssd r1", "b ssd r2", "B ssd r2", "c ssd r3", "C ssd r3"],
    ] {
        let mut machine = Machine::with_nodes(&nodes);
        machine.declare_many(6, &replicas(3));
        for partition in machine.view.partitions() {
            let places = machine.names(partition.hosts()).to_lowercase();
            assert!(places.len() == 3 && "abc".chars().all(|place| places.contains(place)), "{places}");
        }
    }
}

#[test]
fn only_durable_shared_queues_are_replicated_and_a_group_size_is_capped_by_the_nodes() {
    let mut machine = Machine::with_nodes(&["a", "b", "c", "d"]);
    let sized = |name, size| {
        let arguments = [("x-queue-type", Value::String(b"quorum")), ("x-quorum-initial-group-size", Value::I32(size))];
        DeclareQueue { arguments: table(&arguments), ..durable_queue(name) }
    };
    let cases = [
        (durable_queue("durable"), 3),
        (DeclareQueue { durable: false, ..durable_queue("transient") }, 0),
        (DeclareQueue { exclusive: true, ..durable_queue("exclusive") }, 0),
        (sized("one", 1), 0),
        (sized("two", 2), 2),
        (sized("many", 1000), 4),
    ];
    for (declare, count) in cases {
        let queue = created(machine.ask(Request::DeclareQueue(DeclareQueue { candidates: replicas(3), ..declare })));
        assert_eq!(machine.view.partition(queue.partition).unwrap().replicas.len(), count, "{queue:?}");
    }
}

#[test]
fn a_replica_set_needs_a_majority_to_start_and_grows_when_a_node_appears() {
    let mut machine = Machine::with_nodes(&["a"]);
    assert!(machine.declare("q", &replicas(3)).unwrap_err().text.contains("it needs 2 of the queue nodes"));
    machine.join("b");
    created(machine.declare("q", &replicas(3)));
    let small = machine.partition_of("q");
    machine.join("c");
    machine.make([Request::Reconfigured { partition: small.id, version: small.version }]);
    assert!(machine.partition_of("q").founder.is_some(), "the report was of older replicas");
    machine.work();
    machine.join("d");
    machine.expire("a");
    let grown = machine.partition_of("q");
    assert_eq!((machine.names(grown.hosts()), grown.founder, grown.is_settled()), ("abc".into(), None, true));
}

#[test]
fn a_group_does_not_wait_for_a_founder_that_has_died() {
    let mut machine = Machine::with_nodes(&["a", "b", "c"]);
    created(machine.declare("q", &replicas(3)));
    let dead = machine.partition_of("q").founder.unwrap();
    machine.expire(&machine.names([dead]));
    let partition = machine.partition_of("q");
    assert!(partition.replicas.len() == 2 && partition.leaving == [dead]);
    assert!(partition.founder == Some(partition.node) && partition.node != dead);
}

#[test]
fn a_group_is_not_founded_with_a_minority_of_its_replicas() {
    let mut machine = Machine::with_nodes(&["a", "b", "c"]);
    created(machine.declare("q", &replicas(3)));
    machine.expire("b");
    machine.expire("c");
    assert_eq!(machine.names(machine.partition_of("q").replicas.iter().copied()), "ac");
    machine.join("d");
    assert_eq!(machine.names(machine.partition_of("q").replicas.iter().copied()), "ad");
}
