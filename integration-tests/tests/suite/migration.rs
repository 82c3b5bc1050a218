//! `warren migrate`, from one Warren to another. What only RabbitMQ has is added to the source's API on the way.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Child;

use crate::harness::*;

in_shapes!([split]: everything_is_reported_first_then_moved_and_a_second_run_undoes_nothing);
in_shapes!([single]:
    messages_that_could_be_lost_stay_at_the_source_until_it_is_safe,
    a_refused_message_stays_at_the_source,
    killing_each_party_loses_nothing_and_repeats_a_window_at_most,
    a_full_queue_is_measured_again_after_a_crash_and_ctrl_c_stops_cleanly,
    a_hundred_queues_are_drained,
    a_wrong_address_or_login_changes_nothing_and_no_password_is_shown,
    what_only_rabbitmq_has_is_named_and_left_out,
    definitions_that_the_target_refuses_stop_everything,
);

const ALL: [&str; 3] = [".*"; 3];

struct Source {
    cluster: Cluster,
    api: Http,
    /// The command, without `--go`.
    line: String,
}

impl Source {
    async fn start() -> Self {
        let cluster = Cluster::start(Shape::single()).await;
        Self { api: cluster.api(), line: format!("migrate --from http://{}", cluster.http("serve")), cluster }
    }

    async fn with_queue(name: &str, messages: u32) -> Self {
        let source = Self::start().await;
        let client = source.cluster.client().await;
        client.queue(name).await;
        client.fill(name, messages).await;
        source.see_off(client).await;
        source
    }

    async fn see_off(&self, client: Client) {
        client.disconnect().await;
        self.api.await_value("/api/connections", "", json!([])).await;
    }

    /// The report of a run, which must end with this code.
    async fn migrate(&self, target: &Cluster, flags: &str, code: i32) -> Value {
        let ran = target.shell().feed(format!("{} --json {flags}", self.line).trim_end(), "").await;
        assert_eq!(ran.code, code, "{}{}", ran.errors, String::from_utf8_lossy(&ran.out));
        serde_json::from_slice(&ran.out).unwrap()
    }

    /// From now on the command asks a stand-in, which answers as the source does but for what `change` does to a reply.
    async fn disguise(&mut self, change: fn(&str, &mut Value)) {
        let listener = TcpListener::bind(SocketAddr::new(self.cluster.first_front().ip(), 0)).await.unwrap();
        self.line = format!("migrate --from http://{}", listener.local_addr().unwrap());
        let api = self.api.clone();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let mut lines = BufReader::new(&mut socket).lines();
                let path = lines.next_line().await.unwrap().unwrap().split(' ').nth(1).unwrap().to_owned();
                while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                let reply = api.send("GET", &path, Value::Null).await;
                let mut body = reply.json();
                change(path.split('?').next().unwrap(), &mut body);
                let text = format!("HTTP/1.1 {} -\r\nconnection: close\r\n\r\n{body}", reply.status);
                socket.write_all(text.as_bytes()).await.unwrap();
            }
        });
    }
}

fn add(list: &mut Value, things: Value) {
    list.as_array_mut().unwrap().extend(things.as_array().unwrap().iter().cloned());
}

#[track_caller]
fn subjects<'a>(report: &'a Value, kind: &str) -> Vec<&'a str> {
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["kind"] == kind);
    findings.map(|finding| finding["subject"].as_str().unwrap()).collect()
}

/// The flag by which each window's confirms take a while, so that on no machine does a run end before it is interrupted.
async fn slow_way_to(target: &Cluster) -> String {
    let listener = TcpListener::bind(SocketAddr::new(target.first_front().ip(), 0)).await.unwrap();
    let flag = format!("--amqp amqp://{}", listener.local_addr().unwrap());
    relay(listener, target.first_front(), Duration::from_millis(10));
    flag
}

/// Gives a count that the target has passed.
async fn await_more(target: &Http) -> u64 {
    let total =
        async || target.send("GET", "/api/overview", Value::Null).await.json()["queue_totals"]["messages"].as_u64();
    let mark = until_some("the target to have counts", &total).await + 10;
    until("more messages to arrive", async || total().await > Some(mark)).await;
    mark
}

