//! A catalog that one process has to itself, and that has no file.

use std::future::ready;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::{Agent, Clerk, Log, Parts, Route};
use crate::{Command, State};

/// With nobody to agree with and nothing to sync, a command is applied as it is written.
struct MemoryLog(watch::Sender<State>);

impl Log for MemoryLog {
    fn write(&self, command: &Command) -> BoxFuture<'_, Option<()>> {
        self.0.send_modify(|state| drop(state.apply(command)));
        ready(Some(())).boxed()
    }

    fn confirm_quorum(&self) -> BoxFuture<'_, Option<()>> {
        ready(Some(())).boxed()
    }

    fn has_room(&self) -> bool {
        true
    }
}

impl Parts {
    /// Its clerk runs for as long as the caller's runtime does.
    pub(super) fn in_memory(mut agent: Agent) -> Self {
        let (log, state) = watch::channel(State::default());
        let clerk = Arc::new(Clerk::new(Box::new(MemoryLog(log)), state, agent.own.clone()));
        agent.is_whole = true;
        agent.voters.push((agent.own.name.clone(), Route::Local(clerk.clone())));
        tokio::spawn(async move { clerk.keep_leases(&*clerk.take_office().await?).await });
        Self { agent, voter: None, listener: None }
    }
}
