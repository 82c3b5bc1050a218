//! The handle by which the rest of a node asks.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior};
use warren_catalog::{Cursor, Definitions, ExchangeId, Node, Roles};
use warren_proto::{NodeId, QueueId};
use warren_runtime::now;

use crate::inquiry::{Finding, Peek, Question, SLICE_ITEMS};
use crate::known::{Known, SAMPLE_INTERVAL, Survey};
use crate::process::Shovels;
use crate::service::{Answers, Call};
use crate::*;

/// How long the catalog's changes gather while nobody asks, so that a storm of them does not wake this thread for each.
const IDLE_LAG: std::time::Duration = std::time::Duration::from_millis(20);

/// The most messages that one look at a queue gives.
pub const MAX_PEEKED_MESSAGES: u32 = 100;

/// The most of each body that it gives.
pub const MAX_PEEKED_BODY_BYTES: u32 = 64 * 1024;

/// Asks any or all nodes of the cluster about their state. It is cheap to clone, and works on any thread.
///
/// No question fails. A node that cannot be reached, or says nothing for two seconds, is named as silent.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    own: NodeId,
    calls: mpsc::Sender<Call>,
    known: Mutex<Known>,
    listeners: watch::Sender<Vec<Listener>>,
    shovels: Shovels,
    /// When the last question about all queues was sent. They are asked one at a time, and whoever has waited for one
    /// that was sent after it came shares the answer.
    surveyed_at: tokio::sync::Mutex<Option<Instant>>,
}

/// What some nodes have answered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gathered<T> {
    /// The sum of their answers.
    pub found: T,
    /// The names of those that were asked and did not answer.
    pub silent: Vec<String>,
}

/// Why a queue could not be looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeekError {
    /// The catalog does not have it.
    #[error("there is no such queue")]
    NoQueue,
    /// Its node is silent, or it is between two servers.
    #[error("no node that serves the queue has answered")]
    Unavailable,
}

/// The last known counts of all queues. It locks the table, so do not hold it across an await, or take two.
pub struct Queues<'a>(MutexGuard<'a, Known>);

impl Deref for Queues<'_> {
    type Target = QueueTable;

    fn deref(&self) -> &QueueTable {
        &self.0.queues
    }
}

impl std::fmt::Debug for Observer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}

impl Observer {
    pub(crate) fn new(
        own: NodeId,
        known: Known,
        calls: mpsc::Sender<Call>,
        listeners: watch::Sender<Vec<Listener>>,
        shovels: Shovels,
    ) -> Self {
        let (known, surveyed_at) = (Mutex::new(known), Default::default());
        Self(Arc::new(Shared { own, calls, known, listeners, shovels, surveyed_at }))
    }

    /// Has `host` answer for this node's shovels. Only the first call counts.
    pub fn add_shovels(&self, host: Arc<dyn ShovelHost>) {
        _ = self.0.shovels.set(host);
    }

    /// Adds a port to this node's report. `protocol` is RabbitMQ's name for it, such as `amqp/ssl`.
    pub fn add_listener(&self, protocol: &str, address: SocketAddr) {
        self.0.listeners.send_modify(|listeners| listeners.push(Listener { protocol: protocol.into(), address }));
    }

    /// This node's id.
    pub fn id(&self) -> NodeId {
        self.0.own
    }

    /// Every node as the catalog has it, without asking any.
    pub fn members(&self) -> Vec<Arc<Node>> {
        let known = self.known();
        known.nodes.with(|_| true).into_iter().filter_map(|id| known.nodes.get(id).cloned()).collect()
    }

    /// Reads this node's copy of the definitions, which has no queues or bindings, and of the table of queues.
    pub fn look_up<T>(&self, read: impl FnOnce(&Definitions, &QueueTable) -> T) -> T {
        let known = self.known();
        read(&known.directory, &known.queues)
    }

    /// Every node.
    pub async fn nodes(&self) -> Nodes {
        let mut nodes = self.read_nodes(self.nodes_with(|_| true)).await;
        nodes.sort_unstable_by(|a, b| a.node.name.cmp(&b.node.name));
        Nodes { nodes }
    }

    /// One node, if the catalog has it or it is this one.
    pub async fn node(&self, id: NodeId) -> Option<NodeReading> {
        self.read_nodes(vec![id]).await.pop()
    }

    async fn read_nodes(&self, nodes: Vec<NodeId>) -> Vec<NodeReading> {
        let (answers, mut known) = (self.ask(nodes, Question::Node).await, self.known());
        let report =
            |mut found: Vec<_>| if let Some(Finding::Node(report)) = found.pop() { Some(*report) } else { None };
        answers.into_iter().filter_map(|(id, found)| known.nodes.note(id, found.and_then(report), now())).collect()
    }

    /// Asks about these queues, and gives a reading for each that the catalog has, in the same order.
    pub async fn queues(&self, ids: &[QueueId]) -> Vec<Option<QueueReading>> {
        if ids.len() > SLICE_ITEMS {
            self.refresh_queues().await;
        } else {
            self.survey(|table| table.survey_of(ids)).await;
        }
        let table = self.known_queues();
        ids.iter().map(|&id| table.get(id)).collect()
    }

