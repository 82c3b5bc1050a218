//! Holds a round back for a moment while small persistent batches keep coming, so that they share one sync.
//!
//! Publishers that each await their confirm answer a round's confirms one after another. Those that just miss the next
//! round would wait for two syncs, and cost the shard a second one.

use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::Instant;
use warren_proto::parcel::{Parcel, Routed};
use warren_proto::record::{Flags, Records};
use warren_transport::{Event, Inbox};

/// A round is held for no longer than this, and one more turn of the shard's other tasks.
const PATIENCE: Duration = Duration::from_micros(100);

/// A larger batch pays for a sync of its own.
const SMALL_BYTES: usize = 4096;

/// After so many rounds that had only one small batch each, nobody is taken to be close behind.
const LONE_ROUNDS: u8 = 4;

#[derive(Debug, Default)]
pub(super) struct Boarding {
    /// How many more rounds are held.
    rounds: u8,
    /// What the present round has taken.
    small_batches: usize,
    has_other_batch: bool,
}

fn is_small(routed: &Routed) -> bool {
    let is_persistent = |records: &Records| records.first().is_some_and(|it| it.flags.has(Flags::PERSISTENT));
    matches!(&routed.spans[..], [only] if only.records.size() <= SMALL_BYTES && is_persistent(&only.records))
}

impl Boarding {
    /// Whether a round that begins with this event is to be held.
    pub fn holds(&self, first: &Event) -> bool {
        self.rounds > 0 && matches!(first, Event::Parcel { parcel: Parcel::Routed(routed), .. } if is_small(routed))
    }

    pub fn note(&mut self, routed: &Routed) {
        if is_small(routed) { self.small_batches += 1 } else { self.has_other_batch = true }
    }

    pub fn end_round(&mut self) {
        self.rounds = match (std::mem::take(&mut self.small_batches), std::mem::take(&mut self.has_other_batch)) {
            (_, true) => 0,
            (0, false) => self.rounds,
            (1, false) => self.rounds.saturating_sub(1),
            (_, false) => LONE_ROUNDS,
        };
    }
}

/// Lets the shard look at its sockets until no more comes of it.
pub(super) async fn wait(inbox: &Inbox) {
    let (until, mut waiting) = (Instant::now() + PATIENCE, inbox.waiting_data());
    // What is read in one turn is routed in the next.
    yield_now().await;
    while Instant::now() < until && waiting < super::EVENTS_PER_ROUND {
        yield_now().await;
        if std::mem::replace(&mut waiting, inbox.waiting_data()) == waiting {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_are_held_after_one_with_several_small_batches_until_those_come_alone_or_beside_others() {
        let mut boarding = Boarding::default();
        let is_held_after = |(small_batches, has_other_batch)| {
            boarding = Boarding { small_batches, has_other_batch, ..boarding };
            boarding.end_round();
            u8::from(boarding.rounds > 0)
        };
        let (lone, several, mixed, none) = ((1, false), (2, false), (9, true), (0, false));
        let rounds = [lone, several, lone, lone, lone, none, lone, several, mixed];
        assert_eq!(rounds.map(is_held_after), [0, 1, 1, 1, 1, 1, 0, 1, 0]);
    }
}
