//! Reads a segment entry by entry, trusting nothing.

use std::cell::RefCell;
use std::collections::BTreeSet;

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

/// The least that a bad sector makes unreadable: a page of the kernel's cache.
pub const PAGE_BYTES: u64 = 4096;

pub struct Scan {
    pub segment: Segment,
    pub file: File,
    /// If it steps over what the disk cannot read: the pages that it has taken as zeros.
    holes: Option<RefCell<BTreeSet<u64>>>,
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
    pub fn new(segment: Segment, file: File) -> Self {
        Self { segment, file, holes: None }
    }

    /// Has it step over what the disk cannot read.
    pub fn salvaging(self) -> Self {
        Self { holes: Some(RefCell::default()), ..self }
    }

    /// Where it has done so.
    pub fn holes(&self) -> Vec<u64> {
        self.holes.iter().flat_map(|holes| holes.borrow().clone()).collect()
    }

    fn read(&self, offset: u32, size: u32) -> Result<Vec<u8>> {
        let (mut at, mut bytes) = (u64::from(offset), Vec::new());
        let holes = match (self.file.read_at(at, size as usize), &self.holes) {
            (Err(error), Some(holes)) if error.is_unreadable() => holes,
            (read, _) => return read,
        };
        let end = self.file.size()?.min(at + u64::from(size));
        while at < end {
            let (page, size) = (at - at % PAGE_BYTES, (PAGE_BYTES - at % PAGE_BYTES).min(end - at));
            match self.file.read_at(at, size as usize) {
                Err(error) if error.is_unreadable() => _ = holes.borrow_mut().insert(page),
                read => bytes.extend(read?),
            }
            at += size;
            bytes.resize((at - u64::from(offset)) as usize, 0);
        }
        Ok(bytes)
    }

    pub fn header(&self, offset: u32) -> Result<Option<EntryHeader>> {
        Ok(EntryHeader::decode(self.segment, offset, &self.read(offset, ENTRY_HEADER_BYTES)?))
    }

    pub fn entry(&self, offset: u32) -> Result<Option<Found>> {
        let Some(header) = self.header(offset)?.filter(|header| header.kind != EntryKind::Synced) else {
            return Ok(None);
        };
        let data = header.data();
        let bytes = Bytes::from(self.read(data.offset, header.end() - data.offset)?);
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
    pub fn search(&self, offset: u32, wanted: impl Fn(&EntryHeader) -> bool) -> Result<Option<EntryHeader>> {
        self.find(offset + 1, |at, bytes| EntryHeader::decode(self.segment, at, bytes).filter(&wanted))
    }

    /// For a segment that has lost its own header: the salt of the first entry's header that is whole and `wanted`.
    pub fn find_salt(&self, wanted: impl Fn(&EntryHeader) -> bool) -> Result<Option<u32>> {
        self.find(SEGMENT_HEADER_BYTES, |at, bytes| {
            let salt = EntryHeader::salt_in(bytes)?;
            EntryHeader::decode(Segment { salt, ..self.segment }, at, bytes).filter(&wanted).map(|_| salt)
        })
    }

    /// Shows `look` a header's worth of bytes at each offset, until it finds something.
    fn find<T>(&self, mut offset: u32, look: impl Fn(u32, &[u8]) -> Option<T>) -> Result<Option<T>> {
        loop {
            let bytes = self.read(offset, SEARCH_BYTES + ENTRY_HEADER_BYTES)?;
            let found =
                bytes.windows(ENTRY_HEADER_BYTES as usize).zip(offset..).find_map(|(bytes, at)| look(at, bytes));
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
