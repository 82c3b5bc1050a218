use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{ClusterKey, SecureStream};

/// Handshakes in progress, so that strangers cannot use up descriptors. Past it, connections wait in the backlog.
const MAX_HANDSHAKES: usize = 256;

/// Hosts whose wrong secret is remembered, so that it is logged once. Further hosts are refused in silence.
const MAX_REPORTED_HOSTS: usize = 256;

/// The pause after a failed `accept`, which would fail again at once while descriptors are short.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Accepts streams from nodes that know the secret. Slow or wrong peers hold up no other, unless there are hundreds.
#[derive(Debug)]
pub struct SecureListener {
    listener: TcpListener,
    key: ClusterKey,
    handshakes: JoinSet<(SocketAddr, io::Result<SecureStream>)>,
    reported: Option<HashSet<IpAddr>>,
}

impl SecureListener {
    /// Takes over a bound socket, on the runtime that will accept from it.
    pub fn new(listener: std::net::TcpListener, key: ClusterKey) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener: TcpListener::from_std(listener)?, key, handshakes: JoinSet::new(), reported: None })
    }

    /// Logs each host that comes with a wrong secret, once. One listener of a node does, so that it is one line.
    pub(crate) fn reporting(self) -> Self {
        Self { reported: Some(HashSet::new()), ..self }
    }

    /// The next peer that has proved itself. Dropping the future loses nothing.
    pub async fn accept(&mut self) -> (SecureStream, SocketAddr) {
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if self.handshakes.len() < MAX_HANDSHAKES => match accepted {
                    Ok((socket, from)) => {
                        let key = self.key.clone();
                        self.handshakes.spawn(async move { (from, key.accept(socket).await) });
                    }
                    Err(error) => {
                        tracing::debug!("cannot accept a node's connection: {error}");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
                Some(done) = self.handshakes.join_next() => match done {
                    Ok((from, Ok(stream))) => return (stream, from),
                    Ok((from, Err(error))) => self.refused(from.ip(), &error),
                    Err(error) => tracing::error!("a handshake failed: {error}"),
                },
            }
        }
    }

    fn refused(&mut self, host: IpAddr, error: &io::Error) {
        let is_news = error.kind() == io::ErrorKind::PermissionDenied
            && self.reported.as_mut().is_some_and(|hosts| hosts.len() < MAX_REPORTED_HOSTS && hosts.insert(host));
        if is_news {
            tracing::error!("refused a node at {host}: {error}");
        } else {
            tracing::debug!("refused a connection from {host}: {error}");
        }
    }
}
