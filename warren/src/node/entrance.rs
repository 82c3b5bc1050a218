use std::collections::BTreeSet;
use std::net::SocketAddr;

use tokio::sync::watch;
use warren_catalog::{Client, Cursor, Definitions};
use warren_front::Acceptor;
use warren_proto::NodeId;
use warren_runtime::Phase;

use super::port::Port;
use super::tasks::Tasks;
use crate::error::{Context, Error};

/// A front's port, and what must be there before it opens.
pub(super) struct Entrance {
    pub(super) port: Port,
    pub(super) acceptor: Acceptor,
    pub(super) reachable: watch::Receiver<BTreeSet<NodeId>>,
    pub(super) cursor: Cursor,
    /// For each role that a front needs and this node lacks, the nodes that have it.
    pub(super) needs: Vec<Vec<NodeId>>,
}

impl Entrance {
    /// Waits for the node's lease, and for a node of each role that is linked and that the catalog knows. A queue cannot
    /// be placed on a node that has not registered.
    pub(super) async fn can_serve(&mut self, catalog: Client) {
        let mut definitions = Definitions::default();
        loop {
            catalog.lease().held().await;
            definitions.catch_up(&mut self.cursor);
            let linked = self.reachable.borrow_and_update().clone();
            let is_there = |node: &NodeId| linked.contains(node) && definitions.node(*node).is_some();
            if self.needs.iter().all(|nodes| nodes.iter().any(is_there)) {
                return;
            }
            tokio::select! {
                () = self.cursor.news() => {}
                Ok(()) = self.reachable.changed() => {}
            }
        }
    }

    pub(super) fn open(self, tasks: &mut Tasks) -> Result<SocketAddr, Error> {
        let Self { port, acceptor, .. } = self;
        let listener = port.open()?;
        let address = listener.local_addr().context("cannot tell the AMQP port's address")?;
        tasks.spawn("AMQP listener", 0, Phase::Draining, |shard| acceptor.run(shard, listener));
        Ok(address)
    }
}
