//! Stands in for the catalog's Raft group, by keeping its promise: there is one log, and only a leader that reaches a
//! majority adds to it. Above it run the real state machine, leases and clerks. A deposed leader keeps its stale state.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};
use warren_catalog::{Change, Clerk, Command, Definitions, Log, Order, Registration, State};
use warren_proto::{CatalogIndex, SessionId};
use warren_runtime::Phase;

use super::{Cluster, Node, Run};
use crate::entropy::{pick, span};
use crate::record::{Case, count};

/// The pause before a leader that has no quorum tries again to take office.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Requests that wait for the next round. At the limit a voter is refused, as by a leader that has just lost office.
const MAX_REQUESTS: usize = 4096;

/// A voter asks to write a command, or with none to confirm its quorum.
pub(super) type Request = (SessionId, Option<Command>, oneshot::Sender<()>);

/// A term, and the name of its leader.
type Term = (u64, Option<String>);

pub struct Consensus {
    /// The state of the latest leader, which has all that is committed.
    committed: RefCell<watch::Sender<State>>,
    leader: RefCell<Option<(Rc<Node>, Rc<Run>)>>,
    definitions: RefCell<Definitions>,
    last_rebinding: Cell<CatalogIndex>,
    last_founding: Cell<Option<Instant>>,
    /// The names of the queues that have had a single copy at some time.
    once_single: RefCell<BTreeSet<Bytes>>,
    requests: mpsc::Sender<Request>,
}

/// A running voter.
pub(super) struct Seat {
    pub clerk: Arc<Clerk>,
    state: watch::Sender<State>,
    /// The last that it has heard.
    term: watch::Sender<Term>,
}

struct SeatLog {
    session: SessionId,
    requests: mpsc::Sender<Request>,
}

impl Consensus {
    pub(super) fn new() -> (Self, mpsc::Receiver<Request>) {
        let (requests, receiver) = mpsc::channel(MAX_REQUESTS);
        let (committed, leader, definitions, last_rebinding, last_founding, once_single) = Default::default();
        (Self { committed, leader, definitions, last_rebinding, last_founding, once_single, requests }, receiver)
    }

    /// Looks at what is committed.
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.committed.borrow().borrow())
    }

    pub fn definitions(&self) -> Ref<'_, Definitions> {
        self.definitions.borrow()
    }

    pub fn was_always_replicated(&self, queue: &str) -> bool {
        !self.once_single.borrow().contains(queue.as_bytes())
    }

    /// Waits until no queue is moving, and every partition has the replicas that it should.
    pub async fn come_to_rest(&self) {
        let is_at_rest = |all: &Definitions| {
            all.queues().all(|queue| queue.moving.is_none()) && all.partitions().all(|partition| partition.is_settled())
        };
        while !is_at_rest(&self.definitions()) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// When a partition last got its first leader, which takes all of its nodes.
    pub fn last_founding(&self) -> Option<Instant> {
        self.last_founding.get()
    }

    /// Logs an operator's command, when there is a leader.
    pub async fn order(&self, cluster: &Cluster, order: Order) {
        cluster.until(|| self.able_leader(cluster).is_some()).await;
        tracing::info!("ORDER {order:?}");
        self.commit(&Command::Order(order));
    }

    /// Calls an election, although the leader may be well.
    pub fn depose(&self, cluster: &Cluster) {
        self.leader.take();
        cluster.announce();
    }

    /// The index of the latest change to any binding.
    pub(super) fn last_rebinding(&self) -> CatalogIndex {
        self.last_rebinding.get()
    }

    /// The leader's session, while it reaches a majority.
    fn able_leader(&self, cluster: &Cluster) -> Option<SessionId> {
        let leader = self.leader.borrow();
        leader
            .as_ref()
            .filter(|(node, run)| !run.is_over.get() && has_quorum(cluster, node))
            .map(|(_, run)| run.session)
    }

    fn commit(&self, command: &Command) {
        let mut updates = Vec::new();
        self.committed.borrow().send_modify(|state| updates = state.apply(command));
        for update in updates {
            tracing::trace!("catalog: {:.700}", format!("{update:?}"));
            update.changes.iter().for_each(|change| self.observe(update.index, change));
            let definitions = &mut *self.definitions.borrow_mut();
            definitions.apply(&update);
            let is_single = |id| definitions.partition(id).is_some_and(|partition| partition.replicas.len() < 2);
            let single = definitions.queues().filter(|queue| is_single(queue.partition));
            self.once_single.borrow_mut().extend(single.map(|queue| queue.name.clone()));
        }
    }

    fn observe(&self, index: CatalogIndex, change: &Change) {
        match change {
            Change::BindingAdded(_) | Change::BindingRemoved(_) => self.last_rebinding.set(index),
            Change::PartitionSet(partition) => {
                tracing::info!("at {index}: {partition:?}");
                let before = self.definitions().partition(partition.id).cloned();
                if before.as_ref().is_some_and(|before| before.founder.is_some()) {
                    self.last_founding.set(Some(Instant::now()));
                }
                if partition.is_settled() && before.is_some_and(|before| !before.leaving.is_empty()) {
                    count(Case::Reconfiguration);
                }
            }
            Change::QueueAdded(queue) => {
                tracing::info!("at {index}: {:?} is queue {} in {}", queue.name, queue.id, queue.partition);
            }
            Change::QueueChanged { before, after } => {
                tracing::info!("at {index}: {:?} is in {} with {:?}", after.name, after.partition, after.moving);
                if let (Some(ended), None) = (before.moving, after.moving) {
                    count(if ended.switched.is_some() { Case::Move } else { Case::CancelledMove });
                }
            }
            _ => {}
        }
    }
}

