//! The life of one partition on its shard. An unreplicated one opens, runs, and stops if its store fails. A replicated
//! one runs afresh in each term in which this node leads it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use foldhash::HashSet;
use tokio::task::JoinHandle;
use warren_catalog::{ClusterId, Report};
use warren_observe::{PartitionReport, PartitionState, StageCounts};
use warren_proto::parcel::{Command, Parcel, Refusal, Routed};
use warren_proto::{Address, CatalogIndex, NodeId, PartitionId, Port, QueueId, Timestamp};
use warren_runtime::{Budget, Shard, unblock};
use warren_store::{Contents, Gauges, LogStore, MemoryStore, StoreError};

use super::backing::Backing;
use super::{Volume, VolumeError};
use crate::context::Tally;
use crate::replica::{Office, Replica};
use crate::{Identity, Partition, Rules, refuse};

pub(super) struct Host {
    id: PartitionId,
    identity: Identity,
    /// Those that the catalog places in it.
    queues: BTreeMap<QueueId, Rules>,
    state: State,
    replica: Option<Replica>,
    /// While a replicated partition runs.
    office: Option<Office>,
    /// What a partition that has ended still has to say.
    last_words: Vec<(Address, Parcel)>,
    /// Each start and end of serving that is yet to be announced.
    news: Vec<Parcel>,
    /// What the partitions that have ended counted.
    earlier: Tally,
}

enum State {
    /// The update that announced the partition may hold its queues too, and the store must know which to weigh.
    Announced,
    Reading(JoinHandle<Result<(LogStore, Contents), VolumeError>>),
    Read(Box<(LogStore, Contents)>),
    Running(Box<Partition<Backing>>),
    /// It is replicated, and does not run here.
    Following,
    Stopped,
}

/// What the service knows in a round.
pub(super) struct Round<'a> {
    pub shard: &'a Shard,
    pub data: Option<&'a Arc<dyn Volume>>,
    pub askers: &'a BTreeMap<PartitionId, BTreeSet<Address>>,
    pub overdrafts: &'a Budget,
    pub cluster: ClusterId,
    pub index: CatalogIndex,
    pub now: Timestamp,
}

impl Host {
    pub fn new(id: PartitionId, identity: Identity, replica: Option<Replica>) -> Self {
        let state = if replica.is_some() { State::Following } else { State::Announced };
        let (queues, office, last_words, news, earlier) = Default::default();
        Self { id, identity, queues, state, replica, office, last_words, news, earlier }
    }

    pub fn is_opening(&self) -> bool {
        matches!(self.state, State::Announced | State::Reading(_) | State::Read(_))
    }

    pub fn running(&mut self) -> Option<&mut Partition<Backing>> {
        if let State::Running(partition) = &mut self.state { Some(partition) } else { None }
    }

    pub fn replica(&mut self) -> Option<&mut Replica> {
        self.replica.as_mut()
    }

    /// The term in which it serves a replicated partition, once it has said so.
    pub fn announced_term(&self) -> Option<u64> {
        self.office.as_ref().filter(|_| self.news.is_empty()).map(Office::term)
    }

    pub fn report(&self) -> Option<Report> {
        Some(Report::Leading {
            partition: self.id,
            term: self.announced_term()?,
            behind: self.replica.as_ref()?.behind(),
        })
    }

    pub fn tally(&self) -> Tally {
        let mut tally = self.earlier;
        if let State::Running(partition) = &self.state {
            tally += partition.tally();
        }
        tally
    }

    pub fn gauges(&mut self) -> Gauges {
        match self.running().map(Partition::store) {
            Some(Backing::Local(store)) => store.gauges(),
            _ => self.replica.as_ref().and_then(Replica::gauges).unwrap_or_default(),
        }
    }

    /// What this node does for the partition, if anything.
    pub fn describe(&self, disk: StageCounts) -> Option<PartitionReport> {
        let (state, backlog) = match &self.state {
            State::Announced | State::Reading(_) | State::Read(_) => (PartitionState::Opening, None),
            State::Running(partition) => (PartitionState::Serving, Some(partition.backlog())),
            State::Following => self.replica.as_ref()?.gauges().map(|_| (PartitionState::Following, None))?,
            State::Stopped => (PartitionState::Stopped, None),
        };
        let term = self.office.as_ref().map(Office::term);
        let followers = self.replica.iter().filter(|_| term.is_some()).flat_map(Replica::followers).collect();
        Some(PartitionReport { id: self.id, state, term, followers, backlog: backlog.unwrap_or_default(), disk })
    }

