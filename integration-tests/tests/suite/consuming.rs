//! Consumers, acknowledgements and prefetch.

use crate::harness::*;

in_every_shape!(
    recover_delivers_unacknowledged_messages_again,
    an_unknown_delivery_tag_closes_the_channel,
    prefetch_limits_each_consumer,
    consumers_take_turns,
    a_cancelled_consumer_may_still_acknowledge,
    an_exclusive_consumer_keeps_others_out,
    a_consumer_of_higher_priority_is_served_until_it_is_full,
    a_consumer_that_never_acknowledges_is_timed_out,
    a_consumer_that_stops_reading_holds_up_nobody_else,
);
also_replicated!(
    get_gives_the_oldest_message_and_the_number_left,
    only_unacknowledged_messages_return_when_a_channel_closes,
    a_dropped_socket_returns_its_messages,
    a_multiple_nack_covers_every_earlier_delivery,
    a_single_active_consumer_hands_over_when_it_leaves,
    consumers_are_told_when_their_queue_is_deleted,
);

/// Two clients, and the queue "jobs" with this many messages.
async fn with_jobs(cluster: &Cluster, count: u32) -> (Client, Client) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("jobs").await;
    publisher.fill("jobs", count).await;
    (publisher, consumer)
}

async fn get_gives_the_oldest_message_and_the_number_left(cluster: &mut Cluster) {
    let (_, consumer) = with_jobs(cluster, 2).await;
    let get = async || consumer.basic_get("jobs".into(), Default::default()).await.unwrap();
    for (body, left) in [(b"0", 1), (b"1", 0)] {
        let got = get().await.unwrap();
        assert_eq!((&got.data[..], got.message_count), (&body[..], left));
    }
    assert!(get().await.is_none());
}

async fn only_unacknowledged_messages_return_when_a_channel_closes(cluster: &mut Cluster) {
    let (observer, consumer) = with_jobs(cluster, 6).await;
    let mut jobs = consumer.consume("jobs").await;
    assert_eq!(jobs.bodies(6).await, numbers(0..6));
    consumer.basic_ack(2, BasicAckOptions { multiple: true }).await.unwrap();
    consumer.basic_ack(5, BasicAckOptions { multiple: false }).await.unwrap();
    consumer.close_channel().await;

    observer.await_ready("jobs", 3).await;
    assert!(observer.take("jobs").await.redelivered);
    assert_eq!(observer.drain("jobs").await, ["3", "5"]);
}

async fn a_dropped_socket_returns_its_messages(cluster: &mut Cluster) {
    let (observer, _) = with_jobs(cluster, 3).await;
    let mut raw = cluster.raw().await;
    raw.consume("jobs", false).await;
    observer.await_ready("jobs", 0).await;
    drop(raw);

    observer.await_ready("jobs", 3).await;
    assert_eq!(observer.drain("jobs").await, numbers(0..3));
}

async fn a_multiple_nack_covers_every_earlier_delivery(cluster: &mut Cluster) {
    let (_, consumer) = with_jobs(cluster, 5).await;
    for _ in 0..5 {
        consumer.take("jobs").await;
    }
    consumer.basic_nack(2, BasicNackOptions { multiple: true, requeue: false }).await.unwrap();
    consumer.basic_nack(4, BasicNackOptions { multiple: true, requeue: true }).await.unwrap();
    assert_eq!(consumer.drain("jobs").await, ["2", "3"]);
}

async fn recover_delivers_unacknowledged_messages_again(cluster: &mut Cluster) {
    let (_, consumer) = with_jobs(cluster, 2).await;
    let mut jobs = consumer.consume("jobs").await;
    consumer.ack(&jobs.next().await).await;
    jobs.next().await;
    consumer.basic_recover(BasicRecoverOptions { requeue: true }).await.unwrap();

    let again = jobs.next().await;
    assert_eq!((again.body(), again.redelivered, again.delivery_tag), ("1", true, 3));
}

async fn an_unknown_delivery_tag_closes_the_channel(cluster: &mut Cluster) {
    with_jobs(cluster, 1).await;
    let mut raw = cluster.raw().await;
    raw.consume("jobs", false).await;
    raw.delivery().await;
    raw.ack(1);
    raw.ack(1);
    assert_eq!(raw.expect_channel_close(406).await, "PRECONDITION_FAILED - unknown delivery tag 1");
}

async fn prefetch_limits_each_consumer(cluster: &mut Cluster) {
    let (observer, consumer) = with_jobs(cluster, 10).await;
    consumer.prefetch(2).await;
    let mut first = consumer.consume("jobs").await;
    let oldest = first.next().await;
    first.next().await;
    let mut second = consumer.consume("jobs").await;
    assert_eq!(second.bodies(2).await, ["2", "3"]);
    assert_eq!(observer.ready("jobs").await, 6);

    consumer.ack(&oldest).await;
    assert_eq!(first.next().await.body(), "4");
    assert_eq!(observer.ready("jobs").await, 5);
}

