//! Turns the bytes from a broker into messages, confirms and replies.

use amq_protocol::protocol::{AMQPClass, basic, channel, connection};
use warren_amqp::{ContentHeader, Frame, FrameKind, Method};

use crate::Error;
use crate::connection::MAX_FRAME_BYTES;

/// Room for a whole frame behind the start of another.
const BUFFER_BYTES: usize = 2 * MAX_FRAME_BYTES;

/// How much is kept of each message, besides its properties.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Keep {
    /// Its address and its body.
    #[default]
    Whole,
    /// So many bytes of its body.
    Start(usize),
}

/// Something that a broker has sent.
pub enum Incoming {
    /// A delivery, or the answer to a get.
    Message(Message),
    /// A mandatory message that reached no queue. Its confirm follows.
    Returned,
    /// The verdict on a publish.
    Confirm {
        /// Its number, from one.
        tag: u64,
        /// It stands for the earlier ones too.
        multiple: bool,
        /// It is an ack.
        accepted: bool,
    },
    /// Any other method.
    Reply(Box<AMQPClass>),
}

/// A message, whose contents the [`Reader`] holds until the next one comes.
#[derive(Clone, Copy, Default)]
pub struct Message {
    /// The consumer tag, if the owner makes those numbers. It is `None` for the answer to a get.
    pub consumer: Option<u32>,
    /// Its delivery tag.
    pub tag: u64,
    /// It may have been delivered before.
    pub redelivered: bool,
    /// The size of its body.
    pub size: u64,
}

/// What has come from a broker.
#[derive(Default)]
pub struct Reader {
    keep: Keep,
    buffer: Vec<u8>,
    /// How much of `buffer` has been read.
    position: usize,
    /// The message whose content is arriving, unless that is a returned one.
    message: Option<Message>,
    /// The size of its body, and how much of that has come.
    size: u64,
    body_bytes: u64,
    address: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
}

impl Reader {
    pub(crate) fn new(keep: Keep) -> Self {
        Self { keep, ..Self::default() }
    }

    /// Where to append what comes next.
    pub(crate) fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..std::mem::take(&mut self.position));
        self.buffer.reserve(BUFFER_BYTES.saturating_sub(self.buffer.len()));
        &mut self.buffer
    }

    /// The exchange and the routing key of the delivery that was given last, each behind a length byte.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The properties of the message that was given last.
    pub fn properties(&self) -> &[u8] {
        &self.properties
    }

    /// What is kept of its body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The next thing that has arrived whole. A close or a cancel from the broker is an error.
    #[inline]
    pub fn take(&mut self) -> Result<Option<Incoming>, Error> {
        loop {
            let next = Frame::split_first(&self.buffer[self.position..], MAX_FRAME_BYTES).map_err(Error::protocol)?;
            let Some((Frame { kind, payload, .. }, rest)) = next else { return Ok(None) };
            self.position = self.buffer.len() - rest.len();
            match kind {
                FrameKind::Heartbeat => continue,
                FrameKind::Method => {
                    let method = Method::parse(payload).map_err(Error::protocol)?;
                    if let (Method::Deliver(deliver), Keep::Whole) = (&method, self.keep) {
                        deliver.address.clone_into(&mut self.address);
                    }
                    self.message = match meaning(method)? {
                        Incoming::Message(message) => Some(message),
                        Incoming::Returned => None,
                        other => return Ok(Some(other)),
                    };
                    continue;
                }
                FrameKind::Header => {
                    let header =
                        ContentHeader::parse(payload).ok_or_else(|| Error::protocol("a bad content header"))?;
                    (self.size, self.body_bytes) = (header.body_size, 0);
                    header.properties.clone_into(&mut self.properties);
                    self.body.clear();
                }
                FrameKind::Body => {
                    let wanted = match self.keep {
                        Keep::Whole => payload.len(),
                        Keep::Start(bytes) => payload.len().min(bytes - self.body.len()),
                    };
                    self.body.extend_from_slice(&payload[..wanted]);
                    self.body_bytes += payload.len() as u64;
                }
            }
            if self.body_bytes >= self.size {
                let whole = |message| Incoming::Message(Message { size: self.size, ..message });
                return Ok(Some(self.message.map_or(Incoming::Returned, whole)));
            }
        }
    }
}

/// A message is given without its size, which follows in another frame.
#[inline]
fn meaning(method: Method<'_>) -> Result<Incoming, Error> {
    let message = |consumer, tag, redelivered| Message { consumer, tag, redelivered, size: 0 };
    let closed = |scope, code, text: &str| Err(Error::Closed { scope, code, text: text.to_owned() });
    Ok(match method {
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
            AMQPClass::Basic(basic::AMQPMethod::Return(_)) => Incoming::Returned,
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
