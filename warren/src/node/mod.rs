//! One node: what it is made of, and its life from start to stop.

mod catalog;
mod datagrams;
pub(crate) mod embedded;
mod entrance;
mod http;
mod peers;
mod port;
mod running;
mod tasks;
mod wiring;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use warren_catalog::{FirstUser, Roles};
use warren_transport::ClusterKey;

pub(crate) use self::catalog::voters_among;
use self::running::Running;
use crate::values::is_name;
use crate::{Error, HostPort, Member, Placement, Role, Security, Transport, Tuning};

/// The longest name of a node. It starts lines of the log, so a longer one is refused.
const MAX_NAME_BYTES: usize = 64;

/// What a node runs.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its name, from which its id comes.
    pub name: String,
    /// Its jobs. A node that is in no cluster needs all of them.
    pub roles: BTreeSet<Role>,
    /// Where its front takes clients.
    pub amqp: Option<HostPort>,
    /// Where it serves metrics and health; and with a front, the API and the console.
    pub http: Option<HostPort>,
    /// Where its queues and catalog keep their files.
    pub data: Option<PathBuf>,
    /// A file or a folder of definitions, which its front imports before it lets clients in.
    pub definitions: Option<PathBuf>,
    /// Who takes the place of `guest`, if this node comes to found the catalog.
    pub first_user: Option<FirstUser>,
    /// Its ports with TLS, and what stands in front of it.
    pub security: Security,
    /// Whatever differs from the defaults.
    pub tuning: Tuning,
}

/// The cluster that a node joins.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// Its name, which every node must give alike.
    pub name: Option<String>,
    /// What its nodes prove themselves with.
    pub key: ClusterKey,
    /// How long publishers wait for a lost queue node before they are nacked.
    pub queue_node_wait: Duration,
    /// Where queues go.
    pub placement: Placement,
    /// The exchanges whose messages may travel as datagrams.
    pub transports: Vec<Transport>,
    /// Its nodes, the joining one among them.
    pub members: Vec<Member>,
}

impl Cluster {
    fn member(&self, node: &Node) -> Option<&Member> {
        self.members.iter().find(|member| member.node.name == node.name)
    }
}

impl Node {
    /// Runs the node, on threads of its own, until `stop` completes, it is removed, or it fails. Then it closes its
    /// clients, lets their batches settle, and syncs.
    ///
    /// `ready` is told where a front listens, once that can serve.
    ///
    /// Opening and closing files blocks the calling thread, at the start and at the end.
    pub async fn run(
        self,
        cluster: Option<Cluster>,
        stop: impl Future<Output = ()>,
        ready: impl FnOnce(SocketAddr),
    ) -> Result<(), Error> {
        self.check()?;
        if cluster.is_none() && self.roles != Role::ALL.into() {
            return Err(Error("a node that is in no cluster needs every role".into()));
        }
        let mut running = Running::start(&self, cluster, embedded::Setting::default())?;
        let served = tokio::select! {
            served = running.serve(|address| _ = address.map(ready)) => served,
            () = stop => {
                tracing::info!("stopping");
                Ok(())
            }
        };
        served.and(running.stop().await)
    }

    fn check(&self) -> Result<(), Error> {
        self.mistakes().chain(self.tuning.mistakes()).next().map_or(Ok(()), |(_, mistake)| Err(Error(mistake)))
    }

    /// Whatever does not fit its roles, by the topology's key for it.
    pub(crate) fn mistakes(&self) -> impl Iterator<Item = (&'static str, String)> {
        let (is_front, stores) = (self.has(Role::Front), self.has(Role::Queue) || self.has(Role::Catalog));
        let names = format!("a node's name is 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` or `.`");
        let mistakes: [(_, _, String); _] = [
            (!is_name(&self.name) || self.name.len() > MAX_NAME_BYTES, "name", names),
            (self.roles.is_empty(), "roles", "it has no role; give it front, router, queue or catalog".into()),
            (is_front && self.amqp.is_none(), "amqp", "the front role needs `amqp`; give it an address".into()),
            (!is_front && self.amqp.is_some(), "amqp", "only the front role uses `amqp`; remove it".into()),
            (!is_front && self.security.amqps.is_some(), "amqps", "only the front role uses `amqps`; remove it".into()),
            (stores && self.data.is_none(), "data", "the queue and catalog roles need `data`; give it a folder".into()),
            (!stores && self.data.is_some(), "data", "only the queue and catalog roles use `data`; remove it".into()),
        ];
        let made = mistakes.into_iter().filter_map(|(is_made, key, mistake)| is_made.then_some((key, mistake)));
        made.chain(self.security.mistakes())
    }

    fn data_roles(&self) -> Roles {
        Roles { front: self.has(Role::Front), router: self.has(Role::Router), queue: self.has(Role::Queue) }
    }

    fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }
}
