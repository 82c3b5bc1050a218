//! Cuts a stream into frames, wherever reads happen to end.

use warren_amqp::{FRAME_END, FRAME_HEAD_BYTES, Frame, FrameError, FrameHead, FrameKind};

/// Keeps only the frame that a read ended in. A body frame is not even kept: it is passed on in pieces, each as a
/// frame of its own. Its last byte waits for the end marker, so no message is completed by an unsound frame.
#[derive(Debug, Default)]
pub(super) struct Reader {
    head: [u8; FRAME_HEAD_BYTES],
    head_bytes: usize,
    /// The frame whose head has been read. For a body, its size is what has not been passed on.
    open: Option<FrameHead>,
    payload: Vec<u8>,
    /// After an error, everything is discarded.
    lost: bool,
}

impl Reader {
    pub fn is_between_frames(&self) -> bool {
        self.open.is_none() && self.head_bytes == 0 && !self.lost
    }

    /// The next frame, taken from the start of `input`. With `None`, all of `input` has been taken.
    pub fn next<'frame, 'input: 'frame>(
        &'frame mut self,
        input: &mut &'input [u8],
        max_payload: usize,
    ) -> Result<Option<Frame<'frame>>, FrameError> {
        let Some(head @ FrameHead { kind, channel, size }) = self.head(input, max_payload)? else { return Ok(None) };
        if let Some((last, [end, rest @ ..])) = input.split_at_checked(size - self.payload.len()) {
            (*input, self.open) = (rest, None);
            if *end != FRAME_END {
                self.lost = true;
                return Err(FrameError::BadEnd(*end));
            }
            if self.payload.is_empty() {
                return Ok(Some(Frame { kind, channel, payload: last }));
            }
            self.payload.extend_from_slice(last);
            return Ok(Some(Frame { kind, channel, payload: &self.payload }));
        }
        self.open = Some(head);
        if kind == FrameKind::Body && size > 1 && !input.is_empty() {
            let payload;
            (payload, *input) = input.split_at(self.skip_body(input.len()));
            return Ok(Some(Frame { kind, channel, payload }));
        }
        self.payload.extend_from_slice(std::mem::take(input));
        Ok(None)
    }

    fn head(&mut self, input: &mut &[u8], max_payload: usize) -> Result<Option<FrameHead>, FrameError> {
        if self.lost {
            *input = &[];
            return Ok(None);
        }
        if self.open.is_some() {
            return Ok(self.open);
        }
        self.payload.clear();
        let part;
        (part, *input) = input.split_at(input.len().min(FRAME_HEAD_BYTES - self.head_bytes));
        self.head[self.head_bytes..][..part.len()].copy_from_slice(part);
        self.head_bytes += part.len();
        if self.head_bytes < FRAME_HEAD_BYTES {
            return Ok(None);
        }
        self.head_bytes = 0;
        FrameHead::parse(&self.head, max_payload).map(Some).inspect_err(|_| self.lost = true)
    }

    /// If the stream is inside a body frame: its channel, and how many of its bytes have not been passed on.
    pub fn open_body(&self) -> Option<(u16, usize)> {
        self.open.filter(|head| head.kind == FrameKind::Body).map(|head| (head.channel, head.size))
    }

    /// Takes up to `bytes` of the open body frame as passed on, and says how many it took.
    pub fn skip_body(&mut self, bytes: usize) -> usize {
        let Some(head) = &mut self.open else { return 0 };
        let taken = bytes.min(head.size.saturating_sub(1));
        head.size -= taken;
        taken
    }

    /// Gives back the buffer, unless a frame is waiting in it.
    pub fn free(&mut self) {
        if self.open.is_none() {
            self.payload = Vec::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn frames_come_out_the_same_wherever_reads_end(
            payloads in vec((any::<bool>(), vec(any::<u8>(), 0..20)), 0..8), read_bytes in 1..40usize,
        ) {
            let kind = |is_body| if is_body { FrameKind::Body } else { FrameKind::Method };
            let sent: Vec<_> =
                (0..).zip(payloads).map(|(channel, (body, bytes))| (kind(body), channel, bytes)).collect();
            let mut stream = Vec::new();
            for &(kind, channel, ref payload) in &sent {
                Frame { kind, channel, payload }.write(&mut stream);
            }
            let (mut reader, mut read) = (Reader::default(), Vec::<(FrameKind, u16, Vec<u8>)>::new());
            for mut input in stream.chunks(read_bytes) {
                while let Some(Frame { kind, channel, payload }) = reader.next(&mut input, 20).unwrap() {
                    match read.last_mut() {
                        Some((FrameKind::Body, last, body)) if *last == channel => body.extend(payload),
                        _ => read.push((kind, channel, payload.to_vec())),
                    }
                }
                reader.free();
            }
            prop_assert_eq!(read, sent);
        }
    }

    #[test]
    fn a_body_is_not_completed_before_its_end_marker_is_seen() {
        let (mut reader, mut input) = (Reader::default(), &b"\x03\x00\x01\x00\x00\x00\x03abc"[..]);
        assert_eq!(reader.next(&mut input, 9).unwrap().unwrap().payload, b"ab");
        assert_eq!(reader.next(&mut input, 9), Ok(None));
        assert_eq!(reader.next(&mut &b"d"[..], 9), Err(FrameError::BadEnd(b'd')));
    }
}
