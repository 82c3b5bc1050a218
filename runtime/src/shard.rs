use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use warren_proto::{FlowId, NodeId, SessionId};

use crate::load::{Load, ROOMY, fit_together, overflow};
use crate::{Budget, DEFAULT_BUDGET_BYTES, Machine, Meter, Overflow, Preference, Shutdown, Stage};

/// Tasks that may wait to be started on a shard. Past it, whoever spawns one waits.
const MAX_WAITING_JOBS: usize = 256;

/// What a node's shards are made from.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The node that they belong to.
    pub node: NodeId,
    /// What it runs on.
    pub machine: Machine,
    /// How many there are.
    pub shards: NonZeroU16,
    /// Deal connections round-robin, rather than filling one shard after another.
    pub spread: bool,
    /// The limit of the node's [`Budget`].
    pub budget_bytes: usize,
    /// Latency against throughput.
    pub preference: Preference,
    /// Keep each shard's thread on a core of its own.
    pub pin_cores: bool,
}

impl Settings {
    /// One shard and the default budget, on a machine with one core and no end of memory.
    pub fn new(node: NodeId) -> Self {
        let (machine, shards) = (Machine { cores: 1, memory_bytes: usize::MAX }, NonZeroU16::MIN);
        let (spread, preference, pin_cores) = Default::default();
        Self { node, machine, shards, spread, budget_bytes: DEFAULT_BUDGET_BYTES, preference, pin_cores }
    }
}

/// A task's shard stopped, or the task panicked, before it had a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a shard stopped before its task had finished")]
pub struct Stopped;

type Job = Box<dyn FnOnce() + Send>;

/// What a service is handed: which shard it runs on, and what all shards of its node share.
#[derive(Clone, Debug)]
pub struct Shard {
    index: u16,
    node: Arc<Node>,
}

#[derive(Debug)]
struct Node {
    settings: Settings,
    is_guest: bool,
    session: SessionId,
    budget: Budget,
    shutdown: Shutdown,
    started: Instant,
    flows: AtomicU64,
    dealt: AtomicUsize,
    shards: Vec<(Load, mpsc::Sender<Job>)>,
    /// By shard, then by stage.
    meters: Vec<[Meter; Stage::ALL.len()]>,
}

/// The tasks that other threads have asked one shard to start.
pub(crate) struct Jobs(mpsc::Receiver<Job>);

impl Jobs {
    pub(crate) async fn run(mut self) {
        while let Some(job) = self.0.recv().await {
            job();
        }
    }
}

