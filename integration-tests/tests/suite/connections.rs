//! The handshake, heartbeats and channels.

use amq_protocol::frame::WriteContext;
use amq_protocol::types::generation::gen_field_table;

use crate::harness::*;

const TUNING: connection::TuneOk = connection::TuneOk { channel_max: 2047, frame_max: 131_072, heartbeat: 0 };

in_every_shape!(
    the_server_says_that_it_is_warren_and_what_it_can_do,
    amqplain_logs_in,
    a_wrong_password_or_vhost_is_refused,
    heartbeats_are_sent_and_a_silent_client_is_dropped,
    a_channel_error_leaves_other_channels_working,
    a_channel_must_be_opened_exactly_once,
);
// Only a front takes part in these.
in_shapes!([single]:
    another_protocol_is_answered_with_ours,
    a_client_that_never_finishes_the_handshake_is_dropped,
    channels_past_the_agreed_number_are_refused,
    a_frame_size_below_the_minimum_is_refused,
);

async fn the_server_says_that_it_is_warren_and_what_it_can_do(cluster: &mut Cluster) {
    let start = Raw::dial(cluster.first_front()).await.log_in("PLAIN", b"\0guest\0guest").await;
    let properties = start.server_properties.inner();
    let capabilities = properties["capabilities"].as_field_table().unwrap().inner();
    for name in [
        "publisher_confirms",
        "exchange_exchange_bindings",
        "basic.nack",
        "consumer_cancel_notify",
        "consumer_priorities",
        "authentication_failure_close",
        "per_consumer_qos",
        "direct_reply_to",
    ] {
        assert_eq!(capabilities.get(name), Some(&true.into()), "{name}");
    }
    assert_eq!(properties["product"], "Warren".into_field());
}

async fn amqplain_logs_in(cluster: &mut Cluster) {
    let login = table! { "LOGIN" => "guest", "PASSWORD" => "guest" };
    let with_size = gen_field_table(&login)(WriteContext::from(Vec::new())).unwrap().write;
    let mut raw = Raw::dial(cluster.first_front()).await;
    raw.log_in("AMQPLAIN", &with_size[4..]).await;
    raw.tune(TUNING, "/").await;
    receive!(raw, Connection, connection::OpenOk);
}

async fn a_wrong_password_or_vhost_is_refused(cluster: &mut Cluster) {
    for response in [&b"\0guest\0wrong"[..], b"\0nobody\0guest"] {
        let mut raw = Raw::dial(cluster.first_front()).await;
        raw.log_in("PLAIN", response).await;
        assert!(raw.expect_connection_close(403).await.starts_with("ACCESS_REFUSED - Login was refused"));
    }
    let mut raw = Raw::dial(cluster.first_front()).await;
    raw.log_in("PLAIN", b"\0guest\0guest").await;
    raw.tune(TUNING, "elsewhere").await;
    assert_eq!(raw.expect_connection_close(530).await, "NOT_ALLOWED - vhost elsewhere not found");
}

async fn heartbeats_are_sent_and_a_silent_client_is_dropped(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("jobs").await;
    client.publish("", "jobs", "held").await;
    let mut silent = Raw::tuned(cluster.last_front(), connection::TuneOk { heartbeat: 1, ..TUNING }).await;
    silent.consume("jobs", false).await;
    silent.delivery().await;

    assert!(silent.read_to_end().await.starts_with(&frame(8, 0, b"")));
    assert!(client.take("jobs").await.redelivered);
}

async fn a_channel_error_leaves_other_channels_working(cluster: &mut Cluster) {
    let mut raw = cluster.raw().await;
    raw.open_channel(2).await;
    raw.publish("missing", "", "lost");
    raw.publish("amq.direct", "", "ignored while the channel closes");
    assert_eq!(raw.expect_channel_close(404).await, "NOT_FOUND - no exchange 'missing' in vhost '/'");
    raw.channel = 1;
    raw.expect_nothing().await;
    raw.open_channel(2).await;
    raw.expect_nothing().await;
}

async fn a_channel_must_be_opened_exactly_once(cluster: &mut Cluster) {
    let mut twice = cluster.raw().await;
    twice.channel(channel::AMQPMethod::Open(channel::Open {}));
    twice.expect_connection_close(504).await;

    let mut never = cluster.raw().await;
    never.channel = 9;
    never.get("any");
    never.expect_connection_close(504).await;
}

async fn another_protocol_is_answered_with_ours(cluster: &mut Cluster) {
    let mut raw = Raw::dial(cluster.first_front()).await;
    raw.bytes(b"GET / HT");
    assert!(raw.read_to_end().await.starts_with(b"AMQP"));
}

async fn a_client_that_never_finishes_the_handshake_is_dropped(cluster: &mut Cluster) {
    cluster.retune("handshake_timeout", r#""4s""#).await;
    let mut finished = cluster.raw().await;
    let mut mute = Raw::dial(cluster.first_front()).await;
    let mut halfway = Raw::dial(cluster.first_front()).await;
    halfway.log_in("PLAIN", b"\0guest\0guest").await;
    receive!(halfway, Connection, connection::Tune);

    tokio::join!(mute.read_to_end(), halfway.read_to_end());
    finished.expect_nothing().await;
}

async fn channels_past_the_agreed_number_are_refused(cluster: &mut Cluster) {
    let mut raw = Raw::tuned(cluster.first_front(), connection::TuneOk { channel_max: 2, ..TUNING }).await;
    raw.open_channel(2).await;
    raw.channel = 3;
    raw.channel(channel::AMQPMethod::Open(channel::Open {}));
    raw.expect_connection_close(530).await;
}

async fn a_frame_size_below_the_minimum_is_refused(cluster: &mut Cluster) {
    let mut raw = Raw::dial(cluster.first_front()).await;
    raw.log_in("PLAIN", b"\0guest\0guest").await;
    raw.tune(connection::TuneOk { frame_max: 4095, ..TUNING }, "/").await;
    let open_ok = frame(1, 0, &[0, 10, 0, 41, 0]);
    assert!(!raw.read_to_end().await.starts_with(&open_ok));
}
