//! Bindings, indexed by both of their ends.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use warren_proto::QueueId;

use crate::{Binding, BindingId, Destination, ExchangeId};

#[derive(Clone, Debug, Default)]
pub(super) struct Bindings {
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

impl Bindings {
    pub(super) fn insert(&mut self, binding: &Arc<Binding>) {
        self.by_source.insert(ByIdentity(binding.clone()));
        self.by_destination.insert((binding.destination, binding.id), binding.clone());
    }

    pub(super) fn remove(&mut self, binding: &Arc<Binding>) {
        self.by_source.remove(&ByIdentity(binding.clone()));
        self.by_destination.remove(&(binding.destination, binding.id));
    }

    /// The binding that differs from `wanted` in its id at most.
    pub(super) fn like(&self, wanted: &Binding) -> Option<&Arc<Binding>> {
        Some(&self.by_source.get(&ByIdentity(Arc::new(wanted.clone())))?.0)
    }

    pub(super) fn leaving(&self, source: ExchangeId) -> impl Iterator<Item = &Arc<Binding>> {
        let destination = Destination::Queue(QueueId(0));
        let least = Binding { id: BindingId(0), source, destination, key: Bytes::new(), arguments: Bytes::new() };
        self.by_source.range(ByIdentity(Arc::new(least))..).map(|it| &it.0).take_while(move |it| it.source == source)
    }

    pub(super) fn reaching(&self, destination: Destination) -> impl Iterator<Item = &Arc<Binding>> {
        self.by_destination.range((destination, BindingId(0))..=(destination, BindingId(u64::MAX))).map(|(_, it)| it)
    }
}
