//! The task that keeps one replica alive: it opens the folder, runs Raft on it, and replaces or deletes it.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tokio::time::{Instant, timeout};
use warren_proto::PartitionId;
use warren_runtime::unblock;
use warren_store::{LogStore, Store, StoreError};

use super::group::{Group, Member, Phase};
use super::log::{Log, Trouble};
use super::network::Network;
use super::snapshot::{Replacement, unstage};
use super::steward::Steward;
use super::storage::Machine;
use super::types::{Raft, config};
use super::wire::{Facts, unique};
use crate::{Volume, VolumeError};

/// The pause before a disk that has refused is tried again.
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Why a run of Raft ends.
pub(super) enum Ending {
    /// The node stops, or no longer hosts the partition.
    Dismissed,
    /// The folder holds no entry, but a vote that keeps it from founding the group.
    Tainted,
    Replaced(Replacement),
    Failed(Trouble),
}

/// Runs until the node stops.
pub(super) async fn live(group: Rc<Group>) -> Result<(), StoreError> {
    let (id, mut complaint) = (group.id, String::new());
    while group.phase.get() != Phase::Closing {
        let trouble = if group.is_hosted() { run(&group).await? } else { stay_out(&group).await.err() };
        let Some(mut trouble) = trouble else { continue };
        let is_alone = group.plan().hosts().all(|node| node == group.around.node);
        if trouble.is_damage && is_alone {
            trouble.cause += "; there is no other replica to rebuild it from, so its folder stays where it is";
        } else if trouble.is_damage {
            match on_disk(&group, |volume, id| Ok(volume.set_aside(id)?)).await {
                Ok(aside) => {
                    let (cause, aside) = (trouble.cause, aside.display());
                    tracing::error!(
                        "partition {id} is rebuilt from its other replicas, and this one is kept in {aside}: {cause}"
                    );
                    continue;
                }
                Err(further) => {
                    trouble.cause = format!("{}, and cannot be set aside: {}", trouble.cause, further.cause)
                }
            }
        }
        if trouble.cause != complaint {
            complaint = trouble.cause;
            tracing::error!("this replica of partition {id} has stopped, and keeps trying to start again: {complaint}");
        }
        let _ = timeout(RETRY_PAUSE, group.nudge.notified()).await;
    }
    Ok(())
}

async fn stay_out(group: &Group) -> Result<(), Trouble> {
    remove(group).await?;
    while !group.is_hosted() && group.phase.get() != Phase::Closing {
        group.nudge.notified().await;
    }
    Ok(())
}

async fn remove(group: &Group) -> Result<(), Trouble> {
    let (mut staging, cluster) = (group.staging.lock().await, group.around.cluster);
    *staging = None;
    on_disk(group, move |volume, id| volume.remove(cluster, id)).await
}

/// One run of Raft. It fails only if the node is stopping and the store does not close.
async fn run(group: &Rc<Group>) -> Result<Option<Trouble>, StoreError> {
    let log = match open(group).await {
        Ok(log) => log,
        Err(trouble) => return Ok(Some(trouble)),
    };
    let ending = match start(group, &log).await {
        Ok(member) => {
            group.member.replace(Some(member.clone()));
            group.bell.wake();
            let ending = Steward::new(group, &member).run().await;
            // Raft may be waiting for the disk, of which it hears only while the service knows the member.
            let _ = member.raft.shutdown().await;
            group.member.take();
            group.replacement.take();
            ending
        }
        Err(error) => Ending::Failed(Trouble { cause: error.to_string(), is_damage: false }),
    };
    let (store, is_safe) = {
        let mut state = log.lock();
        let is_safe = matches!(&ending, Ending::Replaced(replacement) if replacement.is_safe(&state));
        (state.take_store(), is_safe)
    };
    // Its threads must have ended before the folder is moved.
    let closed = if let Some(store) = store { store.close(Vec::new()).await } else { Ok(()) };
    Ok(match ending {
        Ending::Dismissed if group.phase.get() == Phase::Closing => closed.map(|()| None)?,
        Ending::Tainted => remove(group).await.err(),
        Ending::Replaced(replacement) if is_safe => swap(group, replacement).await.err(),
        Ending::Dismissed | Ending::Replaced(_) => None,
        Ending::Failed(trouble) => Some(trouble),
    })
}

async fn swap(group: &Group, replacement: Replacement) -> Result<(), Trouble> {
    on_disk(group, |volume, id| Ok(volume.swap(id)?)).await?;
    tracing::info!("this replica of partition {} is now a copy of its leader's", group.id);
    // If the link has broken, the leader finds out by asking.
    let _ = replacement.swapped.send(());
    Ok(())
}

async fn open(group: &Group) -> Result<Log, Trouble> {
    let mut staging = group.staging.lock().await;
    *staging = None;
    unstage(group).await;
    let (cluster, budget) = (group.around.cluster, group.around.budget.clone());
    let (mut store, _) = on_disk(group, move |volume, id| volume.open(cluster, id, budget, &|_| false)).await?;
    match identify(&mut store).await {
        Ok(facts) => Ok(Log::new(store, facts, group.bell.clone())),
        Err(trouble) => {
            let _ = store.close(Vec::new()).await;
            Err(trouble)
        }
    }
}

/// Reads the folder's id and vote, or gives it an id.
async fn identify(store: &mut LogStore) -> Result<Facts, Trouble> {
    if !store.ledger().facts.is_empty() {
        let unreadable = |error| Trouble { cause: format!("its id cannot be read: {error}"), is_damage: true };
        return Facts::decode(&*store.ledger().facts).map_err(unreadable);
    }
    let facts = Facts { id: unique(), vote: None };
    let commit = store.set_facts(facts.to_bytes());
    while store.safe() < commit {
        poll_fn(|context| store.poll_progress(context)).await;
        store.failure().map_or(Ok(()), |error| Err(Trouble::from(error)))?;
    }
    Ok(facts)
}

async fn start(group: &Group, log: &Log) -> Result<Rc<Member>, VolumeError> {
    let (id, network) = (log.lock().id, Network { calls: group.calls.clone(), log: log.clone() });
    let raft = Raft::new(id, Arc::new(config().validate()?), network, log.clone(), Machine::new(log.clone())?).await?;
    Ok(Rc::new(Member {
        id,
        raft,
        log: log.clone(),
        started: Instant::now(),
        vouched: Cell::new(false),
        refused_bytes: Cell::new(None),
        served: Cell::new(0),
        serving: Cell::new(false),
        succession: Cell::new(None),
        ballot: Default::default(),
    }))
}

async fn on_disk<T: Send + 'static>(
    group: &Group,
    work: impl FnOnce(&dyn Volume, PartitionId) -> Result<T, VolumeError> + Send + 'static,
) -> Result<T, Trouble> {
    let (volume, id) = (group.around.volume.clone(), group.id);
    let outcome = unblock(move || work(&*volume, id)).await.unwrap_or_else(|panic| Err(panic.into()));
    outcome.map_err(|error| match error.downcast_ref::<StoreError>() {
        Some(error) => error.into(),
        None => Trouble { cause: error.to_string(), is_damage: false },
    })
}
