//! Asks other observers, and answers them by asking this node's roles.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::future::{join_all, try_join_all};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};
use warren_proto::parcel::Parcel;
use warren_proto::{Address, NodeId, PartitionId, Port};
use warren_transport::{Event, Service};

use crate::inquiry::{Bookmark, Finding, Inquiry, Note, Question, SLICE_ITEMS, Slice, encode};
use crate::process::Local;

/// A node that sends no part of its answer for this long is taken to be silent.
const DEADLINE: Duration = Duration::from_secs(2);

/// The same for a node that has missed a deadline and said nothing since, so that it does not slow every question.
const SHORT_DEADLINE: Duration = Duration::from_millis(200);

/// How long a node works on one answer at most.
const LONGEST_ANSWER: Duration = Duration::from_secs(30);

/// The pause before a role that has got no further is asked again. It waits for the disk.
const LOAD_PAUSE: Duration = Duration::from_millis(2);

/// The questions that a node may have out at once. Further ones wait, which also bounds what its peers are asked.
pub(crate) const MAX_QUESTIONS: usize = 32;

/// Each node's findings, or `None` if it did not finish its answer.
pub(crate) type Answers = Vec<(NodeId, Option<Vec<Finding>>)>;

pub(crate) struct Call {
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) question: Question,
    pub(crate) reply: oneshot::Sender<Answers>,
}

struct Desk {
    local: Local,
    outbox: warren_transport::Outbox,
    last_id: Cell<u64>,
    /// Who is expected to send slices, and where they go. An answer is as long as what it is about.
    awaited: RefCell<HashMap<u64, (NodeId, mpsc::UnboundedSender<Slice>)>>,
    overdue: RefCell<HashSet<NodeId>>,
}

/// The slices that answer one note.
struct Replies<'a> {
    desk: &'a Desk,
    id: u64,
    slices: mpsc::UnboundedReceiver<Slice>,
}

impl Drop for Replies<'_> {
    fn drop(&mut self) {
        self.desk.awaited.borrow_mut().remove(&self.id);
    }
}

/// Serves for as long as it is polled.
pub(crate) async fn run(local: Local, mut calls: mpsc::Receiver<Call>) {
    let (mut inbox, outbox) = local.switchboard.open(Service::Observer, 0);
    let (last_id, awaited, overdue) = Default::default();
    let (desk, mut asking) = (Rc::new(Desk { local, outbox, last_id, awaited, overdue }), JoinSet::new());
    loop {
        tokio::select! {
            // A link that has come up is known of before a question is sent.
            biased;
            event = inbox.recv() => desk.handle(event),
            Some(_) = asking.join_next() => {}
            Some(Call { nodes, question, reply }) = calls.recv(), if asking.len() < MAX_QUESTIONS => {
                let desk = desk.clone();
                asking.spawn_local(async move {
                    let answers = join_all(nodes.iter().map(|&node| desk.ask(node, question.clone()))).await;
                    _ = reply.send(nodes.into_iter().zip(answers).collect());
                });
            }
        }
    }
}

impl Desk {
    fn handle(self: &Rc<Self>, event: Event) {
        match event {
            Event::Parcel { from, parcel: Parcel::Inquiry(bytes), .. } => match Note::open(&bytes) {
                Some(Note::Ask { id, question }) => {
                    let desk = self.clone();
                    spawn_local(timeout(LONGEST_ANSWER, async move { desk.answer(from, id, question).await }));
                }
                Some(Note::Slice { id, slice }) => {
                    if from.port == Port::Observer {
                        self.overdue.borrow_mut().remove(&from.node);
                    }
                    if let Some((_, slices)) = self.awaited.borrow().get(&id) {
                        _ = slices.send(slice);
                    }
                }
                Some(Note::Inquiry(_)) | None => tracing::warn!(?from, "the observer got a note that it cannot use"),
            },
            Event::Parcel { .. } => {}
            Event::Up(node) => _ = self.overdue.borrow_mut().remove(&node),
            Event::Down(node) => {
                self.overdue.borrow_mut().remove(&node);
                self.awaited.borrow_mut().retain(|_, (awaited, _)| *awaited != node);
            }
        }
    }

