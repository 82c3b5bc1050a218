//! Which front runs a shovel. Every node works that out alike from the catalog, so nothing more has to be agreed on.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use warren_catalog::{Node, Parameter};

use crate::Spec;

/// The fronts that may run shovels.
#[derive(Debug)]
pub struct Hosts(Vec<Arc<Node>>);

impl Hosts {
    /// Those among `nodes` that hold a lease. One that is draining counts only if all are.
    pub fn among<'a>(nodes: impl Iterator<Item = &'a Arc<Node>>) -> Self {
        let mut fronts = Vec::from_iter(nodes.filter(|it| it.roles.front && it.live && !it.profile.is_peer).cloned());
        if fronts.iter().any(|front| !front.draining) {
            fronts.retain(|front| !front.draining);
        }
        Self(fronts)
    }

    /// By rendezvous hashing, so a front that comes or goes moves only its own share of the shovels.
    ///
    /// One that would lose by a move goes to the front that has run longest, which no newcomer can displace.
    pub fn of(&self, Parameter { vhost, name, value, .. }: &Parameter) -> Option<&Arc<Node>> {
        if Spec::parse(value).is_ok_and(|spec| spec.loses_by_a_move()) {
            return self.0.iter().min_by_key(|front| (front.since, &front.name));
        }
        let weight = |front: &Node| digest(&SHA256, format!("{}\0{vhost}\0{name}", front.name).as_bytes());
        self.0.iter().max_by_key(|front| weight(front).as_ref().first_chunk::<16>().copied())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use warren_catalog::{Json, Profile, Roles};
    use warren_proto::CatalogIndex;

    use super::*;

    fn front(name: &str) -> Node {
        Node { name: name.into(), roles: Roles { front: true, ..Roles::default() }, live: true, ..Node::default() }
    }

    /// The hosts of 300 shovels.
    fn places(nodes: impl IntoIterator<Item = Node>) -> Vec<String> {
        let hosts = Hosts::among(Vec::from_iter(nodes.into_iter().map(Arc::new)).iter());
        let shovels = (0..300).map(|number| Parameter::new("/", "shovel", &format!("s{number}"), Json::Null));
        shovels.filter_map(|shovel| Some(hosts.of(&shovel)?.name.clone())).collect()
    }

    #[test]
    fn shovels_are_spread_and_only_those_of_a_lost_front_move() {
        let before = places(["a", "b", "c"].map(front));
        assert!(["a", "b", "c"].iter().all(|name| before.iter().filter(|host| host == name).count() > 70));
        let after = places([front("a"), front("b"), Node { live: false, ..front("c") }]);
        assert!(before.iter().zip(&after).all(|(before, after)| after != "c" && (before == after || before == "c")));
    }

    #[test]
    fn a_newcomer_takes_no_shovel_that_counts_or_has_a_queue_of_its_own() {
        let fronts =
            [("a", 9), ("b", 3), ("c", 5)].map(|(name, since)| Node { since: CatalogIndex(since), ..front(name) });
        let hosts = Hosts::among(fronts.map(Arc::new).iter());
        let counting = json!({"src-uri": "amqp://", "dest-uri": "amqp://", "src-queue": "q", "delete-after": 5});
        for value in [counting, json!({"src-uri": "amqp://", "dest-uri": "amqp://", "src-exchange": "x"})] {
            let shovel = |number: u8| Parameter::new("/", "shovel", &number.to_string(), value.clone());
            assert!((0..20).all(|number| hosts.of(&shovel(number)).unwrap().name == "b"), "{value}");
        }
    }

    #[test]
    fn a_draining_front_is_the_last_resort_and_a_peer_is_none() {
        let draining = Node { draining: true, ..front("a") };
        let peer = Node { profile: Profile { is_peer: true, ..Profile::default() }, ..front("p") };
        assert_eq!(places([draining.clone(), front("b")]), ["b"; 300]);
        assert_eq!(places([draining, peer.clone()]), ["a"; 300]);
        assert!(places([peer, Node { roles: Roles::default(), ..front("q") }]).is_empty());
    }
}
