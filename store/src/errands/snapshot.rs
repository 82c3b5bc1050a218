//! A snapshot is a checkpoint with the segments that it names.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::Arc;

use bytes::Bytes;

use crate::disk::{Access, Disk, Folder};
use crate::error::{Result, StoreError};
use crate::format::checkpoint::CHECKPOINT_FILES;
use crate::format::segment::SegmentId;
use crate::inventory::Pinned;
use crate::sizes::Sizes;
use crate::{Inspection, Ledger};

/// The sending side of a snapshot.
pub struct SnapshotErrand {
    pub(crate) folder: Folder,
    pub(crate) checkpoint: Bytes,
    pub(crate) segments: Vec<(Pinned, u64)>,
}

impl SnapshotErrand {
    /// Each file's name and size.
    pub fn files(&self) -> Vec<(String, u64)> {
        let checkpoints = CHECKPOINT_FILES.map(|name| (name.to_owned(), self.checkpoint.len() as u64));
        self.segments.iter().map(|(segment, size)| (segment.id.file_name(), *size)).chain(checkpoints).collect()
    }

    /// Reads a part of one of them. It blocks.
    pub fn read(&self, name: &str, offset: u64, size: usize) -> Result<Bytes> {
        if CHECKPOINT_FILES.contains(&name) {
            let rest = self.checkpoint.slice(self.checkpoint.len().min(offset as usize)..);
            return Ok(rest.slice(..size.min(rest.len())));
        }
        let file = self.folder.open(name, Access::Read)?;
        let bytes = file.read_at(offset, size)?;
        if bytes.len() < size { Err(file.damage(offset, "the file is cut short").into()) } else { Ok(bytes.into()) }
    }
}

/// The receiving side, in a folder of its own, so that the replica keeps what it has until the copy is whole.
/// Every method blocks.
pub struct IncomingSnapshot {
    folder: Folder,
    names: BTreeSet<String>,
    /// What it leaves free.
    floor_bytes: u64,
}

impl IncomingSnapshot {
    /// Empties the folder.
    pub fn new(disk: Arc<dyn Disk>) -> Result<Self> {
        let folder = Folder(disk);
        folder.list()?.iter().try_for_each(|(name, _)| folder.remove(name))?;
        let space = folder.space()?;
        let floor_bytes = Sizes::for_disk(space.total_bytes).snapshot_floor_bytes(space.free_bytes);
        Ok(Self { folder, names: BTreeSet::new(), floor_bytes })
    }

    /// Writes a part of a file, unless that would take the space that the disk's other partitions need for acks.
    pub fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> Result<()> {
        let refusal = |kind: ErrorKind| {
            Err(StoreError::Io { action: "receive a snapshot in", path: self.folder.0.path(""), source: kind.into() })
        };
        if SegmentId::from_file_name(name).is_none() && !CHECKPOINT_FILES.contains(&name) {
            return refusal(ErrorKind::InvalidFilename);
        } else if self.folder.space()?.free_bytes < self.floor_bytes + bytes.len() as u64 {
            return refusal(ErrorKind::StorageFull);
        }
        self.names.insert(name.to_owned());
        self.folder.open(name, Access::Write)?.write_at(offset, bytes)
    }

    /// Checks every live message, and makes the folder a durable replica with these facts, whose log is empty.
    pub fn finish(self, facts: Bytes) -> Result<Ledger> {
        self.names.iter().try_for_each(|name| self.folder.open(name, Access::Read)?.sync())?;
        Inspection::of(self.folder.0)?.adopt(facts)
    }
}
