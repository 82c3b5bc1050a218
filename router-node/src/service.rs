//! Drives a [`Router`] from a shard's inbox, the catalog's feed and the clock.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use warren_catalog::Cursor;
use warren_proto::parcel::Parcel;
use warren_proto::wire::Wire;
use warren_proto::{Address, Port};
use warren_runtime::{Phase, Seldom, Shard, Stage, now};
use warren_transport::{Event, Inbox, Outbox, SendError};

use crate::{CastWay, Outlet, Router};

/// Events, or updates, that are handled in a row. Then the shard's other services have their turn.
const MAX_ROUND: usize = 64;

struct Service {
    router: Router,
    inbox: Inbox,
    catalog: Cursor,
    outlet: ShardOutlet,
}

struct ShardOutlet {
    port: Port,
    outbox: Outbox,
}

impl Outlet for ShardOutlet {
    fn send(&mut self, to: Address, parcel: Parcel) -> Result<(), SendError> {
        self.outbox.send(self.port, to, parcel)
    }
}

/// Routes on this shard until its node is stopping.
pub async fn run(shard: Shard, inbox: Inbox, outbox: Outbox, catalog: Cursor, ways: Vec<CastWay>) {
    let router = Router::new(shard.node(), shard.budget().clone()).casting(ways);
    let outlet = ShardOutlet { port: Port::Router(shard.index()), outbox };
    let mut service = Service { router, inbox, catalog, outlet };
    let mut stopping = pin!(shard.shutdown().reached(Phase::Stopping));
    let (mut timer, mut timer_due) = (Seldom::new(sleep(Duration::ZERO)), None);

    let meter = shard.meter(Stage::Route);
    let serve = poll_fn(|context| {
        let mut handled = 0;
        while handled < MAX_ROUND {
            // Updates go first, so that a batch from this node never has to wait for one.
            if service.catalog.poll_news(context).is_ready() {
                service.catch_up();
            } else if let Poll::Ready(event) = service.inbox.poll_recv(context) {
                if let Event::Parcel { parcel, .. } = &event {
                    parcel.messages().inspect(|&(_, count)| meter.batch(count.into()));
                }
                service.handle(event);
            } else {
                break;
            }
            handled += 1;
        }
        if handled == MAX_ROUND {
            context.waker().wake_by_ref();
        }
        if service.router.tidy() {
            // This wakes the task again, but only after the shard has looked at its sockets.
            let _ = pin!(tokio::task::yield_now()).poll(context);
        }
        while let Some(due) = service.router.next_tick() {
            if timer_due.replace(due) != Some(due) {
                timer.change().reset(Instant::now() + due.since(now()));
            }
            if Pin::new(&mut timer).poll(context).is_pending() {
                break;
            }
            timer_due = None;
            service.router.handle_tick(now(), &mut service.outlet);
        }
        stopping.as_mut().poll(context)
    });
    meter.time_polls(serve).await;

    while let Some(event) = service.inbox.try_recv() {
        while service.catch_up() {}
        service.handle(event);
    }
}

impl Service {
    /// Takes in the next update, and says whether there was one.
    fn catch_up(&mut self) -> bool {
        self.catalog.try_next().map(|update| self.router.handle_update(&update, now(), &mut self.outlet)).is_some()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Parcel { from, parcel, .. } => self.router.handle_parcel(from, parcel, now(), &mut self.outlet),
            Event::Up(node) => self.router.handle_up(node, &mut self.outlet),
            Event::Down(node) => self.router.handle_down(node, &mut self.outlet),
        }
    }
}
