//! A node that an application holds.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;
use warren_proto::NodeId;
use warren_transport::Switchboard;

use super::{Intake, Options, Session};
use crate::error::{Context, Error};
use crate::node::embedded::{Access, Setting};
use crate::{Cluster, Node, Topology};

/// A router and queues in this process. It derefs to its [`Session`].
///
/// Dropping it does what [`Peer::close`] does, and blocks until that is done unless it runs on this thread.
pub struct Peer {
    session: Arc<Session>,
    switchboard: Switchboard,
    pub(super) amqp: Option<SocketAddr>,
    stop: Option<oneshot::Sender<Arc<Session>>>,
    ended: oneshot::Receiver<Result<(), Error>>,
    /// The thread that starts and stops the node, if it can be waited for.
    thread: Option<JoinHandle<()>>,
}

fn outcome(ended: Result<Result<(), Error>, oneshot::error::RecvError>) -> Result<(), Error> {
    ended.context("the embedded node has failed")?
}

impl Peer {
    /// One that is alone, and uses no socket or file. Its definitions and its messages end with it.
    pub async fn local() -> Result<Self, Error> {
        Options::default().local().await
    }

    /// Joins a running cluster, with the secret that its topology names. It waits for as long as the catalog is away.
    ///
    /// No other running peer may have this `name`. `address` is the `HOST:PORT` at which it listens, and at which nodes
    /// and other peers reach it; port 0 picks a free one.
    pub async fn join(topology: &Topology, name: &str, address: &str) -> Result<Self, Error> {
        Options::default().join(topology, name, address).await
    }

    /// Runs one of a topology's own nodes, with its roles and its data folder but with no AMQP port. It needs the front
    /// role. Applications that each run one need no broker: those with the catalog role hold the definitions.
    pub async fn member(topology: &Topology, name: &str) -> Result<Self, Error> {
        Options::default().member(topology, name).await
    }

    pub(super) async fn start(
        node: Node,
        cluster: Option<Cluster>,
        setting: Setting,
        vhost: &str,
    ) -> Result<Self, Error> {
        let ((ready, is_ready), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let (end, ended) = oneshot::channel();
        let (has_disk, has_threads) = (cluster.is_some() || node.data.is_some(), setting.shard.is_none());
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.context("cannot start a runtime")?.block_on(node.run_embedded((cluster, setting), ready, stopped))
        };
        let thread = thread::Builder::new().name("warren".into()).spawn(move || {
            _ = end.send(run().inspect_err(|error| tracing::error!("the embedded node has stopped: {error}")));
        });
        let thread = Some(thread.context("cannot start a thread")?).filter(|_| has_threads);
        let Ok(Access { acceptor, switchboard, amqp }) = is_ready.await else {
            return outcome(ended.await).and(Err(Error("the node has been removed from its cluster".into())));
        };
        let session = Arc::new(Session::open(acceptor, vhost, has_disk).await.context("cannot open the vhost")?);
        Ok(Self { session, switchboard, amqp, stop: Some(stop), ended, thread })
    }

    /// The bytes that it has sent over its links to nodes and other peers, before encryption.
    pub fn bytes_sent(&self) -> u64 {
        self.switchboard.read_totals().sent_bytes
    }

    /// What has come to it as datagrams from all senders since it started, and how much of their streams it has missed.
    pub fn datagrams(&self) -> Intake {
        self.switchboard.read_totals().datagrams
    }

    /// The same for the node or peer with this name. Of those that have left, the last 64 are remembered.
    pub fn datagrams_from(&self, sender: &str) -> Intake {
        let link = self.switchboard.read_links().into_iter().find(|link| link.peer == NodeId::of(sender));
        link.map(|link| link.datagrams).unwrap_or_default()
    }

    /// Gives what it has published 5 s to reach its queues, leaves its cluster, and stops.
    ///
    /// It fails if that was too short, or with the reason for which the node had stopped by itself.
    pub async fn close(mut self) -> Result<(), Error> {
        self.ask_to_stop();
        outcome((&mut self.ended).await)
    }

    fn ask_to_stop(&mut self) {
        self.stop.take().into_iter().for_each(|stop| _ = stop.send(self.session.clone()));
    }
}

impl Deref for Peer {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.ask_to_stop();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer").finish_non_exhaustive()
    }
}
