//! The file that says which nodes a cluster has, and where.

mod check;
mod clashes;
mod compose;
mod graph;
mod mistakes;
mod placement;
mod read;
mod security;
mod table;
#[cfg(test)]
mod tests;
mod transports;

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use warren_proto::NodeId;

pub(crate) use self::compose::Image;
pub use self::placement::{Candidates, Placement};
pub use self::transports::Transport;
use crate::error::{Context, Error};
use crate::{Cluster, HostPort, Node, secret};

/// What `warren topology init` writes.
pub(crate) const TEMPLATE: &str = include_str!("template.toml");

/// The largest topology file, which has room for the most nodes. A larger one is refused unread.
const MAX_FILE_BYTES: u64 = 512 * 1024;

/// Where a front takes clients unless it is told otherwise: AMQP's own port, on loopback.
pub(crate) const AMQP_PORT: u16 = 5672;

/// How long publishers wait for a lost queue node unless the topology says otherwise: enough for it to restart.
pub(crate) const QUEUE_NODE_WAIT: Duration = warren_front::limits::DEFAULT_QUEUE_NODE_WAIT;

/// A job that a node may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

    fn name(self) -> &'static str {
        match self {
            Self::Front => "front",
            Self::Router => "router",
            Self::Queue => "queue",
            Self::Catalog => "catalog",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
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
    /// The exchanges whose messages may travel as datagrams.
    pub transports: Vec<Transport>,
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

pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
    if read.context(format_args!("cannot read the topology {}", path.display()))? as u64 > MAX_FILE_BYTES {
        return Err(Error(format!("{}: a topology can be at most {} KiB", path.display(), MAX_FILE_BYTES >> 10)));
    }
    Ok(text)
}

impl Topology {
    /// Reads and checks a file. Paths in it are relative to it. The error has a line for each mistake.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&read_text(path)?, path)
    }

    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        read::topology(text, path.parent().unwrap_or(path)).map_err(|mistakes| match &mistakes[..] {
            [mistake] => Error(format!("{}: {mistake}", path.display())),
            _ => Error(format!("{} has mistakes:\n  {}", path.display(), mistakes.join("\n  "))),
        })
    }

    fn with(&self, role: Role) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(move |member| member.has(role))
    }

    /// The node with this name, and the cluster that it joins. Reads the secret.
    pub fn node(self, name: &str) -> Result<(Node, Cluster), Error> {
        let Some(member) = self.members.iter().find(|member| member.node.name == name) else {
            let names: Vec<_> = self.members.iter().map(|member| member.node.name.as_str()).collect();
            return Err(Error(format!("the topology has no node {name:?}, only {}", names.join(", "))));
        };
        let (node, key) = (member.node.clone(), secret::read(&self.secret_file)?);
        let Self { name, queue_node_wait, placement, transports, members, .. } = self;
        Ok((node, Cluster { name, key, queue_node_wait, placement, transports, members }))
    }
}
