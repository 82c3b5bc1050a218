//! Glue for `openraft`: a log and checkpoints in `redb`, and gRPC between members.
//!
//! It must never know what it replicates. Commands and the rows of a checkpoint are opaque bytes.

mod disk;
mod file;
mod journal;
mod log;
mod machine;
mod network;
mod records;
mod roster;

use std::io;
use std::sync::Arc;

pub(crate) use disk::{Disk, RowKey, Rows};
pub(crate) use machine::Machine;
pub(crate) use network::{Peers, member_service};
use openraft::{Config, SnapshotPolicy};
pub(crate) use roster::{admit, bootstrap, report_voting};

#[allow(missing_docs, clippy::all, reason = "generated")]
mod pb {
    tonic::include_proto!("warren.raft");
}

/// A command, as its state machine encodes it.
#[derive(Clone, Debug)]
pub(crate) struct Payload(pub(crate) Vec<u8>);

impl std::fmt::Display for Payload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

openraft::declare_raft_types!(
    /// A member's id belongs to its data directory, and its `BasicNode` holds its node's name.
    pub(crate) Types: D = Payload, R = ()
);

pub(crate) type Raft<M> = openraft::Raft<Types, machine::Replica<M>>;

/// Entries between checkpoints. A restart applies at most about this many, and a checkpoint writes only their rows.
const CHECKPOINT_ENTRIES: u64 = 1024;

/// Starts a member on the current runtime. Its disk is written on that thread, so nothing else should need it.
pub(crate) async fn start<M: Machine>(disk: Disk, machine: M, peers: Peers) -> io::Result<Raft<M>> {
    let config = Config {
        // It is also the deadline of an append.
        heartbeat_interval: 250,
        enable_heartbeat: !peers.is_empty(),
        election_timeout_min: 700,
        election_timeout_max: 1000,
        enable_pre_vote: Some(true),
        install_snapshot_timeout: 300_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(CHECKPOINT_ENTRIES),
        max_in_snapshot_log_to_keep: if peers.is_empty() { 0 } else { CHECKPOINT_ENTRIES },
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(io::Error::other)?);
    let replica = machine::Replica::open(disk.clone(), machine)?;
    Raft::new(disk.id(), config, peers, disk, replica).await.map_err(io::Error::other)
}

/// Gives `machine` all that a stopped member has stored, including entries that may never be committed.
pub(crate) fn load<M: Machine>(disk: Disk, machine: M) -> io::Result<()> {
    machine::Replica::open(disk, machine)?.apply_stored()
}
