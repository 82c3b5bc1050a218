//! `warren shovel`: between brokers, to and from files, and to a webhook.

use std::collections::BTreeSet;
use std::fs;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::harness::*;

in_shapes!([single]:
    odd_messages_cross_a_dump_and_a_broker_byte_for_byte,
    a_bad_line_is_named_and_the_restore_goes_on_from_it,
    a_dump_is_never_overwritten_and_a_torn_line_is_cut_off,
    what_the_destination_refuses_stays_in_the_source_and_the_rest_pass,
    a_full_queue_pauses_the_shovel_until_there_is_room,
    copies_are_not_routed_again,
    a_webhook_is_tried_again_and_what_it_refuses_is_dead_lettered,
    either_broker_may_crash_on_the_way,
    mistakes_are_named_and_passwords_are_not,
);

fn url(cluster: &Cluster) -> String {
    format!("amqp://{}", cluster.first_front())
}

fn short(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8], bytes].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// A routing key, properties and a body, as they are on the wire.
type Wired = (Vec<u8>, Vec<u8>, Vec<u8>);

/// What lapin cannot carry: every type of header, out of order and with a name twice, and text that is not UTF-8.
fn odd_messages() -> Vec<Wired> {
    let values: [&[u8]; 19] = [
        b"t\x01",
        b"b\xff",
        b"B\xff",
        b"s\xff\xfe",
        b"u\xff\xfe",
        b"I\x80\0\0\0",
        b"i\xff\xff\xff\xff",
        b"l\x7f\xff\xff\xff\xff\xff\xff\xff",
        b"f\x7f\xc0\0\x01",
        b"d\x3f\xb9\x99\x99\x99\x99\x99\x9b",
        b"D\x02\0\0\0\x96",
        b"S\0\0\0\x02\xff\n",
        b"x\0\0\0\x02hi",
        b"T\0\0\0\0\0\0\0\x07",
        b"V",
        b"A\0\0\0\x03Vb\x01",
        b"F\0\0\0\x03\x01\xfeV",
        b"t\0",
        b"V",
    ];
    let fields = values.iter().zip(b"zyxwvutsrqponmlkjz\xff").flat_map(|(value, &name)| [&[1, name], *value].concat());
    let nested = (0..100).fold(Vec::new(), |inner, _| [b"\x01nF", &long(&inner)[..]].concat());
    let every: [&[u8]; 9] = [
        b"\xff\xfc\x03a/b\x04gzip",
        &long(&Vec::from_iter(fields)),
        b"\x02\x09\x04\0\xff\xfe\n\x01r\x08",
        b"86400000",
        b"\x02\xc3\x28",
        &u64::MAX.to_be_bytes(),
        b"\x01t",
        b"\x05guest",
        b"\x01a\x01c",
    ];
    vec![
        (b"\xffkey".into(), every.concat(), Vec::from_iter((0..=255).cycle().take(300_000))),
        (b"".into(), b"\0\0".into(), Vec::new()),
        (b"deep".into(), [b"\x20\0", &long(&nested)[..]].concat(), "two\nlines, é".into()),
        (b"plain".into(), b"\x30\0\0\0\0\x08\x01aS\0\0\0\x01b\x02".into(), b"{}".into()),
    ]
}

async fn odd_messages_cross_a_dump_and_a_broker_byte_for_byte(cluster: &mut Cluster) {
    let (client, mut raw, shell, url) = (cluster.client().await, cluster.raw().await, cluster.shell(), url(cluster));
    client.queue("a").await;
    client.bind("a", "amq.fanout", "").await;
    for (key, properties, body) in odd_messages() {
        raw.bytes(&frame(1, 1, &[&b"\0\x3c\0\x28\0\0"[..], &short(b"amq.fanout"), &short(&key), &[0]].concat()));
        raw.bytes(&frame(2, 1, &[&b"\0\x3c\0\0"[..], &(body.len() as u64).to_be_bytes(), &properties].concat()));
        raw.body(&body);
    }
    raw.expect_nothing().await;
    client.await_ready("a", 4).await;

    shell.ok(&format!("shovel --from {url} --from-queue a --to dump --until-empty")).await;
    assert_eq!(client.ready("a").await, 0);
    let dump = fs::read_to_string(cluster.folder().join("dump")).unwrap();
    let plain = r#""properties":{"delivery_mode":2,"headers":{"a":"b"}},"payload":"{}","payload_encoding":"string"}"#;
    assert!(dump.trim_end().ends_with(plain), "{dump}");
    shell.ok(&format!("shovel --from dump --to {url} --republish")).await;
    shell.ok(&format!("shovel --from {url} --from-queue a --to {url} --to-queue b --keep-keys --until-empty")).await;
    assert!(!client.has_exchange("shovel:b").await);

    for (key, properties, body) in odd_messages() {
        raw.get("b");
        let got = raw.next_frame().await.unwrap();
        assert!(got[..got.len() - 5].ends_with(&[short(b"shovel:b"), short(&key)].concat()), "{got:?}");
        assert_eq!(raw.read_content().await, (properties, body));
    }
    assert_eq!([client.ready("a").await, client.ready("b").await], [0, 0]);
}

