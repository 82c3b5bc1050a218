//! The frames that carry a message: a content header, then its body in pieces.

use crate::basic::Publish;
use crate::frame::{FRAME_END, FrameKind, expect_frame, write_frame};
use crate::method::MethodId;

/// The class, `basic`, and the unused weight that every content header starts with.
const CLASS_AND_WEIGHT: [u8; 4] = [0, 60, 0, 0];

/// A content header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    /// The size of the body that follows.
    pub body_size: u64,
    /// The property flags and values, unchecked.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// Reads a header frame's payload. Gives `None` if it is cut short or is not of the class `basic`.
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let (size, properties) = payload.strip_prefix(&CLASS_AND_WEIGHT)?.split_first_chunk()?;
        Some(Self { body_size: u64::from_be_bytes(*size), properties })
    }

    /// Appends the header's frame.
    #[inline]
    pub fn write(&self, channel: u16, out: &mut Vec<u8>) {
        let size = self.body_size.to_be_bytes();
        write_frame(FrameKind::Header, channel, [&CLASS_AND_WEIGHT, &size, self.properties], out);
    }
}

/// Appends a body as frames of at most `max_payload` bytes. An empty body has no frame.
#[inline]
pub fn write_body(channel: u16, mut body: &[u8], max_payload: usize, out: &mut Vec<u8>) {
    while !body.is_empty() {
        let piece;
        (piece, body) = body.split_at(max_payload.clamp(1, body.len()));
        write_frame(FrameKind::Body, channel, [piece], out);
    }
}

/// Appends a content header and its body.
#[inline]
pub fn write_content(channel: u16, properties: &[u8], body: &[u8], max_payload: usize, out: &mut Vec<u8>) {
    ContentHeader { body_size: body.len() as u64, properties }.write(channel, out);
    write_body(channel, body, max_payload, out);
}

/// A publish whose method, header and one body frame lie back to back, as most do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WholePublish<'a> {
    /// The method.
    pub publish: Publish<'a>,
    /// The property flags and values, unchecked.
    pub properties: &'a [u8],
    /// The whole body.
    pub body: &'a [u8],
}

impl<'a> WholePublish<'a> {
    /// The publish at the start of `bytes` and what follows it. For anything else, sound or not, it gives `None`, and
    /// the caller goes frame by frame.
    #[inline(always)]
    pub fn split_first(bytes: &'a [u8], channel: u16, max_payload: usize) -> Option<(Self, &'a [u8])> {
        let (method, rest) = expect_frame(bytes, FrameKind::Method, channel, max_payload)?;
        let publish = Publish::parse(method.strip_prefix(&MethodId::PUBLISH.to_bytes())?)?;
        let (header, rest) = expect_frame(rest, FrameKind::Header, channel, max_payload)?;
        let ContentHeader { body_size, properties } = ContentHeader::parse(header)?;
        let (body, rest) =
            if body_size == 0 { (&[][..], rest) } else { expect_frame(rest, FrameKind::Body, channel, max_payload)? };
        (body.len() as u64 == body_size).then_some((Self { publish, properties, body }, rest))
    }

    /// If `bytes` starts with a publish that differs from this one, which is `frames`, only in the bytes of its body:
    /// that body, and what follows it.
    #[inline(always)]
    pub fn split_alike<'b>(&self, frames: &[u8], bytes: &'b [u8]) -> Option<(&'b [u8], &'b [u8])> {
        let envelope = frames.get(..frames.len().checked_sub(self.body.len() + 1)?)?;
        let (body, rest) = bytes.strip_prefix(envelope)?.split_at_checked(self.body.len())?;
        Some((body, rest.strip_prefix(&[FRAME_END])?))
    }
}
