//! What the first 16 bytes of a body say about its message.
//!
//! ```text
//! bits:  8      20      12          8          40         40
//!      ┌──────┬───────┬───────────┬──────────┬──────────┬──────────┐
//!      │ 0xF7 │  run  │ publisher │ priority │ sequence │ due time │
//!      └──────┴───────┴───────────┴──────────┴──────────┴──────────┘
//! ```

use std::time::Duration;

pub const STAMP_BYTES: usize = 16;
pub const RUN_BITS: u32 = 20;
/// No UTF-8 text holds this byte, so other programs' messages are seldom taken for ours.
const MAGIC: u64 = 0xF7;
const FIELD_MASK: u64 = (1 << 40) - 1;
/// The due time wraps after 30 hours in this unit, so a longer latency would be under-reported.
const TICK_NANOS: u64 = 100;

/// A series of messages that must reach a queue's consumers in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane(u64);

impl Lane {
    pub fn new(run: u32, publisher: u16, priority: u8) -> Self {
        Self(MAGIC << 40 | u64::from(run) << 20 | u64::from(publisher) << 8 | u64::from(priority))
    }

    pub fn publisher(self) -> u16 {
        (self.0 >> 8) as u16 & 0xFFF
    }

    pub fn run(self) -> u32 {
        (self.0 >> 20) as u32 & ((1 << RUN_BITS) - 1)
    }
}

/// A time, counted from the start of this process's run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticks(u64);

impl Ticks {
    pub fn new(since_epoch: Duration) -> Self {
        Self((since_epoch.as_nanos() as u64 / TICK_NANOS) & FIELD_MASK)
    }

    pub fn nanos_since(self, earlier: Self) -> u64 {
        (self.0.wrapping_sub(earlier.0) & FIELD_MASK) * TICK_NANOS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub lane: Lane,
    /// Its place among the lane's messages to one queue, from zero.
    pub sequence: u64,
    /// When it should have been sent.
    pub due: Ticks,
}

impl Stamp {
    /// Does nothing to a body that is too short for it.
    pub fn write(self, body: &mut [u8]) {
        if let Some(start) = body.first_chunk_mut::<STAMP_BYTES>() {
            let bits = u128::from(self.lane.0) << 80 | u128::from(self.sequence) << 40 | u128::from(self.due.0);
            *start = bits.to_be_bytes();
        }
    }

    pub fn read(body: &[u8]) -> Option<Self> {
        let bits = u128::from_be_bytes(*body.first_chunk()?);
        let (lane, sequence, due) = ((bits >> 80) as u64, (bits >> 40) as u64 & FIELD_MASK, bits as u64 & FIELD_MASK);
        (lane >> 40 == MAGIC).then_some(Self { lane: Lane(lane), sequence, due: Ticks(due) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_fields_do_not_spill_into_each_other() {
        for (run, sequence) in [(0, FIELD_MASK), ((1 << RUN_BITS) - 1, 0)] {
            let stamp = Stamp { lane: Lane::new(run, 4095, 255), sequence, due: Ticks(FIELD_MASK) };
            let mut body = [0; STAMP_BYTES];
            stamp.write(&mut body);
            assert_eq!((Stamp::read(&body), stamp.lane.run()), (Some(stamp), run));
        }
    }

    #[test]
    fn short_and_foreign_bodies_have_no_stamp() {
        assert_eq!([Stamp::read(&[0xF7; 15]), Stamp::read(b"{\"order\": 12345678}")], [None, None]);
    }

    #[test]
    fn latency_is_right_across_the_wrap() {
        let wrap = Duration::from_nanos((FIELD_MASK + 1) * TICK_NANOS);
        let step = Duration::from_micros(5);
        assert_eq!(Ticks::new(wrap + step).nanos_since(Ticks::new(wrap - step)), 10_000);
    }
}
