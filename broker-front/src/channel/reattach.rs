//! Consumers whose queue is no longer served where they are attached.
//!
//! A new leader, or the partition that a queue has moved to, is told what each consumer holds. An unreplicated
//! partition releases its consumers when their link breaks, so they subscribe afresh. Delivery tags stay valid either way.

use std::collections::BTreeMap;

use warren_proto::parcel::{Operation, Reattachment, Refusal, Reply, Subscription};
use warren_proto::{Address, ConsumerId, IdRange, Port};

use super::Scope;
use crate::consumer::{Bond, Subscriber};
use crate::limits::MAX_RETRY_PAUSE;

impl Scope<'_> {
    pub(super) fn follow_all_queues(&mut self) {
        self.channel.has_detached = false;
        self.follow_queues(&self.channel.consumers.iter().copied().collect::<Vec<_>>());
    }

    /// Attaches each of these consumers where its queue is served now, or leaves it to wait until that is somewhere.
    pub fn follow_queues(&mut self, ids: &[ConsumerId]) {
        let mut carried = BTreeMap::new();
        for &id in ids {
            let Some(id) = self.loosen(id) else { continue };
            let Some(consumer) = self.hub.consumers.get_mut(id.0) else { continue };
            if self.hub.definitions.queue_by_id(consumer.queue.id).is_none() {
                self.cancelled(id);
            } else if let Some(tenure) = self.hub.network.leaders.tenure(consumer.queue.partition) {
                (consumer.partition, consumer.term) = tenure;
                carried.insert(id, Vec::new());
            } else {
                self.try_again_later();
            }
        }
        if !carried.is_empty() {
            for run in self.channel.unacked.runs().chain(self.channel.mode.uncommitted()) {
                carried.entry(run.consumer).and_modify(|held| held.push(run.ids()));
            }
        }
        carried.into_iter().for_each(|(id, held)| self.attach(id, held));
        self.grant();
    }

    /// If a consumer is not attached where it should be, cuts it loose and gives the id under which it goes on.
    fn loosen(&mut self, id: ConsumerId) -> Option<ConsumerId> {
        let (consumer, leaders) = (self.hub.consumers.get_mut(id.0)?, &self.hub.network.leaders);
        let home = consumer.queue.partition;
        if consumer.bond == Bond::Attached {
            if leaders.tenure(home) == Some((consumer.partition, consumer.term)) {
                return None;
            } else if consumer.partition.port == Port::Partition(home) && !leaders.is_replicated(home) {
                return self.start_afresh(id);
            }
            consumer.bond = Bond::Adrift;
        }
        let Some(subscriber) = &mut consumer.subscriber else {
            return if consumer.held > 0 { Some(id) } else { self.forget(id).and(None) };
        };
        self.channel.prefetch.granted -= u64::from(std::mem::take(&mut subscriber.granted));
        // Without its tag it is being cancelled, or its `basic.consume` has yet to be answered and will begin again.
        consumer.retired |= self.channel.tags.get(subscriber.prefix.consumer_tag()) != Some(&id);
        if consumer.retired && consumer.held == 0 { self.forget(id).and(None) } else { Some(id) }
    }

    /// Replaces a subscription with one under a new id, so that settling what it held does nothing.
    fn start_afresh(&mut self, id: ConsumerId) -> Option<ConsumerId> {
        let (queue, partition, Subscriber { prefix, terms, arguments, most_credit_bytes, .. }) =
            self.forget_subscribed(id)?;
        let consumer = self.add_consumer(&queue, partition);
        self.channel.tags.insert(prefix.consumer_tag().into(), consumer);
        self.add_subscriber(Subscriber::new(prefix, Subscription { consumer, ..terms }, arguments, most_credit_bytes));
        self.hub.consumers.get_mut(consumer.0)?.bond = Bond::Released;
        Some(consumer)
    }

    fn attach(&mut self, id: ConsumerId, held: Vec<IdRange>) {
        let Some(consumer) = self.hub.consumers.get_mut(id.0) else { return };
        let subscription = consumer.subscriber.as_mut().filter(|_| !consumer.retired).map(|subscriber| {
            (subscriber.stale_bytes, subscriber.written_bytes) = (subscriber.unwritten_bytes, 0);
            subscriber.terms.clone()
        });
        consumer.is_suspended = false;
        let bond = std::mem::replace(&mut consumer.bond, Bond::Attached);
        let operation = match subscription {
            Some(terms) if bond == Bond::Released => Operation::Subscribe(terms),
            subscription => {
                // Its settlements have gone ahead, with those of consumers that have ended.
                let (acked, rejected) = Default::default();
                Operation::Reattach(Box::new(Reattachment { consumer: id, subscription, held, acked, rejected }))
            }
        };
        let (to, queue) = (consumer.partition, consumer.queue.id);
        self.hub.request(self.place(), Some((id, bond)), to, queue, operation);
    }

    fn try_again_later(&mut self) {
        self.channel.has_detached = true;
        self.client.wake_by(self.hub, self.hub.now + MAX_RETRY_PAUSE);
    }

    pub fn handle_reattached(&mut self, from: Address, (id, bond): (ConsumerId, Bond), reply: Result<Reply, Refusal>) {
        let Some(consumer) = self.hub.consumers.get_mut(id.0).filter(|it| it.partition == from) else { return };
        match reply {
            Ok(_) => {}
            Err(Refusal::Unavailable | Refusal::NotLeader) => {
                consumer.bond = bond;
                self.try_again_later();
            }
            Err(_) => self.cancelled(id),
        }
    }
}
