//! The order in which a node's parts start, and stop.

use std::convert::Infallible;
use std::net::SocketAddr;

use tokio::sync::watch;
use warren_access::Logins;
use warren_catalog::{Catalog, Operator};
use warren_management::{Api, DefinitionFiles, Monitor};
use warren_observe::ObserverThread;
use warren_proto::NodeId;
use warren_runtime::{Phase, Shards, Thread};
use warren_shovels::Supervisor;
use warren_transport::{Service, Switchboard};

use super::catalog::{start_catalog, voters_among};
use super::embedded::Setting;
use super::entrance::{ClientPort, Entrance};
use super::http::HttpPorts;
use super::port::listen_to_peers;
use super::tasks::Tasks;
use super::wiring::{Wiring, front_config, importer, short_cut};
use super::{Cluster, Node, datagrams};
use crate::error::{Context, Error};
use crate::{DataFolder, Role};

pub(super) struct Running {
    pub(super) tasks: Tasks,
    pub(super) catalog: Catalog,
    /// A front's, until it is opened.
    pub(super) entrance: Option<Entrance>,
    pub(super) switchboard: Switchboard,
    /// A front's, unless it is a peer.
    shovels: Option<Supervisor>,
    _http: Option<Thread>,
    observer: ObserverThread,
    _shards: Option<Shards>,
    /// Last, so that it stays locked until nothing can write to it.
    _data: Option<DataFolder>,
}

impl Running {
    pub(super) fn start(node: &Node, mut cluster: Option<Cluster>, setting: Setting) -> Result<Self, Error> {
        let (amqp, secure) = (ClientPort::plain(node)?, ClientPort::secure(node)?);
        let http = HttpPorts::bind(node)?;
        let files = node
            .definitions
            .as_deref()
            .map(DefinitionFiles::read)
            .transpose()
            .context("cannot read the definitions")?;
        let (link_listener, catalog_listener) = listen_to_peers(node, cluster.as_mut())?;
        let datagrams = cluster.as_ref().map(|cluster| datagrams::bind(node, cluster)).transpose()?.flatten();
        let data = node.data.as_deref().map(|path| DataFolder::open(path, &node.name)).transpose()?;

        let id = NodeId::of(&node.name);
        let (shard, shards) = match setting.shard {
            Some(shard) => (shard, None),
            None => {
                let shards = Shards::start(node.tuning.runtime(id)).context("cannot start the shards")?;
                (shards.first().clone(), Some(shards))
            }
        };
        let (shard, is_peer) = (&shard, setting.is_peer);
        let (catalog, cursor) = start_catalog(node, cluster.as_ref(), shard, data.as_ref(), catalog_listener, is_peer)?;
        let roles = [(Role::Front, Service::Front), (Role::Router, Service::Router), (Role::Queue, Service::Queue)];
        let services: Vec<_> = roles
            .into_iter()
            .filter(|&(role, _)| node.has(role))
            .map(|(_, it)| it)
            .chain([Service::Observer])
            .chain(datagrams.as_ref().map(|_| Service::Cast))
            .collect();
        let switchboard = Switchboard::new(id, shard.count(), &services);
        let wiring = Wiring { switchboard: switchboard.clone(), client: catalog.client(), cursor };
        let observer = wiring.start_observer(node, shard)?;
        let mut tasks = Tasks::new(shard.clone());

        for index in 0..shard.count() {
            if node.has(Role::Queue) {
                wiring.clone().start_queues(&mut tasks, index, data.as_ref());
            }
            if node.has(Role::Router) {
                wiring.clone().start_router(&mut tasks, index, datagrams::ways(cluster.as_ref()));
            }
        }
        if let Some(config) = datagrams {
            wiring.clone().start_datagrams(&mut tasks, config);
        }
        let (reachable, importer) = (watch::Sender::default(), importer(cluster.as_ref(), &wiring.client, shard));
        let entrance = node.has(Role::Front).then(|| {
            let mut config = front_config(node, cluster.as_ref());
            config.short_cut = (is_peer && cluster.is_none() && shard.count() == 1).then(short_cut);
            let (acceptor, doors) = warren_front::entrance(shard);
            for (index, door) in (0..).zip(doors) {
                wiring.clone().start_front(&mut tasks, index, door, config.clone());
            }
            if cluster.is_some() {
                let (census, observer) = (acceptor.census(), observer.observer().clone());
                tasks.spawn("count of clients", 0, Phase::Draining, |shard| census.follow(shard, observer));
            }
            let (reachable, cursor) = (reachable.subscribe(), wiring.cursor.clone());
            let warren_front::Config { routers, handshake_timeout, .. } = config;
            Entrance {
                plain: amqp,
                secure,
                handshake_timeout,
                acceptor,
                reachable,
                cursor,
                own: id,
                routers,
                definitions: files.map(|files| (files, importer.clone(), wiring.cursor.clone())),
            }
        });
        let cluster_name = cluster.as_ref().and_then(|cluster| cluster.name.clone());
        let api = entrance.as_ref().filter(|_| !http.is_empty()).map(|Entrance { acceptor, .. }| {
            Api::new(warren_management::Config {
                node: node.name.clone(),
                cluster: cluster_name.clone(),
                catalog: wiring.client.clone(),
                cursor: wiring.cursor.clone(),
                observer: observer.observer().clone(),
                logins: acceptor.logins(),
                dialer: acceptor.dialer(),
                importer,
                operator: cluster
                    .as_ref()
                    .map(|it| Operator::new(voters_among(&it.members), it.key.clone(), it.name.clone())),
                tls: http.tls().or_else(|| entrance.as_ref()?.secure.as_ref()?.tls()),
            })
        });
        let shovels = entrance.as_ref().filter(|_| !is_peer).map(|Entrance { acceptor, .. }| {
            Supervisor::new(warren_shovels::Config {
                cluster: cluster_name.clone(),
                catalog: wiring.client.clone(),
                cursor: wiring.cursor.clone(),
                observer: observer.observer().clone(),
                dialer: acceptor.dialer(),
            })
        });
        let monitor = Monitor {
            cluster: cluster_name,
            observer: observer.observer().clone(),
            logins: entrance.as_ref().map_or_else(|| Logins::new(shard.clone()), |entrance| entrance.acceptor.logins()),
            catalog: wiring.client.clone(),
            shutdown: shard.shutdown().clone(),
        };
        let _http = http.open(monitor, api)?;
        if let Some(joined) = cluster.zip(link_listener) {
            wiring.start_links(&mut tasks, node, joined, reachable, is_peer);
        }
        Ok(Self { tasks, catalog, entrance, switchboard, shovels, _http, observer, _shards: shards, _data: data })
    }

