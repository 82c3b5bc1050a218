//! A member of the catalog's Raft group, and its duties while it leads.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::ForwardReason;
use openraft::{LinearizerOption, ReadPolicy, ServerState};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use warren_proto::NodeId;

use super::clerk::{Clerk, Log, Office, Standing};
use super::conversation::Member;
use super::storage::Storage;
use crate::codec::Codec;
use crate::raft::{self, Disk, Payload, Peers, Raft};
use crate::{Command, FirstUser, RENEW_EVERY, Registration, State};

/// The pause before a leader that has no quorum tries again to take office.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How long a leader waits to hear from a quorum before it leaves office. Raft's own limit is its lease of a second,
/// which two slow syncs in a row outlast, and every node has to start over with a leader that has left.
const QUORUM_PATIENCE: Duration = Duration::from_secs(5);

/// How long a leader that is stopping waits for its successor, which is enough for an ordinary election too.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);

/// How long one change of the voters may take before the others get their turn. It is tried again later.
const ROSTER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Voter {
    pub(super) member: Member,
    pub(super) raft: Raft<Storage>,
    pub(super) clerk: Arc<Clerk>,
    pub(super) caution: raft::Caution,
    peers: Peers,
    checkpoint_due: Arc<Notify>,
}

struct RaftLog {
    raft: Raft<Storage>,
    disk: Disk,
}

impl Log for RaftLog {
    fn write(&self, command: &Command) -> BoxFuture<'_, Option<()>> {
        let payload = Payload(command.encode());
        async move {
            while let Err(error) = self.raft.client_write(payload.clone()).await {
                // Raft logs nothing while its lease has lapsed, but it still leads, and a quorum's answer renews that.
                error.forward_to_leader().filter(|refusal| refusal.reason == ForwardReason::LeaseExpired)?;
                self.confirm_quorum().await?;
            }
            Some(())
        }
        .boxed()
    }

    fn confirm_quorum(&self) -> BoxFuture<'_, Option<()>> {
        let read = LinearizerOption::from(ReadPolicy::ReadIndex).with_wait_timeout(QUORUM_PATIENCE);
        async { self.raft.ensure_linearizable(read).await.ok().map(drop) }.boxed()
    }

    fn has_room(&self) -> bool {
        self.disk.has_room()
    }
}

impl Voter {
    pub(super) async fn start(
        disk: Disk,
        mut own: Registration,
        first_user: Option<FirstUser>,
        address: String,
        peers: Peers,
        checkpoint_entries: u64,
    ) -> io::Result<Arc<Self>> {
        let (id, (sender, state)) = (disk.id(), watch::channel(State::default()));
        let storage = Storage::new(sender);
        let checkpoint_due = storage.checkpoint_due.clone();
        let raft = raft::start(disk.clone(), storage, peers.clone(), checkpoint_entries).await?;
        // Hashing is slow, and of no use once the catalog has been founded.
        if let Some(user) = first_user.filter(|_| state.borrow().index().0 == 0) {
            (own.first_user, own.first_vhost) = (Some(user.hashed().into()), user.vhost);
        }
        let clerk = Arc::new(Clerk::new(Box::new(RaftLog { raft: raft.clone(), disk }), state, own));
        let seats = raft::seats(&raft).await.map_err(io::Error::other)?;
        if peers.key.is_none() && seats.iter().any(|seat| seat.id != id) {
            return Err(io::Error::other("it has other voters, so it runs only as a node of their topology"));
        }
        let member = Member { id, address, veteran: !seats.is_empty() };
        clerk.roster.send_replace(seats);
        Ok(Arc::new(Self { member, raft, clerk, caution: raft::Caution::default(), peers, checkpoint_due }))
    }

    /// Runs until Raft stops, which it does only when the disk fails, and says why.
    pub(super) async fn run(&self, votes: &watch::Sender<bool>) -> String {
        let duties = async {
            raft::bootstrap(&self.raft, self.member.id, &self.clerk.own.name, &self.member.address, &self.peers)
                .await
                .ok()?;
            self.follow_elections().await
        };
        let roster = raft::report_roster(&self.raft, &self.clerk.roster, votes);
        let caution = self.caution.run(&self.raft, self.member.id, &self.peers);
        let running = async { tokio::join!(caution, duties, roster) };
        tokio::select! {
            _ = running => {}
            () = self.checkpoint_early() => {}
        }
        match &self.raft.metrics().borrow_watched().running_state {
            Err(error) => error.to_string(),
            Ok(()) => "consensus has stopped".into(),
        }
    }

    async fn checkpoint_early(&self) {
        loop {
            self.checkpoint_due.notified().await;
            _ = self.raft.trigger().snapshot().await;
        }
    }

