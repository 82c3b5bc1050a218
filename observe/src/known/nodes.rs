//! The cluster's nodes, with the last report of each.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use warren_catalog::{Change, Node, Roles, Update};
use warren_proto::{NodeId, PartitionId, Timestamp, VhostId};

use super::paces::MIN_WINDOW;
use crate::{Churn, Delay, NodeRates, NodeReport, PartitionReport, PartitionState, Totals, Traffic};

/// What is known of a node.
#[derive(Clone, Debug)]
pub struct NodeReading {
    /// What the catalog says of it.
    pub node: Arc<Node>,
    /// It did not answer this time.
    pub is_silent: bool,
    /// Its latest report, which is an old one if it is silent. `None` if it has never answered.
    pub report: Option<Arc<NodeReport>>,
    /// When that came.
    pub heard_at: Option<Timestamp>,
    /// How it has done over the last one to six seconds. `None` if it is silent.
    pub rates: Option<NodeRates>,
}

/// Every node of the cluster.
#[derive(Clone, Debug)]
pub struct Nodes {
    /// In order of name.
    pub nodes: Vec<NodeReading>,
}

impl Nodes {
    /// The names of those that did not answer.
    pub fn silent(&self) -> Vec<String> {
        self.nodes.iter().filter(|it| it.is_silent).map(|it| it.node.name.clone()).collect()
    }

    /// The sum of their last known totals. A node that the catalog has given up has no clients any more.
    pub fn totals(&self) -> Totals {
        let mut sum = Totals::default();
        for (reading, report) in self.nodes.iter().filter_map(|it| Some((it, it.report.as_ref()?))) {
            let totals = report.totals.clone();
            let is_gone = reading.is_silent && (!reading.node.live || reading.node.session != report.session);
            sum += if is_gone {
                Totals { connections: 0, blocked_connections: 0, channels: 0, consumers: 0, ..totals }
            } else {
                totals
            };
        }
        sum
    }

    /// Messages a second, in the vhosts that `wanted` picks.
    pub fn traffic_rates(&self, wanted: impl Fn(VhostId) -> bool) -> Traffic<f64> {
        self.rates().flat_map(|it| &it.vhosts).filter(|(id, _)| wanted(**id)).map(|(_, rates)| *rates).sum()
    }

    /// What is opened and closed in a second.
    pub fn churn_rates(&self) -> Churn<f64> {
        self.rates().map(|it| it.churn).sum()
    }

    /// The mean of [`Totals::settling`] of late, in milliseconds.
    pub fn settling_ms(&self) -> Option<f64> {
        self.rates().map(|it| it.settling).sum::<Delay<f64>>().mean_ms()
    }

    /// The mean of [`Totals::queueing`] of late, in milliseconds.
    pub fn queueing_ms(&self) -> Option<f64> {
        self.rates().map(|it| it.queueing).sum::<Delay<f64>>().mean_ms()
    }

    /// The node that says that it serves a partition, and what it says of it.
    pub fn server(&self, id: PartitionId) -> Option<(&Arc<Node>, &PartitionReport)> {
        let reports =
            self.nodes.iter().filter(|it| !it.is_silent).filter_map(|it| Some((&it.node, it.report.as_ref()?)));
        let claims = reports.flat_map(|(node, report)| report.partitions.iter().map(move |it| (node, it)));
        claims.filter(|(_, it)| it.id == id && it.state == PartitionState::Serving).max_by_key(|(_, it)| it.term)
    }

    fn rates(&self) -> impl Iterator<Item = &NodeRates> {
        self.nodes.iter().filter_map(|it| it.rates.as_ref())
    }
}

pub(crate) struct NodeTable {
    own: NodeId,
    rows: BTreeMap<NodeId, Row>,
}

#[derive(Default)]
struct Row {
    node: Arc<Node>,
    latest: Option<(Timestamp, Arc<NodeReport>)>,
    /// The newest report that is a window old, and a few since.
    earlier: VecDeque<Arc<NodeReport>>,
}

impl NodeTable {
    /// `own` stands for this node until the catalog has it.
    pub(super) fn new(own: Node) -> Self {
        Self { own: own.id, rows: [(own.id, Row { node: Arc::new(own), ..Row::default() })].into() }
    }

    pub(super) fn apply(&mut self, update: &Update) {
        let mut unlisted: Vec<_> = self.rows.keys().copied().filter(|_| update.snapshot.is_some()).collect();
        for change in &update.changes {
            match change {
                Change::NodeSet(node) => {
                    unlisted.retain(|&id| id != node.id);
                    self.rows.entry(node.id).or_default().node = node.clone();
                }
                Change::NodeRemoved(node) => unlisted.push(node.id),
                _ => {}
            }
        }
        unlisted.iter().filter(|&&id| id != self.own).for_each(|id| _ = self.rows.remove(id));
    }

    pub(crate) fn with(&self, wanted: impl Fn(Roles) -> bool) -> Vec<NodeId> {
        self.rows.values().filter(|row| wanted(row.node.roles)).map(|row| row.node.id).collect()
    }

    pub(crate) fn get(&self, id: NodeId) -> Option<&Arc<Node>> {
        Some(&self.rows.get(&id)?.node)
    }

    /// Takes in a node's answer, or the lack of one.
    pub(crate) fn note(&mut self, id: NodeId, report: Option<NodeReport>, now: Timestamp) -> Option<NodeReading> {
        let row = self.rows.get_mut(&id)?;
        let rates = report.map(Arc::new).map(|report| {
            let age = |earlier: &NodeReport| report.uptime.saturating_sub(earlier.uptime);
            row.earlier.retain(|earlier| earlier.session == report.session);
            while row.earlier.get(1).is_some_and(|next| age(next) >= MIN_WINDOW) {
                row.earlier.pop_front();
            }
            let earlier = row.earlier.front().filter(|earlier| age(earlier) >= MIN_WINDOW);
            let rates = NodeRates::between(earlier.map(Arc::as_ref), &report);
            if row.earlier.back().is_none_or(|last| age(last) >= MIN_WINDOW / 2) {
                row.earlier.push_back(report.clone());
            }
            row.latest = Some((now, report));
            rates
        });
        let (heard_at, report) = row.latest.clone().unzip();
        Some(NodeReading { node: row.node.clone(), is_silent: rates.is_none(), report, heard_at, rates })
    }
}
