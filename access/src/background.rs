/// The niceness of threads that work for clients who are not in yet. On a busy core they get a quarter of the time.
const NICENESS: i32 = 5;

/// Lets the calling thread give way to the shards, for good: only a privileged thread could take that back.
pub fn yield_to_shards() {
    // On Linux alone is a priority a thread's own.
    if cfg!(target_os = "linux") {
        _ = rustix::process::nice(NICENESS);
    }
}
