//! Shards, the memory budget, the clock and stage statistics. It knows nothing of messaging.

mod budget;
mod clock;
mod gate;
mod load;
mod shard;
mod shutdown;
mod stage;
mod threads;

pub use budget::{Budget, Charge};
pub use clock::{now, simulate_this_thread, unblock};
pub use gate::WriteGate;
pub use shard::{DEFAULT_BUDGET_BYTES, Settings, Shard, Stopped};
pub use shutdown::{Phase, Shutdown};
pub use stage::{Meter, SAMPLE_PERIOD, Stage, StageCounts, Turn};
pub use threads::{Shards, Thread};
