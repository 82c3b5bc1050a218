//! Publishes to a queue or an exchange, with confirms.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use lapin::options::ExchangeDeclareOptions;
use lapin::{Confirmation, ExchangeKind};
use warren_amqp::write_address;
use warren_proto::properties::Properties;
use warren_show::json::text;

use super::link::{Link, short, table};
use super::tap::Outgoing;
use super::{Broker, Queue};
use crate::rewrite::without_copies;
use crate::{Fault, FaultKind, Id, Message, Run, Sink, SinkPort, Verdict, Work};

/// What a content header holds besides the properties.
const HEADER_OVERHEAD_BYTES: usize = 12;
/// Refusals that are remembered, so that the like of a message need not cost a connection too. The oldest is forgotten.
const MAX_LESSONS: usize = 16;

/// Where a [`BrokerSink`] puts messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A queue.
    Queue {
        /// Which.
        queue: Queue,
        /// Messages keep their routing keys and `CC` headers, by going through a fanout exchange that the sink makes.
        /// Otherwise they go through the default exchange, and the queue's name becomes their key.
        keep_keys: bool,
    },
    /// An exchange. What is `None` is taken from each message.
    Exchange {
        /// Its name.
        name: Option<String>,
        /// The routing key.
        key: Option<String>,
    },
}

/// A broker's queue or exchange, as a sink.
pub struct BrokerSink {
    broker: Broker,
    target: Target,
    /// The exchange and the key that messages are given.
    exchange: Option<String>,
    key: Option<String>,
    /// What the broker said when it closed the channel over a message.
    lessons: VecDeque<Arc<str>>,
}

/// A publish that awaits its confirm.
struct Pending {
    id: Id,
    sent: Arc<Outgoing>,
    is_returned: bool,
    confirm: BoxFuture<'static, lapin::Result<Confirmation>>,
}

impl BrokerSink {
    /// It connects when it is run.
    pub fn new(broker: Broker, target: Target) -> Self {
        let (exchange, key) = match &target {
            Target::Queue { queue, keep_keys: true } => (Some(funnel(&queue.name)), None),
            Target::Queue { queue, .. } => (Some(String::new()), Some(queue.name.clone())),
            Target::Exchange { name, key } => (name.clone(), key.clone()),
        };
        Self { broker, target, exchange, key, lessons: VecDeque::new() }
    }

    async fn prepare(&self, link: &mut Link) -> Result<(), Fault> {
        let exchange = short(self.exchange.as_deref().unwrap_or_default())?;
        short(self.key.as_deref().unwrap_or_default())?;
        if let Target::Queue { queue, keep_keys } = &self.target {
            link.ensure(queue).await?;
            if *keep_keys {
                let (Link { line, channel, .. }, options) =
                    (&*link, ExchangeDeclareOptions { auto_delete: true, ..Default::default() });
                line.call(channel.exchange_declare(exchange.clone(), ExchangeKind::Fanout, options, table(&[])?))
                    .await?;
                line.call(channel.queue_bind(
                    short(&queue.name)?,
                    exchange,
                    "".into(),
                    Default::default(),
                    table(&[])?,
                ))
                .await?;
            }
        }
        link.line.call(link.channel.confirm_select(Default::default())).await
    }

