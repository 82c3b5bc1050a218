//! Checkpoints: that they hold all of the state, and that those of format 1 still open.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use serde_json::json;
use tokio::sync::watch;
use warren_proto::{SessionId, Timestamp};

use super::storage::Storage;
use crate::codec::{Codec, pb};
use crate::raft::{Machine, RowKey};
use crate::update::Kind;
use crate::*;

/// A machine with its checkpoint.
struct Stored {
    storage: Storage,
    state: watch::Receiver<State>,
    rows: BTreeMap<RowKey, Vec<u8>>,
}

impl Stored {
    fn open(rows: BTreeMap<RowKey, Vec<u8>>) -> Self {
        let (sender, state) = watch::channel(State::default());
        let mut storage = Storage::new(sender);
        storage.restore(Box::new(rows.clone().into_iter().map(Ok))).unwrap();
        Self { storage, state, rows }
    }

    fn save(mut self) -> BTreeMap<RowKey, Vec<u8>> {
        for (key, row) in self.storage.take_changed_rows() {
            match row {
                Some(row) => self.rows.insert(key, row),
                None => self.rows.remove(&key),
            };
        }
        self.rows
    }

    fn snapshot(&self) -> Vec<Arc<Update>> {
        self.state.borrow().updates_after(None)
    }
}

fn founding() -> Command {
    let roles = Roles { front: true, router: true, queue: true };
    Command::Register(Registration { name: "warren".into(), roles, session: SessionId(1), ..Registration::default() })
}

fn every_kind_of_edit() -> Vec<Edit> {
    let hash = |algorithm| NewPassword::Set(PasswordHash { algorithm, hash: "hash".into() });
    let user = |name: &str, password| Edit::SetUser { name: name.into(), password, tags: vec!["management".into()] };
    let policy = |apply_to: &str, definition: Json| json!({"pattern": "^q", "apply-to": apply_to, "priority": -3, "definition": definition});
    let parameter = |component: &str, value| {
        Edit::Set(Parameter { owner: Some("argon2".into()), ..Parameter::new("shop", component, "p", value) }.into())
    };
    let exchange = DeclareExchange { name: "q".into(), kind: "topic".into(), durable: true, ..Default::default() };
    vec![
        user("md5", hash(HashAlgorithm::Md5)),
        user("argon2", hash(HashAlgorithm::Argon2)),
        user("argon2", NewPassword::Keep),
        user("guest", NewPassword::Clear),
        Edit::SetLimit { of: Limited::User("md5".into()), limit: Limit::Channels, value: Some(-1) },
        Edit::SetLimit { of: Limited::Vhost("shop".into()), limit: Limit::Queues, value: Some(9999) },
        Edit::Set(Permission::new("md5", "shop", ["a", "b", "c"]).unwrap().into()),
        Edit::Set(TopicPermission::new("md5", "shop", "x", ["{username}", "r"]).unwrap().into()),
        Edit::Set(GlobalParameter { name: CLUSTER_NAME.into(), value: json!("é") }.into()),
        Edit::DeclareExchange { vhost: "shop".into(), exchange },
        parameter("shovel", json!({"a": [1, -2.5, null, u64::MAX, {"b": true}]})),
        parameter("policy", policy("all", json!({"message-ttl": 5, "alternate-exchange": "x"}))),
        parameter("operator_policy", policy("quorum_queues", json!({"message-ttl": 2}))),
        Edit::Clear(SettingKey::policy("shop", "p", PolicyKind::User)),
        parameter("spent", json!(1)),
        Edit::Retire(
            Parameter { owner: Some("argon2".into()), ..Parameter::new("shop", "spent", "p", json!(1)) }.into(),
        ),
        Edit::DeleteUser("md5".into()),
        Edit::DeleteVhost("shop".into()),
    ]
}

#[test]
fn a_voter_that_restarts_after_every_entry_agrees_with_a_state_that_was_never_encoded() {
    let (mut state, mut stored, mut serial) = (State::default(), Some(Stored::open(BTreeMap::new())), 0);
    let mut apply = |command: Command| {
        let mut voter = stored.take().unwrap();
        voter.storage.apply(&command.encode()).unwrap();
        let voter = stored.insert(Stored::open(voter.save()));
        state.apply(&command);
        assert!(voter.snapshot() == state.updates_after(None), "after {command:?}");
        assert!(voter.state.borrow().head() == state.head() && voter.state.borrow().parts() == state.parts());
        state.clone()
    };
    let mut definitions = Definitions::default();
    definitions.apply(&apply(founding()).updates_after(None)[0]);

    let (mut import, default_queue_type) = (Import::default(), Some(QueueKind::Quorum));
    let (description, tags, creator) = (Some("Orders".into()), Some(vec!["live".into()]), Some("guest".into()));
    import.push(Edit::SetVhost { name: "shop".into(), description, tags, default_queue_type, creator });
    for number in 0..1100 {
        let queue = DeclareQueue { name: format!("q{number}").into(), durable: true, ..Default::default() };
        import.push(Edit::DeclareQueue { vhost: "shop".into(), queue });
    }
    let import = import.check(&definitions).unwrap();
    let edits = (1..).zip(every_kind_of_edit()).map(|(at, edit)| Request::Edit(Box::new(edit), Timestamp(at)));
    for request in import.steps().map(|step| Request::Import(step, Timestamp(0))).chain(edits) {
        serial += 1;
        let mut state =
            apply(Command::Submit { session: SessionId(1), serial, requests: vec![request], disk_full: false });
        assert!(matches!(state.verdicts(SessionId(1), serial), Some([Ok(_)])));
        while state.has_chores() {
            state = apply(Command::Proceed);
        }
        apply(Command::Horizon(state.index()));
    }
}

#[test]
fn a_checkpoint_of_format_1_comes_to_what_replaying_its_log_would_and_stays_so() {
    let mut replayed = Stored::open(BTreeMap::new());
    replayed.storage.apply(&founding().encode()).unwrap();
    let (expected, mut rows) = (replayed.snapshot()[0].changes.clone(), replayed.save());
    // The ids that format 1 gave out: the vhost, eight exchanges and the user.
    let head = rows.values_mut().rev().nth(1).unwrap();
    let record = pb::Head::decode(&head[..]).unwrap();
    assert_eq!((record.last_id, record.index), (10, 1));
    *head = pb::Head { last_setting: 0, ..record }.encode_to_vec();
    rows.remove(&(Kind::Setting as u8, 1)).unwrap();
    for change in &expected {
        let old = match change {
            Change::VhostSet(it) => Change::VhostSet(Vhost { description: String::new(), ..Vhost::clone(it) }.into()),
            Change::UserSet(it) => Change::UserSet(User { tags: Vec::new(), ..User::clone(it) }.into()),
            _ => continue,
        };
        rows.insert((old.key().0 as u8, old.key().1), old.encode());
    }

    let migrated = Stored::open(rows);
    assert_eq!((&migrated.snapshot()[0].changes, migrated.state.borrow().index().0), (&expected, 1));
    assert_eq!(Stored::open(migrated.save()).snapshot()[0].changes, expected);
}
