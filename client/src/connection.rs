//! A connection, from its login to its close.

use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, channel, connection};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use amq_protocol::uri::AMQPUri;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use warren_amqp::{FRAME_OVERHEAD_BYTES, MIN_FRAME_BYTES, PROTOCOL_HEADER, write_method};

use crate::socket::Socket;
use crate::{Error, Incoming, Keep, Reader};

/// The channel that a connection opens, and that its calls go to.
pub const CHANNEL: u16 = 1;
/// The largest frame that this client agrees to. Larger bodies are split.
pub(crate) const MAX_FRAME_BYTES: usize = 128 * 1024;
/// Calls that may await their replies at once. Further ones are sent as those are answered.
const MAX_PIPELINED_CALLS: usize = 64;

/// How to open a connection.
pub struct Settings<'a> {
    /// The user, the password and the vhost, and perhaps a frame size and a heartbeat.
    pub uri: &'a AMQPUri,
    /// What the broker's operator sees as the client's name.
    pub product: &'a str,
    /// How much is kept of each message that arrives.
    pub keep: Keep,
    /// See [`Connection::timeout`].
    pub timeout: Duration,
}

/// A connection with a channel open. Its owner appends frames to `out`, and reads what has come in batches.
pub struct Connection {
    socket: Socket,
    /// What has come.
    pub reader: Reader,
    /// Whole frames, waiting to be written. It is emptied once they all are.
    pub out: Vec<u8>,
    /// The most that a frame may carry.
    pub max_payload: usize,
    /// How long a call waits for any sign of the broker.
    pub timeout: Duration,
}

