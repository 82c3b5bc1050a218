//! What one process gets for free and several must work for: commands and messages that travel by different ways.
//!
//! Each race is run several times, and the raw client sends both sides of it in one write.

use crate::harness::*;

const ROUNDS: u32 = 20;

in_every_shape!(
    a_close_keeps_the_unconfirmed_publishes_before_it,
    a_binding_holds_at_once_for_every_connection,
    an_unbind_spares_the_publish_before_it,
    one_confirm_covers_queues_on_every_node,
    a_return_comes_before_its_confirm,
);
also_replicated!(
    a_get_sees_the_unconfirmed_publish_before_it,
    a_purge_or_delete_sees_the_unconfirmed_publishes_before_it,
    one_full_queue_turns_the_confirm_into_a_nack,
    a_queue_deleted_meanwhile_does_not_hold_up_confirms,
    channel_wide_prefetch_spans_queues_on_every_node,
    a_requeued_message_goes_back_to_its_place,
    a_recreated_queue_inherits_nothing,
    nothing_is_delivered_or_lost_after_a_cancel,
);
in_shapes!([wide]: a_confirm_waits_for_the_slowest_queue_node);

async fn a_get_sees_the_unconfirmed_publish_before_it(cluster: &mut Cluster) {
    let queues = cluster.client().await.scattered_queues().await;
    let mut raw = cluster.raw().await;
    for (body, queue) in numbers(0..ROUNDS).iter().zip(queues.iter().cycle()) {
        raw.publish("", queue, body);
        raw.get(queue);
        receive!(raw, Basic, basic::GetOk);
        assert_eq!(&raw.read_body().await, body);
    }
}

async fn a_purge_or_delete_sees_the_unconfirmed_publishes_before_it(cluster: &mut Cluster) {
    let queues = cluster.client().await.scattered_queues().await;
    let mut raw = cluster.raw().await;
    for queue in &queues {
        (0..3).for_each(|_| raw.publish("", queue, "purged"));
        raw.queue(queue::AMQPMethod::Purge(queue::Purge { queue: queue.as_str().into(), nowait: false }));
        (0..2).for_each(|_| raw.publish("", queue, "deleted"));
        raw.queue(queue::AMQPMethod::Delete(queue::Delete { queue: queue.as_str().into(), ..Default::default() }));
        assert_eq!(receive!(raw, Queue, queue::PurgeOk).message_count, 3);
        assert_eq!(receive!(raw, Queue, queue::DeleteOk).message_count, 2);
    }
}

async fn a_close_keeps_the_unconfirmed_publishes_before_it(cluster: &mut Cluster) {
    let observer = cluster.client().await;
    for queue in observer.scattered_queues().await {
        let mut raw = cluster.raw().await;
        raw.publish("", &queue, "before channel.close");
        raw.channel(channel::AMQPMethod::Close(Default::default()));
        receive!(raw, Channel, channel::CloseOk);
        assert_eq!(observer.drain(&queue).await, ["before channel.close"]);

        raw.open_channel(1).await;
        raw.publish("", &queue, "before connection.close");
        raw.channel = 0;
        raw.connection(connection::AMQPMethod::Close(Default::default()));
        receive!(raw, Connection, connection::CloseOk);
        assert_eq!(observer.drain(&queue).await, ["before connection.close"]);
    }
}

async fn a_binding_holds_at_once_for_every_connection(cluster: &mut Cluster) {
    let (admin, publisher) = cluster.clients().await;
    admin.queue("jobs").await;
    for _ in 0..ROUNDS {
        // Unroutable first, so that a front that remembers this must forget it.
        assert!(!publisher.routes("amq.direct", "key").await);
        admin.bind("jobs", "amq.direct", "key").await;
        assert!(publisher.routes("amq.direct", "key").await);
        admin.unbind("jobs", "amq.direct", "key").await;
    }
    assert_eq!(admin.ready("jobs").await, ROUNDS);
}

