//! What follows from a sink's answer.

use std::time::Duration;

use warren_proto::properties::Properties;
use warren_show::json::text;

use super::{Breaker, Effect, Engine, Entry};
use crate::{Id, Message, Notice, Outcome, Refusals, Side, Verdict};

/// How often one message may be put off, going alone, before the others are let past it.
const MAX_TRIES: u8 = 6;
/// How often the messages that were let past, or had no route, are offered again.
const ASIDE_PERIOD: Duration = Duration::from_secs(30);

/// Half of a quorum queue's default delivery limit, which leaves the other half for restarts. When the source fails
/// while it has an unmoved message that has gone back to it this often, the shovel ends and does not ask for it again.
pub(super) const MAX_RETURNS: i64 = 10;

impl Engine {
    pub(super) fn judge(&mut self, id: Id, verdict: Verdict, now: Duration) {
        let Some(mut entry) = self.sent.remove(&id) else { return };
        let is_trial = self.breaker == Breaker::HalfOpen;
        if is_trial && !matches!(verdict, Verdict::Later(_)) {
            self.breaker = Breaker::Closed;
        }
        if self.breaker == Breaker::Closed && !matches!(verdict, Verdict::Later(_)) {
            self.sink.made_progress();
        }
        if entry.is_suspect && matches!(verdict, Verdict::Refused(_)) {
            self.waiting.values_mut().for_each(|other| other.is_suspect = false);
        }
        entry.is_suspect = false;
        let dead_letters = self.options.refusals == Refusals::DeadLetter && !entry.is_kept;
        match verdict {
            Verdict::Taken => _ = self.worn.remove(&id),
            Verdict::Refused(_) | Verdict::Unroutable(_) if dead_letters => _ = self.worn.remove(&id),
            _ => self.worn.extend((entry.receipt.is_some() && is_worn(&entry.message)).then_some(id)),
        }
        match verdict {
            _ if entry.receipt.is_none() => self.release(&entry),
            Verdict::Taken => {
                self.status.moved += 1;
                self.status.moved_bytes += entry.message.body.len() as u64;
                self.status.kept -= u64::from(entry.is_kept);
                self.source.made_progress();
                self.settle(&entry, Outcome::Ack);
            }
            Verdict::Refused(cause) | Verdict::Unroutable(cause) if dead_letters => {
                self.status.dead_lettered += 1;
                self.report(&entry, &cause, true);
                self.settle(&entry, Outcome::Reject);
            }
            Verdict::Refused(cause) => self.keep(&entry, &cause),
            Verdict::Later(cause) if !entry.is_kept => {
                self.open_breaker(&cause, now);
                entry.tries += u8::from(is_trial);
                if entry.tries < MAX_TRIES {
                    self.waiting.insert(id, entry);
                } else {
                    self.put_aside(id, entry, &cause, now);
                }
            }
            Verdict::Unroutable(cause) | Verdict::Later(cause) => self.put_aside(id, entry, &cause, now),
        }
    }

    fn open_breaker(&mut self, cause: &str, now: Duration) {
        if !matches!(self.breaker, Breaker::Open(_)) {
            let delay = self.sink.back_off(cause, &self.options);
            self.breaker = Breaker::Open(now.saturating_add(delay));
            self.tell_pause(Side::Sink, cause, Some(delay), now);
        }
    }

    fn settle(&mut self, entry: &Entry, outcome: Outcome) {
        self.settled.extend(entry.receipt.map(|receipt| (receipt, outcome)));
        self.release(entry);
    }

    /// Leaves a message with its source, and forgets it.
    fn keep(&mut self, entry: &Entry, cause: &str) {
        if entry.is_kept {
            return self.release(entry);
        }
        self.status.kept += 1;
        self.report(entry, cause, false);
        self.settle(entry, Outcome::Keep);
    }

    /// The same, but it is offered again from memory if there is room. Putting it back in its queue would count as a
    /// delivery, and a quorum queue drops a message after so many.
    fn put_aside(&mut self, id: Id, entry: Entry, cause: &str, now: Duration) {
        self.keep(&entry, cause);
        if self.aside_bytes < self.options.window_bytes {
            self.aside_bytes += entry.message.size();
            self.aside.insert(id, Entry { is_kept: true, ..entry });
            self.retry_aside_at.get_or_insert(now + ASIDE_PERIOD);
        }
    }

    fn report(&mut self, entry: &Entry, cause: &str, is_dead_lettered: bool) {
        let id = Properties::parse(&entry.message.properties).ok().and_then(|properties| properties.message_id);
        let message = match (self.unit.zip(entry.receipt), id) {
            (Some((unit, number)), _) => format!("{unit} {number}"),
            (None, Some(id)) => format!("message {:?}", text(id)),
            (None, None) => format!("a message with the key {:?}", text(entry.message.routing_key())),
        };
        self.effects.push(Effect::Notice(Notice::Refused { message, cause: cause.into(), is_dead_lettered }));
    }
}

/// The header alone may be left over from another queue.
fn is_worn(message: &Message) -> bool {
    let returns = || Properties::parse(&message.properties).ok()?.headers?.get("x-delivery-count")?.as_integer();
    message.redelivered && returns() >= Some(MAX_RETURNS)
}
