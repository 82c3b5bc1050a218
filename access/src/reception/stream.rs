//! Streams that have been received, and how one with TLS goes from one thread's runtime to another's.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A client's stream, past its PROXY header and handshake.
#[derive(Debug)]
pub enum Stream {
    /// With no encryption.
    Plain(TcpStream),
    /// With TLS.
    Tls(TlsStream),
}

/// A stream with TLS. Writes must be flushed. Dropping it says goodbye, if the socket takes that at once.
#[derive(Debug)]
pub struct TlsStream(Box<tokio_rustls::server::TlsStream<Wire>>);

/// A [`TlsStream`] that belongs to no runtime.
#[derive(Debug)]
pub struct ParkedTls(TlsStream, std::net::TcpStream);

/// The socket beneath TLS. It is absent only while that is parked, when nothing can read or write.
#[derive(Debug)]
pub(super) struct Wire(Option<TcpStream>);

impl Wire {
    pub(super) fn new(socket: TcpStream) -> Self {
        Self(Some(socket))
    }

    fn socket(&mut self) -> io::Result<&mut TcpStream> {
        self.0.as_mut().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl TlsStream {
    pub(super) fn new(stream: tokio_rustls::server::TlsStream<Wire>) -> Self {
        Self(Box::new(stream))
    }

    /// Takes it off its runtime.
    pub fn park(mut self) -> io::Result<ParkedTls> {
        let socket = self.0.get_mut().0.0.take().ok_or(io::ErrorKind::NotConnected)?;
        Ok(ParkedTls(self, socket.into_std()?))
    }
}

impl ParkedTls {
    /// Puts it on the caller's runtime.
    pub fn resume(self) -> io::Result<TlsStream> {
        let Self(mut stream, socket) = self;
        *stream.0.get_mut().0 = Wire::new(TcpStream::from_std(socket)?);
        Ok(stream)
    }
}

impl Drop for TlsStream {
    fn drop(&mut self) {
        _ = Pin::new(&mut *self.0).poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

impl AsyncRead for TlsStream {
    /// Takes as many records as have come, where the library would give one, so that batches grow with the load.
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut room = buffer.remaining();
        ready!(Pin::new(&mut *self.0).poll_read(cx, buffer))?;
        // After an error the stream stays broken, so the next call ends it, once these bytes have been taken.
        while (1..room).contains(&buffer.remaining()) {
            room = buffer.remaining();
            _ = Pin::new(&mut *self.0).poll_read(cx, buffer);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.socket()?).poll_read(cx, buffer)
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(stream) => Pin::new(stream).poll_read(cx, buffer),
            Self::Tls(stream) => Pin::new(stream).poll_read(cx, buffer),
        }
    }
}

/// Passes all writing on to the stream that `$inner` finds in `$this`.
macro_rules! write_through {
    ($type:ty, $this:ident => $inner:expr) => {
        impl $type {
            fn writer(&mut self) -> io::Result<Pin<&mut (dyn AsyncWrite + Unpin)>> {
                let $this = self;
                let inner: &mut (dyn AsyncWrite + Unpin) = $inner;
                Ok(Pin::new(inner))
            }
        }

        impl AsyncWrite for $type {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                self.get_mut().writer()?.poll_write(cx, bytes)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().writer()?.poll_write_vectored(cx, slices)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer()?.poll_flush(cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer()?.poll_shutdown(cx)
            }
        }
    };
}

write_through!(Wire, wire => wire.socket()?);
write_through!(TlsStream, stream => &mut *stream.0);
write_through!(Stream, stream => match stream {
    Stream::Plain(stream) => stream,
    Stream::Tls(stream) => stream,
});
