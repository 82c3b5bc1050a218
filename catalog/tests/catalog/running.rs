//! Real nodes: threads, files, and gRPC on loopback.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use tempfile::TempDir;
use warren_catalog::*;
use warren_proto::table::Value;
use warren_proto::{NodeId, SessionId};
use warren_transport::ClusterKey;

use crate::support::*;

/// Only turns a hang into a failure.
async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it should have happened by now")
}

struct TestNode {
    catalog: Catalog,
    client: Client,
    session: SessionId,
    cursor: Cursor,
    view: Definitions,
    snapshots: Vec<Arc<Update>>,
}

impl TestNode {
    fn start(config: Config) -> Self {
        let session = config.session;
        let (catalog, cursor) = Catalog::start(config).expect("the catalog should start");
        Self { client: catalog.client(), catalog, session, cursor, view: Definitions::default(), snapshots: Vec::new() }
    }

    async fn ready(mut self) -> Self {
        in_time(self.client.lease().held()).await;
        assert!(self.catch_up().is_complete());
        self
    }

    async fn submit(&self, request: Request) -> Verdict {
        in_time(self.client.submit(request)).await
    }

    async fn submit_all(&self, requests: impl IntoIterator<Item = Request>) {
        for verdict in join_all(requests.into_iter().map(|request| self.submit(request))).await {
            verdict.expect("the request should be accepted");
        }
    }

    fn catch_up(&mut self) -> &Definitions {
        while let Some(update) = self.cursor.try_next() {
            assert!(update.snapshot.is_some() || update.index.0 == self.view.index().0 + 1, "the feed has a gap");
            self.view.apply(&update);
            self.snapshots.extend(update.snapshot.is_some().then_some(update));
        }
        &self.view
    }

    fn has_queue(&mut self, name: &str) -> bool {
        self.catch_up().queue(VHOST, name.as_bytes()).is_some()
    }

    async fn until(&mut self, holds: impl Fn(&Definitions) -> bool) {
        while !holds(self.catch_up()) {
            in_time(self.cursor.news()).await;
        }
    }

    fn connection(&self) -> Owner {
        Owner { session: self.session, connection: 1 }
    }
}

fn config(name: &str, roles: Roles) -> Config {
    static SESSIONS: AtomicU64 = AtomicU64::new(1);
    let session = SessionId(SESSIONS.fetch_add(1, Ordering::Relaxed));
    Config { name: name.into(), session, roles, ..Config::default() }
}

fn whole_broker(data: &Path) -> Config {
    Config { data: Some(data.into()), ..config("warren", ALL_ROLES) }
}

struct Cluster {
    data: TempDir,
    voters: Vec<Voter>,
    /// Kept bound, so that nothing else takes the port of a voter that is down. To others it then seems to hang.
    listeners: Vec<TcpListener>,
}

impl Cluster {
    fn of(count: usize) -> Self {
        let listeners: Vec<_> = (0..count).map(|_| TcpListener::bind("127.0.0.1:0").expect("a free port")).collect();
        let voter = |(number, listener): (usize, &TcpListener)| Voter {
            name: format!("voter-{number}"),
            address: listener.local_addr().expect("a bound socket").to_string(),
        };
        let voters = listeners.iter().enumerate().map(voter).collect();
        Self { data: TempDir::new().expect("a scratch directory"), voters, listeners }
    }

    fn config(&self, name: &str, roles: Roles) -> Config {
        let key = ClusterKey::from_secret(&[7; 32]).expect("a long enough secret");
        Config { voters: self.voters.clone(), security: Some(key), ..config(name, roles) }
    }

    fn voter(&self, number: usize) -> TestNode {
        let name = &self.voters[number].name;
        let listener = self.listeners[number].try_clone().ok();
        TestNode::start(Config { data: Some(self.data.path().join(name)), listener, ..self.config(name, QUEUE) })
    }

    fn wipe(&self, number: usize) {
        std::fs::remove_dir_all(self.data.path().join(&self.voters[number].name)).expect("the voter's directory");
    }

    async fn node(&self, name: &str, roles: Roles) -> TestNode {
        TestNode::start(self.config(name, roles)).ready().await
    }
}

#[tokio::test]
async fn only_durable_definitions_survive_a_crash_of_the_whole_broker() {
    let data = TempDir::new().unwrap();
    let node = TestNode::start(whole_broker(data.path())).ready().await;
    let arguments = table(&[("x-max-length", Value::I32(5))]);
    let kept = created(node.submit(Request::DeclareQueue(DeclareQueue { arguments, ..durable_queue("kept") })).await);
    node.submit_all([exchange("x", "topic"), transient_exchange("t"), transient_queue("t")]).await;
    node.submit_all(["x", "t"].map(|source| Request::Bind(to_queue(source, "kept", source)))).await;
    let last = created(node.submit(exclusive_queue("mine", node.connection())).await);
    drop(node);

    let mut node = TestNode::start(whole_broker(data.path())).ready().await;
    assert_eq!(node.view.queue(VHOST, b"kept"), Some(&kept));
    assert!(node.view.exchange(VHOST, b"x").is_some() && node.view.exchange(VHOST, b"t").is_none());
    assert!(!node.has_queue("t") && !node.has_queue("mine"));
    let keys: Vec<_> = (node.snapshots[0].changes.iter())
        .filter_map(|change| if let Change::BindingAdded(binding) = change { Some(&binding.key) } else { None })
        .collect();
    assert_eq!(keys, ["x"]);
    assert!(node.view.user(b"guest").unwrap().password.verify(b"guest"));
    assert!(created(node.submit(queue("new")).await).id > last.id);
}

