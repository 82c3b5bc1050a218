//! A steady stream of confirmed messages through some queues, which fails its test on whatever a client must never see:
//! an error, a nack, a cancel, a gap, disorder, or a repeat that is not marked.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::MissedTickBehavior;

use super::*;

/// Between publishes: enough to have some on their way at any fault, and little enough to leave the CPU to others.
const PACE: Duration = Duration::from_millis(8);
const UNCONFIRMED_LIMIT: usize = 64;
/// Deliveries that each consumer leaves unacknowledged, so that their tags have to outlive a fault.
const HELD: usize = 5;
/// How many new messages must get through for [`Traffic::flows`].
const PROOF: usize = 24;

/// How many deliveries were marked `redelivered`, and how many of those had been seen before.
#[derive(Clone, Copy, Default, Debug)]
pub struct Redeliveries {
    pub marked: usize,
    pub repeated: usize,
}

struct Lane {
    queue: String,
    consumer: Client,
    subscription: Cell<Option<Subscription>>,
    /// The number that it expects next. Message `n` goes to lane `n % lanes`.
    next: Cell<usize>,
    held: RefCell<Vec<u64>>,
}

pub struct Traffic {
    publisher: Client,
    lanes: Vec<Lane>,
    sent: Cell<usize>,
    confirmed: Cell<usize>,
    stopping: Cell<bool>,
    redeliveries: Cell<Redeliveries>,
}

impl Traffic {
    /// Publishes through the first front, and consumes through the last. Nothing moves until [`Self::during`].
    pub async fn start(cluster: &Cluster, queues: &[impl AsRef<str>]) -> Self {
        let (publisher, consumers) = cluster.clients().await;
        let mut lanes = Vec::new();
        for queue in queues.iter().map(AsRef::as_ref) {
            let consumer = consumers.channel().await;
            consumer.prefetch(50).await;
            let subscription = Cell::new(Some(consumer.consume(queue).await));
            let next = Cell::new(lanes.len());
            lanes.push(Lane { queue: queue.to_owned(), consumer, subscription, next, held: RefCell::default() });
        }
        let (sent, confirmed, stopping, redeliveries) = Default::default();
        Self { publisher, lanes, sent, confirmed, stopping, redeliveries }
    }

    /// Runs before, during and after `events`, and then checks that every queue is left empty.
    pub async fn during(&self, events: impl Future<Output = ()>) -> Redeliveries {
        let script = async {
            self.flows().await;
            events.await;
            self.flows().await;
            self.stopping.set(true);
            until("the last messages", async || self.has_passed(self.sent.get())).await;
        };
        let clients =
            async { tokio::join!(self.publish(), join_all(self.lanes.iter().map(|lane| self.consume(lane)))) };
        tokio::select! {
            () = script => {}
            _ = clients => unreachable!("consumers go on until they are dropped"),
        }
        for Lane { queue, consumer, held, .. } in &self.lanes {
            acknowledge(consumer, held.take()).await;
            consumer.close_channel().await;
            assert_eq!(self.publisher.ready(queue).await, 0, "an acknowledged message is back in {queue}");
        }
        self.redeliveries.get()
    }

    /// Waits until messages that are published from now on have been confirmed, and delivered by every queue.
    pub async fn flows(&self) {
        let goal = self.sent.get() + PROOF;
        until("traffic to flow", async || self.has_passed(goal)).await;
    }

    fn has_passed(&self, count: usize) -> bool {
        self.confirmed.get() >= count && self.lanes.iter().all(|lane| lane.next.get() >= count)
    }

    async fn publish(&self) {
        let mut pace = tokio::time::interval(PACE);
        pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut unconfirmed = FuturesOrdered::new();
        loop {
            tokio::select! {
                Some(verdict) = unconfirmed.next() => {
                    assert!(matches!(verdict, Ok(lapin::Confirmation::Ack(None))), "a publish got {verdict:?}");
                    self.confirmed.update(|count| count + 1);
                }
                _ = pace.tick(), if unconfirmed.len() < UNCONFIRMED_LIMIT && !self.stopping.get() => {
                    let number = self.sent.replace(self.sent.get() + 1);
                    let queue = &self.lanes[number % self.lanes.len()].queue;
                    unconfirmed.push_back(self.publisher.send("", queue, &number.to_string(), persistent()).await);
                }
                else => return,
            }
        }
    }

    async fn consume(&self, lane: &Lane) {
        let (queue, mut subscription) = (&lane.queue, lane.subscription.take().unwrap());
        loop {
            let delivery = subscription.0.next().map(|next| next.expect("the consumer was cancelled")).await;
            let message = Message(delivery.expect("the consumer's channel failed"));
            let (number, next) = (message.body().parse::<usize>().unwrap(), lane.next.get());
            assert!(number <= next, "{queue} delivered {number} before {next}");
            assert!(number == next || message.redelivered, "{queue} repeated {number} without `redelivered`");
            self.redeliveries.update(|Redeliveries { marked, repeated }| Redeliveries {
                marked: marked + usize::from(message.redelivered),
                repeated: repeated + usize::from(number < next),
            });
            lane.held.borrow_mut().push(message.delivery_tag);
            if lane.held.borrow().len() > HELD {
                let oldest = lane.held.borrow_mut().remove(0);
                acknowledge(&lane.consumer, [oldest]).await;
            }
            // Last, so that the run cannot end between taking a tag and acknowledging it.
            lane.next.set(next.max(number + self.lanes.len()));
        }
    }
}

async fn acknowledge(consumer: &Client, tags: impl IntoIterator<Item = u64>) {
    for tag in tags {
        step("an ack", consumer.basic_ack(tag, Default::default())).await.unwrap();
    }
}
