//! What replicas say to each other, and keep in their stores, as protocol buffers. Messages travel beside them uncopied.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use bytes::Bytes;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult, ConflictHint};
use prost::{Message, Oneof};
use warren_proto::record::Records;
use warren_proto::{NodeId, Timestamp};
use warren_store::{Change, Claim, Position, Run};

use super::log::State;
use super::types::{self, LogId, Membership, ReplicaId, Types, Vote};

pub(super) type Runs = Vec<(Timestamp, Records)>;

pub(super) fn bytes_of(runs: &Runs) -> usize {
    runs.iter().map(|(_, records)| records.size()).sum()
}

/// A call, or with a `status` the answer to one.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Head {
    /// Pairs an answer with its call.
    #[prost(uint64, tag = "1")]
    pub serial: u64,
    /// Any other replica refuses the request.
    #[prost(fixed64, tag = "2")]
    pub to: ReplicaId,
    /// A call without one asks only for the status.
    #[prost(oneof = "Request", tags = "3, 4, 5, 6, 7")]
    pub request: Option<Request>,
    #[prost(message, optional, tag = "8")]
    pub status: Option<Status>,
    /// An answer without one is a refusal.
    #[prost(oneof = "Verdict", tags = "9, 10, 11, 12, 13")]
    pub verdict: Option<Verdict>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Request {
    #[prost(message, tag = "3")]
    Append(Append),
    #[prost(message, tag = "4")]
    Elect(Elect),
    #[prost(message, tag = "5")]
    HandOver(HandOver),
    #[prost(message, tag = "6")]
    Part(Part),
    #[prost(message, tag = "7")]
    Install(Install),
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Verdict {
    /// It is done. After an append or a snapshot, the log is durable up to here.
    #[prost(message, tag = "9")]
    Done(Point),
    #[prost(message, tag = "10")]
    Conflict(Conflict),
    #[prost(message, tag = "11")]
    HigherVote(Ballot),
    #[prost(message, tag = "12")]
    Voted(Voted),
    /// Why a snapshot did not pass its checks.
    #[prost(string, tag = "13")]
    Unsound(String),
}

/// What a replica says of itself in every answer.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Status {
    /// `None` while the node runs no replica of the partition.
    #[prost(fixed64, optional, tag = "1")]
    pub id: Option<ReplicaId>,
    #[prost(message, required, tag = "2")]
    pub last: Point,
    /// Its disk has so little room that publishers should wait.
    #[prost(bool, tag = "3")]
    pub low: bool,
    /// It could serve at once if it led.
    #[prost(bool, tag = "4")]
    pub willing: bool,
    /// Its disk has so little room that even consumers which publish should wait.
    #[prost(bool, tag = "5")]
    pub very_low: bool,
    /// Set while it has no room for the entries that it has missed: how large a snapshot it could take in their place.
    #[prost(uint64, optional, tag = "6")]
    pub stranded_room: Option<u64>,
}

