//! The simulation's quick set. `WARREN_SEEDS=2000` sets the number of runs, and `WARREN_SEED=17` replays one.

use std::process::Command;

const SIMULATION: &str = env!("CARGO_BIN_EXE_warren-simulation");

/// Whether it passed, and its standard output and error.
fn simulate(arguments: &[&str]) -> (bool, String, String) {
    let output = Command::new(SIMULATION).args(arguments).env_remove("WARREN_SEED").output().expect("it starts");
    let text = |bytes| String::from_utf8(bytes).expect("it writes text");
    (output.status.success(), text(output.stdout), text(output.stderr))
}

/// It stops at the first seed that shows the violation, so it is quick unless the checker is blind.
fn assert_caught(sabotage: &str, violation: &str) {
    let is_caught = |seed: u32| {
        let (passed, _, log) = simulate(&["--seed", &seed.to_string(), "-v", "--sabotage", sabotage]);
        !passed && log.contains(&format!("ERROR {violation}: "))
    };
    assert!((0..100).any(is_caught), "no seed found {violation} under the sabotage {sabotage}");
}

#[test]
fn the_promises_hold_under_faults_and_the_hard_cases_are_reached() {
    assert!(Command::new(SIMULATION).status().expect("it starts").success());
}

#[test]
fn a_seed_gives_the_same_history_each_time_and_another_seed_does_not() {
    let history = |arguments: &[&str]| simulate(arguments).1.lines().last().map(str::to_owned);
    let histories = ["--seed=2", "--seed=3"].map(|seed| [history(&[seed]), history(&[seed, "-v"])]);
    for [first, second] in &histories {
        assert!(first.as_ref().is_some_and(|line| line.starts_with("history")), "{first:?}");
        assert_eq!(first, second);
    }
    assert_ne!(histories[0], histories[1]);
}

#[test]
fn without_the_chain_a_gap_loses_a_confirmed_message() {
    assert_caught("gap", "lost");
}

#[test]
fn without_routing_as_of_the_stamp_a_changed_route_loses_a_confirmed_message() {
    assert_caught("changed-route", "lost");
}

#[test]
fn a_confirm_that_comes_before_a_majority_has_synced_is_noticed() {
    assert_caught("early-confirm", "unsynced");
}

#[test]
fn a_repeat_that_is_not_marked_is_noticed() {
    assert_caught("redelivered", "repeated");
}

#[test]
fn a_front_that_confirms_after_its_lease_is_noticed() {
    assert_caught("lease", "unleased");
}

#[test]
fn a_change_that_is_answered_before_every_front_has_it_is_noticed() {
    assert_caught("acknowledgement", "forgotten");
}
