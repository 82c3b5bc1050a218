//! A connection's flow: records gathered into batches, sent to a router, and sent again until they are settled.

use std::collections::btree_map::Entry;
use std::time::Duration;

use warren_proto::flow::{FLOW_IDLE_LIMIT, Flow};
use warren_proto::parcel::{Batch, Deferred, Parcel, Settled};
use warren_proto::record::{Record, Records};
use warren_proto::{Address, BatchSeq, CatalogIndex, Epoch, FlowId, PartitionId, Port, Timestamp, VhostId, earlier};

use super::outages::Outages;
use super::report::{Origin, Report, Run};
use crate::flight::{Flight, Loudness};
use crate::hub::Hub;
use crate::limits::{FIRST_FLIGHT_BYTES, MAX_RETRY_PAUSE, MAX_WINDOW_BYTES, READ_BYTES, ROUTER_WAIT};
use crate::permits::KeyRule;

/// The pause before the second attempt to send again. It doubles with each further one.
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(5);

/// After a link had no room, what is sent ahead grows again by one part in this many of what gets through.
const REGROWTH: usize = 16;

/// How long a detour waits for the answers to what has been sent. Then it begins without them, since they may be waiting
/// for it in turn: a queue that is moving holds later batches until every earlier one is settled.
const DETOUR_PATIENCE: Duration = Duration::from_secs(3);

/// A batch may wait for one partition's disk for any time, and the others that took it must not forget that they did.
const REMINDER_PERIOD: Duration = Duration::from_secs(FLOW_IDLE_LIMIT.as_secs() / 6);

#[derive(Debug)]
pub(crate) struct Publisher {
    pub flow: Flow<Origin>,
    pub vhost: VhostId,
    /// The exchange that was last found fit to publish to, behind its length byte, and the view that said so.
    pub checked: (Vec<u8>, CatalogIndex),
    /// Set if the user's keys are limited on that exchange.
    pub key_rule: Option<KeyRule>,
    /// The batch that is being gathered. It is empty between events.
    open: Vec<u8>,
    runs: Vec<Run>,
    /// The router of this epoch, once it has sent anything.
    router: Option<Address>,
    /// Picks among the routers. It moves on when one fails.
    turn: Option<usize>,
    /// The number of its last batch.
    pub(super) batches: u64,
    /// What it may yet publish as a worker for a message that it does not hold, and whether its last batch began within that.
    grant_bytes: u32,
    pub(super) is_granted: bool,
    /// The last batch that is known to have waited for disk space.
    disk_full_at: BatchSeq,
    /// Some batch has been answered for.
    has_answer: bool,
    /// What it sends ahead of its answers, as far as links have had room.
    ahead_bytes: usize,
    /// Epochs that have failed since the oldest batch was last settled.
    failures: u32,
    retry_at: Timestamp,
    outages: Outages,
    /// This router does not get through to a partition that this front reaches. Once what has been sent is answered
    /// for, or at this time, the next router is tried.
    detour_by: Option<Timestamp>,
    /// When some deferred messages will have waited too long.
    review_at: Option<Timestamp>,
    /// The timer has fired, and it has not been checked yet whether the oldest batch is lost.
    may_abandon: bool,
    /// When partitions were last told that it waits.
    reminded_at: Timestamp,
    pub(super) loudness: Loudness,
}

impl Publisher {
    pub fn new(flow: FlowId, source: Address) -> Self {
        Self {
            flow: Flow::new(flow, source),
            vhost: VhostId::default(),
            checked: Default::default(),
            key_rule: None,
            open: Vec::new(),
            runs: Vec::new(),
            router: None,
            turn: None,
            batches: 0,
            grant_bytes: 0,
            is_granted: false,
            disk_full_at: BatchSeq(0),
            has_answer: false,
            ahead_bytes: MAX_WINDOW_BYTES,
            failures: 0,
            retry_at: Timestamp::default(),
            outages: Outages::default(),
            detour_by: None,
            review_at: None,
            may_abandon: false,
            reminded_at: Timestamp::default(),
            loudness: Loudness::default(),
        }
    }