async fn everything_is_reported_first_then_moved_and_a_second_run_undoes_nothing(target: &mut Cluster) {
    let (source, long) = (Source::start().await, "q".repeat(255));
    let client = source.cluster.client().await;
    source.api.put("/api/vhosts/shop", json!({})).await;
    source.api.add_user("ada", "management").await;
    source.api.permit("ada", "shop", ALL).await;
    source.api.put("/api/queues/shop/jobs", json!({"durable": true})).await;
    let job = json!({"routing_key": "jobs", "payload": "job", "payload_encoding": "string", "properties": {}});
    source.api.post("/api/exchanges/shop/amq.default/publish", job).await;
    let policy = |limit| json!({"pattern": "^orders$", "definition": {"max-length": limit}});
    source.api.put("/api/policies/%2F/cap", policy(5000)).await;
    client.queue_with("orders", table! {"x-queue-type" => "quorum"}).await;
    for queue in ["copies", &long] {
        client.queue(queue).await;
    }
    client.bind("orders", "amq.topic", "order.*").await;
    let properties = persistent().with_headers(table! {"CC" => ["copies"], "n" => 7_i64}).with_message_id("m".into());
    client.publish_with("amq.topic", "order.paid", "first", properties.clone()).await;
    client.fill("orders", 300).await;
    client.fill(&long, 2).await;
    source.see_off(client).await;

    let before = target.api().get("/api/definitions").await;
    let plan = target.shell().ok(&source.line).await;
    assert!(
        plan.contains("Move    304 messages of 3 queues") && plan.contains("1 policy, 4 queues, 1 binding"),
        "{plan}"
    );
    assert_eq!(target.api().get("/api/definitions").await, before);

    let report = source.migrate(target, "--go --vhost shop", 0).await;
    assert_eq!(report["queues"], json!([{"vhost": "shop", "name": "jobs", "moved": 1, "left": 0, "movable": 0}]));
    assert_eq!(target.api().as_user("ada", "ada-password").get("/api/queues").await[0]["messages"], 1);
    source.migrate(target, "--go --only definitions", 0).await;
    let client = target.client().await;
    assert_eq!(client.ready("orders").await, 0);

    target.api().put("/api/policies/%2F/cap", policy(9000)).await;
    let done = target.shell().ok(&format!("{} --go", source.line)).await;
    assert!(done.contains("Moved   303 messages of 2 queues\nLeft    0 messages"), "{done}");
    let again = source.migrate(target, "--go", 0).await;
    assert_eq!((&again["queues"], &again["definitions"]), (&json!([]), &json!({})));
    assert_eq!(subjects(&again, "differs"), ["user guest", "policy cap"]);
    assert_eq!(target.api().get("/api/policies/%2F/cap").await["definition"]["max-length"], 9000);

    let first = client.take("orders").await;
    assert_eq!((first.body(), first.routing_key.as_str(), &first.properties), ("first", "order.paid", &properties));
    assert_eq!(client.drain("orders").await, numbers(0..300));
    assert_eq!((client.drain(&long).await, client.ready("copies").await), (numbers(0..2), 0));
    assert!(client.routes("amq.topic", "order.new").await);
    assert_eq!(source.api.get("/api/overview").await["queue_totals"]["messages"], 0);
}

