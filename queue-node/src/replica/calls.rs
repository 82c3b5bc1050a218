//! A replica's calls to the others, which the service sends and whose answers it brings back.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prost::Message;
use tokio::sync::oneshot;
use tokio::time::Instant;
use warren_proto::parcel::{Envelope, Lane, Parcel};
use warren_proto::{Address, NodeId, PartitionId, Port};
use warren_transport::Outbox;

use super::bell::Bell;
use super::types::ReplicaId;
use super::wire::{Head, Request, Runs, Status, Verdict, unique};

/// A call fails after this long, so that a peer whose disk hangs does not keep the log from being purged. Only
/// checking a snapshot may take longer.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives the verdict, or fails if the call is refused, its link breaks or it times out.
pub(super) type Answer = oneshot::Receiver<Verdict>;

/// Windows bound what it holds: each follower has one for appends and one for a snapshot, and other calls are paced.
#[derive(Clone)]
pub(super) struct Calls {
    state: Arc<Mutex<State>>,
    bell: Bell,
}

#[derive(Default)]
struct State {
    serial: u64,
    unsent: Vec<(NodeId, u64, Envelope)>,
    unanswered: BTreeMap<u64, Call>,
    /// What each linked node last said of its replica.
    statuses: BTreeMap<NodeId, Status>,
}

struct Call {
    node: NodeId,
    deadline: Option<Instant>,
    answer: oneshot::Sender<Verdict>,
}

impl Calls {
    pub fn new(bell: Bell) -> Self {
        Self { state: Arc::new(Mutex::new(State { serial: unique() >> 40, ..State::default() })), bell }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn call(&self, (node, to): (NodeId, ReplicaId), request: Option<Request>, runs: Runs, lane: Lane) -> Answer {
        let deadline = (!matches!(request, Some(Request::Install(_)))).then(|| Instant::now() + CALL_TIMEOUT);
        let ((answer, verdict), mut state) = (oneshot::channel(), self.lock());
        state.serial += 1;
        let serial = state.serial;
        let head = Head { serial, to, request, ..Head::default() }.encode_to_vec().into();
        state.unsent.push((node, serial, Envelope { head, runs, lane }));
        state.unanswered.insert(serial, Call { node, deadline, answer });
        self.bell.wake();
        verdict
    }

    /// Asks a node for its status, unless it owes an answer anyway.
    pub fn enquire(&self, node: NodeId) {
        if !self.lock().unanswered.values().any(|call| call.node == node) {
            drop(self.call((node, 0), None, Runs::new(), Lane::Insight));
        }
    }

    pub fn statuses(&self) -> BTreeMap<NodeId, Status> {
        self.lock().statuses.clone()
    }

    pub fn send(&self, partition: PartitionId, outbox: &Outbox) {
        let (port, State { unsent, unanswered, .. }) = (Port::Partition(partition), &mut *self.lock());
        for (node, serial, envelope) in unsent.drain(..) {
            if outbox.send(port, Address { node, port }, Parcel::Replication(envelope)).is_err() {
                unanswered.remove(&serial);
            }
        }
    }

    pub fn handle_answer(&self, node: NodeId, serial: u64, status: Status, verdict: Option<Verdict>) {
        let mut state = self.lock();
        state.statuses.insert(node, status);
        if let Some((call, verdict)) = state.unanswered.remove(&serial).zip(verdict) {
            // The caller may have lost interest.
            let _ = call.answer.send(verdict);
        }
    }

    pub fn handle_down(&self, node: NodeId) {
        let mut state = self.lock();
        state.statuses.remove(&node);
        state.unsent.retain(|(to, ..)| *to != node);
        state.unanswered.retain(|_, call| call.node != node);
    }

    pub fn expire(&self, now: Instant) {
        self.lock().unanswered.retain(|_, call| call.deadline.is_none_or(|deadline| now < deadline));
    }
}
