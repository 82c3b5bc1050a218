//! Accepts sockets, and deals them to the shards.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::DuplexStream;
use tokio::sync::{mpsc, watch};
use warren_access::{Dialer, Logins, Origin, ParkedTls, Reception};
use warren_catalog::Owner;
use warren_runtime::{Budget, Phase, Shard};
use warren_transport::BoundPort;

use super::balance::Arrival;
use super::greeter::Greeter;
use super::listener::Listener;
use crate::native::Opening;
use crate::{Census, Crowd};

/// Accepted sockets that wait for one shard. At the limit, the rest wait in the kernel's backlog.
const MAX_WAITING_SOCKETS: usize = 256;

type Accepted = (Socket, Origin);

#[derive(Debug)]
pub(super) enum Socket {
    Tcp(TcpStream),
    Tls(ParkedTls),
    Memory(DuplexStream),
    Native(Box<Opening>),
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
    pub(super) crowd: Arc<Crowd>,
    /// Connections that move here, and where they are sent to move to each shard.
    pub(super) arrivals: mpsc::Receiver<Arrival>,
    pub(super) siblings: Arc<[mpsc::Sender<Arrival>]>,
}

/// Deals the sockets of a listener to the doors. Clone it for each listener.
#[derive(Clone, Debug)]
pub struct Acceptor {
    doors: Arc<[mpsc::Sender<Accepted>]>,
    is_draining: watch::Sender<bool>,
    /// Any of the node's.
    shard: Shard,
    logins: Logins,
    census: Census,
    crowd: Arc<Crowd>,
    /// Set if its sockets start with a PROXY header or TLS.
    greeter: Option<Arc<Greeter>>,
}

/// The acceptor of the node that `shard` belongs to, and a door for each of its shards, in order.
pub fn entrance(shard: &Shard) -> (Acceptor, Vec<Door>) {
    let (senders, doors): (Vec<_>, Vec<_>) = (0..shard.count()).map(|_| mpsc::channel(MAX_WAITING_SOCKETS)).unzip();
    let (is_draining, unfinished) = (watch::Sender::new(false), Budget::new(usize::MAX));
    let (logins, census) = (Logins::new(shard.clone()), Census::default());
    let (siblings, arrivals): (Vec<_>, Vec<_>) = doors.iter().map(|_| mpsc::channel(MAX_WAITING_SOCKETS)).unzip();
    let (siblings, crowd) = (Arc::<[_]>::from(siblings), Arc::<Crowd>::default());
    let door = |(sockets, arrivals)| Door {
        sockets,
        arrivals,
        siblings: siblings.clone(),
        crowd: crowd.clone(),
        is_draining: is_draining.clone(),
        unfinished: unfinished.clone(),
        logins: logins.clone(),
        census: census.clone(),
    };
    let doors = doors.into_iter().zip(arrivals).map(door).collect();
    (Acceptor { doors: senders.into(), is_draining, shard: shard.clone(), logins, census, crowd, greeter: None }, doors)
}

impl Acceptor {
    /// An acceptor for a port whose clients have `patience` to get past `reception`.
    pub fn behind(&self, reception: Reception, patience: Duration) -> io::Result<Self> {
        let greeter =
            (!reception.is_plain()).then(|| Greeter::new(self.shard.clone(), self.crowd.clone(), reception, patience));
        Ok(Self { greeter: greeter.transpose()?.map(Arc::new), ..self.clone() })
    }

    /// What checks the node's logins.
    pub fn logins(&self) -> Logins {
        self.logins.clone()
    }

    /// What counts the node's connections and channels for their limits.
    pub fn census(&self) -> Census {
        self.census.clone()
    }

    /// What connects code in this process to the front, as any user.
    pub fn dialer(&self) -> Dialer {
        let acceptor = self.clone();
        Dialer::new(move |stream, origin| {
            let acceptor = acceptor.clone();
            async move { _ = acceptor.deal(Socket::Memory(stream), origin).await }
        })
    }

    /// Has a line served. If the front has stopped, the opening is dropped unanswered.
    pub(crate) async fn open(&self, opening: Opening) {
        let origin = Origin { is_in_process: true, ..SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into() };
        self.deal(Socket::Native(Box::new(opening)), origin).await;
    }

    pub(crate) fn preference(&self) -> warren_runtime::Preference {
        self.shard.preference()
    }

    /// A name for an owner of exclusive queues that no connection has.
    pub(crate) fn next_owner(&self) -> Owner {
        let flow = self.shard.next_flow();
        Owner { session: flow.session, connection: flow.serial }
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
        tokio::select! {
            () = shard.shutdown().reached(Phase::Draining) => Ok(()),
            ended = self.listen(listener) => ended,
        }
    }

    /// The port is closed while the node is being drained, so that clients and load balancers go elsewhere.
    async fn listen(&self, mut listener: TcpListener) -> io::Result<()> {
        let (address, mut is_draining) = (listener.local_addr()?, self.is_draining.subscribe());
        loop {
            let open = Listener::new(listener, self.shard.clone(), self.crowd.clone()).await?;
            tokio::select! {
                () = self.accept(open) => return Ok(()),
                _ = is_draining.wait_for(|&is_draining| is_draining) => {}
            }
            tracing::info!("this node is being drained, so it takes no more clients");
            _ = is_draining.wait_for(|&is_draining| !is_draining).await;
            listener = BoundPort::bind(address)?.open()?;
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

    async fn accept(&self, mut listener: Listener) {
        loop {
            let (socket, peer) = listener.accept().await;
            if self.take(socket, peer).await.is_none() {
                return;
            }
        }
    }
}
