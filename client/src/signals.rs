//! How a command hears that it is to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The two requests to stop.
pub struct Signals {
    /// Ctrl-C.
    pub interrupt: Signal,
    /// SIGTERM, which service managers send.
    pub terminate: Signal,
}

impl Signals {
    /// From now on, neither ends the process.
    pub fn catch() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    /// Waits for either.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
