//! Memory stays bounded, and disk space comes back.

use warren_proto::record::Records;
use warren_proto::{MessageId, QueueId};
use warren_store::disk::{Access, Disk, Faults};
use warren_store::{Claim, Headroom, Store};

use crate::rig::{QUEUE, Rig, body, files_ending, ids};

const DISK_BYTES: u64 = 4 << 20;
const SEGMENT_BYTES: u64 = DISK_BYTES / 16;
/// The open segment, the ballast, and the waste that compaction lets be.
const IDLE_BYTES: u64 = SEGMENT_BYTES * 5 / 2;
const BUDGET_BYTES: usize = 64 << 10;
const COUNT: u64 = 15_000;

#[test]
fn a_backlog_of_either_kind_stays_within_the_budget_and_reads_back_in_order() {
    for persistent in [true, false] {
        let mut rig = Rig::new(DISK_BYTES, BUDGET_BYTES);
        for first in (0..COUNT).step_by(100) {
            rig.fill(&[QUEUE], first..first + 100, persistent);
            assert!(rig.budget.used_bytes() < 2 * BUDGET_BYTES);
        }
        rig.assert_holds(QUEUE, 0..COUNT);
        assert!(rig.budget.used_bytes() < 2 * BUDGET_BYTES);
    }
}

#[test]
fn a_spill_that_is_larger_than_a_segment_goes_to_several() {
    let (mut rig, mut count) = (Rig::new(DISK_BYTES, 8 * SEGMENT_BYTES as usize), 0);
    while files_ending(&rig.disk, ".spill").is_empty() {
        rig.fill(&[QUEUE], count..count + 100, false);
        count += 100;
    }
    let spills = files_ending(&rig.disk, ".spill");
    assert!(spills.len() > 1 && spills.iter().all(|(_, size)| *size < SEGMENT_BYTES * 9 / 8), "{spills:?}");
    rig.assert_holds(QUEUE, 0..count);
}

#[test]
fn transient_messages_that_fit_in_memory_never_reach_the_disk() {
    let mut rig = Rig::new(DISK_BYTES, BUDGET_BYTES);
    rig.settle();
    let before = rig.disk.used_bytes();
    for first in (0..COUNT).step_by(100) {
        rig.fill(&[QUEUE], first..first + 100, false);
        rig.store.remove(QUEUE, ids(first, 100));
    }
    assert_eq!(rig.disk.used_bytes(), before);
}

#[test]
fn a_few_huge_messages_are_spilled_only_once_their_queue_is_no_longer_read() {
    let mut rig = Rig::new(DISK_BYTES, BUDGET_BYTES);
    let per_run = BUDGET_BYTES as u64 / 2 / (rig.run(0, 1000, false).records.size() as u64 / 1000);
    rig.store.create(QUEUE, true);
    for first in [0, per_run] {
        let mut run = rig.run(first, per_run, false);
        // A buffer is charged by its capacity.
        run.records = Records::new(rig.budget.share(run.records.bytes().to_vec()), run.records.count());
        rig.store.append(&run, &[(QUEUE, MessageId(first))]);
        rig.assert_holds(QUEUE, [0]);
    }
    rig.settle();
    assert!(rig.budget.used_bytes() > BUDGET_BYTES * 3 / 4 && files_ending(&rig.disk, ".spill").is_empty());
    rig.pass_seconds(2);
    assert!(rig.budget.used_bytes() < BUDGET_BYTES / 4);
    rig.assert_holds(QUEUE, 0..2 * per_run);
}

#[test]
fn a_fan_out_is_stored_once_also_after_compaction() {
    let queues: Vec<_> = (1..=8).map(QueueId).collect();
    let body_bytes: u64 = (0..COUNT).map(|number| body(number).len() as u64).sum();
    for persistent in [true, false] {
        let mut rig = Rig::new(DISK_BYTES, BUDGET_BYTES);
        rig.fill(&queues, 0..COUNT, persistent);
        assert!(rig.disk.used_bytes() < body_bytes * 3 / 2 + IDLE_BYTES);
        for first in (0..COUNT).step_by(10) {
            queues.iter().for_each(|&queue| rig.store.remove(queue, ids(first + 1, 9)));
        }
        rig.pass_seconds(30);
        assert!(rig.disk.used_bytes() < body_bytes * 3 / 10 + IDLE_BYTES);
        queues.iter().for_each(|&queue| rig.assert_holds(queue, (0..COUNT).step_by(10)));
    }
}

