//! Counts the connections and channels that limits apply to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use warren_proto::{NodeId, VhostId};

/// What a limit may be set on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Counted {
    VhostConnections(VhostId),
    /// Of the user with this id.
    UserConnections(u64),
    UserChannels(u64),
}

type Counts = HashMap<Counted, u64>;

/// A node's own counts, which are exact, and what other fronts last said of theirs. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Census(Arc<Mutex<Tallies>>);

#[derive(Debug, Default)]
struct Tallies {
    here: Counts,
    elsewhere: BTreeMap<NodeId, Counts>,
}

/// One connection or channel in a count, until it is dropped.
#[derive(Debug)]
pub(crate) struct Entry(Census, Counted);

impl Census {
    fn tallies(&self) -> MutexGuard<'_, Tallies> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts one more, unless `limit` has been reached. Then it gives that back.
    pub(crate) fn enter(&self, counted: Counted, limit: Option<u64>) -> Result<Entry, u64> {
        let Tallies { here, elsewhere } = &mut *self.tallies();
        let total = || elsewhere.values().chain([&*here]).filter_map(|counts| counts.get(&counted)).sum::<u64>();
        if let Some(limit) = limit.filter(|&limit| total() >= limit) {
            return Err(limit);
        }
        *here.entry(counted).or_default() += 1;
        Ok(Entry(self.clone(), counted))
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
