//! Shares a shard among its sockets, so that a quiet client waits for one short lap however many others flood.
//!
//! A lap is the bulk work that the shard takes on before it lets that run through every stage and looks at all of its
//! sockets again. Sockets that have moved little of late go at once. The others go at once while the lap has room, and
//! otherwise wait in a line, where a short turn comes before a long one.

use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::limits::READ_BYTES;

/// What a turn costs besides its bytes: a system call, and a batch's way through the stages.
const TURN_BYTES: usize = 2 * 1024;

/// A socket whose turns have cost no more than this never waits.
const LIGHT_BYTES: usize = 8 * 1024;

/// What such a socket may move in a turn that others wait for.
const LIGHT_TURN_BYTES: usize = 16 * 1024;

/// While floods make way, a socket whose turns have cost no more than this is still read.
const MODERATE_BYTES: usize = LIGHT_TURN_BYTES + TURN_BYTES;

/// The least that a lap reads, however long that takes.
const MIN_LAP_BYTES: usize = 32 * 1024;

/// A read has waited long if this many others have joined a line meanwhile.
const LONG_WAIT_TICKETS: u64 = 32;

/// The most that a turn writes.
const WRITE_BYTES: usize = 512 * 1024;

/// What a lap writes for each millisecond that it may take.
const WRITE_BYTES_PER_MS: usize = 1024 * 1024;

/// Steps of handshakes, first reads after them, and closings, in one lap.
const DOOR_TURNS: usize = 16;

/// After so many laps in a row that have left some waiting at the door, it may be shut for a moment.
const MAX_DOOR_LAPS: u8 = 4;

/// How many of a connection's reads count as coming in at the door. A crowd also opens its channels, declares and
/// closes all at once, and only a client that has kept sending can be told from it.
const DOOR_READS: u8 = 10;

/// Writes go before reads, so that a fan-out's consumers keep up with its publisher, but for only this many laps in a row.
const MAX_LAPS_WITHOUT_READING: u8 = 16;

/// What a socket wants a turn for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Read,
    Write,
    /// One of its first reads, or its closing.
    Door,
}

/// When a turn is due by its line's clock, and a serial number.
type Ticket = (u64, u64);

/// What is known of one socket.
#[derive(Debug, Default)]
pub(super) struct Standing {
    /// What its reads have cost of late.
    weight: usize,
    /// Its last read from the line came after a long wait, so it is one of a crowd.
    has_waited: bool,
    reads: u8,
    tickets: [Option<Ticket>; 3],
}

impl Standing {
    /// What its next read is.
    pub fn reading(&self, is_new: bool) -> Work {
        if is_new || !self.is_established() { Work::Door } else { Work::Read }
    }

    pub fn is_established(&self) -> bool {
        self.reads >= DOOR_READS
    }

    /// A socket that had more than it was allowed is not light, however little that was.
    pub fn note_read(&mut self, had_more: bool) {
        self.reads = if had_more { DOOR_READS } else { self.reads.saturating_add(1) };
        self.weight = self.weight.max(if had_more { LIGHT_TURN_BYTES } else { 0 });
    }

    pub fn is_waiting_to_read(&self) -> bool {
        self.tickets[self.reading(false) as usize].is_some()
    }
}

#[derive(Debug, Default)]
struct Line {
    /// With what each is expected to cost.
    waiting: BTreeMap<Ticket, (Waker, usize)>,
    /// Half of the bytes that each socket in the line would have moved, had they shared alike. At that pace a turn is
    /// called well before it is due, so a much shorter one finds none ahead of it, and yet every turn comes.
    clock: u64,
    /// What is left of this lap.
    room: usize,
    /// By how much its reads have cost more than was expected, as they do when a crowd begins to flood.
    overrun_bytes: usize,
}

impl Line {
    fn begin_lap(&mut self, room: usize) {
        self.room = room;
        self.call(room, usize::MAX);
    }

    fn is_next_within(&self, most_cost: usize) -> bool {
        self.waiting.first_key_value().is_some_and(|(_, (_, cost))| *cost <= most_cost)
    }

    fn call(&mut self, room: usize, most_cost: usize) {
        let mut expected = 0;
        while expected < room
            && self.is_next_within(most_cost)
            && let Some((_, (waker, cost))) = self.waiting.pop_first()
        {
            expected += cost;
            waker.wake();
        }
    }
}

