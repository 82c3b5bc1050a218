//! The one `redb` file that holds a member's log and its checkpoint.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use prost::Message;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use warren_runtime::WriteGate;

use super::file::{PatientFile, Reserve};

/// The layout of the tables, and of the records in them. A file with another version is refused.
const FORMAT_VERSION: u32 = 1;

/// The state is in memory, so the cache serves only the log's tail and the upper levels of the trees.
const CACHE_BYTES: usize = 2 * 1024 * 1024;

pub(super) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
pub(super) const ROWS: TableDefinition<(u8, u64), &[u8]> = TableDefinition::new("rows");
const FACTS: TableDefinition<&str, &[u8]> = TableDefinition::new("facts");

/// Whatever can go wrong in a transaction.
pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A piece of a checkpoint: its table and key, and its value.
pub(crate) type Row = ((u8, u64), Vec<u8>);

/// The rows of a checkpoint, in the order of their tables and keys.
pub(crate) type Rows = Box<dyn Iterator<Item = io::Result<Row>> + Send>;

#[derive(Clone)]
pub(crate) struct Disk {
    database: Arc<Database>,
    gate: Arc<Mutex<WriteGate>>,
    reserve: Arc<Reserve>,
    id: u64,
}

impl Disk {
    /// Opens the file, or creates it for a member with the id `fresh_id`.
    pub(crate) fn open(path: &Path, fresh_id: u64) -> io::Result<Self> {
        let gate = WriteGate::open(path.parent().unwrap_or(path))?;
        let file = PatientFile::open(path)?;
        let reserve = file.reserve.clone();
        reserve.replenish();
        let database = gate.pass(|| Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(file))?;
        let database = Arc::new(database.map_err(io::Error::other)?);
        let mut disk = Self { database, gate: Arc::new(Mutex::new(gate)), reserve, id: fresh_id };
        let (version, id) = disk.write(|transaction| {
            transaction.open_table(LOG)?;
            transaction.open_table(ROWS)?;
            if transaction.open_table(FACTS)?.get("version")?.is_none() {
                set_fact(transaction, "version", &FORMAT_VERSION)?;
                set_fact(transaction, "id", &fresh_id)?;
            }
            let facts = transaction.open_table(FACTS)?;
            Ok((decode_fact::<u32>(&facts, "version")?, decode_fact::<u64>(&facts, "id")?))
        })?;
        let (Some(FORMAT_VERSION), Some(id)) = (version, id) else {
            let version = version.unwrap_or_default();
            return Err(io::Error::other(format!(
                "its format is version {version}, and this build reads {FORMAT_VERSION}"
            )));
        };
        disk.id = id;
        Ok(disk)
    }

    /// The member's id.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Makes the changes durable, all or none, with one sync.
    pub(super) fn write<T>(&self, change: impl FnOnce(&WriteTransaction) -> Result<T, Failure>) -> io::Result<T> {
        let write = || {
            let transaction = self.database.begin_write()?;
            let result = change(&transaction)?;
            transaction.commit()?;
            Ok::<_, Failure>(result)
        };
        self.gate.lock().unwrap_or_else(PoisonError::into_inner).pass(write)?.map_err(io::Error::other)
    }

    /// False while the disk is so full that only the reserve is left.
    pub(crate) fn has_room(&self) -> bool {
        self.reserve.replenish()
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&ReadTransaction) -> Result<T, Failure>) -> io::Result<T> {
        look(&self.database.begin_read().map_err(io::Error::other)?).map_err(io::Error::other)
    }
}

pub(super) fn fact<T: Message + Default>(transaction: &ReadTransaction, name: &str) -> Result<Option<T>, Failure> {
    decode_fact(&transaction.open_table(FACTS)?, name)
}

fn decode_fact<T: Message + Default>(
    facts: &impl ReadableTable<&'static str, &'static [u8]>,
    name: &str,
) -> Result<Option<T>, Failure> {
    Ok(facts.get(name)?.map(|value| T::decode(value.value())).transpose()?)
}

pub(super) fn set_fact(transaction: &WriteTransaction, name: &str, value: &impl Message) -> Result<(), Failure> {
    transaction.open_table(FACTS)?.insert(name, &*value.encode_to_vec())?;
    Ok(())
}
