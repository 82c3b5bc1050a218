//! The receiving end of a stream: order, repairs, and an exact count of what was lost.
//!
//! It never takes a piece below the one that it expects, which is also what makes a replayed datagram harmless.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::packet::{Ask, Beat, Piece};
use super::sender::KEEP;
use super::{Intake, Mode};

/// Bytes that may be held back behind a gap. Past it, the gap is given up.
const MAX_HELD_BYTES: usize = 16 * 1024 * 1024;

/// Pieces that are asked for at a time, so that repairs do not overrun the socket that lost them. The others wait.
const MAX_ASKED: usize = 64;

/// The pause before it asks again. It doubles while nothing comes.
const FIRST_ASK_PAUSE: Duration = Duration::from_millis(4);
const LAST_ASK_PAUSE: Duration = Duration::from_millis(128);

pub(super) struct Receiver {
    /// The number of the piece that is due, and one more than the highest that is known to have been sent.
    next: u64,
    known: u64,
    /// The messages that have been handed on or counted as missed. `None` until a late joiner has found its place.
    counted: Option<u64>,
    /// The latest beat's `next` and `messages`.
    beat: (u64, u64),
    /// The start of a unit that has been split.
    partial: Option<Vec<u8>>,
    /// Pieces that came early, each with its bytes beside it.
    held: BTreeMap<u64, (Piece<'static>, Vec<u8>)>,
    held_bytes: usize,
    /// What is missing below `scanned`.
    asked: BTreeSet<u64>,
    scanned: u64,
    ask_pause: Duration,
    asked_at: Instant,
    /// When it last had nothing to wait for, or something that it had asked for.
    hopeful_at: Instant,
    intake: Intake,
}

impl Receiver {
    /// One that has listened since the stream began.
    pub fn from_the_start(now: Instant) -> Self {
        Self { counted: Some(0), ..Self::joining_at(0, now) }
    }

    /// One to which nothing before piece `next` is of concern.
    pub fn joining_at(next: u64, now: Instant) -> Self {
        Self {
            next,
            known: next,
            counted: None,
            beat: (0, 0),
            partial: None,
            held: BTreeMap::new(),
            held_bytes: 0,
            asked: BTreeSet::new(),
            scanned: next,
            ask_pause: FIRST_ASK_PAUSE,
            asked_at: now,
            hopeful_at: now,
            intake: Intake::default(),
        }
    }

    /// What has happened since the last call.
    pub fn take_intake(&mut self) -> Intake {
        std::mem::take(&mut self.intake)
    }

    pub fn handle_piece(&mut self, number: u64, piece: Piece<'_>, now: Instant, deliver: &mut impl FnMut(&[u8])) {
        if number < self.next || number == u64::MAX || self.held.contains_key(&number) {
            return;
        }
        self.known = self.known.max(number + 1);
        if self.asked.remove(&number) {
            self.intake.repairs += 1;
            (self.ask_pause, self.hopeful_at) = (FIRST_ASK_PAUSE, now);
        }
        if piece.mode == Mode::BestEffort {
            self.give_up_below(number, deliver);
        }
        if number == self.next {
            self.take(piece, deliver);
            return self.take_held(deliver);
        }
        let Piece { mode, is_first, is_last, before, messages, bytes } = piece;
        self.held_bytes += held_size(bytes);
        self.held.insert(number, (Piece { mode, is_first, is_last, before, messages, bytes: &[] }, bytes.to_vec()));
        while self.held_bytes > MAX_HELD_BYTES
            && let Some((&first, _)) = self.held.first_key_value()
        {
            self.give_up_below(first, deliver);
        }
    }

    pub fn handle_beat(&mut self, beat: Beat, deliver: &mut impl FnMut(&[u8])) {
        self.known = self.known.max(beat.next);
        self.beat = self.beat.max((beat.next, beat.messages));
        self.give_up_below(if beat.mode == Mode::Repaired { beat.oldest.min(beat.next) } else { beat.next }, deliver);
    }

