//! Answers the node's observer, a slice of the connections at a time.

use warren_observe::inquiry::{Finding, Inquiry, Question, RoleReport, SLICE_ITEMS};
use warren_observe::{Stage, StageCounts};
use warren_proto::Address;

use super::Front;
use crate::connection::Connection;
use crate::hub::ConnectionId;

impl Front {
    pub(super) fn handle_inquiry(&mut self, from: Address, inquiry: &Inquiry) {
        let [first, ..] = inquiry.from.unwrap_or_default();
        let (finding, next) = match &inquiry.question {
            Question::Clients(which, detail) => {
                let mut found = Vec::new();
                let next = self.visit(first, |connection| {
                    let report =
                        connection.is_among(which, &self.hub).then(|| connection.describe(which, *detail, &self.hub));
                    let channels = report.iter().flat_map(|report| &report.channels);
                    let items = 1 + channels.map(|channel| 1 + channel.consumers.len()).sum::<usize>();
                    found.extend(report);
                    items
                });
                (Finding::Connections(found), next)
            }
            Question::Close(which, reason) => {
                let mut doomed = Vec::new();
                let next = self.visit(first, |connection| {
                    doomed.extend(connection.is_among(which, &self.hub).then_some(connection.client.id));
                    1
                });
                let close =
                    |id: &ConnectionId| self.with_connection(*id, |it, hub| it.client.close_by_order(hub, reason));
                doomed.iter().for_each(close);
                (Finding::Closed(doomed.len() as u64), next)
            }
            Question::Counts(wanted) => (Finding::Counts(self.hub.seat.census.here(wanted)), None),
            _ => {
                let mut report = if first == 0 { self.hub.tally.report() } else { RoleReport::default() };
                let [mut decode, mut deliver] = [StageCounts::default(); 2];
                let next = self.visit(first, |connection| {
                    connection.add_to(&mut report.totals, [&mut decode, &mut deliver], &self.hub);
                    1
                });
                report.alarms.descriptors = self.hub.seat.crowd.is_out_of_descriptors();
                report.stages.extend([(Stage::Decode, decode), (Stage::Deliver, deliver)]);
                (Finding::Role(Box::new(report)), next)
            }
        };
        self.hub.send(from, inquiry.answer(&finding, next.map(|slot| [slot, 0, 0])));
    }

    /// Shows `visit` the clients' connections from a slot on, until what it says that they cost makes a slice. Gives the
    /// slot to go on from.
    fn visit(&self, first: u64, mut visit: impl FnMut(&Connection) -> usize) -> Option<u64> {
        let mut items = 0;
        for (slot, connection) in self.connections.starting_at(first) {
            if items >= SLICE_ITEMS {
                return Some(slot);
            }
            items += if connection.client.is_listed() { visit(connection) } else { 1 };
        }
        None
    }
}
