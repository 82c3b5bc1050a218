//! The commands for daily work, and Warren's own endpoints behind them.

use std::fs;

use tokio::io::AsyncReadExt;

use crate::harness::*;

in_shapes!([single, split]:
    resources_are_made_listed_and_deleted,
    lines_are_published_and_consumed_without_loss,
);
in_shapes!([single]:
    users_get_what_they_are_given_and_no_password_is_shown,
    a_route_is_explained_as_the_router_takes_it,
);

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

async fn resources_are_made_listed_and_deleted(cluster: &mut Cluster) {
    let (shell, client) = (cluster.shell(), cluster.client().await);
    let odd = "a/b?c#%2F\x1b[2J注文";
    for line in [
        "queue declare jobs --type quorum --arg x-delivery-limit=3",
        &format!("queue declare {odd}"),
        "exchange declare events --type headers",
        "binding declare events jobs --arg kind=job",
        "binding declare events jobs --arg kind=chore",
        "binding delete events jobs --arg kind=job",
        "policy set short ^jobs$ max-length=5 --priority -1",
    ] {
        assert_eq!(shell.ok(line).await, "");
    }
    client.fill("jobs", 3).await;
    client.fill(odd, 1).await;

    let table = shell.ok("queue list --sort ready --reverse").await;
    let rows = Vec::from_iter(table.lines().map(words).map(|row| [row[1], row[2], row[5], row[10]]));
    let shown = r"a/b?c#%2F\u{1b}[2J注文";
    assert_eq!(
        rows,
        [["NAME", "TYPE", "READY", "POLICY"], ["jobs", "quorum", "3", "short"], [shown, "classic", "1", "-"]]
    );
    assert_eq!(shell.json("queue list ^a --json").await[0]["name"], odd);
    assert_eq!(shell.json("queue list --sort type --reverse --limit 1 --json").await[0]["name"], "jobs");
    assert_eq!(shell.json("binding list --source events --json").await[0]["arguments"], json!({"kind": "chore"}));
    assert!(shell.ok("queue show jobs").await.contains("x-delivery-limit=3"));
    let top = shell.ok("top").await;
    assert!(top.contains("4 ready") && top.contains(shown) && top.contains("decode") && top.contains("disk"), "{top}");

    shell.fails("queue declare jobs", 6, "inequivalent arg").await;
    shell.fails(&format!("queue delete {odd} --if-empty"), 6, "not empty").await;
    shell.fails("queue show absent", 5, r#"no queue "absent" in vhost "/""#).await;
    shell.fails("queue declare jobs --vhost absent", 5, r#"no vhost "absent""#).await;
    shell.fails("queue delete ..", 2, "cannot be used as a name").await;
    shell.fails("binding delete events jobs --arg kind=job", 5, "no binding").await;
    for line in ["queue purge jobs", &format!("queue delete {odd}"), "exchange delete events", "policy delete short"] {
        shell.ok(line).await;
    }
    assert_eq!(
        (client.ready("jobs").await, client.has_queue(odd).await, client.has_exchange("events").await),
        (0, false, false)
    );

    let name = shell.json("connection list --json").await[0]["name"].as_str().unwrap().to_owned();
    assert!(shell.command("connection close").arg(name).status().await.unwrap().success());
    until("the client to be closed", async || !client.connection.status().connected()).await;
}

async fn lines_are_published_and_consumed_without_loss(cluster: &mut Cluster) {
    let (shell, client) = (cluster.shell(), cluster.client().await);
    for queue in ["lines", "copy"] {
        client.queue(queue).await;
    }
    let lines = numbers(0..30_000).join("\n") + "\n\nlast\r\n";
    assert_eq!(shell.feed("publish lines", &lines).await.errors, "published 30,002 messages\n");

    // It takes no message beyond its count, so none is marked as redelivered.
    assert_eq!(shell.ok("consume lines --count 3 --prefetch 2").await, "0\n1\n2\n");
    assert_eq!(shell.json("consume lines --count 1 --json").await["redelivered"], false);
    let mut full = shell.command("consume lines");
    let full = full.stdout(fs::File::create("/dev/full").unwrap()).spawn().unwrap().wait_with_output().await.unwrap();
    assert!(String::from_utf8_lossy(&full.stderr).contains("No space left") && full.status.code() == Some(1));
    client.await_ready("lines", 29_998).await;
    assert_eq!(shell.ok("consume lines --count 29998").await, lines[8..]);
    assert_eq!(shell.ok("consume lines --idle 0.05").await, "");
    assert_eq!(client.ready("lines").await, 0);

    let body = [b"\xff\n".as_slice(), &[b'x'; 300_000]].concat();
    shell.feed("publish lines --whole --header n=1 --header eta=null --property message_id=7", &body).await.text();
    shell.feed("publish copy --json", shell.ok("consume lines --json --count 1").await).await.text();
    let copy = client.take("copy").await;
    let properties = &copy.0.properties;
    assert_eq!((&copy.0.data, copy.header("n")), (&body, Some(AMQPValue::LongLongInt(1))));
    assert_eq!(copy.header("eta"), Some(AMQPValue::Void));
    assert_eq!((properties.message_id(), properties.delivery_mode()), (&Some("7".into()), &Some(2)));

    client.queue_with("short", table! {"x-max-length" => 2, "x-overflow" => "reject-publish"}).await;
    shell
        .feed("publish short", "a\nb\nc\n")
        .await
        .failed(6, "refused 1 message\n  of 3 messages sent, the first 2 are safe");
    shell.feed("publish nowhere", "a\n").await.failed(6, "no queue took 1 message");
    shell.feed("publish --exchange absent", "a\n").await.failed(5, "the first is not known to be safe");
    shell.feed("publish lines --json", "{\"payload\": \"a\"}\n{\n").await.failed(2, "line 2: EOF");
    assert_eq!(client.drain("lines").await, ["a"]);

    shell.feed("publish lines", &lines).await.text();
    let mut consumer = shell.command("consume lines").spawn().unwrap();
    consumer.stdout.take().unwrap().read_u8().await.unwrap();
    let ended = step("a quiet end", consumer.wait_with_output()).await.unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
    until("what did not fit the pipe to be back", async || client.ready("lines").await > 10_000).await;
}

async fn users_get_what_they_are_given_and_no_password_is_shown(cluster: &mut Cluster) {
    const SECRET: &str = "hush/hush:9";
    let shell = cluster.shell();
    fs::write(cluster.folder().join("secret"), format!("{SECRET}\n")).unwrap();
    shell.fails("user add ada", 2, "WARREN_NEW_PASSWORD").await;
    for line in [
        "vhost set lab --description Trials --max-queues 1",
        "vhost set lab --default-queue-type quorum",
        "user add ada --new-password-file secret",
        "user set ada --tags management --max-channels 9",
        "permission set ada --vhost lab --configure ^ada",
    ] {
        shell.ok(line).await;
    }
    shell.fails("user add ada --no-password", 6, "exists").await;
    let vhosts = shell.ok("vhost list").await;
    assert_eq!(vhosts.lines().map(words).next_back().unwrap(), ["lab", "quorum", "0", "-", "max-queues=1", "Trials"]);
    assert!(!shell.ok("user list --json").await.contains("\"password_hash\""));

    let ada = shell.as_user("ada", SECRET).with("WARREN_VHOST", "lab");
    ada.ok("queue declare ada-1").await;
    ada.fails("queue declare other", 4, "configure access to queue 'other'").await;
    ada.fails("user list", 4, "Not administrator").await;
    ada.fails("status", 4, "Not monitor").await;
    ada.feed("publish ada-1", "a\n").await.failed(4, "write access");
    shell.with("WARREN_USER", "ada").ok("queue list --password-file secret").await;
    shell.with("WARREN_USER", "ada").fails("queue list", 2, "WARREN_PASSWORD").await;

    shell.with("WARREN_NEW_PASSWORD", "another").ok("user password ada").await;
    let url = |password: &str, address: &str| ada.with("WARREN_URL", &format!("http://ada:{password}@{address}"));
    url("another", &cluster.http("serve").to_string()).ok("queue list").await;
    let unused = cluster.links("serve").to_string();
    let failures = [
        (&ada, "queue list", 4),
        (&ada, "consume ada-1", 4),
        (&url("hush", &unused), "status", 3),
        (&url(SECRET, &unused), "status", 2),
        (&url("hush", &unused), "queue list --help", 0),
        (&ada, "status --password-file hush", 2),
    ];
    for (shell, line, code) in failures {
        let ran = shell.feed(line, "").await;
        assert!(
            ran.code == code && !format!("{}{}", ran.out.escape_ascii(), ran.errors).contains("hush"),
            "{line}: {ran:?}"
        );
    }
    assert!(shell.ok("completion bash").await.contains("--new-password-file"));
}

async fn a_route_is_explained_as_the_router_takes_it(cluster: &mut Cluster) {
    let (shell, client) = (cluster.shell(), cluster.client().await);
    client.exchange_with("in", "topic", Default::default(), table! {"alternate-exchange" => "rest"}).await;
    for (name, kind) in [("by-header", "headers"), ("rest", "direct")] {
        client.exchange(name, kind).await;
    }
    for queue in ["eu", "big", "copied", "caught"] {
        client.queue(queue).await;
    }
    client.bind("eu", "in", "sale.*.eu").await;
    client.bind("copied", "in", "audit").await;
    client.bind_exchange("by-header", "in", "sale.#").await;
    client.bind_with("big", "by-header", "", table! {"size" => "big", "paid" => true}).await;
    client.bind("caught", "rest", "refund").await;

    let message = r#"sale.new.eu --exchange in --header size=big --header BCC=["audit"]"#;
    let expected = r#"exchange in (topic): 3 of its 3 bindings match
  -> queue eu: "sale.*.eu" fits the key "sale.new.eu"
  -> queue copied: "audit" fits the key "audit" of a copy (CC or BCC)
  -> exchange by-header: "sale.#" fits the key "sale.new.eu"
exchange by-header (headers): its only binding does not match
   x queue big: x-match is all, and the message has size="big" but lacks paid=true

It reaches 2 queues.
  copied
  eu
"#;
    assert_eq!(shell.ok(&format!("route explain {message}")).await, expected);
    for message in
        [message, &format!("{message} --header paid=true"), "refund --exchange in", r#"eu --header CC=["big","no"]"#]
    {
        shell.feed(&format!("publish {message}"), "a\n").await.text();
        let mut reached = Vec::new();
        for queue in ["big", "caught", "copied", "eu"] {
            reached.extend((client.purge(queue).await > 0).then_some(queue));
        }
        assert_eq!(shell.json(&format!("route explain {message} --json")).await["queues"], json!(reached), "{message}");
    }
    let lost = shell.feed("route explain other --exchange in", "").await;
    lost.failed(6, "unroutable");
    assert!(
        String::from_utf8_lossy(&lost.out)
            .contains("none of its 3 bindings matches, so the message goes to its alternate")
    );
    shell.fails("route explain a --exchange absent", 5, "no exchange 'absent'").await;
    assert_eq!(cluster.api().status("PUT", "/api/warren/moves/%2F/eu", json!({})).await, 400);
}

#[tokio::test]
async fn a_queue_is_moved_and_a_node_drained_over_http_and_status_names_a_node_that_is_lost() {
    let mut cluster = Cluster::start(Shape::split().and("queue-2", &["queue"])).await;
    let (shell, api, client) = (cluster.shell(), cluster.api(), cluster.client().await);
    client.queue("jobs").await;
    client.fill("jobs", 50).await;
    let has_moved_to = async |node: usize| {
        api.await_value("/api/warren/topology", &format!("/nodes/{node}/queues"), json!(1)).await;
        api.await_value("/api/warren/moves", "", json!([])).await;
    };
    for bad in [
        json!({"to": ["queue-9"]}),
        json!({"to": ["queue-1", "queue-2"]}),
        json!({"to": ["router-1"]}),
        json!({"node": 1}),
    ] {
        assert_eq!(api.status("PUT", "/api/warren/moves/%2F/jobs", bad.clone()).await, 400, "{bad}");
    }
    api.put("/api/warren/moves/%2F/jobs", json!({"to": ["queue-2"]})).await;
    has_moved_to(2).await;
    api.put("/api/warren/drains/queue-2", Value::Null).await;
    has_moved_to(1).await;
    assert!(shell.ok("status").await.contains("draining"));
    api.delete("/api/warren/drains/queue-2").await;
    assert_eq!(api.get("/api/warren/topology").await["nodes"][2]["draining"], false);
    assert_eq!(client.drain("jobs").await, numbers(0..50));

    cluster.kill("queue-2");
    shell.fails("status", 7, "queue-2 ").await;
    assert!(shell.ok("top --once").await.starts_with("Trouble: queue-2 "));
    cluster.assert_healthy();
}
