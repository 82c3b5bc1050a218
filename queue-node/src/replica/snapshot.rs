//! Receiving a copy of the leader's store. It takes the replica's place only once it is whole and checked.

use std::time::Duration;

use tokio::sync::{OwnedMutexGuard, oneshot};
use tokio::time::Instant;
use warren_runtime::unblock;
use warren_store::{IncomingSnapshot, StoreError};

use super::group::{Group, Member};
use super::log::State;
use super::types::Vote;
use super::wire::{Facts, Install, Part, Point, Verdict};
use crate::VolumeError;

/// A snapshot that has had no part for this long is deleted.
const STALL_LIMIT: Duration = Duration::from_secs(30);

/// A snapshot that is arriving.
pub(super) struct Staging {
    sending: u64,
    /// `None` once it has failed or proved needless.
    incoming: Option<IncomingSnapshot>,
    touched: Instant,
}

/// A snapshot that can be opened as this replica.
pub(super) struct Replacement {
    install: Install,
    /// Keeps other snapshots out of its folder.
    _staging: OwnedMutexGuard<Option<Staging>>,
    pub swapped: oneshot::Sender<()>,
}

impl Replacement {
    /// Whether taking it would forget no vote, and no entry that the leader may have counted on.
    pub fn is_safe(&self, state: &State) -> bool {
        state.vote == Some(self.install.vote.into()) && !state.holds(self.install.last.into())
    }
}

pub(super) async fn receive(group: &Group, Part { sending, name, offset, bytes }: Part) -> Option<Verdict> {
    let mut staging = group.staging.lock().await;
    let written = if name.is_empty() {
        *staging = Some(Staging { sending, incoming: None, touched: Instant::now() });
        let (volume, id) = (group.around.volume.clone(), group.id);
        unblock(move || Ok::<_, VolumeError>(IncomingSnapshot::new(volume.stage(id)?)?))
    } else {
        let mut incoming = take(&mut staging, sending)?;
        unblock(move || Ok(incoming.write(&name, offset, &bytes).map(|()| incoming)?))
    };
    match written.await.ok()? {
        Ok(incoming) => *staging = Some(Staging { sending, incoming: Some(incoming), touched: Instant::now() }),
        Err(error) => return give_up(group, &error).await,
    }
    Some(Verdict::Done(Point::default()))
}

pub(super) async fn install(group: &Group, member: &Member, install: Install) -> Option<Verdict> {
    let mut staging = group.staging.clone().lock_owned().await;
    let incoming = take(&mut staging, install.sending)?;
    let (vote, is_needless, commit) = {
        let state = member.log.lock();
        (state.vote?, state.holds(install.last.into()), state.last_commit)
    };
    // Heartbeats bring the leader's vote long before its snapshot ends.
    if vote != Vote::from(install.vote) {
        return (vote > install.vote.into()).then(|| Verdict::HigherVote(vote.into()));
    }
    if is_needless {
        return member.log.safe(commit).await.ok().map(|()| Verdict::Done(install.last));
    }
    let facts = Facts { id: member.id, vote: Some(install.vote) }.to_bytes();
    match unblock(move || incoming.finish(facts)).await.ok()? {
        Ok(ledger) if ledger.last() == install.last.into() => {}
        Ok(_) => return Some(Verdict::Unsound("it does not end where it was said to".to_owned())),
        Err(StoreError::Damaged(damage)) => return Some(Verdict::Unsound(damage.to_string())),
        Err(error) => return give_up(group, &error).await,
    }
    group.member().filter(|current| std::ptr::eq(&**current, member))?;
    let (swapped, outcome) = oneshot::channel();
    group.replacement.set(Some(Replacement { install, _staging: staging, swapped }));
    group.nudge.notify_one();
    outcome.await.ok().map(|()| Verdict::Done(install.last))
}

/// Deletes a snapshot that will never be finished.
pub(super) async fn tidy(group: &Group) {
    let Ok(mut staging) = group.staging.try_lock() else { return };
    if staging.take_if(|it| it.incoming.is_none() || it.touched.elapsed() > STALL_LIMIT).is_some() {
        unstage(group).await;
    }
}

/// The caller holds the lock.
pub(super) async fn unstage(group: &Group) {
    let (volume, id) = (group.around.volume.clone(), group.id);
    if let Ok(Err(error)) = unblock(move || volume.unstage(id)).await {
        tracing::warn!("cannot delete a copy of partition {id} that is not needed: {error}");
    }
}

fn take(staging: &mut Option<Staging>, sending: u64) -> Option<IncomingSnapshot> {
    staging.as_mut().filter(|staging| staging.sending == sending)?.incoming.take()
}

/// The pause keeps a leader from filling a disk that is too small over and over.
async fn give_up(group: &Group, error: &dyn std::fmt::Display) -> Option<Verdict> {
    tracing::warn!("cannot receive a copy of partition {}, which will be sent again: {error}", group.id);
    unstage(group).await;
    tokio::time::sleep(super::life::RETRY_PAUSE).await;
    None
}
