//! TCP links: two connections for each pair of nodes, dialled by whichever knows where the other is.

mod call;
mod carrier;
mod hello;
mod order;
mod peer;
mod pump;
mod receiving;
mod sending;

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::TcpListener;
use std::rc::Rc;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use warren_proto::NodeId;
use warren_proto::parcel::Parcel;
use warren_proto::wire::Wire;
use warren_runtime::{Phase, Shard};

use self::call::{Calls, Half};
use self::hello::Hello;
pub use self::order::{Merger, Placed, Sorter, Track};
use crate::{ClusterKey, SecureListener, Switchboard};

/// Another node of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its name, from which its id comes.
    pub name: String,
    /// Where it listens, as `HOST:PORT`.
    pub address: String,
}

/// A node's links to all of its peers.
pub struct Mesh<P = Parcel> {
    /// This node's name.
    pub name: String,
    /// Its cluster's name, which a peer's must equal.
    pub cluster: Option<String>,
    /// The other nodes that it dials, as they change. Any other node of the cluster may dial it.
    pub peers: watch::Receiver<Vec<Peer>>,
    /// What they prove themselves with.
    pub key: ClusterKey,
    /// Where parcels come from and go to.
    pub switchboard: Switchboard<P>,
    /// Kept to the set of peers that are up. Services have been sent a peer's `Up` before it shows here.
    pub reachable: watch::Sender<BTreeSet<NodeId>>,
}

impl<P: Wire> Mesh<P> {
    /// Keeps a link to each peer, in whatever order nodes start and stop, until [`Phase::Stopped`].
    pub async fn run(self, shard: Shard, listener: TcpListener) -> io::Result<()> {
        let mut listener = SecureListener::new(listener, self.key.clone())?.reporting();
        let (mut peers, mesh) = (self.peers.clone(), Rc::new(self));
        let (tasks, callers, serials) = Default::default();
        let mut keepers = Keepers { mesh: mesh.clone(), shard: shard.clone(), tasks, callers, serials };
        let mut greetings = JoinSet::new();
        peers.borrow_and_update().iter().for_each(|peer| _ = keepers.of(&peer.name));
        loop {
            tokio::select! {
                (stream, from) = listener.accept() => {
                    let hello = mesh.hello("");
                    greetings.spawn_local(async move { (Half::greet(hello, stream).await, from) });
                }
                Some(Ok((greeted, from))) = greetings.join_next() => match greeted {
                    // A call that finds others waiting is dropped, and made again if need be.
                    Ok((name, half)) => _ = keepers.of(&name).try_send(half),
                    // The caller has been told enough to report the cause.
                    Err(error) => tracing::debug!("refused a node at {from}: {error}"),
                },
                Ok(()) = peers.changed() => peers.borrow_and_update().iter().for_each(|peer| _ = keepers.of(&peer.name)),
                Some(_) = keepers.tasks.join_next() => keepers.callers.retain(|_, caller| !caller.is_closed()),
                () = shard.shutdown().reached(Phase::Stopped) => break,
            }
        }
        keepers.tasks.join_all().await;
        Ok(())
    }

    fn hello(&self, to: &str) -> Hello {
        Hello { name: self.name.clone(), cluster: self.cluster.clone().unwrap_or_default(), to: to.into() }
    }
}

/// A task for each peer that is listed or linked.
struct Keepers<P> {
    mesh: Rc<Mesh<P>>,
    shard: Shard,
    tasks: JoinSet<()>,
    callers: HashMap<String, mpsc::Sender<Half>>,
    /// The last link's serial. They share it, since a peer that comes back has a new task.
    serials: Rc<Cell<u64>>,
}

impl<P: Wire> Keepers<P> {
    /// Where a peer's calls go. Its task is started if need be.
    fn of(&mut self, name: &str) -> &mpsc::Sender<Half> {
        if self.callers.get(name).is_none_or(mpsc::Sender::is_closed) {
            let ((caller, calls), serials) = (Calls::new(), self.serials.clone());
            self.tasks.spawn_local(peer::keep_linked(
                self.mesh.clone(),
                self.shard.clone(),
                name.into(),
                calls,
                serials,
            ));
            self.callers.insert(name.into(), caller);
        }
        &self.callers[name]
    }
}