#[test]
fn one_old_message_and_one_idle_queue_do_not_pin_the_log() {
    let (mut rig, idle) = (Rig::new(DISK_BYTES, BUDGET_BYTES), QueueId(2));
    for first in (0..10 * COUNT).step_by(1000) {
        rig.fill(&[idle], first..first + 10, true);
        rig.fill(&[QUEUE], first..first + 1000, true);
        rig.store.remove(QUEUE, ids(first.max(1), 1000 - u64::from(first == 0)));
        rig.pass_seconds(1);
        assert!(rig.store.has_room(Claim::Publisher));
    }
    rig.pass_seconds(30);
    assert!(rig.disk.used_bytes() < 2 * 1500 * 120 + IDLE_BYTES);
    rig.assert_holds(QUEUE, [0]);
    rig.assert_holds(idle, (0..10 * COUNT).filter(|number| number % 1000 < 10));
}

#[test]
fn a_low_disk_holds_publishers_back_until_it_is_drained() {
    let (mut rig, mut count) = (Rig::new(DISK_BYTES, BUDGET_BYTES), 0);
    while rig.store.has_room(Claim::Publisher) {
        rig.fill(&[QUEUE], count..count + 10, true);
        count += 10;
    }
    assert!(rig.disk.used_bytes() > DISK_BYTES * 2 / 3 && rig.store.has_room(Claim::DeadLetter));
    rig.store.remove(QUEUE, ids(0, count));
    rig.pass_seconds(2);
    assert!(rig.store.has_room(Claim::Publisher));
    rig.pass_seconds(28);
    assert!(rig.disk.used_bytes() < IDLE_BYTES);
}

/// A disk that has no room for publishers, and how many messages `sparse` has. [`QUEUE`] has three times as many.
fn filled_with_a_quarter_in(sparse: QueueId, persistent: bool) -> (Rig, u64) {
    let (mut rig, mut count) = (Rig::new(DISK_BYTES, BUDGET_BYTES), 0);
    while rig.store.has_room(Claim::Publisher) {
        rig.fill(&[QUEUE], 3 * count..3 * count + 30, persistent);
        rig.fill(&[sparse], count..count + 10, persistent);
        count += 10;
    }
    (rig, count)
}

#[test]
fn a_queue_that_has_a_little_of_every_segment_can_move_on_a_full_disk() {
    let (sparse, moved) = (QueueId(2), QueueId(3));
    for persistent in [true, false] {
        let (mut rig, count) = filled_with_a_quarter_in(sparse, persistent);
        for first in (0..count).step_by(10) {
            rig.pass_seconds(if rig.store.headroom() == Headroom::Scarce { 2 } else { 0 });
            assert_ne!(rig.store.headroom(), Headroom::Scarce, "{first} of {count} have moved");
            rig.fill(&[moved], first..first + 10, persistent);
            rig.store.remove(sparse, ids(first, 10));
        }
        rig.assert_holds(QUEUE, 0..3 * count);
        rig.assert_holds(moved, 0..count);
    }
}

#[test]
fn deleting_a_queue_that_has_a_little_of_every_segment_lets_publishers_go_on() {
    let sparse = QueueId(2);
    let (mut rig, count) = filled_with_a_quarter_in(sparse, true);
    rig.pass_seconds(5);
    assert!(rig.store.is_full(Claim::Publisher));
    rig.store.delete(sparse);
    rig.pass_seconds(5);
    assert!(rig.store.has_room(Claim::Publisher));
    rig.assert_holds(QUEUE, 0..3 * count);
}

#[test]
fn compaction_rests_on_a_full_disk_that_has_no_waste() {
    let (mut rig, mut count) = (Rig::new(DISK_BYTES, BUDGET_BYTES), 0);
    while rig.store.has_room(Claim::DeadLetter) {
        rig.fill(&[QUEUE], count..count + 10, true);
        count += 10;
    }
    rig.pass_seconds(10);
    let archives = files_ending(&rig.disk, ".archive");
    rig.pass_seconds(10);
    assert_eq!(files_ending(&rig.disk, ".archive"), archives);
}

