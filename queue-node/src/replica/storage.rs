//! A store as Raft's log and as its state machine.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{LogState, RaftLogReader, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership};
use warren_runtime::unblock;
use warren_store::{Bookmark, Change, Commit, Ledger, Position, SnapshotErrand, StoreError};

use super::log::Log;
use super::types::{Entry, LogId, Types, Vote, change, entry, log_id, position};
use super::wire::decode_membership;

/// An append to a follower stops at the entry that passes this size, so that it does not hog the link.
const APPEND_BYTES: usize = 512 * 1024;

/// The files of a snapshot, which can be read once the commit is safe. Only one that is about to be sent has them.
pub(super) type Files = Option<(Commit, SnapshotErrand)>;

impl RaftLogStorage<Types> for Log {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.lock();
        Ok(LogState { last_purged_log_id: log_id(state.ledger()?.purged), last_log_id: log_id(state.last()) })
    }

    async fn get_log_reader(&mut self) -> Reader {
        Reader { log: self.clone(), bookmark: Bookmark::default() }
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let commit = self.lock().set_vote(*vote)?;
        self.safe(commit).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut state = self.lock();
        entries.into_iter().map(change).try_for_each(|(position, change)| state.append(position, change))?;
        let commit = state.last_commit;
        state.when_safe(commit, flushed);
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.lock().truncate_after(position(last).index)
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.lock().store()?.purge_through(position(Some(last)).index);
        Ok(())
    }
}

pub(super) struct Reader {
    log: Log,
    bookmark: Bookmark,
}

impl RaftLogReader<Types> for Reader {
    /// Raft reads through this to apply, and to find terms and memberships, so other changes are left blank.
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let state = self.log.lock();
        let ledger = state.ledger()?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(before) => before + 1,
            Bound::Unbounded => 0,
        };
        let indexes = start.max(ledger.purged.index)..ledger.last().index;
        let outlines = indexes.take_while(|index| range.contains(index)).map(|index| outline(ledger, index + 1));
        outlines.collect::<Option<_>>().ok_or_else(malformed)
    }

    /// Raft reads through this for a follower. It takes no entries to mean that it should ask again.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (start, end) = (start + 1, end + 1);
        let recent = self.log.lock().recent(start).map(|entries| {
            let mut bytes = 0;
            let fits = |(position, change): &&(Position, Change)| {
                let before = bytes;
                bytes += change.size();
                position.index < end && before < APPEND_BYTES
            };
            entries.take_while(fits).cloned().collect()
        });
        let changes = match recent {
            Some(changes) => changes,
            None => self.read_from_disk(start, end).await?,
        };
        changes.into_iter().map(|(position, change)| entry(position, change).ok_or_else(malformed)).collect()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.log.lock().vote)
    }
}

impl Reader {
    async fn read_from_disk(&mut self, start: u64, end: u64) -> io::Result<Vec<(Position, Change)>> {
        let (commit, term) = {
            let state = self.log.lock();
            (state.last_commit, state.leading())
        };
        self.log.safe(commit).await?;
        let Some(errand) = self.log.lock().store()?.entries(start) else { return Ok(Vec::new()) };
        let mut bookmark = self.bookmark;
        let read = unblock(move || errand.run(end, APPEND_BYTES, &mut bookmark).map(|changes| (changes, bookmark)));
        match read.await? {
            Ok((changes, bookmark)) => {
                self.bookmark = bookmark;
                return Ok(changes);
            }
            Err(error) => self.give_up_reading(start, term, &error)?,
        }
        Ok(Vec::new())
    }

    /// The follower may be this replica's only hope of a majority, so it gets a snapshot if that makes up for the entry.
    fn give_up_reading(&self, start: u64, term: Option<u64>, error: &StoreError) -> io::Result<()> {
        let mut state = self.log.lock();
        let applied = state.ledger()?.applied.index;
        if term.is_none() || state.leading() != term {
            // The entries may have been truncated meanwhile.
        } else if start > applied {
            state.fail(error.into());
        } else if start > state.abandoned {
            tracing::warn!("a replica that lags gets a snapshot, because the log cannot be read: {error}");
            state.abandoned = applied;
        }
        Ok(())
    }
}

fn outline(ledger: &Ledger, index: u64) -> Option<Entry> {
    let note = match index.checked_sub(ledger.applied.index + 1) {
        Some(at) => Change { operations: ledger.pending.get(at as usize)?.1.clone(), runs: Vec::new() }.as_note(),
        None => ledger.note.clone().filter(|(position, _)| position.index == index).map(|(_, note)| note),
    };
    entry(ledger.position(index)?, note.map(Change::note).unwrap_or_default())
}

fn malformed() -> io::Error {
    io::Error::other("the log holds a membership that cannot be read")
}

fn membership(ledger: &Ledger) -> io::Result<StoredMembershipOf<Types>> {
    let Some((position, note)) = &ledger.note else { return Ok(StoredMembership::default()) };
    Ok(StoredMembership::new(log_id(*position), decode_membership(note).ok_or_else(malformed)?))
}

/// The store holds the state as well as the log, so applying only tells it how far the log is committed.
#[derive(Clone)]
pub(super) struct Machine {
    log: Log,
    /// As far as Raft knows. The store can tell from some entries that earlier ones are committed.
    applied: Option<LogId>,
}

impl Machine {
    pub fn new(log: Log) -> io::Result<Self> {
        let applied = log_id(log.lock().ledger()?.applied);
        Ok(Self { log, applied })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Files;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied, membership(self.log.lock().ledger()?)?))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied = Some(entry.log_id);
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        self.log.lock().apply_through(position(self.applied).index)
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, _: Files) -> io::Result<()> {
        Err(io::Error::other("a snapshot is installed by restarting the replica on it, not by Raft"))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Files>>> {
        let mut state = self.log.lock();
        let ledger = state.ledger()?;
        let meta = SnapshotMeta { last_log_id: log_id(ledger.applied), last_membership: membership(ledger)? };
        Ok(Some(Snapshot { meta, snapshot: Some(state.store()?.snapshot()) }))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Files;

    /// The store can be copied as it is at any time, so there is nothing to build. This only lets Raft purge.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Files>> {
        let (last_log_id, last_membership) = self.applied_state().await?;
        Ok(Snapshot { meta: SnapshotMeta { last_log_id, last_membership }, snapshot: None })
    }
}
