//! The flow that carries a partition's dead letters to a router.

use std::collections::BTreeSet;
use std::time::Duration;

use warren_proto::flow::Flow;
use warren_proto::parcel::{DeathReason, Parcel, Settled};
use warren_proto::{Address, CatalogIndex, Epoch, FlowId, IdRange, QueueId, Timestamp};
use warren_store::Store;

use super::roster::Listing;
use super::{Identity, Partition, Timer};

/// Unsettled dead letters of one partition, in bytes and in batches. At either limit the rest wait in the store.
const WINDOW_BYTES: usize = 2 * 1024 * 1024;
const WINDOW_BATCHES: usize = 1024;

/// A failed epoch is sent again at once. If that fails too there is a pause, which doubles between these bounds.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Outflow {
    flow: Flow<(QueueId, IdRange)>,
    batches: usize,
    router: Option<Address>,
    paused_until: Timestamp,
    next_pause: Duration,
    /// The queues whose dead letters have found a destination unavailable since a node last came up.
    bounced: BTreeSet<QueueId>,
}

impl Outflow {
    pub fn new(identity: Identity) -> Self {
        Self {
            flow: Flow::new(identity.flow, identity.address),
            batches: 0,
            router: None,
            paused_until: Timestamp(0),
            next_pause: Duration::ZERO,
            bounced: BTreeSet::new(),
        }
    }
}

impl<S: Store> Partition<S> {
    /// Names the router for dead letters. While there is none they wait.
    pub fn set_router(&mut self, router: Option<Address>) {
        if std::mem::replace(&mut self.outflow.router, router) != router {
            self.outflow.flow.fail(self.outflow.flow.epoch());
        }
    }

    /// The oldest catalog index that a router may still be asked to route its dead letters by.
    pub fn oldest_catalog(&self) -> Option<CatalogIndex> {
        self.outflow.flow.oldest_catalog()
    }

    pub(super) fn handle_epoch_failed(&mut self, flow: FlowId, epoch: Epoch) {
        let outflow = &mut self.outflow;
        if flow == outflow.flow.id() && outflow.flow.fail(epoch) {
            outflow.paused_until = self.cx.now + outflow.next_pause;
            outflow.next_pause = (outflow.next_pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            self.timers.insert((outflow.paused_until, Timer::ResendDeadLetters));
        }
    }

    /// A link has changed, so a batch or its verdict may have been lost.
    pub(super) fn fail_dead_letters(&mut self) {
        if !self.outflow.flow.is_settled() {
            self.handle_epoch_failed(self.outflow.flow.id(), self.outflow.flow.epoch());
        }
    }

    /// A link has come up, so whatever was stuck is worth another try.
    pub(super) fn restart_dead_letters(&mut self) {
        self.outflow.next_pause = Duration::ZERO;
        self.fail_dead_letters();
        for id in std::mem::take(&mut self.outflow.bounced) {
            if let Some(condemned) = self.roster.touch(id).and_then(|entry| entry.queue.condemned()) {
                condemned.resume();
            }
        }
    }

    pub(super) fn handle_settled(&mut self, from: Address, settled: Settled) {
        let outflow = &mut self.outflow;
        if settled.flow != outflow.flow.id() {
            return;
        }
        outflow.flow.handle_settled(from, settled);
        while let Some(verdict) = outflow.flow.poll_settled() {
            outflow.batches -= 1;
            outflow.next_pause = Duration::ZERO;
            let (id, ids) = verdict.context;
            let reason = verdict.batch.death.map_or(DeathReason::Rejected, |death| death.reason);
            if let Some(entry) = self.roster.touch(id) {
                entry.queue.dead_letters_settled((ids, reason), &verdict.refused, &mut self.cx);
            }
            if !verdict.refused.is_empty() {
                outflow.bounced.insert(id);
            }
        }
    }

    /// Fills the window, a batch from each queue in turn, and sends what has not been sent.
    pub(super) fn send_dead_letters(&mut self, catalog: CatalogIndex) {
        let outflow = &mut self.outflow;
        let Some(router) = outflow.router.filter(|_| outflow.paused_until <= self.cx.now) else { return };
        while outflow.batches < WINDOW_BATCHES
            && outflow.flow.unsettled_bytes() < WINDOW_BYTES
            && let Some(id) = self.roster.mourning.pop_front()
        {
            let Some(entry) = self.roster.entries.get_mut(&id) else { continue };
            let Some((batch, ids)) = entry.queue.next_dead_letters(&mut self.cx) else {
                entry.unlist(Listing::Mourning);
                continue;
            };
            outflow.flow.push(batch, catalog, (id, ids));
            outflow.batches += 1;
            self.roster.mourning.push_back(id);
        }
        while let Some(publish) = outflow.flow.poll_send() {
            self.cx.out.send(router, Parcel::Publish(publish));
        }
    }
}
