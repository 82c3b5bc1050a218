//! Routers and queue nodes that come and go, and a front that is drained.

use std::time::Duration;

use warren_catalog::{Change, Node, Outcome, Profile, Request, Roles};
use warren_front::limits::*;
use warren_proto::parcel::{Deferred, Parcel, Publish, Settled, Share, Stamp};
use warren_proto::{Address, FlowId, NodeId, PartitionId, Port, SessionId};

use crate::rig::*;

/// Answers as a router that cannot reach the rig's partition, which wants the first record, and another partition.
fn defer_first(rig: &mut Rig, publish: &Publish) {
    let (Stamp { flow, epoch, batch, .. }, share) = (publish.stamp, Share(Share::WHOLE.0 / 2));
    let (partition, positions) = (PartitionId(0), std::iter::once(0..1).collect());
    rig.give(Parcel::Deferred(Deferred { flow, epoch, batch, share, partition, positions, queues: Vec::new() }));
    accept_elsewhere(rig, publish, share);
}

fn accept_elsewhere(rig: &mut Rig, publish: &Publish, share: Share) {
    let other = Address { node: NodeId(9), port: Port::Partition(PartitionId(9)) };
    rig.front.handle_parcel(other, Parcel::Settled(Settled::accepting(&publish.stamp, share)));
}

/// Channel 1 has published one message for a lost node, and then three for a healthy one.
fn with_one_waiting() -> Rig {
    let mut rig = Rig::confirming();
    rig.front.handle_link(PARTITION.node, false);
    rig.write(&[publish(1, "", b"waits"), publish(1, "", b"m")].concat());
    rig.write(&publish(1, "", b"m").repeat(2));
    let batches = rig.batches();
    defer_first(&mut rig, &batches[0]);
    accept_elsewhere(&mut rig, &batches[1], Share::WHOLE);
    assert_eq!(rig.heard(), ["1 Ack 2", "1 Ack 3", "1 Ack 4"]);
    rig
}

#[test]
fn a_message_for_a_lost_node_holds_up_no_other_and_is_confirmed_when_the_node_returns() {
    let mut rig = with_one_waiting();
    rig.wait(DEFAULT_QUEUE_NODE_WAIT / 2);
    rig.front.handle_link(PARTITION.node, true);
    let again = rig.batches();
    rig.accept(&again);
    assert_eq!((again.len(), rig.heard()), (1, vec!["1 Ack 1".into()]));
    assert_eq!(rig.front.oldest_catalog(), rig.index);
}

#[test]
fn it_is_nacked_after_the_stated_time_and_later_ones_at_once() {
    let mut rig = with_one_waiting();
    rig.wait(DEFAULT_QUEUE_NODE_WAIT - Duration::from_millis(1));
    assert_eq!(rig.heard(), NOTHING);
    rig.wait(Duration::from_millis(1));
    assert_eq!(rig.heard(), ["1 Nack 1"]);
    rig.write(&publish(1, "", b"m").repeat(3));
    let batches = rig.batches();
    defer_first(&mut rig, &batches[0]);
    assert_eq!(rig.heard(), ["1 Nack 5", "1 Ack ..=7"]);
}

#[test]
fn a_message_whose_verdict_has_no_way_back_is_nacked_too() {
    let mut rig = Rig::confirming();
    rig.front.handle_link(PARTITION.node, false);
    rig.write(&publish(1, "", b"m"));
    rig.wait(DEFAULT_QUEUE_NODE_WAIT - Duration::from_millis(1));
    assert_eq!(rig.heard(), NOTHING);
    rig.wait(MAX_RETRY_PAUSE);
    assert_eq!(rig.heard(), ["1 Nack 1"]);
}

#[test]
fn a_router_that_cannot_reach_a_running_queue_node_is_left_for_another() {
    let mut rig = Rig::opened(0, vec![ROUTER, NodeId(4)]);
    rig.front.handle_link(NodeId(4), true);
    rig.write(&publish(1, "", b"m"));
    let (batches, first) = (rig.batches(), rig.receivers[0].node);
    defer_first(&mut rig, &batches[0]);
    assert_eq!(bodies(&rig.batches()), bodies(&batches));
    assert_ne!(rig.receivers[0].node, first);
}

fn node(id: u64, site: &str, router: bool) -> Node {
    let profile = Profile { site: Some(site.into()), ..Profile::default() };
    Node { id: NodeId(id), roles: Roles { front: !router, router, queue: false }, profile, ..Node::default() }
}

#[test]
fn a_front_uses_the_routers_at_its_site_while_there_are_any() {
    let mut rig = Rig::opened(0, Vec::new());
    let used = |rig: &mut Rig| {
        rig.write(&publish(1, "", b"m"));
        let batches = rig.batches();
        rig.accept(&batches);
        rig.receivers[0].node.0
    };
    rig.update([node(1, "here", false), node(2, "there", true)].map(|node| Change::NodeSet(node.into())).into());
    assert_eq!(used(&mut rig), 2);
    rig.front.handle_link(NodeId(4), true);
    rig.update(vec![Change::NodeSet(node(4, "here", true).into())]);
    assert_eq!(used(&mut rig), 4);
    rig.front.handle_link(NodeId(4), false);
    assert_eq!(used(&mut rig), 2);
}

#[test]
fn a_draining_front_closes_its_clients_one_after_another_until_that_is_called_off() {
    let mut rig = Rig::new();
    let flow = FlowId { session: SessionId(1), serial: 2 };
    let second = rig.front.handle_accept(flow, std::net::SocketAddr::from(([127, 0, 0, 1], 2)).into());
    let drain = |draining| vec![Change::NodeSet(Node { draining, ..node(1, "here", false) }.into())];
    rig.update(drain(true));
    rig.wait(Duration::from_millis(100));
    assert!(rig.heard()[0].starts_with("0 CONNECTION_FORCED"));
    assert_eq!(rig.front.draining_clients(), Some(2));
    rig.update(drain(false));
    rig.wait(Duration::from_secs(1));
    assert_eq!((rig.front.needs(second).hang_up, rig.front.draining_clients()), (false, None));
}

#[test]
fn an_answer_from_the_view_waits_once_until_every_front_has_that_view() {
    let mut rig = Rig::new();
    let declare = method!(Exchange, exchange::Declare, exchange: "x".into(), passive: true);
    rig.write(&frame(1, declare).repeat(2));
    rig.sent();
    let (ticket, request) = rig.submitted.remove(0);
    assert_eq!((request, rig.heard()), (Request::Confirm, vec![]));
    rig.front.handle_verdict(ticket, Ok(Outcome::Done));
    assert_eq!(rig.heard(), ["1 DeclareOk", "1 DeclareOk"]);
}
