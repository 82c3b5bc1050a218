//! Consumers that share their channel's prefetch, and so take messages only against grants from their front.

use std::time::Duration;

use warren_proto::parcel::Notice;
use warren_store::Store;

use super::consumers::{Line, Meter};
use super::{Life, Queue};
use crate::context::{Context, Slot};

/// At least this many consumers are asked for a grant at a time, since some of their channels may be full.
const MIN_ASKED: u64 = 4;

/// If messages are still ready this long after some were asked, the next in line are asked too.
const ASK_INTERVAL: Duration = Duration::from_millis(1);

impl Queue {
    pub fn set_metered<S: Store>(&mut self, slot: Slot, metered: bool, cx: &mut Context<S>) {
        if metered != (self.consumers.get(slot).meter != Meter::Off) {
            self.close_grant(slot, cx);
            self.consumers.update(slot, |consumer| consumer.meter = if metered { Meter::Idle } else { Meter::Off });
        }
    }

    pub fn grant<S: Store>(&mut self, slot: Slot, count: u32, cx: &mut Context<S>) {
        self.close_grant(slot, cx);
        let consumer = self.consumers.get(slot);
        if consumer.meter == Meter::Off {
            return cx.out.notify(consumer.key, Notice::Granted { unused: count });
        }
        self.consumers.update(slot, |consumer| consumer.meter = Meter::Granted(count));
        self.grants.push(slot);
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

    /// Tells about as many hungry consumers as there are messages, so that one message does not wake thousands.
    pub(super) fn ask_for_grants<S: Store>(&mut self, cx: &mut Context<S>) {
        self.ask_again = None;
        if self.ready.is_empty() || self.life != Life::Open {
            return;
        }
        for _ in 0..self.ready.len().max(MIN_ASKED) {
            let Some(slot) = self.consumers.first(Line::Hungry) else { return };
            self.consumers.update(slot, |consumer| consumer.meter = Meter::Asked);
            cx.out.notify(self.consumers.get(slot).key, Notice::Starved);
        }
        self.ask_again = Some(cx.now + ASK_INTERVAL);
    }
}
