//! Variable-length integers, and the values that several parts of the format build from them.

use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};
use warren_proto::flow::Mark;
use warren_proto::{BatchSeq, FlowId, IdRange, MessageId, SessionId};

use super::entry::Position;

pub trait Put {
    fn put(&mut self, number: u64);

    /// A size, and then the bytes.
    fn put_bytes(&mut self, bytes: &[u8]);

    fn put_position(&mut self, position: Position) {
        self.put(position.term);
        self.put(position.index);
    }

    fn put_count(&mut self, count: usize) {
        self.put(count as u64);
    }

    /// The sub-queue goes in the low byte, to keep the number short.
    fn put_id(&mut self, id: MessageId) {
        self.put(id.0.rotate_left(8));
    }

    fn put_ids(&mut self, ids: IdRange) {
        self.put_id(ids.start);
        self.put(ids.len());
    }

    fn put_flow(&mut self, flow: FlowId) {
        self.put(flow.session.0);
        self.put(flow.serial);
    }

    fn put_mark(&mut self, mark: &Mark) {
        self.put(mark.last.0);
        self.put_count(mark.refused.len());
        for (batch, positions) in &mark.refused {
            self.put(batch.0);
            self.put_count(positions.len());
            positions.iter().flat_map(|range| [range.start, range.end]).for_each(|position| self.put(position.into()));
        }
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn put(&mut self, number: u64) {
        encode_varint(number, self);
    }

    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_count(bytes.len());
        self.extend_from_slice(bytes);
    }
}

/// Reads what [`Put`] wrote. `None` means that the bytes are not that.
pub struct Numbers<'a>(pub &'a [u8]);

impl Numbers<'_> {
    #[inline]
    pub fn next<T: TryFrom<u64>>(&mut self) -> Option<T> {
        decode_varint(&mut self.0).ok()?.try_into().ok()
    }

    /// A count, and then that many items.
    pub fn list<T, C: FromIterator<T>>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<C> {
        (0..self.next::<u64>()?).map(|_| item(self)).collect()
    }

    pub fn bytes(&mut self) -> Option<Bytes> {
        let size = self.next()?;
        self.0.split_off(..size).map(Bytes::copy_from_slice)
    }

    pub fn position(&mut self) -> Option<Position> {
        Some(Position { term: self.next()?, index: self.next()? })
    }

    pub fn id(&mut self) -> Option<MessageId> {
        Some(MessageId(self.next::<u64>()?.rotate_right(8)))
    }

    pub fn ids(&mut self) -> Option<IdRange> {
        Some(IdRange::new(self.id()?, self.next()?))
    }

    pub fn flow(&mut self) -> Option<FlowId> {
        Some(FlowId { session: SessionId(self.next()?), serial: self.next()? })
    }

    pub fn mark(&mut self) -> Option<Mark> {
        let last = BatchSeq(self.next()?);
        let refused = self.list(|n| Some((BatchSeq(n.next()?), n.list(|n| Some(n.next()?..n.next()?))?)))?;
        Some(Mark { last, refused })
    }
}
