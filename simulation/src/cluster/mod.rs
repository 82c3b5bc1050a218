//! The simulated machines, and the state of the network between them.

mod consensus;
mod conversation;
mod layout;
mod link;
mod node;
mod services;
mod tap;
mod volume;
mod witness;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use consensus::Consensus;
pub use layout::Layout;
pub use node::{Ending, Node, Run};
use tap::Tap;
use tokio::sync::Notify;
use tokio::task::spawn_local;

use crate::Sabotage;
use crate::entropy::{pick, span};

/// From one node to another, by their places in [`Cluster::nodes`].
pub type Way = (usize, usize);

/// Something that is wrong for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// Nothing gets through. As with TCP, it arrives later unless an end gives up first.
    Cut(Way),
    Slow(Way),
    /// The link's buffer is full.
    Full(Way),
    /// The node's links hover at their bound, so that one batch is refused and the next is taken.
    Refusing(usize),
    /// The node cannot reach the catalog's port on other nodes.
    NoCatalog(usize),
    SlowDisk(usize),
    Paused(usize),
}

pub struct Cluster {
    pub nodes: Vec<Rc<Node>>,
    pub catalog: Consensus,
    /// Told of each batch that is put on a link.
    pub traffic: Notify,
    front: warren_front::Config,
    sabotage: Option<Sabotage>,
    tap: RefCell<Tap>,
    latency_ms: u64,
    /// Faults overlap, so each trouble is counted.
    troubles: RefCell<BTreeMap<Trouble, usize>>,
    /// How often the connections between two nodes have been reset.
    resets: RefCell<BTreeMap<Way, u64>>,
    changed: Notify,
}

impl Cluster {
    pub fn start(Layout { members, front, latency_ms }: Layout, sabotage: Option<Sabotage>) -> Rc<Self> {
        let nodes = (0..).zip(members).map(|(index, member)| Rc::new(Node::new(index, member, sabotage))).collect();
        let (catalog, requests) = Consensus::new();
        let (traffic, tap, troubles, resets, changed) = Default::default();
        let cluster =
            Rc::new(Self { nodes, catalog, traffic, front, sabotage, tap, latency_ms, troubles, resets, changed });
        consensus::start(&cluster, requests);
        for node in &cluster.nodes {
            node.start(&cluster);
            for peer in &cluster.nodes[..node.index] {
                spawn_local(link::keep_linked(cluster.clone(), node.clone(), peer.clone()));
            }
        }
        cluster
    }

    pub fn any_queue_node(&self) -> &Rc<Node> {
        pick(self.nodes.iter().filter(|node| node.roles.queue))
    }

    pub fn add_troubles(&self, troubles: &[Trouble]) {
        troubles.iter().for_each(|&trouble| *self.troubles.borrow_mut().entry(trouble).or_default() += 1);
        self.announce();
    }

    pub fn remove_troubles(&self, troubles: &[Trouble]) {
        troubles.iter().for_each(|&trouble| *self.troubles.borrow_mut().entry(trouble).or_default() -= 1);
        self.announce();
    }

    /// Breaks the connections between two nodes. `node` notices at once.
    pub fn reset(&self, node: &Node, peer: &Node) {
        *self.resets.borrow_mut().entry((node.index, peer.index)).or_default() += 1;
        self.announce();
    }

    /// Waits for a condition on troubles, resets, or which nodes run.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            self.changed.notified().await;
        }
    }

    fn announce(&self) {
        self.changed.notify_waiters();
    }

    fn has(&self, trouble: Trouble) -> bool {
        self.troubles.borrow().get(&trouble).is_some_and(|&count| count > 0)
    }

    /// Completes at the next reset that `node` notices.
    fn next_reset(&self, node: &Node, peer: &Node) -> impl Future<Output = ()> {
        let resets = || self.resets.borrow().get(&(node.index, peer.index)).copied();
        let before = resets();
        self.until(move || resets() != before)
    }

    fn is_awake(&self, node: &Node) -> bool {
        node.run().is_some() && !self.has(Trouble::Paused(node.index))
    }

    /// Whether `to` takes in what `from` has sent.
    fn passes(&self, from: &Node, to: &Node) -> bool {
        self.is_awake(to) && !self.has(Trouble::Cut((from.index, to.index)))
    }

    fn can_talk(&self, one: &Node, other: &Node) -> bool {
        self.passes(one, other) && self.passes(other, one)
    }

    fn latency(&self, from: &Node, to: &Node) -> Duration {
        if self.has(Trouble::Slow((from.index, to.index))) { span(20, 900) } else { span(0, self.latency_ms) }
    }
}
