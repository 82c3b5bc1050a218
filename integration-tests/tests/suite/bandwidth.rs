//! No byte is spent twice, by the kernel's own counts. `--nocapture` shows the figures.

use crate::harness::*;

const KIB: usize = 1024;
/// Queues in a fan-out.
const WIDTH: usize = 20;
/// The most that a message may cost on a link, in bodies.
const ONE_COPY: f64 = 1.2;
/// Body sizes, each with a number of messages beside which declares and heartbeats do not count.
const LOADS: [(usize, usize); 3] = [(256, 4000), (4 * KIB, 400), (256 * KIB, 12)];

/// From the nodes whose names start with one text, to those of the other.
type Link = (&'static str, &'static str);

/// Declares `fan-0`, `fan-1`, ... from two connections, and so from two shards.
async fn declare_fan(cluster: &Cluster) {
    let clients = [cluster.client().await, cluster.client().await];
    for index in 0..WIDTH {
        clients[index / 2 % 2].queue(&format!("fan-{index}")).await;
    }
}

/// Sends messages to the first `queues` of those, and gives what each of the links carried, in bodies a message.
async fn fan_out(
    cluster: &Cluster,
    queues: usize,
    (size, count): (usize, usize),
    flags: &str,
    links: &[Link],
) -> Vec<f64> {
    let url = format!("amqp://{}", cluster.first_front());
    let load = format!("--exchange-type fanout --queue fan --queues {queues} --size {size} --count {count} {flags}");
    let mut perf = warren(&["perf", "--timeout", "30s", "--confirms", "--url", &url]);
    perf.args(load.split(' '));
    let meter = Meter::start(cluster);
    assert!(cluster.spawn("perf", perf).exit().await.success());
    let reading = meter.read(cluster);
    let cost = |(from, to): &Link| {
        let bodies = reading.bytes(from, to) as f64 / (size * count) as f64;
        println!("{queues} queues, {size} byte bodies, {flags}, {from} to {to}: {bodies:.3} bodies a message");
        bodies
    };
    links.iter().map(cost).collect()
}

fn assert_one_copy(costs: Vec<f64>) {
    assert!(costs.iter().all(|bodies| (1.0..=ONE_COPY).contains(bodies)), "{costs:.3?}");
}

#[tokio::test]
async fn a_body_crosses_once_for_many_queues_and_once_for_their_consumers() {
    let cluster = Cluster::start(Shape::split().sharded()).await;
    declare_fan(&cluster).await;
    let links = [("front", "router"), ("router", "queue"), ("queue", "front")];
    for load in LOADS {
        assert_one_copy(fan_out(&cluster, WIDTH, load, "--consumers 20", &links).await);
    }
    // One at a time, no message shares a batch with another.
    assert_one_copy(fan_out(&cluster, WIDTH, (16 * KIB, 100), "--consumers 20 --in-flight 1", &links).await);

    // A tiny body is outweighed by its own envelope, so here the measure is what it costs for two queues.
    let few = fan_out(&cluster, 2, (16, 20_000), "--consumers 2", &links).await;
    let many = fan_out(&cluster, WIDTH, (16, 20_000), "--consumers 20", &links).await;
    assert!(many.iter().zip(&few).all(|(many, few)| *many <= ONE_COPY * few));
}

#[tokio::test]
async fn a_body_crosses_between_sites_once_for_queues_on_several_nodes() {
    let shape = Shape::of(&[
        ("oslo-front", &["front", "router"]),
        ("paris-router", &["router"]),
        ("paris-queue-1", &["queue", "catalog"]),
        ("paris-queue-2", &["queue"]),
    ]);
    let cluster = Cluster::start(shape.sharded().set("oslo", "site", "'oslo'").set("paris", "site", "'paris'")).await;
    declare_fan(&cluster).await;
    let links = [("oslo", "paris"), ("paris-router", "paris-queue-1"), ("paris-router", "paris-queue-2")];
    for load in LOADS {
        assert_one_copy(fan_out(&cluster, WIDTH, load, "--consumers 0", &links).await);
    }

    let client = cluster.client().await;
    for index in 0..WIDTH {
        assert_eq!(
            client.ready(&format!("fan-{index}")).await as usize,
            LOADS.iter().map(|(_, count)| count).sum::<usize>()
        );
    }
}

/// Publishes to a few keys that nothing is bound to, and then to one of them that has been bound meanwhile.
async fn check_unwanted(shape: Shape) {
    const BURSTS: usize = 10;
    const BURST: usize = 1000;
    let cluster = Cluster::start(shape).await;
    let client = cluster.client().await;
    client.queue("wanted").await;
    client.bind("wanted", "amq.topic", "wanted.#").await;
    let mut publisher = cluster.raw().await;
    publisher.select_confirms().await;

    let (meter, body) = (Meter::start(&cluster), "x".repeat(KIB));
    for burst in 1..=BURSTS {
        (0..BURST).for_each(|number| publisher.publish("amq.topic", &format!("unwanted.{}", number % 10), &body));
        while receive!(publisher, Basic, basic::Ack).delivery_tag < (burst * BURST) as u64 {}
    }
    let share = meter.read(&cluster).bytes("", "") as f64 / (BURSTS * BURST * KIB) as f64;
    println!("unwanted traffic costs {:.2}% of its size behind the front", 100.0 * share);
    assert!(share < 0.05);

    client.bind("wanted", "amq.topic", "unwanted.7").await;
    publisher.publish("amq.topic", "unwanted.7", "wanted now");
    publisher.flush().await;
    assert_eq!(client.take("wanted").await.body(), "wanted now");
}

#[tokio::test]
async fn an_unwanted_message_stops_at_a_front_that_routes() {
    check_unwanted(Shape::of(&[("front", &["front", "router"]), ("queue", &["queue", "catalog"])])).await;
}

#[tokio::test]
async fn an_unwanted_message_stops_at_a_front_that_does_not_route() {
    check_unwanted(Shape::split()).await;
}
