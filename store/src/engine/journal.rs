//! Gathers changes into entries, and hands them to the writer.

use std::collections::{BTreeSet, VecDeque};

use warren_proto::{IdRange, MessageId, QueueId};

use super::LogStore;
use crate::change::moved_on;
use crate::format::entry::{Data, EntryKind, Layout, Position};
use crate::format::index::RunRef;
use crate::format::operation::Operation;
use crate::format::segment::{Segment, SegmentId, SegmentKind};
use crate::inventory::{Queue, Tier};
use crate::sizes::{LARGE_ENTRY_BYTES, MAX_OPEN_INDEX_BYTES};
use crate::work::{Job, Step, Write};
use crate::{Commit, Run};

pub struct Journal {
    pub log: Layout,
    /// The size at which the log's segment is sealed, if that is more than the least.
    full_bytes: u64,
    /// Started by the first spill.
    spill: Option<Layout>,
    /// The memory that each tier's open indexes have taken.
    index_bytes: [usize; 2],
    /// The log's last entry.
    pub position: Position,
    /// The entry that is being gathered holds messages, so it must be synced.
    has_messages: bool,
    pub last_with_messages: Commit,
    /// The log has entries whose sync nobody has asked for: acks are written promptly, but synced lazily.
    needs_sync: bool,
    last_sync: Commit,
    /// The numbers of the writer's last job that was handed out, carried out, and synced.
    submitted: u64,
    pub written: u64,
    pub synced: u64,
    submitted_bytes: u64,
    /// All that the log has grown by since it was opened.
    pub logged_bytes: u64,
    /// Jobs that wait for the writer to come to a number.
    deferred: VecDeque<(u64, Job)>,
    /// Queues that were not read because the writer was too far behind.
    held_up: BTreeSet<QueueId>,
    /// The last number that was given to an archive or a spill.
    last_number: u32,
}

impl Journal {
    pub fn new(log: Segment, position: Position, last_number: u32) -> Self {
        Self {
            log: Layout::new(log),
            full_bytes: 0,
            spill: None,
            index_bytes: [0; 2],
            position,
            has_messages: false,
            last_with_messages: Commit(0),
            needs_sync: false,
            last_sync: Commit(0),
            submitted: 0,
            written: 0,
            synced: 0,
            submitted_bytes: 0,
            logged_bytes: 0,
            deferred: VecDeque::new(),
            held_up: BTreeSet::new(),
            last_number,
        }
    }

    pub fn log(&mut self, operation: &Operation) {
        operation.encode(&mut self.log.closing);
    }

    /// Logs an operation that somebody waits for.
    pub fn log_for_sync(&mut self, operation: &Operation) {
        self.has_messages = true;
        self.log(operation);
    }

    pub fn unwritten_bytes(&self) -> u64 {
        self.submitted_bytes + self.log.gathered_bytes()
    }

    fn layout(&mut self, tier: Tier) -> Option<&mut Layout> {
        if tier == Tier::Logged { Some(&mut self.log) } else { self.spill.as_mut() }
    }
}

impl LogStore {
    /// Gives a run a place on disk, once for all of `targets`.
    pub(super) fn write_run(&mut self, tier: Tier, run: &Run, targets: &[(QueueId, MessageId)]) {
        if self.journal.layout(tier).is_none() {
            self.roll(tier, true);
        }
        for (skipped, piece) in run.pieces() {
            let (count, body_bytes, targets) = (piece.records.count(), piece.body_bytes(), moved_on(targets, skipped));
            let size = self.place_run(tier, piece, body_bytes, &targets);
            if tier == Tier::Logged {
                self.journal.log_for_sync(&Operation::Append { size, count, body_bytes, targets });
            }
        }
    }

    /// Adds a run to the entry that is being gathered, and returns the size of its frame.
    pub(super) fn place_run(&mut self, tier: Tier, run: Run, body_bytes: u32, targets: &[(QueueId, MessageId)]) -> u32 {
        let Some(layout) = self.journal.layout(tier) else { return 0 };
        let (segment, count) = (layout.segment.id, run.records.count().into());
        let place = layout.push(Data::Run(run));
        for &(queue, first) in targets {
            let run = RunRef { ids: IdRange::new(first, count), place, body_bytes };
            self.journal.index_bytes[tier as usize] += self.inventory.place(queue, tier, segment, run);
        }
        place.size
    }

    /// Hands over what has gathered, if anything has.
    pub(super) fn finish_entry(&mut self, tier: Tier) {
        let position = Position { index: self.journal.position.index + 1, ..self.journal.position };
        let Some(layout) = self.journal.layout(tier).filter(|layout| layout.gathered_bytes() > 0) else { return };
        if tier == Tier::Logged {
            let sync = std::mem::take(&mut self.journal.has_messages);
            self.submit_entry(EntryKind::Commit, position, sync);
        } else {
            let step = Step::Append(layout.finish(EntryKind::Commit, position));
            self.write(tier, step, false);
        }
        self.roll_if_full(tier);
    }

    /// Ends an entry that fills the spill's segment. A spill can be most of the budget, and offsets have only 32 bits.
    pub(super) fn finish_spill_if_full(&mut self) {
        let size = self.journal.spill.as_ref().map_or(0, |layout| layout.size() + layout.gathered_bytes());
        if size >= self.sizes.segment_bytes {
            self.finish_entry(Tier::Transient);
        }
    }

