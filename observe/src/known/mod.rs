//! What this node has last heard of the cluster. Nothing here does I/O or reads a clock.

mod history;
mod nodes;
mod paces;
mod queues;

use std::collections::BTreeMap;

use foldhash::HashMap;
use warren_catalog::{Change, Cursor, Definitions, ExchangeId, Update};
use warren_proto::{FlowId, NodeId, Timestamp};

pub(crate) use self::history::SAMPLE_INTERVAL;
pub use self::history::{QueueSample, Sample};
pub use self::nodes::{NodeReading, Nodes};
pub(crate) use self::queues::Survey;
pub use self::queues::{Freshness, QueueReading, QueueTable};
use self::{history::History, nodes::NodeTable, paces::Paces};
use crate::{ConnectionReport, Octets, Routings, Traffic};

pub(crate) struct Known {
    pub(crate) cursor: Cursor,
    pub(crate) nodes: NodeTable,
    pub(crate) queues: QueueTable,
    pub(crate) history: History,
    /// All but queues and bindings, of which there may be very many.
    pub(crate) directory: Definitions,
    /// Without this, it follows only the catalog's nodes.
    is_asked: bool,
    follows_queues: bool,
    routings: BTreeMap<NodeId, Vec<(u64, Routings)>>,
    exchanges: Paces<ExchangeId, Routings>,
    connections: Paces<FlowId, Octets>,
    channels: Paces<(FlowId, u16), Traffic>,
}

impl Known {
    pub(crate) fn new(own: warren_catalog::Node, cursor: Cursor, is_asked: bool) -> Self {
        let (queues, history, directory, routings, exchanges, connections, channels) = Default::default();
        let follows_queues = is_asked && (own.roles.front || own.roles.queue);
        let nodes = NodeTable::new(own);
        Self {
            cursor,
            nodes,
            queues,
            history,
            directory,
            is_asked,
            follows_queues,
            routings,
            exchanges,
            connections,
            channels,
        }
    }

    pub(crate) fn catch_up(&mut self) {
        while let Some(update) = self.cursor.try_next() {
            self.apply(&update);
        }
    }

    fn apply(&mut self, update: &Update) {
        self.nodes.apply(update);
        if self.is_asked {
            let is_of_queue = |it: &Change| {
                matches!(it, Change::QueueAdded(_) | Change::QueueChanged { .. } | Change::QueueRemoved(_))
            };
            let is_kept =
                |it: &&Change| !is_of_queue(it) && !matches!(it, Change::BindingAdded(_) | Change::BindingRemoved(_));
            let changes = update.changes.iter().filter(is_kept).cloned().collect();
            self.directory.apply(&Update { index: update.index, changes, snapshot: update.snapshot.clone() });
        }
        if self.follows_queues {
            self.queues.apply(update);
        }
        for change in &update.changes {
            match change {
                Change::NodeRemoved(node) => _ = self.routings.remove(&node.id),
                Change::QueueRemoved(queue) => self.history.forget(queue.id),
                _ => {}
            }
        }
    }

    /// Fills in the rates of a connection and its channels.
    pub(crate) fn pace(&mut self, connection: &mut ConnectionReport, now: Timestamp) {
        let (id, since) = (connection.id, connection.connected_at);
        connection.rates = self.connections.note(id, connection.octets, since, now);
        for channel in &mut connection.channels {
            channel.rates = self.channels.note((id, channel.number), channel.traffic, since, now);
        }
    }

    /// Takes in what some routers have counted, and gives the sums over all of them with their rates.
    pub(crate) fn note_routings(
        &mut self,
        answers: impl Iterator<Item = (NodeId, Vec<(u64, Routings)>)>,
        now: Timestamp,
    ) -> HashMap<ExchangeId, (Routings, Routings<f64>)> {
        self.routings.extend(answers);
        let mut sums = HashMap::<_, (Routings, _)>::default();
        self.routings.values().flatten().for_each(|&(id, counts)| sums.entry(ExchangeId(id)).or_default().0 += counts);
        // An exchange that was not there at the last sample has had all its messages since.
        let since = self.history.sampled_at().unwrap_or(now);
        sums.iter_mut().for_each(|(&id, (counts, rates))| *rates = self.exchanges.note(id, *counts, since, now));
        sums
    }

    /// Adds to the history. The queues have just been asked.
    pub(crate) fn sample(&mut self, nodes: &Nodes, now: Timestamp) {
        self.history.sample(nodes, &self.queues, now);
        self.queues.start_period(now);
        self.exchanges.forget_old(now);
        self.connections.forget_old(now);
        self.channels.forget_old(now);
    }
}
