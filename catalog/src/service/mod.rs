//! The catalog's thread, which every node runs: an agent, and on some nodes a voter.

mod agent;
mod attend;
mod clerk;
mod conversation;
mod storage;
mod voter;

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use agent::Agent;
pub use clerk::{Clerk, Log, Office};
pub(crate) use conversation::Hello;
use conversation::catalog_service;
pub use conversation::{Down, Route, Up};
use storage::Storage;
use tokio::sync::watch;
use tonic::service::Routes;
use warren_proto::SessionId;
use warren_transport::{ClusterKey, SecureListener};

use crate::grpc::{self, Dialer};
use crate::raft::{self, Disk, Peers, member_service};
use crate::{Client, Cursor, Definitions, FirstUser, Profile, Registration, Roles, State};

const FILE_NAME: &str = "catalog.redb";

/// How long a stopping node tries to end its session. If that fails, its lease runs out by itself.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// A node that has the catalog role.
#[derive(Clone, Debug)]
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
    /// Every voter. This node's own entry may be left out.
    pub voters: Vec<Voter>,
    /// The directory for the catalog's file. Having one makes this node a voter.
    pub data: Option<PathBuf>,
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
    thread: Option<JoinHandle<()>>,
}

impl Catalog {
    /// Opens the catalog's file, if this node votes, and starts the thread. It does not wait for any other node.
    ///
    /// The cursor is at the start of the node's feed. Clone it for each follower, and drop it.
    pub fn start(config: Config) -> Result<(Self, Cursor), StartError> {
        let (stop, stopping) = watch::channel(false);
        let (fail, failure) = watch::channel(None);
        let (votes, voting) = watch::channel(false);
        let own = Registration {
            name: config.name.clone(),
            roles: config.roles,
            profile: config.profile.clone(),
            session: config.session,
            ..Default::default()
        };
        let (agent, client, cursor) = Agent::new(own, Vec::new(), stopping);
        let lease = client.lease().clone();

        let (started, start) = std::sync::mpsc::sync_channel(1);
        let thread = thread::Builder::new().name("catalog".into()).spawn(move || {
            let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime,
                Err(error) => return drop(started.send(Err(error.into()))),
            };
            match runtime.block_on(Parts::open(config, agent)) {
                Ok(parts) => {
                    _ = started.send(Ok(()));
                    let outcome = runtime.block_on(parts.run(votes));
                    lease.revoke();
                    fail.send_replace(outcome.err());
                }
                Err(error) => _ = started.send(Err(error)),
            }
        })?;
        let catalog = Self { client, stopping: Some(stop), failure, voting, thread: Some(thread) };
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

    /// Finishes the requests that are waiting, ends the node's session, and closes the file. It blocks.
    pub fn stop(mut self) {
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
        let mut peers = Peers::default();
        for Voter { name, address } in config.voters.into_iter().filter(|voter| voter.name != config.name) {
            peers.0.insert(name, Dialer { key: key()?, address });
        }
        let mut voter = None;
        if let Some(directory) = config.data {
            let path = directory.join(FILE_NAME);
            let first_user = config.first_user.map(|user| user.hashed((config.session.0 as u32).to_le_bytes()));
            let own = Registration { first_user, ..agent.own.clone() };
            let opened = async {
                fs::create_dir_all(&directory)?;
                voter::Voter::start(Disk::open(&path, config.session.0)?, own, peers.clone()).await
            };
            let opened = opened.await.map_err(|cause| StartError::Storage { path, cause })?;
            agent.member = Some(opened.id);
            agent.voters.push((config.name, Route::Local(opened.clerk.clone())));
            voter = Some(opened);
        }
        agent.voters.extend(peers.0.into_iter().map(|(name, dialer)| (name, Route::dialing(dialer))));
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
        let mut stopping = agent.stopping.clone();
        let deadline = async {
            if stopping.wait_for(|&stopping| stopping).await.is_ok() {
                tokio::time::sleep(LEAVE_TIMEOUT).await;
            }
        };
        let voting = async { Some(voter.as_ref()?.run(&votes).await) };
        let serving = async {
            let voter = voter.clone()?;
            let routes = Routes::new(member_service(voter.id, voter.raft.clone()))
                .add_service(catalog_service(voter.clerk.clone()));
            grpc::serve(listener?, routes).await.err()
        };
        tokio::select! {
            outcome = agent.run() => outcome,
            () = deadline => Ok(()),
            Some(why) = voting => Err(format!("the catalog has failed: {why}")),
            Some(error) = serving => Err(format!("the catalog cannot serve other nodes: {error}")),
        }
    }
}

/// The definitions in the data directory of a voter that is not running, as of the last entry of its log.
///
/// The files are recovered as they would be at a start.
pub fn stored_definitions(directory: &Path) -> io::Result<Definitions> {
    let path = directory.join(FILE_NAME);
    if fs::metadata(&path)?.len() == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let (sender, state) = watch::channel(State::default());
    // The id matters only if the first start was cut short, and then has to be as unique as any.
    raft::load(Disk::open(&path, RandomState::new().hash_one(&path))?, Storage::new(sender))?;
    let mut definitions = Definitions::default();
    state.borrow().updates_after(None).iter().for_each(|update| definitions.apply(update));
    Ok(definitions)
}
