//! Shards, the memory budget, the clock and stage statistics. It knows nothing of messaging.

mod balancer;
mod budget;
mod clock;
mod contention;
mod courtesy;
mod escort;
mod gate;
mod habit;
mod load;
mod locked_file;
mod machine;
mod names;
mod preference;
mod rest;
mod seldom;
mod shard;
mod shutdown;
mod stage;
mod threads;

pub use balancer::Balancer;
pub use budget::{Budget, Charge};
pub use clock::{now, simulate_this_thread, unblock};
pub use contention::Contention;
pub use escort::{Escort, Escorted};
pub use gate::WriteGate;
pub use load::Overflow;
pub use locked_file::LockedFile;
pub use machine::{DEFAULT_BUDGET_BYTES, Machine, resident_bytes};
pub use names::{sync_folder, sync_name};
pub use preference::Preference;
pub use rest::Awaited;
pub use seldom::Seldom;
pub use shard::{Settings, Shard, Stopped};
pub use shutdown::{Phase, Shutdown};
pub use stage::{Meter, SAMPLE_PERIOD, Stage, StageCounts, Turn};
pub use threads::{Shards, Thread};
