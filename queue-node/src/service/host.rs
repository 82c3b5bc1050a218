//! The life of one partition on its shard: opening, running, and stopped if its store fails.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Display;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use foldhash::HashSet;
use tokio::task::JoinHandle;
use warren_catalog::ClusterId;
use warren_proto::parcel::Parcel;
use warren_proto::{Address, PartitionId, QueueId, Timestamp};
use warren_runtime::Budget;
use warren_store::{Contents, LogStore, StoreError};

use super::ownership::claim;
use crate::{Identity, Partition, Rules};

pub(super) struct Host {
    id: PartitionId,
    identity: Identity,
    state: State,
}

enum State {
    /// With the queues that the catalog places in it.
    Opening(BTreeMap<QueueId, Rules>, Opening),
    Running(Box<Partition<LogStore>>),
    Stopped,
}

enum Opening {
    /// The update that announced the partition may hold its queues too, and the store must know which to weigh.
    Announced,
    Reading(JoinHandle<Result<(LogStore, Contents), Box<dyn Error + Send + Sync>>>),
    Read(Box<(LogStore, Contents)>),
}

impl Host {
    pub fn new(id: PartitionId, identity: Identity) -> Self {
        Self { id, identity, state: State::Opening(BTreeMap::new(), Opening::Announced) }
    }

    pub fn is_opening(&self) -> bool {
        matches!(self.state, State::Opening(..))
    }

    pub fn running(&mut self) -> Option<&mut Partition<LogStore>> {
        if let State::Running(partition) = &mut self.state { Some(partition) } else { None }
    }

    pub fn declare(&mut self, id: QueueId, rules: Rules, now: Timestamp) {
        match &mut self.state {
            State::Opening(queues, _) => drop(queues.insert(id, rules)),
            State::Running(partition) => partition.handle_declared(id, rules, now),
            State::Stopped => {}
        }
    }

    pub fn remove(&mut self, id: QueueId) {
        match &mut self.state {
            State::Opening(queues, _) => drop(queues.remove(&id)),
            State::Running(partition) => partition.handle_removed(id),
            State::Stopped => {}
        }
    }

    /// Removes every queue but these.
    pub fn retain(&mut self, kept: &HashSet<QueueId>) {
        let known = match &self.state {
            State::Opening(queues, _) => queues.keys().copied().collect(),
            State::Running(partition) => partition.queues(),
            State::Stopped => Vec::new(),
        };
        known.into_iter().filter(|id| !kept.contains(id)).for_each(|id| self.remove(id));
    }

    /// Ready when work on another thread has finished.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match &mut self.state {
            State::Running(partition) => {
                ready!(partition.store().poll_progress(context));
                partition.store().take_loaded().into_iter().for_each(|queue| partition.handle_loaded(queue));
            }
            State::Opening(_, opening) => {
                let Opening::Reading(task) = opening else { return Poll::Ready(()) };
                match ready!(Pin::new(task).poll(context)) {
                    Ok(Ok(opened)) => *opening = Opening::Read(Box::new(opened)),
                    Ok(Err(error)) => drop(self.stop(&error)),
                    Err(panic) => drop(self.stop(&panic)),
                }
            }
            State::Stopped => return Poll::Pending,
        }
        Poll::Ready(())
    }

    /// Takes the next step in opening, if there is one to take.
    pub fn advance(&mut self, data: &Path, cluster: ClusterId, budget: &Budget, now: Timestamp) {
        if !self.is_opening() {
            return;
        }
        self.state = match std::mem::replace(&mut self.state, State::Stopped) {
            State::Opening(queues, Opening::Announced) => {
                let (id, data, budget) = (self.id, data.to_owned(), budget.clone());
                let weighed: HashSet<_> =
                    queues.iter().filter(|(_, rules)| rules.max_bytes.is_some()).map(|(id, _)| *id).collect();
                let open = move || {
                    claim(&data, cluster, id)?;
                    let folder = data.join("partitions").join(id.to_string());
                    Ok(LogStore::open(&folder, budget, &|queue| weighed.contains(&queue))?)
                };
                State::Opening(queues, Opening::Reading(tokio::task::spawn_blocking(open)))
            }
            State::Opening(queues, Opening::Read(opened)) => {
                let (store, contents) = *opened;
                State::Running(Box::new(Partition::new(self.identity, store, contents, queues, now)))
            }
            state => state,
        };
    }

    /// Stops the partition if its store has failed, and gives its last parcels.
    pub fn stop_if_failed(&mut self) -> Vec<(Address, Parcel)> {
        let failure = self.running().and_then(|partition| partition.store().failure()).map(ToString::to_string);
        failure.map_or_else(Vec::new, |cause| self.stop(&cause))
    }

    /// Stops the partition, and gives its last parcels.
    pub fn stop(&mut self, cause: &dyn Display) -> Vec<(Address, Parcel)> {
        let last = match std::mem::replace(&mut self.state, State::Stopped) {
            State::Opening(..) => Vec::new(),
            State::Running(partition) => partition.abort().1,
            State::Stopped => return Vec::new(),
        };
        let id = self.id;
        tracing::error!("partition {id} has stopped, and its queues are unavailable until the node restarts: {cause}");
        last
    }

    /// Syncs and closes its store.
    pub async fn close(self) -> Result<(), StoreError> {
        let State::Running(partition) = self.state else { return Ok(()) };
        let (store, undelivered) = partition.close();
        store.close(undelivered).await
    }
}
