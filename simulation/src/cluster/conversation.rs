//! Carries conversations between the nodes' agents and the catalog's voters, in place of gRPC.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::sleep;
use warren_catalog::{Down, Route, Up};
use warren_proto::CatalogIndex;

use super::consensus::Seat;
use super::{Cluster, Node, Trouble};
use crate::Sabotage;

/// Messages that travel together, or that wait for their receiver. At the limit the sender waits.
const WINDOW: usize = 64;

/// A node's way to each voter, its own first. Call it among the node's tasks.
pub(super) fn routes(cluster: &Rc<Cluster>, node: &Rc<Node>, seat: Option<&Seat>) -> Vec<(String, Route)> {
    let own = seat.map(|seat| (node.name.clone(), Route::Local(seat.clerk.clone())));
    let others = cluster.nodes.iter().filter(|voter| voter.votes && voter.index != node.index);
    own.into_iter().chain(others.map(|voter| (voter.name.clone(), remote(cluster, node, voter)))).collect()
}

/// A route must be `Send`, so it only passes its calls on to a task. One that finds no room there ends unanswered.
fn remote(cluster: &Rc<Cluster>, node: &Rc<Node>, voter: &Rc<Node>) -> Route {
    let ((dial, mut calls), ends) = (mpsc::channel(WINDOW), (cluster.clone(), node.clone(), voter.clone()));
    spawn_local(async move {
        while let Some((ups, down)) = calls.recv().await {
            let (cluster, node, voter) = ends.clone();
            spawn_local(async move { call(&cluster, &node, &voter, ups, down).await });
        }
    });
    Route::Remote(Arc::new(move |ups| {
        let (down, downs) = mpsc::channel(WINDOW);
        _ = dial.try_send((ups, down));
        received(downs).boxed()
    }))
}

async fn call(cluster: &Cluster, node: &Node, voter: &Node, ups: mpsc::Receiver<Up>, down: mpsc::Sender<Down>) {
    sleep(cluster.latency(node, voter)).await;
    let Some(run) = voter.run() else { return };
    let Some(seat) = &run.seat else { return };
    let (up, downs) = Route::Local(seat.clerk.clone()).open();
    let ups = received(ups).map(|up| match up {
        Up::Acknowledge(_) if cluster.sabotage == Some(Sabotage::Acknowledgement) => {
            Up::Acknowledge(CatalogIndex(u64::MAX))
        }
        up => up,
    });
    let downs = downs.map(|mut down| {
        if let (Down::Grant { sent_ms, .. }, Some(Sabotage::Lease)) = (&mut down, cluster.sabotage) {
            *sent_ms += 3_600_000;
        }
        down
    });
    let is_open = |from, to| cluster.passes(from, to) && !cluster.has(Trouble::NoCatalog(node.index));
    tokio::select! {
        biased;
        () = cluster.until(|| run.is_over.get()) => {}
        () = cluster.next_reset(node, voter) => {}
        () = down.closed() => {}
        () = convey(cluster, (node, voter), || is_open(node, voter), ups, &up) => {}
        () = convey(cluster, (voter, node), || is_open(voter, node), downs, &down) => {}
    }
}

/// Returns when the source has ended, and the receiver has had all of it.
async fn convey<T>(
    cluster: &Cluster,
    (from, to): (&Node, &Node),
    is_open: impl Fn() -> bool,
    source: impl Stream<Item = T>,
    sink: &mpsc::Sender<T>,
) {
    let mut source = pin!(source.ready_chunks(WINDOW));
    while let Some(messages) = source.next().await {
        sleep(cluster.latency(from, to)).await;
        cluster.until(&is_open).await;
        for message in messages {
            _ = sink.send(message).await;
        }
    }
    cluster.until(&is_open).await;
}

fn received<T>(mut receiver: mpsc::Receiver<T>) -> impl Stream<Item = T> {
    stream::poll_fn(move |context| receiver.poll_recv(context))
}
