//! The task of one connection: it moves bytes between a stream and the front, and keeps none of its own.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, DuplexStream};
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::Instant;
use warren_access::TlsStream;
use warren_runtime::{Awaited, Stage};

use super::balance::{self, Arrival};
use super::entrance::Socket;
use super::turns::{Standing, Work};
use super::{Driver, Shared, act};
use crate::ConnectionId;
use crate::limits::READ_BYTES;

/// Pieces of output in one write: 64 large bodies, and the frames between them.
const MAX_SLICES: usize = 128;

/// After so many reads of at most this size with no write to any client, nobody is taken to wait for what they bring.
const INTAKE_READS: u32 = 256;
const INTAKE_READ_BYTES: usize = 16 * 1024;

trait Stream: AsyncRead + AsyncWrite + Unpin + 'static {
    /// Takes it off this thread's runtime.
    fn park(self) -> io::Result<Socket>;
}

impl Stream for TcpStream {
    fn park(self) -> io::Result<Socket> {
        self.into_std().map(Socket::Tcp)
    }
}

impl Stream for TlsStream {
    fn park(self) -> io::Result<Socket> {
        TlsStream::park(self).map(Socket::Tls)
    }
}

impl Stream for DuplexStream {
    fn park(self) -> io::Result<Socket> {
        Ok(Socket::Memory(self))
    }
}

/// Starts the task of a connection that the front has taken in. `home` is the shard that accepted it.
pub(super) fn start(shared: &Shared, id: ConnectionId, socket: Socket, home: u16) {
    let task = Task { id, home, standing: Standing::default(), new_since: None };
    let started = match socket {
        Socket::Tcp(socket) => {
            TcpStream::from_std(socket).map(|stream| spawn_local(task.serve(shared.clone(), stream)))
        }
        Socket::Tls(parked) => parked.resume().map(|stream| spawn_local(task.serve(shared.clone(), stream))),
        Socket::Native(opening) => Ok(spawn_local(super::native::serve(shared.clone(), id, *opening))),
        Socket::Memory(stream) => Ok(spawn_local(task.serve(shared.clone(), stream))),
    };
    if let Err(error) = started {
        tracing::warn!(%error, "could not set up a connection");
        act(shared, |front| front.handle_disconnect(id));
    }
}

struct Task {
    id: ConnectionId,
    home: u16,
    standing: Standing,
    /// When its handshake began, until that is over.
    new_since: Option<Instant>,
}

enum End {
    Closed,
    Moving(u16),
}

impl Task {
    async fn serve(mut self, shared: Shared, mut stream: impl Stream) {
        let id = self.id;
        // A task's waker stays the same for its whole life.
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        shared.borrow_mut().sockets.insert(id, waker);
        let end = poll_fn(|context| self.poll(&shared, &mut stream, context)).await;
        shared.borrow_mut().sockets.remove(&id);
        self.set_new(&shared.borrow(), false);
        if let Ok(End::Moving(to)) = end {
            let migrant = shared.borrow_mut().take_migrant(&shared, id);
            let arrival = migrant.map(|migrant| Arrival { migrant, socket: stream.park().ok(), home: self.home });
            // In a task of its own, whose size every connection would otherwise pay for.
            return arrival.into_iter().for_each(|arrival| _ = spawn_local(balance::send(shared.clone(), to, arrival)));
        }
        poll_fn(|context| shared.borrow_mut().turns.poll_turn(Work::Door, 0, &mut self.standing, context)).await;
        drop(stream);
        shared.borrow_mut().turns.end_turn(Work::Door, 0, &mut self.standing);
        act(&shared, |front| front.handle_disconnect(id));
    }

    /// Writes and reads until neither can go on, or has its turn. After a short read tokio knows that the socket is
    /// empty, so the poll that ends a turn makes no system call.
    fn poll(&mut self, shared: &Shared, stream: &mut impl Stream, context: &mut Context<'_>) -> Poll<io::Result<End>> {
        let (driver, id) = (&mut *shared.borrow_mut(), self.id);
        // A stream with TLS may hold bytes that its socket had no room for.
        let flushed = Pin::new(&mut *stream).poll_flush(context);
        let (mut writable, mut broken) =
            (matches!(flushed, Poll::Ready(Ok(()))), matches!(flushed, Poll::Ready(Err(_))));
        // What is left of its turn to read.
        let (mut left, mut has_read) = (0, false);
        loop {
            let needs = driver.front.needs(id);
            self.set_new(driver, needs.is_new);
            if needs.write_bytes > 0 && writable {
                let turn = driver.shard.meter(Stage::Deliver).begin();
                let written = self.poll_write(driver, stream, needs, context);
                driver.shard.meter(Stage::Deliver).end(turn);
                match written {
                    Poll::Ready(Ok(())) => {}
                    Poll::Pending => {
                        writable = false;
                        driver.shard.meter(Stage::Deliver).stall();
                    }
                    // What the peer sent before it left is still taken, if it can be taken now.
                    Poll::Ready(Err(_)) => (writable, broken) = (false, true),
                }
            } else if needs.hang_up || (broken && needs.read_bytes == 0) {
                return Poll::Ready(Ok(End::Closed));
            } else if let Some(to) = needs.move_to {
                return Poll::Ready(Ok(End::Moving(to)));
            } else if needs.read_bytes == 0 {
                driver.flush(shared, Some(id));
                return Poll::Pending;
            } else {
                let work = self.standing.reading(needs.is_new);
                if left == 0 {
                    left = ready!(self.poll_turn_to_read(driver, work, context));
                }
                let limit = needs.read_bytes.min(left);
                let turn = driver.shard.meter(Stage::Decode).begin();
                let read = poll_read(driver, id, stream, limit, context);
                driver.shard.meter(Stage::Decode).end(turn);
                // A consumer that sends nothing must not queue at the door after each write for ever.
                if read.is_pending() && work == Work::Door && !needs.is_new && !has_read {
                    self.standing.note_read(false);
                }
                match ready!(read)? {
                    0 => return Poll::Ready(Ok(End::Closed)),
                    bytes => {
                        left = left.saturating_sub(self.end_turn(driver, work, bytes).max(bytes));
                        self.standing.note_read(bytes >= limit);
                        has_read = true;
                        driver.note_read(bytes);
                    }
                }
            }
            driver.flush(shared, Some(id));
        }
    }

