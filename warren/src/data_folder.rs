//! ```text
//! DATA/
//!   lock          locked while a process uses the folder
//!   node.toml     the folder's format, and the node that owns it
//!   cluster       the queue role's note of which catalog its queues belong to
//!   catalog/
//!   partitions/
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use warren_runtime::LockedFile;
use warren_store::disk::replace_file;

use crate::error::{Context, Error};

/// The version of the layout above. The files inside name their own.
const FORMAT: u32 = 1;

pub(crate) const OWNER_FILE: &str = "node.toml";

#[derive(Serialize, Deserialize)]
struct Owner {
    format: u32,
    /// Optional, so that a newer format without it is still reported as newer.
    #[serde(default)]
    node: String,
}

/// A node's data folder, which no other process can open while this lives.
#[derive(Debug)]
pub struct DataFolder {
    path: PathBuf,
    _lock: LockedFile,
}

impl DataFolder {
    /// Locks the folder for `node`, creating it if need be. Another node's, or one of a newer format, is refused.
    pub fn open(path: &Path, node: &str) -> Result<Self, Error> {
        Self::try_open(path, node).context(format_args!("cannot use the data folder {}", path.display()))
    }

    /// Locks a folder that exists, whichever node owns it.
    pub fn inspect(path: &Path) -> Result<Self, Error> {
        Self::open(path, &Self::owner(path)?)
    }

    /// The name of the node that owns a folder.
    pub fn owner(path: &Path) -> Result<String, Error> {
        let text = fs::read_to_string(path.join(OWNER_FILE));
        let text = text.context(format_args!("{} is not a data folder: cannot read {OWNER_FILE}", path.display()))?;
        read_owner(&text).context(format_args!("cannot use the data folder {}", path.display()))
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the catalog keeps its definitions.
    pub fn catalog(&self) -> PathBuf {
        self.path.join("catalog")
    }

    /// Where each partition has a folder.
    pub fn partitions(&self) -> PathBuf {
        self.path.join("partitions")
    }

    fn try_open(path: &Path, node: &str) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        create_folder(&path)?;
        let lock = File::options().create(true).append(true).open(path.join("lock"))?;
        let folder = Self { path, _lock: LockedFile::take(lock, "it is locked by another process")? };
        match fs::read_to_string(folder.path.join(OWNER_FILE)) {
            Ok(text) => check_owner(&text, node).map_err(io::Error::other)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => folder.claim(node)?,
            Err(error) => return Err(error),
        }
        create_folder(&folder.catalog())?;
        create_folder(&folder.partitions())?;
        Ok(folder)
    }

    fn claim(&self, node: &str) -> io::Result<()> {
        if self.catalog().exists() || self.partitions().exists() {
            return Err(io::Error::other(format!("it holds data, but no {OWNER_FILE} that says whose")));
        }
        let text = toml::to_string(&Owner { format: FORMAT, node: node.into() }).map_err(io::Error::other)?;
        replace_file(&self.path.join(OWNER_FILE), &text)
    }
}

fn read_owner(text: &str) -> Result<String, String> {
    let owner: Owner = toml::from_str(text).map_err(|error| format!("{OWNER_FILE} is damaged: {}", error.message()))?;
    if owner.format > FORMAT {
        return Err(format!("it has the newer format {}, and this Warren reads format {FORMAT}", owner.format));
    }
    Ok(owner.node)
}

fn check_owner(text: &str, node: &str) -> Result<(), String> {
    let owner = read_owner(text)?;
    if owner == node { Ok(()) } else { Err(format!("it belongs to the node {owner:?}, not to {node:?}")) }
}

/// Creates a folder and its parents so that they survive a power loss, as what is synced inside them must.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    // Unlike `create_dir`, this does not mind another node making a common parent at the same moment.
    fs::create_dir_all(path)?;
    warren_runtime::sync_folder(parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(path: &Path, node: &str) -> String {
        DataFolder::try_open(path, node).unwrap_err().to_string()
    }

    #[test]
    fn a_folder_serves_one_process_at_a_time_and_one_node_for_ever() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("data/queue-1");
        let held = DataFolder::open(&path, "queue-1").unwrap();
        assert!(held.catalog().is_dir() && held.partitions().is_dir());
        assert_eq!(refusal(&path, "queue-1"), "it is locked by another process");
        drop(held);
        assert_eq!(refusal(&path, "queue-2"), "it belongs to the node \"queue-1\", not to \"queue-2\"");
        DataFolder::open(&path, "queue-1").unwrap();
    }

    #[test]
    fn data_of_a_newer_format_or_of_no_known_owner_is_refused() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("partitions")).unwrap();
        assert_eq!(refusal(root.path(), "a"), "it holds data, but no node.toml that says whose");
        fs::write(root.path().join(OWNER_FILE), "format = 2\nowner = 7").unwrap();
        assert_eq!(refusal(root.path(), "a"), "it has the newer format 2, and this Warren reads format 1");
    }
}
