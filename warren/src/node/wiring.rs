//! Starts each service, joined to its node's switchboard and catalog.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;
use warren_catalog::{Client, Cursor, Update};
use warren_front::native::{Routing, ShortCut};
use warren_management::Importer;
use warren_observe::ObserverThread;
use warren_proto::record::Record;
use warren_proto::{NodeId, QueueId, VhostId};
use warren_router::{CastWay, Lookup};
use warren_runtime::{Phase, Shard};
use warren_transport::{Mesh, Service, Switchboard};

use super::peers::Peers;
use super::tasks::Tasks;
use super::{Cluster, Node};
use crate::error::{Context, Error};
use crate::{DataFolder, Role};

/// What every service is joined to.
#[derive(Clone)]
pub(super) struct Wiring {
    pub(super) switchboard: Switchboard,
    pub(super) client: Client,
    pub(super) cursor: Cursor,
}

impl Wiring {
    pub(super) fn start_observer(&self, node: &Node, shard: &Shard) -> Result<ObserverThread, Error> {
        let config = warren_observe::Config {
            name: node.name.clone(),
            roles: node.data_roles(),
            shard: shard.clone(),
            switchboard: self.switchboard.clone(),
            cursor: self.cursor.clone(),
            data: node.data.clone(),
            is_asked: node.http.is_some() || node.security.https.is_some(),
        };
        ObserverThread::start(config).context("cannot start the observer")
    }

    pub(super) fn start_queues(self, tasks: &mut Tasks, index: u16, data: Option<&DataFolder>) {
        let data = data.map(|data| Arc::new(data.path().to_owned()) as Arc<dyn warren_queue::Volume>);
        tasks.spawn("queue service", index, Phase::Stopping, move |shard| {
            let (inbox, outbox) = self.switchboard.open(Service::Queue, index);
            warren_queue::run(shard, inbox, outbox, self.client, self.cursor, data)
        });
    }

    pub(super) fn start_router(self, tasks: &mut Tasks, index: u16, ways: Vec<CastWay>) {
        tasks.spawn("router", index, Phase::Stopping, move |shard| {
            let (inbox, outbox) = self.switchboard.open(Service::Router, index);
            warren_router::run(shard, inbox, outbox, self.cursor, ways).map(Ok::<_, Infallible>)
        });
    }

    pub(super) fn start_datagrams(self, tasks: &mut Tasks, config: warren_cast::Config) {
        tasks.spawn("datagram service", 0, Phase::Stopping, |shard| {
            warren_cast::run(shard, self.switchboard, self.cursor, config)
        });
    }

    /// `reachable` is told which nodes there is a link to.
    pub(super) fn start_links(
        self,
        tasks: &mut Tasks,
        node: &Node,
        (cluster, listener): (Cluster, TcpListener),
        reachable: watch::Sender<BTreeSet<NodeId>>,
        is_peer: bool,
    ) {
        let Self { switchboard, client, cursor } = self;
        let directory = Peers::new(&node.name, &cluster);
        let (list, peers) = watch::channel(directory.list());
        tasks.spawn("list of peers", 0, Phase::Stopped, |shard| directory.follow(shard, cursor, list));
        let Cluster { name: cluster, key, .. } = cluster;
        let mesh = Mesh { name: node.name.clone(), cluster, peers, key, switchboard, reachable };
        let lease = client.lease().clone();
        tasks.spawn("link service", 0, Phase::Stopped, move |shard| async move {
            // Until the catalog has given a peer its name, its calls could displace the links of another that has it.
            tokio::select! {
                () = lease.held(), if is_peer => {}
                () = std::future::ready(()), if !is_peer => {}
                () = shard.shutdown().reached(Phase::Stopped) => return Ok(()),
            }
            mesh.run(shard, listener).await
        });
    }

    pub(super) fn start_front(
        self,
        tasks: &mut Tasks,
        index: u16,
        door: warren_front::Door,
        config: warren_front::Config,
    ) {
        tasks.spawn("front", index, Phase::Draining, move |shard| {
            let (inbox, outbox) = self.switchboard.open(Service::Front, index);
            warren_front::run(shard, inbox, outbox, self.client, self.cursor, door, config).map(Ok::<_, Infallible>)
        });
    }
}

pub(super) fn importer(cluster: Option<&Cluster>, catalog: &Client, shard: &Shard) -> Importer {
    let rules = cluster.map(|cluster| cluster.placement.clone()).unwrap_or_default();
    let placement = Arc::new(move |vhost: &[u8], queue: &[u8]| rules.candidates(vhost, queue).clone());
    Importer { catalog: catalog.clone(), placement, shards: shard.count() }
}

/// A front's short cut, which matches as the routers do.
pub(super) fn short_cut() -> Arc<ShortCut> {
    struct AsRouters(Lookup);

    impl Routing for AsRouters {
        fn apply(&mut self, update: &Arc<Update>) {
            self.0.apply(update);
        }

        fn find(&mut self, vhost: VhostId, record: &Record<'_>, queues: &mut Vec<QueueId>) -> bool {
            self.0.find(vhost, record, queues)
        }
    }

    Arc::new(ShortCut::new(AsRouters(Lookup::default())))
}

pub(super) fn front_config(node: &Node, cluster: Option<&Cluster>) -> warren_front::Config {
    let own = cluster.and_then(|cluster| cluster.member(node));
    let mut routers: Vec<_> = own.iter().flat_map(|member| &member.routers).map(|name| NodeId::of(name)).collect();
    if routers.is_empty() && node.has(Role::Router) {
        routers.push(NodeId::of(&node.name));
    }
    let mut config = node.tuning.front(routers);
    if let Some(cluster) = cluster {
        let rules = cluster.placement.clone();
        config.placement = warren_front::Placement::new(move |vhost, queue| rules.candidates(vhost, queue).clone());
        config.queue_node_wait = cluster.queue_node_wait;
    }
    config
}
