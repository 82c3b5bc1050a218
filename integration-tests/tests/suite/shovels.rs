//! Lasting shovels: what they move, where they run, and what their owners may reach.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;

use crate::harness::*;

const ALL: [&str; 3] = [".*"; 3];
const LIST: &str = "/api/shovels";

/// From one queue of `/` to another, with these changes. A null takes a key away.
fn between(from: &str, to: &str, changes: Value) -> Value {
    let mut value = json!({"src-uri": "amqp://", "src-queue": from, "dest-uri": "amqp://", "dest-queue": to});
    let keys = value.as_object_mut().unwrap();
    keys.extend(changes.as_object().unwrap().clone());
    keys.retain(|_, value| !value.is_null());
    value
}

fn path(name: &str) -> String {
    format!("/api/parameters/shovel/%2F/{name}")
}

impl Http {
    async fn set_shovel(&self, name: &str, value: Value) {
        self.put(&path(name), json!({ "value": value })).await;
    }

    async fn shovel_is_refused(&self, value: Value, cause: &str) {
        let reply = self.send("PUT", &path("refused"), json!({ "value": value })).await;
        assert!(reply.status == 400 && reply.json()["reason"].as_str().unwrap().contains(cause), "{value}: {reply:?}");
    }

    /// Waits until a shovel is in this state, for a reason that has this in it.
    async fn await_shovel(&self, name: &str, state: &str, reason: &str) -> Value {
        until_some(&format!("shovel {name} to be {state} {reason}"), async || {
            let shovel = self.get(&format!("{LIST}?name=^{name}$&use_regex=true")).await[0].clone();
            (shovel["state"] == state && shovel["reason"].as_str().unwrap_or("").contains(reason)).then_some(shovel)
        })
        .await
    }

    /// Adds a policymaker who may do everything in `/`, and logs in as that user.
    async fn planner(&self, name: &str) -> Self {
        self.add_user(name, "policymaker").await;
        self.permit(name, "/", ALL).await;
        self.as_user(name, &format!("{name}-password"))
    }
}

fn threads(process: &Process) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
    tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok()).collect()
}

in_shapes!([single, split]: a_shovel_declares_its_queues_moves_messages_shows_its_work_and_outlasts_a_restart);

