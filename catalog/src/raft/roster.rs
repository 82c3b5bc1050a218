//! Starting a group, and changing who is in it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::MembershipOf;
use openraft::{ChangeMembers, NodeInfo};
use tokio::sync::watch;

use super::disk::Failure;
use super::{Machine, Peers, Raft, Types, pb};

/// The pause before asking again for a voter that is not up yet.
pub(super) const ASK_EVERY: Duration = Duration::from_millis(100);

/// A member of the group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) address: String,
    /// False while it catches up.
    pub(crate) votes: bool,
}

pub(super) fn seats_in(membership: &MembershipOf<Types>) -> impl Iterator<Item = Seat> {
    membership.nodes().map(|(&id, node)| Seat {
        id,
        name: node.data.clone(),
        address: node.raft_addr.clone(),
        votes: membership.voter_ids().any(|voter| voter == id),
    })
}

/// The members as this one knows them. There are none until it has been part of a group.
pub(crate) async fn seats<M: Machine>(raft: &Raft<M>) -> Result<Vec<Seat>, Failure> {
    Ok(raft.with_raft_state(|state| seats_in(state.membership_state.effective().membership()).collect()).await?)
}

/// Starts a group if this member and every peer say that there is none. Otherwise the leader will take this one in.
pub(crate) async fn bootstrap<M: Machine>(
    raft: &Raft<M>,
    id: u64,
    name: &str,
    address: &str,
    peers: &Peers,
) -> Result<(), Failure> {
    'asking: while !raft.is_initialized().await? {
        let mut members = BTreeMap::from([(id, NodeInfo::new(address, name))]);
        for (name, address) in &peers.addresses {
            let mut peer = peers.dial(name, address).ok_or("there is no key")?;
            match peer.identify(pb::Nothing {}).await.map(tonic::Response::into_inner) {
                Ok(peer) if peer.initialized => return Ok(()),
                Ok(peer) => _ = members.insert(peer.id, NodeInfo::new(address, name)),
                Err(error) => {
                    tracing::debug!("waiting for voter {name:?} to start a cluster: {error}");
                    tokio::time::sleep(ASK_EVERY).await;
                    continue 'asking;
                }
            }
        }
        // Peers that get here too name the same members. It is refused only if one of them came first.
        if let Err(error) = raft.initialize(members).await {
            tracing::debug!("did not start the cluster: {error}");
        }
    }
    Ok(())
}

/// Returns when a member cannot be reached.
pub(crate) async fn until_gone(peers: &Peers, seat: &Seat) {
    let Some(mut peer) = peers.dial(&seat.name, &seat.address) else { return };
    while peer.identify(pb::Nothing {}).await.is_ok() {
        tokio::time::sleep(ASK_EVERY).await;
    }
}

/// On the leader: makes member `id` the voter for node `name`, in place of any earlier one, once it has caught up.
pub(crate) async fn admit<M: Machine>(raft: &Raft<M>, id: u64, name: &str, address: &str) -> Result<(), Failure> {
    let (current, node) =
        (raft.server_metrics().borrow_watched().membership_config.clone(), NodeInfo::new(address, name));
    if current.get_node(&id).is_some_and(|known| *known != node) {
        raft.change_membership(ChangeMembers::SetNodes([(id, node.clone())].into()), false).await?;
    }
    if !current.voter_ids().any(|voter| voter == id) {
        tracing::info!("taking in {name:?} as a voter");
        raft.add_learner(id, node, true).await?;
    }
    seat_only(raft, name, Some(id)).await
}

/// On the leader: takes node `name` out of the group.
pub(crate) async fn dismiss<M: Machine>(raft: &Raft<M>, name: &str) -> Result<(), Failure> {
    tracing::info!("{name:?} ceases to be a voter");
    seat_only(raft, name, None).await
}

/// Leaves node `name` with no member but this voter. That also ends a change that an earlier leader began.
async fn seat_only<M: Machine>(raft: &Raft<M>, name: &str, voter: Option<u64>) -> Result<(), Failure> {
    let current = raft.server_metrics().borrow_watched().membership_config.clone();
    let (stale, kept): (Vec<_>, Vec<_>) =
        seats_in(current.membership()).partition(|it| it.name == name && Some(it.id) != voter);
    let newest = current.get_joint_config().last().cloned().unwrap_or_default();
    let voters: BTreeSet<_> = kept.iter().map(|seat| seat.id).filter(|id| newest.contains(id)).chain(voter).collect();
    if *current.get_joint_config() != [voters.clone()] {
        raft.change_membership(ChangeMembers::ReplaceAllVoters(voters), false).await?;
    } else if !stale.is_empty() {
        raft.change_membership(ChangeMembers::RemoveNodes(stale.iter().map(|seat| seat.id).collect()), false).await?;
    }
    Ok(())
}

/// For as long as Raft runs, keeps `roster` to everyone who is or may still be a member, and `votes` saying whether
/// this one is a voter of a settled membership.
pub(crate) async fn report_roster<M: Machine>(
    raft: &Raft<M>,
    roster: &watch::Sender<Vec<Seat>>,
    votes: &watch::Sender<bool>,
) {
    let mut metrics = raft.server_metrics();
    loop {
        let seen = metrics.borrow_watched().clone();
        let configs = seen.committed_membership_config.get_joint_config();
        votes.send_replace(matches!(&**configs, [voters] if voters.contains(&seen.id)));
        let both = [&seen.committed_membership_config, &seen.membership_config];
        let seats: BTreeMap<_, _> =
            both.iter().flat_map(|it| seats_in(it.membership())).map(|it| (it.id, it)).collect();
        let seats: Vec<_> = seats.into_values().collect();
        roster.send_if_modified(|known| std::mem::replace(known, seats.clone()) != seats);
        if metrics.changed().await.is_err() {
            return;
        }
    }
}
