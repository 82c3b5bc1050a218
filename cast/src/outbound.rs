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
    /// The verdicts on batches that are packed, each with the messages that its stream must have sent before it is due.
    leaving: BTreeMap<StreamKey, VecDeque<(u64, Address, Settled)>>,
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

    /// Has each stream send what its pace allows, and gives `settle` the verdict on each batch that has all left.
    pub fn send(&mut self, station: &mut Station, now: Instant, mut settle: impl FnMut(Address, Settled)) {
        self.pack(station, now);
        station.flush(now);
        self.leaving.retain(|&key, verdicts| {
            let sent = station.sender(key, now).filter(|it| !it.is_drained()).map_or(u64::MAX, |it| it.sent_messages());
            while let Some((_, source, verdict)) = verdicts.pop_front_if(|&mut (due, ..)| due <= sent) {
                settle(source, verdict);
            }
            !verdicts.is_empty()
        });
    }

    /// Gives each stream what it has room for.
    fn pack(&mut self, station: &mut Station, now: Instant) {
        self.waiting.retain(|&key, casts| {
            let leaving = self.leaving.entry(key).or_default();
            let earlier = leaving.len();
            let mut packed = |Routed { stamp, share, .. }| {
                leaving.push_back((0, stamp.source, Settled::accepting(&stamp, share)));
            };
            match station.sender(key, now) {
                Some(sender) => {
                    fill(sender, casts, &mut self.packer, now, &mut packed);
                    leaving.range_mut(earlier..).for_each(|(due, ..)| *due = sender.pushed_messages());
                }
                // Its node is not running, and nobody waits for one that is not.
                None => casts.drain(..).for_each(|cast| packed(cast.routed)),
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
    packed: &mut impl FnMut(Routed),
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
            casts.pop_front().into_iter().for_each(|cast| packed(cast.routed));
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
