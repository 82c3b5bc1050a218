//! The one encoding of a message, shared by every link and the disk.
//!
//! ```text
//! 0      4           8       9          10             12
//! ┌──────┬───────────┬───────┬──────────┬──────────────┬───────┬───────────────┬─────────┬────────────┬──────┐
//! │ size │ body size │ flags │ priority │ address size │ [ttl] │ [hidden keys] │ address │ properties │ body │
//! └──────┴───────────┴───────┴──────────┴──────────────┴───────┴───────────────┴─────────┴────────────┴──────┘
//! ```
//!
//! Integers are little-endian, and `size` covers the whole record. The address is the exchange and then the routing
//! key, each behind a length byte, just as `basic.publish` and `basic.deliver` spell them. The properties are a content
//! header from its property flags on. `ttl` is a `u64` of milliseconds. Hidden keys (from a `BCC` header) are a `u32`
//! size, then keys that each have a length byte.

use std::ops::BitOr;

use bytes::Bytes;

use crate::table::split_short;

/// The fixed fields at the start of every record.
pub const HEADER_BYTES: usize = 12;

/// Bits of the flags byte that say which optional fields follow.
const HAS_TTL: u8 = 1 << 7;
const HAS_HIDDEN_KEYS: u8 = 1 << 6;

/// What other stages must know of a message without reading its properties.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    /// No flag.
    pub const NONE: Self = Self(0);
    /// A durable queue must log it.
    pub const PERSISTENT: Self = Self(1);
    /// The publisher wants it back if it reaches no queue.
    pub const MANDATORY: Self = Self(1 << 1);
    /// Its headers hold `CC` or `BCC`, so the router must read them.
    pub const COPIES: Self = Self(1 << 2);
    /// Its `x-death` header is the broker's own, not a publisher's.
    pub const DEAD_LETTERED: Self = Self(1 << 3);
    /// Its publisher awaits no confirm or commit. Only then, and unless it is persistent, may it travel as a datagram.
    pub const UNCONFIRMED: Self = Self(1 << 4);

    /// Whether all of `other` is set.
    #[inline]
    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// These flags if `condition` holds, and otherwise none.
    #[inline]
    pub const fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    /// These flags, less `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Flags {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// One message, borrowed from a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    /// See [`Flags`].
    pub flags: Flags,
    /// The `priority` property, or zero.
    pub priority: u8,
    /// The `expiration` property.
    pub ttl_ms: Option<u64>,
    /// Routing keys that consumers never see, each behind a length byte.
    pub hidden_keys: &'a [u8],
    /// The exchange and the routing key, each behind a length byte.
    pub address: &'a [u8],
    /// The property flags and values, as the publisher wrote them.
    pub properties: &'a [u8],
    /// The payload.
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record at the start of `bytes` and what follows it, or `None` if no whole record is there.
    #[inline]
    pub fn split_first(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let header: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let [s0, s1, s2, s3, b0, b1, b2, b3, flags, priority, a0, a1] = *header;
        let (record, after) = bytes.split_at_checked(u32::from_le_bytes([s0, s1, s2, s3]) as usize)?;
        let mut rest = record.get(HEADER_BYTES..)?;
        let (mut ttl_ms, mut hidden_keys) = (None, &[][..]);
        if flags & HAS_TTL != 0 {
            let (ttl, tail) = rest.split_first_chunk()?;
            (ttl_ms, rest) = (Some(u64::from_le_bytes(*ttl)), tail);
        }
        if flags & HAS_HIDDEN_KEYS != 0 {
            let (size, tail) = rest.split_first_chunk()?;
            (hidden_keys, rest) = tail.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        }
        let (address, rest) = rest.split_at_checked(u16::from_le_bytes([a0, a1]).into())?;
        let (properties, body) = rest.split_at(rest.len().checked_sub(u32::from_le_bytes([b0, b1, b2, b3]) as usize)?);
        let flags = Flags(flags & !(HAS_TTL | HAS_HIDDEN_KEYS));
        Some((Self { flags, priority, ttl_ms, hidden_keys, address, properties, body }, after))
    }

    /// The exchange that it was published to, and its routing key.
    #[inline]
    pub fn exchange_and_key(&self) -> (&'a [u8], &'a [u8]) {
        let mut parts = short_strings(self.address);
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    }

    /// The size of everything before the body.
    #[inline]
    pub fn head_size(&self) -> usize {
        let ttl = if self.ttl_ms.is_some() { 8 } else { 0 };
        let hidden = if self.hidden_keys.is_empty() { 0 } else { 4 + self.hidden_keys.len() };
        HEADER_BYTES + ttl + hidden + self.address.len() + self.properties.len()
    }

    /// Appends the whole record.
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_head(self.body.len(), out);
        out.extend_from_slice(self.body);
    }

    /// Appends everything before the body; the caller appends `body_size` bytes. A record must be under 4 GiB.
    #[inline(always)]
    pub fn write_head(&self, body_size: usize, out: &mut Vec<u8>) {
        let ttl = if self.ttl_ms.is_some() { HAS_TTL } else { 0 };
        let hidden = if self.hidden_keys.is_empty() { 0 } else { HAS_HIDDEN_KEYS };
        let [s0, s1, s2, s3] = ((self.head_size() + body_size) as u32).to_le_bytes();
        let [b0, b1, b2, b3] = (body_size as u32).to_le_bytes();
        let [a0, a1] = (self.address.len() as u16).to_le_bytes();
        out.extend_from_slice(&[s0, s1, s2, s3, b0, b1, b2, b3, self.flags.0 | ttl | hidden, self.priority, a0, a1]);
        if let Some(ttl_ms) = self.ttl_ms {
            out.extend_from_slice(&ttl_ms.to_le_bytes());
        }
        if !self.hidden_keys.is_empty() {
            out.extend_from_slice(&(self.hidden_keys.len() as u32).to_le_bytes());
            out.extend_from_slice(self.hidden_keys);
        }
        out.extend_from_slice(self.address);
        out.extend_from_slice(self.properties);
    }
}

