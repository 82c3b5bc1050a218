//! How long a connection's messages have been waiting for each partition.

use warren_proto::{PartitionId, Timestamp};

use crate::hub::Hub;

/// The partitions for which messages were deferred, and that have taken none since.
#[derive(Debug, Default)]
pub(super) struct Outages(Vec<Outage>);

#[derive(Debug)]
struct Outage {
    partition: PartitionId,
    since: Timestamp,
    /// When it was last known to go on.
    seen: Timestamp,
}

impl Outages {
    pub fn note(&mut self, hub: &Hub, partition: PartitionId) {
        self.0
            .retain(|outage| hub.now.since(outage.seen) <= hub.config.queue_node_wait || outage.partition != partition);
        match self.0.iter_mut().find(|outage| outage.partition == partition) {
            Some(outage) => outage.seen = hub.now,
            None => self.0.push(Outage { partition, since: hub.now, seen: hub.now }),
        }
    }

    #[inline]
    pub fn end(&mut self, partition: PartitionId) {
        self.0.retain(|outage| outage.partition != partition);
    }

    /// When messages for a partition are given up on, if it is out of the routers' reach or of this front's.
    pub fn deadline(&self, hub: &Hub, partition: PartitionId) -> Option<Timestamp> {
        // It has gone with its peer, and will not be back.
        if hub.definitions.partition(partition).is_none() {
            return Some(hub.now);
        }
        let own = self.0.iter().filter(|outage| outage.partition == partition).map(|outage| outage.since);
        Some(own.chain(hub.network.unserved_since(partition)).min()? + hub.config.queue_node_wait)
    }
}
