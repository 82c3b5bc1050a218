//! The wait for fronts to reattach their consumers, after a failover or a move.

use std::collections::BTreeMap;
use std::time::Duration;

use warren_proto::{Address, CatalogIndex, NodeId, QueueId, Timestamp};
use warren_store::Store;

use super::{Partition, Timer};

/// How long queues wait for a front that has not reattached. Then what its consumers hold may go to others.
const GRACE: Duration = Duration::from_millis(500);

/// Why queues wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Failover,
    /// A move that was switched at this index.
    Move(CatalogIndex),
}

struct Gathering {
    cause: Cause,
    queues: Vec<QueueId>,
    /// Whom they wait for. If that is not known, they wait until the end.
    fronts: Option<Vec<Address>>,
    until: Timestamp,
}

#[derive(Default)]
pub(super) struct Gatherings {
    open: Vec<Gathering>,
    /// The index as of which each front has reattached.
    reattached: BTreeMap<Address, CatalogIndex>,
}

impl Gatherings {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn note(&mut self, front: Address, index: CatalogIndex) {
        self.reattached.insert(front, index);
    }

    pub fn forget(&mut self, node: NodeId) {
        self.reattached.retain(|front, _| front.node != node);
        for fronts in self.open.iter_mut().filter_map(|gathering| gathering.fronts.as_mut()) {
            fronts.retain(|front| front.node != node);
        }
    }

    fn is_complete(&self, gathering: &Gathering) -> bool {
        let since = if let Cause::Move(switched) = gathering.cause { switched } else { CatalogIndex(0) };
        let has_come = |front| self.reattached.get(front).is_some_and(|index| *index >= since);
        gathering.fronts.as_ref().is_some_and(|fronts| fronts.iter().all(has_come))
    }
}

impl<S: Store> Partition<S> {
    /// Names the fronts that a new leader is linked to. It delivers once they have reattached, or after a short grace.
    pub fn await_fronts(&mut self, fronts: Vec<Address>) {
        if let Some(gathering) = self.gatherings.open.iter_mut().find(|it| it.cause == Cause::Failover) {
            gathering.fronts = Some(fronts);
        }
    }

    pub(super) fn gather(&mut self, cause: Cause, queues: Vec<QueueId>, fronts: Option<Vec<Address>>) {
        for &id in &queues {
            self.roster.touch(id).into_iter().for_each(|entry| entry.queue.gather());
        }
        let until = self.cx.now + GRACE;
        self.timers.insert((until, Timer::Wake));
        self.gatherings.open.push(Gathering { cause, queues, fronts, until });
    }

    /// Whether a queue has nothing left to wait for. One that is weighing does not yet know how full it is.
    fn can_resume(&self, id: &QueueId) -> bool {
        self.roster.entries.get(id).is_none_or(|entry| !entry.queue.is_weighing())
    }

    /// The place of a gathering that has a queue to let go.
    pub(super) fn ripe_gathering(&self) -> Option<usize> {
        self.gatherings.open.iter().position(|gathering| {
            (gathering.until <= self.cx.now || self.gatherings.is_complete(gathering))
                && (gathering.queues.is_empty() || gathering.queues.iter().any(|id| self.can_resume(id)))
        })
    }

    pub(super) fn end_gatherings(&mut self) {
        while let Some(place) = self.ripe_gathering() {
            let mut gathering = self.gatherings.open.remove(place);
            // After a failover, a front that has no link to the new leader may have consumers all the same.
            let complete = gathering.cause != Cause::Failover && self.gatherings.is_complete(&gathering);
            for id in gathering.queues.extract_if(.., |id| self.can_resume(id)).collect::<Vec<_>>() {
                self.roster.touch(id).into_iter().for_each(|entry| entry.queue.resume(complete));
            }
            self.gatherings.open.extend(Some(gathering).filter(|rest| !rest.queues.is_empty()));
        }
    }
}
