//! What follows when a ramp's run ends.

use std::mem::take;
use std::time::Duration;

use super::verdicts::MAX_RETURNS;
use super::{Breaker, Effect, Engine, Life};
use crate::{Fault, FaultKind, GiveUp, Notice, Side, Verdict};

/// How long the same cause of a pause goes untold.
const QUIET_PERIOD: Duration = Duration::from_secs(30);

impl Engine {
    pub(super) fn source_ended(&mut self, result: Result<(), Fault>, now: Duration) {
        let fault = match result {
            Err(fault) if !is_final(&fault) => fault,
            // What came before a bad line is still moved.
            result => {
                (self.source.life, self.exhausted) = (Life::Gone, Some(result));
                return;
            }
        };
        // Acks may have been lost with it, so the work may not be done after all.
        self.ending.take_if(|ending| ending.deadline.is_none());
        self.exhausted = None;

        // It will give again all that it has not seen settled.
        for entry in take(&mut self.waiting).into_values().chain(take(&mut self.aside).into_values()) {
            self.release(&entry);
        }
        self.status.resent += self.sent.values_mut().filter_map(|entry| entry.receipt.take()).count() as u64;
        self.status.kept = 0;
        self.settled.clear();
        self.free.add(take(&mut self.granted));
        self.fail(Side::Source, if self.worn.is_empty() { fault } else { worn_out(&fault) }, now);
    }

    pub(super) fn sink_ended(&mut self, result: Result<(), Fault>, now: Duration) {
        let fault = match result {
            Err(fault) if self.sink.life != Life::Stopping => fault,
            _ => {
                self.sink.life = Life::Gone;
                return self.halt_unless_ending(now);
            }
        };
        let is_poisoned = fault.kind == FaultKind::Refused && self.sink.is_up() && !self.sent.is_empty();
        if let (true, 1, Some(&culprit)) = (is_poisoned, self.sent.len(), self.sent.keys().next()) {
            self.judge(culprit, Verdict::Refused(fault.text.as_str().into()), now);
        }
        for (id, mut entry) in take(&mut self.sent) {
            if entry.receipt.is_none() {
                self.release(&entry);
                continue;
            }
            entry.is_suspect |= is_poisoned;
            self.status.resent += u64::from(!std::mem::replace(&mut entry.is_resent, true));
            self.waiting.insert(id, entry);
        }
        if is_poisoned {
            self.sink.life = Life::Down(now);
        } else {
            self.breaker = Breaker::HalfOpen;
            self.fail(Side::Sink, fault, now);
        }
    }

    fn halt_unless_ending(&mut self, now: Duration) {
        if self.ending.is_none() {
            self.halt(Err(FaultKind::Broken.because("the destination has stopped")), now);
        }
    }

    /// Has a ramp started again after a while, or gives up.
    fn fail(&mut self, side: Side, fault: Fault, now: Duration) {
        self.status.failures += 1;
        let ramp = if side == Side::Source { &mut self.source } else { &mut self.sink };
        let is_mistake = matches!(fault.kind, FaultKind::Denied | FaultKind::NotFound | FaultKind::Refused)
            && self.status.moved == 0;
        let gives_up = match self.options.give_up {
            GiveUp::Never => false,
            GiveUp::OnMistake => is_mistake,
            GiveUp::OnFirstFailure => is_mistake || !ramp.has_been_ready,
            GiveUp::Always => true,
        };
        if gives_up || is_final(&fault) || self.ending.is_some() {
            ramp.life = Life::Gone;
            if self.ending.is_none() {
                self.halt(Err(fault.kind.because(format_args!("{side}: {fault}"))), now);
            }
            return;
        }
        if matches!(ramp.life, Life::Up(since) if now.saturating_sub(since) > QUIET_PERIOD) {
            ramp.made_progress();
        }
        let delay = ramp.back_off(&fault.text, &self.options);
        ramp.life = Life::Down(now.saturating_add(delay));
        self.tell_pause(side, &fault.text, Some(delay), now);
    }

    pub(super) fn tell_pause(&mut self, side: Side, cause: &str, delay: Option<Duration>, now: Duration) {
        let pause = (side, cause.to_owned());
        if self.told.as_ref().is_none_or(|(told, at)| *told != pause || now.saturating_sub(*at) > QUIET_PERIOD) {
            (self.told, self.owes_resumed) = (Some((pause, now)), true);
            self.effects.push(Effect::Notice(Notice::Paused { side, cause: cause.into(), delay }));
        }
    }
}

fn is_final(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Input | FaultKind::Broken | FaultKind::Worn)
}

fn worn_out(fault: &Fault) -> Fault {
    FaultKind::Worn.because(format_args!(
        "a message that the destination does not take has gone back to its queue more than {MAX_RETURNS} times, and a \
         delivery limit may drop it; mend the destination or take the message out, then start again ({fault})"
    ))
}
