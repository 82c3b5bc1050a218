//! The catalog as a deterministic state machine, with no I/O and no clock.

mod bindings;
mod edits;
mod founding;
mod imports;
mod leases;
mod membership;
mod moves;
mod orders;
mod placement;
mod replicas;
mod requests;
mod sweeps;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use bindings::Bindings;
use bytes::Bytes;
pub(crate) use imports::Job;
pub use leases::{LEASE, Leases, RENEW_EVERY};
pub use moves::MAX_MOVES;
use placement::Placement;
pub(crate) use sweeps::Sweep;
use warren_proto::{CatalogIndex, NodeId, QueueId, SessionId, Timestamp, VhostId};

use crate::update::Kind;
use crate::{
    Change, ClusterId, Definitions, Destination, ExchangeId, Order, Owner, Profile, Request, Roles, Snapshot, Update,
    User, Verdict,
};

/// Updates kept even below the horizon, about a second's worth at full speed. A follower that is further behind gets
/// a snapshot.
const RESUMABLE_UPDATES: usize = 4096;

/// An entry of the catalog's log. Applying one twice in a row does no harm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// A node says that it is running.
    Register(Registration),
    /// A session has left, or its lease has run out.
    Expire(SessionId),
    /// No batch is stamped below this index.
    Horizon(CatalogIndex),
    /// Carries out a session's requests, if it is live. See [`State::verdicts`].
    Submit {
        /// Who asks.
        session: SessionId,
        /// Counts up. A session sends the same requests under the same serial until it has their verdicts.
        serial: u64,
        /// What it asks, in order.
        requests: Vec<Request>,
        /// The leader's disk is full, so whatever would create something is refused.
        disk_full: bool,
    },
    /// An operator's command. It is ignored unless [`State::check`] lets it pass.
    Order(Order),
    /// The log may have lost its end. Ends every session, and skips the ids and indexes that may have been used.
    Recover,
    /// Does the next step of an import, a change of policy or the deletion of a vhost. See [`State::has_chores`].
    Proceed,
}

/// Who a node is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    /// Its name in the topology.
    pub name: String,
    /// What it does.
    pub roles: Roles,
    /// Where it is.
    pub profile: Profile,
    /// The name that its topology gives the cluster.
    pub cluster: Option<String>,
    /// Its run.
    pub session: SessionId,
    /// This run has been registered before, so it does not replace a later one.
    pub returning: bool,
    /// It has just become the catalog's leader. If nobody knew this run, then the whole catalog was down.
    pub leading: bool,
    /// Who takes the place of `guest`, if this registration founds the catalog. Its id is ignored.
    pub first_user: Option<Arc<User>>,
    /// The vhost that takes the place of `/` in that case.
    pub first_vhost: Option<String>,
}

/// What the state holds besides definitions and history.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) cluster: ClusterId,
    pub(crate) name: Option<String>,
    pub(crate) index: CatalogIndex,
    pub(crate) horizon: CatalogIndex,
    /// Vhosts, users, exchanges, queues and bindings all draw their ids from here.
    pub(crate) last_id: u64,
    pub(crate) last_partition: u32,
    /// When the catalog came back, while it is still open whether any front lived through its outage.
    pub(crate) restarted_at: Option<CatalogIndex>,
    /// Each node's latest session.
    pub(crate) sessions: BTreeMap<SessionId, Session>,
    /// The nodes that are being removed, and those that have been and may not register again.
    pub(crate) removed: BTreeSet<NodeId>,
    pub(crate) rebalancing: bool,
    pub(crate) last_setting: u64,
    pub(crate) sweeps: BTreeMap<VhostId, Sweep>,
    pub(crate) imports: BTreeMap<SessionId, Job>,
    pub(crate) last_part: u64,
    /// When the latest edit was asked for, by the clock of its node.
    pub(crate) edited_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Session {
    pub(crate) node: NodeId,
    pub(crate) expiries: u64,
    /// Its last submission, and what that came to.
    pub(crate) serial: u64,
    pub(crate) verdicts: Vec<Verdict>,
}

