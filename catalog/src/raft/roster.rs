//! Starting a group, and taking in a voter whose data directory is new.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers};
use tokio::sync::watch;

use super::disk::Failure;
use super::pb::member_client::MemberClient;
use super::{Machine, Peers, Raft, pb};

/// The pause before asking again for a voter that is not up yet.
const ASK_EVERY: Duration = Duration::from_millis(100);

/// Starts a group if this member and every peer say that there is none. Otherwise the leader will take this one in.
pub(crate) async fn bootstrap<M: Machine>(raft: &Raft<M>, id: u64, name: &str, peers: &Peers) -> Result<(), Failure> {
    'asking: while !raft.is_initialized().await? {
        let mut members = BTreeMap::from([(id, BasicNode::new(name))]);
        for (name, dialer) in &peers.0 {
            match MemberClient::new(dialer.channel()).identify(pb::Nothing {}).await.map(tonic::Response::into_inner) {
                Ok(peer) if peer.initialized => return Ok(()),
                Ok(peer) => _ = members.insert(peer.id, BasicNode::new(name)),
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

/// On the leader: makes member `id` the voter for node `name`, in place of any earlier one, once it has caught up.
pub(crate) async fn admit<M: Machine>(raft: &Raft<M>, id: u64, name: &str) -> Result<(), Failure> {
    let current = raft.server_metrics().borrow_watched().membership_config.clone();
    let is_replaced = |other: &u64| *other != id && current.get_node(other).is_some_and(|node| node.addr == name);
    let voters: BTreeSet<u64> = current.voter_ids().filter(|other| !is_replaced(other)).chain([id]).collect();
    if *current.get_joint_config() == [voters.clone()] {
        return Ok(());
    }
    tracing::info!("taking in {name:?} as a voter");
    raft.add_learner(id, BasicNode::new(name), true).await?;
    raft.change_membership(ChangeMembers::ReplaceAllVoters(voters), false).await?;
    Ok(())
}

/// Keeps `votes` saying whether this member is a voter of a settled membership, for as long as Raft runs.
pub(crate) async fn report_voting<M: Machine>(raft: &Raft<M>, votes: &watch::Sender<bool>) {
    let mut metrics = raft.server_metrics();
    loop {
        let seen = metrics.borrow_watched().clone();
        let configs = seen.committed_membership_config.get_joint_config();
        votes.send_replace(matches!(&**configs, [voters] if voters.contains(&seen.id)));
        if metrics.changed().await.is_err() {
            return;
        }
    }
}
