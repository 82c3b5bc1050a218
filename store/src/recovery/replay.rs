//! Works out what a folder holds, and changes nothing in it. Damage is noted and stepped over.

use std::collections::BTreeMap;

use bytes::Bytes;
use warren_proto::{MessageId, QueueId};

use super::scan::{Body, Found, PAGE_BYTES, Scan, run_places};
use crate::Change;
use crate::disk::{Access, File, Folder};
use crate::error::{Damage, Result, StoreError};
use crate::format::checkpoint::{self, CHECKPOINT_FILES, Head};
use crate::format::entry::{EntryHeader, EntryKind, Layout, Position};
use crate::format::index::{self, Listing, RunRef};
use crate::format::operation::Operation;
use crate::format::segment::{SEGMENT_HEADER_BYTES, Segment, SegmentId, SegmentKind};
use crate::inventory::{Extent, Held, Index, Inventory, Tier};
use crate::work::SegmentReader;

const FIRST_SEGMENT: u32 = 1;

/// What becomes of a log that the disk cannot read in some place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unreadable {
    /// It may read at the next attempt.
    Fails,
    IsDamage,
}

pub struct Replay {
    pub folder: Folder,
    unreadable: Unreadable,
    /// Each file's size.
    pub files: BTreeMap<String, u64>,
    pub inventory: Inventory,
    /// Of the checkpoint that it started from.
    pub head: Head,
    /// The last commit.
    pub position: Position,
    pub older_checkpoint: usize,
    /// What the last commit says has not been delivered.
    pub undelivered: Vec<(QueueId, MessageId)>,
    /// Segments that need a footer, each positioned after its last good entry.
    pub unsealed: Vec<Layout>,
    pub next_segment: u32,
    pub damage: Vec<Damage>,
    /// The damage took part of the log, so nobody can say what was in it.
    pub lost_history: bool,
    pub spare_checkpoint_damage: Option<Damage>,
}

impl Replay {
    pub fn run(folder: &Folder, unreadable: Unreadable) -> Result<Self> {
        let mut replay = Self {
            folder: folder.clone(),
            unreadable,
            files: BTreeMap::new(),
            inventory: Inventory::default(),
            head: Head::default(),
            position: Position::default(),
            older_checkpoint: 0,
            undelivered: Vec::new(),
            unsealed: Vec::new(),
            next_segment: FIRST_SEGMENT,
            damage: Vec::new(),
            lost_history: false,
            spare_checkpoint_damage: None,
        };
        folder.sync()?;
        replay.files.extend(folder.list()?);
        if replay.read_checkpoint()? {
            replay.position = replay.head.position;
            replay.inventory.find_deletions();
            replay.check_files();
            replay.replay_log(replay.head.open_segment)?;
        } else if !replay.is_new() {
            replay.rebuild()?;
        }
        Ok(replay)
    }

    /// Opens a file as the disk has it. A process that was killed, or whose sync failed, leaves more in the cache.
    fn open(&self, name: &str) -> Result<File> {
        let file = self.folder.open(name, Access::Read)?;
        file.sync()?;
        file.forget_cache()?;
        Ok(file)
    }

    fn segments(&self) -> impl Iterator<Item = (SegmentId, u64)> {
        self.files.iter().filter_map(|(name, size)| Some((SegmentId::from_file_name(name)?, *size)))
    }

    /// Whether nothing was ever written. Making a folder may have been cut short.
    fn is_new(&self) -> bool {
        self.segments().all(|(id, size)| id == SegmentId::log(FIRST_SEGMENT) && size <= SEGMENT_HEADER_BYTES.into())
    }

    fn read_checkpoint(&mut self) -> Result<bool> {
        let mut unreadable = Vec::new();
        for (copy, name) in CHECKPOINT_FILES.into_iter().enumerate() {
            let read = match self.files.get(name) {
                Some(&size) => checkpoint::read(&self.open(name)?, size),
                None => Err(self.folder.damage(name, 0, "the file is missing").into()),
            };
            match read {
                Ok((head, inventory)) if head.generation > self.head.generation => {
                    (self.head, self.inventory, self.older_checkpoint) = (head, inventory, copy ^ 1);
                }
                Ok(_) => {}
                Err(StoreError::Damaged(damage)) => self.damage.push(damage),
                Err(error) if error.is_unreadable() => unreadable.push(error),
                Err(error) => return Err(error),
            }
        }
        let found = self.head.generation > 0;
        for error in unreadable {
            match if found || self.unreadable == Unreadable::IsDamage { error.or_damage(0) } else { error } {
                StoreError::Damaged(damage) => self.damage.push(damage),
                error => return Err(error),
            }
        }
        if found {
            self.spare_checkpoint_damage = self.damage.pop();
        } else if self.is_new() {
            self.damage.clear();
        }
        Ok(found)
    }

