//! What a shard's front counts, for each batch or run. What its connections hold now is found by looking at them.

use foldhash::HashMap;
use warren_observe::inquiry::RoleReport;
use warren_observe::{Churn, Delay, Stage, StageCounts, Totals, Traffic};
use warren_proto::VhostId;

#[derive(Debug, Default)]
pub(crate) struct Tally {
    vhosts: HashMap<VhostId, Traffic>,
    of_deleted_vhosts: Traffic,
    pub churn: Churn,
    pub settling: Delay,
    pub decode: StageCounts,
    pub deliver: StageCounts,
}

impl Tally {
    #[inline]
    pub fn of(&mut self, vhost: VhostId) -> &mut Traffic {
        self.vhosts.entry(vhost).or_default()
    }

    /// Keeps only a sum for the vhosts that no longer exist.
    pub fn forget_vhosts(&mut self, exists: impl Fn(VhostId) -> bool) {
        self.of_deleted_vhosts += self.vhosts.extract_if(|&id, _| !exists(id)).map(|(_, traffic)| traffic).sum();
    }

    pub fn report(&self) -> RoleReport {
        let Self { of_deleted_vhosts, churn, settling, decode, deliver, .. } = *self;
        // What the decoder has read waits for its verdict.
        let decode =
            StageCounts { waits: settling.messages, waited_ns: settling.total_ms.saturating_mul(1_000_000), ..decode };
        let vhosts = self.vhosts.iter().map(|(&vhost, &traffic)| (vhost, traffic)).collect();
        RoleReport {
            totals: Totals { vhosts, of_deleted_vhosts, churn, settling, ..Totals::default() },
            stages: vec![(Stage::Decode, decode), (Stage::Deliver, deliver)],
            ..RoleReport::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_vhost_leaves_its_counts_and_no_entry() {
        let mut tally = Tally::default();
        for id in 1..=3 {
            tally.of(VhostId(id)).published += id;
            tally.forget_vhosts(|vhost| vhost == VhostId(1));
        }
        let Totals { vhosts, of_deleted_vhosts, .. } = tally.report().totals;
        assert_eq!(Vec::from_iter(vhosts.iter().map(|(id, traffic)| (id.0, traffic.published))), [(1, 1)]);
        assert_eq!(of_deleted_vhosts.published, 5);
    }
}
