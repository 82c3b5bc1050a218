//! What a node counts of its links.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use warren_proto::NodeId;
use warren_proto::wire::{FrameSize, Wire};
use warren_runtime::{Meter, StageCounts};

use crate::datagram::Intake;

/// What has crossed to and from one peer, over all the links to it.
#[derive(Debug, Default)]
pub(crate) struct PeerMeters {
    /// Of the mailbox, and of the writes that had to wait.
    pub(crate) outbound: Arc<Meter>,
    pub(crate) sent: Tally,
    pub(crate) received: Tally,
    pub(crate) datagrams: Mutex<Intake>,
}

impl PeerMeters {
    pub(crate) fn datagrams(&self) -> Intake {
        *self.datagrams.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    messages: [AtomicU64; 4],
    bytes: AtomicU64,
}

impl Tally {
    /// Only the task that carries the link may call it.
    pub(crate) fn add_frame(&self, size: FrameSize) {
        add(&self.bytes, (FrameSize::BYTES + size.total().unwrap_or(0)) as u64);
    }

    /// The same holds for this, which also says how many messages the parcel has.
    pub(crate) fn add_parcel(&self, parcel: &impl Wire) -> u64 {
        let Some((leg, count)) = parcel.messages() else { return 0 };
        add(&self.messages[leg as usize], count.into());
        count.into()
    }

    pub(crate) fn read(&self) -> Crossed {
        Crossed { messages: self.messages.each_ref().map(|count| count.load(Relaxed)), bytes: self.bytes.load(Relaxed) }
    }
}

fn add(cell: &AtomicU64, amount: u64) {
    cell.store(cell.load(Relaxed) + amount, Relaxed);
}

/// What has crossed in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Crossed {
    /// Messages by [`warren_proto::wire::Leg`], each time that they were mentioned.
    pub messages: [u64; 4],
    /// Bytes of frames, before encryption.
    pub bytes: u64,
}

/// The state of the links to one peer, since the node started.
#[derive(Clone, Copy, Debug)]
pub struct LinkReading {
    /// The other node.
    pub peer: NodeId,
    /// Whether there is a link now.
    pub is_up: bool,
    /// To the peer.
    pub sent: Crossed,
    /// From the peer.
    pub received: Crossed,
    /// What has come from it as datagrams, beside the link.
    pub datagrams: Intake,
    /// What waits to be sent, for how long, and how long the socket took nothing.
    pub outbound: StageCounts,
}

/// The sum over every peer since the node started, with those that have left.
#[derive(Clone, Copy, Debug, Default)]
pub struct LinkTotals {
    /// Bytes of frames, before encryption.
    pub sent_bytes: u64,
    /// What has come as datagrams.
    pub datagrams: Intake,
    /// As [`LinkReading::outbound`].
    pub outbound: StageCounts,
}

impl LinkTotals {
    pub(crate) fn plus(mut self, link: LinkReading) -> Self {
        self.sent_bytes += link.sent.bytes;
        self.datagrams += link.datagrams;
        self.outbound += link.outbound;
        self
    }
}
