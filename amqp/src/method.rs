//! Methods: the frequent ones in place, and the rest through `amq-protocol`.

use std::borrow::Cow;
use std::fmt;

use amq_protocol::frame::{AMQPFrame, GenError, gen_frame};
use amq_protocol::protocol::{AMQPClass, parse_class};

use crate::basic::{Ack, Deliver, Nack, Publish, Reject, split_short};
use crate::frame::FRAME_HEAD_BYTES;

/// A method's class, and its number within the class. The default, all zeros, stands for no method.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId {
    /// The class.
    pub class: u16,
    /// The method.
    pub method: u16,
}

impl MethodId {
    /// `basic.publish`.
    pub const PUBLISH: Self = Self::basic(40);
    /// `basic.return`.
    pub const RETURN: Self = Self::basic(50);
    /// `basic.deliver`.
    pub const DELIVER: Self = Self::basic(60);
    /// `basic.get-ok`.
    pub const GET_OK: Self = Self::basic(71);
    /// `basic.ack`.
    pub const ACK: Self = Self::basic(80);
    /// `basic.reject`.
    pub const REJECT: Self = Self::basic(90);
    /// `basic.nack`.
    pub const NACK: Self = Self::basic(120);
    const QOS: Self = Self::basic(10);

    const fn basic(method: u16) -> Self {
        Self { class: 60, method }
    }

    /// The id at the start of a method frame's payload, or the default if it is too short to have one.
    #[inline]
    pub fn of(payload: &[u8]) -> Self {
        let [c0, c1, m0, m1] = payload.first_chunk().copied().unwrap_or_default();
        Self { class: u16::from_be_bytes([c0, c1]), method: u16::from_be_bytes([m0, m1]) }
    }

    #[inline]
    pub(crate) const fn to_bytes(self) -> [u8; 4] {
        ((self.class as u32) << 16 | self.method as u32).to_be_bytes()
    }
}

impl fmt::Display for MethodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "method {} of class {}", self.method, self.class)
    }
}

/// A method that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot decode {0}: it is unknown, its fields are malformed, or a name in it is not UTF-8")]
pub struct MethodError(pub MethodId);

/// The payload of a method frame.
#[derive(Clone, Debug, PartialEq)]
pub enum Method<'a> {
    /// `basic.publish`.
    Publish(Publish<'a>),
    /// `basic.deliver`.
    Deliver(Deliver<'a>),
    /// `basic.ack`.
    Ack(Ack),
    /// `basic.nack`.
    Nack(Nack),
    /// `basic.reject`.
    Reject(Reject),
    /// `basic.qos`, whose size limit `amq-protocol` does not report.
    Qos {
        /// The limit in bytes.
        prefetch_size: u32,
        /// The limit in messages.
        prefetch_count: u16,
        /// The limit is shared by the channel's consumers.
        global: bool,
    },
    /// Any other method.
    Other {
        /// The method, with its field table left empty.
        method: AMQPClass,
        /// The fields of that table, without its size and unchecked. Empty if the method has none.
        table: &'a [u8],
    },
}

impl<'a> Method<'a> {
    /// Reads a method frame's payload.
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, MethodError> {
        let (id, fields) = (MethodId::of(payload), payload.get(4..).unwrap_or_default());
        let method = match id {
            MethodId::PUBLISH => Publish::parse(fields).map(Self::Publish),
            MethodId::DELIVER => Deliver::parse(fields).map(Self::Deliver),
            MethodId::ACK => Ack::parse(fields).map(Self::Ack),
            MethodId::NACK => Nack::parse(fields).map(Self::Nack),
            MethodId::REJECT => Reject::parse(fields).map(Self::Reject),
            MethodId::QOS => Self::parse_qos(fields),
            _ => Self::parse_other(id, payload),
        };
        method.ok_or(MethodError(id))
    }

    fn parse_qos(fields: &[u8]) -> Option<Self> {
        let &[s0, s1, s2, s3, c0, c1, bits] = fields else { return None };
        let (prefetch_size, prefetch_count) = (u32::from_be_bytes([s0, s1, s2, s3]), u16::from_be_bytes([c0, c1]));
        Some(Self::Qos { prefetch_size, prefetch_count, global: bits & 1 != 0 })
    }

    fn parse_other(id: MethodId, payload: &'a [u8]) -> Option<Self> {
        let (mut plain, mut table) = (Cow::Borrowed(payload), &[][..]);
        if let Some((fixed_bytes, strings, bit_bytes)) = fields_before_table(id) {
            let rest = (0..strings).try_fold(payload.get(4 + fixed_bytes..)?, |rest, _| Some(split_short(rest)?.1))?;
            let rest = rest.get(bit_bytes..)?;
            let (size, fields) = rest.split_first_chunk()?;
            let after;
            (table, after) = fields.split_at_checked(u32::from_be_bytes(*size) as usize)?;
            plain = [&payload[..payload.len() - rest.len()], &[0; 4], after].concat().into();
        }
        match parse_class(&*plain) {
            Ok(([], method)) => Some(Self::Other { method, table }),
            _ => None,
        }
    }
}

/// For each method that has a field table, what precedes it: fixed bytes, short strings, and bytes of bits.
fn fields_before_table(id: MethodId) -> Option<(usize, usize, usize)> {
    Some(match (id.class, id.method) {
        (10, 10) => (2, 0, 0),                 // connection.start
        (10, 11) => (0, 0, 0),                 // connection.start-ok
        (40, 10) | (60, 20) => (2, 2, 1),      // exchange.declare, basic.consume
        (40, 30 | 40) | (50, 20) => (2, 3, 1), // exchange.bind, exchange.unbind, queue.bind
        (50, 10) => (2, 1, 1),                 // queue.declare
        (50, 50) => (2, 3, 0),                 // queue.unbind
        _ => return None,
    })
}

/// Appends a method's frame. If the method cannot be encoded, or not on this channel, `out` is left as it was.
pub fn write_method(channel: u16, method: AMQPClass, out: &mut Vec<u8>) -> Result<(), GenError> {
    let frame = AMQPFrame::Method(channel, method);
    let written = gen_frame(&frame)(Vec::with_capacity(64).into())?;
    out.extend_from_slice(&written.write);
    Ok(())
}

/// The payload of a method's frame. If `table` has any fields, they fill the empty table that the method must end with.
pub fn method_payload(channel: u16, method: AMQPClass, table: &[u8]) -> Result<Vec<u8>, GenError> {
    let mut frame = Vec::new();
    write_method(channel, method, &mut frame)?;
    let mut payload = frame[FRAME_HEAD_BYTES..frame.len() - 1].to_vec();
    if !table.is_empty() {
        payload.truncate(payload.len() - size_of::<u32>());
        payload.extend((table.len() as u32).to_be_bytes().iter().chain(table));
    }
    Ok(payload)
}
