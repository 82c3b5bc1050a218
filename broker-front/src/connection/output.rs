//! What waits for a client's socket.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::Bytes;
use warren_amqp::{ContentHeader, FRAME_END, FrameHead, FrameKind, write_body};
use warren_proto::ConsumerId;
use warren_runtime::{Budget, Charge};

/// A body of this size is written from the buffer that it came in. A smaller one is cheaper to copy.
pub(crate) const BY_REFERENCE_BYTES: usize = 4096;
/// An idle connection keeps a buffer up to this size, so that confirms and single small deliveries allocate nothing.
const KEPT_BUFFER_BYTES: usize = 512;
/// From this length on, a buffer that has no room for more deliveries is followed by another.
const LONG_BUFFER_BYTES: usize = 64 * 1024;
/// Neighbouring deliveries to one consumer share a mark up to this size, so that credit still returns in steps.
const MERGED_MARK_BYTES: u64 = 32 * 1024;

/// Frames in one buffer, with large bodies spliced in by reference.
#[derive(Debug)]
pub(crate) struct Output {
    buffer: Vec<u8>,
    /// How much of `buffer` has been written.
    sent: usize,
    /// Each body, with the offset in `buffer` that it goes before. What earlier buffers have left unsent counts as bodies.
    bodies: VecDeque<(usize, Bytes)>,
    body_bytes: usize,
    /// Bytes written since the connection began.
    written: u64,
    marks: VecDeque<Mark>,
    /// How much of what is unsent the marks cover.
    marked_bytes: usize,
    /// The buffer, while a socket leaves it waiting.
    charge: Charge,
}

/// A stretch of deliveries, whose credit returns once it has been written.
#[derive(Debug)]
struct Mark {
    end: u64,
    frame_bytes: usize,
    consumer: ConsumerId,
    record_bytes: u64,
}

impl Output {
    pub fn new(budget: &Budget) -> Self {
        let (buffer, bodies, marks) = Default::default();
        Self { buffer, sent: 0, bodies, body_bytes: 0, written: 0, marks, marked_bytes: 0, charge: budget.charge(0) }
    }