    /// Checks that each segment that the checkpoint names is there. Their contents are checked as they are read.
    fn check_files(&mut self) {
        for (id, usage) in self.inventory.segments.iter() {
            let name = id.file_name();
            match self.files.get(&name) {
                None => self.damage.push(self.folder.damage(&name, 0, "the file is missing")),
                Some(&size) if size < usage.size => {
                    self.damage.push(self.folder.damage(&name, size, "the file is cut short"))
                }
                Some(_) => {}
            }
        }
    }

    fn lose_history(&mut self, id: SegmentId, offset: u32, what: &'static str) {
        self.damage.push(self.folder.damage(&id.file_name(), offset.into(), what));
        self.lost_history = true;
    }

    fn scan(&mut self, id: SegmentId) -> Result<Scan> {
        let (file, salvages) = (self.open(&id.file_name())?, self.unreadable == Unreadable::IsDamage);
        let header = Segment::open(id, &file).map_err(|error| if salvages { error.or_damage(0) } else { error });
        let mut scan = Scan::new(Segment { id, salt: 0 }, file);
        if salvages {
            scan = scan.salvaging();
        }
        match header {
            Err(StoreError::Damaged(damage)) => {
                self.damage.push(damage);
                // A recycled file may end with entries of its earlier use, which are no later than the checkpoint.
                let salt = scan.find_salt(|header| {
                    header.offset == SEGMENT_HEADER_BYTES
                        || self.is_in_checkpoint(id, header.offset)
                        || header.position.index > self.head.position.index
                })?;
                self.lost_history |= salt.is_none();
                scan.segment.salt = salt.unwrap_or_default();
            }
            segment => scan.segment = segment?,
        }
        Ok(scan)
    }

    /// Whether the checkpoint was made when this segment was open, and had grown past `offset`.
    fn is_in_checkpoint(&self, id: SegmentId, offset: u32) -> bool {
        id == SegmentId::log(self.head.open_segment) && offset < self.head.open_size
    }

    fn replay_log(&mut self, first: u32) -> Result<()> {
        let numbers = self.segments().filter(|(id, _)| id.kind == SegmentKind::Log).map(|(id, _)| id.number);
        let numbers: Vec<_> = numbers.filter(|&number| number >= first).collect();
        let mut scans =
            numbers.into_iter().map(|number| self.scan(SegmentId::log(number))).collect::<Result<Vec<_>>>()?;
        // A segment is made before the one before it is sealed, so the last may not have been started.
        let unstarted = match &scans[..] {
            [.., _, last] if last.header(SEGMENT_HEADER_BYTES)?.is_none() => {
                last.search(SEGMENT_HEADER_BYTES, |header| header.synced > SEGMENT_HEADER_BYTES)?.is_none()
            }
            _ => false,
        };
        let (mut sealed, unstarted) = (true, scans.pop_if(|_| unstarted));
        self.next_segment = first;
        for (at, scan) in scans.iter().enumerate() {
            sealed = self.replay_segment(scan, at + 1 < scans.len())?;
        }
        if let Some(scan) = unstarted.filter(|_| sealed) {
            sealed = self.replay_segment(&scan, false)?;
        }
        if sealed {
            self.lose_history(SegmentId::log(self.next_segment), 0, "the file is missing");
        }
        Ok(())
    }

    /// Returns whether the segment has a footer. It must, if the next was `started`.
    fn replay_segment(&mut self, scan: &Scan, next_started: bool) -> Result<bool> {
        let (id, mut offset) = (scan.segment.id, SEGMENT_HEADER_BYTES);
        if id.number != self.next_segment && self.head.generation > 0 {
            self.lose_history(SegmentId::log(self.next_segment), 0, "the file is missing");
        }
        self.next_segment = id.number + 1;
        self.inventory.segments.add(scan.segment);
        loop {
            let found = scan.entry(offset)?;
            let whole = found.as_ref().is_some_and(|found| found.bad_frame.is_none());
            if !whole && !next_started && !self.was_synced(scan, offset)? {
                break;
            }
            let Some(Found { header, body, bad_frame }) = found else {
                self.lose_history(id, offset, "an entry of the log is missing or its checksum is wrong");
                let Some(next) = scan.search(offset, |_| true)? else { break };
                offset = next.offset;
                continue;
            };
            self.damage.extend(bad_frame.map(|at| scan.file.damage(at.into(), "a checksum is wrong")));
            match body {
                Body::Commit(operations, change) => self.apply(scan.segment, &header, operations, &change),
                // A footer with a bad index is written again, from the entries.
                Body::Seal(_) if bad_frame.is_some() => break,
                Body::Seal(listings) => {
                    self.inventory.drop_extents(id);
                    self.adopt(scan.segment, &header, listings);
                    return Ok(true);
                }
            }
            offset = header.end();
        }
        self.unsealed.push(Layout::resume(scan.segment, offset));
        Ok(false)
    }

