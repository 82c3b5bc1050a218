//! Binding a node's TCP ports.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use warren_transport::BoundPort;

use super::{Cluster, Node};
use crate::error::{Context, Error};
use crate::{HostPort, Role};

/// A bound port, and what to say if it fails.
pub(super) struct Port {
    bound: BoundPort,
    failure: String,
}

pub(super) fn resolve(address: &HostPort) -> io::Result<SocketAddr> {
    (address.host.as_str(), address.port).to_socket_addrs()?.next().ok_or(io::ErrorKind::AddrNotAvailable.into())
}

impl Port {
    pub(super) fn bind(address: &HostPort, callers: &str) -> Result<Self, Error> {
        let failure = format!("cannot listen for {callers} on {address}");
        Ok(Self { bound: resolve(address).and_then(BoundPort::bind).context(&failure)?, failure })
    }

    pub(super) fn open(self) -> Result<TcpListener, Error> {
        self.bound.open().context(self.failure)
    }
}

/// The listeners for links and for the catalog, as far as this node has them.
pub(super) fn listen_to_peers(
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
