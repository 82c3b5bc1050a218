//! Streams of datagrams: over UDP to one node, to a multicast group, or over a Unix socket.
//!
//! A stream carries **units**, which are opaque here but for how many messages each holds. A unit that fits is one
//! datagram, and any other is split and joined again. Units arrive in order and at most once.
//!
//! [`Sender`] and `Receiver` are the whole protocol, and know no socket or clock. A [`Station`] is one node's sockets,
//! with every stream that leaves or reaches them.

mod pacer;
mod packet;
mod receiver;
mod seal;
mod sender;
mod sockets;
mod station;

#[cfg(test)]
mod tests;

use std::net::SocketAddrV4;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

pub(crate) use seal::Secrets;
pub use sender::Sender;
pub use sockets::Sockets;
pub use station::{Neighbour, Station, StreamKey};

/// The smallest and the largest MTU.
pub const MTU_RANGE: std::ops::RangeInclusive<usize> = 576..=65_000;

/// What carries a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// A Unix socket, to each node on this host.
    Unix,
    /// UDP, to each node.
    Udp,
    /// UDP, once for all the nodes that have joined this group.
    Multicast(SocketAddrV4),
}

/// What a receiver does about a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// It counts the loss and goes on.
    BestEffort,
    /// It holds back what follows, and asks again for as long as the sender keeps what is missing.
    Repaired,
}

/// How a stream is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// What carries it.
    pub medium: Medium,
    /// What is done about gaps.
    pub mode: Mode,
    /// The largest IP packet, within [`MTU_RANGE`].
    pub mtu: usize,
    /// The most that it sends.
    pub bytes_per_second: u64,
    /// How much of what has been sent is kept for repairs.
    pub window_bytes: usize,
    /// How many routers a multicast may cross, plus one.
    pub hops: u8,
}

impl Terms {
    /// The defaults for a medium. They repair, and over a network they fill less than half of a gigabit.
    pub fn new(medium: Medium) -> Self {
        let (mtu, bytes_per_second) = if medium == Medium::Unix { (65_000, 2_000_000_000) } else { (1500, 50_000_000) };
        Self { medium, mode: Mode::Repaired, mtu, bytes_per_second, window_bytes: 8 << 20, hops: 1 }
    }
}

/// What has come from one sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intake {
    /// Messages that were handed on.
    pub messages: u64,
    /// Messages that will never be.
    pub missed: u64,
    /// The places at which some are missing.
    pub gaps: u64,
    /// Datagrams that came after they had been asked for.
    pub repairs: u64,
}

impl AddAssign for Intake {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.missed += other.missed;
        self.gaps += other.gaps;
        self.repairs += other.repairs;
    }
}
