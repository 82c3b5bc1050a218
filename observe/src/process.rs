//! Puts a node's report together, from its meters, its roles and the operating system.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;
use warren_catalog::Roles;
use warren_proto::Timestamp;
use warren_proto::wire::Leg;
use warren_runtime::{Shard, Stage, StageCounts};
use warren_transport::{LinkReading, Service, Switchboard};

use crate::inquiry::RoleReport;
use crate::{Crossings, DiskReport, LinkReport, Listener, NodeReport, ProcessReport, ShardReport, ShovelHost};

/// What the observer can read without asking a role.
pub(crate) struct Local {
    pub(crate) shard: Shard,
    pub(crate) switchboard: Switchboard,
    pub(crate) roles: Roles,
    pub(crate) data: Option<PathBuf>,
    pub(crate) started_at: Timestamp,
    pub(crate) listeners: watch::Receiver<Vec<Listener>>,
    pub(crate) shovels: Shovels,
}

/// Set on a node that can run shovels.
pub(crate) type Shovels = Arc<OnceLock<Arc<dyn ShovelHost>>>;

impl Local {
    pub(crate) fn report(&self, roles: impl Iterator<Item = RoleReport>) -> NodeReport {
        let (shard, links) = (&self.shard, self.switchboard.read_links());
        let shard_report = |shard: Shard| ShardReport {
            awake: shard.time_awake(),
            busy_ns: Stage::ALL.map(|stage| shard.meter(stage).read().busy_ns),
        };
        let mut report = NodeReport {
            session: shard.session(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            uptime: shard.uptime(),
            process: self.process(),
            listeners: self.listeners.borrow().clone(),
            budget_used_bytes: shard.budget().used_bytes() as u64,
            budget_bytes: shard.budget().limit_bytes() as u64,
            stages: self.stages(&links),
            shards: shard.siblings().map(shard_report).collect(),
            links: links.iter().map(link_report).collect(),
            ..NodeReport::default()
        };
        let mut reserve_bytes = 0;
        for role in roles {
            report.totals += role.totals;
            role.stages.into_iter().for_each(|(stage, counts)| *report.stages.entry(stage).or_default() += counts);
            report.partitions.extend(role.partitions);
            report.alarms.memory |= role.alarms.memory;
            report.alarms.disk |= role.alarms.disk;
            report.alarms.descriptors |= role.alarms.descriptors;
            reserve_bytes = role.disk_reserve_bytes.max(reserve_bytes);
        }
        report.partitions.sort_unstable_by_key(|partition| partition.id);
        let space = self.data.as_ref().and_then(|data| rustix::fs::statvfs(data).ok());
        report.disk = space.map(|space| DiskReport { free_bytes: space.f_bavail * space.f_frsize, reserve_bytes });
        report
    }

    fn stages(&self, links: &[LinkReading]) -> BTreeMap<Stage, StageCounts> {
        let has = |stage: &Stage| match stage {
            Stage::Accept | Stage::Login | Stage::Decode | Stage::Deliver => self.roles.front,
            Stage::Route => self.roles.router,
            Stage::Link => !links.is_empty(),
            Stage::Queue | Stage::Disk => self.roles.queue,
        };
        let read = |stage| {
            let mut sum = match stage {
                Stage::Route => self.switchboard.read_inboxes(Service::Router),
                Stage::Queue => self.switchboard.read_inboxes(Service::Queue),
                Stage::Link => Some(self.switchboard.read_totals().outbound),
                // Credit bounds deliveries, and the front reports that.
                Stage::Deliver => {
                    self.switchboard.read_inboxes(Service::Front).map(|it| StageCounts { bound: 0, ..it })
                }
                _ => None,
            }
            .unwrap_or_default();
            self.shard.siblings().for_each(|shard| sum += shard.meter(stage).read());
            (stage, sum)
        };
        Stage::ALL.into_iter().filter(has).map(read).collect()
    }

    fn process(&self) -> ProcessReport {
        ProcessReport {
            pid: std::process::id(),
            cores: self.shard.machine().cores as u32,
            cpu: Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default(),
            memory_bytes: warren_runtime::resident_bytes() as u64,
            memory_limit_bytes: self.shard.machine().memory_bytes as u64,
            descriptors: open_descriptors(),
            descriptor_limit: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        }
    }
}

/// Since Linux 6.2 the folder's size is the count, which saves listing thousands of sockets.
fn open_descriptors() -> u64 {
    const FOLDER: &str = "/proc/self/fd";
    let size = fs::metadata(FOLDER).map_or(0, |folder| folder.len());
    if size > 0 { size } else { fs::read_dir(FOLDER).map_or(0, |entries| entries.count() as u64) }
}

fn link_report(&LinkReading { peer, is_up, sent, received, datagrams, outbound }: &LinkReading) -> LinkReport {
    let crossed = Crossings {
        messages_sent: sent.messages.iter().sum(),
        messages_received: received.messages.iter().sum(),
        published_sent: sent.messages[Leg::Published as usize],
        published_received: received.messages[Leg::Published as usize],
        routed_sent: sent.messages[Leg::Routed as usize],
        routed_received: received.messages[Leg::Routed as usize],
        delivered_sent: sent.messages[Leg::Delivered as usize],
        delivered_received: received.messages[Leg::Delivered as usize],
        bytes_sent: sent.bytes,
        bytes_received: received.bytes,
    };
    LinkReport { peer, is_up, crossed, datagrams, outbound }
}