    pub fn move_reports(&self) -> &[Report] {
        if let State::Running(partition) = &self.state { partition.move_reports() } else { &[] }
    }

    pub fn declare(&mut self, id: QueueId, rules: Rules, now: Timestamp) {
        if let Some(partition) = self.running() {
            partition.handle_declared(id, rules.clone(), now);
        }
        self.queues.insert(id, rules);
    }

    pub fn remove(&mut self, id: QueueId) {
        if let Some(partition) = self.running() {
            partition.handle_removed(id);
        }
        self.queues.remove(&id);
    }

    /// Removes every queue but these.
    pub fn retain(&mut self, kept: &HashSet<QueueId>) {
        let gone: Vec<_> = self.queues.keys().copied().filter(|id| !kept.contains(id)).collect();
        gone.into_iter().for_each(|id| self.remove(id));
    }

    /// Takes a parcel, or gives the answer of a partition that cannot, and where that goes.
    pub fn handle_parcel(&mut self, from: Address, parcel: Parcel, now: Timestamp) -> Option<(Address, Parcel)> {
        match (&mut self.state, &self.replica) {
            (State::Running(partition), _) if !self.office.as_ref().is_some_and(Office::is_yielding) => {
                partition.handle_parcel(from, parcel, now);
                None
            }
            (_, Some(_)) => redirect(from, &parcel),
            (_, None) => refuse(self.id, from, &parcel),
        }
    }

    pub fn handle_down(&mut self, node: NodeId, now: Timestamp) {
        self.replica.iter_mut().for_each(|replica| replica.handle_down(node));
        self.office.iter_mut().for_each(|office| office.handle_down(node));
        self.last_words.retain(|(to, _)| to.node != node);
        self.running().into_iter().for_each(|partition| partition.handle_down(node, now));
    }

