//! The stream beneath lapin, which carries messages around lapin's codec.
//!
//! That codec re-sorts tables, and fails the connection at a key or a property that is not UTF-8. lapin also pins a
//! returned message on whichever publish is confirmed next, and buffers deliveries without a bound. So it logs in,
//! keeps the heartbeat, declares and acknowledges, but never sees a message. The tap takes deliveries, returns and
//! confirms out of what comes in, and puts publishes between lapin's frames in what goes out.
//!
//! lapin's thread sleeps through a socket's becoming writable unless lapin itself has something to write. So a write
//! never waits, and what is left of it goes on whenever lapin reads.

use std::collections::VecDeque;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncReadExt, AsyncWrite};
use warren_amqp::{
    Ack, ContentHeader, Frame, FrameKind, HEARTBEAT, Method, MethodId, Nack, PROTOCOL_HEADER, Publish, write_content,
};
use warren_client::Stream;
use warren_proto::record::short_strings;
use warren_show::json::text;

use super::tray::{Reply, Shared, Tray, not_amqp};
use crate::message::MAX_BODY_BYTES;
use crate::{FaultKind, Message, Receipt};

/// About how much is read, or written, at a time.
const CHUNK_BYTES: usize = 256 * 1024;
/// RabbitMQ sends a content header whole even if it is larger than the agreed frame. Past this, the connection fails.
const MAX_FRAME_BYTES: usize = 16 * 1024 * 1024;

/// A message whose content is arriving. A returned one has no tag.
struct Arriving {
    tag: Option<Receipt>,
    message: Message,
    size: usize,
}

pub(super) struct Tap {
    stream: Box<dyn Stream>,
    shared: Arc<Shared>,
    from_broker: Vec<u8>,
    arriving: Option<Arriving>,
    to_lapin: VecDeque<u8>,
    from_lapin: Vec<u8>,
    to_broker: Vec<u8>,
    /// How much of `to_broker` has been written.
    written: usize,
}

impl Tap {
    pub fn new(stream: Box<dyn Stream>, shared: Arc<Shared>) -> Self {
        let [from_broker, from_lapin, to_broker] = Default::default();
        Self {
            stream,
            shared,
            from_broker,
            arriving: None,
            to_lapin: VecDeque::new(),
            from_lapin,
            to_broker,
            written: 0,
        }
    }

    /// Deals with each whole frame that has come.
    fn sift(&mut self) -> io::Result<()> {
        let (mut rest, mut tray) = (&self.from_broker[..], self.shared.tray());
        while let Some((frame, after)) = Frame::split_first(rest, MAX_FRAME_BYTES).map_err(not_amqp)? {
            let whole = &rest[..rest.len() - after.len()];
            rest = after;
            match (frame.kind, &mut self.arriving) {
                (FrameKind::Method, None) => {
                    self.arriving = start_of_message(frame.payload);
                    if let Some(confirm) = confirm(frame.payload) {
                        tray.add_reply(confirm)?;
                    } else if self.arriving.is_none() {
                        overhear(frame.payload, &mut tray);
                        self.to_lapin.extend(whole);
                    }
                    continue;
                }
                (FrameKind::Header, Some(Arriving { message, size, .. })) => {
                    let header = ContentHeader::parse(frame.payload).filter(|it| it.body_size <= MAX_BODY_BYTES as u64);
                    let header =
                        header.ok_or_else(|| not_amqp("a content header is malformed or names a huge body"))?;
                    (message.properties, *size) = (header.properties.into(), header.body_size as usize);
                    message.body.reserve_exact(*size);
                }
                (FrameKind::Body, Some(Arriving { message, .. })) => message.body.extend_from_slice(frame.payload),
                _ => {
                    self.to_lapin.extend(whole);
                    continue;
                }
            }
            match self.arriving.take_if(|it| it.message.body.len() >= it.size) {
                Some(Arriving { tag: None, message, .. }) => tray.add_reply(Reply::Returned(message))?,
                Some(Arriving { tag: Some(tag), message, .. }) => tray.add_delivery(tag, message),
                None => {}
            }
        }
        drop(tray);
        self.from_broker.drain(..self.from_broker.len() - rest.len());
        self.shared.ramp.wake();
        Ok(())
    }

    /// Gathers lapin's whole frames, and then publishes up to about a chunk.
    fn fill(&mut self) -> io::Result<()> {
        let mut rest = self.from_lapin.strip_prefix(&PROTOCOL_HEADER).unwrap_or(&self.from_lapin);
        while let Some((_, after)) = Frame::split_first(rest, MAX_FRAME_BYTES).map_err(io::Error::other)? {
            rest = after;
        }
        let whole = self.from_lapin.len() - rest.len();
        let (out, max_payload) = (&mut self.to_broker, self.shared.tray().max_payload);
        out.extend(self.from_lapin.drain(..whole));
        while out.len() < CHUNK_BYTES {
            let Some((channel, next)) = self.shared.tray().take_outgoing() else { break };
            Publish { address: &next.address, mandatory: true, immediate: false }.write(channel, out);
            write_content(channel, next.properties(), &next.message.body, max_payload, out);
        }
        Ok(())
    }

