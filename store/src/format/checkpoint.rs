//! A checkpoint is the inventory at one point of the log, so that a restart replays only what follows.
//!
//! ```text
//! magic (8) │ version (4) │ body size (8) │ body │ checksum (4)
//! ```

use warren_proto::{CatalogIndex, IdRange, MessageId, QueueId};

use super::FORMAT_VERSION;
use super::entry::Position;
use super::numbers::{Numbers, Put};
use super::segment::{Place, Segment, SegmentId, SegmentKind};
use crate::disk::File;
use crate::error::Result;
use crate::inventory::{Extent, Index, Inventory, Lane, Ledger, Tier};

const MAGIC: &[u8; 8] = b"WarrenCp";
const HEADER_BYTES: usize = 20;

/// Each checkpoint is written to both, in turn. So one is whole at every moment, and damage to one loses nothing.
pub const CHECKPOINT_FILES: [&str; 2] = ["a.checkpoint", "b.checkpoint"];

/// What a checkpoint says besides the inventory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// Rises with each checkpoint.
    pub generation: u64,
    /// The last commit that it includes. The log was synced that far.
    pub position: Position,
    /// The log segment that was open. It has no footer yet, so recovery reads it from its start.
    pub open_segment: u32,
    /// How much of that segment was synced.
    pub open_size: u32,
}

pub fn encode(head: Head, inventory: &Inventory) -> Vec<u8> {
    let mut out = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &[0; 8]].concat();
    let Head { generation, position, open_segment, open_size } = head;
    for number in [generation, position.term, position.index, open_segment.into(), open_size.into()] {
        out.put(number);
    }

    let named = || inventory.segments.iter().filter(|(id, held)| id.kind != SegmentKind::Spill && held.is_named());
    out.put_count(named().count());
    for (id, held) in named() {
        put_segment(&mut out, id);
        out.put(held.salt.into());
        out.put(held.size);
        out.put(held.last_index);
    }
    put_ledger(&mut out, &inventory.ledger);
    out.put_count(inventory.marks.len());
    for (flow, mark) in &inventory.marks {
        out.put_flow(*flow);
        out.put_mark(mark);
    }
    let logged = || inventory.queues.iter().filter(|(_, queue)| queue.has_logged());
    out.put_count(logged().count());
    for (id, queue) in logged() {
        out.put(id.0);
        out.put_count(queue.returns.iter().count());
        for (ids, returns) in queue.returns.iter() {
            out.put_ids(ids);
            out.put(returns.into());
        }
        out.put_count(queue.lanes.len());
        queue.lanes.iter().for_each(|lane| put_lane(&mut out, lane));
    }
    for (id, queue) in logged().filter(|(_, queue)| !queue.memo.is_empty()) {
        out.put(id.0);
        out.put_bytes(&queue.memo);
    }

    let body_size = (out.len() - HEADER_BYTES) as u64;
    out[HEADER_BYTES - 8..HEADER_BYTES].copy_from_slice(&body_size.to_le_bytes());
    out.extend(crc32fast::hash(&out).to_le_bytes());
    out
}

fn put_ledger(out: &mut Vec<u8>, ledger: &Ledger) {
    out.put_bytes(&ledger.facts);
    out.put_position(ledger.purged);
    out.put_position(ledger.applied);
    out.put(ledger.catalog.0);
    out.put_count(ledger.terms.len());
    ledger.terms.iter().for_each(|first| out.put_position(*first));
    for entries in [Vec::from_iter(&ledger.note), Vec::from_iter(&ledger.pending)] {
        out.put_count(entries.len());
        for (position, bytes) in entries {
            out.put_position(*position);
            out.put_bytes(bytes);
        }
    }
}

fn decode_ledger(n: &mut Numbers) -> Option<Ledger> {
    let entry = |n: &mut Numbers| Some((n.position()?, n.bytes()?));
    Some(Ledger {
        facts: n.bytes()?,
        purged: n.position()?,
        applied: n.position()?,
        catalog: CatalogIndex(n.next()?),
        terms: n.list(Numbers::position)?,
        note: n.list::<_, Vec<_>>(entry)?.pop(),
        pending: n.list(entry)?,
    })
}

fn put_segment(out: &mut Vec<u8>, id: SegmentId) {
    out.put(u64::from(id.number) << 2 | id.kind as u64);
}

