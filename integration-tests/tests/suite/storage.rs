//! Data folders: damage, repair, backup, and the formats of earlier releases.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

in_shapes!([single, split]: a_backup_of_a_busy_node_holds_every_message_confirmed_before_it);

/// Runs `warren storage` on the queue node's folder.
async fn storage(cluster: &Cluster, arguments: &[&str]) -> (bool, String) {
    let mut command = warren(&["storage"]);
    command.args(arguments).arg("--data").arg(data(cluster));
    let mut process = cluster.spawn(&format!("storage-{}", arguments.concat()), command);
    (process.exit().await.success(), process.output())
}

fn data(cluster: &Cluster) -> PathBuf {
    cluster.folder().join("data").join(cluster.nodes_with("queue")[0])
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Changes one bit of the only place where `text` is stored, and gives the file's name.
pub fn damage(folder: &Path, text: &str) -> String {
    let found = files_under(&folder.join("partitions")).into_iter().find_map(|path| {
        let bytes = fs::read(&path).ok().filter(|_| path.extension().is_some_and(|ending| ending == "log"))?;
        Some((bytes.windows(text.len()).position(|window| window == text.as_bytes())?, path, bytes))
    });
    let (offset, path, mut bytes) = found.unwrap();
    bytes[offset] ^= 1;
    fs::write(&path, bytes).unwrap();
    path.file_name().unwrap().display().to_string()
}

#[tokio::test]
async fn damage_stops_one_partition_and_a_repair_loses_only_what_it_announced() {
    let mut cluster = Cluster::start(Shape::single()).await;
    cluster.retune("shards", "2").await;
    cluster.retune("spread", "true").await;
    // Each connection is on its own shard, and so are the queues that it declares.
    let (first, second) = (cluster.client().await, cluster.client().await);
    first.queue("harmed").await;
    second.queue("spared").await;
    for body in ["before", "the damaged message", "after"] {
        first.publish("", "harmed", body).await;
    }
    first.fill("spared", 3).await;
    assert!(storage(&cluster, &["repair"]).await.1.contains("locked by another process"));
    cluster.terminate("serve").await;
    let file = damage(&data(&cluster), "the damaged message");

    cluster.launch_all().await;
    let client = cluster.client().await;
    assert!(client.offer("", "harmed", "refused").await.is_nack());
    assert_eq!(client.ready("spared").await, 3);
    assert!(cluster.process("serve").stderr().contains(&format!("{file} is damaged at offset ")));
    cluster.terminate("serve").await;

    let contents = || Vec::from_iter(files_under(&data(&cluster).join("partitions")).iter().flat_map(fs::read));
    let before = contents();
    for command in ["check", "repair"] {
        let (sound, report) = storage(&cluster, &[command]).await;
        assert!(!sound && report.contains(&file) && report.contains("lost: 1 messages of queue 'harmed'"), "{report}");
    }
    assert!(contents() == before, "a file was changed without --yes");
    assert!(storage(&cluster, &["repair", "--yes"]).await.0 && storage(&cluster, &["check"]).await.0);

    cluster.launch_all().await;
    let client = cluster.client().await;
    assert_eq!(client.drain("harmed").await, ["before", "after"]);
    assert_eq!(client.drain("spared").await, numbers(0..3));
}

#[tokio::test]
async fn a_partition_whose_folder_is_gone_is_not_taken_for_a_new_one() {
    lose_partitions(|folder| fs::remove_dir_all(folder).unwrap(), "the whole folder is missing").await;
}

#[tokio::test]
async fn nor_is_one_whose_folder_has_been_emptied() {
    let empty = |folder: &Path| files_under(folder).iter().for_each(|file| fs::remove_file(file).unwrap());
    lose_partitions(empty, "all of its files are missing").await;
}

async fn lose_partitions(lose: fn(&Path), complaint: &str) {
    let mut cluster = Cluster::start(Shape::single()).await;
    let client = cluster.client().await;
    client.queue("orders").await;
    client.fill("orders", 1).await;
    cluster.terminate("serve").await;
    lose(&data(&cluster).join("partitions"));

    cluster.launch_all().await;
    assert!(cluster.client().await.offer("", "orders", "refused").await.is_nack());
    assert!(cluster.process("serve").stderr().contains(complaint));
    cluster.terminate("serve").await;
    assert!(!storage(&cluster, &["check"]).await.0 && storage(&cluster, &["repair", "--yes"]).await.0);
    cluster.launch_all().await;
    cluster.client().await.publish("", "orders", "taken").await;
}

async fn a_backup_of_a_busy_node_holds_every_message_confirmed_before_it(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("orders").await;
    client.fill("orders", 100).await;
    let mut published = 100;
    let publishing = async {
        loop {
            client.publish("", "orders", &published.to_string()).await;
            published += 1;
        }
    };
    tokio::select! {
        (done, report) = storage(cluster, &["backup", "copy"]) => assert!(done, "{report}"),
        () = publishing => {}
    }
    let (done, report) = storage(cluster, &["backup", "copy"]).await;
    assert!(!done && report.contains("not empty"), "{report}");

    cluster.nodes().into_iter().for_each(|node| cluster.kill(node));
    fs::remove_dir_all(data(cluster)).unwrap();
    fs::rename(cluster.folder().join("copy"), data(cluster)).unwrap();
    cluster.launch_all().await;
    let restored = cluster.client().await.drain("orders").await;
    assert!((100..=published + 1).contains(&(restored.len() as u32)));
    assert_eq!(restored, numbers(0..restored.len() as u32));
}

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1")
}

