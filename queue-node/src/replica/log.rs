//! A replica's store, which Raft's tasks, the steward and a leader's partition share.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Context;
use std::time::Duration;

use openraft::storage::IOFlushed;
use openraft::type_config::TypeConfigExt;
use tokio::time::Instant;
use warren_store::{Change, Claim, Commit, Ledger, LogStore, Position, Store, StoreError};

use super::bell::Bell;
use super::types::{ReplicaId, Types, Vote};
use super::wire::Facts;

/// The newest entries that some member may lack stay in memory up to this size. Older ones are read from disk.
const RECENT_BYTES: usize = 4 * 1024 * 1024;

/// What an entry in memory counts as besides its change.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// How long a replica leaves the lead to others after a snapshot of it has failed. The fault may have been the
/// receiver's.
const SUSPICION: Duration = Duration::from_secs(60);

/// Why a replica cannot go on with its store.
#[derive(Clone, Debug)]
pub(super) struct Trouble {
    pub cause: String,
    /// The folder cannot be trusted. Otherwise opening it again may help.
    pub is_damage: bool,
}

impl From<&StoreError> for Trouble {
    fn from(error: &StoreError) -> Self {
        match error {
            StoreError::Damaged(damage) => Self { cause: damage.to_string(), is_damage: true },
            // Writes may fail on every replica at once, and what was synced before is still there.
            _ => Self { cause: error.to_string(), is_damage: error.is_unreadable() },
        }
    }
}

/// Nobody waits for its lock, since all who take it are on one thread, and none holds it across an await.
#[derive(Clone)]
pub(super) struct Log(Arc<Mutex<State>>);

pub(super) struct State {
    /// Taken when the replica stops.
    store: Option<LogStore>,
    pub id: ReplicaId,
    pub vote: Option<Vote>,
    /// The term that it has won since it was opened, until it hears of a later one.
    leading: Option<u64>,
    trouble: Option<Trouble>,
    /// The commit that makes the last entry safe.
    pub last_commit: Commit,
    flushes: VecDeque<(Commit, IOFlushed<Types>)>,
    /// Consecutive, and ending with the last.
    recent: VecDeque<(Position, Change)>,
    recent_bytes: usize,
    /// The index of the last change that it proposed.
    pub last_proposal: u64,
    /// On a leader: what each follower has said it holds in this term.
    matched: BTreeMap<ReplicaId, Position>,
    /// The other members.
    pub others: Vec<ReplicaId>,
    /// Every member holds the entries up to this index.
    pub everywhere: u64,
    /// A follower that lacks an entry up to this index gets a snapshot.
    pub abandoned: u64,
    /// On a leader: the followers without whom it has no majority that can take entries.
    pub needed: Vec<ReplicaId>,
    /// The least claim that every follower's disk has room for.
    pub least_claim: Claim,
    /// When a snapshot of this store was last found damaged.
    pub suspected_at: Option<Instant>,
    bell: Bell,
}

