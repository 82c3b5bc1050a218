//! What a node's process does: it starts the real services as the `warren` binary does, and stops them in order.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_local};
use warren_catalog::{Agent, Registration, Roles};
use warren_runtime::{Phase, Shard};
use warren_transport::{Service, Switchboard};

use super::consensus::Seat;
use super::{Cluster, Node, Run, conversation};
use crate::record::violation;

pub(super) async fn run(node: &Rc<Node>, cluster: &Rc<Cluster>) {
    let shards = Shard::all_on_this_thread(node.settings);
    let (first, Roles { front, router, queue, .. }) = (shards[0].clone(), node.roles);
    let (name, profile, session) = (node.name.clone(), node.profile.clone(), first.session());
    let own = Registration { name, roles: node.roles, profile, session, ..Registration::default() };
    let seat = node.votes.then(|| Seat::take(cluster, own.clone()));
    let (leave, leaving) = watch::channel(false);
    let (agent, catalog, cursor) = Agent::new(own, conversation::routes(cluster, node, seat.as_ref()), leaving);
    let agent = spawn_local(agent.run().map(|outcome| outcome.unwrap_or_else(|why| violation("refused", why))));

    let services = [(front, Service::Front), (router, Service::Router), (queue, Service::Queue)];
    let services: Vec<_> = services.into_iter().filter(|&(runs, _)| runs).map(|(_, service)| service).collect();
    let switchboard = Switchboard::new(first.node(), first.count(), &services);
    let (acceptor, doors) = warren_front::entrance(&first);
    let volume = Arc::new(node.disks.mount(cluster, node.index));
    let (mut fronts, mut others) = (JoinSet::new(), JoinSet::new());
    for (shard, door) in shards.into_iter().zip(doors) {
        if queue {
            let (inbox, outbox) = switchboard.open(Service::Queue, shard.index());
            let service =
                warren_queue::run(shard.clone(), inbox, outbox, catalog.clone(), cursor.clone(), Some(volume.clone()));
            others.spawn_local(service.map(|closed| closed.unwrap_or_else(|error| violation("unclosed", error))));
        }
        if router {
            let (inbox, outbox) = switchboard.open(Service::Router, shard.index());
            others.spawn_local(warren_router::run(shard.clone(), inbox, outbox, cursor.clone(), Vec::new()));
        }
        if front {
            let ((inbox, outbox), config) = (switchboard.open(Service::Front, shard.index()), cluster.front.clone());
            fronts.spawn_local(warren_front::run(shard, inbox, outbox, catalog.clone(), cursor.clone(), door, config));
        }
    }
    drop(cursor);

    let (shards, budget) = (first.count(), first.budget().clone());
    let (shutdown, is_over) = (first.shutdown().clone(), false.into());
    let run = Rc::new(Run { session, shards, acceptor: None.into(), switchboard, budget, seat, shutdown, is_over });
    node.run.replace(Some(run.clone()));
    cluster.announce();
    let terminate = node.terminate.borrow().clone();
    let serve = async {
        catalog.lease().held().await;
        run.acceptor.replace(front.then_some(acceptor));
        cluster.announce();
        std::future::pending().await
    };
    tokio::select! {
        () = serve => {}
        () = terminate.notified() => {}
    }

    run.acceptor.take();
    first.shutdown().advance(Phase::Draining);
    fronts.join_all().await;
    first.shutdown().advance(Phase::Stopping);
    others.join_all().await;
    first.shutdown().advance(Phase::Stopped);
    leave.send_replace(true);
    _ = agent.await;
}
