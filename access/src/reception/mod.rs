//! What comes before a protocol's own first byte: a PROXY header, and then TLS.

mod certificate;
mod proxy;
mod stream;
mod tls;

use std::io;
use std::net::SocketAddr;

pub use certificate::LoginName;
pub use stream::{ParkedTls, Stream, TlsStream};
pub use tls::{ClientCertificates, Tls, TlsFiles};
use tokio::net::TcpStream;

use crate::Origin;

/// What one port expects of its sockets.
#[derive(Clone, Debug, Default)]
pub struct Reception {
    /// Each starts with a PROXY header, of version 1 or 2.
    pub proxy: bool,
    /// Each speaks TLS.
    pub tls: Option<Tls>,
}

impl Reception {
    /// Whether it expects nothing, so that [`Self::receive`] has nothing to wait for.
    pub fn is_plain(&self) -> bool {
        !self.proxy && self.tls.is_none()
    }

    /// Reads the header and shakes hands. It waits for as long as the peer takes, so the caller sets a deadline.
    pub async fn receive(&self, mut socket: TcpStream, peer: SocketAddr) -> io::Result<(Stream, Origin)> {
        socket.set_nodelay(true)?;
        let mut origin = Origin::from(peer);
        if self.proxy
            && let Some(client) = proxy::read_header(&mut socket).await?.map(Origin::from)
        {
            origin = Origin { is_loopback: origin.is_loopback && client.is_loopback, ..client };
        }
        origin.local = socket.local_addr().ok();
        let stream = match &self.tls {
            Some(tls) => Stream::Tls(tls.accept(socket, &mut origin).await?),
            None => Stream::Plain(socket),
        };
        Ok((stream, origin))
    }
}
