//! A connection through lapin.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use amq_protocol::types::parsing::parse_field_table;
use amq_protocol::types::{FieldTable, ShortString};
use lapin::options::QueueDeclareOptions;
use lapin::{AsyncTcpStream, Channel, Connection, ConnectionProperties};
use tokio::time::timeout;
use warren_amqp::FRAME_OVERHEAD_BYTES;
use warren_client::{Endpoint, Error, Stream};

use super::reactor::Tapped;
use super::tap::Tap;
use super::tray::{Shared, Tray};
use super::{Declare, Queue};
use crate::{Fault, FaultKind};

const REPLY_SUCCESS: u16 = 200;

/// Dropping it drops the connection, and the broker requeues what was not acknowledged.
pub(super) struct Link {
    pub line: Line,
    pub channel: Channel,
    connection: Connection,
}

/// The ramp's end of the tap.
pub(super) struct Line {
    pub shared: Arc<Shared>,
    timeout: Duration,
}

impl Drop for Line {
    fn drop(&mut self) {
        self.shared.cut();
    }
}

impl Line {
    /// Waits for one of lapin's calls, but not for ever.
    pub async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T, Fault> {
        let answer = timeout(self.timeout, call).await.map_err(|_| Error::Silent(self.timeout))?;
        answer.map_err(|error| self.fault(&error))
    }

    /// The broker's own reason counts before lapin's, which may only say that a channel is closed.
    pub fn fault(&self, error: &lapin::Error) -> Fault {
        self.shared.tray().refusal.clone().unwrap_or_else(|| match error.kind() {
            lapin::ErrorKind::IOError(cause) if cause.kind() != io::ErrorKind::ConnectionAborted => {
                Error::Lost(io::Error::other(cause.clone())).into()
            }
            lapin::ErrorKind::IOError(_) => Error::HungUp.into(),
            _ => Error::Lost(io::Error::other(error.clone())).into(),
        })
    }

    /// Waits until `is_met`, or fails when the channel or the connection is over.
    pub async fn wait(&self, is_met: impl Fn(&Tray) -> bool) -> Result<(), Fault> {
        poll_fn(|context| {
            self.shared.ramp.register(context.waker());
            match &*self.shared.tray() {
                Tray { refusal: Some(refusal), .. } => Poll::Ready(Err(refusal.clone())),
                Tray { is_cut: true, .. } => Poll::Ready(Err(Error::HungUp.into())),
                tray if is_met(tray) => Poll::Ready(Ok(())),
                _ => Poll::Pending,
            }
        })
        .await
    }
}

impl Link {
    pub async fn open(stream: Box<dyn Stream>, endpoint: Endpoint, name: &str) -> Result<Self, Fault> {
        short(&endpoint.uri.vhost)?;
        let line = Line { shared: Arc::default(), timeout: endpoint.timeout };
        let tap = Mutex::new(Some(Tap::new(stream, line.shared.clone())));
        let hand_over = async move |_, _| {
            let tap = tap.lock().ok().and_then(|mut tap| tap.take());
            Ok(AsyncTcpStream::Plain(tap.ok_or(io::Error::from(io::ErrorKind::ConnectionAborted))?))
        };
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let connection =
            line.call(Connection::connector(endpoint.uri, Tapped::current(), hand_over, properties)).await?;
        line.shared.tray().max_payload =
            (connection.configuration().frame_max() as usize).saturating_sub(FRAME_OVERHEAD_BYTES);
        let channel = line.call(connection.create_channel()).await?;
        Ok(Self { line, channel, connection })
    }

    /// How many messages a queue has ready.
    pub async fn count(&self, queue: &ShortString) -> Result<u64, Fault> {
        self.declare(queue, QueueDeclareOptions { passive: true, ..Default::default() }, &[]).await
    }

    async fn declare(&self, queue: &ShortString, options: QueueDeclareOptions, fields: &[u8]) -> Result<u64, Fault> {
        let declared = self.line.call(self.channel.queue_declare(queue.clone(), options, table(fields)?)).await?;
        Ok(declared.message_count().into())
    }

    /// Sees to it that a queue exists, and says how many messages it has. A user who may use it may not be allowed to
    /// ask, which is no failure.
    pub async fn ensure(&mut self, queue: &Queue) -> Result<Option<u64>, Fault> {
        let name = short(&queue.name)?;
        match (self.count(&name).await, &queue.declare) {
            (Err(Fault { kind: FaultKind::NotFound, .. }), Declare::IfMissing(arguments)) => {
                self.reopen().await?;
                self.declare(&name, QueueDeclareOptions::durable(), arguments).await.map(Some)
            }
            (Err(Fault { kind: FaultKind::Denied, .. }), _) => self.reopen().await.map(|()| None),
            (counted, _) => counted.map(Some),
        }
    }

    /// Replaces a channel that the broker has closed.
    async fn reopen(&mut self) -> Result<(), Fault> {
        self.line.shared.tray().refusal = None;
        self.channel = self.line.call(self.connection.create_channel()).await?;
        Ok(())
    }

    /// The channel is closed first, as that reply says that the broker has taken all that was sent on it.
    pub async fn close(&self) -> Result<(), Fault> {
        self.line.shared.tray().is_closing = true;
        self.line.shared.reader.wake();
        self.line.call(self.channel.close(REPLY_SUCCESS, "".into())).await?;
        // Everything has its answer, so a failure to say goodbye changes nothing.
        _ = self.line.call(self.connection.close(REPLY_SUCCESS, "".into())).await;
        Ok(())
    }
}

pub(super) fn short(name: &str) -> Result<ShortString, Fault> {
    warren_show::json::short("a name or key", name).map(Into::into).map_err(|why| FaultKind::Input.because(why))
}

/// Encoded fields as lapin takes them.
pub(super) fn table(fields: &[u8]) -> Result<FieldTable, Fault> {
    let sized = [&(fields.len() as u32).to_be_bytes(), fields].concat();
    let parsed = parse_field_table(&sized[..]).map(|(_, table)| table);
    parsed.map_err(|_| FaultKind::Input.because("the arguments are not a field table"))
}
