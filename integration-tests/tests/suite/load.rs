//! Bad neighbours, pressure, and running out of descriptors. How fast all of it is, `tools/measure` says.

use lapin::{Connection, ConnectionProperties};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::harness::*;
use crate::load_generator::{perf, start};

#[tokio::test]
async fn a_quiet_client_is_served_beside_floods_huge_messages_a_stalled_consumer_and_silent_sockets() {
    let mut cluster = Cluster::start(Shape::single().tuned("memory_budget", r#""2MiB""#)).await;
    let (quiet, mut stalled) = (cluster.client().await, cluster.raw().await);
    quiet.queue("unread").await;
    quiet.queue("quiet").await;
    stalled.consume("unread", true).await;
    let _silent = futures_util::future::join_all((0..200).map(|_| Raw::dial(cluster.first_front()))).await;
    let mut flood =
        start(&cluster, "guest:guest", "--queue unread --consumers 0 --publishers 32 --size 16 --duration 1m");
    until("the flood to build a backlog", async || quiet.ready("unread").await > 50_000).await;

    let exchange = async {
        let mut subscription = quiet.consume("quiet").await;
        for body in numbers(0..20) {
            quiet.publish("", "quiet", &body).await;
            assert_eq!(subscription.next().await.body(), body);
        }
    };
    let (huge, ()) = tokio::join!(perf(&cluster, "--size 4MiB --publishers 6 --count 12 --confirms", 0), exchange);
    assert_eq!((&huge["received"], flood.status()), (&json!(12), None));
    cluster.assert_healthy();
}

#[tokio::test]
async fn only_those_who_feed_a_lost_node_are_blocked_and_their_heartbeats_do_not_end_them() {
    let shape = Shape::of(&[("all-1", &["front", "router", "queue", "catalog"]), ("queue-2", &["queue"])])
        .tuned("memory_budget", r#""1MiB""#)
        .rule("queues = \"far\"\nnodes = [\"queue-2\"]")
        .rule("queues = \"near\"\nnodes = [\"all-1\"]");
    let mut cluster = Cluster::start(shape).await;
    let other = cluster.client().await;
    other.queue("far").await;
    other.queue("near").await;
    let url = format!("amqp://{}?heartbeat=2", cluster.first_front());
    let feeder = step("a connection", Connection::connect(&url, ConnectionProperties::default())).await.unwrap();
    let channel = step("a channel", feeder.create_channel()).await.unwrap();

    cluster.kill("queue-2");
    let body = vec![0; 600_000];
    let publish = channel.basic_publish("".into(), "far".into(), Default::default(), &body, persistent());
    step("a publish", publish).await.unwrap();
    // This one is as silent to the broker as the feeder, which is not being read. It is dropped, and the feeder is not.
    let tuning = connection::TuneOk { channel_max: 1, frame_max: 4096, heartbeat: 2 };
    let mut silent = Raw::tuned(cluster.first_front(), tuning).await;
    until("connection.blocked", async || feeder.status().blocked()).await;
    silent.read_to_end().await;
    other.fill("near", 100).await;
    assert!(!other.connection.status().blocked());

    cluster.launch("queue-2");
    until("connection.unblocked", async || !feeder.status().blocked()).await;
    other.await_ready("far", 1).await;
    assert!(feeder.status().connected());
    cluster.assert_healthy();
}

#[tokio::test]
async fn running_out_of_descriptors_is_reported_and_harms_no_client_and_new_ones_wait() {
    // Each shard has descriptors of its own, so those of a large machine would use up the limit.
    let mut cluster = Cluster::start(Shape::single().tuned("shards", "2")).await;
    let client = cluster.client().await;
    let limit = Rlimit { current: Some(200), ..getrlimit(Resource::Nofile) };
    prlimit(Pid::from_raw(cluster.process("serve").id().cast_signed()), Resource::Nofile, limit).unwrap();

    let mut crowd = futures_util::future::join_all((0..200).map(|_| Raw::dial(cluster.first_front()))).await;
    until("a report", async || cluster.process("serve").output().contains("Too many open files")).await;
    // A client that leaves makes room for one other, and none gets a descriptor of the last quarter.
    let folder = format!("/proc/{}/fd", cluster.process("serve").id());
    let descriptors = || std::fs::read_dir(&folder).unwrap().flatten();
    let is_socket =
        |it: &std::fs::DirEntry| it.path().read_link().is_ok_and(|to| to.to_string_lossy().starts_with("socket:"));
    let number = |it: std::fs::DirEntry| it.file_name().to_str().unwrap().parse::<u32>().unwrap();
    let sockets = || descriptors().filter(is_socket).map(|it| it.path().read_link().ok()).collect::<Vec<_>>();
    for _ in 0..3 {
        let before = sockets();
        crowd.remove(0);
        until("the next to be let in", async || sockets().iter().any(|it| !before.contains(it))).await;
    }
    let reserved = Vec::from_iter(descriptors().filter(is_socket).map(number).filter(|&number| number >= 150));
    assert!(reserved.len() <= 1, "only the listener's look for a free one may be among {reserved:?}");
    let mut late = Raw::dial(cluster.first_front()).await;
    // The first queue opens its log's files.
    client.queue("jobs").await;
    client.fill("jobs", 10).await;

    drop(crowd);
    late.log_in("PLAIN", b"\0guest\0guest").await;
    assert_eq!(cluster.client().await.drain("jobs").await, numbers(0..10));
    cluster.assert_healthy();
}

#[tokio::test]
async fn messages_flow_whatever_a_node_prefers_and_on_pinned_cores() {
    for prefer in [r#""latency""#, r#""throughput""#] {
        let mut cluster =
            Cluster::start(Shape::single().sharded().tuned("prefer", prefer).tuned("pin_cores", "true")).await;
        assert_eq!(perf(&cluster, "--persistent --confirms --acks --count 2000", 0).await["received"], 2000);
        cluster.assert_healthy();
    }
}
