//! One queue, as a deterministic state machine over ranges of message ids.
//!
//! A message is *ready*, *held* by a consumer, or *condemned* and on its way to a dead-letter exchange. It stays in the
//! store through all three. Arrivals and commands only change state; [`Queue::run`] then does what has become
//! possible, so a round's worth of them costs one pass.

mod arrivals;
mod condemned;
mod consumers;
mod dealing;
mod expiry;
mod limits;
mod metering;
mod range_map;
mod ready;
mod requests;
mod settling;

use std::collections::VecDeque;

use warren_proto::parcel::{DeathReason, Notice, Refusal};
use warren_proto::{IdRange, IdSet, MessageId, QueueId, Timestamp};
use warren_store::{QueueContents, Store};

pub(crate) use self::condemned::Condemned;
use self::consumers::Consumers;
use self::limits::Scale;
use self::metering::Reservations;
use self::range_map::RangeMap;
use self::ready::Ready;
use self::requests::Waiting;
use crate::context::{Asker, Context, Slot, Stall};
use crate::rules::{REFUSED, Rules};

/// How many runs or ranges a queue handles at a go, on top of one for each message that has just arrived. It keeps a
/// go near a millisecond. A queue with more to do yields, and goes on in a later round.
const STEPS_PER_RUN: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Life {
    Open,
    /// The catalog has been asked to delete it. It still stores what arrives, in case that never happens.
    Doomed,
    /// It is deleted, and stays only until its dead letters are settled.
    Deleted,
}

#[derive(Debug)]
pub(crate) struct Queue {
    id: QueueId,
    rules: Rules,
    life: Life,
    ready: Ready,
    consumers: Consumers,
    /// Requests that wait for the disk, or for one that does.
    requests: VecDeque<(Asker, Waiting)>,
    /// Consumers whose grants may still be open.
    grants: Vec<Slot>,
    reserved: Reservations,
    /// How often messages have come back, in a quorum queue.
    returns: RangeMap,
    /// Body sizes, in a queue with a byte limit.
    scale: Option<Box<Scale>>,
    /// Dead letters, in a queue with a route for them.
    condemned: Option<Box<Condemned>>,
    /// Some message may have a time to live.
    timed: bool,
    /// The message that was last seen at the head, and when it expires.
    head_expiry: Option<(MessageId, Option<Timestamp>)>,
    last_used: Timestamp,
    /// Messages that came since the last run, and the sub-queue of the last of them.
    arrivals: u64,
    arrivals_in: u8,
    /// A requeue or an unfinished trim may have left it over its limit, and it is trimmed before it delivers.
    overfilled: bool,
    /// A quorum queue has gone over its limit, and is not yet well below it.
    full: bool,
}

impl Queue {
    pub fn new(id: QueueId, rules: Rules, now: Timestamp) -> Self {
        Self {
            id,
            life: Life::Open,
            ready: Ready::new(rules.is_quorum()),
            consumers: Consumers::new(&rules),
            requests: VecDeque::new(),
            grants: Vec::new(),
            reserved: Reservations::default(),
            returns: RangeMap::default(),
            scale: rules.max_bytes.map(|_| Box::default()),
            condemned: rules.dead_letters.as_ref().map(|_| Box::default()),
            timed: rules.message_ttl_ms.is_some(),
            head_expiry: None,
            last_used: now,
            arrivals: 0,
            arrivals_in: 0,
            overfilled: false,
            full: false,
            rules,
        }
    }

    /// Takes up what the store held. Everything in it is ready again, but for messages that were refused.
    pub fn recover<S: Store>(&mut self, contents: &QueueContents, cx: &mut Context<S>) {
        self.ready.recover(contents);
        self.timed |= !contents.live.is_empty();
        contents.returns.iter().for_each(|&(ids, returns)| self.returns.set(ids, returns));
        if let Some(scale) = &mut self.scale {
            scale.ready_bytes = contents.body_bytes.unwrap_or(0);
        }
        if self.rules.keeps_refused() {
            for ids in contents.live.from(MessageId::first_in(REFUSED)) {
                self.ready.pop_from_lane(ids);
                self.kill(ids, DeathReason::MaxLength, cx);
            }
        }
    }

