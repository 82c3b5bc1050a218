//! The destinations that hang on each node of the trie, as of an index.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use warren_proto::CatalogIndex;

use super::trie::Node;
use super::{ExchangeSlot, Life, QueueSlot};
use crate::arena::{Arena, Lookup, Slot};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Destination {
    Queue(QueueSlot),
    Exchange(ExchangeSlot),
}

/// All of a binding that matters to routing. Bindings that agree on it share one [`Link`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    pub(super) node: Slot<Node>,
    pub(crate) destination: Destination,
    /// Zero unless the source is a consistent-hash exchange.
    pub(crate) weight: u32,
}

pub(crate) struct Link {
    route: Route,
    life: Life,
    bindings: u32,
    previous: Option<Slot<Link>>,
    next: Option<Slot<Link>>,
}

/// A node's links. Those to exchanges are kept apart, so that finding them does not cost a walk over a wide fan-out.
#[derive(Default)]
pub(crate) struct Lists {
    pub(crate) queues: List,
    pub(crate) exchanges: List,
}

/// The heads of two doubly linked lists. The latest to join is first in each.
#[derive(Default)]
pub(crate) struct List {
    present: Option<Slot<Link>>,
    retired: Option<Slot<Link>>,
}

impl Lists {
    pub(super) fn is_empty(&self) -> bool {
        [&self.queues, &self.exchanges].iter().all(|list| list.present.is_none() && list.retired.is_none())
    }
}

impl Route {
    fn list(self, nodes: &mut Arena<Node>) -> &mut List {
        let lists = &mut nodes[self.node].lists;
        match self.destination {
            Destination::Queue(_) => &mut lists.queues,
            Destination::Exchange(_) => &mut lists.exchanges,
        }
    }
}

#[derive(Default)]
pub(crate) struct Links {
    links: Arena<Link>,
    /// The links that exist now, by route.
    present: Lookup<Link>,
    hasher: RandomState,
}

impl Links {
    /// The routes in `list` at an index. What was retired by then costs nothing to pass over.
    #[inline]
    pub(super) fn as_of(&self, list: &List, at: CatalogIndex) -> impl Iterator<Item = Route> {
        let retired_later = self.walk(list.retired).take_while(move |link| at < link.life.until);
        self.walk(list.present).chain(retired_later).filter(move |link| link.life.from <= at).map(|link| link.route)
    }

    #[inline]
    fn walk(&self, mut next: Option<Slot<Link>>) -> impl Iterator<Item = &Link> {
        std::iter::from_fn(move || {
            let link = &self.links[next?];
            next = link.next;
            Some(link)
        })
    }

    pub(super) fn bind(&mut self, nodes: &mut Arena<Node>, route: Route, at: CatalogIndex) {
        let Self { links, present, hasher } = self;
        let hash = hasher.hash_one(route);
        if let Some(slot) = present.find(hash, |slot| links[slot].route == route) {
            links[slot].bindings += 1;
            return;
        }
        let slot = links.insert(Link { route, life: Life::starting(at), bindings: 1, previous: None, next: None });
        present.insert(hash, slot);
        self.push(&mut route.list(nodes).present, slot);
    }

    /// Takes one binding off a link. If that was its last, the link is retired and returned.
    pub(super) fn unbind(&mut self, nodes: &mut Arena<Node>, route: Route, at: CatalogIndex) -> Option<Slot<Link>> {
        let hash = self.hasher.hash_one(route);
        let slot = self.present.find(hash, |slot| self.links[slot].route == route)?;
        let link = &mut self.links[slot];
        link.bindings -= 1;
        if link.bindings > 0 {
            return None;
        }
        link.life.until = at;
        self.present.remove(hash, slot);
        let list = route.list(nodes);
        self.detach(&mut list.present, slot);
        self.push(&mut list.retired, slot);
        Some(slot)
    }

    /// Drops a retired link, and returns the node that it hung on.
    pub(super) fn forget(&mut self, nodes: &mut Arena<Node>, slot: Slot<Link>) -> Slot<Node> {
        self.detach(&mut self.links[slot].route.list(nodes).retired, slot);
        self.links.remove(slot).route.node
    }

    fn push(&mut self, head: &mut Option<Slot<Link>>, slot: Slot<Link>) {
        let next = head.replace(slot);
        (self.links[slot].previous, self.links[slot].next) = (None, next);
        if let Some(next) = next {
            self.links[next].previous = Some(slot);
        }
    }

    fn detach(&mut self, head: &mut Option<Slot<Link>>, slot: Slot<Link>) {
        let Link { previous, next, .. } = self.links[slot];
        match previous {
            Some(previous) => self.links[previous].next = next,
            None => *head = next,
        }
        if let Some(next) = next {
            self.links[next].previous = previous;
        }
    }

    #[cfg(test)]
    pub(super) fn entries(&self) -> usize {
        self.links.len() + self.present.len()
    }
}
