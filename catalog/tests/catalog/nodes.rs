//! Real nodes: threads, files, and gRPC on loopback.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use tempfile::TempDir;
use warren_catalog::*;
use warren_proto::SessionId;
use warren_transport::ClusterKey;

use crate::support::*;

/// Only turns a hang into a failure.
pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it should have happened by now")
}

pub struct TestNode {
    pub catalog: Catalog,
    pub client: Client,
    session: SessionId,
    pub cursor: Cursor,
    pub view: Definitions,
    pub snapshots: Vec<Arc<Update>>,
}

impl TestNode {
    pub fn start(config: Config) -> Self {
        let session = config.session;
        let (catalog, cursor) = Catalog::start(config).expect("the catalog should start");
        Self { client: catalog.client(), catalog, session, cursor, view: Definitions::default(), snapshots: Vec::new() }
    }

    pub async fn ready(mut self) -> Self {
        in_time(self.client.lease().held()).await;
        assert!(self.catch_up().is_complete());
        self
    }

    pub async fn submit(&self, request: Request) -> Verdict {
        in_time(self.client.submit(request)).await
    }

    pub async fn submit_all(&self, requests: impl IntoIterator<Item = Request>) {
        for verdict in join_all(requests.into_iter().map(|request| self.submit(request))).await {
            verdict.expect("the request should be accepted");
        }
    }

    pub fn catch_up(&mut self) -> &Definitions {
        while let Some(update) = self.cursor.try_next() {
            assert!(update.snapshot.is_some() || update.index.0 == self.view.index().0 + 1, "the feed has a gap");
            self.view.apply(&update);
            self.snapshots.extend(update.snapshot.is_some().then_some(update));
        }
        &self.view
    }

    pub fn has_queue(&mut self, name: &str) -> bool {
        self.catch_up().queue(VHOST, name.as_bytes()).is_some()
    }

    pub async fn until(&mut self, holds: impl Fn(&Definitions) -> bool) {
        while !holds(self.catch_up()) {
            in_time(self.cursor.news()).await;
        }
    }

    pub fn connection(&self) -> Owner {
        Owner { session: self.session, connection: 1 }
    }
}

pub fn config(name: &str, roles: Roles) -> Config {
    static SESSIONS: AtomicU64 = AtomicU64::new(1);
    let session = SessionId(SESSIONS.fetch_add(1, Ordering::Relaxed));
    Config { name: name.into(), session, roles, checkpoint_entries: 32.try_into().ok(), ..Config::default() }
}

pub fn whole_broker(data: &Path) -> Config {
    Config { data: Some(data.into()), ..config("warren", ALL_ROLES) }
}

fn key() -> ClusterKey {
    ClusterKey::from_secret(&[7; 32]).expect("a long enough secret")
}

pub struct Cluster {
    pub data: TempDir,
    pub voters: Vec<Voter>,
    /// How many of them are in the topology of a node that starts now.
    pub listed: usize,
    /// Kept bound, so that nothing else takes the port of a voter that is down. To others it then seems to hang.
    pub listeners: Vec<TcpListener>,
}

impl Cluster {
    pub fn of(count: usize) -> Self {
        let listeners: Vec<_> = (0..count).map(|_| TcpListener::bind("127.0.0.1:0").expect("a free port")).collect();
        let voter = |(number, listener): (usize, &TcpListener)| Voter {
            name: format!("voter-{number}"),
            address: listener.local_addr().expect("a bound socket").to_string(),
        };
        let voters = listeners.iter().enumerate().map(voter).collect();
        Self { data: TempDir::new().expect("a scratch directory"), voters, listed: count, listeners }
    }

    pub fn config(&self, name: &str, roles: Roles) -> Config {
        let profile = Profile { address: Some(format!("{name}:1")), ..Profile::default() };
        Config { voters: self.voters[..self.listed].into(), profile, security: Some(key()), ..config(name, roles) }
    }

    pub fn voter_config(&self, number: usize) -> Config {
        let name = &self.voters[number].name;
        let listener = self.listeners[number].try_clone().ok();
        Config { data: Some(self.data.path().join(name)), listener, ..self.config(name, QUEUE) }
    }

    pub fn voter(&self, number: usize) -> TestNode {
        TestNode::start(self.voter_config(number))
    }

    pub fn operator(&self) -> Operator {
        Operator::new(self.voters[..self.listed].iter().rev().cloned().collect(), key(), None)
    }

    /// Asks until the answer is the one that is wanted.
    pub async fn survey_until(&self, holds: impl Fn(&Survey) -> bool) -> Survey {
        let mut operator = self.operator();
        in_time(async {
            loop {
                match operator.survey().await {
                    Ok(survey) if holds(&survey) => return survey,
                    _ => {}
                }
            }
        })
        .await
    }

    /// The number of the voter that leads.
    pub async fn leader(&self) -> usize {
        let name = self.survey_until(|_| true).await.leader;
        self.voters.iter().position(|voter| voter.name == name).expect("a known voter")
    }

    pub fn wipe(&self, number: usize) {
        std::fs::remove_dir_all(self.data.path().join(&self.voters[number].name)).expect("the voter's directory");
    }

    /// Copies the files of a voter that is down, and gives what puts them back.
    pub fn back_up(&self, number: usize) -> impl FnOnce() + use<> {
        let files = std::fs::read_dir(self.data.path().join(&self.voters[number].name)).expect("the voter's directory");
        let read = |path| (std::fs::read(&path).expect("it reads"), path);
        let files = Vec::from_iter(files.flatten().map(|file| read(file.path())));
        || files.into_iter().for_each(|(bytes, path)| std::fs::write(path, bytes).expect("it writes"))
    }

    pub async fn node(&self, name: &str, roles: Roles) -> TestNode {
        TestNode::start(self.config(name, roles)).ready().await
    }
}
