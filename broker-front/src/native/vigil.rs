//! Whether a consumer that has nothing to read keeps its thread awake.

use std::time::{Duration, Instant};

/// After vigils in vain, a consumer sleeps through at most two to this power of its waits before it tries another.
const MAX_DOUBLINGS: u32 = 10;

/// To put a thread to sleep and wake it takes longer than a message's whole way. So a consumer looks for its next
/// message for a moment, between the other tasks of its thread, for as long as that keeps finding one.
#[derive(Debug, Default)]
pub(super) struct Vigil {
    limit: Duration,
    wait: Wait,
    doublings: u32,
    /// The waits that it has yet to sleep through.
    to_skip: u32,
}

#[derive(Clone, Copy, Debug, Default)]
enum Wait {
    #[default]
    None,
    /// The thread has yet to run out of other work, which may well bring the message. So no clock has been read.
    Begun,
    Until(Instant),
    Asleep,
}

impl Vigil {
    pub fn new(limit: Duration) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Notes that there is no message, and says whether to look again soon.
    #[inline]
    pub fn goes_on(&mut self, now: impl FnOnce() -> Instant) -> bool {
        self.wait = match self.wait {
            Wait::None if self.to_skip == 0 && !self.limit.is_zero() => Wait::Begun,
            Wait::None => {
                self.to_skip = self.to_skip.saturating_sub(1);
                Wait::Asleep
            }
            Wait::Begun => Wait::Until(now() + self.limit),
            Wait::Until(end) if now() >= end => {
                (self.to_skip, self.doublings) = (1 << self.doublings, MAX_DOUBLINGS.min(self.doublings + 1));
                Wait::Asleep
            }
            unchanged => unchanged,
        };
        !matches!(self.wait, Wait::Asleep)
    }

    /// Notes that a message has come.
    #[inline]
    pub fn end(&mut self) {
        if let Wait::Until(_) = std::mem::take(&mut self.wait) {
            self.doublings /= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_micros(50);

    /// For how many of these waits it is still awake when the message comes, and how long it is awake in all.
    fn keep(vigil: &mut Vigil, waits: usize, micros: u64) -> (usize, u64) {
        let start = Instant::now();
        let mut wait = || {
            let awake = (0..micros).take_while(|&at| vigil.goes_on(|| start + Duration::from_micros(at))).count();
            vigil.end();
            awake as u64
        };
        (0..waits).map(|_| wait()).fold((0, 0), |(hits, sum), awake| (hits + usize::from(awake == micros), sum + awake))
    }

    #[test]
    fn it_stays_awake_between_close_messages_and_hardly_ever_between_others() {
        let mut vigil = Vigil::new(LIMIT);
        assert_eq!(keep(&mut vigil, 100, 40), (100, 4000));
        let (hits, awake_micros) = keep(&mut vigil, 10_000, 60);
        assert!(hits == 0 && awake_micros < 1000, "{awake_micros}");
        assert!(keep(&mut vigil, 2000, 40).0 >= 2000 - (1 << MAX_DOUBLINGS));
    }

    #[test]
    fn with_no_limit_to_spend_it_sleeps_at_once() {
        assert_eq!(keep(&mut Vigil::new(Duration::ZERO), 10, 5), (0, 0));
    }
}
