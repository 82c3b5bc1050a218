//! What a voter does for the nodes. It must never know how its log is agreed on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::{Command, Leases, RENEW_EVERY, Registration, State};

/// The catalog's log, as one voter sees it.
pub trait Log: Send + Sync {
    /// Returns once the command has been applied here. `None` if this voter does not lead; it may still take effect.
    fn write(&self, command: &Command) -> BoxFuture<'_, Option<()>>;

    /// Returns once a quorum has said that this voter leads, and all that was committed until then is applied here.
    fn confirm_quorum(&self) -> BoxFuture<'_, Option<()>>;

    /// False while the voter's disk is too full for new definitions.
    fn has_room(&self) -> bool;
}

/// Serves nodes, and keeps their leases while its voter leads.
pub struct Clerk {
    pub(super) log: Box<dyn Log>,
    pub(super) state: watch::Receiver<State>,
    pub(super) standing: watch::Sender<Standing>,
    pub(super) own: Registration,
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
pub struct Office {
    pub(super) leases: watch::Sender<Leases>,
    /// The Raft id with which each node has last said hello.
    pub(super) members: watch::Sender<BTreeMap<String, u64>>,
}

impl Clerk {
    /// The clerk of node `own`, whose `log` is applied to `state`.
    pub fn new(log: Box<dyn Log>, state: watch::Receiver<State>, own: Registration) -> Self {
        Self { log, state, standing: watch::Sender::default(), own, origin: Instant::now() }
    }

    /// Sends nodes to the voter with this name, or lets them wait until there is a leader.
    pub fn follow(&self, leader: Option<String>) {
        self.standing.send_replace(leader.map_or(Standing::Leaderless, Standing::Following));
    }

    /// Starts to serve nodes, once the voter has been elected.
    pub async fn take_office(&self) -> Option<Arc<Office>> {
        // Once this is applied, so is all that earlier leaders committed.
        self.log.write(&Command::Register(Registration { leading: true, ..self.own.clone() })).await?;
        let leases = watch::Sender::new(Leases::new(self.own.session, &self.state.borrow(), self.now()));
        let office = Arc::new(Office { leases, members: watch::Sender::default() });
        self.standing.send_replace(Standing::Leading(office.clone()));
        Some(office)
    }

    /// Ends the sessions whose leases run out, and moves the horizon, until the quorum is lost.
    pub async fn keep_leases(&self, office: &Office) -> Option<()> {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            self.log.confirm_quorum().await?;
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

    /// For commands that may start or end a session.
    pub(super) async fn write_and_reconcile(&self, office: &Office, command: &Command) -> Option<()> {
        self.log.write(command).await?;
        office.leases.send_modify(|leases| leases.reconcile(&self.state.borrow(), self.now()));
        Some(())
    }

    pub(super) fn now(&self) -> Duration {
        self.origin.elapsed()
    }
}
