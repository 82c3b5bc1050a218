//! The log and the vote.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use prost::Message;
use redb::ReadableTable;

use super::disk::{Disk, LOG, fact, set_fact};
use super::{Types, pb};

/// An append to another member stops at the entry that passes this size, so that it meets its deadline.
const MAX_APPEND_BYTES: usize = 1024 * 1024;

impl Disk {
    /// The entries in `range`, up to the one that passes `max_bytes`.
    pub(super) fn entries(&self, range: (Bound<u64>, Bound<u64>), max_bytes: usize) -> io::Result<Vec<EntryOf<Types>>> {
        let journal = self.journal();
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut take = |entry: pb::Entry| {
            bytes += entry.encoded_len();
            entries.push(entry);
            bytes < max_bytes
        };
        let newest = journal.entries();
        let is_new = matches!((range.0, newest.first()), (Bound::Included(start), Some(it)) if it.index() <= start);
        let has_room = is_new
            || self.read(|transaction| {
                for row in transaction.open_table(LOG)?.range(range)? {
                    if !take(pb::Entry::decode(row?.1.value())?) {
                        return Ok(false);
                    }
                }
                Ok(true)
            })?;
        let start = newest.partition_point(|entry| !(range.0, Bound::Unbounded).contains(&entry.index()));
        for entry in newest[start..].iter().take_while(|entry| has_room && range.contains(&entry.index())) {
            if !take(entry.clone()) {
                break;
            }
        }
        entries.into_iter().map(pb::Entry::read).collect()
    }
}

impl RaftLogReader<Types> for Disk {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.entries((range.start_bound().cloned(), range.end_bound().cloned()), usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        self.entries((Bound::Included(start), Bound::Excluded(end)), MAX_APPEND_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.read(|transaction| Ok(fact::<pb::Vote>(transaction, "vote")?.map(Into::into)))
    }
}

impl RaftLogStorage<Types> for Disk {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.read(|transaction| {
            let purged = fact::<pb::LogId>(transaction, "purged")?;
            let log = transaction.open_table(LOG)?;
            let last = log.last()?.map(|(_, entry)| pb::Entry::decode(entry.value())).transpose()?;
            let last = self.journal().entries().last().or(last.as_ref()).and_then(|entry| entry.id).or(purged);
            Ok(LogState { last_purged_log_id: purged.map(Into::into), last_log_id: last.map(Into::into) })
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(|transaction| set_fact(transaction, "vote", &pb::Vote::from(*vote)))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        self.append_entries(entries.into_iter().map(Into::into).collect())?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let first_removed = last.map_or(0, |last| last.index + 1);
        self.write_log(&[], |transaction| Ok(transaction.open_table(LOG)?.retain_in(first_removed.., |_, _| false)?))
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write_log(&[], |transaction| {
            transaction.open_table(LOG)?.retain_in(..=last.index, |_, _| false)?;
            set_fact(transaction, "purged", &pb::LogId::from(last))
        })
    }
}