    /// Answers requests, delivers, expires and trims, as far as the store and its steps allow.
    pub fn run<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        cx.steps = STEPS_PER_RUN + std::mem::take(&mut self.arrivals);
        let progress = self.work(cx);
        match progress {
            Ok(()) => self.review_fullness(),
            Err(_) => self.head_expiry = None,
        }
        self.close_grants(progress.is_ok(), cx);
        self.ask_for_grants(cx);
        progress
    }

    fn work<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        if self.unused_at().is_some_and(|at| at <= cx.now) {
            self.doom(cx);
        }
        self.answer_requests(cx)?;
        if self.life != Life::Open {
            return Ok(());
        }
        if self.overfilled {
            self.trim(cx)?;
        }
        self.ask_for_grants(cx);
        self.deal(cx)?;
        if (1..=self.reserved.count).contains(&self.ready.len()) {
            // They are as good as taken.
            self.head_expiry = None;
            return Ok(());
        }
        self.tidy(cx)
    }

    /// Expires and trims what no consumer could take.
    fn tidy<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        self.expire(cx)?;
        if self.rules.is_limited() {
            self.trim(cx)?;
            self.expire(cx)?;
        }
        Ok(())
    }

    /// When it next has to run, if nothing else happens.
    pub fn deadline(&self) -> Option<Timestamp> {
        let expiry = self.head_expiry.and_then(|(_, at)| at).filter(|_| self.life == Life::Open);
        let retry = self.condemned.as_ref().and_then(|condemned| condemned.retry_at());
        [expiry, retry, self.unused_at(), self.reserved.deadline()].into_iter().flatten().min()
    }

    /// When it will have been unused for too long.
    fn unused_at(&self) -> Option<Timestamp> {
        let expires_ms = self.rules.expires_ms.filter(|_| self.life == Life::Open && self.consumers.count() == 0)?;
        Some(Timestamp(self.last_used.0.saturating_add(expires_ms).saturating_add(1)))
    }

    /// Has the catalog delete it.
    fn doom<S: Store>(&mut self, cx: &mut Context<S>) {
        if self.life == Life::Open {
            self.life = Life::Doomed;
            cx.deleting.insert(self.id, Vec::new());
            cx.unrequested.push(self.id);
        }
    }

    /// Ends its requests and consumers, and gives the messages that those held.
    pub fn dismiss<S: Store>(&mut self, refusal: Refusal, cx: &mut Context<S>) -> Vec<IdSet> {
        for (asker, _) in std::mem::take(&mut self.requests) {
            cx.reply_after_deletion(self.id, asker, Err(refusal));
        }
        let dismiss = |consumer: consumers::Consumer| {
            cx.consumers.remove(&consumer.key);
            cx.out.notify(consumer.key, Notice::Cancelled);
            consumer.held
        };
        self.consumers.remove_all().map(dismiss).collect()
    }

    /// Follows its deletion from the catalog. Messages that have died already still go to their exchange.
    pub fn delete<S: Store>(&mut self, cx: &mut Context<S>) {
        self.life = Life::Deleted;
        let held = self.dismiss(Refusal::NoQueue, cx);
        if !self.is_finished() {
            for ids in held.iter().flat_map(IdSet::ranges).chain(self.ready.clear()) {
                self.discard(ids, cx);
            }
        }
    }

    /// For each sub-queue of a durable queue, the id from which no message has been delivered.
    pub fn undelivered(&self) -> impl Iterator<Item = MessageId> + '_ {
        self.ready.undelivered().filter(|_| self.rules.durable)
    }

    pub fn is_deleted(&self) -> bool {
        self.life == Life::Deleted
    }

    /// Whether it is deleted and owes nobody a dead letter.
    pub fn is_finished(&self) -> bool {
        self.is_deleted() && self.condemned.as_ref().is_none_or(|condemned| condemned.is_empty())
    }

    pub fn condemned(&mut self) -> Option<&mut Condemned> {
        self.condemned.as_deref_mut()
    }

    /// Drops messages that are neither ready nor held any more.
    #[inline]
    fn discard<S: Store>(&mut self, ids: IdRange, cx: &mut Context<S>) {
        self.returns.clear(ids);
        cx.store.remove(self.id, ids);
    }

    /// Dead-letters messages that are neither ready nor held any more, or drops them if there is no route.
    fn kill<S: Store>(&mut self, ids: IdRange, reason: DeathReason, cx: &mut Context<S>) {
        let Some(condemned) = &mut self.condemned else { return self.discard(ids, cx) };
        condemned.push(ids, reason);
        self.returns.clear(ids);
    }
}
