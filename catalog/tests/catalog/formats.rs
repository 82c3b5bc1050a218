//! Every later release must open what this one stores, and this one refuses what a later one does.

use std::fs;
use std::path::Path;

use prost::Message;
use serde_json::json;
use tempfile::TempDir;
use warren_catalog::*;
use warren_proto::table::Value;

use crate::nodes::*;
use crate::support::*;

/// Each has a user of its name. The first is in the checkpoint, and the second only in the log.
const VHOSTS: [&str; 2] = ["saved", "logged"];

fn copy(from: &Path, to: &Path) {
    for name in ["catalog.redb", "catalog.journal"] {
        fs::copy(from.join(name), to.join(name)).expect("the file should be there");
    }
}

fn fixture() -> TempDir {
    let data = TempDir::new().expect("a scratch directory");
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-2"), data.path());
    data
}

fn settings(name: &str) -> Result<[Setting; 6], Refusal> {
    let policy = |kind, definition| {
        let json = json!({"pattern": "^q", "apply-to": "queues", "priority": -3, "definition": definition});
        Policy::from_json(name, "p", kind, &json)
    };
    Ok([
        Permission::new(name, name, ["c", "w", "r"])?.into(),
        TopicPermission::new(name, name, "x", ["{username}", "r"])?.into(),
        policy(PolicyKind::User, json!({"message-ttl": 5}))?.into(),
        policy(PolicyKind::Operator, json!({"max-length": 6}))?.into(),
        Parameter { owner: Some(name.into()), ..Parameter::new(name, "component", "p", json!([1, null])) }.into(),
        GlobalParameter { name: name.into(), value: json!("é") }.into(),
    ])
}

fn edits(name: &str) -> impl Iterator<Item = Edit> {
    let (description, tags) = (Some("Orders".into()), Some(vec!["live".into()]));
    let password = NewPassword::Set(PasswordHash::sha256([1; 4], b"secret"));
    let queue = DeclareQueue { arguments: table(&[("x-expires", Value::I32(7))]), ..durable_queue("q") };
    let things = [
        Edit::SetVhost {
            name: name.into(),
            description,
            tags,
            default_queue_type: Some(QueueKind::Quorum),
            creator: None,
        },
        Edit::SetUser { name: name.into(), password, tags: vec!["monitoring".into()] },
        Edit::SetLimit { of: Limited::User(name.into()), limit: Limit::Channels, value: Some(8) },
        Edit::SetLimit { of: Limited::Vhost(name.into()), limit: Limit::Queues, value: Some(9) },
        Edit::DeclareExchange { vhost: name.into(), exchange: durable_exchange("x", "topic") },
        Edit::DeclareQueue { vhost: name.into(), queue },
        Edit::Bind { vhost: name.into(), binding: to_queue("x", "q", "a.#") },
    ];
    things.into_iter().chain(settings(name).expect("valid settings").map(Edit::Set))
}

async fn write_what_the_fixture_holds(data: &Path) {
    let node = TestNode::start(whole_broker(data)).ready().await;
    node.submit_all(edits(VHOSTS[0]).map(edit)).await;
    // Enough entries for a checkpoint.
    for _ in 0..40 {
        node.submit_all([exchange("x", "direct")]).await;
    }
    drop(node);
    let node = TestNode::start(Config { checkpoint_entries: None, ..whole_broker(data) }).ready().await;
    node.submit_all(edits(VHOSTS[1]).map(edit)).await;
}

async fn assert_holds_what_the_fixture_does(data: &Path) -> Option<()> {
    // The stored sessions have small numbers, as those of other tests do.
    let config = Config { session: warren_proto::SessionId(u64::MAX), ..whole_broker(data) };
    let node = TestNode::start(config).ready().await;
    let bindings: Bindings = node.snapshots[0].changes.iter().collect();
    for name in VHOSTS {
        let (vhost, user) = (node.view.vhost(name.as_bytes())?, node.view.user(name.as_bytes())?);
        assert_eq!(
            (&*vhost.description, &*vhost.tags[0], vhost.default_queue_type),
            ("Orders", "live", QueueKind::Quorum)
        );
        assert!(user.password.as_ref()?.verify(b"secret") && user.has_tag("monitoring"));
        assert_eq!((user.limits.max(Limit::Channels)?, node.view.vhost_limits(vhost.id).max(Limit::Queues)?), (8, 9));
        for setting in settings(name).ok()? {
            assert_eq!(node.view.setting(&setting.key()), Some(&setting));
        }
        let (exchange, queue) = (node.view.exchange(vhost.id, b"x")?, node.view.queue(vhost.id, b"q")?);
        assert!(exchange.durable && exchange.kind == ExchangeKind::Topic && queue.durable);
        let QueueSettings { kind, message_ttl, max_length, expires, .. } = queue.settings;
        assert_eq!((kind, message_ttl?.as_millis(), max_length?, expires?.as_millis()), (QueueKind::Quorum, 5, 6, 7));
        assert_eq!(node.view.node(node.view.node_of(queue.partition)?)?.name, "warren");
        let binding = bindings.leaving(exchange.id).next()?;
        assert_eq!((binding.destination, &binding.key[..]), (Destination::Queue(queue.id), &b"a.#"[..]));
    }
    Some(())
}

/// With `WARREN_KEEP_FIXTURE=DIR` it also leaves a copy, which is how the fixture of a new format is made.
#[tokio::test]
async fn a_catalog_with_every_kind_of_definition_opens_whole() {
    let data = TempDir::new().unwrap();
    write_what_the_fixture_holds(data.path()).await;
    if let Some(folder) = std::env::var_os("WARREN_KEEP_FIXTURE") {
        copy(data.path(), folder.as_ref());
    }
    assert_holds_what_the_fixture_does(data.path()).await.expect("nothing should be missing");
}

#[tokio::test]
async fn a_catalog_of_format_2_opens_whole() {
    assert_holds_what_the_fixture_does(fixture().path()).await.expect("nothing should be missing");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let data = fixture();
    let database = redb::Database::open(data.path().join("catalog.redb")).unwrap();
    let (transaction, facts) = (database.begin_write().unwrap(), redb::TableDefinition::<&str, &[u8]>::new("facts"));
    transaction.open_table(facts).unwrap().insert("version", &*3_u32.encode_to_vec()).unwrap();
    transaction.commit().unwrap();
    drop(database);
    let error = Catalog::start(whole_broker(data.path())).unwrap_err().to_string();
    assert!(error.ends_with("catalog.redb: its format is version 3, and this build reads 2"), "{error}");
}
