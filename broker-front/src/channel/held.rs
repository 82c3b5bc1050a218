//! Frames that wait their turn, as they came.

use warren_amqp::Frame;

#[derive(Debug, Default)]
pub(super) struct Held {
    bytes: Vec<u8>,
    /// Where the first frame starts.
    start: usize,
}

impl Held {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn frames(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// Adds a frame, and says how many bytes that took.
    pub fn push(&mut self, frame: Frame<'_>) -> usize {
        let before = self.bytes.len();
        frame.write(&mut self.bytes);
        self.bytes.len() - before
    }

    /// Drops all but the last `bytes`, and says how many that was.
    pub fn keep_last(&mut self, bytes: usize) -> usize {
        let dropped = self.frames().len() - bytes;
        self.start += dropped;
        if self.start >= bytes {
            *self = Self { bytes: self.frames().to_vec(), start: 0 };
        }
        dropped
    }
}
