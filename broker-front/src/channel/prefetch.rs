//! `basic.qos`.
//!
//! A consumer's own limit is kept by its queue. A limit for the whole channel spans queues that know nothing of each
//! other, so the front keeps it: consumers say when they are starved, and it grants them the room in turn.

use std::collections::VecDeque;
use std::time::Duration;

use warren_catalog::QueueKind;
use warren_proto::ConsumerId;
use warren_proto::parcel::Command;

use super::Scope;
use super::waiting::{Awaiting, Step};
use crate::fault::Fault;

/// Setting or lifting a channel's limit tells each of its consumers' queues, and nothing answers that. So with more
/// consumers than this, the method takes a moment for each that many, and a flood of them cannot fill a queue's inbox.
const CONSUMERS_PER_MS: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Prefetch {
    /// The limit for each consumer that starts from now on. Zero for none.
    pub each: u16,
    /// The limit for the channel. Zero for none.
    pub shared: u16,
    /// Deliveries to subscriptions that are not settled.
    pub unsettled: u64,
    /// Room that has been granted, and may yet be used.
    pub granted: u64,
    starved: VecDeque<ConsumerId>,
}

impl Prefetch {
    /// Whether the channel has no limit of its own, and nothing is left of one.
    pub fn is_at_rest(&self) -> bool {
        self.shared == 0 && self.granted == 0 && self.starved.is_empty()
    }
}

impl Scope<'_> {
    pub(super) fn qos(&mut self, size: u32, count: u16, global: bool) -> Step {
        if size != 0 {
            return Err(Fault::not_implemented(format_args!("prefetch_size!=0 ({size})")));
        }
        let prefetch = &mut self.channel.prefetch;
        let was_shared = prefetch.shared > 0;
        // As in RabbitMQ 4.2, a limit for each consumer lifts the channel's.
        (prefetch.each, prefetch.shared) = if global { (prefetch.each, count) } else { (count, 0) };
        let metered = prefetch.shared > 0;
        if metered != was_shared {
            self.meter_consumers(metered);
        }
        self.grant();
        if let pause_ms @ 1.. = (self.channel.tags.len() / CONSUMERS_PER_MS) as u64
            && metered != was_shared
        {
            return Ok(Some(Awaiting::Pause { until: self.hub.now + Duration::from_millis(pause_ms) }));
        }
        self.answer(false, method!(basic::QosOk {}, Basic))
    }

    /// Puts the channel's consumers under its limit, or frees them of it.
    fn meter_consumers(&mut self, metered: bool) {
        for &id in self.channel.tags.values() {
            let consumer = self.hub.consumers.get_mut(id.0);
            if let Some(consumer) = consumer.filter(|consumer| consumer.queue.settings.kind == QueueKind::Classic)
                && let Some(subscriber) = consumer.subscriber.as_mut().filter(|subscriber| !subscriber.terms.no_ack)
            {
                subscriber.terms.metered = metered;
                let partition = consumer.partition;
                self.hub.command(partition, Command::Meter(id, metered));
            }
        }
    }

    pub(super) fn note_starved(&mut self, id: ConsumerId) {
        let subscriber = self.hub.consumers.get_mut(id.0).and_then(|consumer| consumer.subscriber.as_mut());
        if subscriber.is_some_and(|subscriber| !std::mem::replace(&mut subscriber.starved, true)) {
            self.channel.prefetch.starved.push_back(id);
        }
        self.grant();
    }

    /// Notes that a grant has been used as far as it will be.
    pub(super) fn note_granted(&mut self, id: ConsumerId) {
        if let Some(subscriber) = self.hub.consumers.get_mut(id.0).and_then(|consumer| consumer.subscriber.as_mut()) {
            self.channel.prefetch.granted -= u64::from(std::mem::take(&mut subscriber.granted));
        }
        self.grant();
    }

    /// Shares what room there is among the starved consumers, the one that has waited longest first.
    #[inline]
    pub(super) fn grant(&mut self) {
        let prefetch = &mut self.channel.prefetch;
        while let room @ 1.. = u64::from(prefetch.shared).saturating_sub(prefetch.unsettled + prefetch.granted)
            && let Some(id) = prefetch.starved.pop_front()
        {
            let Some(consumer) = self.hub.consumers.get_mut(id.0).filter(|consumer| !consumer.retired) else {
                continue;
            };
            let Some(subscriber) = &mut consumer.subscriber else { continue };
            let share = room.div_ceil(prefetch.starved.len() as u64 + 1);
            prefetch.granted += share;
            subscriber.granted += share as u32;
            subscriber.starved = false;
            let partition = consumer.partition;
            self.hub.command(partition, Command::Grant(id, share as u32));
        }
    }
}
