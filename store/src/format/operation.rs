//! What a commit changed. Operations hold no file offsets, so they mean the same on every replica.

use std::borrow::Cow;

use bytes::Bytes;
use warren_proto::flow::Mark;
use warren_proto::{CatalogIndex, FlowId, IdRange, MessageId, QueueId};

use super::numbers::{Numbers, Put};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    /// The entry's next run, whose frame has this size, joins these queues under these first ids.
    Append {
        size: u32,
        count: u32,
        body_bytes: u32,
        targets: Cow<'a, [(QueueId, MessageId)]>,
    },
    Remove(QueueId, IdRange),
    Delete(QueueId),
    Returns(QueueId, IdRange, u32),
    Mark(FlowId, Cow<'a, Mark>),
    Unmark(FlowId),
    /// Nothing from this id on has been delivered. It holds only in the log's last commit.
    Undelivered(QueueId, MessageId),
    /// Remembered for Raft, and replicated.
    Note(Bytes),
    /// The leader knew the catalog up to here.
    Catalog(CatalogIndex),
    /// Remembered for Raft, by this replica alone.
    Facts(Bytes),
    /// The replicated entries after this index are void.
    Truncate(u64),
    /// Remembered for a queue's logic.
    Memo(QueueId, Bytes),
}

const NOTE: u8 = 7;

impl Operation<'_> {
    /// The messages that it adds.
    pub fn appended(&self) -> impl Iterator<Item = (QueueId, IdRange)> {
        let (count, targets) =
            if let Self::Append { count, targets, .. } = self { (*count, &**targets) } else { (0, &[][..]) };
        targets.iter().map(move |&(queue, first)| (queue, IdRange::new(first, count.into())))
    }

    /// The note that these operations start with, if they do.
    pub fn decode_note(bytes: &[u8]) -> Option<Bytes> {
        Numbers(bytes.strip_prefix(&[NOTE])?).bytes()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Append { size, count, body_bytes, targets } => {
                [0, *size, *count, *body_bytes].into_iter().for_each(|number| out.put(number.into()));
                out.put_count(targets.len());
                for &(queue, first) in targets.iter() {
                    out.put(queue.0);
                    out.put_id(first);
                }
            }
            Self::Remove(queue, ids) => {
                out.put(1);
                out.put(queue.0);
                out.put_ids(*ids);
            }
            Self::Delete(queue) => {
                out.put(2);
                out.put(queue.0);
            }
            Self::Returns(queue, ids, returns) => {
                out.put(3);
                out.put(queue.0);
                out.put_ids(*ids);
                out.put((*returns).into());
            }
            Self::Mark(flow, mark) => {
                out.put(4);
                out.put_flow(*flow);
                out.put_mark(mark);
            }
            Self::Unmark(flow) => {
                out.put(5);
                out.put_flow(*flow);
            }
            Self::Undelivered(queue, id) => {
                out.put(6);
                out.put(queue.0);
                out.put_id(*id);
            }
            Self::Note(note) => {
                out.put(NOTE.into());
                out.put_bytes(note);
            }
            Self::Catalog(index) => {
                out.put(8);
                out.put(index.0);
            }
            Self::Facts(facts) => {
                out.put(9);
                out.put_bytes(facts);
            }
            Self::Truncate(index) => {
                out.put(10);
                out.put(*index);
            }
            Self::Memo(queue, memo) => {
                out.put(11);
                out.put(queue.0);
                out.put_bytes(memo);
            }
        }
    }

    pub fn decode_all(bytes: &[u8]) -> Option<Vec<Operation<'static>>> {
        let (mut n, mut operations) = (Numbers(bytes), Vec::new());
        while !n.0.is_empty() {
            operations.push(match n.next::<u8>()? {
                0 => Operation::Append {
                    size: n.next()?,
                    count: n.next()?,
                    body_bytes: n.next()?,
                    targets: n.list(|n| Some((QueueId(n.next()?), n.id()?)))?,
                },
                1 => Operation::Remove(QueueId(n.next()?), n.ids()?),
                2 => Operation::Delete(QueueId(n.next()?)),
                3 => Operation::Returns(QueueId(n.next()?), n.ids()?, n.next()?),
                4 => Operation::Mark(n.flow()?, Cow::Owned(n.mark()?)),
                5 => Operation::Unmark(n.flow()?),
                6 => Operation::Undelivered(QueueId(n.next()?), n.id()?),
                NOTE => Operation::Note(n.bytes()?),
                8 => Operation::Catalog(CatalogIndex(n.next()?)),
                9 => Operation::Facts(n.bytes()?),
                10 => Operation::Truncate(n.next()?),
                11 => Operation::Memo(QueueId(n.next()?), n.bytes()?),
                _ => return None,
            });
        }
        Some(operations)
    }
}

#[cfg(test)]
mod tests {
    use warren_proto::{BatchSeq, SessionId};

    use super::*;

    #[test]
    fn every_operation_has_the_bytes_of_format_1() {
        let (queue, id, flow) =
            (QueueId(20), MessageId::first_in(3).plus(1), FlowId { session: SessionId(21), serial: 22 });
        let ids = IdRange::new(id, 23);
        let mark = Mark { last: BatchSeq(24), refused: [(BatchSeq(25), vec![1..2, 4..6])].into() };
        let append = Operation::Append { size: 300, count: 26, body_bytes: 27, targets: vec![(queue, id)].into() };
        let stored: [(Operation, &[u8]); 12] = [
            (append, &[0, 0xac, 2, 26, 27, 1, 20, 0x83, 2]),
            (Operation::Remove(queue, ids), &[1, 20, 0x83, 2, 23]),
            (Operation::Delete(queue), &[2, 20]),
            (Operation::Returns(queue, ids, 28), &[3, 20, 0x83, 2, 23, 28]),
            (Operation::Mark(flow, Cow::Owned(mark)), &[4, 21, 22, 24, 1, 25, 2, 1, 2, 4, 6]),
            (Operation::Unmark(flow), &[5, 21, 22]),
            (Operation::Undelivered(queue, id), &[6, 20, 0x83, 2]),
            (Operation::Note("n".into()), &[7, 1, b'n']),
            (Operation::Catalog(CatalogIndex(29)), &[8, 29]),
            (Operation::Facts("f".into()), &[9, 1, b'f']),
            (Operation::Truncate(30), &[10, 30]),
            (Operation::Memo(queue, "m".into()), &[11, 20, 1, b'm']),
        ];
        for (operation, bytes) in stored {
            let mut written = Vec::new();
            operation.encode(&mut written);
            assert_eq!((&written[..], Operation::decode_all(bytes)), (bytes, Some(vec![operation])));
        }
    }
}
