//! Imports, which are made whole or not at all.

use serde_json::json;
use warren_catalog::*;
use warren_proto::Timestamp;

use crate::machine::Machine;
use crate::nodes::*;
use crate::support::*;

/// A vhost and this many queues, each with a binding.
fn shop(queues: usize) -> Import {
    import_of([vhost("shop")].into_iter().chain((0..queues).flat_map(|number| bound_queue("shop", number))))
}

fn steps(import: Import, machine: &Machine) -> Vec<Request> {
    let checked = import.check(&machine.view).expect("a valid import");
    checked.steps().map(|step| Request::Import(step, Timestamp(0))).collect()
}

fn outcome(machine: &mut Machine) -> Verdict {
    machine.ask(Request::Import(ImportStep::Outcome, Timestamp(0)))
}

fn bindings(machine: &Machine) -> usize {
    let mut bindings = Bindings::default();
    machine.state.updates_after(None).iter().for_each(|update| bindings.apply(update));
    bindings.len()
}

#[test]
fn a_check_names_every_fault_and_sees_what_earlier_edits_make() {
    let mut machine = Machine::whole();
    machine.make([transient_queue("q0")]);
    let limit = Edit::SetLimit { of: Limited::Vhost("shop".into()), limit: Limit::Queues, value: Some(1) };
    let permit = |name| Edit::Set(Permission::new(name, "shop", [".*"; 3]).unwrap().into());
    let edits = [user(""), user("ada"), vhost("shop"), permit("ada"), permit("bo"), limit];
    let queues = [("shop", 0), ("shop", 1), ("/", 0), ("gone", 0)].map(|(vhost, number)| bound_queue(vhost, number));
    let faults = import_of(edits.into_iter().chain(queues.into_iter().flatten())).check(&machine.view).unwrap_err();
    let faults: Vec<_> = faults.iter().map(|fault| (fault.position, fault.refusal.reason())).collect();
    let expected = [
        (0, "a user's name cannot be empty"),
        (4, "no user 'bo'"),
        (8, "cannot declare queue 'q1': queue limit in vhost 'shop' (1) is reached"),
        (9, "no queue 'q1' in vhost 'shop'"),
        (10, "inequivalent arg 'durable' for queue 'q0' in vhost '/': received 'true' but current is 'false'"),
        (12, "no vhost 'gone'"),
        (13, "no vhost 'gone'"),
    ];
    assert_eq!(faults, expected);
}

#[test]
fn a_small_import_is_one_update_or_none_whatever_has_happened_since_its_check() {
    let mut machine = Machine::whole();
    let [step] = &steps(import_of([0, 1].into_iter().flat_map(|number| bound_queue("/", number))), &machine)[..] else {
        panic!("one part");
    };
    let rival = created(machine.ask(transient_queue("q1")));
    let index = machine.index();
    assert!(matches!(machine.ask(step.clone()), Ok(Outcome::Faults(faults)) if faults[0].position == 2));
    assert_eq!(machine.index(), index);
    machine.make([Request::DeleteQueue(rival.id), step.clone(), step.clone()]);
    assert_eq!((machine.contents(), machine.index().0), ("[q0 q1] 2".into(), index.0 + 2));
}

#[test]
fn a_small_import_into_a_vhost_that_is_being_deleted_makes_nothing() {
    let mut machine = Machine::whole();
    machine.edits([vhost("shop")].into_iter().chain((0..1500).flat_map(|number| bound_queue("shop", number))));
    let step = steps(import_of([user("ada"), vhost("shop")]), &machine).remove(0);
    assert_eq!(machine.ask(edit(Edit::DeleteVhost("shop".into()))), Ok(Outcome::Unfinished));
    assert!(matches!(machine.ask(step), Ok(Outcome::Faults(faults)) if faults[0].position == 1));
    assert!(machine.view.user(b"ada").is_none());
}

#[test]
fn a_large_import_changes_nothing_until_it_is_committed_and_then_outlives_its_node() {
    for is_committed in [false, true] {
        let mut machine = Machine::whole();
        let (index, mut steps) = (machine.index(), steps(shop(2000), &machine));
        let last = steps.pop().unwrap();
        machine.make(steps);
        assert_eq!((machine.index(), machine.state.has_chores()), (index, false));
        machine.make(is_committed.then(|| last.clone()));
        machine.lead("warren", ALL_ROLES, 2);
        machine.finish_chores();
        let made = if is_committed { 2000 } else { 0 };
        assert_eq!((machine.view.queues().len(), bindings(&machine)), (made, made));
        assert_eq!(machine.ask(last).unwrap_err().code, 541);
    }
}

#[test]
fn an_edit_that_another_change_overtakes_is_reported_and_the_rest_is_made() {
    let mut machine = Machine::whole();
    let steps = steps(import_of((0..1000).flat_map(|number| bound_queue("/", number))), &machine);
    machine.make(steps.clone());
    machine.make([transient_queue("q999")]);
    assert_eq!(
        (outcome(&mut machine), machine.ask(steps[0].clone()).unwrap_err().code),
        (Ok(Outcome::Unfinished), 506)
    );
    machine.finish_chores();
    let Ok(Outcome::Faults(faults)) = outcome(&mut machine) else { panic!("a fault") };
    assert_eq!((faults.len(), faults[0].position, machine.view.queues().len()), (1, 1998, 1000));
}

#[tokio::test]
async fn an_import_and_a_policy_reach_every_front_through_the_loss_of_the_leader() {
    let cluster = Cluster::of(3);
    let mut voters: Vec<_> = (0..3).map(|number| Some(cluster.voter(number))).collect();
    let (mut importer, mut other) = (cluster.node("front-1", FRONT).await, cluster.node("front-2", FRONT).await);
    created(importer.submit(queue("first")).await);
    let (leader, import) = (cluster.leader().await, shop(5000).check(importer.catch_up()).unwrap());
    let (imported, ()) = tokio::join!(in_time(importer.client.import(import)), async {
        other.until(|view| view.vhost(b"shop").is_some()).await;
        voters[leader] = None;
    });
    assert_eq!((imported, other.catch_up().queues().len()), (Ok(()), 5001));

    let cap = json!({"pattern": "", "definition": {"max-length": 3}});
    let cap = Policy::from_json("shop", "cap", PolicyKind::User, &cap).unwrap();
    in_time(importer.client.edit(Edit::Set(cap.into()))).await.unwrap();
    assert_eq!(other.catch_up().queues().filter(|queue| queue.settings.max_length == Some(3)).count(), 5000);
    in_time(importer.client.edit(Edit::DeleteVhost("shop".into()))).await.unwrap();
    assert_eq!((other.client.lease().expiries(), other.catch_up().queues().len()), (0, 1));
}
