//! Units that have arrived, on their way to this node's partitions.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use warren_catalog::{Change, Update};
use warren_proto::parcel::{Parcel, Routed, Share, Span, Stamp};
use warren_proto::record::Records;
use warren_proto::{Address, BatchSeq, CatalogIndex, Epoch, FlowId, PartitionId, Port, QueueId, VhostId};
use warren_runtime::Shard;
use warren_transport::Outbox;

use crate::unit::{catalog_of, unpack};

/// Bytes that may wait for the catalog or for partitions. Past it, datagrams are dropped, and show as a gap.
const MAX_WAITING_BYTES: usize = 8 * 1024 * 1024;

/// How long a unit waits for this node to hear of the definitions that it was routed by, which may name a new queue.
/// Then it goes to the queues that are known.
const MAX_CATALOG_WAIT: Duration = Duration::from_secs(1);

/// After this much quiet a partition gets a new epoch, in case it has forgotten the flow.
const QUIET: Duration = Duration::from_secs(60);

/// Where a queue is.
type Home = (PartitionId, VhostId);

/// What is sent to one partition.
struct Outflow {
    stamp: Stamp,
    sent_at: Instant,
    /// The size and the number of messages of each batch that it has yet to take.
    unsettled: BTreeMap<BatchSeq, (usize, u64)>,
}

pub(crate) struct Inbound {
    shard: Shard,
    index: CatalogIndex,
    /// When this run of the node registered.
    since: Option<CatalogIndex>,
    /// The partitions here that are not replicated.
    partitions: HashMap<PartitionId, Option<Outflow>>,
    /// Their queues, and since when each has been here.
    queues: HashMap<QueueId, (Home, CatalogIndex)>,
    /// This round's units, back to back, and where each ends.
    arrivals: (Vec<u8>, Vec<usize>),
    units: VecDeque<Bytes>,
    waiting_bytes: usize,
    /// Since when the first unit has waited for the catalog, and the highest index that was waited for in vain.
    stalled_at: Option<Instant>,
    forgone: CatalogIndex,
    /// Messages that arrived, and that a partition then could not be given.
    pub dropped: u64,
}

impl Inbound {
    pub fn new(shard: Shard) -> Self {
        let (index, since, partitions, queues, arrivals, units, waiting_bytes, stalled_at, forgone, dropped) =
            Default::default();
        Self { shard, index, since, partitions, queues, arrivals, units, waiting_bytes, stalled_at, forgone, dropped }
    }

    /// When this run of the node registered, if the catalog has said so yet.
    pub fn since(&self) -> Option<CatalogIndex> {
        self.since
    }

    pub fn handle_update(&mut self, update: &Update) {
        self.index = update.index;
        let mut known = update.snapshot.is_some().then(|| std::mem::take(&mut self.queues));
        for change in &update.changes {
            match change {
                Change::NodeSet(node) if node.session == self.shard.session() => self.since = Some(node.since),
                Change::PartitionSet(it) if it.node == self.shard.node() && !it.is_replicated() => {
                    self.partitions.entry(it.id).or_default();
                }
                _ => {}
            }
        }
        for change in &update.changes {
            match change {
                Change::QueueAdded(queue) | Change::QueueChanged { after: queue, .. } => {
                    let before = known.as_mut().unwrap_or(&mut self.queues).remove(&queue.id);
                    if self.partitions.contains_key(&queue.partition) {
                        let since = before.map_or(update.index, |(_, since)| since);
                        self.queues.insert(queue.id, ((queue.partition, queue.vhost), since));
                    }
                }
                Change::QueueRemoved(queue) => _ = self.queues.remove(&queue.id),
                _ => {}
            }
        }
    }

    pub fn has_room(&self) -> bool {
        self.waiting_bytes < MAX_WAITING_BYTES
    }

    pub fn add(&mut self, unit: &[u8]) {
        let (bytes, ends) = &mut self.arrivals;
        bytes.extend_from_slice(unit);
        ends.push(bytes.len());
        self.waiting_bytes += unit.len();
    }

