//! What a router counts, for each run of like messages.

use std::collections::BTreeMap;

use warren_catalog::{Change, ExchangeId};
use warren_observe::inquiry::{Finding, Inquiry, Question, RoleReport, SLICE_ITEMS};
use warren_observe::{Routings, Stage, StageCounts, Traffic};
use warren_proto::parcel::{Batch, Parcel};
use warren_proto::{CatalogIndex, VhostId};

use crate::matching::Origin;
use crate::routes::Routes;
use crate::split::Splitter;

#[derive(Default)]
pub(crate) struct Tally {
    exchanges: BTreeMap<ExchangeId, Routings>,
    dropped: BTreeMap<VhostId, u64>,
    dropped_in_deleted_vhosts: u64,
    /// The parts of batches that had to wait for a partition.
    pub(crate) deferrals: u64,
}

impl Tally {
    /// Counts a batch that has just been split, as of `at`.
    #[inline]
    pub(crate) fn count(&mut self, routes: &Routes, splitter: &Splitter, batch: &Batch, at: CatalogIndex) {
        let mut unrouted = 0;
        for &(origin, routings) in &splitter.routings {
            let slot = match origin {
                Origin::Default => routes.exchanges.find(batch.vhost, b"", at),
                Origin::Named(slot) => slot,
            };
            let id = slot.map(|slot| routes.exchanges[slot].definition.id);
            if let Some(counts) = id.and_then(|id| self.exchanges.get_mut(&id)) {
                *counts += routings;
            } else if let Some(id) = id.filter(|&id| routes.has_exchange(id)) {
                self.exchanges.insert(id, routings);
            }
            unrouted += routings.publish_in - routings.publish_out;
        }
        if unrouted > 0 && batch.death.is_none() {
            let returned: usize = splitter.unrouted.iter().map(ExactSizeIterator::len).sum();
            *self.dropped.entry(batch.vhost).or_default() += unrouted - returned as u64;
        }
    }

    /// Follows a change that `routes` has taken in as of `at`.
    pub(crate) fn apply(&mut self, change: &Change, routes: &Routes, at: CatalogIndex) {
        match change {
            Change::ExchangeRemoved(exchange) => _ = self.exchanges.remove(&exchange.id),
            // Late batches may have brought earlier ones back. A vhost lasts as long as its default exchange.
            Change::VhostRemoved(_) => {
                let gone = self.dropped.extract_if(.., |&vhost, _| routes.exchanges.find(vhost, b"", at).is_none());
                self.dropped_in_deleted_vhosts += gone.map(|(_, dropped)| dropped).sum::<u64>();
            }
            _ => {}
        }
    }

    pub(crate) fn answer(&self, inquiry: &Inquiry) -> Parcel {
        if inquiry.question == Question::Exchanges {
            let [first, ..] = inquiry.from.unwrap_or_default();
            let mut rest = self.exchanges.range(ExchangeId(first)..).map(|(id, routings)| (id.0, *routings));
            let slice = rest.by_ref().take(SLICE_ITEMS).collect();
            return inquiry.answer(&Finding::Exchanges(slice), rest.next().map(|(id, _)| [id, 0, 0]));
        }
        let stages = vec![(Stage::Route, StageCounts { stalls: self.deferrals, ..StageCounts::default() })];
        let mut report = RoleReport { stages, ..RoleReport::default() };
        let traffic = |(&vhost, &dropped)| (vhost, Traffic { dropped, ..Traffic::default() });
        report.totals.vhosts = self.dropped.iter().map(traffic).collect();
        report.totals.of_deleted_vhosts.dropped = self.dropped_in_deleted_vhosts;
        inquiry.answer(&Finding::Role(Box::new(report)), None)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use warren_catalog::{Exchange, Update, Vhost};

    use super::*;

    #[test]
    fn a_deleted_vhost_leaves_its_count_and_no_entry() {
        let default = Exchange { vhost: VhostId(1), ..Exchange::default() };
        let (mut routes, at) = (Routes::default(), CatalogIndex(1));
        routes.apply(&Update::new(at, vec![Change::ExchangeAdded(default.into())]).into());
        let mut tally = Tally { dropped: [1, 2, 3].map(|id| (VhostId(id), id)).into(), ..Tally::default() };
        tally.apply(&Change::VhostRemoved(Arc::new(Vhost { id: VhostId(3), ..Vhost::default() })), &routes, at);
        assert_eq!((tally.dropped, tally.dropped_in_deleted_vhosts), ([(VhostId(1), 1)].into(), 5));
    }
}
