//! Drives a node's datagram streams from its inbox, its sockets, the catalog's feed and the clock.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};
use warren_catalog::{Change, Cursor, Node, Update};
use warren_proto::parcel::Parcel;
use warren_proto::{NodeId, Port};
use warren_runtime::{Phase, Shard, Stage};
use warren_transport::datagram::{Medium, Neighbour, Sockets, Station, StreamKey, Terms};
use warren_transport::{ClusterKey, Event, Inbox, Outbox, Switchboard};

use crate::inbound::Inbound;
use crate::outbound::Outbound;

/// Events, or updates, that are handled in a row.
const MAX_ROUND: usize = 256;

/// How long a node that has sent anything goes on when it stops, so that its last datagrams can be asked for again.
const LINGER: Duration = Duration::from_millis(200);

/// How often losses are logged, and a name that cannot be looked up is tried again.
const PATIENCE: Duration = Duration::from_secs(1);

/// What the service is started with.
#[derive(Debug)]
pub struct Config {
    /// The terms of each way that routers know, by its number.
    pub terms: Vec<Terms>,
    /// Bound for those terms.
    pub sockets: Sockets,
    /// What datagrams are sealed with.
    pub key: ClusterKey,
    /// Whether the node has a router, and so sends.
    pub sends: bool,
}

struct Service {
    shard: Shard,
    inbox: Inbox,
    outbox: Outbox,
    catalog: Cursor,
    station: Station,
    outbound: Outbound,
    inbound: Inbound,
    nodes: BTreeMap<NodeId, Arc<Node>>,
    lookups: JoinSet<(Arc<Node>, Option<SocketAddr>)>,
    switchboard: Switchboard,
    /// The losses that have been logged, and when.
    logged: (BTreeMap<NodeId, u64>, Instant),
    has_sent: bool,
    alarm: Pin<Box<Sleep>>,
}

/// Sends and receives this node's datagrams until it is stopping.
pub async fn run(shard: Shard, switchboard: Switchboard, catalog: Cursor, config: Config) -> io::Result<()> {
    let (Config { terms, sockets, key, sends }, now) = (config, Instant::now());
    let (inbox, outbox) = switchboard.open(warren_transport::Service::Cast, 0);
    let mut station = Station::new(sockets, terms.clone(), key, shard.session(), now)?;
    // A group's stream beats from the start, so that a node which joins knows its place before the first message.
    for (terms, _) in terms.iter().enumerate().filter(|(_, it)| sends && matches!(it.medium, Medium::Multicast(_))) {
        station.sender(StreamKey { terms, to: None }, now);
    }
    let mut stopping = pin!(shard.shutdown().reached(Phase::Stopping));
    let mut service = Service {
        inbound: Inbound::new(shard.clone()),
        shard: shard.clone(),
        inbox,
        outbox,
        catalog,
        station,
        outbound: Outbound::default(),
        nodes: BTreeMap::new(),
        lookups: JoinSet::new(),
        switchboard,
        logged: (BTreeMap::new(), now),
        has_sent: false,
        alarm: Box::pin(sleep(Duration::ZERO)),
    };
    poll_fn(|context| {
        shard.meter(Stage::Link).time(|| service.round(context));
        stopping.as_mut().poll(context)
    })
    .await;
    if service.has_sent {
        let rounds = poll_fn(|context| {
            service.round(context);
            Poll::<()>::Pending
        });
        let _ = timeout(LINGER, rounds).await;
    }
    service.log_losses();
    Ok(())
}

impl Service {
    /// Does what is due, and arranges to be woken when more is.
    fn round(&mut self, context: &mut Context<'_>) {
        let now = Instant::now();
        let mut is_busy = self.take_events(context, now);
        let Self { station, inbound, outbound, outbox, switchboard, .. } = self;
        outbound.send(station, now, |to, verdict| _ = outbox.send(Port::Cast, to, Parcel::Settled(verdict)));
        // Sending may have made room.
        is_busy |= outbound.can_pack(station, now);

        let note = |from, intake| switchboard.note_datagrams(from, intake);
        station.end_streams(now, &mut |unit| inbound.add(unit), note);
        let has_room = inbound.has_room();
        is_busy |= station.poll_receive(context, has_room, now, &mut |unit| inbound.add(unit)).is_ready();
        if has_room {
            station.ask(now, &mut |unit| inbound.add(unit), note);
        }
        inbound.flush(now, outbox);

        let due = inbound.deadline().into_iter().fold(station.deadline(has_room), Instant::min);
        if now >= self.logged.1 + PATIENCE {
            self.logged.1 = now;
            self.log_losses();
        }
        if self.alarm.is_elapsed() || due < self.alarm.deadline().into_std() {
            self.alarm.as_mut().reset(due.into());
        }
        if self.alarm.as_mut().poll(context).is_ready() || is_busy {
            context.waker().wake_by_ref();
        }
    }

