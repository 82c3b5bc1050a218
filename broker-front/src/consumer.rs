//! The front's side of whatever holds a queue's messages: a subscription, or a channel's gets.

use std::sync::Arc;

use warren_amqp::DeliverPrefix;
use warren_catalog::Queue;
use warren_proto::parcel::{Command, Outcome, Parcel, Subscription};
use warren_proto::{Address, ConsumerId, IdRange};

use crate::hub::{Effect, Place};

#[derive(Debug)]
pub(crate) struct Consumer {
    pub id: ConsumerId,
    pub place: Place,
    pub queue: Arc<Queue>,
    pub partition: Address,
    /// `None` for gets.
    pub subscriber: Option<Subscriber>,
    /// Messages that were delivered to it and are not settled.
    pub held: u64,
    /// It takes no more messages, and is released once it holds none.
    pub retired: bool,
    /// Settled messages that its partition has yet to be told of, and what became of them.
    settled: Vec<IdRange>,
    outcome: Outcome,
}

#[derive(Debug)]
pub(crate) struct Subscriber {
    pub prefix: DeliverPrefix,
    pub terms: Subscription,
    /// Its partition's node went down, and it has not been subscribed again.
    pub detached: bool,
    /// Bytes that have reached the socket since credit was last returned.
    pub written_bytes: u64,
    /// It is in line for a grant of the channel's prefetch.
    pub starved: bool,
    /// The size of the grant that its partition has yet to answer.
    pub granted: u32,
}

impl Subscriber {
    pub fn new(prefix: DeliverPrefix, terms: Subscription) -> Self {
        Self { prefix, terms, detached: false, written_bytes: 0, starved: false, granted: 0 }
    }
}

impl Consumer {
    pub fn new(id: ConsumerId, place: Place, queue: Arc<Queue>, partition: Address) -> Self {
        let (settled, outcome) = (Vec::new(), Outcome::Ack);
        Self { id, place, queue, partition, subscriber: None, held: 0, retired: false, settled, outcome }
    }

    pub fn has_settlement(&self) -> bool {
        !self.settled.is_empty()
    }

    /// Adds to the settlement that is being gathered. One with another outcome is given back to be sent first.
    pub fn settle(&mut self, ids: IdRange, outcome: Outcome) -> Option<Effect> {
        let earlier = if outcome == self.outcome { None } else { self.take_settlement() };
        self.outcome = outcome;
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
            let command = Command::Settle { consumer: self.id, outcome: self.outcome, ids };
            Effect::Send(self.partition, Parcel::Command(command))
        })
    }

    /// Notes that records have reached the socket, and returns their credit once it comes to half of the whole.
    pub fn note_written(&mut self, bytes: u64) -> Option<Effect> {
        let subscriber = self.subscriber.as_mut().filter(|_| !self.retired)?;
        subscriber.written_bytes += bytes;
        (subscriber.written_bytes >= subscriber.terms.credit_bytes / 2).then(|| {
            let credit = Command::Credit(self.id, std::mem::take(&mut subscriber.written_bytes));
            Effect::Send(self.partition, Parcel::Command(credit))
        })
    }
}
