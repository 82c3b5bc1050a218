//! Declaring and binding, and where publishers and consumers come from.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use futures_util::future::join_all;
use tokio::sync::oneshot;
use warren_amqp::method_payload;
use warren_amqp::protocol::{AMQPClass, basic, exchange, queue};
use warren_amqp::types::{FieldTable, ShortString};
use warren_catalog::{Owner, Refusal};
use warren_proto::reply_to::PSEUDO_QUEUE;
use warren_proto::table::{TableWriter, Value};

use super::line::{Hold, Line, Opening, Purpose, Terms};
use super::{Consumer, Exchange, Publisher, Queue, check_name, stopped};
use crate::Acceptor;
use crate::connection::NATIVE_CHANNEL;
use crate::fault::Fault;
use crate::limits::MAX_FRAME_BYTES;

/// An application's way into one vhost. Its calls take turns, and each holds on every node once it is answered.
///
/// A call that is refused has the code and the text that an AMQP client would get, and harms nothing else.
#[derive(Debug)]
pub struct Session {
    dial: Dial,
    line: Hold,
    has_disk: bool,
}

#[derive(Debug)]
struct Dial {
    acceptor: Acceptor,
    vhost: String,
    /// All of its lines act as one, so that any of them may use an exclusive queue.
    owner: Owner,
    lines: Mutex<Vec<Weak<Line>>>,
}

impl Dial {
    async fn open(&self, purpose: Purpose) -> Result<(Hold, Terms), Refusal> {
        let (line, (answer, answered)) = (Hold::default(), oneshot::channel());
        let (vhost, owner) = (self.vhost.clone(), self.owner);
        self.acceptor.open(Opening { line: Arc::clone(&line), vhost, owner, purpose, answer }).await;
        let terms = answered.await.map_err(|_| stopped())??;
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.len() == lines.capacity() {
            lines.retain(|line| line.strong_count() > 0);
            let room = lines.len();
            lines.reserve(room);
        }
        lines.push(Arc::downgrade(&line));
        Ok((line, terms))
    }
}

fn short(name: &str) -> Result<ShortString, Refusal> {
    check_name(name).map(|_| ShortString::truncated(name))
}

/// Has a line's channel carry out a method. `arguments` take the place of the empty table that it then ends with.
async fn call(line: &Line, method: AMQPClass, arguments: &[u8]) -> Result<AMQPClass, Refusal> {
    if arguments.len() > MAX_FRAME_BYTES {
        return Err(Fault::precondition(format_args!("arguments can take at most {MAX_FRAME_BYTES} bytes")).into());
    }
    let payload = method_payload(NATIVE_CHANNEL, method, arguments).map_err(Fault::syntax)?;
    line.ask(|state, answer| state.calls.push_back((payload, answer))).await
}

impl Session {
    /// Opens one at a front. `has_disk` says whether any node that it can reach keeps durable queues.
    pub async fn open(acceptor: Acceptor, vhost: &str, has_disk: bool) -> Result<Self, Refusal> {
        let dial = Dial { owner: acceptor.next_owner(), acceptor, vhost: vhost.into(), lines: Mutex::default() };
        let (line, _) = dial.open(Purpose::Declare).await?;
        Ok(Self { dial, line, has_disk })
    }

