//! `tx.select`, `tx.commit` and `tx.rollback`.

use crate::harness::*;

in_every_shape!(publishes_take_effect_at_commit_and_never_after_rollback, transactions_and_confirms_exclude_each_other,);
also_replicated!(
    acknowledgements_take_effect_at_commit_and_never_after_rollback,
    a_committed_transaction_survives_a_crash,
);
// Only a front takes part in this.
in_shapes!([single]: an_open_transaction_is_capped);

async fn publishes_take_effect_at_commit_and_never_after_rollback(cluster: &mut Cluster) {
    let (publisher, observer) = cluster.clients().await;
    let queues = observer.scattered_queues().await;
    let publisher = publisher.transactional().await;
    publisher.send("amq.fanout", "", "rolled back", persistent()).await;
    publisher.tx_rollback().await.unwrap();
    publisher.send("amq.fanout", "", "committed", persistent()).await;
    assert!(publisher.drain(&queues[0]).await.is_empty());

    publisher.commit().await;
    for queue in &queues {
        assert_eq!(observer.drain(queue).await, ["committed"]);
    }
}

async fn acknowledgements_take_effect_at_commit_and_never_after_rollback(cluster: &mut Cluster) {
    let (observer, consumer) = cluster.clients().await;
    observer.queue("jobs").await;
    observer.fill("jobs", 3).await;
    let consumer = consumer.transactional().await;
    let jobs = [consumer.take("jobs").await, consumer.take("jobs").await, consumer.take("jobs").await];
    consumer.ack(&jobs[0]).await;
    consumer.ack(&jobs[1]).await;
    consumer.tx_rollback().await.unwrap();
    consumer.ack(&jobs[1]).await;
    consumer.commit().await;
    consumer.ack(&jobs[2]).await;
    consumer.close_channel().await;

    observer.await_ready("jobs", 2).await;
    assert_eq!(observer.drain("jobs").await, ["0", "2"]);
}

async fn a_committed_transaction_survives_a_crash(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("ledger").await;
    let client = client.transactional().await;
    client.send("", "ledger", "committed", persistent()).await;
    client.commit().await;
    client.send("", "ledger", "open", persistent()).await;

    cluster.crash().await;
    assert_eq!(cluster.client().await.drain("ledger").await, ["committed"]);
}

async fn transactions_and_confirms_exclude_each_other(cluster: &mut Cluster) {
    let client = cluster.client().await;
    refused(406, "channel is not transactional", client.channel().await.tx_commit()).await;
    refused(406, "cannot switch from confirm to tx mode", client.channel().await.tx_select()).await;
    let transactional = client.transactional().await;
    refused(406, "cannot switch from tx to confirm mode", transactional.confirm_select(Default::default())).await;
}

async fn an_open_transaction_is_capped(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("ledger").await;
    let mut raw = cluster.raw().await;
    raw.tx(tx::AMQPMethod::Select(tx::Select {}));
    receive!(raw, Tx, tx::SelectOk);
    let body = "x".repeat(8 * 1024 * 1024);
    for _ in 0..20 {
        raw.publish("", "ledger", &body);
        raw.flush().await;
    }
    raw.tx(tx::AMQPMethod::Commit(tx::Commit {}));

    let text = raw.expect_channel_close(406).await;
    assert!(text.contains("transaction"), "{text}");
    assert_eq!(client.ready("ledger").await, 0);
}
