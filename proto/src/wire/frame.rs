use bytes::Bytes;
use foldhash::HashMap;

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
}

impl FrameSize {
    /// Its own size on a link.
    pub const BYTES: usize = 16;

    /// As it is on a link.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        (u128::from(self.payload_bytes) | u128::from(self.head_bytes) << 64).to_le_bytes()
    }

    /// From how it is on a link.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Self { payload_bytes: both as u64, head_bytes: (both >> 64) as u64 }
    }

    /// The size of what follows it, or `None` if no buffer could hold that.
    pub fn total(self) -> Option<usize> {
        self.payload_bytes.checked_add(self.head_bytes)?.try_into().ok()
    }
}

/// Gathers values into one frame.
#[derive(Debug, Default)]
pub struct Encoder {
    head: Vec<u8>,
    buffers: Vec<Bytes>,
    payload_bytes: u64,
    /// The offset of each buffer, by its address and size. `buffers` keeps those addresses from being reused.
    offsets: HashMap<(usize, usize), u64>,
}

impl Encoder {
    /// The size of the frame so far.
    pub fn size(&self) -> FrameSize {
        FrameSize { payload_bytes: self.payload_bytes, head_bytes: self.head.len() as u64 }
    }

    /// The frame's payload, in order.
    pub fn payload(&self) -> &[Bytes] {
        &self.buffers
    }

    /// The frame's head.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// Starts the next frame.
    pub fn clear(&mut self) {
        self.head.clear();
        self.buffers.clear();
        self.offsets.clear();
        self.payload_bytes = 0;
    }

    #[inline]
    pub(super) fn integer(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.head.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.head.push(value as u8);
    }

    pub(super) fn buffer(&mut self, buffer: &Bytes) {
        let offset = *self.offsets.entry((buffer.as_ptr().addr(), buffer.len())).or_insert_with(|| {
            self.buffers.push(buffer.clone());
            self.payload_bytes += buffer.len() as u64;
            self.payload_bytes - buffer.len() as u64
        });
        self.integer(offset);
        self.integer(buffer.len() as u64);
    }
}

/// Reads values out of one frame. Their buffers are slices of its payload.
#[derive(Debug)]
pub struct Decoder<'a> {
    payload: &'a Bytes,
    head: &'a [u8],
}

impl<'a> Decoder<'a> {
    /// Starts at the frame's first value.
    pub fn new(payload: &'a Bytes, head: &'a [u8]) -> Self {
        Self { payload, head }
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
        let (offset, size) = (self.integer()?, self.integer()?);
        let end = offset.checked_add(size).filter(|&end| end <= self.payload.len() as u64);
        Ok(self.payload.slice(offset as usize..end.ok_or(Malformed("a buffer lies outside the payload"))? as usize))
    }
}