async fn an_unbind_spares_the_publish_before_it(cluster: &mut Cluster) {
    let admin = cluster.client().await;
    admin.queue("jobs").await;
    let mut raw = cluster.raw().await;
    for body in numbers(0..ROUNDS) {
        admin.bind("jobs", "amq.direct", "").await;
        raw.publish("amq.direct", "", &body);
        let unbind = queue::Unbind { queue: "jobs".into(), exchange: "amq.direct".into(), ..Default::default() };
        raw.queue(queue::AMQPMethod::Unbind(unbind));
        raw.publish("amq.direct", "", "too late");
        receive!(raw, Queue, queue::UnbindOk);
        raw.expect_nothing().await;
    }
    assert_eq!(admin.drain("jobs").await, numbers(0..ROUNDS));
}

async fn one_confirm_covers_queues_on_every_node(cluster: &mut Cluster) {
    let observer = cluster.client().await;
    let queues = observer.scattered_queues().await;
    let mut raw = cluster.raw().await;
    raw.select_confirms().await;
    for round in 1..=ROUNDS {
        raw.publish("amq.fanout", "", "news");
        assert_eq!(receive!(raw, Basic, basic::Ack).delivery_tag, u64::from(round));
        for queue in &queues {
            assert_eq!(observer.ready(queue).await, round);
        }
    }
    raw.expect_nothing().await;
}

async fn a_confirm_waits_for_the_slowest_queue_node(cluster: &mut Cluster) {
    let (publisher, bystander) = cluster.clients().await;
    publisher.scattered_queues().await;
    cluster.process("queue-2").freeze();
    let confirm = tokio::spawn(publisher.send("amq.fanout", "", "news", persistent()).await);
    // Meanwhile many other messages go to a router and back.
    for _ in 0..ROUNDS {
        assert!(!bystander.routes("", "nowhere").await);
    }
    assert!(!confirm.is_finished());

    cluster.process("queue-2").thaw();
    assert!(step("the confirm", confirm).await.unwrap().unwrap().is_ack());
}

async fn one_full_queue_turns_the_confirm_into_a_nack(cluster: &mut Cluster) {
    let observer = cluster.client().await;
    let queues = observer.scattered_queues().await;
    observer.queue_with("full", table! { "x-max-length" => 1, "x-overflow" => "reject-publish" }).await;
    observer.bind("full", "amq.fanout", "").await;
    let mut confirms = Vec::new();
    for (exchange, body) in [("amq.fanout", "fits"), ("amq.fanout", "overflows"), ("", "elsewhere")] {
        confirms.push(observer.send(exchange, &queues[0], body, persistent()).await);
    }
    for (confirm, acked) in confirms.into_iter().zip([true, false, true]) {
        assert_eq!(step("a confirm", confirm).await.unwrap().is_ack(), acked);
    }
    assert_eq!(observer.drain("full").await, ["fits"]);
    for queue in &queues[1..] {
        assert_eq!(observer.drain(queue).await, ["fits", "overflows"]);
    }
}

async fn a_queue_deleted_meanwhile_does_not_hold_up_confirms(cluster: &mut Cluster) {
    // Some are always on their way, and a slow deletion does not meet a flood that slows it further.
    const UNCONFIRMED_LIMIT: usize = 64;
    let (publisher, admin) = cluster.clients().await;
    let queues = admin.scattered_queues().await;
    let mut sent = 0;
    for doomed in &queues[1..] {
        let mut confirms = std::collections::VecDeque::new();
        let deleted = std::cell::Cell::new(false);
        let publish = async {
            while !deleted.get() {
                confirms.push_back(publisher.send("amq.fanout", "", &sent.to_string(), persistent()).await);
                sent += 1;
                all_confirmed(confirms.drain(..confirms.len().saturating_sub(UNCONFIRMED_LIMIT))).await;
            }
        };
        let delete = async {
            admin.delete(doomed).await;
            deleted.set(true);
        };
        tokio::join!(publish, delete);
        all_confirmed(confirms).await;
    }
    assert_eq!(admin.consume(&queues[0]).await.bodies(sent as usize).await, numbers(0..sent));
}

