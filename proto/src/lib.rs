//! What Warren's nodes say to each other: the message record, batches, commands and insights.
//!
//! Nothing here does I/O or reads a clock.

pub mod flow;
mod id_set;
mod ids;
mod leaders;
pub mod parcel;
pub mod properties;
pub mod record;
pub mod reply_to;
pub mod table;
mod time;
pub mod wire;

pub use id_set::IdSet;
pub use ids::*;
pub use leaders::Leaders;
pub use time::{Timestamp, earlier};
