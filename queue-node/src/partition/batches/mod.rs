//! Batches from routers: taken once and in order, and answered when they are safe.

mod waiting;

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;
use warren_proto::flow::{Admission, Chain, FLOW_IDLE_LIMIT, Mark};
use warren_proto::parcel::{Parcel, Routed, Settled, Span, Stamp};
use warren_proto::{Address, Epoch, FlowId, MessageId, QueueId, Timestamp};
use warren_store::{Commit, Run, Store};

use super::{Partition, Timer};
use crate::outbound::Outbound;
use crate::queue::{Mode, Stored};

/// What a partition knows of one flow.
#[derive(Default)]
struct Inflow {
    chain: Chain,
    epoch: Epoch,
    mark: Mark,
    /// The store has its mark.
    logged: bool,
    /// A batch has come here at its first sending, so no later one can have reached an earlier run of the partition.
    witnessed: bool,
    heard: Timestamp,
    timer: Timestamp,
    /// Batches that wait for room, or for a queue. The source's window bounds them.
    waiting: VecDeque<Routed>,
    /// It is in a line of [`Inflows::stalled`], or in [`Inflows::held`].
    stalled: bool,
    /// Its source has been told that the disk is full, and nothing has been taken from it since.
    warned: bool,
}

#[derive(Default)]
pub(super) struct Inflows {
    flows: HashMap<FlowId, Inflow>,
    /// The flows whose batches wait for room, taking turns, in a line for each [`Claim`](warren_store::Claim).
    stalled: [VecDeque<FlowId>; 3],
    /// Which line is offered room first. While the disk is only slow, they take turns too.
    first_line: usize,
    /// What small batches have added since the store last had room.
    overtaking_bytes: usize,
    /// The flows whose next batch waits for one of its queues.
    held: Vec<FlowId>,
    /// Verdicts that wait for this round's commit.
    uncommitted: Vec<(Address, Settled)>,
    /// Verdicts that wait for their commit to be safe, oldest first.
    unsafe_yet: VecDeque<(Commit, Address, Settled)>,
    /// Scratch space for a span's destinations.
    targets: Vec<(QueueId, MessageId)>,
}

impl Inflows {
    pub fn release_verdicts(&mut self, commit: Commit, safe: Commit, out: &mut Outbound) {
        self.unsafe_yet.extend(self.uncommitted.drain(..).map(|(source, verdict)| (commit, source, verdict)));
        while let Some((_, source, verdict)) = self.unsafe_yet.pop_front_if(|(commit, ..)| *commit <= safe) {
            out.send(source, Parcel::Settled(verdict));
        }
    }

    /// Has the sources of all unanswered batches send them again.
    pub fn fail_all(&mut self, out: &mut Outbound) {
        let held = self.unsafe_yet.drain(..).map(|(_, source, verdict)| (source, verdict));
        let held =
            held.chain(self.uncommitted.drain(..)).map(|(source, verdict)| (source, verdict.flow, verdict.epoch));
        let waiting = self.flows.values().filter_map(|flow| flow.waiting.front());
        let mut epochs: Vec<_> =
            waiting.map(|Routed { stamp, .. }| (stamp.source, stamp.flow, stamp.epoch)).chain(held).collect();
        epochs.sort_unstable();
        epochs.dedup();
        epochs.into_iter().for_each(|(source, flow, epoch)| out.send(source, Parcel::EpochFailed(flow, epoch)));
    }
}

/// What [`Span::position`] says of each of a span's records.
pub(super) fn extent(span: &Span) -> Range<u32> {
    span.position..span.position.saturating_add(span.records.count())
}

/// Turns ranges of what [`Span::position`] says into positions in the batch, given [`Routed::positions`].
pub(super) fn in_batch(ranges: Vec<Range<u32>>, positions: &[u32]) -> Vec<Range<u32>> {
    if positions.is_empty() {
        return ranges;
    }
    let mut found: Vec<_> = ranges.into_iter().flatten().filter_map(|at| positions.get(at as usize).copied()).collect();
    found.sort_unstable();
    let stretches = found.chunk_by(|this, next| next - this <= 1);
    stretches.map(|stretch| stretch[0]..stretch[stretch.len() - 1].saturating_add(1)).collect()
}

impl<S: Store> Partition<S> {
    pub(super) fn recover_marks(&mut self, marks: Vec<(FlowId, Mark)>) {
        for (id, mark) in marks {
            let flow = self.hear_from(id);
            (flow.mark, flow.logged) = (mark, true);
        }
    }

    fn hear_from(&mut self, id: FlowId) -> &mut Inflow {
        let flow = self.inflows.flows.entry(id).or_insert_with(|| {
            let timer = self.cx.now + FLOW_IDLE_LIMIT;
            self.timers.insert((timer, Timer::IdleFlow(id)));
            Inflow { timer, ..Inflow::default() }
        });
        flow.heard = self.cx.now;
        flow
    }

    pub(super) fn keep_flow(&mut self, id: FlowId) {
        self.inflows.flows.get_mut(&id).into_iter().for_each(|flow| flow.heard = self.cx.now);
    }

    pub(super) fn check_idle_flow(&mut self, id: FlowId) {
        let Some(flow) = self.inflows.flows.get_mut(&id) else { return };
        flow.timer = if flow.waiting.is_empty() { flow.heard } else { self.cx.now } + FLOW_IDLE_LIMIT;
        if flow.timer <= self.cx.now {
            self.forget_flow(id);
        } else {
            self.timers.insert((flow.timer, Timer::IdleFlow(id)));
        }
    }

