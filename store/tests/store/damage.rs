//! Damage inside synced data is never delivered and never skipped in silence.

use std::sync::Arc;

use fastrand::Rng;
use warren_proto::{IdSet, MessageId};
use warren_store::disk::{Access, Disk, SimulatedDisk};
use warren_store::{Inspection, Store, StoreError};

use crate::rig::{QUEUE, Rig, body, files_ending, ids};

const COUNT: u64 = 400;
const BUDGET_BYTES: usize = 4096;

/// A killed store, with an archive, sealed segments and an open one. All is synced.
fn filled() -> (SimulatedDisk, IdSet) {
    let mut rig = Rig::new(128 << 10, BUDGET_BYTES);
    rig.fill(&[QUEUE], 0..200, true);
    rig.store.remove(QUEUE, ids(5, 150));
    rig.pass_seconds(25);
    rig.fill(&[QUEUE], 200..COUNT, true);
    (0..50).for_each(|_| _ = rig.step());
    assert!(!files_ending(&rig.disk, ".archive").is_empty());
    (rig.disk, [ids(0, 5), ids(155, COUNT - 155)].into_iter().collect())
}

fn flip(disk: &SimulatedDisk, name: &str, offset: u64) {
    let file = disk.open(name, Access::Write).expect("the file is there");
    file.write_at(offset, &[file.read_at(offset, 1).expect("it reads")[0] ^ 0x10]).expect("it writes");
}

fn inspect(disk: &SimulatedDisk) -> Inspection {
    Inspection::of(Arc::new(disk.clone())).expect("the disk works")
}

/// What is live, after reading all of it back; or why the store stopped.
fn read_all(disk: &SimulatedDisk) -> Result<IdSet, String> {
    let (mut rig, contents) = Rig::open(disk, 2, BUDGET_BYTES).map_err(|error| error.to_string())?;
    let live = contents.queues.first().map(|queue| queue.live.clone()).unwrap_or_default();
    for number in live.ranges().flat_map(|ids| ids.start.0..ids.end.0) {
        let run = rig.read(QUEUE, MessageId(number));
        let run = run.ok_or_else(|| rig.store.failure().map(ToString::to_string).unwrap_or_default())?;
        assert_eq!(run.records.first().map(|record| record.body.to_vec()), Some(body(number)));
    }
    Ok(live)
}

/// The store either loses nothing, or names the file; and a repair then loses only what the check announced.
fn assert_honest(disk: &SimulatedDisk, name: &str, live: &IdSet) -> bool {
    let error = match read_all(disk) {
        Ok(found) => {
            assert_eq!(&found, live, "damage to {name} was skipped in silence");
            return false;
        }
        Err(error) => error,
    };
    assert!(error.contains(&format!("{name} is damaged at offset ")), "{error}");
    let inspection = inspect(disk);
    assert!(inspection.damage.iter().any(|damage| damage.path.as_os_str() == name));
    let (mut expected, exact, sound) = (live.clone(), !inspection.lost_history, inspection.sound_messages);
    inspection.losses.iter().flat_map(|loss| loss.ids.ranges()).for_each(|ids| _ = expected.remove(ids));
    inspection.repair().expect("it can be repaired");
    assert!(inspect(disk).is_sound());
    let found = read_all(disk).expect("a repaired store reads");
    assert_eq!(found.len(), sound);
    assert!(!exact || found == expected);
    true
}

#[test]
fn a_flipped_bit_anywhere_loses_nothing_or_stops_the_partition() {
    let (mut rng, mut stopped) = (Rng::with_seed(1), 0);
    for _ in 0..150 {
        let (disk, live) = filled();
        let files = [".log", ".archive", ".checkpoint"].map(|ending| files_ending(&disk, ending)).concat();
        let (name, size) = &files[rng.usize(..files.len())];
        let offset = [rng.u64(..*size), rng.u64(..*size), rng.u64(..80.min(*size)), size - rng.u64(1..80.min(*size))];
        flip(&disk, name, offset[rng.usize(..4)]);
        stopped += u32::from(assert_honest(&disk, name, &live));
    }
    assert!(stopped > 40, "only {stopped} flips hit live data");
}

#[test]
fn damage_to_the_very_last_commit_is_not_taken_for_a_torn_tail() {
    let (disk, live) = filled();
    let (name, size) = files_ending(&disk, ".log").pop().unwrap();
    let bytes = disk.open(&name, Access::Read).unwrap().read_at(0, size as usize).unwrap();
    let last = body(COUNT - 1);
    flip(&disk, &name, bytes.windows(last.len()).position(|window| window == last).unwrap() as u64);
    assert_eq!(inspect(&disk).losses[0].ids, [ids(COUNT - 10, 10)].into_iter().collect());
    assert!(assert_honest(&disk, &name, &live));
}

