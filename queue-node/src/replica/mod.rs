//! One node's replica of a partition: a member of a Raft group whose log is the partition's own store.
//!
//! It must never know what a change means. The leader's partition decides, and followers only log and apply.
//!
//! | Module | Job |
//! | --- | --- |
//! | `life`, `steward`, `roster` | Starting and replacing a replica, its chores, and changes of membership |
//! | `log`, `storage` | The store, and the store as Raft sees it |
//! | `calls`, `network`, `answers`, `snapshot`, `wire` | Both ends of the calls between replicas |
//! | `proposer`, `office` | What a leader's partition writes, and what it says |
//! | `group`, `bell`, `types` | What the service and the replica's tasks share, and Raft's types and settings |
//! | `rescue` | Carrying on with one replica when a majority is gone for good |

mod answers;
mod bell;
mod calls;
mod group;
mod life;
mod log;
mod network;
mod office;
mod proposer;
mod rescue;
mod roster;
mod snapshot;
mod steward;
mod storage;
mod types;
mod wire;

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use openraft::async_runtime::WatchReceiver;
use prost::Message;
use tokio::task::coop::unconstrained;
use tokio::task::{JoinHandle, JoinSet};
use warren_catalog::Partition;
use warren_observe::FollowerReport;
use warren_proto::parcel::{Envelope, Lane, Parcel};
use warren_proto::{Address, CatalogIndex, NodeId, PartitionId, Port, QueueId};
use warren_runtime::unblock;
use warren_store::{Contents, Gauges, Store, StoreError};
use warren_transport::Outbox;

use self::bell::Bell;
use self::calls::Calls;
pub(crate) use self::group::Surroundings;
use self::group::{Group, Member, Phase};
use self::log::Trouble;
pub(crate) use self::office::Office;
pub(crate) use self::proposer::Proposer;
pub use self::rescue::{check_survivor, make_sole_replica};
use self::wire::{Head, Status, Verdict};

/// A leader's windows keep well below this many unanswered calls, unless the disk hangs. Further calls are refused.
const MAX_UNANSWERED: usize = 4 * network::WINDOW_APPENDS;

/// The service's end of a replica. It exists on every queue node, and has a folder where the catalog says so.
pub(crate) struct Replica {
    group: Rc<Group>,
    life: JoinSet<Result<(), StoreError>>,
    answers: FuturesUnordered<LocalBoxFuture<'static, (Address, u64, Option<Verdict>)>>,
    accession: Option<Accession>,
}

/// A new leader that is finding out what its store holds.
struct Accession {
    member: Rc<Member>,
    term: u64,
    errand: JoinHandle<Result<Contents, StoreError>>,
    contents: Option<Contents>,
}

impl Replica {
    pub fn start(plan: Arc<Partition>, around: Surroundings) -> Self {
        let bell = Bell::default();
        let group = Rc::new(Group {
            id: plan.id,
            around,
            plan: plan.into(),
            index: Cell::default(),
            phase: Cell::new(Phase::Running),
            member: None.into(),
            calls: Calls::new(bell.clone()),
            staging: Arc::default(),
            replacement: Cell::new(None),
            behind: Vec::new().into(),
            bell,
            nudge: Default::default(),
        });
        let mut life = JoinSet::new();
        life.spawn_local(life::live(group.clone()));
        Self { group, life, answers: FuturesUnordered::new(), accession: None }
    }

    pub fn set_plan(&self, plan: Arc<Partition>) {
        self.group.plan.replace(plan);
        self.group.nudge.notify_one();
    }

    /// On a leader, the nodes whose replicas are not voters that have caught up.
    pub fn behind(&self) -> Vec<NodeId> {
        self.group.behind.borrow().clone()
    }

    pub fn should_lead(&self) -> bool {
        self.group.plan().node == self.group.around.node
    }

    /// How its store is doing, if it has one on this node.
    pub fn gauges(&self) -> Option<Gauges> {
        Some(self.group.member()?.log.lock().store().ok()?.gauges())
    }

    /// On a leader, how far each of the other replicas lags.
    pub fn followers(&self) -> Vec<FollowerReport> {
        let Some(member) = self.group.member() else { return Vec::new() };
        let membership = member.raft.metrics().borrow_watched().membership_config.clone();
        let state = member.log.lock();
        let follower = |node| {
            let replicas = membership.nodes().filter(|(_, at)| **at == node);
            let matched = replicas.map(|(id, _)| state.matched(*id).index).max().unwrap_or(0);
            FollowerReport { node, lag_entries: state.last().index.saturating_sub(matched) }
        };
        self.group.plan().hosts().filter(|node| *node != self.group.around.node).map(follower).collect()
    }

    pub fn handle(&mut self, from: Address, Envelope { head, runs, .. }: Envelope) {
        let Ok(Head { serial, to, request, status, verdict }) = Head::decode(head) else { return };
        if let Some(status) = status {
            return self.group.calls.handle_answer(from.node, serial, status, verdict);
        }
        let member = self.group.member().filter(|member| member.id == to && member.log.lock().trouble().is_none());
        let Some((member, request)) = member.zip(request).filter(|_| self.answers.len() < MAX_UNANSWERED) else {
            return self.answer(from, serial, None);
        };
        // Nothing may stop it on its way to Raft, or a later append could overtake it.
        let answer = unconstrained(answers::answer(self.group.clone(), member, request, runs));
        self.answers.push(answer.map(move |verdict| (from, serial, verdict)).boxed_local());
    }

