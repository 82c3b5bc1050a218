//! Requests from fronts. A get may have to wait for the disk, and those that read or drop the backlog wait behind it.

use warren_proto::parcel::{Operation, Refusal, Reply, Subscription};
use warren_proto::{Address, Port};
use warren_store::Store;

use super::consumers::Line;
use super::dealing::{Appetite, ids_of};
use super::expiry::Occasion;
use super::{Life, Mode, Queue};
use crate::context::{Asker, ConsumerKey, Context, Response, Slot, Stall};

/// A request that keeps its order with the others.
#[derive(Clone, Copy, Debug)]
pub(super) enum Waiting {
    Get { holder: Slot, no_ack: bool },
    Inspect,
    Purge,
    Delete { if_unused: bool, if_empty: bool },
}

impl Queue {
    pub fn request<S: Store>(&mut self, asker: Asker, operation: &Operation, cx: &mut Context<S>) {
        // Whatever came first, or is overdue, has its effect first. A stall is met again at the flush.
        let _ = self.run(cx);
        let waiting = match *operation {
            Operation::Cancel(id) => return self.cancel(asker, ConsumerKey { front: asker.front, id }, cx),
            _ if self.life != Life::Open => return cx.reply_after_deletion(self.id, asker, Err(Refusal::NoQueue)),
            Operation::Suspend(id) => {
                if let Some(slot) = self.slot_of(ConsumerKey { front: asker.front, id }, cx) {
                    self.consumers.update(slot, |consumer| consumer.suspended = true);
                }
                return cx.out.reply(asker, Ok(Reply::Done));
            }
            Operation::Resume { consumer, old_shard, old_id } => {
                let old = ConsumerKey { front: Address { port: Port::Front(old_shard), ..asker.front }, id: old_id };
                let response = self.take_over(old, ConsumerKey { front: asker.front, id: consumer }, cx);
                return cx.out.reply(asker, response);
            }
            _ if self.mode == Mode::Leaving => return cx.out.reply(asker, Err(Refusal::NotLeader)),
            _ if self.mode == Mode::Stranded => return cx.out.reply(asker, Err(Refusal::Unavailable)),
            Operation::Subscribe(ref terms) => {
                let response = self.subscribe(ConsumerKey { front: asker.front, id: terms.consumer }, terms, cx);
                return cx.out.reply(asker, response);
            }
            Operation::Get { holder, no_ack } => {
                let key = ConsumerKey { front: asker.front, id: holder };
                let (queue, holder) = *cx.consumers.entry(key).or_insert_with(|| (self.id, self.consumers.add(key)));
                if queue != self.id {
                    return cx.out.reply(asker, Err(Refusal::InUse));
                }
                self.consumers.update(holder, |consumer| consumer.gets += 1);
                self.last_used = cx.now;
                Waiting::Get { holder, no_ack }
            }
            Operation::Inspect => {
                self.last_used = cx.now;
                Waiting::Inspect
            }
            Operation::Reattach(ref claim) => {
                let response = self.reattach(asker.front, claim, cx);
                return cx.out.reply(asker, response);
            }
            Operation::Purge => Waiting::Purge,
            Operation::Delete { if_unused, if_empty } => Waiting::Delete { if_unused, if_empty },
        };
        self.requests.push_back((asker, waiting));
        let _ = self.answer_requests(cx);
    }

    /// Deals this round's arrivals, ahead of a command whose effect depends on them. A stall is met again at the flush.
    pub(super) fn catch_up<S: Store>(&mut self, cx: &mut Context<S>) {
        if self.arrivals > 0 && self.rules.is_limited() {
            let _ = self.run(cx);
        }
    }

    pub(super) fn refuse_requests<S: Store>(&mut self, refusal: Refusal, cx: &mut Context<S>) {
        for (asker, _) in std::mem::take(&mut self.requests) {
            cx.reply_after_deletion(self.id, asker, Err(refusal));
        }
    }

    pub(super) fn subscribe<S: Store>(
        &mut self,
        key: ConsumerKey,
        terms: &Subscription,
        cx: &mut Context<S>,
    ) -> Response {
        // RabbitMQ's quorum queues ignore the flag.
        let exclusive = terms.exclusive && !self.rules.is_quorum();
        if !self.consumers.admits(exclusive) {
            return Err(Refusal::ExclusiveUse);
        } else if cx.consumers.contains_key(&key) {
            return Err(Refusal::InUse);
        }
        cx.consumers.insert(key, (self.id, self.consumers.subscribe(key, terms, exclusive)));
        self.consumed = self.rules.auto_delete || self.rules.expires_ms.is_some();
        Ok(Reply::Done)
    }

