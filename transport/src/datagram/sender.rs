//! The sending end of a stream. It knows no receiver, and so waits for none.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::pacer::Pacer;
use super::packet::{Beat, Kind, Piece};
use super::seal::{HEADER_BYTES, Seal, TAG_BYTES};
use super::{MTU_RANGE, Medium, Mode, Terms};

/// What IPv6 and UDP put before a datagram, which is more than IPv4 and UDP do.
const IP_AND_UDP_BYTES: usize = 48;

/// What a seal and a piece's head add to its bytes.
const OVERHEAD_BYTES: usize = HEADER_BYTES + Piece::HEAD_BYTES + TAG_BYTES;

/// Unsent bytes from which it takes no more units: what one system call can take. The rest waits with its caller.
const MAX_UNSENT_BYTES: usize = 64 * 1024;

/// The silence after which it first says how far it has come. It says so again after twice as long, and so on.
const FIRST_BEAT: Duration = Duration::from_millis(2);

/// The longest silence.
const LAST_BEAT: Duration = Duration::from_secs(1);

/// How long a piece is kept for repairs, if the window does not fill first.
pub(super) const KEEP: Duration = Duration::from_secs(10);

/// The pause before a full socket is tried again.
const FULL_PAUSE: Duration = Duration::from_micros(500);

/// How long a full socket is waited for. After that, what it does not take is lost, as on a network.
const FULL_LIMIT: Duration = Duration::from_millis(100);

/// Waiting is forgiven at this fraction of the time without any, so a slow receiver costs at most about that much.
const FORGIVENESS: u32 = 20;

/// Where datagrams go.
pub(super) trait Outlet {
    /// Sends datagrams, and says how many there was room for.
    fn send(&mut self, datagrams: &[&[u8]]) -> usize;
}

struct Entry {
    datagram: Vec<u8>,
    /// The messages in the units that end here or earlier.
    messages: u64,
    made_at: Instant,
}

/// One stream's units, from when they are sealed until they leave its window.
pub struct Sender {
    pub(super) seal: Seal,
    pub(super) terms: Terms,
    /// What is kept for repairs, and then what has yet to be sent.
    log: VecDeque<Entry>,
    /// The numbers of its first entry, and of the first that has not been sent.
    oldest: u64,
    next: u64,
    kept_bytes: usize,
    unsent_bytes: usize,
    pushed_messages: u64,
    sent_messages: u64,
    pacer: Pacer,
    /// Whether the last flush left something for a full socket, when that was, and the waiting that is held against it.
    is_blocked: bool,
    flushed_at: Instant,
    waited: Duration,
    beats: u64,
    beat_pause: Duration,
    spoke_at: Instant,
}

impl Sender {
    pub(super) fn new(seal: Seal, terms: Terms, now: Instant) -> Self {
        Self {
            seal,
            terms,
            log: VecDeque::new(),
            oldest: 0,
            next: 0,
            kept_bytes: 0,
            unsent_bytes: 0,
            pushed_messages: 0,
            sent_messages: 0,
            pacer: Pacer::new(terms.bytes_per_second, now),
            is_blocked: false,
            flushed_at: now,
            waited: Duration::ZERO,
            beats: 0,
            beat_pause: FIRST_BEAT,
            spoke_at: now,
        }
    }

    /// The largest unit that is not split.
    pub fn capacity(&self) -> usize {
        self.terms.mtu.clamp(*MTU_RANGE.start(), *MTU_RANGE.end()) - IP_AND_UDP_BYTES - OVERHEAD_BYTES
    }

    /// Whether it should be given another unit.
    pub fn has_room(&self) -> bool {
        self.unsent_bytes < MAX_UNSENT_BYTES
    }

    /// Whether all that it was given has left.
    pub fn is_drained(&self) -> bool {
        self.unsent_bytes == 0
    }

    /// The messages that it has been given.
    pub fn pushed_messages(&self) -> u64 {
        self.pushed_messages
    }

    /// The messages that have left.
    pub fn sent_messages(&self) -> u64 {
        self.sent_messages
    }

    /// Adds a unit. If `more` follow at once, a nearly full one is padded: only datagrams of one size leave together.
    pub fn push(&mut self, unit: &[u8], messages: u16, more: bool, now: Instant) {
        let (capacity, mode, before) = (self.capacity(), self.terms.mode, self.pushed_messages);
        let count = unit.len().div_ceil(capacity).max(1);
        self.pushed_messages += u64::from(messages);
        for index in 0..count {
            let bytes = &unit[index * capacity..unit.len().min((index + 1) * capacity)];
            let piece = Piece { mode, is_first: index == 0, is_last: index + 1 == count, before, messages, bytes };
            let size = if more && bytes.len() >= capacity - capacity / 8 { capacity } else { bytes.len() };
            let number = self.oldest + self.log.len() as u64;
            let datagram = self.seal.close(Kind::Piece, number, size + OVERHEAD_BYTES, |out| {
                piece.write(out);
                out.resize(out.len() + size - bytes.len(), 0);
            });
            self.unsent_bytes += datagram.len();
            let messages = if piece.is_last { self.pushed_messages } else { before };
            self.log.push_back(Entry { datagram, messages, made_at: now });
        }
    }

