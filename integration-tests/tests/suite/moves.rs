//! Queues and replicas change nodes while they are in use.

use crate::harness::*;

const BACKLOG: u32 = 500;

/// Queues start unreplicated, and any queue node can be stopped, since the catalog is on the first front.
fn shape(queue_nodes: usize) -> Shape {
    let edges = Shape::of(&[("edge-1", &["front", "router", "catalog"]), ("edge-2", &["front", "router"])]);
    let names = ["queue-1", "queue-2", "queue-3", "queue-4"].into_iter().take(queue_nodes);
    names.fold(edges, |shape, name| shape.and(name, &["queue"])).tuned("replicas", "1")
}

/// Declares queues, and gives each a backlog.
async fn backlogs(client: &Client, queues: &[impl AsRef<str>]) {
    for queue in queues {
        client.queue(queue.as_ref()).await;
        client.fill(queue.as_ref(), BACKLOG).await;
    }
}

async fn assert_intact(cluster: &Cluster, queues: &[impl AsRef<str>]) {
    for queue in queues.iter().map(AsRef::as_ref) {
        let mut consumer = cluster.raw().await;
        assert_eq!(cluster.client().await.ready(queue).await, BACKLOG, "{queue}");
        consumer.consume(queue, true).await;
        for expected in numbers(0..BACKLOG) {
            assert_eq!(consumer.delivery().await.1, expected, "{queue}");
        }
    }
}

/// "idle" with a backlog, and "busy" with traffic.
async fn start(shape: Shape) -> (Cluster, Traffic) {
    let cluster = Cluster::start(shape).await;
    let client = cluster.client().await;
    backlogs(&client, &["idle"]).await;
    client.queue("busy").await;
    let traffic = Traffic::start(&cluster, &["busy"]).await;
    (cluster, traffic)
}

async fn await_moves(cluster: &Cluster, count: usize) {
    until(&format!("{count} moves"), async || cluster.status("MOVING").await.len() == count).await;
}

#[tokio::test]
async fn a_queue_moves_into_between_and_out_of_replica_sets_under_traffic() {
    let (mut cluster, traffic) = start(shape(4)).await;
    let moves = async {
        for nodes in ["queue-1", "queue-2", "queue-1", "queue-1,queue-2,queue-3", "queue-2,queue-3,queue-4", "queue-4"]
        {
            let replicas = nodes.split(',').count();
            cluster.admin(&format!("queue move idle busy --replicas {replicas} --to {nodes}")).await;
            traffic.flows().await;
            for node in cluster.nodes_with("queue") {
                let (served, copies) = cluster.load(node).await;
                assert_eq!(served.max(copies), 2 * u32::from(nodes.contains(node)), "{node} after a move to {nodes}");
            }
        }
        ["queue-1", "queue-2", "queue-3"].into_iter().for_each(|node| cluster.kill(node));
    };
    assert_eq!(traffic.during(moves).await.repeated, 0);
    cluster.kill("queue-4");
    cluster.launch("queue-4");
    assert_intact(&cluster, &["idle"]).await;
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_moved_queue_keeps_its_priorities_delivery_counts_and_tags() {
    let mut cluster = Cluster::start(shape(2)).await;
    let (client, holder) = cluster.clients().await;
    client.queue_with("triage", table! { "x-max-priority" => 9 }).await;
    for (body, priority) in [("1", 1), ("9a", 9), ("9b", 9), ("4", 4)] {
        client.publish_with("", "triage", body, BasicProperties::default().with_priority(priority)).await;
    }
    let (acked, requeued) = (holder.take("triage").await, holder.take("triage").await);
    client.queue_with("counted", table! { "x-queue-type" => "quorum" }).await;
    client.fill("counted", 1).await;
    client.requeue(&client.take("counted").await).await;
    client.await_ready("counted", 1).await;

    cluster.admin("queue move triage counted --to queue-1").await;
    cluster.admin("queue move triage counted --to queue-2").await;
    cluster.kill("queue-1");
    holder.ack(&acked).await;
    holder.requeue(&requeued).await;
    holder.close_channel().await;
    client.await_ready("triage", 3).await;
    assert_eq!(client.drain("triage").await, ["9b", "4", "1"]);
    assert_eq!(client.take("counted").await.header("x-delivery-count"), Some(1_i64.into()));
}

/// The target hangs, so that the move is certainly under way when each thing is interrupted.
#[tokio::test]
async fn a_move_can_be_cancelled_and_outlives_its_command_and_both_ends() {
    let (mut cluster, traffic) = start(shape(2)).await;
    let moves = async {
        cluster.admin("queue move idle busy --to queue-1").await;
        cluster.process("queue-2").freeze();
        let mut command = cluster.start_admin("queue move idle busy --to queue-2");
        await_moves(&cluster, 2).await;
        command.kill();
        traffic.flows().await;
        cluster.admin("queue move busy --cancel").await;
        await_moves(&cluster, 1).await;

        cluster.crash_role("queue").await;
        await_moves(&cluster, 0).await;
        assert_eq!([cluster.load("queue-1").await, cluster.load("queue-2").await], [(1, 0); 2]);
    };
    traffic.during(moves).await;
    cluster.kill("queue-1");
    assert_intact(&cluster, &["idle"]).await;
    cluster.assert_healthy();
}

#[tokio::test]
async fn an_interrupted_drain_goes_on_and_leaves_a_node_that_can_be_switched_off() {
    let (mut cluster, traffic) = start(shape(2)).await;
    let drain = async {
        cluster.admin("queue move idle busy --to queue-1").await;
        cluster.process("queue-2").freeze();
        let mut command = cluster.start_admin("node drain queue-1");
        await_moves(&cluster, 2).await;
        // Not SIGINT, which a suite that runs as a background job inherits as ignored.
        command.signal(Signal::TERM);
        command.exit().await;
        cluster.process("queue-2").thaw();
        await_moves(&cluster, 0).await;
        cluster.admin("node drain queue-1").await;

        cluster.client().await.queue("new").await;
        assert_eq!(cluster.load("queue-2").await, (3, 0));
        cluster.kill("queue-1");
    };
    assert_eq!(traffic.during(drain).await.repeated, 0);
    assert_intact(&cluster, &["idle"]).await;
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_rebalance_gives_a_new_node_its_share_although_its_command_is_killed() {
    let mut cluster = Cluster::start(shape(1)).await;
    let (client, queues) = (cluster.client().await, numbers(0..6));
    let (idle, busy) = queues.split_at(2);
    backlogs(&client, idle).await;
    for queue in busy {
        client.queue(queue).await;
    }
    let traffic = Traffic::start(&cluster, busy).await;
    let rebalance = async {
        cluster.join("queue-2", &["queue"]);
        until("it to register", async || cluster.status("NODE").await.iter().any(|row| row[0] == "queue-2")).await;
        cluster.process("queue-2").freeze();
        let mut command = cluster.start_admin("cluster rebalance");
        until("a move", async || !cluster.status("MOVING").await.is_empty()).await;
        command.kill();
        cluster.process("queue-2").thaw();
        until("an even spread", async || cluster.load("queue-2").await == (3, 0)).await;
        cluster.admin("cluster rebalance").await;
        assert_eq!(cluster.load("queue-1").await, (3, 0));
    };
    assert_eq!(traffic.during(rebalance).await.repeated, 0);
    assert_intact(&cluster, idle).await;
    cluster.assert_healthy();
}