async fn consumers_take_turns(cluster: &mut Cluster) {
    let (first, second) = with_jobs(cluster, 0).await;
    let (mut one, mut two) = (first.consume("jobs").await, second.consume("jobs").await);
    first.fill("jobs", 6).await;
    let mut shares = [one.bodies(3).await, two.bodies(3).await];
    shares.sort();
    assert_eq!(shares, [["0", "2", "4"], ["1", "3", "5"]]);
}

async fn a_cancelled_consumer_may_still_acknowledge(cluster: &mut Cluster) {
    let (publisher, consumer) = with_jobs(cluster, 1).await;
    let mut jobs = consumer.consume("jobs").await;
    let held = jobs.next().await;
    consumer.cancel(&jobs).await;
    publisher.publish("", "jobs", "after the cancel").await;
    assert_eq!(publisher.ready("jobs").await, 1);

    consumer.ack(&held).await;
    consumer.close_channel().await;
    assert_eq!(publisher.drain("jobs").await, ["after the cancel"]);
}

async fn an_exclusive_consumer_keeps_others_out(cluster: &mut Cluster) {
    let (owner, other) = with_jobs(cluster, 0).await;
    let exclusive = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let attempt = async |client: &Client, options| {
        client.channel().await.basic_consume("jobs".into(), "".into(), options, table! {}).await
    };
    let only = owner.consume_with("jobs", exclusive, table! {}).await;
    refused(403, "in exclusive use", attempt(&other, Default::default())).await;

    owner.cancel(&only).await;
    let _shared = other.consume("jobs").await;
    refused(403, "in exclusive use", attempt(&owner, exclusive)).await;
}

async fn a_consumer_of_higher_priority_is_served_until_it_is_full(cluster: &mut Cluster) {
    let (low, high) = with_jobs(cluster, 0).await;
    let mut reserve = low.consume("jobs").await;
    high.prefetch(3).await;
    let mut preferred = high.consume_with("jobs", Default::default(), table! { "x-priority" => 5 }).await;
    low.fill("jobs", 5).await;
    assert_eq!(preferred.bodies(3).await, numbers(0..3));
    assert_eq!(reserve.bodies(2).await, numbers(3..5));
}

async fn a_single_active_consumer_hands_over_when_it_leaves(cluster: &mut Cluster) {
    let (first, second) = cluster.clients().await;
    first.queue_with("jobs", table! { "x-single-active-consumer" => true }).await;
    first.prefetch(2).await;
    let (mut active, mut waiting) = (first.consume("jobs").await, second.consume("jobs").await);
    second.fill("jobs", 4).await;
    assert_eq!(active.bodies(2).await, ["0", "1"]);
    assert_eq!(second.ready("jobs").await, 2);

    first.disconnect().await;
    assert_eq!(waiting.bodies(4).await, numbers(0..4));
}

async fn consumers_are_told_when_their_queue_is_deleted(cluster: &mut Cluster) {
    let (admin, consumer) = with_jobs(cluster, 1).await;
    let mut jobs = consumer.consume("jobs").await;
    let held = jobs.next().await;
    admin.delete("jobs").await;
    jobs.await_end().await;

    consumer.ack(&held).await;
    consumer.queue("the channel is still open").await;
}

async fn a_consumer_that_never_acknowledges_is_timed_out(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue_with("jobs", table! { "x-consumer-timeout" => 200 }).await;
    client.fill("jobs", 1).await;
    let mut raw = cluster.raw().await;
    raw.consume("jobs", false).await;
    raw.delivery().await;

    assert!(raw.expect_channel_close(406).await.contains("delivery acknowledgement on channel 1 timed out"));
    raw.flush().await;
    assert!(client.take("jobs").await.redelivered);
}

async fn a_consumer_that_stops_reading_holds_up_nobody_else(cluster: &mut Cluster) {
    let (publisher, consumer) = with_jobs(cluster, 0).await;
    let mut stalled = cluster.raw().await;
    stalled.consume("jobs", true).await;
    // Far more than the sockets between the front and the consumer can hold.
    let (count, body) = (200, "x".repeat(128 * 1024));
    for _ in 0..count {
        publisher.publish_with("", "jobs", &body, BasicProperties::default()).await;
    }
    consumer.queue("other").await;
    publisher.publish("", "other", "still moving").await;
    assert_eq!(consumer.consume("other").await.next().await.body(), "still moving");

    assert!(publisher.ready("jobs").await > 0, "the backlog should wait in its queue");
    for _ in 0..count {
        assert_eq!(stalled.delivery().await.1.len(), body.len());
    }
}
