//! Records on their way to a client.

use warren_amqp::{DeliverPrefix, write_get_ok};
use warren_observe::Handout;
use warren_proto::parcel::Delivery;
use warren_proto::properties::Properties;
use warren_proto::record::Records;
use warren_proto::table::Value;
use warren_proto::{Address, ConsumerId};

use super::Scope;
use super::unacked::Run;
use crate::connection::{BY_REFERENCE_BYTES, Client, Handed, News};

/// What the frames of a delivery take beyond its record and its consumer tag, at most.
const FRAMING_BYTES: usize = 40;

/// What sets deliveries apart from a first, plain one.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    redelivered: bool,
    returns: u32,
}

impl History {
    fn of(delivery: &Delivery) -> Self {
        Self { redelivered: delivery.redelivered, returns: delivery.returns }
    }

    /// The properties with `x-delivery-count`, if there is one to add. The new ones are put in `rewritten`.
    #[inline]
    fn properties<'a>(self, original: &'a [u8], rewritten: &'a mut Vec<u8>) -> &'a [u8] {
        if self.returns == 0 { original } else { with_count(original, self.returns, rewritten) }
    }
}

#[inline(never)]
fn with_count<'a>(original: &'a [u8], returns: u32, rewritten: &'a mut Vec<u8>) -> &'a [u8] {
    let Ok(properties) = Properties::parse(original) else { return original };
    rewritten.clear();
    properties.write_with_header("x-delivery-count", Value::I64(returns.into()), rewritten);
    rewritten
}

/// Writes a `basic.deliver` and its content for each record, under the tags that follow `last_tag`.
pub(super) fn write_deliveries(
    client: &mut Client,
    channel: u16,
    prefix: &DeliverPrefix,
    last_tag: u64,
    records: &Records,
    history: History,
) {
    let (max_payload, output, mut rewritten) = (client.max_payload(), &mut client.output, Vec::new());
    let count = records.count() as usize;
    let copied = if records.size() < count * BY_REFERENCE_BYTES { records.size() } else { 0 };
    output.reserve(copied + count * (FRAMING_BYTES + prefix.consumer_tag().len()));
    for (tag, record) in (last_tag + 1..).zip(records.iter()) {
        prefix.write(tag, history.redelivered, record.address, output.buffer());
        let properties = history.properties(record.properties, &mut rewritten);
        output.content(channel, properties, record.body, records.bytes(), max_payload);
    }
}

impl Scope<'_> {
    pub fn handle_delivery(&mut self, from: Address, delivery: &Delivery) {
        let Delivery { consumer: id, records, .. } = delivery;
        let Some(consumer) = self.hub.consumers.get_mut(id.0) else { return };
        let Some(subscriber) = consumer.subscriber.as_mut().filter(|_| self.client.is_listening()) else { return };
        if from != consumer.partition {
            // Its new server takes these for undelivered, unless they were settled as they were sent.
            if !subscriber.terms.no_ack || consumer.retired {
                return;
            }
            subscriber.stale_bytes += records.size() as u64;
        }
        subscriber.unwritten_bytes += records.size() as u64;
        let (start, number, last_tag) = (self.client.output.end(), self.channel.number, self.channel.last_tag);
        if let Some(native) = &mut self.client.native {
            native.news.push(News::Deliveries(Handed { delivery: delivery.clone(), first_tag: last_tag + 1 }));
        } else {
            write_deliveries(self.client, number, &subscriber.prefix, last_tag, records, History::of(delivery));
            self.client.output.mark(start, *id, records.size() as u64);
        }
        let no_ack = subscriber.terms.no_ack;
        self.note_delivered(*id, (false, no_ack), delivery);
    }

    pub(super) fn deliver_got(&mut self, holder: ConsumerId, no_ack: bool, delivery: &Delivery, remaining: u32) {
        let Some(record) = delivery.records.first().filter(|_| self.client.is_listening()) else { return };
        let (number, max_payload, output) = (self.channel.number, self.client.max_payload(), &mut self.client.output);
        write_get_ok(
            number,
            self.channel.last_tag + 1,
            delivery.redelivered,
            record.address,
            remaining,
            output.buffer(),
        );
        let mut rewritten = Vec::new();
        let properties = History::of(delivery).properties(record.properties, &mut rewritten);
        output.content(number, properties, record.body, delivery.records.bytes(), max_payload);
        self.note_delivered(holder, (true, no_ack), delivery);
    }

    /// Uses up the next tags, and remembers what they stand for if the client has to settle them.
    fn note_delivered(&mut self, id: ConsumerId, (is_get, no_ack): (bool, bool), delivery: &Delivery) {
        let count = u64::from(delivery.records.count());
        let tags = self.channel.last_tag + 1..self.channel.last_tag + 1 + count;
        self.channel.last_tag += count;
        self.tally_handout(count, Handout { is_get, no_ack, redelivered: delivery.redelivered });
        if no_ack || is_get {
            self.client.publisher.note_taken();
        }
        if no_ack || count == 0 {
            return;
        }
        let (mut timeout, mut prefetched) = (self.hub.config.consumer_timeout, false);
        if let Some(consumer) = self.hub.consumers.get_mut(id.0) {
            consumer.held += count;
            timeout = consumer.queue.settings.consumer_timeout.unwrap_or(timeout);
            prefetched = consumer.subscriber.is_some();
        }
        self.channel.prefetch.unsettled += if prefetched { count } else { 0 };
        let run = Run { tags, consumer: id, first: delivery.first, delivered_at: self.hub.now, timeout, prefetched };
        self.client.wake_by(self.hub, run.due());
        self.channel.unacked.insert(run);
    }
}