    /// Goes on as a new flow, once the old one is settled. It keeps to its router's node, since datagrams from another
    /// could overtake those that are still on their way.
    pub fn begin_flow(&mut self, flow: FlowId, source: Address) {
        *self = Self { vhost: self.vhost, turn: self.turn, grant_bytes: self.grant_bytes, ..Self::new(flow, source) };
    }

    pub fn handle_disk_full(&mut self, batch: BatchSeq) {
        self.disk_full_at = self.disk_full_at.max(batch);
    }

    #[inline]
    pub fn awaits_disk(&self) -> bool {
        self.flow.oldest_context().is_some_and(|oldest| oldest.serial <= self.disk_full_at.0)
    }

    /// Whether some of its messages are deferred.
    pub fn awaits_partition(&self) -> bool {
        self.review_at.is_some()
    }

    /// Makes room for records of this size in all, so that one read takes one allocation.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) {
        self.open.reserve(bytes);
    }

    /// Adds a record to the open batch.
    #[inline]
    pub fn push(&mut self, channel: u16, record: &Record<'_>) {
        record.write(&mut self.open);
        match self.runs.last_mut() {
            Some(run) if run.channel == channel => run.count += 1,
            _ => self.runs.push(Run { channel, count: 1 }),
        }
    }

    /// Adds records that already have a buffer of their own, behind the open batch.
    pub fn push_records(&mut self, hub: &mut Hub, channel: u16, mut records: Records) {
        self.seal(hub);
        while !records.is_empty() {
            let batch = records.take_within(u32::MAX, READ_BYTES);
            let runs = vec![Run { channel, count: batch.count() }];
            self.push_batch(hub, batch, runs);
        }
    }

    /// Notes a delivery after which the client may hold nothing, and yet take no more until a publish is confirmed.
    #[inline]
    pub fn note_taken(&mut self) {
        self.grant_bytes = MAX_WINDOW_BYTES as u32;
    }

    /// Whether its next batch may be the outcome of such a delivery.
    #[inline]
    pub fn has_grant(&self) -> bool {
        self.grant_bytes > 0
    }

    /// Closes the open batch, and stamps it with the present view.
    #[inline]
    pub fn seal(&mut self, hub: &mut Hub) {
        let mut buffer = std::mem::take(&mut self.open);
        if buffer.is_empty() {
            return;
        }
        if buffer.len() < buffer.capacity() / 2 {
            buffer.shrink_to_fit();
        }
        let runs = std::mem::take(&mut self.runs);
        let records = Records::new(hub.seat.budget.share(buffer), runs.iter().map(|run| run.count).sum());
        self.push_batch(hub, records, runs);
    }

    fn push_batch(&mut self, hub: &mut Hub, records: Records, runs: Vec<Run>) {
        let catalog = hub.definitions.index();
        *hub.stamps.entry(catalog).or_default() += 1;
        if self.flow.is_settled() {
            hub.seat.crowd.count_flow(1);
        }
        self.batches += 1;
        self.is_granted = self.grant_bytes > 0;
        self.grant_bytes = (self.grant_bytes as usize).saturating_sub(records.size()) as u32;
        hub.tally.of(self.vhost).published += u64::from(records.count());
        hub.tally.decode.batches += 1;
        hub.tally.decode.items += u64::from(records.count());
        let (serial, sealed_at, weight) = (self.batches, hub.now, Flight::weight(&records));
        hub.flight.note_batch(sealed_at, records.size(), &mut self.loudness);
        hub.flight.depart(sealed_at, weight);
        let origin = Origin { runs, catalog, serial, sealed_at, weight, sifted: None, owed: Vec::new() };
        self.flow.push(Batch { vhost: self.vhost, records, death: None }, catalog, origin);
    }

    /// Sends what is waiting, and says whether some of it turned out to be unwanted and so has its verdict.
    ///
    /// Verdicts of a failed epoch are void, so a flow that overfilled a link at every attempt would never get
    /// anywhere. Each failure therefore halves what it sends ahead of its verdicts, down to one batch.
    #[inline]
    pub fn send(&mut self, hub: &mut Hub) -> bool {
        if self.detour_by.is_some_and(|by| by <= hub.now || self.flow.unanswered_bytes() == 0) {
            self.ahead_bytes /= 2;
            self.fail(hub, self.flow.epoch());
        }
        if !self.flow.has_unsent() || self.detour_by.is_some() || hub.now < self.retry_at {
            return false;
        }
        let Some(router) = self.router.or_else(|| self.choose_router(hub)) else { return false };
        let is_first_flight = !self.has_answer && router.node != hub.seat.node;
        let ahead = if is_first_flight { FIRST_FLIGHT_BYTES } else { self.ahead_bytes };
        while self.flow.unanswered_bytes() <= ahead.min(MAX_WINDOW_BYTES.unbounded_shr(self.failures))
            && let Some(publish) = self.flow.poll_send_sifted(|batch, origin| {
                origin.sifted = hub.sieve.sift(batch, origin.catalog, &hub.seat.budget);
            })
        {
            hub.send(router, Parcel::Publish(publish));
        }
        hub.leased && self.flow.answered().is_some()
    }

    fn choose_router(&mut self, hub: &mut Hub) -> Option<Address> {
        let turn = *self.turn.get_or_insert_with(|| {
            hub.router_turns += 1;
            hub.router_turns
        });
        let port = Port::Router(hub.seat.shard);
        self.router = hub.network.router(turn, self.failures).map(|node| Address { node, port });
        self.router
    }

    /// When it next has something to do, unless news comes first.
    #[inline]
    pub fn due(&self, hub: &Hub) -> Option<Timestamp> {
        let remind_at = self.remind_at()?;
        let is_stuck = hub.network.routerless_since.or(hub.network.cut_off_since).is_some();
        let retry_at = (hub.now < self.retry_at).then_some(self.retry_at);
        let others = [retry_at, self.review_at, self.detour_by, is_stuck.then(|| hub.now + MAX_RETRY_PAUSE)];
        others.into_iter().fold(Some(remind_at), earlier)
    }

    #[inline]
    fn remind_at(&self) -> Option<Timestamp> {
        Some(self.flow.oldest_context()?.sealed_at.max(self.reminded_at) + REMINDER_PERIOD)
    }

    pub fn handle_timer(&mut self, hub: &mut Hub) {
        self.may_abandon = true;
        if self.review_at.take_if(|at| *at <= hub.now).is_some() {
            self.flow.unpark();
        }
        if self.remind_at().is_some_and(|at| at <= hub.now) {
            self.reminded_at = hub.now;
            // Fronts take direct replies.
            let fronts = self.flow.receivers().iter().copied().filter(|to| matches!(to.port, Port::Front(_)));
            for to in Vec::from_iter(hub.network.leaders.servers().chain(fronts)) {
                hub.send(to, Parcel::FlowWaits(self.flow.id()));
            }
        }
    }

    #[inline]
    pub fn handle_settled(&mut self, from: Address, settled: Settled) {
        if let Port::Partition(partition) = from.port {
            self.outages.end(partition);
        }
        self.flow.handle_settled(from, settled);
    }

    pub fn handle_deferred(&mut self, hub: &Hub, deferred: Deferred) {
        if deferred.epoch != self.flow.epoch() {
            return;
        }
        self.outages.note(hub, deferred.partition);
        // Once its messages are being nacked, another router is worth a try only now and then.
        let is_patient = self.outages.deadline(hub, deferred.partition).is_none_or(|deadline| hub.now < deadline);
        if hub.network.leaders.server(deferred.partition).is_some()
            && (is_patient || hub.now.since(self.retry_at) >= MAX_RETRY_PAUSE)
        {
            self.detour_by.get_or_insert(hub.now + DETOUR_PATIENCE);
        }
        self.flow.handle_deferred(deferred);
    }

    /// Fails `epoch`, if it is the current one. The first retry is at once, and later ones back off.
    pub fn fail(&mut self, hub: &Hub, epoch: Epoch) {
        if self.flow.fail(epoch) {
            let pause = self.failures.checked_sub(1).map(|doublings| FIRST_RETRY_PAUSE * (1 << doublings.min(16)));
            self.retry_at = hub.now + pause.unwrap_or_default().min(MAX_RETRY_PAUSE);
            self.turn = self.turn.map(|turn| turn + 1);
            (self.router, self.detour_by, self.failures) = (None, None, self.failures.saturating_add(1));
        }
    }

    /// Sends every unsettled batch again at once, since any change of links or servers may have lost or freed one.
    /// Also leaves a router that is no longer among the nearest.
    pub fn start_over(&mut self, hub: &Hub, shifted: &[PartitionId]) {
        shifted.iter().for_each(|&partition| self.outages.end(partition));
        if !self.flow.is_settled() || self.router.is_some_and(|router| !hub.network.is_nearest(router.node)) {
            self.failures = 0;
            self.fail(hub, self.flow.epoch());
        }
    }

    /// What can be said of the next batch that has been answered for, or of the oldest if it is given up.
    #[inline]
    pub(super) fn poll_report(&mut self, hub: &mut Hub) -> Option<Report> {
        let Some(verdict) = self.flow.answered() else { return self.abandon(hub) };
        self.has_answer = true;
        verdict.deferred.retain_mut(|(partition, positions)| {
            let deadline = self.outages.deadline(hub, *partition);
            let is_late = deadline.is_some_and(|deadline| deadline <= hub.now);
            if is_late {
                verdict.refused.append(positions);
            } else {
                self.review_at = self.review_at.into_iter().chain(deadline).min();
            }
            !is_late
        });
        let report = Report::on(verdict);
        match self.flow.poll_settled() {
            Some(verdict) => {
                if self.flow.oldest_context().is_none_or(|oldest| oldest.serial > verdict.context.serial) {
                    self.failures = 0;
                }
                self.ahead_bytes = MAX_WINDOW_BYTES.min(self.ahead_bytes + verdict.batch.records.size() / REGROWTH);
                hub.tally.settling.add(verdict.batch.records.count().into(), hub.now.since(verdict.context.sealed_at));
                self.forget(hub, &verdict.context);
            }
            None => self.flow.park(),
        }
        Some(report)
    }

    /// Gives up on the oldest batch if no router is up, or if its verdict may have no way back, and that has lasted.
    fn abandon(&mut self, hub: &mut Hub) -> Option<Report> {
        let sealed_at = std::mem::take(&mut self.may_abandon).then(|| self.flow.oldest_context())??.sealed_at;
        let is_routerless = hub.network.routerless_since.is_some_and(|since| hub.now.since(since) >= ROUTER_WAIT);
        let wait = hub.config.queue_node_wait;
        if !is_routerless && hub.network.cut_off_since.is_none_or(|since| hub.now.since(since.max(sealed_at)) < wait) {
            return None;
        }
        self.may_abandon = true;
        self.start_over(hub, &[]);
        let mut verdict = self.flow.abandon_oldest()?;
        self.forget(hub, &verdict.context);
        Some(Report::on(&mut verdict))
    }

    /// Takes a batch that has left the flow out of the shard's counts.
    fn forget(&self, hub: &mut Hub, origin: &Origin) {
        hub.flight.land(origin.sealed_at, origin.weight);
        origin.sifted.as_ref().inspect(|sifted| hub.tally.of(self.vhost).dropped += sifted.dropped);
        if let Entry::Occupied(mut stamps) = hub.stamps.entry(origin.catalog) {
            *stamps.get_mut() -= 1;
            if *stamps.get() == 0 {
                stamps.remove();
            }
        }
        if self.flow.is_settled() {
            hub.seat.crowd.count_flow(-1);
        }
    }

    /// Tells whoever keeps state for the flow that it is over.
    pub fn end(&self, hub: &mut Hub) {
        let receivers = self.flow.receivers_to_end().iter().copied().filter(|&to| Some(to) != self.router);
        for to in receivers.chain(self.router) {
            hub.send(to, Parcel::FlowEnded(self.flow.id()));
        }
    }
}