    /// Writes all that there is. It yields after each full chunk, so that confirms are read meanwhile.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            while self.written < self.to_broker.len() {
                match ready!(Pin::new(&mut self.stream).poll_write(context, &self.to_broker[self.written..]))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    size => self.written += size,
                }
            }
            self.to_broker.clear();
            self.to_broker.shrink_to(4 * CHUNK_BYTES);
            if std::mem::take(&mut self.written) >= CHUNK_BYTES {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.fill()?;
            if self.to_broker.is_empty() {
                return Pin::new(&mut self.stream).poll_flush(context);
            }
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.shared.cut();
    }
}

/// The message that this method announces, if it is a delivery or a return.
fn start_of_message(payload: &[u8]) -> Option<Arriving> {
    let (tag, address, redelivered) = match MethodId::of(payload) {
        MethodId::RETURN => {
            let (&text_size, rest) = payload.get(6..)?.split_first()?;
            (None, rest.get(text_size.into()..)?, false)
        }
        MethodId::DELIVER => {
            let Ok(Method::Deliver(deliver)) = Method::parse(payload) else { return None };
            (Some(deliver.delivery_tag), deliver.address, deliver.redelivered)
        }
        _ => return None,
    };
    let message = Message { address: address.into(), redelivered, ..Message::default() };
    Some(Arriving { tag, message, size: MAX_BODY_BYTES })
}

fn confirm(payload: &[u8]) -> Option<Reply> {
    let id = Some(MethodId::of(payload)).filter(|id| [MethodId::ACK, MethodId::NACK].contains(id))?;
    let (Method::Ack(Ack { tag, multiple }) | Method::Nack(Nack { tag, multiple, .. })) =
        Method::parse(payload).ok()?
    else {
        return None;
    };
    Some(Reply::Confirm { tag, multiple, is_ack: id == MethodId::ACK })
}

/// Notes what a ramp must know of a method, even if no call of lapin's is waiting for it.
fn overhear(payload: &[u8], tray: &mut Tray) {
    let first_text = |bytes| text(short_strings(bytes).next().unwrap_or_default());
    let MethodId { class, method } = MethodId::of(payload);
    match (class, method, payload.get(4..).unwrap_or_default()) {
        // connection.close, channel.close
        (10, 50, &[high, low, ref rest @ ..]) | (20, 40, &[high, low, ref rest @ ..]) => {
            tray.refusal.get_or_insert(FaultKind::of_reply(u16::from_be_bytes([high, low])).because(first_text(rest)));
        }
        // connection.blocked, connection.unblocked
        (10, 60, reason) => tray.blocked = Some(format!("the broker blocks publishers: {}", first_text(reason))),
        (10, 61, _) => tray.blocked = None,
        // basic.cancel, which also follows the loss of a queue's node
        (60, 30, _) => tray.refusal = Some(FaultKind::Unreachable.because(warren_client::Error::Cancelled)),
        _ => {}
    }
}

impl futures_util::AsyncRead for Tap {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut [u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if this.to_lapin.is_empty() {
            this.shared.reader.register(context.waker());
            if this.shared.tray().is_cut {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            }
            _ = this.poll_send(context)?;
            if this.shared.tray().is_full() {
                return Poll::Pending;
            }
            this.from_broker.reserve(CHUNK_BYTES);
            if ready!(pin!(this.stream.read_buf(&mut this.from_broker)).poll(context))? == 0 {
                return Poll::Ready(Ok(0));
            }
            this.sift()?;
            // A busy broker sends no heartbeats, and lapin must see that it is alive.
            if this.to_lapin.is_empty() {
                this.to_lapin.extend(HEARTBEAT);
            }
        }
        Poll::Ready(io::Read::read(&mut this.to_lapin, out))
    }
}

impl futures_util::AsyncWrite for Tap {
    /// lapin has little to say: one call at a time, and the acks of one window.
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.from_lapin.extend_from_slice(bytes);
        // The broker's heartbeats are not being read, so lapin's own are answered here. Otherwise a sink that stalls
        // would cost the source its connection again and again, and each time count as a delivery.
        let is_deaf = self.shared.tray().is_full() && self.to_lapin.is_empty();
        if is_deaf {
            self.to_lapin.extend(HEARTBEAT);
        }
        if self.poll_send(context)?.is_pending() || is_deaf {
            self.shared.reader.wake();
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The stream is closed by dropping it, which cannot hang.
    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