    /// Whether anything proves that an entry at `offset` was synced. If not, a bad one there is a torn tail.
    fn was_synced(&self, scan: &Scan, offset: u32) -> Result<bool> {
        let is_vouched_for = || scan.search(offset, |header| header.synced > offset).map(|it| it.is_some());
        // The proof may have been in a page that cannot be read.
        let is_in_doubt = || scan.holes().last().is_some_and(|page| page + PAGE_BYTES > offset.into());
        Ok(self.is_in_checkpoint(scan.segment.id, offset) || is_vouched_for()? || is_in_doubt())
    }

    /// Applies a commit. Of one that the checkpoint includes, only the places of its runs are news.
    fn apply(&mut self, segment: Segment, header: &EntryHeader, operations: Vec<Operation>, change: &Change) {
        let inventory = &mut self.inventory;
        let is_news = (segment.id.number, header.offset) >= (self.head.open_segment, self.head.open_size);
        if is_news && header.kind == EntryKind::Replicated {
            inventory.expect_entry(header.position.index, &operations, &mut Held::default());
        }
        let appends = operations.iter().filter(|operation| matches!(operation, Operation::Append { .. }));
        for (operation, (place, _)) in appends.zip(run_places(header, &operations)) {
            let Operation::Append { body_bytes, .. } = *operation else { continue };
            if is_news {
                inventory.add_appended(operation);
            }
            for (queue, ids) in operation.appended() {
                inventory.place(queue, Tier::Logged, segment.id, RunRef { ids, place, body_bytes });
            }
        }
        if !is_news && (header.kind != EntryKind::Replicated || header.position.index <= inventory.ledger.applied.index)
        {
            // A queue that was deleted and copied here again has its ids twice in the segment. The later runs count.
            for operation in &operations {
                if let Operation::Delete(queue) = operation
                    && let Some(queue) = inventory.queues.get_mut(queue)
                {
                    queue.drop_extents(segment.id, &mut inventory.segments);
                }
            }
        }
        self.position = header.position;
        self.undelivered.clear();
        if header.kind == EntryKind::Replicated {
            if header.position.index > inventory.ledger.purged.index {
                inventory.segments.add(segment).last_index = header.position.index;
            }
            if is_news {
                inventory.push_pending(header.position, Bytes::copy_from_slice(&change.operations));
            }
            return;
        }
        for operation in operations {
            match operation {
                Operation::Undelivered(queue, id) => self.undelivered.push((queue, id)),
                operation if is_news => inventory.apply(header.position, operation, &mut Held::default()),
                _ => {}
            }
        }
    }

    fn adopt(&mut self, segment: Segment, footer: &EntryHeader, listings: Vec<Listing>) {
        self.inventory.segments.add(segment).seal(footer.end().into(), 0);
        for Listing { queue, ids, index } in listings {
            self.inventory.adopt(queue, Extent { ids, segment: segment.id, index: Index::Sealed(index) });
        }
    }

    /// Without a checkpoint, takes all that the segments hold. Acks of messages in archives are forgotten.
    fn rebuild(&mut self) -> Result<()> {
        self.lost_history = true;
        self.replay_log(FIRST_SEGMENT)?;
        let archives: Vec<_> = self.segments().map(|(id, _)| id).filter(|id| id.kind == SegmentKind::Archive).collect();
        for id in archives.into_iter().rev() {
            let scan = self.scan(id)?;
            let Some(Found { header, body: Body::Seal(listings), .. }) = scan.footer()? else { continue };
            let reader = SegmentReader::open(&self.folder, scan.segment)?;
            for listing in &listings {
                let lane = self.inventory.logged_queue(listing.queue).lane_or_new(listing.ids.start);
                if !lane.shelf(Tier::Logged).covers_any(listing.ids)
                    && let Ok(bytes) = reader.index(&Index::Sealed(listing.index))
                {
                    index::runs(&bytes).for_each(|run| lane.add(Tier::Logged, run.ids));
                }
            }
            self.adopt(scan.segment, &header, listings);
        }
        Ok(())
    }
}
