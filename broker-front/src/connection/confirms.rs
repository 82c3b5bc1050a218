//! Hands a batch's verdict to the channels that its messages came from.

use warren_proto::Address;
use warren_proto::parcel::{Deferred, Settled};

use super::Connection;
use super::report::{Details, Fate, Report, Run};
use crate::channel::Scope;
use crate::hub::Hub;

impl Connection {
    pub fn handle_settled(&mut self, hub: &mut Hub, from: Address, settled: Settled) {
        self.client.publisher.handle_settled(from, settled);
        self.take_verdicts(hub);
    }

    pub fn handle_deferred(&mut self, hub: &mut Hub, deferred: Deferred) {
        self.client.publisher.handle_deferred(hub, deferred);
        self.take_verdicts(hub);
    }

    /// Settles every batch that can be, and then confirms each channel's messages with as few acks as will do.
    pub(super) fn take_verdicts(&mut self, hub: &mut Hub) {
        let mut runs: Vec<Run> = Vec::new();
        while (self.client.may_publish(hub) || !self.client.is_listening())
            && let Some(mut report) = self.client.publisher.poll_report(hub)
        {
            self.apply(hub, &report);
            if runs.is_empty() {
                runs = report.runs;
            } else {
                runs.append(&mut report.runs);
            }
        }
        runs.dedup_by_key(|run| run.channel);
        for run in runs {
            self.with_channel(hub, run.channel, |scope| scope.report_settled());
        }
    }

    fn apply(&mut self, hub: &mut Hub, Report { runs, details }: &Report) {
        let mut each = details.iter().flat_map(|it| (0..).zip(it.records.iter().zip(&it.fates)));
        for &Run { channel, count } in runs {
            let run = each.by_ref().take(count as usize);
            let Some(Some(channel)) = self.channels.get_mut(usize::from(channel)) else {
                run.for_each(drop);
                continue;
            };
            let mut scope = Scope { hub, client: &mut self.client, channel };
            let Some(Details { serial, records, .. }) = details else {
                scope.note_accepted(count);
                continue;
            };
            for (position, (record, fate)) in run {
                match *fate {
                    Fate::Accepted => scope.note_accepted(1),
                    Fate::Refused => scope.note_refused(),
                    Fate::Returned => {
                        scope.give_back(&record, records.bytes());
                        scope.note_accepted(1);
                    }
                    Fate::Deferred => scope.note_deferred((*serial, position)),
                    Fate::Late { refused } => scope.note_late((*serial, position), refused),
                    Fate::Unchanged => {}
                }
            }
        }
    }
}
