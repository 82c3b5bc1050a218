//! TCP links: one connection for each pair of nodes, dialled by the one whose name sorts first.

mod hello;
mod peer;
mod pump;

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
    /// The other nodes.
    pub peers: Vec<Peer>,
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
        let (mesh, mut tasks, mut callers) = (Rc::new(self), JoinSet::new(), HashMap::new());
        for peer in &mesh.peers {
            let calls = (peer.name < mesh.name).then(|| {
                let (caller, calls) = mpsc::channel(1);
                callers.insert(peer.name.clone(), caller);
                calls
            });
            tasks.spawn_local(peer::keep_linked(mesh.clone(), shard.clone(), peer.clone(), calls));
        }
        let callers = Rc::new(callers);
        let answer_calls = async {
            loop {
                let (mut stream, from) = listener.accept().await;
                let (mesh, callers) = (mesh.clone(), callers.clone());
                tokio::task::spawn_local(async move {
                    match hello::answer(&mut stream, &mesh.name, |name| callers.get(name)).await {
                        Ok(caller) => drop(caller.send(stream).await),
                        // The caller has been told enough to report the cause.
                        Err(error) => tracing::debug!("refused a node at {from}: {error}"),
                    }
                });
            }
        };
        tokio::select! {
            () = answer_calls => {}
            () = shard.shutdown().reached(Phase::Stopped) => {}
        }
        tasks.join_all().await;
        Ok(())
    }
}
