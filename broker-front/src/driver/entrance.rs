//! Accepts sockets, and deals them to the shards.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::io::DuplexStream;
use tokio::net::TcpSocket;
use tokio::sync::{mpsc, watch};
use warren_access::{Dialer, Logins, Origin, ParkedTls, Reception};
use warren_runtime::{Budget, Phase, Shard};

use super::greeter::Greeter;
use crate::Census;

/// Accepted sockets that wait for one shard. At the limit, the rest wait in the kernel's backlog.
const MAX_WAITING_SOCKETS: usize = 256;
/// How long to stop accepting after a failure, such as running out of descriptors. Clients wait in the backlog.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Connections that may wait to be accepted after a drain has been called off. The kernel may lower it.
const BACKLOG: u32 = 16_384;

type Accepted = (Socket, Origin);

#[derive(Debug)]
pub(super) enum Socket {
    Tcp(TcpStream),
    Tls(ParkedTls),
    Memory(DuplexStream),
}

/// Where one shard's front gets its sockets.
#[derive(Debug)]
pub struct Door {
    pub(super) sockets: mpsc::Receiver<Accepted>,
    pub(super) is_draining: watch::Sender<bool>,
    /// See [`crate::Seat::unfinished`].
    pub(super) unfinished: Budget,
    pub(super) logins: Logins,
    pub(super) census: Census,
}

/// Deals the sockets of a listener to the doors. Clone it for each listener.
#[derive(Clone, Debug)]
pub struct Acceptor {
    doors: Arc<[mpsc::Sender<Accepted>]>,
    is_draining: watch::Sender<bool>,
    /// Any of the node's.
    shard: Shard,
    logins: Logins,
    /// Set if its sockets start with a PROXY header or TLS.
    greeter: Option<Arc<Greeter>>,
}

/// The acceptor of the node that `shard` belongs to, and a door for each of its shards, in order.
pub fn entrance(shard: &Shard) -> (Acceptor, Vec<Door>) {
    let (senders, doors): (Vec<_>, Vec<_>) = (0..shard.count()).map(|_| mpsc::channel(MAX_WAITING_SOCKETS)).unzip();
    let (is_draining, unfinished) = (watch::Sender::new(false), Budget::new(usize::MAX));
    let (logins, census) = (Logins::new(shard.clone()), Census::default());
    let door = |sockets| Door {
        sockets,
        is_draining: is_draining.clone(),
        unfinished: unfinished.clone(),
        logins: logins.clone(),
        census: census.clone(),
    };
    let doors = doors.into_iter().map(door).collect();
    (Acceptor { doors: senders.into(), is_draining, shard: shard.clone(), logins, greeter: None }, doors)
}

/// File descriptors that clients may not take, or a quarter of the limit if that is less. Logs and links need them.
/// Further clients wait in the listener's backlog.
const RESERVED_DESCRIPTORS: u64 = 256;

/// Fails if only reserved descriptors are left. A new one always gets the lowest free number.
fn spare_descriptor(listener: &tokio::net::TcpListener) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let next = u64::from(rustix::io::fcntl_dupfd_cloexec(listener, 0)?.as_raw_fd().unsigned_abs());
    if next < limit - RESERVED_DESCRIPTORS.min(limit / 4) { Ok(()) } else { Err(rustix::io::Errno::MFILE.into()) }
}

impl Acceptor {
    /// An acceptor for a port whose clients have `patience` to get past `reception`.
    pub fn behind(&self, reception: Reception, patience: Duration) -> io::Result<Self> {
        let greeter = (!reception.is_plain()).then(|| Greeter::new(self.shard.clone(), reception, patience));
        Ok(Self { greeter: greeter.transpose()?.map(Arc::new), ..self.clone() })
    }

    /// What checks the node's logins.
    pub fn logins(&self) -> Logins {
        self.logins.clone()
    }

    /// What connects code in this process to the front, as any user.
    pub fn dialer(&self) -> Dialer {
        let acceptor = self.clone();
        Dialer::new(move |stream, origin| {
            let acceptor = acceptor.clone();
            async move { _ = acceptor.deal(Socket::Memory(stream), origin).await }
        })
    }

    /// Gives a socket to the shard with room for it. `None` if the front has stopped.
    async fn deal(&self, socket: Socket, origin: Origin) -> Option<()> {
        self.doors.get(usize::from(self.shard.place_connection()))?.send((socket, origin)).await.ok()
    }

    /// The same for a socket that may have to be greeted first, which is not waited for.
    async fn take(&self, socket: TcpStream, peer: SocketAddr) -> Option<()> {
        let Some(greeter) = &self.greeter else { return self.deal(Socket::Tcp(socket), peer.into()).await };
        let acceptor = Self { greeter: None, ..self.clone() };
        greeter.greet(socket, peer, |socket, origin| async move { acceptor.deal(socket, origin).await });
        Some(())
    }

    /// Accepts until the node begins to stop, and then closes the listener.
    pub async fn run(self, shard: Shard, listener: TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tokio::select! {
            () = shard.shutdown().reached(Phase::Draining) => Ok(()),
            ended = self.listen(listener) => ended,
        }
    }

    /// The port is closed while the node is being drained, so that clients and load balancers go elsewhere.
    async fn listen(&self, mut listener: tokio::net::TcpListener) -> io::Result<()> {
        let (address, mut is_draining) = (listener.local_addr()?, self.is_draining.subscribe());
        loop {
            tokio::select! {
                () = self.accept(&listener) => return Ok(()),
                _ = is_draining.wait_for(|&is_draining| is_draining) => {}
            }
            drop(listener);
            tracing::info!("this node is being drained, so it takes no more clients");
            _ = is_draining.wait_for(|&is_draining| !is_draining).await;
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            listener = socket.listen(BACKLOG)?;
            tracing::info!("taking clients again");
        }
    }

    /// Connects a client in this process to a shard, through buffers of `buffer_bytes`. `None` if no front runs there.
    pub async fn connect(&self, shard: u16, buffer_bytes: usize) -> Option<DuplexStream> {
        let (near, far) = tokio::io::duplex(buffer_bytes);
        let origin = SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into();
        self.doors.get(usize::from(shard))?.send((Socket::Memory(far), origin)).await.ok()?;
        Some(near)
    }

    async fn accept(&self, listener: &tokio::net::TcpListener) {
        let mut failing = false;
        loop {
            let accepted = async { spare_descriptor(listener).map(|()| listener.accept())?.await };
            match accepted.await.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                Ok((socket, peer)) => {
                    failing = false;
                    if self.take(socket, peer).await.is_none() {
                        return;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::error!(%error, "cannot accept connections for now; those that are open carry on");
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}
