//! The front's side of whatever holds a queue's messages: a subscription, or a channel's gets.

use std::sync::Arc;

use bytes::Bytes;
use warren_amqp::DeliverPrefix;
use warren_catalog::Queue;
use warren_proto::parcel::{Command, Outcome, Parcel, Subscription};
use warren_proto::{Address, CatalogIndex, ConsumerId, IdRange, Timestamp};
use warren_runtime::Budget;

use crate::crowd::Second;
use crate::hub::{Effect, Place, Seat};
use crate::limits::{MAX_CREDIT_BYTES, MIN_CREDIT_BYTES};

/// The credit of one among so many consumers: an equal part of half of the budget, and less while that is short.
pub(crate) fn credit_share(budget: &Budget, consumers: usize, most_bytes: usize) -> u64 {
    budget.ration(most_bytes.min(budget.limit_bytes() / 2 / consumers.max(1))).max(MIN_CREDIT_BYTES) as u64
}

#[derive(Debug)]
pub(crate) struct Consumer {
    pub id: ConsumerId,
    pub place: Place,
    pub queue: Arc<Queue>,
    /// Where it was last attached, and in which term.
    pub partition: Address,
    pub term: u64,
    pub bond: Bond,
    /// Its queue is replicated or moving.
    pub may_shift: bool,
    /// Its connection is moving. Its partition is told nothing of it until it resumes.
    pub is_suspended: bool,
    /// `None` for gets.
    pub subscriber: Option<Subscriber>,
    /// Messages that were delivered to it and are not settled.
    pub held: u64,
    /// It takes no more messages, and is released once it holds none.
    pub retired: bool,
    /// Settled messages that its partition has yet to be told of, and what became of them.
    settled: Vec<IdRange>,
    outcome: Outcome,
    /// The view at the last of them.
    settled_at: CatalogIndex,
}

/// What a consumer's partition knows of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bond {
    Attached,
    /// Its queue's next server has to be told what it holds.
    Adrift,
    /// It holds nothing, and has to subscribe afresh.
    Released,
}

#[derive(Debug)]
pub(crate) struct Subscriber {
    pub prefix: DeliverPrefix,
    /// With the credit that it has now.
    pub terms: Subscription,
    /// The entries of the table that it subscribed with.
    pub arguments: Bytes,
    /// The credit that it would have if memory were plenty.
    pub most_credit_bytes: usize,
    /// When it was last counted among those that share the budget.
    counted: Second,
    /// Bytes of its deliveries that have not reached the socket.
    pub unwritten_bytes: u64,
    /// How many of those came from an earlier server, and so earn no credit.
    pub stale_bytes: u64,
    /// Bytes that have reached the socket since credit was last returned.
    pub written_bytes: u64,
    /// It is in line for a grant of the channel's prefetch.
    pub starved: bool,
    /// The size of the grant that its partition has yet to answer.
    pub granted: u32,
}

impl Subscriber {
    pub fn new(prefix: DeliverPrefix, terms: Subscription, arguments: Bytes, most_credit_bytes: usize) -> Self {
        let (counted, unwritten_bytes, stale_bytes, written_bytes, starved, granted) = Default::default();
        Self {
            prefix,
            terms,
            arguments,
            most_credit_bytes,
            counted,
            unwritten_bytes,
            stale_bytes,
            written_bytes,
            starved,
            granted,
        }
    }
}

impl Consumer {
    pub fn new(id: ConsumerId, place: Place, queue: Arc<Queue>, partition: Address) -> Self {
        let (term, may_shift, is_suspended, subscriber, held, retired, settled) = Default::default();
        let (bond, outcome) = (Bond::Attached, Outcome::Ack);
        Self {
            id,
            place,
            queue,
            partition,
            term,
            bond,
            may_shift,
            is_suspended,
            subscriber,
            held,
            retired,
            settled,
            outcome,
            settled_at: CatalogIndex(0),
        }
    }

    pub fn has_settlement(&self) -> bool {
        !self.settled.is_empty()
    }

    /// Adds to the settlement that is being gathered. One with another outcome is given back to be sent first.
    pub fn settle(&mut self, ids: IdRange, outcome: Outcome, catalog: CatalogIndex) -> Option<Effect> {
        let earlier = if outcome == self.outcome { None } else { self.take_settlement() };
        (self.outcome, self.settled_at) = (outcome, catalog);
        self.held -= ids.len();
        match self.settled.last_mut() {
            Some(last) if last.end == ids.start => last.end = ids.end,
            _ => self.settled.push(ids),
        }
        earlier
    }

    pub fn take_settlement(&mut self) -> Option<Effect> {
        self.has_settlement().then(|| {
            let ids = std::mem::take(&mut self.settled);
            let catalog = if self.outcome == Outcome::Ack { CatalogIndex(0) } else { self.settled_at };
            let command = Command::Settle { consumer: self.id, outcome: self.outcome, ids, catalog };
            Effect::Send(self.partition, Parcel::Command(command))
        })
    }

    /// Notes that records have reached the socket, and returns their credit once it comes to half of the whole.
    /// It returns more or less than that, to bring the whole to the consumer's present share.
    pub fn note_written(&mut self, bytes: u64, seat: &Seat, now: Timestamp) -> Option<Effect> {
        let subscriber = self.subscriber.as_mut().filter(|_| !self.retired)?;
        let stale = subscriber.stale_bytes.min(bytes);
        subscriber.unwritten_bytes = subscriber.unwritten_bytes.saturating_sub(bytes);
        subscriber.stale_bytes -= stale;
        subscriber.written_bytes += bytes - stale;
        if subscriber.written_bytes < subscriber.terms.credit_bytes / 2 || self.is_suspended {
            return None;
        }
        let consumers = seat.crowd.count_consumer(&mut subscriber.counted, now);
        let written = std::mem::take(&mut subscriber.written_bytes);
        // The kernel takes some for a client that never reads, so more than the usual credit has to be earned.
        let earned = (subscriber.terms.credit_bytes + written).max(MAX_CREDIT_BYTES as u64);
        let share = credit_share(&seat.budget, consumers, subscriber.most_credit_bytes).min(earned);
        let returned = (written + share).saturating_sub(subscriber.terms.credit_bytes);
        subscriber.terms.credit_bytes = subscriber.terms.credit_bytes + returned - written;
        (returned > 0).then_some(Effect::Send(self.partition, Parcel::Command(Command::Credit(self.id, returned))))
    }
}
