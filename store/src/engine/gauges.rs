//! What a store says of its own state.

use warren_runtime::StageCounts;

use super::LogStore;
use crate::Claim;

/// How a store is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    /// The work of its log's writer, in rounds of one write and one sync, with the bytes that wait for it.
    pub disk: StageCounts,
    /// The disk space that publishers may not use.
    pub reserve_bytes: u64,
    /// No more than that is left.
    pub is_disk_low: bool,
    /// Memory is short, and nothing can be moved to disk.
    pub is_memory_low: bool,
}

impl LogStore {
    /// How it is doing.
    pub fn gauges(&self) -> Gauges {
        let (depth, bound) = (self.journal.unwritten_bytes(), self.sizes.unwritten_bytes);
        Gauges {
            disk: StageCounts { depth, bound, ..self.workers.read_meter() },
            reserve_bytes: self.sizes.reserve_bytes,
            is_disk_low: self.is_low(Claim::Publisher),
            is_memory_low: self.paging.cannot_spill,
        }
    }
}
