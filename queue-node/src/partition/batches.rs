//! Batches from routers: taken once and in order, and answered when they are safe.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;
use warren_proto::flow::{Admission, Chain, FLOW_IDLE_LIMIT, Mark};
use warren_proto::parcel::{Parcel, Routed, Settled, Span, Stamp};
use warren_proto::{Address, CatalogIndex, Epoch, FlowId, MessageId, QueueId, Timestamp};
use warren_store::{Commit, Run, Store};

use super::{Partition, Timer};
use crate::outbound::Outbound;

/// How many batches that waited for room are taken in one round. The others wait for the next.
const WAITING_BATCHES_PER_ROUND: usize = 64;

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
    /// Batches that wait for room. The source's window bounds them.
    waiting: VecDeque<Routed>,
    /// It is in a line of [`Inflows::stalled`].
    stalled: bool,
}

pub(super) struct Inflows {
    flows: HashMap<FlowId, Inflow>,
    /// The flows whose batches wait for room, taking turns: those of publishers, and those of dead letters.
    stalled: [VecDeque<FlowId>; 2],
    /// Verdicts that wait for this round's commit.
    uncommitted: Vec<(Address, Settled)>,
    /// Verdicts that wait for their commit to be safe, oldest first.
    unsafe_yet: VecDeque<(Commit, Address, Settled)>,
    /// Batches up to this catalog index may have been sent to an earlier run of the partition.
    since: CatalogIndex,
    opened: Timestamp,
    /// Scratch space for a span's destinations.
    targets: Vec<(QueueId, MessageId)>,
}

impl Inflows {
    pub fn new(since: CatalogIndex, opened: Timestamp) -> Self {
        Self {
            flows: HashMap::default(),
            stalled: Default::default(),
            uncommitted: Vec::new(),
            unsafe_yet: VecDeque::new(),
            since,
            opened,
            targets: Vec::new(),
        }
    }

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
        let (stamp, line) = (routed.stamp, usize::from(routed.dead_letters));
        let has_room = self.inflows.stalled[line].is_empty() && self.cx.store.has_room(routed.dead_letters);
        let flow = self.hear_from(stamp.flow);
        if stamp.epoch > flow.epoch {
            // The new epoch brings them again.
            flow.waiting.clear();
            flow.epoch = stamp.epoch;
        }
        match flow.chain.admit(&stamp) {
            Admission::InOrder => {}
            Admission::Stale => return,
            Admission::Gap => return self.cx.out.send(stamp.source, Parcel::EpochFailed(stamp.flow, stamp.epoch)),
        }
        if flow.waiting.is_empty() && (has_room || flow.mark.duplicate(stamp.batch).is_some()) {
            return self.take_batch(routed);
        }
        flow.waiting.push_back(routed);
        if !std::mem::replace(&mut flow.stalled, true) {
            self.inflows.stalled[line].push_back(stamp.flow);
        }
    }

    /// A line of stalled flows that there is room for, dead letters first.
    fn line_with_room(&self) -> Option<usize> {
        let can_move = |reserved: &bool| {
            !self.inflows.stalled[usize::from(*reserved)].is_empty() && self.cx.store.has_room(*reserved)
        };
        [true, false].into_iter().find(can_move).map(usize::from)
    }

    pub(super) fn can_admit(&self) -> bool {
        self.line_with_room().is_some()
    }

    pub(super) fn admit_waiting(&mut self) {
        for _ in 0..WAITING_BATCHES_PER_ROUND {
            let Some(line) = self.line_with_room().map(|line| &mut self.inflows.stalled[line]) else { return };
            let Some(id) = line.pop_front() else { return };
            let Some(flow) = self.inflows.flows.get_mut(&id) else { continue };
            let routed = flow.waiting.pop_front();
            flow.heard = self.cx.now;
            flow.stalled = !flow.waiting.is_empty();
            line.extend(flow.stalled.then_some(id));
            routed.into_iter().for_each(|routed| self.take_batch(routed));
        }
    }

    fn take_batch(&mut self, Routed { stamp, share, dead_letters, spans, queues, .. }: Routed) {
        let mut verdict = Settled::accepting(&stamp, share);
        let distrusted = self.is_distrusted(&stamp);
        let Some(flow) = self.inflows.flows.get_mut(&stamp.flow) else { return };
        flow.witnessed |= !stamp.resent;
        if let Some(refused) = flow.mark.duplicate(stamp.batch) {
            verdict.refused = refused.to_vec();
            // The original may not be safe yet.
            let logged = flow.logged;
            return self.answer(stamp.source, verdict, logged);
        }
        let doubtful = distrusted && !flow.witnessed;
        let mut logged = false;
        for span in spans {
            let destinations = queues.get(span.queues.start as usize..span.queues.end as usize).unwrap_or_default();
            logged |= self.take_span(span, destinations, doubtful, &mut verdict.refused);
        }
        if dead_letters {
            // A full queue drops a dead letter. To its source a refusal means that it must be sent again.
            verdict.refused.clear();
        }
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
        stamp.resent && stamp.catalog <= self.inflows.since && self.cx.now < self.inflows.opened + FLOW_IDLE_LIMIT
    }

    /// Gives a span to those of its queues that still exist, and says whether anything was logged.
    fn take_span(&mut self, span: Span, queues: &[QueueId], doubtful: bool, refused: &mut Vec<Range<u32>>) -> bool {
        let (targets, cx) = (&mut self.inflows.targets, &mut self.cx);
        let mut logged = false;
        targets.clear();
        for &id in queues {
            let Some(entry) = self.roster.touch(id).filter(|entry| !entry.queue.is_deleted()) else { continue };
            match entry.queue.accept(&span.records, doubtful, cx) {
                Some(first) => targets.push((id, first)),
                None => logged |= entry.queue.accept_part((span.position, span.records.clone()), doubtful, refused, cx),
            }
        }
        if !targets.is_empty() {
            logged |= cx.store.append(&Run { records: span.records, at: cx.now }, targets);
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
