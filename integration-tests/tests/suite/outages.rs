//! One role fails, and the others carry on.

use std::time::{Duration, Instant};

use crate::harness::*;

in_shapes!([split, wide]:
    publishes_wait_out_a_router_crash_and_arrive_once_in_order,
    clients_stay_connected_through_a_queue_node_crash,
    a_crashed_front_gives_up_its_deliveries_and_exclusive_queues,
    a_dead_letter_waits_for_a_router_even_through_a_crash,
);
in_shapes!([wide]:
    one_router_is_enough,
    a_router_that_dies_under_load_goes_unnoticed,
    a_router_that_hangs_under_load_goes_unnoticed,
    queues_on_other_nodes_outlive_a_queue_node,
);

/// Publishes "0" to "299" to "jobs" while `role` crashes with some of them on their way.
async fn publish_through_a_crash(cluster: &mut Cluster, publisher: &Client, role: &str) {
    let mut confirms = Vec::new();
    for number in 0..300 {
        if number == 150 {
            cluster.nodes_with(role).into_iter().for_each(|node| cluster.kill(node));
        }
        confirms.push(publisher.send("", "jobs", &number.to_string(), persistent()).await);
    }
    cluster.launch_all().await;
    all_confirmed(confirms).await;
}

async fn publishes_wait_out_a_router_crash_and_arrive_once_in_order(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("jobs").await;
    publish_through_a_crash(cluster, &publisher, "router").await;
    assert_eq!(consumer.drain("jobs").await, numbers(0..300));
}

async fn clients_stay_connected_through_a_queue_node_crash(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("jobs").await;
    publisher.queue("watched").await;
    let mut watched = consumer.consume("watched").await;
    publisher.publish("", "watched", "held").await;
    let held = watched.next().await;

    publish_through_a_crash(cluster, &publisher, "queue").await;
    assert_eq!(consumer.drain("jobs").await, numbers(0..300));
    let again = watched.next().await;
    assert_eq!((again.body(), again.redelivered), ("held", true));
    consumer.ack(&held).await;
    consumer.ack(&again).await;
    publisher.publish("", "watched", "new").await;
    assert_eq!(watched.next().await.body(), "new");
}

async fn a_crashed_front_gives_up_its_deliveries_and_exclusive_queues(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.declare("private", QueueDeclareOptions::exclusive(), table! {}).await;
    client.queue("jobs").await;
    client.fill("jobs", 3).await;
    let mut jobs = client.consume("jobs").await;
    jobs.bodies(3).await;
    cluster.crash_role("front").await;

    let client = cluster.client().await;
    client.await_ready("jobs", 3).await;
    assert_eq!(client.inspect("jobs").await.consumer_count(), 0);
    assert!(client.take("jobs").await.redelivered);
    until("the exclusive queue to go", async || !client.has_queue("private").await).await;
}

async fn a_dead_letter_waits_for_a_router_even_through_a_crash(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("dead").await;
    client.queue_with("jobs", dead_letters_to("dead", table! { "x-message-ttl" => 300 })).await;
    client.fill("jobs", 3).await;
    cluster.nodes_with("router").into_iter().for_each(|node| cluster.kill(node));
    client.await_ready("jobs", 0).await;
    cluster.crash_role("queue").await;

    assert_eq!(cluster.client().await.consume("dead").await.bodies(3).await, numbers(0..3));
}

async fn one_router_is_enough(cluster: &mut Cluster) {
    let (first, second) = cluster.clients().await;
    first.queue("jobs").await;
    for router in cluster.nodes_with("router") {
        cluster.kill(router);
        for publisher in [&first, &second] {
            publisher.fill("jobs", 20).await;
            assert_eq!(publisher.drain("jobs").await, numbers(0..20));
        }
        cluster.launch(router);
    }
}

async fn a_router_that_dies_under_load_goes_unnoticed(cluster: &mut Cluster) {
    let traffic = Traffic::start(cluster, &cluster.client().await.scattered_queues().await[..2]).await;
    let faults = async {
        for router in cluster.nodes_with("router").repeat(2) {
            cluster.kill(router);
            traffic.flows().await;
            cluster.launch(router);
        }
    };
    assert_eq!(traffic.during(faults).await.marked, 0);
}

/// It wakes up with batches that have long been sent again through the other.
async fn a_router_that_hangs_under_load_goes_unnoticed(cluster: &mut Cluster) {
    let traffic = Traffic::start(cluster, &cluster.client().await.scattered_queues().await[..2]).await;
    let faults = async {
        for router in cluster.nodes_with("router") {
            cluster.process(router).freeze();
            traffic.flows().await;
            cluster.process(router).thaw();
            traffic.flows().await;
        }
    };
    assert_eq!(traffic.during(faults).await.marked, 0);
}

