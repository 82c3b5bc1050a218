//! What a node's services hold of the catalog.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use warren_proto::CatalogIndex;
use warren_runtime::now;

use crate::{CheckedImport, Edit, ImportError, ImportStep, Outcome, Owner, Refusal, Report, Request, Verdict};

/// Requests that wait for the node's agent. At the limit, `submit` waits its turn.
const MAX_WAITING_REQUESTS: usize = 1024;

/// How long a client's request waits for the catalog: more than an election and then a dead front's lease.
/// After that it is refused with 541.
const PATIENCE: Duration = Duration::from_secs(30);

/// How often, and how far apart, a declare is tried again while its queue nodes are down: enough for one to restart.
/// After that it is refused with 541.
const PLACEMENT_RETRIES: u32 = 20;
const PLACEMENT_PAUSE: Duration = Duration::from_millis(250);

/// The pause between questions, while the catalog works through an edit or an import.
const PROGRESS_PAUSE: Duration = Duration::from_millis(20);

/// A request, and where its verdict goes.
pub type Submission = (Request, oneshot::Sender<Verdict>);

/// A handle on the catalog, for any thread.
#[derive(Clone, Debug)]
pub struct Client {
    requests: mpsc::Sender<Submission>,
    lease: Lease,
    pins: Pins,
    reports: Reports,
    /// The connections that have declared an exclusive queue, and have not dropped theirs.
    owners: Arc<Mutex<BTreeSet<Owner>>>,
    /// The catalog keeps one import for each node, so they take turns.
    importing: Arc<tokio::sync::Mutex<()>>,
}

impl Client {
    /// A client whose requests come out of the receiver, for whoever stands in for the catalog.
    pub fn new(lease: Lease) -> (Self, mpsc::Receiver<Submission>) {
        let (requests, receiver) = mpsc::channel(MAX_WAITING_REQUESTS);
        let (pins, reports, owners, importing) = Default::default();
        (Self { requests, lease, pins, reports, owners, importing }, receiver)
    }

    /// Makes a change. When this returns, the change is durable, and in the feed of this node and of every front
    /// whose lease holds. Catch up with the feed to see it.
    ///
    /// A node's requests take effect once each, in the order in which their futures were first polled, except that the
    /// declare of a queue steps back while it waits for a queue node. While the catalog cannot be reached,
    /// declares, binds and the like wait for 30 s, and the others for ever. One that has failed so, or whose future is
    /// dropped, may still take effect.
    pub async fn submit(&self, request: Request) -> Verdict {
        if self.lease.is_permanent() {
            return if request == Request::Confirm { Ok(Outcome::Done) } else { self.send(request).await };
        }
        if let Request::DropExclusive(owner) = &request {
            lock(&self.owners).remove(owner);
        }
        if !request.may_be_given_up() {
            return self.send(request).await;
        }
        timeout(PATIENCE, self.insist(request)).await.unwrap_or_else(|_| {
            Err(Refusal::internal(format_args!(
                "the catalog has not answered for {PATIENCE:?}; most of its voters must be up"
            )))
        })
    }

    /// Makes an operator's change, as [`Self::submit`] does. When this returns, it has reached every queue and exchange
    /// that it concerns. Once accepted, it gets there even if this node dies.
    pub async fn edit(&self, edit: Edit) -> Result<(), Refusal> {
        edit.check()?;
        let at = now();
        let outcome = self.submit(Request::Edit(Box::new(edit), at)).await?;
        // A message that comes in the very millisecond of a change of policy keeps the earlier time to live.
        if now() == at {
            sleep(Duration::from_millis(1)).await;
        }
        self.follow(outcome, Request::Progress).await.map(drop)
    }

    /// Makes all of an import, or none of it. Dropping the future does not undo one that has been committed.
    pub async fn import(&self, import: CheckedImport) -> Result<(), ImportError> {
        if import.parts.is_empty() {
            return Ok(());
        }
        let _turn = self.importing.lock().await;
        for step in import.steps() {
            if let Outcome::Faults(faults) = self.submit(Request::Import(step, now())).await? {
                return Err(ImportError::Refused(faults));
            }
        }
        let question = Request::Import(ImportStep::Outcome, now());
        match self.follow(self.submit(question.clone()).await?, question).await? {
            Outcome::Faults(faults) => Err(ImportError::Overtaken(faults)),
            _ => Ok(()),
        }
    }

    /// Asks again for as long as the catalog is at work. The node's other requests pass meanwhile.
    async fn follow(&self, mut outcome: Outcome, question: Request) -> Verdict {
        while outcome == Outcome::Unfinished {
            sleep(PROGRESS_PAUSE).await;
            outcome = self.submit(question.clone()).await?;
        }
        Ok(outcome)
    }

    async fn insist(&self, request: Request) -> Verdict {
        let Request::DeclareQueue(declare) = &request else { return self.send(request).await };
        lock(&self.owners).extend(declare.owner());
        let mut verdict = self.send(request.clone()).await;
        for _ in 0..PLACEMENT_RETRIES {
            if !verdict.as_ref().is_err_and(Refusal::is_no_place) {
                break;
            }
            sleep(PLACEMENT_PAUSE).await;
            // An exclusive queue must not come after the request that drops it.
            if declare.owner().is_some_and(|owner| !lock(&self.owners).contains(&owner)) {
                break;
            }
            verdict = self.send(request.clone()).await;
        }
        verdict
    }

