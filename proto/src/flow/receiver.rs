use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::parcel::Stamp;
use crate::{BatchSeq, Epoch};

/// A receiver forgets a flow that has been silent this long, in case the news of its end was lost.
/// A source that keeps a batch for long must send it again, or say that it [waits](crate::parcel::Parcel::FlowWaits).
pub const FLOW_IDLE_LIMIT: Duration = Duration::from_secs(60 * 60);

/// Notices a gap in what one receiver gets of a flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chain {
    epoch: Epoch,
    last: Option<BatchSeq>,
}

/// What to do with a batch that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Nothing is missing before it: take it.
    InOrder,
    /// A later epoch has begun: drop it.
    Stale,
    /// Its predecessor never came: drop it, and fail the epoch.
    Gap,
}

impl Chain {
    /// Checks a batch against the one before it.
    pub fn admit(&mut self, stamp: &Stamp) -> Admission {
        if stamp.epoch < self.epoch {
            return Admission::Stale;
        }
        if stamp.epoch > self.epoch {
            *self = Self { epoch: stamp.epoch, last: None };
        }
        if stamp.after != self.last {
            return Admission::Gap;
        }
        self.last = Some(stamp.batch);
        Admission::InOrder
    }
}

/// How far a flow has come in one partition, and what was refused on the way. It is logged with the messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    /// The last batch that was taken.
    pub last: BatchSeq,
    /// The refused positions of batches that may still be sent again, oldest first.
    pub refused: VecDeque<(BatchSeq, Vec<Range<u32>>)>,
}

impl Mark {
    /// If this batch was taken before, the positions that were refused then.
    pub fn duplicate(&self, batch: BatchSeq) -> Option<&[Range<u32>]> {
        let refused = || self.refused.iter().find(|(seq, _)| *seq == batch).map_or(&[][..], |(_, ranges)| ranges);
        (batch <= self.last).then(refused)
    }

    /// Notes that a batch was taken, all but `refused`.
    pub fn advance(&mut self, stamp: &Stamp, refused: &[Range<u32>]) {
        self.last = stamp.batch;
        while self.refused.pop_front_if(|(batch, _)| *batch < stamp.settled_below).is_some() {}
        if !refused.is_empty() {
            self.refused.push_back((stamp.batch, refused.to_vec()));
        }
    }
}
