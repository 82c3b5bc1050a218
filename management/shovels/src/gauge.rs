//! What a node reports of one shovel, summed over its runs.

use std::sync::{Mutex, MutexGuard, PoisonError};

use warren_catalog::Parameter;
use warren_observe::{ShovelReport, ShovelState};
use warren_ramps::{Handle, State, Until};
use warren_runtime::now;

/// How a shovel is doing, for any thread to read.
pub(crate) struct Gauge(Mutex<Readings>);

struct Readings {
    /// As of the end of its last run.
    earlier: ShovelReport,
    run: Option<(Handle, Until)>,
}

impl Gauge {
    pub fn new(Parameter { vhost, name, .. }: &Parameter) -> Self {
        let earlier =
            ShovelReport { vhost: vhost.clone(), name: name.clone(), since: now(), ..ShovelReport::default() };
        Self(Mutex::new(Readings { earlier, run: None }))
    }

    fn lock(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read(&self) -> ShovelReport {
        self.lock().sum()
    }

    pub fn begin(&self, handle: Handle, until: Until) {
        let mut readings = self.lock();
        (readings.earlier.since, readings.run) = (now(), Some((handle, until)));
    }

    pub fn end(&self) {
        let mut readings = self.lock();
        let earlier = ShovelReport { state: ShovelState::Starting, reason: None, pending: 0, ..readings.sum() };
        *readings = Readings { earlier, run: None };
    }

    /// Says whether that is news.
    pub fn halt(&self, why: &str) -> bool {
        let report = &mut self.lock().earlier;
        report.state = ShovelState::Terminated;
        report.reason.replace(why.into()).is_none_or(|before| before != why)
    }
}

impl Readings {
    fn sum(&self) -> ShovelReport {
        let earlier = self.earlier.clone();
        let Some((handle, until)) = &self.run else { return earlier };
        let status = handle.status();
        ShovelReport {
            state: match status.state {
                State::Starting => ShovelState::Starting,
                State::Running | State::Finished | State::Stopped => ShovelState::Running,
                State::Paused => ShovelState::Terminated,
            },
            reason: status.fault.clone().filter(|_| status.state == State::Paused),
            forwarded: earlier.forwarded + status.moved,
            pending: status.in_flight,
            refused: earlier.refused + status.refused(),
            failures: earlier.failures + status.failures,
            remaining: status.remaining(*until),
            ..earlier
        }
    }
}
