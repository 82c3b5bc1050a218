//! RabbitMQ's management API, as its tools use it.

use crate::harness::*;

in_shapes!([single, wide]: what_one_front_changes_the_other_shows_at_once);

const JOBS: &str = "/api/queues/%2F/jobs";

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

async fn fetch(api: &Http, queue: &str, ackmode: &str) -> Vec<Value> {
    let request = json!({"count": 2, "ackmode": ackmode, "encoding": "auto"});
    serde_json::from_value(api.post(&format!("/api/queues/%2F/{queue}/get"), request).await).unwrap()
}

async fn what_one_front_changes_the_other_shows_at_once(cluster: &mut Cluster) {
    let (here, there) = (cluster.api(), cluster.last_api());
    resources(&here, &there).await;
    messages(cluster, &here, &there).await;
    lists(cluster, &there).await;
    clients(cluster, &there).await;
    users(&here, &there).await;
}

async fn resources(here: &Http, there: &Http) {
    let jobs =
        json!({"durable": "true", "arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}});
    assert_eq!(here.status("PUT", JOBS, jobs.clone()).await, 201);
    assert_eq!(there.status("PUT", JOBS, jobs).await, 204);
    let unlike = there.send("PUT", JOBS, json!({})).await;
    assert!(
        unlike.status == 400 && unlike.json()["reason"].as_str().unwrap().starts_with("inequivalent arg 'durable'")
    );
    here.put("/api/policies/%2F/short", json!({"pattern": "^jobs$", "definition": {"max-length": 50}})).await;
    assert_eq!(
        there
            .get(&format!("{JOBS}?columns=type,policy,messages,effective_policy_definition,arguments.x-queue-type"))
            .await,
        json!({"type": "classic", "policy": "short", "messages": 0, "effective_policy_definition": {"max-length": 50},
            "arguments": {"x-queue-type": "classic"}})
    );

    let odd = "/api/exchanges/%2F/a%2Fb%20%3Cé%3E";
    here.put(odd, json!({"type": "headers"})).await;
    assert_eq!(there.get(odd).await["name"], "a/b <é>");
    for destination in ["q/jobs", "e/amq.fanout"] {
        let between = format!("/api/bindings/%2F/e/a%2Fb%20%3Cé%3E/{destination}");
        for new in [
            json!({}),
            json!({"routing_key": "a.# ~/%"}),
            json!({"arguments": {"n": 1}}),
            json!({"arguments": {"n": 2}}),
        ] {
            let made = here.send("POST", &between, new.clone()).await;
            let location = format!("{between}/{}", made.header("location").unwrap().split_once('/').unwrap().1);
            let shown = there.get(&location).await;
            assert!(new.as_object().unwrap().iter().all(|(key, value)| shown[key] == *value), "{shown}");
            assert_eq!(there.get(&between).await, json!([shown]));
            there.delete(&location).await;
            assert_eq!(here.status("GET", &location, Value::Null).await, 404);
        }
    }
    // An export has a null for an argument with no value, and must import again.
    let binding = json!({"source": "amq.match", "destination": "jobs", "destination_type": "queue",
        "routing_key": "", "arguments": {"any": null}});
    here.post("/api/definitions/%2F", json!({"bindings": [binding]})).await;
    let export = there.get("/api/definitions/%2F").await;
    assert_eq!(export["bindings"], json!([binding]));
    there.post("/api/definitions/%2F", export).await;

    let vhost = json!({"description": "", "tags": "", "default_queue_type": "undefined", "tracing": false});
    assert_eq!(here.status("PUT", "/api/vhosts/planned", vhost).await, 201);
    there.post("/api/definitions", json!({"vhosts": [there.get("/api/vhosts/planned").await]})).await;
    here.delete("/api/vhosts/planned").await;

    here.delete(odd).await;
    assert_eq!(
        there.send("GET", odd, Value::Null).await.json(),
        json!({"error": "Object Not Found", "reason": "Not Found"})
    );
}

async fn messages(cluster: &Cluster, here: &Http, there: &Http) {
    let client = cluster.client().await;
    client.queue("dead").await;
    let properties = json!({"delivery_mode": 2, "message_id": "m", "headers": {"n": [1, 2.5, {"é": true}]}});
    let publish = async |key: &str| {
        let message =
            json!({"routing_key": key, "properties": properties, "payload": "/wA=", "payload_encoding": "base64"});
        here.post("/api/exchanges/%2F/amq.default/publish", message).await["routed"].clone()
    };
    assert_eq!([publish("jobs").await, publish("nowhere").await], [true, false]);
    client.fill("jobs", 5).await;
    assert_eq!(there.get(JOBS).await["messages"], 6);

    assert_eq!(
        fetch(there, "jobs", "ack_requeue_true").await[0],
        json!({"payload": "/wA=", "payload_encoding": "base64", "payload_bytes": 2, "exchange": "", "routing_key": "jobs",
            "redelivered": false, "message_count": 5, "properties": properties})
    );
    assert_eq!(fetch(there, "jobs", "reject_requeue_true").await[1]["redelivered"], true);
    assert_eq!(fetch(there, "jobs", "ack_requeue_false").await[1]["payload"], "0");
    assert_eq!(fetch(there, "jobs", "reject_requeue_false").await.len(), 2);
    client.await_ready("dead", 2).await;
    assert_eq!(
        fetch(here, "dead", "ack_requeue_false").await[0]["properties"]["headers"]["x-death"][0]["reason"],
        "rejected"
    );

    let _held = client.take("jobs").await;
    assert_eq!(there.status("DELETE", &format!("{JOBS}?if-empty=true"), Value::Null).await, 400);
    there.delete(&format!("{JOBS}/contents")).await;
    let counts = here
        .get(&format!("{JOBS}?columns=messages,messages_ready,messages_unacknowledged,message_stats.publish"))
        .await;
    assert_eq!(
        counts,
        json!({"messages": 1, "messages_ready": 0, "messages_unacknowledged": 1, "message_stats": {"publish": 6}})
    );
    assert_eq!(there.get("/api/overview").await["queue_totals"]["messages_unacknowledged"], 1);
    there.delete(JOBS).await;
    assert!(!client.has_queue("jobs").await);
    assert_eq!(there.get("/api/aliveness-test/%2F").await, json!({"status": "ok"}));
    assert_eq!(names(&here.get("/api/queues/").await), ["dead"]);
    client.disconnect().await;
}

async fn lists(cluster: &Cluster, api: &Http) {
    let all = Vec::from_iter((0..600).map(|number| format!("q{number:03}")));
    let queues =
        all.iter().rev().map(|name| json!({"vhost": "/", "name": name, "durable": true, "auto_delete": false}));
    api.post("/api/definitions", json!({"queues": Value::from_iter(queues)})).await;
    let client = cluster.client().await;
    client.fill("q300", 2).await;
    client.fill("q017", 3).await;

    assert_eq!(names(&api.get("/api/queues/%2F?name=Q").await), all);
    assert_eq!(
        api.get("/api/queues?page=2&page_size=2&name=^q(?!0)..9$&use_regex=true&columns=name").await,
        json!({"total_count": 601, "filtered_count": 50, "item_count": 2, "page": 2, "page_count": 25, "page_size": 2,
            "items": [{"name": "q129"}, {"name": "q139"}]})
    );
    for field in ["messages", "message_stats.publish"] {
        let page = api.get(&format!("/api/queues?page=1&page_size=3&name=q&sort={field}&sort_reverse=true")).await;
        assert_eq!(names(&page["items"]), ["q017", "q300", "q599"]);
    }
    for bad in ["page=0", "page=x", "page=8", "page=1&page_size=501", "name=(&use_regex=true"] {
        assert_eq!(api.status("GET", &format!("/api/queues?{bad}"), Value::Null).await, 400, "{bad}");
    }
    client.disconnect().await;
}

async fn clients(cluster: &Cluster, api: &Http) {
    api.await_value("/api/connections", "", json!([])).await;
    api.add_user("ada", "management").await;
    api.permit("ada", "/", [".*"; 3]).await;
    let (_other, own) = (Raw::connect(cluster.first_front()).await, api.as_user("ada", "ada-password"));
    let mut ada = Raw::connect_as(cluster.first_front(), "ada", "/").await;
    ada.consume("dead", false).await;
    assert_eq!(api.get("/api/overview").await["object_totals"]["connections"], 2);
    assert_eq!(own.get("/api/overview").await["object_totals"]["connections"], 1);

    let (seen, queue) = (own.get("/api/connections").await, own.get("/api/queues/%2F/dead").await);
    let [name] = names(&seen)[..] else { panic!("{seen}") };
    assert_eq!((&seen[0]["user"], &seen[0]["channels"], &queue["consumers"]), (&json!("ada"), &json!(1), &json!(1)));
    assert_eq!(queue["consumer_details"][0]["channel_details"]["connection_name"], name);
    assert_eq!(
        own.get(&format!("/api/channels/{name} (1)")).await["consumer_details"],
        own.get("/api/consumers").await
    );
    let close = own.request("DELETE", &format!("/api/connections/{name}")).header("X-Reason", "enough");
    assert_eq!(Reply::to(close).await.status, 204);
    assert_eq!(ada.expect_connection_close(320).await, "CONNECTION_FORCED - enough");
}

async fn users(here: &Http, there: &Http) {
    let whoami = async |password| there.as_user("ada", password).status("GET", "/api/whoami", Value::Null).await;
    let shown = there.get("/api/users/ada").await;
    assert_eq!(here.status("PUT", "/api/users/ada", json!({"password": "new", "tags": ["monitoring"]})).await, 204);
    assert_eq!([whoami("new").await, whoami("ada-password").await], [200, 401]);
    here.put("/api/users/ada", shown).await;
    assert_eq!(whoami("ada-password").await, 200);
    let mistaken = here.send("PUT", "/api/users/ada", json!({"password": 471_100, "tags": ""})).await;
    assert!(mistaken.status == 400 && !mistaken.text.contains("4711"));
    here.post("/api/users/bulk-delete", json!({"users": ["nobody", "ada"]})).await;
    assert_eq!(whoami("ada-password").await, 401);
}

#[tokio::test]
async fn a_silent_nodes_counts_are_the_last_known_or_an_error_and_never_zero() {
    let shape = Shape::of(&[("front-1", &["front"]), ("router-1", &["router", "catalog"]), ("queue-1", &["queue"])]);
    let shape = shape.tuned("name", "'shop'");
    let mut cluster =
        Cluster::start(shape.and("queue-2", &["queue"]).rule("queues = \"jobs\"\nnodes = [\"queue-1\"]")).await;
    let (api, client) = (cluster.api(), cluster.client().await);
    client.queue("jobs").await;
    client.fill("jobs", 7).await;
    assert_eq!(api.get(JOBS).await["state"], "running");

    cluster.kill("queue-1");
    let (queue, list) = (api.get(JOBS).await, api.send("GET", "/api/queues?page=1", Value::Null).await);
    assert!(queue["messages"] == 7 && queue["state"] == "down" && queue["stale_since"].is_u64(), "{queue}");
    assert_eq!(
        (&list.json()["items"][0]["messages"], list.header("warren-silent-nodes")),
        (&json!(7), Some("queue-1"))
    );
    let overview = api.get("/api/overview").await;
    assert_eq!((&overview["queue_totals"]["messages"], &overview["silent_nodes"]), (&json!(7), &json!(["queue-1"])));
    assert_eq!(api.get("/api/nodes/queue-1").await["running"], false);
    assert_eq!(api.status("GET", "/api/healthchecks/node/queue-1", Value::Null).await, 503);

    cluster.terminate("front-1").await;
    cluster.launch("front-1");
    cluster.await_fronts().await;
    let api = cluster.api();
    let paths = [JOBS, "/api/queues", "/api/queues?columns=name,messages", "/api/overview", "/api/vhosts"];
    let statuses = futures_util::future::join_all(paths.map(|path| api.status("GET", path, Value::Null))).await;
    assert_eq!(statuses, [503; 5]);
    let (named, bare) =
        tokio::join!(api.get("/api/queues?columns=name,state"), api.get("/api/queues?disable_stats=true"));
    assert_eq!((named, bare[0].get("messages")), (json!([{"name": "jobs", "state": "down"}]), None));
    let shell = cluster.shell();
    let (table, ..) = tokio::join!(
        shell.ok("queue list"),
        shell.fails("queue list --json", 7, "does not answer"),
        shell.ok("vhost set / --description Main"),
    );
    assert_eq!(Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace())[4..6], ["down", "-"]);

    cluster.launch("queue-1");
    api.await_value(JOBS, "/messages", json!(7)).await;
    assert_eq!(Http::new(cluster.http("queue-2")).status("GET", "/api/overview", Value::Null).await, 404);
    assert_eq!(api.get("/api/overview").await["cluster_name"], "shop");
    let metrics = Http::new(cluster.http("queue-2")).send("GET", "/metrics", Value::Null).await.text;
    assert!(metrics.contains(r#"rabbitmq_cluster="shop""#), "{metrics}");
    cluster.assert_healthy();
}

#[tokio::test]
async fn health_checks_fail_as_a_replicated_queue_loses_its_nodes() {
    let every_role: &[&str] = &["front", "router", "queue", "catalog"];
    let mut cluster = Cluster::start(Shape::of(&["node-1", "node-2", "node-3"].map(|name| (name, every_role)))).await;
    let api = cluster.api();
    let check = |name: &str| format!("/api/health/checks/{name}");
    let [critical, leaders] =
        ["node-is-quorum-critical", "quorum-queues-without-elected-leaders/all-vhosts"].map(check);
    api.put(JOBS, json!({"durable": true})).await;
    cluster.await_whole().await;
    assert_eq!(api.get(JOBS).await["online"].as_array().unwrap().len(), 3);
    for path in [&critical, &leaders, &check("ready-to-serve-clients")] {
        assert_eq!(api.get(path).await, json!({"status": "ok"}));
    }

    cluster.kill("node-3");
    api.await_value(&critical, "/queues/0/name", json!("jobs")).await;
    cluster.kill("node-2");
    api.await_value(&leaders, "/queues/0/name", json!("jobs")).await;
    api.get(&format!("{leaders}/pattern/^other")).await;
    api.await_value(&check("ready-to-serve-clients"), "/status", json!("failed")).await;
    let reply = api.send("GET", JOBS, Value::Null).await;
    assert_eq!((reply.status, reply.header("warren-definitions")), (200, Some("stale")));
}
