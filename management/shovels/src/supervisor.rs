//! Follows the catalog, and keeps running the shovels that are this front's.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use warren_access::Dialer;
use warren_catalog::{Change, Client, Cursor, Definitions, Parameter, Setting, Update};
use warren_observe::{Observer, ShovelHost, ShovelReport};
use warren_runtime::Thread;

use crate::gauge::Gauge;
use crate::worker::{Leave, Worker};
use crate::{Hosts, Permit, Spec};

/// How long changes gather, so that a storm of declares does not wake the supervisor for each.
const LAG: Duration = Duration::from_millis(20);
/// How often the lease is looked at while there are shovels. One goes on taking messages for this long after it lapses.
const LEASE_PERIOD: Duration = Duration::from_millis(250);

/// What a front's shovels are joined to.
pub struct Config {
    /// The cluster's name in the topology.
    pub cluster: Option<String>,
    /// Holds the node's lease, and deletes the shovels that are done.
    pub catalog: Client,
    /// The catalog's feed, from its start.
    pub cursor: Cursor,
    /// Answers for the shovels.
    pub observer: Observer,
    /// Connects their local ends to the front.
    pub dialer: Dialer,
}

/// One front's shovels. Until there is one, it has no thread and no timer.
pub struct Supervisor {
    config: Config,
    /// Vhosts, users, settings and nodes.
    definitions: Definitions,
    holds_lease: bool,
    slots: Arc<Slots>,
    workers: JoinSet<()>,
    /// Where the workers run.
    thread: Option<(Handle, Thread)>,
}

/// By vhost and name.
#[derive(Default)]
struct Slots(Mutex<BTreeMap<(String, String), Slot>>);

/// Dropping it stops its shovel.
struct Slot {
    parameter: Arc<Parameter>,
    /// Its parameter has been deleted, so one that is just like it is another shovel, with all of its work still to do.
    is_deleted: bool,
    spec: Result<Spec, String>,
    leave: watch::Sender<Leave>,
    gauge: Arc<Gauge>,
    /// Held by its worker, so that the one for a new value of the parameter waits until the last has settled.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Supervisor {
    /// It does nothing until [`Self::run`] is polled.
    pub fn new(config: Config) -> Self {
        let (definitions, slots, workers) = <(_, Arc<Slots>, _)>::default();
        config.observer.add_shovels(slots.clone());
        Self { config, definitions, holds_lease: false, slots, workers, thread: None }
    }

    /// Starts and stops shovels for as long as it is polled. It is safe to cancel, and they go on then.
    pub async fn run(&mut self) -> ! {
        loop {
            // The lease comes first: while it holds, the feed has every change that anyone has been told of.
            let holds_lease = self.config.catalog.lease().holds();
            let was_held = std::mem::replace(&mut self.holds_lease, holds_lease);
            if self.catch_up() || was_held != holds_lease {
                self.reconcile().await;
            }
            while self.workers.try_join_next().is_some() {}
            let has_shovels = !self.slots.lock().is_empty();
            tokio::select! {
                () = self.config.cursor.news() => sleep(LAG).await,
                () = sleep(LEASE_PERIOD), if has_shovels => {}
            }
        }
    }

    /// Lets each shovel settle what it has in flight.
    pub async fn stop(self) {
        self.slots.lock().clear();
        self.workers.join_all().await;
    }

    /// Says whether anything has changed that could concern a shovel.
    fn catch_up(&mut self) -> bool {
        use Change::{NodeRemoved, NodeSet, SettingRemoved, SettingSet, UserRemoved, UserSet, VhostRemoved, VhostSet};
        let matters = |change: &&Change| {
            matches!(change, NodeSet(_) | NodeRemoved(_) | UserSet(_) | UserRemoved(_))
                || matches!(change, VhostSet(_) | VhostRemoved(_) | SettingSet(..) | SettingRemoved(..))
        };
        let mut has_changed = false;
        while let Some(update) = self.config.cursor.try_next() {
            let changes = Vec::from_iter(update.changes.iter().filter(matters).cloned());
            has_changed |= !changes.is_empty();
            for change in &changes {
                if let SettingRemoved(_, Setting::Parameter(gone)) = change
                    && let Some(slot) = self.slots.lock().get_mut(&(gone.vhost.clone(), gone.name.clone()))
                {
                    slot.is_deleted |= slot.parameter == *gone;
                }
            }
            self.definitions.apply(&Update { index: update.index, changes, snapshot: update.snapshot.clone() });
        }
        has_changed
    }