async fn messages_that_could_be_lost_stay_at_the_source_until_it_is_safe(target: &mut Cluster) {
    let source = Source::start().await;
    let (there, here) = (source.cluster.client().await, target.client().await);
    for client in [&there, &here] {
        client.queue_with("capped", table! {"x-max-length" => 5}).await;
        client.queue_with("small", table! {"x-max-length-bytes" => 5}).await;
        client.fill("capped", 3).await;
        client.fill("small", 3).await;
    }
    there.declare("fleeting", QueueDeclareOptions { auto_delete: true, ..Default::default() }, table! {}).await;
    there.declare("own", QueueDeclareOptions { exclusive: true, ..Default::default() }, table! {}).await;
    there.queue_with("single", table! {"x-single-active-consumer" => true}).await;
    there.queue("shared").await;
    there.prefetch(1).await;
    for queue in ["fleeting", "own", "single", "shared"] {
        there.fill(queue, 3).await;
    }
    let mut consumers = [there.consume("single").await, there.consume("shared").await];
    for consumer in &mut consumers {
        consumer.next().await;
    }
    source.api.put("/api/vhosts/closed", json!({})).await;
    source.api.put("/api/queues/closed/hidden", json!({"durable": true})).await;
    source.api.delete("/api/permissions/closed/guest").await;

    let report = source.migrate(target, "--go", 8).await;
    assert_eq!(subjects(&report, "no_room"), ["queue capped", "queue small"]);
    assert_eq!(subjects(&report, "not_carried"), ["queue fleeting", "queue own"]);
    assert_eq!(subjects(&report, "monopolised"), ["queue single"]);
    assert_eq!(subjects(&report, "held"), ["queue shared", "queue single"]);
    assert_eq!(subjects(&report, "uncounted"), ["queue hidden"]);
    assert_eq!(subjects(&report, "connected").len(), 1);
    assert_eq!([there.ready("capped").await, there.ready("small").await, there.ready("fleeting").await], [3; 3]);
    assert_eq!((here.drain("shared").await, here.has_queue("fleeting").await), (numbers(1..3), false));

    assert_eq!([here.purge("capped").await, here.purge("small").await, there.delete("fleeting").await], [3; 3]);
    source.api.permit("guest", "closed", ALL).await;
    source.see_off(there).await;
    source.migrate(target, "--go", 0).await;
    for (queue, count) in [("capped", 3), ("small", 3), ("single", 3), ("shared", 1)] {
        assert_eq!(here.drain(queue).await, numbers(0..count));
    }
}

async fn a_refused_message_stays_at_the_source(target: &mut Cluster) {
    let source = Source::with_queue("signed", 0).await;
    source.api.put("/api/users/guest", json!({"password": "guest", "tags": "administrator,impersonator"})).await;
    let client = source.cluster.client().await;
    client.publish_with("", "signed", "by ada", persistent().with_user_id("ada".into())).await;
    source.see_off(client).await;

    let report = source.migrate(target, "--go", 8).await;
    assert_eq!((subjects(&report, "user_id"), subjects(&report, "failed")), (vec!["user guest"], vec!["queue signed"]));
    assert_eq!(report["queues"][0]["left"], 1);

    target.shell().ok("user set guest --tags administrator,impersonator").await;
    source.migrate(target, "--go", 0).await;
    assert_eq!(target.client().await.take("signed").await.properties.user_id(), &Some("ada".into()));
}

async fn killing_each_party_loses_nothing_and_repeats_a_window_at_most(target: &mut Cluster) {
    const MESSAGES: u32 = 1000;
    const WINDOW: usize = 2;
    let mut source = Source::with_queue("jobs", MESSAGES).await;
    let (shell, api, slowly) = (target.shell(), target.api(), slow_way_to(target).await);
    let start = || shell.command(&format!("{} --go --window {WINDOW} {slowly}", source.line)).spawn().unwrap();

    let mut migration = start();
    await_more(&api).await;
    migration.kill().await.unwrap();
    let mut migration = start();
    await_more(&api).await;
    target.crash().await;
    // A source that crashes also forgets the acks that it has not written, so the window bounds only what came before.
    let bounded = await_more(&api).await as usize;
    source.cluster.crash().await;
    await_more(&api).await;
    migration.kill().await.unwrap();
    source.api.await_value("/api/connections", "", json!([])).await;
    source.migrate(target, "--go", 0).await;

    let (client, mut seen) = (target.client().await, BTreeSet::new());
    let arrived = client.ready("jobs").await as usize;
    let bodies = client.consume("jobs").await.bodies(arrived).await;
    let duplicates = bounded - BTreeSet::from_iter(&bodies[..bounded]).len();
    assert!(duplicates <= 2 * WINDOW, "{duplicates} duplicates");
    assert_eq!(Vec::from_iter(bodies.iter().filter(|body| seen.insert(*body)).cloned()), numbers(0..MESSAGES));
}

