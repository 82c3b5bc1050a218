//! Draining, removing, rebalancing, growing and recovering, by the commands that an operator has.

use std::fs;

use tokio::net::TcpStream;

use crate::harness::*;

const STORE: &[&str] = &["queue", "catalog"];

/// Three queue nodes that vote, behind one front.
fn three() -> Shape {
    Shape::of(&[("front-1", &["front", "router"]), ("queue-1", STORE), ("queue-2", STORE), ("queue-3", STORE)])
}

/// Runs a command, given as its words between spaces. Gives what it printed, as an error if it failed.
async fn admin(cluster: &Cluster, words: &str) -> Result<String, String> {
    let mut process = cluster.start_admin(words);
    if process.exit().await.success() { Ok(process.output()) } else { Err(process.output()) }
}

/// For each queue node, once all are well: the queues that it serves, and those of which it has a replica.
async fn loads(cluster: &Cluster) -> Vec<(u32, u32)> {
    let status = admin(cluster, "cluster status --wait").await.unwrap();
    let rows = status.lines().take_while(|line| !line.is_empty()).map(|line| Vec::from_iter(line.split_whitespace()));
    rows.filter(|row| row[1].contains("queue")).map(|row| (row[5].parse().unwrap(), row[6].parse().unwrap())).collect()
}

async fn declare(cluster: &Cluster, count: u32) -> Vec<String> {
    admin(cluster, "cluster status --wait").await.unwrap();
    let (client, queues) = (cluster.client().await, numbers(0..count));
    for queue in &queues {
        client.queue(queue).await;
    }
    queues
}

#[tokio::test]
async fn unreplicated_queues_are_drained_and_rebalanced_under_traffic() {
    let cluster = Cluster::start(three().tuned("replicas", "1")).await;
    let traffic = Traffic::start(&cluster, &declare(&cluster, 6).await).await;
    let script = async {
        assert_eq!(admin(&cluster, "node drain queue-1").await.unwrap(), "queue-1 is drained\n");
        assert_eq!(loads(&cluster).await, [(0, 0), (3, 0), (3, 0)]);
        assert!(admin(&cluster, "queue move 0 --to queue-1").await.unwrap_err().ends_with("queue-1 is draining\n"));
        admin(&cluster, "node drain --undo queue-1").await.unwrap();
        admin(&cluster, "cluster rebalance").await.unwrap();
        assert_eq!(loads(&cluster).await, [(2, 0); 3]);
    };
    traffic.during(script).await;
}

#[tokio::test]
async fn a_voter_with_replicas_is_replaced_by_a_new_node_under_traffic() {
    let mut cluster = Cluster::start(three()).await;
    let traffic = Traffic::start(&cluster, &declare(&cluster, 3).await).await;
    let script = async {
        assert_eq!(loads(&cluster).await, [(1, 3); 3]);
        assert!(admin(&cluster, "queue move 0 --to queue-1").await.unwrap_err().contains("is to have 3 replicas"));
        assert!(admin(&cluster, "node drain queue-1").await.unwrap().contains("but for 3 replicas"));
        cluster.join("queue-4", &["queue"]);
        until("the new node", async || loads(&cluster).await.len() == 4).await;
        admin(&cluster, "node remove queue-1").await.unwrap();
        assert!(cluster.process("queue-1").exit().await.success());
        admin(&cluster, "cluster rebalance").await.unwrap();
        assert_eq!(loads(&cluster).await, [(1, 3); 3]);
    };
    traffic.during(script).await;
    cluster.launch("queue-1");
    assert!(!cluster.process("queue-1").exit().await.success());
    assert!(cluster.process("queue-1").stderr().contains("`warren node remove --undo queue-1` lets it join again"));
}

#[tokio::test]
async fn a_drained_front_has_no_clients_until_that_is_undone() {
    let cluster = Cluster::start(Shape::split()).await;
    let mut raw = cluster.raw().await;
    let (drained, _) =
        tokio::join!(admin(&cluster, "node drain front-1"), async move { raw.expect_connection_close(320).await });
    assert_eq!(drained.unwrap(), "front-1 is drained\n");
    admin(&cluster, "node drain --undo front-1").await.unwrap();
    until("the front to open its port", async || TcpStream::connect(cluster.first_front()).await.is_ok()).await;
    cluster.client().await.queue("q").await;
}

#[tokio::test]
async fn a_dead_node_is_removed_only_once_the_loss_is_accepted() {
    let shape = Shape::split().and("queue-2", &["queue"]).rule("queues = \"0\"\nnodes = [\"queue-2\"]");
    let mut cluster = Cluster::start(shape).await;
    declare(&cluster, 2).await;
    assert!(admin(&cluster, "node drain queue-2").await.unwrap_err().contains("1 queue cannot leave queue-2"));
    cluster.terminate("queue-2").await;
    let refusal = admin(&cluster, "node remove queue-2").await.unwrap_err();
    assert!(refusal.contains("bindings: queue '0' in vhost '/'") && refusal.contains("add --yes"), "{refusal}");
    admin(&cluster, "node remove queue-2 --yes").await.unwrap();
    let client = cluster.client().await;
    until("the queue to go", async || !client.has_queue("0").await).await;
    assert!(client.has_queue("1").await);
    assert!(admin(&cluster, "node drain queue-9").await.unwrap_err().ends_with("only front-1, queue-1, router-1\n"));
}

