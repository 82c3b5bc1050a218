//! Begins a lap whenever a socket waits for one, once all else that the shard has to do has had its turn.

use std::future::poll_fn;
use std::time::Duration;

use warren_runtime::{Contention, Shard};

use super::{Shared, act};
use crate::limits::{FLIGHT_TIME, STORM_PAUSE};

pub(super) async fn run(shared: Shared, shard: Shard) {
    let (mut began, mut contention) = (shard.time_awake(), Contention::default());
    // Light sockets alone can keep much in flight, so floods have a lap by this time in any case.
    let mut floods_due = Duration::ZERO;
    loop {
        poll_fn(|context| shared.borrow_mut().turns.poll_waiting(true, context)).await;
        tokio::task::yield_now().await;
        let pause = || shared.borrow().front.flood_pause();
        let mut may_read = true;
        // With a core to itself it would gain nothing by waiting.
        if let Some(time) = pause().filter(|_| shard.uptime() < floods_due && contention.holds(&shard)) {
            let waiting = poll_fn(|context| {
                let may_read = pause().is_none();
                shared.borrow_mut().turns.poll_waiting(may_read, context)
            });
            _ = tokio::time::timeout(time.min(floods_due.saturating_sub(shard.uptime())), waiting).await;
            may_read = act(&shared, |front| front.flood_pause().is_none());
        }
        if may_read {
            floods_due = shard.uptime() + FLIGHT_TIME;
        }
        let before = std::mem::replace(&mut began, shard.time_awake());
        let driver = &mut *shared.borrow_mut();
        driver.turns.begin_lap(began.saturating_sub(before), may_read);
        if driver.crowd.is_serving(shard.uptime()) && driver.turns.shut_crowded_door() {
            tokio::task::spawn_local(open_door_soon(shared.clone()));
        }
    }
}

async fn open_door_soon(shared: Shared) {
    tokio::time::sleep(STORM_PAUSE).await;
    shared.borrow_mut().turns.open_door();
}
