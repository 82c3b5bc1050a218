use std::fs::{File, TryLockError};
use std::io;

/// A file or folder that this process alone has locked, until this is dropped.
#[derive(Debug)]
pub struct LockedFile(File);

impl LockedFile {
    /// Waits for all others to unlock it.
    pub fn wait_for(file: File) -> io::Result<Self> {
        file.lock().map(|()| Self(file))
    }

    /// Fails with `if_taken` if another has it locked.
    pub fn take(file: File, if_taken: &'static str) -> io::Result<Self> {
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(io::Error::other(if_taken)),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

/// Closing the file is not enough: a child that another thread is starting shares it until that child's `exec`.
impl Drop for LockedFile {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_ends_with_its_holder_although_a_copy_of_the_descriptor_lives_on() {
        let folder = tempfile::tempdir().unwrap();
        let take = || LockedFile::take(File::open(folder.path()).unwrap(), "taken").map_err(|error| error.to_string());
        let locked = take().unwrap();
        let _inherited = locked.0.try_clone().unwrap();
        assert_eq!(take().unwrap_err(), "taken");
        drop(locked);
        take().unwrap();
    }
}
