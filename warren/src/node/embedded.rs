//! The life of a node inside an application.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use warren_catalog::{Change, Cursor};
use warren_front::Acceptor;
use warren_front::native::Session;
use warren_runtime::{Phase, Shard};
use warren_transport::Switchboard;

use super::running::Running;
use super::{Cluster, Node};
use crate::{Error, Role};

/// How long a node that is stopping waits for queues to take what has been published. The rest is lost.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

/// How a node differs from one that is a process of its own.
#[derive(Default)]
pub(crate) struct Setting {
    /// The shard to run on, in place of threads of its own.
    pub shard: Option<Shard>,
    /// It has no disk, and is in no topology.
    pub is_peer: bool,
}

/// What the application gets of a node that can serve.
pub(crate) struct Access {
    pub acceptor: Acceptor,
    pub switchboard: Switchboard,
    pub amqp: Option<SocketAddr>,
}

impl Node {
    /// Runs until it fails, or until `stop` is dropped or brings the session whose work is to be finished first.
    pub(crate) async fn run_embedded(
        self,
        (cluster, setting): (Option<Cluster>, Setting),
        ready: oneshot::Sender<Access>,
        stop: oneshot::Receiver<Arc<Session>>,
    ) -> Result<(), Error> {
        // It needs neither a port nor a folder.
        let mistakes = self.mistakes().filter(|(key, _)| !["amqp", "data"].contains(key));
        if let Some((_, mistake)) = mistakes.chain(self.tuning.mistakes()).next() {
            return Err(Error(mistake));
        }
        let no_front = || Error(format!("node {:?} needs the {} role to be embedded", self.name, Role::Front));
        if !self.has(Role::Front) {
            return Err(no_front());
        }
        let is_peer = setting.is_peer;
        let mut running = Running::start(&self, cluster, setting)?;
        let entrance = running.entrance.as_ref().ok_or_else(no_front)?;
        let (acceptor, cursor) = (entrance.acceptor.clone(), entrance.cursor.clone());
        let switchboard = running.switchboard.clone();
        let (served, session) = tokio::select! {
            // It hears of this along with the loss of its queues, which may be why the application is closing it.
            biased;
            why = forgotten(&self.name, cursor) => (Err(why), None),
            served = running.serve(|amqp| _ = ready.send(Access { acceptor, switchboard, amqp })) => (served, None),
            session = stop => (Ok(()), session.ok()),
        };

        running.stop_shovels().await;
        let deadline = Instant::now() + CLOSE_PATIENCE;
        let taken = match session {
            Some(session) => timeout_at(deadline, session.drain()).await,
            None => Ok(()),
        };
        let drained = timeout_at(deadline, running.tasks.finish(Phase::Draining)).await;
        let late = |_| Error(format!("some messages had not reached their queues after {CLOSE_PATIENCE:?}"));
        let drained = taken.and(drained).map_err(late).flatten();
        // While its links are still up, so that others stop sending before they find it gone.
        if is_peer {
            running.catalog.leave();
        }
        served.and(drained).and(running.stop_services().await)
    }
}

/// Completes if the feed says that the peer with this name is gone.
async fn forgotten(name: &str, mut cursor: Cursor) -> Error {
    let is_own = |change: &Change| matches!(change, Change::NodeRemoved(it) if it.profile.is_peer && it.name == name);
    while !std::iter::from_fn(|| cursor.try_next()).any(|update| update.changes.iter().any(is_own)) {
        cursor.news().await;
    }
    Error(format!("peer {name:?} was cut off for so long that the cluster has forgotten it"))
}
