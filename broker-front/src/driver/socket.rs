//! The task of one connection: it moves bytes between a stream and the front, and keeps none of its own.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::{Driver, Shared};
use crate::ConnectionId;
use crate::limits::READ_BYTES;

/// Pieces of output in one write: 64 large bodies, and the frames between them.
const MAX_SLICES: usize = 128;

enum Turn {
    /// It has read its share, and may have more.
    Spent,
    Closed,
}

pub(super) async fn serve(shared: Shared, id: ConnectionId, mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    // A task's waker stays the same for its whole life.
    let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    shared.borrow_mut().sockets.insert(id, waker);
    while let Ok(Turn::Spent) = poll_fn(|context| poll_turn(&shared, id, &mut stream, context)).await {
        // Lets the rest of the shard take the batch while it is in the cache, and quiet sockets be noticed.
        tokio::task::yield_now().await;
    }
    drop(stream);
    shared.borrow_mut().sockets.remove(&id);
    super::act(&shared, |front| front.handle_disconnect(id));
}

/// Writes and reads until neither can go on. After a short read tokio knows that the socket is empty, so the poll
/// that ends a turn makes no system call.
fn poll_turn(
    shared: &Shared,
    id: ConnectionId,
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    context: &mut Context<'_>,
) -> Poll<io::Result<Turn>> {
    let driver = &mut *shared.borrow_mut();
    // TLS may still hold what the front has handed over. For other streams this is nothing.
    let flushed = Pin::new(&mut *stream).poll_flush(context);
    let (mut read_bytes, mut writable, mut broken) = (0, true, matches!(flushed, Poll::Ready(Err(_))));
    loop {
        let needs = driver.front.needs(id);
        if needs.write && writable {
            match poll_write(driver, id, stream, context) {
                Poll::Ready(Ok(())) => {}
                Poll::Pending => writable = false,
                // What the peer sent before it left is still taken, if it can be taken now.
                Poll::Ready(Err(_)) => (writable, broken) = (false, true),
            }
        } else if needs.hang_up || (broken && needs.read_bytes == 0) {
            return Poll::Ready(Ok(Turn::Closed));
        } else if needs.read_bytes == 0 {
            return Poll::Pending;
        } else if read_bytes >= READ_BYTES {
            return Poll::Ready(Ok(Turn::Spent));
        } else {
            match ready!(poll_read(driver, id, stream, needs.read_bytes, context))? {
                0 => return Poll::Ready(Ok(Turn::Closed)),
                bytes => read_bytes += bytes,
            }
        }
        driver.flush(shared, Some(id));
    }
}

fn poll_write(
    driver: &mut Driver,
    id: ConnectionId,
    stream: &mut (impl AsyncWrite + Unpin),
    context: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    let (mut stream, mut slices) = (Pin::new(stream), [IoSlice::new(&[]); MAX_SLICES]);
    let written = match driver.front.output(id, &mut slices) {
        1 => ready!(stream.as_mut().poll_write(context, &slices[0]))?,
        used => ready!(stream.as_mut().poll_write_vectored(context, &slices[..used]))?,
    };
    if written == 0 {
        return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
    }
    driver.refresh();
    driver.front.handle_written(id, written);
    stream.poll_flush(context)
}

fn poll_read(
    driver: &mut Driver,
    id: ConnectionId,
    stream: &mut (impl AsyncRead + Unpin),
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
