//! The topology of one run.

use std::time::Duration;

use warren_catalog::{Candidates, Profile, Roles};
use warren_front::Placement;
use warren_proto::NodeId;
use warren_runtime::{DEFAULT_BUDGET_BYTES, Settings};

use super::Ending;
use crate::entropy::{one_in, pick};
use crate::faults::Scope;

pub struct Layout {
    pub members: Vec<Member>,
    pub front: warren_front::Config,
    /// The longest that a frame takes on a healthy link.
    pub latency_ms: u64,
}

#[derive(Debug)]
pub struct Member {
    pub name: String,
    pub roles: Roles,
    pub votes: bool,
    pub profile: Profile,
    pub settings: Settings,
}

impl Layout {
    /// Any layout in which a client is promised not to notice the faults of `scope`.
    pub fn choose(scope: Scope, is_replicated: bool) -> Self {
        let is_for_failover = matches!(scope, Scope::OneReplica(_));
        let (queue_nodes, has_sites) = (if is_replicated { pick([3, 3, 3, 4]) } else { pick([2, 3]) }, one_in(3));
        let mut members = Vec::new();
        let mut add = |kind: &str, number: usize, roles, votes| {
            let name = format!("{kind}-{number}");
            let profile =
                Profile { site: has_sites.then(|| ["east", "west"][number % 2].into()), ..Profile::default() };
            // A small budget makes queues spill, and read their messages back.
            let budget_bytes = pick([24 * 1024, DEFAULT_BUDGET_BYTES]);
            let shards = pick([1, 1, 1, 2]).try_into().expect("it is not zero");
            let settings = Settings { shards, budget_bytes, ..Settings::new(NodeId::of(&name)) };
            members.push(Member { name, roles, votes, profile, settings });
        };
        for number in 1..=2 {
            add("front", number, Roles { front: true, router: one_in(4), queue: false }, false);
            add("router", number, Roles { front: false, router: true, queue: false }, false);
        }
        for number in 1..=queue_nodes {
            // A router that falls silent holds its flows up until its links time out, which takes longer than a failover.
            let router = scope != Scope::OneReplica(Ending::PowerLoss) && one_in(4);
            let roles = Roles { front: !is_for_failover && one_in(8), router, queue: true };
            add("queue", number, roles, number == 1 || (queue_nodes >= 3 && number <= 3));
        }

        // Where queues are replicated, a third of them may still be left single.
        let single = (is_replicated && !is_for_failover).then(|| fastrand::u32(..4));
        let placement = Placement::new(move |_, queue| {
            let is_single = !is_replicated || Some(queue.iter().copied().map(u32::from).sum::<u32>() % 3) == single;
            Candidates { replicas: if is_single { 1 } else { 3 }, ..Candidates::default() }
        });
        let mut front = warren_front::Config { placement, is_restless: one_in(2), ..Default::default() };
        if scope == Scope::Anything && one_in(2) {
            front.queue_node_wait = Duration::from_secs(2);
        }
        members.iter().for_each(|member| tracing::info!("{member:?}"));
        Self { members, front, latency_ms: if is_for_failover { 2 } else { pick([2, 8, 30]) } }
    }
}
