//! The state machine, driven by hand.

use std::sync::Arc;

use warren_catalog::*;
use warren_proto::{CatalogIndex, NodeId, SessionId};

use crate::support::*;

#[derive(Default)]
pub struct Machine {
    pub state: State,
    /// Built from the updates alone, as a follower's is.
    pub view: Definitions,
    serial: u64,
}

impl Machine {
    /// A whole broker in session 1.
    pub fn whole() -> Self {
        let mut machine = Self::default();
        machine.lead("warren", ALL_ROLES, 1);
        machine
    }

    /// A catalog on a queue node in session 1, and a front in session 2.
    pub fn split() -> Self {
        let mut machine = Self::default();
        machine.lead("queue", QUEUE, 1);
        machine.register("front", FRONT, 2);
        machine
    }

    /// A front, and queue nodes as [`Self::join`] takes them.
    pub fn with_nodes(nodes: &[&str]) -> Self {
        let mut machine = Self::default();
        machine.lead("front", FRONT, 1);
        nodes.iter().for_each(|node| machine.join(node));
        machine
    }

    /// Starts a queue node, given as its name and then any `@site` and labels.
    pub fn join(&mut self, node: &str) {
        let mut words = node.split(' ');
        let name = words.next().expect("a name");
        let (site, labels): (Vec<_>, Vec<_>) = words.map(String::from).partition(|word| word.starts_with('@'));
        let profile =
            Profile { site: site.first().cloned(), labels: labels.into_iter().collect(), ..Profile::default() };
        self.apply(&Command::Register(Registration { profile, ..registration(name, QUEUE, 100 + self.index().0) }));
    }

    pub fn expire(&mut self, name: &str) {
        self.apply(&Command::Expire(self.view.node(NodeId::of(name)).expect("a known node").session));
    }

    pub fn order(&mut self, order: Order) {
        assert_eq!(self.state.check(&order), Ok(()));
        self.apply(&Command::Order(order));
    }

    pub fn declare(&mut self, name: &str, candidates: &Candidates) -> Verdict {
        self.ask(Request::DeclareQueue(DeclareQueue { candidates: candidates.clone(), ..durable_queue(name) }))
    }

    pub fn declare_many(&mut self, count: usize, candidates: &Candidates) {
        let first = self.index().0;
        (0..count).for_each(|number| drop(created(self.declare(&format!("q{first}-{number}"), candidates))));
    }

    pub fn queue(&self, name: &str) -> Arc<Queue> {
        self.view.queue(VHOST, name.as_bytes()).expect("the queue").clone()
    }

    pub fn partition_of(&self, name: &str) -> Arc<Partition> {
        self.view.partition(self.queue(name).partition).expect("its partition").clone()
    }

    /// In order, run together.
    pub fn names(&self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        let mut names: Vec<_> = nodes.into_iter().map(|id| self.view.node(id).map_or("?", |node| &node.name)).collect();
        names.sort_unstable();
        names.concat()
    }

    /// How many queues each of these nodes serves.
    pub fn loads<const COUNT: usize>(&self, nodes: [&str; COUNT]) -> [usize; COUNT] {
        nodes.map(|name| {
            self.view.queues().filter(|it| self.view.node_of(it.partition) == Some(NodeId::of(name))).count()
        })
    }

    /// Does what queue nodes would, until nothing is left to do. Gives the number of moves.
    pub fn work(&mut self) -> usize {
        let mut moves = 0;
        loop {
            let unsettled = self.view.partitions().filter(|partition| !partition.is_settled());
            let mut requests: Vec<_> =
                unsettled.map(|it| Request::Reconfigured { partition: it.id, version: it.version }).collect();
            let moving: Vec<_> = self.view.queues().filter_map(|queue| Some((queue.id, queue.moving?.id))).collect();
            assert!(moving.len() <= MAX_MOVES);
            moves += moving.len();
            requests.extend(
                moving
                    .into_iter()
                    .flat_map(|(queue, id)| [Request::SwitchMove { queue, id }, Request::FinishMove { queue, id }]),
            );
            if requests.is_empty() {
                return moves;
            }
            self.make(requests);
        }
    }

    pub fn apply(&mut self, command: &Command) -> Vec<Change> {
        let updates = self.state.apply(command);
        updates.iter().for_each(|update| self.view.apply(update));
        updates.iter().flat_map(|update| update.changes.clone()).collect()
    }

    pub fn register(&mut self, name: &str, roles: Roles, session: u64) {
        self.apply(&Command::Register(registration(name, roles, session)));
    }

    pub fn lead(&mut self, name: &str, roles: Roles, session: u64) {
        self.apply(&Command::Register(Registration { leading: true, ..registration(name, roles, session) }));
    }

    /// Asks in the name of any live session.
    pub fn ask_with(&mut self, request: Request, disk_full: bool) -> Verdict {
        self.serial += 1;
        let session = self.state.nodes().find(|node| node.live).expect("a live node").session;
        self.apply(&Command::Submit { session, serial: self.serial, requests: vec![request], disk_full });
        self.state.verdicts(session, self.serial).expect("an answer")[0].clone()
    }

    pub fn ask(&mut self, request: Request) -> Verdict {
        self.ask_with(request, false)
    }

    pub fn make(&mut self, requests: impl IntoIterator<Item = Request>) {
        for request in requests {
            self.ask(request).expect("the request should be accepted");
        }
    }

    /// Makes an edit, and sees it through.
    pub fn edit(&mut self, change: Edit) -> Result<(), Refusal> {
        self.ask(edit(change)).map(|_| _ = self.finish_chores())
    }

    pub fn edits(&mut self, edits: impl IntoIterator<Item = Edit>) {
        edits.into_iter().for_each(|edit| self.edit(edit).expect("the edit should be accepted"));
    }

    /// Does what a leader would, and gives the number of steps.
    pub fn finish_chores(&mut self) -> usize {
        std::iter::from_fn(|| self.state.has_chores().then(|| self.apply(&Command::Proceed))).count()
    }

    /// The names of the queues and of the declared exchanges, oldest first, and the number of bindings.
    pub fn contents(&self) -> String {
        let (mut names, mut bindings) = (Vec::new(), 0);
        for change in &self.state.updates_after(None)[0].changes {
            match change {
                Change::ExchangeAdded(it) if it.name.is_empty() || it.name.starts_with(b"amq.") => {}
                Change::ExchangeAdded(it) => names.push(String::from_utf8_lossy(&it.name).into_owned()),
                Change::QueueAdded(it) => names.push(String::from_utf8_lossy(&it.name).into_owned()),
                Change::BindingAdded(_) => bindings += 1,
                _ => {}
            }
        }
        format!("[{}] {bindings}", names.join(" "))
    }

    pub fn index(&self) -> CatalogIndex {
        self.state.index()
    }
}

pub fn registration(name: &str, roles: Roles, session: u64) -> Registration {
    Registration { name: name.into(), roles, session: SessionId(session), ..Default::default() }
}

pub fn connection(session: u64, connection: u64) -> Owner {
    Owner { session: SessionId(session), connection }
}
