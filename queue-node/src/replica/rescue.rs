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
    with_survivor(data, partition, |store| secede(store, node))
}

/// Says why [`make_sole_replica`] would refuse. It blocks.
pub fn check_survivor(data: &Path, partition: PartitionId) -> Result<(), VolumeError> {
    with_survivor(data, partition, |_| Ok(()))
}

fn with_survivor(
    data: &Path,
    partition: PartitionId,
    work: impl FnOnce(&mut LogStore) -> Result<(), VolumeError>,
) -> Result<(), VolumeError> {
    let folder = partition_folder(data, partition);
    if !folder.try_exists()? {
        return Err(format!("{} does not exist", folder.display()).into());
    }
    let (mut store, _) = LogStore::open(&folder, Budget::new(DEFAULT_BUDGET_BYTES), &|_| false)?;
    let outcome = if store.ledger().facts.is_empty() {
        Err("it is not a replica".into())
    } else if store.ledger().last().index == 0 {
        Err("its log is empty, so this node is no survivor; list it under --lost, and recover another".into())
    } else {
        work(&mut store)
    };
    let outcome = outcome.map_err(|error| format!("{}: {error}", folder.display()));
    tokio::runtime::Builder::new_current_thread().build()?.block_on(store.close(Vec::new()))?;
    Ok(outcome?)
}

fn secede(store: &mut LogStore, node: NodeId) -> Result<(), VolumeError> {
    let ledger = store.ledger();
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

#[cfg(test)]
mod tests {
    use warren_proto::{CatalogIndex, QueueId};
    use warren_store::Draft;

    use super::super::wire::decode_membership;
    use super::*;

    fn open(data: &Path) -> LogStore {
        LogStore::open(&partition_folder(data, PartitionId(1)), Budget::new(1 << 20), &|_| false).unwrap().0
    }

    fn close(store: LogStore) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(store.close(Vec::new())).unwrap();
    }

    #[test]
    fn a_survivor_keeps_all_that_it_has_logged_and_becomes_the_only_voter_under_a_new_id() {
        let root = tempfile::tempdir().unwrap();
        let (mut store, mut draft) = (open(root.path()), Draft::default());
        store.set_facts(Facts { id: 5, vote: Some(Vote::new(3, 6).into()) }.to_bytes());
        draft.delete(QueueId(1));
        store.log_entry(Position { term: 3, index: 1 }, &draft.finish(CatalogIndex(9)).unwrap(), false).unwrap();
        close(store);

        make_sole_replica(root.path(), PartitionId(1), NodeId(2)).unwrap();
        let store = open(root.path());
        let (ledger, id) = (store.ledger(), Facts::decode(&*store.ledger().facts).unwrap().id);
        assert_eq!((ledger.applied, ledger.catalog), (Position { term: 3 + TERM_LEAP, index: 2 }, CatalogIndex(9)));
        assert_ne!(id, 5);
        let members = decode_membership(&ledger.note.as_ref().unwrap().1);
        assert_eq!(members, Some(BTreeMap::from([(id, NodeId(2))]).into()));
    }

    #[test]
    fn a_replica_that_has_logged_nothing_is_refused_and_left_as_it_was() {
        let root = tempfile::tempdir().unwrap();
        let mut store = open(root.path());
        store.set_facts(Facts { id: 5, vote: None }.to_bytes());
        close(store);
        assert!(check_survivor(root.path(), PartitionId(1)).is_err());
        assert!(make_sole_replica(root.path(), PartitionId(1), NodeId(2)).unwrap_err().to_string().contains("--lost"));
        assert_eq!(Facts::decode(&*open(root.path()).ledger().facts).unwrap().id, 5);
    }

    #[test]
    fn what_is_no_replica_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let refusal = || make_sole_replica(root.path(), PartitionId(1), NodeId(2)).unwrap_err().to_string();
        assert!(refusal().ends_with("does not exist"));
        close(open(root.path()));
        assert!(refusal().ends_with("it is not a replica"));
    }
}
