//! Looks at what a node writes, to tell which messages it has synced.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use warren_store::disk::{Access, Disk, DiskFile, SimulatedDisk, Space};

use crate::history::{MessageNumber, bodies_in};

#[derive(Clone, Default)]
pub(super) struct Witness(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    /// By the folder and the name under which a file was opened.
    written: BTreeMap<FileKey, Vec<MessageNumber>>,
    synced: BTreeSet<MessageNumber>,
}

type FileKey = (u32, String);

impl Witness {
    pub fn watch(&self, folder: u32, disk: SimulatedDisk) -> Arc<dyn Disk> {
        Arc::new(WatchedDisk { witness: self.clone(), folder, disk })
    }

    pub fn has_synced(&self, message: MessageNumber) -> bool {
        self.seen().synced.contains(&message)
    }

    /// What a node wrote before it died may survive, and be made durable under another name. It counts as synced.
    pub fn lose_track(&self) {
        let Seen { written, synced } = &mut *self.seen();
        synced.extend(std::mem::take(written).into_values().flatten());
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct WatchedDisk {
    witness: Witness,
    folder: u32,
    disk: SimulatedDisk,
}

struct WatchedFile {
    witness: Witness,
    key: FileKey,
    file: Box<dyn DiskFile>,
}

impl Disk for WatchedDisk {
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let (witness, key) = (self.witness.clone(), (self.folder, name.to_owned()));
        Ok(Box::new(WatchedFile { witness, key, file: self.disk.open(name, access)? }))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.disk.path(name)
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.disk.list()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.sync()
    }

    fn space(&self) -> io::Result<Space> {
        self.disk.space()
    }

    fn rest(&self, duration: Duration) {
        self.disk.rest(duration);
    }
}

impl DiskFile for WatchedFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.witness.seen().written.entry(self.key.clone()).or_default().extend(bodies_in(bytes));
        self.file.write_at(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()?;
        let Seen { written, synced } = &mut *self.witness.seen();
        synced.extend(written.remove(&self.key).into_iter().flatten());
        Ok(())
    }

    fn read_at(&self, offset: u64, size: usize) -> io::Result<Vec<u8>> {
        self.file.read_at(offset, size)
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.file.allocate(size)
    }

    fn forget_cache(&self) -> io::Result<()> {
        self.file.forget_cache()
    }
}
