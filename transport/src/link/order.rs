//! Which of a link's two connections a parcel takes, and how the far end restores the order that matters.
//!
//! Each parcel bears how many parcels of the other connection must be handed over before it. So a light one passes the
//! heavy ones of other [`Strand`]s, and no heavy one passes anything.

use std::collections::BTreeMap;

use foldhash::HashMap;
use warren_proto::Port;
use warren_proto::parcel::Lane;
use warren_proto::wire::{Decoder, Encoder, Field, Malformed, Strand, Wire};

use crate::Outgoing;

/// A parcel of the data lane that is larger than this is heavy.
pub(super) const LIGHT_BYTES: usize = 16 * 1024;

/// With more strands than this to remember, all are taken to end with the latest heavy parcel.
const MAX_STRANDS: usize = 4096;

/// One of a link's two connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Track {
    /// Insights and light parcels.
    Express,
    /// Heavy parcels, of which the kernel may hold megabytes.
    Bulk,
}

/// A parcel as a frame carries it.
pub struct Placed<P> {
    /// How many parcels of the other connection it follows.
    pub after: u64,
    /// The parcel, and its ports.
    pub outgoing: Outgoing<P>,
}

impl<P: Wire> Placed<P> {
    /// Adds it to a frame.
    pub fn encode(&self, frame: &mut Encoder) {
        let Outgoing { from, to, parcel } = &self.outgoing;
        self.after.encode(frame);
        from.encode(frame);
        to.encode(frame);
        parcel.encode(frame);
    }

    /// Appends all that a frame carries to `parcels`.
    pub fn decode_all(mut frame: Decoder<'_>, parcels: &mut Vec<Self>) -> Result<(), Malformed> {
        while frame.remaining_bytes() > 0 {
            let (after, from, to) = (u64::decode(&mut frame)?, Port::decode(&mut frame)?, Port::decode(&mut frame)?);
            parcels.push(Self { after, outgoing: Outgoing { from, to, parcel: P::decode(&mut frame)? } });
        }
        Ok(())
    }
}

/// The sender's side.
#[derive(Debug, Default)]
pub struct Sorter {
    express: u64,
    bulk: u64,
    /// How many heavy parcels all light data waits for, and each strand's if that is more.
    floor: u64,
    strands: HashMap<Strand, u64>,
}

impl Sorter {
    /// The track of the next parcel, and how many parcels of the other one it follows.
    pub fn place(&mut self, parcel: &impl Wire) -> (Track, u64) {
        self.place_as(parcel, parcel.size() > LIGHT_BYTES)
    }

    /// The same whatever its size, for a simulation.
    pub fn place_as(&mut self, parcel: &impl Wire, is_heavy: bool) -> (Track, u64) {
        let is_data = parcel.lane() == Lane::Data;
        if is_data && is_heavy {
            self.bulk += 1;
            self.tie(parcel, self.bulk);
            return (Track::Bulk, self.express);
        }
        self.express += 1;
        let mut after = if is_data { self.floor } else { 0 };
        if is_data && self.floor < self.bulk {
            let has_strands = parcel.strands(|strand| after = after.max(*self.strands.get(&strand).unwrap_or(&0)));
            after = if has_strands { after } else { self.bulk };
            self.tie(parcel, after);
        }
        (Track::Express, after)
    }

    /// Has whatever must follow `parcel` wait for this many heavy ones.
    fn tie(&mut self, parcel: &impl Wire, count: u64) {
        if count > self.floor
            && (!parcel.strands(|strand| _ = self.strands.insert(strand, count)) || self.strands.len() > MAX_STRANDS)
        {
            self.floor = self.bulk;
            self.strands.clear();
        }
    }
}

/// The receiver's side.
#[derive(Debug)]
pub struct Merger<T> {
    express: u64,
    bulk: u64,
    /// Light parcels that have come early, by the heavy one that they follow. Their senders' windows bound them.
    early: BTreeMap<u64, Vec<T>>,
}

impl<T> Default for Merger<T> {
    fn default() -> Self {
        Self { express: 0, bulk: 0, early: BTreeMap::new() }
    }
}

impl<T> Merger<T> {
    /// Whether a parcel that has come can be taken now. A heavy one may have to wait for the express track.
    pub fn can_take(&self, track: Track, after: u64) -> bool {
        track == Track::Express || after <= self.express
    }

