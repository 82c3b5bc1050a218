//! Consumes a queue.

use std::collections::BTreeSet;
use std::time::Duration;

use amq_protocol::types::ShortString;
use bytes::Bytes;
use futures_util::future::{Fuse, try_join_all};
use futures_util::{FutureExt, TryFutureExt};
use lapin::Consumer;
use lapin::options::{BasicAckOptions, BasicRejectOptions, QueueDeclareOptions};
use tokio::time::sleep;

use super::link::{Link, short, table};
use super::{Broker, Queue};
use crate::{Fault, FaultKind, Order, Outcome, Receipt, Run, Source, SourcePort};

/// How long a source that is to end when it is empty stays idle before it asks the broker. The answer alone decides.
const IDLE_TIME: Duration = Duration::from_millis(20);

/// What a [`BrokerSource`] takes messages from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A queue.
    Queue(Queue),
    /// An exchange, through a queue of the source's own. That queue goes with the connection, and so do its messages.
    Exchange {
        /// Its name.
        name: String,
        /// The keys that the queue is bound with.
        keys: Vec<String>,
    },
}

/// A broker's queue or exchange, as a source.
pub struct BrokerSource {
    broker: Broker,
    origin: Origin,
    arguments: Bytes,
}

impl BrokerSource {
    /// It connects when it is run.
    pub fn new(broker: Broker, origin: Origin) -> Self {
        Self { broker, origin, arguments: Bytes::new() }
    }

    /// Sets the consumer's arguments, such as `x-priority`, to these encoded fields.
    #[must_use]
    pub fn consumer_arguments(self, arguments: Bytes) -> Self {
        Self { arguments, ..self }
    }

    /// The queue to consume, and how many messages it has.
    async fn prepare(&self, link: &mut Link) -> Result<(ShortString, Option<u64>), Fault> {
        let (name, keys) = match &self.origin {
            Origin::Queue(queue) => return Ok((short(&queue.name)?, link.ensure(queue).await?)),
            Origin::Exchange { name, keys } => (short(name)?, keys),
        };
        let Link { line, channel, .. } = &*link;
        let queue = line.call(channel.queue_declare("".into(), QueueDeclareOptions::exclusive(), table(&[])?)).await?;
        for key in keys {
            let bind =
                channel.queue_bind(queue.name().clone(), name.clone(), short(key)?, Default::default(), table(&[])?);
            line.call(bind).await?;
        }
        Ok((queue.name().clone(), None))
    }
}

impl Source for BrokerSource {
    fn run(&mut self, port: SourcePort) -> Run<'_> {
        Box::pin(async move {
            let mut link = self.broker.connect(&port.terms.name).await?;
            let (queue, backlog) = self.prepare(&mut link).await?;
            // A user who may not count the queue would never learn that it is empty, and is told so at once.
            if port.terms.ends_when_empty && backlog.is_none() {
                link.count(&queue).await?;
            }
            link.line.call(link.channel.basic_qos(port.terms.window, Default::default())).await?;
            let subscription = Subscription { link: &link, queue, arguments: &self.arguments };
            let consumer = subscription.consume().await?;
            port.ready(backlog);
            subscription.pump(consumer, port).await
        })
    }
}

struct Subscription<'a> {
    link: &'a Link,
    queue: ShortString,
    arguments: &'a [u8],
}

enum Stage {
    Consuming(Consumer),
    /// The queue seemed empty. It is counted again once all that came is settled.
    Cancelled,
    /// A call is out, or the queue has been found empty.
    Busy,
}

