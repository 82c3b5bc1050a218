//! The file that says which nodes a cluster has, and where.

mod check;
mod placement;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use serde::Deserialize;
use warren_proto::NodeId;

use self::placement::Rule;
pub use self::placement::{Candidates, Placement};
use crate::error::{Context, Error};
use crate::tuning::tuned_table;
use crate::{Cluster, HostPort, Node, Period, Tuning, secret};

/// Where a front takes clients unless it is told otherwise: AMQP's own port, on loopback.
pub(crate) const AMQP_PORT: u16 = 5672;

/// How long publishers wait for a lost queue node unless the topology says otherwise: enough for it to restart.
pub(crate) const QUEUE_NODE_WAIT: Duration = Duration::from_secs(30);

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
    /// The cluster's name, which every node must give alike.
    pub name: Option<String>,
    /// The file with the cluster's secret.
    pub secret_file: PathBuf,
    /// How long publishers wait for a lost queue node before they are nacked.
    pub queue_node_wait: Duration,
    /// Where queues go.
    pub placement: Placement,
    /// Its nodes, in order of name.
    pub members: Vec<Member>,
}

/// One node of a topology.
#[derive(Clone, Debug)]
pub struct Member {
    /// What it runs.
    pub node: Node,
    /// Where other nodes reach it. The catalog uses the next port.
    pub address: HostPort,
    /// Where it listens for them, which is `address` unless the topology says otherwise.
    pub bind: HostPort,
    /// Where it is. Nodes without one are all in the same place.
    pub site: Option<String>,
    /// What placement rules know it by.
    pub labels: BTreeSet<String>,
    /// The names of the routers that its front uses. Empty means any.
    pub routers: Vec<String>,
}

impl Member {
    pub(crate) fn id(&self) -> NodeId {
        NodeId::of(&self.node.name)
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        self.node.roles.contains(&role)
    }

    pub(crate) fn catalog_bind(&self) -> HostPort {
        HostPort { host: self.bind.host.clone(), port: self.bind.port.saturating_add(1) }
    }

    pub(crate) fn catalog_address(&self) -> HostPort {
        HostPort { host: self.address.host.clone(), port: self.address.port.saturating_add(1) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopologyFile {
    cluster: ClusterTable,
    nodes: BTreeMap<String, NodeTable>,
    #[serde(default)]
    placement: Vec<RuleTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleTable {
    vhost: Option<String>,
    queues: String,
    #[serde(default)]
    nodes: Vec<String>,
    #[serde(default)]
    labels: BTreeSet<String>,
    replicas: Option<u8>,
}

tuned_table! {
    struct ClusterTable {
        name: Option<String>,
        secret_file: PathBuf,
        replicas: Option<u8>,
        queue_node_wait: Option<Period>,
    }
}

tuned_table! {
    struct NodeTable {
        roles: BTreeSet<Role>,
        address: HostPort,
        amqp: Option<HostPort>,
        http: Option<HostPort>,
        data: Option<PathBuf>,
        bind: Option<HostPort>,
        site: Option<String>,
        labels: Option<BTreeSet<String>>,
        routers: Option<Vec<String>>,
    }
}

impl Topology {
    /// Reads and checks a file. Paths in it are relative to it.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = fs::read_to_string(path).context(format_args!("cannot read the topology {}", path.display()))?;
        Self::parse(&text, path.parent().unwrap_or(path)).context(path.display())
    }

    fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let TopologyFile { cluster, nodes, placement } = toml::from_str(text).map_err(|error| {
            let line = text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n');
            format!("line {}: {}", line.count() + 1, error.message().replace(char::is_control, " "))
        })?;
        let defaults = cluster.tuning_over(Tuning::default());
        let members = nodes.into_iter().map(|(name, table)| {
            let tuning = table.tuning_over(defaults);
            let NodeTable { roles, address, amqp, http, data, bind, site, labels, routers, .. } = table;
            let amqp = amqp.or_else(|| roles.contains(&Role::Front).then(|| HostPort::loopback(AMQP_PORT)));
            Member {
                node: Node { name, roles, amqp, http, data: data.map(|data| folder.join(data)), tuning },
                bind: bind.unwrap_or_else(|| address.clone()),
                address,
                site,
                labels: labels.unwrap_or_default(),
                routers: routers.unwrap_or_default(),
            }
        });
        let members: Vec<_> = members.collect();
        let rules = placement.into_iter().map(|RuleTable { vhost, queues, nodes, labels, replicas }| Rule {
            vhost,
            queues,
            candidates: Candidates::among(&members, &nodes, labels, replicas.or(cluster.replicas)),
        });
        let placement = Placement {
            rules: rules.collect(),
            otherwise: Candidates::among(&members, &[], BTreeSet::new(), cluster.replicas),
        };
        let queue_node_wait = cluster.queue_node_wait.map_or(QUEUE_NODE_WAIT, |period| period.0);
        let topology = Self {
            name: cluster.name,
            secret_file: folder.join(cluster.secret_file),
            queue_node_wait,
            placement,
            members,
        };
        check::members(&topology.members).map(|()| topology)
    }

    /// The node with this name, and the cluster that it joins. Reads the secret.
    pub fn node(self, name: &str) -> Result<(Node, Cluster), Error> {
        let Some(member) = self.members.iter().find(|member| member.node.name == name) else {
            let names: Vec<_> = self.members.iter().map(|member| member.node.name.as_str()).collect();
            return Err(Error(format!("the topology has no node {name:?}, only {}", names.join(", "))));
        };
        let (node, key) = (member.node.clone(), secret::read(&self.secret_file)?);
        let Self { name, queue_node_wait, placement, members, .. } = self;
        Ok((node, Cluster { name, key, queue_node_wait, placement, members }))
    }
}
