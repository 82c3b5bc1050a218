use warren_proto::PartitionId;

use super::*;
use crate::switchboard::Mail;
use crate::{MAX_WAITING_BYTES, SendError, Service, Switchboard, shard_of};

fn switchboard() -> Switchboard<Note> {
    Switchboard::new(NodeId::of("a"), 2, &[Service::Front])
}

#[test]
fn insights_come_first_and_each_lane_keeps_its_order() {
    let (mut inbox, outbox) = switchboard().open(Service::Front, 0);
    for note in [data("one"), Note::Insight(1), data("two"), Note::Insight(2)] {
        outbox.send(FRONT, front_of("a"), note).unwrap();
    }
    let expected = [Note::Insight(1), Note::Insight(2), data("one"), data("two")].map(|note| from("a", note));
    assert_eq!(std::iter::from_fn(|| inbox.try_recv()).collect::<Vec<_>>(), expected);
}

#[test]
fn a_full_receiver_refuses_data_but_never_insights() {
    let (mut inbox, outbox) = switchboard().open(Service::Front, 0);
    let send = |note| outbox.send(FRONT, front_of("a"), note);
    assert_eq!(send(data(vec![0; MAX_WAITING_BYTES + 1])), Ok(()));
    assert_eq!((send(data("more")), send(Note::Insight(1))), (Err(SendError::Full), Ok(())));
    while inbox.try_recv().is_some() {}
    assert_eq!(send(data("more")), Ok(()));
}

#[test]
fn a_service_that_the_node_does_not_run_is_unreachable() {
    let (_, outbox) = switchboard().open(Service::Front, 0);
    let router = Address { port: Port::Router(0), ..front_of("a") };
    assert_eq!(outbox.send(FRONT, router, data("lost")), Err(SendError::Unreachable));
}

#[test]
fn ports_map_onto_shards() {
    let ports = [Port::Front(4), Port::Router(5), Port::Partition(PartitionId(256 + 3))];
    assert_eq!(ports.map(|port| shard_of(port, 3)), [1, 2, 0]);
}

#[tokio::test]
async fn a_parcel_from_another_thread_wakes_its_receiver() {
    let switchboard = switchboard();
    let (mut inbox, _) = switchboard.open(Service::Front, 0);
    std::thread::spawn(move || {
        let (_, outbox) = switchboard.open(Service::Front, 1);
        (0..10_000).for_each(|number| outbox.send(FRONT, front_of("a"), Note::Insight(number)).unwrap());
    });
    for number in 0..10_000 {
        assert_eq!(inbox.recv().await, from("a", Note::Insight(number)));
    }
}

#[test]
fn nothing_of_a_broken_link_is_seen_or_sent_on_the_next() {
    let (switchboard, peer) = (switchboard(), NodeId::of("b"));
    let (mut inbox, outbox) = switchboard.open(Service::Front, 0);
    let send = || outbox.send(FRONT, front_of("b"), Note::Insight(0));
    let connect = |serial, text: &'static str| {
        let link = switchboard.link_up(peer, serial);
        let mail = Mail::Parcel { link: Some(serial), from: front_of("b"), to: FRONT, parcel: data(text) };
        switchboard.mailbox(FRONT).unwrap().push(Lane::Data, 0, mail);
        link
    };

    let old = connect(0, "old");
    assert_eq!((send(), inbox.try_recv(), send()), (Err(SendError::Unreachable), Some(Event::Up(peer)), Ok(())));
    switchboard.link_down(&old);
    connect(1, "new");
    assert_eq!((send(), inbox.try_recv()), (Err(SendError::Unreachable), Some(Event::Down(peer))));
    assert_eq!((send(), inbox.try_recv(), send()), (Err(SendError::Unreachable), Some(Event::Up(peer)), Ok(())));
    assert_eq!((inbox.try_recv(), inbox.try_recv()), (Some(from("b", data("new"))), None));
}
