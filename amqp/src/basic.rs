//! The methods that are sent for every message, read and written in place.
//!
//! An *address* is an exchange and a routing key, each behind a length byte. Every method that carries a message
//! spells it so, and it is copied from one to the next in one piece.

use crate::frame::{FRAME_END, FRAME_HEAD_BYTES, FrameKind, expect_frame, write_frame};
use crate::method::MethodId;

/// The short string at the start of `bytes`, and what follows it.
#[inline]
pub(crate) fn split_short(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&size, rest) = bytes.split_first()?;
    rest.split_at_checked(size.into())
}

/// The length byte and the text of a short string, which is cut to the 255 bytes that it can hold.
fn short(text: &[u8]) -> ([u8; 1], &[u8]) {
    let size = u8::try_from(text.len()).unwrap_or(u8::MAX);
    ([size], &text[..size.into()])
}

/// Appends an address. Each part is cut to 255 bytes.
pub fn write_address(exchange: &[u8], routing_key: &[u8], out: &mut Vec<u8>) {
    for (size, text) in [short(exchange), short(routing_key)] {
        out.extend_from_slice(&size);
        out.extend_from_slice(text);
    }
}

#[inline]
fn is_address(bytes: &[u8]) -> bool {
    matches!(split_short(bytes).and_then(|(_, rest)| split_short(rest)), Some((_, [])))
}

/// `basic.publish`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// The exchange and the routing key; see [`write_address`].
    pub address: &'a [u8],
    /// The message comes back if it reaches no queue.
    pub mandatory: bool,
    /// The message comes back if no consumer takes it at once.
    pub immediate: bool,
}

impl<'a> Publish<'a> {
    #[inline]
    pub(crate) fn parse(fields: &'a [u8]) -> Option<Self> {
        let [_, _, address @ .., bits] = fields else { return None };
        is_address(address).then_some(Self { address, mandatory: bits & 1 != 0, immediate: bits & 2 != 0 })
    }

    /// The exchange's name.
    #[inline]
    pub fn exchange(&self) -> &'a [u8] {
        split_short(self.address).unwrap_or_default().0
    }

    /// Appends the method's frame.
    #[inline]
    pub fn write(&self, channel: u16, out: &mut Vec<u8>) {
        let bits = u8::from(self.mandatory) | u8::from(self.immediate) << 1;
        write_frame(FrameKind::Method, channel, [&MethodId::PUBLISH.to_bytes(), &[0, 0], self.address, &[bits]], out);
    }
}

/// `basic.deliver`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deliver<'a> {
    /// The consumer that it is for.
    pub consumer_tag: &'a [u8],
    /// Its number on the channel.
    pub delivery_tag: u64,
    /// It may have been delivered before.
    pub redelivered: bool,
    /// The exchange and the routing key; see [`write_address`].
    pub address: &'a [u8],
}

impl<'a> Deliver<'a> {
    #[inline]
    pub(crate) fn parse(fields: &'a [u8]) -> Option<Self> {
        let (consumer_tag, rest) = split_short(fields)?;
        let (tag, address) = rest.split_first_chunk()?;
        let (delivery_tag, bits) = tag_and_bits(tag);
        is_address(address).then_some(Self { consumer_tag, delivery_tag, redelivered: bits & 1 != 0, address })
    }
}

/// The start of every `basic.deliver` frame for one consumer, up to its delivery tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeliverPrefix(Box<[u8]>);

impl DeliverPrefix {
    /// Where the consumer tag starts: after the frame's head, the method's id and a length byte.
    const TAG_OFFSET: usize = FRAME_HEAD_BYTES + 4 + 1;

    /// The prefix for a consumer. Its tag is cut to 255 bytes.
    pub fn new(channel: u16, consumer_tag: &[u8]) -> Self {
        let (mut bytes, (size, tag)) = (Vec::new(), short(consumer_tag));
        write_frame(FrameKind::Method, channel, [&MethodId::DELIVER.to_bytes(), &size, tag], &mut bytes);
        bytes.pop();
        Self(bytes.into())
    }

    /// The consumer's tag.
    pub fn consumer_tag(&self) -> &[u8] {
        &self.0[Self::TAG_OFFSET..]
    }

