//! The store itself. It does no I/O and reads no clock: it hands out jobs, and counts the ticks that come back.

mod gauges;
mod journal;
mod opening;
mod paging;
mod replication;
mod upkeep;
mod victims;

use std::borrow::Cow;
use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use fastrand::Rng;
pub use gauges::Gauges;
use journal::Journal;
use paging::Paging;
pub use replication::BadEntry;
use upkeep::Upkeep;
use warren_proto::flow::Mark;
use warren_proto::record::Flags;
use warren_proto::{CatalogIndex, FlowId, IdRange, MessageId, QueueId};

use crate::disk::Folder;
use crate::format::operation::Operation;
use crate::inventory::{Inventory, Lane, Queue, Resident, Tier};
use crate::sizes::{Floor, MAX_ENTRY_BYTES, Sizes};
use crate::work::{Done, Workers};
use crate::{Claim, Commit, Headroom, Run, Store, StoreError};

/// A sub-queue whose persistent and transient messages alternate more often than this logs both kinds.
/// Otherwise each change of kind would cost an entry in memory.
const MAX_ALTERNATIONS: usize = 1024;

/// One partition's messages, with the log beneath them.
pub struct LogStore {
    /// Only to hand to errands.
    folder: Folder,
    inventory: Inventory,
    journal: Journal,
    paging: Paging,
    upkeep: Upkeep,
    sizes: Sizes,
    workers: Box<dyn Workers>,
    /// For salts.
    rng: Rng,
    /// Seconds since it opened, from 1.
    tick: u32,
    /// Reused by each append.
    logged_targets: Vec<(QueueId, MessageId)>,
    /// See [`LogStore::set_catalog`].
    catalog: CatalogIndex,
    failure: Option<StoreError>,
}

impl LogStore {
    /// Takes in finished disk work, and is ready if there was any.
    pub fn poll_progress(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut progress = Poll::Pending;
        while let Poll::Ready(Some(done)) = self.workers.poll_done(cx) {
            self.handle(done);
            progress = Poll::Ready(());
        }
        progress
    }

    /// The queues whose reads are worth trying again. Do so before the next commit, which may drop what was loaded.
    pub fn take_loaded(&mut self) -> Vec<QueueId> {
        std::mem::take(&mut self.paging.loaded)
    }

    /// For an unreplicated store: the index of the definitions by which it is given messages. It is logged with them,
    /// and comes back as [`crate::Ledger::catalog`].
    pub fn set_catalog(&mut self, index: CatalogIndex) {
        self.catalog = index;
    }

    /// Why the store has stopped, if it has. Nothing becomes safe after that.
    pub fn failure(&self) -> Option<&StoreError> {
        self.failure.as_ref()
    }

    /// Syncs everything, and waits for the workers to end.
    ///
    /// `undelivered` gives, for each sub-queue, the id from which nothing has been delivered.
    pub async fn close(mut self, undelivered: Vec<(QueueId, MessageId)>) -> Result<(), StoreError> {
        self.workers.hurry();
        for (queue, id) in undelivered {
            if self.inventory.queues.get(&queue).is_some_and(Queue::has_logged) {
                self.journal.log(&Operation::Undelivered(queue, id));
            }
        }
        self.commit();
        self.finish_checkpoint().await;
        // It tells recovery how long the log must be, so that a file that was cut short is noticed.
        self.start_checkpoint();
        self.finish_checkpoint().await;
        self.workers.finish();
        while poll_fn(|cx| self.workers.poll_done(cx)).await.is_some() {}
        self.failure.map_or(Ok(()), Err)
    }

    async fn finish_checkpoint(&mut self) {
        self.upkeep.closing = true;
        while self.failure.is_none() && self.upkeep.is_checkpointing() {
            poll_fn(|cx| self.poll_progress(cx)).await;
        }
    }

    fn handle(&mut self, done: Done) {
        if self.failure.is_some() {
            return;
        }
        match done {
            Done::Written { written, synced, bytes } => self.written(written, synced, bytes),
            Done::Loaded(loaded) => self.loaded(loaded),
            Done::Checkpointed(durable) => self.checkpointed(durable),
            Done::Surveyed(found) => self.surveyed(found),
            Done::Compacted(compacted) => self.compacted(compacted),
            Done::Space(free_bytes) => self.measured(free_bytes),
            Done::Full => self.found_full(),
            Done::Ballasted => self.upkeep.was_refused = false,
            Done::Tick => {
                self.tick += 1;
                self.tick_paging();
                self.tick_upkeep();
            }
            Done::Failed(error) => self.failure = Some(error),
        }
    }

    /// Whether the disk was too low for this claim when it was last measured. Unlike [`Store::is_full`], this does not
    /// come and go with each write, so a replica's part in its group can rest on it.
    pub fn is_low(&self, claim: Claim) -> bool {
        self.upkeep.free_bytes <= self.sizes.floor(claim).free_bytes
    }

    /// Whether no more than this will be free once the writer has caught up.
    fn is_down_to(&self, free_bytes: u64) -> bool {
        self.upkeep.free_bytes <= free_bytes + self.journal.unwritten_bytes()
    }