    /// Hands over what has gathered for the log.
    pub(super) fn submit_entry(&mut self, kind: EntryKind, position: Position, sync: bool) {
        let step = Step::Append(self.journal.log.finish(kind, position));
        self.journal.position = position;
        self.journal.logged_bytes += step.bytes();
        if step.bytes() >= LARGE_ENTRY_BYTES {
            self.journal.full_bytes = self.sizes.segment_bytes;
        }
        let number = self.write(Tier::Logged, step, sync);
        if sync {
            self.journal.last_with_messages = Commit(number);
        }
    }

    pub(super) fn roll_if_full(&mut self, tier: Tier) {
        let size = self.journal.layout(tier).map_or(0, |layout| layout.size());
        let full = if tier == Tier::Logged { self.journal.full_bytes } else { self.sizes.segment_bytes };
        if size >= full.clamp(self.sizes.least_segment_bytes(), self.sizes.segment_bytes)
            || self.journal.index_bytes[tier as usize] >= MAX_OPEN_INDEX_BYTES
        {
            self.roll(tier, tier == Tier::Logged);
        }
    }

    /// Seals the tier's open segment if it has waste to speak of, since only then can that be given back.
    pub(super) fn roll_if_wasteful(&mut self, tier: Tier) {
        let Some(layout) = self.journal.layout(tier) else { return };
        let has_waste = self.inventory.segments.get(layout.segment.id).is_some_and(|usage| usage.may_have_waste());
        if has_waste && layout.size() > self.sizes.least_file_bytes() {
            self.roll(tier, tier == Tier::Logged);
        }
    }

    /// Seals the tier's open segment, if it has one, and may start another.
    pub(super) fn roll(&mut self, tier: Tier, start_next: bool) {
        let (next, reuse) = match tier {
            Tier::Logged => {
                let id = SegmentId::log(self.journal.log.segment.id.number + 1);
                let (spare, spare_bytes) = self.upkeep.take_spare().unzip();
                // Small segments are recycled sooner, and large ones keep a backlog's list of segments short.
                self.journal.full_bytes = (self.inventory.segments.backlog_bytes() / 4).max(spare_bytes.unwrap_or(0));
                (Some(Segment { id, salt: self.rng.u32(..) }), spare)
            }
            Tier::Transient => (start_next.then(|| self.new_segment(SegmentKind::Spill)), None),
        };
        let mut last = match (tier, next) {
            (Tier::Logged, Some(next)) => Some(std::mem::replace(&mut self.journal.log, Layout::new(next))),
            _ => std::mem::replace(&mut self.journal.spill, next.map(Layout::new)),
        };
        let footer = last.as_mut().map(|layout| {
            self.inventory.write_footer(tier, layout);
            layout.finish(EntryKind::Seal, self.journal.position)
        });
        let number = self.write(tier, Step::Roll { footer, next, reuse }, false);
        self.journal.index_bytes[tier as usize] = 0;
        if let Some(layout) = last {
            self.inventory.segments.add(layout.segment).seal(layout.size(), number);
        }
        if let Some(next) = next {
            self.inventory.segments.add(next).is_intact = true;
        }
    }

    /// Seals the open spill segment if nothing in it is live, so that it is deleted.
    pub(super) fn end_idle_spill(&mut self) {
        let open = self.journal.spill.as_ref().and_then(|layout| self.inventory.segments.get(layout.segment.id));
        if open.is_some_and(|usage| usage.is_unused()) {
            self.roll(Tier::Transient, false);
        }
    }

    pub(super) fn new_segment(&mut self, kind: SegmentKind) -> Segment {
        self.journal.last_number += 1;
        Segment { id: SegmentId { kind, number: self.journal.last_number }, salt: self.rng.u32(..) }
    }

    fn write(&mut self, tier: Tier, step: Step, sync: bool) -> u64 {
        let journal = &mut self.journal;
        journal.submitted += 1;
        journal.submitted_bytes += step.bytes();
        if tier == Tier::Logged {
            journal.needs_sync = !sync;
            if sync {
                journal.last_sync = Commit(journal.submitted);
            }
        }
        if self.failure.is_none() {
            self.workers.submit(Job::Write(Write { number: journal.submitted, tier, step, sync }));
        }
        journal.submitted
    }

    /// Syncs all that the log has been given. That is done once the result is safe.
    pub(super) fn sync(&mut self) -> Commit {
        if self.journal.needs_sync {
            self.write(Tier::Logged, Step::Nothing, true);
        }
        self.journal.last_sync
    }

    /// Whether a queue's readers have to wait for the writer. It then counts as loaded when that has got further.
    #[inline]
    pub(super) fn holds_up(&mut self, queue: QueueId) -> bool {
        let must_wait = self.journal.submitted - self.journal.written > self.sizes.unwritten_jobs()
            && self.inventory.queues.get(&queue).is_some_and(Queue::has_logged);
        self.journal.held_up.extend(must_wait.then_some(queue));
        must_wait
    }

    /// Starts a job once the writer has done all that it has been given.
    pub(super) fn after_writes(&mut self, job: Job) {
        if self.journal.written == self.journal.submitted {
            self.workers.submit(job);
        } else {
            self.journal.deferred.push_back((self.journal.submitted, job));
            self.workers.prod();
        }
    }

    pub(super) fn written(&mut self, written: u64, synced: u64, bytes: u64) {
        let journal = &mut self.journal;
        (journal.written, journal.synced) = (written, synced);
        journal.submitted_bytes -= bytes;
        self.paging.loaded.extend(std::mem::take(&mut journal.held_up));
        while let Some((_, job)) = journal.deferred.pop_front_if(|(number, _)| *number <= written) {
            self.workers.submit(job);
        }
    }
}
