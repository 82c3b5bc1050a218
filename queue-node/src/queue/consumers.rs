//! A queue's consumers, and whose turn it is.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use slab::Slab;
use warren_proto::IdSet;
use warren_proto::parcel::Subscription;
use warren_runtime::Charge;

use crate::context::{ConsumerKey, Slot};
use crate::rules::Rules;

/// Each stretch of messages that a consumer holds costs about 200 bytes here and at its front, and dealing one by one
/// makes a stretch of every message. Where no prefetch bounds them, a queue's consumers share this many. Then they are
/// dealt long stretches.
const MAX_HELD_STRETCHES: usize = 16 * 1024;

/// Whatever holds deliveries: a subscription, one that was cancelled, or a channel's gets.
#[derive(Debug)]
pub(super) struct Consumer {
    pub key: ConsumerKey,
    pub held: IdSet,
    pub no_ack: bool,
    /// See [`Subscription::carrier`].
    pub carrier: bool,
    /// See [`Subscription::has_short_cut`].
    pub has_short_cut: bool,
    /// Bytes that may still be sent. The message that uses them up may overdraw them.
    pub credit: i64,
    /// While they are overdrawn by much.
    pub overdraft: Option<Charge>,
    pub meter: Meter,
    /// Its gets that have not been answered.
    pub gets: u32,
    /// It takes nothing while its connection moves to another shard.
    pub suspended: bool,
    subscribed: bool,
    prefetch: u64,
    priority: i64,
    /// When it subscribed or was last served, on its queue's own count.
    turn: u64,
    line: Option<Line>,
}

/// Where a consumer stands with the prefetch of its channel, which only its front can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meter {
    /// The channel has no such prefetch.
    Off,
    /// It has no grant, and has not asked for one.
    Idle,
    /// Its front knows that a grant would get it messages.
    Asked,
    /// It may take this many.
    Granted(u32),
}

/// What a subscribed consumer that is not full waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Line {
    /// A message.
    Able,
    /// A reason to ask for a grant.
    Hungry,
    /// The single active consumer to leave.
    Standby,
}

/// Highest priority first, then whoever has waited longest.
type Place = (Reverse<i64>, u64, Slot);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Sharing {
    #[default]
    Everyone,
    /// One is active until it leaves.
    SingleActive,
    /// One is active until it leaves, or one of a higher priority comes and it has settled what it holds.
    SingleHighest,
}

#[derive(Debug, Default)]
pub(super) struct Consumers {
    table: Slab<Consumer>,
    lines: [BTreeSet<Place>; 3],
    subscribed: u32,
    held: u64,
    turns: u64,
    sharing: Sharing,
    active: Option<Slot>,
    exclusive: bool,
    /// The subscriber that has been told that the queue is clear.
    pub cleared: Option<Slot>,
}

impl Consumer {
    /// How many messages it may take, grants aside.
    #[inline]
    fn window(&self) -> u64 {
        if self.credit > 0 && !self.suspended { self.prefetch.saturating_sub(self.held.len()) } else { 0 }
    }

    /// How many messages it may take now.
    #[inline]
    pub fn room(&self) -> u64 {
        match self.meter {
            Meter::Off => self.window(),
            Meter::Granted(count) => self.window().min(count.into()),
            Meter::Idle | Meter::Asked => 0,
        }
    }

    /// Whether nothing would be lost by forgetting it.
    pub fn is_spent(&self) -> bool {
        !self.subscribed && self.gets == 0 && self.held.is_empty()
    }

    fn place(&self, slot: Slot) -> Place {
        (Reverse(self.priority), self.turn, slot)
    }
}

impl Consumers {
    pub fn new(rules: &Rules) -> Self {
        let sharing = match (rules.single_active_consumer, rules.is_quorum()) {
            (false, _) => Sharing::Everyone,
            (true, false) => Sharing::SingleActive,
            (true, true) => Sharing::SingleHighest,
        };
        Self { sharing, ..Self::default() }
    }

    /// How many are subscribed.
    pub fn count(&self) -> u32 {
        self.subscribed
    }

