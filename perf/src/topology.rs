//! The queues, exchange and bindings of a run, and the envelopes that reach them.

use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, exchange, queue};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use warren_client::Connection;

use crate::args::ExchangeType;
use crate::error::Error;
use crate::plan::Plan;

/// What sends a message to the queue of one key.
pub struct Envelope {
    pub exchange: String,
    pub routing_key: String,
    pub headers: Option<FieldTable>,
}

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn headers(key: u32) -> FieldTable {
    let mut headers = FieldTable::default();
    headers.insert("source".into(), text("perf"));
    headers.insert("key".into(), text(&key.to_string()));
    headers
}

/// Has a queue's dead letters go to `queue`.
fn dead_letter_to(queue: &str, arguments: &mut FieldTable) {
    arguments.insert("x-dead-letter-exchange".into(), text(""));
    arguments.insert("x-dead-letter-routing-key".into(), text(queue));
}

/// The arguments of a queue in which messages wait for a time, and then go to `queue`.
fn delay(time: Duration, queue: &str) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-message-ttl".into(), (time.as_millis() as i64).into());
    dead_letter_to(queue, &mut arguments);
    arguments
}

impl Plan {
    pub fn queue_name(&self, index: u32) -> String {
        match &self.args.queue {
            Some(name) if self.args.queues == 1 => name.clone(),
            Some(name) => format!("{name}-{index}"),
            None => format!("perf-{:05x}-{index}", self.run),
        }
    }

    /// The queue that messages are published to. With a TTL, it is one where they wait to be dead-lettered.
    fn entry_name(&self, index: u32) -> String {
        if self.args.ttl.is_some() { format!("perf-{:05x}-ttl-{index}", self.run) } else { self.queue_name(index) }
    }

    fn retry_name(&self, index: u32) -> String {
        format!("{}-retry", self.queue_name(index))
    }

    /// The name and type of the run's own exchange, if it needs one.
    fn exchange(&self) -> Option<(String, &'static str)> {
        let kind = match self.args.exchange_type {
            ExchangeType::Default => return None,
            ExchangeType::Direct => "direct",
            ExchangeType::Fanout => "fanout",
            ExchangeType::Topic => "topic",
            ExchangeType::Headers => "headers",
        };
        (self.args.publishers > 0).then(|| (format!("perf-{:05x}", self.run), kind))
    }

    /// No binding of a direct exchange matches a key that never repeats, so those go on to a fanout of this name.
    fn alternate_exchange(&self) -> Option<String> {
        let needed = self.args.unique_keys && self.args.exchange_type == ExchangeType::Direct;
        self.exchange().filter(|_| needed).map(|(name, _)| format!("{name}-rest"))
    }

    pub fn envelope(&self, key: u32) -> Envelope {
        let (routing_key, headers) = match self.args.exchange_type {
            ExchangeType::Default => (self.entry_name(key), None),
            ExchangeType::Direct => (format!("key-{key}"), None),
            ExchangeType::Fanout => (String::new(), None),
            ExchangeType::Topic => (format!("perf.{key}.made.here"), None),
            ExchangeType::Headers => (String::new(), Some(headers(key))),
        };
        Envelope { exchange: self.exchange().unwrap_or_default().0, routing_key, headers }
    }

    fn binding(&self, key: u32) -> queue::Bind {
        let Envelope { exchange, mut routing_key, headers } = self.envelope(key);
        if self.args.exchange_type == ExchangeType::Topic {
            routing_key = format!("*.{key}.#");
        }
        let (queue, arguments) = (self.entry_name(key % self.args.queues).into(), headers.unwrap_or_default());
        queue::Bind { queue, exchange: exchange.into(), routing_key: routing_key.into(), arguments, nowait: false }
    }

