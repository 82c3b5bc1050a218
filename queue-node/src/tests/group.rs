//! Queue services that replicate one partition on a paused clock, with the test as their catalog, front and router.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use warren_catalog::{Change, Client, ClusterId, Feed, Lease, Partition, Queue, Request, Snapshot, Update};
use warren_proto::parcel::*;
use warren_proto::*;
use warren_runtime::{Phase, Settings, Shard, simulate_this_thread};
use warren_transport::{Event, Inbox, Line, Outbox, Service, Switchboard};

use super::rig::*;
use super::volume::TestVolume;
use crate::CloseError;

pub const A: NodeId = NodeId(11);
pub const B: NodeId = NodeId(12);
pub const C: NodeId = NodeId(13);
pub const D: NodeId = NodeId(14);
const PORT: Port = Port::Partition(PartitionId(1));

/// How often the test looks at the world, or sends a batch again.
const GLANCE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Catalog {
    plan: Partition,
    feeds: BTreeMap<NodeId, Feed>,
}

impl Catalog {
    fn change(&mut self, change: impl FnOnce(&mut Partition)) {
        change(&mut self.plan);
        self.plan.version += 1;
        let index = CatalogIndex(INDEX.0 + u64::from(self.plan.version));
        let update = Arc::new(Update::new(index, vec![Change::PartitionSet(self.plan.clone().into())]));
        self.feeds.values_mut().for_each(|feed| feed.publish(update.clone()));
    }

    fn snapshot(&self) -> Update {
        let queue = Queue { id: QUEUE, durable: true, partition: self.plan.id, ..Queue::default() };
        Update {
            index: CatalogIndex(INDEX.0 + u64::from(self.plan.version)),
            changes: vec![Change::PartitionSet(self.plan.clone().into()), Change::QueueAdded(queue.into())],
            snapshot: Some(Snapshot { cluster: ClusterId(1), ..Snapshot::default() }),
        }
    }
}

struct Node {
    shard: Shard,
    service: JoinHandle<Result<(), CloseError>>,
}

pub struct Group {
    catalog: Rc<RefCell<Catalog>>,
    volumes: BTreeMap<NodeId, TestVolume>,
    nodes: BTreeMap<NodeId, Node>,
    switchboards: BTreeMap<NodeId, Switchboard>,
    links: BTreeMap<(NodeId, NodeId), JoinHandle<()>>,
    /// What goes from the first to the second is lost, and neither is told.
    muted: Rc<RefCell<BTreeSet<(NodeId, NodeId)>>>,
    serial: u64,
    inbox: Inbox,
    outbox: Outbox,
    /// The highest term that has been announced, and who serves in it.
    pub term: u64,
    pub leader: Option<NodeId>,
    pub heard: Sent,
}

/// Runs a test on a group that `A`, `B` and `C` have founded, and that `A` leads.
pub async fn with_group(test: impl AsyncFnOnce(&mut Group)) {
    simulate_this_thread(Timestamp(1));
    let run = async {
        let mut group = Group::new();
        [A, B, C].into_iter().for_each(|node| group.start(node));
        group.until(|group| group.leader == Some(A)).await;
        test(&mut group).await;
    };
    timeout(Duration::from_secs(120), LocalSet::new().run_until(run)).await.expect("the test gets nowhere");
}

impl Group {
    fn new() -> Self {
        let (id, replicas) = (PartitionId(1), vec![A, B, C]);
        let plan =
            Partition { id, node: A, joining: replicas.clone(), replicas, founder: Some(A), ..Default::default() };
        let switchboard = Switchboard::new(FRONT.node, 1, &[Service::Front]);
        let (inbox, outbox) = switchboard.open(Service::Front, 0);
        Self {
            catalog: Rc::new(Catalog { plan, ..Catalog::default() }.into()),
            volumes: BTreeMap::new(),
            nodes: BTreeMap::new(),
            switchboards: [(FRONT.node, switchboard)].into(),
            links: BTreeMap::new(),
            muted: Rc::default(),
            serial: 0,
            inbox,
            outbox,
            term: 0,
            leader: None,
            heard: Sent(Vec::new()),
        }
    }

    pub fn volume(&mut self, node: NodeId) -> TestVolume {
        self.volumes.entry(node).or_default().clone()
    }

    pub fn plan(&self) -> Partition {
        self.catalog.borrow().plan.clone()
    }

    pub fn change_plan(&self, change: impl FnOnce(&mut Partition)) {
        self.catalog.borrow_mut().change(change);
    }

    pub fn start(&mut self, node: NodeId) {
        let (shard, switchboard) =
            (Shard::on_this_thread(Settings::new(node)), Switchboard::new(node, 1, &[Service::Queue]));
        let (mut feed, (client, mut requests)) = (Feed::default(), Client::new(Lease::permanent()));
        let (inbox, outbox) = switchboard.open(Service::Queue, 0);
        let volume = Arc::new(self.volume(node));
        let service = spawn_local(crate::run(shard.clone(), inbox, outbox, client, feed.cursor(), Some(volume)));
        feed.publish(self.catalog.borrow().snapshot().into());
        self.catalog.borrow_mut().feeds.insert(node, feed);
        let catalog = self.catalog.clone();
        spawn_local(async move {
            while let Some((Request::Reconfigured { version, .. }, verdict)) = requests.recv().await {
                if version == catalog.borrow().plan.version {
                    catalog.borrow_mut().change(|plan| (plan.joining, plan.leaving, plan.founder) = Default::default());
                }
                let _ = verdict.send(Ok(warren_catalog::Outcome::Done));
            }
        });
        let peers: Vec<_> = self.switchboards.keys().copied().collect();
        self.switchboards.insert(node, switchboard);
        self.nodes.insert(node, Node { shard, service });
        peers.into_iter().for_each(|peer| self.link(node, peer));
    }

