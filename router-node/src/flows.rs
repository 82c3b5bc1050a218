//! What a router remembers of each flow. It may forget any of it: the next batch then shows as a gap.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use warren_proto::flow::{Admission, Chain};
use warren_proto::parcel::{Parcel, Publish, Stamp};
use warren_proto::{Address, BatchSeq, Epoch, FlowId, NodeId, PartitionId, Port, Timestamp};

use crate::Outlet;

/// Bytes of batches that may wait for the router's catalog to catch up with their stamps, which usually takes less
/// than a round trip. At the limit, a batch that would have to wait fails its epoch, and its source sends it again.
pub const MAX_WAITING_BYTES: usize = 4 * 1024 * 1024;

/// How long a flow may wait for the catalog without a batch getting through. Then the router is probably cut off from
/// it, so the epoch fails and the source may try another router.
pub const MAX_CATALOG_WAIT: Duration = Duration::from_secs(5);

/// Whether a batch has been routed before. Streams of datagrams keep no marks, so a router must send each batch once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Past {
    New,
    Routed,
    /// Another router may have had it.
    Unknown,
}

pub(crate) struct FlowState {
    id: FlowId,
    pub(crate) source: Address,
    chain: Chain,
    pub(crate) epoch: Epoch,
    /// The rest of this epoch is dropped.
    failed: bool,
    /// The last batch that any router has routed, if this one has had every epoch since it knew.
    routed: Option<BatchSeq>,
    /// The last batch that each receiver was sent in this epoch.
    pub(crate) last_sent: HashMap<Address, BatchSeq>,
    /// Partitions that missed a batch of this epoch, and so are sent no more of it.
    pub(crate) deferred: Vec<PartitionId>,
    /// The router, if any, through which this epoch reaches each node at another site. Two ways would mix up its order.
    pub(crate) ways: Vec<(NodeId, Option<Address>)>,
    /// Admitted batches, of which the first is stamped ahead of the router.
    pub(crate) waiting: VecDeque<Publish>,
    /// When a batch last came with none waiting, or one that waited was routed.
    pub(crate) moved_at: Timestamp,
}

impl FlowState {
    pub(crate) fn new(stamp: &Stamp, now: Timestamp) -> Self {
        Self {
            id: stamp.flow,
            source: stamp.source,
            chain: Chain::default(),
            epoch: stamp.epoch,
            failed: false,
            routed: (stamp.epoch.0 <= 1 && stamp.after.is_none()).then_some(BatchSeq(0)),
            last_sent: HashMap::default(),
            deferred: Vec::new(),
            ways: Vec::new(),
            waiting: VecDeque::new(),
            moved_at: now,
        }
    }

    /// Whether a batch is the next of a healthy epoch. A gap fails the epoch.
    pub(crate) fn admit(&mut self, stamp: &Stamp, waiting_bytes: &mut usize, outlet: &mut impl Outlet) -> bool {
        if stamp.epoch > self.epoch {
            self.drop_epoch(waiting_bytes);
            self.routed = self.routed.filter(|_| stamp.epoch.0 - self.epoch.0 == 1);
            (self.epoch, self.source, self.failed) = (stamp.epoch, stamp.source, false);
        }
        match self.chain.admit(stamp) {
            Admission::InOrder => return !self.failed,
            Admission::Gap => self.fail(waiting_bytes, outlet),
            Admission::Stale => {}
        }
        false
    }

    /// Notes that a batch is being routed, and says whether it has been before.
    #[inline]
    pub(crate) fn note_routed(&mut self, stamp: &Stamp) -> Past {
        match self.routed {
            Some(last) if stamp.batch <= last => return Past::Routed,
            None if stamp.resent => return Past::Unknown,
            _ => self.routed = Some(stamp.batch),
        }
        Past::New
    }

    /// Tells the source, once, to send again.
    pub(crate) fn fail(&mut self, waiting_bytes: &mut usize, outlet: &mut impl Outlet) {
        if !std::mem::replace(&mut self.failed, true) {
            self.drop_epoch(waiting_bytes);
            // If this cannot be sent the link is down, and the source fails the epoch by itself.
            _ = outlet.send(self.source, Parcel::EpochFailed(self.id, self.epoch));
        }
    }

    /// Lets go of what belongs to the current epoch.
    pub(crate) fn drop_epoch(&mut self, waiting_bytes: &mut usize) {
        self.last_sent.clear();
        self.deferred.clear();
        self.ways.clear();
        *waiting_bytes -= std::mem::take(&mut self.waiting).iter().map(waiting_size).sum::<usize>();
    }

    /// Whether a batch of this epoch went to `node`, or through it.
    pub(crate) fn has_used(&self, node: NodeId) -> bool {
        self.last_sent.keys().copied().chain(self.relays()).any(|receiver| receiver.node == node)
    }

    /// Whether a batch of this epoch was bound for `partition`.
    pub(crate) fn concerns(&self, partition: PartitionId) -> bool {
        self.deferred.contains(&partition) || self.last_sent.keys().any(|to| to.port == Port::Partition(partition))
    }

    /// The routers that pass this epoch on. One may come twice.
    pub(crate) fn relays(&self) -> impl Iterator<Item = Address> {
        self.ways.iter().filter_map(|&(_, relay)| relay)
    }
}

/// What a batch counts towards [`MAX_WAITING_BYTES`].
pub(crate) fn waiting_size(publish: &Publish) -> usize {
    size_of::<Publish>() + publish.batch.records.size()
}
