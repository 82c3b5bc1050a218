//! The task that runs one shard's partitions. It waits and reads the clock, so that they need not.

mod backing;
mod boarding;
mod definitions;
mod host;
mod inquiry;
mod neighbourhood;
mod ownership;
mod volume;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep};
use warren_catalog::{Client, ClusterId, Cursor, HorizonPin, Report, Reporter, Request};
use warren_observe::Churn;
use warren_observe::inquiry::Inquiry;
use warren_proto::parcel::{Command, Parcel};
use warren_proto::wire::Wire;
use warren_proto::{Address, CatalogIndex, Epoch, FlowId, PartitionId, Port, QueueId, Timestamp};
use warren_runtime::{Budget, Phase, Seldom, Shard, Stage, now};
use warren_store::StoreError;
use warren_transport::{Event, Inbox, Outbox};

use self::boarding::Boarding;
use self::host::Host;
use self::neighbourhood::Neighbourhood;
pub use self::ownership::CLUSTER_FILE;
pub(crate) use self::volume::folder as partition_folder;
pub use self::volume::{Volume, VolumeError, give_up_partition, is_partition_folder, missing_partitions};
use crate::refuse;
use crate::replica::refuse_call;

/// How many events make a round at most. Then the round is flushed, and the shard's other tasks get their turn.
const EVENTS_PER_ROUND: usize = 256;

/// Large messages that wait for consumers' sockets may take one part in this many of the machine's memory. Further ones
/// stay in their queues. It is not the budget, so that a few stalled consumers stop no others where memory is plenty.
const MEMORY_PER_OVERDRAFTS: usize = 8;

/// The pause before the catalog is asked again for something that it has refused.
const REQUEST_RETRY: Duration = Duration::from_secs(1);

/// The longest sleep, which bounds how late a timer is after the time of day has been set forward.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// How long a stopping node goes on while others take over the partitions that it leads. Then they elect a leader.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(1);

/// A partition's store could not be synced and closed.
#[derive(Debug, thiserror::Error)]
#[error("partition {partition} did not close cleanly: {source}")]
pub struct CloseError {
    partition: PartitionId,
    source: StoreError,
}

/// Serves this shard's partitions, with their stores on `data`, until the node stops.
///
/// Without `data` its queues are in memory only, and it holds no replicas.
pub async fn run(
    shard: Shard,
    inbox: Inbox,
    outbox: Outbox,
    catalog: Client,
    cursor: Cursor,
    data: Option<Arc<dyn Volume>>,
) -> Result<(), CloseError> {
    let stopping = shard.shutdown().reached(Phase::Stopping);
    let mut service = Service {
        overdrafts: Budget::new(shard.machine().memory_bytes / MEMORY_PER_OVERDRAFTS / usize::from(shard.count())),
        shard: shard.clone(),
        inbox,
        outbox,
        pin: catalog.pin(),
        reporter: catalog.reporter(),
        reported: Vec::new(),
        catalog,
        cursor,
        data,
        index: None,
        since: CatalogIndex(0),
        cluster: ClusterId::default(),
        neighbourhood: Neighbourhood::default(),
        hosts: BTreeMap::new(),
        askers: BTreeMap::new(),
        early: BTreeMap::new(),
        parcels: Vec::new(),
        lost_verdicts: BTreeMap::new(),
        deletions: JoinSet::new(),
        move_requests: JoinSet::new(),
        alarm: Seldom::new(tokio::time::sleep(Duration::ZERO)),
        alarm_at: None,
        inquiries: Vec::new(),
        churn: Churn::default(),
        boarding: Boarding::default(),
    };
    shard.meter(Stage::Queue).time_polls(service.serve(stopping, |_| false)).await;
    service.hosts.values_mut().filter_map(Host::replica).for_each(|replica| replica.retire());
    let has_retired =
        |service: &mut Service| service.hosts.values_mut().filter_map(Host::replica).all(|it| it.has_retired());
    service.serve(tokio::time::sleep(HAND_OVER_LIMIT), has_retired).await;
    service.stop().await
}

