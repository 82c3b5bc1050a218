//! Starting and stopping, and what an operator is told.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tokio::net::TcpStream;

use crate::harness::*;

in_every_shape!(start_up_says_where_to_connect, sigterm_closes_clients_properly_and_keeps_their_messages);
in_shapes!([single, split]: a_locked_data_folder_gives_one_clear_line);
in_shapes!([split, wide]: a_router_has_no_file_open_for_writing);

async fn assert_serves(cluster: &Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("smoke").await;
    publisher.publish("", "smoke", "test").await;
    assert_eq!(consumer.drain("smoke").await, ["test"]);
}

async fn assert_fails_with_one_line(mut process: Process, causes: &[&str]) {
    assert!(!process.exit().await.success());
    let output = process.output();
    assert_eq!(output.lines().count(), 1, "{output}");
    assert!(causes.iter().all(|cause| output.contains(cause)), "expected {causes:?} in: {output}");
}

async fn start_up_says_where_to_connect(cluster: &mut Cluster) {
    for front in cluster.nodes_with("front") {
        let url = format!("amqp://{}", cluster.amqp(front));
        until("the start-up line", async || cluster.process(front).stdout().contains(&url)).await;
    }
}

async fn sigterm_closes_clients_properly_and_keeps_their_messages(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("jobs").await;
    client.disconnect().await;
    let mut raw = cluster.raw().await;
    raw.publish("", "jobs", "never confirmed");
    raw.expect_nothing().await;

    let (text, ()) = tokio::join!(raw.expect_connection_close(320), cluster.restart());
    assert!(text.starts_with("CONNECTION_FORCED"), "{text}");
    assert_eq!(cluster.client().await.drain("jobs").await, ["never confirmed"]);
}

async fn a_locked_data_folder_gives_one_clear_line(cluster: &mut Cluster) {
    let node = cluster.nodes_with("queue")[0];
    // The same node of another cluster, so that only the folder is shared and not the ports.
    let other = Cluster::prepare(if node == "serve" { Shape::single() } else { Shape::split() });
    std::os::unix::fs::symlink(cluster.folder().join("data"), other.folder().join("data")).unwrap();
    assert_fails_with_one_line(other.spawn(node, other.command(node)), &[&format!("data/{node}"), "locked"]).await;
    assert_serves(cluster).await;
}

async fn a_router_has_no_file_open_for_writing(cluster: &mut Cluster) {
    assert_serves(cluster).await;
    let mut writable_files = |node| {
        let process = format!("/proc/{}", cluster.process(node).id());
        let is_writable_file = |descriptor: &fs::DirEntry| {
            // The link's own mode shows how the file was opened. Standard output and error are the harness's files.
            let writable = descriptor.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
            let standard = descriptor.file_name() == "1" || descriptor.file_name() == "2";
            writable && !standard && fs::read_link(descriptor.path()).is_ok_and(|target| target.is_absolute())
        };
        fs::read_dir(format!("{process}/fd")).unwrap().flatten().filter(is_writable_file).count()
    };
    assert_eq!(writable_files("router-1"), 0);
    assert_ne!(writable_files("queue-1"), 0);

    // Nor has it written a file and closed it again: there is nothing beside the queue nodes' folders.
    let mut folders =
        Vec::from_iter(fs::read_dir(cluster.folder().join("data")).unwrap().map(|f| f.unwrap().file_name()));
    folders.sort();
    assert_eq!(folders, cluster.nodes_with("queue"));
}

#[tokio::test]
async fn nodes_start_in_any_order_and_the_port_opens_only_when_the_front_can_serve() {
    let [front, router, queue] = ["front-1", "router-1", "queue-1"];
    for [first, second, last] in [
        [front, router, queue],
        [front, queue, router],
        [router, front, queue],
        [router, queue, front],
        [queue, front, router],
        [queue, router, front],
    ] {
        let mut cluster = Cluster::prepare(Shape::split());
        for node in [first, second] {
            cluster.launch(node);
            cluster.await_node(node).await;
        }
        assert!(TcpStream::connect(cluster.first_front()).await.is_err(), "the port is open without {last}");
        cluster.launch_all().await;
        assert_serves(&cluster).await;
        cluster.assert_healthy();
    }
}

#[tokio::test]
async fn a_taken_port_gives_one_clear_line() {
    for shape in [Shape::single(), Shape::split()] {
        let cluster = Cluster::prepare(shape);
        let (front, address) = (cluster.nodes_with("front")[0], cluster.first_front());
        let _taken = std::net::TcpListener::bind(address).unwrap();
        assert_fails_with_one_line(cluster.spawn(front, cluster.command(front)), &[&address.to_string(), "in use"])
            .await;
    }
}

#[tokio::test]
async fn a_node_with_the_wrong_secret_is_kept_out_and_says_why() {
    let mut cluster = Cluster::start(Shape::split()).await;
    cluster.terminate("front-1").await;
    // Running nodes follow their secret's file, so the front is given another.
    let topology = cluster.folder().join("topology.toml");
    fs::write(&topology, fs::read_to_string(&topology).unwrap().replace("cluster.secret", "other.secret")).unwrap();
    fs::write(cluster.folder().join("other.secret"), "another secret, also of more than thirty-two bytes").unwrap();
    cluster.launch("front-1");

    until("a complaint", async || cluster.process("front-1").stderr().contains("cluster secret differs")).await;
    assert!(TcpStream::connect(cluster.first_front()).await.is_err());
    assert!(!cluster.process("front-1").output().contains("thirty-two"), "the secret was printed");
}

#[tokio::test]
async fn cluster_up_makes_a_secret_labels_each_nodes_lines_and_stops_them_all() {
    let mut cluster = Cluster::prepare(Shape::split());
    let secret = cluster.folder().join("cluster.secret");
    fs::remove_file(&secret).unwrap();
    let mut up = cluster.spawn("cluster-up", warren(&["cluster", "up", "--topology", "topology.toml"]));
    cluster.await_fronts().await;
    assert_serves(&cluster).await;

    let secret = fs::metadata(secret).unwrap();
    assert!(secret.len() >= 32 && secret.permissions().mode() & 0o077 == 0, "{secret:?}");
    let children = up.children();
    assert_eq!(children.len(), cluster.nodes().len());
    up.signal(Signal::INT);
    assert!(up.exit().await.success());
    assert!(children.iter().all(|child| !fs::exists(format!("/proc/{}", child.as_raw_pid())).unwrap()));
    for node in cluster.nodes() {
        let labelled = |line: &str| line.split_once('|').is_some_and(|(label, _)| label.trim() == node);
        assert!(up.output().lines().any(labelled), "no line of {node}");
    }
}
