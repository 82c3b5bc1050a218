//! Where a partition's messages are kept: in memory while there is room, and in one append-only log.
//!
//! It knows messages by queue and id. It must never know why one is added or removed.
//!
//! | Module | Job |
//! | --- | --- |
//! | `interface` | What queue logic asks of a store |
//! | `inventory` | Which messages are live, and where they are. No I/O |
//! | `engine` | The [`LogStore`]: turns changes into disk jobs, pages, and decides what to reclaim. No I/O |
//! | `work` | Those jobs, and the threads that run them |
//! | `change`, `errands` | The entries of a replicated log, and reading them back or copying a replica |
//! | `format` | The bytes on disk, as `docs/storage.md` describes them |
//! | `recovery` | Opening a folder, and checking and repairing a damaged one |
//! | `memory` | The [`MemoryStore`], for a node that has no disk |
//! | `disk` | The file system, real or simulated |

mod change;
pub mod disk;
mod engine;
mod errands;
mod error;
mod format;
mod interface;
mod inventory;
mod memory;
mod range_map;
mod recovery;
mod sizes;
mod work;

pub use change::{Change, Draft};
pub use engine::{BadEntry, Gauges, LogStore};
pub use errands::{Bookmark, ContentsErrand, EntriesErrand, IncomingSnapshot, SnapshotErrand};
pub use error::{Damage, StoreError};
pub use format::FORMAT_VERSION;
pub use format::entry::Position;
pub use interface::{Claim, Commit, Contents, Headroom, QueueContents, Run, Store};
pub use inventory::Ledger;
pub use memory::MemoryStore;
pub use range_map::RangeMap;
pub use recovery::{Inspection, Loss, is_scratch};
pub use work::Stepper;