    fn queue_arguments(&self, index: u32) -> FieldTable {
        let mut arguments = FieldTable::default();
        if self.args.retry.is_some() {
            dead_letter_to(&self.retry_name(index), &mut arguments);
        }
        if let Some(kind) = &self.args.queue_type {
            arguments.insert("x-queue-type".into(), text(kind));
        }
        if self.args.priorities > 1 {
            arguments.insert("x-max-priority".into(), i32::from(self.args.priorities - 1).into());
        }
        for (name, value) in &self.args.queue_args {
            arguments.insert(name.as_str().into(), value.clone());
        }
        arguments
    }
}

/// Declares a durable queue, and says how many messages it holds.
async fn declare_queue(
    broker: &mut Connection,
    name: String,
    arguments: FieldTable,
    passive: bool,
) -> Result<u64, Error> {
    let declare = queue::Declare { queue: name.into(), durable: true, passive, arguments, ..Default::default() };
    match broker.call(AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).await? {
        AMQPClass::Queue(queue::AMQPMethod::DeclareOk(reply)) => Ok(reply.message_count.into()),
        _ => Err(Error::protocol("no queue.declare-ok")),
    }
}

async fn declare_exchange(broker: &mut Connection, name: &str, kind: &str, arguments: FieldTable) -> Result<(), Error> {
    let declare = exchange::Declare { exchange: name.into(), kind: kind.into(), arguments, ..Default::default() };
    broker.call(AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare))).await?;
    Ok(())
}

/// Declares everything, and says how many messages the queues already hold.
pub async fn declare(plan: &Plan, mut broker: Connection) -> Result<u64, Error> {
    let mut backlog = 0;
    for index in 0..plan.args.queues {
        let passive = plan.args.publishers == 0 && plan.duration.is_none();
        backlog += declare_queue(&mut broker, plan.queue_name(index), plan.queue_arguments(index), passive).await?;
        if let Some(ttl) = plan.args.ttl {
            declare_queue(&mut broker, plan.entry_name(index), delay(ttl, &plan.queue_name(index)), false).await?;
        }
        if let Some(wait) = plan.args.retry {
            let arguments = delay(wait, &plan.queue_name(index));
            backlog += declare_queue(&mut broker, plan.retry_name(index), arguments, false).await?;
        }
    }
    if let Some(queue) = &plan.args.forward {
        declare_queue(&mut broker, queue.clone(), FieldTable::default(), false).await?;
    }
    if let Some((name, kind)) = plan.exchange() {
        let mut arguments = FieldTable::default();
        if let Some(alternate) = plan.alternate_exchange() {
            arguments.insert("alternate-exchange".into(), text(&alternate));
            declare_exchange(&mut broker, &alternate, "fanout", FieldTable::default()).await?;
            let bind = queue::Bind { exchange: alternate.into(), ..plan.binding(0) };
            broker.call(AMQPClass::Queue(queue::AMQPMethod::Bind(bind))).await?;
        }
        declare_exchange(&mut broker, &name, kind, arguments).await?;
        for key in 0..plan.keys {
            broker.call(AMQPClass::Queue(queue::AMQPMethod::Bind(plan.binding(key)))).await?;
        }
    }
    broker.close().await?;
    Ok(backlog)
}

/// Deletes everything but the queues that the user named.
pub async fn delete(plan: &Plan) -> Result<(), Error> {
    let mut broker = plan.connect().await?;
    for name in plan.exchange().map(|(name, _)| name).into_iter().chain(plan.alternate_exchange()) {
        let delete = exchange::Delete { exchange: name.into(), ..Default::default() };
        broker.call(AMQPClass::Exchange(exchange::AMQPMethod::Delete(delete))).await?;
    }
    for index in 0..plan.args.queues {
        let waiting = plan.args.ttl.is_some().then(|| plan.entry_name(index));
        let unnamed = plan.args.queue.is_none().then(|| plan.queue_name(index));
        let retry = (unnamed.is_some() && plan.args.retry.is_some()).then(|| plan.retry_name(index));
        for queue in [waiting, unnamed, retry].into_iter().flatten().map(ShortString::from) {
            let delete = queue::Delete { queue, ..Default::default() };
            broker.call(AMQPClass::Queue(queue::AMQPMethod::Delete(delete))).await?;
        }
    }
    Ok(broker.close().await?)
}
