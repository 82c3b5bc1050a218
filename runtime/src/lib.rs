//! Shards, the memory budget and the clock. It knows nothing of messaging.

mod budget;
mod clock;
mod gate;
mod load;
mod shard;
mod shutdown;
mod threads;

pub use budget::{Budget, Charge};
pub use clock::{now, simulate_this_thread, unblock};
pub use gate::WriteGate;
pub use shard::{DEFAULT_BUDGET_BYTES, Settings, Shard, Stopped};
pub use shutdown::{Phase, Shutdown};
pub use threads::Shards;
