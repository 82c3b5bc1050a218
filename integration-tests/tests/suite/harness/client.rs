//! Shorthand over lapin. Each helper fails its test on an error; lapin's own methods are there for expected errors.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::ops::Deref;
use std::rc::Rc;

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::{Channel, Confirmation, Connection, ConnectionProperties, ErrorKind, ExchangeKind, PublisherConfirm};

use super::*;

/// A field table from `name => value` pairs.
#[macro_export]
macro_rules! table {
    ($($name:expr => $value:expr),* $(,)?) => {
        lapin::types::FieldTable::from(std::collections::BTreeMap::from([
            $(($name.into(), $crate::harness::Field::into_field($value))),*
        ]))
    };
}

pub trait Field {
    fn into_field(self) -> AMQPValue;
}

impl Field for &str {
    fn into_field(self) -> AMQPValue {
        AMQPValue::LongString(self.into())
    }
}

impl<T: Field, const N: usize> Field for [T; N] {
    fn into_field(self) -> AMQPValue {
        AMQPValue::FieldArray(Vec::from(self.map(Field::into_field)).into())
    }
}

macro_rules! plain_fields {
    ($($type:ty),+) => {
        $(impl Field for $type {
            fn into_field(self) -> AMQPValue {
                self.into()
            }
        })+
    };
}
plain_fields!(bool, i32, i64, FieldTable, AMQPValue);

pub fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

/// Arguments that send a queue's dead letters straight to another queue, added to `arguments`.
pub fn dead_letters_to(queue: &str, mut arguments: FieldTable) -> FieldTable {
    arguments.insert("x-dead-letter-exchange".into(), "".into_field());
    arguments.insert("x-dead-letter-routing-key".into(), queue.into_field());
    arguments
}

/// Checks that the broker refuses a call with this reply code, and with a text that holds `text`.
pub async fn refused<T: Debug>(code: u16, text: &str, call: impl Future<Output = lapin::Result<T>>) {
    let error = step("a refusal", call).await.expect_err(text);
    let ErrorKind::ProtocolError(reply) = error.kind() else { panic!("expected {code} {text}, got {error}") };
    assert_eq!(reply.get_id(), code, "{reply}");
    assert!(reply.get_message().as_str().contains(text), "expected {text:?} in: {reply}");
}

async fn call<T>(what: &str, call: impl Future<Output = lapin::Result<T>>) -> T {
    step(what, call).await.unwrap_or_else(|error| panic!("{what} failed: {error}"))
}

/// A channel, in confirm mode unless it says otherwise.
pub struct Client {
    pub connection: Rc<Connection>,
    channel: Channel,
}

impl Deref for Client {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl Client {
    pub async fn connect(address: SocketAddr) -> Self {
        let url = format!("amqp://{address}");
        let connection = call("connection.open", Connection::connect(&url, ConnectionProperties::default())).await;
        Self::open(Rc::new(connection)).await.confirming().await
    }

    async fn open(connection: Rc<Connection>) -> Self {
        Self { channel: call("channel.open", connection.create_channel()).await, connection }
    }

    async fn confirming(self) -> Self {
        call("confirm.select", self.confirm_select(Default::default())).await;
        self
    }

    /// Another channel of this connection, without confirms.
    pub async fn unconfirmed(&self) -> Self {
        Self::open(self.connection.clone()).await
    }

    /// Another channel of this connection.
    pub async fn channel(&self) -> Self {
        Self::open(self.connection.clone()).await.confirming().await
    }

    /// Another channel of this connection, with transactions in place of confirms.
    pub async fn transactional(&self) -> Self {
        let client = Self::open(self.connection.clone()).await;
        call("tx.select", client.tx_select()).await;
        client
    }

    pub async fn commit(&self) {
        call("tx.commit", self.tx_commit()).await;
    }

    pub async fn close_channel(&self) {
        call("channel.close", self.close(200, "".into())).await;
    }

    pub async fn disconnect(&self) {
        call("connection.close", self.connection.close(200, "".into())).await;
    }

    pub async fn declare(&self, name: &str, options: QueueDeclareOptions, arguments: FieldTable) -> lapin::Queue {
        call("queue.declare", self.queue_declare(name.into(), options, arguments)).await
    }