    /// When [`Self::flush`] is next due, unless something happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.stalled_at.map(|at| at + MAX_CATALOG_WAIT)
    }

    /// Sends each partition one batch with what has come for it.
    pub fn flush(&mut self, now: Instant, outbox: &Outbox) {
        let (mut bytes, ends) = std::mem::take(&mut self.arrivals);
        if !ends.is_empty() {
            bytes.shrink_to_fit();
            let (bytes, mut start) = (self.shard.budget().share(bytes), 0);
            self.units.extend(ends.into_iter().map(|end| bytes.slice(std::mem::replace(&mut start, end)..end)));
        }
        let mut parts = BTreeMap::new();
        while let Some(unit) = self.units.front() {
            let catalog = catalog_of(unit).unwrap_or_default();
            if catalog > self.index.max(self.forgone) {
                if now < *self.stalled_at.get_or_insert(now) + MAX_CATALOG_WAIT {
                    break;
                }
                self.forgone = catalog;
            }
            self.stalled_at = None;
            let unit = self.units.pop_front().unwrap_or_default();
            self.waiting_bytes -= unit.len();
            // What was sent before this run began is for an earlier one, or has been replayed.
            if self.since.is_some_and(|since| catalog >= since) {
                unpack(unit, |queues, records| self.deal(catalog, queues, records, &mut parts));
            }
        }
        parts.into_iter().for_each(|(home, part)| self.send(home, part, now, outbox));
    }

    fn deal(&self, catalog: CatalogIndex, queues: &[QueueId], bytes: Bytes, parts: &mut BTreeMap<Home, Part>) {
        // A queue that has moved here since is served, as of that index, by the node that it came from.
        let here = |id| self.queues.get(id).filter(|&&(_, since)| catalog >= since).map(|&(home, _)| (home, *id));
        let mut targets: Vec<_> = queues.iter().filter_map(here).collect();
        let Some(records) = (!targets.is_empty()).then(|| Records::parse(bytes)).flatten() else { return };
        targets.sort_unstable();
        for targets in targets.chunk_by(|this, next| this.0 == next.0) {
            let part = parts.entry(targets[0].0).or_default();
            let queues = part.list(targets.iter().map(|&(_, queue)| queue));
            part.spans.push(Span { position: part.messages, records: records.clone(), queues });
            (part.messages, part.bytes) = (part.messages + records.count(), part.bytes + records.size());
        }
    }

    fn send(&mut self, (partition, vhost): Home, part: Part, now: Instant, outbox: &Outbox) {
        let Part { spans, queues, messages, bytes } = part;
        let (node, Some(outflow)) = (self.shard.node(), self.partitions.get_mut(&partition)) else { return };
        let outflow = outflow
            .get_or_insert_with(|| Outflow::new(self.shard.next_flow(), Address { node, port: Port::Cast }, now));
        if now - std::mem::replace(&mut outflow.sent_at, now) > QUIET && outflow.unsettled.is_empty() {
            outflow.begin_epoch();
        }
        let batch = BatchSeq(outflow.stamp.batch.0 + 1);
        let stamp = Stamp { batch, settled_below: batch, catalog: self.index, ..outflow.stamp };
        let routed =
            Routed { stamp, vhost, share: Share::WHOLE, dead_letters: false, spans, queues, positions: Vec::new() };
        if outbox.send(Port::Cast, Address { node, port: Port::Partition(partition) }, Parcel::Routed(routed)).is_ok() {
            outflow.stamp = Stamp { after: Some(batch), ..stamp };
            outflow.unsettled.insert(batch, (bytes, messages.into()));
            self.waiting_bytes += bytes;
        } else {
            self.dropped += u64::from(messages);
        }
    }

    /// Takes in a partition's answer.
    pub fn handle_answer(&mut self, partition: PartitionId, answer: Parcel) {
        let Some(Some(outflow)) = self.partitions.get_mut(&partition) else { return };
        match answer {
            Parcel::Settled(it) => {
                self.waiting_bytes -= outflow.unsettled.remove(&it.batch).map_or(0, |(bytes, _)| bytes)
            }
            Parcel::EpochFailed(_, epoch) if epoch == outflow.stamp.epoch => {
                for (bytes, messages) in std::mem::take(&mut outflow.unsettled).into_values() {
                    (self.waiting_bytes, self.dropped) = (self.waiting_bytes - bytes, self.dropped + messages);
                }
                outflow.begin_epoch();
            }
            _ => {}
        }
    }
}

impl Outflow {
    fn new(flow: FlowId, source: Address, now: Instant) -> Self {
        let (batch, after, settled_below, catalog, resent, from_consumer) = Default::default();
        let stamp =
            Stamp { flow, source, epoch: Epoch(1), batch, after, settled_below, catalog, resent, from_consumer };
        Self { stamp, sent_at: now, unsettled: BTreeMap::new() }
    }

    fn begin_epoch(&mut self) {
        (self.stamp.epoch.0, self.stamp.after) = (self.stamp.epoch.0.saturating_add(1), None);
    }
}

/// What one partition gets of a round.
#[derive(Default)]
struct Part {
    spans: Vec<Span>,
    queues: Vec<QueueId>,
    messages: u32,
    bytes: usize,
}

impl Part {
    /// Where these queues are listed, which is where the last span's are if they are the same.
    fn list(&mut self, queues: impl Iterator<Item = QueueId> + Clone) -> Range<u32> {
        let last = self.spans.last().map_or(0, |span| span.queues.start);
        if !self.queues[last as usize..].iter().copied().eq(queues.clone()) {
            let start = self.queues.len() as u32;
            self.queues.extend(queues);
            return start..self.queues.len() as u32;
        }
        last..self.queues.len() as u32
    }
}
