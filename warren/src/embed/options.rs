//! What each arrangement is made of.

use std::net::IpAddr;
use std::num::NonZeroU16;

use warren_proto::NodeId;
use warren_runtime::Shard;

use super::Peer;
use crate::node::embedded::Setting;
use crate::{Cluster, Error, HostPort, Member, Node, Role, Security, Topology, Tuning};

/// How a [`Peer`] is started, where the defaults will not do.
#[derive(Clone, Debug)]
pub struct Options {
    /// The vhost that it works in. The default is `/`, which is the only one that a local peer has.
    pub vhost: String,
    /// Its site, if the cluster has any.
    pub site: Option<String>,
    /// Its memory budget and the like. Unlike a node, a peer has one shard by default.
    pub tuning: Tuning,
    /// Runs its router, queues and links as tasks of the calling thread, so that a message wakes no other. That thread
    /// must be inside a tokio `LocalSet` or `LocalRuntime`, with timers and I/O, and must not block.
    pub on_this_thread: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { vhost: "/".into(), site: None, tuning: Tuning::default(), on_this_thread: false }
    }
}

impl Options {
    /// As [`Peer::local`].
    pub async fn local(self) -> Result<Peer, Error> {
        let node = self.node("local");
        self.start(node, None, true).await
    }

    /// As [`Peer::join`].
    pub async fn join(self, topology: &Topology, name: &str, address: &str) -> Result<Peer, Error> {
        let address: HostPort = address.parse().map_err(Error)?;
        if address.host.parse().is_ok_and(|host: IpAddr| host.is_unspecified()) {
            return Err(Error(format!("other nodes cannot reach {address}; give one of this machine's addresses")));
        }
        if topology.members.iter().any(|member| member.node.name == name) {
            return Err(Error(format!("the topology has a node {name:?}; give the peer another name")));
        }
        let (mut topology, site, (labels, routers)) = (topology.clone(), self.site.clone(), Default::default());
        topology.members.push(Member { node: self.node(name), bind: address.clone(), address, site, labels, routers });
        let (node, cluster) = topology.node(name)?;
        self.start(node, Some(cluster), true).await
    }

    /// As [`Peer::member`]. Its site is the topology's, and so is any tuning that is not set here.
    pub async fn member(self, topology: &Topology, name: &str) -> Result<Peer, Error> {
        let (mut node, cluster) = topology.clone().node(name)?;
        (node.amqp, node.security.amqps, node.tuning) = (None, None, self.tuning.or(node.tuning));
        self.start(node, Some(cluster), false).await
    }

    /// A node with the three data roles, and no port or folder.
    pub(super) fn node(&self, name: &str) -> Node {
        Node {
            name: name.into(),
            roles: [Role::Front, Role::Router, Role::Queue].into(),
            amqp: None,
            http: None,
            data: None,
            definitions: None,
            first_user: None,
            security: Security::default(),
            tuning: self.tuning.or(Tuning { shards: Some(NonZeroU16::MIN), ..Tuning::default() }),
        }
    }

    pub(super) async fn start(self, node: Node, cluster: Option<Cluster>, is_peer: bool) -> Result<Peer, Error> {
        let shard = self.on_this_thread.then(|| Shard::on_this_thread(node.tuning.runtime(NodeId::of(&node.name))));
        Peer::start(node, cluster, Setting { shard, is_peer }, &self.vhost).await
    }
}
