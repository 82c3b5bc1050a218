//! A connection's turn to send a large message while the budget is short. See [`crate::passes`].

use std::time::Duration;

use warren_proto::Timestamp;

use super::client::Client;
use crate::hub::Hub;
use crate::limits::{LARGE_BODY_BYTES, MEMORY_PER_BUFFERS, READ_BYTES};
use crate::passes::Pass;

/// A client that sends less than [`READ_BYTES`] in this time loses its pass, and waits for another.
const PASS_PATIENCE: Duration = Duration::from_secs(1);

/// Where memory has no room for another half of a message, a slow client keeps its pass for this many of those times
/// in a row. Then its messages are refused.
const MAX_SLOW_SPELLS: u8 = 5;

/// How often a client that waits for a pass looks whether it still needs one.
const PASS_RECHECK: Duration = Duration::from_millis(100);

/// A large message that is arriving while the budget is short.
#[derive(Debug)]
pub(super) struct Upload {
    pass: Pass,
    /// Which of [`Hub::passes`] that is from.
    line: usize,
    /// The number of the connection's last batch before it.
    after_batch: u64,
    /// When its progress is next looked at, and what has come since the last look.
    due: Timestamp,
    pub heard_bytes: usize,
    slow_spells: u8,
}

impl Client {
    pub(super) fn awaits_pass(&self, hub: &Hub) -> bool {
        self.upload.as_ref().is_some_and(|upload| !hub.passes[upload.line].is_valid(upload.pass))
    }

    /// Whether its half-received messages must make room for those of others.
    pub(super) fn has_stalled_upload(&self) -> bool {
        self.upload.as_ref().is_some_and(|upload| upload.slow_spells >= MAX_SLOW_SPELLS)
    }

    /// Asks for a pass if it needs one, and gives it back once its message no longer takes memory on its account.
    #[inline]
    pub(super) fn review_upload(&mut self, hub: &mut Hub) {
        if self.upload.is_none() && self.half_received_bytes <= LARGE_BODY_BYTES {
            return;
        }
        let is_wanted = self.half_received_bytes > LARGE_BODY_BYTES.max(hub.window_bytes())
            && hub.seat.budget.is_short()
            && !self.is_ending();
        let (is_waiting, has_room, batches) =
            (self.awaits_pass(hub), self.window_room(hub) > 0, self.publisher.batches);
        let line = usize::from(self.holdings.is_consuming(hub.now));
        let is_cramped = hub.seat.budget.used_bytes() > hub.config.memory_bytes / MEMORY_PER_BUFFERS;
        let must_finish = is_cramped && self.can_be_heard(hub);
        let is_over = |upload: &mut Box<Upload>| {
            let mut is_slow = false;
            if is_waiting || !has_room || upload.due <= hub.now {
                is_slow = std::mem::take(&mut upload.heard_bytes) < READ_BYTES;
                let is_stalled = is_slow && must_finish && has_room;
                upload.slow_spells = if is_stalled { upload.slow_spells.saturating_add(1) } else { 0 };
                upload.due = hub.now + PASS_PATIENCE;
            }
            let is_whole = batches > upload.after_batch || self.half_received_bytes == 0;
            let yields = is_slow && !must_finish;
            if is_waiting { !is_wanted || line > upload.line } else { has_room && (is_whole || yields) }
        };
        if self.upload.as_mut().is_some_and(is_over) {
            self.end_upload(hub);
        }
        if self.upload.is_none() && is_wanted && has_room {
            let pass = hub.passes[line].ask(self.id, self.half_received_bytes, &mut hub.effects);
            let due = hub.now + PASS_PATIENCE;
            self.upload =
                Some(Box::new(Upload { pass, line, after_batch: batches, due, heard_bytes: 0, slow_spells: 0 }));
        }
        if self.upload.is_some() {
            self.wake_by(hub, hub.now + PASS_RECHECK);
        }
    }

    pub(super) fn end_upload(&mut self, hub: &mut Hub) {
        if let Some(upload) = self.upload.take() {
            hub.passes[upload.line].give_back(upload.pass, &mut hub.effects);
        }
    }
}
