//! Reads a segment entry by entry, trusting nothing.

use bytes::Bytes;

use crate::Change;
use crate::disk::File;
use crate::error::Result;
use crate::format::entry::{ENTRY_HEADER_BYTES, EntryHeader, EntryKind};
use crate::format::index::Listing;
use crate::format::operation::Operation;
use crate::format::segment::{FrameKind, Place, SEGMENT_HEADER_BYTES, Segment};

/// The size of each read in a search for a header.
const SEARCH_BYTES: u32 = 1024 * 1024;

pub struct Scan {
    pub segment: Segment,
    pub file: File,
}

/// An entry whose header and closing frame are whole.
pub struct Found {
    pub header: EntryHeader,
    pub body: Body,
    /// The first of its data frames that is not whole.
    pub bad_frame: Option<u32>,
}

pub enum Body {
    /// The change lacks any run that is not whole.
    Commit(Vec<Operation<'static>>, Change),
    Seal(Vec<Listing>),
}

impl Scan {
    pub fn header(&self, offset: u32) -> Result<Option<EntryHeader>> {
        Ok(EntryHeader::decode(self.segment, offset, &self.file.read_at(offset.into(), ENTRY_HEADER_BYTES as usize)?))
    }

    pub fn entry(&self, offset: u32) -> Result<Option<Found>> {
        let Some(header) = self.header(offset)?.filter(|header| header.kind != EntryKind::Synced) else {
            return Ok(None);
        };
        let data = header.data();
        let bytes = Bytes::from(self.file.read_at(data.offset.into(), (header.end() - data.offset) as usize)?);
        let from = |place: Place| bytes.slice(bytes.len().min(place.offset.saturating_sub(data.offset) as usize)..);
        let (closing, mut bad_frame) = (from(header.closing()), None);
        let Some(payload) = self.segment.verify(header.closing_kind(), header.closing(), &closing) else {
            return Ok(None);
        };
        let body = if header.kind == EntryKind::Seal {
            Listing::decode_all(payload).map(|listings| {
                let is_bad = |place: &Place| self.segment.verify(FrameKind::Index, *place, &from(*place)).is_none();
                bad_frame = listings.iter().map(|listing| listing.index).find(is_bad).map(|place| place.offset);
                Body::Seal(listings)
            })
        } else {
            Operation::decode_all(payload).map(|operations| {
                let mut change = Change { operations: closing.slice_ref(payload), runs: Vec::new() };
                for (place, count) in run_places(&header, &operations) {
                    match self.segment.verify_run(place, count, &from(place)) {
                        Some(run) => change.runs.push(run),
                        None => _ = bad_frame.get_or_insert(place.offset),
                    }
                }
                Body::Commit(operations, change)
            })
        };
        Ok(body.map(|body| Found { header, body, bad_frame }))
    }

    /// The first header after `offset` that is `wanted`, wherever it is.
    pub fn search(&self, mut offset: u32, wanted: impl Fn(&EntryHeader) -> bool) -> Result<Option<EntryHeader>> {
        offset += 1;
        loop {
            let bytes = self.file.read_at(offset.into(), (SEARCH_BYTES + ENTRY_HEADER_BYTES) as usize)?;
            let windows = bytes.windows(ENTRY_HEADER_BYTES as usize).zip(offset..);
            let found = windows.filter_map(|(bytes, at)| EntryHeader::decode(self.segment, at, bytes)).find(&wanted);
            if found.is_some() || bytes.len() <= SEARCH_BYTES as usize {
                return Ok(found);
            }
            offset += SEARCH_BYTES;
        }
    }

    /// The segment's footer, found by following the entries' headers.
    pub fn footer(&self) -> Result<Option<Found>> {
        let mut offset = SEGMENT_HEADER_BYTES;
        while let Some(header) = self.header(offset)?.filter(|header| header.kind == EntryKind::Commit) {
            offset = header.end();
        }
        self.entry(offset)
    }
}

/// Where the runs that a commit appends are, and how many messages each has.
pub fn run_places(header: &EntryHeader, operations: &[Operation]) -> impl Iterator<Item = (Place, u32)> {
    let mut last = Place { offset: header.data().offset, size: 0 };
    operations.iter().filter_map(move |operation| {
        let Operation::Append { size, count, .. } = *operation else { return None };
        last = Place { offset: last.end(), size };
        Some((last, count))
    })
}
