//! Runs a [`Front`] on a shard: one task for each socket, one for the inbox and the catalog's feed, one that begins
//! laps, one that moves connections, and one for the rare things.

mod balance;
mod entrance;
mod greeter;
mod listener;
mod login;
mod native;
mod socket;
mod turns;
mod usher;

use std::cell::RefCell;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use balance::{Arrival, Usage};
use entrance::Socket;
pub use entrance::{Acceptor, Door, entrance};
use foldhash::HashMap;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};
use turns::Turns;
use warren_access::{Logins, Origin};
use warren_catalog::{Client, Cursor, HorizonPin, Report, Reporter};
use warren_proto::parcel::Parcel;
use warren_proto::{Port, Timestamp};
use warren_runtime::{Awaited, Phase, Shard, Stage};
use warren_transport::{Event, Inbox, Outbox};

use crate::{Config, ConnectionId, Crowd, Effect, Front, Migrant, Seat, Undelivered};

/// What a shard's tasks share. None of them holds it across an await.
struct Driver {
    front: Front,
    port: Port,
    outbox: Outbox,
    logins: Logins,
    catalog: Client,
    cursor: Cursor,
    horizon: HorizonPin,
    /// What was last reported of a drain, and where to.
    draining_clients: Option<usize>,
    reporter: Reporter,
    is_draining: watch::Sender<bool>,
    /// The front's time is that of day at the start, plus what a clock that never goes back has counted since.
    started: (Instant, Timestamp),
    sockets: HashMap<ConnectionId, Waker>,
    lines: HashMap<ConnectionId, Box<native::Attendant>>,
    shard: Shard,
    turns: Turns,
    usage: Usage,
    crowd: Arc<Crowd>,
    siblings: Arc<[mpsc::Sender<Arrival>]>,
    read_buffer: Vec<u8>,
    /// Small reads since anything was passed to a client.
    unanswered_reads: u32,
    /// What [`run`] is waiting for, and how to make it look again.
    watch: Watch,
    look_again: Rc<Notify>,
}

#[derive(Default)]
struct Watch {
    timer: Option<Timestamp>,
    lease: bool,
    emptiness: bool,
}

type Shared = Rc<RefCell<Driver>>;

impl Driver {
    /// Brings the front's time, lease and view up to date.
    fn refresh(&mut self) {
        self.front.set_time(self.started.1 + self.started.0.elapsed());
        let holds = self.catalog.lease().holds();
        self.catch_up();
        self.front.handle_lease(holds);
        if !holds && !std::mem::replace(&mut self.watch.lease, true) {
            self.look_again.notify_one();
        }
    }

    fn catch_up(&mut self) {
        while let Some(update) = self.cursor.try_next() {
            self.front.short_cut().inspect(|short_cut| short_cut.apply(&update));
            self.front.handle_update(&update);
        }
    }

    /// Carries out the front's effects. `running` is a connection whose task needs no waking.
    fn flush(&mut self, shared: &Shared, running: Option<ConnectionId>) {
        let mut has_asked = false;
        while let Some(effect) = self.front.poll_effect() {
            match effect {
                Effect::Send(to, parcel) => {
                    if to.node != self.shard.node() && !std::mem::replace(&mut has_asked, true) {
                        self.shard.expect(Awaited::Step);
                    }
                    let undelivered = Undelivered::of(&parcel);
                    if let (Err(_), Some(undelivered)) = (self.outbox.send(self.port, to, parcel), undelivered) {
                        self.front.handle_undelivered(to, undelivered);
                    }
                }
                Effect::Submit(ticket, request) => {
                    self.shard.expect(Awaited::Verdict);
                    let (shared, catalog) = (shared.clone(), self.catalog.clone());
                    spawn_local(async move {
                        let verdict = catalog.submit(request).await;
                        shared.borrow().shard.expect(Awaited::Step);
                        act(&shared, |front| front.handle_verdict(ticket, verdict));
                    });
                }
                Effect::CheckLogin(id, attempt) => self.check_login(shared, id, *attempt),
                Effect::Wake(id) if running == Some(id) => {}
                Effect::Wake(id) => match self.sockets.get(&id) {
                    Some(task) => task.wake_by_ref(),
                    None => {
                        self.end_intake();
                        self.lines.get_mut(&id).into_iter().for_each(|line| line.handle_wake(&mut self.front));
                    }
                },
            }
        }
        self.horizon.set(self.front.oldest_catalog());
        let clients = self.front.draining_clients();
        if std::mem::replace(&mut self.draining_clients, clients) != clients {
            self.is_draining.send_replace(clients.is_some());
            self.reporter.set(clients.into_iter().map(|count| Report::Clients(count as u64)).collect());
        }
        let is_sooner = self.front.next_timer().is_some_and(|next| self.watch.timer.is_none_or(|set| next < set));
        if is_sooner || (self.watch.emptiness && self.front.is_empty()) {
            self.look_again.notify_one();
        }
    }

    fn take_migrant(&mut self, shared: &Shared, id: ConnectionId) -> Option<Migrant> {
        let migrant = self.front.take_migrant(id);
        self.flush(shared, None);
        migrant
    }

    fn handle_event(&mut self, event: Event) {
        // A reply may speak of a change that has only just reached the feed.
        self.catch_up();
        match event {
            // A client made up a reply address on a shard that does not exist.
            Event::Parcel { to, parcel: Parcel::Routed(_), .. } if to != self.port => {}
            Event::Parcel { from, parcel, .. } => self.front.handle_parcel(from, parcel),
            Event::Up(node) => self.front.handle_link(node, true),
            Event::Down(node) => self.front.handle_link(node, false),
        }
    }
}

