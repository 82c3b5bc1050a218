//! Stops messages that routers have found to lead nowhere, so that they cost no bandwidth.

use foldhash::{HashMap, HashSet};
use warren_catalog::{Change, Update};
use warren_proto::parcel::{Batch, Unwanted};
use warren_proto::record::{Flags, Record, Records};
use warren_proto::table::write_short;
use warren_proto::{CatalogIndex, VhostId};
use warren_runtime::Budget;

use crate::limits::MAX_UNWANTED_BYTES;

/// What remembering a key takes beyond its own bytes.
const KEY_OVERHEAD_BYTES: usize = 48;

/// After this many messages in a row were wanted, all is forgotten, so that they are no longer looked at.
const MAX_MISSES: u32 = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct Sieve {
    vhosts: HashMap<VhostId, Known>,
    bytes: usize,
    /// When an exchange or a binding last came or went. Even one that went can open the way to an alternate exchange.
    routes_changed: CatalogIndex,
    /// When a queue last did, which matters to the default exchange.
    queues_changed: CatalogIndex,
    /// What is known holds for batches stamped with this or later.
    valid_from: CatalogIndex,
    misses: u32,
}

#[derive(Debug, Default)]
struct Known {
    /// Those with no binding, by name. There are no more of them than the catalog has.
    exchanges: HashSet<Box<[u8]>>,
    addresses: HashSet<Box<[u8]>>,
}

/// A batch as it was before some of it was stopped.
#[derive(Debug)]
pub(crate) struct Sifted {
    pub records: Records,
    /// The positions of those that were sent.
    pub kept: Vec<u32>,
    /// Some of the others are mandatory.
    pub has_returns: bool,
    /// How many of the others are not.
    pub dropped: u64,
}

impl Sieve {
    pub fn handle_update(&mut self, update: &Update) {
        use Change::{BindingAdded, BindingRemoved, ExchangeAdded, ExchangeRemoved, QueueAdded, QueueRemoved};
        let reroutes = |change: &Change| {
            matches!(change, BindingAdded(_) | BindingRemoved(_) | ExchangeAdded(_) | ExchangeRemoved(_))
                || matches!(change, Change::ExchangeChanged { before, after } if before.alternate != after.alternate)
        };
        if update.snapshot.is_some() || update.changes.iter().any(reroutes) {
            *self = Self { routes_changed: update.index, valid_from: update.index, ..Self::default() };
            return;
        }
        for change in &update.changes {
            let (QueueAdded(queue) | QueueRemoved(queue)) = change else { continue };
            self.queues_changed = update.index;
            if let Some(known) = self.vhosts.get_mut(&queue.vhost) {
                let mut address = vec![0];
                write_short(&queue.name, &mut address);
                known.addresses.remove(&address[..]);
            }
        }
    }

    pub fn learn(&mut self, Unwanted { vhost, catalog, addresses }: Unwanted) {
        for address in addresses.iter().filter(|_| catalog >= self.routes_changed) {
            let Some((&length, rest)) = address.split_first() else { continue };
            if length == 0 && catalog < self.queues_changed {
                continue;
            } else if length == 0 {
                self.valid_from = self.valid_from.max(self.queues_changed);
            }
            if self.bytes >= MAX_UNWANTED_BYTES {
                self.vhosts.values_mut().for_each(|known| known.addresses = HashSet::default());
                self.bytes = 0;
            }
            let known = self.vhosts.entry(vhost).or_default();
            if rest.len() == usize::from(length) {
                known.exchanges.insert(rest.into());
            } else if known.addresses.insert(address[..].into()) {
                self.bytes += address.len() + KEY_OVERHEAD_BYTES;
            }
        }
    }

    /// Takes the unwanted records out of a batch that is stamped `at`, if it has any.
    #[inline]
    pub fn sift(&mut self, batch: &mut Batch, at: CatalogIndex, budget: &Budget) -> Option<Box<Sifted>> {
        if self.vhosts.is_empty() || at < self.valid_from { None } else { self.sift_known(batch, budget) }
    }

    fn sift_known(&mut self, batch: &mut Batch, budget: &Budget) -> Option<Box<Sifted>> {
        let known = self.vhosts.get(&batch.vhost)?;
        let is_unwanted = |record: &Record<'_>| {
            !record.flags.has(Flags::COPIES)
                && (known.exchanges.contains(record.exchange_and_key().0) || known.addresses.contains(record.address))
        };
        if !batch.records.iter().any(|record| is_unwanted(&record)) {
            self.misses += batch.records.count();
            if self.misses > MAX_MISSES {
                (self.vhosts, self.bytes, self.misses) = Default::default();
            }
            return None;
        }
        self.misses = 0;
        let (mut wanted, mut kept, mut has_returns, mut dropped) = (Vec::new(), Vec::new(), false, 0);
        for (position, record) in (0..).zip(batch.records.iter()) {
            if is_unwanted(&record) {
                has_returns |= record.flags.has(Flags::MANDATORY);
                dropped += u64::from(!record.flags.has(Flags::MANDATORY));
            } else {
                record.write(&mut wanted);
                kept.push(position);
            }
        }
        let records = std::mem::replace(&mut batch.records, Records::new(budget.share(wanted), kept.len() as u32));
        Some(Box::new(Sifted { records, kept, has_returns, dropped }))
    }
}