    /// Brings [`Self::known_queues`] up to date, in time that depends only on how many queues have changed.
    pub async fn refresh_queues(&self) {
        let (came, mut surveyed_at) = (Instant::now(), self.0.surveyed_at.lock().await);
        if surveyed_at.is_none_or(|at| at <= came) {
            let began = Instant::now();
            self.survey(|table| table.survey_of_all(None)).await;
            *surveyed_at = Some(began);
        }
    }

    /// The same for the partitions that this node has a copy of.
    pub async fn refresh_own_queues(&self) {
        let _alone = self.0.surveyed_at.lock().await;
        self.survey(|table| table.survey_of_all(Some(self.0.own))).await;
    }

    /// Every queue as last heard of, without asking.
    pub fn known_queues(&self) -> Queues<'_> {
        Queues(self.known())
    }

    async fn survey(&self, plan: impl FnOnce(&mut QueueTable) -> Survey) {
        let survey = plan(&mut self.known().queues);
        let mut censuses = Vec::new();
        for (node, findings) in self.ask(survey.nodes.clone(), Question::Queues(survey.wanted.clone())).await {
            for finding in findings.into_iter().flatten() {
                let Finding::Queues(found) = finding else { continue };
                censuses.extend(found.into_iter().map(|census| (node, census)));
            }
        }
        self.known().queues.note(&survey, censuses, now());
    }

    /// Copies the first ready messages of a queue, in the order of their delivery. It changes nothing about them.
    pub async fn peek(&self, queue: QueueId, count: u32, body_bytes: u32) -> Result<Vec<PeekedMessage>, PeekError> {
        let partition = self.known_queues().queue(queue).ok_or(PeekError::NoQueue)?.partition;
        let (count, body_bytes) = (count.min(MAX_PEEKED_MESSAGES), body_bytes.min(MAX_PEEKED_BODY_BYTES));
        let hosts = self.known_queues().hosts(partition);
        let answers = self.ask(hosts, Question::Peek(Peek { partition, queue, count, body_bytes })).await;
        let slice = |finding| if let Finding::Messages(messages) = finding { messages } else { None };
        let slices = answers.into_iter().find_map(|(_, findings)| findings?.into_iter().map(slice).collect());
        slices.map(|slices: Vec<_>| slices.concat()).ok_or(PeekError::Unavailable)
    }

    /// Connections on every front, in the order in which they were made.
    pub async fn clients(&self, which: Clients, detail: Detail) -> Gathered<Vec<ConnectionReport>> {
        self.clients_of(self.nodes_with(|roles| roles.front), which, detail).await
    }

    /// The same on these fronts alone.
    pub async fn clients_of(
        &self,
        fronts: Vec<NodeId>,
        which: Clients,
        detail: Detail,
    ) -> Gathered<Vec<ConnectionReport>> {
        let answers = self.ask(fronts, Question::Clients(which, detail)).await;
        let Gathered { found, silent } = self.gather(answers);
        let slices =
            found.into_iter().filter_map(|(_, it)| if let Finding::Connections(it) = it { Some(it) } else { None });
        let mut found: Vec<_> = slices.flatten().collect();
        found.sort_unstable_by_key(|connection| (connection.connected_at, connection.id));
        // One that changed shards meanwhile may have been seen on both.
        found.dedup_by_key(|connection| connection.id);
        {
            let (mut known, now) = (self.known(), now());
            found.iter_mut().for_each(|connection| known.pace(connection, now));
        }
        self.find_active_consumers(&mut found).await;
        Gathered { found, silent }
    }

    async fn find_active_consumers(&self, connections: &mut [ConnectionReport]) {
        let is_single = |table: &QueueTable, id| table.queue(id).is_some_and(|it| it.settings.single_active_consumer);
        let mut queues: Vec<_> = {
            let (table, channels) = (self.known_queues(), connections.iter().flat_map(|it| &it.channels));
            channels.flat_map(|it| &it.consumers).map(|it| it.queue).filter(|&id| is_single(&table, id)).collect()
        };
        if queues.is_empty() {
            return;
        }
        queues.sort_unstable();
        queues.dedup();
        self.queues(&queues).await;
        let table = self.known_queues();
        for ConnectionReport { node, shard, channels, .. } in connections {
            for consumer in
                channels.iter_mut().flat_map(|it| &mut it.consumers).filter(|it| is_single(&table, it.queue))
            {
                let active = table.report(consumer.queue).and_then(|queue| queue.single_active);
                let is_active = active == Some((*node, *shard, consumer.id));
                consumer.activity = if is_active { Activity::SingleActive } else { Activity::Waiting };
            }
        }
    }

    /// Closes connections with `CONNECTION_FORCED` and this reason, and says how many there were.
    pub async fn close(&self, which: Clients, reason: &str) -> Gathered<u64> {
        let answers = self.ask(self.nodes_with(|roles| roles.front), Question::Close(which, reason.into())).await;
        let Gathered { found, silent } = self.gather(answers);
        let counts = found.into_iter().map(|(_, it)| if let Finding::Closed(count) = it { count } else { 0 });
        Gathered { found: counts.sum(), silent }
    }

    /// How many of each of these the other fronts have together, as far as they answer.
    pub async fn count_elsewhere(&self, wanted: Vec<Counted>) -> Vec<u64> {
        let (mut sums, mut fronts) = (vec![0; wanted.len()], self.nodes_with(|roles| roles.front));
        fronts.retain(|&front| front != self.0.own);
        for (_, finding) in self.gather(self.ask(fronts, Question::Counts(wanted)).await).found {
            let Finding::Counts(counts) = finding else { continue };
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        sums
    }

    /// The counts and rates of every exchange that has been published to. A silent router counts as last heard.
    pub async fn exchanges(&self) -> Gathered<HashMap<ExchangeId, (Routings, Routings<f64>)>> {
        let Gathered { found, silent } = self.exchanges_of(self.nodes_with(|roles| roles.router)).await;
        Gathered { found: self.known().note_routings(found.into_iter(), now()), silent }
    }

    /// What each of these routers has counted, by the number of each exchange's id.
    pub async fn exchanges_of(&self, routers: Vec<NodeId>) -> Gathered<HashMap<NodeId, Vec<(u64, Routings)>>> {
        let Gathered { found, silent } = self.gather(self.ask(routers, Question::Exchanges).await);
        let mut by_router = HashMap::<_, Vec<_>>::default();
        for (node, finding) in found {
            let Finding::Exchanges(exchanges) = finding else { continue };
            by_router.entry(node).or_default().extend(exchanges);
        }
        Gathered { found: by_router, silent }
    }

    /// This node's shovels.
    pub fn own_shovels(&self) -> Vec<ShovelReport> {
        self.0.shovels.get().map(|host| host.reports()).unwrap_or_default()
    }

    /// The shovels of these nodes, each with its node.
    pub async fn shovels(&self, nodes: Vec<NodeId>) -> Gathered<Vec<(NodeId, ShovelReport)>> {
        let Gathered { found, silent } = self.gather(self.ask(nodes, Question::Shovels).await);
        let mut shovels = Vec::new();
        for (node, finding) in found {
            let Finding::Shovels(reports) = finding else { continue };
            shovels.extend(reports.into_iter().map(|report| (node, report)));
        }
        Gathered { found: shovels, silent }
    }

    /// Has a node restart a shovel, and says whether it answered. One that it has yet to start needs nothing more.
    pub async fn restart_shovel(&self, node: NodeId, vhost: &str, name: &str) -> bool {
        let question = Question::RestartShovel { vhost: vhost.into(), name: name.into() };
        self.ask(vec![node], question).await.iter().all(|(_, findings)| findings.is_some())
    }

    /// The cluster over the last hour, oldest first. It is empty on a node that does not sample.
    pub fn history(&self) -> Vec<Sample> {
        self.known().history.of_cluster()
    }

    /// The same for a queue, as far back as it has a history. If it has none, it gets one from now on.
    pub fn queue_history(&self, id: QueueId) -> Vec<QueueSample> {
        let known = &mut *self.known();
        known.queues.report(id).map_or_else(Vec::new, |queue| known.history.of_queue(queue, now()))
    }

    /// Keeps the history for as long as it is polled.
    pub(crate) async fn sample(&self) {
        self.known().queues.start_period(now());
        let mut ticks = tokio::time::interval(SAMPLE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let (nodes, ..) = tokio::join!(self.nodes(), self.refresh_queues(), self.exchanges());
            self.known().sample(&nodes, now());
        }
    }

    /// Reads the catalog's feed for as long as it is polled, so that no update is kept for this node's sake.
    pub(crate) async fn follow_catalog(&self) {
        Cursor::keep_up(IDLE_LAG, || self.known().cursor.clone()).await
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        let mut known = self.0.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.catch_up();
        known
    }

    fn nodes_with(&self, wanted: impl Fn(Roles) -> bool) -> Vec<NodeId> {
        self.known().nodes.with(wanted)
    }

    async fn ask(&self, nodes: Vec<NodeId>, question: Question) -> Answers {
        let (reply, answers) = oneshot::channel();
        // If this node has stopped, the reply is dropped with the call.
        _ = self.0.calls.send(Call { nodes: nodes.clone(), question, reply }).await;
        answers.await.unwrap_or_else(|_| nodes.into_iter().map(|node| (node, None)).collect())
    }

    fn gather(&self, answers: Answers) -> Gathered<Vec<(NodeId, Finding)>> {
        let (known, mut found, mut silent) = (self.known(), Vec::new(), Vec::new());
        for (id, findings) in answers {
            match findings {
                Some(findings) => found.extend(findings.into_iter().map(|finding| (id, finding))),
                None => silent.extend(known.nodes.get(id).map(|node| node.name.clone())),
            }
        }
        Gathered { found, silent }
    }
}