    /// Waits no longer for anything, and hands on what it holds.
    pub fn give_up(&mut self, deliver: &mut impl FnMut(&[u8])) {
        self.give_up_below(self.known, deliver);
    }

    fn give_up_below(&mut self, number: u64, deliver: &mut impl FnMut(&[u8])) {
        self.take_held(deliver);
        while self.next < number {
            self.next = self.held.first_key_value().map_or(number, |(&held, _)| held.min(number));
            self.partial = None;
            self.take_held(deliver);
        }
        while self.asked.first().is_some_and(|&asked| asked < self.next) {
            self.asked.pop_first();
        }
    }

    fn take_held(&mut self, deliver: &mut impl FnMut(&[u8])) {
        while let Some(entry) = self.held.first_entry().filter(|entry| *entry.key() == self.next) {
            let (piece, bytes) = entry.remove();
            self.held_bytes -= held_size(&bytes);
            self.take(Piece { bytes: &bytes, ..piece }, deliver);
        }
        if self.next == self.beat.0 {
            self.count_up_to(self.beat.1);
        }
    }

    /// Takes the piece that is due.
    fn take(&mut self, piece: Piece<'_>, deliver: &mut impl FnMut(&[u8])) {
        self.next += 1;
        if piece.is_first {
            self.count_up_to(piece.before);
            self.partial = (!piece.is_last).then(|| piece.bytes.to_vec());
        } else if let Some(partial) = &mut self.partial {
            partial.extend_from_slice(piece.bytes);
        } else {
            return;
        }
        if piece.is_last {
            deliver(self.partial.take().as_deref().unwrap_or(piece.bytes));
            self.intake.messages += u64::from(piece.messages);
            self.counted = Some(piece.before.saturating_add(piece.messages.into()));
        }
    }

    /// Counts as missed whatever it has not had of the stream's first `messages`.
    fn count_up_to(&mut self, messages: u64) {
        let counted = self.counted.get_or_insert(messages);
        if messages > *counted {
            self.intake.missed += messages - std::mem::replace(counted, messages);
            self.intake.gaps += 1;
        }
    }

    /// What to ask the sender for: what has newly gone missing, and in time all that is still missing.
    pub fn poll_asks(&mut self, now: Instant, deliver: &mut impl FnMut(&[u8])) -> Vec<Vec<Range<u64>>> {
        let mut wanted = Vec::new();
        if self.asked.is_empty() {
            (self.asked_at, self.hopeful_at, self.ask_pause) = (now, now, FIRST_ASK_PAUSE);
        } else if now - self.hopeful_at > KEEP {
            self.give_up(deliver);
        } else if now >= self.asked_at + self.ask_pause {
            (self.asked_at, self.ask_pause) = (now, LAST_ASK_PAUSE.min(self.ask_pause * 2));
            wanted.extend(&self.asked);
        }
        self.scanned = self.scanned.max(self.next);
        while self.scanned < self.known && self.asked.len() < MAX_ASKED {
            if !self.held.contains_key(&self.scanned) {
                self.asked.insert(self.scanned);
                wanted.push(self.scanned);
            }
            self.scanned += 1;
        }
        let runs = wanted.chunk_by(|this, next| this + 1 == *next);
        let ranges: Vec<_> = runs.map(|run| run[0]..run[0] + run.len() as u64).collect();
        ranges.chunks(Ask::MAX_RANGES).map(<[_]>::to_vec).collect()
    }

    /// When [`Self::poll_asks`] is next due, unless something comes.
    pub fn deadline(&self) -> Option<Instant> {
        (!self.asked.is_empty()).then(|| self.asked_at + self.ask_pause)
    }
}

fn held_size(bytes: &[u8]) -> usize {
    bytes.len() + 2 * size_of::<(Piece<'_>, Vec<u8>)>()
}
