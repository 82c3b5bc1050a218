//! A running replica's chores: founding the group, purging, standing for election, and a leader's care of its members.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{InitializeError, RaftError};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use warren_catalog::{Partition, Request};
use warren_proto::NodeId;
use warren_store::{Claim, Commit};

use super::group::{Group, Member, Phase, Succession};
use super::life::Ending;
use super::log::Trouble;
use super::roster::{Roster, Step};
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

/// A leader that no majority has answered for this long ends its term, since its followers may still be hearing it.
/// Ones that do not hear it elect another sooner, so this can be long enough for a machine that is merely overloaded.
const LONELINESS_LIMIT: Duration = Duration::from_secs(3);

/// A leader whose disk has synced nothing for this long hands over, if another replica has kept up.
const DISK_PATIENCE: Duration = Duration::from_secs(2);

/// A follower has caught up if it holds what the leader had between one and two of these ago.
const LAG_SAMPLE: Duration = Duration::from_millis(250);

/// The preferred replica leads again after it has kept up for this long, by when its other links are up too.
const PROBATION: Duration = Duration::from_secs(2);

pub(super) struct Steward<'a> {
    group: &'a Group,
    member: &'a Member,
    stands: bool,
    tenure: Option<Tenure>,
    /// At most one change of membership, and one request to the catalog.
    changing: JoinSet<()>,
    reporting: JoinSet<()>,
}

/// What a leader remembers between ticks.
struct Tenure {
    term: u64,
    began: Instant,
    /// Its last index at the two latest samples, and when the second was taken.
    samples: (u64, u64, Instant),
    /// Where its disk stands while entries wait for it, and since when.
    disk: (Option<Commit>, Instant),
    /// Since when the preferred replica could have taken over.
    probation: Option<Instant>,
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

    async fn lead(&mut self, term: u64, last: u64, scene: &Scene) -> bool {
        let (group, member, now) = (self.group, self.member, scene.now);
        let fresh = || Tenure { term, began: now, samples: (last, last, now), disk: (None, now), probation: None };
        let mut tenure = self.tenure.take().filter(|tenure| tenure.term == term).unwrap_or_else(fresh);
        if now >= tenure.samples.2 + LAG_SAMPLE {
            tenure.samples = (tenure.samples.1, last, now);
        }
        let roster = self.call_roll(&tenure, scene);
        let step = roster.next_step();
        let hurried = matches!(step, Step::Change(_)) || scene.plan.founder.is_some();
        if member.succession(term).is_none() {
            let successor = self.choose_successor(&mut tenure, scene, &roster, step == Step::HandOver);
            member.succession.set(successor.map(|successor| Succession {
                term,
                successor,
                decided: now,
                announced: false,
            }));
        }
        self.tenure = Some(tenure);
        // The partition looks at its lease, and at whether it is to yield.
        group.bell.ring();
        let Some(succession) = member.succession(term).filter(|it| !it.announced) else {
            self.take(step, &scene.plan);
            return hurried;
        };
        // The hand-over cancels the lease, so the partition must have stopped.
        if !member.serving.get() {
            member.succession.set(Some(Succession { announced: true, ..succession }));
            let _ = member.raft.trigger().transfer_leader(succession.successor.1).await;
        }
        true
    }