#[tokio::test]
async fn a_restart_from_checkpoints_gives_the_same_definitions_and_history() {
    let data = TempDir::new().unwrap();
    let mut node = TestNode::start(whole_broker(data.path())).ready().await;
    let pin = node.client.pin();
    let mut kept = Vec::new();
    for number in 0..1500 {
        let queue = created(node.submit(queue(&format!("q{number}"))).await);
        kept.push(queue);
        if number % 2 == 1 {
            node.submit(Request::DeleteQueue(kept.swap_remove(number / 4).id)).await.unwrap();
        }
        if number < 1000 {
            pin.set(node.catch_up().index());
        }
    }
    node.catalog.stop();
    let stored = stored_definitions(data.path()).unwrap();
    assert!(kept.iter().all(|queue| stored.queue_by_id(queue.id) == Some(queue)));

    let node = TestNode::start(whole_broker(data.path())).ready().await;
    let [snapshot] = &*node.snapshots else { panic!("one snapshot") };
    kept.sort_by_key(|queue| queue.id);
    let queues = snapshot.changes.iter().filter(|change| matches!(change, Change::QueueAdded(_)));
    assert!(queues.cloned().eq(kept.into_iter().map(Change::QueueAdded)));
    let Snapshot { horizon, history, .. } = snapshot.snapshot.as_ref().unwrap();
    assert!(history.iter().map(|update| update.index.0).eq(horizon.0 + 1..=snapshot.index.0));
}

#[tokio::test]
async fn a_catalog_that_has_lost_its_journal_does_not_start() {
    let data = TempDir::new().unwrap();
    drop(TestNode::start(whole_broker(data.path())).ready().await);
    std::fs::remove_file(data.path().join("catalog.journal")).unwrap();
    let error = Catalog::start(whole_broker(data.path())).unwrap_err().to_string();
    assert!(error.contains("catalog.journal: No such file"), "{error}");
}

#[tokio::test]
async fn a_second_process_cannot_open_the_same_catalog() {
    let data = TempDir::new().unwrap();
    let _first = TestNode::start(whole_broker(data.path()));
    let error = Catalog::start(whole_broker(data.path())).unwrap_err().to_string();
    assert!(error.starts_with("cannot open the catalog at ") && error.contains("already open"), "{error}");
}

#[tokio::test]
async fn every_front_has_a_change_when_its_submit_returns() {
    let cluster = Cluster::of(1);
    let early = TestNode::start(cluster.config("front-1", FRONT));
    let voter = cluster.voter(0);
    let mut fronts = [early.ready().await, cluster.node("front-2", FRONT).await];
    for number in 0..100 {
        let name = format!("q{number}");
        created([&fronts[0], &fronts[1], &voter][number % 3].submit(queue(&name)).await);
        assert!(fronts.iter_mut().all(|front| front.has_queue(&name)));
    }
    let refusal = fronts[0].submit(transient_queue("q0")).await.unwrap_err();
    assert_eq!(refusal.code, 406);
}

#[tokio::test]
async fn a_large_snapshot_reaches_another_node_unchanged() {
    let cluster = Cluster::of(1);
    let mut voter = cluster.voter(0).ready().await;
    let arguments = table(&[("padding", Value::String(&[b'x'; 50_000]))]);
    let declare = |number| DeclareQueue { arguments: arguments.clone(), ..durable_queue(&format!("q{number}")) };
    voter.submit_all((0..30).map(declare).map(Request::DeclareQueue)).await;
    voter.submit_all([Request::Bind(to_exchange("amq.topic", "amq.direct"))]).await;
    let router = cluster.node("router", ROUTER).await;

    let [snapshot] = &*router.snapshots else { panic!("one snapshot") };
    let mut replayed = Definitions::default();
    snapshot.replay().unwrap().iter().for_each(|update| replayed.apply(update));
    for name in (0..30).map(|number| format!("q{number}")) {
        let queue = voter.catch_up().queue(VHOST, name.as_bytes());
        assert!(queue.is_some() && router.view.queue(VHOST, name.as_bytes()) == queue);
        assert!(replayed.queue(VHOST, name.as_bytes()) == queue);
    }
}