/// The strings in `bytes`, each behind a length byte.
#[inline]
pub fn short_strings(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let text;
        (text, bytes) = split_short(bytes)?;
        Some(text)
    })
}

/// Whole records, back to back, in a shared buffer. Cloning and splitting copy no message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    bytes: Bytes,
    count: u32,
}

impl Records {
    /// Takes the caller's word that `bytes` holds exactly `count` records. If not, iterating ends early.
    #[inline]
    pub fn new(bytes: Bytes, count: u32) -> Self {
        Self { bytes, count }
    }

    /// Counts the records in `bytes`, or gives `None` if it holds anything else.
    pub fn parse(bytes: Bytes) -> Option<Self> {
        let (mut rest, mut count) = (&bytes[..], 0u32);
        while !rest.is_empty() {
            rest = Record::split_first(rest)?.1;
            count = count.checked_add(1)?;
        }
        Some(Self { bytes, count })
    }

    /// How many records there are.
    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The encoded records.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The size of the encoded records. Windows and credit are counted in this.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The first record.
    #[inline]
    pub fn first(&self) -> Option<Record<'_>> {
        self.iter().next()
    }

    /// Each record in turn.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let record;
            (record, rest) = Record::split_first(rest)?;
            Some(record)
        })
    }

    /// Splits off the first `count` records, or all if there are fewer.
    pub fn take(&mut self, count: u32) -> Self {
        self.take_within(count, usize::MAX)
    }

    /// Splits off at most `count` records, and stops early after the one that brings their size to `size`.
    pub fn take_within(&mut self, count: u32, size: usize) -> Self {
        if count >= self.count && size >= self.bytes.len() {
            return std::mem::take(self);
        }
        let (mut taken, mut end) = (0, 0);
        while taken < count.min(self.count) && end < size {
            let Some(&record_size) = self.bytes.get(end..).and_then(<[u8]>::first_chunk) else { break };
            end += u32::from_le_bytes(record_size) as usize;
            taken += 1;
        }
        self.count -= taken;
        Self { bytes: self.bytes.split_to(end.min(self.bytes.len())), count: taken }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn records_read_back_as_written_and_split_anywhere(
            parts in vec((0..16u8, any::<u8>(), any::<Option<u64>>(), vec(vec(any::<u8>(), 0..9), 4)), 0..8),
            count in 0..9u32,
        ) {
            let written: Vec<_> = parts.iter().map(|(flags, priority, ttl_ms, fields)| Record {
                flags: Flags(*flags),
                priority: *priority,
                ttl_ms: *ttl_ms,
                hidden_keys: &fields[0],
                address: &fields[1],
                properties: &fields[2],
                body: &fields[3],
            }).collect();
            let mut bytes = Vec::new();
            written.iter().for_each(|record| record.write(&mut bytes));
            let mut rest = Records::parse(bytes.into()).unwrap();
            let taken = rest.take(count);
            prop_assert_eq!(taken.count(), count.min(written.len() as u32));
            prop_assert_eq!(rest.count() as usize, rest.iter().count());
            prop_assert_eq!(taken.iter().chain(rest.iter()).collect::<Vec<_>>(), written);
        }
    }

    #[test]
    fn a_size_limit_lets_through_the_record_that_reaches_it() {
        let mut bytes = Vec::new();
        (0..3).for_each(|_| Record { body: b"12345678", ..Record::default() }.write(&mut bytes));
        let records = Records::parse(bytes.into()).unwrap();
        let taken = [0, 1, 20, 21, 60].map(|size| records.clone().take_within(9, size).count());
        assert_eq!(taken, [0, 1, 1, 2, 3]);
    }

    #[test]
    fn a_cut_record_does_not_parse() {
        let mut bytes = Vec::new();
        Record { body: b"body", ttl_ms: Some(5), ..Record::default() }.write(&mut bytes);
        assert!((1..bytes.len()).all(|size| Records::parse(Bytes::copy_from_slice(&bytes[..size])).is_none()));
    }
}
