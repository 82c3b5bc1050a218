//! Makes the operating system's randomness follow the seed.
//!
//! tokio draws from it to order `select!` branches and the waiters of a `watch`, and can be seeded only with an unstable
//! compiler flag. openraft's timeouts and the nodes' session ids come from it too. The standard library and the
//! `getrandom` crate both call libc's `getrandom` in a way that lets a program supply its own, so this one does.
//!
//! tokio also mixes in a count that is global to the process, which is why each seed has a process to itself.

use std::cell::Cell;
use std::ffi::c_uint;

use fastrand::Rng;

thread_local! {
    static STATE: Cell<u64> = const { Cell::new(0) };
}

/// Seeds all randomness of a new thread. The simulation's own choices use `fastrand`'s generator for that thread.
pub fn seed_this_thread(seed: u64) {
    fastrand::seed(seed);
    STATE.set(fastrand::u64(..));
}

/// # Safety
/// `buffer` must be valid for writing `size` bytes, as for the function that this replaces.
#[allow(unsafe_code, reason = "nothing safe can seed tokio")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, size: usize, _flags: c_uint) -> isize {
    let mut rng = Rng::with_seed(STATE.get());
    for offset in 0..size {
        // SAFETY: the offset is below `size`.
        unsafe { buffer.add(offset).write(rng.u8(..)) };
    }
    STATE.set(rng.get_seed());
    size.cast_signed()
}

/// A time between two bounds, in milliseconds. Each power of two is as likely as the next.
pub fn span(least_ms: u64, most_ms: u64) -> std::time::Duration {
    let spread = most_ms - least_ms;
    let top = spread.unbounded_shr(fastrand::u32(..=spread.checked_ilog2().unwrap_or(0)));
    std::time::Duration::from_millis(least_ms + fastrand::u64(..=top))
}

/// True once in `times`.
pub fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}

/// Any of `items`, of which there is at least one.
pub fn pick<T>(items: impl IntoIterator<Item = T>) -> T {
    let mut items: Vec<_> = items.into_iter().collect();
    items.swap_remove(fastrand::usize(..items.len()))
}
