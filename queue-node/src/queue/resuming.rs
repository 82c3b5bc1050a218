//! Taking up a queue that an earlier run, an earlier leader or another partition had, and its consumers with it.

use prost::Message;
use warren_catalog::LEASE;
use warren_proto::parcel::{DeathReason, Outcome, Reattachment, Refusal, Reply};
use warren_proto::{Address, IdRange, IdSet, MessageId, Timestamp};
use warren_store::{QueueContents, Store};

use super::condemned::cause_of_death;
use super::limits::Scale;
use super::memo::Memo;
use super::{Mode, Queue};
use crate::context::{ConsumerKey, Context, Response};
use crate::rules::REFUSED;

impl Queue {
    /// Takes up what the store held. Everything in it is ready again, but for messages that are known to be dead.
    pub fn recover<S: Store>(&mut self, contents: &QueueContents, cx: &mut Context<S>) {
        self.ready.recover(contents);
        self.timed |= !contents.live.is_empty();
        if let Some(scale) = &mut self.scale {
            match contents.body_bytes {
                Some(bytes) => scale.ready_bytes = bytes,
                None => **scale = Scale::for_backlog(contents.live.clone(), IdSet::default()),
            }
        }
        if let Some(memo) = Memo::decode(&contents.memo[..]).ok().filter(|_| !contents.memo.is_empty()) {
            // An unreplicated queue has not kept the rest up to date.
            let Memo { arrived_by, next, .. } = memo.clone();
            self.recall(if cx.replicated { memo } else { Memo { arrived_by, next, ..Memo::default() } }, cx);
        }
        for &(ids, returns) in &contents.returns {
            match cause_of_death(returns) {
                Some(reason) => self.bury(ids, reason, cx),
                None => self.returns.set(ids, returns),
            }
        }
        if self.rules.may_have_refused() {
            let refused = IdRange { start: MessageId::first_in(REFUSED), end: MessageId(u64::MAX) };
            self.bury(refused, DeathReason::MaxLength, cx);
        }
    }

    pub(super) fn recall<S: Store>(&mut self, memo: Memo, cx: &mut Context<S>) {
        memo.next.iter().for_each(|&next| self.ready.skip_to(MessageId(next)));
        memo.undelivered.iter().for_each(|&first| self.ready.set_undelivered(MessageId(first)));
        if memo.consumed {
            (self.consumed, self.spared_until) = (true, cx.now + LEASE);
        }
        if memo.doomed {
            self.doom(cx);
        }
        self.memo = Some(Box::new(memo));
    }

    fn bury<S: Store>(&mut self, ids: IdRange, reason: DeathReason, cx: &mut Context<S>) {
        for ids in self.take_back(IdSet::from_iter([ids])).ranges() {
            self.scale.iter_mut().for_each(|scale| scale.bury(ids));
            self.kill(ids, reason, cx);
        }
    }

    /// Gives new messages ids that an earlier run cannot have given to messages which it delivered and then lost.
    pub fn renumber(&mut self, now: Timestamp) {
        self.ready.start_numbers_at(now);
    }

    /// Does nothing by itself until [`Queue::resume`], since some of what seems ready is held.
    pub fn gather(&mut self) {
        if self.mode != Mode::Leaving {
            self.mode = Mode::Gathering;
        }
    }

    /// Ends the wait for its consumers. If it is `complete`, none is left to come.
    pub fn resume(&mut self, complete: bool) {
        if self.mode == Mode::Gathering {
            self.mode = Mode::Serving;
        }
        if complete {
            self.spared_until = Timestamp(0);
        }
    }

    /// Gives a consumer its terms and its messages back. It holds those that it has settled too, so the caller has to
    /// settle them next.
    pub fn reattach<S: Store>(&mut self, front: Address, claim: &Reattachment, cx: &mut Context<S>) -> Response {
        let key = ConsumerKey { front, id: claim.consumer };
        let known = match cx.consumers.get(&key) {
            Some(&(queue, _)) if queue != self.id => return Err(Refusal::InUse),
            Some(&(_, slot)) => {
                self.drop_gets(slot, cx);
                self.end_reservation(slot);
                self.consumers.unsubscribe(slot);
                cx.consumers.remove(&key);
                self.consumers.remove(slot).held
            }
            None => IdSet::default(),
        };
        let response = claim.subscription.as_ref().map_or(Ok(Reply::Done), |terms| self.subscribe(key, terms, cx));
        let (_, slot) = *cx.consumers.entry(key).or_insert_with(|| (self.id, self.consumers.add(key)));

        let unsettled = claim.held.iter().filter(|_| response.is_ok());
        let wanted: IdSet = unsettled.chain(&claim.acked).chain(&claim.rejected).copied().collect();
        let mut disowned = known.clone();
        wanted.ranges().for_each(|ids| _ = disowned.remove(ids));
        let mut held: IdSet = wanted.ranges().flat_map(|ids| known.within(ids)).collect();
        held.extend(self.take_back(wanted).ranges());
        self.consumers.update(slot, |consumer| consumer.held = held);
        let carrier = self.consumers.get(slot).carrier;
        disowned.ranges().for_each(|ids| self.conclude(ids, Outcome::Requeue, carrier, cx));
        if self.mode == Mode::Gathering && self.active_name() == Some(key.into()) {
            self.consumers.activate(slot);
        }
        response
    }

    /// Takes out those of `ids` that are ready.
    fn take_back(&mut self, ids: IdSet) -> IdSet {
        let taken = self.ready.take_back(ids, |ids| self.returns.sum(ids) > 0);
        if let Some(scale) = &mut self.scale {
            taken.ranges().for_each(|ids| scale.take_back(ids));
        }
        taken
    }
}
