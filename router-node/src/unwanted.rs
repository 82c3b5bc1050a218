//! Gathers the exchanges and keys of a batch that lead nowhere, so that its front need not send them again.

use std::collections::BTreeSet;

use bytes::Bytes;
use warren_proto::record::Record;

use crate::matching::Scope;
use crate::routes::Routes;

/// How many of one batch are reported. The rest are when they come again.
const MAX_ADDRESSES: usize = 1024;

#[derive(Default)]
pub(crate) struct Lesson {
    /// Whether anyone is listening.
    pub(crate) is_wanted: bool,
    addresses: BTreeSet<Vec<u8>>,
}

impl Lesson {
    /// Notes a record that reached no queue. `by_address` says that its exchange and key alone decided so.
    #[inline(never)]
    pub(crate) fn note(&mut self, routes: &Routes, scope: Scope, record: &Record<'_>, by_address: bool) {
        if self.addresses.len() == MAX_ADDRESSES {
            return;
        }
        let (name, _) = record.exchange_and_key();
        let exchange = routes.exchanges.find(scope.vhost, name, scope.at).map(|slot| &routes.exchanges[slot]);
        let is_barren = exchange.is_some_and(|exchange| {
            !name.is_empty()
                && exchange.alternate_as_of(scope.at).is_none()
                && routes.trie.nodes[exchange.root].is_unused()
        });
        let address = if is_barren { &record.address[..=name.len()] } else { record.address };
        if (is_barren || by_address) && !self.addresses.contains(address) {
            self.addresses.insert(address.to_vec());
        }
    }

    pub(crate) fn take(&mut self) -> Option<Vec<Bytes>> {
        (!self.addresses.is_empty()).then(|| std::mem::take(&mut self.addresses).into_iter().map(Bytes::from).collect())
    }
}
