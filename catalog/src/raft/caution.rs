//! Raft trusts a voter to remember what it has synced. One that was restored from a backup does not, and together with
//! a follower that lags it would outvote the member that has everything. So a member that has just started looks
//! around.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::LogIdOf;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::roster::{ASK_EVERY, Seat, seats};
use super::{Machine, Peers, Raft, Types, pb};

/// For this long after its start, a member waits to hear from all the others before it takes part in an election.
const ROLL_CALL: Duration = Duration::from_secs(1);

/// For this long it supports no candidate, itself included, whose log is shorter than one that it has heard of.
const CAUTION: Duration = Duration::from_secs(3);

type Last = Option<LogIdOf<Types>>;

/// How long a candidate's log must be for this member's support. `None` until the roll has been called.
#[derive(Clone, Default)]
pub(crate) struct Caution(watch::Sender<Option<Last>>);

/// Where a member's log ends.
pub(super) async fn last_of<M: Machine>(raft: &Raft<M>) -> Last {
    raft.with_raft_state(|state| state.log_ids.last().copied()).await.ok()?
}

impl Caution {
    /// Asks the others where their logs end, and lets member `id` stand for election when it may. It ends by itself.
    pub(crate) async fn run<M: Machine>(&self, raft: &Raft<M>, id: u64, peers: &Peers) {
        let (started, seats) = (Instant::now(), seats(raft).await.unwrap_or_default());
        let mut asking = FuturesUnordered::from_iter(seats.iter().filter(|it| it.id != id).map(|it| ask(peers, it)));
        let (mut longest, mut has_stood) = (None, peers.key.is_none());
        while started.elapsed() < CAUTION {
            let is_called = asking.is_empty() || started.elapsed() >= ROLL_CALL;
            if is_called {
                self.0.send_replace(Some(longest));
                let stands = longest <= last_of(raft).await;
                raft.runtime_config().elect(stands);
                // One that led until it stopped need not wait for a timeout.
                let vote = pb::Vote::from(raft.metrics().borrow_watched().vote);
                if stands && !std::mem::replace(&mut has_stood, true) && vote.committed && vote.leader == id {
                    _ = raft.trigger().elect(true).await;
                }
            }
            tokio::select! {
                Some(last) = asking.next() => longest = longest.max(last),
                () = sleep_until(started + if is_called { CAUTION } else { ROLL_CALL }) => {}
            }
        }
        self.0.send_replace(Some(None));
        raft.runtime_config().elect(true);
    }

    /// Whether it may help to elect a candidate whose log ends at `last`.
    pub(super) async fn may_support(&self, last: Last) -> bool {
        self.0.subscribe().wait_for(Option::is_some).await.is_ok_and(|least| *least <= Some(last))
    }
}

async fn ask(peers: &Peers, seat: &Seat) -> Last {
    let mut peer = peers.dial(&seat.name, &seat.address)?;
    loop {
        match peer.identify(pb::Nothing {}).await.map(tonic::Response::into_inner) {
            Ok(identity) => return identity.last.filter(|_| identity.id == seat.id).map(Into::into),
            Err(_) => sleep(ASK_EVERY).await,
        }
    }
}
