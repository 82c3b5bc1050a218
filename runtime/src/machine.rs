//! What the machine, and the control group that the process runs in, allow it. What cannot be read counts as no limit.

use std::fs::read_to_string;
use std::num::NonZeroU16;
use std::path::Path;
use std::time::Instant;

const MIB: usize = 1024 * 1024;

/// The message buffers that a node holds by default: half of the 64 MB of heap that it must stay within.
pub const DEFAULT_BUDGET_BYTES: usize = 32 * MIB;

/// With so many shards that each would have less of the default budget than this, the budget grows with them.
const BUDGET_BYTES_PER_SHARD: usize = 2 * MIB;

/// The default budget is at most one part in this many of the memory. The rest is for connections, definitions, and
/// the kernel's socket buffers and unwritten pages, which a control group is charged for too.
const MEMORY_PER_BUDGET: usize = 8;

/// By default, a shard is started only for each this much memory.
const MEMORY_BYTES_PER_SHARD: usize = 32 * MIB;

/// This process's resident memory, or zero where the system does not say.
pub fn resident_bytes() -> usize {
    let statm = read_to_string("/proc/self/statm").unwrap_or_default();
    statm.split(' ').nth(1).and_then(|pages| pages.parse::<usize>().ok()).unwrap_or(0) * rustix::param::page_size()
}

/// The cores and the memory that a process may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// As many as its affinity and its control group's quota allow.
    pub cores: usize,
    /// The machine's memory, or the lowest limit of its control group and of those above that.
    pub memory_bytes: usize,
}

impl Machine {
    /// The one that this process runs on.
    pub fn this() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cores, memory_bytes: memory_limit(Path::new("/")) }
    }

    /// How many shards suit it.
    pub fn shards(self) -> NonZeroU16 {
        let count = self.cores.min(self.memory_bytes / MEMORY_BYTES_PER_SHARD);
        NonZeroU16::new(count.try_into().unwrap_or(u16::MAX)).unwrap_or(NonZeroU16::MIN)
    }

    /// The budget that suits it, with this many shards.
    pub fn budget_bytes(self, shards: NonZeroU16) -> usize {
        let wanted = DEFAULT_BUDGET_BYTES.max(usize::from(shards.get()) * BUDGET_BYTES_PER_SHARD);
        wanted.min(self.memory_bytes / MEMORY_PER_BUDGET)
    }
}

fn memory_limit(root: &Path) -> usize {
    let read = |path: &Path| read_to_string(root.join(path)).unwrap_or_default();
    let info = read("proc/meminfo".as_ref());
    let total = info.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB")?.trim().parse().ok());
    let mut limit = total.map_or(usize::MAX, |kib: usize| kib.saturating_mul(1024));
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, files, group): (_, &[_], _) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", &["memory.max", "memory.high"], group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"], group),
            _ => continue,
        };
        // In a container, the mount's root is its own group, whatever path the group is known by.
        let folders = Path::new(group.trim_start_matches('/')).ancestors().map(|group| Path::new(mount).join(group));
        let paths = folders.flat_map(|folder| files.iter().map(move |file| folder.join(file)));
        limit = paths.filter_map(|path| read(&path).trim().parse().ok()).fold(limit, usize::min);
    }
    limit
}

/// How long the cores that the process may use had been idle at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Idleness {
    at: Instant,
    seconds: f64,
}

impl Idleness {
    /// Asks the kernel, which blocks. `None` if it does not say.
    pub fn read() -> Option<Self> {
        let ticks = idle_ticks(&read_to_string("/proc/stat").ok()?, &cores::allowed())?;
        Some(Self { at: Instant::now(), seconds: ticks as f64 / rustix::param::clock_ticks_per_second() as f64 })
    }

    /// How many cores were idle, on average, since an `earlier` reading.
    pub fn cores_since(self, earlier: Self) -> f32 {
        ((self.seconds - earlier.seconds) / self.at.duration_since(earlier.at).as_secs_f64()) as f32
    }
}

