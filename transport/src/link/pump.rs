//! Moves frames over one connection, in both directions at once.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Interval, MissedTickBehavior};
use warren_proto::Port;
use warren_proto::parcel::Lane;
use warren_proto::wire::{Decoder, Encoder, Field, FrameSize, Malformed, Payloads, Wire};
use warren_runtime::{Budget, Phase, Seldom, Shard};

use super::carrier::Seat;
use crate::gauges::Tally;
use crate::mailbox::Receiver;
use crate::switchboard::{Link, Outgoing};
use crate::{SecureStream, Switchboard};

/// A frame takes no more parcels from this size on. It is one allocation at the far end, which any message in it keeps
/// alive, and it should still be in the cache when it is used. Also how much a link moves before other tasks get a turn.
const FRAME_BYTES: usize = 256 * 1024;

/// How many buffers are offered to TLS in one call, which takes time in proportion to them however few it accepts.
const MAX_BUFFERS_PER_WRITE: usize = 1024;

/// How often an idle link carries an empty frame.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// A link is given up when nothing has come for this many keep-alives.
const MAX_SILENT_KEEP_ALIVES: u32 = 4;

/// How long a link waits before it looks again whether a swamped router has caught up.
const SWAMPED_PAUSE: Duration = Duration::from_millis(1);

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
    stream: Seat,
    link: &Link<P>,
    switchboard: &Switchboard<P>,
    shard: &Shard,
) -> io::Result<()> {
    let silence = AtomicU32::new(0);
    let reader = Reader { stream: stream.clone(), silence: &silence, budget: shard.budget() };
    let watch = async {
        let mut ticks = keep_alives();
        while silence.fetch_add(1, Relaxed) < MAX_SILENT_KEEP_ALIVES {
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
        Err(error) = send(stream, link, switchboard.only_routes(), shard) => Err(error),
        ended = reader.receive(link, switchboard) => ended,
        () = Seldom::new(watch) => Err(io::Error::new(ErrorKind::TimedOut, "it has gone silent")),
        () = close => Ok(()),
    }
}

/// Ticks that were missed are not made up, so a node that was itself stalled does not blame its peer.
fn keep_alives() -> Interval {
    let mut ticks = tokio::time::interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

async fn send<P: Wire>(mut stream: Seat, link: &Link<P>, only_routes: bool, shard: &Shard) -> io::Result<()> {
    let (mut frame, mut ticks, mut turn) = (Encoder::default(), keep_alives(), Turn::default());
    let (mut waiting, mut was_idle) = (Receiver::new(link.mailbox.clone()), false);
    let mut stopped = pin!(shard.shutdown().reached(Phase::Stopped));
    loop {
        let mut next = tokio::select! {
            biased;
            first = poll_fn(|context| waiting.poll_pop(context)) => Some(first),
            _ = ticks.tick() => None,
            () = &mut stopped => return stream.shutdown().await,
        };
        // The application may be about to answer the message that this answers. Then one write carries both.
        if shard.is_guest() && next.as_ref().is_some_and(|first| first.parcel.lane() == Lane::Insight) {
            tokio::task::yield_now().await;
        }
        let (is_tick, mut messages) = (next.is_none(), 0);
        while let Some(Outgoing { from, to, parcel }) = next {
            messages += link.meters.sent.add_parcel(&parcel);
            frame.expect_echo(parcel.echo_frames());
            from.encode(&mut frame);
            to.encode(&mut frame);
            parcel.encode(&mut frame);
            next = frame.size().total().filter(|&bytes| bytes < FRAME_BYTES).and_then(|_| waiting.pop());
        }
        if is_tick {
            frame.note_idle();
        }
        // What is remembered keeps whole buffers alive, of which it may be small slices.
        if (is_tick && was_idle) || shard.budget().is_short() {
            frame.forget();
        }
        was_idle = is_tick;
        let size = frame.finish();
        {
            let (mut writing, mut stalled_at) = (pin!(write_frame(&mut stream, size, &frame)), None::<Instant>);
            poll_fn(|context| {
                let (written, meter) = (writing.as_mut().poll(context), &link.meters.outbound);
                match std::mem::replace(&mut stalled_at, written.is_pending().then(Instant::now)) {
                    Some(since) => meter.stalled(since.elapsed()),
                    None if written.is_pending() => meter.stall(),
                    None => {}
                }
                if only_routes {
                    // A parcel that has to wait keeps alive the whole frame that it came in.
                    link.mailbox.set_least_bytes(if written.is_pending() { FRAME_BYTES } else { 0 });
                }
                written
            })
            .await?;
        }
        frame.clear();
        count(&link.meters.sent, &stream, messages, size);
        turn.spend(size).await;
    }
}

fn count(tally: &Tally, seat: &Seat, messages: u64, frame: FrameSize) {
    tally.add_frame(frame);
    if messages > 0 {
        seat.count(messages);
    }
}

async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), size: FrameSize, frame: &Encoder) -> io::Result<()> {
    let size = size.to_bytes();
    let payload = frame.payload().iter().map(|buffer| &buffer[..]);
    let mut buffers: Vec<_> = [&size[..]].into_iter().chain(payload).chain([frame.head()]).map(IoSlice::new).collect();
    let mut rest = &mut buffers[..];
    while !rest.is_empty() {
        let written = stream.write_vectored(&rest[..rest.len().min(MAX_BUFFERS_PER_WRITE)]).await?;
        if written == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut rest, written);
    }
    stream.flush().await
}