async fn a_shovel_declares_its_queues_moves_messages_shows_its_work_and_outlasts_a_restart(cluster: &mut Cluster) {
    let (api, client, front) = (cluster.api(), cluster.client().await, cluster.nodes_with("front")[0]);
    assert!(!threads(cluster.process(front)).contains(&"shovels\n".into()), "no thread until there is a shovel");
    let changes = json!({
        "dest-queue-args": {"x-max-length": 500},
        "dest-publish-properties": {"app_id": "moved"},
        "dest-add-forward-headers": true,
        "dest-add-timestamp-header": true,
    });
    api.set_shovel("mover", between("in", "out", changes)).await;
    // It may not have started yet, which is as good.
    api.delete("/api/shovels/vhost/%2F/mover/restart").await;
    api.await_shovel("mover", "running", "").await;
    assert!(threads(cluster.process(front)).contains(&"shovels\n".into()));
    assert_eq!(api.get("/api/queues/%2F/out").await["arguments"]["x-max-length"], 500);
    assert!(!cluster.process(front).output().contains("NOT_FOUND"), "a queue that it declares is no trouble");

    client.publish_with("", "in", "first", persistent().with_headers(table!["kept" => "yes"])).await;
    let message = client.take("out").await;
    assert_eq!((message.body(), message.properties.app_id().as_ref().unwrap().as_str()), ("first", "moved"));
    assert!(message.header("kept").is_some() && message.header("x-shovelled-timestamp").is_some());
    let trail = format!("{:?}", message.header("x-shovelled").unwrap());
    assert!(["shovel-name", "src-queue", "dest-uri", "shovelled-by"].iter().all(|key| trail.contains(key)), "{trail}");
    client.ack(&message).await;
    client.fill("in", 300).await;
    api.await_value(LIST, "/0/forwarded", json!(301)).await;
    assert_eq!(client.drain("out").await, numbers(0..300));

    let shown = api.get("/api/shovels/%2F?columns=vhost,type,src_uri,src_queue,dest_queue,remaining,owner").await;
    let expected = json!({
        "vhost": "/", "type": "dynamic", "src_uri": "amqp://", "src_queue": "in", "dest_queue": "out",
        "remaining": "unlimited", "owner": "guest",
    });
    assert_eq!(shown, json!([expected]));
    let metrics = cluster.scrape(front, "/metrics/per-object").await;
    assert_eq!(metrics.sum(r#"warren_shovel_messages_forwarded_total{shovel="mover"}"#), 301.0);
    assert_eq!([metrics.sum("rabbitmq_shovel_dynamic"), metrics.sum("warren_shovels_stalled")], [1.0, 0.0]);

    // One that does not reconnect by itself.
    api.set_shovel("mover", between("in", "out", json!({"reconnect-delay": 0, "src-predeclared": true}))).await;
    api.await_value(LIST, "/0/forwarded", json!(0)).await;
    api.await_shovel("mover", "running", "").await;
    client.delete("in").await;
    api.await_shovel("mover", "terminated", "").await;
    client.queue("in").await;
    api.delete("/api/shovels/vhost/%2F/mover/restart").await;
    api.await_shovel("mover", "running", "").await;

    cluster.restart().await;
    let client = cluster.client().await;
    client.publish("", "in", "later").await;
    assert_eq!(client.take("out").await.body(), "later");
    api.delete("/api/shovels/vhost/%2F/mover").await;
    assert_eq!(api.get(LIST).await, json!([]));
    api.await_value("/api/queues/%2F/in", "/consumers", json!(0)).await;
}

#[tokio::test]
async fn a_shovel_passes_over_a_silent_broker_and_goes_on_to_the_next_when_one_dies() {
    let (cluster, mut other) = tokio::join!(Cluster::start(Shape::single()), Cluster::start(Shape::single()));
    let (api, client, far) = (cluster.api(), cluster.client().await, other.client().await);
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let uris = [
        format!("amqp://{}?connection_timeout=100", silent.local_addr().unwrap()),
        format!("amqp://{}", other.first_front()),
        format!("amqp://{}", cluster.first_front()),
    ];
    api.set_shovel("s", between("in", "out", json!({"dest-uri": uris}))).await;
    api.await_shovel("s", "running", "").await;
    client.publish("", "in", "first").await;
    api.await_value(LIST, "/0/forwarded", json!(1)).await;
    assert_eq!(far.drain("out").await, ["first"]);

    other.kill(other.nodes()[0]);
    client.publish("", "in", "second").await;
    api.await_value(LIST, "/0/forwarded", json!(2)).await;
    assert_eq!(client.drain("out").await, ["second"]);
}

/// A quorum queue that takes back what is not acknowledged at once, with a message that `amq.direct` has no route for.
async fn hasty_queue(client: &Client, name: &str) -> Value {
    client.queue_with(name, table! { "x-queue-type" => "quorum", "x-consumer-timeout" => 100 }).await;
    client.publish("", name, name).await;
    between(name, "", json!({"dest-queue": null, "dest-exchange": "amq.direct", "reconnect-delay": 0.1}))
}

#[tokio::test]
async fn a_refused_message_is_not_worn_down_to_its_queues_delivery_limit() {
    let mut cluster = Cluster::start(Shape::single()).await;
    let (api, client) = (cluster.api(), cluster.client().await);
    api.set_shovel("near", hasty_queue(&client, "near").await).await;
    api.await_value(LIST, "/0/refused", json!(1)).await;
    let mut far = hasty_queue(&client, "far").await;
    far["src-uri"] = format!("amqp://{}", cluster.first_front()).into();
    api.set_shovel("far", far).await;

    // The one that is a client stops in time. Meanwhile the one inside has held its message through ten timeouts.
    api.await_shovel("far", "terminated", "a delivery limit may drop it").await;
    client.await_ready("far", 1).await;
    let near = api.await_shovel("near", "running", "").await;
    assert_eq!([&near["refused"], &near["failures"]], [1, 0]);

    client.queue("out").await;
    for name in ["near", "far"] {
        client.bind("out", "amq.direct", name).await;
        api.delete(&format!("/api/shovels/vhost/%2F/{name}/restart")).await;
        assert_eq!(client.take("out").await.body(), name);
    }
    cluster.assert_healthy();
}

#[tokio::test]
async fn restarts_of_a_shovel_do_not_count_towards_a_delivery_limit() {
    let mut cluster = Cluster::start(Shape::single()).await;
    let (api, client) = (cluster.api(), cluster.client().await);
    client.queue_with("in", table! { "x-queue-type" => "quorum", "x-delivery-limit" => 0 }).await;
    client.publish("", "in", "precious").await;
    api.set_shovel("near", between("in", "", json!({"dest-queue": null, "dest-exchange": "amq.direct"}))).await;
    api.await_value(LIST, "/0/refused", json!(1)).await;

    client.queue("out").await;
    client.bind("out", "amq.direct", "in").await;
    api.delete("/api/shovels/vhost/%2F/near/restart").await;
    assert_eq!(client.take("out").await.body(), "precious");
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_shovel_with_a_limit_moves_just_that_and_deletes_itself() {
    let mut cluster = Cluster::start(Shape::single()).await;
    let (api, client) = (cluster.api(), cluster.client().await);
    client.queue("in").await;
    client.queue("out").await;
    client.fill("in", 50).await;
    for (limit, moved) in
        [(json!(0), 0..0), (json!(7), 0..7), (json!("queue-length"), 7..50), (json!("queue-length"), 0..0)]
    {
        api.set_shovel("once", between("in", "out", json!({"src-delete-after": limit, "src-prefetch-count": 5}))).await;
        api.await_value("/api/parameters", "", json!([])).await;
        assert_eq!(client.drain("out").await, numbers(moved), "{limit}");
    }
    // Each is set the moment that the last, which was just like it, has gone.
    for _ in 0..10 {
        api.set_shovel("once", between("in", "out", json!({"src-delete-after": 0}))).await;
        api.await_value("/api/parameters", "", json!([])).await;
    }

    let from_exchange =
        json!({"src-queue": null, "src-exchange": "amq.topic", "src-exchange-key": "a.*", "delete-after": 2});
    api.set_shovel("tap", between("", "out", from_exchange)).await;
    api.await_shovel("tap", "running", "").await;
    client.publish("amq.topic", "b.1", "other").await;
    client.publish("amq.topic", "a.1", "1").await;
    api.await_value(LIST, "/0/remaining_unacked", json!(1)).await;
    client.publish("amq.topic", "a.2", "2").await;
    api.await_value("/api/parameters", "", json!([])).await;
    assert_eq!(client.drain("out").await, ["1", "2"]);
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_shovel_runs_on_one_front_and_moves_without_loss_when_that_is_killed() {
    const COUNT: u32 = 2000;
    const WINDOW: u32 = 20;
    let mut cluster = Cluster::start(Shape::split().and("front-2", &["front"])).await;
    let (api, client) = (cluster.api(), cluster.client().await);
    client.queue("in").await;
    client.fill("in", COUNT).await;
    // The destination fills, so the shovel is sure to hold messages when it dies.
    let limit = json!({"max-length": 500, "overflow": "reject-publish"});
    api.put("/api/policies/%2F/full", json!({"pattern": "^out$", "definition": limit})).await;
    api.set_shovel("mover", between("in", "out", json!({"src-prefetch-count": WINDOW}))).await;
    api.await_value("/api/queues/%2F/out", "/messages", json!(500)).await;
    api.await_value("/api/queues/%2F/in", "/messages_unacknowledged", json!(WINDOW)).await;
    assert_eq!(api.get("/api/queues/%2F/in").await["consumers"], 1);

    let is_on_first = api.get(LIST).await[0]["node"] == "front-1";
    let (victim, survivor) = if is_on_first { ("front-1", "front-2") } else { ("front-2", "front-1") };
    cluster.kill(victim);
    let (api, client) = (Http::new(cluster.http(survivor)), Client::connect(cluster.amqp(survivor)).await);
    api.await_shovel("mover", "terminated", &format!("{victim}, is not answering")).await;
    api.delete("/api/policies/%2F/full").await;
    assert_eq!(api.await_shovel("mover", "running", "").await["node"], survivor);
    api.await_value("/api/queues/%2F/in", "/messages", json!(0)).await;
    let arrived = client.ready("out").await;
    assert!(arrived <= COUNT + WINDOW, "{arrived}");
    let bodies = client.consume("out").await.bodies(arrived as usize).await;
    assert_eq!(BTreeSet::from_iter(bodies), BTreeSet::from_iter(numbers(0..COUNT)));

    cluster.launch(victim);
    api.await_value(LIST, "/0/node", json!(victim)).await;
    api.await_shovel("mover", "running", "").await;
    api.await_value("/api/queues/%2F/in", "/consumers", json!(1)).await;
    let runs_here = async || cluster.scrape(survivor, "/metrics").await.sum("rabbitmq_shovel_dynamic");
    until("the survivor to give it up", async || runs_here().await == 0.0).await;
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_shovel_reaches_only_what_its_owner_may_and_stops_when_that_is_withdrawn() {
    let mut cluster = Cluster::start(Shape::single()).await;
    let (api, client) = (cluster.api(), cluster.client().await);
    api.put("/api/vhosts/private", json!({})).await;
    let ada = api.planner("ada").await;
    api.permit("ada", "/", ["^(in|out)$", "^amq.default$", "^(in|amq.topic)$"]).await;
    api.put("/api/topic-permissions/%2F/ada", json!({"exchange": "amq.topic", "write": "", "read": "^own"})).await;
    let own = cluster.first_front();
    for (changes, cause) in [
        (json!({"src-uri": "amqp:///private"}), r#"user "ada" may not connect to vhost "private""#),
        (json!({"dest-uri": "amqp:///private"}), r#"user "ada" may not connect to vhost "private""#),
        (json!({"src-uri": "amqp://guest:guest@/private"}), "acts as the shovel's owner"),
        (json!({"src-uri": format!("amqp://{own}/private")}), "may log in as guest"),
        (json!({"dest-uri": [format!("amqp://ada:x@{own}"), format!("amqp://%67uest:guest@{own}")]}), "as guest"),
        (json!({"dest-uri": format!("amqp://ada:x@{own}?auth_mechanism=anonymous")}), "as guest"),
        (json!({"dest-uri": format!("amqps://ada:x@{own}?cacertfile=cluster.secret")}), "may name files"),
        (json!({"dest-uri": "file:///dump.jsonl"}), "must start with amqp://"),
        (json!({"src-queue": "payroll"}), "read access to queue 'payroll'"),
        (json!({"src-queue": null, "src-exchange": "amq.topic", "src-exchange-key": "#"}), "read access to topic '#'"),
        (json!({"dest-queue": null, "dest-exchange": "amq.fanout"}), "write access to exchange 'amq.fanout'"),
        (json!({"dest-queue-args": {"x-max-length": "many"}}), "invalid arg 'x-max-length'"),
        (json!({"src-protocol": "amqp10"}), "AMQP 1.0 is not supported"),
    ] {
        ada.shovel_is_refused(between("in", "out", changes), cause).await;
    }
    api.add_user("bob", "monitoring").await;
    api.permit("bob", "/", ALL).await;
    let plain = between("in", "out", json!({}));
    assert_eq!(api.as_user("bob", "bob-password").status("PUT", &path("s"), json!({"value": plain})).await, 401);
    assert_eq!(api.get("/api/parameters").await, json!([]));

    // The front itself checks what the shovel would declare.
    ada.set_shovel("s", between("in", "unlisted", json!({}))).await;
    ada.await_shovel("s", "terminated", "configure access to queue 'unlisted'").await;
    ada.set_shovel("s", plain.clone()).await;
    ada.await_shovel("s", "running", "").await;
    client.publish_with("", "in", "signed", persistent().with_user_id("guest".into())).await;
    let message = client.take("out").await;
    assert_eq!(message.properties.user_id(), &None, "ada cannot publish in another's name");
    client.ack(&message).await;
    api.await_value("/api/queues/%2F/in", "/messages", json!(0)).await;

    let is_held = async |reason: &str| {
        api.await_shovel("s", "terminated", reason).await;
        client.publish("", "in", reason).await;
        assert_eq!((client.inspect("in").await.consumer_count(), client.ready("in").await), (0, 1));
    };
    let goes_on = async |body: &str| {
        let message = client.take("out").await;
        assert_eq!(message.body(), body);
        client.ack(&message).await;
        // The shovel acknowledges it only after the sync, and one that was cut off before that would move it again.
        api.await_value("/api/queues/%2F/in", "/messages", json!(0)).await;
    };
    api.permit("ada", "/", [".*", ".*", ""]).await;
    is_held("read access to queue 'in'").await;
    api.permit("ada", "/", ALL).await;
    goes_on("read access to queue 'in'").await;
    api.add_user("ada", "management").await;
    is_held("neither the policymaker").await;
    api.add_user("ada", "policymaker").await;
    goes_on("neither the policymaker").await;
    api.delete("/api/users/ada").await;
    let namesake = api.planner("ada").await;
    is_held("no owner").await;
    namesake.set_shovel("s", plain).await;
    goes_on("no owner").await;
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_shovel_reaches_another_broker_over_tls_and_shows_its_password_only_to_whoever_may_reuse_it() {
    const SECRET: &str = "open-sesame";
    const NODE: &str = "far";
    let shape = Shape::of(&[(NODE, &["front", "router", "queue", "catalog"])]);
    let mut far =
        Cluster::prepare(shape.tuned("tls_certificate", r#""server.pem""#).tuned("tls_key", r#""server.key""#));
    let amqps = SocketAddr::new(far.http(NODE).ip(), far.http(NODE).port() + 1);
    far.reshape(|shape| shape.set(NODE, "amqps", &format!("\"{amqps}\"")));
    let authority = Authority::new("far");
    let identity = authority.issue_for(amqps.ip());
    fs::write(far.folder().join("server.pem"), identity.certificate.pem()).unwrap();
    fs::write(far.folder().join("server.key"), identity.key.serialize_pem()).unwrap();
    let (mut cluster, ()) = tokio::join!(Cluster::start(Shape::single()), far.launch_all());
    let (api, client, far_client) = (cluster.api(), cluster.client().await, far.client().await);
    far.api().put("/api/users/eve", json!({"password": SECRET, "tags": ""})).await;
    far.api().permit("eve", "/", ALL).await;

    let (ada, bob, address) = (api.planner("ada").await, api.planner("bob").await, far.first_front());
    let shell = cluster.shell().as_user("ada", "ada-password").with("WARREN_FROM_PASSWORD", SECRET);
    shell.ok(&format!("shovel set pull --from amqp://eve@{address} --from-queue far --to-queue near")).await;
    let wrong = json!({"src-uri": format!("amqp://eve:not-{SECRET}@{address}"), "reconnect-delay": 0});
    ada.set_shovel("wrong", between("far", "near", wrong)).await;
    let secure = format!("amqps://eve:{SECRET}@{amqps}?cacertfile=far.pem");
    api.set_shovel("push", between("near", "back", json!({"dest-uri": secure, "reconnect-delay": 0.1}))).await;
    api.await_shovel("push", "terminated", "cannot read far.pem").await;
    fs::write(cluster.folder().join("far.pem"), authority.pem()).unwrap();
    for (name, state) in [("pull", "running"), ("push", "running"), ("wrong", "terminated")] {
        api.await_shovel(name, state, "").await;
    }
    far_client.fill("far", 20).await;
    assert_eq!(far_client.consume("back").await.bodies(20).await, numbers(0..20));
    assert_eq!(client.ready("near").await, 0);

    let value = async |http: &Http| http.get(&path("pull")).await["value"].take();
    let (whole, hidden) = (value(&ada).await, value(&bob).await);
    assert_eq!(whole["src-uri"], format!("amqp://eve:open%2Dsesame@{address}"));
    assert_eq!(hidden["src-uri"], format!("amqp://eve:****@{address}"));
    assert_eq!(value(&api).await, whole);
    let taken_over = bob.send("PUT", &path("pull"), json!({ "value": hidden })).await;
    assert!(taken_over.status == 400 && taken_over.text.contains("give the password again"), "{taken_over:?}");
    ada.set_shovel("pull", hidden.clone()).await;
    assert_eq!(value(&ada).await, whole, "its owner need not repeat the password");

    assert_eq!(shell.json("shovel show pull").await, hidden);
    let mut shown = vec![shell.ok("shovel list").await, bob.get("/api/parameters").await.to_string()];
    let words = Vec::from_iter(shown[0].split_whitespace()).join(" ");
    assert!(words.contains(&format!("amqp://{address} far amqp:///%2F near")), "{}", shown[0]);
    for page in [LIST, "/api/shovels/vhost/%2F/push", "/metrics/per-object", "/api/connections"] {
        shown.push(api.send("GET", page, Value::Null).await.text);
    }
    let visitor = crate::console::Visitor::log_in(&cluster, "ada").await;
    for page in ["/console/shovels", "/console/shovel/set?vhost=%2F&name=pull"] {
        shown.push(visitor.get(page).await.text);
        assert!(shown.last().unwrap().contains(&address.to_string()), "{page}");
        assert!(!shown.last().unwrap().contains("amqp:///%2F"), "{page} needs no URI for the shovel's own vhost");
    }
    shell.ok("shovel restart pull").await;
    shell.ok("shovel delete pull").await;
    shell.fails("shovel delete pull", 5, "not found").await;
    shown.push(cluster.process("serve").output());
    assert_eq!(shown.iter().find(|text| text.contains("sesame")), None);
    cluster.assert_healthy();
}

#[tokio::test]
async fn definitions_keep_each_shovels_owner_and_give_no_shovel_more_than_it_had() {
    let mut cluster = Cluster::prepare(Shape::single().tuned("definitions", r#""start.json""#));
    let item = |name: &str, value| json!({"vhost": "/", "component": "shovel", "name": name, "value": value});
    // More than the catalog makes in one step, so a shovel that came first would declare the last queue its own way.
    let queue = |number| json!({"vhost": "/", "name": format!("q{number}"), "arguments": {"x-max-length": 9}});
    let queues = Vec::from_iter((0..1100).map(queue));
    let start = json!({"parameters": [item("start", between("q0", "q1099", json!({})))], "queues": queues});
    fs::write(cluster.folder().join("start.json"), start.to_string()).unwrap();
    cluster.launch_all().await;
    let api = cluster.api();
    assert_eq!(api.await_shovel("start", "running", "").await["owner"], "guest");

    for name in ["ada", "bob"] {
        api.planner(name).await.set_shovel(name, between(name, "out", json!({}))).await;
    }
    api.permit("ada", "/", [".*", ".*", ""]).await;
    api.delete("/api/users/bob").await;
    let backup = json!({"parameters": api.get("/api/definitions").await["parameters"]});
    for name in ["ada", "bob"] {
        api.delete(&path(name)).await;
    }
    let warnings = api.post("/api/warren/definitions", backup).await["warnings"].to_string();
    assert!(warnings.contains("shovel 'ada' will not run") && warnings.contains("without an owner"), "{warnings}");
    api.await_shovel("ada", "terminated", "refused for user 'ada'").await;
    api.await_shovel("bob", "terminated", "no owner").await;

    api.put("/api/vhosts/private", json!({})).await;
    api.add_user("root", "administrator").await;
    api.permit("root", "/", ALL).await;
    let (root, reach) =
        (api.as_user("root", "root-password"), item("reach", between("a", "b", json!({"src-uri": "amqp:///private"}))));
    let mut as_guest = reach.clone();
    as_guest["owner"] = json!("guest");
    for (shovel, cause) in [
        (reach.clone(), "may not connect to vhost"),
        (as_guest, "access to vhost 'private' refused for user 'root'"),
        (item("one-oh", json!({"src-protocol": "amqp10"})), "parameters[0]: shovel 'one-oh': AMQP 1.0 is not"),
    ] {
        let reply = root.send("POST", "/api/definitions", json!({"parameters": [shovel]})).await;
        assert!(reply.status == 400 && reply.text.contains(cause), "{reply:?}");
    }
    let grant = json!({"user": "root", "vhost": "private", "configure": ".*", "write": ".*", "read": ".*"});
    root.post("/api/definitions", json!({"parameters": [reach], "permissions": [grant]})).await;
    assert_eq!(api.await_shovel("reach", "running", "").await["owner"], "root");
    cluster.assert_healthy();
}
