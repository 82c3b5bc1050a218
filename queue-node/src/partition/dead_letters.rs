//! The flow that carries a partition's dead letters to a router.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use warren_proto::flow::Flow;
use warren_proto::parcel::{Deferred, Parcel, Settled};
use warren_proto::{Address, BatchSeq, CatalogIndex, Epoch, FlowId, PartitionId, Port, QueueId, Timestamp};
use warren_store::{Headroom, Store};

use super::roster::Listing;
use super::{Identity, Partition, Timer};
use crate::queue::{Letters, Shortfall};

/// Unsettled dead letters of one partition, in bytes and in batches. At either limit the rest wait in the store.
const WINDOW_BYTES: usize = 2 * 1024 * 1024;
const WINDOW_BATCHES: u64 = 1024;

/// The window while the disk is low. Small messages grow several times over, and all of it has to find room.
const NARROW_WINDOW_BYTES: usize = 256 * 1024;

/// A failed epoch is sent again at once. If that fails too there is a pause, which doubles between these bounds, and
/// the next router is tried.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// For this long a partition that cannot be reached is tried again with the same batches, so that a failover neither
/// repeats nor reorders anything. Then what is bound for it is put aside, and the flow goes on.
const PATIENCE: Duration = Duration::from_secs(3);

/// An epoch fails if nothing is settled for this long, in case a batch went to a leader that has since been replaced.
const MAX_SILENCE: Duration = Duration::from_secs(10);

/// How long it keeps to a router that is not the nearest.
const DETOUR: Duration = Duration::from_secs(60);

pub(super) struct Outflow {
    flow: Flow<(QueueId, Letters)>,
    /// How many batches have been pushed, and how many of those are settled.
    pushed: u64,
    settled: u64,
    /// The router of this epoch, how many have been given up since the nearest, and when the last was.
    router: Option<Address>,
    routers_tried: usize,
    tried_at: Timestamp,
    paused_until: Timestamp,
    next_pause: Duration,
    /// When it last got anywhere, and whether a timer is set to look at that.
    moved_at: Timestamp,
    is_watched: bool,
    /// Since when routers have been unable to reach each of these.
    unreachable: BTreeMap<PartitionId, Timestamp>,
    /// What has been put aside of this epoch's batches.
    shortfalls: BTreeMap<BatchSeq, Shortfall>,
    /// The queues whose dead letters have found a destination unavailable since a node last came up.
    bounced: BTreeSet<QueueId>,
    /// The batches of which a partition with a copy on this node has taken some.
    stayed_here: BTreeSet<BatchSeq>,
    /// The queues whose dead letters wait for headroom.
    held: BTreeSet<QueueId>,
}

impl Outflow {
    pub fn new(identity: Identity) -> Self {
        Self {
            flow: Flow::new(identity.flow, identity.address),
            pushed: 0,
            settled: 0,
            router: None,
            routers_tried: 0,
            tried_at: Timestamp(0),
            paused_until: Timestamp(0),
            next_pause: Duration::ZERO,
            moved_at: Timestamp(0),
            is_watched: false,
            unreachable: BTreeMap::new(),
            shortfalls: BTreeMap::new(),
            bounced: BTreeSet::new(),
            stayed_here: BTreeSet::new(),
            held: BTreeSet::new(),
        }
    }

    fn is_current(&self, flow: FlowId, epoch: Epoch) -> bool {
        (flow, epoch) == (self.flow.id(), self.flow.epoch())
    }

    fn new_epoch(&mut self, now: Timestamp) {
        self.flow.fail(self.flow.epoch());
        self.shortfalls.clear();
        self.moved_at = now;
    }

    /// The router to send to. All of an epoch goes through one.
    fn choose(&mut self, routers: &[Address], now: Timestamp) -> Option<Address> {
        if self.flow.is_settled() && self.tried_at + DETOUR <= now {
            self.routers_tried = 0;
        }
        let router = routers[self.routers_tried.checked_rem(routers.len())?];
        if self.router.replace(router).is_some_and(|before| before != router) {
            self.new_epoch(now);
        }
        Some(router)
    }
}

impl<S: Store> Partition<S> {
    /// The oldest catalog index that a router may still be asked to route its dead letters by.
    pub fn oldest_catalog(&self) -> Option<CatalogIndex> {
        self.outflow.flow.oldest_catalog()
    }

