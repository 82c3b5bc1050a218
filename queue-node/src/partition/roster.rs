//! A partition's queues, and which of them need attention. No round looks at the others.

use std::collections::VecDeque;

use foldhash::HashMap;
use warren_proto::{QueueId, Timestamp};

use super::census::Record;
use crate::queue::Queue;

/// The lists of a [`Roster`]. A queue is on each at most once.
#[derive(Clone, Copy)]
pub(super) enum Listing {
    Touched,
    Busy,
    Mourning,
}

pub(super) struct Entry {
    pub queue: Queue,
    /// When its timer fires.
    pub timer: Option<Timestamp>,
    pub record: Box<Record>,
    listed: [bool; 3],
}

const _: () = assert!(size_of::<Entry>() <= 640, "an idle queue must stay well under a kilobyte");

#[derive(Default)]
pub(super) struct Roster {
    pub entries: HashMap<QueueId, Box<Entry>>,
    /// Something has happened to these in this round.
    pub touched: VecDeque<QueueId>,
    /// These have yielded with work left.
    pub busy: VecDeque<QueueId>,
    /// These have dead letters to send.
    pub mourning: VecDeque<QueueId>,
}

impl Entry {
    /// Says whether the caller has to add it to the list.
    #[inline]
    pub fn list(&mut self, listing: Listing) -> bool {
        !std::mem::replace(&mut self.listed[listing as usize], true)
    }

    #[inline]
    pub fn unlist(&mut self, listing: Listing) {
        self.listed[listing as usize] = false;
    }
}

impl Roster {
    pub fn insert(&mut self, id: QueueId, queue: Queue) {
        self.entries.insert(id, Box::new(Entry { queue, timer: None, record: Box::default(), listed: [false; 3] }));
        self.touch(id);
    }

    /// Finds a queue, and has it run at the end of the round.
    #[inline]
    pub fn touch(&mut self, id: QueueId) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&id)?;
        if entry.list(Listing::Touched) {
            self.touched.push_back(id);
        }
        Some(entry)
    }

    pub fn ids(&self) -> Vec<QueueId> {
        let mut ids: Vec<_> = self.entries.keys().copied().collect();
        ids.sort_unstable();
        ids
    }
}
