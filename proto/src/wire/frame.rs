use bytes::Bytes;
use foldhash::HashMap;

use super::recall::{Payloads, Piece, Recall};

/// A smaller buffer is known again only as a whole, and within its frame. To look it up costs more than to send it.
const MIN_RECALLED_BYTES: usize = 128;

/// How much of one frame's buffers its receiver puts together from pieces. Further ones are sent whole.
const MAX_JOINED_BYTES: usize = 8 * 1024 * 1024;

/// A frame is not what an [`Encoder`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed frame: {0}")]
pub struct Malformed(pub &'static str);

/// The sizes of a frame's two parts, which come before them. Both are zero in a keep-alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameSize {
    /// The size of its buffers.
    pub payload_bytes: u64,
    /// The size of its other fields.
    pub head_bytes: u64,
    /// How many of the latest payloads, its own among them, later frames may mention.
    pub kept_payloads: u16,
}

impl FrameSize {
    /// Its own size on a link.
    pub const BYTES: usize = 16;

    /// As it is on a link: little-endian, in eight, six and two bytes.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let rest = self.head_bytes | u64::from(self.kept_payloads) << 48;
        (u128::from(self.payload_bytes) | u128::from(rest) << 64).to_le_bytes()
    }

    /// From how it is on a link.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let all = u128::from_le_bytes(bytes);
        Self { payload_bytes: all as u64, head_bytes: (all << 16 >> 80) as u64, kept_payloads: (all >> 112) as u16 }
    }

    /// The size of what follows it, or `None` if no buffer could hold that.
    pub fn total(self) -> Option<usize> {
        self.payload_bytes.checked_add(self.head_bytes)?.try_into().ok()
    }
}

/// Gathers values into one frame after another.
#[derive(Debug, Default)]
pub struct Encoder {
    head: Vec<u8>,
    buffers: Vec<Bytes>,
    payload_bytes: u64,
    /// The offset of each buffer, by its address and size. `buffers` keeps those addresses from being reused.
    offsets: HashMap<(usize, usize), u64>,
    recall: Recall,
    pieces: Vec<Piece>,
    joined_bytes: usize,
    /// What [`Encoder::expect_echo`] and [`Encoder::forget`] have asked for in this frame.
    keep: Option<u16>,
}

impl Encoder {
    /// The size of the frame so far.
    pub fn size(&self) -> FrameSize {
        FrameSize { payload_bytes: self.payload_bytes, head_bytes: self.head.len() as u64, kept_payloads: 0 }
    }

    /// Says that what is encoded next may be mentioned again within this many frames.
    #[inline]
    pub fn expect_echo(&mut self, frames: u16) {
        self.keep = self.keep.max((frames > 0).then_some(frames));
    }

    /// Lets go of every payload at the end of this frame, at both ends.
    pub fn forget(&mut self) {
        self.keep = Some(0);
    }

    /// Notes that the link has had time to spare, so that it may as well look for repeats.
    pub fn note_idle(&mut self) {
        self.recall.encourage();
    }

    /// Ends the frame, and gives what goes before it.
    pub fn finish(&mut self) -> FrameSize {
        FrameSize { kept_payloads: self.recall.finish(self.payload_bytes, self.keep.take()), ..self.size() }
    }

    /// The frame's payload, in order.
    pub fn payload(&self) -> &[Bytes] {
        &self.buffers
    }

    /// The frame's head.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// Starts the next frame, after [`Encoder::finish`].
    pub fn clear(&mut self) {
        self.head.clear();
        self.buffers.clear();
        self.offsets.clear();
        (self.payload_bytes, self.joined_bytes) = (0, 0);
    }

    #[inline]
    pub(super) fn integer(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.head.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.head.push(value as u8);
    }

