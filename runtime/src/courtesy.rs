//! Offers a thread's core to others for a moment, unless they have lately kept it.
//!
//! A client or a disk thread gives the core back within microseconds. A program that only computes keeps it for its whole
//! time slice, whereas a thread that sleeps is let in ahead of such a program when it wakes.

use std::time::{Duration, Instant};

/// An offer that takes longer than this has cost a time slice.
const MOMENT: Duration = Duration::from_micros(500);

/// Offers pause so that at most one part in this many of the time is lost to them.
const LOST_ONE_IN: u32 = 32;

/// So much loss is let pass at once, since any thread is interrupted now and then. No one loss counts for more.
const PARDONED: Duration = Duration::from_millis(4);

#[derive(Debug, Default)]
pub(crate) struct Courtesy {
    /// When the time that has passed will have made up for what was lost.
    even_at: Option<Instant>,
}

impl Courtesy {
    /// Whether an offer is unlikely to cost a time slice.
    pub fn is_safe(&self) -> bool {
        self.even_at.is_none() || self.is_safe_at(Instant::now())
    }

    fn is_safe_at(&self, now: Instant) -> bool {
        self.even_at.is_none_or(|even_at| even_at <= now + PARDONED * LOST_ONE_IN)
    }

    pub fn offer_core(&mut self) {
        let began = Instant::now();
        std::thread::yield_now();
        self.note(began.elapsed(), began);
    }

    fn note(&mut self, took: Duration, began: Instant) {
        self.even_at = self.even_at.filter(|&even_at| even_at > began);
        if took > MOMENT {
            self.even_at = Some(self.even_at.unwrap_or(began) + took.min(PARDONED) * LOST_ONE_IN);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: Duration = Duration::from_micros(50);

    /// Does pieces of work, with an offer after each while that is safe. Gives the offers made, and their share of the time.
    fn offer(pieces: u32, takes: impl Fn(u32) -> Duration) -> (u32, f64) {
        let (mut courtesy, start, mut offers, mut lost) = (Courtesy::default(), Instant::now(), 0, Duration::ZERO);
        for piece in 0..pieces {
            let now = start + WORK * piece + lost;
            if courtesy.is_safe_at(now) {
                courtesy.note(takes(piece), now);
                (offers, lost) = (offers + 1, lost + takes(piece));
            }
        }
        (offers, lost.div_duration_f64(WORK * pieces + lost))
    }

    #[test]
    fn beside_a_program_that_keeps_the_core_little_time_is_lost() {
        let (offers, lost_share) = offer(100_000, |_| Duration::from_millis(3));
        assert!(offers > 10 && lost_share < 0.04, "{offers} offers took {lost_share}");
    }

    #[test]
    fn a_rare_interruption_stops_no_offer_however_long_it_is() {
        let takes = |piece| Duration::from_micros(if piece % 10_000 == 0 { 50_000 } else { 20 });
        assert_eq!(offer(100_000, takes).0, 100_000);
    }
}