#[derive(Debug)]
pub(super) struct Turns {
    lines: [Line; 3],
    serial: u64,
    target: Duration,
    /// What a lap reads. It follows what those bytes turn out to cost.
    read_bytes: usize,
    laps_without_reading: u8,
    door_laps: u8,
    is_door_shut: bool,
    /// Whoever begins laps.
    usher: Option<Waker>,
}

impl Turns {
    /// Laps are to take about `target`.
    pub fn new(target: Duration) -> Self {
        let (lines, serial, laps_without_reading, door_laps, is_door_shut, usher) = Default::default();
        let read_bytes = READ_BYTES;
        let mut turns =
            Self { lines, serial, target, read_bytes, laps_without_reading, door_laps, is_door_shut, usher };
        turns.begin_lap(Duration::ZERO, true);
        turns
    }

    /// Ready, with the bytes that it may move, when it is a socket's turn. `bytes` is what it has to write.
    pub fn poll_turn(&mut self, work: Work, bytes: usize, socket: &mut Standing, context: &Context<'_>) -> Poll<usize> {
        let is_overrun = work == Work::Read && self.is_overrun(work);
        let (line, ticket) = (&mut self.lines[work as usize], &mut socket.tickets[work as usize]);
        let (cost, share) = match work {
            Work::Read => (socket.weight.min(self.read_bytes), self.read_bytes),
            Work::Write => (bytes.min(WRITE_BYTES) + TURN_BYTES, WRITE_BYTES),
            Work::Door => (1, LIGHT_TURN_BYTES),
        };
        let place = match *ticket {
            Some(waiting) if line.waiting.contains_key(&waiting) => return Poll::Pending,
            Some(called) if is_overrun => called,
            Some((_, serial)) => {
                *ticket = None;
                if work == Work::Read {
                    socket.has_waited = self.serial - serial >= LONG_WAIT_TICKETS;
                }
                return Poll::Ready(share);
            }
            None if line.room > 0 && line.waiting.is_empty() => return Poll::Ready(share),
            None if work != Work::Door && cost.max(socket.weight) <= LIGHT_BYTES => {
                return Poll::Ready(LIGHT_TURN_BYTES);
            }
            None => {
                self.serial += 1;
                let due = match work {
                    // Those who have come furthest go first, so that what has been begun is finished.
                    Work::Door => u64::from(u8::MAX - socket.reads),
                    // A crowd takes its turns in order. One that had little would come round soon and have little again.
                    Work::Read if socket.has_waited && cost > MODERATE_BYTES => line.clock + share as u64,
                    _ => line.clock + cost as u64,
                };
                *ticket.insert((due, self.serial))
            }
        };
        line.waiting.insert(place, (context.waker().clone(), cost));
        self.usher.take().into_iter().for_each(Waker::wake);
        Poll::Pending
    }

    /// Whether a line's reads have taken half a lap more than was expected. Those who wait there are then likely to
    /// be floods too.
    fn is_overrun(&self, work: Work) -> bool {
        self.lines[work as usize].overrun_bytes >= self.read_bytes / 2
    }

    /// Whether anybody is called from the line of reads, and from that at the door.
    fn calls(&self, may_read: bool) -> (bool, bool) {
        let may_call = |work| may_read || !self.is_overrun(work);
        (may_call(Work::Read), may_call(Work::Door) && !self.is_door_shut)
    }

    /// Notes that a turn has moved this much, and says what that cost.
    pub fn end_turn(&mut self, work: Work, bytes: usize, socket: &mut Standing) -> usize {
        let (line, cost) = (&mut self.lines[work as usize], if work == Work::Door { 1 } else { bytes + TURN_BYTES });
        line.room = line.room.saturating_sub(cost);
        line.clock += cost.div_ceil(2 * (line.waiting.len() + 1)) as u64;
        if work != Work::Write && bytes > LIGHT_BYTES {
            line.overrun_bytes += (bytes + TURN_BYTES).saturating_sub(socket.weight);
        }
        if work == Work::Read {
            socket.weight = cost.max(socket.weight / 2);
        }
        cost
    }