#[tokio::test]
async fn a_front_resumes_across_a_restart_of_the_catalog_and_keeps_what_is_its_own() {
    let cluster = Cluster::of(1);
    let voter = cluster.voter(0);
    let mut front = cluster.node("front", FRONT).await;
    front
        .submit_all([exclusive_queue("mine", front.connection()), transient_exchange("t"), transient_queue("t")])
        .await;
    drop(voter);

    let (verdict, _voter) = tokio::join!(front.submit(queue("later")), async { cluster.voter(0) });
    created(verdict);
    assert!(front.has_queue("mine") && !front.has_queue("t") && front.view.exchange(VHOST, b"t").is_some());
    assert_eq!((front.snapshots.len(), front.client.lease().expiries()), (1, 0));
}

#[tokio::test]
async fn a_dead_front_loses_its_exclusive_queues_before_a_declare_stops_waiting_for_it() {
    let cluster = Cluster::of(1);
    let mut voter = cluster.voter(0).ready().await;
    let front = cluster.node("front", FRONT).await;
    created(front.submit(exclusive_queue("mine", front.connection())).await);
    drop(front);

    created(voter.submit(queue("q")).await);
    voter.until(|view| !view.node(NodeId::of("front")).unwrap().live).await;
    assert!(!voter.has_queue("mine"));
}

#[tokio::test]
async fn a_front_that_stops_ends_its_session_at_once() {
    let cluster = Cluster::of(1);
    let mut voter = cluster.voter(0).ready().await;
    let front = cluster.node("front", FRONT).await;
    created(front.submit(exclusive_queue("mine", front.connection())).await);
    front.catalog.stop();
    assert!(!front.client.lease().holds());
    assert_eq!(front.client.submit(queue("q")).await.unwrap_err().code, 541);
    created(voter.submit(queue("mine")).await);
    assert!(voter.has_queue("mine"));
}

#[tokio::test]
async fn a_node_that_is_started_twice_stops_the_first() {
    let cluster = Cluster::of(1);
    let _voter = cluster.voter(0);
    let first = cluster.node("front", FRONT).await;
    let _second = cluster.node("front", FRONT).await;
    assert_eq!(in_time(first.catalog.failed()).await, "another process has started as node \"front\"");
    assert!(!first.client.lease().holds());
}

#[tokio::test]
async fn a_node_refuses_to_follow_a_catalog_whose_data_was_replaced() {
    let cluster = Cluster::of(1);
    let voter = cluster.voter(0);
    let router = cluster.node("router", ROUTER).await;
    drop(voter);
    cluster.wipe(0);
    let _voter = cluster.voter(0);
    assert_eq!(in_time(router.catalog.failed()).await, "the catalog's data has been replaced since this node started");
}

#[tokio::test]
async fn the_horizon_follows_the_oldest_pin() {
    let data = TempDir::new().unwrap();
    let mut node = TestNode::start(whole_broker(data.path())).ready().await;
    let pins = [node.client.pin(), node.client.pin()];
    let first = node.view.index();
    created(node.submit(queue("q")).await);
    let second = node.catch_up().index();
    for (indexes, horizon) in [([second, first], first), ([second, second], second)] {
        pins.iter().zip(indexes).for_each(|(pin, index)| pin.set(index));
        in_time(node.cursor.news()).await;
        assert_eq!(node.cursor.try_next().unwrap().changes, [Change::Horizon(horizon)]);
    }
}

#[tokio::test]
async fn three_voters_serve_through_the_loss_of_each_in_turn() {
    let cluster = Cluster::of(3);
    let mut voters: Vec<_> = (0..3).map(|number| Some(cluster.voter(number))).collect();
    let mut front = cluster.node("front", FRONT).await;
    created(front.submit(exclusive_queue("mine", front.connection())).await);
    for (lost, voter) in voters.iter_mut().enumerate() {
        // A retry that ran twice would find its own queue, and not report it as created.
        let declares = join_all((0..300).map(|number| front.submit(queue(&format!("q{lost}-{number}")))));
        let (verdicts, ()) = tokio::join!(declares, async { *voter = None });
        verdicts.into_iter().for_each(|verdict| drop(created(verdict)));
        let mut back = cluster.voter(lost).ready().await;
        assert!(back.has_queue(&format!("q{lost}-299")));
        *voter = Some(back);
    }
    assert!(front.has_queue("q0-0") && front.has_queue("mine"));
}

#[tokio::test]
async fn a_wiped_voter_is_rebuilt_from_a_snapshot_and_starts_no_cluster_of_its_own() {
    let cluster = Cluster::of(3);
    let mut voters: Vec<_> = (0..3).map(|number| Some(cluster.voter(number))).collect();
    let front = cluster.node("front", FRONT).await;
    // Enough entries that the start of the log is gone.
    for number in 0..2200 {
        created(front.submit(queue(&format!("q{number}"))).await);
    }
    // In the end, no directory that saw the declares is left.
    for (wiped, voter) in voters.iter_mut().enumerate() {
        *voter = None;
        cluster.wipe(wiped);
        let fresh = cluster.voter(wiped).ready().await;
        in_time(fresh.catalog.voting()).await;
        *voter = Some(fresh);
    }
    let mut router = cluster.node("router", ROUTER).await;
    assert!(router.has_queue("q0") && router.has_queue("q2199"));
}
