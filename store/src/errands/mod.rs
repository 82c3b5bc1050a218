//! Reading that the store's caller runs where it likes, since it blocks. An errand keeps its segments from being reused.

mod contents;
mod entries;
mod snapshot;

pub use contents::ContentsErrand;
pub use entries::{Bookmark, EntriesErrand};
pub use snapshot::{IncomingSnapshot, SnapshotErrand};
