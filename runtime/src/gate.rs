use std::fs::File;
use std::io;
use std::path::Path;

use crate::LockedFile;

/// Lets another process hold off every write to a folder, so that it can copy the files as they were at one instant.
///
/// It is a lock on the folder itself. Threads must not share a gate, since one's unlock would undo the other's lock.
#[derive(Debug)]
pub struct WriteGate(File);

impl WriteGate {
    /// The gate of a folder that exists.
    pub fn open(folder: &Path) -> io::Result<Self> {
        File::open(folder).map(Self)
    }

    /// Runs `write`, after waiting for as long as the gate is shut.
    pub fn pass<T>(&self, write: impl FnOnce() -> T) -> io::Result<T> {
        self.0.lock_shared()?;
        let result = write();
        self.0.unlock()?;
        Ok(result)
    }

    /// Waits for the writes under way, then holds off all others until the result is dropped.
    pub fn shut(self) -> io::Result<LockedFile> {
        LockedFile::wait_for(self.0)
    }
}
