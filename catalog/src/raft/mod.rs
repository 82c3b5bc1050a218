//! Glue for `openraft`: a log and checkpoints in `redb`, and gRPC between members.
//!
//! It must never know what it replicates. Commands and the rows of a checkpoint are opaque bytes.

mod caution;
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

pub(crate) use caution::Caution;
pub(crate) use disk::{Disk, RowKey, Rows};
pub(crate) use machine::{Machine, Replica};
pub(crate) use network::{Peers, member_service};
use openraft::{Config, SnapshotPolicy};
pub(crate) use roster::{Seat, admit, bootstrap, dismiss, report_roster, seats, until_gone};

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
    /// A member's id belongs to its data directory, and the `data` of its `NodeInfo` is its node's name.
    pub(crate) Types: D = Payload, R = (), Node = openraft::NodeInfo
);

pub(crate) type Raft<M> = openraft::Raft<Types, machine::Replica<M>>;

/// Starts a member on the current runtime. Its disk is written on that thread, so nothing else should need it.
pub(crate) async fn start<M: Machine>(
    disk: Disk,
    machine: M,
    peers: Peers,
    checkpoint_entries: u64,
) -> io::Result<Raft<M>> {
    let config = Config {
        // Raft cuts no call short at this or any other time. One to a member that hangs ends when a ping fails.
        heartbeat_interval: 250,
        enable_heartbeat: peers.key.is_some(),
        election_timeout_min: 700,
        election_timeout_max: 1000,
        enable_pre_vote: Some(true),
        // A member that may have others stands when its `Caution` allows.
        enable_elect: peers.key.is_none(),
        enable_leader_restore: Some(peers.key.is_none()),
        // A follower that has been restored from a backup is sent what it has lost.
        allow_log_reversion: Some(true),
        // A voter that is back is found before another can be restarted.
        backoff: Some("100ms ...250ms".into()),
        install_snapshot_timeout: 300_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(checkpoint_entries),
        max_in_snapshot_log_to_keep: if peers.key.is_none() { 0 } else { checkpoint_entries },
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(io::Error::other)?);
    let replica = machine::Replica::open(disk.clone(), machine)?;
    Raft::new(disk.id(), config, peers, disk, replica).await.map_err(io::Error::other)
}
