//! A node's folders on simulated disks, whose work takes a millisecond of tokio's clock.

use std::future::poll_fn;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};
use warren_catalog::ClusterId;
use warren_proto::{PartitionId, QueueId};
use warren_runtime::Budget;
use warren_store::disk::{Access, Disk, SimulatedDisk};
use warren_store::{Contents, LogStore, Stepper};

use crate::{Volume, VolumeError};

/// Small, so that segments are sealed and purged soon.
pub const DISK_BYTES: u64 = 4 * 1024 * 1024;

/// The folders of one partition.
#[derive(Default)]
pub struct Folders {
    pub own: Option<SimulatedDisk>,
    pub staged: Option<SimulatedDisk>,
    pub aside: Option<SimulatedDisk>,
    pub swaps: u32,
    /// A snapshot finds no room.
    pub cannot_stage: bool,
    /// No disk work is done.
    pub hung: bool,
    /// Disk work takes this much longer.
    pub delay: Duration,
    workers: JoinSet<()>,
}

#[derive(Clone, Default)]
pub struct TestVolume(Arc<Mutex<Folders>>);

pub fn blank() -> SimulatedDisk {
    SimulatedDisk::new(1, DISK_BYTES)
}

pub fn write(disk: &SimulatedDisk, name: &str, bytes: &[u8]) {
    let file = disk.open(name, Access::Write).unwrap();
    file.write_at(0, bytes).unwrap();
    file.sync().unwrap();
    disk.sync().unwrap();
}

impl TestVolume {
    pub fn folders(&self) -> MutexGuard<'_, Folders> {
        self.0.lock().unwrap()
    }

    pub fn lose_power(&self) {
        let mut folders = self.folders();
        folders.workers = JoinSet::new();
        folders.own.iter().chain(&folders.staged).for_each(SimulatedDisk::lose_power);
    }

    pub fn backup(&self) -> SimulatedDisk {
        let (disk, copy) = (self.folders().own.clone().unwrap(), blank());
        for (name, size) in disk.list().unwrap() {
            write(&copy, &name, &disk.open(&name, Access::Read).unwrap().read_at(0, size as usize).unwrap());
        }
        copy
    }

    async fn work(self, stepper: Stepper) {
        let (mut rng, mut seconds) = (Rng::with_seed(1), interval(Duration::from_secs(1)));
        while !stepper.is_abandoned() {
            tokio::select! {
                _ = seconds.tick() => stepper.tick(),
                () = poll_fn(|context| stepper.poll_work(context)) => {
                    let delay = self.folders().delay;
                    sleep(Duration::from_millis(1) + delay).await;
                    while !self.folders().hung && stepper.step(&mut rng) {}
                }
            }
        }
    }
}

impl Volume for TestVolume {
    fn open(
        &self,
        _: ClusterId,
        _: PartitionId,
        budget: Budget,
        weigh: &dyn Fn(QueueId) -> bool,
    ) -> Result<(LogStore, Contents), VolumeError> {
        let mut folders = self.folders();
        let disk = Arc::new(folders.own.get_or_insert_with(blank).clone());
        let (store, contents, stepper) = LogStore::open_stepped(disk, fastrand::u64(..), budget, weigh)?;
        folders.workers.spawn(self.clone().work(stepper));
        Ok((store, contents))
    }

    fn stage(&self, _: PartitionId) -> io::Result<Arc<dyn Disk>> {
        if self.folders().cannot_stage {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(Arc::new(self.folders().staged.get_or_insert_with(blank).clone()))
    }

    fn unstage(&self, _: PartitionId) -> io::Result<()> {
        self.folders().staged = None;
        Ok(())
    }

    fn swap(&self, _: PartitionId) -> io::Result<()> {
        let Folders { own, staged, swaps, .. } = &mut *self.folders();
        std::mem::swap(own, staged);
        *swaps += 1;
        Ok(())
    }

    fn set_aside(&self, _: PartitionId) -> io::Result<PathBuf> {
        let mut folders = self.folders();
        folders.aside = folders.own.take();
        Ok("aside".into())
    }

    fn remove(&self, _: ClusterId, _: PartitionId) -> Result<(), VolumeError> {
        let mut folders = self.folders();
        (folders.own, folders.staged) = (None, None);
        Ok(())
    }
}
