use tokio::sync::watch;

use crate::Seldom;

/// How far a node has come in stopping. It only moves forwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// It serves.
    #[default]
    Running,
    /// Fronts stop accepting, close their clients, let their batches settle and return. Other services carry on.
    Draining,
    /// Every other service handles what is in its inbox, syncs and returns.
    Stopping,
    /// The services have returned. Links send what is waiting, and close.
    Stopped,
}

/// A node's [`Phase`], shared by all of its shards.
#[derive(Clone, Debug, Default)]
pub struct Shutdown(watch::Sender<Phase>);

impl Shutdown {
    /// The phase now.
    pub fn phase(&self) -> Phase {
        *self.0.borrow()
    }

    /// Moves on to `phase`, unless the node is past it.
    pub fn advance(&self, phase: Phase) {
        self.0.send_modify(|current| *current = phase.max(*current));
    }

    /// Completes once the node is in `phase` or past it. A loop should pin one such future, not make one each round.
    pub fn reached(&self, phase: Phase) -> impl Future<Output = ()> + Send + use<> {
        let sender = self.0.clone();
        Seldom::new(async move {
            // The wait fails only when every sender is gone, and this holds one.
            let _ = sender.subscribe().wait_for(|current| *current >= phase).await;
        })
    }
}