#[tokio::test]
async fn a_stopping_leader_hands_the_catalog_over() {
    let mut cluster = Cluster::start(three()).await;
    let status = admin(&cluster, "cluster status --wait").await.unwrap();
    let row = status.lines().find(|line| line.ends_with("leads the catalog")).unwrap();
    let leader = cluster.nodes().into_iter().find(|node| row.starts_with(node)).unwrap();
    cluster.terminate(leader).await;
    let log = cluster.process(leader).stderr();
    let heir = log.split("handed the catalog over to \"").nth(1).and_then(|rest| rest.split('"').next()).expect(&log);
    let status = admin(&cluster, "cluster status").await.unwrap();
    assert!(status.lines().any(|line| line.starts_with(heir) && line.ends_with("leads the catalog")), "{status}");
}

#[tokio::test]
async fn the_data_of_a_single_broker_grows_into_a_replicated_cluster() {
    let mut single = Cluster::start(Shape::single()).await;
    let client = single.client().await;
    client.queue("kept").await;
    client.fill("kept", 100).await;
    single.terminate("serve").await;

    let shape =
        Shape::of(&[("front-1", &["front", "router"]), ("warren", STORE), ("queue-2", STORE), ("queue-3", STORE)]);
    let mut cluster = Cluster::prepare(shape);
    fs::create_dir(cluster.folder().join("data")).unwrap();
    fs::rename(single.folder().join("data/serve"), cluster.folder().join("data/warren")).unwrap();
    cluster.launch_all().await;
    admin(&cluster, "cluster status --wait").await.unwrap();
    let moved = admin(&cluster, "queue move --all").await.unwrap();
    assert_eq!(moved, "queue 'kept' in vhost '/' is on queue-2, queue-3, warren\n");
    cluster.kill("warren");
    assert_eq!(cluster.client().await.drain("kept").await, numbers(0..100));
}

#[tokio::test]
async fn one_survivor_of_three_is_recovered_and_the_others_are_rebuilt_from_it() {
    const RECOVER: &str = "cluster recover queue-2 --lost queue-1,queue-3";
    let mut cluster = Cluster::start(three()).await;
    let (queues, client) = (declare(&cluster, 3).await, cluster.client().await);
    for queue in &queues {
        client.fill(queue, 20).await;
    }
    // With one gone, whatever is confirmed is on the survivor too.
    cluster.kill("queue-3");
    for queue in &queues {
        client.publish("", queue, "20").await;
    }
    assert!(admin(&cluster, RECOVER).await.unwrap_err().contains("locked by another process"));
    cluster.kill("queue-2");
    assert!(admin(&cluster, RECOVER).await.unwrap_err().contains("queue-1 is not lost"));
    ["queue-1", "front-1"].into_iter().for_each(|node| cluster.kill(node));
    let warning = admin(&cluster, RECOVER).await.unwrap_err();
    assert!(warning.contains("confirmed messages") && warning.contains("nothing was changed"), "{warning}");
    admin(&cluster, &format!("{RECOVER} --yes")).await.unwrap();

    ["queue-2", "front-1"].into_iter().for_each(|node| cluster.launch(node));
    cluster.await_fronts().await;
    let client = cluster.client().await;
    for queue in &queues {
        client.publish("", queue, "21").await;
    }
    for lost in ["queue-1", "queue-3"] {
        fs::remove_dir_all(cluster.folder().join("data").join(lost)).unwrap();
        cluster.launch(lost);
    }
    assert_eq!(loads(&cluster).await, [(1, 3); 3]);
    cluster.kill("queue-2");
    for queue in &queues {
        assert_eq!(client.drain(queue).await, numbers(0..22));
    }
}

#[tokio::test]
async fn two_voters_of_five_and_a_replica_that_does_not_vote_are_recovered() {
    const LOST: [&str; 3] = ["queue-1", "queue-2", "voter-3"];
    let voters = Shape::of(&["voter-1", "voter-2", "voter-3"].map(|name| (name, &["catalog"][..])));
    let shape = voters.and("queue-1", STORE).and("queue-2", STORE).and("queue-3", &["queue"]);
    let mut cluster = Cluster::start(shape.and("front-1", &["front", "router"])).await;
    let (queues, client) = (declare(&cluster, 1).await, cluster.client().await);
    cluster.await_whole().await;
    cluster.kill("queue-1");
    client.fill(&queues[0], 20).await;
    cluster.nodes().into_iter().filter(|&node| node != "queue-1").for_each(|node| cluster.kill(node));

    let fates = [("voter-2", "copy on voter-1"), ("voter-1", "this node's copy"), ("queue-3", "1 queue, goes on")];
    for (survivor, fate) in fates {
        let report = cluster.admin(&format!("cluster recover {survivor} --lost {} --yes", LOST.join(","))).await;
        assert!(report.contains(fate), "{report}");
        cluster.launch(survivor);
    }
    cluster.launch("front-1");
    cluster.await_fronts().await;
    for node in LOST {
        cluster.admin(&format!("node remove {node}")).await;
    }
    assert_eq!(loads(&cluster).await, [(1, 1)]);
    assert_eq!(cluster.client().await.drain(&queues[0]).await, numbers(0..20));
}

#[tokio::test]
async fn a_damaged_replica_is_not_repaired() {
    let mut cluster = Cluster::start(three()).await;
    let (queues, client) = (declare(&cluster, 1).await, cluster.client().await);
    cluster.kill("queue-3");
    for body in ["the damaged message", "after"] {
        client.publish("", &queues[0], body).await;
    }
    cluster.terminate("queue-1").await;
    crate::storage::damage(&cluster.folder().join("data/queue-1"), "the damaged message");
    for _unchanged in 0..2 {
        let mut repair = cluster.spawn("repair", warren(&["storage", "repair", "--yes", "--data", "data/queue-1"]));
        assert!(!repair.exit().await.success() && repair.stderr().contains("it is rebuilt from the others"));
    }
}
