//! Copies a data folder as it was at one instant, whether or not its node is running.
//!
//! The bulk is copied while the node goes on. Then its writes are held off, and only what has changed is copied again.
//! The result is what a `kill -9` at that instant would have left, which a node opens like any other folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use warren_runtime::{LockedFile, WriteGate};

use crate::DataFolder;
use crate::data_folder::{OWNER_FILE, create_folder};
use crate::error::{Context, Error};

/// Passes over the running node before its writes are held off. They end early once one is quick.
const MAX_PASSES: usize = 5;
const QUICK_PASS: Duration = Duration::from_millis(250);

/// File times are coarse. A file that changed this shortly before it was copied may change again and keep its time.
const TIME_GRAIN: Duration = Duration::from_secs(2);

/// What a backup came to.
pub(crate) struct Summary {
    pub(crate) node: String,
    pub(crate) bytes: u64,
    /// How long the node's writes were held off.
    pub(crate) pause: Duration,
}

struct Backup<'a> {
    from: &'a Path,
    to: &'a Path,
    /// Each file that has been copied, with its time of change if that can be trusted.
    copied: BTreeMap<PathBuf, Option<SystemTime>>,
}

pub(crate) fn back_up(from: &Path, to: &Path) -> Result<Summary, Error> {
    let node = DataFolder::owner(from)?;
    let (bytes, pause) = Backup { from, to, copied: BTreeMap::new() }.run().context(format_args!(
        "cannot back {} up to {}",
        from.display(),
        to.display()
    ))?;
    Ok(Summary { node, bytes, pause })
}

impl Backup<'_> {
    fn run(mut self) -> io::Result<(u64, Duration)> {
        create_folder(&std::path::absolute(self.to)?)?;
        if fs::read_dir(self.to)?.next().is_some() {
            return Err(io::Error::other("the destination is not empty"));
        }
        for _ in 0..MAX_PASSES {
            let started = Instant::now();
            self.copy_changes(&self.folders()?)?;
            if started.elapsed() < QUICK_PASS {
                break;
            }
        }

        let started = Instant::now();
        let (folders, gates) = self.hold_off_writes()?;
        self.copy_changes(&folders)?;
        drop(gates);
        let pause = started.elapsed();

        let mut bytes = 0;
        for path in self.copied.keys().chain(&folders).map(PathBuf::as_path).chain([Path::new("partitions")]) {
            let Some(file) = unless_gone(File::open(self.to.join(path)))? else { continue };
            file.sync_all()?;
            bytes += file.metadata()?.len();
        }
        // The owner's name comes last, since no node opens a folder without it.
        for name in [warren_queue::CLUSTER_FILE, OWNER_FILE] {
            unless_gone(fs::copy(self.from.join(name), self.to.join(name)))?;
            unless_gone(File::open(self.to.join(name)).and_then(|file| file.sync_all()))?;
            warren_runtime::sync_folder(self.to)?;
        }
        Ok((bytes, pause))
    }

    /// The catalog's folder and each partition's.
    fn folders(&self) -> io::Result<Vec<PathBuf>> {
        let partitions = fs::read_dir(self.from.join("partitions"))?;
        let names = partitions.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let partitions = names.iter().filter(|name| warren_queue::is_partition_folder(name));
        Ok(["catalog".into()].into_iter().chain(partitions.map(|name| Path::new("partitions").join(name))).collect())
    }

    fn hold_off_writes(&self) -> io::Result<(Vec<PathBuf>, Vec<LockedFile>)> {
        loop {
            let folders = self.folders()?;
            let shut = |folder| WriteGate::open(&self.from.join(folder)).and_then(WriteGate::shut);
            let gates = folders.iter().map(shut).collect::<io::Result<_>>()?;
            if self.folders()?.len() == folders.len() {
                return Ok((folders, gates));
            }
        }
    }

    fn copy_changes(&mut self, folders: &[PathBuf]) -> io::Result<()> {
        let mut earlier = std::mem::take(&mut self.copied);
        for folder in folders {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(self.to.join(folder))?;
            for entry in fs::read_dir(self.from.join(folder))? {
                let entry = entry?;
                if entry.file_name().to_str().is_some_and(warren_store::is_scratch) {
                    continue;
                }
                let Some(metadata) = unless_gone(entry.metadata())? else { continue };
                let (path, changed) = (folder.join(entry.file_name()), metadata.modified()?);
                let trusted = changed.elapsed().is_ok_and(|age| age > TIME_GRAIN).then_some(changed);
                if earlier.get(&path) == Some(&Some(changed))
                    || unless_gone(fs::copy(entry.path(), self.to.join(&path)))?.is_some()
                {
                    earlier.remove(&path);
                    self.copied.insert(path, trusted);
                }
            }
        }
        earlier.keys().try_for_each(|path| fs::remove_file(self.to.join(path)))
    }
}

/// A running node deletes and renames files.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
