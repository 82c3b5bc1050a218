//! A set of queues over one store. Events go in through `handle_*`, and [`Partition::flush`] ends the round.

mod batches;
mod census;
mod commands;
mod dead_letters;
mod dues;
mod gathering;
mod moves;
mod parking;
mod roster;
mod stopping;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warren_proto::parcel::Parcel;
use warren_proto::{Address, CatalogIndex, FlowId, NodeId, PartitionId, QueueId, Timestamp};
use warren_runtime::Budget;
use warren_store::{Contents, Store};

use self::batches::Inflows;
use self::census::Census;
use self::dead_letters::Outflow;
use self::dues::{Due, Dues};
use self::gathering::{Cause, Gatherings};
use self::moves::Moves;
use self::parking::Parked;
use self::roster::{Listing, Roster};
pub use self::stopping::refuse;
use crate::context::{Context, Stall};
use crate::queue::Queue;
use crate::rules::Rules;

/// How many queues that are busy with older work get a go in one round. The others wait for the next.
const BUSY_QUEUES_PER_ROUND: usize = 8;

/// How many timers fire in one round. The others wait for the next.
const TIMERS_PER_ROUND: usize = 64;

/// After a restart, a queue with messages must read the first to know when it expires. So many do that at once, and so
/// many more each millisecond, which leaves the disk to the queues that clients ask for. Those never wait.
pub(crate) const BACKLOGS_WOKEN_AT_ONCE: usize = 256;
const BACKLOGS_WOKEN_PER_MS: u64 = 16;

/// One run of a partition, as other stages know it.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// Where it is.
    pub address: Address,
    /// The flow of its dead letters. It must be new.
    pub flow: FlowId,
    /// The catalog's index when this run began. A resent batch with no later index may have been delivered and then
    /// lost by an earlier run, so it is delivered as `redelivered`.
    pub since: CatalogIndex,
    /// It is one leader's term, and takes over the consumers of the last.
    pub replicated: bool,
}

/// What a partition must know of the rest of the cluster.
#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    /// The routers that dead letters can be sent to, nearest first. While there is none they wait.
    pub routers: Vec<Address>,
    /// The nodes that have each partition.
    pub hosts: BTreeMap<PartitionId, Vec<NodeId>>,
    /// No source has a batch that is stamped below this any more.
    pub horizon: CatalogIndex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Queue(QueueId),
    IdleFlow(FlowId),
    SilentDeadLetters,
    Moves,
    /// The flush that follows sees for itself that a wait is over.
    Wake,
}

/// The queues of one partition, with the flows into them and out of them.
pub struct Partition<S> {
    identity: Identity,
    opened: Timestamp,
    neighbours: Arc<Neighbours>,
    cx: Context<S>,
    roster: Roster,
    census: Census,
    inflows: Inflows,
    outflow: Outflow,
    moves: Moves,
    gatherings: Gatherings,
    parked: Parked,
    dues: Dues,
    /// The queues that the catalog can now be asked to delete.
    deletions: Vec<QueueId>,
    /// Where the turns of [`Context::crowded`] go on.
    next_crowded: QueueId,
    timers: BTreeSet<(Timestamp, Timer)>,
}

impl<S: Store> Partition<S> {
    /// Takes over a store that held `contents`. `queues` is all that the catalog places in the partition, so whatever
    /// else the store holds is deleted.
    pub fn new(
        identity: Identity,
        store: S,
        contents: Contents,
        queues: impl IntoIterator<Item = (QueueId, Rules)>,
        now: Timestamp,
    ) -> Self {
        let mut partition = Self {
            identity,
            opened: now,
            neighbours: Arc::default(),
            cx: Context::new(store, identity.replicated, now),
            roster: Roster::default(),
            census: Census::default(),
            inflows: Inflows::default(),
            outflow: Outflow::new(identity),
            moves: Moves::default(),
            gatherings: Gatherings::default(),
            parked: Parked::default(),
            dues: Dues::default(),
            deletions: Vec::new(),
            next_crowded: QueueId(0),
            timers: BTreeSet::new(),
        };
        let mut plans = Vec::new();
        for (id, mut rules) in queues {
            plans.extend(rules.moving.take().map(|plan| (id, *plan)));
            partition.handle_declared(id, rules, now);
        }
        for held in &contents.queues {
            match partition.roster.touch(held.queue) {
                Some(entry) => entry.queue.recover(held, &mut partition.cx),
                None => partition.cx.store.delete(held.queue),
            }
        }
        partition.recover_marks(contents.marks);
        if identity.replicated {
            partition.gather(Cause::Failover, partition.roster.ids(), None);
        } else {
            partition.roster.entries.values_mut().for_each(|entry| entry.queue.renumber(now));
            partition
                .wake_gradually(contents.queues.iter().filter(|held| !held.live.is_empty()).map(|held| held.queue));
        }
        plans.into_iter().for_each(|(id, plan)| partition.follow_move(id, Some(plan)));
        partition
    }

