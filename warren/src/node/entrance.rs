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
    pub(super) own: NodeId,
    /// The only routers that it may use, if there are any.
    pub(super) routers: Vec<NodeId>,
}

impl Entrance {
    /// Waits for the node's lease, and for a router and a queue node that are linked and that the catalog knows to be up.
    pub(super) async fn can_serve(&mut self, catalog: Client) {
        let mut definitions = Definitions::default();
        loop {
            catalog.lease().held().await;
            definitions.catch_up(&mut self.cursor);
            let linked = self.reachable.borrow_and_update().clone();
            let there =
                || definitions.nodes().filter(|node| node.live && (node.id == self.own || linked.contains(&node.id)));
            let may_route = |node: &NodeId| self.routers.is_empty() || self.routers.contains(node);
            if there().any(|node| node.roles.router && may_route(&node.id)) && there().any(|node| node.roles.queue) {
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
