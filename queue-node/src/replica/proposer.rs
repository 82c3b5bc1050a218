//! The store that a leader's partition runs on: its changes become entries of the replicated log.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use openraft::impls::ProgressResponder;
use warren_proto::flow::Mark;
use warren_proto::{CatalogIndex, FlowId, IdRange, MessageId, QueueId};
use warren_store::{Change, Claim, Commit, Draft, Headroom, Run, Store};

use super::group::Member;
use super::types::{Proposal, Raft};

/// While this many entries are uncommitted, the rounds that follow share the next, so entries grow with the load.
const UNCOMMITTED_ENTRIES: usize = 3;

/// An entry takes no further round from this size on.
const ENTRY_BYTES: usize = 512 * 1024;

/// While this much is uncommitted, batches wait unanswered, which holds their publishers back.
const UNCOMMITTED_BYTES: usize = 8 * 1024 * 1024;

/// The pause before Raft is asked again to take an entry. It takes none while its lease has lapsed.
const PROPOSAL_RETRY: Duration = Duration::from_millis(10);

/// Runs that the store does not have yet, by their first message.
type Overlay = BTreeMap<(QueueId, MessageId), Run>;

/// An entry on its way to being committed.
struct Pending {
    commit: Commit,
    bytes: usize,
    /// Both are emptied once it is logged.
    change: Change,
    overlay: Overlay,
    /// Holds Raft's answer, for which nobody need wait after the entry is logged.
    proposal: Option<LocalBoxFuture<'static, ()>>,
    index: u64,
}

pub(crate) struct Proposer {
    member: Rc<Member>,
    term: u64,
    /// The index of the definitions that the partition decides by.
    catalog: CatalogIndex,
    draft: Draft,
    overlay: Overlay,
    /// The last commit that has been sealed into an entry, and the last that has been committed.
    sealed: Commit,
    safe: Commit,
    /// Raft is given one entry at a time, so that it cannot refuse one and take the next.
    unlogged: VecDeque<Pending>,
    logged: VecDeque<Pending>,
    pending_bytes: usize,
    last_index: u64,
}

impl Proposer {
    pub(super) fn new(member: Rc<Member>, term: u64, catalog: CatalogIndex) -> Self {
        let last_index = member.log.lock().last_proposal;
        Self {
            member,
            term,
            catalog,
            draft: Draft::default(),
            overlay: Overlay::new(),
            sealed: Commit(0),
            safe: Commit(0),
            unlogged: VecDeque::new(),
            logged: VecDeque::new(),
            pending_bytes: 0,
            last_index,
        }
    }

    pub fn set_catalog(&mut self, index: CatalogIndex) {
        self.catalog = index;
    }

    /// The commit that covers every change so far.
    pub fn latest(&self) -> Commit {
        Commit(self.sealed.0 + u64::from(self.draft.size() > 0))
    }

    pub fn take_loaded(&mut self) -> Vec<QueueId> {
        self.member.log.lock().store().map(|store| store.take_loaded()).unwrap_or_default()
    }

    /// Proposes what has gathered, and is ready if more has become safe. To be called between rounds.
    pub fn poll_progress(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let before = self.safe;
        self.follow_log();
        if self.unlogged.is_empty() && self.logged.len() < UNCOMMITTED_ENTRIES {
            self.seal();
        }
        if let Some(next) = self.unlogged.front_mut() {
            let propose = || propose(self.member.raft.clone(), self.term, next.change.clone()).fuse().boxed_local();
            let _ = next.proposal.get_or_insert_with(propose).poll_unpin(context);
        }
        if self.safe > before { Poll::Ready(()) } else { Poll::Pending }
    }

    fn follow_log(&mut self) {
        let state = self.member.log.lock();
        if state.leading() == Some(self.term)
            && let Some(entry) = self.unlogged.pop_front_if(|_| state.last_proposal != self.last_index)
        {
            self.last_index = state.last_proposal;
            self.logged.push_back(Pending {
                index: self.last_index,
                change: Change::default(),
                overlay: Overlay::new(),
                ..entry
            });
        }
        // Under a later leader, other entries may have been applied in the places of these.
        let Some(applied) = state.ledger().ok().map(|it| it.applied).filter(|it| it.term == self.term) else { return };
        while let Some(entry) = self.logged.pop_front_if(|entry| entry.index <= applied.index) {
            self.safe = entry.commit;
            self.pending_bytes -= entry.bytes;
        }
    }