async fn a_return_comes_before_its_confirm(cluster: &mut Cluster) {
    cluster.client().await.queue("jobs").await;
    let mut raw = cluster.raw().await;
    raw.select_confirms().await;
    for _ in 0..ROUNDS {
        raw.begin_publish("", "nowhere", true);
        raw.content(b"returned");
        raw.publish("", "jobs", "routed");
    }
    // The unroutable messages have the odd tags.
    let (mut returns, mut outstanding) = (0, Vec::from_iter(1..=2 * u64::from(ROUNDS)));
    while !outstanding.is_empty() {
        match raw.method().await {
            AMQPClass::Basic(basic::AMQPMethod::Return(_)) => {
                assert_eq!(raw.read_body().await, "returned");
                returns += 1;
            }
            AMQPClass::Basic(basic::AMQPMethod::Ack(ack)) => {
                let covered = |tag: &mut u64| *tag == ack.delivery_tag || ack.multiple && *tag < ack.delivery_tag;
                for tag in outstanding.extract_if(.., covered) {
                    assert!(tag % 2 == 0 || tag < 2 * returns, "{tag} was confirmed after only {returns} returns");
                }
            }
            other => panic!("unexpected {other:?}"),
        }
    }
}

async fn channel_wide_prefetch_spans_queues_on_every_node(cluster: &mut Cluster) {
    let client = cluster.client().await;
    let queues = client.scattered_queues().await;
    let mut raw = cluster.raw().await;
    raw.basic(basic::AMQPMethod::Qos(basic::Qos { prefetch_count: 3, global: true }));
    receive!(raw, Basic, basic::QosOk);
    for queue in &queues {
        raw.consume(queue, false).await;
    }
    client.publish("amq.fanout", "", "first").await;
    client.publish("amq.fanout", "", "second").await;

    let total = 2 * queues.len() as u64;
    for tag in 1..=total {
        if tag > 3 {
            raw.expect_nothing().await;
            raw.ack(tag - 3);
        }
        assert_eq!(raw.delivery().await.0.delivery_tag, tag);
    }
}

async fn a_requeued_message_goes_back_to_its_place(cluster: &mut Cluster) {
    let (first, second) = cluster.clients().await;
    first.queue("jobs").await;
    first.fill("jobs", 6).await;
    let held =
        [first.take("jobs").await, second.take("jobs").await, first.take("jobs").await, second.take("jobs").await];
    first.requeue(&held[2]).await;
    second.requeue(&held[3]).await;
    first.requeue(&held[0]).await;
    second.ack(&held[1]).await;
    first.await_ready("jobs", 5).await;

    for (body, redelivered) in [("0", true), ("2", true), ("3", true), ("4", false), ("5", false)] {
        let job = second.take("jobs").await;
        assert_eq!((job.body(), job.redelivered), (body, redelivered));
    }
}

async fn a_recreated_queue_inherits_nothing(cluster: &mut Cluster) {
    let (admin, user) = cluster.clients().await;
    admin.queue("phoenix").await;
    for _ in 0..5 {
        admin.bind("phoenix", "amq.fanout", "").await;
        user.fill("phoenix", 3).await;
        let (acked, requeued) = (user.take("phoenix").await, user.take("phoenix").await);
        admin.delete("phoenix").await;
        admin.queue("phoenix").await;

        user.publish("", "phoenix", "new").await;
        user.ack(&acked).await;
        user.requeue(&requeued).await;
        assert!(!user.routes("amq.fanout", "").await);
        assert_eq!(user.drain("phoenix").await, ["new"]);
    }
}

async fn nothing_is_delivered_or_lost_after_a_cancel(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("jobs").await;
    client.fill("jobs", 500).await;
    let mut raw = cluster.raw().await;
    let consume =
        basic::Consume { queue: "jobs".into(), consumer_tag: "brief".into(), no_ack: true, ..Default::default() };
    raw.basic(basic::AMQPMethod::Consume(consume));
    receive!(raw, Basic, basic::ConsumeOk);
    raw.basic(basic::AMQPMethod::Cancel(basic::Cancel { consumer_tag: "brief".into(), nowait: false }));
    let mut bodies = Vec::new();
    while !matches!(raw.method().await, AMQPClass::Basic(basic::AMQPMethod::CancelOk(_))) {
        bodies.push(raw.read_body().await);
    }
    raw.expect_nothing().await;

    bodies.extend(client.drain("jobs").await);
    assert_eq!(bodies, numbers(0..500));
}
