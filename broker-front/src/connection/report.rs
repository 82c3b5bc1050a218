//! What a batch's answers mean for each of its messages.

use std::ops::Range;

use warren_proto::flow::Verdict;
use warren_proto::record::{Flags, Records};
use warren_proto::{CatalogIndex, Timestamp};

use crate::sieve::Sifted;

/// Consecutive records of a batch that came from one channel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub channel: u16,
    pub count: u32,
}

/// What the front needs back with a batch's verdict.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(super) runs: Vec<Run>,
    pub(super) catalog: CatalogIndex,
    /// Tells it from the connection's other batches.
    pub(super) serial: u64,
    pub(super) sealed_at: Timestamp,
    /// What it counts for in the shard's flight.
    pub(super) weight: usize,
    pub(super) sifted: Option<Box<Sifted>>,
    /// Which messages were deferred when it was last reported on. Empty before that.
    pub(super) owed: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Accepted,
    Refused,
    /// It is accepted after it has been given back.
    Returned,
    Deferred,
    /// It was deferred in an earlier report.
    Late {
        refused: bool,
    },
    /// An earlier report has said all that there is to say so far.
    Unchanged,
}

/// What to tell the channels that a batch came from.
pub(super) struct Report {
    pub runs: Vec<Run>,
    /// `None` if all of it was accepted.
    pub details: Option<Details>,
}

pub(super) struct Details {
    pub serial: u64,
    pub records: Records,
    pub fates: Vec<Fate>,
}

impl Report {
    /// Reports on a batch whose answers have all come. It stays deferred only if some publisher still waits for that.
    #[inline]
    pub fn on(verdict: &mut Verdict<Origin>) -> Self {
        let Verdict { context: origin, refused, unrouted, deferred, .. } = verdict;
        let is_plain = origin.owed.is_empty() && origin.sifted.as_ref().is_none_or(|sifted| !sifted.has_returns);
        if is_plain && refused.is_empty() && unrouted.is_empty() && deferred.is_empty() {
            return Self { runs: std::mem::take(&mut origin.runs), details: None };
        }
        Self { runs: origin.runs.clone(), details: Some(Details::of(verdict)) }
    }
}

impl Details {
    fn of(Verdict { batch, context: origin, refused, unrouted, deferred }: &mut Verdict<Origin>) -> Self {
        let mut fates = vec![Fate::Accepted; batch.records.count() as usize];
        let mut mark = |ranges: &[Range<u32>], fate| {
            for range in ranges {
                let end = fates.len().min(range.end as usize);
                fates.get_mut(range.start as usize..end).unwrap_or_default().fill(fate);
            }
        };
        mark(refused, Fate::Refused);
        deferred.iter().for_each(|(_, positions)| mark(positions, Fate::Deferred));
        mark(unrouted, Fate::Returned);

        if let Some(Sifted { records, kept, .. }) = origin.sifted.as_deref() {
            let stopped =
                records.iter().map(|it| if it.flags.has(Flags::MANDATORY) { Fate::Returned } else { Fate::Accepted });
            let sent = std::mem::replace(&mut fates, stopped.collect());
            kept.iter().zip(sent).for_each(|(&position, fate)| fates[position as usize] = fate);
        }
        if origin.owed.is_empty() {
            origin.owed = fates.iter().map(|&fate| fate == Fate::Deferred).collect();
        } else {
            for (fate, is_owed) in fates.iter_mut().zip(&mut origin.owed) {
                let is_over = *is_owed && *fate != Fate::Deferred;
                *fate = if is_over { Fate::Late { refused: *fate == Fate::Refused } } else { Fate::Unchanged };
                *is_owed &= !is_over;
            }
        }
        if !origin.owed.contains(&true) {
            deferred.clear();
        }
        let records = origin.sifted.as_ref().map_or(&batch.records, |sifted| &sifted.records).clone();
        Self { serial: origin.serial, records, fates }
    }
}
