//! What a native client does with its channel: it hands in whole batches, ranges of tags, and credit.

use std::ops::Range;

use warren_catalog::Candidates;
use warren_proto::ConsumerId;
use warren_proto::parcel::Outcome;
use warren_proto::properties::Properties;
use warren_proto::record::{Flags, Record, Records};

use super::confirm::Mode;
use super::publish::{bad_copies, internal_exchange, parse_expiration};
use super::{Channel, Scope, State};
use crate::connection::{NATIVE_CHANNEL, News};
use crate::fault::Fault;

impl Channel {
    /// Its messages are all numbered and answered for. Their own flags say which of them anybody waits for.
    pub fn native() -> Self {
        Self { state: State::Open, mode: Mode::Confirm(Default::default()), ..Self::new(NATIVE_CHANNEL) }
    }
}

/// The fixed fields of a record with these properties.
pub(crate) fn head_for(properties: &Properties<'_>) -> Result<Record<'static>, Fault> {
    let has_copies = properties.has_copies().map_err(bad_copies)?;
    Ok(Record {
        flags: Flags::PERSISTENT.only_if(properties.is_persistent()) | Flags::COPIES.only_if(has_copies),
        priority: properties.priority.unwrap_or(0),
        ttl_ms: properties.expiration.map(parse_expiration).transpose()?,
        ..Record::default()
    })
}

impl Scope<'_> {
    pub fn check_native_exchange(&self, name: &[u8]) -> Result<(), Fault> {
        let (definitions, vhost) = (&self.hub.definitions, self.client.vhost());
        let resource = || definitions.exchange_resource(vhost, name);
        match definitions.exchange(vhost, name) {
            None => Err(resource().not_found().into()),
            Some(exchange) if exchange.internal => Err(internal_exchange(resource())),
            Some(_) => Ok(()),
        }
    }

    /// Takes `count` records that are all for `exchange`.
    pub fn take_batch(&mut self, exchange: &[u8], mut buffer: Vec<u8>, count: u32) {
        // It is waiting to report a fault, and what follows that is dropped.
        if self.channel.pending.is_some() {
            return;
        }
        if let Err(fault) = self.check_native_exchange(exchange) {
            return self.fail(fault);
        }
        if buffer.len() < buffer.capacity() / 2 {
            buffer.shrink_to_fit();
        }
        let records = Records::new(self.hub.seat.budget.share(buffer), count);
        self.client.publisher.push_records(self.hub, NATIVE_CHANNEL, records);
        self.channel.unsettled += u64::from(count);
    }

    pub fn settle_tags(&mut self, tags: Range<u64>, outcome: Outcome) {
        if let Err(fault) = self.settle_each(tags, outcome) {
            self.fail(fault);
        }
    }

    /// Notes that the application has taken up this many bytes of a consumer's deliveries.
    pub fn note_taken(&mut self, id: ConsumerId, bytes: u64) {
        let hub = &mut *self.hub;
        hub.effects.extend(hub.consumers.get_mut(id.0).and_then(|it| it.note_written(bytes, &hub.seat, hub.now)));
    }

    pub(super) fn note_clear(&mut self, id: ConsumerId, is_clear: bool) {
        if let (Some(native), Some(consumer)) = (&mut self.client.native, self.hub.consumers.get_mut(id.0)) {
            native.news.push(News::Clear(is_clear.then_some(consumer.queue.id)));
        }
    }

    /// The node and the slot for a queue that a native client wants beside itself. A peer's queues take its slots in
    /// turn: each has room of its own there, so a stage can go on filling one queue while it empties another.
    pub(super) fn own_place(&self) -> Option<(Candidates, u16)> {
        let (native, seat) = (self.client.native.as_ref()?, &self.hub.seat);
        let own = self.hub.definitions.node(seat.node).filter(|own| own.roles.queue)?;
        let slot = if own.profile.is_peer { native.next_slot } else { seat.shard };
        Some((Candidates { nodes: vec![own.id], replicas: 1, ..Candidates::default() }, slot))
    }
}