    fn poll_turn_to_read(&mut self, driver: &mut Driver, work: Work, context: &Context<'_>) -> Poll<usize> {
        let was_waiting = self.standing.is_waiting_to_read();
        let turn = driver.turns.poll_turn(work, 0, &mut self.standing, context);
        if self.standing.is_waiting_to_read() != was_waiting {
            driver.front.set_in_line(self.id, !was_waiting);
        }
        turn
    }

    fn end_turn(&mut self, driver: &mut Driver, work: Work, bytes: usize) -> usize {
        let cost = driver.turns.end_turn(work, bytes, &mut self.standing);
        if work != Work::Door {
            driver.usage.note(self.id, self.home, cost);
        }
        if self.standing.is_established() {
            driver.crowd.note_served(driver.shard.uptime());
        }
        cost
    }

    /// Keeps the node's count of handshakes.
    #[inline]
    fn set_new(&mut self, driver: &Driver, is_new: bool) {
        if self.new_since.is_some() != is_new {
            driver.crowd.count_handshake(&driver.shard, if is_new { 1 } else { -1 });
            driver.shard.expect(Awaited::Step);
            std::mem::replace(&mut self.new_since, is_new.then(Instant::now))
                .inspect(|since| driver.shard.meter(Stage::Accept).waited(since.elapsed()));
        }
    }

    fn poll_write(
        &mut self,
        driver: &mut Driver,
        stream: &mut impl Stream,
        needs: crate::Needs,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let mut room = match needs.hang_up {
            true => usize::MAX,
            false => ready!(driver.turns.poll_turn(Work::Write, needs.write_bytes, &mut self.standing, context)),
        };
        let (mut stream, mut slices) = (Pin::new(stream), [IoSlice::new(&[]); MAX_SLICES]);
        let used = driver.front.output(self.id, &mut slices);
        let fits = |slice: &&IoSlice<'_>| {
            let left = room.saturating_sub(slice.len());
            std::mem::replace(&mut room, left) > 0
        };
        let written = match slices[..used].iter().take_while(fits).count() {
            1 => ready!(stream.as_mut().poll_write(context, &slices[0]))?,
            used => ready!(stream.as_mut().poll_write_vectored(context, &slices[..used]))?,
        };
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        self.end_turn(driver, Work::Write, written);
        driver.end_intake();
        driver.refresh();
        driver.front.handle_written(self.id, written);
        stream.poll_flush(context)
    }
}

impl Driver {
    fn note_read(&mut self, bytes: usize) {
        if bytes > INTAKE_READ_BYTES {
            self.end_intake();
        }
        self.unanswered_reads = self.unanswered_reads.saturating_add(1);
        if self.unanswered_reads > INTAKE_READS {
            self.shard.expect(Awaited::Intake);
        }
    }

    pub(super) fn end_intake(&mut self) {
        if std::mem::take(&mut self.unanswered_reads) > INTAKE_READS {
            self.shard.expect(Awaited::Traffic);
        }
    }
}

fn poll_read(
    driver: &mut Driver,
    id: ConnectionId,
    stream: &mut impl Stream,
    limit: usize,
    context: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    let mut append = |buffer: &mut Vec<u8>, limit| pin!(stream.read_buf(&mut buffer.limit(limit))).poll(context);
    if let Some((record, limit)) = driver.front.body_buffer(id) {
        let bytes = ready!(append(record, limit))?;
        driver.refresh();
        driver.front.handle_body_input(id, bytes);
        return Poll::Ready(Ok(bytes));
    }
    driver.read_buffer.clear();
    driver.read_buffer.reserve(READ_BYTES);
    let bytes = ready!(append(&mut driver.read_buffer, limit))?;
    // After the read, so that the view has every change that the client knew of when it wrote.
    driver.refresh();
    driver.front.handle_input(id, &driver.read_buffer);
    Poll::Ready(Ok(bytes))
}
