//! A node's disks, and the task that does their work in place of the store's threads.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::task::spawn_local;
use tokio::time::{interval, sleep};
use warren_catalog::ClusterId;
use warren_proto::{PartitionId, QueueId};
use warren_queue::{Volume, VolumeError};
use warren_runtime::Budget;
use warren_store::disk::{Access, Disk, Faults, SimulatedDisk};
use warren_store::{Contents, LogStore, Stepper};

use super::witness::Witness;
use super::{Cluster, Trouble};
use crate::Sabotage;
use crate::entropy::{one_in, pick, span};
use crate::record::{Case, count, violation};

/// Small enough that a run seals and recycles segments, and large enough for all that it publishes.
const DISK_BYTES: u64 = 768 * 1024;

/// Stores whose work has yet to begin. A partition has at most one.
const MAX_OPENING: usize = 256;

/// One simulated disk for each folder. They outlast the node's runs.
#[derive(Clone)]
pub(super) struct Disks {
    state: Arc<Mutex<State>>,
    pub witness: Witness,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Folder {
    Own(PartitionId),
    Staging(PartitionId),
}

#[derive(Default)]
struct State {
    folders: BTreeMap<Folder, SimulatedDisk>,
    faults: Faults,
    /// The work of the stores that are open, or `None` while the node is down.
    steppers: Option<Vec<Arc<Stepper>>>,
}

/// One run's way to the disks.
pub(super) struct Mount {
    disks: Disks,
    opened: mpsc::Sender<Arc<Stepper>>,
}

impl Disks {
    pub fn new(sabotage: Option<Sabotage>) -> Self {
        let faults =
            Faults { skip_syncs_of: (sabotage == Some(Sabotage::Sync)).then_some(".log"), ..Faults::default() };
        Self { state: Arc::new(Mutex::new(State { faults, ..State::default() })), witness: Witness::default() }
    }

    pub fn switch_on(&self) {
        let mut state = self.state();
        state.folders.values().for_each(|disk| disk.fail_after(None));
        state.steppers = Some(Vec::new());
    }

    /// Ends the work under way at some call, and fails every later one.
    pub fn switch_off(&self, loses_power: bool) {
        let (mut state, mut rng) = (self.state(), Rng::with_seed(fastrand::u64(..)));
        state.folders.values().for_each(|disk| disk.fail_after(Some(rng.u64(..4))));
        for stepper in state.steppers.take().into_iter().flatten().filter(|stepper| !stepper.is_abandoned()) {
            while stepper.step(&mut rng) {}
        }
        state.folders.values().for_each(|disk| disk.fail_after(Some(0)));
        self.witness.lose_track();
        if loses_power && !state.folders.is_empty() {
            count(Case::PowerLoss);
            state.folders.values().for_each(SimulatedDisk::lose_power);
        }
    }

    /// Deletes a partition's folder, or flips a bit in one of its files or cuts one short, while the node is down.
    pub fn spoil(&self, partition: PartitionId) {
        let mut state = self.state();
        let Some(disk) = state.folders.remove(&Folder::Own(partition)) else { return };
        if one_in(2) || damage(&disk).is_err() {
            return count(Case::Wipe);
        }
        count(Case::Damage);
        disk.fail_after(Some(0));
        state.folders.insert(Folder::Own(partition), disk);
    }

