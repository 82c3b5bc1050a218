//! A queue's own part in a move: what is left to copy, and what is handed over at the end.

use std::collections::VecDeque;

use prost::Message;
use warren_proto::parcel::Refusal;
use warren_proto::{CatalogIndex, IdRange, IdSet, MessageId, Timestamp};
use warren_store::{QueueContents, Run, Store};

use super::condemned::{cause_of_death, mark_of_death};
use super::memo::{ConsumerName, Memo};
use super::{Life, Mode, Queue};
use crate::context::Context;

/// While a copy is behind, this many bytes are copied for each that publishers add, so it always catches up.
const COPIED_PER_ADDED: usize = 2;

/// By how many bytes of copying they may run ahead of that. Then their batches wait.
const MAX_DEBT_BYTES: usize = 4 * 1024 * 1024;

/// How a copy differs from its queue.
#[derive(Debug, Default)]
pub(crate) struct Trail {
    pub uncopied: IdSet,
    /// Messages that have gone since they were copied, and perhaps some around them that never were.
    pub removed: IdSet,
    /// The copy is getting on, so publishers gain something by waiting for it.
    pub is_pressing: bool,
    debt_bytes: usize,
}

impl Trail {
    pub(super) fn add(&mut self, ids: IdRange, bytes: usize) {
        let is_behind = self.is_pressing && !self.uncopied.is_empty();
        self.debt_bytes = if is_behind { self.debt_bytes + COPIED_PER_ADDED * bytes } else { 0 };
        self.uncopied.insert(ids);
    }

    pub(super) fn remove(&mut self, ids: IdRange) {
        if self.uncopied.remove(ids) < ids.len() {
            self.removed.insert(ids);
        }
    }

    pub(super) fn holds_back_publishers(&self) -> bool {
        self.is_pressing && self.debt_bytes > MAX_DEBT_BYTES && !self.uncopied.is_empty()
    }
}

/// Something that is true of a range of messages. A queue has too many of these for one parcel.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Fact {
    #[prost(enumeration = "Topic", tag = 1)]
    topic: i32,
    #[prost(uint64, tag = 2)]
    start: u64,
    #[prost(uint64, tag = 3)]
    end: u64,
    #[prost(uint32, tag = 4)]
    number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Topic {
    Removed = 0,
    /// `number` is their count of returns, or the mark of their death.
    Returns = 1,
    /// They are the next among those that have come back to a quorum queue.
    Returned = 2,
    /// A quorum queue's normal message `start` came before its high-priority message `end`.
    Alternation = 3,
}

impl Fact {
    pub fn new(topic: Topic, ids: IdRange, number: u32) -> Self {
        Self { topic: topic.into(), start: ids.start.0, end: ids.end.0, number }
    }

    pub fn ids(&self) -> IdRange {
        IdRange { start: MessageId(self.start), end: MessageId(self.end) }
    }
}

/// The rest of a queue's state.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Handover {
    #[prost(message, required, tag = 1)]
    memo: Memo,
    /// The size of the bodies that are ready or held, if a byte limit has made it known.
    #[prost(uint64, optional, tag = 2)]
    body_bytes: Option<u64>,
    /// Where a quorum queue is in the turns of its priorities.
    #[prost(uint64, tag = 3)]
    turn: u64,
    /// A quorum queue is refusing messages until it has shrunk.
    #[prost(bool, tag = 4)]
    full: bool,
    /// A consumer of each front that has any.
    #[prost(message, repeated, tag = 5)]
    pub fronts: Vec<ConsumerName>,
}

impl Queue {
    /// Whether it is to stay where it is, or else whether the catalog has switched it to its next partition.
    pub fn set_departure<S: Store>(&mut self, switched: Option<bool>, cx: &mut Context<S>) {
        self.is_departing = switched.is_some();
        self.trail.take_if(|_| switched.is_none());
        if switched == Some(true) && self.mode != Mode::Leaving {
            let active = self.active_name();
            let memo = self.memo.get_or_insert_default();
            memo.active = active;
            if cx.replicated {
                // No replica can then lead without knowing of the switch, and take the queue for unused.
                cx.store.set_memo(self.id, memo.encode_to_vec().into());
            }
            self.mode = Mode::Leaving;
            self.refuse_requests(Refusal::NotLeader, cx);
        }
    }

    /// Starts a copy from the beginning.
    pub fn start_trail(&mut self) {
        let held = self.consumers.iter().flat_map(|consumer| consumer.held.ranges());
        let dead = self.condemned.iter().flat_map(|condemned| condemned.ranges());
        let uncopied = self.ready.ranges().chain(held).chain(dead).collect();
        self.trail = Some(Box::new(Trail { uncopied, ..Trail::default() }));
    }

    pub fn trail(&mut self) -> Option<&mut Trail> {
        self.trail.as_deref_mut()
    }

