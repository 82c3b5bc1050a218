//! What each method needs, and that there is no way around it.

use crate::harness::*;

in_shapes!([single]: every_method_needs_a_login_an_open_vhost_and_its_permissions);
// Permissions are changed at one front, and tried at the other.
in_shapes!([wide]: keys_replies_and_user_ids_are_checked_and_deletion_closes_connections);

const ACCESSES: [&str; 3] = ["configure", "write", "read"];
const ALL: [&str; 3] = [".*"; 3];

/// What to send, and what it needs, as in `read queue q, write exchange x`.
type Case = (Box<dyn Fn(&mut Raw)>, &'static str);

/// Sends `$class.$method` with these fields, and the others left at their defaults.
macro_rules! send {
    ($raw:expr, $module:ident::$method:ident $(, $field:ident: $value:expr)*) => {{
        #[allow(clippy::needless_update, reason = "some methods are given all of their fields")]
        let fields = $module::$method { $($field: $value.into(),)* ..Default::default() };
        $raw.$module($module::AMQPMethod::$method(fields))
    }};
}

macro_rules! case {
    ($needs:literal: $($method:tt)+) => { (Box::new(|raw: &mut Raw| send!(raw, $($method)+)), $needs) };
}

/// Every method that a client may send on a channel. `q`, `x` and `y` exist, and later cases undo earlier ones.
fn cases() -> Vec<Case> {
    let publish = |exchange: &'static str| Box::new(move |raw: &mut Raw| raw.publish(exchange, "q", "body"));
    let in_transaction = |end: fn(&mut Raw)| {
        Box::new(move |raw: &mut Raw| {
            send!(raw, tx::Select);
            raw.publish("x", "", "body");
            end(raw);
        })
    };
    vec![
        case!("configure exchange z": exchange::Declare, exchange: "z", kind: "fanout"),
        case!("configure exchange z": exchange::Declare, exchange: "z\r\n", kind: "fanout"),
        case!("configure exchange z": exchange::Delete, exchange: "z"),
        case!("configure exchange a, read exchange a, write exchange x":
            exchange::Declare, exchange: "a", kind: "direct", arguments: table! { "alternate-exchange" => "x" }),
        case!("write exchange y, read exchange x": exchange::Bind, destination: "y", source: "x"),
        case!("write exchange y, read exchange x": exchange::Unbind, destination: "y", source: "x"),
        case!("configure queue r": queue::Declare, queue: "r"),
        case!("configure queue r": queue::Declare, queue: "\nr"),
        case!("configure queue r": queue::Delete, queue: "r"),
        case!("configure queue d, read queue d, write exchange x":
            queue::Declare, queue: "d", arguments: table! { "x-dead-letter-exchange" => "x" }),
        case!("configure queue e, read queue e, write exchange amq.default":
            queue::Declare, queue: "e", arguments: dead_letters_to("q", table! {})),
        case!("write queue q, read exchange x": queue::Bind, queue: "q", exchange: "x"),
        case!("write queue q, read exchange x": queue::Unbind, queue: "q", exchange: "x"),
        case!("read queue q": queue::Purge, queue: "q"),
        case!("read queue q": basic::Get, queue: "q"),
        case!("read queue q": basic::Consume, queue: "q"),
        (publish("x"), "write exchange x"),
        (publish(""), "write exchange amq.default"),
        (in_transaction(|raw| send!(raw, tx::Commit)), "write exchange x"),
        (in_transaction(|raw| send!(raw, tx::Rollback)), "write exchange x"),
        case!("": exchange::Declare, exchange: "x", passive: true),
        case!("": queue::Declare, queue: "q", passive: true),
        case!("": basic::Consume, queue: "amq.rabbitmq.reply-to", no_ack: true),
        case!("": basic::Cancel, consumer_tag: "any"),
        case!("": basic::Qos, prefetch_count: 1u16),
        case!("": basic::Ack, multiple: true),
        case!("": basic::Nack, multiple: true),
        case!("": basic::Recover, requeue: true),
        case!("": basic::RecoverAsync, requeue: true),
        case!("": channel::Flow, active: true),
        case!("": confirm::Select),
        case!("": tx::Select),
    ]
}

async fn every_method_needs_a_login_an_open_vhost_and_its_permissions(cluster: &mut Cluster) {
    let (api, front, owner) = (cluster.api(), cluster.first_front(), cluster.client().await);
    api.add_user("ada", "").await;
    api.put("/api/vhosts/other", json!({})).await;
    api.permit("ada", "other", ALL).await;
    owner.queue("q").await;
    owner.fill("q", 1).await;
    tokio::join!(owner.exchange("x", "fanout"), owner.exchange("y", "fanout"));

    let others: [Case; 3] = [case!("": channel::Open), case!("": channel::Close), case!("": basic::Reject)];
    let (mut elsewhere, mut guessers) = (Raw::connect_as(front, "ada", "other").await, Vec::new());
    for (send, needs) in cases().iter().chain(&others) {
        let on_channel_one = |raw: &mut Raw| {
            raw.channel = 1;
            send!(raw, channel::Open);
            send(raw);
        };
        let mut stranger = Raw::dial(front).await;
        stranger.bytes(b"AMQP\0\0\x09\x01");
        on_channel_one(&mut stranger);
        receive!(stranger, Connection, connection::Start);
        stranger.expect_connection_close(505).await;

        let mut guesser = Raw::dial(front).await;
        guesser.log_in("PLAIN", b"\0ada\0wrong").await;
        send!(guesser, connection::TuneOk, channel_max: 9u16, frame_max: 4096u32);
        send!(guesser, connection::Open, virtual_host: "other");
        on_channel_one(&mut guesser);
        guesser.flush().await;

        let mut outsider = Raw::ask_for(front, "ada", "/").await;
        on_channel_one(&mut outsider);
        let refusal = outsider.expect_connection_close(530).await;
        assert_eq!(refusal, "NOT_ALLOWED - access to vhost '/' refused for user 'ada'");

        if needs.contains("queue q") {
            send(&mut elsewhere);
            assert!(!elsewhere.outcome().await.contains("vhost '/'"));
        }
        guessers.push(guesser);
    }
    for mut guesser in guessers {
        guesser.expect_connection_close(403).await;
    }
    assert_eq!(owner.ready("q").await, 1);
    assert!(!owner.has_exchange("a").await && !owner.has_queue("d").await);

    // One connection throughout, so whatever it remembers of a permission has to go when that does.
    api.permit("ada", "/", [""; 3]).await;
    let mut ada = Raw::connect_as(front, "ada", "/").await;
    for (send, needs) in cases() {
        let needs: Vec<Vec<_>> = needs.split_terminator(", ").map(|need| need.split(' ').collect()).collect();
        for need in &needs {
            let all_but =
                ACCESSES.map(|access| if access == need[0] { format!("^(?!{}$)", need[2]) } else { ".*".into() });
            api.permit("ada", "/", all_but.each_ref().map(String::as_str)).await;
            send(&mut ada);
            let [access, kind, name] = need[..] else { unreachable!() };
            let expected =
                format!("ACCESS_REFUSED - {access} access to {kind} '{name}' in vhost '/' refused for user 'ada'");
            assert_eq!(ada.outcome().await, expected);
        }
        let just = ACCESSES.map(|access| {
            let names: Vec<_> = needs.iter().filter(|need| need[0] == access).map(|need| need[2]).collect();
            format!("^({})$", names.join("|"))
        });
        api.permit("ada", "/", just.each_ref().map(String::as_str)).await;
        send(&mut ada);
        assert_eq!(ada.outcome().await, "ok", "with just {needs:?}");
    }
    send!(ada, queue::Declare, exclusive: true);
    assert!(ada.outcome().await.starts_with("ACCESS_REFUSED - configure access to queue 'amq.gen-"));
    ada.publish("missing", "", "body");
    assert!(ada.outcome().await.starts_with("ACCESS_REFUSED"), "a refusal must not tell what exists");
}

async fn keys_replies_and_user_ids_are_checked_and_deletion_closes_connections(cluster: &mut Cluster) {
    let (api, front) = (cluster.api(), cluster.last_front());
    api.add_user("ada", "").await;
    api.put("/api/vhosts/other", json!({})).await;
    api.permit("ada", "/", ALL).await;
    api.permit("ada", "other", ALL).await;
    let (mut ada, mut elsewhere) =
        tokio::join!(Raw::connect_as(front, "ada", "/"), Raw::connect_as(front, "ada", "other"));

    topic_permissions_hold_for_every_way_to_an_exchange(&api, &mut ada).await;
    a_reply_stays_in_its_vhost(cluster, &mut ada, &mut elsewhere).await;

    let as_guest = |raw: &mut Raw| publish_with(raw, "", "", persistent().with_user_id("guest".into()));
    as_guest(&mut ada);
    assert!(ada.outcome().await.ends_with("user_id property set to 'guest' but authenticated user was 'ada'"));
    api.add_user("ada", "impersonator").await;
    as_guest(&mut ada);
    assert_eq!(ada.outcome().await, "ok");

    api.delete("/api/vhosts/other").await;
    assert_eq!(elsewhere.expect_connection_close(320).await, "CONNECTION_FORCED - vhost 'other' is deleted");
    ada.expect_nothing().await;
    api.delete("/api/users/ada").await;
    assert_eq!(ada.expect_connection_close(320).await, "CONNECTION_FORCED - user 'ada' is deleted");
}

fn publish_with(raw: &mut Raw, exchange: &str, key: &str, properties: BasicProperties) {
    raw.begin_publish(exchange, key, false);
    raw.header(0, properties);
}

async fn topic_permissions_hold_for_every_way_to_an_exchange(api: &Http, ada: &mut Raw) {
    let limit = async |exchange: &str, write: &str| {
        let body = json!({ "exchange": exchange, "write": write, "read": "^public\\." });
        api.put("/api/topic-permissions/%2F/ada", body).await;
    };
    let refusal = |access: &str, topic: &str, exchange: &str| {
        format!(
            "ACCESS_REFUSED - {access} access to {topic} in exchange '{exchange}' in vhost '/' refused for user 'ada'"
        )
    };
    ada.publish("amq.topic", "bo.1", "before there is a limit");
    assert_eq!(ada.outcome().await, "ok");
    for exchange in ["amq.topic", "amq.direct", "later"] {
        limit(exchange, "^{username}\\.").await;
    }
    for (exchange, key) in [("amq.topic", "ada.1"), ("amq.direct", "bo.1"), ("amq.topic", "ada.2")] {
        ada.publish(exchange, key, "allowed");
    }
    assert_eq!(ada.outcome().await, "ok");
    ada.publish("amq.topic", "bo.1", "refused");
    assert_eq!(ada.outcome().await, refusal("write", "topic 'bo.1'", "amq.topic"));
    for header in ["CC", "BCC"] {
        publish_with(ada, "amq.topic", "ada.1", persistent().with_headers(table! { header => ["ada.2", "bo.2"] }));
        assert_eq!(ada.outcome().await, refusal("write", "topic 'bo.2'", "amq.topic"));
    }

    send!(ada, queue::Declare, queue: "inbox");
    send!(ada, queue::Bind, queue: "inbox", exchange: "amq.topic", routing_key: "public.#");
    assert_eq!(ada.outcome().await, "ok");
    send!(ada, queue::Bind, queue: "inbox", exchange: "amq.topic", routing_key: "#");
    assert_eq!(ada.outcome().await, refusal("read", "topic '#'", "amq.topic"));
    send!(ada, exchange::Bind, destination: "amq.fanout", source: "amq.topic", routing_key: "#");
    assert_eq!(ada.outcome().await, refusal("read", "topic '#'", "amq.topic"));

    send!(ada, exchange::Bind, destination: "amq.topic", source: "amq.fanout");
    assert_eq!(ada.outcome().await, refusal("write", "every topic", "amq.topic"));
    for exchange in ["amq.topic", "later"] {
        send!(ada, exchange::Declare, exchange: "a", kind: "direct", arguments: table! { "alternate-exchange" => exchange });
        assert_eq!(ada.outcome().await, refusal("write", "every topic", exchange));
        send!(ada, queue::Declare, queue: "d", arguments: table! { "x-dead-letter-exchange" => exchange });
        assert_eq!(ada.outcome().await, refusal("write", "every topic", exchange));
    }
    for (key, expected) in [("bo.1", refusal("write", "topic 'bo.1'", "amq.topic")), ("ada.1", "ok".into())] {
        let arguments = table! { "x-dead-letter-exchange" => "amq.topic", "x-dead-letter-routing-key" => key };
        send!(ada, queue::Declare, queue: "d", arguments: arguments);
        assert_eq!(ada.outcome().await, expected);
    }

    limit("amq.topic", "^$").await;
    ada.publish("amq.topic", "ada.1", "no longer allowed");
    assert_eq!(ada.outcome().await, refusal("write", "topic 'ada.1'", "amq.topic"));
}

async fn a_reply_stays_in_its_vhost(cluster: &Cluster, ada: &mut Raw, elsewhere: &mut Raw) {
    let (owner, mut requester) = (cluster.client().await, Raw::connect(cluster.first_front()).await);
    owner.queue("requests").await;
    requester.consume("amq.rabbitmq.reply-to", true).await;
    publish_with(&mut requester, "", "requests", persistent().with_reply_to("amq.rabbitmq.reply-to".into()));
    requester.flush().await;
    let request = owner.take("requests").await;
    let address = request.properties.reply_to().as_ref().unwrap().as_str();

    elsewhere.select_confirms().await;
    elsewhere.publish("", address, "from another vhost");
    receive!(elsewhere, Basic, basic::Ack);
    cluster.api().permit("ada", "/", [".*", "^amq\\.direct$", ".*"]).await;
    ada.publish("", address, "without the default exchange");
    assert!(ada.outcome().await.contains("write access to exchange 'amq.default'"));
    cluster.api().permit("ada", "/", ALL).await;
    ada.publish("", address, "allowed");
    assert_eq!(ada.outcome().await, "ok");
    assert_eq!(requester.delivery().await.1, "allowed");
}
