//! Publishes to a queue or an exchange, with confirms.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use lapin::ExchangeKind;
use lapin::options::ExchangeDeclareOptions;
use warren_amqp::write_address;
use warren_proto::properties::Properties;
use warren_show::json::text;

use super::link::{Link, short, table};
use super::publishes::{Fate, Publishes};
use super::tray::Outgoing;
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
        let (line, mut publishes, mut blocked) = (&link.line, Publishes::default(), None);
        line.shared.tray().publishing = Some(link.channel.id());
        loop {
            tokio::select! {
                biased;
                health = line.wait(|tray| !tray.replies.is_empty() || tray.blocked != blocked) => {
                    let mut tray = line.shared.tray();
                    let (replies, now_blocked) = (take(&mut tray.replies), tray.blocked.clone());
                    drop(tray);
                    // What was confirmed before a failure counts.
                    let mut verdicts = Vec::new();
                    let judged = replies.into_iter().try_for_each(|reply| {
                        let mut fates = publishes.hear(reply);
                        fates.try_for_each(|(id, fate)| self.judge(fate).map(|it| verdicts.push((id, it))))
                    });
                    port.answer(verdicts);
                    health.and(judged)?;
                    if now_blocked != blocked {
                        blocked = now_blocked;
                        port.stalled(blocked.clone());
                    }
                }
                work = port.recv() => match work {
                    Work::Batch(batch) => port.answer(self.publish(link, batch, &mut publishes)),
                    Work::Stop => return Ok(()),
                },
            }
        }
    }

    /// Gives the verdicts on those that are not worth sending.
    fn publish(&self, link: &Link, batch: Vec<(Id, Arc<Message>)>, publishes: &mut Publishes) -> Vec<(Id, Verdict)> {
        let shared = &link.line.shared;
        let (max_payload, mut outgoing, mut refused) = (shared.tray().max_payload, Vec::new(), Vec::new());
        for (id, message) in batch {
            let sent = Arc::new(self.address(message));
            if let Some(cause) = self.foresee(&sent, max_payload) {
                refused.push((id, Verdict::Refused(cause)));
            } else {
                publishes.push(id, sent.clone());
                outgoing.push(sent);
            }
        }
        shared.tray().outgoing.extend(outgoing);
        shared.reader.wake();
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
            // Other refusals quote what a message holds, which could be these words.
            let too_large = lesson.strip_prefix("PRECONDITION_FAILED - message size ");
            if let Some(limit) = too_large.and_then(|text| text.split_once("max size ")?.1.parse::<usize>().ok()) {
                let size = sent.message.body.len();
                return (size > limit).then(|| format!("it has {size} bytes, and the broker takes {limit}").into());
            }
            let user = Properties::parse(sent.properties()).ok()?.user_id?;
            lesson.contains(&format!("user_id property set to '{}' but", text(user))).then(|| lesson.clone())
        })
    }

    fn judge(&self, fate: Fate) -> Result<Verdict, Fault> {
        Ok(match (fate, &self.target) {
            (Fate::Taken, _) => Verdict::Taken,
            (Fate::Nacked, _) => {
                Verdict::Later("the broker turned a message down, as it does when a queue is full".into())
            }
            (Fate::Returned, Target::Exchange { .. }) => Verdict::Unroutable("no queue is bound for it".into()),
            (Fate::Returned, Target::Queue { queue, .. }) => {
                return Err(FaultKind::NotFound.because(format_args!("there is no queue {:?}", queue.name)));
            }
        })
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
            // It would not read a goodbye.
            if link.line.shared.tray().blocked.is_some() {
                return Ok(());
            }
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