impl Connection {
    /// Logs in, and opens the channel.
    pub async fn open(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        settings: Settings<'_>,
    ) -> Result<Self, Error> {
        use connection::AMQPMethod::*;
        let Settings { uri: AMQPUri { authority, query, vhost, .. }, product, keep, timeout } = settings;
        let virtual_host =
            ShortString::try_new(if vhost.is_empty() { "/" } else { vhost }).map_err(|_| Error::Vhost)?;
        let (reader, out) = (Reader::new(keep), PROTOCOL_HEADER.to_vec());
        let mut this = Self { socket: Socket::new(stream), reader, out, max_payload: 0, timeout };
        this.reply().await?;

        let response = format!("\0{}\0{}", authority.userinfo.username, authority.userinfo.password).into();
        let (mechanism, locale) = ("PLAIN".into(), "en_US".into());
        let login = connection::StartOk { client_properties: client_properties(product), mechanism, response, locale };
        let AMQPClass::Connection(Tune(offer)) = this.call(AMQPClass::Connection(StartOk(login))).await? else {
            return Err(Error::protocol("no connection.tune"));
        };
        // Zero, from either side, sets no limit.
        let limits = [offer.frame_max, query.frame_max.unwrap_or(0)].into_iter().filter(|&limit| limit > 0);
        let frame_max = limits.fold(MAX_FRAME_BYTES as u32, u32::min).max(MIN_FRAME_BYTES as u32);
        let heartbeat = query.heartbeat.unwrap_or(offer.heartbeat);
        this.max_payload = frame_max as usize - FRAME_OVERHEAD_BYTES;
        this.socket.set_heartbeat(Duration::from_secs(heartbeat.into()));
        this.send(AMQPClass::Connection(TuneOk(connection::TuneOk {
            channel_max: offer.channel_max,
            frame_max,
            heartbeat,
        })))?;

        this.call(AMQPClass::Connection(Open(connection::Open { virtual_host }))).await?;
        this.call(AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}))).await?;
        Ok(this)
    }

    /// Appends a method to `out`.
    pub fn send(&mut self, method: AMQPClass) -> Result<(), Error> {
        let channel = if matches!(method, AMQPClass::Connection(_)) { 0 } else { CHANNEL };
        self.send_on(channel, method)
    }

    /// The same, on any channel that the owner has opened.
    pub fn send_on(&mut self, channel: u16, method: AMQPClass) -> Result<(), Error> {
        Ok(write_method(channel, method, &mut self.out)?)
    }

    /// Sends a method, and gives the next reply. Messages and confirms that come before it are passed over.
    pub async fn call(&mut self, method: AMQPClass) -> Result<AMQPClass, Error> {
        self.send(method)?;
        self.reply().await
    }

    /// The same, on any channel. The next reply is taken for its own, whichever channel that comes on.
    pub async fn call_on(&mut self, channel: u16, method: AMQPClass) -> Result<AMQPClass, Error> {
        self.send_on(channel, method)?;
        self.reply().await
    }

    /// Makes many calls, without waiting for each reply before the next call. The replies are passed over.
    pub async fn call_all(&mut self, methods: impl IntoIterator<Item = AMQPClass>) -> Result<(), Error> {
        let (mut methods, mut unanswered) = (methods.into_iter().fuse(), 0);
        loop {
            for method in methods.by_ref().take(MAX_PIPELINED_CALLS - unanswered) {
                self.send(method)?;
                unanswered += 1;
            }
            if unanswered == 0 {
                return Ok(());
            }
            self.reply().await?;
            unanswered -= 1;
        }
    }

    async fn reply(&mut self) -> Result<AMQPClass, Error> {
        loop {
            if let Incoming::Reply(method) = self.receive().await? {
                return Ok(*method);
            }
        }
    }

    /// Waits for whatever the broker sends next.
    pub async fn receive(&mut self) -> Result<Incoming, Error> {
        loop {
            match self.reader.take()? {
                Some(incoming) => return Ok(incoming),
                None => timeout(self.timeout, self.transfer()).await.map_err(|_| Error::Silent(self.timeout))??,
            }
        }
    }

    /// Waits until something has been read, or all of `out` has been written. It may be cancelled at any point.
    pub async fn transfer(&mut self) -> Result<(), Error> {
        self.socket.transfer(&mut self.out, self.reader.buffer()).await
    }

    /// Sends `out` and heartbeats, and leaves what comes in the socket, until it is cancelled or the connection fails.
    pub async fn keep_alive(&mut self) -> Error {
        self.socket.keep_alive(&mut self.out).await
    }

    /// Stays connected, with heartbeats, until it is cancelled or the connection fails.
    pub async fn idle(&mut self) -> Error {
        loop {
            match self.reader.take() {
                Ok(Some(_)) => {}
                Ok(None) => match self.transfer().await {
                    Ok(()) => {}
                    Err(error) => return error,
                },
                Err(error) => return error,
            }
        }
    }

    /// The channel is closed first, as that reply says that the broker has taken all that was sent on it.
    pub async fn close(mut self) -> Result<(), Error> {
        let close = channel::Close { reply_code: 200, ..Default::default() };
        self.call(AMQPClass::Channel(channel::AMQPMethod::Close(close))).await?;
        let close = connection::Close { reply_code: 200, ..Default::default() };
        self.call(AMQPClass::Connection(connection::AMQPMethod::Close(close))).await.map(drop)
    }
}

fn client_properties(product: &str) -> FieldTable {
    let mut capabilities = FieldTable::default();
    for name in ["authentication_failure_close", "basic.nack", "consumer_cancel_notify", "publisher_confirms"] {
        capabilities.insert(name.into(), true.into());
    }
    let mut properties = FieldTable::default();
    properties.insert("product".into(), AMQPValue::LongString(product.into()));
    properties.insert("capabilities".into(), capabilities.into());
    properties
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_vhost_that_no_method_can_name_is_an_error() {
        let (uri, timeout) = (AMQPUri { vhost: "v".repeat(256), ..AMQPUri::default() }, Duration::MAX);
        let settings = Settings { uri: &uri, product: "test", keep: Keep::Whole, timeout };
        assert!(matches!(Connection::open(tokio::io::empty(), settings).await, Err(Error::Vhost)));
    }
}
