//! Consumers' lives: consume, get and cancel.

use std::sync::Arc;

use warren_amqp::protocol::basic;
use warren_amqp::types::ShortString;
use warren_amqp::{ChannelCode, ConnectionCode, DeliverPrefix};
use warren_catalog::{Queue, QueueKind};
use warren_proto::parcel::{Command, Notice, Operation, Subscription};
use warren_proto::reply_to::PSEUDO_QUEUE;
use warren_proto::table::Table;
use warren_proto::{Address, ConsumerId};

use super::Scope;
use super::waiting::{Awaiting, OnReply, Pending, Step};
use crate::consumer::{Bond, Consumer, Subscriber, credit_share};
use crate::fault::{Fault, text};
use crate::limits::{FIRST_CREDIT_BYTES, MAX_CREDIT_BYTES, MAX_DISTANT_CREDIT_BYTES, SHARED_CREDIT_BYTES};

fn consumer_tag(tag: &[u8]) -> ShortString {
    ShortString::truncated(text(tag))
}

impl Scope<'_> {
    pub(super) fn consume(&mut self, consume: &basic::Consume, arguments: Table<'_>) -> Step {
        let basic::Consume { no_ack, exclusive, nowait, .. } = *consume;
        let wants_replies = consume.queue.as_str() == PSEUDO_QUEUE;
        let tag = match consume.consumer_tag.as_str() {
            "" => self.hub.random_name("amq.ctag-"),
            tag if self.channel.tags.contains_key(tag.as_bytes())
                || (self.is_reply_consumer(tag) && !wants_replies) =>
            {
                let detail = format_args!("attempt to reuse consumer tag '{tag}'");
                return Err(Fault::new(ConnectionCode::NotAllowed, detail));
            }
            tag => tag.to_owned(),
        };
        let prefix = DeliverPrefix::new(self.channel.number, tag.as_bytes());
        if wants_replies {
            self.consume_replies(prefix, no_ack)?;
            return self
                .answer(nowait, method!(basic::ConsumeOk { consumer_tag: consumer_tag(tag.as_bytes()) }, Basic));
        }
        let queue = self.find_queue(&consume.queue)?;
        let priority = self.check_terms(&queue, arguments)?;
        let (prefetch, metered) = (self.channel.prefetch.each.into(), self.channel.prefetch.shared > 0 && !no_ack);
        let credit = SHARED_CREDIT_BYTES / (self.client.subscriptions + 1);
        let partition = self.hub.definitions.partition(queue.partition);
        let is_distant = partition.is_some_and(|it| it.is_replicated() || it.node != self.hub.seat.node);
        let most = credit.min(if is_distant { MAX_DISTANT_CREDIT_BYTES } else { MAX_CREDIT_BYTES });
        // Until it is seen which consumers are at work, all of them may be.
        let credit_bytes =
            credit_share(&self.hub.seat.budget, self.hub.consumers.len() + 1, most.min(FIRST_CREDIT_BYTES));
        // RabbitMQ's quorum queues take no notice of the flag.
        let exclusive = exclusive && queue.settings.kind == QueueKind::Classic;
        self.ask_queue(&queue, |scope, partition| {
            let consumer = scope.add_consumer(&queue, partition);
            let carrier = scope.client.is_the_nodes_own();
            let has_short_cut = no_ack && scope.client.native.is_some() && scope.hub.config.short_cut.is_some();
            let terms = Subscription {
                consumer,
                no_ack,
                exclusive,
                priority,
                prefetch,
                credit_bytes,
                metered,
                carrier,
                has_short_cut,
            };
            scope.add_subscriber(Subscriber::new(prefix, terms.clone(), arguments.bytes().to_vec().into(), most));
            (Operation::Subscribe(terms), OnReply::Consume { consumer, nowait })
        })
    }

    /// Checks that a queue can be consumed from on these terms, and gives the consumer's priority.
    fn check_terms(&self, queue: &Queue, arguments: Table<'_>) -> Result<i64, Fault> {
        let resource = self.hub.definitions.queue_resource(queue.vhost, &queue.name);
        let is_quorum = queue.settings.kind == QueueKind::Quorum;
        let priority = arguments.get("x-priority").map_or(Ok(0), |value| {
            let why = format_args!("\"expected integer, got {}\"", value.type_name());
            value
                .as_integer()
                .ok_or_else(|| Fault::precondition(format_args!("invalid arg 'x-priority' for {resource}: {why}")))
        })?;
        let for_streams = ["x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"];
        if let Some(name) = for_streams.into_iter().find(|name| arguments.get(name).is_some()) {
            let kind = if is_quorum { "rabbit_quorum_queue" } else { "rabbit_classic_queue" };
            return Err(Fault::precondition(format_args!("invalid arg '{name}' for {resource} of queue type {kind}")));
        }
        if is_quorum && self.channel.prefetch.shared > 0 {
            return Err(Fault::not_implemented(format_args!("{resource} does not support global qos")));
        }
        Ok(priority)
    }

    pub(super) fn add_consumer(&mut self, queue: &Arc<Queue>, partition: Address) -> ConsumerId {
        let mut consumer = Consumer::new(ConsumerId(0), self.place(), queue.clone(), partition);
        consumer.term = self.hub.network.leaders.tenure(queue.partition).map_or(0, |(_, term)| term);
        consumer.may_shift = self.hub.may_shift(queue);
        let id = self.hub.insert_consumer(consumer);
        self.channel.consumers.insert(id);
        id
    }

    pub(super) fn add_subscriber(&mut self, subscriber: Subscriber) {
        if let Some(consumer) = self.hub.consumers.get_mut(subscriber.terms.consumer.0) {
            self.client.subscriptions += 1;
            consumer.subscriber = Some(subscriber);
        }
    }

    fn subscriber(&mut self, id: ConsumerId) -> Option<&mut Subscriber> {
        self.hub.consumers.get_mut(id.0)?.subscriber.as_mut()
    }

    pub(super) fn subscribed(&mut self, id: ConsumerId, nowait: bool) -> Step {
        let Some(subscriber) = self.subscriber(id) else { return Ok(None) };
        let tag: Box<[u8]> = subscriber.prefix.consumer_tag().into();
        let ok = method!(basic::ConsumeOk { consumer_tag: consumer_tag(&tag) }, Basic);
        self.channel.tags.insert(tag, id);
        self.answer(nowait, ok)
    }

    pub(super) fn get(&mut self, get: &basic::Get) -> Step {
        let (queue, no_ack) = (self.find_queue(&get.queue)?, get.no_ack);
        if queue.settings.kind == QueueKind::Quorum && queue.settings.single_active_consumer {
            let resource = self.hub.definitions.queue_resource(queue.vhost, &queue.name);
            // The brackets are in RabbitMQ's text too.
            let why = "basic.get operations are not supported by <<\"quorum\">> queues with single active consumer";
            let detail = format_args!("cannot obtain access to locked {resource}. {why}");
            return Err(Fault::new(ChannelCode::ResourceLocked, detail));
        }
        self.ask_queue(&queue, |scope, partition| {
            let holder = scope.getter_for(&queue, partition);
            // A message whose reply is lost in a failover must not be gone, so the front acks it on arrival.
            let is_held = !no_ack || scope.hub.may_shift(&queue);
            (Operation::Get { holder, no_ack: !is_held }, OnReply::Get { holder, no_ack, is_held })
        })
    }

    fn getter_for(&mut self, queue: &Arc<Queue>, partition: Address) -> ConsumerId {
        if let Some(last) = self.channel.getter {
            if self.hub.consumers.get_mut(last.0).is_some_and(|last| last.queue.id == queue.id) {
                return last;
            }
            self.retire(last);
        }
        let getter = self.add_consumer(queue, partition);
        *self.channel.getter.insert(getter)
    }

    pub(super) fn cancel(&mut self, basic::Cancel { consumer_tag, nowait }: basic::Cancel) -> Step {
        if self.is_reply_consumer(consumer_tag.as_str()) {
            self.drop_reply_consumer();
        }
        let consumer = self.channel.tags.remove(consumer_tag.as_str().as_bytes());
        let ok = method!(basic::CancelOk { consumer_tag }, Basic);
        let then = |consumer| OnReply::Cancel { consumer, answer: (!nowait).then(|| ok.clone()) };
        match consumer.and_then(|id| self.ask_to_cancel(id, then(id))) {
            None => self.answer(nowait, ok),
            awaiting => Ok(awaiting),
        }
    }

    /// Gives `None` if there is no partition to ask.
    fn ask_to_cancel(&mut self, id: ConsumerId, then: OnReply) -> Option<Awaiting> {
        if self.hub.consumers.get_mut(id.0)?.bond != Bond::Attached {
            self.retire(id);
            return None;
        }
        let consumer = self.hub.consumers.get_mut(id.0)?;
        let (queue, partition) = (consumer.queue.clone(), consumer.partition);
        Some(self.ask(partition, (queue.id, &queue.name), Operation::Cancel(id), then))
    }

    /// Cancels the next consumer of an auto-delete queue, so that such queues are gone when a close is answered.
    pub(super) fn cancel_auto_deleting(&mut self) -> Option<Awaiting> {
        while self.client.is_listening()
            && let Some((_, id)) = self.channel.tags.pop_first()
        {
            if self.hub.consumers.get_mut(id.0).is_some_and(|consumer| consumer.queue.auto_delete)
                && let Some(awaiting) = self.ask_to_cancel(id, OnReply::Close)
            {
                return Some(awaiting);
            }
        }
        None
    }

    /// Notes that a consumer takes no more. It stays for as long as it holds messages.
    pub(super) fn retire(&mut self, id: ConsumerId) {
        let Some(consumer) = self.hub.consumers.get_mut(id.0) else { return };
        consumer.retired = true;
        if consumer.held == 0 {
            self.release(id);
        }
        self.note_granted(id);
    }

    /// Ends a consumer, here and at its partition, which requeues what it holds.
    pub(super) fn release(&mut self, id: ConsumerId) {
        self.hub.send_settlements();
        if let Some(consumer) = self.forget(id) {
            self.hub.command(consumer.partition, Command::Release(id));
        }
    }

    pub(super) fn release_no_ack_consumers(&mut self) {
        for id in std::mem::take(&mut self.channel.tags).into_values() {
            if self.subscriber(id).is_some_and(|subscriber| subscriber.terms.no_ack) {
                self.release(id);
            }
        }
    }

    /// Ends a consumer here. The tags of what it held stay valid, and settling them does nothing.
    pub(super) fn forget(&mut self, id: ConsumerId) -> Option<Consumer> {
        self.channel.consumers.remove(&id);
        let consumer = self.hub.remove_consumer(id)?;
        if let Some(subscriber) = &consumer.subscriber {
            self.client.subscriptions -= 1;
            self.channel.prefetch.granted -= u64::from(subscriber.granted);
        }
        Some(consumer)
    }

    /// Forgets a consumer and its tag. Gives it back if the client takes it to be subscribed.
    pub(super) fn forget_subscribed(&mut self, id: ConsumerId) -> Option<(Arc<Queue>, Address, Subscriber)> {
        let Consumer { queue, partition, subscriber, .. } = self.forget(id)?;
        let subscriber = subscriber.filter(|known| self.channel.tags.get(known.prefix.consumer_tag()) == Some(&id))?;
        self.channel.tags.remove(subscriber.prefix.consumer_tag());
        Some((queue, partition, subscriber))
    }

    /// Whether a consumer exists, and was last attached at `server`.
    pub(super) fn is_at(&mut self, id: ConsumerId, server: Address) -> bool {
        self.hub.consumers.get_mut(id.0).is_some_and(|consumer| consumer.partition == server)
    }

    pub fn handle_notice(&mut self, from: Address, id: ConsumerId, notice: Notice) {
        match notice {
            _ if !self.is_at(id, from) => {}
            Notice::Cancelled => self.cancelled(id),
            Notice::Starved => self.note_starved(id),
            Notice::Granted { .. } => self.note_granted(id),
            Notice::Clear(is_clear) => self.note_clear(id, is_clear),
        }
    }

    pub(super) fn cancelled(&mut self, id: ConsumerId) {
        if let Some((_, _, subscriber)) = self.forget_subscribed(id).filter(|_| self.client.capabilities.cancel_notify)
        {
            let consumer_tag = consumer_tag(subscriber.prefix.consumer_tag());
            let cancel = method!(basic::Cancel { consumer_tag, nowait: true }, Basic);
            if self.channel.pending.as_ref().is_some_and(Pending::is_delete) {
                self.channel.late_cancels.push(cancel);
            } else {
                self.send(cancel);
            }
        }
        self.grant();
    }
}
