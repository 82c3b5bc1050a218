//! The cluster as a whole, and its nodes.

use std::net::IpAddr;

use serde::Serialize;
use warren_observe::{Churn, Clients, Detail, NodeReading, Nodes, Traffic};
use warren_proto::NodeId;

use super::figures::Figures;
use super::{Depth, Paced};
use crate::{Api, Caller, Error, Result, Tag};

/// The sums over all that the caller can list.
#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    pub cluster_name: String,
    pub node: String,
    pub object_totals: ObjectTotals,
    pub queue_totals: Depth,
    pub message_stats: Paced<Traffic>,
    /// Zeros, without [`Tag::Monitoring`].
    pub churn_rates: Paced<Churn>,
    /// Empty, without [`Tag::Monitoring`].
    pub listeners: Vec<ListenerView>,
    /// The nodes that did not answer, whose part of the sums is what they said last.
    pub silent_nodes: Vec<String>,
    /// The queues that `queue_totals` leaves out, because their node is silent and has never been heard.
    pub uncounted_queues: u64,
}

/// How many there are of each thing.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ObjectTotals {
    pub connections: u64,
    pub channels: u64,
    pub consumers: u64,
    pub exchanges: usize,
    pub queues: usize,
}

/// An open port.
#[derive(Clone, Debug, Serialize)]
pub struct ListenerView {
    pub node: String,
    pub protocol: String,
    pub ip_address: IpAddr,
    pub port: u16,
    pub tls: bool,
}

impl Overview {
    /// Whether the queues seem empty only because nothing is known of them.
    pub fn lacks_counts(&self) -> bool {
        self.uncounted_queues > 0 && self.queue_totals.messages() == 0
    }
}

impl ListenerView {
    pub(super) fn all_of(reading: &NodeReading) -> impl Iterator<Item = Self> {
        reading.report.iter().flat_map(|report| &report.listeners).map(|listener| Self {
            node: reading.node.name.clone(),
            protocol: listener.protocol.clone(),
            ip_address: listener.address.ip(),
            port: listener.address.port(),
            tls: matches!(&*listener.protocol, "amqp/ssl" | "https"),
        })
    }
}

impl Api {
    /// The whole cluster with [`Tag::Monitoring`]. Otherwise the caller's own vhosts and connections.
    pub async fn overview(&self, caller: &Caller) -> Result<Overview> {
        let (nodes, figures) = self.figures().await;
        let (mut objects, mut churn_rates, mut listeners) = (ObjectTotals::default(), Paced::default(), Vec::new());
        if caller.has(Tag::Monitoring) {
            let totals = nodes.totals();
            (objects.connections, objects.channels, objects.consumers) =
                (totals.connections, totals.channels, totals.consumers);
            churn_rates = Paced { counts: totals.churn, rates: nodes.churn_rates() };
            listeners.extend(nodes.nodes.iter().flat_map(ListenerView::all_of));
        } else {
            for own in
                self.observer().clients(Clients::OfUser(caller.user().name.clone()), Detail::Channels).await.found
            {
                objects.connections += 1;
                objects.channels += u64::from(own.channel_count);
                objects.consumers += own.channels.iter().map(|channel| u64::from(channel.consumer_count)).sum::<u64>();
            }
        }
        let (cluster_name, view, mut sum) = (self.cluster_name(), self.view(), Figures::default());
        for vhost in caller.vhosts_or(&view, None, Tag::Monitoring)? {
            objects.exchanges += view.exchanges_in(vhost.id).len();
            objects.queues += view.queues_in(vhost.id).len();
            sum += figures.get(&vhost.id).copied().unwrap_or_default();
        }
        Ok(Overview {
            cluster_name,
            node: self.node_name().into(),
            object_totals: objects,
            queue_totals: sum.depth,
            message_stats: sum.traffic,
            churn_rates,
            listeners,
            silent_nodes: nodes.silent(),
            uncounted_queues: sum.uncounted_queues,
        })
    }

    /// Every node.
    pub async fn nodes(&self, caller: &Caller) -> Result<Nodes> {
        caller.require(Tag::Monitoring)?;
        Ok(self.observer().nodes().await)
    }

    /// One node.
    pub async fn node(&self, caller: &Caller, name: &str) -> Result<NodeReading> {
        caller.require(Tag::Monitoring)?;
        self.observer().node(NodeId::of(name)).await.ok_or_else(Error::not_found)
    }
}
