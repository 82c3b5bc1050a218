//! Where a partition's messages are kept: in memory while there is room, and in one append-only log.
//!
//! It knows messages by queue and id. It must never know why one is added or removed.

mod interface;

pub use interface::{Commit, Contents, QueueContents, Run, Store};
