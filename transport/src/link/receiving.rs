//! Reads a link's frames, and hands their parcels to services.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;
use warren_proto::wire::{Decoder, FrameSize, Payloads, Wire};
use warren_runtime::Budget;

use super::carrier::Seat;
use super::order::{Merger, Placed, Track};
use super::pump::{FRAME_BYTES, KEEP_ALIVE, Turn};
use crate::Switchboard;
use crate::switchboard::{Link, Outgoing};

/// How long a link waits before it looks again whether a swamped router has caught up.
const SWAMPED_PAUSE: Duration = Duration::from_millis(1);

/// Ends when the peer has closed both connections. It waits for no service that waits for anything, so a link always
/// drains.
pub(super) async fn receive<P: Wire>(
    [express, bulk]: [Seat; 2],
    silences: &[AtomicU32; 2],
    link: &Link<P>,
    switchboard: &Switchboard<P>,
    budget: &Budget,
) -> io::Result<()> {
    let junction = Junction { link, switchboard, budget, merger: Mutex::default(), progress: Notify::new() };
    let reader = |stream, track| Reader { stream, silence: &silences[track as usize], turn: Turn::default() };
    let read = |stream, track: Track| junction.read(reader(stream, track), track);
    tokio::try_join!(biased; read(express, Track::Express), read(bulk, Track::Bulk)).map(drop)
}

/// Where the two connections meet. Nobody waits for its lock, since one task reads both.
struct Junction<'a, P> {
    link: &'a Link<P>,
    switchboard: &'a Switchboard<P>,
    budget: &'a Budget,
    merger: Mutex<Merger<Outgoing<P>>>,
    /// More has come on the express connection.
    progress: Notify,
}

impl<P: Wire> Junction<'_, P> {
    async fn read(&self, mut reader: Reader<'_>, track: Track) -> io::Result<()> {
        let (mut head, mut earlier, mut parcels) = (Vec::new(), Payloads::default(), Vec::new());
        while let Some(size) = reader.read_size().await? {
            let mut payload = Vec::new();
            reader.read(&mut payload, size.payload_bytes).await?;
            head.clear();
            head.shrink_to(FRAME_BYTES);
            reader.read(&mut head, size.head_bytes).await?;
            let payload = if payload.is_empty() { Bytes::new() } else { self.budget.share(payload) };
            let share = |joined| self.budget.share(joined);
            let frame = Decoder::new(&payload, &head).after(&earlier, &share);
            Placed::decode_all(frame, &mut parcels).map_err(io::Error::other)?;
            while parcels.last().is_some_and(|last| !self.merger().can_take(track, last.after)) {
                // The peer's keep-alives lie unread meanwhile, and the other connection shows whether it is there.
                reader.silence.store(0, Relaxed);
                _ = tokio::time::timeout(KEEP_ALIVE, self.progress.notified()).await;
            }
            reader.stream.count(&self.link.meters.received, self.deliver(track, parcels.drain(..)), size);
            earlier.keep(payload, size.kept_payloads);
            reader.turn.end_frame().await;
            while self.switchboard.is_swamped() {
                tokio::time::sleep(SWAMPED_PAUSE).await;
            }
        }
        Ok(())
    }

    fn merger(&self) -> MutexGuard<'_, Merger<Outgoing<P>>> {
        self.merger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a frame's parcels, and says how many messages they carry.
    fn deliver(&self, track: Track, parcels: impl Iterator<Item = Placed<P>>) -> u64 {
        let (mut merger, mut messages) = (self.merger(), 0);
        for Placed { after, outgoing: next } in parcels {
            messages += self.link.meters.received.add_parcel(&next.parcel);
            merger.take(track, after, next, |it| self.switchboard.deliver(self.link, it.from, it.to, it.parcel));
        }
        if track == Track::Express {
            self.progress.notify_one();
        }
        messages
    }
}

/// The receiving half of one connection.
struct Reader<'a> {
    stream: Seat,
    silence: &'a AtomicU32,
    turn: Turn,
}

impl Reader<'_> {
    /// `None` if the peer closed the connection between frames.
    async fn read_size(&mut self) -> io::Result<Option<FrameSize>> {
        let mut size = [0; FrameSize::BYTES];
        let first = self.stream.read(&mut size).await.map_err(plainly)?;
        if first == 0 {
            return Ok(None);
        }
        self.silence.store(0, Relaxed);
        self.stream.read_exact(&mut size[first..]).await.map_err(plainly)?;
        Ok(Some(FrameSize::from_bytes(size)))
    }

    /// A size that cannot be reserved ends the link. Memory is touched only as bytes arrive.
    async fn read(&mut self, buffer: &mut Vec<u8>, bytes: u64) -> io::Result<()> {
        let bytes = usize::try_from(bytes).map_err(io::Error::other)?;
        buffer.try_reserve_exact(bytes)?;
        let mut room = buffer.limit(bytes);
        while room.has_remaining_mut() {
            // TLS would go on reading for as long as the peer keeps up.
            match self.stream.read_buf(&mut (&mut room).limit(FRAME_BYTES)).await.map_err(plainly)? {
                0 => return Err(plainly(ErrorKind::UnexpectedEof.into())),
                bytes => self.turn.spend(bytes).await,
            }
            self.silence.store(0, Relaxed);
        }
        Ok(())
    }
}

/// Rewords the usual end of a link, for which rustls has a paragraph.
fn plainly(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::new(ErrorKind::UnexpectedEof, "its connection was cut"),
        _ => error,
    }
}
