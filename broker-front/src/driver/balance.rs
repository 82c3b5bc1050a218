//! Moves connections off a saturated shard, and back once there is room for them beside their queues.

use std::cmp::Reverse;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use tokio::task::spawn_local;
use warren_runtime::{Balancer, Shard};

use super::entrance::Socket;
use super::{Shared, act, socket};
use crate::{ConnectionId, Migrant};

/// How often a front that is [restless](crate::Config::is_restless) moves its connections.
const RESTLESS_PERIOD: Duration = Duration::from_millis(50);

/// Connections that begin to move in one period.
const MAX_MOVES: usize = 128;

/// A connection on its way to a shard.
#[derive(Debug)]
pub(super) struct Arrival {
    pub migrant: Migrant,
    /// `None` if it was lost on the way.
    pub socket: Option<Socket>,
    /// The shard where it was accepted, and where the queues that it declared are.
    pub home: u16,
}

/// What connections have cost in this period, and where they are at home.
#[derive(Debug, Default)]
pub(super) struct Usage {
    costs: HashMap<ConnectionId, (usize, u16)>,
    /// Is woken by the first work of a period. A node with one shard has none, and keeps no costs.
    watcher: Option<Waker>,
}

impl Usage {
    #[inline]
    pub fn note(&mut self, id: ConnectionId, home: u16, cost: usize) {
        let Some(watcher) = &self.watcher else { return };
        if self.costs.is_empty() {
            watcher.wake_by_ref();
        }
        self.costs.entry(id).or_insert((0, home)).0 += cost;
    }
}

/// Waits for a period in which there is work, and gives its connections, the costliest first.
async fn next_period(shared: &Shared, length: Duration) -> Vec<(ConnectionId, (usize, u16))> {
    poll_fn(|context| {
        let usage = &mut shared.borrow_mut().usage;
        usage.watcher = Some(context.waker().clone());
        if usage.costs.is_empty() { Poll::Pending } else { Poll::Ready(()) }
    })
    .await;
    tokio::time::sleep(length).await;
    let mut costs: Vec<_> = std::mem::take(&mut shared.borrow_mut().usage.costs).into_iter().collect();
    costs.sort_unstable_by_key(|&(id, (cost, _))| (Reverse(cost), id));
    costs
}

pub(super) async fn run(shared: Shared, shard: Shard, is_restless: bool) {
    let (own, mut balancer) = (shard.index(), Balancer::new(shard.clone()));
    loop {
        let costs = next_period(&shared, if is_restless { RESTLESS_PERIOD } else { Balancer::PERIOD }).await;
        let mut moves = 0;
        let mut try_move = |id, to| {
            let has_begun = moves < MAX_MOVES && act(&shared, |front| front.move_connection(id, to));
            moves += usize::from(has_begun);
            has_begun
        };
        if is_restless {
            costs.into_iter().for_each(|(id, _)| _ = try_move(id, (own + 1) % shard.count()));
        } else if let Some(mut overflow) = balancer.overflow().await {
            let total: usize = costs.iter().map(|(_, (cost, _))| cost).sum();
            for (id, part) in costs.into_iter().map(|(id, (cost, _))| (id, cost as f32 / total as f32)) {
                if overflow.takes(part) && try_move(id, overflow.to) {
                    overflow.part -= part;
                }
            }
        } else {
            let guests = costs.into_iter().filter(|&(_, (_, home))| home != own && shard.would_fit_on(home));
            guests.for_each(|(id, (_, home))| _ = try_move(id, home));
        }
    }
}

/// Hands a connection to shard `to`. If that has stopped, so is the node, and the connection ends with it.
pub(super) async fn send(shared: Shared, to: u16, arrival: Arrival) {
    let sibling = shared.borrow().siblings.get(usize::from(to)).cloned();
    if let Some(sibling) = sibling {
        _ = sibling.send(arrival).await;
    }
}

pub(super) fn receive(shared: &Shared, shard: &Shard, Arrival { migrant, socket, home }: Arrival) {
    match (act(shared, |front| front.handle_migrant(migrant, shard.next_flow())), socket) {
        (Ok(id), Some(socket)) => socket::start(shared, id, socket, home),
        (Ok(id), None) => act(shared, |front| front.handle_disconnect(id)),
        (Err(migrant), socket) => {
            _ = spawn_local(send(shared.clone(), migrant.origin(), Arrival { migrant, socket, home }))
        }
    }
}
