//! What becomes of held messages, and of their holders.

use warren_proto::IdRange;
use warren_proto::parcel::{DeathReason, Outcome};
use warren_store::Store;

use super::Queue;
use super::condemned::MAX_RETURNS;
use crate::context::{Context, Slot};
use crate::rules::Kind;

impl Queue {
    pub fn credit(&mut self, slot: Slot, bytes: u64) {
        self.consumers.update(slot, |consumer| {
            consumer.credit = consumer.credit.saturating_add_unsigned(bytes);
            consumer.overdraft.take_if(|_| consumer.credit >= 0);
        });
    }

    /// Settles those of `ranges` that the consumer holds.
    pub fn settle<S: Store>(&mut self, slot: Slot, outcome: Outcome, ranges: &[IdRange], cx: &mut Context<S>) {
        // A waiting get of its own could end the consumer meanwhile, but not while it holds something.
        if outcome == Outcome::Requeue && !self.consumers.get(slot).held.is_empty() {
            self.catch_up(cx);
        }
        let carrier = self.consumers.get(slot).carrier;
        for &(mut range) in ranges {
            while !range.is_empty()
                && let Some(ids) = self.consumers.update(slot, |consumer| {
                    let ids = consumer.held.within(range).next()?;
                    consumer.held.remove(ids);
                    Some(ids)
                })
            {
                self.conclude(ids, outcome, carrier, cx);
                range.start = ids.end;
            }
        }
        self.forget_if_spent(slot, cx);
    }

    /// Ends a consumer, and requeues what it holds.
    pub fn release<S: Store>(&mut self, slot: Slot, cx: &mut Context<S>) {
        self.drop_gets(slot, cx);
        self.unsubscribe(slot, cx);
        let consumer = self.consumers.remove(slot);
        cx.consumers.remove(&consumer.key);
        if !consumer.held.is_empty() {
            self.catch_up(cx);
        }
        consumer.held.ranges().for_each(|ids| self.conclude(ids, Outcome::Requeue, consumer.carrier, cx));
    }

    pub(super) fn unsubscribe<S: Store>(&mut self, slot: Slot, cx: &mut Context<S>) {
        self.close_grant(slot, cx);
        self.end_reservation(slot);
        if self.consumers.unsubscribe(slot) && self.consumers.count() == 0 {
            self.last_used = cx.now;
            self.doom_if_unused(cx);
        }
    }

    pub(super) fn forget_if_spent<S: Store>(&mut self, slot: Slot, cx: &mut Context<S>) {
        if self.consumers.get(slot).is_spent() {
            self.close_grant(slot, cx);
            cx.consumers.remove(&self.consumers.remove(slot).key);
        }
    }

    /// `carrier` says whether their holder was one.
    pub(super) fn conclude<S: Store>(&mut self, ids: IdRange, outcome: Outcome, carrier: bool, cx: &mut Context<S>) {
        match (outcome, self.rules.kind) {
            (Outcome::Ack, _) => {
                self.tally().traffic.acked += ids.len();
                self.let_go(ids);
                self.discard(ids, cx);
            }
            (Outcome::Reject, _) => {
                self.let_go(ids);
                self.kill(ids, DeathReason::Rejected, cx);
            }
            (Outcome::Requeue, Kind::Classic { .. }) => {
                self.overfilled = self.rules.is_limited();
                self.requeue(ids);
            }
            (Outcome::Requeue, Kind::Quorum { .. }) if carrier => self.requeue(ids),
            (Outcome::Requeue, Kind::Quorum { delivery_limit }) => self.count_return(ids, delivery_limit, cx),
        }
    }

    fn count_return<S: Store>(&mut self, mut rest: IdRange, delivery_limit: Option<u32>, cx: &mut Context<S>) {
        while !rest.is_empty() {
            let (ids, before) = self.returns.first(rest);
            let returns = MAX_RETURNS.min(before + 1);
            rest.start = ids.end;
            if delivery_limit.is_some_and(|limit| returns > limit) {
                self.let_go(ids);
                self.kill(ids, DeathReason::DeliveryLimit, cx);
            } else {
                self.returns.set(ids, returns);
                cx.store.set_returns(self.id, ids, returns);
                self.requeue(ids);
            }
        }
    }

    fn requeue(&mut self, ids: IdRange) {
        self.ready.requeue(ids);
        if let Some(scale) = &mut self.scale {
            scale.requeue(ids);
        }
    }

    fn let_go(&mut self, ids: IdRange) {
        if let Some(scale) = &mut self.scale {
            scale.let_go(ids);
        }
    }
}
