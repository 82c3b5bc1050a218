//! What the two ends of a move say to each other.

use prost::Message;
use warren_proto::Timestamp;
use warren_proto::parcel::{Envelope, Lane, Parcel};
use warren_proto::record::Records;

use crate::queue::{Fact, Handover};

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Verb {
    /// Source to target: drop what you have, and take this attempt's parts.
    Offer = 0,
    /// Source to target: the part with this `count`, from one.
    Part = 1,
    /// Source to target: I am still here, and have sent `count` parts.
    Probe = 2,
    /// Target to source: I have `count` parts, and room for more.
    Taken = 3,
    /// Target to source: I have missed some of this attempt.
    Lost = 4,
}

/// Names one attempt at copying a queue.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Attempt {
    #[prost(uint64, tag = 1)]
    pub queue: u64,
    /// The move's id in the catalog.
    #[prost(uint64, tag = 2)]
    pub id: u64,
    /// With `run`, this names the run of the source.
    #[prost(fixed64, tag = 3)]
    pub session: u64,
    #[prost(uint64, tag = 4)]
    pub run: u64,
    #[prost(uint64, tag = 5)]
    pub serial: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Head {
    #[prost(enumeration = "Verb", tag = 1)]
    pub verb: i32,
    #[prost(message, required, tag = 2)]
    pub attempt: Attempt,
    #[prost(uint64, tag = 3)]
    pub count: u64,
    /// The id of the first message of each of the envelope's runs.
    #[prost(uint64, repeated, tag = 4)]
    pub firsts: Vec<u64>,
    #[prost(message, repeated, tag = 5)]
    pub facts: Vec<Fact>,
    /// Set in the last part.
    #[prost(message, optional, tag = 6)]
    pub end: Option<End>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct End {
    #[prost(message, required, tag = 1)]
    pub handover: Handover,
    /// The index of the switch.
    #[prost(uint64, tag = 2)]
    pub switched: u64,
    /// Every front that has consumers of the queue had them attached to the source.
    #[prost(bool, tag = 3)]
    pub knows_fronts: bool,
}

impl Head {
    pub fn new(verb: Verb, attempt: Attempt, count: u64) -> Self {
        Self { verb: verb.into(), attempt, count, ..Self::default() }
    }

    pub fn parcel(&self, runs: Vec<(Timestamp, Records)>) -> Parcel {
        let lane = if matches!(self.verb(), Verb::Taken | Verb::Lost) { Lane::Insight } else { Lane::Data };
        Parcel::Transfer(Envelope { head: self.encode_to_vec().into(), runs, lane })
    }
}
