//! A machine, and the process that runs on it: started, paused, stopped and killed.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::{AbortHandle, LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};
use warren_catalog::{Profile, Roles};
use warren_front::Acceptor;
use warren_proto::{NodeId, SessionId};
use warren_runtime::{Budget, Phase, Settings, Shutdown};
use warren_transport::Switchboard;

use super::consensus::Seat;
use super::layout::Member;
use super::volume::Disks;
use super::{Cluster, services};
use crate::Sabotage;
use crate::history::MessageNumber;
use crate::record::{Case, count};

/// How long a node has to stop cleanly. Then it is killed, as a service manager would.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

/// A node that is polled this often in one instant is spinning. The clock would never move again, so the run fails.
const MAX_POLLS_PER_INSTANT: u32 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Clean,
    Crash,
    PowerLoss,
}

impl Ending {
    pub const ALL: [Self; 3] = [Self::Clean, Self::Crash, Self::PowerLoss];
}

pub struct Node {
    /// Its place in [`Cluster::nodes`].
    pub index: usize,
    pub name: String,
    pub roles: Roles,
    pub(super) votes: bool,
    pub(super) profile: Profile,
    pub(super) settings: Settings,
    pub(super) disks: Disks,
    pub(super) run: RefCell<Option<Rc<Run>>>,
    /// It has no power, so its peers are not told that their connections have ended.
    pub(super) is_dark: Cell<bool>,
    /// Asks the process to stop cleanly.
    pub(super) terminate: RefCell<Rc<Notify>>,
    /// Taken by whoever is stopping the node.
    process: RefCell<Option<AbortHandle>>,
    pause: RefCell<Range<Instant>>,
}

/// What others can reach of a running node.
pub struct Run {
    pub session: SessionId,
    pub shards: u16,
    /// A front's, once it has had a lease.
    pub acceptor: RefCell<Option<Acceptor>>,
    pub(super) switchboard: Switchboard,
    pub(super) budget: Budget,
    pub(super) seat: Option<Seat>,
    pub(super) shutdown: Shutdown,
    pub(super) is_over: Cell<bool>,
}

impl Run {
    pub fn is_stopping(&self) -> bool {
        self.is_over.get() || self.shutdown.phase() > Phase::Running
    }
}

impl Node {
    pub(super) fn new(index: usize, member: Member, sabotage: Option<Sabotage>) -> Self {
        let Member { name, roles, votes, profile, settings } = member;
        let (disks, pause) = (Disks::new(sabotage), RefCell::new(Instant::now()..Instant::now()));
        let (run, is_dark, terminate, process) = Default::default();
        Self { index, name, roles, votes, profile, settings, disks, run, is_dark, terminate, process, pause }
    }

    pub fn id(&self) -> NodeId {
        self.settings.node
    }

    pub fn has_synced(&self, message: MessageNumber) -> bool {
        self.disks.witness.has_synced(message)
    }

    /// Wipes or damages, while the node is down, its copy of each partition that two other nodes hold too.
    pub fn lose_replicas(&self, cluster: &Cluster) {
        for partition in cluster.catalog.definitions().partitions() {
            if partition.replicas.len() >= 3 && partition.is_settled() {
                tracing::info!("SPOIL partition {} on {}", partition.id, self.name);
                self.disks.spoil(partition.id);
            }
        }
    }

    pub fn run(&self) -> Option<Rc<Run>> {
        self.run.borrow().clone()
    }

    pub fn start(self: &Rc<Self>, cluster: &Rc<Cluster>) {
        tracing::info!("START {}", self.name);
        self.disks.switch_on();
        self.is_dark.set(false);
        self.terminate.take();
        let process = spawn_local(self.clone().process(cluster.clone()));
        self.process.replace(Some(process.abort_handle()));
    }

    /// Runs the node's tasks as one, so that they pause and die together.
    async fn process(self: Rc<Self>, cluster: Rc<Cluster>) {
        let (tasks, span) = (LocalSet::new(), tracing::info_span!("node", name = self.name));
        let mut main = pin!(tasks.run_until(services::run(&self, &cluster)));
        let (mut resumption, mut polls) = (pin!(sleep(Duration::ZERO)), (Instant::now(), 0));
        poll_fn(|context| {
            let (now, pause) = (Instant::now(), self.pause.borrow().clone());
            if pause.contains(&now) {
                resumption.as_mut().reset(pause.end);
                ready!(resumption.as_mut().poll(context));
                return Poll::Pending;
            }
            polls = (now, if polls.0 == now { polls.1 + 1 } else { 0 });
            assert!(polls.1 < MAX_POLLS_PER_INSTANT, "{} is spinning", self.name);
            span.in_scope(|| main.as_mut().poll(context))
        })
        .await;
        self.end_run(&cluster);
    }

    /// Freezes the node for `time`, from the next millisecond.
    pub fn pause_soon(&self, time: Duration) {
        let (start, pause) = (Instant::now() + Duration::from_millis(1), &mut *self.pause.borrow_mut());
        *pause = if pause.end < start { start..start + time } else { pause.start..pause.end.max(start + time) };
    }

    /// False if the node is down already, or someone else is stopping it.
    pub async fn stop(&self, cluster: &Cluster, ending: Ending) -> bool {
        let Some(process) = self.process.take() else { return false };
        tracing::info!("STOP {} by {ending:?}", self.name);
        if ending == Ending::Clean {
            self.terminate.borrow().notify_one();
            if timeout(STOP_TIMEOUT, cluster.until(|| self.run().is_none())).await.is_ok() {
                count(Case::CleanStop);
            }
        } else {
            let Roles { front, router, queue, .. } = self.roles;
            let cases = [(front, Case::FrontCrash), (router, Case::RouterCrash), (queue, Case::QueueCrash)];
            cases.into_iter().filter(|&(has_role, _)| has_role).for_each(|(_, case)| count(case));
        }
        process.abort();
        self.is_dark.set(ending == Ending::PowerLoss);
        self.disks.switch_off(ending == Ending::PowerLoss);
        self.end_run(cluster);
        true
    }

    fn end_run(&self, cluster: &Cluster) {
        self.run.take().inspect(|run| run.is_over.set(true));
        cluster.announce();
    }
}
