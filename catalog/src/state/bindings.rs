//! Bindings, indexed by both of their ends.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use warren_proto::QueueId;

use crate::{Binding, BindingId, Change, Destination, ExchangeId, Update};

/// Every binding. [`Definitions`](crate::Definitions) leaves them out, so whoever lists them follows the feed with this too.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    by_source: BTreeSet<ByIdentity>,
    by_destination: BTreeMap<(Destination, BindingId), Arc<Binding>>,
}

/// Orders bindings by all that a client can name, source first.
#[derive(Clone, Debug)]
struct ByIdentity(Arc<Binding>);

impl Ord for ByIdentity {
    fn cmp(&self, other: &Self) -> Ordering {
        let [this, other] = [&self.0, &other.0].map(|it| (it.source, it.destination, &it.key, &it.arguments));
        this.cmp(&other)
    }
}

impl PartialOrd for ByIdentity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByIdentity {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByIdentity {}

/// Several times faster than adding them one by one, and half the size, since the trees' nodes come out full.
impl<'a> FromIterator<&'a Change> for Bindings {
    fn from_iter<I: IntoIterator<Item = &'a Change>>(snapshot: I) -> Self {
        let added = |change: &'a Change| if let Change::BindingAdded(binding) = change { Some(binding) } else { None };
        let with_ends = |binding: &Arc<Binding>| (binding.source, binding.destination, ByIdentity(binding.clone()));
        // With its ends beside it, few comparisons have to fetch a binding from memory.
        let mut sorted: Vec<_> = snapshot.into_iter().filter_map(added).map(with_ends).collect();
        let by_destination = sorted.iter().map(|(_, end, it)| ((*end, it.0.id), it.0.clone())).collect();
        sorted.sort_unstable();
        Self { by_source: sorted.into_iter().map(|(.., it)| it).collect(), by_destination }
    }
}

impl Bindings {
    /// Takes in the next update.
    pub fn apply(&mut self, update: &Update) {
        if update.snapshot.is_some() {
            *self = update.changes.iter().collect();
        } else {
            update.changes.iter().for_each(|change| self.change(change));
        }
    }

    pub(super) fn change(&mut self, change: &Change) {
        match change {
            Change::BindingAdded(binding) => self.insert(binding),
            Change::BindingRemoved(binding) => self.remove(binding),
            _ => {}
        }
    }

    /// All of them, by source, destination and key.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Binding>> {
        self.by_source.iter().map(|it| &it.0)
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.by_source.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.by_source.is_empty()
    }

    fn insert(&mut self, binding: &Arc<Binding>) {
        self.by_source.insert(ByIdentity(binding.clone()));
        self.by_destination.insert((binding.destination, binding.id), binding.clone());
    }

    fn remove(&mut self, binding: &Arc<Binding>) {
        self.by_source.remove(&ByIdentity(binding.clone()));
        self.by_destination.remove(&(binding.destination, binding.id));
    }

    /// The binding that differs from `wanted` in its id at most.
    pub(super) fn like(&self, wanted: &Binding) -> Option<&Arc<Binding>> {
        Some(&self.by_source.get(&ByIdentity(Arc::new(wanted.clone())))?.0)
    }

    /// Those that lead from an exchange, by destination and key.
    pub fn leaving(&self, source: ExchangeId) -> impl Iterator<Item = &Arc<Binding>> {
        let destination = Destination::Queue(QueueId(0));
        let least = Binding { id: BindingId(0), source, destination, key: Bytes::new(), arguments: Bytes::new() };
        self.by_source.range(ByIdentity(Arc::new(least))..).map(|it| &it.0).take_while(move |it| it.source == source)
    }

    /// Those that lead to a queue or an exchange, oldest first.
    pub fn reaching(&self, destination: Destination) -> impl Iterator<Item = &Arc<Binding>> {
        self.by_destination.range((destination, BindingId(0))..=(destination, BindingId(u64::MAX))).map(|(_, it)| it)
    }
}
