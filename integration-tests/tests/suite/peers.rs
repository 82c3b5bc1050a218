//! Applications that hold their own router and queues, and join a cluster of real processes.

use std::process::Command;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::timeout;
use warren_broker::Topology;
use warren_broker::embed::{Exchange, Options, Peer, Properties, Queue};

use crate::console::Visitor;
use crate::embedding::{confirmed, next, stream};
use crate::harness::*;

fn topology(cluster: &Cluster) -> Topology {
    Topology::read(&cluster.folder().join("topology.toml")).unwrap()
}

async fn join(cluster: &Cluster, name: &str) -> Peer {
    step("a peer to join", Peer::join(&topology(cluster), name, "127.0.0.1:0")).await.unwrap()
}

/// A peer in a process of its own, once it has bound a queue of its name to `amq.fanout`.
async fn application(cluster: &Cluster, name: &str, log: &str) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_peer-under-test"));
    command.arg(name);
    let process = cluster.spawn(log, command);
    until("a peer to bind its queue", async || process.stdout().contains("bound")).await;
    process
}

/// The names in a list of the API, in order.
async fn names(cluster: &Cluster, path: &str) -> Vec<String> {
    let list = cluster.api().get(path).await;
    let mut names = Vec::from_iter(list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()));
    names.sort();
    names
}