    fn seal(&mut self) {
        let Some(change) = self.draft.finish(self.catalog) else { return };
        self.sealed.0 += 1;
        self.pending_bytes += change.size();
        self.unlogged.push_back(Pending {
            commit: self.sealed,
            bytes: change.size(),
            change,
            overlay: std::mem::take(&mut self.overlay),
            proposal: None,
            index: 0,
        });
    }
}

async fn propose(raft: Raft, term: u64, change: Change) {
    loop {
        let (responder, outcome) = ProgressResponder::complete_only();
        let sent = raft.write(Proposal(change.clone())).with_leader(term).responder(responder).await;
        if sent.is_err() || !matches!(outcome.await, Ok(Err(_))) {
            return;
        }
        tokio::time::sleep(PROPOSAL_RETRY).await;
    }
}

/// The rest of a run is kept under the id that was asked for, so that reading on from there skips nothing twice.
fn read(overlay: &mut Overlay, queue: QueueId, from: MessageId) -> Option<Run> {
    let (&(_, first), run) = overlay.range((queue, MessageId(0))..=(queue, from)).next_back()?;
    let skipped = u32::try_from(from.0 - first.0).ok().filter(|skipped| *skipped < run.records.count())?;
    let mut rest = run.clone();
    if skipped > 0 {
        rest.records.take(skipped);
        overlay.insert((queue, from), rest.clone());
    }
    Some(rest)
}

impl Store for Proposer {
    /// A replica learns of a queue from its first message.
    fn create(&mut self, _: QueueId, _: bool) {}

    fn delete(&mut self, queue: QueueId) {
        self.draft.delete(queue);
    }

    fn append(&mut self, run: &Run, targets: &[(QueueId, MessageId)]) -> bool {
        self.draft.append(run, targets);
        self.overlay.extend(targets.iter().map(|target| (*target, run.clone())));
        true
    }

    fn read(&mut self, queue: QueueId, from: MessageId) -> Option<Run> {
        let older = self.unlogged.iter_mut().rev().map(|entry| &mut entry.overlay);
        let mut overlays = [&mut self.overlay].into_iter().chain(older);
        let unlogged = overlays.find_map(|overlay| read(overlay, queue, from));
        unlogged.or_else(|| self.member.log.lock().store().ok()?.read(queue, from))
    }

    fn remove(&mut self, queue: QueueId, ids: IdRange) {
        self.draft.remove(queue, ids);
    }

    fn set_returns(&mut self, queue: QueueId, ids: IdRange, returns: u32) {
        self.draft.set_returns(queue, ids, returns);
    }

    fn set_memo(&mut self, queue: QueueId, memo: Bytes) {
        self.draft.set_memo(queue, memo);
    }

    fn set_mark(&mut self, flow: FlowId, mark: Option<&Mark>) {
        self.draft.set_mark(flow, mark);
    }

    fn commit(&mut self) -> Commit {
        if self.draft.size() >= ENTRY_BYTES {
            self.seal();
        }
        if let Ok(store) = self.member.log.lock().store() {
            store.commit();
        }
        self.latest()
    }

    fn safe(&self) -> Commit {
        self.safe
    }

    fn fits(&self, bytes: usize) -> bool {
        self.member.log.lock().store().is_ok_and(|store| store.fits(bytes + self.draft.size()))
    }

    fn has_room(&self, claim: Claim) -> bool {
        let mut state = self.member.log.lock();
        self.pending_bytes + self.draft.size() < UNCOMMITTED_BYTES
            && claim >= state.least_claim
            && state.store().is_ok_and(|store| store.has_room(claim))
    }

    fn is_full(&self, claim: Claim) -> bool {
        let mut state = self.member.log.lock();
        claim < state.least_claim || state.store().is_ok_and(|store| store.is_full(claim))
    }

    fn headroom(&self) -> Headroom {
        let mut state = self.member.log.lock();
        let followers = match state.least_claim {
            Claim::Publisher => Headroom::Ample,
            Claim::Consumer => Headroom::Low,
            Claim::DeadLetter => Headroom::Scarce,
        };
        state.store().map_or(followers, |store| store.headroom().max(followers))
    }
}
