//! A front's AMQP ports, which open once it can serve.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::watch;
use warren_access::{Reception, Tls};
use warren_catalog::{Client, Cursor, Definitions};
use warren_front::Acceptor;
use warren_management::{DefinitionFiles, Importer};
use warren_observe::Observer;
use warren_proto::NodeId;
use warren_runtime::Phase;

use super::Node;
use super::port::Port;
use super::tasks::Tasks;
use crate::error::{Context, Error};

/// A port for AMQP clients, and what it expects of them.
pub(super) struct ClientPort(Port, Reception);

/// A front's ports, and what must be there before they open.
pub(super) struct Entrance {
    /// A front in an application may have none.
    pub(super) plain: Option<ClientPort>,
    pub(super) secure: Option<ClientPort>,
    pub(super) handshake_timeout: Duration,
    pub(super) acceptor: Acceptor,
    pub(super) reachable: watch::Receiver<BTreeSet<NodeId>>,
    pub(super) cursor: Cursor,
    pub(super) own: NodeId,
    /// The only routers that it may use, if there are any.
    pub(super) routers: Vec<NodeId>,
    /// What is to be imported first, and a place at the start of the feed.
    pub(super) definitions: Option<(DefinitionFiles, Importer, Cursor)>,
}

impl Entrance {
    /// Waits until it can serve, and has imported its definitions.
    pub(super) async fn prepare(&mut self, catalog: Client) -> Result<(), Error> {
        self.can_serve(catalog).await;
        let Some((files, importer, cursor)) = self.definitions.take() else { return Ok(()) };
        files.import(&importer, cursor).await.context("the definitions are refused")
    }

    /// Waits for the node's lease, and for a router and a queue node that are linked and that the catalog knows to be up.
    async fn can_serve(&mut self, catalog: Client) {
        let mut definitions = Definitions::default();
        loop {
            catalog.lease().held().await;
            definitions.catch_up(&mut self.cursor);
            let linked = self.reachable.borrow_and_update().clone();
            let there =
                || definitions.nodes().filter(|node| node.live && (node.id == self.own || linked.contains(&node.id)));
            let may_route = |node: &NodeId| self.routers.is_empty() || self.routers.contains(node);
            if there().any(|node| node.routes_for(self.own) && may_route(&node.id))
                && there().any(|node| node.takes_queues() || (node.roles.queue && node.id == self.own))
            {
                return;
            }
            tokio::select! {
                () = self.cursor.news() => {}
                Ok(()) = self.reachable.changed() => {}
            }
        }
    }

    /// Gives the address of the plain port, which opens last.
    pub(super) fn open(self, tasks: &mut Tasks, observer: &Observer) -> Result<Option<SocketAddr>, Error> {
        let mut open = |ClientPort(port, reception), protocol| {
            let acceptor = self.acceptor.behind(reception, self.handshake_timeout);
            let (acceptor, listener) = (acceptor.context("cannot start the threads for handshakes")?, port.open()?);
            let address = listener.local_addr().context("cannot tell the AMQP port's address")?;
            tasks.spawn("AMQP listener", 0, Phase::Draining, |shard| acceptor.run(shard, listener));
            observer.add_listener(protocol, address);
            Ok(address)
        };
        if let Some(port) = self.secure {
            let address = open(port, "amqp/ssl")?;
            tracing::info!("taking clients with TLS at amqps://{address}");
        }
        self.plain.map(|port| open(port, "amqp")).transpose()
    }
}

impl ClientPort {
    pub(super) fn tls(&self) -> Option<Tls> {
        self.1.tls.clone()
    }

    /// The node's `amqp` port, if it has one.
    pub(super) fn plain(node: &Node) -> Result<Option<Self>, Error> {
        let reception = Reception { proxy: node.security.expects_proxy(), tls: None };
        node.amqp.as_ref().map(|address| Ok(Self(Port::bind(address, "AMQP clients")?, reception))).transpose()
    }

    /// Its `amqps` port, if it has one.
    pub(super) fn secure(node: &Node) -> Result<Option<Self>, Error> {
        let Some(address) = &node.security.amqps else { return Ok(None) };
        let reception = Reception { proxy: node.security.expects_proxy(), tls: Some(node.security.amqp_tls()?) };
        Ok(Some(Self(Port::bind(address, "AMQP clients with TLS")?, reception)))
    }
}
