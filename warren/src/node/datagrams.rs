//! What a node makes of its topology's transports.

use warren_router::CastWay;
use warren_transport::datagram::{Medium, Sockets};

use super::port::resolve;
use super::{Cluster, Node};
use crate::error::{Context, Error};
use crate::{Role, Transport};

/// Binds the node's datagram sockets, if it needs any.
pub(super) fn bind(node: &Node, cluster: &Cluster) -> Result<Option<warren_cast::Config>, Error> {
    let (sends, receives) = (node.has(Role::Router), node.has(Role::Queue));
    let own = cluster.member(node);
    let Some(own) = own.filter(|_| (sends || receives) && !cluster.transports.is_empty()) else { return Ok(None) };
    let terms: Vec<_> = cluster.transports.iter().map(|transport| transport.terms).collect();
    let sockets = resolve(&own.bind).and_then(|bind| Sockets::bind(&own.address.to_string(), bind, &terms, receives));
    let sockets = sockets.context(format_args!("cannot listen for datagrams on {}", own.bind))?;
    Ok(Some(warren_cast::Config { terms, sockets, key: cluster.key.clone(), sends }))
}

/// What its routers must know.
pub(super) fn ways(cluster: Option<&Cluster>) -> Vec<CastWay> {
    let way = |Transport { vhost, exchange, terms }| CastWay {
        vhost,
        exchange,
        is_multicast: matches!(terms.medium, Medium::Multicast(_)),
    };
    cluster.iter().flat_map(|cluster| cluster.transports.iter().cloned()).map(way).collect()
}
