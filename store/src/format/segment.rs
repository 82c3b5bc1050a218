//! Segment files, and the checksummed frames that they are made of.
//!
//! ```text
//! segment: magic (8) │ version (4) │ kind (4) │ number (4) │ salt (4) │ checksum (4) │ entries…
//! frame:   checksum (4) │ payload
//! ```
//!
//! A frame's checksum also covers the salt, the frame's offset and what kind of frame it is. So no frame passes in
//! another place, or in a later use of a recycled file.

use bytes::Bytes;
use warren_proto::Timestamp;
use warren_proto::record::Records;

use super::FORMAT_VERSION;
use crate::Run;
use crate::disk::File;
use crate::error::Result;

const MAGIC: &[u8; 8] = b"WarrenSg";
pub const SEGMENT_HEADER_BYTES: u32 = 28;
pub const CHECKSUM_BYTES: u32 = 4;
/// A run's frame has a checksum and a time before its records.
pub const RUN_PREFIX_BYTES: u32 = CHECKSUM_BYTES + 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SegmentKind {
    /// Part of the log. Numbers are consecutive.
    Log,
    /// The survivors of other segments.
    Archive,
    /// Messages that need not survive a restart. Never synced.
    Spill,
}

impl SegmentKind {
    pub const ALL: [Self; 3] = [Self::Log, Self::Archive, Self::Spill];

    fn extension(self) -> &'static str {
        ["log", "archive", "spill"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentId {
    pub kind: SegmentKind,
    pub number: u32,
}

impl SegmentId {
    pub fn log(number: u32) -> Self {
        Self { kind: SegmentKind::Log, number }
    }

    pub fn file_name(self) -> String {
        format!("{:010}.{}", self.number, self.kind.extension())
    }

    pub fn from_file_name(name: &str) -> Option<Self> {
        let (number, extension) = name.split_once('.')?;
        let kind = SegmentKind::ALL.into_iter().find(|kind| kind.extension() == extension)?;
        Some(Self { kind, number: number.parse().ok()? }).filter(|id| id.file_name() == name)
    }
}

/// One use of a segment file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub id: SegmentId,
    pub salt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Header,
    Run,
    Operations,
    Index,
    Directory,
}

/// Where a frame is. Its size includes its checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub offset: u32,
    pub size: u32,
}

impl Place {
    pub fn end(self) -> u32 {
        self.offset.saturating_add(self.size)
    }
}

impl Segment {
    pub fn header(self) -> Vec<u8> {
        let mut header = MAGIC.to_vec();
        header.extend([FORMAT_VERSION, self.id.kind as u32, self.id.number, self.salt].map(u32::to_le_bytes).concat());
        header.extend(crc32fast::hash(&header).to_le_bytes());
        header
    }

    /// Reads a segment's header, for its salt.
    pub fn open(id: SegmentId, file: &File) -> Result<Self> {
        let header = file.read_at(0, SEGMENT_HEADER_BYTES as usize)?;
        let word =
            |at: usize| header.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_le_bytes(*word));
        let is_whole = header.get(..24).is_some_and(|fields| crc32fast::hash(fields) == word(24));
        if is_whole && word(8) > FORMAT_VERSION {
            Err(file.newer_format(word(8)))
        } else if is_whole && header.starts_with(MAGIC) && [word(12), word(16)] == [id.kind as u32, id.number] {
            Ok(Self { id, salt: word(20) })
        } else {
            Err(file.damage(0, "the header is not this segment's").into())
        }
    }

    pub fn checksum(self, kind: FrameKind, offset: u32, payload: &[&[u8]]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.salt);
        hasher.update(&(u64::from(offset) | (kind as u64) << 32).to_le_bytes());
        payload.iter().for_each(|part| hasher.update(part));
        hasher.finalize().to_le_bytes()
    }

    /// The payload of the frame at `place`, which `bytes` starts with, if it is whole.
    pub fn verify(self, kind: FrameKind, place: Place, bytes: &[u8]) -> Option<&[u8]> {
        let (checksum, payload) = bytes.get(..place.size as usize)?.split_first_chunk()?;
        (*checksum == self.checksum(kind, place.offset, &[payload])).then_some(payload)
    }

    /// The run whose frame `bytes` starts with, if it is whole.
    pub fn verify_run(self, place: Place, count: u32, bytes: &Bytes) -> Option<Run> {
        let (at, records) = self.verify(FrameKind::Run, place, bytes)?.split_first_chunk()?;
        Some(Run { records: Records::new(bytes.slice_ref(records), count), at: Timestamp(u64::from_le_bytes(*at)) })
    }
}