    /// Makes an exchange, unless the same one exists.
    pub async fn declare_exchange(&self, exchange: Exchange) -> Result<(), Refusal> {
        let declare = exchange::Declare {
            exchange: short(&exchange.name)?,
            kind: short(&exchange.kind)?,
            durable: exchange.durable,
            ..Default::default()
        };
        call(&self.line, AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare)), &exchange.arguments).await?;
        Ok(())
    }

    /// Deletes an exchange, if there is one.
    pub async fn delete_exchange(&self, name: &str) -> Result<(), Refusal> {
        let delete = exchange::Delete { exchange: short(name)?, ..Default::default() };
        call(&self.line, AMQPClass::Exchange(exchange::AMQPMethod::Delete(delete)), &[]).await.map(drop)
    }

    /// Makes a queue, and gives its name. If the same one exists, that stays where it is.
    pub async fn declare_queue(&self, queue: Queue) -> Result<String, Refusal> {
        let Queue { name, durable, exclusive, arguments } = queue;
        if durable && !self.has_disk {
            return Err(Fault::precondition("a durable queue needs a disk, and a local peer has none").into());
        }
        let declare = queue::Declare { queue: short(&name)?, durable, exclusive, ..Default::default() };
        match call(&self.line, AMQPClass::Queue(queue::AMQPMethod::Declare(declare)), &arguments).await? {
            AMQPClass::Queue(queue::AMQPMethod::DeclareOk(declared)) => Ok(declared.queue.as_str().into()),
            _ => Ok(name),
        }
    }

    /// Deletes a queue with its messages, if there is one.
    pub async fn delete_queue(&self, name: &str) -> Result<(), Refusal> {
        let delete = queue::Delete { queue: short(name)?, ..Default::default() };
        call(&self.line, AMQPClass::Queue(queue::AMQPMethod::Delete(delete)), &[]).await.map(drop)
    }

    /// Has an exchange send a queue the messages that match `key`.
    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) -> Result<(), Refusal> {
        self.bind_with(queue, exchange, key, &[]).await
    }

    /// The same with arguments, as a headers exchange needs.
    pub async fn bind_with(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: &[(&str, Value<'_>)],
    ) -> Result<(), Refusal> {
        let (queue, exchange, routing_key) = (short(queue)?, short(exchange)?, short(key)?);
        let bind = queue::Bind { queue, exchange, routing_key, ..Default::default() };
        call(&self.line, AMQPClass::Queue(queue::AMQPMethod::Bind(bind)), &fields(arguments)).await.map(drop)
    }

    /// Undoes [`Self::bind`].
    pub async fn unbind(&self, queue: &str, exchange: &str, key: &str) -> Result<(), Refusal> {
        self.unbind_with(queue, exchange, key, &[]).await
    }

    /// Undoes [`Self::bind_with`], given the same arguments.
    pub async fn unbind_with(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: &[(&str, Value<'_>)],
    ) -> Result<(), Refusal> {
        let (queue, exchange, routing_key) = (short(queue)?, short(exchange)?, short(key)?);
        let unbind = queue::Unbind { queue, exchange, routing_key, arguments: FieldTable::default() };
        call(&self.line, AMQPClass::Queue(queue::AMQPMethod::Unbind(unbind)), &fields(arguments)).await.map(drop)
    }

    /// A publisher to an exchange. The one with the empty name takes a queue's name as the key.
    pub async fn publisher(&self, exchange: &str) -> Result<Publisher, Refusal> {
        check_name(exchange)?;
        let (line, terms) = self.dial.open(Purpose::Publish(exchange.into())).await?;
        Ok(Publisher::new(line, exchange, terms))
    }

    /// A consumer that settles each delivery itself, and holds at most `prefetch` unsettled. Zero sets no limit.
    pub async fn consume(&self, queue: &str, prefetch: u16) -> Result<Consumer, Refusal> {
        self.consumer(queue, Some(prefetch)).await
    }

    /// A consumer whose messages are settled as they leave the queue. It is the faster, and loses what it has not read
    /// when it ends.
    pub async fn subscribe(&self, queue: &str) -> Result<Consumer, Refusal> {
        self.consumer(queue, None).await
    }

    async fn consumer(&self, queue: &str, prefetch: Option<u16>) -> Result<Consumer, Refusal> {
        if queue == PSEUDO_QUEUE {
            return Err(Fault::not_implemented("direct reply-to is for AMQP clients; use a private queue").into());
        }
        let consume = basic::Consume { queue: short(queue)?, no_ack: prefetch.is_none(), ..Default::default() };
        let (line, _) = self.dial.open(Purpose::Consume).await?;
        if let Some(prefetch_count @ 1..) = prefetch {
            let qos = basic::Qos { prefetch_count, global: false };
            call(&line, AMQPClass::Basic(basic::AMQPMethod::Qos(qos)), &[]).await?;
        }
        call(&line, AMQPClass::Basic(basic::AMQPMethod::Consume(consume)), &[]).await?;
        Ok(Consumer::new(line, prefetch.is_some(), self.dial.acceptor.preference().vigil()))
    }

    /// Waits until the node has taken in every publish and ack that has been made through this session.
    pub async fn drain(&self) {
        let lines = self.dial.lines.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let flush = |line: Arc<Line>| async move { line.ask(|state, answer| state.flushes.push(answer)).await };
        join_all(Vec::from_iter(lines.iter().filter_map(Weak::upgrade).map(flush))).await;
    }
}

fn fields(arguments: &[(&str, Value<'_>)]) -> Vec<u8> {
    let mut table = Vec::new();
    arguments.iter().for_each(|&(name, value)| _ = TableWriter::new(&mut table).put(name, value));
    table
}