#[test]
fn a_quota_holds_publishers_back_until_it_is_drained() {
    let (mut rig, mut count) = (Rig::new(DISK_BYTES, BUDGET_BYTES), 0);
    rig.disk.set_faults(Faults { withheld_bytes: DISK_BYTES / 4 * 3, ..Faults::default() });
    while rig.store.has_room(Claim::Publisher) {
        rig.fill(&[QUEUE], count..count + 10, true);
        rig.pass_seconds(1);
        count += 10;
    }
    rig.pass_seconds(5);
    assert!(rig.store.failure().is_none() && rig.store.is_full(Claim::Publisher));
    // Every segment keeps a few messages.
    (0..count).step_by(100).for_each(|first| rig.store.remove(QUEUE, ids(first + 1, 99.min(count - first - 1))));
    rig.pass_seconds(15);
    assert!(rig.store.has_room(Claim::Publisher));
}

#[test]
fn alternating_persistent_and_transient_messages_take_no_entry_each() {
    let mut rig = Rig::new(DISK_BYTES, BUDGET_BYTES);
    rig.store.create(QUEUE, true);
    for number in 0..COUNT {
        rig.store.append(&rig.run(number, 1, number % 2 == 0), &[(QUEUE, MessageId(number))]);
        rig.settle();
    }
    rig.assert_holds(QUEUE, 0..COUNT);
    let disk = rig.disk.clone();
    rig.close(Vec::new()).unwrap();
    let live = &Rig::open(&disk, 2, BUDGET_BYTES).unwrap().1.queues[0].live;
    assert!(live.range_count() < 1100 && (0..COUNT).step_by(2).all(|number| live.contains(MessageId(number))));
}

#[test]
fn a_queue_that_is_deleted_and_copied_in_again_has_its_new_messages_and_its_memo_after_a_restart() {
    let mut rig = Rig::new(DISK_BYTES, BUDGET_BYTES);
    rig.store.create(QUEUE, true);
    rig.store.append(&rig.run(500, 30, true), &[(QUEUE, MessageId(0))]);
    rig.settle();
    rig.store.delete(QUEUE);
    rig.settle();
    rig.fill(&[QUEUE], 0..20, true);
    rig.store.set_memo(QUEUE, "memo".into());
    let disk = rig.disk.clone();
    rig.close(Vec::new()).unwrap();
    let (mut rig, contents) = Rig::open(&disk, 2, BUDGET_BYTES).unwrap();
    assert_eq!((contents.queues[0].live.len(), &contents.queues[0].memo[..]), (20, &b"memo"[..]));
    rig.assert_holds(QUEUE, 0..20);
}

#[test]
fn a_batch_that_would_use_up_the_disk_does_not_fit_although_there_is_room() {
    let rig = Rig::new(DISK_BYTES, BUDGET_BYTES);
    assert!(rig.store.has_room(Claim::Publisher) && rig.store.fits(DISK_BYTES as usize / 2));
    assert!(!rig.store.fits((DISK_BYTES - SEGMENT_BYTES / 2) as usize));
}

#[test]
fn a_disk_that_a_torn_tail_has_filled_opens() {
    let mut rig = Rig::new(DISK_BYTES, BUDGET_BYTES);
    rig.fill(&[QUEUE], 0..10, true);
    rig.disk.remove("ballast").unwrap();
    let log = rig.disk.open("0000000001.log", Access::Write).unwrap();
    log.truncate(log.size().unwrap() + DISK_BYTES - rig.disk.used_bytes()).unwrap();
    Rig::open(&rig.disk, 2, BUDGET_BYTES).unwrap().0.assert_holds(QUEUE, 0..10);
}

#[test]
fn a_disk_that_an_unfinished_compaction_has_filled_opens() {
    let mut rig = Rig::new(DISK_BYTES, BUDGET_BYTES);
    rig.fill(&[QUEUE], 0..10, true);
    rig.disk.remove("ballast").unwrap();
    let disk = rig.disk.clone();
    rig.close(Vec::new()).unwrap();
    let rig = Rig::open(&disk, 2, BUDGET_BYTES).unwrap().0;
    rig.disk.open("0000000001.archive", Access::Write).unwrap().truncate(DISK_BYTES - rig.disk.used_bytes()).unwrap();
    Rig::open(&rig.disk, 2, BUDGET_BYTES).unwrap().0.assert_holds(QUEUE, 0..10);
}

