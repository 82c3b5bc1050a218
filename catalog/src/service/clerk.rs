//! What a voter does for the nodes. It must never know how its log is agreed on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::Instant;
use warren_proto::{NodeId, SessionId};

use super::conversation::{Member, VERSION};
use crate::raft::Seat;
use crate::{Command, Leases, RENEW_EVERY, Registration, Report, State, Voter};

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
    /// The members of the group, if its log says who they are.
    pub(super) roster: watch::Sender<Vec<Seat>>,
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
    /// What each node claimed when it last said hello.
    pub(super) members: watch::Sender<BTreeMap<String, Option<Member>>>,
    /// The sessions that are in conversation.
    pub(super) present: watch::Sender<BTreeMap<SessionId, Presence>>,
}

/// A session's last renewal.
#[derive(Default)]
pub(super) struct Presence {
    pub(super) renewed_at: Duration,
    pub(super) reports: Vec<Report>,
}

impl Clerk {
    /// The clerk of node `own`, whose `log` is applied to `state`.
    pub fn new(log: Box<dyn Log>, state: watch::Receiver<State>, own: Registration) -> Self {
        Self {
            log,
            state,
            standing: watch::Sender::default(),
            roster: watch::Sender::default(),
            own,
            origin: Instant::now(),
        }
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
        let office = Arc::new(Office { leases, members: watch::Sender::default(), present: watch::Sender::default() });
        self.standing.send_replace(Standing::Leading(office.clone()));
        Some(office)
    }

    /// Ends the sessions whose leases run out, moves the horizon and sees chores through, until the quorum is lost.
    pub async fn keep_leases(&self, office: &Office) -> Option<()> {
        tokio::select! {
            biased;
            lost = self.check_leases(office) => lost,
            lost = self.hurry_horizon(office) => lost,
            lost = self.do_chores() => lost,
        }
    }

    async fn do_chores(&self) -> Option<()> {
        let mut state = self.state.clone();
        loop {
            state.wait_for(State::has_chores).await.ok().map(drop)?;
            self.log.write(&Command::Proceed).await?;
        }
    }

    async fn hurry_horizon(&self, office: &Office) -> Option<()> {
        let mut leases = office.leases.subscribe();
        loop {
            let horizon = leases.borrow_and_update().urgent_horizon(&self.state.borrow());
            match horizon {
                Some(horizon) => self.log.write(&Command::Horizon(horizon)).await?,
                None => leases.changed().await.ok()?,
            }
        }
    }

    async fn check_leases(&self, office: &Office) -> Option<()> {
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
        self.reconcile(office);
        Some(())
    }

    pub(super) fn reconcile(&self, office: &Office) {
        office.leases.send_modify(|leases| leases.reconcile(&self.state.borrow(), self.now()));
    }

    pub(super) fn voters(&self) -> Vec<Voter> {
        let voter = |seat: &Seat| Voter { name: seat.name.clone(), address: seat.address.clone() };
        self.roster.borrow().iter().filter(|seat| seat.votes).map(voter).collect()
    }

    /// Whether the catalog would still have a quorum if this node ceased to vote.
    pub(super) fn can_spare(&self, node: NodeId) -> bool {
        let (own, others): (Vec<_>, Vec<_>) =
            self.voters().iter().map(|it| NodeId::of(&it.name)).partition(|&id| id == node);
        own.is_empty() || self.state.borrow().are_mostly_live(others)
    }

    /// Says what differs, if a caller is of another version or another cluster.
    pub(super) fn check_caller(&self, version: u32, cluster: Option<&str>) -> Result<(), String> {
        if version != VERSION {
            return Err(format!("the catalog speaks protocol version {VERSION}, and this program {version}"));
        }
        let state = self.state.borrow();
        let known = state.head().name.as_deref();
        if known != cluster {
            let [known, given] =
                [known, cluster].map(|name| name.map_or("no name".into(), |name| format!("the name {name:?}")));
            return Err(format!("the running cluster has {known}, and this topology gives it {given}"));
        }
        Ok(())
    }

    pub(super) fn now(&self) -> Duration {
        self.origin.elapsed()
    }
}
