//! What the service shares with the task that keeps one replica alive.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;
use warren_catalog::{Client, ClusterId, Partition};
use warren_proto::{CatalogIndex, NodeId, PartitionId};
use warren_runtime::Budget;
use warren_store::Claim;
use warren_transport::Outbox;

use super::bell::Bell;
use super::calls::Calls;
use super::log::Log;
use super::snapshot::{Replacement, Staging};
use super::types::{Raft, ReplicaId};
use super::wire::{Point, Status};
use crate::Volume;

/// A replica that has just started waits this long to hear from all the others before it takes part in an election.
const ROLL_CALL: Duration = Duration::from_secs(1);

/// For this long it supports no candidate, itself included, whose log is shorter than one that it has heard of.
const CAUTION: Duration = Duration::from_secs(3);

/// What a service gives each of its replicas.
#[derive(Clone)]
pub(crate) struct Surroundings {
    pub node: NodeId,
    pub cluster: ClusterId,
    pub volume: Arc<dyn Volume>,
    pub budget: Budget,
    pub outbox: Outbox,
    pub catalog: Client,
}

pub(super) struct Group {
    pub id: PartitionId,
    pub around: Surroundings,
    /// What the catalog wants, and how far the service has followed it.
    pub plan: RefCell<Arc<Partition>>,
    pub index: Cell<CatalogIndex>,
    pub phase: Cell<Phase>,
    /// While Raft runs.
    pub member: RefCell<Option<Rc<Member>>>,
    pub calls: Calls,
    /// Locked by whoever uses the folder in which snapshots are received.
    pub staging: Arc<Mutex<Option<Staging>>>,
    /// A snapshot that is whole, and waits for Raft to be stopped.
    pub replacement: Cell<Option<Replacement>>,
    /// On a leader, the wanted nodes whose replicas are not voters that have caught up.
    pub behind: RefCell<Vec<NodeId>>,
    pub bell: Bell,
    /// Has the steward look again before its next tick.
    pub nudge: Notify,
}

/// How far the node has come in stopping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    /// It gives up leading.
    Retiring,
    Closing,
}

/// One run of Raft on one folder.
pub(super) struct Member {
    pub id: ReplicaId,
    pub raft: Raft,
    pub log: Log,
    pub started: Instant,
    /// A leader has found its log in order.
    pub vouched: Cell<bool>,
    /// The size of the last entries that it was sent, if it refused them for lack of room.
    pub refused_bytes: Cell<Option<usize>>,
    /// The last term in which it served or tried to.
    pub served: Cell<u64>,
    /// A partition runs on it.
    pub serving: Cell<bool>,
    pub succession: Cell<Option<Succession>>,
    /// Held while a candidate is answered.
    pub ballot: Mutex<()>,
}

/// A leader's decision to end its term.
#[derive(Clone, Copy)]
pub(super) struct Succession {
    pub term: u64,
    /// If that is the leader itself, whoever wins the next election.
    pub successor: (NodeId, ReplicaId),
    pub decided: Instant,
    /// Raft has been told.
    pub announced: bool,
}

impl Group {
    pub fn member(&self) -> Option<Rc<Member>> {
        self.member.borrow().clone()
    }

    pub fn plan(&self) -> Arc<Partition> {
        self.plan.borrow().clone()
    }

    pub fn is_hosted(&self) -> bool {
        self.plan().hosts().any(|node| node == self.around.node)
    }

    pub fn status(&self) -> Status {
        let Some(member) = self.member().filter(|it| it.log.lock().trouble().is_none()) else {
            return Status::default();
        };
        let mut state = member.log.lock();
        let is_fit = !state.is_suspect() && self.phase.get() == Phase::Running;
        let Ok(store) = state.store() else { return Status::default() };
        let (ledger, low) = (store.ledger(), store.is_low(Claim::Publisher));
        let willing = is_fit && !low && self.index.get() >= ledger.catalog;
        let is_stranded = member.refused_bytes.get().is_some_and(|bytes| !store.can_catch_up(bytes, false));
        Status {
            id: Some(member.id),
            last: ledger.last().into(),
            low,
            willing,
            very_low: store.is_low(Claim::Consumer),
            stranded_room: is_stranded.then(|| store.room_for_snapshot()),
        }
    }

    /// Whether the folder may be older than what it once told a leader, and no leader has had the chance to notice.
    pub fn is_cautious(&self, member: &Member) -> bool {
        !member.vouched.get() && member.started.elapsed() < CAUTION && member.log.lock().last().index > 0
    }

    /// Whether it may help to elect a candidate whose log ends at `last`.
    ///
    /// Raft trusts a voter to remember what it has synced. One whose files were cut short or restored does not, and
    /// together with a follower that lags it would outvote the replica that has everything.
    pub fn may_support(&self, member: &Member, last: Point) -> bool {
        if !self.is_cautious(member) {
            return true;
        }
        let statuses = self.calls.statuses();
        self.plan().hosts().filter(|node| *node != self.around.node).all(|node| match statuses.get(&node) {
            Some(status) if status.id.is_some() => status.last <= last,
            _ => member.started.elapsed() >= ROLL_CALL,
        })
    }
}

impl Member {
    /// On a leader: how long ago it sent the latest call that a majority has answered.
    pub fn quorum_age(&self) -> Option<Duration> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let is_alone = |voters: &BTreeSet<_>| voters.iter().eq([&self.id]);
        if metrics.membership_config.get_joint_config().iter().all(is_alone) {
            return Some(Duration::ZERO);
        }
        metrics.last_quorum_acked.map(|acked| openraft::Instant::elapsed(&*acked))
    }

    pub fn succession(&self, term: u64) -> Option<Succession> {
        self.succession.get().filter(|succession| succession.term == term)
    }
}
