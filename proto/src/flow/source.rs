use std::collections::VecDeque;
use std::ops::Range;

use crate::parcel::{Batch, Deferred, Publish, Settled, Share, Stamp};
use crate::{Address, BatchSeq, CatalogIndex, Epoch, FlowId, PartitionId};

const FIRST_EPOCH: Epoch = Epoch(1);

/// A flow that has settled gives back its room for batches, unless that is for no more than this many.
const KEPT_BATCHES: usize = 4;

/// The sending side of a flow. `T` is whatever the source wants back with a batch's verdict.
#[derive(Debug)]
pub struct Flow<T> {
    id: FlowId,
    source: Address,
    epoch: Epoch,
    last_pushed: BatchSeq,
    /// In order, without those that were settled ahead of parked ones.
    pending: VecDeque<Pending<T>>,
    /// How many of `pending` wait only for partitions that were deferred, and let later batches pass.
    parked: usize,
    /// How many of `pending` have been sent in this epoch.
    sent: usize,
    last_sent: Option<BatchSeq>,
    unsettled_bytes: usize,
    unanswered_bytes: usize,
    receivers: Vec<Address>,
    from_consumer: bool,
}

#[derive(Debug)]
struct Pending<T> {
    seq: BatchSeq,
    verdict: Verdict<T>,
    /// Its size as it was pushed.
    bytes: usize,
    catalog: CatalogIndex,
    answered: Share,
    ever_sent: bool,
}

/// A settled batch. Positions may come in any order, and more than once.
#[derive(Debug)]
pub struct Verdict<T> {
    /// The batch, as it was sent.
    pub batch: Batch,
    /// What was pushed with it.
    pub context: T,
    /// Positions of records that a queue did not take, or may not have.
    pub refused: Vec<Range<u32>>,
    /// Positions of mandatory records that reached no queue.
    pub unrouted: Vec<Range<u32>>,
    /// Positions of records that wait for a partition. Empty once the batch is settled.
    pub deferred: Vec<(PartitionId, Vec<Range<u32>>)>,
}

impl<T> Flow<T> {
    /// A flow whose verdicts come to `source`.
    pub fn new(id: FlowId, source: Address) -> Self {
        Self {
            id,
            source,
            epoch: FIRST_EPOCH,
            last_pushed: BatchSeq(0),
            pending: VecDeque::new(),
            parked: 0,
            sent: 0,
            last_sent: None,
            unsettled_bytes: 0,
            unanswered_bytes: 0,
            receivers: Vec::new(),
            from_consumer: false,
        }
    }

    /// The flow's id.
    pub fn id(&self) -> FlowId {
        self.id
    }

    /// The current attempt. All of an epoch must go through one router.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The size of the batches that await a verdict. The source stops taking messages when this fills its window.
    pub fn unsettled_bytes(&self) -> usize {
        self.unsettled_bytes
    }

    /// How many batches await a verdict.
    pub fn unsettled_batches(&self) -> usize {
        self.pending.len()
    }

    /// Sets [`Stamp::from_consumer`] for what is sent from now on.
    pub fn set_from_consumer(&mut self, from_consumer: bool) {
        self.from_consumer = from_consumer;
    }

    /// The size of the batches that were sent in this epoch, and for which some answer has yet to come.
    pub fn unanswered_bytes(&self) -> usize {
        self.unanswered_bytes
    }

    /// Whether some batch has not been sent in this epoch.
    pub fn has_unsent(&self) -> bool {
        self.sent < self.pending.len()
    }

    /// Whether every verdict has been taken.
    pub fn is_settled(&self) -> bool {
        self.pending.is_empty()
    }

    /// The oldest catalog index that a router may still be asked to route by.
    pub fn oldest_catalog(&self) -> Option<CatalogIndex> {
        self.pending.front().map(|pending| pending.catalog)
    }

    /// What was pushed with the oldest unsettled batch.
    pub fn oldest_context(&self) -> Option<&T> {
        self.pending.front().map(|pending| &pending.verdict.context)
    }

    /// Adds a batch, to be routed as of `catalog`.
    pub fn push(&mut self, batch: Batch, catalog: CatalogIndex, context: T) {
        self.last_pushed.0 += 1;
        let (seq, bytes) = (self.last_pushed, batch.records.size());
        self.unsettled_bytes += bytes;
        let verdict = Verdict { batch, context, refused: Vec::new(), unrouted: Vec::new(), deferred: Vec::new() };
        self.pending.push_back(Pending { seq, verdict, bytes, catalog, answered: Share::default(), ever_sent: false });
    }

    /// The next batch to send. If it cannot be sent, the caller fails the epoch.
    pub fn poll_send(&mut self) -> Option<Publish> {
        self.poll_send_sifted(|_, _| {})
    }

