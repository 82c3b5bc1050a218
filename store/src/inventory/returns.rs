use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use warren_proto::{IdRange, MessageId};

/// How often messages have come back, for those that have.
#[derive(Debug, Default)]
pub struct Returns {
    /// The start of each range and its count, by its end.
    ranges: BTreeMap<MessageId, (MessageId, u32)>,
}

impl Returns {
    pub fn iter(&self) -> impl Iterator<Item = (IdRange, u32)> {
        self.ranges.iter().map(|(&end, &(start, returns))| (IdRange { start, end }, returns))
    }

    pub fn set(&mut self, ids: IdRange, returns: u32) {
        self.clear(ids);
        if returns > 0 && !ids.is_empty() {
            self.ranges.insert(ids.end, (ids.start, returns));
        }
    }

    #[inline]
    pub fn clear(&mut self, ids: IdRange) {
        while !self.ranges.is_empty()
            && let Some((&end, &(start, returns))) = self.ranges.range((Excluded(ids.start), Unbounded)).next()
            && start < ids.end
        {
            self.ranges.remove(&end);
            if start < ids.start {
                self.ranges.insert(ids.start, (start, returns));
            }
            if ids.end < end {
                self.ranges.insert(end, (ids.end, returns));
            }
        }
    }
}