/// Leaves a data folder with an archive, a sealed segment, and a log that has to be replayed.
async fn write_what_the_fixture_holds(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.exchange("events", "topic").await;
    for queue in ["audit", "billing"] {
        client.queue(queue).await;
        client.bind(queue, "events", "order.#").await;
    }
    let properties = persistent().with_headers(table! { "region" => "eu" }).with_message_id("m-1".into());
    client.publish_with("events", "order.paid", "shared by two queues", properties).await;
    client.queue("bulk").await;
    for _ in 0..20 {
        client.publish("", "bulk", &"x".repeat(1 << 20)).await;
    }
    client.delete("bulk").await;
    cluster.restart().await;
    let has_archive =
        || files_under(&data(cluster)).iter().any(|path| path.extension().is_some_and(|it| it == "archive"));
    until("compaction", async || has_archive()).await;

    let client = cluster.client().await;
    client.queue_with("jobs", table! { "x-queue-type" => "quorum" }).await;
    client.publish("", "jobs", "returned once").await;
    client.requeue(&client.take("jobs").await).await;
    client.queue_with("ranked", table! { "x-max-priority" => 5 }).await;
    for (body, priority) in [("low", 1), ("high", 5)] {
        client.publish_with("", "ranked", body, persistent().with_priority(priority)).await;
    }
    let is_small = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.len() < 20 << 20);
    cluster.restart().await;
    assert!(files_under(&data(cluster)).iter().all(is_small));

    let client = cluster.client().await;
    client.queue("numbers").await;
    client.fill("numbers", 10).await;
    let (_held, acked) = (client.take("numbers").await, client.take("numbers").await);
    client.ack(&acked).await;
    client.publish("", "numbers", "10").await;
    cluster.kill("serve");
}

async fn assert_holds_what_the_fixture_does(cluster: &mut Cluster) {
    cluster.launch_all().await;
    let client = cluster.client().await;
    for queue in ["audit", "billing"] {
        let message = client.take(queue).await;
        assert_eq!((message.body(), message.routing_key.as_str()), ("shared by two queues", "order.paid"));
        assert_eq!(
            message.properties,
            persistent().with_headers(table! { "region" => "eu" }).with_message_id("m-1".into())
        );
    }
    assert!(client.routes("events", "order.new").await && !client.has_queue("bulk").await);
    assert_eq!(client.take("jobs").await.header("x-delivery-count"), Some(AMQPValue::LongLongInt(1)));
    assert_eq!(client.drain("ranked").await, ["high", "low"]);
    assert_eq!(client.drain("numbers").await, numbers((0..=10).filter(|number| *number != 1)));
}

/// With `WARREN_KEEP_FIXTURE=DIR` it also leaves a copy, which is how the fixture of a new format is made.
#[tokio::test]
async fn a_folder_with_every_kind_of_file_opens_whole() {
    let mut cluster = Cluster::start(Shape::single()).await;
    write_what_the_fixture_holds(&mut cluster).await;
    if let Some(folder) = std::env::var_os("WARREN_KEEP_FIXTURE") {
        assert!(warren(&["storage", "backup", "--data"]).arg(data(&cluster)).arg(folder).status().unwrap().success());
    }
    assert_holds_what_the_fixture_does(&mut cluster).await;
}

#[tokio::test]
async fn a_folder_of_format_1_opens_whole() {
    let mut cluster = Cluster::prepare(Shape::single());
    for path in files_under(&fixture()) {
        let copy = data(&cluster).join(path.strip_prefix(fixture()).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(path, copy).unwrap();
    }
    assert_holds_what_the_fixture_does(&mut cluster).await;
    cluster.restart().await;
    assert_eq!(cluster.api().get("/api/users/guest").await["tags"], json!(["administrator"]));
    let full = json!([{"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}]);
    assert_eq!(cluster.api().get("/api/permissions").await, full);
}
