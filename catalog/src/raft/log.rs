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
    fn entries(&self, range: (Bound<u64>, Bound<u64>), max_bytes: usize) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(|transaction| {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            for row in transaction.open_table(LOG)?.range(range)? {
                let (_, entry) = row?;
                entries.push(pb::Entry::decode(entry.value())?.read()?);
                bytes += entry.value().len();
                if bytes >= max_bytes {
                    break;
                }
            }
            Ok(entries)
        })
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
            let last = last.and_then(|entry| entry.id).or(purged);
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
        self.write(|transaction| {
            let mut log = transaction.open_table(LOG)?;
            for entry in entries {
                let index = entry.log_id.index;
                log.insert(index, &*pb::Entry::from(entry).encode_to_vec())?;
            }
            Ok(())
        })?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let first_removed = last.map_or(0, |last| last.index + 1);
        self.write(|transaction| Ok(transaction.open_table(LOG)?.retain_in(first_removed.., |_, _| false)?))
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write(|transaction| {
            transaction.open_table(LOG)?.retain_in(..=last.index, |_, _| false)?;
            set_fact(transaction, "purged", &pb::LogId::from(last))
        })
    }
}
