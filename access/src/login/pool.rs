//! Where slow hashes are worked out: a thread for each, while it lasts, and a bounded line for the rest.

use std::thread;

use tokio::sync::Semaphore;
use tokio::time::Instant;
use warren_runtime::{Shard, Stage, unblock};

use super::LoginError;
use crate::yield_to_shards;

/// Hashes that may wait, which take a core some tens of seconds. Further logins are refused as busy.
const MAX_WAITING: usize = 1024;
/// How many of those may be suspects'. Further ones are refused as busy, so the rest of the line stays open.
const MAX_WAITING_SUSPECTS: usize = 256;
/// A hash takes 19 MiB while it runs. One may run for each this much of the process's memory, and for each shard.
const MEMORY_BYTES_PER_THREAD: usize = 256 * 1024 * 1024;

/// Whom a hash is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Good,
    /// An address with many recent failures. All of those together have one place in the others' line.
    Suspect,
}

#[derive(Debug)]
pub(super) struct Pool {
    shard: Shard,
    places: Semaphore,
    suspects_places: Semaphore,
    suspects_turn: Semaphore,
    threads: Semaphore,
}

/// Counts as the stage's depth for as long as it exists.
struct Waiting<'a>(&'a Shard, Instant);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.meter(Stage::Login).add_depth(-1);
        self.0.meter(Stage::Login).waited(self.1.elapsed());
    }
}

impl Pool {
    pub fn new(shard: Shard) -> Self {
        let threads = (shard.machine().memory_bytes / MEMORY_BYTES_PER_THREAD).clamp(1, shard.count().into());
        shard.meter(Stage::Login).set_bound(MAX_WAITING as u64);
        let [places, suspects_places, suspects_turn, threads] =
            [MAX_WAITING, MAX_WAITING_SUSPECTS, 1, threads].map(Semaphore::new);
        Self { shard, places, suspects_places, suspects_turn, threads }
    }

    /// Runs `work` when its turn comes. Cancelling it would free its thread's place early, so it needs its own task.
    pub async fn run<T: Send + 'static>(
        &self,
        standing: Standing,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, LoginError> {
        let is_suspect = standing == Standing::Suspect;
        let _places = (
            self.places.try_acquire().map_err(|_| LoginError::Busy)?,
            self.suspects_places.try_acquire_many(is_suspect.into()).map_err(|_| LoginError::Busy)?,
        );
        self.shard.meter(Stage::Login).add_depth(1);
        let waiting = Waiting(&self.shard, Instant::now());
        let _turn = if is_suspect { self.suspects_turn.acquire().await.ok() } else { None };
        let _thread = self.threads.acquire().await;
        drop(waiting);

        let shard = self.shard.clone();
        let work = move || {
            yield_to_shards();
            let result = shard.meter(Stage::Login).time(work);
            if shard.meter(Stage::Login).read().depth == 0 {
                // The allocator would keep the hash's memory for a next use that may never come.
                #[cfg(feature = "mimalloc")]
                mimalloc::collect(true);
            }
            result
        };
        // The threads of `unblock` also write logs, so none of them may lower its own priority.
        let done = unblock(|| thread::Builder::new().name("login".into()).spawn(work).ok()?.join().ok());
        done.await.ok().flatten().ok_or(LoginError::Busy)
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::LocalSet;
    use warren_proto::NodeId;
    use warren_runtime::{Machine, Settings};

    use super::*;

    #[tokio::test]
    async fn there_is_a_thread_for_each_shard_as_far_as_memory_goes() {
        let threads = |(shards, memory_mib): (u16, usize)| {
            let (machine, shards) = (Machine { cores: 8, memory_bytes: memory_mib << 20 }, shards.try_into().unwrap());
            let mut shards = Shard::all_on_this_thread(Settings { machine, shards, ..Settings::new(NodeId(1)) });
            Pool::new(shards.swap_remove(0)).threads.available_permits()
        };
        let counts = async { [(8, 4096), (8, 1024), (8, 128), (1, 4096)].map(threads) };
        assert_eq!(LocalSet::new().run_until(counts).await, [8, 4, 1, 1]);
    }
}
