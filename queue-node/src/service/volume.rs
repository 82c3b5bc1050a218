//! Where a node keeps its partitions.

use std::error::Error;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use warren_catalog::ClusterId;
use warren_proto::{PartitionId, QueueId};
use warren_runtime::{Budget, WriteGate, sync_name};
use warren_store::disk::{Disk, RealDisk};
use warren_store::{Contents, Damage, LogStore, StoreError, is_scratch};

use super::ownership::claim;

/// Why a [`Volume`] could not do what it was asked.
pub type VolumeError = Box<dyn Error + Send + Sync>;

/// The queue service's only way to a disk, so that a simulated one can stand in. Every method blocks.
pub trait Volume: Send + Sync + 'static {
    /// Opens a partition of `cluster`, or makes a new one. `weigh` chooses the queues whose body bytes are added up.
    fn open(
        &self,
        cluster: ClusterId,
        partition: PartitionId,
        budget: Budget,
        weigh: &dyn Fn(QueueId) -> bool,
    ) -> Result<(LogStore, Contents), VolumeError>;

    /// The folder in which a copy of another replica is received. It is made if it is missing.
    fn stage(&self, partition: PartitionId) -> io::Result<Arc<dyn Disk>>;

    /// Deletes that folder, if it is there.
    fn unstage(&self, partition: PartitionId) -> io::Result<()>;

    /// Exchanges that folder with the closed partition's own, durably and in one step.
    fn swap(&self, partition: PartitionId) -> io::Result<()>;

    /// Moves a closed partition's folder out of the way, in place of any that was moved before, and says where to.
    fn set_aside(&self, partition: PartitionId) -> io::Result<PathBuf>;

    /// Deletes a closed partition of `cluster`, if it is there.
    fn remove(&self, cluster: ClusterId, partition: PartitionId) -> Result<(), VolumeError>;
}

/// A node's data folder.
impl Volume for PathBuf {
    fn open(
        &self,
        cluster: ClusterId,
        partition: PartitionId,
        budget: Budget,
        weigh: &dyn Fn(QueueId) -> bool,
    ) -> Result<(LogStore, Contents), VolumeError> {
        claim(self, cluster)?;
        if witness(self, partition).try_exists()?
            && let Some(damage) = absence(folder(self, partition))?
        {
            return Err(StoreError::from(damage).into());
        }
        let opened = LogStore::open(&folder(self, partition), budget, weigh)?;
        fs::create_dir_all(witness(self, partition))?;
        Ok(opened)
    }

    fn stage(&self, partition: PartitionId) -> io::Result<Arc<dyn Disk>> {
        Ok(Arc::new(RealDisk::create(&staging(self, partition))?))
    }

    fn unstage(&self, partition: PartitionId) -> io::Result<()> {
        delete(&staging(self, partition))
    }

    fn swap(&self, partition: PartitionId) -> io::Result<()> {
        rename(&folder(self, partition), &staging(self, partition), RenameFlags::EXCHANGE)
    }

    fn set_aside(&self, partition: PartitionId) -> io::Result<PathBuf> {
        let aside = folder(self, partition).with_extension("damaged");
        delete(&witness(self, partition))?;
        fs::create_dir_all(folder(self, partition))?;
        delete(&aside)?;
        rename(&folder(self, partition), &aside, RenameFlags::empty())?;
        Ok(aside)
    }

    fn remove(&self, cluster: ClusterId, partition: PartitionId) -> Result<(), VolumeError> {
        self.unstage(partition)?;
        delete(&witness(self, partition))?;
        if folder(self, partition).try_exists()? {
            claim(self, cluster)?;
            // It loses its name first, so that half a partition is never opened.
            rename(&folder(self, partition), &staging(self, partition), RenameFlags::empty())?;
            self.unstage(partition)?;
        }
        Ok(())
    }
}

const PARTITIONS: &str = "partitions";

/// Has an empty folder for each partition that has been opened, so that one which goes missing is not taken for new.
const OPENED: &str = "opened";

fn witness(data: &Path, partition: PartitionId) -> PathBuf {
    data.join(OPENED).join(partition.to_string())
}

/// The partitions that this data folder has had, and whose folders are gone or empty.
pub fn missing_partitions(data: &Path) -> io::Result<Vec<Damage>> {
    let witnesses = match fs::read_dir(data.join(OPENED)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        witnesses => witnesses?,
    };
    let check = |witness: io::Result<fs::DirEntry>| absence(data.join(PARTITIONS).join(witness?.file_name()));
    witnesses.map(check).filter_map(Result::transpose).collect()
}

/// The damage, if a partition's folder is missing or empty.
fn absence(path: PathBuf) -> io::Result<Option<Damage>> {
    let what = if !path.try_exists()? {
        "the whole folder is missing"
    } else if fs::read_dir(&path)?.flatten().all(|file| file.file_name().to_str().is_some_and(is_scratch)) {
        "all of its files are missing"
    } else {
        return Ok(None);
    };
    Ok(Some(Damage { path, offset: 0, what }))
}

/// Lets one of the [`missing_partitions`] start again, empty.
pub fn give_up_partition(data: &Path, missing: &Path) -> io::Result<()> {
    missing.file_name().map_or(Ok(()), |name| delete(&data.join(OPENED).join(name)))
}

/// Whether a name under `partitions` is that of a partition, and not of a copy that is incomplete or damaged.
pub fn is_partition_folder(name: &std::ffi::OsStr) -> bool {
    name.to_str().is_some_and(|name| name.parse::<u32>().is_ok())
}

pub(crate) fn folder(data: &Path, partition: PartitionId) -> PathBuf {
    data.join(PARTITIONS).join(partition.to_string())
}

fn staging(data: &Path, partition: PartitionId) -> PathBuf {
    folder(data, partition).with_extension("incoming")
}

fn rename(folder: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
    WriteGate::open(folder)?.pass(|| renameat_with(CWD, folder, CWD, to, flags))??;
    sync_name(to)
}

fn delete(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: PartitionId = PartitionId(4);

    fn names(data: &Path) -> Vec<String> {
        let entries = fs::read_dir(data.join("partitions")).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn a_folder_is_swapped_set_aside_and_removed_whole() {
        let root = tempfile::tempdir().unwrap();
        let data = root.path().to_owned();
        fs::create_dir_all(folder(&data, ID)).unwrap();
        fs::write(data.stage(ID).unwrap().path("new"), "").unwrap();
        data.swap(ID).unwrap();
        data.unstage(ID).unwrap();
        assert!(data.set_aside(ID).unwrap().join("new").exists());
        assert_eq!(names(&data), ["4.damaged"]);

        fs::create_dir(folder(&data, ID)).unwrap();
        claim(&data, ClusterId(1)).unwrap();
        assert!(data.remove(ClusterId(2), ID).is_err(), "another catalog may not delete it");
        assert_eq!(names(&data), ["4", "4.damaged"]);
        data.remove(ClusterId(1), ID).unwrap();
        assert_eq!(names(&data), ["4.damaged"]);
    }
}
