//! Lasting shovels.

use serde::{Deserialize, Serialize};
use warren_proto::Timestamp;

/// What a node says of a shovel that is its to run. Counters run from when the node took it up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShovelReport {
    /// The vhost of its parameter.
    pub vhost: String,
    /// Its name.
    pub name: String,
    /// What it is doing.
    pub state: ShovelState,
    /// What keeps it from running. It holds no password.
    pub reason: Option<String>,
    /// When it was last started.
    pub since: Timestamp,
    /// Messages that its destination has confirmed.
    pub forwarded: u64,
    /// Messages that it has taken, and that are not settled yet.
    pub pending: u64,
    /// Messages that its destination would not take.
    pub refused: u64,
    /// How often one of its ends has failed.
    pub failures: u64,
    /// How many more messages it is to move, if it has a limit.
    pub remaining: Option<u64>,
}

/// What a shovel is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShovelState {
    /// It is connecting.
    #[default]
    Starting,
    /// Both ends are open.
    Running,
    /// It moves nothing: one of its ends has failed, or it may not run.
    Terminated,
}

/// Whoever runs a node's shovels. The observer calls it on its own thread.
pub trait ShovelHost: Send + Sync {
    /// Those that are this node's.
    fn reports(&self) -> Vec<ShovelReport>;

    /// Has one stop and start again, if it is this node's.
    fn restart(&self, vhost: &str, name: &str);
}
