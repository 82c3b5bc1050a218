//! A channel's part in its connection's move to another shard.

use warren_proto::ConsumerId;

use super::confirm::Mode;
use super::{Channel, Scope};

impl Channel {
    pub fn consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.consumers.iter().copied()
    }

    /// A direct reply-to address names its shard, and a channel-wide prefetch has grants on their way at any time.
    pub fn can_move(&self) -> bool {
        self.reply_consumer.is_none() && self.prefetch.is_at_rest()
    }

    pub fn rename_consumers(&mut self, rename: impl Fn(ConsumerId) -> ConsumerId) {
        self.consumers = self.consumers().map(&rename).collect();
        let uncommitted =
            if let Mode::Transaction(open) = &mut self.mode { &mut open.settlements[..] } else { &mut [] };
        let runs = self.unacked.runs_mut().chain(uncommitted.iter_mut().map(|(run, _)| run));
        self.tags.values_mut().chain(runs.map(|run| &mut run.consumer)).for_each(|id| *id = rename(*id));
    }
}

impl Scope<'_> {
    /// Ends the holder of its gets, which a queue knows of only while it holds something.
    pub fn retire_getter(&mut self) {
        if let Some(getter) = self.channel.getter.take() {
            self.retire(getter);
        }
    }
}
