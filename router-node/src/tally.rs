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

    pub(crate) fn apply(&mut self, change: &Change) {
        if let Change::ExchangeRemoved(exchange) = change {
            self.exchanges.remove(&exchange.id);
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
        inquiry.answer(&Finding::Role(Box::new(report)), None)
    }
}
