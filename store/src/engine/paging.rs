//! Keeps memory within the budget: spills and drops runs when it is short, and reads them back ahead of need.

use std::collections::{HashMap, VecDeque};

use foldhash::fast::FixedState;
use warren_proto::record::Records;
use warren_proto::{IdRange, MessageId, QueueId};
use warren_runtime::{Budget, Charge};

use super::LogStore;
use crate::inventory::{Cache, Held, Inventory, Lane, Queue, Resident, Tier};
use crate::sizes::RESIDENT_OVERHEAD_BYTES;
use crate::work::{Job, Load, Loaded};
use crate::{Claim, Run};

/// Loads that the reader may have at once. Others wait their turn, which bounds what it holds.
const MAX_LOADS: usize = 16;
/// A load brings a whole message, however large that is.
const MAX_LOADS_WHILE_SHORT: usize = 2;
/// A load is no larger, so that it is still in the processor's cache when it is delivered.
const MAX_LOAD_BYTES: usize = 512 * 1024;
/// A smaller load costs more to ask for than to read. When so many queues are read that theirs would be, none reads
/// ahead, since the others keep the reader busy, and each gets that memory for a larger load.
const LEAN_LOAD_BYTES: usize = 32 * 1024;
/// The most ranges that a load asks for.
const MAX_LOAD_RANGES: usize = 4096;
/// A run of this size is not copied out of its buffer. It fills most of that, and the copy would hold its shard up.
const MAX_COPY_BYTES: usize = 512 * 1024;

/// So few runs are not spilled while all are being read. They can only be huge, and will be gone before they are written.
const MAX_PASSING_RUNS: usize = 4;

/// When memory is short it is given back after at least this many runs or this share of the budget have come.
const RELIEF_RUNS: usize = 64;
const RELIEF_SHARE: usize = 32;

pub struct Paging {
    budget: Budget,
    pub held: Held,
    overhead: Charge,
    /// Every queue that has runs in memory, and some that had.
    holders: Vec<QueueId>,
    appends: u64,
    /// `appends` and the number of runs in memory when `holders` was last gone through.
    reviewed: (u64, usize),
    /// `appends` when memory was last given back, and whether it was short, if that left nothing more to give.
    exhausted: Option<(u64, bool)>,
    /// What has come into memory since it was last given back, and the number of runs that were kept then.
    fresh_runs: usize,
    fresh_bytes: usize,
    kept_runs: usize,
    /// Memory is short, and so is the disk.
    pub cannot_spill: bool,
    loads: usize,
    waiting: VecDeque<(QueueId, MessageId)>,
    /// How many sub-queues loaded in this tick and in the last. They share the read-ahead.
    readers: [usize; 2],
    pub loaded: Vec<QueueId>,
    /// A load that was started before a truncation may bring messages whose ids have been given to others.
    pub truncations: u64,
}

impl Paging {
    pub fn new(budget: Budget) -> Self {
        Self {
            overhead: budget.charge(0),
            budget,
            held: Held::default(),
            holders: Vec::new(),
            appends: 0,
            reviewed: (0, 0),
            exhausted: None,
            fresh_runs: 0,
            fresh_bytes: 0,
            kept_runs: 0,
            cannot_spill: false,
            loads: 0,
            waiting: VecDeque::new(),
            readers: [0; 2],
            loaded: Vec::new(),
            truncations: 0,
        }
    }

    /// Counts a run that comes into memory, and numbers it.
    pub fn arrive(&mut self, run: &Run, queues: usize) -> u64 {
        self.fresh_runs += queues;
        self.fresh_bytes += run.records.size();
        self.appends += 1;
        self.appends
    }

    pub fn list(&mut self, id: QueueId, queue: &mut Queue) {
        if !std::mem::replace(&mut queue.listed, true) {
            self.holders.push(id);
        }
    }

    fn end_load(&mut self, queue: QueueId, cache: &mut Cache) {
        cache.loading = false;
        if std::mem::take(&mut cache.missed) {
            self.loaded.push(queue);
        }
    }

    /// How much a load asks for, and whether the next is started before it is needed.
    fn load_size(&self) -> (usize, bool) {
        let size = self.share(8 * self.readers[0].max(self.readers[1]));
        let lean_bytes = LEAN_LOAD_BYTES.min(self.share(64));
        if size < lean_bytes {
            ((4 * size).clamp(1, lean_bytes.max(1)), false)
        } else {
            (size.clamp(1, MAX_LOAD_BYTES), true)
        }
    }

    /// Whether enough has come and gone to pay for going through `holders`. So queues that lie still cost no time.
    fn is_review_due(&self) -> bool {
        let (appends, held) = self.reviewed;
        let changes = (self.appends - appends) as usize + held.abs_diff(self.held.0);
        changes > self.holders.len() / 4
    }

