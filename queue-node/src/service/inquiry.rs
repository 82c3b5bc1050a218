//! Answers the node's observer, for all the partitions of one shard.

use warren_observe::inquiry::{Bookmark, Census, Finding, Inquiry, Others, Question, RoleReport, SLICE_ITEMS, Wanted};
use warren_observe::{Stage, StageCounts};
use warren_proto::QueueId;
use warren_proto::parcel::Parcel;

use super::Service;
use super::host::Host;

impl Service {
    pub(super) fn answer(&mut self, inquiry: &Inquiry) -> Parcel {
        let (finding, next) = match &inquiry.question {
            Question::Queues(wanted) => self.take_census(wanted, inquiry.from),
            Question::Peek(peek) => {
                let [first, ..] = inquiry.from.unwrap_or_default();
                let partition = self.hosts.get_mut(&peek.partition).and_then(Host::running);
                let (messages, is_done) = partition.and_then(|partition| partition.peek(peek, first)).unzip();
                let next = [first + messages.as_ref().map_or(0, Vec::len) as u64, 0, 0];
                (Finding::Messages(messages), (is_done == Some(false)).then_some(next))
            }
            _ => (Finding::Role(Box::new(self.report())), None),
        };
        inquiry.answer(&finding, next)
    }

    fn report(&mut self) -> RoleReport {
        let mut report = RoleReport::default();
        report.totals.churn = self.churn;
        for host in self.hosts.values_mut() {
            let (tally, gauges) = (host.tally(), host.gauges());
            report.totals.enqueued += tally.enqueued;
            report.totals.deaths += tally.deaths;
            report.totals.queueing += tally.queueing;
            let queue = StageCounts { stalls: tally.stalls, refusals: tally.refusals, ..StageCounts::default() };
            report.stages.extend([(Stage::Queue, queue), (Stage::Disk, gauges.disk)]);
            report.alarms.disk |= gauges.is_disk_low;
            report.alarms.memory |= gauges.is_memory_low;
            report.disk_reserve_bytes = report.disk_reserve_bytes.max(gauges.reserve_bytes);
            report.partitions.extend(host.describe(gauges.disk));
        }
        report
    }

    /// A bookmark is the index of a partition in `wanted`, and either zeros or one more than a place in its census.
    fn take_census(&mut self, wanted: &[Wanted], from: Option<Bookmark>) -> (Finding, Option<Bookmark>) {
        let [first, edition, queue] = from.unwrap_or_default();
        let mut resumed = edition.checked_sub(1).map(|edition| (edition, QueueId(queue)));
        let (mut found, mut room) = (Vec::new(), SLICE_ITEMS);
        for (index, Wanted { partition: id, ids, others }) in (0..).zip(wanted).skip(first as usize) {
            if room == 0 {
                return (Finding::Queues(found), Some([index, 0, 0]));
            }
            let resumed = resumed.take();
            let Some(host) = self.hosts.get_mut(id) else { continue };
            let term = host.announced_term().unwrap_or(0);
            let Some(partition) = host.running() else { continue };
            let start = match *others {
                Others::None => None,
                Others::ChangedSince(edition) => Some(partition.place_of(Some(edition))),
                Others::All => Some(partition.place_of(None)),
            };
            let edition = (start.is_some() && resumed.is_none()).then(|| partition.next_edition());
            let mut changed = resumed.or(start).into_iter().flat_map(|place| partition.changed_from(place));
            let named = ids.iter().copied().filter(|_| resumed.is_none());
            let ids = named.chain(changed.by_ref().take(room).map(|(_, id)| id));
            let queues: Vec<_> = ids.filter_map(|id| partition.report(id)).collect();
            room = room.saturating_sub(queues.len());
            found.push(Census { partition: *id, term, edition, queues });
            if let Some((edition, queue)) = changed.next() {
                return (Finding::Queues(found), Some([index, edition + 1, queue.0]));
            }
        }
        (Finding::Queues(found), None)
    }
}
