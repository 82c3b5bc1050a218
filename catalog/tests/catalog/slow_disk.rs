//! A leader whose log is slower than a node's patience, on virtual time.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{Mutex, watch};
use warren_catalog::*;
use warren_proto::SessionId;

use crate::nodes::in_time;
use crate::support::*;

const SYNC_TIME: Duration = Duration::from_secs(3);

/// Like Raft, it writes one entry after another, whether or not anybody still waits for it.
#[derive(Clone)]
struct SlowLog(Arc<Mutex<watch::Sender<State>>>);

impl Log for SlowLog {
    fn write(&self, command: &Command) -> BoxFuture<'_, Option<()>> {
        let (log, command) = (self.clone(), command.clone());
        let written = tokio::spawn(async move {
            let state = log.0.lock().await;
            tokio::time::sleep(SYNC_TIME).await;
            state.send_modify(|state| drop(state.apply(&command)));
        });
        written.map(Result::ok).boxed()
    }

    fn confirm_quorum(&self) -> BoxFuture<'_, Option<()>> {
        std::future::ready(Some(())).boxed()
    }

    fn has_room(&self) -> bool {
        true
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_that_keep_calling_again_get_their_leases() {
    let node = |number, roles| Registration {
        name: format!("node-{number}"),
        roles,
        session: SessionId(number),
        ..Registration::default()
    };
    let (log, state) = watch::channel(State::default());
    let clerk = Arc::new(Clerk::new(Box::new(SlowLog(Arc::new(Mutex::new(log)))), state, node(1, QUEUE)));
    clerk.take_office().await.unwrap();

    let (_stop, stopping) = watch::channel(false);
    let fronts = [2, 3].map(|number| {
        let voters = vec![("node-1".into(), Route::Local(clerk.clone()))];
        let (agent, client, _) = Agent::new(node(number, FRONT), voters, stopping.clone());
        tokio::spawn(agent.run());
        client
    });
    in_time(join_all(fronts.iter().map(|front| front.lease().held()))).await;
}
