//! One node: what it is made of, and its life from start to stop.

mod entrance;
mod port;
mod running;
mod tasks;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use warren_transport::ClusterKey;

use self::running::Running;
use crate::values::is_name;
use crate::{Error, HostPort, Member, Placement, Role, Tuning};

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
    /// Reserved for the management API. Nothing listens there.
    pub http: Option<HostPort>,
    /// Where its queues and catalog keep their files.
    pub data: Option<PathBuf>,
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
    /// Its nodes, the joining one among them.
    pub members: Vec<Member>,
}

impl Cluster {
    fn with(&self, role: Role) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| member.node.has(role))
    }
}

impl Node {
    /// Runs the node, on threads of its own, until `stop` completes or it fails. Then it closes its clients, lets their
    /// batches settle, and syncs. `ready` is told where a front listens, once that can serve.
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
        let mut running = Running::start(&self, cluster)?;
        let served = tokio::select! {
            failure = running.serve(ready) => Err(failure),
            () = stop => {
                tracing::info!("stopping");
                Ok(())
            }
        };
        served.and(running.stop().await)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if !is_name(&self.name) || self.name.len() > MAX_NAME_BYTES {
            return Err(Error(format!("a node's name is 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` or `.`")));
        }
        let (is_front, stores) = (self.has(Role::Front), self.has(Role::Queue) || self.has(Role::Catalog));
        let mistakes = [
            (self.roles.is_empty(), "it has no role"),
            (is_front && self.amqp.is_none(), "the front role needs `amqp`"),
            (!is_front && self.amqp.is_some(), "only the front role uses `amqp`"),
            (stores && self.data.is_none(), "the queue and catalog roles need `data`"),
            (!stores && self.data.is_some(), "only the queue and catalog roles use `data`"),
        ];
        match mistakes.into_iter().find(|(is_made, _)| *is_made) {
            Some((_, mistake)) => Err(Error(mistake.into())),
            None => self.tuning.check(),
        }
    }

    fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }
}
