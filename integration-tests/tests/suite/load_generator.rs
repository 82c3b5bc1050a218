//! `warren perf`.

use serde_json::Value;

use crate::harness::*;

in_every_shape!(
    every_workload_passes_its_check,
    a_backlog_is_filled_kept_through_a_crash_and_drained,
    loss_fails_the_check,
    crowds_of_connections_and_definitions_come_and_go,
);
// These are about the generator alone.
in_shapes!([single]:
    repeats_and_disorder_fail_the_check,
    a_share_of_deliveries_can_be_held_unacknowledged,
    an_interrupted_run_reports_and_cleans_up,
    errors_are_one_line_and_never_show_the_password,
);

pub fn start(cluster: &Cluster, login: &str, flags: &str) -> Process {
    let mut command = warren(&["perf"]);
    command.args(flags.split(' ')).args(["--json", "--url", &format!("amqp://{login}@{}", cluster.first_front())]);
    cluster.spawn(&format!("perf-{}", cluster.folder().read_dir().unwrap().count()), command)
}

/// Runs to the end, with this exit code, and gives the report.
pub async fn perf(cluster: &Cluster, flags: &str, code: i32) -> Value {
    let mut process = start(cluster, "guest:guest", flags);
    assert_eq!(process.exit().await.code(), Some(code), "{flags}");
    serde_json::from_str(&process.stdout()).unwrap()
}

async fn every_workload_passes_its_check(cluster: &mut Cluster) {
    for (flags, published, received) in [
        ("--size 0", 5000, 5000),
        ("--size 1MiB --acks", 5, 5),
        ("--persistent --confirms 20 --acks 7 --prefetch 10 --publishers 3 --consumers 2 --threads 2", 300, 300),
        ("--exchange-type fanout --queues 4 --consumers 2", 1000, 4000),
        ("--exchange-type direct --queues 2 --keys 5 --rate 2000", 200, 200),
        ("--exchange-type topic --queues 2 --keys 9 --publishers 2", 1000, 1000),
        ("--exchange-type headers --queues 3 --priorities 4", 1000, 1000),
        ("--exchange-type topic --queues 2 --unique-keys --batch 1", 300, 300),
        ("--exchange-type direct --keys 3 --unique-keys --publishers 2", 300, 300),
        ("--queues 5 --channels 3 --acks --prefetch 10 --shuffle-acks 9", 500, 500),
        ("--publishers 3 --in-flight-each 5 --exchange-type fanout --queues 2", 300, 600),
        ("--ttl 1ms --queue-type quorum", 500, 500),
        ("--transaction 30 --persistent", 100, 100),
        ("--retry 1ms --acks --persistent --queues 2", 500, 500),
        ("--mode get --acks --queues 2", 30, 30),
        ("--mode reply --publishers 2 --priorities 2", 30, 30),
    ] {
        let report = perf(cluster, &format!("{flags} --count {published}"), 0).await;
        assert_eq!([&report["published"], &report["received"]], [published, received], "{flags}");
        assert_eq!(report["latency_us"]["p99"].is_number(), flags != "--size 0", "{flags}");
    }
}

async fn a_backlog_is_filled_kept_through_a_crash_and_drained(cluster: &mut Cluster) {
    perf(cluster, "--queue backlog --consumers 0 --count 5000 --size 100 --persistent --confirms", 0).await;
    cluster.crash().await;
    let forward = "--queue backlog --publishers 0 --acks --size 100 --forward copies";
    assert_eq!(perf(cluster, forward, 0).await["received"], 5000);
    assert_eq!(perf(cluster, "--queue copies --publishers 0", 0).await["received"], 5000);
    assert_eq!(cluster.client().await.ready("backlog").await, 0);
}

async fn crowds_of_connections_and_definitions_come_and_go(cluster: &mut Cluster) {
    // That is enough bindings for routers to take them down in steps.
    assert_eq!(
        perf(cluster, "definitions --name crowd --queues 3 --bindings 1500 --at-once 50", 0).await["count"],
        1504
    );
    let client = cluster.client().await;
    let publish = async |key: &str| {
        let publish = client.basic_publish("crowd".into(), key.into(), Default::default(), b"", persistent());
        all_confirmed([publish.await.unwrap()]).await;
    };
    publish("key-1498").await;
    assert_eq!(client.ready("crowd-1").await, 1);

    assert_eq!(perf(cluster, "connections --count 20 --consume crowd-1 --consumers 30 --stall", 0).await["count"], 20);
    client.await_ready("crowd-1", 1).await;

    perf(cluster, "definitions --name crowd --queues 2 --delete queues", 0).await;
    perf(cluster, "definitions --name crowd --queues 3", 0).await;
    publish("key-1498").await;
    publish("key-1499").await;
    assert_eq!([client.ready("crowd-1").await, client.ready("crowd-2").await], [0, 1]);

    assert!(perf(cluster, "churn --rate 100 --duration 200ms", 0).await["count"].as_u64() > Some(0));
}

