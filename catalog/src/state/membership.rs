//! Nodes and their sessions, and what ends with them.

use std::sync::Arc;

use warren_proto::{NodeId, SessionId};

use super::{Registration, Session, State};
use crate::{Change, Destination, Node, Owner};

/// The ids and indexes, and the partitions, that a recovery leaves out: far more than a voter can have been behind by.
/// Queue nodes may hold data under any of them.
const SKIPPED_NUMBERS: u64 = 1 << 32;
const SKIPPED_PARTITIONS: u32 = 1 << 12;

impl State {
    /// The node whose latest run this is.
    pub fn node_of(&self, session: SessionId) -> Option<&Arc<Node>> {
        self.view.node(self.head.sessions.get(&session)?.node)
    }

    /// The node with this name.
    pub(crate) fn node_named(&self, name: &str) -> Option<&Arc<Node>> {
        self.view.node(NodeId::of(name))
    }

    /// Every node that has registered.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.view.nodes()
    }

    /// How often a session has been expired.
    pub fn expiries(&self, session: SessionId) -> u64 {
        self.head.sessions.get(&session).map_or(0, |known| known.expiries)
    }

    /// Whether it is still open if the whole broker has restarted. No lease is granted meanwhile, since non-durable
    /// exchanges may be about to go. It ends when an earlier front returns, or the last is replaced or expires.
    pub fn is_restarting(&self) -> bool {
        self.head.restarted_at.is_some()
    }

    pub(super) fn is_live(&self, session: SessionId) -> bool {
        self.node_of(session).is_some_and(|node| node.live)
    }

    /// False if a node's registration under this session would change nothing.
    pub(crate) fn needs_registering(&self, session: SessionId) -> bool {
        !self.is_live(session) || self.is_restarting()
    }

    pub(super) fn register(&mut self, registration: &Registration) {
        if self.head.index.0 == 0 {
            self.found(registration);
        }
        // A catalog takes its name from the first topology that it runs in.
        if registration.leading && self.nodes().all(|node| node.profile.address.is_none()) {
            self.head.name.clone_from(&registration.cluster);
        }
        match self.node_of(registration.session).cloned() {
            Some(node) => {
                self.head.restarted_at.take_if(|restarted_at| node.roles.front && node.since < *restarted_at);
                if !node.live {
                    self.make(Change::NodeSet(Arc::new(Node { live: true, ..Node::clone(&node) })));
                    self.tend();
                }
            }
            None if registration.returning || self.is_removed(NodeId::of(&registration.name)) => {}
            None => self.start_session(registration),
        }
    }

    fn start_session(&mut self, registration: &Registration) {
        let Registration { ref name, roles, ref profile, session, leading, .. } = *registration;
        let (id, since) = (NodeId::of(name), self.next_index());
        if let Some(earlier) = self.view.node(id).map(|node| node.session) {
            self.head.sessions.remove(&earlier);
            self.delete_exclusive_of(earlier);
            for queue in self.transient_queues(id) {
                self.delete(Destination::Queue(queue));
            }
        }
        self.head.sessions.insert(session, Session { node: id, ..Session::default() });
        let (name, profile, draining) =
            (name.clone(), profile.clone(), self.view.node(id).is_some_and(|it| it.draining));
        self.make(Change::NodeSet(Arc::new(Node { id, name, roles, profile, session, since, live: true, draining })));
        if leading {
            self.head.restarted_at.get_or_insert(since);
        }
        self.finish_restart();
        self.tend();
    }

    pub(super) fn expire(&mut self, session: SessionId) {
        let Some(node) = self.node_of(session).filter(|node| node.live) else { return };
        self.make(Change::NodeSet(Arc::new(Node { live: false, ..Node::clone(node) })));
        self.head.sessions.entry(session).and_modify(|known| known.expiries += 1);
        self.delete_exclusive_of(session);
        self.finish_restart();
        self.tend();
    }

    pub(super) fn recover(&mut self) {
        self.history.clear();
        self.head.index.0 += SKIPPED_NUMBERS;
        self.head.horizon = self.head.index;
        self.head.last_id += SKIPPED_NUMBERS;
        self.head.last_setting += SKIPPED_NUMBERS;
        self.head.last_partition += SKIPPED_PARTITIONS;
        for node in self.nodes().cloned().collect::<Vec<_>>() {
            self.make(Change::NodeSet(Arc::new(Node { live: false, ..Node::clone(&node) })));
            self.delete_exclusive_of(node.session);
        }
        self.head.sessions.clear();
    }

    fn delete_exclusive_of(&mut self, session: SessionId) {
        self.delete_exclusive(Owner { session, connection: 0 }..=Owner { session, connection: u64::MAX });
    }

    fn finish_restart(&mut self) {
        let Some(restarted_at) = self.head.restarted_at else { return };
        if !self.nodes().any(|node| node.roles.front && node.live && node.since < restarted_at) {
            self.head.restarted_at = None;
            for exchange in std::mem::take(&mut self.transient_exchanges) {
                self.delete(Destination::Exchange(exchange));
            }
        }
    }
}
