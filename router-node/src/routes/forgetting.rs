//! Dropping what the horizon has passed, a little at a time, so that no message waits behind a large deletion.

use std::sync::Arc;

use warren_catalog::{Change, Update};

use super::links::Link;
use super::{ExchangeSlot, QueueSlot, Routes};
use crate::arena::Slot;

/// How many things are forgotten at a go, which takes about a tenth of a millisecond.
pub(crate) const FORGOTTEN_AT_A_GO: usize = 256;

/// Something that was removed, and is kept for batches stamped before that.
pub(super) enum Retired {
    Exchange(ExchangeSlot),
    Queue(QueueSlot),
    /// The oldest partition that this queue has left.
    Place(QueueSlot),
    /// The oldest former alternate of this exchange.
    Alternate(ExchangeSlot),
    Link(Slot<Link>),
    /// Those that an update removes, together with one of their ends, after its first `done` changes.
    Bindings {
        update: Arc<Update>,
        done: usize,
    },
}

impl Routes {
    /// Forgets some of what no batch can be routed by any more, and says whether there may be more.
    #[inline]
    pub(crate) fn forget_some(&mut self) -> bool {
        (0..FORGOTTEN_AT_A_GO).all(|_| {
            let passed = self.retired.pop_front_if(|(removed, _)| *removed <= self.horizon);
            passed.map(|(_, retired)| self.forget(retired)).is_some()
        })
    }

    fn forget(&mut self, retired: Retired) {
        match retired {
            Retired::Exchange(slot) => self.trie.remove_root(self.exchanges.forget(slot).root),
            Retired::Queue(slot) => _ = self.queues.forget(slot),
            Retired::Place(slot) => _ = self.queues.get_mut(slot).left.remove(0),
            Retired::Alternate(slot) => _ = self.exchanges.get_mut(slot).former_alternates.remove(0),
            Retired::Link(slot) => self.forget_link(slot),
            Retired::Bindings { update, done } if done == update.changes.len() => self.hanging -= 1,
            Retired::Bindings { update, done } => {
                if let Change::BindingRemoved(binding) = &update.changes[done] {
                    self.unbind(binding, update.index, Self::forget_link);
                }
                self.retired.push_front((update.index, Retired::Bindings { update, done: done + 1 }));
            }
        }
    }

    fn forget_link(&mut self, link: Slot<Link>) {
        let node = self.links.forget(&mut self.trie.nodes, link);
        self.trie.trim(node);
    }
}
