//! A node's way into the catalog.

use std::net::TcpListener;

use warren_catalog::{Catalog, Cursor, Profile, Voter};
use warren_runtime::Shard;

use super::{Cluster, Node};
use crate::error::{Context, Error};
use crate::{DataFolder, Member, Role};

pub(crate) fn voters_among(members: &[Member]) -> Vec<Voter> {
    let voter =
        |member: &Member| Voter { name: member.node.name.clone(), address: member.catalog_address().to_string() };
    members.iter().filter(|member| member.has(Role::Catalog)).map(voter).collect()
}

pub(super) fn start_catalog(
    node: &Node,
    cluster: Option<&Cluster>,
    shard: &Shard,
    data: Option<&DataFolder>,
    listener: Option<TcpListener>,
    is_peer: bool,
) -> Result<(Catalog, Cursor), Error> {
    let own = cluster.and_then(|cluster| cluster.member(node));
    let config = warren_catalog::Config {
        name: node.name.clone(),
        session: shard.session(),
        roles: node.data_roles(),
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
