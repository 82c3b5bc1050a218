use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::oneshot;

use crate::machine::cores;
use crate::rest::Rest;
use crate::{Settings, Shard};

/// A node's threads, one for each shard. Dropping this drops every task on them and waits for the threads to end.
#[derive(Debug)]
pub struct Shards {
    first: Shard,
    _threads: Vec<Thread>,
}

impl Shards {
    /// Starts the threads, with nothing to do yet: see [`Shard::run_on`].
    pub fn start(settings: Settings) -> io::Result<Self> {
        let shards = Shard::all(settings, false);
        let first = shards[0].0.clone();
        let mut threads = Vec::new();
        for (shard, jobs) in shards {
            let name = format!("shard-{}", shard.index());
            threads.push(Thread::with_runtime(&name, move || runtime(shard, settings.pin_cores), || jobs.run())?);
        }
        Ok(Self { first, _threads: threads })
    }

    /// Shard zero, through which all are reached.
    pub fn first(&self) -> &Shard {
        &self.first
    }
}

/// A `LocalRuntime` puts `spawn_local` tasks straight on its run queue, where a `LocalSet` would add a second one.
fn runtime(shard: Shard, is_pinned: bool) -> io::Result<LocalRuntime> {
    let mut builder = Builder::new_current_thread();
    if is_pinned {
        let all = cores::allowed();
        cores::keep_to(None, all.iter().copied().cycle().nth(shard.index().into()).as_slice())?;
        // Threads for blocking work, and the disk's threads that those start, would inherit the one core.
        builder.on_thread_start(move || _ = cores::keep_to(None, &all));
    }
    let rest = Arc::new(Rest::new(shard));
    let (parking, waking) = (rest.clone(), rest.clone());
    let runtime = builder
        .enable_all()
        .on_thread_park(move || parking.begin())
        .on_thread_unpark(move || waking.end())
        .build_local(LocalOptions::default())?;
    runtime.spawn_local(async move { rest.watch().await });
    Ok(runtime)
}

/// A thread with a runtime of its own. Dropping this drops every task there and waits for the thread to end.
#[derive(Debug)]
pub struct Thread {
    stop: Option<oneshot::Sender<()>>,
    handle: Option<JoinHandle<()>>,
}

impl Thread {
    /// Runs `work`, which may spawn local tasks, beside the shards.
    pub fn start(name: &str, work: impl AsyncFnOnce() + Send + 'static) -> io::Result<Self> {
        Self::with_runtime(
            name,
            || Builder::new_current_thread().enable_all().build_local(LocalOptions::default()),
            work,
        )
    }

    fn with_runtime(
        name: &str,
        runtime: impl FnOnce() -> io::Result<LocalRuntime> + Send + 'static,
        work: impl AsyncFnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel::<()>();
        let (report, started) = std::sync::mpsc::sync_channel(1);
        let handle = thread::Builder::new().name(name.into()).spawn(move || match runtime() {
            Ok(runtime) => {
                let _ = report.send(Ok(()));
                runtime.spawn_local(async move { work().await });
                let _ = runtime.block_on(stopped);
            }
            Err(error) => drop(report.send(Err(error))),
        })?;
        let thread = Self { stop: Some(stop), handle: Some(handle) };
        started.recv().map_err(io::Error::other)?.map(|()| thread)
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.stop.take();
        // A panic on the thread has been printed, and its tasks' owners have been told.
        let _ = self.handle.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use warren_proto::NodeId;

    use super::*;
    use crate::{Phase, Preference, Stopped};

    fn three(spread: bool) -> Shards {
        Shards::start(Settings { shards: 3.try_into().unwrap(), spread, ..Settings::new(NodeId(1)) }).unwrap()
    }

    #[tokio::test]
    async fn a_task_runs_on_the_shard_that_was_asked_for() {
        let shards = three(false);
        let task = |shard: Shard| async move { (shard.index(), thread::current().name().map(str::to_owned)) };
        assert_eq!(shards.first().run_on(5, task).await, Ok((2, Some("shard-2".to_owned()))));
    }

    #[test]
    fn connections_share_an_idle_shard_unless_they_are_spread() {
        let places = |shards: Shards| [(); 4].map(|()| shards.first().place_connection());
        assert_eq!(places(three(false)), [0, 0, 0, 0]);
        assert_eq!(places(three(true)), [0, 1, 2, 0]);
    }

    #[tokio::test]
    async fn a_later_phase_wakes_those_who_wait_for_an_earlier_one() {
        let shards = three(false);
        let waiting = shards.first().run_on(1, |shard| shard.shutdown().reached(Phase::Draining));
        let (woken, ()) = tokio::join!(waiting, async { shards.first().shutdown().advance(Phase::Stopping) });
        shards.first().shutdown().advance(Phase::Draining);
        assert_eq!((woken, shards.first().shutdown().phase()), (Ok(()), Phase::Stopping));
    }

    #[tokio::test]
    #[cfg(target_os = "linux")]
    async fn a_pinned_shard_has_one_core_and_its_blocking_work_has_all() {
        let settings = Settings { shards: 2.try_into().unwrap(), pin_cores: true, ..Settings::new(NodeId(1)) };
        let (shards, all) = (Shards::start(settings).unwrap(), cores::allowed());
        let own = || rustix::thread::sched_getaffinity(None).unwrap();
        let look = move |_| async move { (own(), crate::unblock(own).await.unwrap()) };
        let (shard, blocking) = shards.first().run_on(1, look).await.unwrap();
        assert!(shard.is_set(all[1 % all.len()]));
        assert_eq!((shard.count(), blocking.count() as usize), (1, all.len()));
    }

    #[tokio::test]
    async fn a_shard_goes_to_sleep_and_wakes_whatever_it_prefers() {
        for preference in [Preference::Latency, Preference::Balanced, Preference::Throughput] {
            let shards = Shards::start(Settings { preference, ..Settings::new(NodeId(1)) }).unwrap();
            let nap = |_| async {
                let metrics = tokio::runtime::Handle::current().metrics();
                while metrics.worker_park_count(0) < 3 {
                    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
                }
            };
            assert_eq!(shards.first().run_on(0, nap).await, Ok(()));
        }
    }

    #[tokio::test]
    async fn a_stopped_shard_says_so() {
        let shard = three(false).first().clone();
        assert_eq!(shard.run_on(0, |_| async {}).await, Err(Stopped));
    }
}
