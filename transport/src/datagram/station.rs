//! Every stream that leaves or reaches one node.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use warren_proto::{NodeId, SessionId};

use super::pacer::Pacer;
use super::packet::{Ask, Beat, Kind, Piece};
use super::receiver::Receiver;
use super::seal::{Header, Seal, Secrets, StreamId};
use super::sender::{Outlet, Sender};
use super::sockets::{Ports, Sockets, Target};
use super::{Intake, Medium, Terms};
use crate::ClusterKey;

/// How often it looks whether the cluster's secret has changed.
const SECRET_CHECK: Duration = Duration::from_secs(1);

/// The streams that one run of a node may send here. Datagrams of any more are dropped.
const MAX_STREAMS_PER_NEIGHBOUR: usize = 1024;

/// How long a node that has left is still listened to. The catalog's word of that can overtake its last datagrams.
pub(super) const FAREWELL: Duration = Duration::from_secs(1);

/// One run of another node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbour {
    /// That run. Datagrams of any other are dropped.
    pub session: SessionId,
    /// The `HOST:PORT` that it is known by.
    pub address: String,
    /// What that comes to, once it has been looked up.
    pub resolved: Option<SocketAddr>,
    /// It started after this node, which has therefore been there for all that it has sent to groups.
    pub is_younger: bool,
}

/// Names a stream that leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamKey {
    /// Its terms, by their place among the station's.
    pub terms: usize,
    /// Its receiver, unless it goes to a group.
    pub to: Option<NodeId>,
}

struct Inflow {
    seal: Seal,
    receiver: Receiver,
    over_udp: bool,
}

/// What is known of a neighbour.
struct Contact {
    node: NodeId,
    neighbour: Neighbour,
    udp: Option<Target>,
    unix: Option<Target>,
    /// Its streams, by serial. None is forgotten while that run lasts, or its datagrams could be replayed.
    inflows: BTreeMap<u64, Inflow>,
    /// Our asks, and how many there have been.
    asking: (Seal, u64),
    /// Its asks, and the number of the last.
    asked: Option<(Seal, u64)>,
    /// Its repairs have their own pace, by the serial of our stream, so that they cost no other receiver anything.
    repairs: BTreeMap<u64, Pacer>,
    /// When its streams end, once that run is over.
    ends_at: Option<Instant>,
}

impl Contact {
    fn target(&mut self, over_udp: bool) -> Option<&Target> {
        if !over_udp && self.unix.is_none() {
            self.unix = Target::unix(&self.neighbour.address).ok();
        }
        if over_udp { self.udp.as_ref() } else { self.unix.as_ref() }
    }
}

/// One node's datagram sockets, and its streams in both directions.
pub struct Station {
    ports: Ports,
    streams: Streams,
    key: ClusterKey,
    checked_at: Instant,
    terms: Vec<Terms>,
    sessions: BTreeMap<NodeId, SessionId>,
}

struct Streams {
    session: SessionId,
    secrets: Arc<Secrets>,
    contacts: BTreeMap<SessionId, Contact>,
    senders: BTreeMap<StreamKey, Sender>,
    /// Asks that have been read and not yet answered. One read of the sockets bounds them.
    asks: Vec<(SessionId, Ask)>,
    scratch: Vec<u8>,
}

impl Station {
    /// Takes over `sockets`, which were bound for `terms`, on the runtime that will use them.
    pub fn new(
        sockets: Sockets,
        terms: Vec<Terms>,
        key: ClusterKey,
        session: SessionId,
        now: Instant,
    ) -> io::Result<Self> {
        let (contacts, senders, asks, scratch) = Default::default();
        let streams = Streams { session, secrets: key.datagram_secrets(), contacts, senders, asks, scratch };
        Ok(Self { ports: Ports::new(sockets)?, streams, key, checked_at: now, terms, sessions: BTreeMap::new() })
    }

