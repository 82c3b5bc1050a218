//! A channel as an operator sees it, and the counting for that.

use bytes::Bytes;
use warren_observe::{Activity, ChannelReport, Clients, ConsumerReport, Detail, Handout, Traffic};
use warren_proto::QueueId;

use super::confirm::Mode;
use super::{Channel, Scope, State};
use crate::consumer::{Consumer, Subscriber};
use crate::hub::Hub;

impl Scope<'_> {
    /// Counts something for the channel and for its vhost.
    #[inline]
    pub(super) fn tally(&mut self, count: impl Fn(&mut Traffic)) {
        count(&mut self.channel.traffic);
        count(self.hub.tally.of(self.client.vhost()));
    }

    #[inline]
    pub(super) fn tally_handout(&mut self, count: u64, handout: Handout) {
        self.tally(|traffic| traffic.hand_out(count, handout));
        self.hub.tally.deliver.batches += 1;
        self.hub.tally.deliver.items += count;
    }

    /// A channel's messages are counted as they are settled, which spares each of them a count.
    #[inline]
    pub(super) fn tally_verdict(&mut self, count: u64, refused: bool) {
        self.channel.traffic.published += count;
        if refused {
            self.hub.tally.decode.refusals += count;
        } else if matches!(self.channel.mode, Mode::Confirm(_)) {
            self.tally(|traffic| traffic.confirmed += count);
        }
    }
}

impl Channel {
    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    pub fn subscribers<'a>(&'a self, hub: &'a Hub) -> impl Iterator<Item = (&'a Consumer, &'a Subscriber)> {
        let consumers = self.tags.values().filter_map(|id| hub.consumers.get(id.0));
        consumers.filter_map(|consumer| Some((consumer, consumer.subscriber.as_ref()?)))
    }

    pub fn consumes(&self, queue: QueueId, hub: &Hub) -> bool {
        self.subscribers(hub).any(|(consumer, _)| consumer.queue.id == queue)
    }

    pub fn describe(&self, which: &Clients, detail: Detail, hub: &Hub) -> ChannelReport {
        let (confirm, transaction) = match &self.mode {
            Mode::Transaction(transaction) => (false, Some(transaction)),
            mode => (matches!(mode, Mode::Confirm(_)), None),
        };
        let acks_uncommitted = self.mode.uncommitted().map(|run| run.ids().len()).sum();
        let held: u64 = self.consumers.iter().filter_map(|id| hub.consumers.get(id.0)).map(|it| it.held).sum();
        let is_wanted = |it: &Consumer| !matches!(which, Clients::Consuming(queue) if *queue != it.queue.id);
        let consumers = (detail >= Detail::Consumers).then(|| self.subscribers(hub).filter(|(it, _)| is_wanted(it)));
        let describe = |(consumer, subscriber): (&Consumer, &Subscriber)| ConsumerReport {
            id: consumer.id,
            tag: Bytes::copy_from_slice(subscriber.prefix.consumer_tag()),
            queue: consumer.queue.id,
            ack_required: !subscriber.terms.no_ack,
            exclusive: subscriber.terms.exclusive,
            activity: Activity::default(),
            prefetch: subscriber.terms.prefetch,
            unacked: consumer.held,
            timeout_ms: consumer.queue.settings.consumer_timeout.unwrap_or(hub.config.consumer_timeout).as_millis()
                as u64,
            arguments: subscriber.arguments.clone(),
        };
        ChannelReport {
            number: self.number,
            confirm,
            transactional: transaction.is_some(),
            prefetch: self.prefetch.each.into(),
            global_prefetch: self.prefetch.shared.into(),
            unacked: held.saturating_sub(acks_uncommitted),
            unconfirmed: if confirm { self.unsettled } else { 0 },
            uncommitted: transaction.map_or(0, |transaction| transaction.count.into()),
            acks_uncommitted,
            traffic: Traffic { published: self.traffic.published + self.unsettled, ..self.traffic },
            rates: Traffic::default(),
            consumer_count: self.tags.len() as u32,
            consumers: consumers.into_iter().flatten().map(describe).collect(),
        }
    }
}
