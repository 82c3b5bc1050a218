use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use warren_proto::parcel::{Lane, Parcel};
use warren_proto::wire::Wire;
use warren_proto::{Address, NodeId, Port};
use warren_runtime::{Meter, StageCounts};

use crate::datagram::Intake;
use crate::gauges::{LinkReading, LinkTotals, PeerMeters};
use crate::mailbox::Mailbox;
use crate::{Inbox, MAX_ROUTER_WAITING_BYTES, MAX_WAITING_BYTES, Outbox};

/// Peers that have left and whose counters can still be read. Those of earlier ones are only in the totals.
pub(crate) const MAX_DEPARTED: usize = 64;

/// A kind of service. A node runs each of its kinds once on every shard, but has only one observer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Behind [`Port::Front`].
    Front,
    /// Behind [`Port::Router`].
    Router,
    /// Behind [`Port::Partition`].
    Queue,
    /// Behind [`Port::Observer`].
    Observer,
    /// Behind [`Port::Cast`].
    Cast,
}

/// The shard that serves `port` on a node with this many `shards`.
pub fn shard_of(port: Port, shards: u16) -> u16 {
    match port {
        Port::Front(number) | Port::Router(number) => number % shards,
        Port::Partition(partition) => (partition.0 % 256) as u16 % shards,
        Port::Observer | Port::Cast => 0,
    }
}

/// What waits in a service's mailbox.
pub(crate) enum Mail<P> {
    /// `link` is the serial of the link that brought it, or `None` within the node.
    Parcel {
        link: Option<u64>,
        from: Address,
        to: Port,
        parcel: P,
    },
    Up(Arc<Link<P>>),
    Down(NodeId),
}

/// What waits in a link's mailbox.
pub struct Outgoing<P> {
    /// The service that sends it.
    pub from: Port,
    /// The one that it is for, on the peer.
    pub to: Port,
    /// What is sent.
    pub parcel: P,
}

/// One connection to a peer, as services see it. The next connection to that peer is another link.
pub(crate) struct Link<P> {
    pub(crate) peer: NodeId,
    pub(crate) serial: u64,
    pub(crate) broken: AtomicBool,
    pub(crate) mailbox: Arc<Mailbox<Outgoing<P>>>,
    pub(crate) meters: Arc<PeerMeters>,
}

/// A peer's counters, and its latest link.
type Known<P> = (Arc<PeerMeters>, Weak<Link<P>>);

struct Peers<P> {
    known: BTreeMap<NodeId, Known<P>>,
    /// Those of them that have left, in that order.
    departed: VecDeque<NodeId>,
    forgotten: LinkTotals,
}

fn read<P>((&peer, (meters, link)): (&NodeId, &Known<P>)) -> LinkReading {
    let link = link.upgrade().filter(|link| !link.broken.load(Relaxed));
    let outbound = link.as_ref().map_or_else(|| meters.outbound.read(), |link| link.mailbox.read());
    let (sent, received, datagrams) = (meters.sent.read(), meters.received.read(), meters.datagrams());
    LinkReading { peer, is_up: link.is_some(), sent, received, datagrams, outbound }
}

/// The mailboxes of one node's services. They exist from the start, so services may open them in any order.
pub struct Switchboard<P = Parcel>(Arc<Board<P>>);

struct Board<P> {
    node: NodeId,
    shards: u16,
    only_routes: bool,
    /// By service, then by shard. Empty for a service that the node does not run.
    mailboxes: [Vec<Arc<Mailbox<Mail<P>>>>; 5],
    peers: Mutex<Peers<P>>,
}

impl<P> Clone for Switchboard<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Wire> Switchboard<P> {
    /// A switchboard for a node that runs `services` on each of its `shards`, of which there is at least one.
    pub fn new(node: NodeId, shards: u16, services: &[Service]) -> Self {
        let only_routes =
            services.iter().filter(|it| !matches!(it, Service::Observer | Service::Cast)).eq([&Service::Router]);
        let kinds = [
            (Service::Front, shards),
            (Service::Router, shards),
            (Service::Queue, shards),
            (Service::Observer, 1),
            (Service::Cast, 1),
        ];
        let mailboxes = kinds.map(|(service, count)| {
            (0..count).filter(|_| services.contains(&service)).map(|_| mailbox(only_routes, Arc::default())).collect()
        });
        let (known, departed, forgotten) = Default::default();
        let peers = Mutex::new(Peers { known, departed, forgotten });
        Self(Arc::new(Board { node, shards, only_routes, mailboxes, peers }))
    }

    /// What waits in a service's inboxes, and what has waited or been refused there. `None` if it does not run here.
    pub fn read_inboxes(&self, service: Service) -> Option<StageCounts> {
        self.0.mailboxes[service as usize].iter().map(|mailbox| mailbox.read()).reduce(|mut sum, next| {
            sum += next;
            sum
        })
    }

