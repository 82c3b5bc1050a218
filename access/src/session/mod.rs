//! An AMQP connection to the node's own front, for code in the same process that acts for a user.
//!
//! Whatever goes through one meets the permissions and rules that a client would, with nothing written twice.

mod wire;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::DuplexStream;
use warren_amqp::protocol::{AMQPClass, basic, channel, confirm, connection};
use warren_amqp::types::ShortString;
use warren_amqp::{
    Ack, FRAME_OVERHEAD_BYTES, Method, MethodId, Nack, PROTOCOL_HEADER, Publish, write_address, write_content,
};
use wire::Wire;

use crate::Origin;

/// What a session buffers in each direction. Past it, whoever writes waits. With less, a shovel's thread and the front's
/// would wake each other for every large message.
const BUFFER_BYTES: usize = 256 * 1024;
/// A session's only channel.
const CHANNEL: u16 = 1;
/// The longest name or key that AMQP can carry. A longer one is refused with 406.
const MAX_NAME_BYTES: usize = 255;

/// Why a session could not do something. It is of no use afterwards.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SessionError {
    /// The front closed the channel or the connection.
    #[error("{text}")]
    Refused {
        /// AMQP's reply code, such as 403 or 404.
        code: u16,
        /// The reply text, such as `NOT_FOUND - no queue 'q' in vhost '/'`.
        text: String,
    },
    /// The front is stopping, or has dropped the connection.
    #[error("this node's front is not taking connections")]
    Unavailable,
    /// A method could not be encoded, or was answered by one that does not fit it.
    #[error("this node's front gave an unexpected answer")]
    Unexpected,
}

/// What became of a published message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    /// Its queues have taken it, and it is on disk if it asked for that.
    Routed,
    /// No queue wanted it.
    Unrouted,
    /// A queue refused it, or could not be reached.
    Nacked,
}

/// A message that was taken from a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Got {
    /// What settles it.
    pub tag: u64,
    /// It may have been delivered before.
    pub redelivered: bool,
    /// Where it was published.
    pub exchange: Bytes,
    /// With what key.
    pub routing_key: Bytes,
    /// How many messages its queue still has.
    pub remaining: u32,
    /// Its properties, as a content header holds them.
    pub properties: Bytes,
    /// Its body.
    pub body: Vec<u8>,
}

type Admit = dyn Fn(DuplexStream, Origin) -> BoxFuture<'static, ()> + Send + Sync;

/// Opens sessions. It asks for no password, so whoever holds one must have checked who the user is.
#[derive(Clone)]
pub struct Dialer(Arc<Admit>);

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialer").finish_non_exhaustive()
    }
}

/// One connection with one channel, in confirm mode. Dropping it requeues what it has not settled.
///
/// Its calls wait for as long as the front takes, and leave it unusable if they are cancelled.
#[derive(Debug)]
pub struct Session {
    wire: Wire,
    max_payload: usize,
}

impl Dialer {
    /// The dialer that gives the far end of each stream to `admit`, which drops it if no front can take it.
    pub fn new<F>(admit: impl Fn(DuplexStream, Origin) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self(Arc::new(move |stream, origin| admit(stream, origin).boxed()))
    }

    /// A bare stream to the front, on which SASL EXTERNAL logs in as `user`.
    pub async fn stream(&self, user: &str) -> DuplexStream {
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        self.0(far, Origin::in_process(user)).await;
        near
    }

    /// Opens a session as `user`. It is refused with 530 if the vhost is missing, or closed to that user.
    pub async fn open(&self, user: &str, vhost: &str) -> Result<Session, SessionError> {
        use connection::{AMQPMethod, Open, StartOk, TuneOk};

        let mut wire = Wire::new(self.stream(user).await);
        wire.output.extend_from_slice(&PROTOCOL_HEADER);
        let start = StartOk { mechanism: "EXTERNAL".into(), ..StartOk::default() };
        wire.send(0, AMQPClass::Connection(AMQPMethod::StartOk(start)), &[])?;
        wire.answer().await?;
        let AMQPClass::Connection(AMQPMethod::Tune(tune)) = wire.answer().await? else {
            return Err(SessionError::Unexpected);
        };
        let tune = TuneOk { channel_max: CHANNEL, frame_max: tune.frame_max, heartbeat: 0 };
        let mut session = Session { wire, max_payload: tune.frame_max as usize - FRAME_OVERHEAD_BYTES };
        for method in [AMQPMethod::TuneOk(tune), AMQPMethod::Open(Open { virtual_host: Session::name(vhost)? })] {
            session.wire.send(0, AMQPClass::Connection(method), &[])?;
        }
        session.wire.answer().await?;
        session.call(AMQPClass::Channel(channel::AMQPMethod::Open(Default::default())), &[]).await?;
        session.call(AMQPClass::Confirm(confirm::AMQPMethod::Select(Default::default())), &[]).await?;
        Ok(session)
    }
}

