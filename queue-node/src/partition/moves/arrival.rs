//! The target's end of a move.

use std::time::Duration;

use warren_catalog::{Move, Request};
use warren_proto::record::Records;
use warren_proto::{Address, CatalogIndex, IdRange, IdSet, MessageId, QueueId, Timestamp};
use warren_store::{Claim, Run, Store};

use super::wire::{Attempt, End, Head, Verb};
use crate::context::ConsumerKey;
use crate::partition::Partition;
use crate::partition::dues::Due;
use crate::partition::gathering::Cause;
use crate::queue::{Fact, Topic};

/// How long the clients of an arriving queue wait for a source that has fallen silent: enough for it to restart. Then
/// they are refused until it is back, so that the rest of their traffic moves again.
const MAX_SOURCE_SILENCE: Duration = Duration::from_secs(30);

pub(super) struct Arrival {
    id: CatalogIndex,
    heard_at: Timestamp,
    stage: Stage,
    /// The number of the last deletion of its messages, until that is safe. The store takes no new ones before then.
    clearing: Option<u64>,
}

enum Stage {
    Awaited,
    Copying(Draft),
    /// It is all here, and the memo that says so is not yet safe.
    Complete {
        switched: CatalogIndex,
        fronts: Option<Vec<Address>>,
    },
    /// It is served here, and the catalog has been asked to end the move.
    Open,
    /// The move has ended without it, and what had come is being deleted.
    Abandoned,
}

struct Draft {
    attempt: Attempt,
    source: Address,
    /// How many parts have come, and how many of those the source has been told of.
    parts: u64,
    acknowledged: u64,
    owes_answer: bool,
    live: IdSet,
    facts: Vec<Fact>,
}

impl Draft {
    fn take(&mut self, queue: QueueId, head: &Head, runs: Vec<(Timestamp, Records)>, store: &mut impl Store) {
        self.parts += 1;
        for fact in &head.facts {
            if fact.topic() != Topic::Removed {
                self.facts.push(*fact);
                continue;
            }
            self.live.within(fact.ids()).for_each(|ids| store.remove(queue, ids));
            self.live.remove(fact.ids());
        }
        for (&first, (at, records)) in head.firsts.iter().zip(runs) {
            self.live.insert(IdRange::new(MessageId(first), records.count().into()));
            store.append(&Run { records, at }, &[(queue, MessageId(first))]);
        }
    }
}

impl<S: Store> Partition<S> {
    pub(super) fn follow_arrival(&mut self, id: QueueId, plan: Option<Move>) {
        let known = self.moves.arrivals.get(&id).map(|arrival| arrival.id);
        let Some(entry) = self.roster.touch(id).filter(|_| known != plan.map(|plan| plan.id)) else { return };
        let Some(plan) = plan else {
            // Its source has been given up, or an earlier run had it all and it was not durable.
            match self.moves.arrivals.get_mut(&id).filter(|_| entry.queue.is_arriving()) {
                Some(Arrival { stage: Stage::Abandoned, .. }) => {}
                Some(arrival) => {
                    arrival.stage = Stage::Abandoned;
                    self.clear_arrival(id);
                }
                None => _ = self.moves.arrivals.remove(&id),
            }
            return;
        };
        let stage = if entry.queue.has_arrived_by(plan.id) {
            self.moves.requests.push(Request::FinishMove { queue: id, id: plan.id });
            Stage::Open
        } else {
            entry.queue.empty(&mut self.cx);
            Stage::Awaited
        };
        self.moves.departures.remove(&id);
        self.moves.arrivals.insert(id, Arrival { id: plan.id, heard_at: self.cx.now, stage, clearing: None });
    }

    fn clear_arrival(&mut self, id: QueueId) {
        let Some((arrival, entry)) = self.moves.arrivals.get_mut(&id).zip(self.roster.touch(id)) else { return };
        entry.queue.empty(&mut self.cx);
        self.moves.attempts += 1;
        arrival.clearing = Some(self.moves.attempts);
        self.dues.push(Due::Clearing(id, self.moves.attempts));
    }

    /// That deletion of a queue's messages is safe.
    pub(in crate::partition) fn note_cleared(&mut self, id: QueueId, number: u64) {
        let Some(arrival) = self.moves.arrivals.get_mut(&id).filter(|it| it.clearing == Some(number)) else { return };
        arrival.clearing = None;
        if let Stage::Copying(copy) = &arrival.stage {
            self.cx.out.send(copy.source, Head::new(Verb::Taken, copy.attempt, 0).parcel(Vec::new()));
        } else if self.moves.arrivals.remove(&id).is_some()
            && let Some(entry) = self.roster.touch(id)
        {
            entry.queue.serve_without_source(self.cx.now);
        }
    }