    /// Every peer that there has been a link to, but only the latest of those that have left.
    pub fn read_links(&self) -> Vec<LinkReading> {
        self.peers().known.iter().map(read).collect()
    }

    /// The sum over all peers, which never goes back when one is forgotten.
    pub fn read_totals(&self) -> LinkTotals {
        let peers = self.peers();
        peers.known.iter().map(read).fold(peers.forgotten, LinkTotals::plus)
    }

    /// Notes that a peer has left, so that its counters go in their turn.
    pub(crate) fn note_departure(&self, peer: NodeId) {
        let Peers { known, departed, forgotten } = &mut *self.peers();
        departed.retain(|&other| other != peer);
        departed.push_back(peer);
        if departed.len() > MAX_DEPARTED
            && let Some((first, counters)) = departed.pop_front().and_then(|first| known.remove_entry(&first))
        {
            *forgotten = forgotten.plus(read((&first, &counters)));
        }
    }

    /// Adds to what has come from `peer` as datagrams.
    pub fn note_datagrams(&self, peer: NodeId, intake: Intake) {
        if intake != Intake::default() {
            let meters = self.peers().known.entry(peer).or_default().0.clone();
            *meters.datagrams.lock().unwrap_or_else(PoisonError::into_inner) += intake;
        }
    }

    fn peers(&self) -> MutexGuard<'_, Peers<P>> {
        self.0.peers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The two ends of one service on one shard. Call it once for each, on the thread that will use them.
    ///
    /// # Panics
    /// If the switchboard was made without that service or shard.
    pub fn open(&self, service: Service, shard: u16) -> (Inbox<P>, Outbox<P>) {
        crate::service::open(self.clone(), self.0.mailboxes[service as usize][usize::from(shard)].clone())
    }

    pub(crate) fn node(&self) -> NodeId {
        self.0.node
    }

    /// Hands a parcel that came over `link` to the service behind `to`. A client can make up a direct reply-to name
    /// that points at a node with no front, so it is no fault if there is none.
    pub(crate) fn deliver(&self, link: &Link<P>, from: Port, to: Port, parcel: P) {
        if let Some(mailbox) = self.mailbox(to) {
            let (from, (lane, bytes)) = (Address { node: link.peer, port: from }, postage(&parcel));
            mailbox.push(lane, bytes, Mail::Parcel { link: Some(link.serial), from, to, parcel });
        }
    }

    pub(crate) fn mailbox(&self, port: Port) -> Option<&Mailbox<Mail<P>>> {
        let service = match port {
            Port::Front(_) => Service::Front,
            Port::Router(_) => Service::Router,
            Port::Partition(_) => Service::Queue,
            Port::Observer => Service::Observer,
            Port::Cast => Service::Cast,
        };
        self.0.mailboxes[service as usize].get(usize::from(shard_of(port, self.0.shards))).map(Arc::as_ref)
    }

    pub(crate) fn only_routes(&self) -> bool {
        self.0.only_routes
    }

    /// Whether links should wait before they bring more. A router waits for nobody, so that cannot last.
    pub(crate) fn is_swamped(&self) -> bool {
        self.0.only_routes && self.0.mailboxes[Service::Router as usize].iter().any(|inbox| inbox.is_full())
    }

    /// Tells every service of a new link. It must follow the end of the last link to that peer.
    pub(crate) fn link_up(&self, peer: NodeId, serial: u64) -> Arc<Link<P>> {
        let mut peers = self.peers();
        peers.departed.retain(|&other| other != peer);
        let (meters, latest) = peers.known.entry(peer).or_default();
        let mailbox = mailbox(self.0.only_routes, meters.outbound.clone());
        let link = Arc::new(Link { peer, serial, broken: AtomicBool::new(false), mailbox, meters: meters.clone() });
        *latest = Arc::downgrade(&link);
        self.broadcast(|| Mail::Up(link.clone()));
        link
    }

    pub(crate) fn link_down(&self, link: &Link<P>) {
        link.broken.store(true, Relaxed);
        self.broadcast(|| Mail::Down(link.peer));
    }

    fn broadcast(&self, mail: impl Fn() -> Mail<P>) {
        self.0.mailboxes.iter().flatten().for_each(|mailbox| mailbox.push(Lane::Insight, 0, mail()));
    }
}

fn mailbox<T>(only_routes: bool, meter: Arc<Meter>) -> Arc<Mailbox<T>> {
    Mailbox::new(if only_routes { MAX_ROUTER_WAITING_BYTES } else { MAX_WAITING_BYTES }, meter)
}

/// The lane that a parcel takes, and how much it counts towards a mailbox's bound.
pub(crate) fn postage(parcel: &impl Wire) -> (Lane, usize) {
    (parcel.lane(), if parcel.refusable() { parcel.size() } else { 0 })
}