    fn answer(&self, to: Address, serial: u64, verdict: Option<Verdict>) {
        answer(&self.group.around.outbox, self.group.id, to, serial, self.group.status(), verdict);
    }

    pub fn handle_down(&mut self, node: NodeId) {
        self.group.calls.handle_down(node);
        self.group.nudge.notify_one();
    }

    /// Moves calls, answers and disk work along. Ready when the service should run a round.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let mut is_due = self.group.bell.listen(context);
        if let Some(member) = &*self.group.member.borrow() {
            let mut state = member.log.lock();
            if state.poll_progress(context) {
                is_due |= member.serving.get() || state.leading().is_some();
                // A store does its upkeep when it commits, which a partition does for it in each round.
                if let Some(store) = state.store().ok().filter(|_| !member.serving.get()) {
                    store.commit();
                }
            }
        }
        while let Poll::Ready(Some((to, serial, verdict))) = self.answers.poll_next_unpin(context) {
            self.answer(to, serial, verdict);
        }
        self.group.calls.send(self.group.id, &self.group.around.outbox);
        if let Some(accession) = self.accession.as_mut().filter(|accession| accession.contents.is_none())
            && let Poll::Ready(outcome) = accession.errand.poll_unpin(context)
        {
            let panicked = |panic| Trouble { cause: format!("{panic}"), is_damage: false };
            match outcome.map_err(panicked).and_then(|read| read.map_err(|error| Trouble::from(&error))) {
                Ok(contents) => accession.contents = Some(contents),
                Err(trouble) => {
                    self.accession.take().into_iter().for_each(|it| it.member.log.lock().fail(trouble.clone()))
                }
            }
            is_due = true;
        }
        if is_due { Poll::Ready(()) } else { Poll::Pending }
    }

    /// The service has followed the catalog up to `index`.
    pub fn set_index(&self, index: CatalogIndex) {
        self.group.index.set(index);
    }

    /// What a partition needs to start, once this replica leads and is ready to serve. That happens once in a term.
    ///
    /// `weigh` chooses the queues whose body bytes are added up.
    pub fn take_office(&mut self, weigh: &dyn Fn(QueueId) -> bool) -> Option<(Office, Proposer, Contents)> {
        let index = self.group.index.get();
        if let Some(Accession { member, term, contents, .. }) = self.accession.take_if(|it| it.contents.is_some()) {
            let contents =
                contents.filter(|_| member.log.lock().leading() == Some(term) && member.succession(term).is_none());
            if let Some(contents) = contents {
                let proposer = Proposer::new(member.clone(), term, index);
                return Some((Office::new(self.group.clone(), member, term), proposer, contents));
            }
        }
        let member = self.group.member().filter(|_| self.accession.is_none())?;
        let mut state = member.log.lock();
        // Until the catalog knows that the group exists, it may let another node found it.
        let term = state.leading().filter(|term| *term > member.served.get() && self.group.plan().founder.is_none())?;
        let (commit, store) = (state.last_commit, state.store().ok()?);
        let ledger = store.ledger();
        if ledger.applied.term == term && ledger.pending.is_empty() && store.safe() >= commit && index >= ledger.catalog
        {
            let errand = store.contents(weigh);
            member.served.set(term);
            self.accession =
                Some(Accession { member: member.clone(), term, errand: unblock(|| errand.run()), contents: None });
        }
        None
    }

    /// Has it hand leadership over, since the node is stopping.
    pub fn retire(&self) {
        self.group.phase.set(Phase::Retiring);
        self.group.nudge.notify_one();
    }

    /// Whether nobody gains from its staying any longer.
    pub fn has_retired(&self) -> bool {
        let Some(member) = self.group.member() else { return true };
        let Some(term) = member.log.lock().leading() else { return !member.serving.get() };
        let around = &self.group.around;
        let is_futile = |node| node == around.node || !around.outbox.is_up(node);
        member.succession(term).is_some_and(|it| it.announced && is_futile(it.successor.0))
    }

    /// Stops Raft, and syncs and closes the store.
    pub async fn close(mut self) -> Result<(), StoreError> {
        self.group.phase.set(Phase::Closing);
        self.group.nudge.notify_one();
        let ended = poll_fn(|context| {
            let _ = self.poll(context);
            self.life.poll_join_next(context)
        });
        ended.await.and_then(Result::ok).unwrap_or(Ok(()))
    }
}

/// Answers a call to a partition of which this node runs no replica.
pub(crate) fn refuse_call(outbox: &Outbox, partition: PartitionId, from: Address, envelope: Envelope) {
    if let Ok(Head { serial, status: None, .. }) = Head::decode(envelope.head) {
        answer(outbox, partition, from, serial, Status::default(), None);
    }
}

fn answer(outbox: &Outbox, partition: PartitionId, to: Address, serial: u64, status: Status, verdict: Option<Verdict>) {
    let head = Head { serial, status: Some(status), verdict, ..Head::default() }.encode_to_vec().into();
    let envelope = Envelope { head, runs: Vec::new(), lane: Lane::Insight };
    // The caller learns of a broken link for itself.
    let _ = outbox.send(Port::Partition(partition), to, Parcel::Replication(envelope));
}
