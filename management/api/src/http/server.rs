//! Accepting HTTP connections, and the limits on clients that have not logged in.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::http::{Request, Uri};
use futures_util::StreamExt;
use futures_util::stream::{poll_fn, select_all};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use warren_access::Reception;

/// Open connections. At the limit each new one ends the oldest, so that silent clients cannot keep a probe out.
const MAX_CONNECTIONS: usize = 512;
/// How long a client may take over its handshake or a request's head, or idle between requests. Then it is dropped.
const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
/// The largest head of a request. A larger one gets 431.
const MAX_HEAD_BYTES: usize = 32 * 1024;
/// The pause after a failed accept, which mostly means that the process has no descriptors left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A port that is open, and how its connections begin.
pub struct Listener {
    /// It must be non-blocking.
    pub socket: std::net::TcpListener,
    /// The PROXY protocol and TLS, as far as they are wanted.
    pub reception: Reception,
}

/// Serves `routes` for as long as it is polled. Each request has its `warren_access::Origin` as an extension.
///
/// The routes are built for the first client, so a node that nobody asks never loads their code.
pub async fn serve(listeners: Vec<Listener>, routes: impl FnOnce() -> Router) -> io::Result<()> {
    let routes = LazyCell::new(routes);
    let register = |Listener { socket, reception }| Ok((TcpListener::from_std(socket)?, reception));
    let listeners: Vec<_> = listeners.into_iter().map(register).collect::<io::Result<_>>()?;
    let mut arrivals = select_all(listeners.iter().map(|(socket, reception)| {
        poll_fn(move |context| socket.poll_accept(context).map(|accepted| Some((accepted, reception))))
    }));
    let mut open: VecDeque<AbortHandle> = VecDeque::new();
    while let Some((accepted, reception)) = arrivals.next().await {
        let Ok((socket, peer)) = accepted else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front().inspect(AbortHandle::abort);
        }
        open.push_back(tokio::spawn(converse(socket, peer, reception.clone(), routes.clone())).abort_handle());
    }
    Ok(())
}

async fn converse(socket: TcpStream, peer: SocketAddr, reception: Reception, routes: Router) {
    let (stream, origin) = match timeout(HEAD_TIMEOUT, reception.receive(socket, peer)).await {
        Ok(Ok(received)) => received,
        Ok(Err(error)) => return tracing::debug!("dropped the HTTP client {peer}: {error}"),
        Err(_) => return tracing::debug!("dropped the HTTP client {peer}, which did not finish its handshake"),
    };
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(origin.clone());
        if let Some(uri) = without_final_slash(request.uri()) {
            *request.uri_mut() = uri;
        }
        routes.clone().oneshot(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(2 * MAX_HEAD_BYTES);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("lost the HTTP client {peer}: {error}");
    }
}

/// RabbitMQ takes `/api/users/` for `/api/users`, and its clients count on that.
fn without_final_slash(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_suffix('/').filter(|path| path.starts_with("/api"))?;
    uri.query().map_or_else(|| path.parse(), |query| format!("{path}?{query}").parse()).ok()
}