    /// Where whole frames are appended.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Makes room for frames. A long buffer is set aside rather than grown, which would copy all that waits in it.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) {
        if self.buffer.len() >= LONG_BUFFER_BYTES && self.buffer.capacity() - self.buffer.len() < bytes {
            self.set_aside();
        }
        self.buffer.reserve(bytes);
    }

    fn set_aside(&mut self) {
        self.charge.set(0);
        let (frames, mut start) =
            (self.charge.budget().share(std::mem::take(&mut self.buffer)), std::mem::take(&mut self.sent));
        self.body_bytes += frames.len() - start;
        let bodies = std::mem::take(&mut self.bodies).into_iter().chain([(frames.len(), Bytes::new())]);
        let parts =
            bodies.flat_map(|(offset, body)| [frames.slice(std::mem::replace(&mut start, offset)..offset), body]);
        self.bodies = parts.filter(|part| !part.is_empty()).map(|part| (0, part)).collect();
    }

    pub fn unsent_bytes(&self) -> usize {
        self.buffer.len() - self.sent + self.body_bytes
    }

    /// What is unsent, less the deliveries that credit bounds.
    pub fn unsent_answer_bytes(&self) -> usize {
        self.unsent_bytes() - self.marked_bytes
    }

    /// Bytes appended since the connection began.
    pub fn end(&self) -> u64 {
        self.written + self.unsent_bytes() as u64
    }

    /// Appends a content header and its body, which lies within `source`.
    #[inline(always)]
    pub fn content(&mut self, channel: u16, properties: &[u8], body: &[u8], source: &Bytes, max_payload: usize) {
        ContentHeader { body_size: body.len() as u64, properties }.write(channel, &mut self.buffer);
        if body.len() < BY_REFERENCE_BYTES {
            return write_body(channel, body, max_payload, &mut self.buffer);
        }
        for piece in body.chunks(max_payload) {
            self.buffer.extend_from_slice(&FrameHead { kind: FrameKind::Body, channel, size: piece.len() }.to_bytes());
            self.bodies.push_back((self.buffer.len(), source.slice_ref(piece)));
            self.buffer.push(FRAME_END);
        }
        self.body_bytes += body.len();
    }

    /// Notes that everything from `start` on delivers `record_bytes` to a consumer.
    pub fn mark(&mut self, start: u64, consumer: ConsumerId, record_bytes: u64) {
        let end = self.end();
        let frame_bytes = (end - start) as usize;
        self.marked_bytes += frame_bytes;
        match self.marks.back_mut() {
            Some(last) if (last.end, last.consumer) == (start, consumer) && last.record_bytes < MERGED_MARK_BYTES => {
                last.end = end;
                last.frame_bytes += frame_bytes;
                last.record_bytes += record_bytes;
            }
            _ => self.marks.push_back(Mark { end, frame_bytes, consumer, record_bytes }),
        }
    }

    pub fn rename_consumers(&mut self, rename: impl Fn(ConsumerId) -> ConsumerId) {
        self.marks.iter_mut().for_each(|mark| mark.consumer = rename(mark.consumer));
    }

    /// Fills `slices` with the start of what is unsent, and says how many it used.
    pub fn slices<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let mut start = self.sent;
        let bodies = self.bodies.iter().map(|(offset, body)| (*offset, &body[..]));
        let parts = bodies
            .chain([(self.buffer.len(), &[][..])])
            .flat_map(|(offset, body)| [&self.buffer[std::mem::replace(&mut start, offset)..offset], body]);
        let mut used = 0;
        for (slice, part) in slices.iter_mut().zip(parts.filter(|part| !part.is_empty())) {
            *slice = IoSlice::new(part);
            used += 1;
        }
        used
    }

    /// Drops `bytes` that have been written, and reports the record bytes of each delivery that is now out.
    pub fn advance(&mut self, bytes: usize, mut delivered: impl FnMut(ConsumerId, u64)) {
        let mut left = bytes.min(self.unsent_bytes());
        self.written += left as u64;
        while let Some((offset, body)) = self.bodies.front_mut().filter(|(offset, _)| *offset < self.sent + left) {
            left -= *offset - self.sent;
            self.sent = *offset;
            let taken = left.min(body.len());
            (left, self.body_bytes) = (left - taken, self.body_bytes - taken);
            bytes::Buf::advance(body, taken);
            self.bodies.pop_front_if(|(_, body)| body.is_empty());
        }
        self.sent += left;
        while let Some(mark) = self.marks.front_mut() {
            let unsent = mark.frame_bytes.min(mark.end.saturating_sub(self.written) as usize);
            self.marked_bytes -= std::mem::replace(&mut mark.frame_bytes, unsent) - unsent;
            let Some(mark) = self.marks.pop_front_if(|_| unsent == 0) else { break };
            delivered(mark.consumer, mark.record_bytes);
        }
        self.tidy();
    }

    /// Forgets everything, for a socket that is gone.
    pub fn discard(&mut self) {
        self.advance(usize::MAX, |_, _| {});
    }

    fn tidy(&mut self) {
        if self.unsent_bytes() == 0 {
            self.sent = 0;
            self.buffer.clear();
            let lists =
                self.bodies.capacity() * size_of::<(usize, Bytes)>() + self.marks.capacity() * size_of::<Mark>();
            if self.buffer.capacity().max(lists) > KEPT_BUFFER_BYTES {
                (self.buffer, self.bodies, self.marks) = Default::default();
            }
            return self.charge.set(0);
        }
        if self.sent > self.buffer.len() / 2 {
            self.buffer.drain(..self.sent);
            self.bodies.iter_mut().for_each(|(offset, _)| *offset -= self.sent);
            self.sent = 0;
        }
        self.charge.set(self.buffer.capacity());
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use warren_amqp::write_content;

    use super::*;

    #[test]
    fn what_waits_for_a_slow_socket_is_not_moved_as_more_comes_and_is_charged_until_it_has_left() {
        let budget = Budget::new(0);
        let mut output = Output::new(&budget);
        let mut first_after_more = || {
            output.reserve(LONG_BUFFER_BYTES);
            output.buffer().extend_from_slice(&[0; LONG_BUFFER_BYTES]);
            output.advance(0, |_, _| {});
            let mut slices = [IoSlice::new(&[])];
            output.slices(&mut slices);
            slices[0].as_ptr_range()
        };
        let first = first_after_more();
        assert!((1..10).all(|_| first_after_more() == first));
        assert_eq!(budget.used_bytes(), 10 * LONG_BUFFER_BYTES);
        output.advance(7 * LONG_BUFFER_BYTES, |_, _| {});
        assert_eq!(budget.used_bytes(), 3 * LONG_BUFFER_BYTES);
    }

    #[test]
    fn a_backlog_that_ends_in_a_small_buffer_leaves_no_list_behind() {
        let mut output = Output::new(&Budget::new(0));
        for bytes in [LONG_BUFFER_BYTES; 50].into_iter().chain([10]) {
            output.reserve(bytes);
            output.buffer().extend_from_slice(&vec![0; bytes]);
        }
        output.discard();
        assert_eq!(output.bodies.capacity(), 0);
    }

    proptest! {
        #[test]
        fn bytes_leave_in_order_and_credit_follows_them_however_much_each_write_takes(
            steps in vec((0..10_000usize, 0..12_000usize, any::<bool>()), 1..12),
        ) {
            let budget = Budget::new(0);
            let (mut output, mut expected, mut socket) = (Output::new(&budget), Vec::new(), Vec::<u8>::new());
            let (mut ends, mut credited) = (Vec::new(), 0);
            let flush = std::iter::repeat_n((None, usize::MAX, false), 50);
            let steps = steps.into_iter().map(|(size, room, is_long)| (Some(size), room, is_long));
            for (size, room, is_long) in steps.chain(flush) {
                if is_long {
                    output.set_aside();
                }
                if let Some(size) = size {
                    let (body, start) = ((0..size).map(|n| n as u8).collect::<Bytes>(), output.end());
                    output.content(1, &[0, 0], &body, &body, 4088);
                    output.mark(start, ConsumerId(ends.len() as u64), 1);
                    write_content(1, &[0, 0], &body, 4088, &mut expected);
                    ends.push(expected.len());
                }
                let (mut slices, before) = ([IoSlice::new(&[]); 4], socket.len());
                let used = output.slices(&mut slices);
                socket.extend(slices[..used].iter().flat_map(|slice| slice.iter()).take(room));
                output.advance(socket.len() - before, |_, bytes| credited += bytes as usize);
                prop_assert_eq!(credited, ends.iter().filter(|&&end| end <= socket.len()).count());
                prop_assert_eq!(output.unsent_answer_bytes(), 0);
            }
            prop_assert_eq!(socket, expected);
            prop_assert_eq!(budget.used_bytes(), 0);
        }
    }
}