    async fn reconcile(&mut self) {
        let (hosts, own) = (Hosts::among(self.definitions.nodes()), self.config.observer.id());
        let is_own = |parameter: &&Arc<Parameter>| hosts.of(parameter).is_some_and(|host| host.id == own);
        let wanted = Vec::from_iter(crate::parameters(&self.definitions).filter(is_own).cloned());
        let runtime = if wanted.is_empty() { None } else { Some(self.runtime().await) };

        let slots = self.slots.clone();
        let mut slots = slots.lock();
        let mut earlier = std::mem::take(&mut *slots);
        for (parameter, runtime) in wanted.into_iter().zip(runtime.iter().cycle()) {
            let key = (parameter.vhost.clone(), parameter.name.clone());
            let slot = match earlier.remove(&key) {
                Some(slot) if slot.parameter == parameter && !slot.is_deleted => {
                    let leave = self.leave(&parameter, &slot.spec);
                    slot.leave.send_if_modified(|known| std::mem::replace(known, leave) != *known);
                    slot
                }
                replaced => self.open(parameter, replaced.map(|slot| slot.turn).unwrap_or_default(), runtime),
            };
            slots.insert(key, slot);
        }
        for (vhost, name) in earlier.keys() {
            tracing::info!(?vhost, shovel = ?name, "stopping, since it is deleted or now runs on another front");
        }
    }

    fn leave(&self, parameter: &Parameter, spec: &Result<Spec, String>) -> Leave {
        if !self.holds_lease {
            return Err("its node is out of touch with the catalog".into());
        }
        Permit::of(parameter, spec.as_ref()?, &self.definitions)
    }

    fn open(
        &mut self,
        parameter: Arc<Parameter>,
        turn: Arc<tokio::sync::Mutex<()>>,
        runtime: &io::Result<Handle>,
    ) -> Slot {
        let spec = match runtime {
            Ok(_) => Spec::parse(&parameter.value),
            Err(error) => Err(format!("its node cannot start a thread: {error}")),
        };
        let ((leave, orders), gauge) =
            (watch::channel(self.leave(&parameter, &spec)), Arc::new(Gauge::new(&parameter)));
        if let (Ok(spec), Ok(runtime)) = (&spec, runtime) {
            let Config { cluster, catalog, dialer, .. } = &self.config;
            let worker = Worker {
                parameter: parameter.clone(),
                spec: spec.clone(),
                leave: orders,
                gauge: gauge.clone(),
                cluster: self.definitions.cluster_name().or(cluster.as_deref()).unwrap_or("warren").into(),
                dialer: dialer.clone(),
                catalog: catalog.clone(),
            };
            let turn = turn.clone();
            let life = async move {
                let _turn = turn.lock().await;
                worker.live().await;
            };
            self.workers.spawn_on(life, runtime);
        }
        spec.as_ref().err().inspect(|why| _ = gauge.halt(why));
        Slot { parameter, is_deleted: false, spec, leave, gauge, turn }
    }

    async fn runtime(&mut self) -> io::Result<Handle> {
        if let Some((runtime, _)) = &self.thread {
            return Ok(runtime.clone());
        }
        let (tell, told) = oneshot::channel();
        let thread = Thread::start("shovels", async move || _ = tell.send(Handle::current()))?;
        let runtime = told.await.map_err(io::Error::other)?;
        Ok(self.thread.insert((runtime, thread)).0.clone())
    }
}

impl Slots {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<(String, String), Slot>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ShovelHost for Slots {
    fn reports(&self) -> Vec<ShovelReport> {
        self.lock().values().map(|slot| slot.gauge.read()).collect()
    }

    fn restart(&self, vhost: &str, name: &str) {
        if let Some(slot) = self.lock().get(&(vhost.into(), name.into())) {
            slot.leave.send_modify(|_| ());
        }
    }
}
