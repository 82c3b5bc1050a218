//! A disk in memory that does the worst that a real one may, from a seed.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;

use super::{Access, Disk, DiskFile, Space};

/// An unsynced write is kept or lost in pieces of this size. It is small so that small writes tear too.
const SECTOR_BYTES: usize = 64;

/// What goes wrong, besides power cuts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The chance that a call fails with an I/O error. A failed sync loses what it should have written.
    pub io_error: f64,
    /// The chance that a write fails, part-way, for lack of space.
    pub no_space: f64,
    /// Bytes of the disk that show as free and cannot be written, as under a quota.
    pub withheld_bytes: u64,
    /// Bytes of the disk that other folders take.
    pub foreign_bytes: u64,
    /// Syncs of files whose name has this ending do nothing. A test that still passes proves nothing.
    pub skip_syncs_of: Option<&'static str>,
    /// Syncs of the folder do nothing.
    pub skip_folder_syncs: bool,
}

/// A handle to a simulated folder.
#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

struct State {
    rng: Rng,
    faults: Faults,
    total_bytes: u64,
    /// Calls that may still succeed before the power goes.
    calls_left: Option<u64>,
    renamed: Vec<String>,
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Each is kept or forgotten whole, as a rename is.
    unsynced_names: Vec<Vec<(String, Option<usize>)>>,
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    /// No read of the byte at this offset succeeds until it is written again.
    spoilt: Option<usize>,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(offset, bytes) => {
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Self::Resize(size) => file.resize(*size, 0),
        }
    }
}

impl Contents {
    fn change(&mut self, change: Change) {
        if let Change::Write(offset, bytes) = &change {
            self.spoilt.take_if(|at| (*offset..offset + bytes.len()).contains(at));
        }
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    /// Makes some of the unsynced changes durable, and forgets the rest.
    fn settle_some(&mut self, rng: &mut Rng) {
        let chance = [0., 0.5, 0.9, 0.99, 1.][rng.usize(..5)];
        self.unsynced.drain(..).filter(|_| rng.f64() < chance).for_each(|change| change.apply(&mut self.durable));
    }
}

fn apply_names(names: &mut BTreeMap<String, usize>, changes: &[(String, Option<usize>)]) {
    for (name, file) in changes {
        match file {
            Some(file) => names.insert(name.clone(), *file),
            None => names.remove(name),
        };
    }
}

impl State {
    fn change_names(&mut self, changes: Vec<(String, Option<usize>)>) {
        apply_names(&mut self.names, &changes);
        self.unsynced_names.push(changes);
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        Ok(*self.names.get(name).ok_or(io::ErrorKind::NotFound)?)
    }

    fn free_bytes(&self) -> u64 {
        let own_bytes: u64 = self.names.values().map(|&file| self.files[file].cached.len() as u64).sum();
        self.total_bytes.saturating_sub(own_bytes + self.faults.foreign_bytes)
    }

    fn writable_bytes(&self) -> u64 {
        self.free_bytes().saturating_sub(self.faults.withheld_bytes)
    }

    fn powered(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.calls_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the power is off"))?;
        }
        Ok(())
    }

    fn healthy(&mut self) -> io::Result<()> {
        if self.rng.f64() < self.faults.io_error { Err(rustix::io::Errno::IO.into()) } else { Ok(()) }
    }
}

impl SimulatedDisk {
    /// An empty disk with no faults.
    pub fn new(seed: u64, total_bytes: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: Rng::with_seed(seed),
            faults: Faults::default(),
            total_bytes,
            calls_left: None,
            renamed: Vec::new(),
            files: Vec::new(),
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
        })))
    }

    /// Changes what goes wrong.
    pub fn set_faults(&self, faults: Faults) {
        self.state().faults = faults;
    }

    /// Fails every call after the next `calls`, until a restart; with `None`, stops doing so.
    pub fn fail_after(&self, calls: Option<u64>) {
        self.state().calls_left = calls;
    }

    /// Drops, reorders and tears what was not synced, names included.
    pub fn lose_power(&self) {
        let State { rng, files, names, synced_names, unsynced_names, .. } = &mut *self.state();
        unsynced_names.drain(..).filter(|_| rng.bool()).for_each(|changes| apply_names(synced_names, &changes));
        names.clone_from(synced_names);
        for file in files {
            file.settle_some(rng);
            file.cached.clone_from(&file.durable);
        }
    }

    /// Makes a bad sector of one byte of a file.
    pub fn spoil(&self, name: &str, offset: u64) -> io::Result<()> {
        let state = &mut *self.state();
        state.find(name).map(|file| state.files[file].spoilt = Some(offset as usize))
    }

    /// The old name of every file that has been renamed.
    pub fn renamed(&self) -> Vec<String> {
        self.state().renamed.clone()
    }

    /// The bytes that the files take.
    pub fn used_bytes(&self) -> u64 {
        let state = self.state();
        state.total_bytes - state.free_bytes()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn call(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.powered()?;
        state.healthy()?;
        Ok(state)
    }
}

