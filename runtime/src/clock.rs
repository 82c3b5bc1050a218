//! Time, and the work that a shard hands to other threads. A simulation replaces both, for its own thread.

use std::cell::Cell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::task::JoinHandle;
use tokio::time::Instant;
use warren_proto::Timestamp;

/// How long blocking work seems to take in a simulation: the least that tokio's timers can tell.
const SIMULATED_WORK: Duration = Duration::from_millis(1);

thread_local! {
    /// In a simulation, a reading of tokio's clock and the time of day that it stands for.
    static SIMULATED: Cell<Option<(Instant, Timestamp)>> = const { Cell::new(None) };
}

/// The time of day. A stage reads it once a round and hands it to its logic.
pub fn now() -> Timestamp {
    match SIMULATED.get() {
        None => Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)),
        Some((origin, time_of_day)) => time_of_day + origin.elapsed(),
    }
}

/// Starts work that blocks, so that the shard need not wait for it.
pub fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    match SIMULATED.get() {
        None => tokio::task::spawn_blocking(work),
        Some(_) => tokio::spawn(async {
            tokio::time::sleep(SIMULATED_WORK).await;
            work()
        }),
    }
}

/// From here on, this thread's [`now`] follows tokio's clock from `time_of_day`, and [`unblock`] uses no other thread.
pub fn simulate_this_thread(time_of_day: Timestamp) {
    SIMULATED.set(Some((Instant::now(), time_of_day)));
}