    /// Call it among the node's tasks, so that disk work pauses and ends with them.
    pub fn mount(&self, cluster: &Rc<Cluster>, node: usize) -> Mount {
        let ((opened, mut steppers), cluster) = (mpsc::channel(MAX_OPENING), cluster.clone());
        spawn_local(async move {
            while let Some(stepper) = steppers.recv().await {
                spawn_local(work(stepper, cluster.clone(), node));
            }
        });
        Mount { disks: self.clone(), opened }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn damage(disk: &SimulatedDisk) -> io::Result<()> {
    disk.fail_after(None);
    let files: Vec<_> = disk.list()?.into_iter().filter(|&(_, size)| size > 0).collect();
    let (name, size) = (!files.is_empty()).then(|| pick(files)).ok_or(io::ErrorKind::NotFound)?;
    let (file, offset) = (disk.open(&name, Access::Write)?, fastrand::u64(..size));
    tracing::info!("DAMAGE {name} at {offset} of {size}");
    if one_in(3) {
        file.truncate(offset)?
    } else {
        file.write_at(offset, &[file.read_at(offset, 1)?[0] ^ 4])?
    }
    file.sync()
}

impl State {
    /// Blocking work that a node began can come due after it has died, and must fail.
    fn folders(&mut self) -> io::Result<&mut BTreeMap<Folder, SimulatedDisk>> {
        self.steppers.as_ref().map(|_| &mut self.folders).ok_or_else(|| io::Error::other("the node is down"))
    }

    fn folder(&mut self, name: Folder) -> io::Result<SimulatedDisk> {
        let faults = self.faults;
        let disk = self.folders()?.entry(name).or_insert_with(|| SimulatedDisk::new(fastrand::u64(..), DISK_BYTES));
        disk.set_faults(faults);
        Ok(disk.clone())
    }
}

impl Volume for Mount {
    fn open(
        &self,
        _: ClusterId,
        partition: PartitionId,
        budget: Budget,
        weigh: &dyn Fn(QueueId) -> bool,
    ) -> Result<(LogStore, Contents), VolumeError> {
        let mut state = self.disks.state();
        let disk = self.disks.witness.watch(partition.0, state.folder(Folder::Own(partition))?);
        let (store, contents, stepper) = LogStore::open_stepped(disk, fastrand::u64(..), budget, weigh)?;
        if !contents.queues.is_empty() {
            count(Case::Recovery);
        }
        let stepper = Arc::new(stepper);
        state.steppers.iter_mut().for_each(|steppers| steppers.push(stepper.clone()));
        if let Err(TrySendError::Full(_)) = self.opened.try_send(stepper) {
            violation("disks", format!("a node opened more than {MAX_OPENING} stores at once"));
        }
        Ok((store, contents))
    }

    fn stage(&self, partition: PartitionId) -> io::Result<Arc<dyn Disk>> {
        Ok(self.disks.witness.watch(!partition.0, self.disks.state().folder(Folder::Staging(partition))?))
    }

    fn unstage(&self, partition: PartitionId) -> io::Result<()> {
        self.disks.state().folders()?.remove(&Folder::Staging(partition));
        Ok(())
    }

    fn swap(&self, partition: PartitionId) -> io::Result<()> {
        let (mut state, own, staging) = (self.disks.state(), Folder::Own(partition), Folder::Staging(partition));
        let swapped = [(own, state.folder(staging)?), (staging, state.folder(own)?)];
        state.folders.extend(swapped);
        Ok(())
    }

    fn set_aside(&self, partition: PartitionId) -> io::Result<PathBuf> {
        self.disks.state().folders()?.remove(&Folder::Own(partition));
        Ok("nowhere".into())
    }

    fn remove(&self, _: ClusterId, partition: PartitionId) -> Result<(), VolumeError> {
        self.unstage(partition)?;
        Ok(self.set_aside(partition).map(drop)?)
    }
}

async fn work(stepper: Arc<Stepper>, cluster: Rc<Cluster>, node: usize) {
    let (mut rng, mut seconds) = (Rng::with_seed(fastrand::u64(..)), interval(Duration::from_secs(1)));
    while !stepper.is_abandoned() {
        tokio::select! {
            _ = seconds.tick() => stepper.tick(),
            () = poll_fn(|context| stepper.poll_work(context)) => {
                sleep(if cluster.has(Trouble::SlowDisk(node)) { span(30, 800) } else { span(0, 12) }).await;
            }
        }
        while !stepper.is_abandoned() && stepper.step(&mut rng) && !one_in(16) {}
    }
}
