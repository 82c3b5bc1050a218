//! Shards, the memory budget and the clock. It knows nothing of messaging.

mod budget;
mod clock;

pub use budget::{Budget, Charge};
pub use clock::now;
