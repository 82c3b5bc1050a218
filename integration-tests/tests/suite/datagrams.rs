//! Exchanges whose unconfirmed messages travel as datagrams. Loss on a real network is in the fault campaign's trials.

use crate::harness::*;

const NEAR: &str = "queues = \"near\"\nnodes = [\"queue-1\"]";
const FAR: &str = "queues = \"far*\"\nnodes = [\"queue-2\"]";

/// Each exchange is named for its transport.
async fn start(transports: impl Fn(&Cluster) -> Vec<(&'static str, String)>) -> Cluster {
    let nodes = [("front-1", &["front", "router"][..]), ("queue-1", &["queue", "catalog"]), ("queue-2", &["queue"])];
    let mut cluster = Cluster::prepare(Shape::of(&nodes).sharded().rule(NEAR).rule(FAR));
    let transports = transports(&cluster);
    for (exchange, keys) in &transports {
        cluster.reshape(|shape| shape.transport(&format!("exchange = \"{exchange}\"\n{keys}")));
    }
    cluster.launch_all().await;
    let client = cluster.client().await;
    for (exchange, _) in transports {
        client.exchange(exchange, "topic").await;
        for (queue, key) in [("near", "#"), ("far", "#"), ("far-odd", "odd")] {
            client.queue(queue).await;
            client.bind(queue, exchange, key).await;
        }
    }
    cluster
}

/// A group that no other test has. It is joined, and sent to, on loopback only.
fn multicast(cluster: &Cluster) -> String {
    let own = cluster.links("front-1").to_string();
    format!("via = \"multicast\"\ngroup = \"{}\"", own.replacen("127", "239", 1))
}

/// How many messages have come to a node as datagrams, and how many it has missed.
async fn intake(cluster: &Cluster, node: &str) -> (u64, u64) {
    let text = Reply::to(Http::new(cluster.http(node)).request("GET", "/metrics")).await.text;
    let sum = |name: &str| {
        let lines = text.lines().filter(|line| line.starts_with(&format!("warren_datagram_messages_{name}_total")));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64).sum()
    };
    (sum("received"), sum("missed"))
}

/// Each starts with its number, and some are many datagrams long.
fn bodies(count: u32) -> Vec<String> {
    (0..count)
        .map(|number| format!("{number} {}", "x".repeat([0, 300, 20, 1400, 0, 90_000][number as usize % 6])))
        .collect()
}

async fn cast(client: &Client, exchange: &str, bodies: &[String]) {
    let channel = client.unconfirmed().await;
    for (body, key) in bodies.iter().zip(["even", "odd"].into_iter().cycle()) {
        drop(channel.send(exchange, key, body, BasicProperties::default()).await);
    }
    channel.close_channel().await;
}

#[tokio::test]
async fn every_medium_carries_unconfirmed_messages_whole_and_in_order_and_no_others() {
    let via = |medium| (medium, format!("via = \"{medium}\""));
    let cluster = start(|cluster| vec![via("unix"), via("udp"), ("multicast", multicast(cluster))]).await;
    let (client, sent) = (cluster.client().await, bodies(120));
    for exchange in ["unix", "udp", "multicast"] {
        cast(&client, exchange, &sent).await;
        for (queue, step) in [("near", 1), ("far", 1), ("far-odd", 2)] {
            let expected: Vec<_> = sent.iter().skip(step - 1).step_by(step).cloned().collect();
            client.await_ready(queue, expected.len() as u32).await;
            assert!(client.drain(queue).await == expected, "{queue} by {exchange}");
        }

        client.publish_with(exchange, "even", "confirmed", BasicProperties::default()).await;
        let (plain, transaction) = (client.unconfirmed().await, client.transactional().await);
        drop(plain.send(exchange, "even", "persistent", persistent()).await);
        plain.close_channel().await;
        drop(transaction.send(exchange, "even", "committed", BasicProperties::default()).await);
        transaction.commit().await;
        for queue in ["near", "far"] {
            assert_eq!(client.drain(queue).await, ["confirmed", "persistent", "committed"]);
        }
    }
    for node in ["queue-1", "queue-2"] {
        assert_eq!(intake(&cluster, node).await, (3 * 120, 0));
    }
}

#[tokio::test]
async fn a_receiver_that_stands_still_holds_up_no_other_and_accounts_for_every_message() {
    let rate = "rate = \"20MiB\"";
    let mut cluster =
        start(|cluster| vec![("multicast", format!("{}\n{rate}\nwindow = \"1MiB\"", multicast(cluster)))]).await;
    let client = cluster.client().await;
    cluster.process("queue-2").freeze();
    // More than any socket's buffer holds. The receiver that runs is given time for each part.
    for part in 1..=50 {
        cast(&client, "multicast", &bodies(30)).await;
        client.await_ready("near", part * 30).await;
    }
    cluster.process("queue-2").thaw();

    let accounted = async || Some(intake(&cluster, "queue-2").await).filter(|(got, missed)| got + missed == 1500);
    let (got, missed) = until_some("every message to be received or counted", accounted).await;
    assert!(got > 0 && missed > 0, "{got} came, and {missed} were missed");
    client.await_ready("far", got as u32).await;
    until("the loss to be logged", async || cluster.process("queue-2").stderr().contains("that front-1 sent as")).await;
}

#[tokio::test]
async fn streams_go_on_when_either_end_starts_again() {
    let mut cluster = start(|cluster| vec![("udp", "via = \"udp\"".into()), ("multicast", multicast(cluster))]).await;
    for node in ["queue-2", "front-1"] {
        cast(&cluster.client().await, "multicast", &bodies(6)).await;
        cluster.client().await.await_ready("far", 6).await;
        cluster.terminate(node).await;
        cluster.launch_all().await;
        let client = cluster.client().await;
        client.purge("far").await;
        // Its answer comes behind the restarted node's registration in the front's feed.
        client.exchange(&format!("after-{node}"), "direct").await;
        for exchange in ["udp", "multicast"] {
            cast(&client, exchange, &bodies(12)).await;
            client.await_ready("far", 12).await;
            assert!(client.drain("far").await == bodies(12), "by {exchange}, after {node} came back");
        }
    }
}
