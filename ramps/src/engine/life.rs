//! Whether a ramp is running, and when it is tried again.

use std::time::Duration;

use crate::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    /// It is started at this time, or later if it is not needed yet.
    Down(Duration),
    Starting,
    /// It has been ready since this time.
    Up(Duration),
    /// It has been told to stop.
    Stopping,
    /// It will not run again.
    Gone,
}

#[derive(Debug)]
pub(super) struct Ramp {
    pub life: Life,
    pub has_been_ready: bool,
    /// Why it is not working.
    pub trouble: Option<String>,
    /// Failures since it last made progress.
    setbacks: u32,
}

impl Ramp {
    pub fn new() -> Self {
        Self { life: Life::Down(Duration::ZERO), has_been_ready: false, trouble: None, setbacks: 0 }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.life, Life::Up(_))
    }

    pub fn ready(&mut self, now: Duration) {
        if self.life == Life::Starting {
            (self.life, self.has_been_ready, self.trouble) = (Life::Up(now), true, None);
        }
    }

    /// Says whether it is due, in which case it counts as starting.
    pub fn start(&mut self, now: Duration) -> bool {
        let is_due = matches!(self.life, Life::Down(at) if at <= now);
        if is_due {
            self.life = Life::Starting;
        }
        is_due
    }

    pub fn made_progress(&mut self) {
        (self.setbacks, self.trouble) = (0, None);
    }

    /// Notes a failure, and says how long to wait.
    pub fn back_off(&mut self, cause: &str, options: &Options) -> Duration {
        let delay = options.min_delay.saturating_mul(2u32.saturating_pow(self.setbacks)).min(options.max_delay);
        (self.setbacks, self.trouble) = (self.setbacks.saturating_add(1), Some(cause.into()));
        delay
    }
}
