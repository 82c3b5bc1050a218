//! How a leader brings its group's members in line with the catalog, one step at a time. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;
use warren_proto::NodeId;

use super::types::{Membership, ReplicaId};

/// What a leader knows of its group.
pub(super) struct Roster<'a> {
    pub leader: ReplicaId,
    pub membership: &'a Membership,
    /// The nodes that the catalog wants.
    pub wanted: &'a [NodeId],
    /// The replica that each node runs, for those that have said.
    pub present: BTreeMap<NodeId, ReplicaId>,
    /// Those of them that have caught up.
    pub ready: BTreeSet<ReplicaId>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Change(ChangeMembers<ReplicaId, NodeId>),
    /// All that is left is to remove the leader, which its successor will do.
    HandOver,
    Wait,
    Settled,
}

impl Roster<'_> {
    pub fn next_step(&self) -> Step {
        let voters = match &**self.membership.get_joint_config() {
            [voters] => voters,
            [.., goal] => return Step::Change(ChangeMembers::ReplaceAllVoters(goal.clone())),
            [] => return Step::Wait,
        };
        let chosen: BTreeMap<_, _> = self.wanted.iter().filter_map(|&node| Some((self.replica(node)?, node))).collect();
        let mut new = chosen.clone();
        new.retain(|id, _| self.membership.get_node(id).is_none());
        if !new.is_empty() {
            return Step::Change(ChangeMembers::AddNodes(new));
        }
        let strays: BTreeSet<_> = self.membership.non_write_voter_ids().filter(|id| !chosen.contains_key(id)).collect();
        if !strays.is_empty() {
            return Step::Change(ChangeMembers::RemoveNodes(strays));
        }

        let fit: BTreeSet<_> =
            chosen.keys().copied().filter(|id| voters.contains(id) || self.ready.contains(id)).collect();
        let is_complete = fit.len() == self.wanted.len();
        // Nobody loses its vote before there is another to take it.
        let has_heir =
            |id: &ReplicaId| fit.iter().any(|heir| self.membership.get_node(heir) == self.membership.get_node(id));
        let kept = voters.iter().filter(|id| **id == self.leader || !(is_complete || has_heir(id)));
        let goal: BTreeSet<_> = fit.iter().chain(kept).copied().collect();
        let can_commit = |voters: &BTreeSet<_>| 2 * voters.intersection(&self.ready).count() > voters.len();
        if goal != *voters && can_commit(&goal) {
            Step::Change(ChangeMembers::ReplaceAllVoters(goal))
        } else if is_complete && fit == *voters {
            Step::Settled
        } else if is_complete && goal == *voters && can_commit(&fit) {
            Step::HandOver
        } else {
            Step::Wait
        }
    }

    /// The replica that a node runs. One that is silent is taken to have its voter still, or else its learner.
    fn replica(&self, node: NodeId) -> Option<ReplicaId> {
        let on_node = |id: &ReplicaId| self.membership.get_node(id) == Some(&node);
        let mut members = self.membership.voter_ids().chain(self.membership.non_write_voter_ids());
        self.present.get(&node).copied().or_else(|| members.find(on_node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replica `10 * n + k` is the `k`th folder of node `n`. The leader is 10.
    fn step(voters: &[u64], learners: &[u64], wanted: &[u64], lagging: &[u64], ready: &[u64]) -> Step {
        let nodes: BTreeMap<_, _> = voters.iter().chain(learners).map(|id| (*id, NodeId(id / 10))).collect();
        Roster {
            leader: 10,
            membership: &Membership::new(vec![voters.iter().copied().collect()], nodes).unwrap(),
            wanted: &wanted.iter().copied().map(NodeId).collect::<Vec<_>>(),
            present: lagging.iter().chain(ready).map(|id| (NodeId(id / 10), *id)).collect(),
            ready: ready.iter().copied().collect(),
        }
        .next_step()
    }

    fn voters(ids: &[u64]) -> Step {
        Step::Change(ChangeMembers::ReplaceAllVoters(ids.iter().copied().collect()))
    }

    #[test]
    fn a_wiped_replica_votes_again_only_once_it_has_caught_up() {
        let added = Step::Change(ChangeMembers::AddNodes([(31, NodeId(3))].into()));
        assert_eq!(step(&[10, 20, 30], &[], &[1, 2, 3], &[31], &[10, 20]), added);
        assert_eq!(step(&[10, 20, 30], &[31], &[1, 2, 3], &[31], &[10, 20]), Step::Wait);
        assert_eq!(step(&[10, 20, 30], &[31], &[1, 2, 3], &[], &[10, 20, 31]), voters(&[10, 20, 31]));
        assert_eq!(step(&[10, 20, 31], &[], &[1, 2, 3], &[], &[10, 20, 31]), Step::Settled);
    }

    #[test]
    fn a_learner_that_is_wiped_again_is_forgotten() {
        let removed = Step::Change(ChangeMembers::RemoveNodes([31].into()));
        assert_eq!(step(&[10, 20, 30], &[31, 32], &[1, 2, 3], &[32], &[10, 20]), removed);
    }

    #[test]
    fn a_silent_voter_keeps_its_place() {
        assert_eq!(step(&[10, 20, 30], &[], &[1, 2, 3], &[], &[10, 20]), Step::Settled);
    }

    #[test]
    fn a_leaving_voter_stays_until_its_replacement_has_caught_up() {
        assert_eq!(step(&[10, 20, 30], &[], &[1, 2, 4], &[], &[10, 20, 30]), Step::Wait);
        assert_eq!(step(&[10, 20, 30], &[40], &[1, 2, 4], &[40], &[10, 20, 30]), Step::Wait);
        assert_eq!(step(&[10, 20, 30], &[40], &[1, 2, 4], &[], &[10, 20, 30, 40]), voters(&[10, 20, 40]));
    }

    #[test]
    fn a_leaving_leader_lets_its_successor_remove_it() {
        assert_eq!(step(&[10, 20, 30], &[40], &[2, 3, 4], &[], &[10, 20, 30, 40]), voters(&[10, 20, 30, 40]));
        assert_eq!(step(&[10, 20, 30, 40], &[], &[2, 3, 4], &[], &[10, 20, 30, 40]), Step::HandOver);
    }

    #[test]
    fn voters_that_could_not_commit_are_never_chosen() {
        assert_eq!(step(&[10, 20, 30], &[], &[1, 2], &[], &[10, 30]), Step::Wait);
    }
}