    fn slot_of<S>(&self, key: ConsumerKey, cx: &Context<S>) -> Option<Slot> {
        cx.consumers.get(&key).filter(|(queue, _)| *queue == self.id).map(|&(_, slot)| slot)
    }

    /// Lets a consumer go on under a new name, with its messages, its credit and its place among the others.
    fn take_over<S>(&mut self, old: ConsumerKey, new: ConsumerKey, cx: &mut Context<S>) -> Response {
        let slot = self.slot_of(old, cx).filter(|_| old == new || !cx.consumers.contains_key(&new));
        let slot = slot.ok_or(Refusal::Unavailable)?;
        cx.consumers.remove(&old);
        cx.consumers.insert(new, (self.id, slot));
        self.consumers.update(slot, |consumer| (consumer.key, consumer.suspended) = (new, false));
        Ok(Reply::Done)
    }

    fn cancel<S: Store>(&mut self, asker: Asker, key: ConsumerKey, cx: &mut Context<S>) {
        if let Some(slot) = self.slot_of(key, cx) {
            self.unsubscribe(slot, cx);
            self.forget_if_spent(slot, cx);
        }
        cx.reply_after_deletion(self.id, asker, Ok(Reply::Done));
    }

    /// Answers the waiting gets of a holder that is going away.
    pub(super) fn drop_gets<S: Store>(&mut self, slot: Slot, cx: &mut Context<S>) {
        if self.consumers.get(slot).gets > 0 {
            self.requests.retain(|&(asker, waiting)| {
                let dropped = matches!(waiting, Waiting::Get { holder, .. } if holder == slot);
                if dropped {
                    cx.out.reply(asker, Ok(Reply::Empty));
                }
                !dropped
            });
        }
    }

    pub(super) fn answer_requests<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        while self.life == Life::Open
            && let Some(&(asker, waiting)) = self.requests.front()
        {
            let (messages, consumers) = (self.ready.len(), self.consumers.count());
            let response = match waiting {
                Waiting::Get { holder, no_ack } => Ok(self.get(holder, no_ack, cx)?),
                Waiting::Inspect => Ok(Reply::Counts { messages, consumers }),
                Waiting::Purge => {
                    self.purge(cx);
                    Ok(Reply::Removed(messages))
                }
                Waiting::Delete { if_empty: true, .. } if messages > 0 => Err(Refusal::NotEmpty),
                Waiting::Delete { if_unused: true, .. } if consumers > 0 => Err(Refusal::InUse),
                Waiting::Delete { .. } => {
                    self.doom(cx);
                    Ok(Reply::Removed(messages))
                }
            };
            self.requests.pop_front();
            cx.reply_after_deletion(self.id, asker, response);
        }
        Ok(())
    }

    fn get<S: Store>(&mut self, holder: Slot, no_ack: bool, cx: &mut Context<S>) -> Result<Reply, Stall> {
        if self.consumers.waiting(Line::Able) == 0 {
            self.tidy(cx)?;
        }
        let consumer = self.consumers.get(holder).key.id;
        let appetite = Appetite { consumer, no_ack, count: 1, bytes: usize::MAX, occasion: Occasion::Other };
        let reply = match self.take(appetite, cx)? {
            Some(delivery) => {
                self.book(holder, ids_of(&delivery), no_ack, cx);
                // The count leaves out what has expired behind it, as far as that is known without waiting.
                let _ = self.expire(cx);
                Reply::Got { delivery, remaining: self.ready.len() }
            }
            None => {
                self.tally().traffic.got_empty += 1;
                Reply::Empty
            }
        };
        self.consumers.update(holder, |consumer| consumer.gets -= 1);
        self.forget_if_spent(holder, cx);
        Ok(reply)
    }

    fn purge<S: Store>(&mut self, cx: &mut Context<S>) {
        for ids in self.ready.clear() {
            self.discard(ids, cx);
        }
        if let Some(scale) = &mut self.scale {
            scale.purge();
        }
    }
}
