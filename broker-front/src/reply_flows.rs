//! A front as the last receiver of other fronts' flows, which bring it direct replies.

use std::collections::BTreeMap;
use std::ops::Range;

use warren_proto::flow::{Admission, Chain, FLOW_IDLE_LIMIT, Mark};
use warren_proto::parcel::{Parcel, Routed, Settled, Span};
use warren_proto::{FlowId, QueueId, Timestamp};

#[derive(Debug, Default)]
pub(crate) struct ReplyFlows {
    flows: BTreeMap<FlowId, Inbound>,
    swept_at: Timestamp,
}

#[derive(Debug, Default)]
struct Inbound {
    chain: Chain,
    mark: Mark,
    heard_at: Timestamp,
}

impl ReplyFlows {
    /// Offers each span to each of its tokens, once, and gives the answer for the source. `deliver` says whether the
    /// span was taken.
    pub fn receive(
        &mut self,
        routed: &Routed,
        now: Timestamp,
        mut deliver: impl FnMut(QueueId, &Span) -> bool,
    ) -> Option<Parcel> {
        if now.since(self.swept_at) > FLOW_IDLE_LIMIT {
            self.flows.retain(|_, flow| now.since(flow.heard_at) < FLOW_IDLE_LIMIT);
            self.swept_at = now;
        }
        let stamp = &routed.stamp;
        let flow = self.flows.entry(stamp.flow).or_default();
        flow.heard_at = now;
        match flow.chain.admit(stamp) {
            Admission::InOrder => {}
            Admission::Stale => return None,
            Admission::Gap => return Some(Parcel::EpochFailed(stamp.flow, stamp.epoch)),
        }
        let mut settled = Settled::accepting(stamp, routed.share);
        if let Some(refused) = flow.mark.duplicate(stamp.batch) {
            settled.refused = refused.to_vec();
            return Some(Parcel::Settled(settled));
        }
        for span in &routed.spans {
            let Range { start, end } = span.queues;
            for &token in routed.queues.get(start as usize..end as usize).unwrap_or_default() {
                if !deliver(token, span) {
                    settled.refused.push(span.position..span.position.saturating_add(span.records.count()));
                }
            }
        }
        flow.mark.advance(stamp, &settled.refused);
        Some(Parcel::Settled(settled))
    }

    pub fn keep(&mut self, flow: FlowId, now: Timestamp) {
        self.flows.get_mut(&flow).into_iter().for_each(|flow| flow.heard_at = now);
    }

    pub fn end(&mut self, flow: FlowId) {
        self.flows.remove(&flow);
    }
}