    pub fn link(&mut self, one: NodeId, other: NodeId) {
        self.serial += 1;
        let line = |node, peer| Line::new(self.switchboards[&node].clone(), peer, self.serial);
        let (mut lines, muted) = ([line(one, other), line(other, one)], self.muted.clone());
        let carry = poll_fn(move |context| {
            for (end, way) in [(one, other), (other, one)].into_iter().enumerate() {
                while let Poll::Ready((from, to, parcel)) = lines[end].poll_outgoing(context) {
                    if !muted.borrow().contains(&way) {
                        lines[1 - end].deliver(from, to, parcel);
                    }
                }
            }
            Poll::Pending
        });
        self.links.insert((one.min(other), one.max(other)), spawn_local(carry));
    }

    pub fn mute(&self, from: NodeId, to: NodeId) {
        self.muted.borrow_mut().insert((from, to));
    }

    /// Breaks the links that have lost parcels, and makes them again.
    pub async fn heal(&mut self) {
        for (from, to) in self.muted.take() {
            self.cut(|pair| pair == (from.min(to), from.max(to))).await;
            self.link(from, to);
        }
    }

    async fn cut(&mut self, chosen: impl Fn((NodeId, NodeId)) -> bool) {
        let links: Vec<_> = self.links.extract_if(.., |pair, _| chosen(*pair)).collect();
        links.iter().for_each(|(_, link)| link.abort());
        for (_, link) in links {
            assert!(link.await.is_err());
        }
    }

    /// Cuts its power.
    pub async fn kill(&mut self, node: NodeId) {
        self.nodes.remove(&node).unwrap().service.abort();
        self.volume(node).lose_power();
        self.switchboards.remove(&node);
        self.cut(|(one, other)| node == one || node == other).await;
    }

    pub async fn stop(&mut self, node: NodeId) {
        let Node { shard, service } = self.nodes.get_mut(&node).unwrap();
        shard.shutdown().advance(Phase::Stopping);
        service.await.unwrap().unwrap();
        self.kill(node).await;
    }

    /// Lets time pass until something is so.
    pub async fn until(&mut self, is_so: impl Fn(&mut Self) -> bool) {
        loop {
            while let Some(event) = self.inbox.try_recv() {
                self.hear(event);
            }
            if is_so(self) {
                return;
            }
            if let Ok(event) = timeout(GLANCE, self.inbox.recv()).await {
                self.hear(event);
            }
        }
    }

    pub async fn pass(&mut self, duration: Duration) {
        sleep(duration).await;
        self.until(|_| true).await;
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Up(node) => self.send(node, Parcel::WhoLeads),
            Event::Down(node) => self.leader = self.leader.filter(|leader| *leader != node),
            Event::Parcel { from, parcel: Parcel::Leading { term, serving }, .. } if term >= self.term => {
                (self.term, self.leader) = (term, serving.then_some(from.node));
                self.send(from.node, Parcel::Command(Command::Reattached(INDEX)));
            }
            Event::Parcel { parcel, .. } => self.heard.0.push(parcel),
        }
    }

    pub fn send(&self, node: NodeId, parcel: Parcel) {
        let _ = self.outbox.send(FRONT.port, Address { node, port: PORT }, parcel);
    }

    /// The only batch of a new flow.
    pub fn batch(&mut self, numbers: Range<u32>) -> Routed {
        let messages: Vec<_> = numbers.map(|number| Message { number, size: 255, ..Message::default() }).collect();
        let mut routed = Rig::new(durable()).batch(&messages, &[QUEUE]);
        self.serial += 1;
        routed.stamp.flow.serial = self.serial;
        routed
    }

    pub fn is_confirmed(&self, batch: &Routed) -> bool {
        self.heard
            .0
            .iter()
            .any(|it| matches!(it, Parcel::Settled(it) if it.flow == batch.stamp.flow && it.refused.is_empty()))
    }

    /// Sends a batch to whoever leads, again and again until it is confirmed.
    pub async fn confirm(&mut self, mut batch: Routed) {
        while !self.is_confirmed(&batch) {
            (batch.stamp.epoch.0, batch.stamp.resent) = (batch.stamp.epoch.0 + 1, true);
            self.leader.into_iter().for_each(|leader| self.send(leader, Parcel::Routed(batch.clone())));
            self.pass(GLANCE).await;
        }
    }

    pub async fn publish(&mut self, numbers: Range<u32>) {
        for first in numbers.clone().step_by(100) {
            let batch = self.batch(first..numbers.end.min(first + 100));
            self.confirm(batch).await;
        }
    }

    pub async fn request(&mut self, operation: Operation) -> Reply {
        loop {
            self.until(|group| group.leader.is_some()).await;
            self.heard.0.clear();
            let request =
                Command::Request { id: RequestId(0), catalog: INDEX, queue: QUEUE, operation: operation.clone() };
            self.send(self.leader.unwrap(), Parcel::Command(request));
            self.until(|group| !group.heard.replies().is_empty()).await;
            match self.heard.replies().remove(0) {
                Err(Refusal::NotLeader) => self.pass(GLANCE).await,
                reply => return reply.unwrap(),
            }
        }
    }

    /// Checks that the queue holds these messages, in order, and no others.
    pub async fn assert_holds(&mut self, numbers: Range<u32>) {
        let counts = Reply::Counts { messages: numbers.len() as _, consumers: 0 };
        assert_eq!(self.request(Operation::Inspect).await, counts);
        self.request(Operation::Subscribe(terms(1))).await;
        self.until(|group| group.heard.seen().len() >= numbers.len()).await;
        assert_eq!(self.heard.numbers_for(1), Vec::from_iter(numbers));
    }
}
