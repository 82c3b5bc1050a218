//! Sending dead letters back, and looking at messages, through the HTTP API.

use crate::harness::*;

const RETURN: &str = "/api/warren/returns/%2F/dead";

/// Has a consumer reject everything in a queue.
async fn reject_all(client: &Client, queue: &str) {
    let before = client.ready("dead").await;
    let count = client.ready(queue).await;
    for _ in 0..count {
        client.discard(&client.take(queue).await).await;
    }
    client.await_ready("dead", before + count).await;
}

fn reasons(outcome: &Value) -> Vec<&str> {
    outcome["left"].as_array().unwrap().iter().map(|left| left["reason"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn dead_letters_go_back_in_order_and_what_cannot_go_stays() {
    let mut cluster = Cluster::start(Shape::split()).await;
    let (client, api) = (cluster.client().await, cluster.api());
    client.queue("dead").await;
    client.queue("audit").await;
    client.bind("audit", "amq.topic", "#").await;
    let full = table!["x-max-length" => 1, "x-overflow" => "reject-publish"];
    for (queue, arguments) in [("orders", table![]), ("gone", table![]), ("full", full)] {
        client.queue_with(queue, dead_letters_to("dead", arguments)).await;
        client.bind(queue, "amq.topic", &format!("{queue}.*")).await;
    }
    client.publish("", "dead", "stray").await;
    for (queue, body) in
        [("orders", "1"), ("gone", "homeless"), ("full", "crowded out"), ("orders", "2"), ("orders", "3")]
    {
        client
            .publish_with("amq.topic", &format!("{queue}.new"), body, persistent().with_message_id(body.into()))
            .await;
        reject_all(&client, queue).await;
    }
    client.delete("gone").await;
    client.publish("", "full", "in the way").await;
    client.purge("audit").await;

    let looked = api.get("/api/warren/messages/%2F/dead?count=2&truncate=3").await;
    assert_eq!([&looked[0]["payload"], &looked[0]["payload_bytes"]], [&json!("c3Ry"), &json!(5)]);
    assert_eq!(looked[1]["properties"]["headers"]["x-death"][0]["queue"], "orders");

    let outcome = api.post(RETURN, json!({"count": 5})).await;
    assert_eq!([&outcome["returned"], &outcome["remaining"]], [2, 1]);
    assert_eq!(
        reasons(&outcome),
        ["it is not a dead letter", "there is no queue 'gone'", "a queue for 'full' is full or down"]
    );
    let first = client.take("orders").await;
    assert_eq!((first.body(), first.properties.message_id()), ("1", &Some("1".into())));
    assert_eq!(client.drain("orders").await, ["2"]);
    assert_eq!(client.ready("audit").await, 0, "no other queue gets a copy");

    client.await_ready("dead", 4).await;
    client.bind("audit", "amq.topic", "orders.*").await;
    client.unbind("audit", "amq.topic", "#").await;
    assert_eq!(api.post(RETURN, json!({"to": "exchange"})).await["returned"], 1);
    let last = client.take("orders").await;
    assert_eq!((last.body(), last.routing_key.as_str()), ("3", "orders.new"));
    assert_eq!(client.drain("audit").await, ["3"]);
    client.await_ready("dead", 3).await;
    assert_eq!(client.drain("dead").await, ["stray", "homeless", "crowded out"]);
    cluster.assert_healthy();
}

#[tokio::test]
async fn returning_needs_the_callers_permissions_and_never_wears_a_message_out() {
    let mut cluster = Cluster::start(Shape::single()).await;
    let (client, api) = (cluster.client().await, cluster.api());
    client.queue_with("dead", table!["x-queue-type" => "quorum", "x-delivery-limit" => 2]).await;
    client.queue_with("orders", dead_letters_to("dead", table![])).await;
    client.bind("orders", "amq.topic", "#").await;
    client.publish("amq.topic", "key", "precious").await;
    reject_all(&client, "orders").await;

    api.add_user("clerk", "management").await;
    api.permit("clerk", "/", ["", "^amq\\.default$", "^dead$"]).await;
    let clerk = api.as_user("clerk", "clerk-password");
    for _ in 0..7 {
        let outcome = clerk.post(RETURN, json!({"to": "exchange"})).await;
        assert!(reasons(&outcome)[0].contains("write access to exchange 'amq.topic'"), "{outcome}");
        client.await_ready("dead", 1).await;
    }
    assert_eq!(clerk.post(RETURN, json!({})).await["returned"], 1);
    assert_eq!(client.drain("orders").await, ["precious"]);
    assert_eq!(client.ready("dead").await, 0);
    assert_eq!(clerk.status("GET", "/api/warren/messages/%2F/orders", Value::Null).await, 401);
    assert_eq!(clerk.status("POST", RETURN, json!({"count": 0})).await, 400);
    cluster.assert_healthy();
}