    async fn send(&self, request: Request) -> Verdict {
        let stopped = || Refusal::internal("the node is stopping");
        let (reply, verdict) = oneshot::channel();
        self.requests.send((request, reply)).await.map_err(|_| stopped())?;
        verdict.await.map_err(|_| stopped())?
    }

    /// This node's lease.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// A new pin, at index zero. Take it before stamping any batch.
    pub fn pin(&self) -> HorizonPin {
        let pin = Arc::default();
        lock(&self.pins.0).push(Arc::downgrade(&pin));
        HorizonPin(pin)
    }

    pub(crate) fn pins(&self) -> Pins {
        self.pins.clone()
    }

    /// A place for one service's figures.
    pub fn reporter(&self) -> Reporter {
        let figures = Arc::default();
        lock(&self.reports.0).push(Arc::downgrade(&figures));
        Reporter(figures)
    }

    pub(crate) fn reports(&self) -> Reports {
        self.reports.clone()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One service's figures for operators. They go when it is dropped.
#[derive(Debug, Default)]
pub struct Reporter(Arc<Figures>);

type Figures = Mutex<Vec<Report>>;

impl Reporter {
    /// Replaces them. It takes a lock, so it is not for each round.
    pub fn set(&self, reports: Vec<Report>) {
        *lock(&self.0) = reports;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reports(Arc<Mutex<Vec<Weak<Figures>>>>);

impl Reports {
    pub(crate) fn all(&self) -> Vec<Report> {
        let mut reporters = lock(&self.0);
        reporters.retain(|reporter| reporter.strong_count() > 0);
        let read = |figures: Arc<Figures>| lock(&figures).clone();
        reporters.iter().filter_map(Weak::upgrade).flat_map(read).collect()
    }
}

/// Keeps routers from forgetting definitions that a shard's batches are routed by.
#[derive(Debug)]
pub struct HorizonPin(Arc<AtomicU64>);

impl HorizonPin {
    /// Promises that no batch of this holder, unsettled now or made later, is stamped below `oldest`. That is the
    /// index of its oldest unsettled batch, or of its view if it has none. One atomic store.
    ///
    /// Call it after catching up with the feed too, or an idle shard holds the horizon back.
    #[inline]
    pub fn set(&self, oldest: CatalogIndex) {
        self.0.store(oldest.0, Ordering::Relaxed);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Pins(Arc<Mutex<Vec<Weak<AtomicU64>>>>);

impl Pins {
    /// The lowest pin. A node with none may still be about to take one.
    pub(crate) fn oldest(&self) -> CatalogIndex {
        let mut pins = lock(&self.0);
        pins.retain(|pin| pin.strong_count() > 0);
        CatalogIndex(pins.iter().filter_map(Weak::upgrade).map(|pin| pin.load(Ordering::Relaxed)).min().unwrap_or(0))
    }
}

/// While it holds, the node's feed has every change that any client has been told of.
#[derive(Clone, Debug)]
pub struct Lease(Arc<LeaseState>);

#[derive(Debug)]
struct LeaseState {
    origin: Instant,
    /// Milliseconds after `origin`, or [`FOREVER`].
    until_ms: AtomicU64,
    /// Signals each grant too.
    expiries: watch::Sender<u64>,
}

const FOREVER: u64 = u64::MAX;

impl Lease {
    /// A lease that has not been granted yet.
    pub fn lapsed() -> Self {
        let expiries = watch::Sender::new(0);
        Self(Arc::new(LeaseState { origin: Instant::now(), until_ms: AtomicU64::new(0), expiries }))
    }

    /// A lease that cannot run out, for testing a role without a catalog.
    pub fn permanent() -> Self {
        let lease = Self::lapsed();
        lease.grant(None, 0);
        lease
    }

    /// Whether it holds now. Ask first, then catch up with the feed. One atomic load and at most one clock read.
    #[inline]
    pub fn holds(&self) -> bool {
        let until_ms = self.0.until_ms.load(Ordering::Acquire);
        until_ms == FOREVER || self.0.origin.elapsed().as_millis() < until_ms.into()
    }

    fn is_permanent(&self) -> bool {
        self.0.until_ms.load(Ordering::Acquire) == FOREVER
    }

    /// Waits until it holds. The first time, that means that the feed has its snapshot and clients may be served.
    pub async fn held(&self) {
        _ = self.0.expiries.subscribe().wait_for(|_| self.holds()).await;
    }

    /// How often the catalog has given this node up for dead, and deleted its exclusive queues.
    /// The node registers again by itself.
    pub fn expiries(&self) -> u64 {
        *self.0.expiries.borrow()
    }

    /// Waits until [`Self::expiries`] is above `seen`, and returns it.
    pub async fn expired(&self, seen: u64) -> u64 {
        _ = self.0.expiries.subscribe().wait_for(|&expiries| expiries > seen).await;
        self.expiries()
    }

    /// Makes it hold until then, or for ever.
    pub(crate) fn grant(&self, until: Option<Instant>, expiries: u64) {
        let after_origin = |until: Instant| until.saturating_duration_since(self.0.origin).as_millis() as u64;
        self.0.expiries.send_modify(|known| {
            *known = expiries.max(*known);
            self.0.until_ms.fetch_max(until.map_or(FOREVER, after_origin), Ordering::Release);
        });
    }

    pub(crate) fn revoke(&self) {
        self.0.until_ms.store(0, Ordering::Release);
    }
}
