//! The little that a store needs from a file system, so that a simulated one can stand in.

mod real;
mod simulated;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use real::{RealDisk, replace_file};
pub use simulated::{Faults, SimulatedDisk};

use crate::error::{Damage, Result, StoreError};

/// One partition's folder.
pub trait Disk: Send + Sync {
    /// How to name a file to an operator.
    fn path(&self, name: &str) -> PathBuf;
    /// Every file's name and size.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    /// Opens a file.
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file, over any other of that name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Deletes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the folder's names durable.
    fn sync(&self) -> io::Result<()>;
    /// The size of the file system, and what is left of it.
    fn space(&self) -> io::Result<Space>;
    /// Lets time pass.
    fn rest(&self, duration: Duration);
}

/// What a file is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reading only.
    Read,
    /// Writing too. It is created if it is missing, and keeps its contents if not.
    Write,
}

/// The size of a file system.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// All of it.
    pub total_bytes: u64,
    /// What can still be written.
    pub free_bytes: u64,
}

/// An open file.
pub trait DiskFile: Send {
    /// Reads `size` bytes, or fewer at the end of the file.
    fn read_at(&self, offset: u64, size: usize) -> io::Result<Vec<u8>>;
    /// Writes all of `bytes`.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// The file's size.
    fn size(&self) -> io::Result<u64>;
    /// Cuts the file to `size`.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Takes `size` bytes of the disk for the file.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// Makes the contents durable.
    fn sync(&self) -> io::Result<()>;
    /// Drops cached pages, so that reads show what the disk really holds.
    fn forget_cache(&self) -> io::Result<()>;
}

/// A [`Disk`] whose errors name the file.
#[derive(Clone)]
pub(crate) struct Folder(pub Arc<dyn Disk>);

/// A [`DiskFile`] whose errors name it.
pub(crate) struct File {
    inner: Box<dyn DiskFile>,
    path: PathBuf,
}

fn named<T>(result: io::Result<T>, action: &'static str, path: impl FnOnce() -> PathBuf) -> Result<T> {
    result.map_err(|source| StoreError::Io { action, path: path(), source })
}

impl Folder {
    pub fn list(&self) -> Result<Vec<(String, u64)>> {
        named(self.0.list(), "list", || self.0.path(""))
    }

    pub fn open(&self, name: &str, access: Access) -> Result<File> {
        let inner = named(self.0.open(name, access), "open", || self.0.path(name))?;
        Ok(File { inner, path: self.0.path(name) })
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        named(self.0.rename(from, to), "rename", || self.0.path(from))
    }

    /// Deletes a file, if it is there.
    pub fn remove(&self, name: &str) -> Result<()> {
        named(self.0.remove(name), "remove", || self.0.path(name))
            .or_else(|error| if error.is(io::ErrorKind::NotFound) { Ok(()) } else { Err(error) })
    }

    pub fn sync(&self) -> Result<()> {
        named(self.0.sync(), "sync", || self.0.path(""))
    }

    pub fn space(&self) -> Result<Space> {
        named(self.0.space(), "measure the space of", || self.0.path(""))
    }

    pub fn damage(&self, name: &str, offset: u64, what: &'static str) -> Damage {
        Damage { path: self.0.path(name), offset, what }
    }
}

impl File {
    pub fn read_at(&self, offset: u64, size: usize) -> Result<Vec<u8>> {
        named(self.inner.read_at(offset, size), "read", || self.path.clone())
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        named(self.inner.write_at(offset, bytes), "write", || self.path.clone())
    }

    pub fn size(&self) -> Result<u64> {
        named(self.inner.size(), "measure", || self.path.clone())
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        named(self.inner.truncate(size), "truncate", || self.path.clone())
    }

    pub fn allocate(&self, size: u64) -> Result<()> {
        named(self.inner.allocate(size), "allocate", || self.path.clone())
    }

    pub fn sync(&self) -> Result<()> {
        named(self.inner.sync(), "sync", || self.path.clone())
    }

    pub fn forget_cache(&self) -> Result<()> {
        named(self.inner.forget_cache(), "drop the cache of", || self.path.clone())
    }

    pub fn damage(&self, offset: u64, what: &'static str) -> Damage {
        Damage { path: self.path.clone(), offset, what }
    }

    pub fn newer_format(&self, version: u32) -> StoreError {
        StoreError::NewerFormat { path: self.path.clone(), version }
    }
}
