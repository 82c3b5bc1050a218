//! Gives freed memory back to the system at once, where there is little of it.
//!
//! The allocator keeps what is freed for a second, in case it is wanted again. A flood frees 100 MB in that time, which
//! in a small container is the difference between living and being killed.

use std::thread;
use std::time::Duration;

use warren_runtime::{Machine, resident_bytes};

/// With more memory than this, what the allocator keeps is of no account.
const SMALL_BYTES: usize = 1 << 30;

/// How much the process may grow, once it has a third of the memory, before the allocator is asked again.
const STEP_BYTES: usize = 4 << 20;

/// The fastest that a process is taken to grow, which says how soon to look again.
const BYTES_PER_MS: usize = 2 << 20;
const LEAST_PAUSE_MS: usize = 10;

/// Watches the process for as long as it runs, if its machine is small.
pub(super) fn practise() {
    let memory_bytes = Machine::this().memory_bytes;
    if memory_bytes <= SMALL_BYTES
        && let Err(error) = thread::Builder::new().name("thrift".into()).spawn(move || watch(memory_bytes / 3))
    {
        tracing::warn!("cannot watch the process's memory: {error}");
    }
}

fn watch(plenty_bytes: usize) {
    let mut least = usize::MAX;
    loop {
        let resident = resident_bytes();
        least = least.min(resident);
        if resident > plenty_bytes.max(least + STEP_BYTES) {
            mimalloc::collect(true);
            least = resident_bytes();
        }
        let pause_ms = (plenty_bytes.saturating_sub(resident) / BYTES_PER_MS).max(LEAST_PAUSE_MS);
        thread::sleep(Duration::from_millis(pause_ms as u64));
    }
}
