//! The file that says which nodes a cluster has, and where.

mod check;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use serde::Deserialize;

use crate::error::{Context, Error};
use crate::tuning::tuned_table;
use crate::{Cluster, HostPort, Node, Tuning, secret};

/// Where a front takes clients unless it is told otherwise: AMQP's own port, on loopback.
pub(crate) const AMQP_PORT: u16 = 5672;

/// A job that a node may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Speaks AMQP with clients.
    Front,
    /// Matches messages against bindings.
    Router,
    /// Holds queues.
    Queue,
    /// Holds definitions and membership.
    Catalog,
}

impl Role {
    /// Every role, in the order in which a cluster is stopped.
    pub const ALL: [Self; 4] = [Self::Front, Self::Router, Self::Queue, Self::Catalog];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A topology that has been checked.
#[derive(Clone, Debug)]
pub struct Topology {
    /// The file with the cluster's secret.
    pub secret_file: PathBuf,
    /// Its nodes, in order of name.
    pub members: Vec<Member>,
}

/// One node of a topology.
#[derive(Clone, Debug)]
pub struct Member {
    /// What it runs.
    pub node: Node,
    /// Where its links end. The catalog uses the next port.
    pub address: HostPort,
}

impl Member {
    pub(crate) fn catalog_address(&self) -> HostPort {
        HostPort { host: self.address.host.clone(), port: self.address.port.saturating_add(1) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopologyFile {
    cluster: ClusterTable,
    nodes: BTreeMap<String, NodeTable>,
}

tuned_table! {
    struct ClusterTable {
        secret_file: PathBuf,
    }
}

tuned_table! {
    struct NodeTable {
        roles: BTreeSet<Role>,
        address: HostPort,
        amqp: Option<HostPort>,
        http: Option<HostPort>,
        data: Option<PathBuf>,
    }
}

impl Topology {
    /// Reads and checks a file. Paths in it are relative to it.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = fs::read_to_string(path).context(format_args!("cannot read the topology {}", path.display()))?;
        Self::parse(&text, path.parent().unwrap_or(path)).context(path.display())
    }

    fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let TopologyFile { cluster, nodes } = toml::from_str(text).map_err(|error| {
            let line = text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n');
            format!("line {}: {}", line.count() + 1, error.message().replace(char::is_control, " "))
        })?;
        let defaults = cluster.tuning_over(Tuning::default());
        let members = nodes.into_iter().map(|(name, table)| {
            let tuning = table.tuning_over(defaults);
            let NodeTable { roles, address, amqp, http, data, .. } = table;
            let amqp = amqp.or_else(|| roles.contains(&Role::Front).then(|| HostPort::loopback(AMQP_PORT)));
            Member { node: Node { name, roles, amqp, http, data: data.map(|data| folder.join(data)), tuning }, address }
        });
        let topology = Self { secret_file: folder.join(cluster.secret_file), members: members.collect() };
        check::members(&topology.members).map(|()| topology)
    }

    /// The node with this name, and the cluster that it joins. Reads the secret.
    pub fn node(self, name: &str) -> Result<(Node, Cluster), Error> {
        let Some(member) = self.members.iter().find(|member| member.node.name == name) else {
            let names: Vec<_> = self.members.iter().map(|member| member.node.name.as_str()).collect();
            return Err(Error(format!("the topology has no node {name:?}, only {}", names.join(", "))));
        };
        Ok((member.node.clone(), Cluster { key: secret::read(&self.secret_file)?, members: self.members }))
    }
}