impl Shard {
    pub(crate) fn all(settings: Settings, is_guest: bool) -> Vec<(Self, Jobs)> {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..settings.shards.get()).map(|_| mpsc::channel(MAX_WAITING_JOBS)).unzip();
        let meter = |stage: Stage| if stage.is_confined() { Meter::confined() } else { Meter::default() };
        let node = Arc::new(Node {
            meters: senders.iter().map(|_| Stage::ALL.map(meter)).collect(),
            settings,
            is_guest,
            // The standard hasher's keys come from the operating system's randomness.
            session: SessionId(RandomState::new().hash_one(settings.node)),
            budget: Budget::new(settings.budget_bytes),
            shutdown: Shutdown::default(),
            started: Instant::now(),
            flows: AtomicU64::new(0),
            dealt: AtomicUsize::new(0),
            shards: senders.into_iter().map(|jobs| (Load::default(), jobs)).collect(),
        });
        (0..).zip(receivers).map(|(index, jobs)| (Self { index, node: node.clone() }, Jobs(jobs))).collect()
    }

    /// The only shard of a node that runs on the caller's thread, which must be inside a `LocalSet` or `LocalRuntime`.
    pub fn on_this_thread(settings: Settings) -> Self {
        Self::all_on_this_thread(Settings { shards: NonZeroU16::MIN, ..settings }).swap_remove(0)
    }

    /// The same for a node with any number of shards.
    pub fn all_on_this_thread(settings: Settings) -> Vec<Self> {
        let start = |(shard, jobs): (Self, Jobs)| {
            tokio::task::spawn_local(jobs.run());
            shard
        };
        Self::all(settings, true).into_iter().map(start).collect()
    }

    /// Whether it runs on its caller's thread, beside tasks that are not the node's.
    pub fn is_guest(&self) -> bool {
        self.node.is_guest
    }

    /// Which shard this is, from zero.
    pub fn index(&self) -> u16 {
        self.index
    }

    /// How many shards the node has.
    pub fn count(&self) -> u16 {
        self.node.settings.shards.get()
    }

    /// The node's id.
    pub fn node(&self) -> NodeId {
        self.node.settings.node
    }

    /// What the node runs on.
    pub fn machine(&self) -> Machine {
        self.node.settings.machine
    }

    /// This run of the node.
    pub fn session(&self) -> SessionId {
        self.node.session
    }

    /// An id that no other flow has.
    pub fn next_flow(&self) -> FlowId {
        FlowId { session: self.node.session, serial: self.node.flows.fetch_add(1, Relaxed) }
    }

    /// The node's memory budget.
    pub fn budget(&self) -> &Budget {
        &self.node.budget
    }

    /// This shard's counters for a stage. Only its own thread may write those of a [confined](Stage::is_confined) one.
    #[inline]
    pub fn meter(&self, stage: Stage) -> &Meter {
        &self.node.meters[usize::from(self.index)][stage as usize]
    }

    /// A number that changes whenever one of this shard's stages has had a turn.
    pub(crate) fn turns(&self) -> u64 {
        self.node.meters[usize::from(self.index)].iter().map(Meter::turns).fold(0, u64::wrapping_add)
    }

    /// Every shard of the node, in order.
    pub fn siblings(&self) -> impl Iterator<Item = Self> + '_ {
        (0..self.count()).map(|index| Self { index, node: self.node.clone() })
    }

    /// How long the node has run.
    pub fn uptime(&self) -> Duration {
        self.node.started.elapsed()
    }

    /// How much of that time this shard has been awake.
    pub fn time_awake(&self) -> Duration {
        self.node.shards[usize::from(self.index)].0.time_awake(self.uptime())
    }

    /// The node's shutdown signal.
    pub fn shutdown(&self) -> &Shutdown {
        &self.node.shutdown
    }

    /// The shard for a new connection: the first that takes more, so that a connection and its queues share a
    /// thread until another would help. When none does, or [`Settings::spread`] is on, they take turns.
    pub fn place_connection(&self) -> u16 {
        let Node { settings, shards, dealt, .. } = &*self.node;
        let now = self.uptime();
        let roomy = shards.iter().position(|(load, _)| load.takes_more(now)).filter(|_| !settings.spread);
        roomy.unwrap_or_else(|| dealt.fetch_add(1, Relaxed) % shards.len()) as u16
    }

    /// Has new work come to this shard for so long, even if it is saturated.
    pub(crate) fn set_cramped_for(&self, time: Duration) {
        self.node.shards[usize::from(self.index)].0.set_cramped_until(self.uptime() + time);
    }

    /// What this shard should give away, if it is saturated and another has room.
    pub(crate) fn overflow(&self) -> Option<Overflow> {
        overflow(self.share_of(self.index), self.shares())
    }

    /// Whether this shard has had time to spare of late.
    pub fn has_room(&self) -> bool {
        self.share_of(self.index) <= ROOMY
    }

    /// Whether shard `index` could do this shard's work besides its own, with room to spare.
    pub fn would_fit_on(&self, index: u16) -> bool {
        fit_together(self.share_of(self.index), self.share_of(index))
    }

    fn share_of(&self, index: u16) -> f32 {
        self.node.shards[usize::from(index % self.count())].0.share(self.uptime())
    }

    fn shares(&self) -> impl Iterator<Item = f32> {
        let now = self.uptime();
        self.node.shards.iter().map(move |(load, _)| load.share(now))
    }

    /// The node's choice between latency and throughput.
    pub fn preference(&self) -> Preference {
        self.node.settings.preference
    }

    /// Runs a task on shard `index` (modulo their number), and gives its result. `start` is called on that shard's
    /// thread, so the task need not be `Send`. It starts when this future is polled, and then outlives the future.
    pub async fn run_on<F, T>(&self, index: u16, start: F) -> Result<T::Output, Stopped>
    where
        F: FnOnce(Shard) -> T + Send + 'static,
        T: Future<Output: Send> + 'static,
    {
        let shard = Self { index: index % self.count(), node: self.node.clone() };
        let jobs = &self.node.shards[usize::from(shard.index)].1;
        let (done, result) = oneshot::channel();
        let job = move || drop(tokio::task::spawn_local(async move { drop(done.send(start(shard).await)) }));
        jobs.send(Box::new(job)).await.map_err(|_| Stopped)?;
        result.await.map_err(|_| Stopped)
    }

    pub(crate) fn set_awake(&self, awake: bool, uptime: Duration) {
        self.node.shards[usize::from(self.index)].0.set_awake(awake, uptime);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_connection_passes_over_saturated_shards_and_they_take_turns_when_all_are() {
        let (mut shard, _) =
            Shard::all(Settings { shards: 3.try_into().unwrap(), ..Settings::new(NodeId(1)) }, false).swap_remove(0);
        Arc::get_mut(&mut shard.node).unwrap().started -= Duration::from_secs(5);
        let places = || [(); 4].map(|()| shard.place_connection());
        for (busy, expected) in shard.siblings().zip([[1; 4], [2; 4], [0, 1, 2, 0]]) {
            busy.set_awake(true, Duration::ZERO);
            assert_eq!(places(), expected);
        }
    }
}