    fn send(&self, to: Address, note: impl FnOnce(u64) -> Note) -> Option<Replies<'_>> {
        // An insight lane: it holds at most the one answer to this question, and goes when the asker stops waiting.
        let (id, (sender, slices)) = (self.last_id.get() + 1, mpsc::unbounded_channel());
        self.last_id.set(id);
        self.outbox.send(Port::Observer, to, note(id).seal()).ok()?;
        self.awaited.borrow_mut().insert(id, (to.node, sender));
        Some(Replies { desk: self, id, slices })
    }

    async fn ask(&self, node: NodeId, question: Question) -> Option<Vec<Finding>> {
        let mut replies = self.send(Address { node, port: Port::Observer }, |id| Note::Ask { id, question })?;
        let mut findings = Vec::new();
        loop {
            let deadline = if self.overdue.borrow().contains(&node) { SHORT_DEADLINE } else { DEADLINE };
            let slice = timeout(deadline, replies.slices.recv()).await;
            let slice = slice.inspect_err(|_| _ = self.overdue.borrow_mut().insert(node)).ok()??;
            if slice.next.is_none() {
                return Some(findings);
            }
            findings.push(slice.open()?);
        }
    }

    async fn answer(&self, asker: Address, id: u64, question: Question) -> Option<()> {
        let tell = |slice| _ = self.outbox.send(Port::Observer, asker, Note::Slice { id, slice }.seal());
        let tell_part = |finding| tell(Slice { finding, next: Some(Bookmark::default()) });
        let shovels = self.local.shovels.get();
        match &question {
            Question::Node => {
                let roles = RefCell::new(Vec::new());
                self.consult_all(&question, |slice| roles.borrow_mut().extend(slice.open())).await?;
                let roles =
                    roles.take().into_iter().filter_map(|it| if let Finding::Role(it) = it { Some(*it) } else { None });
                tell_part(encode(&Finding::Node(Box::new(self.local.report(roles)))));
            }
            Question::Shovels => {
                let reports = shovels.map(|host| host.reports()).unwrap_or_default();
                reports.chunks(SLICE_ITEMS).for_each(|some| tell_part(encode(&Finding::Shovels(some.to_vec()))));
            }
            Question::RestartShovel { vhost, name } => shovels.iter().for_each(|host| host.restart(vhost, name)),
            _ => self.consult_all(&question, |slice| tell_part(slice.finding)).await?,
        }
        tell(Slice::default());
        Some(())
    }

    /// Asks every role that has something to say, on every shard.
    async fn consult_all(&self, question: &Question, take: impl Fn(Slice)) -> Option<()> {
        let on_each_shard =
            |is_here: bool, port: fn(u16) -> Port| (0..self.local.shard.count()).filter(move |_| is_here).map(port);
        let roles = self.local.roles;
        let (fronts, routers) = (on_each_shard(roles.front, Port::Front), on_each_shard(roles.router, Port::Router));
        // A partition's slot picks its shard, and the queue service there answers for all that it runs.
        let queues = on_each_shard(roles.queue, |shard| Port::Partition(PartitionId(shard.into())));
        let ports: Vec<_> = match question {
            Question::Node => fronts.chain(routers).chain(queues.take(256)).collect(),
            Question::Clients(..) | Question::Close(..) => fronts.collect(),
            Question::Counts(_) => fronts.take(1).collect(),
            Question::Exchanges => routers.collect(),
            Question::Queues(_) => queues.take(256).collect(),
            Question::Peek(peek) => roles.queue.then_some(Port::Partition(peek.partition)).into_iter().collect(),
            Question::Shovels | Question::RestartShovel { .. } => Vec::new(),
        };
        let take = &take;
        let consult = |port| async move { self.consult(port, question, take).await.ok_or(()) };
        try_join_all(ports.into_iter().map(consult)).await.ok().map(drop)
    }

    async fn consult(&self, port: Port, question: &Question, take: &impl Fn(Slice)) -> Option<()> {
        let (to, mut from) = (Address { node: self.local.shard.node(), port }, None);
        loop {
            let mut replies = self.send(to, |id| Note::Inquiry(Inquiry { id, question: question.clone(), from }))?;
            let slice = replies.slices.recv().await?;
            let next = slice.next;
            if next.is_some() && next == from {
                sleep(LOAD_PAUSE).await;
                continue;
            }
            take(slice);
            from = next;
            if from.is_none() {
                return Some(());
            }
        }
    }
}
