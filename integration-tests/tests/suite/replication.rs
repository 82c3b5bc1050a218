//! Replicas fail, and clients see no more than a pause.

use std::fs;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::harness::*;

in_shapes!([replicated]:
    each_queue_node_can_be_killed_under_load,
    each_queue_node_can_be_restarted_under_load,
    delivery_tags_outlive_a_leader_that_hangs,
    the_disks_can_be_replaced_one_after_another,
    only_shared_durable_queues_are_replicated_and_they_may_decline,
);

/// Three queues, which have three different leaders.
async fn queue_for_each_leader(cluster: &Cluster) -> Vec<String> {
    let (client, queues) = (cluster.client().await, numbers(0..3));
    for queue in &queues {
        client.queue(queue).await;
    }
    cluster.await_whole().await;
    for node in cluster.nodes_with("queue") {
        assert_eq!(cluster.load(node).await, (1, 3), "{node}");
    }
    queues
}

async fn each_queue_node_can_be_killed_under_load(cluster: &mut Cluster) {
    let traffic = Traffic::start(cluster, &queue_for_each_leader(cluster).await).await;
    let faults = async {
        for node in cluster.nodes_with("queue") {
            cluster.kill(node);
            traffic.flows().await;
            cluster.launch(node);
            cluster.await_whole().await;
        }
    };
    assert_eq!(traffic.during(faults).await.repeated, 0);
}

async fn each_queue_node_can_be_restarted_under_load(cluster: &mut Cluster) {
    let traffic = Traffic::start(cluster, &queue_for_each_leader(cluster).await).await;
    let restarts = async {
        for node in cluster.nodes_with("queue") {
            cluster.terminate(node).await;
            traffic.flows().await;
            cluster.launch(node);
            cluster.await_whole().await;
        }
    };
    assert_eq!(traffic.during(restarts).await.repeated, 0);
}

async fn delivery_tags_outlive_a_leader_that_hangs(cluster: &mut Cluster) {
    let (publisher, holder) = cluster.clients().await;
    publisher.queue("jobs").await;
    publisher.fill("jobs", 5).await;
    let got = holder.take("jobs").await;
    holder.prefetch(4).await;
    let mut jobs = holder.consume("jobs").await;
    let [early, late, requeued, _kept] = [jobs.next().await, jobs.next().await, jobs.next().await, jobs.next().await];

    let leader = cluster.home().await.leader;
    cluster.process(leader).freeze();
    // This one goes to a leader that will never log it.
    holder.ack(&early).await;
    publisher.publish("", "jobs", "5").await;
    assert_eq!(jobs.next().await.body(), "5");
    assert_eq!(publisher.inspect("jobs").await.consumer_count(), 1);
    cluster.process(leader).thaw();

    holder.requeue(&requeued).await;
    let again = jobs.next().await;
    assert_eq!((again.body(), again.redelivered), ("3", true));
    for message in [&got, &late, &again] {
        holder.ack(message).await;
    }
    holder.close_channel().await;
    publisher.await_ready("jobs", 2).await;
    assert_eq!(publisher.drain("jobs").await, ["4", "5"]);
}

async fn the_disks_can_be_replaced_one_after_another(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("backlog").await;
    client.fill("backlog", 100).await;
    client.queue("busy").await;
    let traffic = Traffic::start(cluster, &["busy"]).await;
    let replacements = async {
        for node in cluster.nodes_with("queue") {
            cluster.wipe(node);
            cluster.launch(node);
            cluster.await_whole().await;
        }
    };
    traffic.during(replacements).await;

    // So the definitions too come from rebuilt disks.
    cluster.crash().await;
    assert_eq!(cluster.client().await.drain("backlog").await, numbers(0..100));
}

async fn only_shared_durable_queues_are_replicated_and_they_may_decline(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.declare("transient", Default::default(), table! {}).await;
    client
        .declare("exclusive", QueueDeclareOptions { exclusive: true, ..QueueDeclareOptions::durable() }, table! {})
        .await;
    client.queue_with("lone", table! { "x-queue-type" => "quorum", "x-quorum-initial-group-size" => 1 }).await;
    for queue in ["transient", "exclusive", "lone"] {
        assert_eq!(cluster.trace(&client, queue, "queue").await.len(), 1, "{queue}");
    }
    client.queue("durable").await;
    assert!(cluster.trace(&client, "durable", "queue").await.len() >= 2, "confirmed before a majority had it");
    for node in cluster.nodes_with("queue") {
        assert_eq!(cluster.load(node).await.1, 1, "replicas on {node}");
    }
}

/// Three replicas of "jobs", which holds "0" to "99". The catalog is elsewhere, so the front keeps its lease throughout.
async fn three_replicas(queue_node_wait: &'static str) -> (Cluster, Client, [&'static str; 3]) {
    let shape = Shape::of(&[
        ("edge", &["front", "router", "catalog"]),
        ("queue-1", &["queue"]),
        ("queue-2", &["queue"]),
        ("queue-3", &["queue"]),
    ]);
    let cluster = Cluster::start(shape.tuned("queue_node_wait", queue_node_wait)).await;
    let client = cluster.client().await;
    client.queue("jobs").await;
    client.fill("jobs", 100).await;
    cluster.await_whole().await;
    cluster.await_preferred_leaders().await;
    let Home { leader, followers } = cluster.home().await;
    (cluster, client, [leader, followers[0], followers[1]])
}

