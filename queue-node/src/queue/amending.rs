//! Following a change of policy.

use warren_proto::Timestamp;

use super::Queue;
use super::limits::Scale;
use crate::rules::Rules;

impl Queue {
    /// Takes new rules. Its next run drops what is over a lower limit.
    pub fn amend(&mut self, rules: Rules, now: Timestamp) {
        if rules == self.rules {
            return;
        }
        let former = std::mem::replace(&mut self.rules, rules);
        if self.rules.max_bytes.is_none() {
            self.scale = None;
        } else if self.scale.is_none() {
            let held = self.consumers.iter().flat_map(|consumer| consumer.held.ranges());
            self.scale = Some(Box::new(Scale::for_backlog(self.ready.ranges().collect(), held.collect())));
        }
        self.reroute_dead_letters(former.dead_letters);
        if self.rules.expires_ms != former.expires_ms {
            self.last_used = now;
            self.consumed |= self.consumers.count() > 0;
        }
        self.timed |= self.rules.message_ttl_ms.is_some();
        self.head_expiry = None;
        self.full = self.is_over(self.load()) && self.full;
    }
}
