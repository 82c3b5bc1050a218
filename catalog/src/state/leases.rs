//! What a leader knows of its followers, for one term. Times are readings of any one monotonic clock.

use std::collections::BTreeMap;
use std::time::Duration;

use warren_proto::{CatalogIndex, SessionId};

use super::{Command, State};
use crate::{Change, Roles};

/// How long a session lives without renewing. It outlasts two elections and the search for their winner, and is the
/// longest that a dead front can hold up a declare. After it the session's exclusive queues are deleted.
pub const LEASE: Duration = Duration::from_secs(8);

/// How often a node renews its lease, and how often a leader calls [`Leases::due`].
pub const RENEW_EVERY: Duration = Duration::from_secs(1);

/// Updates by which the horizon may trail, which bounds the history that the catalog and routers keep. Past it the
/// horizon moves on regardless, and a batch that is older still can no longer be routed as of its index.
const MAX_HORIZON_LAG_UPDATES: u64 = 1 << 20;

/// The leases of all live sessions.
#[derive(Clone, Debug)]
pub struct Leases {
    /// The leader's own session, which cannot have died.
    own: SessionId,
    holders: BTreeMap<SessionId, Holder>,
    checked_at: Duration,
}

#[derive(Clone, Debug)]
struct Holder {
    roles: Roles,
    until: Duration,
    /// Its lease has run out, and will not be renewed before its expiry has been applied.
    ended: bool,
    /// What its feed holds.
    acknowledged: CatalogIndex,
    /// Its oldest batch.
    oldest: CatalogIndex,
}

impl Leases {
    /// Starts a term, once `state` has all of the earlier ones. Any live session may have just been given a lease.
    pub fn new(own: SessionId, state: &State, now: Duration) -> Self {
        let mut leases = Self { own, holders: BTreeMap::new(), checked_at: now };
        leases.reconcile(state, now);
        leases
    }

    /// Takes in sessions that have started or ended. Call it after a registration or an expiry has been applied.
    pub fn reconcile(&mut self, state: &State, now: Duration) {
        self.holders.retain(|&session, _| state.is_live(session));
        for node in state.nodes().filter(|node| node.live) {
            let (acknowledged, oldest) = Default::default();
            let holder = Holder { roles: node.roles, until: now + LEASE, ended: false, acknowledged, oldest };
            self.holders.entry(node.session).or_insert(holder);
        }
    }

    /// Extends a session's lease, and notes its oldest batch. False if it has to register again.
    ///
    /// The node may be told only after a quorum has confirmed the leader, and after every update made until then.
    pub fn renew(&mut self, session: SessionId, oldest: CatalogIndex, now: Duration) -> bool {
        let Some(holder) = self.holders.get_mut(&session).filter(|holder| !holder.ended) else { return false };
        (holder.until, holder.oldest) = (now + LEASE, oldest);
        true
    }

    /// Notes a session's oldest batch between renewals.
    pub fn note_oldest(&mut self, session: SessionId, oldest: CatalogIndex) {
        self.holders.entry(session).and_modify(|holder| holder.oldest = oldest);
    }

    /// A horizon that should be logged at once, because a move waits for it.
    pub fn urgent_horizon(&self, state: &State) -> Option<CatalogIndex> {
        let steps = state.moving_queues().filter_map(|queue| Some(queue.moving?.awaited_horizon()));
        let awaited = steps.filter(|&step| step > state.head.horizon).min()?;
        self.horizon(state).filter(|&horizon| horizon >= awaited)
    }

    /// Notes that a session's feed has reached `index`.
    pub fn acknowledge(&mut self, session: SessionId, index: CatalogIndex) {
        self.holders.entry(session).and_modify(|holder| holder.acknowledged = holder.acknowledged.max(index));
    }

    /// Whether every front but `asker` has `index` in its feed, or has no lease.
    pub fn all_have(&self, index: CatalogIndex, asker: SessionId) -> bool {
        (self.holders.iter().filter(|&(&session, holder)| session != asker && holder.roles.front))
            .all(|(_, holder)| holder.ended || holder.acknowledged >= index)
    }

    /// What the leader should log now: expiries, and a new horizon. Nothing, while the catalog is idle.
    pub fn due(&mut self, state: &State, now: Duration) -> Vec<Command> {
        // A leader that was not running could not have heard any renewals. Only the time that it lost is given back,
        // or under one that is always late a dead front would hold up declares for ever.
        let lost = now.saturating_sub(std::mem::replace(&mut self.checked_at, now) + RENEW_EVERY);
        let mut commands = Vec::new();
        for (&session, holder) in self.holders.iter_mut().filter(|&(&session, _)| session != self.own) {
            if lost > RENEW_EVERY {
                holder.until = (holder.until + lost).min(now + LEASE);
            }
            holder.ended |= holder.until <= now;
            commands.extend(holder.ended.then_some(Command::Expire(session)));
        }
        commands.extend(self.horizon(state).map(Command::Horizon));
        commands
    }

    fn horizon(&self, state: &State) -> Option<CatalogIndex> {
        let sources = self.holders.values().filter(|holder| holder.roles.front || holder.roles.queue);
        let oldest = sources.map(|holder| holder.oldest).fold(state.index(), Ord::min);
        let horizon = oldest.max(CatalogIndex(state.index().0.saturating_sub(MAX_HORIZON_LAG_UPDATES)));
        // Passing only earlier horizons would free nothing, and would never end.
        (state.history_after(state.head.horizon)?.take_while(|update| update.index <= horizon))
            .any(|update| !matches!(*update.changes, [Change::Horizon(_)]))
            .then_some(horizon)
    }
}
