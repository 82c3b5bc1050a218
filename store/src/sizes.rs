//! The store's bounds. Those that depend on the disk shrink with it, so that a small one works too.

use crate::Claim;

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// A longer run is split when it is written, so that reading one message never means reading much more.
pub const MAX_RUN_BYTES: usize = 64 * 1024;

/// A longer index starts a new extent, so that finding a run never means reading much more.
pub const MAX_INDEX_BYTES: usize = 32 * 1024;

/// A segment is sealed early when its indexes, which are in memory until then, reach this size.
pub const MAX_OPEN_INDEX_BYTES: usize = 4 * 1024 * 1024;

/// An entry is ended early at this size, since offsets have only 32 bits. Only a batch that thousands of queues each
/// take another part of comes near it.
pub const MAX_ENTRY_BYTES: u64 = 1024 * MIB;

/// A segment with such an entry grows to the full size. Starting the next takes several syncs.
pub const LARGE_ENTRY_BYTES: u64 = MIB;

/// What a run in memory is charged besides its records: its entry, and the work of spilling it.
pub const RESIDENT_OVERHEAD_BYTES: usize = 256;

/// How little room a store may have before some kind of message waits.
#[derive(Clone, Copy, Debug)]
pub struct Floor {
    /// On the disk.
    pub free_bytes: u64,
    /// How many halves of the budget memory may hold, while messages cannot be spilled.
    pub budget_halves: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// A segment is sealed, at the latest, after the commit that takes it past this size.
    pub segment_bytes: u64,
    /// With less free space, publishers wait. Consumers that publish may use three eighths of it, which is more than a
    /// segment, dead letters half, expired ones five eighths, and acks and compaction all.
    pub reserve_bytes: u64,
    /// With more waiting to be written, publishers wait.
    pub unwritten_bytes: u64,
}

impl Sizes {
    pub fn for_disk(total_bytes: u64) -> Self {
        let segment_bytes = (total_bytes / 16).clamp(KIB, 64 * MIB);
        Self {
            segment_bytes,
            reserve_bytes: (total_bytes / 4).min(256 * MIB),
            unwritten_bytes: (segment_bytes / 2).min(8 * MIB),
        }
    }

    /// What messages with this claim must leave.
    pub fn floor(&self, claim: Claim) -> Floor {
        match claim {
            Claim::Publisher => Floor { free_bytes: self.reserve_bytes, budget_halves: 0 },
            Claim::Consumer => Floor { free_bytes: self.reserve_bytes / 8 * 5, budget_halves: 3 },
            Claim::DeadLetter => Floor { free_bytes: self.reserve_bytes / 8 * 3, budget_halves: 6 },
        }
    }

    /// Below this, headroom is scarce.
    pub fn scarce(&self) -> Floor {
        Floor { free_bytes: self.reserve_bytes / 2, budget_halves: 4 }
    }

    /// The free space that not even a large batch may take.
    pub fn last_bytes(&self) -> u64 {
        self.reserve_bytes / 4
    }

    /// What a snapshot leaves of the space that is free when it begins. A small one fits however low the disk is, since
    /// it may be all that can free any.
    pub fn snapshot_floor_bytes(&self, free_bytes: u64) -> u64 {
        self.last_bytes().min(free_bytes / 2)
    }

    /// What a replica leaves free of what it has missed. If nothing can be committed without it, that is only room for acks.
    pub fn catch_up_floor_bytes(&self, is_needed: bool) -> u64 {
        if is_needed { self.last_bytes() / 2 } else { self.floor(Claim::DeadLetter).free_bytes }
    }

    /// Space that is held in a file, and given up when something else fills the disk, so that acks can still be logged.
    pub fn ballast_bytes(&self) -> u64 {
        2 * self.unwritten_bytes
    }

    /// With more jobs waiting for the writer, logged messages are not read, since each round of acks would add another.
    pub fn unwritten_jobs(&self) -> u64 {
        self.unwritten_bytes / 128
    }

    /// While the backlog is small, a log segment is sealed at this size.
    pub fn least_segment_bytes(&self) -> u64 {
        self.segment_bytes / 4
    }

    /// While commits are small, the log's file is grown by this much ahead of them.
    pub fn ahead_bytes(&self) -> u64 {
        (self.segment_bytes / 4).min(256 * KIB)
    }

    /// Compaction starts when it would free this much.
    pub fn waste_bytes(&self) -> u64 {
        self.segment_bytes / 4
    }

    /// A smaller file counts as this large, so that compaction merges small files too.
    pub fn least_file_bytes(&self) -> u64 {
        self.segment_bytes / 64
    }
}