/// What one direction has moved since it last let other tasks run.
#[derive(Default)]
struct Turn(usize);

impl Turn {
    async fn spend(&mut self, frame: FrameSize) {
        self.0 = self.0.saturating_add(frame.total().unwrap_or(usize::MAX));
        if self.0 >= FRAME_BYTES {
            self.0 = 0;
            tokio::task::yield_now().await;
        }
    }
}

struct Reader<'a> {
    stream: Seat,
    /// Keep-alive periods since anything came.
    silence: &'a AtomicU32,
    budget: &'a Budget,
}

impl Reader<'_> {
    /// Never waits for a service that waits for anything, so a link always drains.
    async fn receive<P: Wire>(mut self, link: &Link<P>, switchboard: &Switchboard<P>) -> io::Result<()> {
        let (mut head, mut earlier, mut turn) = (Vec::new(), Payloads::default(), Turn::default());
        while let Some(size) = self.read_size().await? {
            let mut payload = Vec::new();
            self.read(&mut payload, size.payload_bytes).await?;
            head.clear();
            head.shrink_to(FRAME_BYTES);
            self.read(&mut head, size.head_bytes).await?;
            let payload = if payload.is_empty() { Bytes::new() } else { self.budget.share(payload) };
            let share = |joined| self.budget.share(joined);
            let messages = deliver(Decoder::new(&payload, &head).after(&earlier, &share), link, switchboard)
                .map_err(io::Error::other)?;
            count(&link.meters.received, &self.stream, messages, size);
            earlier.keep(payload, size.kept_payloads);
            turn.spend(size).await;
            while switchboard.is_swamped() {
                tokio::time::sleep(SWAMPED_PAUSE).await;
            }
        }
        Ok(())
    }

    /// `None` if the peer closed the link between frames.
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
            if self.stream.read_buf(&mut room).await.map_err(plainly)? == 0 {
                return Err(plainly(ErrorKind::UnexpectedEof.into()));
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

/// Hands a frame's parcels over, and says how many messages they carry.
fn deliver<P: Wire>(mut frame: Decoder<'_>, link: &Link<P>, switchboard: &Switchboard<P>) -> Result<u64, Malformed> {
    let mut messages = 0;
    while frame.remaining_bytes() > 0 {
        let (from, to, parcel) = (Port::decode(&mut frame)?, Port::decode(&mut frame)?, P::decode(&mut frame)?);
        messages += link.meters.received.add_parcel(&parcel);
        switchboard.deliver(link, from, to, parcel);
    }
    Ok(messages)
}
