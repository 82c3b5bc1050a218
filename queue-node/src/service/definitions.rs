//! Following the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use warren_catalog::{self as catalog, Change, ClusterId, QueueKind, QueueSettings, Update};
use warren_proto::{Address, PartitionId, Port, Timestamp};
use warren_transport::shard_of;

use super::Service;
use super::host::{Host, Round};
use crate::replica::{Replica, Surroundings};
use crate::rules::REFUSED;
use crate::{DeadLetterRoute, Identity, Kind, Overflow, Rules};

impl Service {
    /// Applies the feed's news, and starts and ends the partitions for which that is due.
    pub(super) fn follow_catalog(&mut self, now: Timestamp) {
        while let Some(update) = self.cursor.try_next() {
            let first = self.index.replace(update.index).is_none();
            update.snapshot.iter().for_each(|snapshot| self.neighbourhood.start_snapshot(snapshot.horizon));
            match &update.snapshot {
                Some(snapshot) if first => (self.since, self.cluster) = (update.index, snapshot.cluster),
                Some(snapshot) if snapshot.cluster == self.cluster => self.forget_what_is_missing(&update),
                Some(snapshot) => self.disown(snapshot.cluster),
                None => {}
            }
            update.changes.iter().for_each(|change| self.apply(change, now));
            update.changes.iter().filter(|_| update.snapshot.is_none()).for_each(|change| self.count(change));
        }
        let Some(index) = self.index else { return };
        let round = Round {
            shard: &self.shard,
            data: self.data.as_ref(),
            askers: &self.askers,
            overdrafts: &self.overdrafts,
            cluster: self.cluster,
            index,
            now,
        };
        let neighbours = self.neighbourhood.neighbours(&self.shard, &self.outbox);
        for host in self.hosts.values_mut() {
            host.advance(&round);
            host.running().into_iter().for_each(|partition| partition.set_neighbours(neighbours));
        }
    }

    /// A replicated queue counts on the node that should lead it.
    fn count(&mut self, change: &Change) {
        let (queue, count) = match change {
            Change::QueueAdded(queue) => (queue, &mut self.churn.queues_created),
            Change::QueueRemoved(queue) => (queue, &mut self.churn.queues_deleted),
            _ => return,
        };
        let host = self.hosts.get_mut(&queue.partition);
        *count += u64::from(host.is_some_and(|host| host.replica().is_none_or(|replica| replica.should_lead())));
    }

    /// Stops every partition and keeps its messages, because the catalog that defined them has been replaced.
    fn disown(&mut self, cluster: ClusterId) {
        self.cluster = cluster;
        for host in self.hosts.values_mut() {
            host.stop(&"the catalog has been replaced by one that does not know its queues");
        }
    }

    /// A snapshot is complete, so what it leaves out is gone.
    fn forget_what_is_missing(&mut self, snapshot: &Update) {
        let mut placed: BTreeMap<PartitionId, foldhash::HashSet<_>> = BTreeMap::new();
        for change in &snapshot.changes {
            if let Change::QueueAdded(queue) = change {
                for partition in keepers(queue).filter(|partition| self.hosts.contains_key(partition)) {
                    placed.entry(partition).or_default().insert(queue.id);
                }
            }
        }
        for (id, host) in &mut self.hosts {
            host.retain(&placed.remove(id).unwrap_or_default());
        }
    }

    /// Every queue node follows the queues of each replicated partition, since it may be given a replica later.
    fn place(&mut self, partition: &Arc<catalog::Partition>) {
        let address = Address { node: self.shard.node(), port: Port::Partition(partition.id) };
        if let Some(host) = self.hosts.get_mut(&partition.id) {
            host.replica().into_iter().for_each(|replica| replica.set_plan(partition.clone()));
        } else if (if partition.is_replicated() { self.data.is_some() } else { partition.node == address.node })
            && shard_of(address.port, self.shard.count()) == self.shard.index()
        {
            let around = |volume| Surroundings {
                node: address.node,
                cluster: self.cluster,
                volume,
                budget: self.shard.budget().clone(),
                outbox: self.outbox.clone(),
                catalog: self.catalog.clone(),
            };
            let volume = self.data.clone().filter(|_| partition.is_replicated());
            let replica = volume.map(|volume| Replica::start(partition.clone(), around(volume)));
            let identity =
                Identity { address, flow: self.shard.next_flow(), since: self.since, replicated: replica.is_some() };
            self.hosts.insert(partition.id, Host::new(partition.id, identity, replica));
        }
    }

    fn apply(&mut self, change: &Change, now: Timestamp) {
        self.neighbourhood.apply(change);
        let (before, after) = match change {
            Change::PartitionSet(partition) => return self.place(partition),
            Change::QueueAdded(queue) => (None, Some(queue)),
            Change::QueueChanged { before, after } => (Some(before), Some(after)),
            Change::QueueRemoved(queue) => (Some(queue), None),
            _ => return,
        };
        if let Some(queue) = before {
            for partition in keepers(queue).filter(|&old| !after.is_some_and(|it| keepers(it).any(|new| new == old))) {
                self.hosts.get_mut(&partition).into_iter().for_each(|host| host.remove(queue.id));
            }
        }
        if let Some(queue) = after {
            for partition in keepers(queue) {
                if let Some(host) = self.hosts.get_mut(&partition) {
                    host.declare(queue.id, Rules::from(&**queue), now);
                }
            }
        }
    }
}

/// The partitions that keep a queue: its own, or both ends of its move.
fn keepers(queue: &catalog::Queue) -> impl Iterator<Item = PartitionId> {
    std::iter::once(queue.moving.map_or(queue.partition, |plan| plan.from)).chain(queue.moving.map(|plan| plan.to))
}

/// A queue with 255 priorities uses every sub-queue, unless it was declared to keep one for refused messages. A policy
/// cannot take one away, since there may be messages in it.
fn lacks_room_for_refused(queue: &catalog::Queue) -> bool {
    queue.settings.max_priority == REFUSED && {
        let declared = QueueSettings::new(&queue.arguments, None);
        declared.overflow != Overflow::RejectPublishDlx || declared.dead_letter_exchange.is_none()
    }
}

impl From<&catalog::Queue> for Rules {
    fn from(queue: &catalog::Queue) -> Self {
        let settings = &queue.settings;
        let milliseconds = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        let route = |exchange| DeadLetterRoute {
            vhost: queue.vhost,
            queue: queue.name.clone(),
            exchange,
            routing_key: settings.dead_letter_routing_key.clone(),
        };
        Self {
            kind: match settings.kind {
                QueueKind::Classic => Kind::Classic { max_priority: settings.max_priority },
                QueueKind::Quorum => Kind::Quorum { delivery_limit: settings.delivery_limit },
            },
            durable: queue.durable,
            auto_delete: queue.auto_delete,
            single_active_consumer: settings.single_active_consumer,
            expires_ms: settings.expires.map(milliseconds),
            message_ttl_ms: settings.message_ttl.map(milliseconds),
            former_ttls: queue.former_ttls.clone(),
            max_length: settings.max_length,
            max_bytes: settings.max_length_bytes,
            overflow: match settings.overflow {
                Overflow::RejectPublishDlx if lacks_room_for_refused(queue) => Overflow::RejectPublish,
                overflow => overflow,
            },
            dead_letters: settings.dead_letter_exchange.clone().map(route).map(Box::new),
            moving: queue.moving.map(Box::new),
        }
    }
}