impl Disk for SimulatedDisk {
    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let state = self.call()?;
        Ok(state.names.iter().map(|(name, &file)| (name.clone(), state.files[file].cached.len() as u64)).collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.call()?;
        if access == Access::Write && !state.names.contains_key(name) {
            let file = state.files.len();
            state.files.push(Contents::default());
            state.change_names(vec![(name.to_owned(), Some(file))]);
        }
        Ok(Box::new(SimulatedFile { disk: self.clone(), file: state.find(name)? }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.call()?;
        let file = state.find(from)?;
        state.renamed.push(from.to_owned());
        state.change_names(vec![(from.to_owned(), None), (to.to_owned(), Some(file))]);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.call()?;
        state.find(name)?;
        state.change_names(vec![(name.to_owned(), None)]);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.call()?;
        if !state.faults.skip_folder_syncs {
            state.synced_names = state.names.clone();
            state.unsynced_names.clear();
        }
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        let state = self.call()?;
        Ok(Space { total_bytes: state.total_bytes, free_bytes: state.free_bytes() })
    }

    fn rest(&self, _: Duration) {}
}

struct SimulatedFile {
    disk: SimulatedDisk,
    file: usize,
}

impl DiskFile for SimulatedFile {
    fn read_at(&self, offset: u64, size: usize) -> io::Result<Vec<u8>> {
        let state = self.disk.call()?;
        let rest = state.files[self.file].cached.get(offset as usize..).unwrap_or_default();
        let size = size.min(rest.len());
        if state.files[self.file].spoilt.is_some_and(|at| (offset as usize..offset as usize + size).contains(&at)) {
            return Err(rustix::io::Errno::IO.into());
        }
        Ok(rest[..size].to_vec())
    }

    fn write_at(&self, offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        let (state, mut offset, size) = (&mut *self.disk.call()?, offset as usize, bytes.len());
        let room = (state.files[self.file].cached.len() + state.writable_bytes() as usize).saturating_sub(offset);
        let fits = if state.rng.f64() < state.faults.no_space { state.rng.usize(..=size).min(room) } else { room };
        bytes = &bytes[..size.min(fits)];
        while !bytes.is_empty() {
            let sector;
            (sector, bytes) = bytes.split_at(bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
            state.files[self.file].change(Change::Write(offset, sector.to_vec()));
            offset += sector.len();
        }
        if fits < size { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.call()?.files[self.file].cached.len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.call()?.files[self.file].change(Change::Resize(size as usize));
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        if self.disk.call()?.writable_bytes() < size {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            self.truncate(size)
        }
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        state.powered()?;
        let outcome = state.healthy();
        let has_ending = |ending| state.names.iter().any(|(name, &file)| file == self.file && name.ends_with(ending));
        let (skip, file) = (state.faults.skip_syncs_of.is_some_and(has_ending), &mut state.files[self.file]);
        if outcome.is_err() {
            // As on Linux, the pages stay in the cache, but count as written.
            file.settle_some(&mut state.rng);
        } else if !skip {
            file.unsynced.drain(..).for_each(|change| change.apply(&mut file.durable));
        }
        outcome
    }

    fn forget_cache(&self) -> io::Result<()> {
        let file = &mut self.disk.call()?.files[self.file];
        file.cached.clone_from(&file.durable);
        file.unsynced.iter().for_each(|change| change.apply(&mut file.cached));
        Ok(())
    }
}