    fn wake_gradually(&mut self, backlogs: impl Iterator<Item = QueueId>) {
        for (position, id) in (0..).zip(backlogs.skip(BACKLOGS_WOKEN_AT_ONCE)) {
            let Some(entry) = self.roster.entries.get_mut(&id) else { continue };
            let at = Timestamp(self.cx.now.0 + 1 + position / BACKLOGS_WOKEN_PER_MS);
            entry.unlist(Listing::Touched);
            entry.timer = Some(at);
            self.timers.insert((at, Timer::Queue(id)));
            self.census.note(id, &entry.queue, &mut entry.record, self.cx.now);
        }
        let Roster { entries, touched, .. } = &mut self.roster;
        touched.retain(|id| entries.get(id).is_some_and(|entry| entry.timer.is_none()));
    }

    /// Replaces what it knows of the cluster. Cheap when that has not changed.
    #[inline]
    pub fn set_neighbours(&mut self, neighbours: &Arc<Neighbours>) {
        if !Arc::ptr_eq(&self.neighbours, neighbours) {
            self.neighbours = neighbours.clone();
        }
    }

    /// Has large messages wait in their queues while consumers have more of them unread than `overdrafts` allows.
    pub fn limit_overdrafts(&mut self, overdrafts: Budget) {
        self.cx.overdrafts = overdrafts;
    }

    fn is_crowd_gone(&self) -> bool {
        !self.cx.crowded.is_empty() && !self.cx.overdrafts.is_short()
    }

    /// Its store, for whoever drives that.
    pub fn store(&mut self) -> &mut S {
        &mut self.cx.store
    }

    /// The catalog has a queue in this partition, or on its way to or from it. It says so again at each change.
    pub fn handle_declared(&mut self, id: QueueId, mut rules: Rules, now: Timestamp) {
        self.cx.now = now;
        let plan = rules.moving.take().map(|plan| *plan);
        if let Some(entry) = self.roster.touch(id) {
            entry.queue.amend(rules, now);
        } else {
            self.cx.store.create(id, rules.durable);
            self.roster.insert(id, Queue::new(id, rules, now));
        }
        self.follow_move(id, plan);
    }

    /// The catalog no longer has a queue here.
    pub fn handle_removed(&mut self, id: QueueId) {
        if let Some(entry) = self.roster.touch(id) {
            entry.queue.delete(&mut self.cx);
        }
        self.moves.forget(id);
    }

    /// The queues that it knows, in order.
    #[cfg(test)]
    pub fn queues(&self) -> Vec<QueueId> {
        self.roster.ids()
    }

    /// A queue that the catalog must be asked to delete, until [`Partition::handle_deleted`] can be called.
    pub fn poll_deletion(&mut self) -> Option<QueueId> {
        self.deletions.pop()
    }

    /// The catalog has deleted a queue as it was asked to, and every front knows.
    pub fn handle_deleted(&mut self, id: QueueId) {
        self.handle_removed(id);
        for (asker, response) in self.cx.deleting.remove(&id).unwrap_or_default() {
            self.cx.out.reply(asker, response);
        }
    }

    /// The store has loaded messages that a queue asked for.
    pub fn handle_loaded(&mut self, id: QueueId) {
        self.roster.touch(id);
    }

    /// Takes a parcel. The caller has passed on the catalog's changes up to the index that the parcel names.
    pub fn handle_parcel(&mut self, from: Address, parcel: Parcel, now: Timestamp) {
        self.cx.now = now;
        match parcel {
            Parcel::Routed(routed) => self.handle_routed(routed),
            Parcel::FlowEnded(flow) => self.forget_flow(flow),
            Parcel::FlowWaits(flow) => self.keep_flow(flow),
            Parcel::Command(command) => self.handle_command(from, command),
            Parcel::Settled(settled) => self.handle_settled(from, settled),
            Parcel::EpochFailed(flow, epoch) => self.handle_epoch_failed(flow, epoch),
            Parcel::Deferred(deferred) => self.handle_deferred(from, deferred),
            Parcel::Transfer(envelope) => self.handle_transfer(from, envelope),
            _ => {}
        }
    }

    /// The link to a node has come up.
    pub fn handle_up(&mut self, now: Timestamp) {
        self.cx.now = now;
        self.restart_dead_letters();
    }

