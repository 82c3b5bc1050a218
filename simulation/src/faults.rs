//! What goes wrong, and when. Each fault is a task that does its damage, waits, and repairs it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use warren_catalog::LEASE;

use crate::Sabotage;
use crate::clients::Stage;
use crate::cluster::{Cluster, Ending, Node, Trouble};
use crate::entropy::{one_in, pick, span};
use crate::record::{Case, count};

/// For how long faults begin.
const STORM: Duration = Duration::from_secs(10);

/// Some outlast a link's patience, some a lease, and a few the wait for a queue node or the catalog.
const LONGEST_FAULTS_MS: [u64; 8] = [1_000, 1_000, 3_000, 6_000, 6_000, 12_000, 12_000, 45_000];

/// After its return, how long a replica gets to catch up before the next one is stopped.
const RECOVERY: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Reset,
    Delay,
    Fill,
    Refuse,
    Cut,
    Isolate,
    LoseCatalog,
    SlowDisk,
    Pause,
    Stop,
    Blackout,
    Depose,
}

/// What a run's faults may harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Anything,
    /// Nodes that do nothing but route, which no client may notice.
    Routers,
    /// One queue node at a time, with every queue replicated. Clients may notice a pause, and no more.
    OneReplica(Ending),
}

impl Scope {
    /// How long a confirm may take.
    pub fn longest_pause(self) -> Option<Duration> {
        let Self::OneReplica(ending) = self else { return None };
        Some(Duration::from_millis(if ending == Ending::Clean { 200 } else { 2_000 }))
    }
}

/// The faults of one run. Leaving some kinds out of each run lets the others go deeper.
#[derive(Debug)]
pub struct Weather {
    pub scope: Scope,
    faults: Vec<Fault>,
    /// The longest that a fault lasts.
    longest_ms: u64,
    /// The longest time between two faults. Most are far closer.
    calm_ms: u64,
    /// One node in a run may lose its replicas, so that those of a majority are always left.
    may_lose_replicas: Cell<bool>,
}

impl Weather {
    pub fn choose(scope: Scope, sabotage: Option<Sabotage>) -> Self {
        use Fault::*;
        let mut faults = vec![Reset, Reset, Delay, Fill, Refuse, Refuse, Cut, Isolate, Pause, Stop, Stop, Stop];
        if scope == Scope::Anything {
            faults.extend([LoseCatalog, SlowDisk, SlowDisk, Blackout, Depose]);
        }
        faults.retain(|_| !one_in(3));
        faults.push(Reset);
        // A sabotage gets the faults that its guard is there for, so that few seeds find it.
        match sabotage {
            Some(Sabotage::Lease) => faults = vec![LoseCatalog],
            Some(Sabotage::Gap | Sabotage::ChangedRoute) => faults = vec![Refuse, Reset, Fill, Cut],
            Some(Sabotage::Sync) => faults = vec![Blackout],
            _ => {}
        }
        let longest_ms = if scope == Scope::Anything { pick(LONGEST_FAULTS_MS) } else { 3_000 };
        let weather = Self { scope, faults, longest_ms, calm_ms: pick([2_500, 6_000]), may_lose_replicas: true.into() };
        tracing::info!("{weather:?}");
        weather
    }

    fn duration(&self) -> Duration {
        if one_in(3) { Duration::from_millis(fastrand::u64(50..self.longest_ms)) } else { span(50, self.longest_ms) }
    }
}

/// Returns when the last fault has been repaired.
pub async fn inflict(stage: &Rc<Stage>) {
    let (end, mut faults) = (Instant::now() + STORM, JoinSet::new());
    while Instant::now() < end {
        sleep(span(10, stage.weather.calm_ms)).await;
        // Most harm is done while something is on its way.
        _ = timeout(Duration::from_millis(300), stage.cluster.traffic.notified()).await;
        sleep(span(0, 8)).await;
        if let Scope::OneReplica(ending) = stage.weather.scope {
            restart(stage, stage.cluster.any_queue_node(), ending, stage.weather.duration()).await;
            sleep(RECOVERY).await;
        } else {
            faults.spawn_local(strike(stage.clone(), pick(stage.weather.faults.iter().copied())));
        }
    }
    faults.join_all().await;
}

