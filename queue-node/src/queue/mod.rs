//! One queue, as a deterministic state machine over ranges of message ids.
//!
//! A message is *ready*, *held* by a consumer, or *condemned* and on its way to a dead-letter exchange. It stays in the
//! store through all three. Arrivals and commands only change state; [`Queue::run`] then does what has become
//! possible, so a round's worth of them costs one pass.

mod amending;
mod arrivals;
mod clearance;
mod condemned;
mod consumers;
mod dealing;
mod expiry;
mod limits;
mod memo;
mod metering;
mod moving;
mod ready;
mod reporting;
mod requests;
mod resuming;
mod settling;

use std::collections::VecDeque;

use warren_proto::parcel::{DeathReason, Notice, Refusal};
use warren_proto::{IdRange, IdSet, MessageId, QueueId, Timestamp, earlier};
use warren_store::{RangeMap, Store};

pub(crate) use self::arrivals::Stored;
use self::condemned::{Condemned, mark_of_death};
pub(crate) use self::condemned::{Letters, Shortfall};
use self::consumers::Consumers;
use self::limits::Scale;
use self::memo::Memo;
use self::metering::Reservations;
use self::moving::Trail;
pub(crate) use self::moving::{Fact, Handover, Topic};
use self::ready::Ready;
use self::reporting::Tally;
use self::requests::Waiting;
use crate::context::{Asker, Context, Slot, Stall};
use crate::rules::Rules;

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

/// Whether a queue acts by itself. Only one that is serving delivers, expires, trims or has itself deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Serving,
    /// Another partition is copying it here. Batches and commands wait.
    Arriving,
    /// The same, but that partition has fallen silent, so they are refused.
    Stranded,
    /// Its consumers are reattaching.
    Gathering,
    /// The catalog has switched it to another partition. It still takes older batches, and settlements.
    Leaving,
}

#[derive(Debug)]
pub(crate) struct Queue {
    id: QueueId,
    rules: Rules,
    life: Life,
    mode: Mode,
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
    /// Dead letters, in a queue that has or had a route for them.
    condemned: Option<Box<Condemned>>,
    /// Some message may have a time to live.
    timed: bool,
    /// The message that was last seen at the head, and when it expires.
    head_expiry: Option<(MessageId, Option<Timestamp>)>,
    last_used: Timestamp,
    /// It is deleted for want of consumers, and has had one.
    consumed: bool,
    /// Until then it is not, since they may be on their way back.
    spared_until: Timestamp,
    /// It is the source of a move. Its consumers may have gone on to the target, so it is not deleted then either.
    is_departing: bool,
    trail: Option<Box<Trail>>,
    memo: Option<Box<Memo>>,
    tally: Option<Box<Tally>>,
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
            mode: Mode::Serving,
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
            consumed: false,
            spared_until: Timestamp(0),
            is_departing: false,
            trail: None,
            memo: None,
            tally: None,
            arrivals: 0,
            arrivals_in: 0,
            overfilled: false,
            full: false,
            rules,
        }
    }

    /// Answers requests, delivers, expires and trims, as far as the store and its steps allow.
    pub fn run<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        cx.steps = STEPS_PER_RUN + std::mem::take(&mut self.arrivals);
        let progress = self.work(cx);
        match progress {
            Ok(()) if self.mode == Mode::Serving => self.review_fullness(),
            _ => self.head_expiry = None,
        }
        self.close_grants(progress.is_ok(), cx);
        self.ask_for_grants(cx);
        self.review_clearance(cx);
        progress.and_then(|()| self.count_backlog(cx))
    }

    fn work<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        self.weigh(cx)?;
        if self.mode != Mode::Serving {
            return Ok(());
        }
        self.doom_if_unused(cx);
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
        earlier(earlier(expiry, retry), earlier(self.unused_at(), self.reserved.deadline()))
    }

    /// When it will have been unused for too long.
    fn unused_at(&self) -> Option<Timestamp> {
        if self.consumers.count() > 0 || self.life != Life::Open || self.mode != Mode::Serving || self.is_departing {
            return None;
        }
        let expiry = self.rules.expires_ms.map(|ms| Timestamp(self.last_used.0.saturating_add(ms).saturating_add(1)));
        let abandoned = (self.rules.auto_delete && self.consumed).then_some(Timestamp(0));
        abandoned.or(expiry).map(|at| at.max(self.spared_until))
    }

    #[inline]
    fn doom_if_unused<S: Store>(&mut self, cx: &mut Context<S>) {
        if self.unused_at().is_some_and(|at| at <= cx.now) {
            self.doom(cx);
        }
    }

    /// Has the catalog delete it.
    fn doom<S: Store>(&mut self, cx: &mut Context<S>) {
        if self.life == Life::Open {
            self.life = Life::Doomed;
            cx.deleting.entry(self.id).or_default();
            cx.unrequested.push(self.id);
        }
    }

    /// Ends its requests and consumers, and gives the messages that those held.
    pub fn dismiss<S: Store>(&mut self, refusal: Refusal, cx: &mut Context<S>) -> Vec<IdSet> {
        self.refuse_requests(refusal, cx);
        let dismiss = |consumer: consumers::Consumer| {
            cx.consumers.remove(&consumer.key);
            // Its front carries it over to the next partition.
            if self.mode != Mode::Leaving {
                cx.out.notify(consumer.key, Notice::Cancelled);
            }
            consumer.held
        };
        self.consumers.remove_all().map(dismiss).collect()
    }

    /// Follows its removal from the partition. If it has not moved, messages that have died still go to their exchange.
    pub fn delete<S: Store>(&mut self, cx: &mut Context<S>) {
        self.life = Life::Deleted;
        let held = self.dismiss(Refusal::NoQueue, cx);
        if !matches!(std::mem::replace(&mut self.mode, Mode::Serving), Mode::Serving | Mode::Gathering) {
            self.condemned = None;
        }
        (self.scale, self.trail) = (None, None);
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

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn is_arriving(&self) -> bool {
        matches!(self.mode, Mode::Arriving | Mode::Stranded)
    }

    pub fn ready_count(&self) -> u64 {
        self.ready.len()
    }

    /// Drops messages that are neither ready nor held any more.
    #[inline]
    fn discard<S: Store>(&mut self, ids: IdRange, cx: &mut Context<S>) {
        self.returns.clear(ids);
        self.remove(ids, cx);
    }

    #[inline]
    fn remove<S: Store>(&mut self, ids: IdRange, cx: &mut Context<S>) {
        cx.store.remove(self.id, ids);
        if let Some(trail) = &mut self.trail {
            trail.remove(ids);
        }
    }

    /// Dead-letters messages that are neither ready nor held any more, or drops them if there is no route.
    fn kill<S: Store>(&mut self, ids: IdRange, reason: DeathReason, cx: &mut Context<S>) {
        *match reason {
            DeathReason::Rejected => &mut cx.tally.deaths.rejected,
            DeathReason::Expired => &mut cx.tally.deaths.expired,
            DeathReason::MaxLength => &mut cx.tally.deaths.max_length,
            DeathReason::DeliveryLimit => &mut cx.tally.deaths.delivery_limit,
        } += ids.len();
        let Some(condemned) = self.condemned.as_mut().filter(|_| self.rules.dead_letters.is_some()) else {
            return self.discard(ids, cx);
        };
        condemned.push(ids, reason);
        self.returns.clear(ids);
        if cx.replicated {
            cx.store.set_returns(self.id, ids, mark_of_death(reason));
        }
    }
}
