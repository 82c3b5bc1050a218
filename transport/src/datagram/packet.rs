//! What a datagram holds beneath its seal. Integers are little-endian.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::Mode;

/// The kinds of packet. Each has its own series of numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Piece = 1,
    Beat = 2,
    Ask = 3,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Piece, Self::Beat, Self::Ask];
}

const REPAIRED: u8 = 1;
const FIRST: u8 = 1 << 1;
const LAST: u8 = 1 << 2;

fn mode_flag(mode: Mode) -> u8 {
    if mode == Mode::Repaired { REPAIRED } else { 0 }
}

fn mode_in(flags: u8) -> Mode {
    if flags & REPAIRED == 0 { Mode::BestEffort } else { Mode::Repaired }
}

/// A unit, or part of one. Padding may follow its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Piece<'a> {
    pub mode: Mode,
    pub is_first: bool,
    pub is_last: bool,
    /// The messages in all earlier units.
    pub before: u64,
    /// Those in this unit.
    pub messages: u16,
    pub bytes: &'a [u8],
}

impl<'a> Piece<'a> {
    /// The size of all but its bytes.
    pub const HEAD_BYTES: usize = 13;

    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_u8(mode_flag(self.mode) | if self.is_first { FIRST } else { 0 } | if self.is_last { LAST } else { 0 });
        out.put_u64_le(self.before);
        out.put_u16_le(self.messages);
        out.put_u16_le(self.bytes.len() as u16);
        out.put_slice(self.bytes);
    }

    pub fn read(packet: &'a [u8]) -> Option<Self> {
        let (mut head, rest) = packet.split_at_checked(Self::HEAD_BYTES)?;
        let (flags, before, messages) = (head.get_u8(), head.get_u64_le(), head.get_u16_le());
        let bytes = rest.get(..head.get_u16_le().into())?;
        let (is_first, is_last) = (flags & FIRST != 0, flags & LAST != 0);
        Some(Self { mode: mode_in(flags), is_first, is_last, before, messages, bytes })
    }
}

/// How far a sender has come. Without it, nobody could tell that the last pieces were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Beat {
    pub mode: Mode,
    /// The number of the next piece that it will send.
    pub next: u64,
    /// The messages in the units that end before that.
    pub messages: u64,
    /// The first piece that it could send again.
    pub oldest: u64,
}

impl Beat {
    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_u8(mode_flag(self.mode));
        [self.next, self.messages, self.oldest].into_iter().for_each(|field| out.put_u64_le(field));
    }

    pub fn read(mut packet: &[u8]) -> Option<Self> {
        let mode = mode_in(packet.try_get_u8().ok()?);
        let mut field = || packet.try_get_u64_le().ok();
        Some(Self { mode, next: field()?, messages: field()?, oldest: field()? })
    }
}

/// A receiver's wish for pieces to be sent again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Ask {
    /// The stream, among those of the node that is asked.
    pub serial: u64,
    pub missing: Vec<Range<u64>>,
}

impl Ask {
    /// The most ranges in one, which then fits the smallest MTU.
    pub const MAX_RANGES: usize = 40;

    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.serial);
        for range in &self.missing {
            out.put_u64_le(range.start);
            out.put_u16_le((range.end - range.start) as u16);
        }
    }

    pub fn read(mut packet: &[u8]) -> Option<Self> {
        let serial = packet.try_get_u64_le().ok()?;
        let range = |mut fields: &[u8]| {
            let start = fields.get_u64_le();
            start..start.saturating_add(fields.get_u16_le().into())
        };
        Some(Self { serial, missing: packet.chunks_exact(10).take(Self::MAX_RANGES).map(range).collect() })
    }
}