impl Subscription<'_> {
    /// Calls that wait for an answer run beside the deliveries, since the answer may be behind some of those.
    async fn pump(&self, consumer: Consumer, mut port: SourcePort) -> Result<(), Fault> {
        let (line, window) = (&self.link.line, usize::from(port.terms.window));
        let (mut stage, mut errand) = (Stage::Consuming(consumer), Fuse::terminated());
        let (mut ledger, ends_when_empty) = (Ledger::default(), port.terms.ends_when_empty);
        loop {
            let (has_room, is_idle) = (port.has_room(), ledger.open.is_empty() && !line.shared.tray().has_deliveries());
            match std::mem::replace(&mut stage, Stage::Busy) {
                Stage::Consuming(old) if ledger.newly_kept >= window.div_ceil(2) => {
                    ledger.newly_kept = 0;
                    errand = self.renew(old).boxed().fuse();
                }
                Stage::Cancelled if is_idle => match self.link.count(&self.queue).await {
                    Ok(0) => port.empty(),
                    Ok(_) => errand = self.consume().map_ok(Stage::Consuming).boxed().fuse(),
                    // It was auto-delete.
                    Err(Fault { kind: FaultKind::NotFound, .. }) => return Ok(()),
                    Err(fault) => return Err(fault),
                },
                other => stage = other,
            }
            let may_be_empty = is_idle && ends_when_empty && matches!(stage, Stage::Consuming(_));
            tokio::select! {
                biased;
                order = port.recv() => match order {
                    Order::Settle(outcomes) => self.settle(ledger.settle(outcomes)).await?,
                    Order::Stop => return self.link.close().await,
                },
                next = &mut errand => stage = next?,
                arrived = line.wait(|tray| has_room && tray.has_deliveries()) => {
                    arrived?;
                    let mut tray = line.shared.tray();
                    port.give(|| tray.take_delivery().inspect(|(tag, _)| _ = ledger.open.insert(*tag)));
                    line.shared.reader.wake();
                }
                () = sleep(IDLE_TIME), if may_be_empty => {
                    if let Stage::Consuming(consumer) = std::mem::replace(&mut stage, Stage::Busy) {
                        errand = self.cancel_if_empty(consumer).boxed().fuse();
                    }
                }
            }
        }
    }

    async fn consume(&self) -> Result<Consumer, Fault> {
        let Link { line, channel, .. } = self.link;
        line.call(channel.basic_consume(self.queue.clone(), "".into(), Default::default(), table(self.arguments)?))
            .await
    }

    async fn cancel(&self, consumer: Consumer) -> Result<(), Fault> {
        self.link.line.call(self.link.channel.basic_cancel(consumer.tag(), Default::default())).await
    }

    /// Kept messages use up a consumer's prefetch. A new consumer has all of it, and they stay with the channel. It
    /// comes before the old one goes, or an auto-delete queue would go too.
    async fn renew(&self, old: Consumer) -> Result<Stage, Fault> {
        let new = self.consume().await?;
        self.cancel(old).await.map(|()| Stage::Consuming(new))
    }

    /// A count of zero does not rule out deliveries that are on their way, and a quorum queue says zero while it has no
    /// leader. The answer to a cancel comes from a leader, and after those deliveries.
    async fn cancel_if_empty(&self, consumer: Consumer) -> Result<Stage, Fault> {
        if self.link.count(&self.queue).await? > 0 || self.link.line.shared.tray().has_deliveries() {
            return Ok(Stage::Consuming(consumer));
        }
        self.cancel(consumer).await.map(|()| Stage::Cancelled)
    }

    async fn settle(&self, answers: Vec<Answer>) -> Result<(), Fault> {
        let Link { line, channel, .. } = self.link;
        let send = |answer| match answer {
            Answer::Ack { tag, multiple } => channel.basic_ack(tag, BasicAckOptions { multiple }).left_future(),
            Answer::Reject(tag) => channel.basic_reject(tag, BasicRejectOptions { requeue: false }).right_future(),
        };
        line.call(try_join_all(answers.into_iter().map(send))).await.map(drop)
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Answer {
    Ack { tag: Receipt, multiple: bool },
    Reject(Receipt),
}

/// The deliveries that the broker has had no answer to.
#[derive(Default)]
struct Ledger {
    open: BTreeSet<Receipt>,
    kept: BTreeSet<Receipt>,
    /// Those that were kept since the consumer was last renewed.
    newly_kept: usize,
}

impl Ledger {
    /// Those that are the oldest go as one ack, which is the first answer, and covers none of the others.
    fn settle(&mut self, outcomes: Vec<(Receipt, Outcome)>) -> Vec<Answer> {
        let (mut answers, mut through) = (Vec::new(), None);
        for (tag, outcome) in outcomes {
            let is_oldest = self.open.first() == Some(&tag) && self.kept.first().is_none_or(|&kept| kept > tag);
            _ = self.open.remove(&tag) || self.kept.remove(&tag);
            match outcome {
                Outcome::Ack if is_oldest && answers.is_empty() => through = Some(tag),
                Outcome::Ack => answers.push(Answer::Ack { tag, multiple: false }),
                Outcome::Reject => answers.push(Answer::Reject(tag)),
                Outcome::Keep => self.newly_kept += usize::from(self.kept.insert(tag)),
            }
        }
        answers.splice(..0, through.map(|tag| Answer::Ack { tag, multiple: true }));
        answers
    }
}
