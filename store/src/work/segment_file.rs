use crate::disk::{Access, File, Folder};
use crate::error::Result;
use crate::format::entry::{Data, Entry, EntryHeader, EntryKind, Position};
use crate::format::segment::{FrameKind, SEGMENT_HEADER_BYTES, Segment, SegmentId, SegmentKind};

/// Frames are gathered up to this size for one write. A larger one is written from where it is.
const GATHER_BYTES: usize = 256 * 1024;

/// A log segment has this name until its header is synced.
const UNFINISHED_FILE: &str = "unfinished";

/// Runs a write, and may run it again if it fails.
pub type Attempt<'a> = &'a mut dyn FnMut(&dyn Fn() -> Result<()>) -> Result<()>;

/// A segment that is being written.
pub struct SegmentFile {
    segment: Segment,
    file: File,
    gathered: Vec<u8>,
    /// Where `gathered` goes.
    offset: u32,
    synced: u32,
    /// The file is at least this large.
    file_bytes: u64,
}

impl SegmentFile {
    /// Starts a segment, in the file of `reuse` if there is one.
    ///
    /// A log segment gets its name only once its header is durable, so one with a bad header is damaged, not torn.
    pub fn create(folder: &Folder, segment: Segment, reuse: Option<SegmentId>, attempt: Attempt) -> Result<Self> {
        let (name, is_log) = (segment.id.file_name(), segment.id.kind == SegmentKind::Log);
        let first_name = if is_log { reuse.map_or(UNFINISHED_FILE.into(), SegmentId::file_name) } else { name.clone() };
        attempt(&|| folder.open(&first_name, Access::Write)?.write_at(0, &segment.header()))?;
        if is_log {
            folder.open(&first_name, Access::Read)?.sync()?;
            attempt(&|| folder.rename(&first_name, &name))?;
            folder.sync()?;
        }
        Self::resume(folder, segment, SEGMENT_HEADER_BYTES)
    }

    /// Goes on with a segment that is synced up to `offset`.
    pub fn resume(folder: &Folder, segment: Segment, offset: u32) -> Result<Self> {
        let file = folder.open(&segment.id.file_name(), Access::Write)?;
        Ok(Self { segment, file_bytes: file.size()?, file, gathered: Vec::new(), offset, synced: offset })
    }

    /// The size of all that has been appended.
    pub fn size(&self) -> u32 {
        self.offset + self.gathered.len() as u32
    }

    pub fn unsynced_bytes(&self) -> u32 {
        self.size() - self.synced
    }

    pub fn append(&mut self, entry: &Entry, attempt: Attempt) -> Result<()> {
        self.gathered.extend(EntryHeader { synced: self.synced, ..entry.header }.encode(self.segment));
        for data in &entry.data {
            match data {
                Data::Run(run) => self.frame(FrameKind::Run, &run.at.0.to_le_bytes(), run.records.bytes(), attempt)?,
                Data::Index(index) => self.frame(FrameKind::Index, &[], index, attempt)?,
            }
        }
        self.frame(entry.header.closing_kind(), &[], &entry.closing, attempt)
    }

    fn frame(&mut self, kind: FrameKind, prefix: &[u8], rest: &[u8], attempt: Attempt) -> Result<()> {
        let checksum = self.segment.checksum(kind, self.size(), &[prefix, rest]);
        self.gathered.extend(checksum);
        self.gathered.extend(prefix);
        if rest.len() < GATHER_BYTES {
            self.gathered.extend_from_slice(rest);
            return if self.gathered.len() < GATHER_BYTES { Ok(()) } else { self.flush(attempt) };
        }
        self.flush(attempt)?;
        attempt(&|| self.file.write_at(self.offset.into(), rest))?;
        self.offset += rest.len() as u32;
        Ok(())
    }

    pub fn flush(&mut self, attempt: Attempt) -> Result<()> {
        if !self.gathered.is_empty() {
            attempt(&|| self.file.write_at(self.offset.into(), &self.gathered))?;
            self.offset = self.size();
            self.gathered.clear();
        }
        Ok(())
    }

    /// A failed sync is never tried again: the system may have dropped the pages and would report success.
    pub fn sync(&mut self, attempt: Attempt) -> Result<()> {
        self.flush(attempt)?;
        if self.synced < self.offset {
            self.file.sync()?;
            self.synced = self.offset;
        }
        Ok(())
    }

    /// Fills the file with zeros up to `bytes` past its end, unless it has a quarter of that ahead already.
    ///
    /// A sync that grows a file also commits the file system's journal, which makes a small one two or three times
    /// slower. After this, the next small syncs only overwrite.
    pub fn grow_ahead(&mut self, bytes: u64) -> Result<()> {
        let (end, from) = (u64::from(self.size()), self.file_bytes.max(self.size().into()));
        if from < end + bytes / 4 {
            self.file_bytes = end + bytes;
            self.file.write_at(from, &vec![0; (self.file_bytes - from) as usize])?;
        }
        Ok(())
    }

    /// Writes after the last entry that it was synced, so that damage to it is not taken for a torn write.
    pub fn vouch(&self) -> Result<()> {
        let (offset, synced, position) = (self.size(), self.synced, Position::default());
        let header = EntryHeader { offset, kind: EntryKind::Synced, synced, data_size: 0, closing_size: 0, position };
        self.file.write_at(offset.into(), &header.encode(self.segment))
    }

    /// Writes what has gathered, and ends the file there.
    pub fn cut(&mut self, attempt: Attempt) -> Result<()> {
        self.flush(attempt)?;
        self.file.truncate(self.size().into())
    }

    /// Gives back what a recycled file has beyond this segment, unless that is little.
    pub fn trim(&self) -> Result<()> {
        let size = u64::from(self.size());
        if self.file_bytes > size + size / 8 { self.file.truncate(size) } else { Ok(()) }
    }
}
