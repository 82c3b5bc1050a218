use std::collections::VecDeque;
use std::ops::Range;

use crate::parcel::{Batch, Publish, Settled, Share, Stamp};
use crate::{Address, BatchSeq, CatalogIndex, Epoch, FlowId};

const FIRST_EPOCH: Epoch = Epoch(1);

/// The sending side of a flow. `T` is whatever the source wants back with a batch's verdict.
#[derive(Debug)]
pub struct Flow<T> {
    id: FlowId,
    source: Address,
    epoch: Epoch,
    /// The number of the first batch in `pending`.
    first: BatchSeq,
    pending: VecDeque<Pending<T>>,
    /// How many of `pending` have been sent in this epoch.
    sent: usize,
    last_sent: Option<BatchSeq>,
    unsettled_bytes: usize,
    receivers: Vec<Address>,
}

#[derive(Debug)]
struct Pending<T> {
    verdict: Verdict<T>,
    catalog: CatalogIndex,
    answered: Share,
    ever_sent: bool,
}

/// A settled batch. Positions may come in any order, and more than once.
#[derive(Debug)]
pub struct Verdict<T> {
    /// The batch, as it was pushed.
    pub batch: Batch,
    /// What was pushed with it.
    pub context: T,
    /// Positions of records that a queue did not take, or may not have.
    pub refused: Vec<Range<u32>>,
    /// Positions of mandatory records that reached no queue.
    pub unrouted: Vec<Range<u32>>,
}

impl<T> Flow<T> {
    /// A flow whose verdicts come to `source`.
    pub fn new(id: FlowId, source: Address) -> Self {
        Self {
            id,
            source,
            epoch: FIRST_EPOCH,
            first: BatchSeq(1),
            pending: VecDeque::new(),
            sent: 0,
            last_sent: None,
            unsettled_bytes: 0,
            receivers: Vec::new(),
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
        self.unsettled_bytes += batch.records.size();
        let verdict = Verdict { batch, context, refused: Vec::new(), unrouted: Vec::new() };
        self.pending.push_back(Pending { verdict, catalog, answered: Share::default(), ever_sent: false });
    }

    /// The next batch to send. If it cannot be sent, the caller fails the epoch.
    pub fn poll_send(&mut self) -> Option<Publish> {
        let pending = self.pending.get_mut(self.sent)?;
        let batch = BatchSeq(self.first.0 + self.sent as u64);
        self.sent += 1;
        let stamp = Stamp {
            flow: self.id,
            source: self.source,
            epoch: self.epoch,
            batch,
            after: self.last_sent.replace(batch),
            settled_below: self.first,
            catalog: pending.catalog,
            resent: std::mem::replace(&mut pending.ever_sent, true),
        };
        Some(Publish { stamp, batch: pending.verdict.batch.clone() })
    }

    /// Takes in a verdict on part of a batch. One from a failed epoch is ignored.
    pub fn handle_settled(&mut self, from: Address, settled: Settled) {
        if !self.receivers.contains(&from) {
            self.receivers.push(from);
        }
        let index = settled.batch.0.checked_sub(self.first.0).filter(|_| settled.epoch == self.epoch);
        if let Some(pending) = index.and_then(|index| self.pending.get_mut(usize::try_from(index).ok()?)) {
            pending.answered.0 = pending.answered.0.saturating_add(settled.share.0);
            pending.verdict.refused.extend(settled.refused);
            pending.verdict.unrouted.extend(settled.unrouted);
        }
    }

    /// The oldest batch, once all of it has been answered for.
    pub fn poll_settled(&mut self) -> Option<Verdict<T>> {
        self.pending.front().filter(|pending| pending.answered == Share::WHOLE)?;
        self.pop()
    }

    /// Gives up on the oldest batch, as refused. The caller fails the epoch, since receivers may still expect it.
    pub fn abandon_oldest(&mut self) -> Option<Verdict<T>> {
        let mut verdict = self.pop()?;
        verdict.refused.push(0..verdict.batch.records.count());
        Some(verdict)
    }

    fn pop(&mut self) -> Option<Verdict<T>> {
        let Pending { verdict, .. } = self.pending.pop_front()?;
        self.first.0 += 1;
        self.sent = self.sent.saturating_sub(1);
        self.unsettled_bytes -= verdict.batch.records.size();
        Some(verdict)
    }

    /// Starts a new epoch if `epoch` is the current one, and says whether it was.
    pub fn fail(&mut self, epoch: Epoch) -> bool {
        if epoch != self.epoch {
            return false;
        }
        self.epoch.0 = self.epoch.0.saturating_add(1);
        (self.sent, self.last_sent) = (0, None);
        for pending in &mut self.pending {
            pending.answered = Share::default();
            pending.verdict.refused.clear();
            pending.verdict.unrouted.clear();
        }
        true
    }

    /// Who must be told, besides the router, that the flow has ended.
    ///
    /// Nobody is, once an epoch has failed: a batch of that epoch may still be on its way, and only a receiver that
    /// remembers the flow knows it for a duplicate.
    pub fn receivers_to_end(&self) -> &[Address] {
        if self.epoch == FIRST_EPOCH && self.is_settled() { &self.receivers } else { &[] }
    }
}
