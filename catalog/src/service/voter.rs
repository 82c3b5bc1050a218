//! A member of the catalog's Raft group, and its duties while it leads.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::{ReadPolicy, ServerState};
use tokio::sync::watch;

use super::storage::Storage;
use crate::codec::Codec;
use crate::raft::{self, Disk, Payload, Peers, Raft};
use crate::{Command, Leases, RENEW_EVERY, Registration, State};

/// The pause before a leader that has no quorum tries again to take office.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Voter {
    pub(super) id: u64,
    pub(super) disk: Disk,
    pub(super) raft: Raft<Storage>,
    pub(super) state: watch::Receiver<State>,
    pub(super) standing: watch::Sender<Standing>,
    own: Registration,
    peers: Peers,
    origin: Instant,
}

#[derive(Clone, Default)]
pub(super) enum Standing {
    #[default]
    Leaderless,
    /// The voter with this name leads.
    Following(String),
    Leading(Arc<Office>),
}

/// What a leader keeps for one term.
pub(super) struct Office {
    pub(super) leases: watch::Sender<Leases>,
    /// The Raft id with which each node has last said hello.
    pub(super) members: watch::Sender<BTreeMap<String, u64>>,
}

impl Voter {
    pub(super) async fn start(disk: Disk, own: Registration, peers: Peers) -> io::Result<Arc<Self>> {
        let (id, (sender, state)) = (disk.id(), watch::channel(State::default()));
        let raft = raft::start(disk.clone(), Storage::new(sender), peers.clone()).await?;
        Ok(Arc::new(Self {
            id,
            disk,
            raft,
            state,
            standing: watch::Sender::default(),
            own,
            peers,
            origin: Instant::now(),
        }))
    }

    /// Runs until Raft stops, which it does only when the disk fails, and says why.
    pub(super) async fn run(&self, votes: &watch::Sender<bool>) -> String {
        let duties = async {
            raft::bootstrap(&self.raft, self.id, &self.own.name, &self.peers).await.ok()?;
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
            self.standing
                .send_replace(leader.map_or(Standing::Leaderless, |node| Standing::Following(node.addr.clone())));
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
                    self.standing.send_replace(Standing::Leaderless);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Leads until the quorum is lost. Leases then start afresh, since nobody could renew one meanwhile.
    async fn hold_office(&self) -> Option<()> {
        // Once this is applied, so is all that earlier leaders committed.
        self.write(&Command::Register(Registration { leading: true, ..self.own.clone() })).await?;
        let leases = watch::Sender::new(Leases::new(self.own.session, &self.state.borrow(), self.now()));
        let office = Arc::new(Office { leases, members: watch::Sender::default() });
        self.standing.send_replace(Standing::Leading(office.clone()));
        if !self.peers.is_empty() {
            tracing::info!("leading the catalog");
        }
        tokio::select! {
            lost = self.keep_leases(&office) => lost,
            lost = self.keep_roster(&office) => lost,
        }
    }

    async fn keep_leases(&self, office: &Office) -> Option<()> {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            self.confirm_quorum().await?;
            let mut due = Vec::new();
            office.leases.send_modify(|leases| due = leases.due(&self.state.borrow(), self.now()));
            for command in due {
                if let Command::Expire(session) = command
                    && let Some(node) = self.state.borrow().node_of(session)
                {
                    tracing::warn!("node {:?} has let its lease run out", node.name);
                }
                self.write_and_reconcile(office, &command).await?;
            }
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

    /// Returns once the command has been applied here. `None` if this voter does not lead; it may still take effect.
    pub(super) async fn write(&self, command: &Command) -> Option<()> {
        self.raft.client_write(Payload(command.encode())).await.ok().map(drop)
    }

    /// For commands that may start or end a session.
    pub(super) async fn write_and_reconcile(&self, office: &Office, command: &Command) -> Option<()> {
        self.write(command).await?;
        office.leases.send_modify(|leases| leases.reconcile(&self.state.borrow(), self.now()));
        Some(())
    }

    pub(super) async fn confirm_quorum(&self) -> Option<()> {
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok().map(drop)
    }

    pub(super) fn now(&self) -> Duration {
        self.origin.elapsed()
    }
}