    /// Opens a front's port when it can serve, and goes on until the node is removed or something fails.
    pub(super) async fn serve(&mut self, ready: impl FnOnce(Option<SocketAddr>)) -> Result<(), Error> {
        let Self { tasks, catalog, entrance, shovels, observer, .. } = self;
        let serving = async {
            if let Some(mut entrance) = entrance.take() {
                tokio::select! {
                    prepared = entrance.prepare(catalog.client()) => ready(prepared.and_then(|()| entrance.open(tasks, observer.observer()))?),
                    failure = tasks.failure() => return Err(failure),
                }
            }
            let supervise = async {
                match shovels {
                    Some(shovels) => shovels.run().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                failure = tasks.failure() => Err::<Infallible, _>(failure),
                never = supervise => Ok(never),
            }
        };
        tokio::select! {
            biased;
            failure = catalog.failed() => Err(Error(failure)),
            Err(failure) = serving => Err(failure),
            () = catalog.dismissed() => {
                tracing::info!("stopping, because this node has been removed from the cluster");
                Ok(())
            }
        }
    }

    pub(super) async fn stop(mut self) -> Result<(), Error> {
        self.stop_shovels().await;
        let drained = self.tasks.finish(Phase::Draining).await;
        drained.and(self.stop_services().await)
    }

    /// It comes first, since they settle their messages through the front.
    pub(super) async fn stop_shovels(&mut self) {
        if let Some(shovels) = self.shovels.take() {
            shovels.stop().await;
        }
    }

    /// What follows the end of the fronts.
    pub(super) async fn stop_services(&mut self) -> Result<(), Error> {
        let synced = self.tasks.finish(Phase::Stopping).await;
        let unlinked = self.tasks.finish(Phase::Stopped).await;
        self.catalog.leave();
        synced.and(unlinked)
    }
}