    pub(super) fn forget_flow(&mut self, id: FlowId) {
        let Some(flow) = self.inflows.flows.remove(&id) else { return };
        self.timers.remove(&(flow.timer, Timer::IdleFlow(id)));
        if flow.logged {
            self.cx.store.set_mark(id, None);
        }
    }

    pub(super) fn handle_routed(&mut self, routed: Routed) {
        let (stamp, can_go) = (routed.stamp, self.can_go_at_once(&routed));
        let flow = self.hear_from(stamp.flow);
        if stamp.epoch > flow.epoch {
            // The new epoch brings them again.
            flow.waiting.clear();
            (flow.epoch, flow.warned) = (stamp.epoch, false);
        }
        match flow.chain.admit(&stamp) {
            Admission::InOrder => {}
            Admission::Stale => return,
            Admission::Gap => return self.cx.out.send(stamp.source, Parcel::EpochFailed(stamp.flow, stamp.epoch)),
        }
        if flow.waiting.is_empty() && (can_go || flow.mark.duplicate(stamp.batch).is_some()) {
            return self.take_batch(routed);
        }
        self.put_in_line(routed);
    }

    fn take_batch(&mut self, Routed { stamp, share, dead_letters, spans, queues, positions, .. }: Routed) {
        let mut verdict = Settled::accepting(&stamp, share);
        let (distrusted, too_late) = (self.is_distrusted(&stamp), self.is_too_late(&stamp, &queues));
        let Some(flow) = self.inflows.flows.get_mut(&stamp.flow) else { return };
        (flow.witnessed, flow.warned) = (flow.witnessed || !stamp.resent, false);
        if let Some(refused) = flow.mark.duplicate(stamp.batch) {
            verdict.refused = refused.to_vec();
            // The original may not be safe yet.
            let logged = flow.logged;
            return self.answer(stamp.source, verdict, logged);
        } else if too_late {
            // The rest of the epoch shows as a gap. A router refuses the next, once it knows of the horizon too.
            flow.chain = Chain::default();
            flow.waiting.clear();
            return self.cx.out.send(stamp.source, Parcel::EpochFailed(stamp.flow, stamp.epoch));
        }
        let doubtful = distrusted && !flow.witnessed;
        let (mut logged, mut stranded) = (false, Vec::new());
        for span in spans {
            let destinations = queues.get(span.queues.start as usize..span.queues.end as usize).unwrap_or_default();
            if !self.moves.is_empty() && destinations.iter().any(|id| self.mode_of(id) == Some(Mode::Stranded)) {
                stranded.push(extent(&span));
            }
            logged |= self.take_span(span, destinations, doubtful, &mut verdict.refused);
        }
        if dead_letters {
            // A full queue drops a dead letter. To its source a refusal means that it must be sent again.
            verdict.refused.clear();
        }
        verdict.refused.append(&mut stranded);
        verdict.refused = in_batch(verdict.refused, &positions);
        if let Some(flow) = self.inflows.flows.get_mut(&stamp.flow) {
            flow.mark.advance(&stamp, &verdict.refused);
            if logged {
                flow.logged = true;
                self.cx.store.set_mark(stamp.flow, Some(&flow.mark));
            }
        }
        self.answer(stamp.source, verdict, logged);
    }

    fn is_distrusted(&self, stamp: &Stamp) -> bool {
        stamp.resent && stamp.catalog <= self.identity.since && self.cx.now < self.opened + FLOW_IDLE_LIMIT
    }

    /// Whether a batch is for a queue that may have been handed over. Only a source that has lost its lease sends one.
    fn is_too_late(&self, stamp: &Stamp, queues: &[QueueId]) -> bool {
        let has_left = |id| self.mode_of(id).is_none_or(|mode| mode == Mode::Leaving);
        stamp.catalog < self.neighbours.horizon && queues.iter().any(has_left)
    }

    fn mode_of(&self, id: &QueueId) -> Option<Mode> {
        self.roster.entries.get(id).filter(|entry| !entry.queue.is_deleted()).map(|entry| entry.queue.mode())
    }

    /// Gives a span to those of its queues that still exist, and says whether anything was logged.
    fn take_span(&mut self, span: Span, queues: &[QueueId], doubtful: bool, refused: &mut Vec<Range<u32>>) -> bool {
        let (targets, cx) = (&mut self.inflows.targets, &mut self.cx);
        let (mut logged, mut dying) = (false, Vec::new());
        targets.clear();
        for &id in queues {
            let Some(entry) = self.roster.touch(id).filter(|it| !it.queue.is_deleted() && !it.queue.is_arriving())
            else {
                continue;
            };
            let stored = match entry.queue.accept(&span.records, doubtful, cx) {
                Some(first) => Stored::NotYet(first),
                None => entry.queue.accept_part((span.position, span.records.clone()), doubtful, refused, cx),
            };
            match stored {
                Stored::NotYet(first) => targets.push((id, first)),
                Stored::Refused(ids) => {
                    targets.push((id, ids.start));
                    dying.push((id, ids));
                }
                Stored::InParts { logged: any } => logged |= any,
            }
        }
        if !targets.is_empty() {
            logged |= cx.store.append(&Run { records: span.records, at: cx.now }, targets);
        }
        for (id, ids) in dying {
            self.roster.touch(id).into_iter().for_each(|entry| entry.queue.condemn_refused(ids, cx));
        }
        logged
    }

    fn answer(&mut self, source: Address, verdict: Settled, when_safe: bool) {
        if when_safe {
            self.inflows.uncommitted.push((source, verdict));
        } else {
            self.cx.out.send(source, Parcel::Settled(verdict));
        }
    }
}
