//! Connections, channels and consumers as the API shows them.

use std::net::IpAddr;

use serde::Serialize;
use warren_observe::{Activity, ChannelReport, ConnectionReport, ConsumerReport, Octets, Traffic};
use warren_proto::Timestamp;

use super::Paced;
use crate::json::{Object, from_table, text};

/// A connection's report, with the names of what it refers to.
pub(super) struct Client {
    pub(super) report: ConnectionReport,
    pub(super) name: String,
    pub(super) node: String,
    pub(super) vhost: String,
}

/// A connection.
#[derive(Clone, Debug, Serialize)]
pub struct ConnectionView {
    pub name: String,
    pub node: String,
    pub vhost: String,
    pub user: String,
    pub state: &'static str,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub protocol: &'static str,
    pub auth_mechanism: String,
    pub host: IpAddr,
    pub port: u16,
    pub peer_host: IpAddr,
    pub peer_port: u16,
    pub ssl: bool,
    pub ssl_protocol: Option<String>,
    pub ssl_cipher: Option<String>,
    pub peer_cert_subject: Option<String>,
    pub peer_cert_issuer: Option<String>,
    /// The heartbeat timeout, in seconds.
    pub timeout: u16,
    pub frame_max: u32,
    pub channel_max: u16,
    pub channels: u32,
    pub connected_at: Timestamp,
    pub client_properties: Object,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_provided_name: Option<String>,
    #[serde(flatten)]
    pub octets: Paced<Octets>,
    pub send_pend: u64,
}

/// A channel.
#[derive(Clone, Debug, Serialize)]
pub struct ChannelView {
    pub name: String,
    pub number: u16,
    pub node: String,
    pub vhost: String,
    pub user: String,
    pub state: &'static str,
    pub connection_details: ConnectionDetails,
    pub confirm: bool,
    pub transactional: bool,
    pub prefetch_count: u32,
    pub global_prefetch_count: u32,
    pub consumer_count: u32,
    pub messages_unacknowledged: u64,
    pub messages_unconfirmed: u64,
    pub messages_uncommitted: u64,
    pub acks_uncommitted: u64,
    pub message_stats: Paced<Traffic>,
    /// Set when one channel is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_details: Option<Vec<ConsumerView>>,
}

/// A channel's connection.
#[derive(Clone, Debug, Serialize)]
pub struct ConnectionDetails {
    pub name: String,
    pub peer_host: IpAddr,
    pub peer_port: u16,
}

/// A consumer.
#[derive(Clone, Debug, Serialize)]
pub struct ConsumerView {
    pub consumer_tag: String,
    pub queue: QueueName,
    pub channel_details: ChannelDetails,
    pub ack_required: bool,
    pub exclusive: bool,
    pub active: bool,
    pub activity_status: &'static str,
    pub prefetch_count: u32,
    /// What it holds.
    pub messages_unacknowledged: u64,
    pub consumer_timeout: u64,
    pub arguments: Object,
}

/// A consumer's queue.
#[derive(Clone, Debug, Serialize)]
pub struct QueueName {
    pub name: String,
    pub vhost: String,
}

/// A consumer's channel.
#[derive(Clone, Debug, Serialize)]
pub struct ChannelDetails {
    pub name: String,
    pub number: u16,
    pub connection_name: String,
    pub node: String,
    pub user: String,
    pub peer_host: IpAddr,
    pub peer_port: u16,
}

impl Client {
    pub(super) fn view(&self) -> ConnectionView {
        let Self { report, name, node, vhost } = self;
        let (tls, client_properties) = (report.tls.as_ref(), from_table(&report.client_properties));
        ConnectionView {
            name: name.clone(),
            node: node.clone(),
            vhost: vhost.clone(),
            user: text(&report.user),
            state: report.state.name(),
            kind: "network",
            protocol: "AMQP 0-9-1",
            auth_mechanism: report.mechanism.clone(),
            host: report.local.ip(),
            port: report.local.port(),
            peer_host: report.peer.ip(),
            peer_port: report.peer.port(),
            ssl: tls.is_some(),
            ssl_protocol: tls.map(|tls| tls.protocol.clone()),
            ssl_cipher: tls.map(|tls| tls.cipher.clone()),
            peer_cert_subject: tls.and_then(|tls| tls.peer_subject.clone()),
            peer_cert_issuer: tls.and_then(|tls| tls.peer_issuer.clone()),
            timeout: report.heartbeat_seconds,
            frame_max: report.frame_max,
            channel_max: report.channel_max,
            channels: report.channel_count,
            connected_at: report.connected_at,
            user_provided_name: client_properties.get("connection_name").and_then(|name| Some(name.as_str()?.into())),
            client_properties,
            octets: Paced { counts: report.octets, rates: report.rates },
            send_pend: report.unsent_bytes,
        }
    }

    pub(super) fn channel_view(&self, channel: &ChannelReport) -> ChannelView {
        let ChannelDetails { name, number, connection_name, node, user, peer_host, peer_port } = self.details(channel);
        ChannelView {
            name,
            number,
            node,
            vhost: self.vhost.clone(),
            user,
            state: self.report.state.name(),
            connection_details: ConnectionDetails { name: connection_name, peer_host, peer_port },
            confirm: channel.confirm,
            transactional: channel.transactional,
            prefetch_count: channel.prefetch,
            global_prefetch_count: channel.global_prefetch,
            consumer_count: channel.consumer_count,
            messages_unacknowledged: channel.unacked,
            messages_unconfirmed: channel.unconfirmed,
            messages_uncommitted: channel.uncommitted,
            acks_uncommitted: channel.acks_uncommitted,
            message_stats: Paced { counts: channel.traffic, rates: channel.rates },
            consumer_details: None,
        }
    }

    pub(super) fn consumer_view(
        &self,
        channel: &ChannelReport,
        consumer: &ConsumerReport,
        queue: &[u8],
    ) -> ConsumerView {
        ConsumerView {
            consumer_tag: text(&consumer.tag),
            queue: QueueName { name: text(queue), vhost: self.vhost.clone() },
            channel_details: self.details(channel),
            ack_required: consumer.ack_required,
            exclusive: consumer.exclusive,
            active: consumer.activity != Activity::Waiting,
            activity_status: consumer.activity.name(),
            prefetch_count: consumer.prefetch,
            messages_unacknowledged: consumer.unacked,
            consumer_timeout: consumer.timeout_ms,
            arguments: from_table(&consumer.arguments),
        }
    }

    fn details(&self, channel: &ChannelReport) -> ChannelDetails {
        ChannelDetails {
            name: self.report.channel_name(channel.number),
            number: channel.number,
            connection_name: self.name.clone(),
            node: self.node.clone(),
            user: text(&self.report.user),
            peer_host: self.report.peer.ip(),
            peer_port: self.report.peer.port(),
        }
    }
}
