//! The two ends of a partition: in good order, or because its store has failed.

use warren_proto::parcel::{Command, Deferred, Parcel, Refusal, Routed, Settled};
use warren_proto::{Address, MessageId, PartitionId, QueueId};
use warren_store::Store;

use super::Partition;
use super::batches::{extent, in_batch};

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
        self.refuse_parked();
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
pub fn refuse(partition: PartitionId, from: Address, parcel: &Parcel) -> Option<(Address, Parcel)> {
    match parcel {
        Parcel::Routed(Routed { stamp, share, dead_letters, spans, queues, positions, .. }) => {
            let (positions, share) = (in_batch(spans.iter().map(extent).collect(), positions), *share);
            let answer = if *dead_letters {
                let (flow, epoch, batch, queues) = (stamp.flow, stamp.epoch, stamp.batch, queues.clone());
                Parcel::Deferred(Deferred { flow, epoch, batch, share, partition, positions, queues })
            } else {
                Parcel::Settled(Settled { refused: positions, ..Settled::accepting(stamp, share) })
            };
            Some((stamp.source, answer))
        }
        Parcel::Command(Command::Request { id, .. }) => Some((from, Parcel::Reply(*id, Err(Refusal::Unavailable)))),
        _ => None,
    }
}
