//! The two ends of a partition: in good order, or because its store has failed.

use warren_proto::parcel::{Command, Parcel, Refusal, Routed, Settled};
use warren_proto::{Address, MessageId, QueueId};
use warren_store::Store;

use super::Partition;

impl<S: Store> Partition<S> {
    /// Ends it after a flush. Returns the store, and for each sub-queue the id from which nothing was delivered.
    pub fn close(self) -> (S, Vec<(QueueId, MessageId)>) {
        let entries = self.roster.entries.iter();
        let mut undelivered: Vec<_> =
            entries.flat_map(|(&id, entry)| entry.queue.undelivered().map(move |from| (id, from))).collect();
        undelivered.sort_unstable();
        (self.cx.store, undelivered)
    }

    /// Gives up: cancels every consumer, refuses every waiting request, and confirms nothing more.
    ///
    /// Unanswered batches are sent again by their sources, for [`refuse`] to answer. Returns the store and the last
    /// parcels.
    pub fn abort(mut self) -> (S, Vec<(Address, Parcel)>) {
        self.inflows.fail_all(&mut self.cx.out);
        for (asker, _) in std::mem::take(&mut self.cx.deleting).into_values().flatten() {
            self.cx.out.reply(asker, Err(Refusal::Unavailable));
        }
        for id in self.roster.ids() {
            if let Some(entry) = self.roster.touch(id) {
                entry.queue.dismiss(Refusal::Unavailable, &mut self.cx);
            }
        }
        let parcels = self.cx.out.drain().collect();
        (self.cx.store, parcels)
    }
}

/// The answer of a partition that has stopped, and where it goes, if `parcel` needs one.
pub fn refuse(from: Address, parcel: &Parcel) -> Option<(Address, Parcel)> {
    match parcel {
        Parcel::Routed(Routed { stamp, share, spans, .. }) => {
            let positions = spans.iter().map(|span| span.position..span.position.saturating_add(span.records.count()));
            let verdict = Settled { refused: positions.collect(), ..Settled::accepting(stamp, *share) };
            Some((stamp.source, Parcel::Settled(verdict)))
        }
        Parcel::Command(Command::Request { id, .. }) => Some((from, Parcel::Reply(*id, Err(Refusal::Unavailable)))),
        _ => None,
    }
}