fn put_lane(out: &mut Vec<u8>, lane: &Lane) {
    let shelf = lane.shelf(Tier::Logged);
    out.put_id(lane.next);
    out.put_count(shelf.live.range_count());
    let mut ranges = Ranges::of(lane.next);
    shelf.live.ranges().for_each(|ids| ranges.put(out, ids));

    let sealed = || shelf.extents.iter().filter_map(|extent| Some((extent, extent.index.place()?)));
    out.put_count(sealed().count());
    let mut ranges = Ranges::of(lane.next);
    for (extent, index) in sealed() {
        ranges.put(out, extent.ids);
        put_segment(out, extent.segment);
        out.put(index.offset.into());
        out.put(index.size.into());
    }
}

/// Rising ranges of one sub-queue, each as its gap from the one before and its length.
struct Ranges(MessageId);

impl Ranges {
    fn of(id: MessageId) -> Self {
        Self(MessageId::first_in(id.sub_queue()))
    }

    fn put(&mut self, out: &mut Vec<u8>, ids: IdRange) {
        out.put(ids.start.0.wrapping_sub(self.0.0));
        out.put(ids.len());
        self.0 = ids.end;
    }

    fn next(&mut self, numbers: &mut Numbers) -> Option<IdRange> {
        let ids = IdRange::new(self.0.plus(numbers.next()?), numbers.next()?);
        self.0 = ids.end;
        Some(ids)
    }
}

/// Reads one checkpoint file, of `size` bytes.
pub fn read(file: &File, size: u64) -> Result<(Head, Inventory)> {
    let bytes = file.read_at(0, size as usize)?;
    let damaged = || file.damage(0, "the checkpoint's checksum is wrong");
    let (version, body) = verify(&bytes).ok_or_else(damaged)?;
    if version > FORMAT_VERSION {
        return Err(file.newer_format(version));
    }
    Ok(decode(&mut Numbers(body)).ok_or_else(damaged)?)
}

fn verify(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (version, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (size, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(usize::try_from(u64::from_le_bytes(*size)).ok()?)?;
    let checksum = crc32fast::hash(&bytes[..HEADER_BYTES + body.len()]).to_le_bytes();
    rest.starts_with(&checksum).then_some((u32::from_le_bytes(*version), body))
}

fn decode(n: &mut Numbers) -> Option<(Head, Inventory)> {
    let (generation, position) = (n.next()?, n.position()?);
    let head = Head { generation, position, open_segment: n.next()?, open_size: n.next()? };
    let mut inventory = Inventory::default();
    n.list::<_, ()>(|n| {
        let segment = Segment { id: segment_id(n)?, salt: n.next()? };
        let usage = inventory.segments.add(segment);
        usage.seal(n.next()?, 0);
        usage.last_index = n.next()?;
        Some(())
    })?;
    inventory.ledger = decode_ledger(n)?;
    inventory.marks = n.list(|n| Some((n.flow()?, n.mark()?)))?;
    n.list::<_, ()>(|n| {
        let queue = QueueId(n.next()?);
        n.list::<_, ()>(|n| {
            inventory.logged_queue(queue).returns.set(n.ids()?, n.next()?);
            Some(())
        })?;
        n.list(|n| decode_lane(n, queue, &mut inventory))
    })?;
    while !n.0.is_empty() {
        let queue = inventory.logged_queue(QueueId(n.next()?));
        queue.memo = n.bytes()?;
    }
    Some((head, inventory))
}

fn segment_id(n: &mut Numbers) -> Option<SegmentId> {
    let both: u64 = n.next()?;
    Some(SegmentId { kind: *SegmentKind::ALL.get(both as usize & 3)?, number: (both >> 2).try_into().ok()? })
}

fn decode_lane(n: &mut Numbers, queue: QueueId, inventory: &mut Inventory) -> Option<()> {
    let next = n.id()?;
    let lane = inventory.logged_queue(queue).lane_or_new(next);
    let mut ranges = Ranges::of(next);
    lane.next = next;
    lane.shelf_mut(Tier::Logged).live = n.list(|n| ranges.next(n))?;
    let mut ranges = Ranges::of(next);
    n.list(|n| {
        let (ids, segment) = (ranges.next(n)?, segment_id(n)?);
        let index = Index::Sealed(Place { offset: n.next()?, size: n.next()? });
        inventory.adopt(queue, Extent { ids, segment, index });
        Some(())
    })
}
