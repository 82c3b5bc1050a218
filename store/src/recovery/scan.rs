//! Reads a segment entry by entry, trusting nothing.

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
    Commit(Vec<Operation<'static>>),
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
        let bytes = self.file.read_at(data.offset.into(), (header.end() - data.offset) as usize)?;
        let verify = |kind, place: Place| {
            self.segment.verify(kind, place, bytes.get(place.offset.checked_sub(data.offset)? as usize..)?)
        };
        let body = verify(header.closing_kind(), header.closing()).and_then(|closing| match header.kind {
            EntryKind::Seal => Listing::decode_all(closing).map(Body::Seal),
            _ => Operation::decode_all(closing).map(Body::Commit),
        });
        Ok(body.map(|body| {
            let is_bad = |kind| move |place: &Place| verify(kind, *place).is_none();
            let bad = match &body {
                Body::Commit(operations) => run_places(&header, operations).find(is_bad(FrameKind::Run)),
                Body::Seal(listings) => listings.iter().map(|listing| listing.index).find(is_bad(FrameKind::Index)),
            };
            Found { header, body, bad_frame: bad.map(|place| place.offset) }
        }))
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

/// Where the runs that a commit appends are.
pub fn run_places(header: &EntryHeader, operations: &[Operation]) -> impl Iterator<Item = Place> {
    let mut last = Place { offset: header.data().offset, size: 0 };
    operations.iter().filter_map(move |operation| {
        let Operation::Append { size, .. } = *operation else { return None };
        last = Place { offset: last.end(), size };
        Some(last)
    })
}