async fn a_bad_line_is_named_and_the_restore_goes_on_from_it(cluster: &mut Cluster) {
    let (client, shell) = (cluster.client().await, cluster.shell());
    let restore = format!("shovel --from - --to {} --to-queue q", url(cluster));
    let bad_lines = [
        (r#"{"payload":"2"#, "EOF in the middle"),
        ("2,3", "it is not a JSON object"),
        (r#"{"payload":"2","payload_encodng":"base64"}"#, "unknown field `payload_encodng`"),
        (r#"{"payload":"!","payload_encoding":"base64"}"#, "the payload is not base64"),
        (r#"{"payload":"2","properties":{"priorty":1}}"#, r#""priorty" is not a property"#),
        (
            r#"{"payload":"2","properties":{"priority":1},"raw_properties":"AAA="}"#,
            "`properties` and `raw_properties` differ",
        ),
    ];
    for (bad, cause) in bad_lines {
        let lines = format!("\u{feff}{{\"payload\":\"0\"}}\r\n\r\n{{\"payload\":\"1\"}}\n{bad}\n{{\"payload\":\"3\"}}");
        let ran = shell.feed(&restore, &lines).await;
        ran.failed(2, &format!("line 4: {cause}"));
        ran.failed(2, "moved 2 messages; go on with --from-line 4");
        shell.feed(&format!("{restore} --from-line 5"), &lines).await.text();
        assert_eq!(client.drain("q").await, ["0", "1", "3"]);
    }
}

async fn a_dump_is_never_overwritten_and_a_torn_line_is_cut_off(cluster: &mut Cluster) {
    let (client, shell, url, path) =
        (cluster.client().await, cluster.shell(), url(cluster), cluster.folder().join("dump"));
    client.queue("q").await;
    let dump = format!("shovel --from {url} --from-queue q --to dump --until-empty");
    for (old, expected) in [(r#"{"payload":"old"}"#, "old"), ("{\"payload\":\"whole\"}\n{\"payload\":\"to", "whole")] {
        client.fill("q", 2).await;
        fs::write(&path, old).unwrap();
        shell.fails(&dump, 2, "it is not empty").await;
        assert_eq!((fs::read_to_string(&path).unwrap().as_str(), client.ready("q").await), (old, 2));
        shell.ok(&format!("{dump} --append")).await;
        assert_eq!(shell.ok("shovel --from dump --to - --body-only").await, format!("{expected}\n0\n1\n"));
    }
}

async fn what_the_destination_refuses_stays_in_the_source_and_the_rest_pass(cluster: &mut Cluster) {
    let (client, shell, url) = (cluster.client().await, cluster.shell(), url(cluster));
    cluster.api().add_user("ada", "").await;
    cluster.api().permit("ada", "%2F", [".*"; 3]).await;
    for queue in ["from", "to"] {
        client.queue(queue).await;
    }
    client.bind("from", "amq.fanout", "").await;
    client.bind("to", "amq.direct", "known").await;
    // Far more are turned down than the window holds. Returns come ahead of the confirms that wait for the disk.
    for number in 0..60 {
        let key = if number % 3 == 1 { "unknown" } else { "known" };
        let properties = if number % 3 == 2 { persistent().with_user_id("guest".into()) } else { persistent() };
        client.publish_with("amq.fanout", key, &number.to_string(), properties).await;
    }
    let line =
        format!("shovel --from {url} --from-queue from --to {url} --to-exchange amq.direct --window 8 --until-empty");
    let as_ada = shell.as_user("ada", "ada-password");
    let ran = as_ada.feed(&line, "").await;
    for says in ["no queue is bound", "user_id property set to 'guest'", "moved 20 messages, left behind 40"] {
        ran.failed(6, says);
    }
    assert_eq!(BTreeSet::from_iter(client.drain("to").await), BTreeSet::from_iter(numbers((0..60).step_by(3))));
    client.await_ready("from", 40).await;

    as_ada.ok(&format!("{line} --to-key known --move-user-id")).await;
    assert_eq!(client.drain("to").await, numbers((0..60).filter(|number| number % 3 != 0)));
}

async fn a_full_queue_pauses_the_shovel_until_there_is_room(cluster: &mut Cluster) {
    let (client, url) = (cluster.client().await, url(cluster));
    client.queue("from").await;
    client.queue_with("to", table! { "x-max-length" => 10, "x-overflow" => "reject-publish" }).await;
    client.fill("from", 30).await;
    let line = format!("shovel --from {url} --from-queue from --to {url} --to-queue to");
    let mut shovel = cluster.spawn("shovel", cluster.shell().command(&line).into_std());
    until("the breaker opens", async || shovel.stderr().contains("as it does when a queue is full")).await;
    let mut bodies = client.consume("to").await.bodies(30).await;
    bodies.sort_by_key(|body| body.parse::<u32>().unwrap());
    assert_eq!(bodies, numbers(0..30));
    shovel.signal(Signal::INT);
    assert!(shovel.exit().await.success() && shovel.stderr().ends_with("moved 30 messages\n"), "{}", shovel.stderr());
    assert_eq!(client.ready("from").await, 0);
}

#[tokio::test]
async fn a_destination_that_blocks_publishers_is_waited_for_and_costs_the_source_no_connection() {
    let shape = Shape::of(&[("all-1", &["front", "router", "queue", "catalog"]), ("queue-2", &["queue"])])
        .rule("queues = \"far\"\nnodes = [\"queue-2\"]")
        .rule("queues = \"near\"\nnodes = [\"all-1\"]");
    let mut cluster = Cluster::start(shape).await;
    let (client, url) = (cluster.client().await, url(&cluster));
    client.queue("far").await;
    client.queue("near").await;
    client.bind("far", "amq.fanout", "").await;
    // More than the shovel takes in, so it stops reading from the source.
    let body = "x".repeat(1 << 20);
    for _ in 0..22 {
        client.publish_with("", "near", &body, Default::default()).await;
    }
    cluster.kill("queue-2");
    let line = format!("shovel --from {url}?heartbeat=2 --from-queue near --to {url} --to-exchange amq.fanout -n 22");
    let mut shovel = cluster.spawn("shovel", cluster.shell().command(&line).into_std());
    until("it is blocked", async || shovel.stderr().contains("the broker blocks publishers")).await;
    // Two of the source's heartbeats pass while the broker gives up on a silent client.
    let tuning = lapin::protocol::connection::TuneOk { channel_max: 1, frame_max: 4096, heartbeat: 2 };
    Raw::tuned(cluster.first_front(), tuning).await.read_to_end().await;

    cluster.launch("queue-2");
    assert!(shovel.exit().await.success(), "{}", shovel.stderr());
    assert!(!shovel.stderr().contains("the source: "), "{}", shovel.stderr());
    assert_eq!([client.ready("near").await, client.ready("far").await], [0, 22]);
}

async fn copies_are_not_routed_again(cluster: &mut Cluster) {
    let (client, url) = (cluster.client().await, url(cluster));
    client.queue("audit").await;
    let line = r#"{"payload":"x","properties":{"headers":{"CC":["audit"],"BCC":["audit"]}}}"#;
    cluster.shell().feed(&format!("shovel --from - --to {url} --to-queue q"), line).await.text();
    assert!(client.take("q").await.header("x-shovelled-cc").is_some());
    assert_eq!(client.ready("audit").await, 0);
}

/// Takes one request, answers it with this status, and gives its head and its body.
async fn answer(listener: &TcpListener, status: u16) -> (String, String) {
    let mut socket = BufReader::new(step("a request", listener.accept()).await.unwrap().0);
    let mut head = String::new();
    while socket.read_line(&mut head).await.unwrap() > 2 {}
    let size = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; size.parse().unwrap()];
    socket.read_exact(&mut body).await.unwrap();
    let reply = format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    socket.write_all(reply.as_bytes()).await.unwrap();
    (head, String::from_utf8(body).unwrap())
}

async fn a_webhook_is_tried_again_and_what_it_refuses_is_dead_lettered(cluster: &mut Cluster) {
    let (client, listener) = (cluster.client().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    client.queue("dead").await;
    client.queue_with("q", dead_letters_to("dead", table! {})).await;
    client.fill("q", 3).await;
    fs::write(cluster.folder().join("headers"), "X-Token: abc\r\n").unwrap();
    let (from, to) = (url(cluster), listener.local_addr().unwrap());
    let flags = "--headers-file headers --dead-letter --until-empty";
    let (shell, line) = (cluster.shell(), format!("shovel --from {from} --from-queue q --to http://{to}/hush {flags}"));
    let server = async {
        for (status, payload) in [(503, "0"), (200, "0"), (422, "1"), (204, "2")] {
            let (head, body) = answer(&listener, status).await;
            assert!(head.starts_with("POST /hush ") && head.contains("x-token: abc"), "{head}");
            assert_eq!(serde_json::from_str::<Value>(&body).unwrap()["payload"], payload);
        }
    };
    let (ran, ()) = tokio::join!(shell.feed(&line, ""), server);
    ran.failed(0, "moved 2 messages, dead-lettered 1");
    assert!(ran.errors.contains("503") && !ran.errors.contains("hush"), "{}", ran.errors);
    client.await_ready("dead", 1).await;
    assert_eq!((client.drain("dead").await, client.ready("q").await), (numbers([1]), 0));
}

async fn either_broker_may_crash_on_the_way(cluster: &mut Cluster) {
    const ROUND: u32 = 200;
    let mut other = Cluster::start(Shape::single()).await;
    cluster.client().await.queue("q").await;
    other.client().await.queue("q").await;
    let line = format!("shovel --from {} --from-queue q --to {} --to-queue q --window 5", url(cluster), url(&other));
    let mut shovel = cluster.spawn("shovel", cluster.shell().command(&line).into_std());
    for round in 0..3 {
        let (client, watcher) = (cluster.client().await, other.client().await);
        let (before, mut confirms) = (watcher.ready("q").await, Vec::new());
        for body in numbers(round * ROUND..(round + 1) * ROUND) {
            confirms.push(client.send("", "q", &body, persistent()).await);
        }
        all_confirmed(confirms).await;
        until("more have moved", async || watcher.ready("q").await > before + 10).await;
        match round {
            0 => other.crash().await,
            1 => cluster.crash().await,
            _ => shovel.kill(),
        }
    }
    assert!(
        ["the destination: ", "the source: "].iter().all(|side| shovel.stderr().contains(side)),
        "{}",
        shovel.stderr()
    );
    let source = cluster.client().await;
    until("its consumer is gone", async || source.inspect("q").await.consumer_count() == 0).await;
    cluster.shell().ok(&format!("{line} --until-empty")).await;
    let client = other.client().await;
    let count = client.ready("q").await as usize;
    let arrived = BTreeSet::from_iter(client.consume("q").await.bodies(count).await);
    assert_eq!((arrived, source.ready("q").await), (BTreeSet::from_iter(numbers(0..3 * ROUND)), 0));
}

async fn mistakes_are_named_and_passwords_are_not(cluster: &mut Cluster) {
    let (shell, front, url) = (cluster.shell(), cluster.first_front(), url(cluster));
    cluster.client().await.queue("q").await;
    for (flags, code, says) in [
        (format!("--from amqp://guest:hush@{front} --from-queue q --to -"), 4, "ACCESS_REFUSED"),
        (format!("--from amqp://guest:1/hush@{front} --from-queue q --to -"), 2, "percent-encoded"),
        (format!("--from amqpx://guest:hush@{front} --from-queue q --to -"), 2, "must be a URL"),
        (format!("--from {url}/nowhere --from-queue q --to -"), 4, "nowhere"),
        (format!("--from {url} --from-queue missing --to -"), 5, "no queue 'missing'"),
        (format!("--from {url} --from-queue q --to {url} --to-queue q"), 2, "the same queue"),
        (format!("--from {url} --from-queue q --to {url}"), 2, "say where messages go"),
        (format!("--from {url} --from-queue q --to dump --to-queue q"), 2, "--to-queue is only for"),
        (format!("--from - --to {url} --to-exchange missing"), 5, "no exchange 'missing'"),
    ] {
        let ran = shell.feed(&format!("shovel {flags}"), r#"{"payload":""}"#).await;
        ran.failed(code, says);
        assert!(!ran.errors.contains("hush"), "{}", ran.errors);
    }
}
