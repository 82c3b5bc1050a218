//! A member of the catalog's Raft group, and its duties while it leads.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::async_runtime::WatchReceiver;
use openraft::{ReadPolicy, ServerState};
use tokio::sync::watch;

use super::clerk::{Clerk, Log, Office};
use super::storage::Storage;
use crate::codec::Codec;
use crate::raft::{self, Disk, Payload, Peers, Raft};
use crate::{Command, RENEW_EVERY, Registration, State};

/// The pause before a leader that has no quorum tries again to take office.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Voter {
    pub(super) id: u64,
    pub(super) raft: Raft<Storage>,
    pub(super) clerk: Arc<Clerk>,
    peers: Peers,
}

struct RaftLog {
    raft: Raft<Storage>,
    disk: Disk,
}

impl Log for RaftLog {
    fn write(&self, command: &Command) -> BoxFuture<'_, Option<()>> {
        self.raft.client_write(Payload(command.encode())).into_future().map(|written| written.ok().map(drop)).boxed()
    }

    fn confirm_quorum(&self) -> BoxFuture<'_, Option<()>> {
        async { self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok().map(drop) }.boxed()
    }

    fn has_room(&self) -> bool {
        self.disk.has_room()
    }
}

impl Voter {
    pub(super) async fn start(disk: Disk, own: Registration, peers: Peers) -> io::Result<Arc<Self>> {
        let (id, (sender, state)) = (disk.id(), watch::channel(State::default()));
        let raft = raft::start(disk.clone(), Storage::new(sender), peers.clone()).await?;
        let clerk = Arc::new(Clerk::new(Box::new(RaftLog { raft: raft.clone(), disk }), state, own));
        Ok(Arc::new(Self { id, raft, clerk, peers }))
    }

    /// Runs until Raft stops, which it does only when the disk fails, and says why.
    pub(super) async fn run(&self, votes: &watch::Sender<bool>) -> String {
        let duties = async {
            raft::bootstrap(&self.raft, self.id, &self.clerk.own.name, &self.peers).await.ok()?;
            self.follow_elections().await
        };
        tokio::join!(duties, raft::report_voting(&self.raft, votes));
        match &self.raft.metrics().borrow_watched().running_state {
            Err(error) => error.to_string(),
            Ok(()) => "consensus has stopped".into(),
        }
    }

    async fn follow_elections(&self) -> Option<()> {
        let mut metrics = self.raft.server_metrics();
        loop {
            let seen = metrics.borrow_watched().clone();
            let leader = seen.current_leader.filter(|&leader| leader != self.id);
            let leader = leader.and_then(|leader| seen.membership_config.get_node(&leader));
            self.clerk.follow(leader.map(|node| node.addr.clone()));
            let change = async {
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
            };
            tokio::select! {
                biased;
                running = change => running?,
                _ = self.hold_office(), if seen.state == ServerState::Leader => {
                    self.clerk.follow(None);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Leads until the quorum is lost. Leases then start afresh, since nobody could renew one meanwhile.
    async fn hold_office(&self) -> Option<()> {
        let office = self.clerk.take_office().await?;
        if !self.peers.is_empty() {
            tracing::info!("leading the catalog");
        }
        tokio::select! {
            lost = self.clerk.keep_leases(&office) => lost,
            lost = self.keep_roster(&office) => lost,
        }
    }

    async fn keep_roster(&self, office: &Office) -> Option<()> {
        let mut members = office.members.subscribe();
        loop {
            let wanted = members.borrow_and_update().clone();
            for (name, id) in wanted.into_iter().filter(|(name, _)| self.peers.0.contains_key(name)) {
                if let Err(error) = raft::admit(&self.raft, id, &name).await {
                    tracing::debug!("cannot take in {name:?} as a voter yet: {error}");
                    members.mark_changed();
                    tokio::time::sleep(RENEW_EVERY).await;
                }
            }
            members.changed().await.ok()?;
        }
    }
}
