//! What the two ends of a link remember of recent payloads, so that a body crosses once however it is sliced.
//!
//! The sender knows bytes by their address, which it holds on to so that it cannot be reused. Each frame tells the
//! receiver how many payloads to keep.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;

/// The most payload that is remembered, beyond the latest frame: a publisher's window, and so as far as partitions get
/// apart. What is mentioned later than that is sent again.
const MAX_RECALLED_BYTES: u64 = 4 * 1024 * 1024;

/// After this much payload with nothing mentioned twice, a link stops remembering, which costs time and cache.
const TRIAL_BYTES: u64 = 8 * 1024 * 1024;

/// It tries again after this much, or when it has been idle.
const TRIAL_PERIOD_BYTES: u64 = 32 * TRIAL_BYTES;

/// Some bytes of a payload, which is counted back from the frame that mentions them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    pub frames_back: u64,
    pub offset: u64,
    pub size: u64,
}

#[derive(Debug)]
struct Extent {
    bytes: Bytes,
    payload: u64,
    offset: u64,
}

/// The sender's side.
#[derive(Debug, Default)]
pub(super) struct Recall {
    /// By address. No two overlap.
    extents: BTreeMap<usize, Extent>,
    /// The size of each payload that is kept, and the addresses of its extents. Oldest first.
    kept: VecDeque<(u64, Vec<usize>)>,
    kept_bytes: u64,
    /// The number of the payload that is being gathered, and the addresses of its extents.
    payload: u64,
    addresses: Vec<usize>,
    /// Payload since anything was mentioned twice.
    fruitless_bytes: u64,
}

impl Recall {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.fruitless_bytes % TRIAL_PERIOD_BYTES < TRIAL_BYTES
    }

    /// Notes that remembering may pay.
    pub fn encourage(&mut self) {
        self.fruitless_bytes = 0;
    }

    /// Where each part of `buffer` is. `append` puts a part that is new in the payload, and gives its offset.
    pub fn locate(&mut self, buffer: &Bytes, pieces: &mut Vec<Piece>, mut append: impl FnMut(&Bytes) -> u64) {
        let Range { start, end } = buffer.as_ptr_range();
        let (start, end, mut at) = (start.addr(), end.addr(), start.addr());
        while at < end {
            let known = self.extents.range(..=at).next_back().filter(|&(from, known)| from + known.bytes.len() > at);
            let piece = if let Some((&from, known)) = known {
                self.fruitless_bytes = 0;
                let (offset, size) = (known.offset + (at - from) as u64, (from + known.bytes.len()).min(end) - at);
                Piece { frames_back: self.payload - known.payload, offset, size: size as u64 }
            } else {
                let until = self.extents.range(at..end).next().map_or(end, |(&next, _)| next);
                let bytes = buffer.slice(at - start..until - start);
                let offset = append(&bytes);
                self.extents.insert(at, Extent { bytes, payload: self.payload, offset });
                self.addresses.push(at);
                Piece { frames_back: 0, offset, size: (until - at) as u64 }
            };
            at += piece.size as usize;
            match pieces.last_mut() {
                Some(last) if last.frames_back == piece.frames_back && last.offset + last.size == piece.offset => {
                    last.size += piece.size;
                }
                _ => pieces.push(piece),
            }
        }
    }

    /// Ends a frame, and says how many payloads both ends keep: `frames` at most, or if `None` no more than before.
    pub fn finish(&mut self, payload_bytes: u64, frames: Option<u16>) -> u16 {
        let most = if self.is_on() { frames.map_or(self.kept.len(), usize::from) } else { 0 };
        if payload_bytes > 0 {
            self.kept.push_back((payload_bytes, std::mem::take(&mut self.addresses)));
            self.kept_bytes += payload_bytes;
            self.payload += 1;
            // One large message is one chance, like any other.
            self.fruitless_bytes = self.fruitless_bytes.wrapping_add(payload_bytes.min(TRIAL_BYTES / 8));
        }
        let latest_bytes = self.kept.back().map_or(0, |(bytes, _)| *bytes);
        while (self.kept.len() > most || self.kept_bytes > MAX_RECALLED_BYTES + latest_bytes)
            && let Some((bytes, addresses)) = self.kept.pop_front()
        {
            self.kept_bytes -= bytes;
            addresses.iter().for_each(|address| _ = self.extents.remove(address));
        }
        self.kept.len() as u16
    }
}

/// The receiver's side: the payloads that the sender may mention again, latest first.
#[derive(Debug, Default)]
pub struct Payloads(VecDeque<Bytes>);

impl Payloads {
    /// Adds the payload of a frame that has been read, and keeps as many as that frame says.
    pub fn keep(&mut self, payload: Bytes, count: u16) {
        if !payload.is_empty() {
            self.0.push_front(payload);
        }
        self.0.truncate(count.into());
    }

    pub(super) fn get(&self, frames_back: u64) -> Option<&Bytes> {
        self.0.get(usize::try_from(frames_back).ok()?.checked_sub(1)?)
    }
}
