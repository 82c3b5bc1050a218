//! How parcels are written on a link.
//!
//! ```text
//! ┌──────────────┬───────────┬─────────────────────────────┬───────────────────────────┐
//! │ payload size │ head size │ payload: each buffer, once  │ head: the parcels' fields │
//! └──────────────┴───────────┴─────────────────────────────┴───────────────────────────┘
//! ```
//!
//! That is a frame. The sizes are little-endian `u64`s. In the head, integers are LEB128, a list is its length and then
//! its items, a choice is a tag and then its fields, and a buffer is an offset and a size within the payload. So messages
//! are never copied to be encoded or decoded, and a buffer that a frame mentions twice crosses the link once.

mod field;
mod frame;
mod parcels;

pub use field::Field;
pub use frame::{Decoder, Encoder, FrameSize, Malformed};

use crate::parcel::Lane;

/// Goes up with every change to what a link carries. Nodes of different versions refuse each other.
pub const PROTOCOL_VERSION: u32 = 1;

/// All that a transport knows of what it carries. Encoding and decoding come from [`Field`].
pub trait Wire: Field + Send + 'static {
    /// The lane that it travels on.
    fn lane(&self) -> Lane;

    /// About how many bytes it keeps in memory while it waits.
    fn size(&self) -> usize;

    /// Whether its sender copes with a full receiver.
    fn refusable(&self) -> bool;
}

#[cfg(test)]
mod tests;
