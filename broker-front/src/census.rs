//! Counts the connections and channels that limits apply to.
//!
//! A node's own counts are exact. Those of other fronts are asked for, while anything has a limit, so that opening a
//! connection never waits for another node.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::watch;
use warren_catalog::{Change, Definitions, Limit, Setting, Update, User};
use warren_observe::{Counted, Observer};
use warren_runtime::{Phase, Shard};

/// The pause between two questions to the other fronts, and so about how old their counts are.
const RECOUNT_PAUSE: Duration = Duration::from_millis(250);

type Counts = HashMap<Counted, u64>;

/// A node's counts. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Census(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    tallies: Mutex<Tallies>,
    limited: watch::Sender<BTreeSet<Counted>>,
}

#[derive(Debug, Default)]
struct Tallies {
    here: Counts,
    elsewhere: Counts,
}

/// One connection or channel in a count, until it is dropped.
#[derive(Debug)]
pub(crate) struct Entry(Census, Counted);

impl Census {
    fn tallies(&self) -> MutexGuard<'_, Tallies> {
        self.0.tallies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts one more, unless `limit` has been reached. Then it gives that back.
    pub(crate) fn enter(&self, counted: Counted, limit: Option<u64>) -> Result<Entry, u64> {
        let Tallies { here, elsewhere } = &mut *self.tallies();
        let total = || [&*here, elsewhere].into_iter().filter_map(|counts| counts.get(&counted)).sum::<u64>();
        if let Some(limit) = limit.filter(|&limit| total() >= limit) {
            return Err(limit);
        }
        *here.entry(counted).or_default() += 1;
        Ok(Entry(self.clone(), counted))
    }

    /// This node's part of each of these.
    pub(crate) fn here(&self, wanted: &[Counted]) -> Vec<u64> {
        let here = &self.tallies().here;
        wanted.iter().map(|counted| here.get(counted).copied().unwrap_or(0)).collect()
    }

    /// Notes what has a limit, after an update that `definitions` have taken in. One shard does so for its node.
    pub(crate) fn review(&self, definitions: &Definitions, update: &Update) {
        self.0.limited.send_modify(|limited| {
            let mut concerns_vhosts = update.snapshot.is_some();
            if concerns_vhosts {
                limited.clear();
            }
            for change in &update.changes {
                match change {
                    Change::UserSet(user) | Change::UserRemoved(user) => {
                        let has =
                            |limit| definitions.user(&user.name).is_some_and(|now| has_limit(now, user.id, limit));
                        set(limited, Counted::UserConnections(user.id), has(Limit::Connections));
                        set(limited, Counted::UserChannels(user.id), has(Limit::Channels));
                    }
                    Change::VhostRemoved(vhost) => set(limited, Counted::VhostConnections(vhost.id), false),
                    Change::SettingSet(_, setting) | Change::SettingRemoved(_, setting) => {
                        concerns_vhosts |= matches!(setting, Setting::Parameter(_));
                    }
                    _ => {}
                }
            }
            for vhost in concerns_vhosts.then(|| definitions.vhosts()).into_iter().flatten() {
                let is_limited = definitions.vhost_limits(vhost.id).max(Limit::Connections).is_some();
                set(limited, Counted::VhostConnections(vhost.id), is_limited);
            }
        });
    }

    /// Keeps the other fronts' counts up to date, until the node begins to stop.
    pub async fn follow(self, shard: Shard, observer: Observer) -> Result<(), Infallible> {
        tokio::select! {
            () = shard.shutdown().reached(Phase::Draining) => Ok(()),
            never = self.recount(&observer) => Err(never),
        }
    }

    /// A front that does not answer counts as having no clients, so that those who were there can come here.
    async fn recount(&self, observer: &Observer) -> Infallible {
        let mut limited = self.0.limited.subscribe();
        loop {
            let wanted = Vec::from_iter(limited.borrow_and_update().iter().copied());
            if wanted.is_empty() {
                self.tallies().elsewhere.clear();
                _ = limited.changed().await;
            } else {
                let counts = observer.count_elsewhere(wanted.clone()).await;
                self.tallies().elsewhere = wanted.into_iter().zip(counts).collect();
                tokio::time::sleep(RECOUNT_PAUSE).await;
            }
        }
    }
}

fn has_limit(user: &User, id: u64, limit: Limit) -> bool {
    user.id == id && user.limits.max(limit).is_some()
}

fn set(limited: &mut BTreeSet<Counted>, counted: Counted, is_limited: bool) {
    if is_limited {
        limited.insert(counted);
    } else {
        limited.remove(&counted);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let here = &mut self.0.tallies().here;
        match here.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = here.remove(&self.1),
        }
    }
}
