//! A queue written the plain way: one entry for each message, and one message at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use warren_proto::parcel::{DeathReason, Outcome, Subscription};

use super::rig::Message;
use crate::{Kind, Overflow, Rules};

#[derive(Clone, Debug)]
pub struct Entry {
    pub message: Message,
    arrived: u64,
    delivered: bool,
    returns: u32,
    /// When it came back to a quorum queue.
    returned: Option<u64>,
    /// It was there at a failover, which forgets how it stood to messages of the other priority.
    recovered: bool,
}

pub struct Holder {
    terms: Option<Subscription>,
    pub held: Vec<Entry>,
    pub credit: i64,
    turn: u64,
}

/// A consumer, a message's number, whether it is redelivered, and its count of returns.
pub type Handed = (u64, u32, bool, u32);

#[derive(Default)]
pub struct Model {
    pub rules: Rules,
    pub now: u64,
    pub ready: Vec<Entry>,
    pub holders: BTreeMap<u64, Holder>,
    pub handed: Vec<Handed>,
    pub dead: Vec<(u32, DeathReason)>,
    active: Option<u64>,
    ticks: u64,
    dequeues: u64,
    full: bool,
}

impl Model {
    pub fn new(rules: Rules, now: u64) -> Self {
        Self { rules, now, ..Self::default() }
    }

    fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }

    fn head(&self) -> Option<usize> {
        let places = || 0..self.ready.len();
        let message = |place: &usize| self.ready[*place].message;
        if let Kind::Classic { max_priority } = self.rules.kind {
            return places().min_by_key(|p| (Reverse(message(p).priority.min(max_priority)), message(p).number));
        }
        let returned = places().filter(|p| self.ready[*p].returned.is_some()).min_by_key(|p| self.ready[*p].returned);
        let oldest = places().min_by_key(|p| message(p).number);
        let high = places().filter(|p| message(p).priority > 4).min_by_key(|p| message(p).number);
        let normal = places().filter(|p| message(p).priority <= 4).min_by_key(|p| message(p).number);
        returned.or(high.filter(|_| self.dequeues % 3 != 2)).or(normal.filter(|p| self.ready[*p].recovered)).or(oldest)
    }

    fn pop(&mut self) -> Option<Entry> {
        let entry = self.ready.remove(self.head()?);
        self.dequeues += u64::from(entry.returned.is_none());
        Some(entry)
    }

    fn kill(&mut self, entry: &Entry, reason: DeathReason) {
        self.dead.extend(self.rules.dead_letters.is_some().then_some((entry.message.number, reason)));
    }

    fn expire(&mut self, offering: bool) {
        while let Some(entry) = self.head().map(|place| &self.ready[place])
            && let Some(ttl) = entry.message.ttl_ms.into_iter().chain(self.rules.message_ttl_ms).min()
            && (self.now > entry.arrived + ttl || (ttl == 0 && (entry.delivered || !offering)))
        {
            let entry = self.pop().unwrap();
            self.kill(&entry, DeathReason::Expired);
        }
    }

    /// Whether the ready messages and `extra` exceed this percentage of a limit.
    fn exceeds(&self, extra: Option<Message>, percent: u64) -> bool {
        let sizes = || self.ready.iter().map(|entry| entry.message).chain(extra).map(|message| u64::from(message.size));
        self.rules.max_length.is_some_and(|max| sizes().count() as u64 * 100 > max * percent)
            || self.rules.max_bytes.is_some_and(|max| sizes().sum::<u64>() * 100 > max * percent)
    }

    fn trim(&mut self) {
        while self.rules.overflow == Overflow::DropHead && self.exceeds(None, 100) {
            let entry = self.pop().unwrap();
            self.kill(&entry, DeathReason::MaxLength);
        }
    }

    fn subscribers(&self) -> impl Iterator<Item = (u64, &Holder, &Subscription)> {
        self.holders.iter().filter_map(|(id, holder)| Some((*id, holder, holder.terms.as_ref()?)))
    }

    pub fn consumer_count(&self) -> u32 {
        self.subscribers().count() as u32
    }

    fn best(&self, eligible: impl Fn(u64, &Holder, &Subscription) -> bool) -> Option<u64> {
        let candidates = self.subscribers().filter(|(id, holder, terms)| eligible(*id, holder, terms));
        candidates.min_by_key(|(_, holder, terms)| (Reverse(terms.priority), holder.turn)).map(|(id, ..)| id)
    }

    fn next_consumer(&mut self) -> Option<u64> {
        let priority_of = |id: u64| self.holders.get(&id)?.terms.as_ref().map(|terms| terms.priority);
        let best = self.best(|_, _, _| true);
        let active = self.active.filter(|id| priority_of(*id).is_some()).or(best);
        let outranked = self.rules.is_quorum() && active.and_then(priority_of) < best.and_then(priority_of);
        let yielding = outranked && active.is_some_and(|id| !self.holders[&id].held.is_empty());
        self.active = if outranked && !yielding { best } else { active };
        self.best(|id, holder, terms| {
            (!self.rules.single_active_consumer || (Some(id) == self.active && !yielding))
                && holder.credit > 0
                && (terms.prefetch == 0 || holder.held.len() < terms.prefetch as usize)
        })
    }

    fn hand(&mut self, consumer: u64, no_ack: bool) -> Option<Handed> {
        let entry = self.pop()?;
        let handed = (consumer, entry.message.number, entry.delivered, entry.returns);
        let holder = self.holders.entry(consumer).or_insert(Holder { terms: None, held: vec![], credit: 0, turn: 0 });
        holder.credit -= Message::encode(&[entry.message]).size() as i64;
        holder.held.extend((!no_ack).then_some(Entry { delivered: true, ..entry }));
        Some(handed)
    }

    pub fn run(&mut self) {
        while let Some(consumer) = self.next_consumer() {
            self.expire(true);
            let no_ack = self.holders[&consumer].terms.as_ref().unwrap().no_ack;
            let Some(handed) = self.hand(consumer, no_ack) else { break };
            self.handed.push(handed);
            self.holders.get_mut(&consumer).unwrap().turn = self.tick();
        }
        self.expire(false);
        self.trim();
        self.expire(false);
        self.full = self.exceeds(None, if self.full { 80 } else { 100 });
    }

    /// Gives the positions of the messages that are refused.
    pub fn publish(&mut self, messages: &[Message]) -> Vec<u32> {
        let mut refused = Vec::new();
        for (position, &message) in (0..).zip(messages) {
            let entry =
                Entry { message, arrived: self.now, delivered: false, returns: 0, returned: None, recovered: false };
            if self.rules.overflow == Overflow::DropHead {
                self.ready.push(entry);
            } else if if self.rules.is_quorum() { self.full } else { self.exceeds(Some(message), 100) } {
                refused.push(position);
                if self.rules.overflow == Overflow::RejectPublishDlx && !self.rules.is_quorum() {
                    self.kill(&entry, DeathReason::MaxLength);
                }
            } else {
                self.ready.push(entry);
                self.run();
            }
        }
        refused
    }

    pub fn subscribe(&mut self, terms: Subscription) {
        let (id, credit, turn) = (terms.consumer.0, terms.credit_bytes as i64, self.tick());
        self.holders.insert(id, Holder { terms: Some(terms), held: Vec::new(), credit, turn });
    }

    pub fn cancel(&mut self, consumer: u64) {
        self.holders.entry(consumer).and_modify(|holder| holder.terms = None);
    }

    pub fn get(&mut self, holder: u64, no_ack: bool) -> Option<Handed> {
        let handed = self.hand(holder, no_ack);
        self.expire(false);
        handed
    }

    pub fn purge(&mut self) -> u64 {
        self.dequeues = 0;
        std::mem::take(&mut self.ready).len() as u64
    }

    pub fn settle(&mut self, consumer: u64, numbers: &[u32], outcome: Outcome) {
        for number in numbers {
            let held = &mut self.holders.get_mut(&consumer).unwrap().held;
            let mut entry = held.remove(held.iter().position(|entry| entry.message.number == *number).unwrap());
            match (outcome, self.rules.kind) {
                (Outcome::Ack, _) => {}
                (Outcome::Reject, _) => self.kill(&entry, DeathReason::Rejected),
                (Outcome::Requeue, Kind::Classic { .. }) => self.ready.push(entry),
                (Outcome::Requeue, Kind::Quorum { delivery_limit }) if delivery_limit == Some(entry.returns) => {
                    self.kill(&entry, DeathReason::DeliveryLimit);
                }
                (Outcome::Requeue, Kind::Quorum { .. }) => {
                    (entry.returns, entry.returned) = (entry.returns + 1, Some(self.tick()));
                    self.ready.push(entry);
                }
            }
        }
        if !self.rules.is_quorum() {
            self.trim();
        }
    }

    /// What a new leader does not know.
    pub fn fail_over(&mut self) {
        (self.dequeues, self.full) = (0, false);
        for entry in self.ready.iter_mut().chain(self.holders.values_mut().flat_map(|holder| &mut holder.held)) {
            (entry.returned, entry.recovered) = (None, true);
        }
    }

    /// A holder has not reattached. What it held is ready again, and has not been counted as returned.
    pub fn lose(&mut self, consumer: u64) {
        let held = self.holders.remove(&consumer).unwrap().held;
        self.ready.extend(held.into_iter().map(|entry| Entry { returned: None, ..entry }));
    }

    /// Every holder with the terms that it has left, in the order of their turns.
    pub fn claims(&mut self) -> Vec<(u64, Option<Subscription>)> {
        self.holders.values_mut().for_each(|holder| holder.credit = holder.credit.max(0));
        let mut holders: Vec<_> = self.holders.iter().collect();
        holders.sort_by_key(|(_, holder)| (Reverse(holder.terms.as_ref().map(|terms| terms.priority)), holder.turn));
        let left = |holder: &Holder| Some(Subscription { credit_bytes: holder.credit as u64, ..holder.terms.clone()? });
        holders.into_iter().map(|(id, holder)| (*id, left(holder))).collect()
    }

    /// The numbers of the messages that are ready or held, in order.
    pub fn live(&self) -> Vec<u32> {
        let entries = self.ready.iter().chain(self.holders.values().flat_map(|holder| &holder.held));
        let mut live: Vec<_> = entries.map(|entry| entry.message.number).collect();
        live.sort_unstable();
        live
    }
}