#[tokio::test]
async fn a_front_that_stays_dead_or_hung_gives_up_its_deliveries_and_exclusive_queues() {
    let shape = Shape::of(&[
        ("dead", &["front"]),
        ("hung", &["front"]),
        ("survivor", &["front", "router", "queue", "catalog"]),
    ]);
    let mut cluster = Cluster::start(shape).await;
    let survivor = Client::connect(cluster.amqp("survivor")).await;
    survivor.queue("jobs").await;
    survivor.fill("jobs", 2).await;
    let mut holders = Vec::new();
    for front in ["dead", "hung"] {
        let client = Client::connect(cluster.amqp(front)).await;
        client.declare(front, QueueDeclareOptions::exclusive(), table! {}).await;
        holders.push((client.take("jobs").await, client));
    }
    cluster.kill("dead");
    cluster.process("hung").freeze();

    survivor.await_ready("jobs", 2).await;
    for body in numbers(0..2) {
        let job = survivor.take("jobs").await;
        assert_eq!((job.body(), job.redelivered), (&*body, true));
    }
    for name in ["dead", "hung"] {
        until("an exclusive queue to go", async || !survivor.has_queue(name).await).await;
        survivor.declare(name, QueueDeclareOptions::exclusive(), table! {}).await;
    }

    cluster.process("hung").thaw();
    Client::connect(cluster.amqp("hung")).await.publish("", "hung", "for its new owner").await;
    assert_eq!(survivor.drain("hung").await, ["for its new owner"]);
    cluster.assert_healthy();
}

#[tokio::test]
async fn publishers_wait_for_a_lost_queue_node_and_are_then_nacked_while_its_consumers_wait_on() {
    const WAIT: Duration = Duration::from_secs(1);
    let shape = Shape::split()
        .and("queue-2", &["queue"])
        .tuned("queue_node_wait", r#""1s""#)
        .rule("queues = 'far'\nnodes = ['queue-2']")
        .rule("queues = 'near'\nnodes = ['queue-1']");
    let mut cluster = Cluster::start(shape).await;
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("near").await;
    publisher.queue("far").await;
    let mut far = consumer.consume("far").await;
    publisher.publish("", "far", "before").await;
    assert_eq!(far.next().await.body(), "before");

    let lost = Instant::now();
    cluster.kill("queue-2");
    let mut confirms = Vec::new();
    for (queue, body) in [("near", "0"), ("far", "refused"), ("near", "1")] {
        confirms.push(publisher.send("", queue, body, persistent()).await);
    }
    for (confirm, acked) in confirms.into_iter().zip([true, false, true]) {
        assert_eq!(step("a verdict", confirm).await.unwrap().is_ack(), acked);
    }
    // The broker counts whole milliseconds.
    assert!(lost.elapsed() + Duration::from_millis(1) >= WAIT, "nacked after only {:?}", lost.elapsed());
    publisher.publish("", "near", "2").await;
    assert_eq!(consumer.drain("near").await, numbers(0..3));

    cluster.launch("queue-2");
    let again = far.next().await;
    assert_eq!((again.body(), again.redelivered), ("before", true));
    until("the router to hear of it", async || publisher.offer("", "far", "after").await.is_ack()).await;
    assert_eq!(far.next().await.body(), "after");
    cluster.assert_healthy();
}

/// This also shows that `scattered_queues`, on which other tests rely, does use both queue nodes.
async fn queues_on_other_nodes_outlive_a_queue_node(cluster: &mut Cluster) {
    let client = cluster.client().await;
    let queues = client.scattered_queues().await;
    cluster.kill("queue-2");
    let mut publishers = Vec::new();
    for queue in &queues {
        let publisher = cluster.client().await;
        publishers.push((tokio::spawn(publisher.send("", queue, "job", persistent()).await), publisher));
    }
    let confirmed = || publishers.iter().filter(|(confirm, _)| confirm.is_finished()).count();
    until("confirms from the surviving node", async || confirmed() > 0).await;
    for _ in 0..50 {
        assert!(!client.routes("", "nowhere").await);
    }
    assert!(confirmed() < queues.len(), "no queue was on the node that is down");

    cluster.launch("queue-2");
    for ((confirm, _publisher), queue) in publishers.into_iter().zip(&queues) {
        assert!(step("a confirm", confirm).await.unwrap().unwrap().is_ack());
        assert_eq!(client.drain(queue).await, ["job"]);
    }
}
