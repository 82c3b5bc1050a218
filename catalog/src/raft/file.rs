//! The file beneath `redb`, which outlasts a full disk.

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Bound;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};
use rustix::fs::{FallocateFlags, fallocate};

/// Disk space that is held back for when the disk is full. It lasts for thousands of registrations and deletions,
/// which is what consumers need to drain queues. When it is used up too, writes wait until there is space.
const RESERVE_BYTES: u64 = 2 * 1024 * 1024;

/// The pause between attempts to write to a full disk.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// An empty file's worth of space, to be given back when nothing else is left.
#[derive(Debug)]
pub(super) struct Reserve(File);

impl Reserve {
    /// Takes the space if it is not held. False only if the disk is too full.
    pub(super) fn replenish(&self) -> bool {
        if self.is_held() {
            return true;
        }
        let has_room =
            !fallocate(&self.0, FallocateFlags::empty(), 0, RESERVE_BYTES).is_err_and(|error| is_full(&error.into()));
        if !has_room {
            // A failed allocation may have taken a part.
            _ = self.0.set_len(0);
        }
        has_room
    }

    fn is_held(&self) -> bool {
        self.0.metadata().is_ok_and(|file| file.len() >= RESERVE_BYTES)
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// `redb` gives up for good after one failed write, so a write that lacks space is tried until it succeeds.
/// A failed sync is never tried again, since the kernel may have dropped the pages.
#[derive(Debug)]
pub(super) struct PatientFile {
    file: FileBackend,
    pub(super) reserve: Arc<Reserve>,
}

impl PatientFile {
    /// Only the owner may read the file, since it holds password hashes.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let open = |path| OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
        let reserve = Arc::new(Reserve(open(path.with_extension("reserve"))?));
        Ok(Self { file: FileBackend::new(open(path.into())?), reserve })
    }

    fn persist(&self, write: impl Fn() -> Result<(), BackendError>) -> Result<(), BackendError> {
        let mut attempts = 0_u64;
        loop {
            match write() {
                Err(BackendError::Io(error)) if is_full(&error) => attempts += 1,
                outcome => return outcome,
            }
            if attempts == 1 {
                self.reserve.0.set_len(0)?;
                continue;
            }
            if attempts == 2 {
                tracing::error!("the catalog waits for disk space");
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }
}

impl StorageBackend for PatientFile {
    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.persist(|| self.file.write(offset, data))
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.persist(|| self.file.set_len(len))
    }

    fn len(&self) -> Result<u64, BackendError> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.file.sync_data()
    }

    fn close(&self) -> Result<(), BackendError> {
        self.file.close()
    }

    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool, BackendError> {
        self.file.try_lock_range(start, end)
    }

    fn try_lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool, BackendError> {
        self.file.try_lock_shared_range(start, end)
    }

    fn lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<(), BackendError> {
        self.file.lock_range(start, end)
    }

    fn lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<(), BackendError> {
        self.file.lock_shared_range(start, end)
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<(), BackendError> {
        self.file.unlock_range(start, end)
    }

    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool, BackendError> {
        self.file.query_lock_range(start, end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_to_a_full_disk_gets_the_reserve_and_any_other_failure_is_final() {
        let directory = tempfile::tempdir().unwrap();
        let file = PatientFile::open(&directory.path().join("catalog.redb")).unwrap();
        assert!(file.reserve.replenish());
        let failing = |kind: io::ErrorKind| {
            file.persist(|| if file.reserve.is_held() { Err(io::Error::from(kind).into()) } else { Ok(()) })
        };
        assert!(failing(io::ErrorKind::Other).is_err() && file.reserve.is_held());
        assert!(failing(io::ErrorKind::StorageFull).is_ok() && !file.reserve.is_held());
        assert!(file.reserve.replenish() && file.reserve.is_held());
    }
}
