//! Passwords, the first user, proxies, and the limits on connections and channels.

use std::net::SocketAddr;

use futures_util::future::join_all;

use crate::harness::*;

in_shapes!([single]: a_password_counts_until_it_changes_and_failures_hold_up_nobody_else);
in_shapes!([wide]: limits_count_connections_and_channels_on_every_front);

async fn is_admitted(front: SocketAddr, user: &str, password: &str) -> bool {
    Raw::dial(front).await.gets_in("PLAIN", format!("\0{user}\0{password}").as_bytes()).await
}

async fn a_password_counts_until_it_changes_and_failures_hold_up_nobody_else(cluster: &mut Cluster) {
    let (api, front) = (cluster.api(), cluster.first_front());
    api.add_user("ada", "").await;
    api.permit("ada", "/", [".*"; 3]).await;
    let stale = join_all((0..100).map(|_| is_admitted(front, "ada", "last-years-password")));
    let fleet = join_all((0..100).map(|_| is_admitted(front, "ada", "ada-password")));
    assert_eq!(tokio::join!(stale, fleet), (vec![false; 100], vec![true; 100]));

    let mut open = Raw::connect_as(front, "ada", "/").await;
    api.put("/api/users/ada", json!({ "password": "this-years-password", "tags": "" })).await;
    assert!(!is_admitted(front, "ada", "ada-password").await);
    assert!(is_admitted(front, "ada", "this-years-password").await);
    open.channel = 0;
    let update = connection::UpdateSecret { new_secret: "a-token".into(), reason: "renewal".into() };
    open.connection(connection::AMQPMethod::UpdateSecret(update));
    receive!(open, Connection, connection::UpdateSecretOk);

    api.put("/api/users/ada", json!({ "password_hash": "", "tags": "" })).await;
    assert!(!is_admitted(front, "ada", "this-years-password").await && !is_admitted(front, "ada", "").await);
    assert!(!is_admitted(front, "eve\nINFO forged\x1b[2J", "a-guess").await);
    let log = cluster.process("serve").output();
    assert!(
        log.contains(r#"user="eve\nINFO forged\u{1b}[2J""#) && log.contains("refused a login: the password is wrong")
    );
    assert!(!["-password", "a-guess", "a-token"].iter().any(|secret| log.contains(secret)));
}

async fn limits_count_connections_and_channels_on_every_front(cluster: &mut Cluster) {
    let (api, here, there) = (cluster.api(), cluster.first_front(), cluster.last_front());
    api.add_user("ada", "").await;
    api.permit("ada", "/", [".*"; 3]).await;
    let limit = async |path: &str, value: i64| api.put(&format!("/api/{path}"), json!({ "value": value })).await;
    let answer = async |front| {
        let mut raw = Raw::ask_for(front, "ada", "/").await;
        if let AMQPClass::Connection(connection::AMQPMethod::Close(close)) = raw.method().await {
            return format!("{} {}", close.reply_code, close.reply_text);
        }
        raw.connection(connection::AMQPMethod::Close(Default::default()));
        receive!(raw, Connection, connection::CloseOk);
        String::from("ok")
    };
    let mut first = Raw::connect_as(here, "ada", "/").await;
    for (path, whose) in [
        ("vhost-limits/%2F/max-connections", "access to vhost '/' refused for user 'ada':"),
        ("user-limits/ada/max-connections", "connection refused for user 'ada': user"),
    ] {
        limit(path, 1).await;
        let refusal = format!("530 NOT_ALLOWED - {whose} connection limit (1) is reached");
        assert_eq!(answer(here).await, refusal);
        until("the other front to count it", async || answer(there).await == refusal).await;
        api.put("/api/queues/%2F/by-http", json!({})).await;
        api.delete(&format!("/api/{path}")).await;
        assert_eq!(answer(there).await, "ok");
    }

    limit("user-limits/ada/max-channels", 2).await;
    first.open_channel(2).await;
    assert_eq!(first.outcome().await, "ok", "a channel that is closed gives up its place");
    first.channel = 3;
    first.channel(channel::AMQPMethod::Open(channel::Open {}));
    assert!(first.expect_connection_close(530).await.ends_with("has reached the maximum allowed user limit of (2)"));
    limit("user-limits/ada/max-connections", 1).await;
    until("the places to be given up", async || answer(there).await == "ok").await;
}

#[tokio::test]
async fn behind_a_proxy_the_address_in_its_header_is_the_clients() {
    let mut cluster = Cluster::start(Shape::single().tuned("proxy_protocol", "true")).await;
    let front = cluster.first_front();
    let behind = async |header: &[u8]| {
        let mut raw = Raw::dial(front).await;
        raw.bytes(header);
        raw
    };
    let binary =
        |from: [u8; 4]| [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"[..], &from, &[10, 0, 0, 1, 0, 80, 0, 81]].concat();
    for (header, is_local) in [
        (&b"PROXY TCP4 127.0.0.1 10.0.0.1 4711 5672\r\n"[..], true),
        (b"PROXY TCP4 192.0.2.7 10.0.0.1 4711 5672\r\n", false),
        (&binary([127, 0, 0, 9]), true),
        (&binary([192, 0, 2, 8]), false),
    ] {
        assert_eq!(behind(header).await.gets_in("PLAIN", b"\0guest\0guest").await, is_local);
    }
    assert_eq!(behind(b"AMQP\0\0\x09\x01").await.read_to_end().await, b"");
    let is_logged = |log: String| {
        ["peer=192.0.2.7:4711", "peer=192.0.2.8:80", "not with a PROXY header"].map(|it| log.contains(it))
    };
    until("the refusals to be logged", async || is_logged(cluster.process("serve").stderr()) == [true; 3]).await;

    let api = cluster.api();
    api.add_user("ada", "").await;
    api.permit("ada", "/", [".*"; 3]).await;
    let _ada = behind(b"PROXY TCP6 2001:db8::7 ::1 9 5672\r\n").await.enter("PLAIN", b"\0ada\0ada-password").await;
    api.await_value("/api/connections", "/0/peer_host", json!("2001:db8::7")).await;
    let health = warren(&["health", "--proxy-protocol", "--amqp", &front.to_string()]);
    assert!(cluster.spawn("health", health).exit().await.success());
}

#[tokio::test]
async fn the_first_administrator_and_vhost_come_from_rabbitmqs_variables() {
    let cluster = Cluster::prepare(Shape::single());
    std::fs::write(cluster.folder().join("password"), "ada-password\n").unwrap();
    let mut serve = cluster.command("serve");
    serve.args(["--log", "trace"]).env("RABBITMQ_DEFAULT_USER", "ada").env("RABBITMQ_DEFAULT_VHOST", "shop");
    serve.env("RABBITMQ_DEFAULT_PASS_FILE", "password");
    let process = cluster.spawn("serve", serve);
    until("the broker to be ready", async || process.stdout().contains("is ready")).await;

    Raw::connect_as(cluster.first_front(), "ada", "shop").await.expect_nothing().await;
    assert!(!is_admitted(cluster.first_front(), "guest", "guest").await);
    assert_eq!(cluster.api().as_user("ada", "ada-password").get("/api/whoami").await["tags"], json!(["administrator"]));
    assert!(!process.output().contains("ada-password"));
}
