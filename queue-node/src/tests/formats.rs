//! Every later release must open what this one stores for a replica.

use std::fs;
use std::path::Path;
use std::time::Duration;

use warren_proto::parcel::{Command, Operation, Outcome, Parcel, Routed, Subscription};
use warren_proto::{ConsumerId, NodeId};
use warren_store::disk::{Access, Disk};
use warren_store::is_scratch;

use super::group::*;
use super::rig::{ids_of, terms};
use super::volume::{blank, write};

/// A majority, from which the third replica is rebuilt.
const KEPT: [NodeId; 2] = [A, B];

fn first_batch(group: &mut Group) -> Routed {
    let mut batch = group.batch(0..5);
    batch.stamp.flow.serial = u64::MAX;
    batch
}

/// Leaves a checkpoint with a vote, members, a flow's mark and a memo, and entries that have to be replayed.
async fn write_what_the_fixture_holds(group: &mut Group) {
    let batch = first_batch(group);
    group.confirm(batch).await;
    group.request(Operation::Subscribe(Subscription { prefetch: 2, ..terms(9) })).await;
    group.pass(Duration::from_secs(7)).await;
    let ids = ids_of(&group.heard.seen()[..1]);
    group.send(
        A,
        Parcel::Command(Command::Settle {
            consumer: ConsumerId(9),
            outcome: Outcome::Ack,
            ids,
            catalog: super::rig::INDEX,
        }),
    );
    group.publish(5..8).await;
    group.pass(Duration::from_millis(100)).await;
}

async fn kill_all(group: &mut Group) {
    for node in [A, B, C] {
        group.kill(node).await;
    }
    group.until(|group| group.leader.is_none()).await;
}

async fn assert_holds_what_the_fixture_does(group: &mut Group) {
    group.volume(C).folders().own = None;
    [A, B, C].into_iter().for_each(|node| group.start(node));
    group.heard.0.clear();
    let repeated = first_batch(group);
    group.confirm(repeated).await;
    group.assert_holds(1..8).await;
    let redelivered = group.heard.seen().into_iter().filter(|seen| seen.redelivered).map(|seen| seen.number);
    assert_eq!(Vec::from_iter(redelivered), [1, 2]);
}

/// With `WARREN_KEEP_FIXTURE=DIR` it also leaves a copy, which is how the fixture of a new format is made.
#[tokio::test(start_paused = true)]
async fn replicas_open_whole() {
    with_group(async |group| {
        write_what_the_fixture_holds(group).await;
        kill_all(group).await;
        for (node, fixture) in
            KEPT.into_iter().filter_map(|node| Some((node, std::env::var_os("WARREN_KEEP_FIXTURE")?)))
        {
            let (disk, folder) = (group.volume(node).backup(), Path::new(&fixture).join(node.0.to_string()));
            fs::create_dir_all(&folder).unwrap();
            for (name, size) in disk.list().unwrap().into_iter().filter(|(name, _)| !is_scratch(name)) {
                let bytes = disk.open(&name, Access::Read).unwrap().read_at(0, size as usize).unwrap();
                fs::write(folder.join(name), bytes).unwrap();
            }
        }
        assert_holds_what_the_fixture_does(group).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn replicas_of_format_1_open_whole() {
    with_group(async |group| {
        group.until(|group| group.plan().is_settled()).await;
        kill_all(group).await;
        for node in KEPT {
            let (disk, fixture) = (blank(), Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1"));
            for file in fs::read_dir(fixture.join(node.0.to_string())).unwrap().map(Result::unwrap) {
                write(&disk, file.file_name().to_str().unwrap(), &fs::read(file.path()).unwrap());
            }
            group.volume(node).folders().own = Some(disk);
        }
        assert_holds_what_the_fixture_does(group).await;
    })
    .await;
}
