//! A connection as an operator sees it.

use std::net::{Ipv4Addr, SocketAddr};

use warren_amqp::ConnectionCode;
use warren_observe::{
    Clients, ConnectionReport, ConnectionState, Detail, Octets, StageCounts, TlsReport, Totals, connection_name,
};
use warren_proto::FlowId;

use super::Connection;
use super::client::{Client, Socket};
use super::pressure::Pressure;
use crate::channel::Channel;
use crate::fault::Fault;
use crate::hub::Hub;

impl Client {
    /// Whether it is an open connection of a client outside this process.
    pub fn is_listed(&self) -> bool {
        self.is_counted && self.socket != Socket::Gone
    }

    /// It stays the same when the connection changes shards.
    fn lasting_id(&self) -> FlowId {
        FlowId { session: self.owner.session, serial: self.owner.connection }
    }

    fn local(&self) -> SocketAddr {
        self.origin.local.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into())
    }

    fn state(&self, hub: &Hub) -> ConnectionState {
        if self.is_ending() {
            ConnectionState::Closing
        } else if self.pressure == Pressure::Announced {
            ConnectionState::Blocked
        } else if self.is_held_back(hub) {
            ConnectionState::Flow
        } else {
            ConnectionState::Running
        }
    }

    pub fn close_by_order(&mut self, hub: &mut Hub, reason: &str) {
        if self.is_listening() {
            tracing::info!(peer = %self.peer, ?reason, "closing a connection, as an operator has asked");
            self.close_with(hub, &Fault::new(ConnectionCode::ConnectionForced, reason));
        }
    }
}

impl Connection {
    fn open_channels(&self) -> impl Iterator<Item = &Channel> {
        self.channels.iter().flatten().map(Box::as_ref).filter(|channel| channel.is_open())
    }

    pub fn is_among(&self, which: &Clients, hub: &Hub) -> bool {
        let client = &self.client;
        match which {
            Clients::All => true,
            Clients::WithId(id) => client.lasting_id() == *id,
            Clients::Named(name) => connection_name(client.peer, client.local()) == *name,
            Clients::OfUser(user) => client.user == user,
            Clients::InVhost(vhost) => client.vhost() == *vhost,
            Clients::Consuming(queue) => {
                client.subscriptions > 0 && self.open_channels().any(|channel| channel.consumes(*queue, hub))
            }
        }
    }

    /// Adds what it holds now to a node's totals, and to the depths of the decode and deliver stages.
    pub fn add_to(&self, totals: &mut Totals, [decode, deliver]: [&mut StageCounts; 2], hub: &Hub) {
        let client = &self.client;
        totals.connections += 1;
        totals.blocked_connections += u64::from(client.state(hub) == ConnectionState::Blocked);
        totals.channels += self.channel_count as u64;
        if !client.publisher.flow.is_settled() {
            decode.depth += client.publisher.flow.unsettled_bytes() as u64;
            decode.bound += hub.window_bytes() as u64;
        }
        deliver.depth += client.output.unsent_bytes() as u64;
        if client.subscriptions > 0 {
            for (_, subscriber) in self.open_channels().flat_map(|channel| channel.subscribers(hub)) {
                totals.consumers += 1;
                deliver.bound += subscriber.terms.credit_bytes;
            }
        }
    }

    pub fn describe(&self, which: &Clients, detail: Detail, hub: &Hub) -> ConnectionReport {
        let (client, unsent_bytes) = (&self.client, self.client.output.unsent_bytes() as u64);
        let channels = self.open_channels().filter(|_| detail >= Detail::Channels);
        ConnectionReport {
            id: client.lasting_id(),
            node: hub.seat.node,
            shard: hub.seat.shard,
            peer: client.peer,
            local: client.local(),
            user: client.user.clone(),
            vhost: client.vhost(),
            client_properties: client.login.properties.clone(),
            tls: client.origin.tls.as_ref().map(|tls| TlsReport {
                protocol: tls.protocol.into(),
                cipher: tls.cipher.into(),
                peer_subject: tls.subject.clone(),
                peer_issuer: tls.issuer.clone(),
            }),
            mechanism: client.login.mechanism.into(),
            state: client.state(hub),
            heartbeat_seconds: client.pulse.timeout_seconds(),
            frame_max: client.frame_max as u32,
            channel_max: client.channel_max,
            connected_at: client.connected_at,
            octets: Octets { received: client.received_bytes, sent: client.output.end() - unsent_bytes },
            rates: Octets::default(),
            unsent_bytes,
            channel_count: self.open_channels().count() as u32,
            channels: channels.map(|channel| channel.describe(which, detail, hub)).collect(),
        }
    }
}
