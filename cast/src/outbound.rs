//! Batches that wait for their stream's pace. Their sources' windows bound them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use warren_proto::Address;
use warren_proto::parcel::{Cast, Routed, Settled};
use warren_transport::datagram::{Sender, Station, StreamKey};

use crate::unit::Packer;

#[derive(Default)]
pub(crate) struct Outbound {
    /// Each one's spans are in reverse, and go as they are packed.
    waiting: BTreeMap<StreamKey, VecDeque<Cast>>,
    packer: Packer,
}

impl Outbound {
    /// Whether something waits for a stream that has room.
    pub fn can_pack(&self, station: &mut Station, now: Instant) -> bool {
        self.waiting.keys().any(|&key| station.sender(key, now).is_none_or(|sender| sender.has_room()))
    }

    pub fn add(&mut self, mut cast: Cast) {
        cast.routed.spans.reverse();
        self.waiting.entry(StreamKey { terms: cast.way.into(), to: cast.to }).or_default().push_back(cast);
    }

    /// Gives each stream what it has room for, and `settle` the verdict on each batch that has all gone.
    pub fn pack(&mut self, station: &mut Station, now: Instant, mut settle: impl FnMut(Address, Settled)) {
        self.waiting.retain(|&key, casts| {
            let mut settle = |Routed { stamp, share, .. }| settle(stamp.source, Settled::accepting(&stamp, share));
            match station.sender(key, now) {
                Some(sender) => fill(sender, casts, &mut self.packer, now, &mut settle),
                // Its node is not running, and nobody waits for one that is not.
                None => casts.drain(..).for_each(|cast| settle(cast.routed)),
            }
            !casts.is_empty()
        });
        self.packer.shrink();
    }
}

fn fill(
    sender: &mut Sender,
    casts: &mut VecDeque<Cast>,
    packer: &mut Packer,
    now: Instant,
    settle: &mut impl FnMut(Routed),
) {
    let send = |sender: &mut Sender, packer: &mut Packer, more| {
        let (unit, messages) = packer.finish();
        if messages > 0 {
            sender.push(unit, messages, more, now);
        }
    };
    while sender.has_room()
        && let Some(Cast { routed: Routed { stamp, spans, queues, .. }, is_doubtful, .. }) = casts.front_mut()
    {
        if *is_doubtful && !spans.is_empty() {
            send(sender, packer, false);
            sender.skip(spans.drain(..).map(|span| u64::from(span.records.count())).sum(), now);
        }
        let Some(span) = spans.last_mut() else {
            casts.pop_front().into_iter().for_each(|cast| settle(cast.routed));
            continue;
        };
        let queues = queues.get(span.queues.start as usize..span.queues.end as usize).unwrap_or_default();
        packer.add(stamp.catalog, queues, &mut span.records, sender.capacity());
        if span.records.is_empty() || packer.is_empty() {
            spans.pop();
        } else {
            send(sender, packer, true);
        }
    }
    send(sender, packer, false);
}