#[tokio::test]
async fn peers_and_amqp_clients_exchange_messages_and_a_peer_that_leaves_takes_only_its_own_queues() {
    let mut cluster = Cluster::start(Shape::split()).await;
    let (peer, client) = (join(&cluster, "shop").await, cluster.client().await);
    peer.declare_queue(Queue::here("inbox")).await.unwrap();
    client.bind("inbox", "amq.topic", "order.*").await;
    client.publish("amq.topic", "order.paid", "from a client").await;
    let mut inbox = peer.consume("inbox", 10).await.unwrap();
    let delivery = next(&mut inbox).await;
    assert_eq!((delivery.key(), delivery.body()), (&b"order.paid"[..], &b"from a client"[..]));

    // The peer has the fewest queues, so each of these would go there if it could.
    let ordinary = ["q1", "q2", "q3", "q4"];
    for queue in &ordinary[..3] {
        client.declare(queue, QueueDeclareOptions::default(), table! {}).await;
    }
    peer.declare_queue(Queue::durable("q4")).await.unwrap();
    let mut publisher = peer.publisher("").await.unwrap();
    publisher.set_properties(&Properties { delivery_mode: Some(2), ..Properties::default() }).unwrap();
    confirmed(&mut publisher, "q4", b"from a peer").await.unwrap();
    assert_eq!(client.drain("q4").await, ["from a peer"]);

    assert_eq!(cluster.api().get("/api/nodes/shop").await["peer"], true);
    cluster.api().await_value("/api/queues/%2F/inbox", "/node", json!("shop")).await;
    cluster.api().put("/api/users/viewer", json!({"password": "viewer-password", "tags": "monitoring"})).await;
    let visitor = Visitor::log_in(&cluster, "viewer").await;
    until("the map to show the peer", async || visitor.get("/console/map").await.text.contains("shop")).await;
    for (name, cause) in [("shop", "another process is running"), ("queue-1", "give the peer another name")] {
        let refusal = Peer::join(&topology(&cluster), name, "127.0.0.1:0").await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(!cluster.process("queue-1").stderr().contains("lost the link to shop"), "a namesake must not disturb it");

    publisher.publish("q1", b"last words").await.unwrap();
    peer.close().await.unwrap();
    assert_eq!(client.drain("q1").await, ["last words"]);
    until("the peer to be gone", async || names(&cluster, "/api/nodes").await == ["front-1", "queue-1", "router-1"])
        .await;
    until("its queue to be gone", async || names(&cluster, "/api/queues").await == ordinary).await;
    assert!(!client.routes("amq.topic", "order.paid").await);
    assert!(!visitor.get("/console/map").await.text.contains("shop"));

    // The name is free at once, and the catalog's file holds together.
    cluster.crash_role("catalog").await;
    let peer = join(&cluster, "shop").await;
    peer.declare_queue(Queue::here("inbox")).await.unwrap();
    let (mut publisher, mut consumer) = (peer.publisher("").await.unwrap(), peer.consume("q4", 10).await.unwrap());
    stream(&mut publisher, "q4", &mut consumer, 0..100).await;
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_brokerless_stream_sends_only_what_is_wanted_and_outlasts_the_whole_cluster() {
    let mut cluster = Cluster::start(Shape::split()).await;
    let (producer, display) = tokio::join!(join(&cluster, "producer"), join(&cluster, "display"));
    producer.declare_exchange(Exchange::topic("readings")).await.unwrap();
    let queue = display.declare_queue(Queue::private()).await.unwrap();
    let mut publisher = producer.publisher("readings").await.unwrap();
    let mut consumer = display.consume(&queue, 0).await.unwrap();
    let mut cost_of_a_megabyte = async || {
        let before = producer.bytes_sent();
        for number in 0..1000u32 {
            publisher.publish("heat", &number.to_be_bytes().repeat(250)).await.unwrap();
        }
        step("a flush", publisher.flush()).await.unwrap();
        producer.bytes_sent() - before
    };
    // Links also carry heartbeats, and answers to the console's questions.
    assert!(cost_of_a_megabyte().await < 20_000);
    display.bind(&queue, "readings", "heat").await.unwrap();
    assert!((1_000_000..1_100_000).contains(&cost_of_a_megabyte().await));
    for _ in 0..1000 {
        next(&mut consumer).await.ack();
    }

    ["front-1", "router-1"].into_iter().for_each(|node| cluster.kill(node));
    stream(&mut publisher, "heat", &mut consumer, 0..10_000).await;
    confirmed(&mut publisher, "unbound", b"").await.unwrap();

    // Confirms stop when the lease runs out, and the rest goes on.
    cluster.kill("queue-1");
    let mut careful = producer.publisher("readings").await.unwrap();
    let held = until_some("confirms to stop", async || {
        let mut confirm = careful.publish_confirmed("unbound", b"").await.unwrap();
        timeout(Duration::from_secs(2), &mut confirm).await.is_err().then_some(confirm)
    })
    .await;
    stream(&mut publisher, "heat", &mut consumer, 10_000..200_000).await;
    cluster.launch_all().await;
    step("the confirm that was held", held).await.unwrap();
    stream(&mut publisher, "heat", &mut consumer, 0..10).await;
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_peer_that_is_killed_or_cut_off_leaves_nothing_and_its_publishers_go_on() {
    let mut cluster = Cluster::start(Shape::split()).await;
    // After a crash its name can be taken again at once, without waiting for its lease.
    application(&cluster, "victim", "first-run").await.kill();
    let mut victim = application(&cluster, "victim", "second-run").await;
    let mut sleeper = application(&cluster, "sleeper", "sleeper").await;
    let (producer, client) = (join(&cluster, "producer").await, cluster.client().await);
    let mut publisher = producer.publisher("amq.fanout").await.unwrap();
    confirmed(&mut publisher, "", b"taken").await.unwrap();
    assert_eq!(client.ready("victim").await, 1);

    victim.kill();
    sleeper.freeze();
    // They are answered when its lease runs out, well before `queue_node_wait`.
    let stranded =
        async { tokio::join!(confirmed(&mut publisher, "", b"lost"), client.offer("amq.fanout", "", "lost")) };
    let (own, clients) = timeout(Duration::from_secs(25), stranded).await.unwrap();
    assert!(own.is_err() && clients.is_nack());
    let rest = ["front-1", "producer", "queue-1", "router-1"];
    until("both to be gone", async || names(&cluster, "/api/nodes").await == rest).await;
    assert!(!client.has_queue("victim").await && !client.routes("amq.fanout", "").await);
    until("the producer to hear of it", async || confirmed(&mut publisher, "", b"unwanted").await.is_ok()).await;
    sleeper.thaw();
    assert!(!sleeper.exit().await.success() && sleeper.stderr().contains("forgotten it"), "{}", sleeper.output());

    // A peer routes for nobody else, so with the router gone a client's message waits.
    client.queue("kept").await;
    cluster.kill("router-1");
    let mut waiting = client.send("", "kept", "waits", BasicProperties::default()).await;
    assert!(timeout(Duration::from_millis(500), &mut waiting).await.is_err());
    cluster.launch_all().await;
    assert!(step("the confirm", waiting).await.unwrap().is_ack());
    cluster.assert_healthy();
}

#[tokio::test]
async fn the_applications_of_a_static_topology_need_no_broker() {
    let nodes = [("sensor", &["front", "router"][..]), ("display", &["front", "router", "queue", "catalog"])];
    let cluster = Cluster::prepare(Shape::of(&nodes));
    let topology = topology(&cluster);
    let both = async { tokio::try_join!(Peer::member(&topology, "sensor"), Peer::member(&topology, "display")) };
    let (sensor, display) = step("both to start", both).await.unwrap();
    display.declare_queue(Queue::here("readings")).await.unwrap();
    let (mut publisher, mut consumer) =
        (sensor.publisher("").await.unwrap(), display.subscribe("readings").await.unwrap());
    stream(&mut publisher, "readings", &mut consumer, 0..10_000).await;
    assert!(tokio::net::TcpStream::connect(cluster.amqp("display")).await.is_err(), "there is no AMQP port");
    sensor.close().await.unwrap();
    display.close().await.unwrap();
}

#[tokio::test]
async fn a_consumer_reads_exactly_how_many_datagram_messages_it_missed() {
    const COUNT: u64 = 3000;
    let keys = "exchange = \"amq.fanout\"\nvia = \"unix\"\nmode = \"best-effort\"";
    let cluster = Cluster::start(Shape::split().transport(keys)).await;
    let body = async {
        let options = Options { on_this_thread: true, ..Options::default() };
        let desk = options.join(&topology(&cluster), "desk", "127.0.0.1:0").await.unwrap();
        let queue = desk.declare_queue(Queue::private()).await.unwrap();
        // The bind comes second, so that the desk knows the feed once it is answered.
        let feed = join(&cluster, "feed").await;
        desk.bind(&queue, "amq.fanout", "").await.unwrap();
        let mut consumer = desk.subscribe(&queue).await.unwrap();
        let mut publisher = feed.publisher("amq.fanout").await.unwrap();
        stream(&mut publisher, "", &mut consumer, 0..1).await;

        // The desk's thread is blocked, and reads nothing, while more is sent than its socket holds.
        let burst = async {
            for _ in 1..COUNT {
                publisher.publish("", &[0; 8192]).await.unwrap();
            }
            publisher.flush().await.unwrap();
        };
        let run = || tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(burst);
        std::thread::scope(|scope| scope.spawn(run).join().unwrap());

        let mut received = 1;
        let intake = until_some("every message to be accounted for", async || {
            received += std::iter::from_fn(|| consumer.next().now_or_never()).count() as u64;
            Some(desk.datagrams_from("feed")).filter(|intake| received + intake.missed == COUNT)
        })
        .await;
        assert!(intake.missed > 0 && intake.gaps > 0 && intake.messages == received, "{intake:?}");
        assert_eq!((desk.datagrams(), desk.datagrams_from("router-1").messages), (intake, 0));
        desk.close().await.unwrap();
    };
    tokio::task::LocalSet::new().run_until(body).await;
}

#[tokio::test]
async fn a_producer_that_closes_first_sends_what_waits_for_its_pace() {
    // At this rate they take most of a second, and all fit the stream's own buffer.
    const COUNT: u8 = 50;
    let keys = "exchange = \"amq.fanout\"\nvia = \"udp\"\nrate = \"64KiB\"";
    let cluster = Cluster::start(Shape::split().transport(keys)).await;
    let (desk, feed) = tokio::join!(join(&cluster, "desk"), join(&cluster, "feed"));
    let queue = desk.declare_queue(Queue::private()).await.unwrap();
    desk.bind(&queue, "amq.fanout", "").await.unwrap();
    let (mut publisher, mut consumer) =
        (feed.publisher("amq.fanout").await.unwrap(), desk.subscribe(&queue).await.unwrap());
    for number in 0..COUNT {
        publisher.publish("", &[number; 1000]).await.unwrap();
    }
    feed.close().await.unwrap();
    for number in 0..COUNT {
        assert_eq!(next(&mut consumer).await.body(), [number; 1000]);
    }
    let intake = desk.datagrams_from("feed");
    assert_eq!((intake.messages, intake.missed), (COUNT.into(), 0));
}
