//! A running replica's chores: founding the group, purging, and standing for election.

mod leading;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{InitializeError, RaftError};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use warren_catalog::Partition;
use warren_proto::NodeId;

use self::leading::Tenure;
use super::group::{Group, Member, Phase};
use super::life::Ending;
use super::log::Trouble;
use super::snapshot::tidy;
use super::types::{LEASE, Membership, ReplicaId};
use super::wire::Status;

/// How often the chores are done, and how often while the group is waiting for one of them.
const TICK: Duration = Duration::from_millis(200);
const HURRIED_TICK: Duration = Duration::from_millis(20);

/// The log is kept for a replica that lags up to this size, or twice that of a snapshot. Then it gets a snapshot.
const KEPT_LOG_BYTES: u64 = 1024 * 1024 * 1024;

/// Once a lost leader's lease is over, its followers stand this long after one another, so that they split no vote.
const STAGGER: Duration = Duration::from_millis(150);

pub(super) struct Steward<'a> {
    group: &'a Group,
    member: &'a Member,
    stands: bool,
    tenure: Option<Tenure>,
    /// At most one change of membership, and one request to the catalog.
    changing: JoinSet<()>,
    reporting: JoinSet<()>,
}

/// What a tick starts from.
struct Scene {
    now: Instant,
    plan: Arc<Partition>,
    membership: Membership,
    statuses: BTreeMap<NodeId, Status>,
}

impl<'a> Steward<'a> {
    pub fn new(group: &'a Group, member: &'a Member) -> Self {
        Self { group, member, stands: false, tenure: None, changing: JoinSet::new(), reporting: JoinSet::new() }
    }

    pub async fn run(mut self) -> Ending {
        loop {
            match self.tick().await {
                Ok(hurried) => {
                    _ = timeout(if hurried { HURRIED_TICK } else { TICK }, self.group.nudge.notified()).await
                }
                Err(ending) => return ending,
            }
        }
    }

    /// Says whether the next should come soon. Raft refuses a command only when it has stopped, which the next sees.
    async fn tick(&mut self) -> Result<bool, Ending> {
        let (group, member) = (self.group, self.member);
        self.check_for_end()?;
        let membership = member.raft.server_metrics().borrow_watched().membership_config.membership().clone();
        let scene = Scene { now: Instant::now(), plan: group.plan(), membership, statuses: group.calls.statuses() };
        group.calls.expire(scene.now);
        let (last, leading) = {
            let mut state = member.log.lock();
            state.others = scene.membership.nodes().map(|(id, _)| *id).filter(|id| *id != member.id).collect();
            (state.last(), state.leading())
        };
        // A founder that the catalog gave up on must not bring its group to life beside its successor's.
        let is_disowned = scene.plan.founder.is_some() && !scene.plan.replicas.contains(&group.around.node);
        let stands = group.phase.get() == Phase::Running && !is_disowned && group.may_support(member, last.into());
        if std::mem::replace(&mut self.stands, stands) != stands {
            member.raft.runtime_config().elect(stands);
        }
        self.purge().await;
        tidy(group).await;

        if let Some(term) = leading {
            member.vouched.set(true);
            return Ok(self.lead(term, last.index, &scene).await);
        }
        self.tenure = None;
        // Should it be elected before the next tick, it knows nothing of the others.
        group.behind.replace(scene.plan.replicas.clone());
        let founds = last.index == 0 && scene.plan.founder == Some(group.around.node);
        if founds || group.is_cautious(member) {
            self.others(scene.plan.hosts()).for_each(|node| group.calls.enquire(node));
        }
        if founds {
            self.found(&scene).await?;
        }
        Ok(self.replace_lost_leader(&scene).await || scene.plan.founder.is_some() || group.is_cautious(member))
    }

    fn check_for_end(&self) -> Result<(), Ending> {
        if self.group.phase.get() == Phase::Closing || !self.group.is_hosted() {
            return Err(Ending::Dismissed);
        }
        if let Some(trouble) = self.member.log.lock().trouble() {
            return Err(Ending::Failed(trouble.clone()));
        }
        if let Err(fatal) = &self.member.raft.metrics().borrow_watched().running_state {
            return Err(Ending::Failed(Trouble { cause: fatal.to_string(), is_damage: false }));
        }
        self.group.replacement.take().map_or(Ok(()), |replacement| Err(Ending::Replaced(replacement)))
    }

    fn others(&self, nodes: impl Iterator<Item = NodeId>) -> impl Iterator<Item = NodeId> {
        nodes.filter(|node| *node != self.group.around.node && self.group.around.outbox.is_up(*node))
    }

    /// Raft purges only up to its last snapshot, so each tick purges what the one before asked for.
    async fn purge(&self) {
        let through = {
            let mut state = self.member.log.lock();
            let everywhere = if state.others.is_empty() { u64::MAX } else { state.everywhere };
            let Ok(store) = state.store() else { return };
            let (ledger, overdue) = (store.ledger(), store.overdue_purge(KEPT_LOG_BYTES));
            let (purged, applied) = (ledger.purged.index, ledger.applied.index);
            state.abandoned = state.abandoned.max(overdue.min(applied));
            Some(state.abandoned.max(everywhere.min(applied))).filter(|through| *through > purged)
        };
        if let Some(through) = through {
            let trigger = self.member.raft.trigger();
            let _ = (trigger.purge_log(through - 1).await, trigger.snapshot().await);
        }
    }

    /// Starts the group, if every replica says that there is none.
    async fn found(&self, Scene { plan, statuses, .. }: &Scene) -> Result<(), Ending> {
        let blank = |&node: &NodeId| {
            let status = if node == self.group.around.node { self.group.status() } else { *statuses.get(&node)? };
            Some((status.id.filter(|_| status.last.index == 0)?, node))
        };
        let Some(members) = plan.replicas.iter().map(blank).collect::<Option<BTreeMap<_, _>>>() else { return Ok(()) };
        match self.member.raft.initialize(members).await {
            Err(RaftError::APIError(InitializeError::NotAllowed(it))) if it.last_log_id.is_none() => {
                Err(Ending::Tainted)
            }
            _ => Ok(()),
        }
    }

    /// Stands as soon as the lease allows if the link to the leader has broken, and says whether it has.
    async fn replace_lost_leader(&self, Scene { plan, membership, .. }: &Scene) -> bool {
        let Some(leader) = self.member.log.lock().vote.filter(|vote| vote.committed) else { return false };
        let is_up = |id: &ReplicaId| membership.get_node(id).is_none_or(|node| self.group.around.outbox.is_up(*node));
        if !self.stands || is_up(&leader.leader_id.voted_for) {
            return false;
        }
        let mut line: Vec<_> = membership.voter_ids().filter(is_up).collect();
        line.sort_by_key(|id| membership.get_node(id) != Some(&plan.node));
        let place = line.iter().position(|id| *id == self.member.id);
        let heard = self.member.raft.server_metrics().borrow_watched().last_leader_contact;
        let Some((place, heard)) = place.zip(heard) else { return false };
        let (silence, turn) = (openraft::Instant::elapsed(&*heard), LEASE + STAGGER * place as u32);
        // If it has not won by the end of the next lease, Raft's own timer takes over.
        if (turn..turn + LEASE).contains(&silence) {
            let _ = self.member.raft.trigger().elect(true).await;
        }
        silence < turn + LEASE
    }
}