    pub(super) fn handle_epoch_failed(&mut self, flow: FlowId, epoch: Epoch) {
        let (outflow, now) = (&mut self.outflow, self.cx.now);
        if outflow.is_current(flow, epoch) {
            outflow.new_epoch(now);
            if !outflow.next_pause.is_zero() {
                (outflow.routers_tried, outflow.tried_at) = (outflow.routers_tried + 1, now);
            }
            outflow.paused_until = now + outflow.next_pause;
            outflow.next_pause = (outflow.next_pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            self.timers.insert((outflow.paused_until, Timer::Wake));
        }
    }

    /// A batch or its verdict may have been lost.
    pub(super) fn fail_dead_letters(&mut self) {
        if !self.outflow.flow.is_settled() {
            self.handle_epoch_failed(self.outflow.flow.id(), self.outflow.flow.epoch());
        }
    }

    pub(super) fn check_silence(&mut self) {
        self.outflow.is_watched = false;
        if self.outflow.moved_at + MAX_SILENCE <= self.cx.now {
            self.fail_dead_letters();
        }
    }

    /// A link has come up, so whatever was stuck is worth another try.
    pub(super) fn restart_dead_letters(&mut self) {
        self.outflow.next_pause = Duration::ZERO;
        self.fail_dead_letters();
        for id in std::mem::take(&mut self.outflow.bounced) {
            self.roster.touch(id).into_iter().for_each(|entry| entry.queue.retry_dead_letters());
        }
    }

    pub(super) fn handle_deferred(&mut self, from: Address, deferred: Deferred) {
        let Deferred { flow, epoch, batch, share, partition, positions, queues } = deferred;
        let outflow = &mut self.outflow;
        if !outflow.is_current(flow, epoch) {
            return;
        } else if self.cx.now < *outflow.unreachable.entry(partition).or_insert(self.cx.now) + PATIENCE {
            return self.handle_epoch_failed(flow, epoch);
        }
        let shortfall = outflow.shortfalls.entry(batch).or_default();
        shortfall.positions.extend(positions);
        shortfall.queues.extend(queues);
        self.settle_share(from, Settled { flow, epoch, batch, share, refused: Vec::new(), unrouted: Vec::new() });
    }

    pub(super) fn handle_settled(&mut self, from: Address, settled: Settled) {
        if settled.flow == self.outflow.flow.id() {
            if let Port::Partition(partition) = from.port {
                self.outflow.unreachable.remove(&partition);
                let hosts = self.neighbours.hosts.get(&partition);
                let is_here = hosts.is_some_and(|hosts| hosts.contains(&self.identity.address.node));
                if is_here && (self.outflow.settled + 1..=self.outflow.pushed).contains(&settled.batch.0) {
                    self.outflow.stayed_here.insert(settled.batch);
                }
            }
            self.settle_share(from, settled);
        }
    }

    fn settle_share(&mut self, from: Address, settled: Settled) {
        let outflow = &mut self.outflow;
        outflow.flow.handle_settled(from, settled);
        while let Some(verdict) = outflow.flow.poll_settled() {
            outflow.settled += 1;
            (outflow.next_pause, outflow.moved_at) = (Duration::ZERO, self.cx.now);
            let mut shortfall = outflow.shortfalls.remove(&BatchSeq(outflow.settled)).unwrap_or_default();
            if !verdict.refused.is_empty() {
                shortfall.positions.extend(verdict.refused);
                shortfall.queues.clear();
            }
            shortfall.queues.sort_unstable();
            shortfall.queues.dedup();
            let (id, letters) = verdict.context;
            if !shortfall.positions.is_empty() {
                outflow.bounced.insert(id);
            }
            let stayed_here = outflow.stayed_here.remove(&BatchSeq(outflow.settled));
            if let Some(entry) = self.roster.touch(id) {
                entry.queue.note_destination(stayed_here);
                entry.queue.dead_letters_settled(letters, shortfall, &mut self.cx);
            }
        }
    }

    /// Fills the window, a batch from each queue in turn, and sends what has not been sent.
    ///
    /// The flow is in order, so a batch that finds no room holds up all others. While room is scarce, only urgent
    /// letters go: otherwise a worker's rejections could fill it, and none would come back to be acked.
    pub(super) fn send_dead_letters(&mut self, catalog: CatalogIndex) {
        let (outflow, now) = (&mut self.outflow, self.cx.now);
        if !outflow.held.is_empty() && self.cx.store.headroom() != Headroom::Scarce {
            std::mem::take(&mut outflow.held).into_iter().for_each(|id| _ = self.roster.touch(id));
        }
        if (outflow.flow.is_settled() && self.roster.mourning.is_empty()) || now < outflow.paused_until {
            return;
        }
        let Some(router) = outflow.choose(&self.neighbours.routers, now) else { return };
        if outflow.flow.is_settled() {
            outflow.moved_at = now;
        }
        let headroom = self.cx.store.headroom();
        let window = if headroom == Headroom::Ample { WINDOW_BYTES } else { NARROW_WINDOW_BYTES };
        while outflow.pushed - outflow.settled < WINDOW_BATCHES
            && outflow.flow.unsettled_bytes() < window
            && let Some(id) = self.roster.mourning.pop_front()
        {
            let Some(entry) = self.roster.entries.get_mut(&id) else { continue };
            let allowance = entry.queue.dead_letter_allowance(headroom, &mut self.cx);
            if allowance.is_none() {
                outflow.held.insert(id);
            }
            let Some((batch, letters)) = allowance.and_then(|bytes| entry.queue.next_dead_letters(bytes, &mut self.cx))
            else {
                entry.unlist(Listing::Mourning);
                continue;
            };
            outflow.flow.push(batch, catalog, (id, letters));
            outflow.pushed += 1;
            self.roster.mourning.push_back(id);
        }
        while let Some(publish) = outflow.flow.poll_send() {
            self.cx.out.send(router, Parcel::Publish(publish));
        }
        if !outflow.flow.is_settled() && !std::mem::replace(&mut outflow.is_watched, true) {
            self.timers.insert((outflow.moved_at + MAX_SILENCE, Timer::SilentDeadLetters));
        }
    }
}
