//! An operator who moves queues, drains nodes and rebalances, at the worst of times.

use std::rc::Rc;

use tokio::time::sleep;
use warren_catalog::{Candidates, Order};

use crate::clients::Stage;
use crate::entropy::{one_in, pick, span};

/// Returns when the run winds down, with no node left draining.
pub async fn operate(stage: Rc<Stage>, may_replicate: bool) {
    let cluster = &stage.cluster;
    while !stage.is_winding_down() {
        sleep(span(200, 5_000)).await;
        let mut nodes: Vec<_> = cluster.nodes.iter().filter(|node| node.roles.queue).collect();
        fastrand::shuffle(&mut nodes);
        // A draining front closes its clients.
        if one_in(6) && !nodes[0].roles.front {
            cluster.catalog.order(cluster, Order::Drain(nodes[0].id())).await;
            sleep(span(500, 5_000)).await;
            cluster.catalog.order(cluster, Order::Restore(nodes[0].id())).await;
        } else if one_in(10) {
            cluster.catalog.order(cluster, Order::Rebalance).await;
        } else {
            let mut queues: Vec<_> = cluster.catalog.definitions().queues().map(|queue| queue.id).collect();
            queues.sort_unstable();
            let (queue, replicas) = (pick(queues), if may_replicate { pick([1, 3]) } else { 1 });
            let to = nodes.iter().take(pick([0, replicas.into()])).map(|node| node.id()).collect();
            let candidates = Candidates { replicas, ..Candidates::default() };
            cluster.catalog.order(cluster, Order::Move { queue, candidates, to }).await;
            if one_in(6) {
                sleep(span(0, 200)).await;
                cluster.catalog.order(cluster, Order::CancelMove(queue)).await;
            }
        }
    }
}
