//! Telling a subscriber when a message would pass straight through its queue, so that publishers may skip the queue.

use warren_proto::parcel::Notice;
use warren_store::Store;

use super::consumers::Line;
use super::{Life, Mode, Queue};
use crate::context::Context;
use crate::rules::Overflow;

impl Queue {
    /// Sends [`Notice::Clear`] if that has changed. To be called after each run.
    #[inline]
    pub(super) fn review_clearance<S: Store>(&mut self, cx: &mut Context<S>) {
        let passes_all = self.consumers.count() == 1
            && self.ready.is_empty()
            && (self.life, self.mode, self.rules.overflow) == (Life::Open, Mode::Serving, Overflow::DropHead);
        let sole = passes_all.then(|| self.consumers.first(Line::Able)).flatten();
        let cleared = sole.filter(|&slot| self.consumers.get(slot).has_short_cut);
        if cleared != self.consumers.cleared {
            let before = std::mem::replace(&mut self.consumers.cleared, cleared);
            for (slot, is_clear) in [(before, false), (cleared, true)] {
                slot.inspect(|&slot| cx.out.notify(self.consumers.get(slot).key, Notice::Clear(is_clear)));
            }
        }
    }
}
