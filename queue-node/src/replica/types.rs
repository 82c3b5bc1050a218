//! Raft's types and settings, and how its log maps onto a store's.

use std::fmt;
use std::time::Duration;

use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{Config, EntryPayload, SnapshotPolicy};
use warren_proto::NodeId;
use warren_store::{Change, Position};

use super::storage::Machine;
use super::wire::{decode_membership, encode_membership};

/// A member of a group. It is drawn at random for a new folder, so a wiped node is never taken for what it was.
pub(super) type ReplicaId = u64;

/// How often a leader shows itself. It is all that an idle group does.
const HEARTBEAT: Duration = Duration::from_millis(150);

/// For this long after it has heard from its leader, a follower votes for nobody else.
pub(super) const LEASE: Duration = Duration::from_millis(600);

/// After the lease, a follower waits between this and another lease before it stands for election.
const LEAST_PATIENCE: Duration = Duration::from_millis(450);

/// What a leader has decided in one or more rounds.
#[derive(Clone, Debug)]
pub(super) struct Proposal(pub Change);

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.size())
    }
}

openraft::declare_raft_types!(
    /// A term has at most one leader, so a term and an index name an entry.
    pub(super) Types: D = Proposal, R = (), Node = NodeId, LeaderId = LeaderId<u64, ReplicaId>
);

pub(super) type Raft = openraft::Raft<Types, Machine>;
pub(super) type Entry = EntryOf<Types>;
pub(super) type LogId = LogIdOf<Types>;
pub(super) type Vote = VoteOf<Types>;
pub(super) type Membership = openraft::Membership<ReplicaId, NodeId>;

pub(super) fn config() -> Config {
    Config {
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: LEAST_PATIENCE.as_millis() as u64,
        election_timeout_max: LEASE.as_millis() as u64,
        enable_pre_vote: Some(true),
        // The steward says when a replica may stand, and how far to purge.
        enable_elect: false,
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        backoff: Some("20ms 40ms 80ms ...500ms".to_owned()),
        ..Config::default()
    }
}

/// Raft counts entries from 0, and a store from 1.
pub(super) fn log_id(position: Position) -> Option<LogId> {
    position.index.checked_sub(1).map(|index| LogId::new_term_index(position.term, index))
}

pub(super) fn position(id: Option<LogId>) -> Position {
    id.map_or_else(Position::default, |id| Position { term: id.leader_id.term, index: id.index.saturating_add(1) })
}

/// `None` if no entry has that position, or the change is a note that is no membership.
pub(super) fn entry(position: Position, change: Change) -> Option<Entry> {
    let payload = match change.as_note() {
        Some(note) => EntryPayload::Membership(decode_membership(&note)?),
        None if change.operations.is_empty() => EntryPayload::Blank,
        None => EntryPayload::Normal(Proposal(change)),
    };
    Some(Entry { log_id: log_id(position)?, payload })
}

pub(super) fn change(entry: Entry) -> (Position, Change) {
    let change = match entry.payload {
        EntryPayload::Blank => Change::default(),
        EntryPayload::Normal(Proposal(change)) => change,
        EntryPayload::Membership(membership) => Change::note(encode_membership(&membership)),
    };
    (position(Some(entry.log_id)), change)
}
