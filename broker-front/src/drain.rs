//! The pace at which a draining front closes its clients.

use std::time::Duration;

use warren_proto::Timestamp;

use crate::limits::DRAIN_TIME;

const STEP: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Drain {
    /// When the next are closed. `None` while there are none.
    pub due: Option<Timestamp>,
    /// How many each step closes.
    pub step_clients: usize,
}

impl Drain {
    pub fn new(clients: usize, now: Timestamp) -> Self {
        let steps = (DRAIN_TIME.as_millis() / STEP.as_millis()) as usize;
        Self { due: Some(now + STEP), step_clients: clients.div_ceil(steps).max(1) }
    }

    /// Makes sure that there is a next step.
    pub fn go_on(&mut self, now: Timestamp) {
        self.due.get_or_insert(now + STEP);
    }
}
