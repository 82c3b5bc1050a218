//! Checkpoints, the ballast, and the passing of time.

use super::Done;
use crate::disk::{Access, Folder};
use crate::error::Result;
use crate::format::checkpoint::CHECKPOINT_FILES;

/// Holds space for when the disk is full. It has no contents.
pub const BALLAST_FILE: &str = "ballast";

#[derive(Debug)]
pub enum Chore {
    Checkpoint(Vec<u8>),
    /// Takes this many bytes as ballast.
    Ballast(u64),
}

pub struct Keeper {
    pub folder: Folder,
    /// The checkpoint file that can be spared, since the other is whole and no older.
    pub older: usize,
}

impl Keeper {
    pub fn run(&mut self, chore: Chore, report: &mut dyn FnMut(Done)) -> Result<()> {
        match chore {
            Chore::Checkpoint(bytes) => match self.checkpoint(&bytes) {
                Ok(()) => report(Done::Checkpointed(true)),
                Err(error) if error.is_disk_full() => {
                    self.give_up_ballast(report)?;
                    report(Done::Checkpointed(false));
                }
                Err(error) => return Err(error),
            },
            Chore::Ballast(size) => {
                match self.folder.open(BALLAST_FILE, Access::Write).and_then(|file| file.allocate(size)) {
                    Err(error) if error.is_disk_full() => return self.give_up_ballast(report),
                    Err(error) => tracing::warn!("{error}; if the disk fills, acks may have to wait for space"),
                    Ok(()) => {}
                }
                report(Done::Ballasted);
                report(Done::Space(self.folder.space()?.free_bytes));
            }
        }
        Ok(())
    }

    fn give_up_ballast(&self, report: &mut dyn FnMut(Done)) -> Result<()> {
        self.folder.remove(BALLAST_FILE).map(|()| report(Done::Full))
    }

    pub fn checkpoint(&mut self, bytes: &[u8]) -> Result<()> {
        for _ in CHECKPOINT_FILES {
            let file = self.folder.open(CHECKPOINT_FILES[self.older], Access::Write)?;
            file.write_at(0, bytes)?;
            file.truncate(bytes.len() as u64)?;
            file.sync()?;
            self.older ^= 1;
        }
        Ok(())
    }

    pub fn tick(&self, report: &mut dyn FnMut(Done)) -> Result<()> {
        report(Done::Space(self.folder.space()?.free_bytes));
        report(Done::Tick);
        Ok(())
    }
}