    /// Says whether it left any.
    fn take_events(&mut self, context: &mut Context<'_>, now: Instant) -> bool {
        for _ in 0..MAX_ROUND {
            if self.catalog.poll_news(context).is_ready() {
                self.catalog.try_next().into_iter().for_each(|update| self.handle_update(&update, now));
            } else if let Poll::Ready(Some(Ok((node, resolved)))) = self.lookups.poll_join_next(context) {
                if self.nodes.get(&node.id).is_some_and(|known| Arc::ptr_eq(known, &node)) {
                    self.introduce(node, resolved, PATIENCE, now);
                }
            } else if let Poll::Ready(event) = self.inbox.poll_recv(context) {
                self.handle_event(event);
            } else {
                return false;
            }
        }
        true
    }

    fn handle_event(&mut self, event: Event) {
        let Event::Parcel { from, parcel, .. } = event else { return };
        match (from.port, parcel) {
            (_, Parcel::Cast(cast)) => {
                self.has_sent = true;
                self.outbound.add(*cast);
            }
            (Port::Partition(partition), answer) => self.inbound.handle_answer(partition, answer),
            _ => {}
        }
    }

    fn handle_update(&mut self, update: &Update, now: Instant) {
        let was_registered = self.inbound.since().is_some();
        self.inbound.handle_update(update);
        let mut changed = Vec::new();
        if update.snapshot.is_some() {
            changed.extend(std::mem::take(&mut self.nodes).into_keys());
        }
        for change in &update.changes {
            let (Change::NodeSet(node) | Change::NodeRemoved(node)) = change else { continue };
            self.nodes.remove(&node.id);
            if matches!(change, Change::NodeSet(_)) && node.id != self.shard.node() {
                self.nodes.insert(node.id, node.clone());
            }
            changed.push(node.id);
        }
        if !was_registered {
            changed.extend(self.nodes.keys());
        }
        for id in changed {
            match self.nodes.get(&id).cloned() {
                Some(node) => {
                    let resolved = node.profile.address.as_ref().and_then(|address| address.parse().ok());
                    self.introduce(node, resolved, Duration::ZERO, now);
                }
                None => self.station.set_neighbour(id, None, now),
            }
        }
    }

    /// Tells the station of a node. If its address is not `resolved`, it is looked up after a `pause`.
    fn introduce(&mut self, node: Arc<Node>, resolved: Option<SocketAddr>, pause: Duration, now: Instant) {
        let Some((address, since)) = node.profile.address.clone().zip(self.inbound.since()) else { return };
        let neighbour =
            Neighbour { session: node.session, address: address.clone(), resolved, is_younger: node.since > since };
        self.station.set_neighbour(node.id, Some(neighbour), now);
        if resolved.is_none() && node.live {
            self.lookups.spawn(async move {
                sleep(pause).await;
                let found = tokio::net::lookup_host(address).await;
                (node, found.into_iter().flatten().min_by_key(SocketAddr::is_ipv6))
            });
        }
    }

    fn log_losses(&mut self) {
        let logged = std::mem::take(&mut self.logged.0);
        for link in self.switchboard.read_links() {
            self.logged.0.insert(link.peer, link.datagrams.missed);
            let missed = link.datagrams.missed.saturating_sub(logged.get(&link.peer).copied().unwrap_or(0));
            if missed > 0 {
                let sender = self.nodes.get(&link.peer).map_or("a node that has left", |node| &node.name);
                tracing::warn!("missed {missed} messages that {sender} sent as datagrams");
            }
        }
        if let dropped @ 1.. = std::mem::take(&mut self.inbound.dropped) {
            self.shard.meter(Stage::Link).refuse(dropped);
            tracing::warn!(
                "dropped {dropped} messages that came as datagrams, because their partition did not take them"
            );
        }
    }
}
