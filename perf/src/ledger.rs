//! Which messages have arrived. Its memory grows with the gaps between them, not with their number.

use foldhash::HashMap;
use warren_proto::{IdRange, IdSet, MessageId};

use crate::stamp::{Lane, Stamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    InOrder,
    /// New, but its consumer has already had a later one.
    Overtaken,
    Repeated,
}

/// What all consumers together have had of one lane in one queue.
#[derive(Default)]
struct Account {
    /// One past the highest sequence.
    end: u64,
    /// What has not arrived below `end`.
    missing: IdSet,
    /// The lowest sequence that arrived without `redelivered`. Anything below may have gone to an earlier run.
    first_fresh: Option<u64>,
}

fn range(start: u64, end: u64) -> IdRange {
    IdRange { start: MessageId(start), end: MessageId(end) }
}

#[derive(Default)]
pub struct Ledger {
    accounts: Vec<Account>,
    index: HashMap<(u32, Lane), usize>,
}

/// One consumer's place in each lane. Order holds for each consumer, but not between them.
#[derive(Default)]
pub struct Bookmarks(HashMap<(u32, Lane), Bookmark>);

struct Bookmark {
    account: usize,
    end: u64,
}

impl Ledger {
    pub fn record(&mut self, bookmarks: &mut Bookmarks, queue: u32, stamp: Stamp, redelivered: bool) -> Arrival {
        let Stamp { lane, sequence, .. } = stamp;
        let bookmark = bookmarks.0.entry((queue, lane)).or_insert_with(|| {
            let account = *self.index.entry((queue, lane)).or_insert_with(|| {
                self.accounts.push(Account::default());
                self.accounts.len() - 1
            });
            Bookmark { account, end: 0 }
        });
        let account = &mut self.accounts[bookmark.account];
        if sequence > account.end {
            account.missing.insert(range(account.end, sequence));
        } else if sequence < account.end && account.missing.remove(range(sequence, sequence + 1)) == 0 {
            return Arrival::Repeated;
        }
        account.end = account.end.max(sequence + 1);
        if redelivered {
            return Arrival::InOrder;
        }
        account.first_fresh = Some(account.first_fresh.map_or(sequence, |first| first.min(sequence)));
        if sequence < bookmark.end {
            return Arrival::Overtaken;
        }
        bookmark.end = sequence + 1;
        Arrival::InOrder
    }

    /// How many messages are missing from between those that arrived: all that can be said of another run's backlog.
    pub fn gaps(&self) -> u64 {
        let gaps = |account: &Account| Some(account.missing.count_within(range(account.first_fresh?, account.end)));
        self.accounts.iter().filter_map(gaps).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::Arrival::*;
    use super::*;
    use crate::stamp::Ticks;

    /// Each step is a consumer, a queue, a sequence and `redelivered`.
    fn check(steps: &[(usize, u32, u64, bool)], expected: &[Arrival], gaps: u64) {
        let (mut ledger, mut consumers) = (Ledger::default(), <[Bookmarks; 2]>::default());
        let arrivals = steps.iter().map(|&(consumer, queue, sequence, redelivered)| {
            let stamp = Stamp { lane: Lane::new(1, 0, 0), sequence, due: Ticks::new(Default::default()) };
            ledger.record(&mut consumers[consumer], queue, stamp, redelivered)
        });
        assert_eq!((&Vec::from_iter(arrivals)[..], ledger.gaps()), (expected, gaps));
    }

    #[test]
    fn a_skipped_message_is_a_gap() {
        check(&[(0, 0, 0, false), (0, 0, 3, false)], &[InOrder; 2], 2);
    }

    #[test]
    fn a_repeat_is_seen_on_any_consumer_but_not_in_another_queue() {
        check(&[(0, 0, 0, false), (1, 0, 0, false), (1, 1, 0, false)], &[InOrder, Repeated, InOrder], 0);
    }

    #[test]
    fn order_is_judged_for_each_consumer() {
        check(&[(0, 0, 2, false), (1, 0, 0, false), (0, 0, 1, false)], &[InOrder, InOrder, Overtaken], 0);
    }

    #[test]
    fn what_an_earlier_run_took_or_left_unacknowledged_is_no_gap() {
        check(&[(0, 0, 10, true), (0, 0, 50, false), (0, 0, 20, true), (0, 0, 51, false)], &[InOrder; 4], 0);
    }
}