async fn loss_fails_the_check(cluster: &mut Cluster) {
    // The timeout is for declares too, so the one that waits for a disk is made here.
    cluster.client().await.queue_with("short", table! { "x-max-length" => 1 }).await;
    // One transaction arrives all at once, so all but a few of its messages overflow.
    let flags =
        "--queue short --queue-arg x-max-length=1 --acks --prefetch 1 --transaction 500 --count 500 --timeout 5s";
    let report = perf(cluster, flags, 1).await;
    let [lost, received] = ["lost", "received"].map(|name| report[name].as_u64().unwrap());
    assert!(lost > 0 && lost + received == 500, "{report}");
}

async fn repeats_and_disorder_fail_the_check(cluster: &mut Cluster) {
    perf(cluster, "--queue sound --consumers 0 --count 5", 0).await;
    let client = cluster.client().await;
    let mut bodies = Vec::new();
    for _ in 0..5 {
        bodies.push(client.take("sound").await.0.data);
    }
    client.queue("mangled").await;
    for index in [0, 2, 1, 1, 4] {
        let publish =
            client.basic_publish("".into(), "mangled".into(), Default::default(), &bodies[index], persistent());
        all_confirmed([publish.await.unwrap()]).await;
    }
    let report = perf(cluster, "--queue mangled --publishers 0 --count 4", 1).await;
    assert_eq!([&report["out_of_order"], &report["duplicated"], &report["lost"]], [1, 1, 1]);
}

async fn a_share_of_deliveries_can_be_held_unacknowledged(cluster: &mut Cluster) {
    let mut holder = start(cluster, "guest:guest", "--queue jobs --count 1000 --acks --leave-unacked 2 --hold 1h");
    let report: Value = until_some("the report", async || serde_json::from_str(&holder.stdout()).ok()).await;
    assert_eq!(report["left_unacked"], 20);
    let client = cluster.client().await;
    assert_eq!(client.ready("jobs").await, 0);

    holder.signal(Signal::INT);
    assert!(holder.exit().await.success());
    client.await_ready("jobs", 20).await;
}

async fn an_interrupted_run_reports_and_cleans_up(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("named").await;
    // Its dead letters show the names of what it has declared.
    let mut spy = client.consume("named").await;
    let mut run = start(
        cluster,
        "guest:guest",
        "--queue named --ttl 1ms --exchange-type direct --rate 100 --duration 1h --timeout 3s",
    );
    let stolen = spy.next().await;
    let name = |header| stolen.header(header).unwrap().as_long_string().unwrap().to_string();
    let (queue, exchange) = (name("x-first-death-queue"), name("x-first-death-exchange"));
    assert!(client.has_queue(&queue).await && client.has_exchange(&exchange).await);

    run.signal(Signal::INT);
    assert_eq!(run.exit().await.code(), Some(1), "it should miss the message that was taken from it");
    assert!(!client.has_queue(&queue).await && !client.has_exchange(&exchange).await);
    assert!(client.has_queue("named").await);
}

async fn errors_are_one_line_and_never_show_the_password(cluster: &mut Cluster) {
    let fails = async |cluster: &Cluster, login, flags, cause| {
        let mut process = start(cluster, login, flags);
        assert_eq!(process.exit().await.code(), Some(2));
        let output = process.output();
        assert!(output.lines().count() == 1 && output.contains(cause) && !output.contains("hunter2"), "{output}");
    };
    fails(cluster, "guest:hunter2", "--count 1", "ACCESS_REFUSED").await;
    fails(cluster, "guest:hunter2#", "--count 1", "the URL must look like").await;
    fails(cluster, "guest:hunter2", "--consumers 0", "--queue").await;
    fails(cluster, "guest:hunter2", "--in-flight-each 5 --size 15", "--size of 16 or more").await;
    fails(cluster, "guest:guest", "--publishers 0 --queue missing", "no queue 'missing'").await;
    cluster.kill("serve");
    fails(cluster, "guest:hunter2", "--count 1", "cannot connect to").await;
}
