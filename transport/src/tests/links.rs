use std::io::ErrorKind;
use std::net::TcpListener;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use warren_proto::wire::{FrameSize, PROTOCOL_VERSION};
use warren_runtime::{Phase, Settings, Shard, Shards};

use super::*;
use crate::datagram::Intake;
use crate::switchboard::MAX_DEPARTED;
use crate::{ClusterKey, Inbox, Mesh, Outbox, Peer, SecureListener, SecureStream, Service, Switchboard};

/// An address that no attempt is made to reach, since it does not parse.
const NOWHERE: &str = "";

pub(crate) fn key(secret: u8) -> ClusterKey {
    ClusterKey::from_secret(&[secret; 32]).unwrap()
}

pub(crate) fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// A node on threads of its own, whose front is the test. Dropping it is a crash.
struct Node {
    shards: Shards,
    inbox: Inbox<Note>,
    outbox: Outbox<Note>,
    peers: watch::Sender<Vec<Peer>>,
    switchboard: Switchboard<Note>,
}

impl Node {
    fn start(name: &str, listener: &TcpListener, peer: &str, address: &str) -> Self {
        let settings = Settings { shards: 2.try_into().unwrap(), spread: true, ..Settings::new(NodeId::of(name)) };
        let shards = Shards::start(settings).unwrap();
        let switchboard = Switchboard::new(settings.node, 1, &[Service::Front]);
        let (inbox, outbox) = switchboard.open(Service::Front, 0);
        let (peers, known) = watch::channel(vec![Peer { name: peer.into(), address: address.into() }]);
        let (name, reachable) = (name.into(), Default::default());
        let mesh = Mesh { name, cluster: None, peers: known, key: key(1), switchboard: switchboard.clone(), reachable };
        let (shard, listener) = (shards.first().clone(), listener.try_clone().unwrap());
        tokio::spawn(async move { shard.run_on(0, |shard: Shard| mesh.run(shard, listener)).await });
        Self { shards, inbox, outbox, peers, switchboard }
    }

    async fn expect(&mut self, event: fn(NodeId) -> Event<Note>, peer: &str) {
        assert_eq!(self.inbox.recv().await, event(NodeId::of(peer)));
    }
}

async fn linked_pair() -> (Node, Node, TcpListener) {
    let ((near, near_address), (far, far_address)) = (listen(), listen());
    let (mut a, mut b) = (Node::start("a", &near, "b", &far_address), Node::start("b", &far, "a", &near_address));
    a.expect(Event::Up, "b").await;
    b.expect(Event::Up, "a").await;
    (a, b, far)
}

/// Node `b`, and its address for a test that plays `a` by hand.
fn called_node() -> (Node, String) {
    let (listener, address) = listen();
    (Node::start("b", &listener, "a", NOWHERE), address)
}

async fn call_as_a(address: &str) -> [SecureStream; 2] {
    call_as("a", address).await
}

/// The name must sort before `b`.
async fn call_as(name: &str, address: &str) -> [SecureStream; 2] {
    let [mut express, bulk] = call(name, "b", address).await;
    express.write_u8(0).await.unwrap();
    [express, bulk]
}

/// The express and the bulk connection of a call, to a node whose name has one letter.
async fn call(from: &str, to: &str, address: &str) -> [SecureStream; 2] {
    let (version, number) = (PROTOCOL_VERSION.to_be_bytes(), fastrand::u64(..).to_be_bytes());
    let connect = async |track| {
        let mut stream = key(1).connect(address).await.unwrap();
        let words = [&version[..], &[from.len() as u8], from.as_bytes(), b"\0\x01", to.as_bytes(), &number, &[track]];
        stream.write_all(&words.concat()).await.unwrap();
        stream.read_exact(&mut [0; 8]).await.unwrap();
        stream
    };
    tokio::join!(connect(0), connect(1)).into()
}