impl Log {
    pub fn new(store: LogStore, facts: Facts, bell: Bell) -> Self {
        Self(Arc::new(Mutex::new(State {
            store: Some(store),
            id: facts.id,
            vote: facts.vote.map(Into::into),
            leading: None,
            trouble: None,
            last_commit: Commit(0),
            flushes: VecDeque::new(),
            recent: VecDeque::new(),
            recent_bytes: 0,
            last_proposal: 0,
            matched: BTreeMap::new(),
            others: Vec::new(),
            everywhere: 0,
            abandoned: 0,
            needed: Vec::new(),
            least_claim: Claim::Publisher,
            suspected_at: None,
            bell,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until a commit will survive a power loss.
    pub async fn safe(&self, commit: Commit) -> io::Result<()> {
        let (done, outcome) = Types::oneshot();
        self.lock().when_safe(commit, IOFlushed::signal(done));
        outcome.await.map_err(io::Error::other)?
    }
}

impl State {
    pub fn store(&mut self) -> io::Result<&mut LogStore> {
        self.store.as_mut().ok_or_else(stopped)
    }

    pub fn ledger(&self) -> io::Result<&Ledger> {
        self.store.as_ref().map(LogStore::ledger).ok_or_else(stopped)
    }

    pub fn is_suspect(&self) -> bool {
        self.suspected_at.is_some_and(|at| at.elapsed() < SUSPICION)
    }

    /// Ends all use of it.
    pub fn take_store(&mut self) -> Option<LogStore> {
        (self.leading, self.recent, self.flushes) = Default::default();
        self.bell.ring();
        self.store.take()
    }

    pub fn last(&self) -> Position {
        self.ledger().map(Ledger::last).unwrap_or_default()
    }

    /// How far the disk has come, if an entry is waiting for it.
    pub fn awaited_disk(&self) -> Option<Commit> {
        self.store.as_ref().map(Store::safe).filter(|safe| *safe < self.last_commit)
    }

    pub fn leading(&self) -> Option<u64> {
        self.leading.filter(|_| self.trouble.is_none())
    }

    pub fn trouble(&self) -> Option<&Trouble> {
        self.trouble.as_ref()
    }

    /// Stops it leading and answering. The steward then ends the replica.
    pub fn fail(&mut self, trouble: Trouble) {
        self.trouble.get_or_insert(trouble);
        self.flushes.drain(..).for_each(|(_, flushed)| flushed.io_completed(Err(stopped())));
        self.bell.ring();
    }

    /// Takes in finished disk work, and says whether there was any.
    pub fn poll_progress(&mut self, context: &mut Context<'_>) -> bool {
        let Some(store) = &mut self.store else { return false };
        if store.poll_progress(context).is_pending() {
            return false;
        }
        let (safe, failure) = (store.safe(), store.failure().map(Trouble::from));
        while let Some((_, flushed)) = self.flushes.pop_front_if(|(commit, _)| *commit <= safe) {
            flushed.io_completed(Ok(()));
        }
        failure.into_iter().for_each(|trouble| self.fail(trouble));
        true
    }

    pub fn when_safe(&mut self, commit: Commit, flushed: IOFlushed<Types>) {
        match self.store.as_ref().filter(|_| self.trouble.is_none()) {
            Some(store) if store.safe() >= commit => flushed.io_completed(Ok(())),
            Some(_) => self.flushes.push_back((commit, flushed)),
            None => flushed.io_completed(Err(stopped())),
        }
    }

    pub fn set_vote(&mut self, vote: Vote) -> io::Result<Commit> {
        let facts = Facts { id: self.id, vote: Some(vote.into()) };
        let commit = self.store()?.set_facts(facts.to_bytes());
        self.vote = Some(vote);
        self.leading = (vote.committed && vote.leader_id.voted_for == self.id).then_some(vote.leader_id.term);
        self.matched.clear();
        self.bell.ring();
        Ok(commit)
    }

    pub fn append(&mut self, position: Position, change: Change) -> io::Result<()> {
        let leads = self.leading.is_some();
        self.last_commit = self.store()?.log_entry(position, &change, leads).map_err(io::Error::other)?;
        if leads && !change.operations.is_empty() && change.as_note().is_none() {
            self.last_proposal = position.index;
            self.bell.wake();
        }
        self.recent_bytes += cost(&change);
        self.recent.push_back((position, change));
        self.trim();
        Ok(())
    }

    pub fn truncate_after(&mut self, index: u64) -> io::Result<()> {
        if index < self.ledger()?.applied.index {
            let cause = "its leader contradicts entries that it has applied".to_owned();
            self.fail(Trouble { cause, is_damage: true });
            return Err(stopped());
        }
        while let Some((_, change)) = self.recent.pop_back_if(|(position, _)| position.index > index) {
            self.recent_bytes -= cost(&change);
        }
        self.last_commit = self.store()?.truncate_after(index);
        Ok(())
    }

    pub fn apply_through(&mut self, index: u64) -> io::Result<()> {
        self.store()?.apply_through(index);
        self.trim();
        if self.leading.is_some() {
            self.bell.ring();
        }
        Ok(())
    }

    /// The entries from `start` on, if they are in memory.
    pub fn recent(&self, start: u64) -> Option<impl Iterator<Item = &(Position, Change)>> {
        let skipped = usize::try_from(start.checked_sub(self.recent.front()?.0.index)?).ok()?;
        (skipped < self.recent.len()).then(|| self.recent.range(skipped..))
    }

    pub fn matched(&self, follower: ReplicaId) -> Position {
        self.matched.get(&follower).copied().unwrap_or_default()
    }

    /// A follower has told the leader that holds `vote` how far its log is durable.
    pub fn set_matched(&mut self, vote: Vote, follower: ReplicaId, position: Position) {
        if self.vote == Some(vote) && position.index > self.matched(follower).index {
            self.matched.insert(follower, position);
            self.set_everywhere(self.others.iter().map(|id| self.matched(*id).index).min().unwrap_or(0));
        }
    }

    pub fn set_everywhere(&mut self, index: u64) {
        self.everywhere = index;
        self.trim();
    }

    /// Whether the log has this entry, or has applied past it.
    pub fn holds(&self, entry: Position) -> bool {
        self.ledger().is_ok_and(|it| entry.index <= it.purged.index || it.position(entry.index) == Some(entry))
    }

    /// Whether it has applied another entry in this one's place.
    pub fn contradicts(&self, entry: Position) -> bool {
        self.ledger().is_ok_and(|ledger| {
            entry.index <= ledger.applied.index && (entry.term > ledger.applied.term || !self.holds(entry))
        })
    }

    /// The last entry stays until it is applied, whatever its size, since it is about to be sent.
    fn trim(&mut self) {
        let applied = self.ledger().map_or(0, |ledger| ledger.applied.index);
        while let Some((position, change)) = self.recent.front()
            && (position.index <= self.everywhere
                || (self.recent_bytes > RECENT_BYTES && (self.recent.len() > 1 || position.index <= applied)))
        {
            self.recent_bytes -= cost(change);
            self.recent.pop_front();
        }
    }
}

fn cost(change: &Change) -> usize {
    change.size() + ENTRY_OVERHEAD_BYTES
}

fn stopped() -> io::Error {
    io::Error::other("the replica has stopped")
}
