//! A connection's turn to send a large message while the budget is short. See [`crate::passes`].

use std::time::Duration;

use warren_proto::Timestamp;

use super::client::Client;
use crate::hub::Hub;
use crate::limits::{LARGE_BODY_BYTES, READ_BYTES};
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

impl Upload {
    /// Begins to count its progress anew.
    fn begin_spell(&mut self, now: Timestamp, has_stalled: bool) {
        self.slow_spells = if has_stalled { self.slow_spells.saturating_add(1) } else { 0 };
        (self.due, self.heard_bytes) = (now + PASS_PATIENCE, 0);
    }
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
        let line = usize::from(self.is_worker(hub));
        let is_over = match &mut self.upload {
            Some(upload) if !hub.passes[upload.line].is_valid(upload.pass) => {
                upload.begin_spell(hub.now, false);
                !is_wanted || line > upload.line
            }
            _ => self.has_had_its_turn(hub),
        };
        if is_over {
            self.end_upload(hub);
        }
        if self.upload.is_none() && is_wanted && self.window_room(hub) > 0 {
            let pass = hub.passes[line].ask(self.id, self.half_received_bytes, &mut hub.effects);
            let (after_batch, due) = (self.publisher.batches, hub.now + PASS_PATIENCE);
            self.upload = Some(Box::new(Upload { pass, line, after_batch, due, heard_bytes: 0, slow_spells: 0 }));
        }
        if self.upload.is_some() {
            self.wake_by(hub, hub.now + PASS_RECHECK);
        }
    }

    /// Whether the holder of a pass has had its message taken, or is so slow that it must let the next one go first.
    fn has_had_its_turn(&mut self, hub: &Hub) -> bool {
        let (has_room, must_finish) = (self.window_room(hub) > 0, !hub.can_hold(0) && self.can_be_heard(hub));
        let Some(upload) = &mut self.upload else { return false };
        if !has_room {
            upload.begin_spell(hub.now, false);
            return false;
        }
        let is_due = upload.due <= hub.now;
        let is_slow = is_due && upload.heard_bytes < READ_BYTES;
        if is_due {
            upload.begin_spell(hub.now, is_slow && must_finish);
        }
        let is_whole = self.publisher.batches > upload.after_batch || self.half_received_bytes == 0;
        is_whole || (is_slow && !must_finish)
    }

    pub(super) fn end_upload(&mut self, hub: &mut Hub) {
        if let Some(upload) = self.upload.take() {
            hub.passes[upload.line].give_back(upload.pass, &mut hub.effects);
        }
    }
}