    /// A buffer is the number of its pieces, and then how far back, where and how large each is.
    pub(super) fn buffer(&mut self, buffer: &Bytes) {
        let Self { buffers, payload_bytes, offsets, recall, .. } = self;
        let (mut pieces, size, before) = (std::mem::take(&mut self.pieces), buffer.len(), *payload_bytes);
        let mut append = |bytes: &Bytes| {
            buffers.push(bytes.clone());
            *payload_bytes += bytes.len() as u64;
            *payload_bytes - bytes.len() as u64
        };
        if size >= MIN_RECALLED_BYTES && self.keep.is_some() && recall.is_on() {
            recall.locate(buffer, &mut pieces, &mut append);
            self.joined_bytes += if pieces.len() > 1 { size } else { 0 };
        }
        if pieces.is_empty() || (pieces.len() > 1 && self.joined_bytes > MAX_JOINED_BYTES) {
            let offset = *offsets.entry((buffer.as_ptr().addr(), size)).or_insert_with(|| append(buffer));
            if offset < before && size >= MIN_RECALLED_BYTES {
                recall.encourage();
            }
            pieces.clear();
            pieces.push(Piece { frames_back: 0, offset, size: size as u64 });
        }
        self.integer(pieces.len() as u64);
        for Piece { frames_back, offset, size } in pieces.drain(..) {
            [frames_back, offset, size].into_iter().for_each(|field| self.integer(field));
        }
        self.pieces = pieces;
    }
}

/// Reads values out of one frame. Their buffers are slices of its payload.
pub struct Decoder<'a> {
    payload: &'a Bytes,
    head: &'a [u8],
    earlier: Option<&'a Payloads>,
    freeze: &'a dyn Fn(Vec<u8>) -> Bytes,
    joined_bytes: usize,
}

impl<'a> Decoder<'a> {
    /// Starts at the first value of a frame that stands alone.
    pub fn new(payload: &'a Bytes, head: &'a [u8]) -> Self {
        Self { payload, head, earlier: None, freeze: &Bytes::from, joined_bytes: 0 }
    }

    /// Lets the frame mention `earlier` payloads. A buffer that is put together from pieces goes through `freeze`.
    pub fn after(self, earlier: &'a Payloads, freeze: &'a dyn Fn(Vec<u8>) -> Bytes) -> Self {
        Self { earlier: Some(earlier), freeze, ..self }
    }

    /// How much of the head has not been read. Every value takes at least a byte of it.
    pub fn remaining_bytes(&self) -> usize {
        self.head.len()
    }

    #[inline]
    pub(super) fn integer(&mut self) -> Result<u64, Malformed> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let &byte = self.head.split_off_first().ok_or(Malformed("it ends inside a value"))?;
            let bits = u64::from(byte & 0x7f);
            if bits << shift >> shift != bits {
                break;
            }
            value |= bits << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("an integer is too large"))
    }

    pub(super) fn buffer(&mut self) -> Result<Bytes, Malformed> {
        let pieces = self.integer()?;
        if pieces == 1 {
            return self.piece();
        }
        let mut joined = Vec::new();
        for _ in 0..pieces {
            let piece = self.piece()?;
            self.joined_bytes += piece.len();
            if self.joined_bytes > MAX_JOINED_BYTES {
                return Err(Malformed("too much of it comes in pieces"));
            }
            joined.extend_from_slice(&piece);
        }
        Ok((self.freeze)(joined))
    }

    fn piece(&mut self) -> Result<Bytes, Malformed> {
        let (frames_back, offset, size) = (self.integer()?, self.integer()?, self.integer()?);
        let payload =
            if frames_back == 0 { Some(self.payload) } else { self.earlier.and_then(|all| all.get(frames_back)) };
        let payload = payload.ok_or(Malformed("a buffer lies in a payload that was not kept"))?;
        let end = offset.checked_add(size).filter(|&end| end <= payload.len() as u64);
        Ok(payload.slice(offset as usize..end.ok_or(Malformed("a buffer lies outside the payload"))? as usize))
    }
}