impl Status {
    /// The least claim that its disk has room for.
    pub fn least_claim(&self) -> Claim {
        match (self.very_low, self.low) {
            (true, _) => Claim::DeadLetter,
            (false, true) => Claim::Consumer,
            (false, false) => Claim::Publisher,
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Append {
    #[prost(message, required, tag = "1")]
    pub vote: Ballot,
    #[prost(message, required, tag = "2")]
    pub previous: Point,
    #[prost(message, required, tag = "3")]
    pub committed: Point,
    #[prost(message, repeated, tag = "4")]
    entries: Vec<Outline>,
    /// The last entry that the receiver has told this leader it holds.
    #[prost(message, required, tag = "5")]
    pub matched: Point,
    /// Every member holds the entries up to this index.
    #[prost(uint64, tag = "6")]
    pub everywhere: u64,
    /// There is no majority without the receiver.
    #[prost(bool, tag = "7")]
    pub is_needed: bool,
}

/// An entry, less its runs.
#[derive(Clone, PartialEq, Message)]
struct Outline {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(bytes = "bytes", tag = "2")]
    operations: Bytes,
    #[prost(uint32, tag = "3")]
    runs: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Conflict {
    #[prost(message, required, tag = "1")]
    at: Point,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Point>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Elect {
    #[prost(message, required, tag = "1")]
    pub vote: Ballot,
    #[prost(message, required, tag = "2")]
    pub last: Point,
    /// The leader that asked the candidate to stand.
    #[prost(message, optional, tag = "3")]
    pub sponsor: Option<Ballot>,
    /// A pre-vote, which changes nothing.
    #[prost(bool, tag = "4")]
    pub trial: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Voted {
    #[prost(message, required, tag = "1")]
    pub vote: Ballot,
    #[prost(message, required, tag = "2")]
    pub last: Point,
    #[prost(bool, tag = "3")]
    pub granted: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct HandOver {
    #[prost(message, required, tag = "1")]
    pub vote: Ballot,
    #[prost(message, required, tag = "2")]
    pub last: Point,
    #[prost(fixed64, tag = "3")]
    pub successor: ReplicaId,
}

/// A piece of a snapshot's file. One with no name starts the snapshot.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Part {
    /// Tells this sending of a snapshot from every other.
    #[prost(fixed64, tag = "1")]
    pub sending: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    #[prost(bytes = "bytes", tag = "4")]
    pub bytes: Bytes,
}

/// Ends a snapshot.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Install {
    #[prost(fixed64, tag = "1")]
    pub sending: u64,
    #[prost(message, required, tag = "2")]
    pub vote: Ballot,
    #[prost(message, required, tag = "3")]
    pub last: Point,
}

/// A [`Position`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(super) struct Point {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint64, tag = "2")]
    pub index: u64,
}

/// A [`Vote`].
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Ballot {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(fixed64, tag = "2")]
    replica: ReplicaId,
    #[prost(bool, tag = "3")]
    committed: bool,
}

/// What a replica keeps for itself.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Facts {
    #[prost(fixed64, tag = "1")]
    pub id: ReplicaId,
    #[prost(message, optional, tag = "2")]
    pub vote: Option<Ballot>,
}

/// A [`Membership`].
#[derive(Clone, PartialEq, Message)]
struct Roll {
    #[prost(btree_map = "fixed64, fixed64", tag = "1")]
    nodes: BTreeMap<ReplicaId, u64>,
    /// Two while the voters change.
    #[prost(message, repeated, tag = "2")]
    voters: Vec<Voters>,
}

#[derive(Clone, PartialEq, Message)]
struct Voters {
    #[prost(fixed64, repeated, tag = "1")]
    ids: Vec<ReplicaId>,
}

/// A number that nobody else will draw.
pub(super) fn unique() -> u64 {
    RandomState::new().hash_one(())
}

impl Facts {
    pub fn to_bytes(self) -> Bytes {
        self.encode_to_vec().into()
    }
}

pub(super) fn encode_membership(membership: &Membership) -> Bytes {
    let nodes = membership.nodes().map(|(id, node)| (*id, node.0)).collect();
    let voters = membership.get_joint_config().iter().map(|ids| Voters { ids: ids.iter().copied().collect() });
    Roll { nodes, voters: voters.collect() }.encode_to_vec().into()
}

pub(super) fn decode_membership(note: &[u8]) -> Option<Membership> {
    let Roll { nodes, voters } = Roll::decode(note).ok()?;
    let nodes: BTreeMap<_, _> = nodes.into_iter().map(|(id, node)| (id, NodeId(node))).collect();
    Membership::new(voters.into_iter().map(|voters| voters.ids.into_iter().collect()).collect(), nodes).ok()
}

impl Append {
    pub fn new(request: AppendEntriesRequest<Types>, leader: &State, to: ReplicaId) -> (Self, Runs) {
        let mut runs = Runs::new();
        let outline = |(position, change): (Position, Change)| {
            let outline =
                Outline { term: position.term, operations: change.operations, runs: change.runs.len() as u32 };
            runs.extend(change.runs.into_iter().map(|run| (run.at, run.records)));
            outline
        };
        let append = Self {
            vote: request.vote.into(),
            previous: request.prev_log_id.into(),
            committed: request.leader_commit.into(),
            entries: request.entries.into_iter().map(types::change).map(outline).collect(),
            matched: leader.matched(to).into(),
            everywhere: leader.everywhere,
            is_needed: leader.needed.contains(&to),
        };
        (append, runs)
    }

    /// Where its entries go.
    pub fn positions(&self) -> impl Iterator<Item = Position> + use<'_> {
        let place = |(entry, skipped): (&Outline, u64)| Position {
            term: entry.term,
            index: self.previous.index.saturating_add(skipped),
        };
        self.entries.iter().zip(1..).map(place)
    }

    /// `None` if an entry is malformed.
    pub fn request(&self, runs: Runs) -> Option<AppendEntriesRequest<Types>> {
        let mut runs = runs.into_iter().map(|(at, records)| Run { records, at });
        let entry = |(position, outline): (Position, &Outline)| {
            let runs = runs.by_ref().take(outline.runs as usize).collect();
            types::entry(position, Change { operations: outline.operations.clone(), runs })
        };
        Some(AppendEntriesRequest {
            vote: self.vote.into(),
            prev_log_id: self.previous.into(),
            leader_commit: self.committed.into(),
            entries: self.positions().zip(&self.entries).map(entry).collect::<Option<_>>()?,
        })
    }
}

impl From<AppendResult<Types>> for Verdict {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(matched) => Self::Done(matched.into()),
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote.into()),
            Err(AppendError::Conflict { log_id, hint }) => {
                let samples = hint.into_iter().flat_map(|hint| hint.log_ids).map(|id| Some(id).into()).collect();
                Self::Conflict(Conflict { at: Some(log_id).into(), samples })
            }
        }
    }
}

impl Verdict {
    /// `None` if it is no answer to an append.
    pub fn appended(self) -> Option<AppendResult<Types>> {
        match self {
            Self::Done(matched) => Some(Ok(matched.into())),
            Self::HigherVote(vote) => Some(Err(AppendError::HigherVote(vote.into()))),
            Self::Conflict(Conflict { at, samples }) => {
                let hint = ConflictHint::new(samples.into_iter().filter_map(Into::into).collect());
                Some(Err(AppendError::Conflict { log_id: Option::from(at)?, hint: Some(hint) }))
            }
            Self::Voted(_) | Self::Unsound(_) => None,
        }
    }
}

impl From<Position> for Point {
    fn from(Position { term, index }: Position) -> Self {
        Self { term, index }
    }
}

impl From<Point> for Position {
    fn from(Point { term, index }: Point) -> Self {
        Self { term, index }
    }
}

impl From<Option<LogId>> for Point {
    fn from(id: Option<LogId>) -> Self {
        types::position(id).into()
    }
}

impl From<Point> for Option<LogId> {
    fn from(point: Point) -> Self {
        types::log_id(point.into())
    }
}

impl From<Vote> for Ballot {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term, replica: vote.leader_id.voted_for, committed: vote.committed }
    }
}

impl From<Ballot> for Vote {
    fn from(Ballot { term, replica, committed }: Ballot) -> Self {
        Self { committed, ..Self::new(term, replica) }
    }
}
