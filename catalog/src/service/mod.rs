//! The catalog's thread, which every node runs: an agent, and on some nodes a voter.

mod agent;
mod attend;
mod clerk;
mod conversation;
mod memory;
mod offline;
mod operator;
mod storage;
#[cfg(test)]
mod storage_tests;
mod voter;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::net::TcpListener;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use agent::Agent;
pub use clerk::{Clerk, Log, Office};
use conversation::catalog_service;
pub use conversation::{Down, Route, Up};
pub(crate) use conversation::{Hello, Member};
pub use offline::{recover, stored_definitions, stored_voters};
pub use operator::Operator;
use tokio::sync::watch;
use tonic::service::Routes;
use warren_proto::SessionId;
use warren_transport::{ClusterKey, SecureListener};

use crate::grpc::{self, Dialer};
use crate::raft::{Disk, Peers, member_service};
use crate::{Client, Cursor, FirstUser, Profile, Registration, Roles};

const FILE_NAME: &str = "catalog.redb";

/// Entries between checkpoints. A restart applies at most about this many, and a checkpoint writes only their rows.
const CHECKPOINT_ENTRIES: u64 = 1024;

/// How long a stopping node tries to end its session. If that fails, its lease runs out by itself.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// A node that has the catalog role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    /// Its name in the topology.
    pub name: String,
    /// The `host:port` of its catalog service. It is looked up again for each connection.
    pub address: String,
}

/// How a node takes part in the catalog.
#[derive(Debug, Default)]
pub struct Config {
    /// The node's name.
    pub name: String,
    /// Its run.
    pub session: SessionId,
    /// Its data roles.
    pub roles: Roles,
    /// Where it is.
    pub profile: Profile,
    /// The name of its cluster, which every node must give alike.
    pub cluster: Option<String>,
    /// Who takes the place of `guest`, if this voter comes to found the catalog.
    pub first_user: Option<FirstUser>,
    /// The voters that its topology names, itself included. It hears of any others from them.
    pub voters: Vec<Voter>,
    /// The directory for the catalog's file. Having one makes this node a voter.
    pub data: Option<PathBuf>,
    /// How many entries of a voter's log lie between checkpoints, if not 1,024.
    pub checkpoint_entries: Option<NonZeroU64>,
    /// Where a voter serves other nodes.
    pub listener: Option<TcpListener>,
    /// The cluster's key. Only a node that is the whole broker has none.
    pub security: Option<ClusterKey>,
}

