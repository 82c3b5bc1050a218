//! What each stage counts of its own work. Counting is done for each batch, never for each message.

use std::fmt;
use std::future::poll_fn;
use std::ops::AddAssign;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// While turns are this long on average, reading the clock costs nothing beside them, so each is timed.
const LONG_TURN: Duration = Duration::from_micros(25);

/// Of shorter turns, one in this many is timed and stands for them all. It is prime, so as to follow no rhythm.
pub const SAMPLE_PERIOD: u64 = 13;

/// A step on the way of a connection or a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Takes new sockets.
    Accept,
    /// Checks credentials.
    Login,
    /// Reads sockets, and turns publishes into batches.
    Decode,
    /// Matches batches against bindings.
    Route,
    /// Carries parcels to and from other nodes.
    Link,
    /// Enqueues, deals and settles.
    Queue,
    /// Writes and syncs logs.
    Disk,
    /// Writes deliveries and confirms to sockets.
    Deliver,
}

impl Stage {
    /// In the order in which a message meets them.
    pub const ALL: [Self; 8] =
        [Self::Accept, Self::Login, Self::Decode, Self::Route, Self::Link, Self::Queue, Self::Disk, Self::Deliver];

    /// Its name, in lower case.
    pub fn name(self) -> &'static str {
        ["accept", "login", "decode", "route", "link", "queue", "disk", "deliver"][self as usize]
    }

    /// Whether its depth is in bytes. Otherwise it is in connections.
    pub fn is_depth_in_bytes(self) -> bool {
        !matches!(self, Self::Accept | Self::Login)
    }

    /// Whether only a shard's own thread does its work.
    pub fn is_confined(self) -> bool {
        !matches!(self, Self::Accept | Self::Login | Self::Disk)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

macro_rules! counts {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// A reading of a [`Meter`]. All but `depth` and `bound` count from the node's start.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct StageCounts {
            $($(#[$doc])* pub $field: u64,)*
        }

        impl AddAssign for StageCounts {
            fn add_assign(&mut self, other: Self) {
                $(self.$field = self.$field.saturating_add(other.$field);)*
            }
        }

        #[derive(Debug, Default)]
        struct Cells {
            $($field: AtomicU64,)*
        }

        impl Meter {
            /// Its counts now.
            pub fn read(&self) -> StageCounts {
                StageCounts { $($field: self.cells.$field.load(Relaxed),)* }
            }
        }
    };
}

counts! {
    /// What waits for the stage now.
    depth,
    /// How much may wait.
    bound,
    /// The batches that it has handled.
    batches,
    /// The messages or connections in them.
    items,
    /// The time that it has worked.
    busy_ns,
    /// The waits that were measured.
    waits,
    /// Their sum.
    waited_ns,
    /// How often it had work and could not go on.
    stalls,
    /// How long that lasted, where it is measured.
    stalled_ns,
    /// What it has turned away.
    refusals,
}

/// The counters of one stage. Any thread may read them.
#[derive(Debug, Default)]
#[repr(align(128))] // Meters of different threads must not share a cache line.
pub struct Meter {
    cells: Cells,
    /// One thread writes it, which then needs no atomic addition.
    is_confined: bool,
    /// Changes with each turn. If threads share the meter, it may miss some.
    turns: AtomicU64,
    /// The turns that go untimed before the next sample, and the turns that it will stand for besides its own.
    to_skip: AtomicU64,
    skipped: AtomicU64,
    /// A moving average of the timed turns.
    usual_ns: AtomicU64,
}

/// Work that has begun. See [`Meter::begin`].
#[derive(Clone, Copy, Debug)]
#[must_use = "it counts when it is given to `Meter::end`"]
pub struct Turn(Option<Instant>);

impl Meter {
    /// A meter that only one thread writes. The default one may be written by any.
    pub fn confined() -> Self {
        Self { is_confined: true, ..Self::default() }
    }

    #[inline]
    fn add(&self, cell: &AtomicU64, amount: u64) {
        if self.is_confined {
            cell.store(cell.load(Relaxed).wrapping_add(amount), Relaxed);
        } else {
            cell.fetch_add(amount, Relaxed);
        }
    }

    /// Starts a turn of work. A confined meter reads the clock for only a sample of short turns.
    #[inline]
    pub fn begin(&self) -> Turn {
        self.turns.store(self.turns().wrapping_add(1), Relaxed);
        let to_skip = self.to_skip.load(Relaxed).checked_sub(1);
        to_skip.inspect(|&left| self.to_skip.store(left, Relaxed));
        Turn(to_skip.is_none().then(Instant::now))
    }

    #[inline]
    pub(crate) fn turns(&self) -> u64 {
        self.turns.load(Relaxed)
    }

    /// Ends a turn of work.
    #[inline]
    pub fn end(&self, Turn(began): Turn) {
        if let Some(began) = began {
            self.worked(began.elapsed());
        }
    }

    fn worked(&self, time: Duration) {
        // A very long turn among short ones is likely a pre-emption, and says little of the others.
        let (time_ns, typical_ns) = (time.as_nanos() as u64, time.min(16 * LONG_TURN).as_nanos() as u64);
        self.add(&self.cells.busy_ns, time_ns + typical_ns * self.skipped.load(Relaxed));
        let usual_ns = (3 * self.usual_ns.load(Relaxed) + typical_ns) / 4;
        let skip = if self.is_confined && usual_ns < LONG_TURN.as_nanos() as u64 { SAMPLE_PERIOD - 1 } else { 0 };
        self.usual_ns.store(usual_ns, Relaxed);
        self.to_skip.store(skip, Relaxed);
        self.skipped.store(skip, Relaxed);
    }

    /// Runs `work` as one turn.
    #[inline]
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let turn = self.begin();
        let result = work();
        self.end(turn);
        result
    }

    /// Runs a future, each poll of which is a turn.
    pub async fn time_polls<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| self.time(|| work.as_mut().poll(context))).await
    }

    /// Counts a batch of this many messages or connections.
    #[inline]
    pub fn batch(&self, items: u64) {
        self.add(&self.cells.batches, 1);
        self.add(&self.cells.items, items);
    }

    /// Notes how long something waited for the stage.
    pub fn waited(&self, time: Duration) {
        self.add(&self.cells.waits, 1);
        self.add(&self.cells.waited_ns, time.as_nanos() as u64);
    }

    /// Counts a time that it had work and could not go on.
    pub fn stall(&self) {
        self.add(&self.cells.stalls, 1);
    }

    /// Adds to how long stalls have lasted.
    pub fn stalled(&self, time: Duration) {
        self.add(&self.cells.stalled_ns, time.as_nanos() as u64);
    }

    /// Counts what it has turned away.
    pub fn refuse(&self, count: u64) {
        self.add(&self.cells.refusals, count);
    }

    /// Changes how much waits for the stage. What is added must be taken off the same meter.
    #[inline]
    pub fn add_depth(&self, change: i64) {
        self.add(&self.cells.depth, change.cast_unsigned());
    }

    /// Sets how much may wait.
    pub fn set_bound(&self, bound: u64) {
        self.cells.bound.store(bound, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of these turns are timed, and the time that they are taken to add up to.
    fn sample(meter: Meter, turns: impl Iterator<Item = Duration>) -> (usize, Duration) {
        let timed = turns.filter(|&time| meter.begin().0.inspect(|_| meter.worked(time)).is_some()).count();
        (timed, Duration::from_nanos(meter.read().busy_ns))
    }

    #[test]
    fn a_sample_of_short_turns_stands_for_them_all() {
        let turns = [1, 3].map(Duration::from_micros).into_iter().cycle().take(2601);
        assert_eq!(sample(Meter::confined(), turns), (201, Duration::from_micros(5201)));
    }

    #[test]
    fn short_turns_between_long_ones_do_not_hide_them() {
        let turns = [300, 1].map(Duration::from_micros).into_iter().cycle().take(200);
        assert_eq!(sample(Meter::confined(), turns), (200, Duration::from_micros(30_100)));
    }

    #[test]
    fn every_long_turn_is_timed_and_so_is_every_turn_of_a_shared_meter() {
        let turns = |micros| std::iter::repeat_n(Duration::from_micros(micros), 100);
        assert_eq!(sample(Meter::confined(), turns(500)), (100, Duration::from_millis(50)));
        assert_eq!(sample(Meter::default(), turns(1)), (100, Duration::from_micros(100)));
    }
}