    /// The next messages to copy, unless there are none or the store has to load them. The one that reaches `bytes` is
    /// the last.
    pub fn next_to_copy<S: Store>(&mut self, bytes: usize, cx: &mut Context<S>) -> Option<(MessageId, Run)> {
        let trail = self.trail.as_mut()?;
        let ids = trail.uncopied.first()?;
        let mut run = cx.store.read(self.id, ids.start)?;
        run.records = run.records.take_within(u32::try_from(ids.len()).unwrap_or(u32::MAX), bytes);
        trail.uncopied.remove(IdRange::new(ids.start, run.records.count().into()));
        trail.debt_bytes = trail.debt_bytes.saturating_sub(run.records.size());
        Some((ids.start, run))
    }

    /// Ends the copy, if it is complete and no dead letter is on its way. What happens here afterwards does not count.
    pub fn hand_over(&mut self) -> Option<(VecDeque<Fact>, Handover)> {
        let is_quiet = self.condemned.as_ref().is_none_or(|condemned| !condemned.has_any_in_flight());
        self.trail.take_if(|trail| is_quiet && trail.uncopied.is_empty() && trail.removed.is_empty())?;
        let dead = self.condemned.iter().flat_map(|condemned| condemned.waiting());
        let returns = self.returns.iter().chain(dead.map(|(ids, reason)| (ids, mark_of_death(reason))));
        let mut facts: VecDeque<_> = returns.map(|(ids, number)| Fact::new(Topic::Returns, ids, number)).collect();
        let mut turn = 0;
        if let Some(order) = self.ready.quorum_order() {
            let alternations = order.alternations.iter().map(|&(start, end)| IdRange { start, end });
            facts.extend(order.returned.iter().map(|&ids| Fact::new(Topic::Returned, ids, 0)));
            facts.extend(alternations.map(|pair| Fact::new(Topic::Alternation, pair, 0)));
            turn = order.turn;
        }
        let mut keys: Vec<_> = self.consumers.iter().map(|consumer| consumer.key).collect();
        keys.sort_unstable();
        keys.dedup_by_key(|key| key.front);
        let memo = Memo {
            arrived_by: 0,
            next: self.ready.next_ids().map(|id| id.0).collect(),
            undelivered: self.ready.undelivered().map(|id| id.0).collect(),
            consumed: self.consumed,
            doomed: self.life == Life::Doomed,
            active: self.active_name(),
        };
        let body_bytes = self.scale.as_ref().and_then(|scale| scale.ready_and_held_bytes());
        let fronts = keys.into_iter().map(ConsumerName::from).collect();
        Some((facts, Handover { memo, body_bytes, turn, full: self.full, fronts }))
    }

    /// Forgets all that it has, in the store too, and waits for a copy.
    pub fn empty<S: Store>(&mut self, cx: &mut Context<S>) {
        self.dismiss(Refusal::NotLeader, cx);
        cx.store.delete(self.id);
        cx.store.create(self.id, self.rules.durable);
        *self = Self { mode: Mode::Arriving, ..Self::new(self.id, std::mem::take(&mut self.rules), cx.now) };
    }

    /// Goes on empty, with ids that no consumer has from its last partition.
    pub fn serve_without_source(&mut self, now: Timestamp) {
        if self.is_arriving() {
            self.mode = Mode::Serving;
            self.renumber(now);
        }
    }

    /// Says whether the source of its move has fallen silent.
    pub fn set_stranded(&mut self, stranded: bool) {
        if self.is_arriving() {
            self.mode = if stranded { Mode::Stranded } else { Mode::Arriving };
        }
    }

    /// Takes up a complete copy, whose messages are in the store, and logs that it has.
    pub fn move_in<S: Store>(
        &mut self,
        id: CatalogIndex,
        (mut live, facts): (IdSet, Vec<Fact>),
        handover: Handover,
        cx: &mut Context<S>,
    ) {
        let about = |topic| facts.iter().filter(move |fact| fact.topic() == topic);
        for fact in about(Topic::Returns) {
            for ids in live.within(fact.ids()).collect::<Vec<_>>() {
                if let Some(reason) = cause_of_death(fact.number) {
                    live.remove(ids);
                    self.kill(ids, reason, cx);
                } else {
                    self.returns.set(ids, fact.number);
                    cx.store.set_returns(self.id, ids, fact.number);
                }
            }
        }
        let next: Vec<_> = handover.memo.next.iter().copied().map(MessageId).collect();
        let body_bytes = handover.body_bytes;
        self.recover(&QueueContents { live, next, body_bytes, ..QueueContents::default() }, cx);
        let returned = about(Topic::Returned).map(Fact::ids);
        let alternations = about(Topic::Alternation).map(|fact| (fact.ids().start, fact.ids().end));
        self.ready.restore_quorum_order(returned, alternations, handover.turn);
        (self.full, self.last_used) = (handover.full, cx.now);
        let memo = Memo { arrived_by: id.0, ..handover.memo };
        cx.store.set_memo(self.id, memo.encode_to_vec().into());
        self.recall(memo, cx);
    }
}
