//! How a shovel behaves.

use std::time::Duration;

use crate::Rewrite;

/// A shovel's settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// What the operators of brokers see its connections as.
    pub name: String,
    /// Messages that may have been taken and not yet acknowledged. One failure repeats at most so many.
    pub window: u16,
    /// The same in bytes. Below it there is room for a message of any size.
    pub window_bytes: usize,
    /// When it has finished.
    pub until: Until,
    /// What becomes of a message that the sink will not take.
    pub refusals: Refusals,
    /// The first wait after a failure. Each further failure doubles it.
    pub min_delay: Duration,
    /// The longest such wait.
    pub max_delay: Duration,
    /// Which failures end it.
    pub give_up: GiveUp,
    /// What it changes in each message.
    pub rewrite: Rewrite,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: "warren shovel".into(),
            window: 1000,
            window_bytes: 16 * 1024 * 1024,
            until: Until::default(),
            refusals: Refusals::default(),
            min_delay: Duration::from_millis(100),
            max_delay: Duration::from_secs(5),
            give_up: GiveUp::default(),
            rewrite: Rewrite::default(),
        }
    }
}

/// When a shovel has finished. It always has at the end of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Until {
    /// Never by itself.
    #[default]
    Stopped,
    /// When the source has no message left for it.
    Empty,
    /// After so many messages, refused ones included.
    Count(u64),
    /// After as many as the source had at the start, or sooner if it is empty.
    Backlog,
}

/// What becomes of a message that the sink refuses, or cannot route.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Refusals {
    /// It is reported, and stays unacknowledged in its queue while the others pass.
    #[default]
    Keep,
    /// It is reported and rejected. A queue with no dead-letter exchange drops it.
    DeadLetter,
}

/// Which failures of a source or a sink end the shovel. After any other, that ramp is started again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GiveUp {
    /// None that a new start could mend.
    #[default]
    Never,
    /// Something is denied, missing or refused, and no message has been moved yet.
    OnMistake,
    /// Those, and any failure of a ramp that has never been ready.
    OnFirstFailure,
    /// Every one.
    Always,
}
