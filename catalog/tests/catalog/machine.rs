//! The state machine, driven by hand.

use warren_catalog::*;
use warren_proto::{CatalogIndex, SessionId};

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