/// Leaves `replica` as the only node that can lead, so that whatever is read next comes from its disk. "end" is added.
async fn hand_to(cluster: &mut Cluster, client: &Client, replica: &str, [last, first]: [&'static str; 2]) {
    cluster.await_whole().await;
    cluster.kill(first);
    client.publish("", "jobs", "end").await;
    cluster.kill(last);
    cluster.launch(first);
    client.inspect("jobs").await;
    until("it to lead", async || cluster.home().await.leader == replica).await;
}

async fn assert_holds_the_hundred(client: &Client) {
    assert_eq!(client.consume("jobs").await.bodies(101).await, [numbers(0..100), vec!["end".into()]].concat());
}

#[tokio::test]
async fn a_leader_without_followers_confirms_nothing() {
    let (mut cluster, client, [_, second, third]) = three_replicas("'2s'").await;
    for follower in [second, third] {
        cluster.process(follower).freeze();
    }
    assert!(client.offer("", "jobs", "on one disk").await.is_nack());

    cluster.process(third).thaw();
    until("a majority to confirm", async || client.offer("", "jobs", "on two").await.is_ack()).await;
    assert_eq!(client.drain("jobs").await[..100], numbers(0..100));
    cluster.assert_healthy();
}

/// A replica that lacks a confirmed message and one that has lost its disk are two of three, but must not go on.
#[tokio::test]
async fn a_wiped_replica_cannot_help_a_stale_one_to_lead() {
    let (mut cluster, client, [leader, wiped, stale]) = three_replicas("'5s'").await;
    cluster.kill(stale);
    client.publish("", "jobs", "end").await;
    cluster.kill(leader);
    cluster.wipe(wiped);
    cluster.launch(stale);
    cluster.launch(wiped);
    assert!(client.offer("", "jobs", "without the only good copy").await.is_nack());

    cluster.launch(leader);
    cluster.await_whole().await;
    assert_holds_the_hundred(&client).await;
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_follower_that_hangs_holds_nobody_up_and_catches_up_later() {
    // More than a link's buffers, the memory budget and one segment can hold.
    const BODIES: u32 = 70;
    let body = |number: u32| format!("{number:08}").repeat(128 * 1024);
    let (mut cluster, client, [leader, other, hung]) = three_replicas("'30s'").await;
    cluster.process(hung).freeze();
    for number in 0..BODIES {
        client.publish("", "jobs", &body(number)).await;
    }
    assert_eq!(cluster.home().await.leader, leader);

    cluster.process(hung).thaw();
    hand_to(&mut cluster, &client, hung, [leader, other]).await;
    let mut consumer = cluster.raw().await;
    consumer.consume("jobs", true).await;
    for expected in numbers(0..100).into_iter().chain((0..BODIES).map(body)).chain(["end".into()]) {
        assert!(consumer.delivery().await.1 == expected, "{expected:.8} differs");
    }
    cluster.assert_healthy();
}

/// Kills a replica, the leader if `place` is 0, and harms each of its files whose name ends in `extension`.
async fn check_rebuilt(place: usize, extension: &str, harm: fn(PathBuf)) {
    let (mut cluster, client, mut replicas) = three_replicas("'30s'").await;
    replicas.swap(0, place);
    let [victim, second, third] = replicas;
    cluster.kill(victim);
    let entries = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries(cluster.data(victim).join("partitions")).flat_map(entries);
    let files = Vec::from_iter(files.filter(|file| file.extension().is_some_and(|it| it == extension)));
    assert!(!files.is_empty());
    files.into_iter().for_each(harm);

    cluster.launch(victim);
    hand_to(&mut cluster, &client, victim, [second, third]).await;
    assert_holds_the_hundred(&client).await;
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_replica_whose_log_is_gone_is_rebuilt() {
    check_rebuilt(1, "log", |file| fs::remove_file(file).unwrap()).await;
}

#[tokio::test]
async fn a_leader_whose_log_was_cut_short_is_rebuilt() {
    check_rebuilt(0, "log", |file| fs::File::options().write(true).open(file).unwrap().set_len(1000).unwrap()).await;
}

#[tokio::test]
async fn a_replica_with_a_flipped_bit_in_a_message_is_rebuilt() {
    check_rebuilt(1, "log", |file| {
        let file = fs::File::options().read(true).write(true).open(file).unwrap();
        let mut start = Vec::new();
        (&file).take(1 << 16).read_to_end(&mut start).unwrap();
        // Each record names its queue, as its routing key.
        if let Some(offset) = start.windows(4).position(|bytes| bytes == b"jobs") {
            file.write_all_at(b"k", offset as u64).unwrap();
        }
    })
    .await;
}