    /// Declares a durable queue.
    pub async fn queue(&self, name: &str) {
        self.queue_with(name, table! {}).await;
    }

    pub async fn queue_with(&self, name: &str, arguments: FieldTable) {
        self.declare(name, QueueDeclareOptions::durable(), arguments).await;
    }

    /// Declares enough queues that each queue node has some, and binds them to `amq.fanout`.
    pub async fn scattered_queues(&self) -> Vec<String> {
        let names: Vec<_> = (0..8).map(|index| format!("scattered-{index}")).collect();
        for name in &names {
            self.queue(name).await;
            self.bind(name, "amq.fanout", "").await;
        }
        names
    }

    pub async fn delete(&self, queue: &str) -> u32 {
        call("queue.delete", self.queue_delete(queue.into(), Default::default())).await
    }

    pub async fn purge(&self, queue: &str) -> u32 {
        call("queue.purge", self.queue_purge(queue.into(), Default::default())).await
    }

    /// Declares a durable exchange.
    pub async fn exchange(&self, name: &str, kind: &str) {
        self.exchange_with(name, kind, ExchangeDeclareOptions { durable: true, ..Default::default() }, table! {}).await;
    }

    pub async fn exchange_with(&self, name: &str, kind: &str, options: ExchangeDeclareOptions, arguments: FieldTable) {
        let kind = ExchangeKind::Custom(kind.into());
        call("exchange.declare", self.exchange_declare(name.into(), kind, options, arguments)).await;
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) {
        self.bind_with(queue, exchange, key, table! {}).await;
    }

    pub async fn bind_with(&self, queue: &str, exchange: &str, key: &str, arguments: FieldTable) {
        let bind = self.queue_bind(queue.into(), exchange.into(), key.into(), Default::default(), arguments);
        call("queue.bind", bind).await;
    }

    pub async fn unbind(&self, queue: &str, exchange: &str, key: &str) {
        call("queue.unbind", self.queue_unbind(queue.into(), exchange.into(), key.into(), table! {})).await;
    }

    pub async fn bind_exchange(&self, destination: &str, source: &str, key: &str) {
        let bind = self.exchange_bind(destination.into(), source.into(), key.into(), Default::default(), table! {});
        call("exchange.bind", bind).await;
    }

    /// Publishes without waiting for the confirm.
    pub async fn send(&self, exchange: &str, key: &str, body: &str, properties: BasicProperties) -> PublisherConfirm {
        let publish = self.basic_publish(exchange.into(), key.into(), Default::default(), body.as_bytes(), properties);
        call("basic.publish", publish).await
    }

    /// Publishes a persistent message, and gives the broker's verdict.
    pub async fn offer(&self, exchange: &str, key: &str, body: &str) -> Confirmation {
        call("a confirm", self.send(exchange, key, body, persistent()).await).await
    }

    /// Publishes a persistent message, which must be confirmed.
    pub async fn publish(&self, exchange: &str, key: &str, body: &str) {
        self.publish_with(exchange, key, body, persistent()).await;
    }

    pub async fn publish_with(&self, exchange: &str, key: &str, body: &str, properties: BasicProperties) {
        all_confirmed([self.send(exchange, key, body, properties).await]).await;
    }

    /// Publishes the persistent messages "0", "1", ..., and then waits for their confirms.
    pub async fn fill(&self, queue: &str, count: u32) {
        let mut confirms = Vec::new();
        for body in numbers(0..count) {
            confirms.push(self.send("", queue, &body, persistent()).await);
        }
        all_confirmed(confirms).await;
    }

    /// Whether a mandatory message finds a queue.
    pub async fn routes(&self, exchange: &str, key: &str) -> bool {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let publish = self.basic_publish(exchange.into(), key.into(), options, b"probe", persistent());
        let verdict = call("a confirm", call("basic.publish", publish).await).await;
        assert!(verdict.is_ack());
        verdict.take_message().is_none()
    }

    /// Gets a message, waiting for one if need be, and leaves it unacknowledged.
    pub async fn take(&self, queue: &str) -> Message {
        let get = async || call("basic.get", self.basic_get(queue.into(), Default::default())).await;
        Message(until_some(&format!("a message in {queue}"), get).await.delivery)
    }

