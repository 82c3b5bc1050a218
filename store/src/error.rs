use std::io;
use std::path::PathBuf;

use rustix::io::Errno;

use crate::FORMAT_VERSION;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Why a partition cannot open, or has stopped.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The file system refused.
    #[error("cannot {action} {}: {source}", .path.display())]
    Io {
        /// What was tried.
        action: &'static str,
        /// On which file.
        path: PathBuf,
        /// The system's answer.
        source: io::Error,
    },
    /// Data that was synced does not read back.
    #[error("{0}; run `warren storage check` to see what is lost")]
    Damaged(#[from] Damage),
    /// A later release wrote this file.
    #[error("{} has format version {version}, and this Warren reads up to {FORMAT_VERSION}", .path.display())]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: u32,
    },
}

/// A place where stored data is not what was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at offset {offset}: {what}", .path.display())]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// Where the bad part starts.
    pub offset: u64,
    /// What is wrong there.
    pub what: &'static str,
}

impl StoreError {
    /// Whether the disk could not give back what it holds, as with a bad sector.
    pub fn is_unreadable(&self) -> bool {
        matches!(self, Self::Io { action: "read", source, .. } if Errno::from_io_error(source) == Some(Errno::IO))
    }

    /// The same error, but as damage at `offset` if it is [unreadable](Self::is_unreadable).
    pub(crate) fn or_damage(self, offset: u64) -> Self {
        match (self.is_unreadable(), self) {
            (true, Self::Io { path, .. }) => Damage { path, offset, what: "the disk cannot read it" }.into(),
            (_, other) => other,
        }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        self.is(io::ErrorKind::StorageFull) || self.is(io::ErrorKind::QuotaExceeded)
    }

    pub(crate) fn is(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == kind)
    }
}