    /// How many messages they hold.
    #[inline]
    pub fn held(&self) -> u64 {
        self.held
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> &Consumer {
        &self.table[slot]
    }

    pub fn try_get(&self, slot: Slot) -> Option<&Consumer> {
        self.table.get(slot)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Consumer> {
        self.table.iter().map(|(_, consumer)| consumer)
    }

    /// The single active consumer.
    pub fn active(&self) -> Option<ConsumerKey> {
        self.active.map(|slot| self.table[slot].key)
    }

    /// Makes a subscribed consumer the single active one, in place of whoever came first.
    pub fn activate(&mut self, slot: Slot) {
        if self.table[slot].subscribed
            && let Some(before) = self.active.replace(slot)
        {
            self.file(slot);
            self.update(before, |_| {});
        }
    }

    /// Changes a consumer, and moves it to the line where it then belongs.
    #[inline]
    pub fn update<T>(&mut self, slot: Slot, change: impl FnOnce(&mut Consumer) -> T) -> T {
        let consumer = &mut self.table[slot];
        let others = self.held - consumer.held.len();
        let result = change(consumer);
        self.held = others + consumer.held.len();
        self.file(slot);
        if self.sharing != Sharing::Everyone {
            self.elect();
        }
        result
    }

    /// Adds a consumer that is not subscribed.
    pub fn add(&mut self, key: ConsumerKey) -> Slot {
        if self.table.capacity() == 0 {
            self.table.reserve_exact(1);
        }
        self.table.insert(Consumer {
            key,
            held: IdSet::default(),
            no_ack: false,
            carrier: false,
            has_short_cut: false,
            credit: 0,
            overdraft: None,
            meter: Meter::Off,
            gets: 0,
            suspended: false,
            subscribed: false,
            prefetch: 0,
            priority: 0,
            turn: 0,
            line: None,
        })
    }

    /// Whether another consumer may subscribe.
    pub fn admits(&self, exclusive: bool) -> bool {
        !self.exclusive && (!exclusive || (self.subscribed == 0 && self.sharing == Sharing::Everyone))
    }

    pub fn subscribe(&mut self, key: ConsumerKey, terms: &Subscription, exclusive: bool) -> Slot {
        let slot = self.add(key);
        self.subscribed += 1;
        self.turns += 1;
        self.exclusive = exclusive;
        let turn = self.turns;
        self.update(slot, |consumer| {
            consumer.subscribed = true;
            (consumer.no_ack, consumer.carrier) = (terms.no_ack, terms.carrier);
            consumer.has_short_cut = terms.has_short_cut;
            consumer.credit = i64::try_from(terms.credit_bytes).unwrap_or(i64::MAX);
            consumer.meter = if terms.metered { Meter::Idle } else { Meter::Off };
            consumer.prefetch = if terms.prefetch == 0 || terms.no_ack { u64::MAX } else { terms.prefetch.into() };
            (consumer.priority, consumer.turn) = (terms.priority, turn);
        });
        slot
    }

    /// Stops a consumer's deliveries, and says whether it was subscribed.
    pub fn unsubscribe(&mut self, slot: Slot) -> bool {
        if !self.table[slot].subscribed {
            return false;
        }
        self.subscribed -= 1;
        self.exclusive = false;
        self.active.take_if(|active| *active == slot);
        self.cleared.take_if(|cleared| *cleared == slot);
        self.update(slot, |consumer| (consumer.subscribed, consumer.overdraft) = (false, None));
        true
    }

    /// Removes a consumer that is not subscribed.
    pub fn remove(&mut self, slot: Slot) -> Consumer {
        let consumer = self.table.remove(slot);
        self.held -= consumer.held.len();
        if self.table.is_empty() {
            *self = Self { sharing: self.sharing, ..Self::default() };
        }
        consumer
    }

    pub fn remove_all(&mut self) -> impl Iterator<Item = Consumer> + use<> {
        std::mem::take(self).table.into_iter().map(|(_, consumer)| consumer)
    }

    /// How many wait in a line.
    #[inline]
    pub fn waiting(&self, line: Line) -> u64 {
        self.lines[line as usize].len() as u64
    }

    /// Whose turn it is in a line.
    #[inline]
    pub fn first(&self, line: Line) -> Option<Slot> {
        self.lines[line as usize].first().map(|(.., slot)| *slot)
    }

    /// The first hungry consumer, if its turn comes before that of every able one.
    #[inline]
    pub fn hungry_in_front(&self) -> Option<Slot> {
        let hungry = self.lines[Line::Hungry as usize].first()?;
        self.lines[Line::Able as usize].first().is_none_or(|able| hungry < able).then_some(hungry.2)
    }

    /// Whether the first able consumer has to share with another of its priority.
    #[inline]
    pub fn first_has_peer(&self) -> bool {
        let mut priorities = self.lines[Line::Able as usize].iter().map(|(priority, ..)| priority);
        priorities.len() > 1 && priorities.next() == priorities.next()
    }

    /// Whether it has used up its part of [`MAX_HELD_STRETCHES`].
    #[inline]
    pub fn is_hoarding(&self, slot: Slot) -> bool {
        let consumer = &self.table[slot];
        consumer.prefetch == u64::MAX && consumer.held.range_count() * self.subscribed as usize > MAX_HELD_STRETCHES
    }

    /// Sends a consumer that has been served to the back.
    #[inline]
    pub fn end_turn(&mut self, slot: Slot) {
        if self.subscribed > 1 {
            self.enter(slot, None);
            self.turns += 1;
            self.table[slot].turn = self.turns;
            self.file(slot);
        }
    }

    #[inline]
    fn file(&mut self, slot: Slot) {
        let consumer = &self.table[slot];
        let line = match self.sharing {
            _ if !consumer.subscribed => None,
            Sharing::SingleActive | Sharing::SingleHighest if self.active != Some(slot) => Some(Line::Standby),
            Sharing::SingleHighest if self.is_outranked(slot) => None,
            _ if consumer.room() > 0 => Some(Line::Able),
            _ if consumer.meter == Meter::Idle && consumer.window() > 0 => Some(Line::Hungry),
            _ => None,
        };
        self.enter(slot, line);
    }

    #[inline]
    fn enter(&mut self, slot: Slot, line: Option<Line>) {
        let consumer = &mut self.table[slot];
        if consumer.line == line {
            return;
        }
        if let Some(old) = std::mem::replace(&mut consumer.line, line) {
            self.lines[old as usize].remove(&consumer.place(slot));
        }
        if let Some(new) = line {
            self.lines[new as usize].insert(consumer.place(slot));
        }
    }

    fn is_outranked(&self, slot: Slot) -> bool {
        self.first(Line::Standby).is_some_and(|rival| self.table[rival].priority > self.table[slot].priority)
    }

    /// Settles who the single active consumer is.
    fn elect(&mut self) {
        let before = self.active;
        let vacant = before.is_none_or(|active| {
            self.sharing == Sharing::SingleHighest && self.is_outranked(active) && self.table[active].held.is_empty()
        });
        if vacant {
            self.active = self.first(Line::Standby);
        }
        for slot in [before, self.active].into_iter().flatten() {
            self.file(slot);
        }
    }
}
