//! Vhosts, their defaults and limits, and parameters.

use serde_json::json;
use warren_catalog::*;
use warren_proto::table::Value;

use crate::machine::Machine;
use crate::support::*;

fn parameter(component: &str, name: &str, value: Json) -> Edit {
    Edit::Set(Parameter::new("/", component, name, value).into())
}

#[test]
fn a_new_vhost_has_the_built_in_exchanges_and_an_edit_changes_only_what_it_gives() {
    let mut machine = Machine::whole();
    let set = |description: Option<&str>, tags, creator: &str| Edit::SetVhost {
        name: "shop".into(),
        description: description.map(String::from),
        tags,
        default_queue_type: None,
        creator: Some(creator.into()),
    };
    machine.edits([user("ada"), set(Some("Orders"), None, "guest"), set(None, Some(vec!["live".into()]), "ada")]);
    let shop = machine.view.check_vhost_access(b"guest", b"shop").unwrap();
    assert_eq!((&*shop.description, &shop.tags), ("Orders", &vec!["live".to_owned()]));
    assert_eq!(machine.view.exchanges_in(shop.id).len(), 8);
    assert!(machine.view.check_vhost_access(b"ada", b"shop").is_err());
}

#[test]
fn a_deleted_vhost_is_closed_at_once_and_emptied_in_steps() {
    let mut machine = Machine::whole();
    let before = machine.state.updates_after(None).remove(0);
    let permission = Permission::new("guest", "shop", [".*"; 3]).unwrap();
    machine.edits([vhost("shop"), Edit::Set(permission.into())]);
    let cap = json!({"pattern": "", "definition": {"max-length": 1}});
    machine.edits([Edit::Set(Policy::from_json("shop", "cap", PolicyKind::User, &cap).unwrap().into())]);
    machine.edits((0..1500).flat_map(|number| bound_queue("shop", number)));

    assert_eq!(machine.ask(edit(Edit::DeleteVhost("shop".into()))), Ok(Outcome::Unfinished));
    assert!(machine.view.check_vhost_access(b"guest", b"shop").is_err());
    assert_eq!(machine.ask(edit(vhost("shop"))).unwrap_err().reason(), "vhost 'shop' is being deleted");
    assert_eq!(machine.finish_chores(), 2);
    let after = machine.state.updates_after(None).remove(0);
    assert!(after.changes.iter().filter(|change| !matches!(change, Change::PartitionSet(_))).eq(&before.changes));
    assert_eq!((machine.view.vhosts().len(), machine.view.queues().len(), machine.view.exchanges().len()), (1, 0, 8));
    assert_eq!(machine.edit(Edit::DeleteVhost("shop".into())).unwrap_err().code, 404);
}

#[test]
fn the_default_queue_type_goes_to_the_queues_that_name_none_and_can_have_it() {
    let mut machine = Machine::whole();
    let (name, default_queue_type) = ("/".into(), Some(QueueKind::Quorum));
    machine.edits([Edit::SetVhost { name, description: None, tags: None, default_queue_type, creator: None }]);
    let typed = |name, kind: &str| {
        let arguments = table(&[("x-queue-type", Value::String(kind.as_bytes()))]);
        Request::DeclareQueue(DeclareQueue { arguments, ..durable_queue(name) })
    };
    machine.make([queue("plain"), transient_queue("transient"), typed("classic", "classic")]);
    machine.make([queue("plain"), typed("plain", "quorum")]);
    let kinds = ["plain", "transient", "classic"].map(|name| machine.queue(name).settings.kind.name());
    assert_eq!(kinds, ["quorum", "classic", "classic"]);
    assert!(machine.ask(queue("classic")).unwrap_err().text.contains("received 'quorum' but current is 'classic'"));
}

