//! What a replicated partition promises.

use std::time::Duration;

use tokio::time::Instant;
use warren_proto::parcel::{Operation, Parcel};
use warren_store::disk::{Access, Disk, Faults, SimulatedDisk};

use super::group::*;
use super::rig::terms;
use super::volume::{DISK_BYTES, write};

/// Longer than any election, or the return of a replica that has a short log to catch up on.
const A_WHILE: Duration = Duration::from_secs(5);

/// Shows that `C` has become a voter that holds everything, by making it the only source of the messages.
async fn assert_c_is_whole(group: &mut Group, count: u32) {
    group.pass(A_WHILE).await;
    group.kill(B).await;
    group.publish(count..count + 1).await;
    group.kill(A).await;
    group.start(B);
    group.until(|group| group.leader == Some(C)).await;
    group.assert_holds(0..count + 1).await;
}

#[tokio::test(start_paused = true)]
async fn confirms_go_on_within_a_second_of_the_leaders_death_and_leadership_returns() {
    with_group(async |group| {
        group.publish(0..300).await;
        let killed = Instant::now();
        group.kill(A).await;
        group.publish(300..400).await;
        assert!(killed.elapsed() < Duration::from_secs(1), "{:?}", killed.elapsed());
        group.start(A);
        group.until(|group| group.leader == Some(A)).await;
        group.assert_holds(0..400).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_is_elected_although_saving_the_votes_outlasts_an_election_timeout() {
    for delay in [300, 500, 1000].map(Duration::from_millis) {
        with_group(async |group| {
            group.publish(0..1).await;
            [B, C].into_iter().for_each(|node| group.volume(node).folders().delay = delay);
            let killed = Instant::now();
            group.kill(A).await;
            group.publish(1..2).await;
            assert!(killed.elapsed() < 10 * delay, "{:?} with syncs of {delay:?}", killed.elapsed());
            group.assert_holds(0..2).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopping_leader_hands_over_without_an_election_timeout() {
    with_group(async |group| {
        group.publish(0..100).await;
        group.pass(A_WHILE).await;
        let stopped = Instant::now();
        group.stop(A).await;
        group.publish(100..200).await;
        assert!(stopped.elapsed() < Duration::from_millis(100), "{:?}", stopped.elapsed());
        group.assert_holds(0..200).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_neither_confirms_nor_delivers() {
    with_group(async |group| {
        group.publish(0..1).await;
        [(A, B), (A, C), (B, A), (C, A)].into_iter().for_each(|(from, to)| group.mute(from, to));
        group.request(Operation::Subscribe(terms(7))).await;
        let lost = group.batch(1000..1001);
        group.send(A, Parcel::Routed(lost.clone()));
        group.pass(A_WHILE).await;
        assert!(!group.is_confirmed(&lost));
        assert_eq!(group.heard.numbers_for(7), [0]);
        assert!(group.heard.0.contains(&Parcel::EpochFailed(lost.stamp.flow, lost.stamp.epoch)));

        group.publish(1..3).await;
        group.heal().await;
        group.until(|group| group.leader == Some(A)).await;
        group.assert_holds(0..3).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_lease_has_lapsed_delivers_nothing_that_it_holds() {
    with_group(async |group| {
        group.publish(0..1).await;
        [(B, A), (C, A)].into_iter().for_each(|(from, to)| group.mute(from, to));
        group.pass(Duration::from_millis(600)).await;
        assert_eq!(group.leader, Some(A));
        // It goes on being heard, so its followers elect another only because it gives up.
        group.request(Operation::Inspect).await;
        assert_ne!(group.leader, Some(A));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_confirm_waits_for_a_majority_of_disks_and_for_no_more() {
    with_group(async |group| {
        group.volume(C).folders().hung = true;
        group.publish(0..300).await;
        group.volume(B).folders().hung = true;
        let batch = group.batch(300..301);
        group.send(A, Parcel::Routed(batch.clone()));
        group.pass(A_WHILE).await;
        assert!(!group.is_confirmed(&batch));
        group.volume(C).folders().hung = false;
        group.until(|group| group.is_confirmed(&batch)).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_disk_hangs_makes_way() {
    with_group(async |group| {
        group.volume(A).folders().hung = true;
        group.publish(0..1000).await;
        assert_ne!(group.leader, Some(A));
        group.assert_holds(0..1000).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_sent_again_to_the_next_leader_arrives_once() {
    with_group(async |group| {
        let batch = group.batch(0..5);
        group.confirm(batch.clone()).await;
        group.heard.0.clear();
        group.kill(A).await;
        group.confirm(batch).await;
        group.assert_holds(0..5).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn confirmed_messages_survive_power_loss_on_every_node() {
    with_group(async |group| {
        for round in 0..3 {
            group.publish(round * 1000..(round + 1) * 1000).await;
            for node in [A, B, C] {
                group.kill(node).await;
            }
            [A, B, C].into_iter().for_each(|node| group.start(node));
        }
        group.assert_holds(0..3000).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_wiped_replica_is_rebuilt_from_a_snapshot() {
    with_group(async |group| {
        group.publish(0..2000).await;
        group.pass(A_WHILE).await;
        group.kill(C).await;
        group.volume(C).folders().own = None;
        group.start(C);
        group.publish(2000..3000).await;
        assert_c_is_whole(group, 3000).await;
        assert_eq!(group.volume(C).folders().swaps, 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_wiped_replica_helps_no_stale_one_to_win() {
    with_group(async |group| {
        group.kill(B).await;
        group.publish(0..10).await;
        group.kill(A).await;
        group.kill(C).await;
        group.volume(A).folders().own = None;
        [A, B].into_iter().for_each(|node| group.start(node));
        group.pass(2 * A_WHILE).await;
        assert_eq!(group.leader, None);
        group.start(C);
        group.assert_holds(0..10).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_damaged_replica_is_set_aside_and_rebuilt() {
    with_group(async |group| {
        group.publish(0..2000).await;
        group.stop(C).await;
        let disk = group.volume(C).folders().own.clone().unwrap();
        let (largest, size) =
            disk.list().unwrap().into_iter().filter(|it| it.0.ends_with(".log")).max_by_key(|it| it.1).unwrap();
        disk.open(&largest, Access::Write).unwrap().truncate(size / 2).unwrap();
        group.start(C);
        assert_c_is_whole(group, 2000).await;
        assert!(group.volume(C).folders().aside.is_some());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn replicas_whose_disks_all_fail_for_a_while_keep_their_folders() {
    with_group(async |group| {
        group.publish(0..100).await;
        let disks = [A, B, C].map(|node| group.volume(node).folders().own.clone().unwrap());
        disks.iter().for_each(|disk| disk.set_faults(Faults { io_error: 1., ..Faults::default() }));
        group.pass(A_WHILE).await;
        assert_eq!(group.leader, None);
        disks.iter().for_each(|disk| disk.set_faults(Faults::default()));
        assert!([A, B, C].into_iter().all(|node| group.volume(node).folders().aside.is_none()));
        group.assert_holds(0..100).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_does_not_report_its_old_members_as_the_present_ones() {
    with_group(async |group| {
        group.start(D);
        for other in [B, C, D] {
            group.mute(A, other);
            group.mute(other, A);
        }
        group.until(|group| group.leader.is_some_and(|leader| leader != A)).await;
        group.change_plan(|plan| (plan.replicas, plan.joining, plan.leaving) = (vec![A, B, C, D], vec![D], vec![]));
        group.until(|group| group.plan().is_settled()).await;
        for node in [B, C] {
            group.kill(node).await;
        }
        group.change_plan(|plan| (plan.replicas, plan.leaving) = (vec![A, B, C], vec![D]));
        group.pass(A_WHILE).await;
        assert!(!group.plan().is_settled() && group.volume(D).folders().own.is_some());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_restored_from_a_backup_is_noticed_and_rebuilt() {
    with_group(async |group| {
        group.publish(0..100).await;
        let backup = group.volume(C).backup();
        group.publish(100..200).await;
        group.kill(C).await;
        group.volume(C).folders().own = Some(backup);
        group.start(C);
        assert_c_is_whole(group, 200).await;
        assert!(group.volume(C).folders().aside.is_some());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_restored_leader_and_a_follower_that_lags_do_not_outvote_the_replica_that_has_everything() {
    with_group(async |group| {
        group.publish(0..100).await;
        let backup = group.volume(A).backup();
        group.kill(B).await;
        group.publish(100..200).await;
        group.kill(A).await;
        group.kill(C).await;
        group.volume(A).folders().own = Some(backup);
        [A, B].into_iter().for_each(|node| group.start(node));
        // So that `C` would be the last to stand.
        group.pass(Duration::from_millis(800)).await;
        group.start(C);
        group.assert_holds(0..200).await;
    })
    .await;
}

/// Stops `C`, and passes more through the others than they keep for it.
async fn leave_c_behind(group: &mut Group) {
    group.kill(C).await;
    for _ in 0..2 * DISK_BYTES / (1000 * 255) {
        group.publish(0..1000).await;
        group.request(Operation::Purge).await;
    }
}

/// Has another file take all but an eighth of `C`'s disk.
fn crowd_c(group: &mut Group) -> SimulatedDisk {
    let disk = group.volume(C).folders().own.clone().unwrap();
    write(&disk, "other", &vec![0; (DISK_BYTES - disk.used_bytes() - DISK_BYTES / 8) as usize]);
    disk
}

#[tokio::test(start_paused = true)]
async fn the_log_is_not_kept_for_ever_for_a_replica_that_is_away() {
    with_group(async |group| {
        leave_c_behind(group).await;
        group.publish(0..100).await;
        group.start(C);
        assert_c_is_whole(group, 100).await;
        assert_eq!(group.volume(C).folders().swaps, 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn publishers_wait_while_a_followers_disk_is_low() {
    with_group(async |group| {
        let disk = crowd_c(group);
        group.pass(A_WHILE).await;
        let batch = group.batch(0..1);
        group.send(A, Parcel::Routed(batch.clone()));
        group.pass(A_WHILE).await;
        assert!(!group.is_confirmed(&batch));
        disk.remove("other").unwrap();
        group.until(|group| group.is_confirmed(&batch)).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_whose_disk_is_too_low_for_the_snapshot_that_it_needs_holds_nobody_back() {
    with_group(async |group| {
        group.publish(0..1).await;
        leave_c_behind(group).await;
        crowd_c(group);
        group.volume(C).folders().cannot_stage = true;
        group.start(C);
        group.pass(A_WHILE).await;
        group.publish(0..100).await;
        assert_eq!(group.volume(C).folders().swaps, 0);
        group.volume(C).folders().cannot_stage = false;
        group.until(|group| group.volume(C).folders().swaps == 1).await;
        assert_c_is_whole(group, 100).await;
    })
    .await;
}

/// Has `C` come back to a backlog that its disk has no room for, and gives that disk and the backlog's length.
async fn strand_c(group: &mut Group) -> (SimulatedDisk, u32) {
    group.publish(0..1).await;
    group.kill(C).await;
    let (disk, count) = (crowd_c(group), 1 + 100 * (DISK_BYTES / 4 / (100 * 255)) as u32);
    for first in (1..count).step_by(100) {
        group.publish(first..first + 100).await;
    }
    group.start(C);
    group.pass(A_WHILE).await;
    assert!(disk.used_bytes() < DISK_BYTES - DISK_BYTES / 16, "{} bytes are used", disk.used_bytes());
    (disk, count)
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_has_no_room_for_what_it_has_missed_holds_nobody_back_and_goes_on_when_it_has() {
    with_group(async |group| {
        let (disk, count) = strand_c(group).await;
        group.publish(count..count + 100).await;
        disk.remove("other").unwrap();
        assert_c_is_whole(group, count + 100).await;
        assert_eq!(group.volume(C).folders().swaps, 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_has_no_room_for_what_it_has_missed_gets_a_snapshot_once_the_backlog_is_gone() {
    with_group(async |group| {
        strand_c(group).await;
        assert_a_purge_frees_c(group).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_has_used_its_last_room_in_vain_for_a_majority_still_gets_that_snapshot() {
    with_group(async |group| {
        let (disk, _) = strand_c(group).await;
        // Room for one append, which is half of what it has missed.
        disk.remove("other").unwrap();
        write(&disk, "other", &vec![0; (DISK_BYTES - disk.used_bytes() - DISK_BYTES / 6) as usize]);
        group.kill(B).await;
        group.until(|_| disk.used_bytes() > DISK_BYTES - DISK_BYTES / 16).await;
        group.pass(A_WHILE).await;
        group.start(B);
        assert_a_purge_frees_c(group).await;
    })
    .await;
}

async fn assert_a_purge_frees_c(group: &mut Group) {
    group.request(Operation::Purge).await;
    group.until(|group| group.volume(C).folders().swaps == 1).await;
    group.publish(0..100).await;
    assert_c_is_whole(group, 100).await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_with_a_very_low_disk_takes_the_little_that_it_has_missed_when_there_is_no_majority_without_it() {
    with_group(async |group| {
        group.publish(0..1).await;
        group.kill(C).await;
        group.publish(1..2).await;
        write(&crowd_c(group), "another", &vec![0; (DISK_BYTES / 8 - DISK_BYTES / 18) as usize]);
        group.start(C);
        group.pass(A_WHILE).await;
        group.kill(B).await;
        group.assert_holds(0..2).await;
        group.request(Operation::Purge).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_leaves_is_replaced_and_deletes_its_copy() {
    with_group(async |group| {
        group.publish(0..1000).await;
        group.start(D);
        group.pass(A_WHILE).await;
        assert!(group.volume(D).folders().own.is_none());
        group.change_plan(|plan| {
            (plan.node, plan.replicas, plan.joining, plan.leaving) = (D, vec![B, C, D], vec![D], vec![A])
        });
        group.publish(1000..2000).await;
        group.until(|group| group.plan().is_settled() && group.volume(A).folders().own.is_none()).await;
        group.kill(A).await;
        group.kill(B).await;
        group.until(|group| group.leader == Some(D)).await;
        group.assert_holds(0..2000).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_group_keeps_its_leader() {
    with_group(async |group| {
        let term = group.term;
        group.pass(10 * A_WHILE).await;
        assert_eq!((group.leader, group.term), (Some(A), term));
    })
    .await;
}
