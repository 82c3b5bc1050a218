//! A leader's chores: keeping its group's members as the catalog wants them, and choosing when to hand over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::Instant;
use warren_catalog::{Partition, Request};
use warren_proto::NodeId;
use warren_store::{Change, Claim, Commit};

use super::{Scene, Steward};
use crate::replica::group::{Phase, Succession};
use crate::replica::roster::{Roster, Step};
use crate::replica::types::{LEASE, Proposal, ReplicaId};
use crate::replica::wire::Status;

/// A leader that no majority has answered for this long ends its term, since its followers may still be hearing it.
/// Ones that do not hear it elect another sooner, so this can be long enough for a machine that is merely overloaded.
const LONELINESS_LIMIT: Duration = Duration::from_secs(3);

/// A leader whose disk has synced nothing for this long hands over, if another replica has kept up.
const DISK_PATIENCE: Duration = Duration::from_secs(2);

/// A follower has caught up if it holds what the leader had between one and two of these ago.
const LAG_SAMPLE: Duration = Duration::from_millis(250);

/// The preferred replica leads again after it has kept up for this long, by when its other links are up too.
const PROBATION: Duration = Duration::from_secs(2);

/// What a leader remembers between ticks.
pub(super) struct Tenure {
    term: u64,
    began: Instant,
    /// Its last index at the two latest samples, and when the second was taken.
    samples: (u64, u64, Instant),
    /// Where its disk stands while entries wait for it, and since when.
    disk: (Option<Commit>, Instant),
    /// Since when the preferred replica could have taken over.
    probation: Option<Instant>,
}

impl Steward<'_> {
    /// Says whether the next tick should come soon.
    pub(super) async fn lead(&mut self, term: u64, last: u64, scene: &Scene) -> bool {
        let (group, member, now) = (self.group, self.member, scene.now);
        let fresh = || Tenure { term, began: now, samples: (last, last, now), disk: (None, now), probation: None };
        let mut tenure = self.tenure.take().filter(|tenure| tenure.term == term).unwrap_or_else(fresh);
        if now >= tenure.samples.2 + LAG_SAMPLE {
            tenure.samples = (tenure.samples.1, last, now);
        }
        if let Some(room) = self.mind_disks(scene) {
            self.help_stranded(term, room).await;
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
        let state = self.member.log.lock();
        let followers = statuses.iter().filter_map(|(node, status)| Some((*node, status.id?)));
        let present: BTreeMap<_, _> = followers.chain([(group.around.node, leader)]).collect();
        let is_ready = |id: &ReplicaId| *id == leader || state.matched(*id).index >= tenure.samples.0.max(1);
        let ready: BTreeSet<_> = present.values().copied().filter(is_ready).collect();
        let lags = |node: &NodeId| !present.get(node).is_some_and(|id| ready.contains(id) && seated.contains(id));
        group.behind.replace(plan.replicas.iter().copied().filter(lags).collect());
        Roster { leader, membership, wanted: &plan.replicas, present, ready }
    }

    /// Holds publishers back for followers whose disks are low, and notes which of them the majority needs. Gives the
    /// most room that one has which cannot catch up for want of it.
    fn mind_disks(&self, Scene { membership, statuses, .. }: &Scene) -> Option<u64> {
        let mut state = self.member.log.lock();
        let members = statuses.iter().filter(|(node, _)| membership.nodes().any(|it| it.1 == *node));
        // One that awaits a snapshot or room takes no entries, so it would never hear of the acks that free its disk.
        let on_the_log = members.map(|(_, status)| status).filter(|status| status.last.index >= state.abandoned);
        let (stranded, fed): (Vec<&Status>, Vec<_>) = on_the_log.partition(|status| status.stranded_room.is_some());
        state.least_claim = fed.iter().map(|status| status.least_claim()).max().unwrap_or(Claim::Publisher);

        let voters = Vec::from_iter(membership.voter_ids());
        let is_fed = |voter: &ReplicaId| *voter == self.member.id || fed.iter().any(|it| it.id == Some(*voter));
        let is_needed = |id: &&ReplicaId| voters.iter().filter(|it| it != id && is_fed(it)).count() <= voters.len() / 2;
        state.needed = voters.iter().filter(is_needed).copied().collect();
        stranded.iter().filter_map(|status| status.stranded_room).max()
    }

    /// Has followers that cannot catch up take a snapshot once it fits in `room`, which frees all that they have kept of
    /// messages that are gone by now. Until then it makes the snapshot smaller.
    async fn help_stranded(&self, term: u64, room: u64) {
        let needs_entry = {
            let mut state = self.member.log.lock();
            let Ok(store) = state.store() else { return };
            if store.least_snapshot_bytes() < room {
                state.abandoned = store.ledger().applied.index;
                return;
            }
            store.seal_dead_tail()
        };
        if needs_entry {
            let _ = self.member.raft.write(Proposal(Change::default())).with_leader(term).await;
        }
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
        if is_leaving || state.is_suspect() {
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
        // A leader that is cut off knows only what the members once were.
        let is_committed = || {
            let metrics = self.member.raft.server_metrics().borrow_watched().clone();
            metrics.membership_config == metrics.committed_membership_config
                && self.member.quorum_age().is_some_and(|age| age < LEASE)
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