    /// Whether the disk or the memory has no more room than this.
    fn has_reached(&self, floor: Floor) -> bool {
        self.is_down_to(floor.free_bytes) || (self.paging.cannot_spill && self.paging.is_above(floor.budget_halves))
    }
}

fn alternates(lane: &Lane) -> bool {
    Tier::BOTH.into_iter().all(|tier| lane.shelf(tier).live.range_count() > MAX_ALTERNATIONS)
}

impl Store for LogStore {
    fn create(&mut self, queue: QueueId, durable: bool) {
        self.inventory.queues.entry(queue).or_insert_with(|| Queue { durable, ..Queue::default() });
    }

    fn delete(&mut self, queue: QueueId) {
        if self.inventory.delete(queue, &mut self.paging.held) {
            self.journal.log(&Operation::Delete(queue));
        }
    }

    fn append(&mut self, run: &Run, targets: &[(QueueId, MessageId)]) -> bool {
        let persistent = run.records.first().is_some_and(|record| record.flags.has(Flags::PERSISTENT));
        let origin = self.paging.arrive(run, targets.len());
        let mut logged = std::mem::take(&mut self.logged_targets);
        for &(id, first) in targets {
            let Some(queue) = self.inventory.queues.get_mut(&id) else { continue };
            self.paging.list(id, queue);
            let (durable, lane) = (queue.durable, queue.lane_or_new(first));
            let saved = durable && (persistent || alternates(lane));
            let resident = Resident { first, run: run.clone(), origin, saved, compact: false };
            lane.add(if saved { Tier::Logged } else { Tier::Transient }, resident.ids());
            lane.cache.push(resident, &mut self.paging.held);
            logged.extend(saved.then_some((id, first)));
        }
        let any_logged = !logged.is_empty();
        if any_logged {
            self.write_run(Tier::Logged, run, &logged);
            logged.clear();
            if self.inventory.ledger.catalog < self.catalog {
                self.inventory.ledger.catalog = self.catalog;
                self.journal.log(&Operation::Catalog(self.catalog));
            }
            if self.journal.log.gathered_bytes() >= MAX_ENTRY_BYTES {
                self.finish_entry(Tier::Logged);
            }
        }
        self.logged_targets = logged;
        any_logged
    }

    fn read(&mut self, queue: QueueId, from: MessageId) -> Option<Run> {
        if self.holds_up(queue) {
            return None;
        }
        let cache = &mut self.inventory.lane(queue, from)?.cache;
        cache.wanted_at = self.tick;
        let run = cache.read(from);
        if run.is_none() {
            cache.missed = true;
            self.load(queue, from);
        } else if let Some(loaded) = cache.loaded.take_if(|loaded| from > loaded.start) {
            self.load(queue, from.max(loaded.end));
        }
        run
    }

    fn remove(&mut self, queue: QueueId, ids: IdRange) {
        if self.inventory.remove(queue, ids, &mut self.paging.held) {
            self.journal.log(&Operation::Remove(queue, ids));
        }
    }

    fn set_returns(&mut self, id: QueueId, ids: IdRange, returns: u32) {
        let Some(queue) = self.inventory.queues.get_mut(&id) else { return };
        let Some(lane) = queue.lane(ids.start) else { return };
        for ids in lane.shelf(Tier::Logged).live.within(ids).collect::<Vec<_>>() {
            queue.returns.set(ids, returns);
            self.journal.log(&Operation::Returns(id, ids, returns));
        }
    }

    fn set_memo(&mut self, id: QueueId, memo: Bytes) {
        if let Some(queue) = self.inventory.queues.get_mut(&id).filter(|queue| queue.durable) {
            queue.memo = memo.clone();
            self.journal.log_for_sync(&Operation::Memo(id, memo));
        }
    }

    fn set_mark(&mut self, flow: FlowId, mark: Option<&Mark>) {
        if let Some(mark) = mark {
            self.inventory.marks.entry(flow).or_default().clone_from(mark);
            self.journal.log(&Operation::Mark(flow, Cow::Borrowed(mark)));
        } else if self.inventory.marks.remove(&flow).is_some() {
            self.journal.log(&Operation::Unmark(flow));
        }
    }

    fn commit(&mut self) -> Commit {
        self.finish_entry(Tier::Logged);
        self.give_back_memory();
        self.give_back_space();
        self.journal.last_with_messages
    }

    fn safe(&self) -> Commit {
        Commit(self.journal.synced)
    }

    fn fits(&self, bytes: usize) -> bool {
        !self.is_down_to(self.sizes.last_bytes() + bytes as u64)
    }

    fn has_room(&self, claim: Claim) -> bool {
        self.journal.unwritten_bytes() < self.sizes.unwritten_bytes && !self.is_full(claim)
    }

    fn is_full(&self, claim: Claim) -> bool {
        self.failure.is_some() || self.has_reached(self.sizes.floor(claim))
    }

    fn headroom(&self) -> Headroom {
        if self.has_reached(self.sizes.scarce()) {
            Headroom::Scarce
        } else if self.is_full(Claim::Publisher) {
            Headroom::Low
        } else {
            Headroom::Ample
        }
    }
}
