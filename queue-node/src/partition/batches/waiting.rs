//! Batches that wait for room in the store, or for one of their queues. Their flows take turns.

use std::collections::VecDeque;

use warren_proto::parcel::{Parcel, Routed};
use warren_proto::{CatalogIndex, FlowId};
use warren_store::{Claim, Store};

use super::Inflow;
use crate::partition::Partition;

/// How many batches that waited for room are taken in one round. The others wait for the next.
const WAITING_BATCHES_PER_ROUND: usize = 64;

/// While the disk is behind, a batch up to this size need not wait with the floods that put it behind.
const SMALL_BATCH_BYTES: usize = 8 * 1024;

/// How much of such batches is taken each time that the disk is behind. Then they wait too.
const OVERTAKING_BYTES: usize = 1024 * 1024;

/// Each line of flows that wait for room, by its number.
const CLAIMS: [Claim; 3] = [Claim::Publisher, Claim::Consumer, Claim::DeadLetter];

/// A batch that a move waits for, being stamped below `awaited`, may use a consumer's space. Only that move may free
/// any more.
#[inline]
fn claim_of(routed: &Routed, awaited: CatalogIndex) -> Claim {
    match (routed.dead_letters, routed.stamp.from_consumer || routed.stamp.catalog < awaited) {
        (true, _) => Claim::DeadLetter,
        (false, true) => Claim::Consumer,
        (false, false) => Claim::Publisher,
    }
}

fn size(routed: &Routed) -> usize {
    routed.spans.iter().map(|span| span.records.size()).sum()
}

impl Inflow {
    /// The line that it belongs in. Its newest batch knows best what its source is doing, and a move may wait for its oldest.
    fn line(&self, awaited: CatalogIndex) -> usize {
        let ends = self.waiting.front().into_iter().chain(self.waiting.back());
        ends.map(|routed| claim_of(routed, awaited)).max().unwrap_or(Claim::Publisher) as usize
    }
}

impl<S: Store> Partition<S> {
    /// Whether a batch has nothing to wait for, but perhaps the earlier ones of its flow.
    #[inline]
    pub(super) fn can_go_at_once(&mut self, routed: &Routed) -> bool {
        self.need_not_queue(routed) && self.fits(routed) && !self.is_held(routed)
    }

    pub(super) fn put_in_line(&mut self, routed: Routed) {
        let (stamp, line) = (routed.stamp, claim_of(&routed, self.moves.awaited) as usize);
        let Some(flow) = self.inflows.flows.get_mut(&stamp.flow) else { return };
        let is_promoted = line > flow.line(self.moves.awaited);
        flow.waiting.push_back(routed);
        if !std::mem::replace(&mut flow.stalled, true) {
            self.inflows.stalled[line].push_back(stamp.flow);
        } else if is_promoted && let Some(place) = self.inflows.stalled[0].iter().position(|&id| id == stamp.flow) {
            self.inflows.stalled[0].remove(place);
            self.inflows.stalled[line].push_back(stamp.flow);
        }
    }

    pub(in crate::partition) fn promote_awaited_batches(&mut self) {
        for id in std::mem::take(&mut self.inflows.stalled[Claim::Publisher as usize]) {
            self.line_up(id);
        }
    }

    fn line_up(&mut self, id: FlowId) {
        let line = self.inflows.flows.get(&id).map_or(0, |flow| flow.line(self.moves.awaited));
        self.inflows.stalled[line].push_back(id);
    }

    /// Whether a batch has room without waiting in line for it.
    #[inline]
    fn need_not_queue(&mut self, routed: &Routed) -> bool {
        let (claim, inflows) = (claim_of(routed, self.moves.awaited), &mut self.inflows);
        if inflows.stalled[claim as usize].is_empty() && self.cx.store.has_room(claim) {
            inflows.overtaking_bytes = 0;
            return true;
        }
        let bytes = size_of::<Routed>() + size(routed);
        let may_overtake = bytes <= SMALL_BATCH_BYTES && inflows.overtaking_bytes < OVERTAKING_BYTES;
        inflows.overtaking_bytes += if may_overtake { bytes } else { 0 };
        may_overtake && !self.cx.store.is_full(claim)
    }

    /// Whether a queue that a batch is for cannot take it yet.
    #[inline]
    fn is_held(&self, routed: &Routed) -> bool {
        let holds = |id| self.roster.entries.get(id).is_some_and(|entry| entry.queue.holds_batches());
        !(self.moves.is_empty() && self.gatherings.is_empty()) && routed.queues.iter().any(holds)
    }

    fn fits(&self, routed: &Routed) -> bool {
        self.cx.store.fits(size(routed))
    }

    fn next_batch(&self, id: FlowId) -> Option<&Routed> {
        self.inflows.flows.get(&id)?.waiting.front()
    }

    pub(in crate::partition) fn release_held_flows(&mut self) {
        for id in std::mem::take(&mut self.inflows.held) {
            if self.next_batch(id).is_some_and(|routed| self.is_held(routed)) {
                self.inflows.held.push(id);
            } else {
                self.line_up(id);
            }
        }
    }

    /// A line of stalled flows that there is room for, dead letters first.
    fn line_with_room(&self) -> Option<usize> {
        let can_move = |&line: &usize| {
            let first = self.inflows.stalled[line].front();
            first.is_some_and(|&id| self.next_batch(id).is_none_or(|routed| self.fits(routed)))
                && self.cx.store.has_room(CLAIMS[line])
        };
        [Claim::DeadLetter as usize, self.inflows.first_line, 1 - self.inflows.first_line].into_iter().find(can_move)
    }

    /// Tells the clients whose batches wait for disk space. Those that have yet to hear are at the back of a line.
    fn warn_stalled_flows(&mut self) {
        for claim in [Claim::Publisher, Claim::Consumer] {
            let line = &self.inflows.stalled[claim as usize];
            if line.is_empty() || !self.cx.store.is_full(claim) {
                continue;
            }
            for id in line.iter().rev() {
                let Some(flow) = self.inflows.flows.get_mut(id) else { continue };
                let Some(routed) = flow.waiting.front() else { continue };
                if std::mem::replace(&mut flow.warned, true) {
                    break;
                }
                self.cx.out.send(routed.stamp.source, Parcel::DiskFull(*id, routed.stamp.batch));
            }
        }
    }

    pub(in crate::partition) fn can_admit(&self) -> bool {
        self.line_with_room().is_some()
    }

    pub(in crate::partition) fn admit_waiting(&mut self) {
        for _ in 0..WAITING_BATCHES_PER_ROUND {
            let Some(line) = self.line_with_room() else { break };
            (self.inflows.first_line, self.inflows.overtaking_bytes) = (usize::from(line == 0), 0);
            let Some(id) = self.inflows.stalled[line].pop_front() else { return };
            if self.next_batch(id).is_some_and(|routed| self.is_held(routed)) {
                self.inflows.held.push(id);
                continue;
            }
            let Some(flow) = self.inflows.flows.get_mut(&id) else { continue };
            let routed = flow.waiting.pop_front();
            flow.heard = self.cx.now;
            flow.stalled = !flow.waiting.is_empty();
            if flow.stalled {
                self.line_up(id);
            } else {
                flow.waiting = VecDeque::new();
            }
            routed.into_iter().for_each(|routed| self.take_batch(routed));
        }
        self.warn_stalled_flows();
    }
}
