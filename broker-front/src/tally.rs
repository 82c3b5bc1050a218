//! What a shard's front counts, for each batch or run. What its connections hold now is found by looking at them.

use foldhash::HashMap;
use warren_observe::inquiry::RoleReport;
use warren_observe::{Churn, Delay, Stage, StageCounts, Totals, Traffic};
use warren_proto::VhostId;

#[derive(Debug, Default)]
pub(crate) struct Tally {
    vhosts: HashMap<VhostId, Traffic>,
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

    pub fn report(&self) -> RoleReport {
        let Self { churn, settling, decode, deliver, .. } = *self;
        // What the decoder has read waits for its verdict.
        let decode =
            StageCounts { waits: settling.messages, waited_ns: settling.total_ms.saturating_mul(1_000_000), ..decode };
        let vhosts = self.vhosts.iter().map(|(&vhost, &traffic)| (vhost, traffic)).collect();
        RoleReport {
            totals: Totals { vhosts, churn, settling, ..Totals::default() },
            stages: vec![(Stage::Decode, decode), (Stage::Deliver, deliver)],
            ..RoleReport::default()
        }
    }
}