#[test]
fn a_vhost_at_its_queue_limit_refuses_only_new_queues_and_its_limits_are_a_parameter() {
    let mut machine = Machine::whole();
    let limit = |limit, value| Edit::SetLimit { of: Limited::Vhost("/".into()), limit, value };
    machine.edits([parameter("vhost-limits", "limits", json!({"max-queues": 1})), limit(Limit::Connections, Some(5))]);
    assert_eq!(machine.view.parameters().next().unwrap().value, json!({"max-connections": 5, "max-queues": 1}));
    machine.make([queue("a"), queue("a")]);
    assert_eq!(
        machine.ask(queue("b")).unwrap_err().to_string(),
        "406 PRECONDITION_FAILED - cannot declare queue 'b': queue limit in vhost '/' (1) is reached"
    );
    machine.edits([limit(Limit::Queues, Some(-1))]);
    machine.make([queue("b")]);
    machine.edits([limit(Limit::Queues, None), limit(Limit::Connections, None)]);
    assert_eq!((machine.view.parameters().count(), machine.view.vhost_limits(VHOST)), (0, &Limits::default()));
}

#[test]
fn a_full_disk_refuses_edits_but_for_deletions() {
    let mut machine = Machine::whole();
    assert_eq!(machine.ask_with(edit(user("ada")), true).unwrap_err().code, 506);
    assert_eq!(machine.ask_with(edit(Edit::DeleteVhost("/".into())), true), Ok(Outcome::Done));
}

#[test]
fn an_invalid_edit_is_refused_with_its_cause() {
    let nested = (0..40).fold(json!(1), |inner, _| json!([inner]));
    let cluster_name = |value| Edit::Set(GlobalParameter { name: CLUSTER_NAME.into(), value }.into());
    let wrong_limit = Edit::SetLimit { of: Limited::User("guest".into()), limit: Limit::Queues, value: None };
    for (edit, reason) in [
        (vhost(""), "a vhost's name cannot be empty"),
        (user(&"u".repeat(256)), "a user's name has 256 bytes, and may have 255"),
        (wrong_limit, "unknown limit \"max-queues\"; expected max-connections or max-channels"),
        (parameter("vhost-limits", "limits", json!({"max-queues": "1"})), "max-queues must be an integer"),
        (parameter("vhost-limits", "other", json!({})), "vhost-limits has one parameter, 'limits'"),
        (parameter("operator_policy", "p", json!({})), "a policy's pattern must be a string"),
        (parameter("shovel", "s", nested), "a value may be nested 32 deep at most"),
        (parameter("shovel", "s", json!("x".repeat(300_000))), "is over the limit of 262144"),
        (cluster_name(json!(7)), "the cluster's name must be a string"),
        (Edit::DeleteUser("guest".into()), "an import cannot delete anything"),
    ] {
        let faults = import_of([edit]).check(&Machine::whole().view).unwrap_err();
        assert!(matches!(&*faults, [fault] if fault.refusal.reason().ends_with(reason)), "{reason}: {faults:?}");
    }
}

#[test]
fn a_parameters_value_stays_out_of_debug_output() {
    let shovel = parameter("shovel", "s", json!({"src-uri": "amqp://ada:sesame@elsewhere"}));
    assert!(!format!("{:?}", edit(shovel)).contains("sesame"));
}

#[test]
fn a_parameters_owner_must_exist_and_leaves_nothing_to_a_namesake() {
    let mut machine = Machine::whole();
    let owned =
        || Edit::Set(Parameter { owner: Some("ada".into()), ..Parameter::new("/", "shovel", "s", json!(1)) }.into());
    let owners = |machine: &Machine| Vec::from_iter(machine.view.parameters().map(|it| it.owner.clone()));
    assert_eq!(machine.edit(owned()).unwrap_err().code, 404);
    machine.edits([user("ada"), owned()]);
    assert_eq!(owners(&machine), [Some("ada".into())]);
    machine.edits([Edit::DeleteUser("ada".into()), user("ada")]);
    assert_eq!(owners(&machine), [None]);
}

#[test]
fn retiring_a_parameter_spares_one_that_has_replaced_it() {
    let mut machine = Machine::whole();
    let retire = |value| Edit::Retire(Parameter::new("/", "shovel", "s", json!(value)).into());
    machine.edits([parameter("shovel", "s", json!(2)), retire(1)]);
    assert_eq!(machine.view.parameters().count(), 1);
    machine.edits([retire(2), retire(2)]);
    assert_eq!(machine.view.parameters().count(), 0);
}
