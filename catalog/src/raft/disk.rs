//! A member's files: `redb` holds its checkpoint and its log, but for the newest entries, which are in a journal.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prost::Message;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use warren_runtime::WriteGate;

use super::file::{PatientFile, Reserve};
use super::journal::Journal;
use super::pb;

/// The layout of the tables, and of the records in them. A file with a later version is refused.
const FORMAT_VERSION: u32 = 2;

/// Its records are read as they are. The file is marked on opening, since an older build would misread what follows.
const PREVIOUS_FORMAT_VERSION: u32 = 1;

/// The state is in memory, so the cache serves only the log's tail and the upper levels of the trees.
const CACHE_BYTES: usize = 2 * 1024 * 1024;

pub(super) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
pub(super) const ROWS: TableDefinition<RowKey, &[u8]> = TableDefinition::new("rows");
const FACTS: TableDefinition<&str, &[u8]> = TableDefinition::new("facts");

/// Whatever can go wrong in a transaction.
pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Names a piece of a checkpoint: a table, and a key within it.
pub(crate) type RowKey = (u8, u64);

/// The rows of a checkpoint, in the order of their tables and keys.
pub(crate) type Rows = Box<dyn Iterator<Item = io::Result<(RowKey, Vec<u8>)>> + Send>;

#[derive(Clone)]
pub(crate) struct Disk {
    database: Arc<Database>,
    journal: Arc<Mutex<Journal>>,
    gate: Arc<Mutex<WriteGate>>,
    reserve: Arc<Reserve>,
    id: u64,
}

impl Disk {
    /// Opens the `redb` file at `path` and the files beside it, or creates them for a member with a random `fresh_id`.
    pub(crate) fn open(path: &Path, fresh_id: u64) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let gate = WriteGate::open(path.parent().unwrap_or(&path))?;
        let file = PatientFile::open(&path)?;
        let reserve = file.reserve.clone();
        let opened = gate.pass(|| {
            let mut builder = Database::builder();
            // Without the check, only a file that was not closed cleanly has its checksums looked at.
            let database =
                builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).create_with_backend(file)?;
            let (id, salt) = identify(&database, &path, fresh_id)?;
            Ok::<_, Failure>((database, id, Journal::open(&path.with_extension("journal"), salt)?))
        });
        let (database, id, journal) = opened?.map_err(io::Error::other)?;
        let (journal, gate) = (Arc::new(Mutex::new(journal)), Arc::new(Mutex::new(gate)));
        let disk = Self { database: Arc::new(database), journal, gate, reserve, id };
        disk.write_log(&[], |_| Ok(()))?;
        disk.reserve.replenish();
        Ok(disk)
    }

    /// The member's id.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Makes the changes durable, all or none.
    pub(super) fn write(&self, change: impl FnOnce(&WriteTransaction) -> Result<(), Failure>) -> io::Result<()> {
        let write = || {
            let transaction = begin_write(&self.database)?;
            change(&transaction)?;
            Ok::<_, Failure>(transaction.commit()?)
        };
        lock(&self.gate).pass(write)?.map_err(io::Error::other)
    }

    /// Makes entries durable, with one sync.
    pub(super) fn append_entries(&self, mut entries: Vec<pb::Entry>) -> io::Result<()> {
        if !entries.is_empty() {
            lock(&self.gate).pass(|| self.journal().append(&mut entries))??;
        }
        if entries.is_empty() { Ok(()) } else { self.write_log(&entries, |_| Ok(())) }
    }

    /// In one transaction, moves the journal's entries and `more` to [`LOG`], and then makes `change`.
    pub(super) fn write_log(
        &self,
        more: &[pb::Entry],
        change: impl FnOnce(&WriteTransaction) -> Result<(), Failure>,
    ) -> io::Result<()> {
        let mut journal = self.journal();
        self.write(|transaction| {
            let mut log = transaction.open_table(LOG)?;
            for entry in journal.entries().iter().chain(more) {
                log.insert(entry.index(), &*entry.encode_to_vec())?;
            }
            drop(log);
            set_fact(transaction, "salt", &journal.next_salt())?;
            change(transaction)
        })?;
        journal.restart();
        Ok(())
    }

    pub(super) fn journal(&self) -> MutexGuard<'_, Journal> {
        lock(&self.journal)
    }

    /// False while the disk is so full that only the reserve is left.
    pub(crate) fn has_room(&self) -> bool {
        self.reserve.replenish()
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&ReadTransaction) -> Result<T, Failure>) -> io::Result<T> {
        look(&self.database.begin_read().map_err(io::Error::other)?).map_err(io::Error::other)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A commit in one phase that is damaged later would pass for a torn one, and be undone in silence.
fn begin_write(database: &Database) -> Result<WriteTransaction, Failure> {
    let mut transaction = database.begin_write()?;
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

/// Checks the format, or lays a new one out, and gives the member's id and the journal's salt.
fn identify(database: &Database, path: &Path, fresh_id: u64) -> Result<(u64, u64), Failure> {
    let transaction = begin_write(database)?;
    let version = transaction.open_table(FACTS)?.get("version")?.map(|it| u32::decode(it.value())).transpose()?;
    if version == Some(PREVIOUS_FORMAT_VERSION) {
        set_fact(&transaction, "version", &FORMAT_VERSION)?;
    } else if version.is_none() {
        Journal::create(&path.with_extension("journal"))?;
        // The files' names have to survive a power loss too, and so has their directory's.
        for directory in path.ancestors().skip(1).take(2) {
            warren_runtime::sync_folder(directory)?;
        }
        transaction.open_table(LOG)?;
        transaction.open_table(ROWS)?;
        set_fact(&transaction, "version", &FORMAT_VERSION)?;
        set_fact(&transaction, "id", &fresh_id)?;
        set_fact(&transaction, "salt", &fresh_id)?;
    }
    transaction.commit()?;
    let transaction = database.begin_read()?;
    match (fact(&transaction, "version")?.unwrap_or(0), fact(&transaction, "id")?, fact(&transaction, "salt")?) {
        (FORMAT_VERSION, Some(id), Some(salt)) => Ok((id, salt)),
        (FORMAT_VERSION, ..) => Err("it lacks its id".into()),
        (other, ..) => Err(format!("its format is version {other}, and this build reads {FORMAT_VERSION}").into()),
    }
}

pub(super) fn fact<T: Message + Default>(transaction: &ReadTransaction, name: &str) -> Result<Option<T>, Failure> {
    Ok(transaction.open_table(FACTS)?.get(name)?.map(|value| T::decode(value.value())).transpose()?)
}

pub(super) fn set_fact(transaction: &WriteTransaction, name: &str, value: &impl Message) -> Result<(), Failure> {
    transaction.open_table(FACTS)?.insert(name, &*value.encode_to_vec())?;
    Ok(())
}
