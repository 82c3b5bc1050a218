//! Builds a running store from a recovered folder.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use warren_proto::{CatalogIndex, QueueId};
use warren_runtime::Budget;

use super::{Journal, LogStore, Paging, Upkeep};
use crate::Contents;
use crate::disk::{Disk, Folder, RealDisk};
use crate::error::{Result, StoreError};
use crate::recovery::{self, Recovered};
use crate::work::{Crew, Stepper, Threads, Workers, Writer};

impl LogStore {
    /// Opens the partition in `folder`, or makes a new one. It blocks, so it must not run on a shard.
    ///
    /// `weigh` chooses the queues whose body bytes are added up.
    pub fn open(folder: &Path, budget: Budget, weigh: &dyn Fn(QueueId) -> bool) -> Result<(Self, Contents)> {
        let failed = |action| move |source| StoreError::Io { action, path: folder.to_owned(), source };
        let disk = Arc::new(RealDisk::create(folder).map_err(failed("create"))?);
        let start = |crew| Ok(Box::new(Threads::start(crew).map_err(failed("start threads for"))?) as _);
        Self::assemble(disk, Rng::new(), budget, weigh, start)
    }

    /// Opens a store whose disk work is done only when the [`Stepper`] is told to, so that a run can be replayed.
    pub fn open_stepped(
        disk: Arc<dyn Disk>,
        seed: u64,
        budget: Budget,
        weigh: &dyn Fn(QueueId) -> bool,
    ) -> Result<(Self, Contents, Stepper)> {
        let stepper = Stepper::default();
        let start = |crew| Ok(Box::new(stepper.employ(crew)) as _);
        let (store, contents) = Self::assemble(disk, Rng::with_seed(seed), budget, weigh, start)?;
        Ok((store, contents, stepper))
    }

    fn assemble(
        disk: Arc<dyn Disk>,
        mut rng: Rng,
        budget: Budget,
        weigh: &dyn Fn(QueueId) -> bool,
        start: impl FnOnce(Crew) -> Result<Box<dyn Workers>>,
    ) -> Result<(Self, Contents)> {
        let folder = Folder(disk);
        let (recovered, contents) = recovery::recover(&folder, &mut rng, weigh)?;
        let Recovered { inventory, head, log, file, keeper, sizes, last_number } = recovered;
        let free_bytes = folder.space()?.free_bytes;
        let mut store = Self {
            inventory,
            journal: Journal::new(log, head.position, last_number),
            paging: Paging::new(budget.clone()),
            upkeep: Upkeep::new(head, free_bytes),
            sizes,
            workers: start(Crew::new(Writer::new(folder.clone(), sizes, file), keeper, budget))?,
            folder,
            rng,
            tick: 1,
            logged_targets: Vec::new(),
            catalog: CatalogIndex(0),
            failure: None,
        };
        store.measured(free_bytes);
        Ok((store, contents))
    }
}
