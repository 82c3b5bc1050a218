//! Where things are placed, and what they go with.

use warren_catalog::*;
use warren_proto::table::Value;
use warren_proto::{NodeId, SessionId};

use crate::machine::{Machine, connection, registration};
use crate::support::*;

fn auto_delete(name: &str) -> Request {
    Request::DeclareExchange(DeclareExchange { auto_delete: true, ..durable_exchange(name, "fanout") })
}

#[test]
fn auto_delete_exchanges_go_with_their_last_binding_in_a_cascade() {
    let mut machine = Machine::whole();
    machine.make([auto_delete("a"), auto_delete("b"), auto_delete("unbound"), exchange("kept", "fanout")]);
    let queue = created(machine.ask(queue("q")));
    let bindings = [to_exchange("a", "b"), to_exchange("kept", "a"), to_queue("b", "q", "1"), to_queue("b", "q", "2")];
    machine.make(bindings.map(Request::Bind));
    machine
        .make([to_queue("b", "q", "1"), to_queue("unbound", "q", ""), to_queue("no", "no", "")].map(Request::Unbind));
    assert_eq!(machine.contents(), "[a b unbound kept q] 3");
    machine.make([Request::DeleteQueue(queue.id), Request::DeleteQueue(queue.id)]);
    assert_eq!(machine.contents(), "[unbound kept] 0");
}

#[test]
fn a_cycle_of_exchanges_is_deleted_once() {
    let mut machine = Machine::whole();
    machine.make([auto_delete("a"), auto_delete("b")]);
    machine.make([to_exchange("a", "b"), to_exchange("b", "a"), to_exchange("a", "a")].map(Request::Bind));
    let before = machine.index();
    machine.make([delete_exchange("a", false)]);
    assert_eq!(machine.contents(), "[] 0");
    assert_eq!(machine.state.updates_after(Some(before))[0].changes.len(), 5);
}

#[test]
fn a_binding_is_the_same_in_any_order_of_arguments() {
    let mut machine = Machine::whole();
    let (a, b) = (("a", Value::I32(1)), ("b", Value::I32(2)));
    let with = |fields: &[_]| Bind { arguments: table(fields), ..to_queue("amq.match", "q", "") };
    machine.make([queue("q"), Request::Bind(with(&[a, b])), Request::Bind(with(&[b, a])), Request::Bind(with(&[a]))]);
    assert_eq!(machine.contents(), "[q] 2");
    machine.make([Request::Unbind(with(&[b, a]))]);
    assert_eq!(machine.contents(), "[q] 1");
}

#[test]
fn exclusive_queues_go_with_their_connection_or_their_session() {
    let mut machine = Machine::split();
    machine.register("other", FRONT, 3);
    let owners = [("a", 2, 1), ("b", 2, 1), ("c", 2, 2), ("d", 3, 1)];
    machine.make(owners.map(|(name, session, number)| exclusive_queue(name, connection(session, number))));
    machine.make([Request::DropExclusive(connection(2, 1))]);
    assert_eq!(machine.contents(), "[c d] 0");
    machine.register("front", FRONT, 4);
    assert_eq!(machine.contents(), "[d] 0");
    machine.apply(&Command::Expire(SessionId(3)));
    assert_eq!((machine.contents().as_str(), machine.state.expiries(SessionId(3))), ("[] 0", 1));
}

#[test]
fn a_restart_of_the_catalog_alone_keeps_non_durable_exchanges() {
    let mut machine = Machine::split();
    machine.make([transient_exchange("x"), transient_queue("t"), exclusive_queue("e", connection(2, 1)), queue("q")]);
    machine.lead("queue", QUEUE, 3);
    assert!(machine.state.is_restarting());
    machine.apply(&Command::Register(Registration { returning: true, ..registration("front", FRONT, 2) }));
    assert!(!machine.state.is_restarting());
    machine.register("front", FRONT, 4);
    assert_eq!(machine.contents(), "[x q] 0");
}

#[test]
fn non_durable_exchanges_go_once_no_front_has_outlived_the_catalog() {
    let mut machine = Machine::split();
    machine.register("other", FRONT, 3);
    machine.make([transient_exchange("x"), queue("q"), Request::Bind(to_queue("x", "q", ""))]);
    machine.lead("queue", QUEUE, 4);
    machine.register("front", FRONT, 5);
    assert!(machine.state.is_restarting());
    machine.apply(&Command::Expire(SessionId(3)));
    assert_eq!((machine.contents().as_str(), machine.state.is_restarting()), ("[q] 0", false));
}

#[test]
fn a_queue_goes_to_the_emptiest_live_node_on_the_shard_that_asked() {
    let mut machine = Machine::split();
    machine.register("second", QUEUE, 3);
    let place = |machine: &mut Machine, name, shard| {
        let partition =
            created(machine.ask(Request::DeclareQueue(DeclareQueue { shard, ..durable_queue(name) }))).partition;
        (machine.view.node_of(partition).unwrap(), partition)
    };
    let (a, b) = (place(&mut machine, "a", 3), place(&mut machine, "b", 3));
    assert!(a.0 != b.0 && a.1 != b.1 && [a.1.0 % 256, b.1.0 % 256] == [3, 3]);
    machine.apply(&Command::Expire(SessionId(3)));
    let first = if a.0 == NodeId::of("queue") { a } else { b };
    assert_eq!([place(&mut machine, "c", 3), place(&mut machine, "d", 3 + SLOTS)], [first, first]);
}

#[test]
fn a_retried_submission_gets_the_first_verdicts_and_changes_nothing() {
    let mut machine = Machine::split();
    let session = SessionId(2);
    let submit = |serial, request| Command::Submit { session, serial, requests: vec![request], disk_full: false };
    machine.apply(&submit(1, queue("q")));
    assert_eq!(machine.apply(&submit(1, queue("q"))), []);
    let first = created(machine.state.verdicts(session, 1).unwrap()[0].clone());
    machine.apply(&submit(2, Request::DeleteQueue(first.id)));
    assert_eq!(machine.apply(&submit(1, queue("q"))), []);

    machine.apply(&Command::Expire(session));
    assert_eq!(machine.apply(&submit(3, queue("q"))), []);
    assert_eq!(machine.state.verdicts(session, 3), None);
}
