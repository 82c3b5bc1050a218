//! Whom a node dials: those in its topology, and those that it hears of from the catalog.

use std::collections::BTreeMap;
use std::convert::Infallible;

use tokio::sync::watch;
use warren_catalog::{Change, Cursor, Update};
use warren_runtime::{Phase, Shard};
use warren_transport::Peer;

use super::Cluster;

/// Addresses by name. The topology's prevail, since a node may be reached from here by another than it knows.
pub(super) struct Peers {
    own: String,
    listed: BTreeMap<String, String>,
    /// `None` for a node that has been removed.
    heard: BTreeMap<String, Option<String>>,
}

impl Peers {
    pub(super) fn new(own: &str, cluster: &Cluster) -> Self {
        let listed = cluster.members.iter().map(|member| (member.node.name.clone(), member.address.to_string()));
        Self { own: own.into(), listed: listed.collect(), heard: BTreeMap::new() }
    }

    pub(super) fn list(&self) -> Vec<Peer> {
        let mut all: BTreeMap<_, _> =
            self.heard.iter().filter_map(|(name, address)| Some((name, address.as_ref()?))).collect();
        all.extend(self.listed.iter().filter(|(name, _)| self.heard.get(*name) != Some(&None)));
        all.remove(&self.own);
        all.into_iter().map(|(name, address)| Peer { name: name.clone(), address: address.clone() }).collect()
    }

    /// Keeps `list` up to date until the node has stopped.
    pub(super) async fn follow(
        mut self,
        shard: Shard,
        mut cursor: Cursor,
        list: watch::Sender<Vec<Peer>>,
    ) -> Result<(), Infallible> {
        loop {
            while let Some(update) = cursor.try_next() {
                if self.hear(&update) {
                    let peers = self.list();
                    list.send_if_modified(|known| std::mem::replace(known, peers.clone()) != peers);
                }
            }
            tokio::select! {
                () = cursor.news() => {}
                () = shard.shutdown().reached(Phase::Stopped) => return Ok(()),
            }
        }
    }

    /// Says whether the update was about any node.
    fn hear(&mut self, update: &Update) -> bool {
        let mut is_news = update.snapshot.is_some();
        if is_news {
            self.heard.retain(|_, address| address.is_none());
        }
        for change in &update.changes {
            match change {
                Change::NodeSet(node) => match &node.profile.address {
                    Some(address) => self.heard.insert(node.name.clone(), Some(address.clone())),
                    None => continue,
                },
                Change::NodeRemoved(node) if node.profile.is_peer => self.heard.remove(&node.name),
                Change::NodeRemoved(node) => self.heard.insert(node.name.clone(), None),
                _ => continue,
            };
            is_news = true;
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use warren_catalog::{Node, Profile};

    use super::*;

    #[test]
    fn the_catalog_adds_and_removes_peers_and_the_topology_says_where_its_own_are() {
        let listed = ["a", "b", "c"].map(|name| (name.into(), "listed".into())).into();
        let mut peers = Peers { own: "a".into(), listed, heard: BTreeMap::new() };
        let profile = Profile { address: Some("heard".into()), ..Profile::default() };
        let node = |name: &str| Arc::new(Node { name: name.into(), profile: profile.clone(), ..Node::default() });
        let mut changes = ["a", "b", "d"].map(node).map(Change::NodeSet).to_vec();
        changes.push(Change::NodeRemoved(node("c")));
        assert!(peers.hear(&Update { changes, ..Update::default() }));
        let list: Vec<_> = peers.list().into_iter().map(|peer| format!("{} {}", peer.name, peer.address)).collect();
        assert_eq!(list, ["b listed", "d heard"]);
    }
}