/// A closed store whose messages are all in log segments, and the largest of those.
fn logged() -> (SimulatedDisk, IdSet, (String, u64)) {
    let mut rig = Rig::new(1 << 20, BUDGET_BYTES);
    rig.fill(&[QUEUE], 0..COUNT, true);
    let disk = rig.disk.clone();
    rig.close(Vec::new()).expect("it closes");
    let largest = files_ending(&disk, ".log").into_iter().max_by_key(|(_, size)| *size).expect("a segment");
    (disk, [ids(0, COUNT)].into_iter().collect(), largest)
}

#[test]
fn a_damaged_or_missing_footer_costs_no_message() {
    for is_cut in [false, true] {
        let (disk, live, (name, size)) = logged();
        if is_cut {
            disk.open(&name, Access::Write).unwrap().truncate(size - 40).unwrap();
        } else {
            flip(&disk, &name, size - 40);
        }
        assert!(assert_honest(&disk, &name, &live));
        assert_eq!(read_all(&disk).unwrap(), live);
    }
}

#[test]
fn the_loss_of_the_open_segments_first_bytes_costs_only_what_was_there() {
    let mut rig = Rig::new(4 << 20, BUDGET_BYTES);
    rig.fill(&[QUEUE], 0..COUNT, true);
    let (disk, (name, _)) = (rig.disk.clone(), files_ending(&rig.disk, ".log").remove(0));
    disk.open(&name, Access::Write).unwrap().write_at(0, &[0; 512]).unwrap();
    let inspection = inspect(&disk);
    assert!(inspection.lost_history);
    inspection.repair().unwrap();
    assert_eq!(read_all(&disk).unwrap(), [ids(10, COUNT - 10)].into_iter().collect());
}

#[test]
fn a_bad_sector_in_a_checkpoint_costs_nothing() {
    let (disk, live) = filled();
    disk.spoil("a.checkpoint", 5).unwrap();
    assert_eq!(read_all(&disk).unwrap(), live);
    assert!(inspect(&disk).is_sound());
}

#[test]
fn a_bad_sector_in_the_open_segment_stops_the_partition_and_a_repair_keeps_the_rest() {
    for offset in [0, 10_000] {
        let mut rig = Rig::new(4 << 20, BUDGET_BYTES);
        rig.fill(&[QUEUE], 0..COUNT, true);
        let (disk, (name, _)) = (rig.disk.clone(), files_ending(&rig.disk, ".log").remove(0));
        disk.spoil(&name, offset).unwrap();
        assert!(read_all(&disk).unwrap_err().contains(&format!("cannot read {name}")));
        let inspection = inspect(&disk);
        assert!(!inspection.is_sound());
        inspection.repair().unwrap();
        let found = read_all(&disk).unwrap();
        assert!(found.len() >= COUNT - 70 && found.contains(MessageId(COUNT - 1)), "{found:?}");
    }
}

#[test]
fn a_missing_or_shortened_segment_is_noticed() {
    let files = |disk: &SimulatedDisk| [files_ending(disk, ".log"), files_ending(disk, ".archive")].concat();
    for (at, remove) in (0..files(&filled().0).len()).flat_map(|at| [(at, true), (at, false)]) {
        let (disk, live) = filled();
        let mut rig = Rig::open(&disk, 3, BUDGET_BYTES).unwrap().0;
        rig.fill(&[QUEUE], COUNT..COUNT + 10, true);
        rig.close(Vec::new()).unwrap();
        let live = live.ranges().chain([ids(COUNT, 10)]).collect();
        let (name, size) = files(&disk).into_iter().rev().nth(at).unwrap();
        if remove { disk.remove(&name) } else { disk.open(&name, Access::Write).unwrap().truncate(size / 2) }.unwrap();
        assert!(assert_honest(&disk, &name, &live), "{name}");
    }
}

#[test]
fn without_either_checkpoint_a_repair_finds_every_message_in_the_segments() {
    let (disk, live) = filled();
    ["a.checkpoint", "b.checkpoint"].into_iter().for_each(|name| flip(&disk, name, 22));
    assert!(read_all(&disk).unwrap_err().contains("a.checkpoint is damaged"));
    inspect(&disk).repair().unwrap();
    let found = read_all(&disk).unwrap();
    assert!(live.ranges().all(|ids| found.count_within(ids) == ids.len()));
}

#[test]
fn a_newer_format_is_refused_by_name() {
    for ending in [".checkpoint", ".log"] {
        let (disk, _) = filled();
        let (name, size) = files_ending(&disk, ending).pop().unwrap();
        let file = disk.open(&name, Access::Write).unwrap();
        // What the checksum after it covers: all of a checkpoint, and a segment's header.
        let mut bytes = file.read_at(0, if ending == ".log" { 24 } else { size as usize - 4 }).unwrap();
        bytes[8] += 1;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        file.write_at(0, &bytes).unwrap();
        let opened = Rig::open(&disk, 2, BUDGET_BYTES);
        assert!(matches!(opened, Err(StoreError::NewerFormat { version: 2, path }) if path.as_os_str() == &*name));
    }
}