    /// Says which run of a node there is. Nothing more is sent to the one before, and [`Self::end_streams`] does the rest.
    pub fn set_neighbour(&mut self, node: NodeId, neighbour: Option<Neighbour>, now: Instant) {
        let (streams, session) = (&mut self.streams, neighbour.as_ref().map(|it| it.session));
        if self.sessions.remove(&node) != session {
            streams.senders.retain(|key, _| key.to != Some(node));
            // What an earlier run has sent comes before anything of the next.
            let ends_at = if session.is_some() { now } else { now + FAREWELL };
            streams.contacts.values_mut().filter(|it| it.node == node).for_each(|it| it.ends_at = Some(ends_at));
        }
        let Some(neighbour) = neighbour else { return };
        self.sessions.insert(node, neighbour.session);
        let udp = neighbour.resolved.map(Target::Udp);
        if let Some(contact) = streams.contacts.get_mut(&neighbour.session) {
            // A run has one address, which holds while its name is looked up again.
            (contact.udp, contact.neighbour, contact.ends_at) = (udp.or(contact.udp.take()), neighbour, None);
        } else if let Some(seal) = Seal::fresh(&streams.secrets, streams.session, Some(neighbour.session)) {
            let (unix, inflows, asked, repairs, ends_at) = Default::default();
            let contact = Contact { node, neighbour, udp, unix, inflows, asking: (seal, 0), asked, repairs, ends_at };
            streams.contacts.insert(contact.neighbour.session, contact);
            // It should know where each group's streams stand before anything in them is for it.
            streams.senders.iter_mut().filter(|(key, _)| key.to.is_none()).for_each(|(_, sender)| sender.hail(now));
        }
    }

    /// Ends the streams of runs that are over. What they held goes to `deliver`, and their last counts to `note`.
    pub fn end_streams(&mut self, now: Instant, deliver: &mut impl FnMut(&[u8]), mut note: impl FnMut(NodeId, Intake)) {
        for (_, contact) in self.streams.contacts.extract_if(.., |_, it| it.ends_at.is_some_and(|at| at <= now)) {
            for Inflow { mut receiver, .. } in contact.inflows.into_values() {
                receiver.give_up(deliver);
                note(contact.node, receiver.take_intake());
            }
        }
    }

    /// A stream that leaves, begun if need be. `None` if there are no such terms, or its receiver is not running.
    pub fn sender(&mut self, key: StreamKey, now: Instant) -> Option<&mut Sender> {
        let Streams { senders, secrets, session, .. } = &mut self.streams;
        match senders.entry(key) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(entry) => {
                let audience = key.to.map_or(Some(None), |node| self.sessions.get(&node).copied().map(Some))?;
                let terms = *self.terms.get(key.terms)?;
                Some(entry.insert(Sender::new(Seal::fresh(secrets, *session, audience)?, terms, now)))
            }
        }
    }

    /// Reads the sockets once, and is ready if they had anything. Unless it `has_room`, what is for `deliver` is lost.
    pub fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        has_room: bool,
        now: Instant,
        deliver: &mut impl FnMut(&[u8]),
    ) -> Poll<()> {
        let Self { ports, streams, .. } = self;
        let read = ports.poll_read(context, |datagram, over_udp| match Header::read(datagram) {
            Some(header) if header.kind == Kind::Ask => _ = streams.handle_ask(&header, datagram),
            Some(header) if has_room => _ = streams.handle_flow(&header, datagram, over_udp, now, deliver),
            _ => {}
        });
        for (session, Ask { serial, missing }) in streams.asks.drain(..) {
            let sender = streams.senders.values_mut().find(|sender| sender.seal.stream.serial == serial);
            let Some((sender, contact)) = sender.zip(streams.contacts.get_mut(&session)) else { continue };
            let mut pacer = contact.repairs.remove(&serial).unwrap_or(Pacer::new(sender.terms.bytes_per_second, now));
            let target = contact.target(sender.terms.medium != Medium::Unix);
            sender.repair(&missing, &mut pacer, now, &mut ports.to(target));
            contact.repairs.insert(serial, pacer);
        }
        read
    }

    /// Asks for what is missing, and gives `note` what has come from each neighbour since the last call.
    pub fn ask(&mut self, now: Instant, deliver: &mut impl FnMut(&[u8]), mut note: impl FnMut(NodeId, Intake)) {
        for contact in self.streams.contacts.values_mut() {
            let (node, mut asks) = (contact.node, Vec::new());
            for (&serial, Inflow { receiver, over_udp, .. }) in &mut contact.inflows {
                let missing = receiver.poll_asks(now, deliver);
                asks.extend(missing.into_iter().map(|missing| (Ask { serial, missing }, *over_udp)));
                note(node, receiver.take_intake());
            }
            for (ask, over_udp) in asks {
                let (seal, number) = &mut contact.asking;
                *number += 1;
                let datagram = seal.close(Kind::Ask, *number, 0, |out| ask.write(out));
                self.ports.to(contact.target(over_udp)).send(&[&datagram]);
            }
        }
    }

    /// Sends what is due on every stream that leaves.
    pub fn flush(&mut self, now: Instant) {
        self.follow_secret(now);
        let Streams { senders, contacts, .. } = &mut self.streams;
        for (key, sender) in senders {
            let contact = key.to.and_then(|node| contacts.get_mut(self.sessions.get(&node)?));
            match (sender.terms.medium, contact) {
                (Medium::Multicast(group), _) => {
                    sender.flush(now, &mut self.ports.to(Some(&Target::Udp(group.into()))))
                }
                (medium, contact) => {
                    sender.flush(now, &mut self.ports.to(contact.and_then(|it| it.target(medium == Medium::Udp))));
                }
            }
        }
    }

    /// When [`Self::flush`] or [`Self::end_streams`] is next due, or [`Self::ask`] if it `has_room`.
    pub fn deadline(&self, has_room: bool) -> Instant {
        let Streams { senders, contacts, .. } = &self.streams;
        let inflows = contacts.values().flat_map(|contact| contact.inflows.values()).filter(|_| has_room);
        let deadlines = senders.values().map(Sender::deadline).chain(inflows.filter_map(|it| it.receiver.deadline()));
        deadlines
            .chain(contacts.values().filter_map(|it| it.ends_at))
            .fold(self.checked_at + SECRET_CHECK, Instant::min)
    }

    fn follow_secret(&mut self, now: Instant) {
        if now < self.checked_at + SECRET_CHECK {
            return;
        }
        self.checked_at = now;
        let (Streams { secrets, senders, contacts, .. }, current) = (&mut self.streams, self.key.datagram_secrets());
        if !Arc::ptr_eq(&std::mem::replace(secrets, current), secrets) {
            senders.values_mut().for_each(|sender| sender.seal.renew(secrets));
            for Contact { inflows, asking, asked, .. } in contacts.values_mut() {
                inflows.values_mut().for_each(|inflow| inflow.seal.renew(secrets));
                asked.iter_mut().chain([asking]).for_each(|(seal, _)| seal.renew(secrets));
            }
        }
    }
}

