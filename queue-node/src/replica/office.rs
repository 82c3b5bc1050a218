//! One term of serving. What a leader's partition says is held here until it can no longer turn out to be wrong.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use warren_proto::parcel::{Parcel, Refusal};
use warren_proto::{Address, NodeId};
use warren_store::{Commit, Store};

use super::Proposer;
use super::group::{Group, Member};
use super::types::LEASE;

/// A leader takes its lease to end this much sooner than its followers do, in case their clocks run faster.
const CLOCK_MARGIN: Duration = Duration::from_millis(50);

/// How long a leader that hands over waits for its last changes to be committed. Their senders repeat the rest.
const LAST_WORDS: Duration = Duration::from_millis(50);

pub(crate) struct Office {
    group: Rc<Group>,
    member: Rc<Member>,
    term: u64,
    /// In order, each with the commit that it waits for. Credit, windows and requests bound them.
    held: VecDeque<(Commit, Address, Parcel)>,
}

impl Office {
    pub(super) fn new(group: Rc<Group>, member: Rc<Member>, term: u64) -> Self {
        member.serving.set(true);
        Self { group, member, term, held: VecDeque::new() }
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    /// Whether it only finishes what it has begun, because it is about to hand over.
    pub fn is_yielding(&self) -> bool {
        self.member.succession(self.term).is_some()
    }

    /// Whether the partition must be ended before it touches its store again.
    pub fn is_over(&self, store: &Proposer) -> bool {
        let is_done = || self.held.is_empty() && store.safe() == store.latest();
        self.member.log.lock().leading() != Some(self.term)
            || self.member.succession(self.term).is_some_and(|it| is_done() || it.decided.elapsed() > LAST_WORDS)
    }

    /// Takes a round's parcels out of `parcels`, and puts in those that may now be sent.
    pub fn release(&mut self, store: &Proposer, parcels: &mut Vec<(Address, Parcel)>) {
        let (latest, safe) = (store.latest(), store.safe());
        let is_due = |(commit, ..): &(Commit, Address, Parcel)| *commit <= safe;
        if parcels.is_empty() && !self.held.front().is_some_and(is_due) {
            return;
        }
        let has_lease = self.member.quorum_age().is_some_and(|age| age + CLOCK_MARGIN < LEASE);
        // A verdict has waited for its own commit, and keeps no order with the rest.
        let waiting = parcels.extract_if(.., |(_, parcel)| !(has_lease && matches!(parcel, Parcel::Settled(_))));
        self.held.extend(waiting.map(|(to, parcel)| (latest, to, parcel)));
        while let Some((_, to, parcel)) = self.held.pop_front_if(|held| has_lease && is_due(held)) {
            parcels.push((to, parcel));
        }
    }

    /// Takes back what was meant for a node whose link has broken, so that it cannot go out on the next link.
    pub fn handle_down(&mut self, node: NodeId) {
        self.held.retain(|(_, to, _)| to.node != node);
    }

    /// Ends it. Whoever waits for something that was held, or that is among the partition's `last` parcels, is told to
    /// ask the next leader. Consumers are told nothing, since their fronts carry them over.
    pub fn end(mut self, last: Vec<(Address, Parcel)>) -> Vec<(Address, Parcel)> {
        let redirect = |(to, parcel)| match parcel {
            Parcel::Settled(verdict) => Some((to, Parcel::EpochFailed(verdict.flow, verdict.epoch))),
            Parcel::EpochFailed(..) => Some((to, parcel)),
            Parcel::Reply(request, _) => Some((to, Parcel::Reply(request, Err(Refusal::NotLeader)))),
            _ => None,
        };
        self.held.drain(..).map(|(_, to, parcel)| (to, parcel)).chain(last).filter_map(redirect).collect()
    }
}

impl Drop for Office {
    fn drop(&mut self) {
        self.member.serving.set(false);
        self.group.nudge.notify_one();
    }
}