    /// Ready when a socket waits for the next lap, other than a flood unless that `may_read`.
    pub fn poll_waiting(&mut self, may_read: bool, context: &Context<'_>) -> Poll<()> {
        let [reads, writes, door] = &self.lines;
        let most_cost = if may_read { usize::MAX } else { MODERATE_BYTES };
        let (calls_reads, calls_door) = self.calls(may_read);
        let has_reader = (calls_reads && reads.is_next_within(most_cost)) || (calls_door && !door.waiting.is_empty());
        if !has_reader && writes.waiting.is_empty() {
            self.usher = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Has sockets that wait to be read looked at again.
    pub fn resume_reading(&mut self) {
        let [reads, _, door] = &self.lines;
        self.usher.take_if(|_| !reads.waiting.is_empty() || !door.waiting.is_empty()).into_iter().for_each(Waker::wake);
    }

    /// Shuts the door if a crowd has had enough laps there in a row, and says whether it did.
    pub fn shut_crowded_door(&mut self) -> bool {
        let shuts = self.door_laps >= MAX_DOOR_LAPS && !self.is_door_shut;
        self.is_door_shut |= shuts;
        shuts
    }

    pub fn open_door(&mut self) {
        (self.is_door_shut, self.door_laps) = (false, 0);
        self.usher.take().into_iter().for_each(Waker::wake);
    }

    /// Calls the next sockets. The shard was at work for `last_lap` since it did so before.
    pub fn begin_lap(&mut self, last_lap: Duration, may_read: bool) {
        let ((calls_reads, calls_door), [reads, writes, door]) = (self.calls(may_read), &mut self.lines);
        if self.laps_without_reading == 0 && reads.room == 0 {
            let is_long = last_lap > self.target;
            let bytes = if is_long { self.read_bytes / 8 * 7 } else { self.read_bytes / 8 * 9 };
            self.read_bytes = bytes.clamp(MIN_LAP_BYTES, READ_BYTES);
        }
        writes.begin_lap(WRITE_BYTES_PER_MS * self.target.as_micros() as usize / 1000);
        if calls_door {
            door.begin_lap(DOOR_TURNS);
            self.door_laps = if door.waiting.is_empty() { 0 } else { self.door_laps.saturating_add(1) };
        }
        if !may_read {
            if calls_reads {
                reads.call(self.read_bytes, MODERATE_BYTES);
            }
            return;
        }
        door.overrun_bytes = 0;
        if writes.waiting.is_empty() || self.laps_without_reading == MAX_LAPS_WITHOUT_READING {
            (self.laps_without_reading, reads.overrun_bytes) = (0, 0);
            reads.begin_lap(self.read_bytes);
        } else {
            self.laps_without_reading += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: Duration = Duration::from_millis(1);

    /// Lets a socket move up to `bytes` if it is its turn, and says how much it did.
    fn try_turn(turns: &mut Turns, work: Work, bytes: usize, socket: &mut Standing) -> usize {
        let context = Context::from_waker(Waker::noop());
        let Poll::Ready(share) = turns.poll_turn(work, bytes, socket, &context) else { return 0 };
        turns.end_turn(work, bytes.min(share), socket);
        bytes.min(share)
    }

    /// One lap of sockets that always have more, and what each moved in it.
    fn flood(turns: &mut Turns, work: Work, sockets: &mut [Standing]) -> Vec<usize> {
        let drain = |socket: &mut Standing| {
            std::iter::repeat_with(|| try_turn(turns, work, usize::MAX, socket)).take_while(|&bytes| bytes > 0).sum()
        };
        sockets.iter_mut().map(drain).collect()
    }

    fn flooded(count: usize) -> (Turns, Vec<Standing>) {
        let (mut turns, mut sockets) = (Turns::new(TARGET), strangers(count));
        for _ in 0..count {
            flood(&mut turns, Work::Read, &mut sockets);
            turns.begin_lap(TARGET, true);
        }
        (turns, sockets)
    }

    #[test]
    fn a_lap_is_as_short_with_many_floods_as_with_one_and_they_share_alike() {
        for count in [1, 16, 200] {
            let (mut turns, mut sockets) = flooded(count);
            let mut totals = vec![0; count];
            for _ in 0..5 * count {
                let moved = flood(&mut turns, Work::Read, &mut sockets);
                assert!((READ_BYTES / 2..=2 * READ_BYTES).contains(&moved.iter().sum()), "{count}: {moved:?}");
                totals.iter_mut().zip(moved).for_each(|(total, bytes)| *total += bytes);
                turns.begin_lap(TARGET, true);
            }
            assert!(totals.iter().max().unwrap() / 2 < *totals.iter().min().unwrap(), "{totals:?}");
        }
    }

    #[test]
    fn beside_floods_a_light_socket_never_waits_and_a_moderate_one_waits_for_one_lap() {
        let (mut turns, mut sockets) = flooded(200);
        let (mut light, mut moderate) =
            (Standing::default(), Standing { weight: 2 * LIGHT_BYTES, ..Standing::default() });
        for _ in 0..100 {
            flood(&mut turns, Work::Read, &mut sockets);
            assert_eq!([Work::Read, Work::Write].map(|work| try_turn(&mut turns, work, 1000, &mut light)), [1000; 2]);
            assert_eq!(try_turn(&mut turns, Work::Read, 12_000, &mut moderate), 0);
            turns.begin_lap(TARGET, true);
            assert_eq!(try_turn(&mut turns, Work::Read, 12_000, &mut moderate), 12_000);
        }
    }

    /// How many turns each socket gets, if it always has its own number of bytes to be read.
    fn turns_of(turns: &mut Turns, sockets: &mut [(usize, Standing)], laps: usize) -> Vec<usize> {
        let mut counts = vec![0; sockets.len()];
        for _ in 0..laps {
            for ((bytes, socket), count) in sockets.iter_mut().zip(&mut counts) {
                *count += (0..).take_while(|_| try_turn(turns, Work::Read, *bytes, socket) > 0).count();
            }
            turns.begin_lap(TARGET, true);
        }
        counts
    }

    #[test]
    fn a_crowd_is_read_in_order_whatever_each_had_last_time_and_a_lone_client_of_such_a_size_goes_first() {
        let mut turns = Turns::new(TARGET);
        let socket = |bytes| (bytes, Standing { weight: bytes, ..Standing::default() });
        let mut sockets = Vec::from_iter([40_000, 160_000].repeat(100).into_iter().map(socket));
        turns_of(&mut turns, &mut sockets, 200);
        let counts = turns_of(&mut turns, &mut sockets, 1000);
        assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
        sockets.push(socket(40_000));
        assert_eq!(turns_of(&mut turns, &mut sockets, 101).last(), Some(&100));
    }

    #[test]
    fn a_lap_without_floods_still_reads_the_others_and_writes() {
        let ((mut turns, mut floods), mut other) = (flooded(2), Standing::default());
        flood(&mut turns, Work::Read, &mut floods);
        assert!(turns.poll_waiting(false, &Context::from_waker(Waker::noop())).is_pending());
        let mut moderate = Standing { weight: MODERATE_BYTES, ..Standing::default() };
        assert_eq!(try_turn(&mut turns, Work::Read, 12_000, &mut moderate), 0);
        turns.begin_lap(TARGET, false);
        assert_eq!(flood(&mut turns, Work::Read, &mut floods), [0, 0]);
        assert_eq!(try_turn(&mut turns, Work::Read, 12_000, &mut moderate), 12_000);
        assert_eq!(try_turn(&mut turns, Work::Read, 1000, &mut other), 1000);
        assert_eq!(try_turn(&mut turns, Work::Write, WRITE_BYTES, &mut other), WRITE_BYTES);
        turns.begin_lap(TARGET, true);
        assert_ne!(flood(&mut turns, Work::Read, &mut floods), [0, 0]);
    }

    fn strangers(count: usize) -> Vec<Standing> {
        (0..count).map(|_| Standing::default()).collect()
    }

    /// Sockets that have just filled a read at the door, and so look moderate.
    fn newcomers(count: usize) -> Vec<Standing> {
        let mut sockets = strangers(count);
        sockets.iter_mut().for_each(|socket| socket.note_read(true));
        sockets
    }

    #[test]
    fn a_crowd_that_begins_to_flood_makes_no_long_lap_and_each_of_it_is_read() {
        let (mut turns, mut crowd, mut totals) = (Turns::new(TARGET), newcomers(200), [0; 200]);
        for _ in 0..totals.len() {
            let moved = flood(&mut turns, Work::Read, &mut crowd);
            assert!(moved.iter().sum::<usize>() <= 2 * READ_BYTES, "{moved:?}");
            totals.iter_mut().zip(moved).for_each(|(total, bytes)| *total += bytes);
            turns.begin_lap(TARGET, true);
        }
        assert!(!totals.contains(&0), "{totals:?}");
    }

    #[test]
    fn such_a_crowd_soon_makes_way_as_floods_do_also_at_the_door() {
        for (work, mut crowd) in [(Work::Read, newcomers(200)), (Work::Door, strangers(200))] {
            let mut turns = Turns::new(TARGET);
            let mut lap = |turns: &mut Turns, may_read| {
                turns.begin_lap(TARGET, may_read);
                flood(turns, work, &mut crowd).iter().sum::<usize>()
            };
            let read: usize = (0..100).map(|_| lap(&mut turns, false)).sum();
            assert!(read <= 2 * READ_BYTES, "{work:?}: {read}");
            assert!(turns.poll_waiting(false, &Context::from_waker(Waker::noop())).is_pending());
            assert_eq!(try_turn(&mut turns, Work::Read, 1000, &mut Standing::default()), 1000);
            assert!(lap(&mut turns, true) >= READ_BYTES);
        }
    }

    #[test]
    fn such_a_crowd_at_the_door_keeps_no_moderate_socket_waiting() {
        let ((mut turns, mut floods), mut crowd) = (flooded(2), strangers(200));
        let mut moderate = Standing { weight: 14_000, ..Standing::default() };
        flood(&mut turns, Work::Read, &mut floods);
        for lap in 0..20 {
            assert_eq!(try_turn(&mut turns, Work::Read, 12_000, &mut moderate), 0);
            turns.begin_lap(TARGET, lap % 4 == 0);
            flood(&mut turns, Work::Door, &mut crowd);
            assert_eq!(try_turn(&mut turns, Work::Read, 12_000, &mut moderate), 12_000);
            flood(&mut turns, Work::Read, &mut floods);
        }
    }

    #[test]
    fn a_lap_reads_less_while_bytes_cost_more() {
        let (mut turns, mut sockets) = flooded(1);
        let mut settle_on = |ns_per_byte: usize| {
            let mut lap = |_| {
                let bytes = flood(&mut turns, Work::Read, &mut sockets)[0];
                turns.begin_lap(Duration::from_nanos((bytes * ns_per_byte) as u64), true);
                bytes
            };
            (0..50).fold(0, |_, round| lap(round))
        };
        assert!((80_000..125_000).contains(&settle_on(10)));
        assert_eq!([settle_on(1000), settle_on(1)], [MIN_LAP_BYTES, READ_BYTES]);
    }

    #[test]
    fn a_crowded_door_can_be_shut_after_a_few_laps_while_established_sockets_go_on() {
        let ((mut turns, mut readers), (_, mut storm)) = (flooded(1), flooded(99));
        let mut lap = |turns: &mut Turns| {
            let moved = [flood(turns, Work::Door, &mut storm), flood(turns, Work::Read, &mut readers)];
            turns.begin_lap(TARGET, true);
            moved.map(|bytes| bytes.iter().sum::<usize>() > 0)
        };
        let laps = (1..99).find(|_| lap(&mut turns) == [true; 2] && turns.shut_crowded_door());
        assert_eq!(laps, Some(MAX_DOOR_LAPS));
        assert_eq!([(); 2].map(|()| lap(&mut turns)), [[true, true], [false, true]]);
        assert!(turns.poll_waiting(true, &Context::from_waker(Waker::noop())).is_pending());
        turns.open_door();
        assert_eq!([(); 2].map(|()| lap(&mut turns)), [[false, true], [true, true]]);
    }

    #[test]
    fn endless_writes_and_handshakes_leave_laps_for_reading() {
        let ((mut turns, mut readers), (_, mut writers), (_, mut storm)) = (flooded(1), flooded(9), flooded(99));
        let mut read_laps = 0;
        for _ in 0..10 * (usize::from(MAX_LAPS_WITHOUT_READING) + 1) {
            flood(&mut turns, Work::Write, &mut writers);
            let steps = flood(&mut turns, Work::Door, &mut storm).iter().sum::<usize>() / LIGHT_TURN_BYTES;
            assert_eq!(steps, DOOR_TURNS);
            read_laps += usize::from(flood(&mut turns, Work::Read, &mut readers)[0] > 0);
            turns.begin_lap(TARGET, true);
        }
        assert_eq!(read_laps, 10);
    }
}