    /// Whether more than so many halves of the budget are used. A backlog, and the windows of the publishers that wait
    /// behind it, stay below three.
    pub fn is_above(&self, halves: usize) -> bool {
        self.budget.used_bytes() > self.share(2).saturating_mul(halves)
    }

    fn share(&self, parts: usize) -> usize {
        self.budget.limit_bytes() / parts.max(1)
    }
}

fn for_each_cache(inventory: &mut Inventory, holders: &[QueueId], mut visit: impl FnMut(QueueId, &mut Cache)) {
    for &id in holders {
        let lanes = inventory.queues.get_mut(&id).into_iter().flat_map(|queue| &mut queue.lanes);
        lanes.for_each(|lane| visit(id, &mut lane.cache));
    }
}

/// The first live messages from `from` on, as far as they are in one tier and not in memory.
fn absent(lane: &Lane, from: MessageId) -> Option<(Tier, IdRange)> {
    let first_live = |tier| Some((lane.shelf(tier).live.from(from).next()?.start, tier));
    let (start, tier) = Tier::BOTH.into_iter().filter_map(first_live).min_by_key(|(start, _)| *start)?;
    let end = lane.cache.next_resident(start).map_or(MessageId(u64::MAX), |resident| resident.start);
    (start < end).then_some((tier, IdRange { start, end }))
}

impl LogStore {
    /// Starts reading a sub-queue from `from` on, unless it is being read already.
    pub(super) fn load(&mut self, queue: QueueId, from: MessageId) {
        let Some(cache) = self.inventory.lane(queue, from).map(|lane| &mut lane.cache) else { return };
        if !std::mem::replace(&mut cache.loading, true) {
            self.paging.readers[0] += usize::from(std::mem::replace(&mut cache.load_at, self.tick) != self.tick);
            self.paging.waiting.push_back((queue, from));
            self.start_loads();
        }
    }

    fn start_loads(&mut self) {
        let most = if self.paging.budget.is_short() { MAX_LOADS_WHILE_SHORT } else { MAX_LOADS };
        while self.paging.loads < most
            && let Some((queue, from)) = self.paging.waiting.pop_front()
        {
            if self.start_load(queue, from).is_some() {
                self.paging.loads += 1;
            } else if let Some(lane) = self.inventory.lane(queue, from) {
                self.paging.end_load(queue, &mut lane.cache);
            }
        }
    }

    fn start_load(&mut self, queue: QueueId, from: MessageId) -> Option<()> {
        let lane = self.inventory.lane(queue, from)?;
        let (tier, ids) = absent(lane, from)?;
        let extent = lane.shelf_mut(tier).extent(ids.start)?.clone();
        let wanted = lane.shelf(tier).live.within(ids.intersect(extent.ids)).take(MAX_LOAD_RANGES).collect();
        let (size, _) = self.paging.load_size();

        let (segments, truncations) = (&mut self.inventory.segments, self.paging.truncations);
        let segment = segments.pin(extent.segment);
        let job = Job::Load(Load { queue, segment, truncations, index: extent.index, wanted, size });
        match segments.get(extent.segment).and_then(|usage| usage.sealed_by) {
            Some(number) if number <= self.journal.written => self.workers.submit(job),
            _ => self.after_writes(job),
        }
        Some(())
    }

    pub(super) fn loaded(&mut self, Loaded { queue: id, truncations, runs }: Loaded) {
        self.paging.loads -= 1;
        if let (Some(queue), Some(&(start, _))) = (self.inventory.queues.get_mut(&id), runs.first()) {
            self.paging.list(id, queue);
            let lane = queue.lane_or_new(start);
            let mut residents: Vec<_> = runs
                .into_iter()
                .filter(|_| truncations == self.paging.truncations)
                .map(|(first, run)| Resident { first, run, origin: 0, saved: true, compact: true })
                .collect();
            residents.iter().for_each(|resident| _ = self.paging.arrive(&resident.run, 1));
            self.paging.end_load(id, &mut lane.cache);
            let (_, reads_ahead) = self.paging.load_size();
            lane.cache.loaded =
                residents.last().filter(|_| reads_ahead).map(|last| IdRange { start, end: last.ids().end });
            residents.retain(|it| Tier::BOTH.into_iter().any(|tier| lane.shelf(tier).live.intersects(it.ids())));
            lane.cache.insert(residents, &mut self.paging.held);
        }
        self.start_loads();
    }

    pub(super) fn tick_paging(&mut self) {
        self.paging.readers = [0, self.paging.readers[0]];
        if self.paging.is_review_due() {
            self.paging.holders.retain(|id| {
                let Some(queue) = self.inventory.queues.get_mut(id) else { return false };
                queue.lanes.iter_mut().for_each(|lane| lane.cache.shrink());
                queue.listed = queue.lanes.iter().any(|lane| !lane.cache.is_empty());
                queue.listed
            });
            self.paging.reviewed = (self.paging.appends, self.paging.held.0);
        }
        // Another partition may be the one that is growing.
        self.paging.fresh_bytes = usize::MAX / 2;
        self.end_idle_spill();
    }

