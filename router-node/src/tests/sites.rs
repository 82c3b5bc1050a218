use warren_catalog::{Node, Profile, Roles};

use super::*;
use crate::RELAY_PAUSE;

const RELAYS: [NodeId; 2] = [NodeId(20), NodeId(21)];

/// A rig whose two queue nodes and two more routers are at another site, with a fanout `x` to a queue on each.
fn two_sites() -> Rig {
    let mut rig = Rig::new();
    let node = |id, site: &str, queue: bool| {
        let profile = Profile { site: Some(site.into()), ..Profile::default() };
        Change::NodeSet(
            Node { id, roles: Roles { front: false, router: !queue, queue }, profile, ..Node::default() }.into(),
        )
    };
    let far = QUEUE_NODES.map(|id| node(id, "far", true)).into_iter().chain(RELAYS.map(|id| node(id, "far", false)));
    rig.update(far.chain([node(HERE, "near", false)]).collect());
    RELAYS.into_iter().for_each(|node| rig.router.handle_up(node, &mut rig.wires));
    let exchange = rig.exchange("x", ExchangeKind::Fanout);
    for (partition, name) in [(0, "a"), (1, "b")] {
        let queue = rig.queue_in(partition, name);
        rig.bind(&exchange, Destination::Queue(queue.id), "", Bytes::new());
    }
    rig
}

const FIRST: Address = Address { node: HERE, port: Port::Router(0) };

#[test]
fn all_parts_for_another_site_go_to_one_router_which_passes_them_on_unchanged() {
    let (mut near, mut far) = (two_sites(), Rig::new());
    let sent = near.send(&[message("x", "")]);
    assert!(sent.len() == 2 && sent[0].0 == sent[1].0 && RELAYS.contains(&sent[0].0.node));
    let passed: Vec<_> = sent.into_iter().flat_map(|(_, parcel)| far.give(FIRST, parcel)).collect();

    let mut direct = two_sites();
    RELAYS.into_iter().for_each(|relay| _ = direct.lose(relay));
    assert_eq!((nodes(&passed), &passed), (vec![10, 11], &direct.send(&[message("x", "")])));
}

#[test]
fn a_lost_relay_is_replaced_under_a_new_epoch() {
    let mut rig = two_sites();
    let relay = rig.to("a")[0].0.node;
    assert_eq!(rig.lose(relay), rig.epoch_failed());
    let other = rig.resend()[0].0.node;
    assert!(other != relay && RELAYS.contains(&other));
}

#[test]
fn a_relay_that_loses_a_queue_node_is_left_out_for_a_while() {
    let (mut near, mut far) = (two_sites(), Rig::new());
    let (relay, parcel) = near.to("a").remove(0);
    far.give(FIRST, parcel);
    let (to, news) = far.lose(QUEUE_NODES[0]).remove(0);
    assert_eq!((to, near.give(relay, news)), (FIRST, near.epoch_failed()));
    assert_ne!(near.resend()[0].0.node, relay.node);

    near.now = near.now + RELAY_PAUSE;
    assert_eq!(near.to("a"), near.epoch_failed(), "an epoch keeps to one way");
    assert_eq!(near.resend()[0].0, relay);
}

#[test]
fn a_relays_full_link_defers_its_part() {
    let (mut near, mut far) = (two_sites(), Rig::new());
    let (relay, parcel) = near.to("a").remove(0);
    far.wires.faults.push((QUEUE_NODES[0], SendError::Full));
    let sent = near.give(relay, far.give(FIRST, parcel).remove(0).1);
    assert_eq!((sent[0].0, deferrals(&sent)[0].partition), (SOURCE, PartitionId(0)));
}
