//! Work on the data directory of a voter that is not running. Its files are recovered as they would be at a start.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::{fs, io};

use tokio::sync::watch;

use super::FILE_NAME;
use super::storage::Storage;
use crate::codec::Codec;
use crate::raft::{Disk, Replica};
use crate::{Command, Definitions, State};

/// The definitions as of the last entry of the log.
pub fn stored_definitions(directory: &Path) -> io::Result<Definitions> {
    let mut definitions = Definitions::default();
    load(directory)?.1.borrow().updates_after(None).iter().for_each(|update| definitions.apply(update));
    Ok(definitions)
}

/// The names of the voters as of the last entry of the log.
pub fn stored_voters(directory: &Path) -> io::Result<BTreeSet<String>> {
    Ok(load(directory)?.0.voters())
}

/// Makes node `name` the only voter, with all that its own log holds. Changes that it had not received are lost.
///
/// No process that knew the old catalog is served again, and no other voter's directory is taken back.
pub fn recover(directory: &Path, name: &str) -> io::Result<()> {
    load(directory)?.0.secede(fresh_id(), name, &Command::Recover.encode())
}

fn load(directory: &Path) -> io::Result<(Replica<Storage>, watch::Receiver<State>)> {
    let path = directory.join(FILE_NAME);
    if fs::metadata(&path)?.len() == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let (sender, state) = watch::channel(State::default());
    // The id matters only if the first start was cut short, and then has to be as unique as any.
    Ok((Replica::load(Disk::open(&path, fresh_id())?, Storage::new(sender))?, state))
}

fn fresh_id() -> u64 {
    RandomState::new().hash_one(FILE_NAME)
}