impl Streams {
    /// The seal of a stream that is new here, if this datagram of it is genuine.
    fn vet(&mut self, header: &Header, datagram: &[u8]) -> Option<Seal> {
        let seal = Seal::of(&self.secrets, header.stream, self.session);
        seal.open(header, datagram, &mut self.scratch).is_some().then_some(seal)
    }

    fn handle_ask(&mut self, header: &Header, datagram: &[u8]) -> Option<()> {
        let session = header.stream.session;
        if self.contacts.get(&session)?.asked.is_none() {
            self.contacts.get_mut(&session)?.asked = Some((self.vet(header, datagram)?, 0));
        }
        let (seal, last) = self.contacts.get_mut(&session)?.asked.as_mut().filter(|(_, last)| header.number > *last)?;
        self.asks.push((session, Ask::read(seal.open(header, datagram, &mut self.scratch)?)?));
        *last = header.number;
        Some(())
    }

    fn handle_flow(
        &mut self,
        header: &Header,
        datagram: &[u8],
        over_udp: bool,
        now: Instant,
        deliver: &mut impl FnMut(&[u8]),
    ) -> Option<()> {
        let StreamId { session, serial, to_group } = header.stream;
        let Contact { inflows, neighbour, .. } = self.contacts.get(&session)?;
        if !inflows.contains_key(&serial) {
            let (is_late, has_room) = (to_group && !neighbour.is_younger, inflows.len() < MAX_STREAMS_PER_NEIGHBOUR);
            let seal = self.vet(header, datagram).filter(|_| has_room)?;
            let receiver = match header.kind {
                _ if !is_late => Receiver::from_the_start(now),
                Kind::Beat => Receiver::joining_at(Beat::read(&self.scratch)?.next, now),
                _ => Receiver::joining_at(header.number, now),
            };
            self.contacts.get_mut(&session)?.inflows.insert(serial, Inflow { seal, receiver, over_udp });
        }
        let Inflow { seal, receiver, .. } = self.contacts.get_mut(&session)?.inflows.get_mut(&serial)?;
        let packet = seal.open(header, datagram, &mut self.scratch)?;
        match header.kind {
            Kind::Beat => receiver.handle_beat(Beat::read(packet)?, deliver),
            _ => receiver.handle_piece(header.number, Piece::read(packet)?, now, deliver),
        }
        Some(())
    }
}
