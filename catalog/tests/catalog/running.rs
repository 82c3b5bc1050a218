//! A catalog with one voter, and the nodes that follow it.

use futures_util::FutureExt;
use tempfile::TempDir;
use warren_catalog::*;
use warren_proto::NodeId;
use warren_proto::table::Value;

use crate::machine::Machine;
use crate::nodes::*;
use crate::support::*;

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
    assert!(node.view.user(b"guest").unwrap().password.as_ref().expect("a password").verify(b"guest"));
    assert!(created(node.submit(queue("new")).await).id > last.id);
}

#[tokio::test]
async fn a_restart_from_checkpoints_gives_the_same_definitions_and_history() {
    let data = TempDir::new().unwrap();
    let mut node = TestNode::start(whole_broker(data.path())).ready().await;
    let pin = node.client.pin();
    let mut kept = Vec::new();
    for number in 0..150 {
        let queue = created(node.submit(queue(&format!("q{number}"))).await);
        kept.push(queue);
        if number % 2 == 1 {
            node.submit(Request::DeleteQueue(kept.swap_remove(number / 4).id)).await.unwrap();
        }
        if number < 100 {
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
async fn a_catalog_with_a_flipped_bit_does_not_start_however_it_was_stopped() {
    const NAME: &str = "a queue whose name is easy to find";
    for is_clean in [true, false] {
        let (data, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let node = TestNode::start(whole_broker(data.path())).ready().await;
        created(node.submit(queue(NAME)).await);
        node.catalog.stop();
        // This moves the entry from the journal to the database.
        let running = TestNode::start(whole_broker(data.path())).ready().await;
        if is_clean {
            running.catalog.stop();
        }
        for name in ["catalog.journal", "catalog.redb"] {
            let mut bytes = std::fs::read(data.path().join(name)).unwrap();
            let places = bytes.windows(NAME.len()).enumerate().filter(|(_, window)| *window == NAME.as_bytes());
            let places = Vec::from_iter(places.map(|(at, _)| at).filter(|_| name.ends_with("redb")));
            places.into_iter().for_each(|at| bytes[at] ^= 1);
            std::fs::write(copy.path().join(name), bytes).unwrap();
        }
        let error = Catalog::start(whole_broker(copy.path())).unwrap_err().to_string();
        assert!(error.contains("catalog.redb") && error.contains("orrupt"), "{error}");
    }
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
async fn a_second_process_under_a_running_nodes_name_is_refused() {
    let cluster = Cluster::of(1);
    let _voter = cluster.voter(0);
    let first = cluster.node("front", FRONT).await;
    let second = TestNode::start(cluster.config("front", FRONT));
    assert_eq!(in_time(second.catalog.failed()).await, "another process is running as node \"front\"");
    created(first.submit(queue("q")).await);
    drop(first);
    assert!(cluster.node("front", FRONT).await.has_queue("q"));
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
async fn the_first_user_replaces_guest_once_and_only_as_a_hash() {
    let data = TempDir::new().unwrap();
    let with = |name: &str| {
        let first_user = Some(FirstUser { name: name.into(), password: "open sesame".into(), vhost: None });
        Config { first_user, ..whole_broker(data.path()) }
    };
    assert!(!format!("{:?}", with("ada")).contains("sesame"));
    drop(TestNode::start(with("ada")).ready().await);
    let node = TestNode::start(with("bo")).ready().await;
    let ada = node.view.user(b"ada").unwrap();
    assert!(ada.password.as_ref().expect("a password").verify(b"open sesame") && !ada.loopback_only);
    assert!(node.view.user(b"guest").is_none() && node.view.user(b"bo").is_none());
    let journal = std::fs::read(data.path().join("catalog.journal")).unwrap();
    assert!(journal.windows(2).any(|it| it == b"bo") && !journal.windows(6).any(|it| it == b"sesame"));
}

#[tokio::test]
async fn a_node_of_another_cluster_is_told_so() {
    let cluster = Cluster::of(1);
    let _voter = TestNode::start(Config { cluster: Some("east".into()), ..cluster.voter_config(0) }).ready().await;
    let stray = TestNode::start(Config { cluster: Some("west".into()), ..cluster.config("front", FRONT) });
    let why = in_time(stray.catalog.failed()).await;
    assert_eq!(why, "the running cluster has the name \"east\", and this topology gives it the name \"west\"");
    assert!(cluster.operator().survey().await.unwrap_err().to_string().ends_with("gives it no name"));
}

#[tokio::test]
async fn a_confirm_waits_for_a_front_that_lacks_a_change() {
    let cluster = Cluster::of(1);
    let voter = cluster.voter(0);
    let mut front = cluster.node("front", FRONT).await;
    let last_grant = std::time::Instant::now();
    drop(cluster.node("dead", FRONT).await);
    let redeclare = async {
        front.until(|view| view.queue(VHOST, b"q").is_some()).await;
        assert_eq!(front.submit(Request::Confirm).await, Ok(Outcome::Done));
        assert!(last_grant.elapsed() >= LEASE, "the other front might still have been serving");
    };
    created(tokio::join!(voter.submit(queue("q")), redeclare).0);
}

#[tokio::test]
async fn a_declare_waits_for_the_node_that_its_queue_is_pinned_to() {
    let cluster = Cluster::of(1);
    let mut voter = cluster.voter(0).ready().await;
    let candidates = Candidates { nodes: vec![NodeId::of("late")], ..Candidates::default() };
    let pinned = Request::DeclareQueue(DeclareQueue { candidates, ..durable_queue("pinned") });
    let arrival = async {
        // Its verdict comes after the first refusal of the other.
        created(voter.submit(queue("free")).await);
        cluster.node("late", QUEUE).await
    };
    let (verdict, _late) = tokio::join!(biased; voter.submit(pinned), arrival);
    assert_eq!(voter.catch_up().node_of(created(verdict).partition), Some(NodeId::of("late")));
}

#[tokio::test(start_paused = true)]
async fn without_a_catalog_a_declare_fails_and_a_deletion_waits() {
    let (client, _unanswered) = Client::new(Lease::lapsed());
    tokio::select! {
        biased;
        verdict = client.submit(Request::DeleteQueue(Default::default())) => panic!("{verdict:?}"),
        verdict = client.submit(queue("q")) => assert!(verdict.unwrap_err().text.contains("has not answered for 30s")),
    }
}

#[tokio::test(start_paused = true)]
async fn an_exclusive_declare_is_not_tried_again_after_its_connection_has_closed() {
    let (client, mut submissions) = Client::new(Lease::lapsed());
    let (mut machine, owner) = (Machine::with_nodes(&[]), Owner::default());
    let catalog = async {
        for is_last_try in [false, true] {
            let (request, reply) = submissions.recv().await.unwrap();
            if is_last_try {
                assert!(client.submit(Request::DropExclusive(owner)).now_or_never().is_none());
            }
            reply.send(machine.ask(request)).unwrap();
        }
    };
    let (verdict, ()) = tokio::join!(client.submit(exclusive_queue("q", owner)), catalog);
    assert!(verdict.unwrap_err().text.contains("cannot place the queue"));
    assert!(submissions.try_recv().unwrap().0 == Request::DropExclusive(owner) && submissions.is_empty());
}