#[tokio::test]
async fn peers_that_have_left_leave_no_task_and_few_counters_and_may_come_back() {
    const VISITORS: usize = MAX_DEPARTED + 10;
    let (mut b, address) = called_node();
    let shard = b.shards.first().clone();
    let count = |_| async { tokio::runtime::Handle::current().metrics().num_alive_tasks() };
    let mut tasks_with_one = 0;
    for name in (0..VISITORS).map(|number| format!("a{number}")) {
        let stream = call_as(&name, &address).await;
        b.expect(Event::Up, &name).await;
        if name == "a0" {
            tasks_with_one = shard.run_on(0, count).await.unwrap();
        }
        b.switchboard.note_datagrams(NodeId::of(&name), Intake { messages: 1, ..Intake::default() });
        drop(stream);
        b.expect(Event::Down, &name).await;
    }
    let forgotten = async {
        while b.switchboard.read_links().len() > MAX_DEPARTED || shard.run_on(0, count).await.unwrap() > tasks_with_one
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), forgotten).await.unwrap();
    assert_eq!(b.switchboard.read_totals().datagrams.messages, VISITORS as u64);
    let _stream = call_as("a0", &address).await;
    b.expect(Event::Up, "a0").await;
}

#[tokio::test]
async fn parcels_of_any_size_cross_in_order_both_ways_at_once() {
    let (mut a, mut b, _) = linked_pair().await;
    let sizes = (0..3000).chain([20_000_000, 0, 1]);
    let notes: Vec<_> = sizes.map(|size| data(vec![size as u8; size])).collect();
    for note in &notes {
        a.outbox.send(FRONT, front_of("b"), note.clone()).unwrap();
        b.outbox.send(FRONT, front_of("a"), note.clone()).unwrap();
    }
    for note in notes {
        assert!(b.inbox.recv().await == from("a", note.clone()) && a.inbox.recv().await == from("b", note));
    }
}

#[tokio::test]
async fn an_insight_gets_through_while_the_peer_reads_no_heavy_data_and_that_fills_the_mailbox() {
    let (mut b, address) = called_node();
    let [mut express, _bulk] = call_as_a(&address).await;
    b.expect(Event::Up, "a").await;
    let heavy = data(vec![7; 1 << 20]);
    let sent = (0..100).take_while(|_| b.outbox.send(FRONT, front_of("a"), heavy.clone()).is_ok()).count();
    assert!(sent < 100, "what waits for the bulk connection has no bound");
    b.outbox.send(FRONT, front_of("a"), Note::Insight(1)).unwrap();
    let mut size = [0; FrameSize::BYTES];
    while FrameSize::from_bytes(size) == FrameSize::default() {
        express.read_exact(&mut size).await.unwrap();
    }
    assert_eq!(FrameSize::from_bytes(size).payload_bytes, 0);
}

#[tokio::test]
async fn what_was_received_is_charged_to_the_budget() {
    let (a, mut b, _) = linked_pair().await;
    a.outbox.send(FRONT, front_of("b"), data(vec![7; 5000])).unwrap();
    let _held = b.inbox.recv().await;
    assert_eq!(b.shards.first().budget().used_bytes(), 5000);
}

#[tokio::test]
async fn a_link_comes_back_when_its_peer_does() {
    let (mut a, b, listener) = linked_pair().await;
    drop(b);
    a.expect(Event::Down, "b").await;
    let mut b = Node::start("b", &listener, "a", NOWHERE);
    a.expect(Event::Up, "b").await;
    a.outbox.send(FRONT, front_of("b"), data("again")).unwrap();
    b.expect(Event::Up, "a").await;
    assert_eq!(b.inbox.recv().await, from("a", data("again")));
}

