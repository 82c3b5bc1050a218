//! Consumers that share their channel's prefetch, and so take messages only against grants from their front.

use warren_proto::Timestamp;
use warren_proto::parcel::Notice;
use warren_store::Store;

use super::consumers::Meter;
use super::{Life, Mode, Queue};
use crate::context::{Context, Slot};

/// How long a message is kept for a consumer that has been asked for a grant. A channel that is full does not answer,
/// so the message then goes to whoever is next.
pub(super) const PATIENCE_MS: u64 = 5;

/// Ready messages that are kept for consumers whose turn it is, one each, while their grants are on the way.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reservations {
    pub count: u64,
    until: Timestamp,
}

impl Reservations {
    pub fn deadline(self) -> Option<Timestamp> {
        (self.count > 0).then_some(self.until)
    }
}

impl Queue {
    pub fn set_metered<S: Store>(&mut self, slot: Slot, metered: bool, cx: &mut Context<S>) {
        if metered != (self.consumers.get(slot).meter != Meter::Off) {
            self.close_grant(slot, cx);
            self.end_reservation(slot);
            self.consumers.update(slot, |consumer| consumer.meter = if metered { Meter::Idle } else { Meter::Off });
        }
    }

    pub fn grant<S: Store>(&mut self, slot: Slot, count: u32, cx: &mut Context<S>) {
        self.close_grant(slot, cx);
        let consumer = self.consumers.get(slot);
        if consumer.meter == Meter::Off {
            return cx.out.notify(consumer.key, Notice::Granted { unused: count });
        }
        self.end_reservation(slot);
        self.consumers.update(slot, |consumer| consumer.meter = Meter::Granted(count));
        self.grants.push(slot);
    }

    /// Frees the message that may have been kept for a consumer.
    pub(super) fn end_reservation(&mut self, slot: Slot) {
        if self.consumers.get(slot).meter == Meter::Asked {
            self.reserved.count = self.reserved.count.saturating_sub(1);
        }
    }

    /// Answers a consumer's open grant, if it has one.
    pub(super) fn close_grant<S: Store>(&mut self, slot: Slot, cx: &mut Context<S>) {
        if let Some(consumer) = self.consumers.try_get(slot)
            && let Meter::Granted(unused) = consumer.meter
        {
            cx.out.notify(consumer.key, Notice::Granted { unused });
            self.consumers.update(slot, |consumer| consumer.meter = Meter::Idle);
        }
    }

    /// Answers the grants that can get nothing more: all of them, if the dealing is `finished`.
    pub(super) fn close_grants<S: Store>(&mut self, finished: bool, cx: &mut Context<S>) {
        if self.grants.is_empty() {
            return;
        }
        for slot in std::mem::take(&mut self.grants) {
            if !finished && self.consumers.try_get(slot).is_some_and(|consumer| consumer.room() > 0) {
                self.grants.push(slot);
            } else {
                self.close_grant(slot, cx);
            }
        }
    }

    /// Asks the hungry consumers whose turn it is, no more of them than there are messages.
    #[inline]
    pub(super) fn ask_for_grants<S: Store>(&mut self, cx: &mut Context<S>) {
        let reserved = &mut self.reserved;
        if reserved.until <= cx.now || reserved.count == 0 {
            *reserved = Reservations { count: 0, until: Timestamp(cx.now.0.saturating_add(PATIENCE_MS)) };
        }
        while reserved.count < self.ready.len()
            && (self.life, self.mode) == (Life::Open, Mode::Serving)
            && let Some(slot) = self.consumers.hungry_in_front()
        {
            self.consumers.update(slot, |consumer| consumer.meter = Meter::Asked);
            cx.out.notify(self.consumers.get(slot).key, Notice::Starved);
            reserved.count += 1;
        }
    }
}