    async fn follow_elections(&self) -> Option<()> {
        let mut metrics = self.raft.server_metrics();
        loop {
            let seen = metrics.borrow_watched().clone();
            let leader = seen.current_leader.filter(|&leader| leader != self.member.id);
            let leader = leader.and_then(|leader| seen.membership_config.get_node(&leader));
            self.clerk.follow(leader.map(|node| node.data.clone()));
            let mut change = pin!(async {
                loop {
                    metrics.changed().await.ok()?;
                    let now = metrics.borrow_watched();
                    let knows_more =
                        now.state != ServerState::Leader && now.membership_config != seen.membership_config;
                    if (now.vote, now.state, now.current_leader) != (seen.vote, seen.state, seen.current_leader)
                        || knows_more
                    {
                        return Some(());
                    }
                }
            });
            tokio::select! {
                biased;
                running = &mut change => running?,
                _ = self.hold_office(), if seen.state == ServerState::Leader => {
                    self.clerk.follow(None);
                    if self.may_block_election() {
                        // Handing over to itself ends its heartbeats, and has it stand like any other.
                        self.raft.trigger().transfer_leader(self.member.id).await.ok()?;
                        change.await?;
                    } else {
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                }
            }
        }
    }

    /// A follower that still hears this leader votes for nobody else. Of three voters those two are a quorum, but of
    /// more they are not, and the others may need that vote.
    fn may_block_election(&self) -> bool {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let silence = metrics.last_quorum_acked.map(|acked| openraft::Instant::elapsed(&*acked));
        metrics.membership_config.voter_ids().count() > 3 && silence.is_none_or(|silence| silence >= QUORUM_PATIENCE)
    }

    /// Leads until the quorum is lost. Leases then start afresh, since nobody could renew one meanwhile.
    async fn hold_office(&self) -> Option<()> {
        let office = self.clerk.take_office().await?;
        if self.peers.key.is_some() {
            tracing::info!("leading the catalog");
        }
        tokio::select! {
            lost = self.clerk.keep_leases(&office) => lost,
            lost = self.keep_roster(&office) => lost,
        }
    }

    /// Makes voters of the nodes that have the catalog role, and of no others.
    async fn keep_roster(&self, office: &Office) -> Option<()> {
        let mut members = office.members.subscribe();
        loop {
            members.mark_unchanged();
            for (name, member) in self.roster_changes(office) {
                let change = async {
                    match &member {
                        Some(member) => raft::admit(&self.raft, member.id, &name, &member.address).await,
                        None => raft::dismiss(&self.raft, &name).await,
                    }
                };
                if let Ok(Err(error)) = timeout(ROSTER_TIMEOUT, change).await {
                    tracing::debug!("cannot change the seat of {name:?} yet: {error}");
                }
            }
            _ = timeout(RENEW_EVERY, members.changed()).await;
        }
    }

    /// The nodes that should have a seat, and at most one that should lose its own.
    fn roster_changes(&self, office: &Office) -> Vec<(String, Option<Member>)> {
        let removed = self.clerk.state.borrow().head().removed.clone();
        let (claims, roster) = (office.members.borrow().clone(), self.clerk.roster.borrow().clone());
        let is_removed = |name: &str| removed.contains(&NodeId::of(name));
        let unwanted = (roster.into_iter().map(|seat| seat.name)).find(|name| {
            (is_removed(name) || claims.get(name) == Some(&None)) && self.clerk.can_spare(NodeId::of(name))
        });
        let wanted =
            claims.into_iter().filter(|(name, member)| member.is_some() && self.is_live(name) && !is_removed(name));
        wanted.chain(unwanted.map(|name| (name, None))).collect()
    }

    fn is_live(&self, name: &str) -> bool {
        self.clerk.state.borrow().node_named(name).is_some_and(|node| node.live)
    }

    /// If this voter leads, lets the running voter with the longest log take over.
    pub(super) async fn hand_over(&self) {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let seats = self.clerk.roster.borrow().clone();
        let others = seats.iter().filter(|seat| seat.votes && seat.id != self.member.id && self.is_live(&seat.name));
        let Some(heir) =
            metrics.replication.and_then(|matched| others.max_by_key(|seat| matched.get(&seat.id).copied()))
        else {
            return;
        };
        if self.raft.trigger().transfer_leader(heir.id).await.is_err() {
            return;
        }
        let mut standing = self.clerk.standing.subscribe();
        tokio::select! {
            Ok(standing) = standing.wait_for(|it| matches!(it, Standing::Following(_))) => {
                if let Standing::Following(name) = &*standing {
                    tracing::info!("handed the catalog over to {name:?}");
                }
            }
            // The whole cluster may be stopping.
            _ = timeout(HAND_OVER_TIMEOUT, raft::until_gone(&self.peers, heir)) => {}
        }
    }
}
