//! The router's table and matcher by themselves, for a publisher that asks where its message goes.

use std::sync::Arc;

use warren_catalog::Update;
use warren_proto::record::{Flags, Record};
use warren_proto::{QueueId, VhostId};

use crate::matching::{Matcher, Origin, Receiver, Scope};
use crate::routes::Routes;

/// Routes single messages by the latest definitions, and sends nothing.
#[derive(Default)]
pub struct Lookup {
    routes: Routes,
    matcher: Matcher,
}

impl Lookup {
    /// Takes in the catalog's next update.
    pub fn apply(&mut self, update: &Arc<Update>) {
        if update.snapshot.is_some() {
            // It remembers slots of the table that is being replaced.
            self.matcher = Matcher::default();
        }
        self.routes.apply(update);
        self.routes.forget_some();
    }

    /// Adds the queues that get `record` to `queues`, and says whether a router would do nothing else with it. It would
    /// if the message has `CC` or `BCC` keys or is a direct reply. Nor may it go to a missing or internal exchange.
    #[inline]
    pub fn find(&mut self, vhost: VhostId, record: &Record<'_>, queues: &mut Vec<QueueId>) -> bool {
        self.routes.forget_some();
        self.matcher.begin(Scope { vhost, at: self.routes.latest() });
        self.matcher.route(&self.routes, record);
        let is_open = match self.matcher.origin() {
            Origin::Default => true,
            Origin::Named(slot) => slot.is_some_and(|slot| !self.routes.exchanges[slot].definition.internal),
        };
        let targets = self.matcher.targets();
        queues.extend(targets.iter().map(|target| target.queue));
        is_open
            && !record.flags.has(Flags::COPIES)
            && targets.iter().all(|target| matches!(target.receiver, Receiver::Partition(_)))
    }
}
