//! Frames, content, and the limits on their size.

use crate::harness::*;

const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;

in_every_shape!(
    bodies_of_every_size_arrive_whole,
    a_client_with_small_frames_gets_small_frames,
    content_may_be_interleaved_between_channels,
    every_field_type_passes_through_byte_for_byte,
    a_message_over_the_limit_is_refused_at_its_header,
    the_message_size_limit_is_configurable,
    deeply_nested_tables_are_refused,
);
// Only a front takes part in these.
in_shapes!([single]:
    a_command_may_arrive_a_byte_at_a_time,
    malformed_frames_close_only_their_connection,
    half_received_messages_are_capped,
);

fn pattern(size: usize) -> Vec<u8> {
    // A prime period, so that no two frames of a body are alike.
    let mut body = Vec::from_iter(0..251).repeat(size / 251 + 1);
    body.truncate(size);
    body
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Publishes an empty message with only these headers, and gives its properties as they were sent.
fn publish_headers(raw: &mut Raw, queue: &str, fields: &[u8]) -> Vec<u8> {
    let properties = [&[0x20, 0][..], &sized(fields)].concat();
    raw.begin_publish("", queue, false);
    raw.bytes(&frame(2, 1, &[&[0, 60, 0, 0][..], &[0; 8], &properties].concat()));
    properties
}

async fn bodies_of_every_size_arrive_whole(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("sizes").await;
    let mut consumer = client.consume("sizes").await;
    let mut raw = cluster.raw().await;
    for size in [0, 1, 131_063, 131_064, 131_065, 1_000_000, MAX_MESSAGE_BYTES, 2] {
        let body = pattern(size);
        raw.begin_publish("", "sizes", false);
        raw.content(&body);
        raw.flush().await;
        assert!(consumer.next().await.data == body, "the body of {size} bytes differs");
    }
}

async fn a_client_with_small_frames_gets_small_frames(cluster: &mut Cluster) {
    cluster.client().await.queue("frames").await;
    let tuning = connection::TuneOk { channel_max: 10, frame_max: 4096, heartbeat: 0 };
    let mut small = Raw::tuned(cluster.first_front(), tuning).await;
    small.consume("frames", true).await;
    let mut large = cluster.raw().await;
    large.begin_publish("", "frames", false);
    large.content(&pattern(50_000));
    large.flush().await;

    receive!(small, Basic, basic::Deliver);
    assert!(small.read_content().await.1 == pattern(50_000));
}

async fn content_may_be_interleaved_between_channels(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("one").await;
    client.queue("two").await;
    let mut raw = cluster.raw().await;
    raw.open_channel(2).await;
    for (channel, queue) in [(1, "one"), (2, "two")] {
        raw.channel = channel;
        raw.begin_publish("", queue, false);
        raw.header(4, persistent());
    }
    for (channel, part) in [(1, b"ab"), (2, b"wx"), (2, b"yz"), (1, b"cd")] {
        raw.bytes(&frame(3, channel, part));
        raw.bytes(&frame(8, 0, b""));
    }
    raw.flush().await;

    assert_eq!(client.take("one").await.body(), "abcd");
    assert_eq!(client.take("two").await.body(), "wxyz");
}

async fn every_field_type_passes_through_byte_for_byte(cluster: &mut Cluster) {
    cluster.client().await.queue("fields").await;
    let values: [(u8, &[u8]); 17] = [
        (b't', &[1]),
        (b'b', &[0x80]),
        (b'B', &[0xFF]),
        (b's', &[0x80, 1]),
        (b'u', &[0xFF, 1]),
        (b'I', &[0x80, 0, 0, 1]),
        (b'i', &[0xFF, 0, 0, 1]),
        (b'l', &[0x80, 0, 0, 0, 0, 0, 0, 1]),
        (b'f', &1.5_f32.to_be_bytes()),
        (b'd', &2.25_f64.to_be_bytes()),
        (b'D', &[2, 0, 0, 1, 59]),
        (b'S', &sized(b"not \xFF\xFE utf-8")),
        (b'x', &sized(&[0, 0xCE])),
        (b'A', &sized(b"t\x01Vb\x07")),
        (b'T', &1_700_000_000_u64.to_be_bytes()),
        (b'F', &sized(b"\x01zV\x01aV")),
        (b'V', &[]),
    ];
    let fields: Vec<u8> =
        values.iter().zip(b'a'..).flat_map(|(&(tag, value), name)| [&[1, name, tag], value].concat()).collect();
    let mut raw = cluster.raw().await;
    raw.consume("fields", true).await;
    let sent = publish_headers(&mut raw, "fields", &fields);

    receive!(raw, Basic, basic::Deliver);
    assert_eq!(raw.read_content().await.0, sent);
}

async fn a_message_over_the_limit_is_refused_at_its_header(cluster: &mut Cluster) {
    let mut raw = cluster.raw().await;
    raw.begin_publish("", "any", false);
    raw.header(MAX_MESSAGE_BYTES as u64 + 1, persistent());
    let text = raw.expect_channel_close(406).await;
    assert!(text.contains("message size 16777217 is larger than") && text.contains("16777216"), "{text}");
}

async fn the_message_size_limit_is_configurable(cluster: &mut Cluster) {
    cluster.retune("max_message_size", r#""17MiB""#).await;
    let client = cluster.client().await;
    client.queue("large").await;
    let largest = "x".repeat(17 * 1024 * 1024);
    client.publish("", "large", &largest).await;
    assert!(client.take("large").await.body() == largest);

    let mut raw = cluster.raw().await;
    raw.publish("", "large", &(largest + "x"));
    raw.expect_channel_close(406).await;
}

/// The reply text of the next method, which must close the channel or the connection.
async fn refusal(raw: &mut Raw) -> String {
    match raw.method().await {
        AMQPClass::Channel(channel::AMQPMethod::Close(close)) => close.reply_text.to_string(),
        AMQPClass::Connection(connection::AMQPMethod::Close(close)) => close.reply_text.to_string(),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

async fn deeply_nested_tables_are_refused(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("nested").await;
    let fields = (0..10_000).fold(Vec::new(), |inner, _| [&b"\x01nF"[..], &sized(&inner)].concat());

    let mut in_content = cluster.raw().await;
    publish_headers(&mut in_content, "nested", &fields);
    let mut in_method = cluster.raw().await;
    in_method.bytes(&frame(1, 1, &[&[0, 50, 0, 10, 0, 0, 1, b'q', 2][..], &sized(&fields)].concat()));

    for raw in [&mut in_content, &mut in_method] {
        let text = refusal(raw).await;
        assert!(text.contains("nest") || text.contains("deep"), "{text}");
    }
    assert_eq!(client.ready("nested").await, 0);
}

async fn a_command_may_arrive_a_byte_at_a_time(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("slow").await;
    let publish = frame(1, 1, b"\0\x3C\0\x28\0\0\0\x04slow\0");
    let header = frame(2, 1, &[0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0]);
    let mut raw = cluster.raw().await;
    for byte in [publish, header, frame(3, 1, b"ok")].concat() {
        // The round trip gives the front time to read each byte by itself.
        assert_eq!(client.ready("slow").await, 0);
        raw.bytes(&[byte]);
        raw.flush().await;
    }
    assert_eq!(client.take("slow").await.body(), "ok");
}

async fn malformed_frames_close_only_their_connection(cluster: &mut Cluster) {
    let mut bystander = cluster.raw().await;
    let publish = frame(1, 1, b"\0\x3C\0\x28\0\0\0\x01q\0");
    for (code, bytes) in [
        (501, frame(3, 1, &[0; 140_000])),
        (501, [&publish[..publish.len() - 1], &[0]].concat()),
        (501, frame(9, 1, b"")),
        (505, frame(3, 1, b"a body with no method")),
        (505, publish.repeat(2)),
    ] {
        let mut raw = cluster.raw().await;
        raw.bytes(&bytes);
        raw.expect_connection_close(code).await;
    }
    bystander.expect_nothing().await;
}

async fn half_received_messages_are_capped(cluster: &mut Cluster) {
    let mut raw = cluster.raw().await;
    let channels = 2..=10;
    for number in channels.clone() {
        raw.open_channel(number).await;
    }
    let nearly_all = vec![0; MAX_MESSAGE_BYTES - 1];
    for number in channels {
        raw.channel = number;
        raw.begin_publish("", "any", false);
        raw.header(MAX_MESSAGE_BYTES as u64, persistent());
        raw.body(&nearly_all);
        raw.flush().await;
    }
    let text = refusal(&mut raw).await;
    assert!(text.contains("bytes"), "{text}");
    cluster.raw().await.expect_nothing().await;
}
