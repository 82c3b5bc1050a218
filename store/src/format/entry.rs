//! An entry is the unit that survives a crash whole or not at all.
//!
//! ```text
//! entry:  header frame │ data frames… │ closing frame
//! header: salt (4) │ kind (4) │ synced (4) │ data size (4) │ closing size (4) │ term (8) │ index (8)
//! ```

use bytes::Bytes;

use super::segment::{CHECKSUM_BYTES, FrameKind, Place, RUN_PREFIX_BYTES, SEGMENT_HEADER_BYTES, Segment};
use crate::Run;

pub const ENTRY_HEADER_BYTES: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// Runs, then the operations of one commit.
    Commit,
    /// The footer, which ends a segment: indexes, then their directory.
    Seal,
    /// A header alone, which vouches for what is before it. The next entry overwrites it.
    Synced,
    /// Like a commit, but part of a replicated log, so it may yet be truncated.
    Replicated,
}

/// An entry's place in the partition's history. The term is zero unless the partition is replicated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The term of the leader that made the entry.
    pub term: u64,
    /// Counts from 1.
    pub index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryHeader {
    pub offset: u32,
    pub kind: EntryKind,
    /// The segment was synced up to this offset when the entry was written. That tells damage from a torn tail.
    pub synced: u32,
    pub data_size: u32,
    pub closing_size: u32,
    pub position: Position,
}

impl EntryHeader {
    pub fn encode(&self, segment: Segment) -> Vec<u8> {
        let words = [0, segment.salt, self.kind as u32, self.synced, self.data_size, self.closing_size];
        let mut frame = Vec::with_capacity(ENTRY_HEADER_BYTES as usize);
        frame.extend(words.map(u32::to_le_bytes).as_flattened());
        frame.extend([self.position.term, self.position.index].map(u64::to_le_bytes).as_flattened());
        let checksum = segment.checksum(FrameKind::Header, self.offset, &[&frame[4..]]);
        frame[..4].copy_from_slice(&checksum);
        frame
    }

    /// The header that `bytes`, read at `offset`, starts with.
    pub fn decode(segment: Segment, offset: u32, bytes: &[u8]) -> Option<Self> {
        // The salt rules out nearly every offset at once, which makes searching for a header quick.
        Self::salt_in(bytes).filter(|salt| *salt == segment.salt)?;
        let fields = segment.verify(FrameKind::Header, Place { offset, size: ENTRY_HEADER_BYTES }, bytes)?;
        let word = |at: usize| Some(u32::from_le_bytes(*fields.get(at..)?.first_chunk()?));
        let long = |at: usize| Some(u64::from_le_bytes(*fields.get(at..)?.first_chunk()?));
        Some(Self {
            offset,
            kind: *[EntryKind::Commit, EntryKind::Seal, EntryKind::Synced, EntryKind::Replicated]
                .get(word(4)? as usize)?,
            synced: word(8)?,
            data_size: word(12)?,
            closing_size: word(16)?,
            position: Position { term: long(20)?, index: long(28)? },
        })
    }

    /// Each header repeats its segment's salt.
    pub fn salt_in(bytes: &[u8]) -> Option<u32> {
        Some(u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?))
    }

    pub fn data(&self) -> Place {
        Place { offset: self.offset.saturating_add(ENTRY_HEADER_BYTES), size: self.data_size }
    }

    pub fn closing(&self) -> Place {
        Place { offset: self.data().end(), size: self.closing_size }
    }

    pub fn closing_kind(&self) -> FrameKind {
        if self.kind == EntryKind::Seal { FrameKind::Directory } else { FrameKind::Operations }
    }

    pub fn end(&self) -> u32 {
        self.closing().end()
    }
}

/// A data frame, still without its checksum.
#[derive(Debug)]
pub enum Data {
    Run(Run),
    Index(Bytes),
}

/// An entry that is laid out and ready to be written.
#[derive(Debug)]
pub struct Entry {
    /// The writer fills in `synced`.
    pub header: EntryHeader,
    pub data: Vec<Data>,
    pub closing: Vec<u8>,
}

/// Lays out a segment's entries, so that a frame's place is known before it is written.
#[derive(Debug)]
pub struct Layout {
    pub segment: Segment,
    /// Where the entry that is being gathered starts.
    offset: u32,
    data: Vec<Data>,
    data_size: u32,
    /// The payload of its closing frame.
    pub closing: Vec<u8>,
}

impl Layout {
    pub fn new(segment: Segment) -> Self {
        Self::resume(segment, SEGMENT_HEADER_BYTES)
    }

    pub fn resume(segment: Segment, offset: u32) -> Self {
        Self { segment, offset, data: Vec::new(), data_size: 0, closing: Vec::new() }
    }

    /// The size of the finished entries, with the segment's header.
    pub fn size(&self) -> u64 {
        self.offset.into()
    }

    /// The size of what has been gathered since the last entry.
    pub fn gathered_bytes(&self) -> u64 {
        u64::from(self.data_size) + self.closing.len() as u64
    }

    pub fn push(&mut self, data: Data) -> Place {
        let size = match &data {
            Data::Run(run) => RUN_PREFIX_BYTES + run.records.size() as u32,
            Data::Index(index) => CHECKSUM_BYTES + index.len() as u32,
        };
        let place = Place { offset: self.offset + ENTRY_HEADER_BYTES + self.data_size, size };
        self.data_size += size;
        self.data.push(data);
        place
    }

    pub fn finish(&mut self, kind: EntryKind, position: Position) -> Entry {
        let (data, closing) = (std::mem::take(&mut self.data), std::mem::take(&mut self.closing));
        let (data_size, closing_size) = (std::mem::take(&mut self.data_size), CHECKSUM_BYTES + closing.len() as u32);
        let header = EntryHeader { offset: self.offset, kind, synced: 0, data_size, closing_size, position };
        self.offset = header.end();
        Entry { header, data, closing }
    }
}
