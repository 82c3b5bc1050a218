//! Takes parcels from a link's mailbox, and writes them as frames.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use tokio::io::AsyncWriteExt;
use tokio::time::Instant;
use warren_proto::parcel::Lane;
use warren_proto::wire::{Encoder, FrameSize, Wire};
use warren_runtime::{Phase, Seldom, Shard};

use super::carrier::Seat;
use super::order::{LIGHT_BYTES, Placed, Sorter, Track};
use super::pump::{FRAME_BYTES, Turn, keep_alives};
use crate::mailbox::{Mailbox, Receiver};
use crate::switchboard::{Link, Outgoing, postage};

/// How many buffers are offered to TLS in one call, which takes time in proportion to them however few it accepts.
const MAX_BUFFERS_PER_WRITE: usize = 1024;

/// What waits for the bulk connection.
enum Heavy<P> {
    /// With what it still counts for in the link's own mailbox, whose bound so holds for both.
    Parcel(Placed<P>, usize),
    End,
}

/// Ends when the node has stopped and all that waited has been written.
pub(super) async fn send<P: Wire>(
    seats: [Seat; 2],
    link: &Link<P>,
    only_routes: bool,
    shard: &Shard,
) -> io::Result<()> {
    let (stalled, heavies) = (AtomicUsize::new(0), Mailbox::new(usize::MAX, link.meters.outbound.clone()));
    let [express, bulk] = seats.map(|stream| {
        let (frame, messages, was_idle, turn) = Default::default();
        Writer { stream, link, shard, stalled: only_routes.then_some(&stalled), frame, messages, was_idle, turn }
    });
    tokio::try_join!(biased; express.send_express(&heavies), bulk.send_bulk(Receiver::new(heavies.clone()))).map(drop)
}

/// The sending half of one connection.
struct Writer<'a, P> {
    stream: Seat,
    link: &'a Link<P>,
    shard: &'a Shard,
    /// On a node that only routes: how many of the link's connections take nothing for now.
    stalled: Option<&'a AtomicUsize>,
    frame: Encoder,
    messages: u64,
    was_idle: bool,
    turn: Turn,
}

