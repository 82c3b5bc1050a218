//! What a shard has sent of late and has yet to hear of.
//!
//! A window is large enough for a slow disk or a distant node. Where nodes share their cores, a flood that fills it
//! keeps each of them busy for whole time slices, and a quiet client waits for one at every hop. So there, while such a
//! client publishes, floods are not read if much is in flight. Older batches wait for something else, and do not count.
//!
//! Without such a client more may be in flight, but less than a consumer's credit. Otherwise each round of time slices
//! would bring a queue more than it can deliver in one, and the surplus would go by way of the disk.

use std::collections::VecDeque;
use std::time::Duration;

use warren_proto::Timestamp;
use warren_proto::record::{Flags, Records};

use crate::limits::{FLIGHT_TIME, MAX_FLIGHT_BYTES, READ_BYTES};

/// A publisher is quiet if it has sent less than this at a time for [`QUIET_TIME`].
const QUIET_BYTES: usize = 16 * 1024;

/// What floods may have in flight while they make way for nobody.
const MAX_LONE_FLIGHT_BYTES: usize = 4 * MAX_FLIGHT_BYTES;

/// Also how long floods go on making way for it.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// Until when a publisher counts as a flood.
#[derive(Debug, Default)]
pub(crate) struct Loudness {
    until: Timestamp,
}

impl Loudness {
    /// Notes a batch, or a read. A flood's first read is cut short, and makes a batch of less than half its size.
    #[inline]
    pub fn note(&mut self, now: Timestamp, bytes: usize) {
        if bytes >= QUIET_BYTES {
            self.until = now + QUIET_TIME;
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Flight {
    yields_until: Timestamp,
    /// Bytes, by the millisecond in which they left. The oldest come first.
    departures: VecDeque<(Timestamp, usize)>,
}

impl Flight {
    /// What a batch counts for. Persistent messages wait for a sync, which is the cheaper the more of them there are.
    pub fn weight(records: &Records) -> usize {
        let is_persistent = records.first().is_some_and(|record| record.flags.has(Flags::PERSISTENT));
        if is_persistent { 0 } else { records.size().min(READ_BYTES) }
    }

    pub fn note_batch(&mut self, now: Timestamp, bytes: usize, publisher: &mut Loudness) {
        publisher.note(now, bytes);
        if now >= publisher.until {
            self.yields_until = now + QUIET_TIME;
        }
    }

    pub fn depart(&mut self, now: Timestamp, weight: usize) {
        while self.departures.pop_front_if(|(at, _)| now.since(*at) >= FLIGHT_TIME).is_some() {}
        match self.departures.back_mut() {
            Some((at, bytes)) if *at == now => *bytes += weight,
            _ => self.departures.push_back((now, weight)),
        }
    }

    pub fn land(&mut self, departed: Timestamp, weight: usize) {
        if let Some((_, bytes)) = self.departures.iter_mut().rfind(|(at, _)| *at == departed) {
            *bytes = bytes.saturating_sub(weight);
        }
    }

    /// For how long floods have to wait, unless answers come.
    pub fn pause(&self, now: Timestamp) -> Option<Duration> {
        let most = if now < self.yields_until { MAX_FLIGHT_BYTES } else { MAX_LONE_FLIGHT_BYTES };
        let mut total = 0;
        let (at, _) = self.departures.iter().rfind(|(_, bytes)| {
            total += bytes;
            total >= most
        })?;
        Some((*at + FLIGHT_TIME).since(now)).filter(|left| !left.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floods_wait_until_enough_has_been_answered_or_has_grown_old() {
        let (mut flight, [first, second]) = (Flight::default(), [100, 102].map(Timestamp));
        flight.note_batch(first, 1, &mut Loudness::default());
        flight.depart(first, MAX_FLIGHT_BYTES / 2);
        assert_eq!(flight.pause(first), None);
        flight.depart(second, MAX_FLIGHT_BYTES / 2);
        assert_eq!(flight.pause(second), Some(FLIGHT_TIME - second.since(first)));
        assert_eq!(flight.pause(first + FLIGHT_TIME), None);
        flight.land(second, 1);
        assert_eq!(flight.pause(second), None);
    }

    #[test]
    fn without_a_quiet_client_they_may_send_further_ahead() {
        let (mut flight, now) = (Flight::default(), Timestamp(100));
        flight.depart(now, MAX_LONE_FLIGHT_BYTES - 1);
        assert_eq!(flight.pause(now), None);
        flight.depart(now, 1);
        assert_eq!(flight.pause(now), Some(FLIGHT_TIME));
    }

    #[test]
    fn they_make_way_only_for_a_quiet_publisher_that_is_at_work() {
        let (mut flight, [mut flood, mut quiet]) = (Flight::default(), <[Loudness; 2]>::default());
        let mut waits_after = |ms, bytes, publisher: &mut Loudness| {
            flight.note_batch(Timestamp(ms), bytes, publisher);
            flight.depart(Timestamp(ms), MAX_FLIGHT_BYTES);
            flight.pause(Timestamp(ms)).is_some()
        };
        assert!(!waits_after(100, READ_BYTES, &mut flood) && !waits_after(200, 1, &mut flood));
        assert!(waits_after(300, 1, &mut quiet) && waits_after(1200, READ_BYTES, &mut flood));
        assert!(!waits_after(1300, READ_BYTES, &mut flood));
    }
}