/// Does one thing to an up-to-date front, and carries out its effects.
fn act<T>(shared: &Shared, action: impl FnOnce(&mut Front) -> T) -> T {
    let mut driver = shared.borrow_mut();
    driver.refresh();
    let result = action(&mut driver.front);
    driver.flush(shared, None);
    result
}

/// One round of the inbox and the feed, which ends early if the inbox makes it yield. It is never ready.
fn poll_inbox(shared: &Shared, inbox: &mut Inbox, context: &mut Context<'_>) -> Poll<()> {
    let mut driver = shared.borrow_mut();
    driver.refresh();
    driver.front.short_cut().inspect(|short_cut| short_cut.set_open(false));
    while let Poll::Ready(event) = inbox.poll_recv(context) {
        // Effects wait for the end of the round, but none that was meant for a broken link may take its successor.
        let is_down = matches!(event, Event::Down(_));
        driver.handle_event(event);
        if is_down {
            driver.flush(shared, None);
        }
    }
    driver.flush(shared, None);
    driver.front.short_cut().inspect(|short_cut| short_cut.set_open(inbox.is_empty()));
    if driver.front.flood_pause().is_none() {
        driver.turns.resume_reading();
    }
    if driver.cursor.poll_news(context).is_ready() {
        context.waker().wake_by_ref();
    }
    Poll::Pending
}

fn admit(shared: &Shared, shard: &Shard, socket: Socket, mut origin: Origin) -> io::Result<()> {
    if let Socket::Tcp(socket) = &socket {
        origin.local = Some(socket.local_addr()?);
    }
    let id = act(shared, |front| front.handle_accept(shard.next_flow(), origin));
    socket::start(shared, id, socket, shard.index());
    Ok(())
}

/// Serves the sockets that come through `door`. Once the node is draining, it closes them, and returns when all that
/// they published is settled. It must run inside a `LocalSet`.
pub async fn run(
    shard: Shard,
    mut inbox: Inbox,
    outbox: Outbox,
    catalog: Client,
    cursor: Cursor,
    mut door: Door,
    config: Config,
) {
    // The standard hasher's keys come from the operating system's randomness.
    let [high, low] = [0, 1].map(|half| u128::from(RandomState::new().hash_one(half)));
    let (budget, unfinished, seed) = (shard.budget().clone(), door.unfinished, high << 64 | low);
    let seat = Seat {
        node: shard.node(),
        shard: shard.index(),
        shards: shard.count(),
        memory_bytes: shard.machine().memory_bytes,
        budget,
        unfinished,
        census: door.census,
        crowd: door.crowd.clone(),
        seed,
    };
    let (started, lease) = ((Instant::now(), warren_runtime::now()), catalog.lease().clone());
    let (look_again, is_restless) = (Rc::new(Notify::new()), config.is_restless);
    let shared = Rc::new(RefCell::new(Driver {
        front: Front::new(config, seat, started.1),
        port: Port::Front(shard.index()),
        outbox,
        logins: door.logins,
        horizon: catalog.pin(),
        draining_clients: None,
        reporter: catalog.reporter(),
        is_draining: door.is_draining,
        catalog,
        cursor,
        started,
        sockets: HashMap::default(),
        lines: HashMap::default(),
        shard: shard.clone(),
        turns: Turns::new(shard.preference().lap()),
        usage: Usage::default(),
        crowd: door.crowd,
        siblings: door.siblings,
        read_buffer: Vec::new(),
        unanswered_reads: 0,
        watch: Watch::default(),
        look_again: look_again.clone(),
    }));
    let inbox_task = spawn_local({
        let shared = shared.clone();
        let shard = shard.clone();
        poll_fn(move |context| shard.meter(Stage::Deliver).time(|| poll_inbox(&shared, &mut inbox, context)))
    });
    let usher_task = spawn_local(usher::run(shared.clone(), shard.clone()));
    let balance_task =
        (shard.count() > 1).then(|| spawn_local(balance::run(shared.clone(), shard.clone(), is_restless)));

    let (mut stop, mut draining) = (pin!(shard.shutdown().reached(Phase::Draining)), false);
    let mut expiries = lease.expiries();
    loop {
        let (timer, is_empty, lapsed) = act(&shared, |front| {
            front.handle_timers();
            (front.next_timer(), front.is_empty(), !front.is_leased())
        });
        if draining && is_empty {
            break;
        }
        shared.borrow_mut().watch = Watch { timer, lease: lapsed, emptiness: draining };
        let due = async {
            sleep_until(started.0 + timer.unwrap_or_default().since(started.1)).await;
            // Timers that were left over are due at once, and must not keep the shard's sockets waiting.
            tokio::task::yield_now().await;
        };
        tokio::select! {
            Some((socket, origin)) = door.sockets.recv(), if !draining => {
                let peer = origin.peer;
                if let Err(error) = admit(&shared, &shard, socket, origin) {
                    tracing::warn!(%peer, %error, "could not set up a connection");
                }
            }
            Some(arrival) = door.arrivals.recv(), if !draining => balance::receive(&shared, &shard, arrival),
            () = due, if timer.is_some() => {}
            () = look_again.notified() => {}
            () = lease.held(), if lapsed => {}
            count = lease.expired(expiries) => {
                expiries = count;
                act(&shared, Front::handle_lease_expired);
            }
            () = &mut stop, if !draining => {
                draining = true;
                act(&shared, Front::handle_shutdown);
            }
        }
    }
    [inbox_task, usher_task].into_iter().chain(balance_task).for_each(|task| task.abort());
}