fn check_length(name: &[u8]) -> Result<(), SessionError> {
    if name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    let text = format!("PRECONDITION_FAILED - a name or key has {} bytes, and may have {MAX_NAME_BYTES}", name.len());
    Err(SessionError::Refused { code: 406, text })
}

impl Session {
    /// A name or a key for a method's field, if it is short enough for one.
    pub fn name(name: &str) -> Result<ShortString, SessionError> {
        check_length(name.as_bytes()).map(|()| name.into())
    }

    /// Sends a method that is answered by another, such as a declare, bind, purge or delete, and gives that answer.
    /// `table` is the encoded fields of the method's `arguments`, which the method itself must leave empty.
    pub async fn call(&mut self, method: AMQPClass, table: &[u8]) -> Result<AMQPClass, SessionError> {
        self.wire.send(CHANNEL, method, table)?;
        self.wire.answer().await
    }

    /// Publishes a message, and waits for its confirm. `properties` are as a content header holds them.
    pub async fn publish(
        &mut self,
        exchange: &[u8],
        routing_key: &[u8],
        properties: &[u8],
        body: &[u8],
    ) -> Result<Published, SessionError> {
        check_length(exchange).and(check_length(routing_key))?;
        let mut address = Vec::new();
        write_address(exchange, routing_key, &mut address);
        Publish { address: &address, mandatory: true, immediate: false }.write(CHANNEL, &mut self.wire.output);
        write_content(CHANNEL, properties, body, self.max_payload, &mut self.wire.output);
        let mut outcome = Published::Routed;
        loop {
            match MethodId::of(&self.wire.method().await?) {
                MethodId::RETURN => outcome = self.wire.content().await.map(|_| Published::Unrouted)?,
                MethodId::ACK => return Ok(outcome),
                MethodId::NACK => return Ok(Published::Nacked),
                _ => return Err(SessionError::Unexpected),
            }
        }
    }

    /// Takes the next message of a queue, if it has one. The session holds it until [`Self::ack`] or [`Self::nack`].
    pub async fn get(&mut self, queue: &str) -> Result<Option<Got>, SessionError> {
        let get = basic::Get { queue: Self::name(queue)?, no_ack: false };
        self.wire.send(CHANNEL, AMQPClass::Basic(basic::AMQPMethod::Get(get)), &[])?;
        let payload = self.wire.method().await?;
        if MethodId::of(&payload) != MethodId::GET_OK {
            return match Method::parse(&payload) {
                Ok(Method::Other { method: AMQPClass::Basic(basic::AMQPMethod::GetEmpty(_)), .. }) => Ok(None),
                _ => Err(SessionError::Unexpected),
            };
        }
        let (properties, body) = self.wire.content().await?;
        Got::parse(&payload, properties, body).map(Some).ok_or(SessionError::Unexpected)
    }

    /// Removes a message from its queue, and with `multiple` all before it. It is sent with the next call that waits.
    pub fn ack(&mut self, tag: u64, multiple: bool) {
        Ack { tag, multiple }.write(CHANNEL, &mut self.wire.output);
    }

    /// The same for putting messages back, or for having them dead-lettered.
    pub fn nack(&mut self, tag: u64, multiple: bool, requeue: bool) {
        Nack { tag, multiple, requeue }.write(CHANNEL, &mut self.wire.output);
    }

    /// Ends the session, once the front has taken all that it has sent.
    pub async fn close(mut self) -> Result<(), SessionError> {
        self.wire.send(0, AMQPClass::Connection(connection::AMQPMethod::Close(Default::default())), &[])?;
        self.wire.answer().await.map(drop)
    }
}

impl Got {
    /// Reads a `basic.get-ok` by hand, since a routing key need not be text.
    fn parse(payload: &Bytes, properties: Bytes, body: Vec<u8>) -> Option<Self> {
        let (tag, mut rest) = payload.get(size_of::<MethodId>()..)?.split_first_chunk()?;
        let redelivered = rest.split_off_first()? & 1 != 0;
        let mut short = || {
            let size = usize::from(*rest.split_off_first()?);
            Some(payload.slice_ref(rest.split_off(..size)?))
        };
        let (exchange, routing_key) = (short()?, short()?);
        let (tag, remaining) = (u64::from_be_bytes(*tag), u32::from_be_bytes(rest.try_into().ok()?));
        Some(Self { tag, redelivered, exchange, routing_key, remaining, properties, body })
    }
}
