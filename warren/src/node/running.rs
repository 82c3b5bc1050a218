//! Starts each role's services, and stops them in order.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;
use warren_access::Logins;
use warren_catalog::{Catalog, Client, Cursor, Operator, Profile, Roles, Voter};
use warren_management::{Api, DefinitionFiles, Importer, Monitor};
use warren_observe::ObserverThread;
use warren_proto::NodeId;
use warren_router::CastWay;
use warren_runtime::{Phase, Shard, Shards, Thread};
use warren_shovels::Supervisor;
use warren_transport::{Mesh, Service, Switchboard};

use super::embedded::Setting;
use super::entrance::{ClientPort, Entrance};
use super::http::HttpPorts;
use super::peers::Peers;
use super::port::Port;
use super::tasks::Tasks;
use super::{Cluster, Node, datagrams};
use crate::error::{Context, Error};
use crate::{DataFolder, Member, Role};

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
            let Wiring { switchboard, cursor, .. } = wiring.clone();
            tasks.spawn("datagram service", 0, Phase::Stopping, |shard| {
                warren_cast::run(shard, switchboard, cursor, config)
            });
        }
        let (reachable, importer) = (watch::Sender::default(), importer(cluster.as_ref(), &wiring.client, shard));
        let entrance = node.has(Role::Front).then(|| {
            let config = front_config(node, cluster.as_ref());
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
        let api = entrance.as_ref().filter(|_| !http.is_empty()).map(|Entrance { acceptor, .. }| {
            Api::new(warren_management::Config {
                node: node.name.clone(),
                cluster: cluster.as_ref().and_then(|cluster| cluster.name.clone()),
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
                cluster: cluster.as_ref().and_then(|cluster| cluster.name.clone()),
                catalog: wiring.client.clone(),
                cursor: wiring.cursor.clone(),
                observer: observer.observer().clone(),
                dialer: acceptor.dialer(),
            })
        });
        let monitor = Monitor {
            cluster: cluster.as_ref().and_then(|cluster| cluster.name.clone()),
            observer: observer.observer().clone(),
            logins: entrance.as_ref().map_or_else(|| Logins::new(shard.clone()), |entrance| entrance.acceptor.logins()),
            catalog: wiring.client.clone(),
            shutdown: shard.shutdown().clone(),
        };
        let _http = http.open(monitor, api)?;
        if let Some((cluster, listener)) = cluster.zip(link_listener) {
            let (directory, cursor) = (Peers::new(&node.name, &cluster), wiring.cursor);
            let (list, peers) = watch::channel(directory.list());
            tasks.spawn("list of peers", 0, Phase::Stopped, |shard| directory.follow(shard, cursor, list));
            let Cluster { name: cluster, key, .. } = cluster;
            let mesh =
                Mesh { name: node.name.clone(), cluster, peers, key, switchboard: wiring.switchboard, reachable };
            let lease = wiring.client.lease().clone();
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

/// What every service is joined to.
#[derive(Clone)]
struct Wiring {
    switchboard: Switchboard,
    client: Client,
    cursor: Cursor,
}

impl Wiring {
    fn start_observer(&self, node: &Node, shard: &Shard) -> Result<ObserverThread, Error> {
        let config = warren_observe::Config {
            name: node.name.clone(),
            roles: data_roles(node),
            shard: shard.clone(),
            switchboard: self.switchboard.clone(),
            cursor: self.cursor.clone(),
            data: node.data.clone(),
            is_asked: node.http.is_some() || node.security.https.is_some(),
        };
        ObserverThread::start(config).context("cannot start the observer")
    }

    fn start_queues(self, tasks: &mut Tasks, index: u16, data: Option<&DataFolder>) {
        let data = data.map(|data| Arc::new(data.path().to_owned()) as Arc<dyn warren_queue::Volume>);
        tasks.spawn("queue service", index, Phase::Stopping, move |shard| {
            let (inbox, outbox) = self.switchboard.open(Service::Queue, index);
            warren_queue::run_on(shard, inbox, outbox, self.client, self.cursor, data)
        });
    }

    fn start_router(self, tasks: &mut Tasks, index: u16, ways: Vec<CastWay>) {
        tasks.spawn("router", index, Phase::Stopping, move |shard| {
            let (inbox, outbox) = self.switchboard.open(Service::Router, index);
            warren_router::run(shard, inbox, outbox, self.cursor, ways).map(Ok::<_, Infallible>)
        });
    }

    fn start_front(self, tasks: &mut Tasks, index: u16, door: warren_front::Door, config: warren_front::Config) {
        tasks.spawn("front", index, Phase::Draining, move |shard| {
            let (inbox, outbox) = self.switchboard.open(Service::Front, index);
            warren_front::run(shard, inbox, outbox, self.client, self.cursor, door, config).map(Ok::<_, Infallible>)
        });
    }
}

fn data_roles(node: &Node) -> Roles {
    Roles { front: node.has(Role::Front), router: node.has(Role::Router), queue: node.has(Role::Queue) }
}

fn importer(cluster: Option<&Cluster>, catalog: &Client, shard: &Shard) -> Importer {
    let rules = cluster.map(|cluster| cluster.placement.clone()).unwrap_or_default();
    let placement = Arc::new(move |vhost: &[u8], queue: &[u8]| rules.candidates(vhost, queue).clone());
    Importer { catalog: catalog.clone(), placement, shards: shard.count() }
}

fn front_config(node: &Node, cluster: Option<&Cluster>) -> warren_front::Config {
    let own = cluster.iter().flat_map(|cluster| &cluster.members).filter(|member| member.node.name == node.name);
    let mut routers: Vec<_> = own.flat_map(|member| &member.routers).map(|name| NodeId::of(name)).collect();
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

/// The listeners for links and for the catalog, as far as this node has them.
fn listen_to_peers(
    node: &Node,
    cluster: Option<&mut Cluster>,
) -> Result<(Option<TcpListener>, Option<TcpListener>), Error> {
    let Some(cluster) = cluster else { return Ok((None, None)) };
    let own = cluster.members.iter_mut().find(|member| member.node.name == node.name);
    let own = own.ok_or_else(|| Error(format!("{} is not a member of its cluster", node.name)))?;
    let links = Port::bind(&own.bind, "other nodes")?.open()?;
    // A peer may leave its port to the system.
    if own.bind.port == 0 {
        let port = links.local_addr().context("cannot tell the port for other nodes")?.port();
        (own.address.port, own.bind.port) = (port, port);
    }
    let catalog = node.has(Role::Catalog).then(|| Port::bind(&own.catalog_bind(), "the catalog's followers")?.open());
    Ok((Some(links), catalog.transpose()?))
}

pub(crate) fn voters_among(members: &[Member]) -> Vec<Voter> {
    let voter =
        |member: &Member| Voter { name: member.node.name.clone(), address: member.catalog_address().to_string() };
    members.iter().filter(|member| member.has(Role::Catalog)).map(voter).collect()
}

fn start_catalog(
    node: &Node,
    cluster: Option<&Cluster>,
    shard: &Shard,
    data: Option<&DataFolder>,
    listener: Option<TcpListener>,
    is_peer: bool,
) -> Result<(Catalog, Cursor), Error> {
    let own = cluster.and_then(|cluster| cluster.members.iter().find(|member| member.node.name == node.name));
    let config = warren_catalog::Config {
        name: node.name.clone(),
        session: shard.session(),
        roles: data_roles(node),
        profile: own.map_or(Profile { is_peer, ..Profile::default() }, |own| Profile {
            address: Some(own.address.to_string()),
            site: own.site.clone(),
            labels: own.labels.clone(),
            is_peer,
        }),
        cluster: cluster.and_then(|cluster| cluster.name.clone()),
        first_user: node.first_user.clone(),
        voters: cluster.map_or_else(Vec::new, |cluster| voters_among(&cluster.members)),
        data: data.filter(|_| node.has(Role::Catalog)).map(DataFolder::catalog),
        checkpoint_entries: None,
        listener,
        security: cluster.map(|cluster| cluster.key.clone()),
    };
    let start = if is_peer && cluster.is_none() { Catalog::start_in_memory } else { Catalog::start };
    start(config).context("cannot start the catalog")
}