/// Everything that the catalog knows.
#[derive(Clone, Debug, Default)]
pub struct State {
    head: Head,
    /// For each thing that exists, the change that announces it, in the order of a snapshot.
    things: BTreeMap<(Kind, u64), Change>,
    /// The latest updates: at least all above the horizon.
    history: VecDeque<Arc<Update>>,
    /// The encoded edits of imports that have yet to be carried out.
    parts: BTreeMap<u64, Bytes>,

    // Indexes of `things`.
    view: Definitions,
    bindings: Bindings,
    placement: Placement,
    /// The queues and exchanges of each vhost, in the order in which a sweep takes them.
    residents: BTreeSet<(VhostId, Destination)>,
    exclusive: BTreeSet<(Owner, QueueId)>,
    transient_exchanges: BTreeSet<ExchangeId>,

    /// Changes that have been made and are not in an update yet.
    unannounced: Vec<Change>,
}

impl State {
    /// Carries out a command, and returns the updates that it made.
    pub fn apply(&mut self, command: &Command) -> Vec<Arc<Update>> {
        match command {
            Command::Register(registration) => self.register(registration),
            Command::Expire(session) => self.expire(*session),
            Command::Horizon(index) if (self.head.horizon < *index) && (*index <= self.head.index) => {
                self.head.horizon = *index;
                self.unannounced.push(Change::Horizon(*index));
            }
            Command::Horizon(_) => {}
            Command::Order(order) => self.obey(order),
            Command::Recover => self.recover(),
            Command::Proceed => self.proceed(),
            Command::Submit { session, serial, requests, disk_full } => {
                return self.submit(*session, *serial, requests, *disk_full);
            }
        }
        self.drop_abandoned_imports();
        self.announce().into_iter().collect()
    }

    /// Whether work is left that the leader has to log [`Command::Proceed`] for, until none is.
    pub fn has_chores(&self) -> bool {
        !self.head.sweeps.is_empty() || self.head.imports.values().any(Job::is_running)
    }

    fn proceed(&mut self) {
        let moves = self.placement.moving.len();
        match self.head.imports.iter().find(|(_, job)| job.is_running()) {
            Some((&session, _)) => self.advance_import(session),
            None => self.sweep(),
        }
        self.replenish_moves(moves);
    }

    fn submit(&mut self, session: SessionId, serial: u64, requests: &[Request], disk_full: bool) -> Vec<Arc<Update>> {
        let (mut updates, mut verdicts) = (Vec::new(), Vec::new());
        if self.is_live(session) && self.head.sessions.get(&session).is_some_and(|known| known.serial < serial) {
            for request in requests {
                let moves = self.placement.moving.len();
                verdicts.push(self.carry_out(session, request, disk_full));
                self.replenish_moves(moves);
                updates.extend(self.announce());
            }
            self.head.sessions.entry(session).and_modify(|known| (known.serial, known.verdicts) = (serial, verdicts));
        }
        updates
    }

    /// What a session's latest submission came to, if that has this serial.
    pub fn verdicts(&self, session: SessionId, serial: u64) -> Option<&[Verdict]> {
        self.head.sessions.get(&session).filter(|known| known.serial == serial).map(|known| &*known.verdicts)
    }

    /// The index of the latest update.
    pub fn index(&self) -> CatalogIndex {
        self.head.index
    }

    /// Which catalog this is.
    pub fn cluster(&self) -> ClusterId {
        self.head.cluster
    }

    /// What a follower needs that has got to `position`, or that has nothing: the updates since, or else a snapshot.
    pub fn updates_after(&self, position: Option<CatalogIndex>) -> Vec<Arc<Update>> {
        match position.and_then(|position| self.history_after(position)) {
            Some(updates) => updates.cloned().collect(),
            None => vec![Arc::new(self.snapshot())],
        }
    }