/// The fourth and fifth figures of each core's line: idle, and idle while a disk works.
fn idle_ticks(stat: &str, cores: &[usize]) -> Option<u64> {
    let of_core = |line: &str| {
        let (core, figures) = line.strip_prefix("cpu")?.split_once(' ')?;
        cores.binary_search(&core.parse().ok()?).ok()?;
        figures.split(' ').skip(3).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<u64>>()
    };
    stat.lines().filter_map(of_core).reduce(|sum, ticks| sum + ticks)
}

#[cfg(target_os = "linux")]
pub(crate) mod cores {
    use rustix::process::getpid;
    pub use rustix::thread::Pid as Thread;
    use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};

    pub fn this_thread() -> Option<Thread> {
        Some(gettid())
    }

    /// The one that this thread is running on.
    pub fn current() -> Option<usize> {
        Some(sched_getcpu()).filter(|&core| core < CpuSet::MAX_CPU)
    }

    /// The numbers of the cores that the process may use, in order.
    pub fn allowed() -> Vec<usize> {
        allowed_to(getpid())
    }

    /// The same for one thread.
    pub fn allowed_to(thread: Thread) -> Vec<usize> {
        let set = sched_getaffinity(Some(thread)).unwrap_or_default();
        (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect()
    }

    /// Keeps a thread, or else this one, and those that it starts, to these cores.
    pub fn keep_to(thread: Option<Thread>, cores: &[usize]) -> std::io::Result<()> {
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        Ok(sched_setaffinity(thread, &set)?)
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) mod cores {
    pub type Thread = std::convert::Infallible;

    pub fn this_thread() -> Option<Thread> {
        None
    }

    pub fn current() -> Option<usize> {
        None
    }

    pub fn allowed() -> Vec<usize> {
        Vec::new()
    }

    pub fn allowed_to(thread: Thread) -> Vec<usize> {
        match thread {}
    }

    pub fn keep_to(_: Option<Thread>, _: &[usize]) -> std::io::Result<()> {
        Err(std::io::Error::new(std::io::ErrorKind::Unsupported, "only Linux can pin a thread to a core"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)]) -> usize {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:    1000 kB\nMemFree: 1 kB\n")].iter().chain(files) {
            std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), text).unwrap();
        }
        memory_limit(root.path())
    }

    #[test]
    fn the_memory_is_the_lowest_limit_from_the_process_up_to_the_machine() {
        assert_eq!(limit_with(&[]), 1_024_000);
        let nested = [
            ("proc/self/cgroup", "0::/slice/unit\n"),
            ("sys/fs/cgroup/slice/unit/memory.max", "max\n"),
            ("sys/fs/cgroup/slice/unit/memory.high", "7000\n"),
            ("sys/fs/cgroup/slice/memory.max", "5000\n"),
            ("sys/fs/cgroup/other/memory.max", "1\n"),
        ];
        assert_eq!((limit_with(&nested[..3]), limit_with(&nested)), (7000, 5000));
        let first_version = [
            ("proc/self/cgroup", "3:cpu,cpuacct:/docker/1\n2:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
        ];
        assert_eq!(limit_with(&first_version), 3000);
    }

    #[test]
    fn little_memory_lowers_the_defaults_and_only_many_shards_raise_the_budget() {
        let defaults = |cores, mib| {
            let machine = Machine { cores, memory_bytes: mib * MIB };
            (machine.shards().get(), machine.budget_bytes(machine.shards()) / MIB)
        };
        assert_eq!([defaults(2, 24_000), defaults(16, 64_000), defaults(64, 256_000)], [(2, 32), (16, 32), (64, 128)]);
        assert_eq!([defaults(64, 256), defaults(4, 64), defaults(4, 16)], [(8, 32), (2, 8), (1, 2)]);
    }

    #[test]
    fn only_the_cores_that_may_be_used_count_as_idle() {
        let stat = "cpu  9 9 9 999 9 9\ncpu0 1 1 1 100 1 1\ncpu1 1 1 1 200 2 1\ncpu2 1 1 1 400 4 1\nintr 1 2\n";
        assert_eq!((idle_ticks(stat, &[0, 2]), idle_ticks(stat, &[7])), (Some(505), None));
    }
}