    pub(super) fn give_back_memory(&mut self) {
        let paging = &mut self.paging;
        paging.overhead.set(paging.held.0 * RESIDENT_OVERHEAD_BYTES);
        // What is spilled stays in memory until it is written, and more comes meanwhile.
        let short = paging.budget.used_bytes() > 5 * paging.share(8);
        paging.cannot_spill &= short && paging.held.0 > 0;
        // Dropping what is on disk is cheap, so it starts well before spilling does.
        if paging.budget.used_bytes() <= paging.share(2) || paging.held.0 == 0 {
            return;
        }
        let has_grown = paging.fresh_runs >= RELIEF_RUNS.max(paging.kept_runs / 4)
            || paging.fresh_bytes >= paging.share(RELIEF_SHARE);
        if !has_grown || paging.exhausted.is_some_and(|(at, was_short)| at == paging.appends && was_short >= short) {
            return;
        }
        if short {
            self.spill();
        }
        let busy = self.shed(short && !self.paging.cannot_spill);
        let paging = &mut self.paging;
        paging.exhausted = (busy == 0 && !paging.cannot_spill).then_some((paging.appends, short));
        (paging.fresh_runs, paging.fresh_bytes, paging.kept_runs) = (0, 0, paging.held.0);
        paging.overhead.set(paging.held.0 * RESIDENT_OVERHEAD_BYTES);
    }

    /// Writes out every transient run, in the order of their arrival, unless they are few or only passing through.
    fn spill(&mut self) {
        let (mut unsaved, mut all_busy) = (Vec::new(), true);
        for_each_cache(&mut self.inventory, &self.paging.holders, |queue, cache| {
            let is_busy = cache.is_busy(self.tick);
            let residents = cache.residents().filter(|resident| !resident.saved).inspect(|_| all_busy &= is_busy);
            unsaved.extend(residents.map(|resident| (resident.origin, queue, resident.first, resident.run.clone())));
        });
        unsaved.sort_by_key(|(origin, ..)| *origin);
        let appends = || unsaved.chunk_by(|a, b| a.0 == b.0);
        let bytes: usize = appends().map(|same| same[0].3.records.size()).sum();
        let passing = all_busy && appends().count() <= MAX_PASSING_RUNS && !self.paging.is_above(3);
        let few = passing || bytes + unsaved.len() * RESIDENT_OVERHEAD_BYTES <= self.paging.share(16);
        let needed = bytes as u64 + self.journal.unwritten_bytes() + self.sizes.floor(Claim::DeadLetter).free_bytes;
        self.paging.cannot_spill = !few && self.upkeep.free_bytes < needed;
        if few || self.paging.cannot_spill {
            return;
        }
        let mut targets = Vec::new();
        for same in appends() {
            targets.clear();
            targets.extend(same.iter().map(|&(_, queue, first, _)| (queue, first)));
            self.write_run(Tier::Transient, &same[0].3, &targets);
            self.finish_spill_if_full();
        }
        self.finish_entry(Tier::Transient);
        for_each_cache(&mut self.inventory, &self.paging.holders, |_, cache| {
            cache.residents().for_each(|resident| resident.saved = true);
        });
    }

    /// Drops what is on disk, but for what busy queues will read next, and may copy the rest out of its buffers.
    /// Returns how many were busy.
    fn shed(&mut self, copy_out: bool) -> usize {
        let is_busy = |cache: &Cache| cache.is_busy(self.tick);
        let mut busy = 0;
        for_each_cache(&mut self.inventory, &self.paging.holders, |_, cache| busy += usize::from(is_busy(cache)));
        let window = self.paging.share(4 * busy.max(2));

        let Paging { budget, held, holders, .. } = &mut self.paging;
        let mut copies = HashMap::<u64, Records, FixedState>::default();
        for_each_cache(&mut self.inventory, holders, |_, cache| {
            let (mut room, wanted) = (if is_busy(cache) { window } else { 0 }, cache.wanted);
            cache.retain(held, |resident| {
                let ahead = resident.ids().end > wanted;
                room = room.saturating_sub(if ahead { resident.cost() } else { 0 });
                !resident.saved || (ahead && room > 0)
            });
            let is_sparse = |resident: &Resident| !resident.compact && resident.run.records.size() < MAX_COPY_BYTES;
            for resident in cache.residents().filter(|resident| copy_out && is_sparse(resident)) {
                let records = &resident.run.records;
                let copy = || Records::new(budget.share(records.bytes().to_vec()), records.count());
                (resident.run.records, resident.compact) =
                    (copies.entry(resident.origin).or_insert_with(copy).clone(), true);
            }
        });
        busy
    }
}