#[test]
fn a_compaction_does_not_begin_if_its_space_has_been_taken_since_it_was_measured() {
    let sparse = QueueId(2);
    let (mut rig, count) = filled_with_a_quarter_in(sparse, true);
    rig.store.delete(sparse);
    rig.settle();
    let free_bytes = |rig: &Rig| DISK_BYTES - rig.disk.used_bytes();
    for _ in 0..5 {
        rig.stepper.tick();
        rig.disk.open("other", Access::Write).unwrap().truncate(free_bytes(&rig) - SEGMENT_BYTES * 7 / 8).unwrap();
        while rig.step() {
            assert!(free_bytes(&rig) >= SEGMENT_BYTES / 2);
        }
        rig.disk.remove("other").unwrap();
    }
    rig.pass_seconds(5);
    assert!(rig.store.has_room(Claim::Publisher));
    rig.assert_holds(QUEUE, 0..3 * count);
}

#[test]
fn a_full_disk_is_compacted_once_acks_have_made_the_survivors_fit() {
    let sparse = QueueId(2);
    let (mut rig, count) = filled_with_a_quarter_in(sparse, true);
    let leave_free = |rig: &Rig, bytes: u64| {
        let other = rig.disk.open("other", Access::Write).unwrap();
        other.truncate(other.size().unwrap() + DISK_BYTES - rig.disk.used_bytes() - bytes).unwrap();
    };
    leave_free(&rig, 0);
    rig.fill(&[sparse], count..count + 1000, true);
    rig.store.remove(sparse, ids(count, 1000));
    rig.pass_seconds(5);
    // Each segment keeps a little more than there is room for.
    (0..3 * count).step_by(30).for_each(|first| rig.store.remove(QUEUE, ids(first + 1, 29)));
    for _ in 0..10 {
        rig.stepper.tick();
        leave_free(&rig, SEGMENT_BYTES / 6);
        while rig.step() {
            leave_free(&rig, SEGMENT_BYTES / 6);
        }
    }
    assert!(rig.store.is_full(Claim::Publisher));
    (0..count).step_by(10).for_each(|first| rig.store.remove(sparse, ids(first + 1, 9)));
    rig.pass_seconds(30);
    assert!(rig.store.has_room(Claim::Publisher));
    rig.assert_holds(sparse, (0..count).step_by(10));
}

#[test]
fn logged_messages_wait_while_too_many_acks_wait_for_the_writer() {
    let (mut rig, transient) = (Rig::new(DISK_BYTES, DISK_BYTES as usize), QueueId(2));
    rig.fill(&[QUEUE], 0..2000, true);
    rig.fill(&[transient], 0..10, false);
    let acks = |&number: &u64| {
        let is_read = rig.store.read(QUEUE, MessageId(number)).is_some();
        rig.store.remove(QUEUE, ids(number, is_read.into()));
        rig.store.commit();
        is_read
    };
    let acked = (0..2000).take_while(acks).count() as u64;
    assert!((1000..1100).contains(&acked), "{acked}");
    assert!(rig.store.read(transient, MessageId(0)).is_some());
    rig.settle();
    assert_eq!(rig.store.take_loaded(), [QUEUE]);
    rig.assert_holds(QUEUE, acked..2000);
}

#[test]
fn with_a_backlog_that_cannot_be_spilled_and_publishers_waiting_behind_it_consumers_still_have_room() {
    let budget_bytes = 4 * DISK_BYTES as usize;
    let (mut rig, mut count) = (Rig::new(DISK_BYTES, budget_bytes), 0);
    while !rig.store.is_full(Claim::Publisher) {
        rig.fill(&[QUEUE], count..count + 100, false);
        count += 100;
    }
    let _windows = rig.budget.charge(budget_bytes / 2);
    assert!(rig.budget.is_short() && rig.store.has_room(Claim::Consumer));
    let _more = rig.budget.charge(budget_bytes / 2);
    assert!(rig.store.is_full(Claim::Consumer) && rig.store.headroom() == Headroom::Low);
    let _yet_more = rig.budget.charge(budget_bytes / 2);
    assert!(rig.store.headroom() == Headroom::Scarce && rig.store.has_room(Claim::DeadLetter));
    let _most = rig.budget.charge(budget_bytes);
    assert!(rig.store.is_full(Claim::DeadLetter));
}
