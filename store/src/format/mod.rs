//! The bytes on disk. `docs/storage.md` is the reference.

pub mod checkpoint;
pub mod entry;
pub mod index;
mod numbers;
pub mod operation;
pub mod segment;

/// The version of the format that this release writes. Every file names its own.
pub const FORMAT_VERSION: u32 = 1;
