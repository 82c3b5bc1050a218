//! Carrying on with one replica when a majority is gone for good.

use std::collections::BTreeMap;
use std::path::Path;

use prost::Message;
use warren_proto::{NodeId, PartitionId};
use warren_runtime::{Budget, DEFAULT_BUDGET_BYTES};
use warren_store::{Change, LogStore, Position};

use super::types::{Membership, Vote};
use super::wire::{Facts, encode_membership, unique};
use crate::VolumeError;
use crate::service::partition_folder;

/// The new group's terms start this far above the survivor's, and so above any that the lost replicas announced.
const TERM_LEAP: u64 = 1000;

/// Makes a stopped node's replica the only member of its group, with all that it has logged. It blocks.
///
/// What only the lost replicas had is lost. They must never start again with their old folders.
pub fn make_sole_replica(data: &Path, partition: PartitionId, node: NodeId) -> Result<(), VolumeError> {
    let folder = partition_folder(data, partition);
    if !folder.try_exists()? {
        return Err(format!("{} does not exist", folder.display()).into());
    }
    let (mut store, _) = LogStore::open(&folder, Budget::new(DEFAULT_BUDGET_BYTES), &|_| false)?;
    let outcome = secede(&mut store, node).map_err(|error| format!("{}: {error}", folder.display()));
    tokio::runtime::Builder::new_current_thread().build()?.block_on(store.close(Vec::new()))?;
    Ok(outcome?)
}

fn secede(store: &mut LogStore, node: NodeId) -> Result<(), VolumeError> {
    let ledger = store.ledger();
    if ledger.facts.is_empty() {
        return Err("it is not a replica".into());
    }
    let voted = Facts::decode(&*ledger.facts)?.vote.map_or(0, |vote| Vote::from(vote).leader_id.term);
    let position = Position { term: voted + TERM_LEAP, index: ledger.last().index + 1 };
    // Under a new id it answers none of the old members.
    let id = unique();
    store.set_facts(Facts { id, vote: Some(Vote::new(position.term, id).into()) }.to_bytes());
    let membership = Membership::from(BTreeMap::from([(id, node)]));
    store.log_entry(position, &Change::note(encode_membership(&membership)), false)?;
    store.apply_through(position.index);
    Ok(())
}
