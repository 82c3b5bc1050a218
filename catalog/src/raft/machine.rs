//! A state machine that lives in memory. Its checkpoint is a table of rows, of which only the changed are rewritten.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{
    Entry, EntryPayload, Membership, NodeInfo, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership,
};
use redb::WriteTransaction;

use super::disk::{Disk, Failure, LOG, ROWS, RowKey, Rows, fact, set_fact};
use super::records::required;
use super::roster::seats_in;
use super::{Types, pb};

/// What is replicated.
pub(crate) trait Machine: Send + 'static {
    /// Carries out a committed command.
    fn apply(&mut self, command: &[u8]) -> io::Result<()>;

    /// The rows that have changed since the last call or restore, each with its new value or none.
    fn take_changed_rows(&mut self) -> Vec<(RowKey, Option<Vec<u8>>)>;

    /// Replaces the state with that of a checkpoint.
    fn restore(&mut self, rows: Rows) -> io::Result<()>;
}

pub(crate) struct Replica<M> {
    disk: Disk,
    /// Shared with the builder of checkpoints.
    applied: Arc<Mutex<(M, SnapshotMetaOf<Types>)>>,
}

impl<M: Machine> Replica<M> {
    pub(super) fn open(disk: Disk, machine: M) -> io::Result<Self> {
        let meta = SnapshotMeta { last_log_id: None, last_membership: StoredMembership::default() };
        let replica = Self { disk, applied: Arc::new(Mutex::new((machine, meta))) };
        replica.restore()?;
        Ok(replica)
    }

    /// Gives `machine` all that a stopped member has stored, including entries that may never be committed.
    pub(crate) fn load(disk: Disk, machine: M) -> io::Result<Self> {
        let replica = Self::open(disk, machine)?;
        let start = replica.lock().1.last_log_id.map_or(Bound::Unbounded, |last| Bound::Excluded(last.index));
        let entries = replica.disk.entries((start, Bound::Unbounded), usize::MAX)?;
        entries.into_iter().try_for_each(|entry| replica.take(entry))?;
        Ok(replica)
    }

    /// The names of the voters.
    pub(crate) fn voters(&self) -> BTreeSet<String> {
        seats_in(self.lock().1.last_membership.membership()).filter(|seat| seat.votes).map(|seat| seat.name).collect()
    }

    /// After [`Self::load`]: applies `command`, and becomes a group of one, in one transaction. The new id keeps the old
    /// group's calls out.
    pub(crate) fn secede(self, id: u64, name: &str, command: &[u8]) -> io::Result<()> {
        let last = pb::LogId::from(required(self.lock().1.last_log_id)?);
        let last = pb::LogId { term: last.term + 1, leader: id, index: last.index + 1 };
        let members = BTreeMap::from([(id, NodeInfo::new("", name))]);
        let alone = Membership::new(vec![[id].into()], members).map_err(io::Error::other)?;
        self.lock().0.apply(command)?;
        self.take(Entry { log_id: last.into(), payload: EntryPayload::Membership(alone) })?;
        self.disk.write_log(&[], |transaction| {
            transaction.open_table(LOG)?.retain(|_, _| false)?;
            set_fact(transaction, "id", &id)?;
            set_fact(transaction, "purged", &last)?;
            set_fact(transaction, "vote", &pb::Vote { term: last.term, leader: id, committed: true })?;
            self.save(transaction)
        })
    }

    fn take(&self, entry: EntryOf<Types>) -> io::Result<()> {
        let (machine, meta) = &mut *self.lock();
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Normal(command) => machine.apply(&command.0)?,
            EntryPayload::Membership(it) => meta.last_membership = StoredMembership::new(Some(entry.log_id), it),
        }
        meta.last_log_id = Some(entry.log_id);
        Ok(())
    }

    /// Brings the checkpoint up to date.
    fn save(&self, transaction: &WriteTransaction) -> Result<(), Failure> {
        let (machine, meta) = &mut *self.lock();
        let mut rows = transaction.open_table(ROWS)?;
        for (key, value) in machine.take_changed_rows() {
            match value {
                Some(value) => rows.insert(key, &*value)?,
                None => rows.remove(key)?,
            };
        }
        set_fact(transaction, "checkpoint", &pb::Checkpoint::from(&*meta))
    }

    fn lock(&self) -> MutexGuard<'_, (M, SnapshotMetaOf<Types>)> {
        self.applied.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn restore(&self) -> io::Result<()> {
        let Some(checkpoint) = self.checkpoint()? else { return Ok(()) };
        let (machine, meta) = &mut *self.lock();
        *meta = checkpoint.meta;
        machine.restore(checkpoint.snapshot)
    }

    /// Rows are read as they are taken, and as they were when this was called.
    fn checkpoint(&self) -> io::Result<Option<SnapshotOf<Types, Rows>>> {
        self.disk.read(|transaction| {
            let Some(checkpoint) = fact::<pb::Checkpoint>(transaction, "checkpoint")? else { return Ok(None) };
            let rows = transaction.open_table(ROWS)?.range_owned(..)?;
            let rows =
                rows.map(|row| row.map(|(key, value)| (key.value(), value.value().to_vec())).map_err(io::Error::other));
            Ok(Some(Snapshot { meta: checkpoint.read()?, snapshot: Box::new(rows) as Rows }))
        })
    }
}

impl<M: Machine> RaftSnapshotBuilder<Types> for Replica<M> {
    type SnapshotData = Rows;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Rows>> {
        self.disk.write(|transaction| self.save(transaction))?;
        required(self.checkpoint()?)
    }
}

impl<M: Machine> RaftStateMachine<Types> for Replica<M> {
    type SnapshotData = Rows;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let (_, meta) = &*self.lock();
        Ok((meta.last_log_id, meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.take(entry)?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        Self { disk: self.disk.clone(), applied: self.applied.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: Rows) -> io::Result<()> {
        self.disk.write(|transaction| {
            transaction.delete_table(ROWS)?;
            let mut rows = transaction.open_table(ROWS)?;
            for row in snapshot {
                let (key, value) = row?;
                rows.insert(key, &*value)?;
            }
            set_fact(transaction, "checkpoint", &pb::Checkpoint::from(meta))
        })?;
        self.restore()
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Rows>>> {
        self.checkpoint()
    }
}
