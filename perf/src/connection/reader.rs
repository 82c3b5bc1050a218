//! Turns the bytes from a broker into messages, confirms and replies. Of a body it keeps only the stamp.

use amq_protocol::protocol::{AMQPClass, basic, channel, connection};
use warren_amqp::{ContentHeader, Frame, FrameKind, Method};

use super::MAX_FRAME_BYTES;
use crate::error::Error;
use crate::stamp::{STAMP_BYTES, Stamp};

/// Room for a whole frame behind the start of another.
const BUFFER_BYTES: usize = 2 * MAX_FRAME_BYTES;

pub enum Incoming {
    Message(Message),
    Confirm { tag: u64, multiple: bool, accepted: bool },
    Reply(Box<AMQPClass>),
}

#[derive(Clone, Copy, Default)]
pub struct Message {
    /// The consumer tag, which this client makes a queue's number. It is `None` for the answer to a get.
    pub consumer: Option<u32>,
    pub tag: u64,
    pub redelivered: bool,
    pub size: u64,
    pub stamp: Option<Stamp>,
}

#[derive(Default)]
pub struct Reader {
    buffer: Vec<u8>,
    /// How much of `buffer` has been read.
    position: usize,
    /// The message whose content is arriving, how much of its body has, and how that starts.
    message: Message,
    body_bytes: u64,
    body_start: [u8; STAMP_BYTES],
    properties: Vec<u8>,
}

impl Reader {
    /// Where to append what comes next.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..std::mem::take(&mut self.position));
        self.buffer.reserve(BUFFER_BYTES.saturating_sub(self.buffer.len()));
        &mut self.buffer
    }

    /// The properties of the message that was given last.
    pub fn properties(&self) -> &[u8] {
        &self.properties
    }

    /// The next thing that has arrived whole. A close or a cancel from the broker is an error.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Incoming>, Error> {
        loop {
            let next = Frame::split_first(&self.buffer[self.position..], MAX_FRAME_BYTES).map_err(Error::protocol)?;
            let Some((Frame { kind, payload, .. }, rest)) = next else { return Ok(None) };
            self.position = self.buffer.len() - rest.len();
            match kind {
                FrameKind::Heartbeat => continue,
                FrameKind::Method => match method(payload)? {
                    Incoming::Message(message) => {
                        self.message = message;
                        continue;
                    }
                    other => return Ok(Some(other)),
                },
                FrameKind::Header => {
                    let header =
                        ContentHeader::parse(payload).ok_or_else(|| Error::protocol("a bad content header"))?;
                    (self.message.size, self.body_bytes) = (header.body_size, 0);
                    header.properties.clone_into(&mut self.properties);
                }
                FrameKind::Body => {
                    let wanted = self.body_start.get_mut(self.body_bytes as usize..).unwrap_or_default();
                    let length = wanted.len().min(payload.len());
                    wanted[..length].copy_from_slice(&payload[..length]);
                    self.body_bytes += payload.len() as u64;
                }
            }
            if self.body_bytes >= self.message.size {
                let stamp = Stamp::read(&self.body_start).filter(|_| self.body_bytes >= STAMP_BYTES as u64);
                return Ok(Some(Incoming::Message(Message { stamp, ..self.message })));
            }
        }
    }
}

/// A message is given without its size and stamp, which follow in other frames.
#[inline]
fn method(payload: &[u8]) -> Result<Incoming, Error> {
    let message = |consumer, tag, redelivered| Message { consumer, tag, redelivered, size: 0, stamp: None };
    let closed = |scope, code, text: &str| Err(Error::Closed { scope, code, text: text.to_owned() });
    Ok(match Method::parse(payload).map_err(Error::protocol)? {
        Method::Deliver(deliver) => {
            let digits = deliver.consumer_tag.iter().map(|digit| u32::from(digit & 0xF));
            let queue = digits.fold(0, |number: u32, digit| number.wrapping_mul(10).wrapping_add(digit));
            Incoming::Message(message(Some(queue), deliver.delivery_tag, deliver.redelivered))
        }
        Method::Ack(ack) => Incoming::Confirm { tag: ack.tag, multiple: ack.multiple, accepted: true },
        Method::Nack(nack) => Incoming::Confirm { tag: nack.tag, multiple: nack.multiple, accepted: false },
        Method::Other { method, .. } => match method {
            AMQPClass::Basic(basic::AMQPMethod::GetOk(got)) => {
                Incoming::Message(message(None, got.delivery_tag, got.redelivered))
            }
            AMQPClass::Basic(basic::AMQPMethod::Cancel(_)) => return Err(Error::Cancelled),
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                return closed("channel", close.reply_code, close.reply_text.as_str());
            }
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) => {
                return closed("connection", close.reply_code, close.reply_text.as_str());
            }
            reply => Incoming::Reply(Box::new(reply)),
        },
        Method::Publish(_) | Method::Reject(_) | Method::Qos { .. } => {
            return Err(Error::protocol("it sent a method that only clients send"));
        }
    })
}
