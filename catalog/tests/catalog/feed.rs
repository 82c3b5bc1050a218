//! Feeds, snapshots and history.

use std::sync::Arc;

use warren_catalog::*;
use warren_proto::CatalogIndex;

use crate::machine::Machine;
use crate::support::*;

fn numbered(index: u64) -> Arc<Update> {
    Arc::new(Update::new(CatalogIndex(index), Vec::new()))
}

#[test]
fn an_update_is_freed_when_the_last_cursor_has_passed_it() {
    let mut feed = Feed::default();
    let mut cursors = [feed.cursor(), feed.cursor()];
    let update = numbered(1);
    feed.publish(update.clone());
    for cursor in &mut cursors {
        assert_eq!(Arc::strong_count(&update), 2);
        assert_eq!((cursor.try_next(), cursor.has_news()), (Some(update.clone()), false));
    }
    assert_eq!(Arc::strong_count(&update), 1);
}

#[test]
fn a_cursor_that_is_far_behind_can_be_dropped() {
    let (mut feed, update) = (Feed::default(), numbered(1));
    let cursor = feed.cursor();
    (0..200_000).for_each(|_| feed.publish(update.clone()));
    drop(cursor);
    assert_eq!(Arc::strong_count(&update), 1);
}

#[tokio::test]
async fn a_cursor_on_another_thread_is_woken_for_every_update() {
    let mut feed = Feed::default();
    let mut cursor = feed.cursor();
    let writer = std::thread::spawn(move || (0..20_000).for_each(|index| feed.publish(numbered(index))));
    for index in 0..20_000 {
        cursor.news().await;
        assert_eq!(cursor.try_next().unwrap().index.0, index);
    }
    writer.join().unwrap();
}

#[test]
fn a_snapshot_replays_from_what_existed_at_the_horizon() {
    let mut machine = Machine::whole();
    let old = created(machine.ask(queue("old")));
    machine.make([exchange("x", "direct"), queue("kept"), Request::Bind(to_queue("x", "old", ""))]);
    let (horizon, then) = (machine.index(), machine.state.updates_after(None));
    machine.make([Request::DeleteQueue(old.id), queue("old"), Request::Bind(to_queue("x", "kept", ""))]);
    machine.make([delete_exchange("x", false)]);
    machine.apply(&Command::Horizon(horizon));

    let replay = machine.state.updates_after(None)[0].replay().unwrap();
    assert_eq!((replay[0].index, &replay[0].changes), (horizon, &then[0].changes));
    assert_eq!(replay[1..], machine.state.updates_after(Some(horizon)));
    assert_eq!(replay.len(), 6);
}

#[test]
fn history_is_kept_above_the_horizon_and_a_follower_below_it_starts_over() {
    let mut machine = Machine::whole();
    let start = machine.index();
    machine.make((0..5000).map(|number| queue(&number.to_string())));
    assert_eq!(machine.state.updates_after(Some(start)).len(), 5000);
    let recent = machine.index();
    machine.apply(&Command::Horizon(recent));
    assert!(matches!(&*machine.state.updates_after(Some(start)), [only] if only.snapshot.is_some()));
    assert_eq!(machine.state.updates_after(Some(CatalogIndex(recent.0 - 10))).len(), 11);
}