    /// Ready when work elsewhere has made a round worth while.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let replica = self.replica.as_mut().map_or(Poll::Pending, |replica| replica.poll(context));
        match &mut self.state {
            State::Running(partition) => {
                if partition.store().poll_progress(context).is_pending() && replica.is_pending() {
                    return Poll::Pending;
                }
                partition.store().take_loaded().into_iter().for_each(|queue| partition.handle_loaded(queue));
            }
            State::Announced | State::Read(_) => {}
            State::Reading(task) => match ready!(Pin::new(task).poll(context)) {
                Ok(Ok(opened)) => self.state = State::Read(Box::new(opened)),
                Ok(Err(error)) => self.stop(&error),
                Err(panic) => self.stop(&panic),
            },
            State::Following | State::Stopped => return replica,
        }
        Poll::Ready(())
    }

    /// Starts or ends its partition, if that is due. To be called before a round's events.
    pub fn advance(&mut self, round: &Round<'_>) {
        if self.replica.is_some() {
            return self.advance_replica(round);
        }
        if let State::Read(opened) = &self.state
            && let known = opened.0.ledger().catalog
            && known > round.index
        {
            return self.stop(&format_args!(
                "its messages were stored when the catalog had come to change {known}, and this catalog ends at {}, as \
                 after a restore; restore a newer one, or start with an empty data folder",
                round.index
            ));
        }
        self.state = match (std::mem::replace(&mut self.state, State::Stopped), round.data) {
            (State::Announced, None) => {
                self.start(Backing::Memory(MemoryStore::new(round.shard.budget().clone())), Contents::default(), round)
            }
            (State::Announced, Some(data)) => {
                let (id, cluster, data) = (self.id, round.cluster, data.clone());
                let budget = round.shard.budget().clone();
                let weighed: HashSet<_> =
                    self.queues.keys().copied().filter(|id| is_weighed(&self.queues, *id)).collect();
                State::Reading(unblock(move || data.open(cluster, id, budget, &|queue| weighed.contains(&queue))))
            }
            (State::Read(opened), _) => self.start(Backing::Local(opened.0), opened.1, round),
            (state, _) => state,
        };
        if let Some(Backing::Local(store)) = self.running().map(Partition::store) {
            store.set_catalog(round.index);
        }
    }

    fn advance_replica(&mut self, round: &Round<'_>) {
        if let (State::Running(partition), Some(office)) = (&mut self.state, &self.office)
            && let Backing::Replicated(store) = partition.store()
        {
            store.set_catalog(round.index);
            if office.is_over(store) {
                self.end(State::Following);
            }
        }
        let Some(replica) = &mut self.replica else { return };
        replica.set_index(round.index);
        if self.office.is_none()
            && let Some((office, store, contents)) = replica.take_office(&|id| is_weighed(&self.queues, id))
        {
            tracing::info!("this node leads partition {} in term {}", self.id, office.term());
            // An earlier leader delivered only what was committed, so no resent batch has been delivered and lost.
            self.identity = Identity { flow: round.shard.next_flow(), since: CatalogIndex(0), ..self.identity };
            self.news.push(Parcel::Leading { term: office.term(), serving: true });
            self.state = self.start(Backing::Replicated(store), contents, round);
            self.office = Some(office);
            let askers = round.askers.get(&self.id).into_iter().flatten().copied();
            let fronts = askers.filter(|asker| matches!(asker.port, Port::Front(_)));
            if let Some(partition) = self.running() {
                partition.await_fronts(fronts.collect());
            }
        }
    }

    fn start(&self, store: Backing, contents: Contents, round: &Round<'_>) -> State {
        let mut partition = Partition::new(self.identity, store, contents, self.queues.clone(), round.now);
        partition.begin_at(round.index);
        partition.limit_overdrafts(round.overdrafts.clone());
        State::Running(Box::new(partition))
    }

    /// Ends its partition, if one runs.
    fn end(&mut self, next: State) {
        let State::Running(partition) = std::mem::replace(&mut self.state, next) else { return };
        self.earlier += partition.tally();
        let mut last = partition.abort().1;
        if let Some(office) = self.office.take() {
            self.news.push(Parcel::Leading { term: office.term(), serving: false });
            last = office.end(last);
        }
        self.last_words.append(&mut last);
    }

    /// Stops it until the node restarts.
    pub fn stop(&mut self, cause: &dyn Display) {
        if !matches!(self.state, State::Stopped) {
            self.end(State::Stopped);
            self.replica = None;
            let id = self.id;
            tracing::error!(
                "partition {id} has stopped, and its queues are unavailable until the node restarts: {cause}"
            );
        }
    }

    /// Ends a round, and fills `parcels`, which is empty, with what is to be sent in that order.
    ///
    /// `askers` are those who want to know who leads.
    pub fn flush<'a>(
        &mut self,
        (index, now): (CatalogIndex, Timestamp),
        askers: impl Iterator<Item = &'a Address> + Clone,
        parcels: &mut Vec<(Address, Parcel)>,
    ) {
        if let Some(Backing::Local(store)) = self.running().map(Partition::store)
            && let Some(cause) = store.failure().map(ToString::to_string)
        {
            self.stop(&cause);
        }
        if let State::Running(partition) = &mut self.state {
            parcels.extend(partition.flush(index, now));
            if let (Some(office), Backing::Replicated(store)) = (&mut self.office, partition.store()) {
                office.release(store, parcels);
            }
        }
        if !(self.last_words.is_empty() && self.news.is_empty()) {
            let news = self.news.drain(..).flat_map(|news| askers.clone().map(move |to| (*to, news.clone())));
            parcels.splice(..0, self.last_words.drain(..).chain(news));
        }
    }

    /// Syncs and closes its store.
    pub async fn close(self) -> Result<(), StoreError> {
        if let State::Running(partition) = self.state
            && let (Backing::Local(store), undelivered) = partition.close()
        {
            return store.close(undelivered).await;
        }
        drop(self.office);
        if let Some(replica) = self.replica { replica.close().await } else { Ok(()) }
    }
}

fn is_weighed(queues: &BTreeMap<QueueId, Rules>, id: QueueId) -> bool {
    queues.get(&id).is_some_and(|rules| rules.max_bytes.is_some())
}

/// The answer of a replica that does not serve, and where it goes, if `parcel` needs one.
fn redirect(from: Address, parcel: &Parcel) -> Option<(Address, Parcel)> {
    match parcel {
        Parcel::Routed(Routed { stamp, .. }) => Some((stamp.source, Parcel::EpochFailed(stamp.flow, stamp.epoch))),
        Parcel::Command(Command::Request { id, .. }) => Some((from, Parcel::Reply(*id, Err(Refusal::NotLeader)))),
        _ => None,
    }
}