struct Service {
    /// Shared by its partitions.
    overdrafts: Budget,
    shard: Shard,
    inbox: Inbox,
    outbox: Outbox,
    catalog: Client,
    cursor: Cursor,
    pin: HorizonPin,
    reporter: Reporter,
    reported: Vec<Report>,
    data: Option<Arc<dyn Volume>>,
    /// How far the feed has been followed. Nothing is known before its first snapshot.
    index: Option<CatalogIndex>,
    /// The index of that snapshot, and the catalog that it was of.
    since: CatalogIndex,
    cluster: ClusterId,
    neighbourhood: Neighbourhood,
    hosts: BTreeMap<PartitionId, Host>,
    /// Who wants to know who leads each replicated partition, until its link goes down.
    askers: BTreeMap<PartitionId, BTreeSet<Address>>,
    /// Parcels that came before their catalog index or before their partition had opened, and those behind them from
    /// the same sender. The senders' windows bound them.
    early: BTreeMap<(PartitionId, Address), VecDeque<Parcel>>,
    /// Reused by each flush.
    parcels: Vec<(Address, Parcel)>,
    /// Flows whose source could not be reached with a verdict. It may have seen its link come up before this end did.
    lost_verdicts: BTreeMap<(Address, FlowId), (PartitionId, Epoch)>,
    deletions: JoinSet<(PartitionId, QueueId)>,
    move_requests: JoinSet<()>,
    alarm: Seldom<Sleep>,
    /// When the alarm rings, if it is set.
    alarm_at: Option<Timestamp>,
    /// They are answered after the round's flush, so that the answer has what came before them.
    inquiries: Vec<(Address, Inquiry)>,
    churn: Churn,
    boarding: Boarding,
}

