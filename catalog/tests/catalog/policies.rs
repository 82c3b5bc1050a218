//! Which policy applies, and what it comes to beside arguments.

use std::time::Duration;

use serde_json::json;
use warren_catalog::*;
use warren_proto::Timestamp;
use warren_proto::table::Value;

use crate::machine::Machine;
use crate::support::*;

fn set(kind: PolicyKind, name: &str, json: Json) -> Edit {
    Edit::Set(Policy::from_json("/", name, kind, &json).expect("a valid policy").into())
}

fn policy(name: &str, json: Json) -> Edit {
    set(PolicyKind::User, name, json)
}

fn clear(name: &str) -> Edit {
    Edit::Clear(SettingKey::policy("/", name, PolicyKind::User))
}

fn queue_with(name: &str, arguments: &[(&str, Value<'_>)]) -> Request {
    Request::DeclareQueue(DeclareQueue { arguments: table(arguments), ..durable_queue(name) })
}

const QUORUM: (&str, Value<'_>) = ("x-queue-type", Value::String(b"quorum"));

fn policy_of(machine: &Machine, queue: &str) -> String {
    machine.queue(queue).policies.as_ref().and_then(|applied| applied.policy.clone()).unwrap_or_default()
}

#[test]
fn the_highest_policy_that_suits_a_queues_type_applies_alone() {
    let mut machine = Machine::whole();
    machine.make([queue("classic"), queue_with("quorum", &[QUORUM])]);
    let mut winners = |name, priority: i64, apply_to: &str, definition: Json| {
        let json = json!({"pattern": "", "priority": priority, "apply-to": apply_to, "definition": definition});
        machine.edits([policy(name, json)]);
        format!("{} {}", policy_of(&machine, "classic"), policy_of(&machine, "quorum"))
    };
    assert_eq!(winners("m", -1, "all", json!({"expires": 5})), "m m");
    assert_eq!(winners("z", -1, "queues", json!({"expires": 5})), "m m");
    assert_eq!(winners("x", 9, "exchanges", json!({"expires": 5})), "m m");
    assert_eq!(winners("q", 1, "quorum_queues", json!({"expires": 5})), "m q");
    assert_eq!(winners("lazy", 2, "all", json!({"queue-mode": "lazy"})), "lazy q");
    assert_eq!(winners("limit", 3, "all", json!({"delivery-limit": 3})), "lazy limit");
    assert_eq!(winners("c", 4, "classic_queues", json!({"max-length": 1})), "c limit");
    assert_eq!(winners("c", 0, "classic_queues", json!({"max-length": 1})), "lazy limit");
    assert_eq!(machine.queue("quorum").settings.expires, None);
    machine.edits([clear("limit")]);
    assert_eq!(
        (policy_of(&machine, "quorum"), machine.queue("quorum").settings.delivery_limit),
        ("q".into(), Some(20))
    );
}

#[test]
fn arguments_a_policy_and_an_operator_policy_meet_key_by_key() {
    let mut machine = Machine::whole();
    let definition = json!({
        "max-length": 10, "max-length-bytes": 10, "message-ttl": 10, "consumer-timeout": 10, "overflow": "drop-head",
        "dead-letter-exchange": "policy", "dead-letter-routing-key": "policy",
    });
    let bounds = json!({"max-length": 20, "max-length-bytes": 2, "expires": 7, "overflow": "reject-publish"});
    machine.edits([policy("p", json!({"pattern": "", "definition": definition}))]);
    machine.edits([set(PolicyKind::Operator, "o", json!({"pattern": "", "definition": bounds}))]);
    let arguments = [
        ("x-max-length", Value::I32(15)),
        ("x-message-ttl", Value::I32(5)),
        ("x-overflow", Value::String(b"drop-head")),
        ("x-dead-letter-exchange", Value::String(b"own")),
        QUORUM,
    ];
    machine.make([queue_with("classic", &arguments[..4]), queue_with("quorum", &arguments)]);
    let milliseconds = |count| Some(Duration::from_millis(count));
    let classic = QueueSettings {
        max_length: Some(10),
        max_length_bytes: Some(2),
        message_ttl: milliseconds(5),
        expires: milliseconds(7),
        consumer_timeout: milliseconds(10),
        dead_letter_exchange: Some("own".into()),
        dead_letter_routing_key: Some("policy".into()),
        ..QueueSettings::default()
    };
    let (kind, overflow) = (QueueKind::Quorum, Overflow::RejectPublish);
    assert_eq!(machine.queue("classic").settings, classic);
    assert_eq!(machine.queue("quorum").settings, QueueSettings { kind, overflow, delivery_limit: Some(20), ..classic });
    let applied = machine.queue("classic").policies.clone().unwrap();
    assert_eq!((applied.operator_policy.as_deref(), &applied.definition()["message-ttl"]), (Some("o"), &json!(10)));

    // A redeclare is compared with what was declared.
    machine.make([queue_with("classic", &arguments[..4]), queue("bare"), queue("bare")]);
    assert_eq!(machine.ask(queue_with("bare", &[("x-max-length", Value::I32(10))])).unwrap_err().code, 406);
}

#[test]
fn a_negative_delivery_limit_is_none_and_yields_to_any_other() {
    let mut machine = Machine::whole();
    machine.make([queue_with("bare", &[QUORUM]), queue_with("own", &[QUORUM, ("x-delivery-limit", Value::I32(50))])]);
    let mut limits = |kind, limit: i64| {
        machine.edits([set(kind, "p", json!({"pattern": "", "definition": {"delivery-limit": limit}}))]);
        ["bare", "own"].map(|name| machine.queue(name).settings.delivery_limit)
    };
    assert_eq!(limits(PolicyKind::User, -1), [None, Some(50)]);
    assert_eq!(limits(PolicyKind::Operator, 30), [Some(30), Some(30)]);
}

#[test]
fn an_exchange_takes_its_alternate_from_a_policy_unless_it_names_its_own() {
    let mut machine = Machine::whole();
    let arguments = table(&[("alternate-exchange", Value::String(b"own"))]);
    machine.make([exchange("old", "topic")]);
    machine.make([Request::DeclareExchange(DeclareExchange { arguments, ..durable_exchange("named", "topic") })]);
    let (horizon, then) = (machine.index(), machine.state.updates_after(None));
    machine.edits([policy("p", json!({"pattern": "", "definition": {"alternate-exchange": "spare"}}))]);
    machine.make([exchange("new", "topic"), exchange("old", "topic")]);
    let alternate = |name: &str| machine.view.exchange(VHOST, name.as_bytes()).unwrap().alternate.clone();
    let [spare, own] = ["spare", "own"].map(|name| Some(bytes(name)));
    assert_eq!(["old", "new", "named", ""].map(alternate), [spare.clone(), spare, own, None]);

    // A router that starts now can still route as of before the policy.
    machine.apply(&Command::Horizon(horizon));
    let base = machine.state.updates_after(None)[0].replay().unwrap().remove(0);
    assert!(then[0].changes.iter().all(|change| base.changes.contains(change)));
}

#[test]
fn a_queue_remembers_a_bounded_number_of_former_ttls_and_never_shortens_one() {
    let mut machine = Machine::whole();
    machine.make([queue("q")]);
    for step in 1..=20 {
        let change = policy("p", json!({"pattern": "", "definition": {"message-ttl": 100 - step}}));
        machine.make([Request::Edit(Box::new(change), Timestamp(step * 10))]);
    }
    let ttl_at = |arrived| machine.queue("q").former_ttls.as_of(Timestamp(arrived), Some(80));
    assert_eq!([5, 125, 135, 200, 201].map(ttl_at), [None, None, Some(87), Some(81), Some(80)]);
}

#[test]
fn a_change_over_many_queues_goes_in_bounded_steps_and_touches_only_those_it_concerns() {
    let mut machine = Machine::whole();
    machine.make((0..5000).map(|number| queue(&format!("q{number}"))));
    let (start, cap) = (machine.index(), |pattern: &str| json!({"pattern": pattern, "definition": {"max-length": 1}}));
    assert_eq!(machine.ask(edit(policy("all", cap("^q")))), Ok(Outcome::Unfinished));
    assert_eq!(machine.ask(Request::Progress), Ok(Outcome::Unfinished));
    assert_eq!(created(machine.ask(queue("q-late"))).settings.max_length, Some(1));
    assert_eq!((machine.finish_chores(), machine.ask(Request::Progress)), (5, Ok(Outcome::Done)));
    assert!(machine.state.updates_after(Some(start)).iter().all(|update| update.changes.len() <= 1024));
    assert!(machine.view.queues().all(|queue| queue.settings.max_length == Some(1)));

    let start = machine.index();
    assert_eq!(machine.ask(edit(policy("a", cap("^q7$")))), Ok(Outcome::Done));
    assert!(matches!(&*machine.state.updates_after(Some(start)), [update] if update.changes.len() == 2));
}

#[test]
fn however_changes_and_steps_interleave_every_queue_ends_as_if_declared_afresh() {
    for seed in 0..4 {
        let (mut random, mut machine, mut fresh) = (fastrand::Rng::with_seed(seed), Machine::whole(), Machine::whole());
        let queues = || (0..2500).map(|number| queue(&number.to_string()));
        machine.make(queues());
        for _ in 0..12 {
            let name = ["a", "b", "c"][random.usize(..3)];
            let kind = if random.bool() { PolicyKind::User } else { PolicyKind::Operator };
            let (pattern, limit) = (["", "^1", "^2", "7$"][random.usize(..4)], random.u8(..));
            let json = json!({"pattern": pattern, "priority": random.u8(..3), "definition": {"max-length": limit}});
            let change = if random.u8(..4) == 0 { clear(name) } else { set(kind, name, json) };
            assert_eq!(machine.ask(edit(change.clone())).is_ok(), fresh.edit(change).is_ok());
            (0..random.u8(..2)).for_each(|_| drop(machine.apply(&Command::Proceed)));
        }
        machine.finish_chores();
        fresh.make(queues());
        assert!(fresh.view.queues().all(|queue| machine.view.queue_by_id(queue.id) == Some(queue)), "seed {seed}");
    }
}

#[test]
fn an_invalid_policy_is_refused_with_its_cause_and_an_idle_key_is_named() {
    let read = |kind, json: Json| Policy::from_json("/", "p", kind, &json);
    let defining = |definition: Json| json!({"pattern": "", "definition": definition});
    for (json, reason) in [
        (json!({"pattern": "(", "definition": {"expires": 1}}), "\"(\" is not a valid pattern"),
        (
            json!({"pattern": "", "apply-to": "queue", "definition": {}}),
            "apply-to must be one of all, exchanges, queues",
        ),
        (json!({"pattern": "", "priority": 1.5, "definition": {}}), "priority must be an integer"),
        (json!([]), "pattern must be a string"),
        (defining(json!({})), "no policy provided"),
        (defining(json!({"x-max-length": 1})), "a policy calls it \"max-length\""),
        (defining(json!({"max-priority": 1})), "\"max-priority\" is not a recognised policy setting"),
        (defining(json!({"federation-upstream-set": "all"})), "needs federation"),
        (defining(json!({"expires": 0})), "\"expires\" must be an integer of at least 1, not 0"),
        (defining(json!({"overflow": 1})), "must be one of drop-head, reject-publish, reject-publish-dlx, not 1"),
    ] {
        let refusal = read(PolicyKind::User, json).unwrap_err();
        assert!(refusal.code == 406 && refusal.text.contains(reason), "{reason}: {refusal}");
    }
    let refusal = read(PolicyKind::Operator, defining(json!({"dead-letter-exchange": "x"}))).unwrap_err();
    assert_eq!(refusal.reason(), "\"dead-letter-exchange\" cannot be set by an operator policy");
    let old = read(PolicyKind::User, defining(json!({"ha-mode": "all", "queue-mode": "lazy", "expires": 1}))).unwrap();
    assert!(old.inert_keys().map(|(key, _)| key).eq(["ha-mode", "queue-mode"]));
}