/// Why the catalog did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Its file is locked, damaged or of another version, or cannot be made.
    #[error("cannot open the catalog at {}: {cause}", path.display())]
    Storage {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: io::Error,
    },
    /// The configuration lacks this.
    #[error("the catalog needs {0}")]
    Missing(&'static str),
    /// The system refused a thread or a socket.
    #[error("cannot start the catalog: {0}")]
    System(#[from] io::Error),
}

/// A node's running part of the catalog. Dropping it ends the thread at once, as a crash would.
#[derive(Debug)]
pub struct Catalog {
    client: Client,
    stopping: Option<watch::Sender<bool>>,
    failure: watch::Receiver<Option<String>>,
    voting: watch::Receiver<bool>,
    dismissed: watch::Receiver<bool>,
    thread: Option<JoinHandle<()>>,
}

impl Catalog {
    /// Opens the catalog's file, if this node votes, and starts the thread. It does not wait for any other node.
    ///
    /// The cursor is at the start of the node's feed. Clone it for each follower, and drop it.
    pub fn start(config: Config) -> Result<(Self, Cursor), StartError> {
        Self::launch(config, Parts::open)
    }

    /// The same for a node that is alone and keeps nothing: its definitions end with it.
    pub fn start_in_memory(config: Config) -> Result<(Self, Cursor), StartError> {
        Self::launch(config, async |_, agent| Ok(Parts::in_memory(agent)))
    }

    fn launch(
        config: Config,
        open: impl AsyncFnOnce(Config, Agent) -> Result<Parts, StartError> + Send + 'static,
    ) -> Result<(Self, Cursor), StartError> {
        let (stop, stopping) = watch::channel(false);
        let (fail, failure) = watch::channel(None);
        let (votes, voting) = watch::channel(false);
        let own = Registration {
            name: config.name.clone(),
            roles: config.roles,
            profile: config.profile.clone(),
            cluster: config.cluster.clone(),
            session: config.session,
            ..Default::default()
        };
        let (agent, client, cursor) = Agent::new(own, Vec::new(), stopping);
        let (lease, dismissed) = (client.lease().clone(), agent.dismissed.subscribe());

        let (started, start) = std::sync::mpsc::sync_channel(1);
        let thread = thread::Builder::new().name("catalog".into()).spawn(move || {
            let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime,
                Err(error) => return drop(started.send(Err(error.into()))),
            };
            match runtime.block_on(open(config, agent)) {
                Ok(parts) => {
                    _ = started.send(Ok(()));
                    let outcome = runtime.block_on(parts.run(votes));
                    lease.revoke();
                    fail.send_replace(outcome.err());
                }
                Err(error) => _ = started.send(Err(error)),
            }
        })?;
        let catalog = Self { client, stopping: Some(stop), failure, voting, dismissed, thread: Some(thread) };
        start.recv().map_err(io::Error::other)??;
        Ok((catalog, cursor))
    }

    /// A handle for the node's services.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Waits until the catalog cannot go on, and says why. The node should then stop.
    pub async fn failed(&self) -> String {
        let mut failure = self.failure.clone();
        let why = failure.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        why.unwrap_or_else(|| "the catalog's thread has ended".into())
    }

    /// Waits until this node counts as a voter. One with a new data directory has to catch up first.
    pub async fn voting(&self) {
        _ = self.voting.clone().wait_for(|&voting| voting).await;
    }

    /// Waits until an operator has removed this node, and it holds nothing any more. It should then stop in good order.
    pub async fn dismissed(&self) {
        if self.dismissed.clone().wait_for(|&dismissed| dismissed).await.is_err() {
            std::future::pending().await
        }
    }

    /// Finishes the requests that are waiting, ends the node's session, hands the lead to another voter, and closes the
    /// file. It blocks.
    pub fn stop(mut self) {
        self.leave();
    }

    /// The same, for a node that has more to stop afterwards.
    pub fn leave(&mut self) {
        if let Some(stopping) = &self.stopping {
            stopping.send_replace(true);
        }
        self.join();
    }

    fn join(&mut self) {
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

impl Drop for Catalog {
    fn drop(&mut self) {
        self.stopping = None;
        self.join();
    }
}

/// What runs on the thread.
struct Parts {
    agent: Agent,
    voter: Option<Arc<voter::Voter>>,
    listener: Option<SecureListener>,
}

impl Parts {
    async fn open(config: Config, mut agent: Agent) -> Result<Self, StartError> {
        let key = || config.security.clone().ok_or(StartError::Missing("the cluster's key to talk to other nodes"));
        let mut addresses: BTreeMap<_, _> =
            config.voters.into_iter().map(|voter| (voter.name, voter.address)).collect();
        let address = addresses.remove(&config.name).unwrap_or_default();
        let peers = Peers { key: config.security.clone(), addresses };
        (agent.key, agent.is_whole) = (peers.key.clone(), peers.key.is_none());
        let mut voter = None;
        if let Some(directory) = config.data {
            let path = directory.join(FILE_NAME);
            let checkpoint_entries = config.checkpoint_entries.map_or(CHECKPOINT_ENTRIES, NonZeroU64::get);
            let opened = async {
                fs::create_dir_all(&directory)?;
                voter::Voter::start(
                    Disk::open(&path, config.session.0)?,
                    agent.own.clone(),
                    config.first_user,
                    address,
                    peers.clone(),
                    checkpoint_entries,
                )
                .await
            };
            let opened = opened.await.map_err(|cause| StartError::Storage { path, cause })?;
            agent.member = Some(opened.member.clone());
            agent.voters.push((config.name, Route::Local(opened.clerk.clone())));
            voter = Some(opened);
        }
        for (name, address) in peers.addresses {
            agent.voters.push((name, Route::dialing(Dialer { key: key()?, address })));
        }
        if agent.voters.is_empty() {
            return Err(StartError::Missing("at least one voter"));
        }
        let listener = match config.listener {
            Some(listener) => Some(SecureListener::new(listener, key()?)?),
            None => None,
        };
        Ok(Self { agent, voter, listener })
    }

    async fn run(self, votes: watch::Sender<bool>) -> Result<(), String> {
        let Self { agent, voter, listener } = self;
        // Its sender is gone if the catalog was dropped, which ends all at once.
        let (mut stopping, asked) = (agent.stopping.clone(), agent.stopping.clone());
        let deadline = async {
            if stopping.wait_for(|&stopping| stopping).await.is_ok() {
                tokio::time::sleep(LEAVE_TIMEOUT).await;
            }
        };
        let voting = async { Some(voter.as_ref()?.run(&votes).await) };
        let serving = async {
            let voter = voter.clone()?;
            let routes = Routes::new(member_service(voter.member.id, voter.raft.clone(), voter.caution.clone()))
                .add_service(catalog_service(voter.clerk.clone()));
            grpc::serve(listener?, routes).await.err()
        };
        let attending = async {
            let outcome = tokio::select! {
                outcome = agent.run() => outcome,
                () = deadline => Ok(()),
            };
            if let Some(voter) = voter.as_ref().filter(|_| asked.has_changed().is_ok()) {
                voter.hand_over().await;
            }
            outcome
        };
        tokio::select! {
            outcome = attending => outcome,
            Some(why) = voting => Err(format!("the catalog has failed: {why}")),
            Some(error) = serving => Err(format!("the catalog cannot serve other nodes: {error}")),
        }
    }
}
