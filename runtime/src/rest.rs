//! What a shard does when it runs out of work: it sleeps, or keeps watch for a moment if more is likely to come.
//!
//! Sleeping and being woken adds about 10 µs to a message, which is a quarter of a lone one's way through a broker.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;

use crate::{Preference, Shard};

/// Work that comes within this time is prompt: about how long a client nearby takes to answer.
const PROMPT: Duration = Duration::from_micros(50);

/// How long a shard that prefers latency keeps watch, whatever it has seen.
const LONG_WATCH: Duration = Duration::from_millis(1);

/// How long a shard that prefers throughput lets work gather.
const LINGER: Duration = Duration::from_micros(200);

/// How many times in a row work must have been prompt before a shard keeps watch for it.
const MIN_STREAK: u32 = 8;
const MAX_STREAK: u32 = 512;

/// Learns whether keeping watch pays.
#[derive(Debug)]
struct Habit {
    /// How many times in a row work has been prompt.
    streak: u32,
    needed: u32,
}

impl Habit {
    const NEW: Self = Self { streak: 0, needed: MIN_STREAK };

    fn is_watchful(&self) -> bool {
        self.streak >= self.needed
    }

    /// Work that is prompt only while the shard sleeps comes from a thread that needs the shard's core. So if watching
    /// soon fails, it is tried less and less often.
    fn note(&mut self, was_prompt: bool) {
        if was_prompt {
            self.streak = self.streak.saturating_add(1);
        } else if let Some(successes) = std::mem::take(&mut self.streak).checked_sub(self.needed) {
            self.needed = if successes < MIN_STREAK { MAX_STREAK.min(2 * self.needed) } else { MIN_STREAK };
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum State {
    Working,
    Watching,
    /// It has watched in vain, and will sleep.
    Tired,
    AsleepSince(Duration),
}

/// Only its shard's thread uses it. The lock is there because a runtime's hooks have to be `Sync`.
#[derive(Debug)]
pub(crate) struct Rest {
    shard: Shard,
    mood: Mutex<(State, Habit)>,
    watch: Notify,
}

impl Rest {
    pub(crate) fn new(shard: Shard) -> Self {
        Self { shard, mood: Mutex::new((State::Working, Habit::NEW)), watch: Notify::new() }
    }

    fn mood(&self) -> MutexGuard<'_, (State, Habit)> {
        self.mood.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// To be called when the shard is about to sleep. It then does not, if this wakes [`Self::watch`].
    pub(crate) fn begin(&self) {
        let ((state, habit), now) = (&mut *self.mood(), self.shard.uptime());
        self.shard.set_awake(false, now);
        match (self.shard.preference(), *state) {
            (Preference::Throughput, _) => std::thread::sleep(LINGER),
            (_, State::Tired) => {}
            (Preference::Balanced, _) if !habit.is_watchful() => *state = State::AsleepSince(now),
            _ => {
                *state = State::Watching;
                self.watch.notify_one();
            }
        }
    }

    /// To be called after each [`Self::begin`], whether or not the shard has slept.
    pub(crate) fn end(&self) {
        let (state, habit) = &mut *self.mood();
        if !matches!(state, State::Watching) {
            let now = self.shard.uptime();
            self.shard.set_awake(true, now);
            if let State::AsleepSince(since) = std::mem::replace(state, State::Working) {
                habit.note(now - since < PROMPT);
            }
        }
    }

    /// Has the shard poll for work, each time that it is woken. Only the work that it finds counts as load.
    pub(crate) async fn watch(&self) {
        let patience = if self.shard.preference() == Preference::Latency { LONG_WATCH } else { PROMPT };
        loop {
            self.watch.notified().await;
            let (turns, mut now) = (self.shard.turns(), self.shard.uptime());
            let until = now + patience;
            while now < until {
                tokio::task::yield_now().await;
                if self.shard.turns() != turns {
                    break;
                }
                now = self.shard.uptime();
            }
            self.shard.set_awake(true, now);
            let (state, habit) = &mut *self.mood();
            *state = if now < until { State::Working } else { State::Tired };
            habit.note(now < until);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In how many of 10,000 waits a shard keeps watch, if `is_prompt` says how each goes, given its number and that.
    fn watches(is_prompt: impl Fn(u32, bool) -> bool) -> usize {
        let mut habit = Habit::NEW;
        let wait = |&number: &u32| {
            let is_watchful = habit.is_watchful();
            habit.note(is_prompt(number, is_watchful));
            is_watchful
        };
        (1..=10_000).filter(wait).count()
    }

    #[test]
    fn a_shard_keeps_watch_while_work_is_nearly_always_prompt() {
        assert_eq!(watches(|_, _| true), 9992);
        assert_eq!(watches(|number, _| number % 100 != 0), 9200);
    }

    #[test]
    fn it_sleeps_if_work_is_often_late_or_comes_only_when_it_gives_up_its_core() {
        assert_eq!([watches(|_, _| false), watches(|number, _| number % 4 != 0)], [0, 0]);
        assert!(watches(|_, is_watchful| !is_watchful) < 30);
    }
}