    fn call_roll<'s>(&self, tenure: &Tenure, Scene { plan, membership, statuses, .. }: &'s Scene) -> Roster<'s> {
        let (group, leader) = (self.group, self.member.id);
        let strangers =
            self.others(plan.replicas.iter().copied()).filter(|node| membership.nodes().all(|it| it.1 != node));
        strangers.for_each(|node| group.calls.enquire(node));

        let committed = self.member.raft.server_metrics().borrow_watched().committed_membership_config.clone();
        let seated = if let [voters] = &**committed.get_joint_config() { voters } else { &BTreeSet::new() };
        let mut state = self.member.log.lock();
        let followers = statuses.iter().filter_map(|(node, status)| Some((*node, status.id?)));
        let present: BTreeMap<_, _> = followers.chain([(group.around.node, leader)]).collect();
        let is_ready = |id: &ReplicaId| *id == leader || state.matched(*id).index >= tenure.samples.0.max(1);
        let ready: BTreeSet<_> = present.values().copied().filter(is_ready).collect();
        let is_member = |node: &NodeId| membership.nodes().any(|it| it.1 == node);
        let claims = statuses.iter().filter(|(node, _)| is_member(node)).map(|(_, status)| status.least_claim());
        state.least_claim = claims.max().unwrap_or(Claim::Publisher);
        let lags = |node: &NodeId| !present.get(node).is_some_and(|id| ready.contains(id) && seated.contains(id));
        group.behind.replace(plan.replicas.iter().copied().filter(lags).collect());
        Roster { leader, membership, wanted: &plan.replicas, present, ready }
    }

    /// Who should lead in this one's place, if anybody should.
    fn choose_successor(
        &self,
        tenure: &mut Tenure,
        Scene { now, plan, membership, statuses }: &Scene,
        roster: &Roster<'_>,
        is_leaving: bool,
    ) -> Option<(NodeId, ReplicaId)> {
        let itself = (self.group.around.node, self.member.id);
        if self.member.quorum_age().unwrap_or(*now - tenure.began) > LONELINESS_LIMIT {
            tracing::warn!("this node gives up leading partition {}, because no majority answers", self.group.id);
            return Some(itself);
        }
        let state = self.member.log.lock();
        let willing =
            statuses.iter().filter(|(_, status)| status.willing).filter_map(|(node, it)| Some((*node, it.id?)));
        let able =
            willing.filter(|(_, id)| roster.ready.contains(id) && membership.voter_ids().any(|voter| voter == *id));
        let best =
            able.max_by_key(|(node, id)| (plan.replicas.contains(node), *node == plan.node, state.matched(*id).index));
        if self.group.phase.get() != Phase::Running {
            return best.or(Some(itself));
        }
        if state.awaited_disk().is_none_or(|disk| Some(disk) != tenure.disk.0) {
            tenure.disk = (state.awaited_disk(), *now);
        }
        if best.is_some() && *now > tenure.disk.1 + DISK_PATIENCE {
            tracing::warn!("this node hands partition {} over, because its disk has stalled", self.group.id);
            return best;
        }
        if is_leaving || state.is_suspect {
            return best;
        }
        // A new leader would have to start a snapshot over.
        let is_calm =
            roster.wanted.iter().filter_map(|node| roster.present.get(node)).all(|id| roster.ready.contains(id));
        let preferred = best.filter(|(node, _)| *node == plan.node && is_calm);
        tenure.probation = preferred.and(tenure.probation.or(Some(*now)));
        preferred.filter(|_| tenure.probation.is_some_and(|since| *now >= since + PROBATION))
    }

    fn take(&mut self, step: Step, plan: &Partition) {
        let _ = (self.changing.try_join_next(), self.reporting.try_join_next());
        if !self.changing.is_empty() {
            return;
        }
        let (id, raft) = (self.group.id, self.member.raft.clone());
        let is_committed = || {
            let metrics = self.member.raft.server_metrics().borrow_watched().clone();
            metrics.membership_config == metrics.committed_membership_config
        };
        match step {
            Step::Change(change) => drop(self.changing.spawn_local(async move {
                if let Err(error) = raft.change_membership(change, false).await {
                    tracing::debug!("the members of partition {id} have not changed yet: {error}");
                }
            })),
            Step::Settled if !plan.is_settled() && self.reporting.is_empty() && is_committed() => {
                let request = Request::Reconfigured { partition: id, version: plan.version };
                let catalog = self.group.around.catalog.clone();
                // If it is refused, a later tick asks again.
                self.reporting.spawn_local(async move { drop(catalog.submit(request).await) });
            }
            Step::Settled | Step::HandOver | Step::Wait => {}
        }
    }
}
