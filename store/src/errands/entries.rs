use crate::Change;
use crate::disk::{Access, Folder};
use crate::error::Result;
use crate::format::entry::{EntryKind, Position};
use crate::format::segment::{SEGMENT_HEADER_BYTES, Segment};
use crate::inventory::Pinned;
use crate::recovery::{Body, Found, Scan};

/// Reads entries of a replicated log back, for a replica that lags.
pub struct EntriesErrand {
    pub(crate) folder: Folder,
    pub(crate) segment: Pinned,
    pub(crate) start: u64,
    /// The segment's last entry that counts.
    pub(crate) last: u64,
}

/// Where a reader stopped, so that going on from there needs no search.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark(Option<(Segment, u64, u32)>);

impl EntriesErrand {
    /// Gives at least one entry, and stops before `end` or after `size` bytes. All before `end` must be safe. It blocks.
    pub fn run(self, end: u64, size: usize, bookmark: &mut Bookmark) -> Result<Vec<(Position, Change)>> {
        let segment = *self.segment;
        let scan = Scan::new(segment, self.folder.open(&segment.id.file_name(), Access::Read)?);
        let marked = bookmark.0.filter(|&(marked, next, _)| marked == segment && next <= self.start);
        let mut offset = marked.map_or(SEGMENT_HEADER_BYTES, |(.., offset)| offset);
        let (mut entries, mut next, mut bytes) = (Vec::new(), self.start, 0);
        while entries.is_empty() || (next < end && next <= self.last && bytes < size) {
            let damaged = || scan.file.damage(offset.into(), "an entry of the log is missing or its checksum is wrong");
            let header = scan.header(offset)?.ok_or_else(damaged)?;
            if header.kind == EntryKind::Replicated && header.position.index == next {
                let Some(Found { body: Body::Commit(_, change), bad_frame: None, .. }) = scan.entry(offset)? else {
                    return Err(damaged().into());
                };
                (next, bytes) = (next + 1, bytes + change.size());
                entries.push((header.position, change));
            }
            offset = header.end();
        }
        bookmark.0 = Some((segment, next, offset));
        Ok(entries)
    }
}
