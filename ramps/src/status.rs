//! What a shovel tells its owner.

use std::fmt;
use std::time::Duration;

use warren_show::text::{clip, line};

use crate::{Receipt, Until};

/// What a shovel is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// Its ramps have not both been ready yet.
    #[default]
    Starting,
    /// Messages pass.
    Running,
    /// A ramp is failing, and will be tried again.
    Paused,
    /// It has done what it was to do.
    Finished,
    /// It was stopped, or gave up.
    Stopped,
}

/// A shovel's state and its counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// What it is doing.
    pub state: State,
    /// Messages that the sink has confirmed.
    pub moved: u64,
    /// The bytes of their bodies.
    pub moved_bytes: u64,
    /// Messages that have been taken, and not yet settled.
    pub in_flight: u64,
    /// Messages that the sink would not take, and that their source still has.
    pub kept: u64,
    /// Those that were rejected at their source instead.
    pub dead_lettered: u64,
    /// Messages that were on their way at a failure, and so may arrive twice.
    pub resent: u64,
    /// How often a ramp has failed.
    pub failures: u64,
    /// How many messages the source had at its first start, if it knows.
    pub backlog: Option<u64>,
    /// Why it is paused, or gave up.
    pub fault: Option<String>,
    /// Once it has ended: the first receipt that had no answer, which for a file is the line to go on from.
    pub resume_at: Option<Receipt>,
}

impl Status {
    /// Messages that the sink would not take, whatever has become of them.
    pub fn refused(&self) -> u64 {
        self.kept + self.dead_lettered
    }

    /// How many more messages are to be moved or refused, if `until` sets a number.
    pub fn remaining(&self, until: Until) -> Option<u64> {
        let limit = match until {
            Until::Count(count) => count,
            Until::Backlog => self.backlog?,
            Until::Stopped | Until::Empty => return None,
        };
        Some(limit.saturating_sub(self.moved + self.refused()))
    }
}

/// One of a shovel's two ramps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Where messages come from.
    Source,
    /// Where they go.
    Sink,
}

/// Something that an operator would want to know. It is shown as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A ramp is failing. The same cause is not told again for a while.
    Paused {
        /// Which.
        side: Side,
        /// Why.
        cause: String,
        /// When it is tried again, unless it is only being waited for.
        delay: Option<Duration>,
    },
    /// It works again.
    Resumed,
    /// The sink would not take a message.
    Refused {
        /// What the source calls it, such as `line 7`.
        message: String,
        /// Why.
        cause: String,
        /// It was rejected at its source, and not kept there.
        is_dead_lettered: bool,
    },
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Source { "the source" } else { "the destination" })
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_COLUMNS: usize = 400;
        let text = match self {
            Self::Paused { side, cause, delay: None } => format!("{side}: {cause}"),
            Self::Paused { side, cause, delay: Some(delay) } => format!("{side}: {cause}; trying again in {delay:?}"),
            Self::Resumed => "moving messages again".into(),
            Self::Refused { message, cause, is_dead_lettered: true } => format!("{message} is dead-lettered: {cause}"),
            Self::Refused { message, cause, .. } => format!("{message} is left behind: {cause}"),
        };
        f.write_str(&clip(&line(text), MAX_COLUMNS))
    }
}
