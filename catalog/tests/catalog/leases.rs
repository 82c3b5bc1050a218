//! A leader's view of leases and of the horizon, on virtual time.

use std::time::Duration;

use warren_catalog::*;
use warren_proto::{CatalogIndex, SessionId};

use crate::machine::Machine;
use crate::support::*;

const LEADER: SessionId = SessionId(1);
const FRONT_SESSION: SessionId = SessionId(2);

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[test]
fn only_other_fronts_are_waited_for() {
    let mut machine = Machine::split();
    machine.register("router", ROUTER, 3);
    let (mut leases, index) = (Leases::new(LEADER, &machine.state, at(0)), machine.index());
    assert!(leases.all_have(index, FRONT_SESSION) && !leases.all_have(index, LEADER));
    leases.acknowledge(FRONT_SESSION, CatalogIndex(index.0 - 1));
    assert!(!leases.all_have(index, LEADER));
    leases.acknowledge(FRONT_SESSION, index);
    assert!(leases.all_have(index, LEADER));
}

#[test]
fn a_lease_runs_out_a_whole_lease_after_its_renewal_or_the_start_of_the_term() {
    for (renewed, ends) in [(None, 108), (Some(103), 111)] {
        let machine = Machine::split();
        let mut leases = Leases::new(LEADER, &machine.state, at(100));
        for now in 101..ends {
            assert!(renewed != Some(now) || leases.renew(FRONT_SESSION, CatalogIndex(0), at(now)));
            assert_eq!(leases.due(&machine.state, at(now)), []);
            assert!(!leases.all_have(machine.index(), LEADER));
        }
        assert_eq!(leases.due(&machine.state, at(ends)), [Command::Expire(FRONT_SESSION)]);
        assert!(leases.all_have(machine.index(), LEADER) && !leases.renew(FRONT_SESSION, CatalogIndex(0), at(ends)));
    }
}

#[test]
fn a_leader_that_was_paused_expires_nobody() {
    let machine = Machine::split();
    assert_eq!(Leases::new(LEADER, &machine.state, at(0)).due(&machine.state, at(60)), []);
}

#[test]
fn a_leader_that_is_always_late_still_expires_a_silent_front() {
    let machine = Machine::split();
    let mut leases = Leases::new(LEADER, &machine.state, at(0));
    let expired = (1..100).find(|check| !leases.due(&machine.state, at(3 * check)).is_empty());
    assert_eq!(expired, Some(LEASE.as_secs()));
}

#[test]
fn the_horizon_is_the_oldest_batch_of_any_source_and_then_rests() {
    let mut machine = Machine::split();
    machine.register("router", ROUTER, 3);
    let mut leases = Leases::new(LEADER, &machine.state, at(0));
    let early = machine.index();
    machine.make([queue("q")]);
    leases.renew(FRONT_SESSION, machine.index(), at(0));
    assert_eq!(leases.due(&machine.state, at(0)), []);
    leases.renew(LEADER, early, at(0));
    assert_eq!(leases.due(&machine.state, at(0)), [Command::Horizon(early)]);

    machine.apply(&Command::Horizon(machine.index()));
    for session in [LEADER, FRONT_SESSION] {
        leases.renew(session, machine.index(), at(0));
    }
    assert_eq!(leases.due(&machine.state, at(0)), []);
}
