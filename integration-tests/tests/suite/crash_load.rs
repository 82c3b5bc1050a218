//! `kill -9` in the middle of traffic. `WARREN_CRASH_ROUNDS` sets how many times, for each test.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use crate::harness::*;

const DEFAULT_ROUNDS: u32 = 3;
const UNCONFIRMED_LIMIT: usize = 64;

also_replicated!(no_confirmed_message_is_lost_invented_or_silently_repeated, no_dead_letter_is_lost_between_its_queues,);

fn rounds() -> u32 {
    std::env::var("WARREN_CRASH_ROUNDS").map_or(DEFAULT_ROUNDS, |rounds| rounds.parse().expect("a number of rounds"))
}

/// From a few bytes to several disk blocks, and different throughout for each number.
fn body(number: u64) -> String {
    format!("{number} ").repeat(1 + (number * number % 1009) as usize)
}

#[derive(Default)]
struct History {
    sent: u64,
    confirmed: BTreeSet<u64>,
    /// For each queue, what it has delivered.
    delivered: BTreeMap<String, BTreeSet<u64>>,
    /// A dead letter may reach its new queue twice, as two messages, so then a repeat need not be marked.
    dead_letters: bool,
}

impl History {
    fn deliver(&mut self, queue: &str, message: &Message) {
        let number = message.body().split(' ').next().unwrap().parse().unwrap();
        assert!(number < self.sent && message.body() == body(number), "{queue} delivered what was never sent");
        let delivered = self.delivered.entry(queue.to_owned()).or_default();
        if !self.dead_letters && !message.redelivered {
            assert!(!delivered.contains(&number), "{queue} repeated {number} without `redelivered`");
            assert!(delivered.last() < Some(&number), "{queue} delivered {number} out of order");
        }
        delivered.insert(number);
    }
}

/// Publishes until the connection is lost.
async fn publish(client: &Client, (exchange, key): (&str, &str), history: &RefCell<History>) {
    let mut unconfirmed = FuturesOrdered::new();
    loop {
        while unconfirmed.len() < UNCONFIRMED_LIMIT {
            let number = history.borrow().sent;
            history.borrow_mut().sent += 1;
            let body = body(number);
            let sent =
                client.basic_publish(exchange.into(), key.into(), Default::default(), body.as_bytes(), persistent());
            let Ok(confirm) = sent.await else { break };
            unconfirmed.push_back(async move { (number, confirm.await) });
        }
        let Some((number, verdict)) = unconfirmed.next().await else { return };
        if verdict.is_ok_and(|verdict| verdict.is_ack()) {
            history.borrow_mut().confirmed.insert(number);
        }
    }
}

/// Consumes and acknowledges until the connection is lost.
async fn consume(mut subscription: Subscription, queue: &str, history: &RefCell<History>) {
    while let Some(Ok(delivery)) = subscription.0.next().await {
        let message = Message(delivery);
        history.borrow_mut().deliver(queue, &message);
        if message.acker.ack(Default::default()).await.is_err() {
            return;
        }
    }
}

/// Crashes the cluster under load, round after round, and then looks for every confirmed message in every queue.
/// Only the first queue is consumed meanwhile, so the others build a backlog over many recoveries.
async fn crash_under_load(cluster: &mut Cluster, entry: (&str, &str), queues: &[String], history: History) {
    let history = RefCell::new(history);
    for round in 0..rounds() {
        let (publisher, consumer) = cluster.clients().await;
        consumer.prefetch(100).await;
        let subscription = consumer.consume(&queues[0]).await;
        let goal = history.borrow().confirmed.len() + 50 + round as usize * 97 % 300;
        let crash = async {
            until("enough confirms", async || history.borrow().confirmed.len() >= goal).await;
            cluster.nodes().into_iter().rev().for_each(|node| cluster.kill(node));
        };
        let load =
            async { tokio::join!(publish(&publisher, entry, &history), consume(subscription, &queues[0], &history)) };
        tokio::join!(crash, step("the clients to notice the crash", load));
        cluster.launch_all().await;
    }

    let (client, mut history) = (cluster.client().await, history.into_inner());
    client.publish(entry.0, entry.1, "end").await;
    client.prefetch(500).await;
    for queue in queues {
        let mut subscription = client.consume(queue).await;
        loop {
            let message = subscription.next().await;
            if message.body() == "end" {
                break;
            }
            history.deliver(queue, &message);
            client.ack(&message).await;
        }
        let lost = Vec::from_iter(history.confirmed.difference(&history.delivered[queue]));
        assert!(lost.is_empty(), "{queue} lost the confirmed messages {lost:?}");
    }
}

async fn no_confirmed_message_is_lost_invented_or_silently_repeated(cluster: &mut Cluster) {
    let queues = cluster.client().await.scattered_queues().await;
    crash_under_load(cluster, ("amq.fanout", ""), &queues[..3], History::default()).await;
}

async fn no_dead_letter_is_lost_between_its_queues(cluster: &mut Cluster) {
    let client = cluster.client().await;
    let queues = client.scattered_queues().await;
    client.queue_with("source", table! { "x-message-ttl" => 2, "x-dead-letter-exchange" => "amq.fanout" }).await;
    crash_under_load(cluster, ("", "source"), &queues[..3], History { dead_letters: true, ..Default::default() }).await;
}