    /// The link to a node has broken.
    pub fn handle_down(&mut self, node: NodeId, now: Timestamp) {
        self.cx.now = now;
        self.release_node(node);
        self.fail_dead_letters();
    }

    /// Does what the round's events have made possible, and commits. The parcels are to be sent in the order given.
    ///
    /// Dead letters are routed as of `catalog`.
    pub fn flush(&mut self, catalog: CatalogIndex, now: Timestamp) -> impl Iterator<Item = (Address, Parcel)> + '_ {
        self.cx.now = now;
        self.fire_timers();
        self.pay_dues();
        if !(self.parked.is_empty() && self.gatherings.is_empty()) {
            // Those who reattach come first, and then whoever has waited for them.
            self.unpark();
            self.end_gatherings();
            self.unpark();
        }
        self.release_held_flows();
        self.admit_waiting();
        while let Some(id) = self.roster.touched.pop_front() {
            self.run_queue(id, Listing::Touched);
        }
        // One in each round and in turn, since each reads a large message before it knows whether there is room.
        if self.is_crowd_gone()
            && let Some(&id) = self.cx.crowded.range(self.next_crowded..).next().or(self.cx.crowded.first())
        {
            self.cx.crowded.remove(&id);
            self.next_crowded = QueueId(id.0 + 1);
            self.roster.touch(id);
        }
        for _ in 0..self.roster.busy.len().min(BUSY_QUEUES_PER_ROUND) {
            if let Some(id) = self.roster.busy.pop_front() {
                self.run_queue(id, Listing::Busy);
            }
        }
        self.send_dead_letters(catalog);
        self.advance_moves();
        self.release_held_flows();
        while let Some(id) = self.cx.unrequested.pop() {
            if self.identity.replicated { self.dues.push(Due::Deletion(id)) } else { self.deletions.push(id) }
        }
        let commit = self.cx.store.commit();
        self.dues.commit(commit);
        self.inflows.release_verdicts(commit, self.cx.store.safe(), &mut self.cx.out);
        self.cx.out.drain()
    }

    /// When it next needs a flush, if nothing else happens. A time that has passed means at once.
    pub fn deadline(&self) -> Option<Timestamp> {
        let unfinished = !self.roster.touched.is_empty() || !self.roster.busy.is_empty() || self.can_admit();
        let is_wait_over = self.has_dues()
            || self.is_crowd_gone()
            || self.unparkable().next().is_some()
            || self.ripe_gathering().is_some();
        if unfinished || is_wait_over { Some(Timestamp(0)) } else { self.timers.first().map(|(at, _)| *at) }
    }

    fn fire_timers(&mut self) {
        for _ in 0..TIMERS_PER_ROUND {
            let Some(&(at, timer)) = self.timers.first().filter(|(at, _)| *at <= self.cx.now) else { return };
            self.timers.remove(&(at, timer));
            match timer {
                Timer::Queue(id) => {
                    if let Some(entry) = self.roster.touch(id) {
                        entry.timer = None;
                    }
                }
                Timer::IdleFlow(flow) => self.check_idle_flow(flow),
                Timer::SilentDeadLetters => self.check_silence(),
                Timer::Moves => self.tick_moves(),
                Timer::Wake => {}
            }
        }
    }

    fn run_queue(&mut self, id: QueueId, listing: Listing) {
        let Some(entry) = self.roster.entries.get_mut(&id) else { return };
        entry.unlist(listing);
        if entry.queue.run(&mut self.cx) == Err(Stall::Yielded) && entry.list(Listing::Busy) {
            self.roster.busy.push_back(id);
        }
        if self.identity.replicated {
            entry.queue.update_memo(&mut self.cx);
        }
        if entry.queue.is_mourning(self.cx.now) && entry.list(Listing::Mourning) {
            self.roster.mourning.push_back(id);
        }
        self.census.note(id, &entry.queue, &mut entry.record, self.cx.now);
        // A timer is only ever made earlier. One that fires early costs a run that finds nothing to do.
        let finished = entry.queue.is_finished();
        let deadline = entry.queue.deadline().filter(|_| !finished);
        if finished || deadline.is_some_and(|at| entry.timer.is_none_or(|set| at < set)) {
            if let Some(set) = std::mem::replace(&mut entry.timer, deadline) {
                self.timers.remove(&(set, Timer::Queue(id)));
            }
            self.timers.extend(deadline.map(|at| (at, Timer::Queue(id))));
        }
        if finished {
            self.roster.entries.remove(&id);
            self.cx.store.delete(id);
        }
    }
}