fn voters(cluster: &Cluster) -> impl Iterator<Item = &Rc<Node>> {
    cluster.nodes.iter().filter(|node| node.votes)
}

fn has_quorum(cluster: &Cluster, node: &Node) -> bool {
    2 * voters(cluster).filter(|voter| cluster.can_talk(node, voter)).count() > voters(cluster).count()
}

pub(super) fn start(cluster: &Rc<Cluster>, requests: mpsc::Receiver<Request>) {
    spawn_local(hold_elections(cluster.clone()));
    spawn_local(keep_log(cluster.clone(), requests));
}

async fn keep_log(cluster: Rc<Cluster>, mut requests: mpsc::Receiver<Request>) {
    let mut round = Vec::new();
    while requests.recv_many(&mut round, MAX_REQUESTS).await > 0 {
        sleep(span(1, 8)).await;
        let leader = cluster.catalog.able_leader(&cluster);
        for (_, command, done) in round.drain(..).filter(|(session, ..)| Some(*session) == leader) {
            if let Some(command) = command {
                let has_left = |session| cluster.nodes.iter().filter_map(|it| it.run()).all(|it| it.session != session);
                if matches!(command, Command::Expire(session) if !has_left(session)) {
                    count(Case::Expiry);
                }
                cluster.catalog.commit(&command);
            }
            _ = done.send(());
        }
    }
}

async fn hold_elections(cluster: Rc<Cluster>) {
    let (catalog, mut term) = (&cluster.catalog, Term::default());
    loop {
        let candidates = || voters(&cluster).filter(|voter| has_quorum(&cluster, voter));
        cluster.until(|| candidates().next().is_some()).await;
        let leader = pick(candidates());
        let Some(run) = leader.run() else { continue };
        let Some(seat) = &run.seat else { continue };
        seat.state.send_replace(catalog.read(State::clone));
        catalog.committed.replace(seat.state.clone());
        catalog.leader.replace(Some((leader.clone(), run.clone())));
        term = (term.0 + 1, Some(leader.name.clone()));
        tracing::info!("the catalog's term is {term:?}");
        cluster.announce();

        let is_lost = || {
            for voter in voters(&cluster).filter(|voter| cluster.can_talk(leader, voter)) {
                let run = voter.run();
                let seats = run.iter().flat_map(|run| &run.seat);
                seats
                    .filter(|seat| *seat.term.borrow() != term)
                    .for_each(|seat| _ = seat.term.send_replace(term.clone()));
            }
            catalog.able_leader(&cluster).is_none()
        };
        loop {
            cluster.until(is_lost).await;
            // A leader that stops cleanly hands over.
            let patience = if run.shutdown.phase() == Phase::Stopped { span(2, 10) } else { span(700, 2_000) };
            if timeout(patience, cluster.until(|| !is_lost())).await.is_err() {
                break;
            }
        }
        count(Case::CatalogElection);
    }
}

impl Seat {
    /// Call it among the node's tasks.
    pub fn take(cluster: &Cluster, own: Registration) -> Self {
        let (state, term) = (watch::Sender::default(), watch::Sender::default());
        let (name, log) =
            (own.name.clone(), SeatLog { session: own.session, requests: cluster.catalog.requests.clone() });
        let clerk = Arc::new(Clerk::new(Box::new(log), state.subscribe(), own));
        spawn_local(follow_elections(clerk.clone(), name, term.subscribe()));
        Self { clerk, state, term }
    }
}

async fn follow_elections(clerk: Arc<Clerk>, name: String, mut term: watch::Receiver<Term>) {
    loop {
        let leader = term.borrow_and_update().1.clone();
        let leads = leader.as_ref() == Some(&name);
        clerk.follow(leader.filter(|_| !leads));
        tokio::select! {
            biased;
            changed = term.changed() => if changed.is_err() { return },
            _ = async { clerk.keep_leases(&*clerk.take_office().await?).await }, if leads => {
                clerk.follow(None);
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

impl SeatLog {
    fn ask(&self, command: Option<Command>) -> BoxFuture<'_, Option<()>> {
        let (done, outcome) = oneshot::channel();
        _ = self.requests.try_send((self.session, command, done));
        outcome.map(Result::ok).boxed()
    }
}

impl Log for SeatLog {
    fn write(&self, command: &Command) -> BoxFuture<'_, Option<()>> {
        self.ask(Some(command.clone()))
    }

    fn confirm_quorum(&self) -> BoxFuture<'_, Option<()>> {
        self.ask(None)
    }

    fn has_room(&self) -> bool {
        true
    }
}