impl Service {
    /// Runs rounds until `end` comes, or it is done.
    async fn serve(&mut self, end: impl Future<Output = ()>, is_done: impl Fn(&mut Self) -> bool) {
        let mut end = pin!(end);
        while !is_done(self) {
            let woken = poll_fn(|context| match end.as_mut().poll(context) {
                Poll::Ready(()) => Poll::Ready(None),
                Poll::Pending => self.poll(context).map(Some),
            });
            let Some(first) = woken.await else { return };
            if first.as_ref().is_some_and(|first| self.boarding.holds(first)) {
                boarding::wait(&self.inbox).await;
            }
            let now = now();
            let crowded = self.round(first, now);
            if self.set_alarm(now) || crowded {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Ready when a round is due, with its first event if that was the reason.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Event>> {
        let mut due = self.cursor.poll_news(context).is_ready();
        for host in self.hosts.values_mut() {
            due |= host.poll(context).is_ready();
        }
        while !self.deletions.is_empty()
            && let Poll::Ready(Some(Ok((partition, queue)))) = self.deletions.poll_join_next(context)
        {
            if let Some(partition) = self.hosts.get_mut(&partition).and_then(Host::running) {
                partition.handle_deleted(queue);
            }
            due = true;
        }
        if self.alarm_at.is_some_and(|at| at == Timestamp(0) || Pin::new(&mut self.alarm).poll(context).is_ready()) {
            (self.alarm_at, due) = (None, true);
        }
        match self.inbox.poll_recv(context) {
            Poll::Pending if due => Poll::Ready(None),
            event => event.map(Some),
        }
    }

    /// Handles what is waiting and flushes. Says whether it left events in the inbox.
    fn round(&mut self, mut first: Option<Event>, now: Timestamp) -> bool {
        self.follow_catalog(now);
        self.retry_early(now);
        let mut events = 0;
        while events < EVENTS_PER_ROUND
            && let Some(event) = first.take().or_else(|| self.inbox.try_recv())
        {
            self.handle(event, now);
            events += 1;
        }
        self.boarding.end_round();
        self.flush(now);
        while let Some((from, inquiry)) = self.inquiries.pop() {
            let answer = self.answer(&inquiry);
            let _ = self.outbox.send(Port::Partition(PartitionId(self.shard.index().into())), from, answer);
        }
        events == EVENTS_PER_ROUND
    }

    fn handle(&mut self, event: Event, now: Timestamp) {
        match event {
            Event::Parcel { from, to: Port::Partition(id), parcel: Parcel::Replication(envelope) } => {
                match self.hosts.get_mut(&id).and_then(Host::replica) {
                    Some(replica) => replica.handle(from, envelope),
                    None => refuse_call(&self.outbox, id, from, envelope),
                }
            }
            Event::Parcel { from, to: Port::Partition(id), parcel: Parcel::WhoLeads } => {
                self.askers.entry(id).or_default().insert(from);
                if let Some(term) = self.hosts.get(&id).and_then(Host::announced_term) {
                    let _ = self.outbox.send(Port::Partition(id), from, Parcel::Leading { term, serving: true });
                }
            }
            Event::Parcel { from, parcel: Parcel::Inquiry(bytes), .. } => {
                self.inquiries.extend(Inquiry::open(&bytes).map(|inquiry| (from, inquiry)));
            }
            Event::Parcel { from, to: Port::Partition(id), parcel } => {
                if let (Parcel::Routed(routed), Some((_, count))) = (&parcel, parcel.messages()) {
                    self.boarding.note(routed);
                    self.shard.meter(Stage::Queue).batch(count.into());
                }
                if !self.early.contains_key(&(id, from)) && self.is_ready_for(id, &parcel) {
                    self.dispatch(id, from, parcel, now);
                } else {
                    self.early.entry((id, from)).or_default().push_back(parcel);
                }
            }
            Event::Parcel { .. } => {}
            Event::Up(node) => {
                self.neighbourhood.handle_link();
                let lost = self.lost_verdicts.extract_if(.., |(source, _), _| source.node == node);
                for ((source, flow), (id, epoch)) in lost {
                    // If the link has broken again, the source sees that for itself.
                    let _ = self.outbox.send(Port::Partition(id), source, Parcel::EpochFailed(flow, epoch));
                }
                self.hosts.values_mut().filter_map(Host::running).for_each(|partition| partition.handle_up(now));
            }
            Event::Down(node) => {
                self.neighbourhood.handle_link();
                self.early.retain(|(_, from), _| from.node != node || !matches!(from.port, Port::Front(_)));
                self.askers.values_mut().for_each(|askers| askers.retain(|asker| asker.node != node));
                self.hosts.values_mut().for_each(|host| host.handle_down(node, now));
            }
        }
    }

    fn is_ready_for(&self, id: PartitionId, parcel: &Parcel) -> bool {
        let needed = match parcel {
            Parcel::Routed(routed) => routed.stamp.catalog,
            Parcel::Command(Command::Request { catalog, .. } | Command::Settle { catalog, .. }) => *catalog,
            _ => CatalogIndex(0),
        };
        self.index >= Some(needed) && !self.hosts.get(&id).is_some_and(Host::is_opening)
    }

    fn retry_early(&mut self, now: Timestamp) {
        if self.early.is_empty() {
            return;
        }
        let mut early = std::mem::take(&mut self.early);
        early.retain(|&(id, from), parcels| {
            while let Some(parcel) = parcels.pop_front_if(|parcel| self.is_ready_for(id, parcel)) {
                self.dispatch(id, from, parcel, now);
            }
            !parcels.is_empty()
        });
        self.early = early;
    }

    fn dispatch(&mut self, id: PartitionId, from: Address, parcel: Parcel, now: Timestamp) {
        let refusal = match self.hosts.get_mut(&id) {
            Some(host) => host.handle_parcel(from, parcel, now),
            None => refuse(id, from, &parcel),
        };
        if let Some((to, answer)) = refusal {
            // The sender learns of a broken link for itself.
            let _ = self.outbox.send(Port::Partition(id), to, answer);
        }
    }

    fn flush(&mut self, now: Timestamp) {
        let Some(index) = self.index else { return };
        let (neighbours, mut oldest) = (self.neighbourhood.neighbours(&self.shard, &self.outbox), index);
        for (&id, host) in &mut self.hosts {
            let port = Port::Partition(id);
            host.running().into_iter().for_each(|partition| partition.set_neighbours(neighbours));
            host.flush((index, now), self.askers.get(&id).into_iter().flatten(), &mut self.parcels);
            let mut unsent = None;
            for (to, parcel) in self.parcels.drain(..) {
                let (batch, verdict) = match &parcel {
                    Parcel::Publish(publish) => (Some((publish.stamp.flow, publish.stamp.epoch)), None),
                    Parcel::Settled(settled) => (None, Some((settled.flow, settled.epoch))),
                    Parcel::EpochFailed(flow, epoch) => (None, Some((*flow, *epoch))),
                    _ => (None, None),
                };
                // Whatever else cannot be sent is for a front whose consumers the coming `Down` releases.
                if self.outbox.send(port, to, parcel).is_err() {
                    unsent = unsent.or(batch.map(|(flow, epoch)| (to, Parcel::EpochFailed(flow, epoch))));
                    self.lost_verdicts.extend(verdict.map(|(flow, epoch)| ((to, flow), (id, epoch))));
                }
            }
            let Some(partition) = host.running() else { continue };
            if let Some((router, failure)) = unsent {
                partition.handle_parcel(router, failure, now);
            }
            while let Some(queue) = partition.poll_deletion() {
                self.deletions.spawn(delete(self.catalog.clone(), id, queue));
            }
            while let Some(request) = partition.poll_move_request() {
                while self.move_requests.try_join_next().is_some() {}
                self.move_requests.spawn(insist(self.catalog.clone(), request));
            }
            oldest = oldest.min(partition.oldest_catalog().unwrap_or(index));
        }
        self.pin.set(oldest);
        let reports = || {
            self.hosts.values().flat_map(|host| host.report().into_iter().chain(host.move_reports().iter().cloned()))
        };
        let has_reports = |host: &Host| host.announced_term().is_some() || !host.move_reports().is_empty();
        let may_differ = !self.reported.is_empty() || self.hosts.values().any(has_reports);
        if may_differ && !reports().eq(self.reported.iter().cloned()) {
            self.reported = reports().collect();
            self.reporter.set(self.reported.clone());
        }
    }

    /// Arranges the next round that no event causes, and says whether that is due already.
    fn set_alarm(&mut self, now: Timestamp) -> bool {
        let deadlines = self.hosts.values_mut().filter_map(|host| host.running()?.deadline());
        let Some(deadline) = deadlines.min() else { return false };
        if deadline <= now {
            self.alarm_at = Some(Timestamp(0));
        } else if self.alarm_at.is_none_or(|at| deadline < at) {
            let at = deadline.min(now + LONGEST_SLEEP);
            self.alarm.change().reset(Instant::now() + at.since(now));
            self.alarm_at = Some(at);
        }
        deadline <= now
    }

    async fn stop(mut self) -> Result<(), CloseError> {
        while self.round(None, now()) {}
        let mut result = Ok(());
        for (partition, host) in self.hosts {
            result = result.and(host.close().await.map_err(|source| CloseError { partition, source }));
        }
        result
    }
}

async fn delete(catalog: Client, partition: PartitionId, queue: QueueId) -> (PartitionId, QueueId) {
    insist(catalog, Request::DeleteQueue(queue)).await;
    (partition, queue)
}

async fn insist(catalog: Client, request: Request) {
    while let Err(refusal) = catalog.submit(request.clone()).await {
        tracing::debug!("the catalog has refused {request:?}, and is asked again: {refusal}");
        tokio::time::sleep(REQUEST_RETRY).await;
    }
}
