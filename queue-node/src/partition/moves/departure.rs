//! The source's end of a move.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use warren_catalog::{LEASE, Move, Report, Request};
use warren_proto::{Address, CatalogIndex, PartitionId, Port, QueueId, Timestamp};
use warren_store::Store;

use super::wire::{Attempt, End, Head, Verb};
use crate::context::Context;
use crate::partition::{Neighbours, Partition};
use crate::queue::{Fact, Queue, Topic};

/// Bytes that one target may have yet to take, of all the queues that go there. At the limit the copying waits.
const WINDOW_BYTES: usize = 2 * 1024 * 1024;

/// A part ends with the message that reaches this size.
const PART_BYTES: usize = 256 * 1024;

/// What a part, a run and a fact each count besides their messages.
const ITEM_BYTES: usize = 64;

/// Publishers are no longer held back for a copy that has got nowhere for this long, and a queue is not switched to a
/// target that has been silent for this long.
const STALL: Duration = Duration::from_secs(1);

pub(super) struct Departure {
    plan: Move,
    attempt: Attempt,
    /// Who has accepted the offer, and when it last answered and last took something.
    target: Option<Address>,
    heard_at: Timestamp,
    taken_at: Timestamp,
    /// How many parts have been sent, and the size and the messages of those that have not been taken.
    sent: u64,
    untaken: VecDeque<(usize, u64)>,
    /// How many messages have been taken.
    copied: u64,
    /// The number of parts after which nothing was left to copy for the first time since the horizon passed the
    /// start of the move.
    caught_up: Option<u64>,
    has_asked_to_switch: bool,
    /// What is left to send once the queue has been handed over.
    last_words: Option<(VecDeque<Fact>, End)>,
}

impl Departure {
    fn new(plan: Move, attempt: Attempt) -> Self {
        Self {
            plan,
            attempt,
            target: None,
            heard_at: Timestamp(0),
            taken_at: Timestamp(0),
            sent: 0,
            untaken: VecDeque::new(),
            copied: 0,
            caught_up: None,
            has_asked_to_switch: false,
            last_words: None,
        }
    }

    fn taken(&self) -> u64 {
        self.sent - self.untaken.len() as u64
    }

    /// Offers or probes. It goes to every replica of the target, since only the one that serves answers.
    fn call<S>(&self, neighbours: &Neighbours, cx: &mut Context<S>) {
        let head = Head::new(if self.target.is_some() { Verb::Probe } else { Verb::Offer }, self.attempt, self.sent);
        for &node in neighbours.hosts.get(&self.plan.to).into_iter().flatten() {
            cx.out.send(Address { node, port: Port::Partition(self.plan.to) }, head.parcel(Vec::new()));
        }
    }

    /// Sends a part, if there is anything to say, and gives its size.
    fn send_part<S: Store>(&mut self, queue: &mut Queue, cx: &mut Context<S>) -> Option<usize> {
        let (target, most_facts) = (self.target?, PART_BYTES / ITEM_BYTES);
        let (mut head, mut runs) = (Head::new(Verb::Part, self.attempt, self.sent + 1), Vec::new());
        if let Some((facts, _)) = &mut self.last_words {
            head.facts.extend(facts.drain(..facts.len().min(most_facts)));
            head.end = self.last_words.take_if(|(rest, _)| rest.is_empty()).map(|(_, end)| end);
        } else {
            let removed = &mut queue.trail()?.removed;
            head.facts.extend(removed.ranges().take(most_facts).map(|ids| Fact::new(Topic::Removed, ids, 0)));
            head.facts.iter().for_each(|fact| _ = removed.remove(fact.ids()));
        }
        let (mut bytes, mut messages) = (ITEM_BYTES * (1 + head.facts.len()), 0);
        while bytes < PART_BYTES
            && let Some((first, run)) = queue.next_to_copy(PART_BYTES - bytes, cx)
        {
            bytes += ITEM_BYTES + run.records.size();
            messages += u64::from(run.records.count());
            head.firsts.push(first.0);
            runs.push((run.at, run.records));
        }
        if runs.is_empty() && head.facts.is_empty() && head.end.is_none() {
            return None;
        }
        self.sent += 1;
        self.untaken.push_back((bytes, messages));
        cx.out.send(target, head.parcel(runs));
        Some(bytes)
    }
}

impl<S: Store> Partition<S> {
    pub(super) fn follow_departure(&mut self, id: QueueId, plan: Option<Move>) {
        match (self.moves.departures.get_mut(&id), plan) {
            (None, None) => return,
            (Some(_), None) => drop(self.moves.departures.remove(&id)),
            (Some(departure), Some(plan)) if departure.plan.id == plan.id => departure.plan = plan,
            (_, Some(plan)) => self.start_attempt(id, plan),
        }
        let switched = plan.map(|plan| plan.switched);
        self.moves.last_switch = self.moves.last_switch.max(switched.flatten().unwrap_or_default());
        if let Some(index) = plan.as_ref().map(Move::awaited_horizon).filter(|it| *it > self.moves.awaited) {
            self.moves.awaited = index;
            self.promote_awaited_batches();
        }
        if let Some(entry) = self.roster.touch(id) {
            entry.queue.set_departure(switched.map(|index| index.is_some()), &mut self.cx);
        }
    }