    /// The same, but `sift` may take records out of a batch before it first leaves. An empty one needs no sending.
    pub fn poll_send_sifted(&mut self, mut sift: impl FnMut(&mut Batch, &mut T)) -> Option<Publish> {
        let settled_below = self.pending.front()?.seq;
        loop {
            let pending = self.pending.get_mut(self.sent)?;
            self.sent += 1;
            let (Verdict { batch, context, .. }, resent) =
                (&mut pending.verdict, std::mem::replace(&mut pending.ever_sent, true));
            if !resent {
                sift(batch, context);
            }
            if batch.records.is_empty() {
                pending.answered = Share::WHOLE;
                continue;
            }
            self.unanswered_bytes += batch.records.size();
            let stamp = Stamp {
                flow: self.id,
                source: self.source,
                epoch: self.epoch,
                batch: pending.seq,
                after: self.last_sent.replace(pending.seq),
                settled_below,
                catalog: pending.catalog,
                resent,
                from_consumer: self.from_consumer,
            };
            return Some(Publish { stamp, batch: batch.clone() });
        }
    }

    /// Takes in a verdict on part of a batch. One from a failed epoch is ignored.
    pub fn handle_settled(&mut self, from: Address, settled: Settled) {
        if !self.receivers.contains(&from) {
            self.receivers.push(from);
        }
        if let Some(verdict) = self.answer(settled.epoch, settled.batch, settled.share) {
            verdict.refused.extend(settled.refused);
            verdict.unrouted.extend(settled.unrouted);
        }
    }

    /// Takes in the news that part of a batch has to wait. That of a failed epoch is ignored.
    pub fn handle_deferred(&mut self, deferred: Deferred) {
        if let Some(verdict) = self.answer(deferred.epoch, deferred.batch, deferred.share) {
            verdict.deferred.push((deferred.partition, deferred.positions));
        }
    }

    fn answer(&mut self, epoch: Epoch, batch: BatchSeq, share: Share) -> Option<&mut Verdict<T>> {
        let index = self.pending.binary_search_by_key(&batch, |pending| pending.seq).ok();
        let pending = &mut self.pending[index.filter(|&index| index < self.sent && epoch == self.epoch)?];
        pending.answered.0 = pending.answered.0.saturating_add(share.0);
        if share != Share(0) && pending.answered == Share::WHOLE {
            self.unanswered_bytes -= pending.verdict.batch.records.size();
        }
        Some(&mut pending.verdict)
    }

    /// The oldest batch that is not parked, if all of it has been answered for.
    pub fn answered(&mut self) -> Option<&mut Verdict<T>> {
        let pending = self.pending.get_mut(self.parked)?;
        (pending.answered == Share::WHOLE).then_some(&mut pending.verdict)
    }

    /// Takes the [`Flow::answered`] batch, if none of it is deferred.
    pub fn poll_settled(&mut self) -> Option<Verdict<T>> {
        self.answered().filter(|verdict| verdict.deferred.is_empty())?;
        self.remove(self.parked)
    }

    /// Keeps the [`Flow::answered`] batch for a later epoch, and lets those behind it be settled.
    pub fn park(&mut self) {
        self.parked += usize::from(self.answered().is_some());
    }

    /// Makes [`Flow::answered`] go over the parked batches again.
    pub fn unpark(&mut self) {
        self.parked = 0;
    }

    /// Gives up on the oldest batch, as refused. The caller fails the epoch, since receivers may still expect it.
    pub fn abandon_oldest(&mut self) -> Option<Verdict<T>> {
        self.unpark();
        let mut verdict = self.remove(0)?;
        verdict.deferred.clear();
        verdict.refused.push(0..verdict.batch.records.count());
        Some(verdict)
    }

    fn remove(&mut self, index: usize) -> Option<Verdict<T>> {
        let Pending { verdict, bytes, .. } = self.pending.remove(index)?;
        self.sent -= usize::from(index < self.sent);
        self.unsettled_bytes -= bytes;
        if self.pending.is_empty() && self.pending.capacity() > KEPT_BATCHES {
            self.pending = VecDeque::new();
        }
        Some(verdict)
    }

    /// Starts a new epoch if `epoch` is the current one, and says whether it was.
    pub fn fail(&mut self, epoch: Epoch) -> bool {
        if epoch != self.epoch {
            return false;
        }
        self.epoch.0 = self.epoch.0.saturating_add(1);
        (self.parked, self.sent, self.last_sent, self.unanswered_bytes) = (0, 0, None, 0);
        for pending in &mut self.pending {
            pending.answered = Share::default();
            pending.verdict.refused.clear();
            pending.verdict.unrouted.clear();
            pending.verdict.deferred.clear();
        }
        true
    }

    /// All that have answered for any of its batches.
    pub fn receivers(&self) -> &[Address] {
        &self.receivers
    }

    /// Who must be told, besides the router, that the flow has ended.
    ///
    /// Nobody is, once an epoch has failed: a batch of that epoch may still be on its way, and only a receiver that
    /// remembers the flow knows it for a duplicate.
    pub fn receivers_to_end(&self) -> &[Address] {
        if self.epoch == FIRST_EPOCH && self.is_settled() { &self.receivers } else { &[] }
    }
}