    /// Has receivers count this many messages as missed.
    pub fn skip(&mut self, messages: u64, now: Instant) {
        self.pushed_messages += messages;
        self.push(&[], 0, false, now);
    }

    /// Sends what the pace allows, or a beat if one is due.
    pub(super) fn flush(&mut self, now: Instant, outlet: &mut impl Outlet) {
        let elapsed = now - std::mem::replace(&mut self.flushed_at, now);
        self.waited = match std::mem::take(&mut self.is_blocked) {
            true => self.waited + elapsed.min(FULL_LIMIT),
            false => self.waited.saturating_sub(elapsed / FORGIVENESS),
        };
        let first = (self.next - self.oldest) as usize;
        let due = within(self.log.range(first..), self.pacer.allowance(now));
        if !due.is_empty() {
            let mut gone = outlet.send(&due);
            // A UDP socket fills at the pace of this host's own network, and a Unix socket at that of its receiver.
            if gone > 0 && self.terms.medium != Medium::Unix {
                self.waited = Duration::ZERO;
            }
            if self.waited >= FULL_LIMIT {
                gone = due.len();
            }
            self.is_blocked = gone < due.len();
            let bytes = due[..gone].iter().map(|datagram| datagram.len()).sum();
            self.note_sent(gone, bytes, now);
        }
        self.trim(now);
        if now >= self.spoke_at + self.beat_pause {
            (self.spoke_at, self.beat_pause) = (now, LAST_BEAT.min(self.beat_pause * 2));
            outlet.send(&[&self.beat()]);
        }
    }

    fn note_sent(&mut self, count: usize, bytes: usize, now: Instant) {
        if count > 0 {
            self.next += count as u64;
            self.sent_messages = self.log[(self.next - self.oldest) as usize - 1].messages;
            (self.unsent_bytes, self.kept_bytes) = (self.unsent_bytes - bytes, self.kept_bytes + bytes);
            self.pacer.spend(bytes, now);
            self.hail(now);
        }
    }

    fn trim(&mut self, now: Instant) {
        let window_bytes = if self.terms.mode == Mode::Repaired { self.terms.window_bytes } else { 0 };
        while self.oldest < self.next
            && let Some(entry) = self.log.pop_front_if(|it| self.kept_bytes > window_bytes || now - it.made_at > KEEP)
        {
            (self.oldest, self.kept_bytes) = (self.oldest + 1, self.kept_bytes - entry.datagram.len());
        }
    }

    /// Has it say soon, and several times, how far it has come.
    pub(super) fn hail(&mut self, now: Instant) {
        (self.spoke_at, self.beat_pause) = (now, FIRST_BEAT);
    }

    fn beat(&mut self) -> Vec<u8> {
        let beat = Beat { mode: self.terms.mode, next: self.next, messages: self.sent_messages, oldest: self.oldest };
        self.beats += 1;
        self.seal.close(Kind::Beat, self.beats, 2 * OVERHEAD_BYTES, |out| beat.write(out))
    }

    /// When [`Self::flush`] is next due, unless more is pushed.
    pub(super) fn deadline(&self) -> Instant {
        let beat_at = self.spoke_at + self.beat_pause;
        let send_at = if self.is_blocked { self.flushed_at + FULL_PAUSE } else { self.pacer.ready_at() };
        if self.is_drained() { beat_at } else { beat_at.min(send_at) }
    }

    /// Sends one receiver what it has asked for, as far as its own `pacer` allows, and tells it what is gone.
    pub(super) fn repair(&mut self, missing: &[Range<u64>], pacer: &mut Pacer, now: Instant, outlet: &mut impl Outlet) {
        if missing.iter().any(|range| range.start < self.oldest) {
            outlet.send(&[&self.beat()]);
        }
        let index = |number: u64| (number.clamp(self.oldest, self.next) - self.oldest) as usize;
        let entries = missing.iter().flat_map(|range| self.log.range(index(range.start)..index(range.end)));
        let due = within(entries, pacer.allowance(now));
        let sent = outlet.send(&due);
        pacer.spend(due[..sent].iter().map(|datagram| datagram.len()).sum(), now);
    }
}

/// The first datagrams, up to the one that uses up `allowance`.
fn within<'a>(entries: impl Iterator<Item = &'a Entry>, mut allowance: usize) -> Vec<&'a [u8]> {
    let fits = |datagram: &&[u8]| {
        let left = allowance;
        allowance = left.saturating_sub(datagram.len());
        left > 0
    };
    entries.map(|entry| &entry.datagram[..]).take_while(fits).collect()
}
