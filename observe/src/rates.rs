//! What follows from two reports of one node.

use std::collections::BTreeMap;
use std::time::Duration;

use warren_proto::{NodeId, PartitionId, VhostId};
use warren_runtime::{Stage, StageCounts};

use crate::{Churn, Counters, Crossings, NodeReport, Traffic, rate};

/// How a stage has done between two readings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageRates {
    /// What waits for it now; see [`Stage::is_depth_in_bytes`].
    pub depth: u64,
    /// How much may.
    pub bound: u64,
    /// Messages or connections a second.
    pub items: f64,
    /// How many of them a batch had, on average.
    pub batch_size: f64,
    /// The mean wait for it.
    pub wait: Duration,
    /// The mean work for a batch.
    pub service: Duration,
    /// The time that it worked, in threads: 1 is all of one thread's time.
    pub busy: f64,
    /// Stalls a second.
    pub stalls: f64,
    /// The time that they lasted, as a share of the time between the readings.
    pub stalled: f64,
    /// Refusals a second.
    pub refusals: f64,
}

impl Counters for StageCounts {
    type Rates = StageRates;

    fn rates(&self, earlier: &Self, elapsed: Duration) -> StageRates {
        let of = |count: fn(&Self) -> u64| rate(count(self), count(earlier), elapsed);
        let mean = |sum: f64, count: f64| if count > 0.0 { sum / count } else { 0.0 };
        let (batches, items, busy_ns) = (of(|it| it.batches), of(|it| it.items), of(|it| it.busy_ns));
        StageRates {
            depth: self.depth,
            bound: self.bound,
            items,
            batch_size: mean(items, batches),
            wait: Duration::from_nanos(mean(of(|it| it.waited_ns), of(|it| it.waits)) as u64),
            service: Duration::from_nanos(mean(busy_ns, batches) as u64),
            busy: busy_ns / 1e9,
            stalls: of(|it| it.stalls),
            stalled: of(|it| it.stalled_ns) / 1e9,
            refusals: of(|it| it.refusals),
        }
    }
}

/// How a shard has spent the time between two readings, in shares from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShardRates {
    /// Awake.
    pub busy: f64,
    /// In each stage, in the order of [`Stage::ALL`].
    pub stages: [f64; Stage::ALL.len()],
}

/// How the links to one peer have done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LinkRates {
    /// What has crossed in a second.
    pub crossed: Crossings<f64>,
    /// The wait to be sent.
    pub outbound: StageRates,
}

/// How a node has done between two reports. Rates are for a second.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeRates {
    /// The cores that its process used.
    pub cpu: f64,
    /// Its clients' messages.
    pub traffic: Traffic<f64>,
    /// The same for each vhost.
    pub vhosts: BTreeMap<VhostId, Traffic<f64>>,
    /// What was opened and closed.
    pub churn: Churn<f64>,
    /// See [`crate::Totals::settling`].
    pub settling: crate::Delay<f64>,
    /// See [`crate::Totals::queueing`].
    pub queueing: crate::Delay<f64>,
    /// Its stages.
    pub stages: BTreeMap<Stage, StageRates>,
    /// Its shards, in order.
    pub shards: Vec<ShardRates>,
    /// Its links.
    pub links: BTreeMap<NodeId, LinkRates>,
    /// The writer of each partition's log.
    pub disks: BTreeMap<PartitionId, StageRates>,
    /// How fast [`crate::Backlog::behind`] grew. It is negative while consumers catch up.
    pub falling_behind: f64,
}

impl NodeRates {
    /// With no earlier report of the same run, these are the means since its start.
    pub fn between(earlier: Option<&NodeReport>, later: &NodeReport) -> Self {
        let start = NodeReport::default();
        let earlier = earlier.filter(|earlier| earlier.session == later.session).unwrap_or(&start);
        let (window, now, then) = (later.uptime.saturating_sub(earlier.uptime), &later.totals, &earlier.totals);
        fn since<C: Counters>(now: &C, earlier: Option<&C>, window: Duration) -> C::Rates {
            now.rates(&earlier.copied().unwrap_or_default(), window)
        }
        let share = |now_ns: u64, then_ns: u64| rate(now_ns.max(then_ns), then_ns, window) / 1e9;
        let shards = later.shards.iter().enumerate().map(|(index, now)| {
            let then = earlier.shards.get(index).cloned().unwrap_or_default();
            ShardRates {
                busy: share(now.awake.as_nanos() as u64, then.awake.as_nanos() as u64).min(1.0),
                stages: std::array::from_fn(|stage| share(now.busy_ns[stage], then.busy_ns[stage]).min(1.0)),
            }
        });
        let links = later.links.iter().map(|now| {
            let then = earlier.links.iter().find(|link| link.peer == now.peer).copied().unwrap_or_default();
            let (crossed, outbound) =
                (now.crossed.rates(&then.crossed, window), now.outbound.rates(&then.outbound, window));
            (now.peer, LinkRates { crossed, outbound })
        });
        let disks = later.partitions.iter().map(|now| {
            let then = earlier.partitions.iter().find(|partition| partition.id == now.id);
            (now.id, since(&now.disk, then.map(|then| &then.disk), window))
        });
        let growth = later.backlog().behind as f64 - earlier.backlog().behind as f64;
        Self {
            cpu: share(later.process.cpu.as_nanos() as u64, earlier.process.cpu.as_nanos() as u64),
            traffic: later.traffic().rates(&earlier.traffic(), window),
            vhosts: now.vhosts.iter().map(|(&id, it)| (id, since(it, then.vhosts.get(&id), window))).collect(),
            churn: now.churn.rates(&then.churn, window),
            settling: now.settling.rates(&then.settling, window),
            queueing: now.queueing.rates(&then.queueing, window),
            stages: later.stages.iter().map(|(&id, it)| (id, since(it, earlier.stages.get(&id), window))).collect(),
            shards: shards.collect(),
            links: links.collect(),
            disks: disks.collect(),
            falling_behind: if window.is_zero() { 0.0 } else { growth / window.as_secs_f64() },
        }
    }

    /// The rates of a stage, or zeros if the node does not have it.
    pub fn stage(&self, stage: Stage) -> StageRates {
        self.stages.get(&stage).copied().unwrap_or_default()
    }
}
