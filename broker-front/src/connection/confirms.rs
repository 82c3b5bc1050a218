//! Hands a batch's verdict to the channels that its messages came from.

use std::ops::Range;

use warren_proto::Address;
use warren_proto::flow::Verdict;
use warren_proto::parcel::Settled;

use super::Connection;
use super::publisher::{Origin, Run};
use crate::channel::Scope;
use crate::hub::Hub;

impl Connection {
    pub fn handle_settled(&mut self, hub: &mut Hub, from: Address, settled: Settled) {
        self.client.publisher.flow.handle_settled(from, settled);
        self.take_verdicts(hub);
    }

    /// Settles every batch that can be, and then confirms each channel's messages with as few acks as will do.
    pub(super) fn take_verdicts(&mut self, hub: &mut Hub) {
        let mut runs: Vec<Run> = Vec::new();
        while (hub.leased || !self.client.is_listening())
            && let Some(mut verdict) = self.client.publisher.poll_verdict(hub)
        {
            self.apply(hub, &verdict);
            if runs.is_empty() {
                runs = verdict.context.runs;
            } else {
                runs.append(&mut verdict.context.runs);
            }
        }
        runs.dedup_by_key(|run| run.channel);
        for run in runs {
            self.with_channel(hub, run.channel, |scope| scope.report_settled());
        }
    }

    fn apply(&mut self, hub: &mut Hub, verdict: &Verdict<Origin>) {
        let records = &verdict.batch.records;
        let all_taken = verdict.refused.is_empty() && verdict.unrouted.is_empty();
        let marks = |ranges| positions(ranges, if all_taken { 0 } else { records.count() });
        let mut each = records.iter().zip(marks(&verdict.refused).into_iter().zip(marks(&verdict.unrouted)));
        for &Run { channel, count } in &verdict.context.runs {
            let run = each.by_ref().take(count as usize);
            let Some(Some(channel)) = self.channels.get_mut(usize::from(channel)) else {
                run.for_each(drop);
                continue;
            };
            let mut scope = Scope { hub, client: &mut self.client, channel };
            if all_taken {
                scope.note_accepted(count);
                continue;
            }
            for (record, (refused, unrouted)) in run {
                if unrouted {
                    scope.give_back(&record, records.bytes());
                }
                if refused { scope.note_refused() } else { scope.note_accepted(1) }
            }
        }
    }
}

/// For each of `count` positions, whether one of the ranges holds it.
fn positions(ranges: &[Range<u32>], count: u32) -> Vec<bool> {
    let mut named = vec![false; count as usize];
    for range in ranges {
        named.get_mut(range.start as usize..range.end.min(count) as usize).unwrap_or_default().fill(true);
    }
    named
}
