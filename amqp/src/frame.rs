//! Frames.
//!
//! ```text
//! 0      1         3              7         7 + size
//! ┌──────┬─────────┬──────────────┬─────────┬──────┐
//! │ kind │ channel │ payload size │ payload │ 0xCE │
//! └──────┴─────────┴──────────────┴─────────┴──────┘
//! ```

/// What a client sends first.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";
/// What precedes a frame's payload.
pub const FRAME_HEAD_BYTES: usize = 7;
/// What a frame adds to its payload. A negotiated `frame_max` includes it.
pub const FRAME_OVERHEAD_BYTES: usize = FRAME_HEAD_BYTES + 1;
/// The smallest `frame_max` that the protocol allows.
pub const MIN_FRAME_BYTES: usize = 4096;
/// The last byte of every frame.
pub const FRAME_END: u8 = 0xCE;
/// A whole heartbeat frame.
pub const HEARTBEAT: [u8; 8] = [FrameKind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, FRAME_END];

/// What a frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    /// A method.
    Method = 1,
    /// A message's size and properties.
    Header = 2,
    /// Part of a message's body.
    Body = 3,
    /// Nothing but a sign of life.
    Heartbeat = 8,
}

/// Why bytes are not a frame. The stream cannot be followed any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The first byte is not a [`FrameKind`].
    #[error("unknown frame type {0}")]
    UnknownKind(u8),
    /// The payload is over the caller's limit.
    #[error("frame payload of {size} bytes is larger than the limit of {limit}")]
    TooLarge {
        /// The size that the frame announces.
        size: usize,
        /// The limit.
        limit: usize,
    },
    /// The last byte is not [`FRAME_END`].
    #[error("invalid frame end marker {0}")]
    BadEnd(u8),
}

/// The start of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameHead {
    /// What it carries.
    pub kind: FrameKind,
    /// Its channel; zero for the connection itself.
    pub channel: u16,
    /// The size of its payload.
    pub size: usize,
}

impl FrameHead {
    /// Reads a head, so that a frame over `max_payload` bytes is refused before any of it is kept.
    #[inline]
    pub fn parse(bytes: &[u8; FRAME_HEAD_BYTES], max_payload: usize) -> Result<Self, FrameError> {
        let [kind, c0, c1, s0, s1, s2, s3] = *bytes;
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(FrameError::UnknownKind(other)),
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]) as usize;
        if size > max_payload {
            return Err(FrameError::TooLarge { size, limit: max_payload });
        }
        Ok(Self { kind, channel: u16::from_be_bytes([c0, c1]), size })
    }

    /// The head as it is sent.
    #[inline]
    pub fn to_bytes(self) -> [u8; FRAME_HEAD_BYTES] {
        let ([c0, c1], [s0, s1, s2, s3]) = (self.channel.to_be_bytes(), (self.size as u32).to_be_bytes());
        [self.kind as u8, c0, c1, s0, s1, s2, s3]
    }
}

/// A whole frame, borrowed from a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// What it carries.
    pub kind: FrameKind,
    /// Its channel; zero for the connection itself.
    pub channel: u16,
    /// What lies between its head and its end marker.
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `bytes` and what follows it, or `None` if more bytes are needed.
    #[inline]
    pub fn split_first(bytes: &'a [u8], max_payload: usize) -> Result<Option<(Self, &'a [u8])>, FrameError> {
        let Some((head, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let FrameHead { kind, channel, size } = FrameHead::parse(head, max_payload)?;
        match rest.split_at_checked(size) {
            Some((payload, [FRAME_END, rest @ ..])) => Ok(Some((Self { kind, channel, payload }, rest))),
            Some((_, [end, ..])) => Err(FrameError::BadEnd(*end)),
            _ => Ok(None),
        }
    }

    /// Appends the frame.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        write_frame(self.kind, self.channel, [self.payload], out);
    }
}

/// The payload of the first frame and what follows it, if that frame is whole, sound, and of this kind and channel.
#[inline(always)]
pub(crate) fn expect_frame(bytes: &[u8], kind: FrameKind, channel: u16, max_payload: usize) -> Option<(&[u8], &[u8])> {
    let (&[found, c0, c1, s0, s1, s2, s3], rest) = bytes.split_first_chunk()?;
    let size = u32::from_be_bytes([s0, s1, s2, s3]) as usize;
    if found != kind as u8 || u16::from_be_bytes([c0, c1]) != channel || size > max_payload {
        return None;
    }
    match rest.split_at_checked(size)? {
        (payload, [FRAME_END, rest @ ..]) => Some((payload, rest)),
        _ => None,
    }
}

/// Appends a frame whose payload is `parts`, one after another.
#[inline(always)]
pub(crate) fn write_frame<const N: usize>(kind: FrameKind, channel: u16, parts: [&[u8]; N], out: &mut Vec<u8>) {
    let size = parts.iter().map(|part| part.len()).sum();
    out.extend_from_slice(&FrameHead { kind, channel, size }.to_bytes());
    for part in parts {
        out.extend_from_slice(part);
    }
    out.push(FRAME_END);
}
