//! Runs a link on one shard after another: it leaves a saturated one, and returns when there is room.
//!
//! The pump is a future that may be polled from any thread, so it moves whole, even in the middle of a frame.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use warren_proto::wire::FrameSize;
use warren_runtime::{Balancer, Meter, Seldom, Shard, Stage};

use crate::SecureStream;
use crate::gauges::Tally;

/// How often a link looks at its shard's load, at least and at most. Links draw their own times, so that the move of one
/// shows before the next looks.
const PERIOD_MS: std::ops::Range<u64> = 500..1500;

/// A link that is less than this part of its shard's work is not worth a move.
const LEAST_PART: f32 = 0.1;

/// One of a link's streams, and the shard that it is on. Only that shard's thread takes the lock.
#[derive(Clone)]
pub(super) struct Seat(Arc<Mutex<(SecureStream, Shard)>>);

impl Seat {
    pub fn new(stream: SecureStream, shard: Shard) -> Self {
        Self(Arc::new(Mutex::new((stream, shard))))
    }

    fn lock(&self) -> MutexGuard<'_, (SecureStream, Shard)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a frame for its peer, and its messages on the shard that it is on.
    pub fn count(&self, tally: &Tally, messages: u64, frame: FrameSize) {
        tally.add_frame(frame);
        if messages > 0 {
            self.lock().1.meter(Stage::Link).batch(messages);
        }
    }

    /// Moves the socket to this thread's poller, so that the thread which had it is never woken for it.
    fn adopt(&self, shard: &Shard) -> io::Result<()> {
        let (stream, own) = &mut *self.lock();
        let socket = stream.get_mut().0.get_mut();
        (*socket, *own) = (TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?, shard.clone());
        Ok(())
    }
}

type Pump = BoxFuture<'static, io::Result<()>>;

enum Stay {
    Ended(io::Result<()>),
    Left(u16, Pump),
}

/// Runs the `pump` of these streams to its end.
pub(super) async fn carry(shard: &Shard, seats: &[Seat], pump: Pump) -> io::Result<()> {
    let home = shard.place_connection();
    let next_shard = move |shard, work: Arc<Meter>| async move { choose(shard, home, &work).await };
    roam(shard, seats, (home, pump), next_shard).await
}

/// `next_shard` is asked on each shard, with a meter of the link's work there, and completes when it is time to leave.
async fn roam<F: Future<Output = u16> + 'static>(
    shard: &Shard,
    seats: &[Seat],
    (mut place, mut pump): (u16, Pump),
    next_shard: impl Fn(Shard, Arc<Meter>) -> F + Copy + Send + 'static,
) -> io::Result<()> {
    loop {
        let seats = seats.to_vec();
        let stay = shard.run_on(place, move |shard| async move {
            seats.iter().try_for_each(|seat| seat.adopt(&shard))?;
            let (work, stage) = (Arc::new(Meter::confined()), shard.meter(Stage::Link));
            let pumping = poll_fn(|context| stage.time(|| work.time(|| pump.as_mut().poll(context))));
            io::Result::Ok(tokio::select! {
                biased;
                ended = pumping => Stay::Ended(ended),
                to = Seldom::new(next_shard(shard.clone(), work.clone())) => Stay::Left(to, pump),
            })
        });
        match stay.await.map_err(io::Error::other)?? {
            Stay::Ended(ended) => return ended,
            Stay::Left(to, moved) => (place, pump) = (to, moved),
        }
    }
}

async fn choose(shard: Shard, home: u16, work: &Meter) -> u16 {
    let mut balancer = Balancer::new(shard.clone());
    loop {
        let (before, period) = (work.read().busy_ns, Duration::from_millis(fastrand::u64(PERIOD_MS)));
        tokio::time::sleep(period).await;
        let part = Duration::from_nanos(work.read().busy_ns - before).div_duration_f32(period);
        if part >= LEAST_PART
            && let Some(overflow) = balancer.overflow().await
            && overflow.takes(part)
        {
            return overflow.to;
        } else if shard.index() != home && shard.would_fit_on(home) {
            return home;
        }
    }
}

impl AsyncRead for Seat {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.lock().0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Seat {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.lock().0).poll_write_vectored(context, slices)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.lock().0).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.lock().0).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use warren_proto::NodeId;
    use warren_runtime::{Settings, Shards};

    use super::*;
    use crate::SecureListener;
    use crate::tests::links::{key, listen};

    #[tokio::test]
    async fn a_stream_goes_on_where_it_was_however_often_it_moves() {
        let (listener, address) = listen();
        let (mut listener, key) = (SecureListener::new(listener, key(1)).unwrap(), key(1));
        let (near, (mut far, _)) = tokio::join!(key.connect(&address), listener.accept());
        let shards = Shards::start(Settings { shards: 2.try_into().unwrap(), ..Settings::new(NodeId(1)) }).unwrap();
        let seat = Seat::new(near.unwrap(), shards.first().clone());

        let (mut stream, mut visited) = (seat.clone(), BTreeSet::new());
        let pump = Box::pin(async move {
            for expected in 0.. {
                assert_eq!(stream.read_u32().await?, expected);
                visited.insert(std::thread::current().name().map(str::to_owned));
                let is_last = expected >= 500 && visited.len() == 2;
                stream.write_u8(is_last.into()).await?;
                stream.flush().await?;
                if is_last {
                    break;
                }
            }
            Ok(())
        });
        let restless = |shard: Shard, _| async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            1 - shard.index()
        };
        let peer = async {
            for number in 0.. {
                far.write_u32(number).await.and(far.flush().await).unwrap();
                if far.read_u8().await.unwrap() == 1 {
                    break;
                }
            }
        };
        let seats = [seat];
        tokio::join!(roam(shards.first(), &seats, (0, pump), restless), peer).0.unwrap();
    }
}
