//! Runs a link: both of its connections, in both directions at once.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior};
use warren_proto::wire::Wire;
use warren_runtime::{Phase, Seldom, Shard};

use super::carrier::Seat;
use super::receiving::receive;
use super::sending::send;
use crate::switchboard::Link;
use crate::{SecureStream, Switchboard};

/// A frame takes no more parcels from this size on. It is one allocation at the far end, which any message in it keeps
/// alive, and it should still be in the cache when it is used. Also how much a link moves before other tasks get a turn.
pub(super) const FRAME_BYTES: usize = 256 * 1024;

/// How often an idle connection carries an empty frame.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// A link is given up when nothing has come on one of its connections for this many keep-alives.
const MAX_SILENT_KEEP_ALIVES: u32 = 4;

/// How long a stopping node waits for a peer to take its last frames. Then it closes the link anyway.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Gives a stream room for a whole frame and what TLS adds to it, so that it leaves in one system call.
pub(super) fn with_room_for_frames(mut stream: SecureStream) -> SecureStream {
    match &mut stream {
        SecureStream::Client(stream) => stream.get_mut().1.set_buffer_limit(Some(2 * FRAME_BYTES)),
        SecureStream::Server(stream) => stream.get_mut().1.set_buffer_limit(Some(2 * FRAME_BYTES)),
    }
    stream
}

/// Runs until the link ends, which is `Ok` if either node closed it in order to stop. `shard` is any of the node's.
pub(super) async fn run<P: Wire>(
    seats: [Seat; 2],
    link: &Link<P>,
    switchboard: &Switchboard<P>,
    shard: &Shard,
) -> io::Result<()> {
    // For each connection, keep-alive periods since anything came.
    let silences = [0, 0].map(AtomicU32::new);
    let watch = async {
        let mut ticks = keep_alives();
        while silences.iter().all(|silence| silence.fetch_add(1, Relaxed) < MAX_SILENT_KEEP_ALIVES) {
            ticks.tick().await;
        }
    };
    let close = async {
        shard.shutdown().reached(Phase::Stopped).await;
        tokio::time::sleep(CLOSE_TIMEOUT).await;
    };
    tokio::select! {
        biased;
        // Having closed its half, it waits for the peer to close: unread input would turn the close into a reset.
        Err(error) = send(seats.clone(), link, switchboard.only_routes(), shard) => Err(error),
        ended = receive(seats, &silences, link, switchboard, shard.budget()) => ended,
        () = Seldom::new(watch) => Err(io::Error::new(ErrorKind::TimedOut, "it has gone silent")),
        () = Seldom::new(close) => Ok(()),
    }
}

/// Ticks that were missed are not made up, so a node that was itself stalled does not blame its peer.
pub(super) fn keep_alives() -> Interval {
    let mut ticks = tokio::time::interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// What one direction of a connection has moved since it last let other tasks run.
#[derive(Default)]
pub(super) struct Turn {
    in_this_frame: usize,
    before: usize,
}

impl Turn {
    /// Only a frame that is larger than usual is interrupted. It keeps every node on its way busy at once, so those
    /// that share a core let each other have that too. The offers never pause as a resting shard's do: the nodes that
    /// keep the core are the ones that a quiet client's message has to pass.
    pub async fn spend(&mut self, bytes: usize) {
        self.in_this_frame += bytes;
        if self.in_this_frame >= 2 * FRAME_BYTES {
            std::thread::yield_now();
            self.end_frame().await;
        }
    }

    pub async fn end_frame(&mut self) {
        self.before += std::mem::take(&mut self.in_this_frame);
        if self.before >= FRAME_BYTES {
            self.before = 0;
            tokio::task::yield_now().await;
        }
    }
}
