//! A client's connection to a front.

use std::rc::Rc;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use warren_amqp::protocol::{AMQPClass, basic, channel, connection};
use warren_amqp::types::FieldTable;
use warren_amqp::{ContentHeader, Frame, FrameKind, Method, PROTOCOL_HEADER, write_method};

use super::Stage;
use crate::cluster::{Node, Run};
use crate::history::{self, Answer, MessageNumber};
use crate::record::violation;

pub const FRAME_BYTES: usize = 4096;

/// More than a publisher has unconfirmed, so that no client ever waits to write.
const BUFFER_BYTES: usize = 1024 * 1024;

/// The connection has ended, because its front has, or has long been without a catalog.
pub struct Lost;

#[derive(Debug)]
pub enum Heard {
    Answer {
        answer: Answer,
        tag: u64,
        multiple: bool,
    },
    Delivery {
        tag: u64,
        redelivered: bool,
        message: MessageNumber,
    },
    Return(MessageNumber),
    Cancel,
    /// The broker has closed the channel.
    Closed {
        code: u16,
        text: String,
    },
    Method(AMQPClass),
}

pub struct Connection {
    stage: Rc<Stage>,
    pub front: Rc<Run>,
    stream: DuplexStream,
    input: BytesMut,
    /// Until then a front may hang up, since a pause or a lapsed lease can outlast its handshake's timeout.
    is_open: bool,
}

impl Connection {
    /// Connects when the front is ready, and opens channels from 1 to `channels`.
    pub async fn open(stage: &Rc<Stage>, node: &Node, channels: u16) -> Result<Self, Lost> {
        let door = || node.run().and_then(|run| Some((run.acceptor.borrow().clone()?, run.clone())));
        stage.cluster.until(|| door().is_some()).await;
        let (acceptor, front) = door().ok_or(Lost)?;
        let Some(stream) = acceptor.connect(fastrand::u16(..front.shards), BUFFER_BYTES).await else {
            tokio::task::yield_now().await;
            return Err(Lost);
        };
        let mut connection = Self { stage: stage.clone(), front, stream, input: BytesMut::new(), is_open: false };
        connection.write(&PROTOCOL_HEADER).await;
        connection.hear().await?;

        let (mut capabilities, mut properties) = (FieldTable::default(), FieldTable::default());
        capabilities.insert("consumer_cancel_notify".into(), true.into());
        properties.insert("capabilities".into(), capabilities.into());
        let (mechanism, response) = ("PLAIN".into(), "\0guest\0guest".into());
        let log_in = method!(Connection, connection::StartOk, client_properties: properties, mechanism: mechanism, response: response);
        connection.call(0, log_in).await?;
        connection
            .send(0, method!(Connection, connection::TuneOk, channel_max: 9, frame_max: FRAME_BYTES as u32))
            .await;
        connection.call(0, method!(Connection, connection::Open, virtual_host: "/".into())).await?;
        connection.is_open = true;
        for number in 1..=channels {
            connection.call(number, method!(Channel, channel::Open)).await?;
        }
        Ok(connection)
    }

    /// What the front has written is still heard after it has gone, so only [`Self::hear`] reports that.
    pub async fn write(&mut self, bytes: &[u8]) {
        _ = self.stream.write_all(bytes).await;
    }

    pub async fn send(&mut self, channel: u16, method: AMQPClass) {
        let mut bytes = Vec::new();
        write_method(channel, method, &mut bytes).expect("the simulation's methods can be encoded");
        self.write(&bytes).await;
    }

    /// Sends a method, and gives the next thing that is heard.
    pub async fn call(&mut self, channel: u16, method: AMQPClass) -> Result<Heard, Lost> {
        self.send(channel, method).await;
        Ok(self.hear().await?.1)
    }

    /// The next thing that the broker says, and on which channel. Dropping the future loses nothing.
    pub async fn hear(&mut self) -> Result<(u16, Heard), Lost> {
        loop {
            let Some((channel, heard, size)) = self.parse() else {
                if self.stream.read_buf(&mut self.input).await.unwrap_or(0) > 0 {
                    continue;
                } else if self.is_open && !self.front.is_stopping() {
                    violation("disconnected", "a front that goes on running has hung up");
                }
                return Err(Lost);
            };
            self.input.advance(size);
            return match heard {
                Heard::Method(AMQPClass::Connection(connection::AMQPMethod::Close(close))) => {
                    let lacks_catalog = close.reply_text.as_str().contains("the catalog has not answered");
                    if !lacks_catalog && !self.front.is_stopping() {
                        violation("disconnected", close.reply_text);
                    }
                    Err(Lost)
                }
                heard => Ok((channel, heard)),
            };
        }
    }

    /// A whole method with its content, and their size.
    fn parse(&self) -> Option<(u16, Heard, usize)> {
        let mut rest = &self.input[..];
        let mut next = |kind| {
            let frame;
            (frame, rest) = Frame::split_first(rest, FRAME_BYTES).expect("a front writes sound frames")?;
            assert_eq!(frame.kind, kind, "a front writes a message's frames together");
            Some(frame)
        };
        let first = next(FrameKind::Method)?;
        let mut content = || {
            let header = ContentHeader::parse(next(FrameKind::Header)?.payload).expect("a front writes sound headers");
            let mut body = Vec::new();
            while (body.len() as u64) < header.body_size {
                body.extend_from_slice(next(FrameKind::Body)?.payload);
            }
            Some(self.identify(&body))
        };
        let heard = match Method::parse(first.payload).expect("a front writes sound methods") {
            Method::Ack(ack) => Heard::Answer { answer: Answer::Ack, tag: ack.tag, multiple: ack.multiple },
            Method::Nack(nack) => Heard::Answer { answer: Answer::Nack, tag: nack.tag, multiple: nack.multiple },
            Method::Deliver(it) => {
                Heard::Delivery { tag: it.delivery_tag, redelivered: it.redelivered, message: content()? }
            }
            Method::Other { method, .. } => match method {
                AMQPClass::Basic(basic::AMQPMethod::Return(_)) => Heard::Return(content()?),
                AMQPClass::Basic(basic::AMQPMethod::Cancel(_)) => Heard::Cancel,
                AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                    Heard::Closed { code: close.reply_code, text: close.reply_text.to_string() }
                }
                method => Heard::Method(method),
            },
            other => panic!("a broker never sends {other:?}"),
        };
        Some((first.channel, heard, self.input.len() - rest.len()))
    }

    fn identify(&self, body: &[u8]) -> MessageNumber {
        let number = history::bodies_in(body).next();
        let is_known =
            |&number: &usize| number < self.stage.history.borrow().messages.len() && history::body(number) == body;
        number.filter(is_known).unwrap_or_else(|| panic!("invented: nobody has published the body {body:?}"))
    }
}
