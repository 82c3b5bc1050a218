//! Says where a message would go, and by which bindings, by running the matcher on a table of its own.

use std::sync::Arc;

use foldhash::HashMap;
use warren_catalog::{Binding, Change, Exchange, ExchangeId, ExchangeKind, Update};
use warren_proto::properties::{BadCopies, Properties};
use warren_proto::record::{Flags, Record};
use warren_proto::table::write_short;
use warren_proto::{CatalogIndex, QueueId, VhostId};

use super::walk::{Walk, for_each_key};
use super::{Hit, Matcher, Receiver, Scope, Target, headers};
use crate::rewrite::Scratch;
use crate::rewrite::copies::hide_blind_copies;
use crate::routes::{Destination, ExchangeSlot, Routes, Trie};

/// A message that is not sent, to see where it would go.
#[derive(Clone, Debug)]
pub struct Probe(Vec<u8>);

/// The way that a message takes.
#[derive(Clone, Debug)]
pub struct Way {
    /// Each exchange that it reaches, after the one that sends it there. The default exchange is not among them.
    pub visits: Vec<Visit>,
    /// The queues that get a copy.
    pub queues: Vec<QueueId>,
    /// How many of its keys are the addresses of direct replies.
    pub replies: usize,
}

/// What one exchange does with a message.
#[derive(Clone, Debug)]
pub struct Visit {
    /// The exchange.
    pub exchange: Arc<Exchange>,
    /// The bindings that match, each with the position in [`Probe::keys`] of the first key that it matches by.
    /// If there are none, the message goes to the alternate exchange.
    pub matched: Vec<(Arc<Binding>, usize)>,
    /// Its other bindings.
    pub unmatched: Vec<Arc<Binding>>,
}

impl Probe {
    /// A message as a client would publish it. The exchange and the key are cut to 255 bytes.
    pub fn new<'a>(exchange: &[u8], key: &[u8], properties: &Properties<'a>) -> Result<Self, BadCopies<'a>> {
        let flags = Flags::COPIES.only_if(properties.has_copies()?);
        let (address, mut encoded, mut bytes) = (address(exchange, key), Vec::new(), Vec::new());
        properties.write(&mut encoded);
        let record = Record { flags, address: &address, properties: &encoded, ..Record::default() };
        if !hide_blind_copies(&record, &mut Scratch::default(), &mut bytes) {
            record.write(&mut bytes);
        }
        Ok(Self(bytes))
    }

    fn record(&self) -> Record<'_> {
        Record::split_first(&self.0).unwrap_or_default().0
    }

    /// Its routing key, and then those in `CC` and `BCC`.
    pub fn keys(&self) -> Vec<&[u8]> {
        let mut keys = Vec::new();
        for_each_key(&self.record(), |key| keys.push(key));
        keys
    }

    /// Routes it by `definitions`: the exchanges and queues that it might reach, and then those exchanges' bindings.
    pub fn follow(&self, vhost: VhostId, definitions: Vec<Change>) -> Way {
        let (update, mut routes) = (Arc::new(Update::new(CatalogIndex(1), definitions)), Routes::default());
        routes.apply(&update);
        let (scope, record) = (Scope { vhost, at: update.index }, self.record());

        let mut matcher = Matcher::default();
        matcher.begin(scope);
        matcher.route(&routes, &record);
        let is_queue = |target: &&Target| matches!(target.receiver, Receiver::Partition(_));
        let queues: Vec<_> = matcher.targets().iter().filter(is_queue).map(|target| target.queue).collect();

        let mut bindings = HashMap::<ExchangeId, Vec<_>>::default();
        for change in &update.changes {
            if let Change::BindingAdded(binding) = change {
                bindings.entry(binding.source).or_default().push(binding.clone());
            }
        }
        let mut visits = Vec::new();
        Walk::default().follow(&routes, scope, &record, |slot| {
            let own = bindings.remove(&routes.exchanges[slot].definition.id).unwrap_or_default();
            visits.push(self.visit(&routes, scope, slot, own));
        });
        Way { visits, replies: matcher.targets().len() - queues.len(), queues }
    }

    fn visit(&self, routes: &Routes, scope: Scope, slot: ExchangeSlot, bindings: Vec<Arc<Binding>>) -> Visit {
        let (exchange, record, mut walk) = (&routes.exchanges[slot], self.record(), Walk::default());
        walk.pass_through(routes, scope, exchange, &record);
        let mut key_of: HashMap<_, _> = walk.nodes.iter().map(|&node| (node, 0)).collect();
        if matches!(exchange.definition.kind, ExchangeKind::Direct | ExchangeKind::Topic) {
            for (position, key) in self.keys().into_iter().enumerate().rev() {
                let (address, mut alone) = (address(b"", key), Walk::default());
                alone.pass_through(routes, scope, exchange, &Record { address: &address, ..Record::default() });
                alone.nodes.iter().for_each(|&node| _ = key_of.entry(node).and_modify(|key| *key = position));
            }
        }
        let matching_key = |binding: &Binding| {
            let (route, paths) = routes.resolve(binding)?;
            if exchange.definition.kind != ExchangeKind::ConsistentHash {
                let ends = paths.iter().filter_map(|path| routes.trie.find(exchange.root, path));
                return ends.filter_map(|node| key_of.get(&node).copied()).min();
            }
            let is_picked = match route.destination {
                Destination::Queue(queue) => walk.hits.contains(&Hit::One(Target::of(routes, queue, scope.at))),
                Destination::Exchange(next) => walk.pending.contains(&next),
            };
            is_picked.then_some(0)
        };
        let mut visit = Visit { exchange: exchange.definition.clone(), matched: Vec::new(), unmatched: Vec::new() };
        for binding in bindings {
            match matching_key(&binding) {
                Some(key) => visit.matched.push((binding, key)),
                None => visit.unmatched.push(binding),
            }
        }
        visit
    }

    /// For a binding of a headers exchange: each header that it asks for, and whether this message has it so.
    pub fn conditions<'a>(&self, binding: &'a Binding) -> Vec<(&'a [u8], bool)> {
        let table = Properties::parse(self.record().properties).ok().and_then(|properties| properties.headers);
        let (mut trie, mut found) = (Trie::default(), Vec::new());
        let root = trie.add_root();
        let end = |condition: headers::Condition<'a>| (condition.0, trie.grow(root, &headers::steps(condition)));
        let ends: Vec<_> = headers::conditions(&binding.arguments).1.into_iter().map(end).collect();
        headers::find(&trie, root, table.unwrap_or_default(), &mut Vec::new(), &mut found);
        found.sort_unstable_by_key(|node| node.index());
        let is_found = |index| found.binary_search_by_key(&index, |node| node.index()).is_ok();
        ends.into_iter().map(|(name, end)| (name, is_found(end.index()))).collect()
    }
}

fn address(exchange: &[u8], key: &[u8]) -> Vec<u8> {
    let mut address = Vec::new();
    write_short(exchange, &mut address);
    write_short(key, &mut address);
    address
}