impl<P: Wire> Writer<'_, P> {
    /// Empties the mailbox, and passes on what is heavy.
    async fn send_express(mut self, heavies: &Mailbox<Heavy<P>>) -> io::Result<()> {
        let (mut waiting, mut sorter) = (Receiver::new(self.link.mailbox.clone()), Sorter::default());
        let (mut ticks, mut stopped) =
            (keep_alives(), pin!(Seldom::new(self.shard.shutdown().reached(Phase::Stopped))));
        loop {
            let mut next = tokio::select! {
                biased;
                // First, or it would have no turn while only heavy parcels keep coming.
                _ = poll_fn(|context| ticks.poll_tick(context)) => None,
                first = poll_fn(|context| waiting.poll_pop(context)) => Some(first),
                () = &mut stopped => {
                    heavies.push(Lane::Data, 0, Heavy::End);
                    return self.stream.shutdown().await;
                }
            };
            // The application may be about to answer the message that this answers. Then one write carries both.
            if self.shard.is_guest() && next.as_ref().is_some_and(|first| first.parcel.lane() == Lane::Insight) {
                tokio::task::yield_now().await;
            }
            let is_tick = next.is_none();
            while let Some(Outgoing { from, to, mut parcel }) = next {
                for parcel in parcel.split_off_light(LIGHT_BYTES).into_iter().chain([parcel]) {
                    let (track, after) = sorter.place(&parcel);
                    let placed = Placed { after, outgoing: Outgoing { from, to, parcel } };
                    match track {
                        Track::Express => self.add(&placed),
                        Track::Bulk => {
                            let bytes = self.link.mailbox.count(postage(&placed.outgoing.parcel).1);
                            heavies.push(Lane::Data, bytes, Heavy::Parcel(placed, bytes));
                        }
                    }
                }
                next = self.has_room().then(|| waiting.pop()).flatten();
            }
            self.flush(is_tick).await?;
        }
    }

    async fn send_bulk(mut self, mut heavies: Receiver<Heavy<P>>) -> io::Result<()> {
        let mut ticks = keep_alives();
        loop {
            let mut next = tokio::select! {
                biased;
                first = poll_fn(|context| heavies.poll_pop(context)) => Some(first),
                _ = poll_fn(|context| ticks.poll_tick(context)) => None,
            };
            let is_tick = next.is_none();
            while let Some(Heavy::Parcel(placed, counted_bytes)) = next {
                self.link.mailbox.add_waiting(-counted_bytes.cast_signed());
                self.add(&placed);
                next = self.has_room().then(|| heavies.pop()).flatten();
            }
            let is_end = next.is_some();
            self.flush(is_tick).await?;
            if is_end {
                return self.stream.shutdown().await;
            }
        }
    }

    fn has_room(&self) -> bool {
        self.frame.size().total().is_some_and(|bytes| bytes < FRAME_BYTES)
    }

    fn add(&mut self, placed: &Placed<P>) {
        let parcel = &placed.outgoing.parcel;
        self.messages += self.link.meters.sent.add_parcel(parcel);
        self.frame.expect_echo(parcel.echo_frames());
        placed.encode(&mut self.frame);
    }

    /// Ends the frame, which is empty if it `is_tick`, and writes it. Otherwise an empty one is not sent.
    async fn flush(&mut self, is_tick: bool) -> io::Result<()> {
        if is_tick {
            self.frame.note_idle();
        } else if self.frame.size() == FrameSize::default() {
            return Ok(());
        }
        // What is remembered keeps whole buffers alive, of which it may be small slices.
        if (is_tick && self.was_idle) || self.shard.budget().is_short() {
            self.frame.forget();
        }
        self.was_idle = is_tick;
        let size = self.frame.finish();
        self.write(size).await?;
        self.frame.clear();
        self.stream.count(&self.link.meters.sent, std::mem::take(&mut self.messages), size);
        self.turn.end_frame().await;
        Ok(())
    }

    async fn write(&mut self, size: FrameSize) -> io::Result<()> {
        let (Self { stream, link, stalled, frame, turn, .. }, size) = (self, size.to_bytes());
        let payload = frame.payload().iter().map(|buffer| &buffer[..]);
        let mut buffers =
            Vec::from_iter([&size[..]].into_iter().chain(payload).chain([frame.head()]).map(IoSlice::new));
        let mut rest = &mut buffers[..];
        while !rest.is_empty() {
            let offered = &rest[..rest.len().min(MAX_BUFFERS_PER_WRITE)];
            let written = metered(link, *stalled, stream.write_vectored(offered)).await?;
            if written == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            IoSlice::advance_slices(&mut rest, written);
            turn.spend(written).await;
        }
        metered(link, *stalled, stream.flush()).await
    }
}

/// Notes for how long a write has to wait.
async fn metered<P, T>(link: &Link<P>, stalled: Option<&AtomicUsize>, write: impl Future<Output = T>) -> T {
    let (mut write, mut since, meter) = (pin!(write), None::<Instant>, &link.meters.outbound);
    poll_fn(|context| -> Poll<T> {
        let written = write.as_mut().poll(context);
        let before = std::mem::replace(&mut since, written.is_pending().then(Instant::now));
        match before {
            Some(before) => meter.stalled(before.elapsed()),
            None if written.is_pending() => meter.stall(),
            None => {}
        }
        if let Some(stalled) = stalled.filter(|_| before.is_some() != written.is_pending()) {
            let any = if written.is_pending() {
                stalled.fetch_add(1, Relaxed) + 1
            } else {
                stalled.fetch_sub(1, Relaxed) - 1
            };
            // A parcel that has to wait keeps alive the whole frame that it came in.
            link.mailbox.set_least_bytes(if any > 0 { FRAME_BYTES } else { 0 });
        }
        written
    })
    .await
}