#[tokio::test]
async fn a_running_node_links_to_a_peer_that_is_added_whichever_name_sorts_first() {
    for [own, other] in [["a", "b"], ["b", "a"]] {
        let ((near, _), (far, address)) = (listen(), listen());
        let (mut joiner, mut member) = (Node::start(own, &near, "c", NOWHERE), Node::start(other, &far, "c", NOWHERE));
        joiner.peers.send_replace(vec![Peer { name: other.into(), address }]);
        joiner.expect(Event::Up, other).await;
        member.expect(Event::Up, own).await;
        member.outbox.send(FRONT, front_of(own), data("welcome")).unwrap();
        assert_eq!(joiner.inbox.recv().await, from(other, data("welcome")));
    }
}

#[tokio::test]
async fn calls_that_cross_end_in_one_link() {
    let (listener, address) = listen();
    let mut a = Node::start("a", &listener, "b", NOWHERE);
    let attempt = async || {
        let mut streams = call("b", "a", &address).await;
        (streams[0].read_u8().await.is_ok(), streams)
    };
    let ((first, _one), (second, _other)) = tokio::join!(attempt(), attempt());
    assert_ne!(first, second, "exactly one is picked");
    a.expect(Event::Up, "b").await;
    assert_eq!(a.inbox.try_recv(), None);
}

#[tokio::test]
async fn a_stopping_node_first_sends_what_is_waiting() {
    let (a, mut b, _) = linked_pair().await;
    (0..50_000).for_each(|number| a.outbox.send(FRONT, front_of("b"), Note::Insight(number)).unwrap());
    a.shards.first().shutdown().advance(Phase::Stopped);
    for number in 0..50_000 {
        assert_eq!(b.inbox.recv().await, from("a", Note::Insight(number)));
    }
    b.expect(Event::Down, "a").await;
}

#[tokio::test]
async fn a_new_connection_replaces_a_stale_one_and_a_silent_one_is_given_up() {
    let (mut b, address) = called_node();
    let mut stale = call_as_a(&address).await;
    b.expect(Event::Up, "a").await;
    let mut silent = call_as_a(&address).await;
    b.expect(Event::Down, "a").await;
    b.expect(Event::Up, "a").await;
    assert!(stale[0].read_to_end(&mut Vec::new()).await.is_err());

    let mut keep_alive = [1; FrameSize::BYTES];
    for stream in &mut silent {
        stream.read_exact(&mut keep_alive).await.unwrap();
        assert_eq!(FrameSize::from_bytes(keep_alive), FrameSize::default());
    }
    // One silent connection is enough.
    while silent[0].write_all(&keep_alive).await.is_ok() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    b.expect(Event::Down, "a").await;
}

#[tokio::test]
async fn a_bad_frame_ends_its_link_and_nothing_else() {
    let (mut b, address) = called_node();
    for (payload_bytes, head_bytes) in [(u64::MAX, 0), (0, 1)] {
        let size = FrameSize { payload_bytes, head_bytes, kept_payloads: 0 };
        let [mut stream, mut bulk] = call_as_a(&address).await;
        stream.write_all(&[&size.to_bytes()[..], &[99]].concat()).await.unwrap();
        // It keeps talking, so silence cannot be why the link ends.
        let keep_alive = FrameSize::default().to_bytes();
        while stream.write_all(&keep_alive).await.and(bulk.write_all(&keep_alive).await).is_ok() {}
        b.expect(Event::Up, "a").await;
        b.expect(Event::Down, "a").await;
    }
}

#[tokio::test]
async fn only_a_peer_with_the_secret_gets_a_stream() {
    let (listener, address) = listen();
    let mut listener = SecureListener::new(listener, key(1)).unwrap();
    let callers = async {
        let _mute = tokio::net::TcpStream::connect(&address).await.unwrap();
        assert_eq!(key(2).connect(&address).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
        key(1).connect(&address).await.unwrap()
    };
    let (stream, (_, accepted)) = tokio::join!(callers, listener.accept());
    assert_eq!(stream.get_ref().0.get_ref().local_addr().unwrap(), accepted);
}

#[test]
fn a_short_secret_is_refused() {
    let error = ClusterKey::from_secret(&[1; 31]).unwrap_err();
    assert_eq!(error.to_string(), "the secret has 31 bytes, and needs at least 32");
}
