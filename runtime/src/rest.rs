//! What a shard does when it runs out of work: it sleeps, or keeps watch for a moment if more is likely to come.
//!
//! Sleeping and being woken adds about 10 µs to a message, which is a quarter of a lone one's way through a broker.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;

use crate::courtesy::Courtesy;
use crate::habit::Habit;
use crate::{Preference, Shard, Stage};

/// Work that comes within this time is prompt: about how long a client nearby takes to answer.
const PROMPT: Duration = Duration::from_micros(50);

/// The same for a client that may have a socket to open, or for an answer that passes two other nodes.
const PROMPT_STEP: Duration = Duration::from_micros(100);

/// The same for the catalog, which has to sync.
const PROMPT_VERDICT: Duration = Duration::from_micros(300);

/// How long a [`Shard::expect`] counts.
const EXPECTATION: Duration = Duration::from_micros(300);

/// How long a shard that prefers latency keeps watch, however late work has come.
const LONG_WATCH: Duration = Duration::from_millis(1);

/// How long a shard lets work gather, if it prefers throughput or nobody waits for that work.
const LINGER: Duration = Duration::from_micros(200);

/// What a shard that has no work is likely to get next. It learns for each whether keeping watch pays.
#[derive(Clone, Copy, Debug)]
pub enum Awaited {
    /// Messages.
    Traffic,
    /// The next step of a client that is connecting or declaring, or of another node.
    Step,
    /// The catalog's answer.
    Verdict,
    /// Messages that get no answer and have no consumer. While they are prompt, they are left to gather.
    Intake,
}

thread_local! {
    /// What this thread's shard has been told to expect, and its uptime then.
    static EXPECTED: Cell<(Awaited, Duration)> = const { Cell::new((Awaited::Traffic, Duration::ZERO)) };

    /// How long it has kept watch in all, which takes its core and does not count as being awake.
    pub(crate) static WATCHED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

impl Shard {
    /// Says, on this shard's thread, what it will get next. It may then stay awake for that.
    pub fn expect(&self, awaited: Awaited) {
        EXPECTED.set((awaited, self.uptime()));
    }
}

impl Awaited {
    fn patience(self) -> Duration {
        match self {
            Self::Traffic | Self::Intake => PROMPT,
            Self::Step => PROMPT_STEP,
            Self::Verdict => PROMPT_VERDICT,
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

#[derive(Debug)]
struct Mood {
    state: State,
    awaited: Awaited,
    habits: [Habit; 4],
    courtesy: Courtesy,
    /// The turns of its links and of the other shards, when they were last counted.
    others_turns: u64,
}

impl Mood {
    fn habit(&mut self) -> &mut Habit {
        &mut self.habits[self.awaited as usize]
    }
}

/// Only its shard's thread uses it. The lock is there because a runtime's hooks have to be `Sync`.
#[derive(Debug)]
pub(crate) struct Rest {
    shard: Shard,
    mood: Mutex<Mood>,
    watch: Notify,
}

impl Rest {
    pub(crate) fn new(shard: Shard) -> Self {
        let (habits, courtesy) = ([Habit::NEW; 4], Courtesy::default());
        let mood = Mood { state: State::Working, awaited: Awaited::Traffic, habits, courtesy, others_turns: 0 };
        Self { shard, mood: Mutex::new(mood), watch: Notify::new() }
    }

    fn mood(&self) -> MutexGuard<'_, Mood> {
        self.mood.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// To be called when the shard is about to sleep. It then does not, if this wakes [`Self::watch`].
    pub(crate) fn begin(&self) {
        let (mut mood, now) = (self.mood(), self.shard.uptime());
        self.shard.set_awake(false, now);
        let (expected, since) = EXPECTED.get();
        mood.awaited = if now < since + EXPECTATION { expected } else { Awaited::Traffic };
        match (self.shard.preference(), mood.state) {
            (Preference::Throughput, _) => std::thread::sleep(LINGER),
            (_, State::Tired) => {}
            (Preference::Balanced, _) if !mood.habit().is_kept() => mood.state = State::AsleepSince(now),
            (Preference::Balanced, _) if matches!(mood.awaited, Awaited::Intake) && self.works_alone(&mut mood) => {
                std::thread::sleep(LINGER);
                mood.state = State::AsleepSince(self.shard.uptime());
            }
            _ if !mood.courtesy.is_safe() => {}
            _ => {
                mood.state = State::Watching;
                self.watch.notify_one();
            }
        }
    }

    /// Whether no link and no other shard has worked since this was last asked. They may be passing the intake on.
    fn works_alone(&self, mood: &mut Mood) -> bool {
        let others = self.shard.siblings().filter(|other| other.index() != self.shard.index());
        let turns = others.map(|other| other.turns()).fold(self.shard.meter(Stage::Link).turns(), u64::wrapping_add);
        std::mem::replace(&mut mood.others_turns, turns) == turns
    }

    /// To be called after each [`Self::begin`], whether or not the shard has slept.
    pub(crate) fn end(&self) {
        let mut mood = self.mood();
        if !matches!(mood.state, State::Watching) {
            let now = self.shard.uptime();
            self.shard.set_awake(true, now);
            if let State::AsleepSince(since) = std::mem::replace(&mut mood.state, State::Working) {
                let was_prompt = now - since < mood.awaited.patience();
                mood.habit().note(was_prompt);
            }
        }
    }

    /// Has the shard poll for work, each time that it is woken. Only the work that it finds counts as load.
    pub(crate) async fn watch(&self) {
        loop {
            self.watch.notified().await;
            let (turns, mut now) = (self.shard.turns(), self.shard.uptime());
            let is_eager = self.shard.preference() == Preference::Latency;
            let began = now;
            let until = now + if is_eager { LONG_WATCH } else { self.mood().awaited.patience() };
            while now < until {
                // What it waits for may need this core first.
                self.mood().courtesy.offer_core();
                tokio::task::yield_now().await;
                if self.shard.turns() != turns {
                    break;
                }
                now = self.shard.uptime();
            }
            self.shard.set_awake(true, now);
            WATCHED.set(WATCHED.get() + (now - began));
            let mut mood = self.mood();
            mood.state = if now < until { State::Working } else { State::Tired };
            mood.habit().note(now < until);
        }
    }
}

#[cfg(test)]
mod tests {
    use warren_proto::NodeId;

    use super::*;
    use crate::Settings;

    #[test]
    fn it_lets_no_intake_gather_while_a_link_or_another_shard_is_at_work() {
        let settings = Settings { shards: 2.try_into().unwrap(), ..Settings::new(NodeId(1)) };
        let shards = Vec::from_iter(Shard::all(settings, false).into_iter().map(|(shard, _)| shard));
        let rest = Rest::new(shards[0].clone());
        let is_alone_after = |(shard, stage): (usize, Stage)| {
            shards[shard].meter(stage).time(|| ());
            rest.works_alone(&mut rest.mood())
        };
        let work = [(0, Stage::Queue), (0, Stage::Link), (0, Stage::Decode), (1, Stage::Deliver)];
        assert_eq!(work.map(is_alone_after), [true, false, true, false]);
    }
}