    pub(super) fn hear_from_source(&mut self, source: Address, mut head: Head, runs: Vec<(Timestamp, Records)>) {
        let (id, attempt, cx) = (QueueId(head.attempt.queue), head.attempt, &mut self.cx);
        let arrival = self.moves.arrivals.get_mut(&id).filter(|arrival| arrival.id.0 == attempt.id);
        let Some((arrival, entry)) = arrival.zip(self.roster.entries.get_mut(&id)) else { return };
        arrival.heard_at = cx.now;
        entry.queue.set_stranded(false);
        let current = match &mut arrival.stage {
            Stage::Complete { .. } | Stage::Open | Stage::Abandoned => return,
            Stage::Copying(copy) if copy.attempt == attempt => Some(copy),
            Stage::Copying(_) | Stage::Awaited => None,
        };
        match (head.verb(), current) {
            (Verb::Offer, None) => {
                let (live, facts) = Default::default();
                let copy = Draft { attempt, source, parts: 0, acknowledged: 0, owes_answer: false, live, facts };
                arrival.stage = Stage::Copying(copy);
                self.clear_arrival(id);
            }
            (Verb::Offer, Some(copy)) => copy.owes_answer |= arrival.clearing.is_none(),
            // It follows an earlier answer to the same offer, and another offer has come between.
            (_, Some(_)) if arrival.clearing.is_some() => {
                cx.out.send(source, Head::new(Verb::Lost, attempt, 0).parcel(Vec::new()));
            }
            (Verb::Probe, Some(copy)) if head.count == copy.parts => copy.owes_answer = true,
            (Verb::Part, Some(copy)) if head.count == copy.parts + 1 => {
                copy.take(id, &head, runs, &mut cx.store);
                let Some(End { handover, switched, knows_fronts }) = head.end.take() else { return };
                cx.out.send(source, Head::new(Verb::Taken, attempt, copy.parts).parcel(Vec::new()));
                let fronts = handover.fronts.iter().map(|&name| ConsumerKey::from(name).front);
                let fronts = knows_fronts.then(|| fronts.collect());
                let copied = (std::mem::take(&mut copy.live), std::mem::take(&mut copy.facts));
                entry.queue.move_in(arrival.id, copied, handover, cx);
                arrival.stage = Stage::Complete { switched: CatalogIndex(switched), fronts };
                self.dues.push(Due::Opening(id, arrival.id));
            }
            _ => cx.out.send(source, Head::new(Verb::Lost, attempt, 0).parcel(Vec::new())),
        }
    }

    /// Parts are stored as they come. Without room they are not acknowledged, which stops their source at its window.
    pub(super) fn answer_sources(&mut self) {
        let has_room = self.cx.store.has_room(Claim::Publisher);
        for arrival in self.moves.arrivals.values_mut() {
            let Stage::Copying(copy) = &mut arrival.stage else { continue };
            if has_room && copy.acknowledged < copy.parts {
                (copy.acknowledged, copy.owes_answer) = (copy.parts, true);
            }
            if std::mem::take(&mut copy.owes_answer) {
                let answer = Head::new(Verb::Taken, copy.attempt, copy.acknowledged);
                self.cx.out.send(copy.source, answer.parcel(Vec::new()));
            }
        }
    }

    pub(super) fn tick_arrivals(&mut self) {
        for (id, arrival) in &self.moves.arrivals {
            if let Some(entry) = self.roster.entries.get_mut(id) {
                entry.queue.set_stranded(arrival.heard_at + MAX_SOURCE_SILENCE <= self.cx.now);
            }
        }
    }

    /// The memo of a queue that move `id` has brought is safe.
    pub(in crate::partition) fn open_arrival(&mut self, queue: QueueId, id: CatalogIndex) {
        let Some(arrival) = self.moves.arrivals.get_mut(&queue).filter(|arrival| arrival.id == id) else { return };
        if let Stage::Complete { switched, fronts } = std::mem::replace(&mut arrival.stage, Stage::Open) {
            self.moves.requests.push(Request::FinishMove { queue, id });
            self.gather(Cause::Move(switched), vec![queue], fronts);
        }
    }
}
