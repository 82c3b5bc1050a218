//! Threads that share one line of jobs. There are more of them while jobs wait long, and one when all is quiet.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// When a pool grows and shrinks.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub max_threads: usize,
    /// A job that has waited this long, with more behind it and every thread at work, calls for another thread.
    pub patience: Duration,
    /// The extra threads end once nothing has called for one for this long.
    pub linger: Duration,
}

/// Dropping it lets the threads end, once they have done what they were given.
pub struct Pool<J>(Arc<Shared<J>>);

struct Shared<J> {
    name: &'static str,
    growth: Growth,
    work: Box<dyn Fn(J) + Send + Sync>,
    state: Mutex<State<J>>,
    changed: Condvar,
}

struct State<J> {
    /// With the time at which each came. Whoever submits them bounds their number.
    jobs: VecDeque<(J, Instant)>,
    threads: usize,
    idle_threads: usize,
    pressed_at: Instant,
    is_closed: bool,
}

impl<J: Send + 'static> Pool<J> {
    pub fn start(name: &'static str, growth: Growth, work: impl Fn(J) + Send + Sync + 'static) -> io::Result<Self> {
        let (jobs, pressed_at) = (VecDeque::new(), Instant::now());
        let state = Mutex::new(State { jobs, threads: 1, idle_threads: 0, pressed_at, is_closed: false });
        let shared = Arc::new(Shared { name, growth, work: Box::new(work), state, changed: Condvar::new() });
        shared.clone().spawn()?;
        Ok(Self(shared))
    }

    pub fn submit(&self, job: J) {
        let mut state = self.0.lock();
        state.jobs.push_back((job, Instant::now()));
        // Waking a thread is a system call, and a busy one comes back to the line by itself.
        let has_sleeper = state.idle_threads > 0;
        drop(state);
        if has_sleeper {
            self.0.changed.notify_one();
        }
    }
}

impl<J> Drop for Pool<J> {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl<J> Shared<J> {
    fn lock(&self) -> MutexGuard<'_, State<J>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a job, and says whether another thread has been counted in. `None` tells this thread to end.
    fn next_job(&self) -> Option<(J, bool)> {
        let (mut state, Growth { max_threads, patience, linger }) = (self.lock(), self.growth);
        loop {
            if let Some((job, since)) = state.jobs.pop_front() {
                let is_pressed = !state.jobs.is_empty() && state.idle_threads == 0 && since.elapsed() >= patience;
                if is_pressed {
                    state.pressed_at = Instant::now();
                }
                let grows = is_pressed && state.threads < max_threads;
                state.threads += usize::from(grows);
                return Some((job, grows));
            } else if state.is_closed || (state.threads > 1 && state.pressed_at.elapsed() >= linger) {
                state.threads -= 1;
                return None;
            }
            state.idle_threads += 1;
            state = if state.threads > 1 {
                self.changed.wait_timeout(state, linger).unwrap_or_else(PoisonError::into_inner).0
            } else {
                self.changed.wait(state).unwrap_or_else(PoisonError::into_inner)
            };
            state.idle_threads -= 1;
        }
    }
}

impl<J: Send + 'static> Shared<J> {
    fn spawn(self: Arc<Self>) -> io::Result<()> {
        let serve = |shared: Arc<Self>| {
            while let Some((job, grows)) = shared.next_job() {
                // If the system has no thread to give, those that there are do the work.
                if grows && shared.clone().spawn().is_err() {
                    shared.lock().threads -= 1;
                }
                (shared.work)(job);
            }
        };
        std::thread::Builder::new().name(self.name.into()).spawn(move || serve(self)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use super::*;

    const EAGER: Growth = Growth { max_threads: 3, patience: Duration::ZERO, linger: Duration::from_millis(20) };

    type Task = Box<dyn FnOnce() + Send>;

    /// Lets all of `tasks` gather behind one that holds the only thread, and gives the most threads that any saw.
    fn run_crowd(pool: &Pool<Task>, tasks: impl Iterator<Item = Task>) -> usize {
        let (gate, (report, reports)) = (Arc::new(Barrier::new(2)), mpsc::channel());
        let held = gate.clone();
        pool.submit(Box::new(move || _ = (held.wait(), held.wait())));
        gate.wait();
        for task in tasks {
            let (report, shared) = (report.clone(), pool.0.clone());
            pool.submit(Box::new(move || {
                let threads = shared.lock().threads;
                task();
                report.send(threads).unwrap();
            }));
        }
        gate.wait();
        drop(report);
        reports.iter().max().unwrap()
    }

    #[test]
    fn it_grows_with_its_line_up_to_its_limit_and_shrinks_to_one_thread() {
        let pool = Pool::start("test", EAGER, |task: Task| task()).unwrap();
        // Each task ends only when three run at once.
        let meeting = Arc::new(Barrier::new(3));
        let tasks = std::iter::repeat_n(meeting, 9).map(|meeting| Box::new(move || _ = meeting.wait()) as Task);
        assert_eq!(run_crowd(&pool, tasks), 3);
        while pool.0.lock().threads > 1 {
            std::thread::sleep(EAGER.linger);
        }
    }

    #[test]
    fn jobs_that_do_not_wait_long_call_for_no_thread() {
        let pool = Pool::start("test", Growth { patience: Duration::MAX, ..EAGER }, |task: Task| task()).unwrap();
        assert_eq!(run_crowd(&pool, (0..9).map(|_| Box::new(|| ()) as Task)), 1);
    }

    #[test]
    fn a_dropped_pool_finishes_its_jobs_and_lets_go_of_its_work() {
        let (report, reports) = mpsc::channel();
        let pool = Pool::start("test", EAGER, move |job: u32| report.send(job).unwrap()).unwrap();
        (1..=100).for_each(|job| pool.submit(job));
        drop(pool);
        assert_eq!(reports.iter().sum::<u32>(), 5050);
    }
}
