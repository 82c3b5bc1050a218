//! Follows one message through exchanges, each at most once.

use warren_catalog::{ExchangeKind, HashOn};
use warren_proto::properties::Properties;
use warren_proto::record::{Flags, Record, short_strings};
use warren_proto::reply_to::ReplyTo;

use super::topic::TopicMatcher;
use super::{Hit, Origin, Receiver, Scope, Target, hash, headers};
use crate::arena::{Slot, Visited};
use crate::rewrite::copies::shown_keys;
use crate::routes::{Destination, Exchange, ExchangeSlot, Node, Routes};

/// The last walk's result, and working space.
#[derive(Default)]
pub(super) struct Walk {
    pub(super) hits: Vec<Hit>,
    /// More than the exchange and the routing key decided the hits.
    pub(super) read_properties: bool,
    /// The last exchange that a message started from.
    start: Option<ExchangeSlot>,
    pub(super) origin: Origin,
    pub(super) pending: Vec<ExchangeSlot>,
    visited: Visited,
    /// Where the bindings hang that matched in the last exchange.
    pub(super) nodes: Vec<Slot<Node>>,
    topic: TopicMatcher,
    scratch: Vec<u8>,
}

impl Walk {
    /// Must be called when the scope changes.
    pub(super) fn forget(&mut self) {
        self.start = None;
    }

    pub(super) fn run(&mut self, routes: &Routes, scope: Scope, record: &Record<'_>) {
        self.follow(routes, scope, record, |_| {});
    }

    /// Like [`Self::run`], and tells `visit` of each exchange on the way.
    #[inline(always)]
    pub(super) fn follow(
        &mut self,
        routes: &Routes,
        scope: Scope,
        record: &Record<'_>,
        mut visit: impl FnMut(ExchangeSlot),
    ) {
        self.hits.clear();
        self.read_properties = record.flags.has(Flags::COPIES);
        let (name, _) = record.exchange_and_key();
        if name.is_empty() {
            self.origin = Origin::Default;
            return for_each_key(record, |key| self.hits.extend(by_name(routes, scope, key).map(Hit::One)));
        }
        if self.start.is_none_or(|start| routes.exchanges[start].definition.name != name) {
            self.start = routes.exchanges.find(scope.vhost, name, scope.at);
        }
        self.origin = Origin::Named(self.start);
        self.visited.clear();
        self.pending.extend(self.start);
        while let Some(slot) = self.pending.pop() {
            if !self.visited.insert(slot) {
                continue;
            }
            visit(slot);
            let exchange = &routes.exchanges[slot];
            if !self.pass_through(routes, scope, exchange, record) {
                let alternate = exchange.alternate_as_of(scope.at);
                self.pending.extend(alternate.and_then(|name| routes.exchanges.find(scope.vhost, name, scope.at)));
            }
        }
    }

    /// Notes the queues and exchanges that one exchange sends a message to, and says whether there are any.
    #[inline(always)]
    pub(super) fn pass_through(
        &mut self,
        routes: &Routes,
        scope: Scope,
        exchange: &Exchange,
        record: &Record<'_>,
    ) -> bool {
        let (trie, root, nodes) = (&routes.trie, exchange.root, &mut self.nodes);
        nodes.clear();
        match exchange.definition.kind {
            ExchangeKind::Direct => for_each_key(record, |key| nodes.extend(trie.child(root, trie.label(key)))),
            ExchangeKind::Fanout => nodes.push(root),
            ExchangeKind::Topic => for_each_key(record, |key| self.topic.find(trie, root, key, nodes)),
            ExchangeKind::Headers => {
                self.read_properties = true;
                let table = Properties::parse(record.properties).ok().and_then(|properties| properties.headers);
                headers::find(trie, root, table.unwrap_or_default(), &mut self.scratch, nodes);
            }
            ExchangeKind::ConsistentHash => return self.pick_by_hash(routes, scope, exchange, record),
        }
        if record.flags.has(Flags::COPIES) {
            nodes.sort_unstable_by_key(|node| node.index());
            nodes.dedup();
        }
        let before = self.hits.len() + self.pending.len();
        for &node in nodes.iter() {
            let lists = &trie.nodes[node].lists;
            if routes.as_of(&lists.queues, scope.at).next().is_some() {
                self.hits.push(Hit::Node(node));
            }
            routes.as_of(&lists.exchanges, scope.at).for_each(|route| {
                if let Destination::Exchange(next) = route.destination {
                    self.pending.push(next);
                }
            });
        }
        self.hits.len() + self.pending.len() > before
    }

    fn pick_by_hash(&mut self, routes: &Routes, scope: Scope, exchange: &Exchange, record: &Record<'_>) -> bool {
        let on = &exchange.definition.hash_on;
        self.read_properties |= *on != HashOn::RoutingKey;
        let lists = &routes.trie.nodes[exchange.root].lists;
        let bound = routes.as_of(&lists.queues, scope.at).chain(routes.as_of(&lists.exchanges, scope.at));
        let candidates = bound.map(|route| match route.destination {
            Destination::Queue(queue) => (route.destination, routes.queues[queue].seed, route.weight),
            Destination::Exchange(next) => (route.destination, routes.exchanges[next].seed, route.weight),
        });
        match hash::pick(hash::of_message(on, record, &mut self.scratch), candidates) {
            Some(Destination::Queue(queue)) => self.hits.push(Hit::One(Target::of(routes, queue, scope.at))),
            Some(Destination::Exchange(next)) => self.pending.push(next),
            None => return false,
        }
        true
    }
}

/// Visits the routing key, and those from `CC` and `BCC`.
#[inline]
pub(super) fn for_each_key<'a>(record: &Record<'a>, mut visit: impl FnMut(&'a [u8])) {
    if record.flags.has(Flags::COPIES) {
        let headers = Properties::parse(record.properties).ok().and_then(|properties| properties.headers);
        shown_keys(record, headers.unwrap_or_default()).chain(short_strings(record.hidden_keys)).for_each(visit);
    } else {
        visit(record.exchange_and_key().1);
    }
}

/// Where the default exchange sends a key.
fn by_name(routes: &Routes, scope: Scope, name: &[u8]) -> Option<Target> {
    match ReplyTo::parse(name) {
        Some(ReplyTo { node, shard, token }) => Some(Target { receiver: Receiver::Front(node, shard), queue: token }),
        None => routes.queues.find(scope.vhost, name, scope.at).map(|queue| Target::of(routes, queue, scope.at)),
    }
}