    /// Removes the messages that are ready now, and gives their bodies.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        while let Some(got) = call("basic.get", self.basic_get(queue.into(), BasicGetOptions { no_ack: true })).await {
            bodies.push(Message(got.delivery).body().to_owned());
        }
        bodies
    }

    pub async fn inspect(&self, queue: &str) -> lapin::Queue {
        self.declare(queue, QueueDeclareOptions::default().passive(), table! {}).await
    }

    pub async fn ready(&self, queue: &str) -> u32 {
        self.inspect(queue).await.message_count()
    }

    pub async fn await_ready(&self, queue: &str, count: u32) {
        until(&format!("{count} ready in {queue}"), async || self.ready(queue).await == count).await;
    }

    /// Asks on a channel of its own, which a 404 closes.
    pub async fn has_queue(&self, queue: &str) -> bool {
        let channel = self.channel().await;
        found(channel.queue_declare(queue.into(), QueueDeclareOptions::default().passive(), table! {})).await
    }

    pub async fn has_exchange(&self, name: &str) -> bool {
        let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
        found(self.channel().await.exchange_declare(name.into(), ExchangeKind::Direct, options, table! {})).await
    }

    pub async fn prefetch(&self, count: u16) {
        call("basic.qos", self.basic_qos(count, Default::default())).await;
    }

    pub async fn consume(&self, queue: &str) -> Subscription {
        self.consume_with(queue, Default::default(), table! {}).await
    }

    pub async fn consume_with(&self, queue: &str, options: BasicConsumeOptions, arguments: FieldTable) -> Subscription {
        Subscription(call("basic.consume", self.basic_consume(queue.into(), "".into(), options, arguments)).await)
    }

    pub async fn cancel(&self, subscription: &Subscription) {
        call("basic.cancel", self.basic_cancel(subscription.0.tag(), Default::default())).await;
    }

    pub async fn ack(&self, message: &Message) {
        call("basic.ack", self.basic_ack(message.delivery_tag, Default::default())).await;
    }

    pub async fn requeue(&self, message: &Message) {
        call("basic.reject", self.basic_reject(message.delivery_tag, BasicRejectOptions { requeue: true })).await;
    }

    pub async fn discard(&self, message: &Message) {
        call("basic.reject", self.basic_reject(message.delivery_tag, BasicRejectOptions { requeue: false })).await;
    }
}

pub async fn all_confirmed(confirms: impl IntoIterator<Item = PublisherConfirm>) {
    for confirm in confirms {
        assert!(call("a confirm", confirm).await.is_ack(), "a publish was nacked");
    }
}

async fn found<T>(call: impl Future<Output = lapin::Result<T>>) -> bool {
    match step("a lookup", call).await.as_ref().map_err(lapin::Error::kind) {
        Ok(_) => true,
        Err(ErrorKind::ProtocolError(reply)) if reply.get_id() == 404 => false,
        Err(ErrorKind::ProtocolError(reply)) if reply.get_id() == 405 => true, // It is another connection's.
        Err(error) => panic!("a lookup failed: {error:?}"),
    }
}

/// A consumer, cancelled when dropped.
pub struct Subscription(pub lapin::Consumer);

impl Subscription {
    pub async fn next(&mut self) -> Message {
        Message(step("a delivery", self.0.next()).await.expect("the consumer was cancelled").unwrap())
    }

    pub async fn bodies(&mut self, count: usize) -> Vec<String> {
        let mut bodies = Vec::new();
        for _ in 0..count {
            bodies.push(self.next().await.body().to_owned());
        }
        bodies
    }

    pub async fn await_end(&mut self) {
        assert!(step("the consumer's end", self.0.next()).await.is_none(), "it got something else than a cancel");
    }
}

pub struct Message(pub Delivery);

impl Deref for Message {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.0
    }
}

impl Message {
    pub fn body(&self) -> &str {
        str::from_utf8(&self.data).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(name).cloned()
    }

    /// The entries of `x-death`, each without its time, which must be there.
    pub fn deaths(&self) -> Vec<FieldTable> {
        let without_time = |death: &AMQPValue| {
            let mut fields = death.as_field_table().unwrap().inner().clone();
            assert!(matches!(fields.remove("time"), Some(AMQPValue::Timestamp(1..))));
            fields.into()
        };
        self.header("x-death").expect("x-death").as_array().unwrap().as_slice().iter().map(without_time).collect()
    }
}
