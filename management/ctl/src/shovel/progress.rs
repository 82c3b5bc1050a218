//! The progress bar, and the lines above it.

use indicatif::{ProgressBar, ProgressStyle};
use warren_ramps::{Notice, Status, Until};
use warren_show::text::{line, size};

use crate::output;

/// Refused messages that are named. Further ones are only counted.
const MAX_TOLD_REFUSALS: u64 = 100;

const WITH_END: &str = "{bar:30} {human_pos} of {human_len}, {eta} left, {wide_msg}";
const WITHOUT_END: &str = "{spinner} {human_pos} moved, {wide_msg}";

/// It is drawn only on a terminal.
pub(super) struct Progress {
    bar: ProgressBar,
    until: Until,
}

impl Progress {
    pub fn new(until: Until, is_hidden: bool) -> Self {
        let bar = if is_hidden { ProgressBar::hidden() } else { ProgressBar::no_length() };
        Self { bar: bar.with_style(style(WITHOUT_END)), until }
    }

    pub fn teller(&self) -> impl FnMut(&Notice) + use<> {
        let (bar, mut refusals) = (self.bar.clone(), 0);
        move |notice| {
            let is_refusal = matches!(notice, Notice::Refused { .. });
            refusals += u64::from(is_refusal);
            if !is_refusal || refusals <= MAX_TOLD_REFUSALS {
                bar.suspend(|| output::note(&notice.to_string()));
            } else if refusals == MAX_TOLD_REFUSALS + 1 {
                bar.suspend(|| output::note("further refusals are only counted"));
            }
        }
    }

    pub fn show(&self, status: &Status) {
        let done = status.moved + status.refused();
        let total = match self.until {
            Until::Count(count) => Some(count),
            Until::Empty | Until::Backlog => status.backlog,
            Until::Stopped => None,
        };
        if let Some(total) = total {
            if self.bar.length().is_none() {
                self.bar.set_style(style(WITH_END));
            }
            self.bar.set_length(total.max(done));
        }
        self.bar.set_position(done);
        self.bar.set_message(match &status.fault {
            Some(fault) => format!("paused: {}", line(fault)),
            None => format!("{}, {}", size(status.moved_bytes), warren_show::text::rate(self.bar.per_sec())),
        });
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}
