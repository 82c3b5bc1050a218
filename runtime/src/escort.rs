//! Keeps a disk thread on the core of the shard that it works for, while its jobs are small and quick.
//!
//! Such a job needs a core three times, for some microseconds each. Elsewhere it would have to wake a core each time, or
//! displace the client that the shard is talking to.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::courtesy::Courtesy;
use crate::habit::Habit;
use crate::machine::cores;

/// Larger jobs are better done beside the shard.
const SMALL_BYTES: u64 = 32 * 1024;

/// Slower ones have little to gain, or have had to wait for the shard's core.
const QUICK: Duration = Duration::from_millis(1);

/// The thread that is escorted, and the cores that it has when it is free.
type Charge = (cores::Thread, Vec<usize>);

/// Names the thread that is escorted.
#[derive(Clone, Debug, Default)]
pub struct Escorted(Arc<Mutex<Option<Charge>>>);

impl Escorted {
    /// Has this thread escorted while it does `work`. Afterwards its id may be another thread's.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        *self.thread() = cores::this_thread().map(|thread| (thread, cores::allowed_to(thread)));
        let result = work();
        *self.thread() = None;
        result
    }

    fn thread(&self) -> MutexGuard<'_, Option<Charge>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The shard's side.
#[derive(Debug)]
pub struct Escort {
    escorted: Escorted,
    habit: Habit,
    courtesy: Courtesy,
    /// The one that the thread is kept to.
    core: Option<usize>,
    /// When it was first woken for a small job that it has not done yet.
    woken: Option<Instant>,
}

impl Escort {
    /// The thread starts out free.
    pub fn new(escorted: Escorted) -> Self {
        Self { escorted, habit: Habit::NEW, courtesy: Courtesy::default(), core: None, woken: None }
    }

    /// Puts the thread where it should deal with `bytes`, and calls `wake`.
    pub fn wake(&mut self, bytes: u64, wake: impl FnOnce()) {
        if bytes <= SMALL_BYTES {
            self.woken.get_or_insert_with(Instant::now);
        } else {
            self.woken = None;
            self.habit.note(false);
        }
        let core = cores::current().filter(|_| self.woken.is_some() && self.habit.is_kept());
        if std::mem::replace(&mut self.core, core) != core
            && let Some((thread, own)) = &*self.escorted.thread()
        {
            // If that is refused, it is only slower.
            _ = cores::keep_to(Some(*thread), core.as_ref().map_or(own, std::slice::from_ref));
        }
        wake();
        if core.is_some() && self.courtesy.is_safe() {
            // The disk can then work while the shard goes on.
            self.courtesy.offer_core();
        }
    }

    /// To be called when the thread has reported on its work.
    pub fn note_done(&mut self) {
        self.woken.take().inspect(|woken| self.habit.note(woken.elapsed() < QUICK));
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::thread::sched_getaffinity;

    use super::*;

    #[test]
    fn a_thread_is_kept_to_one_core_only_while_its_jobs_are_small_and_quick() {
        let (escorted, all) = (Escorted::default(), cores::allowed().len());
        let mut escort = Escort::new(escorted.clone());
        let mut cores_after = |jobs: usize, bytes: u64, takes: Duration| {
            for _ in 0..jobs {
                escort.wake(bytes, || ());
                escort.woken = escort.woken.map(|_| Instant::now() + Duration::from_secs(60) - takes);
                escort.note_done();
            }
            sched_getaffinity(None).unwrap().count() as usize
        };
        let (quick, slow) = (Duration::ZERO, Duration::from_secs(61));
        let jobs = [(8, 100, quick), (1, 100, quick), (1, 1 << 20, quick), (40, 100, quick), (3, 100, slow)];
        let cores = escorted.during(|| jobs.map(|(jobs, bytes, takes)| cores_after(jobs, bytes, takes)));
        assert_eq!(cores, [all, 1, all, 1, all]);
        assert_eq!(cores_after(99, 100, quick), all);
    }

    #[test]
    fn a_thread_that_is_set_free_has_the_cores_that_it_had() {
        let (escorted, own) = (Escorted::default(), &cores::allowed()[..1]);
        let mut escort = Escort::new(escorted.clone());
        let thread = move || {
            cores::keep_to(None, own).unwrap();
            escorted.during(|| {
                escort.core = Some(own[0]);
                escort.wake(1 << 20, || ());
                sched_getaffinity(None).unwrap().count()
            })
        };
        assert_eq!(std::thread::scope(|scope| scope.spawn(thread).join()).unwrap(), 1);
    }
}
