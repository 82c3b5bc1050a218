//! Ctrl-C, and the signal that a service manager stops a process with.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{Exit, Result};

pub(crate) struct Signals([Signal; 2]);

impl Signals {
    /// From now on, neither ends the process.
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).map_err(Exit::Failed.while_doing("cannot catch signals"));
        Ok(Self([catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }
}
