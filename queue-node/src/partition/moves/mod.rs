//! Queues on their way to or from another partition.
//!
//! ```text
//! source   serves, and copies ─▶ SwitchMove (K) ─▶ takes only batches below K ─▶ horizon ≥ K: the last part
//! target   stores the copy ──────────────────────▶ holds batches and commands ─▶ logs its memo ─▶ serves, FinishMove
//! ```
//!
//! The source has the only copy that counts until the target's memo is safe, and the target has it from then on. So
//! whatever goes wrong before that, the copy starts again, and afterwards the target listens to no source.

mod arrival;
mod departure;
mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;
use warren_catalog::{Move, Report, Request};
use warren_proto::parcel::Envelope;
use warren_proto::{Address, CatalogIndex, Port, QueueId};
use warren_store::Store;

use self::arrival::Arrival;
use self::departure::Departure;
use self::wire::{Head, Verb};
use super::{Partition, Timer};

/// How often a source repeats its offer or probes its target, which is how either end notices a loss.
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Moves {
    departures: BTreeMap<QueueId, Departure>,
    arrivals: BTreeMap<QueueId, Arrival>,
    attempts: u64,
    is_ticking: bool,
    /// The latest index at which a queue may have left. An older request for an unknown queue may be for that one.
    pub last_switch: CatalogIndex,
    /// A queue that is leaving waits for every batch below this index.
    pub awaited: CatalogIndex,
    requests: Vec<Request>,
    reports: Vec<Report>,
}

impl Moves {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.departures.is_empty() && self.arrivals.is_empty()
    }

    pub fn forget(&mut self, queue: QueueId) {
        self.departures.remove(&queue);
        self.arrivals.remove(&queue);
    }
}

impl<S: Store> Partition<S> {
    /// Notes that this run starts from the catalog at `index`. Queues may have left before then, unknown to it.
    pub fn begin_at(&mut self, index: CatalogIndex) {
        self.moves.last_switch = self.moves.last_switch.max(index);
    }

    /// A step of a move that the catalog must be asked to take.
    pub fn poll_move_request(&mut self) -> Option<Request> {
        self.moves.requests.pop()
    }

    /// How far its departing queues have been copied. It changes ten times a second at most.
    pub fn move_reports(&self) -> &[Report] {
        &self.moves.reports
    }

    /// Brings a queue into line with what the catalog says of its move.
    pub(super) fn follow_move(&mut self, queue: QueueId, plan: Option<Move>) {
        let is_here = |partition| self.identity.address.port == Port::Partition(partition);
        let (departure, arrival) = (plan.filter(|plan| is_here(plan.from)), plan.filter(|plan| is_here(plan.to)));
        self.follow_arrival(queue, arrival);
        self.follow_departure(queue, departure);
        self.keep_ticking();
    }

    pub(super) fn handle_transfer(&mut self, from: Address, Envelope { head, runs, .. }: Envelope) {
        let Ok(head) = Head::decode(head) else { return };
        match head.verb() {
            Verb::Offer | Verb::Part | Verb::Probe => self.hear_from_source(from, head, runs),
            Verb::Taken | Verb::Lost => self.hear_from_target(from, &head),
        }
    }

    pub(super) fn tick_moves(&mut self) {
        self.moves.is_ticking = false;
        self.tick_departures();
        self.tick_arrivals();
        self.keep_ticking();
    }

    fn keep_ticking(&mut self) {
        if !self.moves.is_empty() && !std::mem::replace(&mut self.moves.is_ticking, true) {
            self.timers.insert((self.cx.now + TICK, Timer::Moves));
        }
    }

    /// Sends what windows and room allow.
    pub(super) fn advance_moves(&mut self) {
        if !self.moves.is_empty() {
            self.copy();
            self.answer_sources();
        }
    }
}
