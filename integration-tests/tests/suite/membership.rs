//! How nodes find each other, and whom they let in.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;

/// Forwards two consecutive ports of 127.0.0.1 to `target` and the port after it, and gives the first.
async fn forward(target: SocketAddr) -> u16 {
    let listeners = until_some("two free ports in a row", async || {
        let first = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let next = first.local_addr().unwrap().port().checked_add(1)?;
        Some([first, TcpListener::bind((Ipv4Addr::LOCALHOST, next)).await.ok()?])
    })
    .await;
    let port = listeners[0].local_addr().unwrap().port();
    for (listener, target_port) in listeners.into_iter().zip(target.port()..) {
        relay(listener, SocketAddr::new(target.ip(), target_port), Duration::ZERO);
    }
    port
}

#[tokio::test]
async fn nodes_are_reached_by_host_name_at_another_address_than_they_bind() {
    let mut cluster = Cluster::prepare(Shape::split());
    for node in cluster.nodes() {
        let bind = cluster.links(node);
        let address = format!("'localhost:{}'", forward(bind).await);
        cluster.reshape(|shape| shape.set(node, "address", &address).set(node, "bind", &format!("'{bind}'")));
    }
    cluster.launch_all().await;
    let client = cluster.client().await;
    client.queue("jobs").await;
    // No two nodes talk directly.
    assert!(cluster.trace(&client, "jobs", "queue").await.is_empty());

    cluster.crash_role("queue").await;
    client.publish("", "jobs", "1").await;
    assert_eq!(client.drain("jobs").await.last().unwrap(), "1");
    cluster.assert_healthy();
}

/// The names sort before and after the others', and no newcomer's file names another newcomer.
#[tokio::test]
async fn nodes_of_every_role_join_a_busy_cluster_that_has_not_heard_of_them() {
    let mut cluster = Cluster::start(Shape::split()).await;
    let client = cluster.client().await;
    client.queue("old").await;
    let traffic = Traffic::start(&cluster, &["old"]).await;
    let growth = async {
        cluster.join("z-queue", &["queue"]);
        until("a queue to go to the new node", async || {
            client.delete("new").await;
            client.queue("new").await;
            cluster.trace(&client, "new", "queue").await.contains(&"z-queue")
        })
        .await;

        cluster.join("z-router", &["router"]);
        cluster.kill("router-1");
        traffic.flows().await;

        cluster.join("a-front", &["front"]);
        cluster.await_fronts().await;
        Client::connect(cluster.amqp("a-front")).await.publish("", "new", "through three newcomers").await;
        assert_eq!(client.drain("new").await, ["through three newcomers"]);
    };
    assert_eq!(traffic.during(growth).await.marked, 0);

    // The catalog remembers them.
    cluster.crash().await;
    let client = cluster.client().await;
    client.publish("", "new", "after a crash").await;
    assert_eq!(client.drain("new").await.last().unwrap(), "after a crash");
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_node_of_another_cluster_is_kept_out_although_it_knows_the_secret() {
    let mut cluster = Cluster::start(Shape::split().tuned("name", "'production'")).await;
    let client = cluster.client().await;
    client.queue("first").await;
    cluster.reshape(|shape| shape.tuned("name", "'staging'"));
    cluster.join("stranger", &["front", "queue"]);

    let names_both = |line: &str| line.contains("production") && line.contains("staging");
    until("a complaint", async || cluster.process("stranger").stderr().lines().any(names_both)).await;
    assert!(TcpStream::connect(cluster.amqp("stranger")).await.is_err());
    for queue in numbers(0..3) {
        client.queue(&queue).await;
        assert_eq!(cluster.trace(&client, &queue, "queue").await, ["queue-1"]);
    }
}