    /// Takes the next parcel of a track, and hands over all that can go now.
    pub fn take(&mut self, track: Track, after: u64, parcel: T, mut hand_over: impl FnMut(T)) {
        match track {
            Track::Express => {
                self.express += 1;
                if after <= self.bulk { hand_over(parcel) } else { self.early.entry(after).or_default().push(parcel) }
            }
            Track::Bulk => {
                self.bulk += 1;
                [parcel].into_iter().chain(self.early.remove(&self.bulk).into_iter().flatten()).for_each(hand_over);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use warren_proto::parcel::{Delivery, Parcel};
    use warren_proto::record::Records;
    use warren_proto::{ConsumerId, MessageId, QueueId};

    use super::*;

    fn deliveries(queues: &[u64], bytes: usize) -> Parcel {
        let (consumer, first, records) = (ConsumerId(0), MessageId(0), Records::new(vec![0; bytes].into(), 1));
        let delivery = Delivery { consumer, queue: QueueId(0), first, redelivered: false, returns: 0, records };
        Parcel::Deliveries(queues.iter().map(|&id| Delivery { queue: QueueId(id), ..delivery.clone() }).collect())
    }

    /// The places of `parcels` in the order of their arrival, if `next_track` says which connection is read each time.
    fn cross(parcels: &[Parcel], mut next_track: impl FnMut() -> Track) -> Vec<usize> {
        let (mut sorter, mut tracks) = (Sorter::default(), [VecDeque::new(), VecDeque::new()]);
        for (place, parcel) in parcels.iter().enumerate() {
            let (track, after) = sorter.place(parcel);
            tracks[track as usize].push_back((after, place));
        }
        let (mut merger, mut arrived) = (Merger::default(), Vec::new());
        for _ in 0..parcels.len() {
            let can_go =
                |track: &Track| tracks[*track as usize].front().is_some_and(|it| merger.can_take(*track, it.0));
            let track = [next_track(), Track::Express, Track::Bulk].into_iter().find(can_go).expect("neither is stuck");
            let (after, place) = tracks[track as usize].pop_front().unwrap();
            merger.take(track, after, place, |place| arrived.push(place));
        }
        arrived
    }

    fn must_follow(later: &Parcel, earlier: &Parcel) -> bool {
        let strands = |parcel: &Parcel| {
            let mut all = Vec::new();
            parcel.strands(|strand| all.push(strand)).then_some(all)
        };
        match (later.lane(), earlier.lane()) {
            (_, Lane::Insight) => true,
            (Lane::Insight, Lane::Data) => false,
            _ => {
                strands(later).zip(strands(earlier)).is_none_or(|(one, other)| one.iter().any(|it| other.contains(it)))
            }
        }
    }

    #[test]
    fn a_light_parcel_passes_the_heavy_ones_of_other_strands_only() {
        let [heavy, own, other] = [(1, LIGHT_BYTES), (1, 9), (2, 9)].map(|(queue, bytes)| deliveries(&[queue], bytes));
        let parcels = [heavy, own, other.clone(), Parcel::WhoLeads, Parcel::Leading { term: 1, serving: true }, other];
        assert_eq!(cross(&parcels, || Track::Express), [2, 3, 0, 1, 4, 5]);
        assert_eq!(cross(&parcels, || Track::Bulk), [0, 1, 2, 3, 4, 5]);
    }

    #[test]
    fn whichever_connection_lags_every_parcel_comes_behind_those_that_it_must_follow() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let parcel = |_| match rng.u8(..20) {
                0 => Parcel::Leading { term: 1, serving: true },
                1 | 2 => Parcel::WhoLeads,
                kind => {
                    deliveries(&[rng.u64(..6), rng.u64(..6)][..rng.usize(1..3)], [9, LIGHT_BYTES][kind as usize % 2])
                }
            };
            let (parcels, lag) = (Vec::from_iter((0..60).map(parcel)), rng.f32());
            let arrived = cross(&parcels, || if rng.f32() < lag { Track::Express } else { Track::Bulk });
            assert_eq!(arrived.len(), parcels.len(), "seed {seed}");
            for (at, &place) in arrived.iter().enumerate() {
                let mut passed = arrived[at..].iter().filter(|&&other| other < place);
                assert!(!passed.any(|&other| must_follow(&parcels[place], &parcels[other])), "seed {seed}");
            }
        }
    }

    #[test]
    fn strands_that_are_forgotten_keep_their_order() {
        let heavy = (0..=MAX_STRANDS as u64).map(|queue| deliveries(&[queue], LIGHT_BYTES));
        let parcels = Vec::from_iter(heavy.chain([deliveries(&[0], 9)]));
        assert!(cross(&parcels, || Track::Express).is_sorted());
    }
}