async fn strike(stage: Rc<Stage>, fault: Fault) {
    let Stage { cluster, weather, .. } = &*stage;
    let node = match weather.scope {
        Scope::Routers => pick(cluster.nodes.iter().filter(|node| !node.roles.front && !node.roles.queue)),
        _ if one_in(3) => cluster.any_queue_node(),
        _ => pick(&cluster.nodes),
    };
    let others = || cluster.nodes.iter().filter(|other| other.index != node.index);
    let (peer, time) = (pick(others()), weather.duration());
    let (outwards, inwards) = (|peer: &Rc<Node>| (node.index, peer.index), |peer: &Rc<Node>| (peer.index, node.index));
    let all_ways = || others().flat_map(|peer| [outwards(peer), inwards(peer)]);
    tracing::info!("FAULT {fault:?} on {} (and {}) for {time:?}", node.name, peer.name);
    let troubles: Vec<_> = match fault {
        Fault::Reset if one_in(2) => return cluster.reset(node, peer),
        Fault::Reset => return others().for_each(|peer| cluster.reset(node, peer)),
        Fault::Delay => all_ways().filter(|_| one_in(2)).map(Trouble::Slow).collect(),
        Fault::Fill => others().map(inwards).map(Trouble::Full).collect(),
        Fault::Refuse => cluster.nodes.iter().map(|node| Trouble::Refusing(node.index)).collect(),
        Fault::Cut if one_in(2) => vec![Trouble::Cut(pick([outwards(peer), inwards(peer)]))],
        Fault::Cut => vec![Trouble::Cut(outwards(peer)), Trouble::Cut(inwards(peer))],
        Fault::Isolate if one_in(3) => others().map(inwards).map(Trouble::Cut).collect(),
        Fault::Isolate if one_in(2) => others().map(outwards).map(Trouble::Cut).collect(),
        Fault::Isolate => all_ways().map(Trouble::Cut).collect(),
        Fault::LoseCatalog => {
            let node = if one_in(2) { stage.any_front() } else { node };
            return endure(cluster, &[Trouble::NoCatalog(node.index)], if one_in(2) { time } else { time + LEASE })
                .await;
        }
        Fault::SlowDisk => vec![Trouble::SlowDisk(cluster.any_queue_node().index)],
        Fault::Pause => {
            // A process may be stopped between deciding on a confirm and writing it, and no lease can help that. So a
            // pause begins only when its node has nothing left to do.
            node.pause_soon(time);
            count(Case::Pause);
            sleep(Duration::from_millis(1)).await;
            vec![Trouble::Paused(node.index)]
        }
        Fault::Stop => {
            return restart(&stage, node, pick(Ending::ALL), time).await;
        }
        Fault::Blackout if !one_in(3) => return,
        Fault::Blackout => {
            count(Case::Blackout);
            let restarts = cluster.nodes.iter().map(|node| restart(&stage, node, Ending::PowerLoss, span(50, 3_000)));
            return drop(futures_util::future::join_all(restarts).await);
        }
        Fault::Depose => return cluster.catalog.depose(cluster),
    };
    if matches!(fault, Fault::Cut | Fault::Isolate) {
        count(Case::Cut);
    }
    endure(cluster, &troubles, time).await;
    tracing::info!("OVER {fault:?} on {}", node.name);
}

async fn endure(cluster: &Cluster, troubles: &[Trouble], time: Duration) {
    cluster.add_troubles(troubles);
    sleep(time).await;
    cluster.remove_troubles(troubles);
}

async fn restart(stage: &Stage, node: &Rc<Node>, ending: Ending, downtime: Duration) {
    if !node.stop(&stage.cluster, ending).await {
        return;
    }
    if node.roles.queue {
        let history = &mut *stage.history.borrow_mut();
        history.queue_node_stopped = history.note((&node.name, "has stopped"));
    }
    let Weather { scope, may_lose_replicas, .. } = &stage.weather;
    if *scope == Scope::Anything && node.roles.queue && one_in(3) && may_lose_replicas.replace(false) {
        node.lose_replicas(&stage.cluster);
    }
    sleep(downtime).await;
    node.start(&stage.cluster);
}