    /// Appends a `basic.deliver` frame.
    #[inline]
    pub fn write(&self, delivery_tag: u64, redelivered: bool, address: &[u8], out: &mut Vec<u8>) {
        let tag = tag_bytes(delivery_tag, redelivered.into());
        let (start, size) = (out.len(), self.0.len() - FRAME_HEAD_BYTES + tag.len() + address.len());
        out.extend_from_slice(&self.0);
        out[start + 3..start + FRAME_HEAD_BYTES].copy_from_slice(&(size as u32).to_be_bytes());
        out.extend_from_slice(&tag);
        out.extend_from_slice(address);
        out.push(FRAME_END);
    }
}

/// Appends a `basic.get-ok` frame.
pub fn write_get_ok(channel: u16, tag: u64, redelivered: bool, address: &[u8], remaining: u32, out: &mut Vec<u8>) {
    let (id, tag) = (MethodId::GET_OK.to_bytes(), tag_bytes(tag, redelivered.into()));
    write_frame(FrameKind::Method, channel, [&id, &tag, address, &remaining.to_be_bytes()], out);
}

/// Appends the `basic.return` frame of a message that reached no queue.
pub fn write_return(channel: u16, address: &[u8], out: &mut Vec<u8>) {
    let (id, (size, text)) = (MethodId::RETURN.to_bytes(), short(b"NO_ROUTE"));
    write_frame(FrameKind::Method, channel, [&id, &312u16.to_be_bytes(), &size, text, address], out);
}

#[inline]
fn tag_and_bits(&[tag @ .., bits]: &[u8; 9]) -> (u64, u8) {
    (u64::from_be_bytes(tag), bits)
}

#[inline]
fn tag_bytes(tag: u64, bits: u8) -> [u8; 9] {
    let mut bytes = [bits; 9];
    bytes[..8].copy_from_slice(&tag.to_be_bytes());
    bytes
}

/// `basic.ack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// The delivery, or the publish, that it answers.
    pub tag: u64,
    /// It answers every earlier one too.
    pub multiple: bool,
}

impl Ack {
    #[inline]
    pub(crate) fn parse(fields: &[u8]) -> Option<Self> {
        let (tag, bits) = tag_and_bits(fields.try_into().ok()?);
        Some(Self { tag, multiple: bits & 1 != 0 })
    }

    /// The ack at the start of `bytes` and what follows it, if a whole frame of one on this channel is there.
    #[inline]
    pub fn split_first(bytes: &[u8], channel: u16) -> Option<(Self, &[u8])> {
        let (payload, rest) = expect_frame(bytes, FrameKind::Method, channel, usize::MAX)?;
        Some((Self::parse(payload.strip_prefix(&MethodId::ACK.to_bytes())?)?, rest))
    }

    /// Appends the method's frame.
    #[inline]
    pub fn write(self, channel: u16, out: &mut Vec<u8>) {
        let fields = tag_bytes(self.tag, self.multiple.into());
        write_frame(FrameKind::Method, channel, [&MethodId::ACK.to_bytes(), &fields], out);
    }
}

/// `basic.nack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nack {
    /// The delivery, or the publish, that it answers.
    pub tag: u64,
    /// It answers every earlier one too.
    pub multiple: bool,
    /// The messages go back to their queues.
    pub requeue: bool,
}

impl Nack {
    #[inline]
    pub(crate) fn parse(fields: &[u8]) -> Option<Self> {
        let (tag, bits) = tag_and_bits(fields.try_into().ok()?);
        Some(Self { tag, multiple: bits & 1 != 0, requeue: bits & 2 != 0 })
    }

    /// Appends the method's frame.
    #[inline]
    pub fn write(self, channel: u16, out: &mut Vec<u8>) {
        let fields = tag_bytes(self.tag, u8::from(self.multiple) | u8::from(self.requeue) << 1);
        write_frame(FrameKind::Method, channel, [&MethodId::NACK.to_bytes(), &fields], out);
    }
}

/// `basic.reject`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reject {
    /// The delivery that it answers.
    pub tag: u64,
    /// The message goes back to its queue.
    pub requeue: bool,
}

impl Reject {
    #[inline]
    pub(crate) fn parse(fields: &[u8]) -> Option<Self> {
        let (tag, bits) = tag_and_bits(fields.try_into().ok()?);
        Some(Self { tag, requeue: bits & 1 != 0 })
    }

    /// Appends the method's frame.
    #[inline]
    pub fn write(self, channel: u16, out: &mut Vec<u8>) {
        let fields = tag_bytes(self.tag, self.requeue.into());
        write_frame(FrameKind::Method, channel, [&MethodId::REJECT.to_bytes(), &fields], out);
    }
}