    async fn pump(&self, link: &Link, port: &mut SinkPort) -> Result<(), Fault> {
        let (mut pending, mut blocked) = (VecDeque::new(), None);
        loop {
            // With publishes out, a failure comes by way of their confirms, behind those that succeeded.
            let is_idle = pending.is_empty();
            let shared = &link.line.shared;
            let change = poll_fn(|context| {
                shared.ramp.register(context.waker());
                let tray = shared.tray();
                if tray.blocked != blocked || tray.is_cut || (is_idle && tray.refusal.is_some()) {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            });
            tokio::select! {
                biased;
                verdicts = poll_fn(|context| self.poll_confirms(link, &mut pending, context)) => port.answer(verdicts?),
                () = change => {
                    link.line.wait(|_| true).await?;
                    blocked = shared.tray().blocked.clone();
                    port.stalled(blocked.clone());
                }
                work = port.recv() => match work {
                    Work::Batch(batch) => port.answer(self.publish(link, batch, &mut pending)),
                    Work::Stop => return Ok(()),
                },
            }
        }
    }

    /// Gives the verdicts on those that are not worth sending.
    fn publish(
        &self,
        link: &Link,
        batch: Vec<(Id, Arc<Message>)>,
        pending: &mut VecDeque<Pending>,
    ) -> Vec<(Id, Verdict)> {
        let (max_payload, mut refused) = (link.line.shared.tray().max_payload, Vec::new());
        for (id, message) in batch {
            let sent = Arc::new(self.address(message));
            if let Some(cause) = self.foresee(&sent, max_payload) {
                refused.push((id, Verdict::Refused(cause)));
                continue;
            }
            link.line.shared.tray().outgoing.push_back(sent.clone());
            let channel = link.channel.clone();
            let mut confirm = Box::pin(async move {
                channel.basic_publish("".into(), "".into(), Default::default(), &[], Default::default()).await?.await
            });
            // lapin queues a publish when it is first polled, and its queue must keep in step with the tap's.
            let confirm = match (&mut confirm).now_or_never() {
                Some(early) => ready(early).boxed(),
                None => confirm,
            };
            pending.push_back(Pending { id, sent, is_returned: false, confirm });
        }
        refused
    }

    fn address(&self, message: Arc<Message>) -> Outgoing {
        let exchange = self.exchange.as_ref().map_or(message.exchange(), String::as_bytes);
        let mut address = Vec::new();
        write_address(exchange, self.key.as_ref().map_or(message.routing_key(), String::as_bytes), &mut address);
        let properties = self.key.as_ref().and_then(|_| without_copies(&message.properties));
        Outgoing { message, address, properties }
    }

    /// Why the broker is sure to close the channel over this message.
    fn foresee(&self, sent: &Outgoing, max_payload: usize) -> Option<Arc<str>> {
        if sent.properties().len() + HEADER_OVERHEAD_BYTES > max_payload {
            return Some("its properties do not fit in one of the broker's frames".into());
        }
        self.lessons.iter().find_map(|lesson| {
            if let Some(limit) = lesson.split_once("max size ").and_then(|(_, limit)| limit.parse::<usize>().ok()) {
                let size = sent.message.body.len();
                return (size > limit).then(|| format!("it has {size} bytes, and the broker takes {limit}").into());
            }
            let user = Properties::parse(sent.properties()).ok()?.user_id?;
            lesson.contains(&format!("user_id property set to '{}' but", text(user))).then(|| lesson.clone())
        })
    }

    /// The verdicts on the oldest publishes that have one.
    fn poll_confirms(
        &self,
        link: &Link,
        pending: &mut VecDeque<Pending>,
        context: &mut Context<'_>,
    ) -> Poll<Result<Vec<(Id, Verdict)>, Fault>> {
        let mut verdicts = Vec::new();
        while let Some(Poll::Ready(confirm)) = pending.front_mut().map(|oldest| oldest.confirm.poll_unpin(context)) {
            let returns = std::mem::take(&mut link.line.shared.tray().returns);
            mark_returned(&returns, pending);
            let Some(mut oldest) = pending.pop_front() else { break };
            let verdict = match (&confirm, &self.target) {
                (Err(error), _) => Err(link.line.fault(error)),
                (Ok(Confirmation::Ack(_)), _) if !oldest.is_returned => Ok(Verdict::Taken),
                (Ok(Confirmation::Ack(_)), Target::Exchange { .. }) => {
                    Ok(Verdict::Unroutable("no queue is bound for it".into()))
                }
                (Ok(Confirmation::Ack(_)), Target::Queue { queue, .. }) => {
                    Err(FaultKind::NotFound.because(format_args!("there is no queue {:?}", queue.name)))
                }
                (Ok(_), _) => {
                    Ok(Verdict::Later("the broker turned a message down, as it does when a queue is full".into()))
                }
            };
            match verdict {
                Ok(verdict) => verdicts.push((oldest.id, verdict)),
                Err(fault) if verdicts.is_empty() => return Poll::Ready(Err(fault)),
                // The verdicts before it go first.
                Err(_) => {
                    oldest.confirm = ready(confirm).boxed();
                    pending.push_front(oldest);
                    break;
                }
            }
        }
        if verdicts.is_empty() { Poll::Pending } else { Poll::Ready(Ok(verdicts)) }
    }

    /// Decides whether a failure was the fault of one message, and remembers it if so.
    fn blame(&mut self, fault: Fault) -> Fault {
        let is_message = match fault.kind {
            FaultKind::Refused => true,
            FaultKind::Denied | FaultKind::NotFound => {
                self.exchange.is_none() || fault.text.contains("access to topic")
            }
            _ => false,
        };
        if !is_message {
            self.lessons.clear();
            return fault;
        }
        self.lessons.push_front(fault.text.as_str().into());
        self.lessons.truncate(MAX_LESSONS);
        Fault { kind: FaultKind::Refused, ..fault }
    }
}

impl Sink for BrokerSink {
    fn run(&mut self, mut port: SinkPort) -> Run<'_> {
        Box::pin(async move {
            let mut link = self.broker.connect(&port.terms.name).await?;
            self.prepare(&mut link).await?;
            port.ready();
            self.pump(&link, &mut port).await.map_err(|fault| self.blame(fault))?;
            if let Target::Queue { queue, keep_keys: true } = &self.target {
                link.line.call(link.channel.exchange_delete(short(&funnel(&queue.name))?, Default::default())).await?;
            }
            link.close().await
        })
    }
}

/// The exchange that leads to just this queue. It is the same at every run, so a kill leaves at most one behind.
fn funnel(queue: &str) -> String {
    const MAX_NAME_BYTES: usize = 200;
    match queue.floor_char_boundary(MAX_NAME_BYTES) {
        end if end == queue.len() => format!("shovel:{queue}"),
        end => format!("shovel:{}:{:08x}", &queue[..end], crc32fast::hash(queue.as_bytes())),
    }
}

/// A return has no number, so it is matched by what it holds. Of equal messages, it does not matter which is meant. If
/// the broker has changed its properties, all that it could be count as returned: a duplicate is better than a loss.
fn mark_returned(returns: &[Message], pending: &mut VecDeque<Pending>) {
    for returned in returns {
        let is_alike = |it: &&mut Pending| {
            !it.is_returned && it.sent.address == returned.address && it.sent.message.body == returned.body
        };
        match pending.iter_mut().filter(is_alike).find(|it| it.sent.properties() == returned.properties) {
            Some(same) => same.is_returned = true,
            None => pending.iter_mut().filter(is_alike).for_each(|it| it.is_returned = true),
        }
    }
}