    fn start_attempt(&mut self, id: QueueId, plan: Move) {
        self.moves.attempts += 1;
        let (run, serial) = (self.identity.flow, self.moves.attempts);
        let attempt = Attempt { queue: id.0, id: plan.id.0, session: run.session.0, run: run.serial, serial };
        let departure = Departure::new(plan, attempt);
        departure.call(&self.neighbours, &mut self.cx);
        self.moves.departures.insert(id, departure);
        if let Some(trail) = self.roster.touch(id).and_then(|entry| entry.queue.trail()) {
            trail.is_pressing = false;
        }
    }

    pub(super) fn hear_from_target(&mut self, from: Address, head: &Head) {
        let id = QueueId(head.attempt.queue);
        let Some(departure) = self.moves.departures.get_mut(&id).filter(|it| it.attempt == head.attempt) else {
            return;
        };
        if head.verb() == Verb::Lost {
            let plan = departure.plan;
            return self.start_attempt(id, plan);
        } else if departure.target.is_none()
            && let Some(entry) = self.roster.touch(id)
        {
            departure.target = Some(from);
            entry.queue.start_trail();
        }
        departure.heard_at = self.cx.now;
        while departure.taken() < head.count
            && let Some((_, messages)) = departure.untaken.pop_front()
        {
            departure.copied += messages;
            departure.taken_at = self.cx.now;
        }
    }

    pub(super) fn tick_departures(&mut self) {
        self.moves.reports.clear();
        for (&queue, departure) in &self.moves.departures {
            departure.call(&self.neighbours, &mut self.cx);
            let Some(entry) = self.roster.entries.get_mut(&queue) else { continue };
            let unsent = match departure.target {
                Some(_) => entry.queue.trail().map_or(0, |trail| trail.uncopied.len()),
                None => entry.queue.ready_count(),
            };
            let untaken: u64 = departure.untaken.iter().map(|(_, messages)| messages).sum();
            let (copied, total) = (departure.copied, departure.copied + untaken + unsent);
            self.moves.reports.push(Report::Copying { queue, copied, total });
        }
    }

    /// Fills each target's window: first for the queues whose clients are waiting, then for one queue after another.
    pub(super) fn copy(&mut self) {
        let mut windows = BTreeMap::<PartitionId, usize>::new();
        for departure in self.moves.departures.values() {
            *windows.entry(departure.plan.to).or_default() += departure.untaken.iter().map(|it| it.0).sum::<usize>();
        }
        let mut departures: Vec<_> = self.moves.departures.iter_mut().filter(|(_, it)| it.target.is_some()).collect();
        departures.sort_by_key(|(_, departure)| departure.plan.switched.is_none());
        let (cx, horizon) = (&mut self.cx, self.neighbours.horizon);
        // A new leader's consumers may still be on their way to it.
        let knows_fronts = !self.identity.replicated || self.opened + LEASE <= cx.now;
        for (&id, departure) in departures {
            let Some(queue) = self.roster.entries.get_mut(&id).map(|entry| &mut entry.queue) else { continue };
            let used = windows.entry(departure.plan.to).or_default();
            loop {
                if let Some(CatalogIndex(switched)) = departure.plan.switched.filter(|switched| *switched <= horizon)
                    && let Some((facts, handover)) = queue.hand_over()
                {
                    departure.last_words = Some((facts, End { handover, switched, knows_fronts }));
                }
                let Some(bytes) = (*used < WINDOW_BYTES).then(|| departure.send_part(queue, cx)).flatten() else {
                    break;
                };
                *used += bytes;
            }
            let Some(trail) = queue.trail() else { continue };
            trail.is_pressing = departure.plan.switched.is_none() && cx.now < departure.taken_at + STALL;
            // After the switch the queue pauses for every older batch in the cluster. One that was stuck before the
            // move began is waited for here, while the queue still serves.
            let is_ready = trail.uncopied.is_empty() && departure.plan.id <= horizon;
            departure.caught_up = departure.caught_up.or(is_ready.then_some(departure.sent));
            if departure.caught_up.is_some_and(|parts| parts <= departure.taken())
                && departure.plan.switched.is_none()
                && cx.now < departure.heard_at + STALL
                && !std::mem::replace(&mut departure.has_asked_to_switch, true)
            {
                self.moves.requests.push(Request::SwitchMove { queue: id, id: departure.plan.id });
            }
        }
    }
}
