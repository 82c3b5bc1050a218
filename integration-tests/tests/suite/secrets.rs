//! The cluster's secret: what a peer gets without it, and changing it under load.

use std::fs;
use std::net::SocketAddr;

use crate::harness::*;

const NEW: &str = "the next secret, also of more than thirty-two bytes";

in_shapes!([split]: the_secret_is_rotated_under_load_and_the_old_one_then_opens_nothing);

async fn the_secret_is_rotated_under_load_and_the_old_one_then_opens_nothing(cluster: &mut Cluster) {
    let [own, also] = ["cluster.secret", "cluster.secret.also"].map(|name| cluster.folder().join(name));
    let old = fs::read_to_string(&own).unwrap();
    cluster.client().await.queue("jobs").await;
    let traffic = Traffic::start(cluster, &["jobs"]).await;
    let rotation = async {
        fs::write(&also, NEW).unwrap();
        assert!(is_let_in(cluster, &old, NEW).await && is_let_in(cluster, NEW, &old).await);
        fs::write(&own, NEW).unwrap();
        fs::write(&also, &old).unwrap();
        assert!(is_let_in(cluster, &old, NEW).await && is_let_in(cluster, NEW, &old).await);
        fs::remove_file(&also).unwrap();
        // Nodes that never restarted must take the link of one that knows only the new secret.
        cluster.crash_role("router").await;
    };
    assert_eq!(traffic.during(rotation).await.marked, 0);

    // This peer takes the nodes for what they are, so it is they who refuse it.
    assert!(!is_let_in(cluster, &old, NEW).await);
    fs::write(&own, "too short").unwrap();
    assert!(is_let_in(cluster, NEW, NEW).await, "a file that cannot be used changes nothing");
    assert!(cluster.process("queue-1").stderr().contains("cannot reload the cluster's secret"));

    let catalog = SocketAddr::new(cluster.links("queue-1").ip(), cluster.links("queue-1").port() + 1);
    for port in cluster.nodes().into_iter().map(|node| cluster.links(node)).chain([catalog]) {
        for greeting in ["AMQP\0\0\x09\x01", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "GET / HTTP/1.1\r\n\r\n"] {
            let mut stranger = Raw::dial(port).await;
            stranger.bytes(greeting.as_bytes());
            let answer = stranger.read_to_end().await;
            assert!(matches!(answer[..], [] | [0x15, _, _, 0, 2, _, _]), "{port} gave more than an alert: {answer:?}");
        }
    }
    for node in cluster.nodes() {
        assert!(!cluster.process(node).output().contains("thirty-two"), "{node} printed a secret");
    }
}

/// Whether the catalog answers an operator who proves `secret`, and who accepts nodes that prove it or `also`.
async fn is_let_in(cluster: &Cluster, secret: &str, also: &str) -> bool {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(cluster.folder().join("topology.toml"), folder.path().join("topology.toml")).unwrap();
    fs::write(folder.path().join("cluster.secret"), secret).unwrap();
    fs::write(folder.path().join("cluster.secret.also"), also).unwrap();
    let status = warren(&["cluster", "status", "--topology", "topology.toml"]);
    let mut operator = Process::spawn(status, folder.path(), "operator");
    operator.exit().await;
    operator.stdout().contains("front-1")
}