async fn a_full_queue_is_measured_again_after_a_crash_and_ctrl_c_stops_cleanly(target: &mut Cluster) {
    const MESSAGES: u32 = 1000;
    let mut source = Source::with_queue("jobs", MESSAGES).await;
    source.api.put("/api/policies/%2F/cap", json!({"pattern": "^jobs$", "definition": {"max-length": MESSAGES}})).await;
    let (shell, api, slowly) = (target.shell(), target.api(), slow_way_to(target).await);
    let start = || shell.command(&format!("{} --go --json --window 1 {slowly}", source.line)).spawn().unwrap();
    let end = async |migration: Child, code| {
        let ended = step("the migration to end", migration.wait_with_output()).await.unwrap();
        assert_eq!(ended.status.code(), Some(code), "{ended:?}");
        serde_json::from_slice::<Value>(&ended.stdout).unwrap()
    };

    let migration = start();
    await_more(&api).await;
    kill_process(Pid::from_raw(migration.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    let report = end(migration, 130).await;
    let (moved, client) = (report["queues"][0]["moved"].as_u64().unwrap() as u32, target.client().await);
    assert_eq!(client.ready("jobs").await, moved);
    source.cluster.client().await.await_ready("jobs", MESSAGES - moved).await;

    let migration = start();
    await_more(&api).await;
    // It takes room, as a duplicate would.
    client.publish_with("", "jobs", "extra", persistent()).await;
    source.cluster.crash().await;
    assert_eq!(subjects(&end(migration, 8).await, "no_room"), ["queue jobs"]);
    assert_eq!(client.take("jobs").await.body(), "0");
}

async fn a_hundred_queues_are_drained(target: &mut Cluster) {
    let source = Source::start().await;
    let names = Vec::from_iter((0..100).map(|number| format!("queue-{number}")));
    let queues = Value::from_iter(names.iter().map(|name| json!({"vhost": "/", "name": name})));
    let bind = |name| json!({"vhost": "/", "source": "amq.fanout", "destination_type": "queue", "destination": name});
    let bindings = Value::from_iter(names.iter().map(bind));
    source.api.post("/api/definitions", json!({"queues": queues, "bindings": bindings})).await;
    let client = source.cluster.client().await;
    client.publish("amq.fanout", "", "for all").await;
    source.see_off(client).await;

    source.migrate(target, "--go --parallel 32", 0).await;
    assert_eq!(target.api().get("/api/queues?columns=messages").await, json!(vec![json!({"messages": 1}); 100]));
}

async fn a_wrong_address_or_login_changes_nothing_and_no_password_is_shown(target: &mut Cluster) {
    let source = Source::with_queue("jobs", 1).await;
    source.api.add_user("ada", "administrator").await;
    source.api.add_user("bob", "monitoring").await;
    source.api.permit("ada", "/", ALL).await;
    let (shell, go) = (target.shell(), format!("{} --go", source.line));
    let (here, there) = (target.first_front(), source.cluster.first_front());

    shell.fails(&format!("migrate --go --from http://{}", target.http("serve")), 2, "the same broker").await;
    shell.fails(&format!("{go} --from-amqp amqp://{here}"), 2, "give its address as --from-amqp").await;
    shell.fails(&format!("{go} --amqp amqp://{there}"), 2, "give its address as --amqp").await;
    shell.fails(&format!("{go} --vhost absent"), 5, "no vhost \"absent\"").await;
    shell.with("WARREN_PASSWORD", "guest").fails(&format!("{go} --from-user ada"), 2, "WARREN_FROM_PASSWORD").await;
    shell
        .with("WARREN_FROM_PASSWORD", "bob-password")
        .fails(&format!("{go} --from-user bob"), 4, "administrator")
        .await;
    let wrong = shell.feed(&go.replace("//", "//ada:not-hers@"), "").await;
    wrong.failed(4, "denied");
    assert!(!wrong.errors.contains("not-hers"));
    assert_eq!(target.api().get("/api/queues").await, json!([]));

    std::fs::write(target.folder().join("password"), "ada-password\r\n").unwrap();
    let right = shell.feed(&format!("{go} --json --from-user ada --from-password-file password"), "").await;
    assert!(!right.errors.contains("ada-password") && !right.text().contains("ada-password"));
    assert_eq!(target.client().await.drain("jobs").await, ["0"]);
}

async fn what_only_rabbitmq_has_is_named_and_left_out(target: &mut Cluster) {
    let mut source = Source::with_queue("jobs", 3).await;
    let change = |path: &str, reply: &mut Value| {
        let stream = json!({"vhost": "/", "name": "log", "durable": true, "auto_delete": false,
            "arguments": {"x-queue-type": "stream"}, "type": "stream", "messages_ready": 9});
        if path == "/api/queues" {
            // Its figures lag behind.
            reply[0]["messages_ready"] = 0.into();
            add(reply, json!([stream]));
        } else if path == "/api/definitions" {
            let bind = |from, to| json!({"vhost": "/", "source": from, "destination_type": "queue", "destination": to});
            let policy = |name, keys| json!({"vhost": "/", "name": name, "pattern": name, "definition": keys});
            let parameter = |kind, value| json!({"vhost": "/", "component": kind, "name": "far", "value": value});
            let uri = "amqp://far:s3cret@far.invalid";
            add(&mut reply["queues"], json!([stream]));
            add(&mut reply["vhosts"], json!([{"name": "logs", "metadata": {"default_queue_type": "stream"}}]));
            add(&mut reply["exchanges"], json!([{"vhost": "/", "name": "later", "type": "x-delayed-message"}]));
            let bindings = [("later", "jobs"), ("amq.topic", "log"), ("amq.rabbitmq.trace", "jobs")];
            add(&mut reply["bindings"], bindings.map(|(from, to)| bind(from, to)).into());
            reply["policies"] = json!([
                policy("linked", json!({"federation-upstream-set": "all"})),
                policy("mixed", json!({"federation-upstream": "far", "max-length": 9, "ha-mode": "all"})),
            ]);
            reply["parameters"] = json!([
                parameter("federation-upstream", json!({"uri": uri})),
                parameter(
                    "shovel",
                    json!({"src-uri": uri, "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"})
                ),
            ]);
        }
    };
    source.disguise(change).await;

    let report = source.migrate(target, "--go", 8).await;
    assert_eq!([subjects(&report, "stream"), subjects(&report, "not_carried")], [["queue log"]; 2]);
    assert_eq!(subjects(&report, "streams_by_default"), ["vhost logs"]);
    assert_eq!(subjects(&report, "exchange_type"), ["exchange later"]);
    assert_eq!(subjects(&report, "binding").len(), 3);
    assert_eq!(subjects(&report, "federation"), ["policy linked", "policy mixed", "parameter federation-upstream far"]);
    assert_eq!(subjects(&report, "shovel"), ["parameter shovel far"]);
    assert_eq!(subjects(&report, "import_warning"), ["policy mixed"]);
    assert!(!report.to_string().contains("s3cret"));
    let imported = target.api().get("/api/definitions").await;
    assert_eq!(imported["policies"][0]["definition"], json!({"max-length": 9, "ha-mode": "all"}));
    assert_eq!(imported["parameters"], json!([]));
    assert_eq!(target.client().await.drain("jobs").await, numbers(0..3));
    assert_eq!(source.migrate(target, "--with-shovels", 8).await["definitions"], json!({"parameters": 1}));
}

async fn definitions_that_the_target_refuses_stop_everything(target: &mut Cluster) {
    let mut source = Source::with_queue("jobs", 3).await;
    let change = |path: &str, reply: &mut Value| {
        if path == "/api/definitions" {
            reply["policies"] = json!([{"vhost": "/", "name": "odd", "pattern": "", "definition": {"plugins-key": 1}}]);
        }
    };
    source.disguise(change).await;
    for flags in ["", " --go"] {
        target.shell().fails(&format!("{}{flags}", source.line), 6, "policy odd in /: ").await;
    }
    assert_eq!(subjects(&source.migrate(target, "--go --only messages", 8).await, "no_queue"), ["queue jobs"]);

    let client = target.client().await;
    client.queue("jobs").await;
    source.migrate(target, "--go --only messages", 0).await;
    assert_eq!(client.drain("jobs").await, numbers(0..3));
}
