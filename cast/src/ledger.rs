//! What has come as datagrams from each node, and what has not.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use warren_proto::NodeId;
use warren_transport::datagram::Intake;

/// The counts since the node started. Any thread may read them.
#[derive(Clone, Debug, Default)]
pub struct Ledger(Arc<Mutex<BTreeMap<NodeId, Intake>>>);

impl Ledger {
    /// By sender. What arrived and then found no room counts as missed from this node itself.
    pub fn read(&self) -> BTreeMap<NodeId, Intake> {
        self.lock().clone()
    }

    /// For all senders together.
    pub fn total(&self) -> Intake {
        let mut total = Intake::default();
        self.lock().values().for_each(|&intake| total += intake);
        total
    }

    pub(crate) fn add(&self, from: NodeId, intake: Intake) {
        if intake != Intake::default() {
            *self.lock().entry(from).or_default() += intake;
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<NodeId, Intake>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
