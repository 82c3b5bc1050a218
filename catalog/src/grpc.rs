//! gRPC over the streams that prove the cluster's secret.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::service::Routes;
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint, Server};
use warren_transport::{ClusterKey, SecureListener, SecureStream};

/// Far above the largest message, which is a batch of verdicts that each hold a frame's worth of arguments.
/// A larger one ends its call.
pub(crate) const MAX_MESSAGE_BYTES: usize = 64 * 1024 * 1024;

/// How long a peer may take to connect, or to answer a ping, before its calls fail.
const PATIENCE: Duration = Duration::from_secs(5);

/// Makes connections to one node.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) key: ClusterKey,
    pub(crate) address: String,
}

impl Dialer {
    /// A new connection, which is made on first use and again after each failure.
    pub(crate) fn channel(&self) -> Channel {
        let dialer = self.clone();
        Endpoint::from_static("http://catalog")
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PATIENCE)
            .keep_alive_timeout(PATIENCE)
            .connect_with_connector_lazy(tower::service_fn(move |_| {
                let Self { key, address } = dialer.clone();
                async move { key.connect(&address).await.map(TokioIo::new) }
            }))
    }
}

/// Serves every peer that knows the secret.
pub(crate) async fn serve(listener: SecureListener, routes: Routes) -> Result<(), tonic::transport::Error> {
    let incoming = futures_util::stream::unfold(listener, |mut listener| async {
        let (stream, _) = listener.accept().await;
        Some((io::Result::Ok(Accepted(stream)), listener))
    });
    let mut server = Server::builder().http2_keepalive_interval(Some(PATIENCE)).http2_keepalive_timeout(Some(PATIENCE));
    server.add_routes(routes).serve_with_incoming(incoming).await
}

/// Only there to implement [`Connected`].
struct Accepted(SecureStream);

impl Connected for Accepted {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
