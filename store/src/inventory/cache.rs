use std::collections::VecDeque;

use warren_proto::record::Records;
use warren_proto::{IdRange, MessageId};

use crate::Run;
use crate::sizes::RESIDENT_OVERHEAD_BYTES;

/// The runs of one sub-queue that are in memory.
#[derive(Debug, Default)]
pub struct Cache {
    /// In order of id, and never overlapping. Each has at least one live message.
    residents: VecDeque<Resident>,
    /// The message that was last asked for.
    pub wanted: MessageId,
    /// The tick at which it was; zero for never.
    pub wanted_at: u32,
    /// Where the last read began: the run's first id, and the offset in it of `wanted`.
    cursor: Option<(MessageId, usize)>,
    /// A read past the start of this range, which was loaded last, starts loading what follows it.
    pub loaded: Option<IdRange>,
    /// The tick at which the last load started; zero for never.
    pub load_at: u32,
    pub loading: bool,
    /// A read has missed, so the queue is waiting to hear of a load.
    pub missed: bool,
}

#[derive(Debug)]
pub struct Resident {
    pub first: MessageId,
    pub run: Run,
    /// The append that it came from, which the queues of a fan-out have in common. Zero if it was loaded.
    pub origin: u64,
    /// It has a place on disk, so it can be dropped.
    pub saved: bool,
    /// Its buffer holds little else.
    pub compact: bool,
}

impl Resident {
    pub fn ids(&self) -> IdRange {
        IdRange::new(self.first, self.run.records.count().into())
    }

    /// Its size in memory.
    pub fn cost(&self) -> usize {
        self.run.records.size() + RESIDENT_OVERHEAD_BYTES
    }
}

/// A count of runs in memory.
#[derive(Debug, Default)]
pub struct Held(pub usize);

impl Cache {
    pub fn is_empty(&self) -> bool {
        self.residents.is_empty()
    }

    /// Whether it has something, and was read in this tick or the last.
    pub fn is_busy(&self, tick: u32) -> bool {
        self.wanted_at != 0 && self.wanted_at + 1 >= tick && !self.is_empty()
    }

    pub fn residents(&mut self) -> impl Iterator<Item = &mut Resident> {
        self.residents.iter_mut()
    }

    /// The position of the first run that ends after `id`.
    #[inline]
    fn position(&self, id: MessageId) -> usize {
        let before = |resident: &Resident| resident.ids().end <= id;
        match self.residents.front() {
            Some(front) if before(front) => self.residents.partition_point(before),
            _ => 0,
        }
    }

    /// The first run in memory that ends after `id`.
    pub fn next_resident(&self, id: MessageId) -> Option<IdRange> {
        self.residents.get(self.position(id)).map(Resident::ids)
    }

    #[inline]
    pub fn push(&mut self, resident: Resident, held: &mut Held) {
        if self.residents.capacity() == 0 {
            self.residents.reserve_exact(1); // Many queues never hold a second.
        }
        self.residents.push_back(resident);
        held.0 += 1;
    }

    /// Adds runs that lie in one gap between those that are here.
    pub fn insert(&mut self, residents: Vec<Resident>, held: &mut Held) {
        let Some(at) = residents.first().map(|first| self.position(first.first)) else { return };
        held.0 += residents.len();
        self.residents.rotate_left(at);
        residents.into_iter().rev().for_each(|resident| self.residents.push_front(resident));
        self.residents.rotate_right(at);
    }

    /// The message `from` and the rest of its run.
    #[inline]
    pub fn read(&mut self, from: MessageId) -> Option<Run> {
        let (last, cursor) = (std::mem::replace(&mut self.wanted, from), self.cursor.take());
        let resident = self.residents.get(self.position(from)).filter(|resident| resident.first <= from)?;
        if resident.first == from {
            return Some(resident.run.clone());
        }
        let (at, offset) = match cursor {
            Some((first, offset)) if first == resident.first && last <= from => (last, offset),
            _ => (resident.first, 0),
        };
        let all = &resident.run.records;
        let mut records = Records::new(all.bytes().slice(offset..), (resident.ids().end.0 - at.0) as u32);
        self.cursor = Some((resident.first, offset + records.take((from.0 - at.0) as u32).size()));
        Some(Run { records, at: resident.run.at })
    }

    /// Drops the runs that `ids` has left with nothing live.
    #[inline]
    pub fn drop_dead(&mut self, ids: IdRange, any_live: impl Fn(IdRange) -> bool, held: &mut Held) {
        let mut at = self.position(ids.start);
        while let Some(run) = self.residents.get(at).map(Resident::ids).filter(|run| run.start < ids.end) {
            if ids.intersect(run) != run && any_live(run) {
                at += 1;
            } else {
                self.residents.remove(at);
                held.0 -= 1;
            }
        }
    }

    pub fn retain(&mut self, held: &mut Held, keep: impl FnMut(&Resident) -> bool) {
        held.0 -= self.residents.len();
        self.residents.retain(keep);
        held.0 += self.residents.len();
        self.shrink();
    }

    /// Gives back the room that a backlog took.
    pub fn shrink(&mut self) {
        self.residents.shrink_to(2 * self.residents.len());
    }
}
