//! Raft trusts a voter to remember what it has synced. One that was restored from a backup does not, and together with a
//! follower that lags it would outvote the member that has everything. So a member that has just started looks around.

use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::LogIdOf;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::roster::{ASK_EVERY, Seat, seats};
use super::{Machine, Peers, Raft, Types, pb};

/// For this long after its start, a member waits to hear from all the others before it takes part in an election.
const ROLL_CALL: Duration = Duration::from_secs(1);

/// For this long it supports no candidate, itself included, whose log is shorter than that of another member.
const CAUTION: Duration = Duration::from_secs(3);

type Last = Option<LogIdOf<Types>>;

#[derive(Clone)]
pub(crate) struct Caution {
    id: u64,
    peers: Peers,
    started: Instant,
}

/// Where a member's log ends. `None` if it has stopped.
pub(super) async fn last_of<M: Machine>(raft: &Raft<M>) -> Option<Last> {
    raft.with_raft_state(|state| state.log_ids.last().copied()).await.ok()
}

impl Caution {
    pub(crate) fn new(id: u64, peers: Peers) -> Self {
        Self { id, peers, started: Instant::now() }
    }

    /// Lets the member stand for election, once it may. One that led until it stopped does so at once.
    pub(crate) async fn let_stand<M: Machine>(&self, raft: &Raft<M>) {
        if !self.may_support(raft, last_of(raft).await.flatten()).await {
            sleep_until(self.started + CAUTION).await;
        }
        raft.runtime_config().elect(true);
        let vote = raft.metrics().borrow_watched().vote;
        if vote.committed && pb::Vote::from(vote).leader == self.id && !self.peers.addresses.is_empty() {
            _ = raft.trigger().elect(true).await;
        }
    }

    /// Whether it may help to elect a candidate whose log ends at `last`.
    pub(super) async fn may_support<M: Machine>(&self, raft: &Raft<M>, last: Last) -> bool {
        if self.started.elapsed() >= CAUTION {
            return true;
        }
        let seats = seats(raft).await.unwrap_or_default();
        let deadline = (self.started + ROLL_CALL).max(Instant::now() + ASK_EVERY);
        let others = seats.iter().filter(|seat| seat.id != self.id).map(|seat| timeout_at(deadline, self.ask(seat)));
        join_all(others).await.into_iter().flatten().all(|other| other <= last)
    }

    async fn ask(&self, seat: &Seat) -> Last {
        let mut peer = self.peers.dial(&seat.name, &seat.address)?;
        loop {
            match peer.identify(pb::Nothing {}).await.map(tonic::Response::into_inner) {
                Ok(identity) => return identity.last.filter(|_| identity.id == seat.id).map(Into::into),
                Err(_) => sleep(ASK_EVERY).await,
            }
        }
    }
}