    fn snapshot(&self) -> Update {
        let Head { cluster, index, horizon, .. } = self.head;
        let history = self.history_after(horizon).into_iter().flatten().cloned().collect();
        let changes = self.things.values().cloned().collect();
        Update { index, changes, snapshot: Some(Snapshot { cluster, horizon, history }) }
    }

    fn history_after(&self, position: CatalogIndex) -> Option<impl Iterator<Item = &Arc<Update>>> {
        let count = usize::try_from(self.head.index.0.checked_sub(position.0)?).ok()?;
        Some(self.history.range(self.history.len().checked_sub(count)?..))
    }

    /// Makes a change.
    fn make(&mut self, change: Change) {
        self.index_change(&change);
        self.unannounced.push(change);
    }

    fn index_change(&mut self, change: &Change) {
        match change.result() {
            Some(thing) => self.things.insert(change.key(), thing),
            None => self.things.remove(&change.key()),
        };
        self.view.change(change);
        self.placement.change(change);
        self.bindings.change(change);
        match change {
            Change::QueueAdded(queue) => {
                self.residents.insert((queue.vhost, Destination::Queue(queue.id)));
                self.exclusive.extend(queue.owner.map(|owner| (owner, queue.id)));
            }
            Change::QueueRemoved(queue) => {
                self.residents.remove(&(queue.vhost, Destination::Queue(queue.id)));
                queue.owner.map(|owner| self.exclusive.remove(&(owner, queue.id)));
            }
            Change::ExchangeAdded(exchange) => {
                self.residents.insert((exchange.vhost, Destination::Exchange(exchange.id)));
                self.transient_exchanges.extend((!exchange.durable).then_some(exchange.id));
            }
            Change::ExchangeRemoved(exchange) => {
                self.residents.remove(&(exchange.vhost, Destination::Exchange(exchange.id)));
                self.transient_exchanges.remove(&exchange.id);
            }
            _ => {}
        }
    }

    /// Closes the update that holds the changes made so far, if there are any.
    fn announce(&mut self) -> Option<Arc<Update>> {
        if self.unannounced.is_empty() {
            return None;
        }
        self.head.index = self.next_index();
        self.unannounced.shrink_to_fit();
        let update = Arc::new(Update::new(self.head.index, std::mem::take(&mut self.unannounced)));
        self.history.push_back(update.clone());
        while self.history.len() > RESUMABLE_UPDATES
            && self.history.pop_front_if(|oldest| oldest.index <= self.head.horizon).is_some()
        {}
        Some(update)
    }

    fn next_index(&self) -> CatalogIndex {
        CatalogIndex(self.head.index.0 + 1)
    }

    fn next_id(&mut self) -> u64 {
        self.head.last_id += 1;
        self.head.last_id
    }

    pub(crate) fn head(&self) -> &Head {
        &self.head
    }

    pub(crate) fn parts(&self) -> &BTreeMap<u64, Bytes> {
        &self.parts
    }

    /// Takes back a stored state. Things come in the order of a snapshot, and updates in their own.
    pub(crate) fn restore<E>(parts: impl Iterator<Item = Result<Stored, E>>) -> Result<Self, E> {
        let (mut state, mut bindings) = (Self::default(), Vec::new());
        for part in parts {
            match part? {
                Stored::Head(head) => state.head = head,
                Stored::Thing(change @ Change::BindingAdded(_)) => bindings.push((change.key(), change)),
                Stored::Thing(change) => state.index_change(&change),
                Stored::History(update) => state.history.push_back(update),
                Stored::Part(key, edits) => _ = state.parts.insert(key, edits),
            }
        }
        // There may be millions, so their indexes are built in one go.
        state.bindings = bindings.iter().map(|(_, change)| change).collect();
        state.things.append(&mut bindings.into_iter().collect());
        Ok(state)
    }
}

/// A part of a stored state.
pub(crate) enum Stored {
    Head(Head),
    Thing(Change),
    History(Arc<Update>),
    Part(u64, Bytes),
}
