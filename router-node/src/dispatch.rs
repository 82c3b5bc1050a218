//! Routes a batch whose turn has come, and sends each part on its way.

use std::ops::Range;
use std::sync::Arc;

use warren_catalog::{Change, Update};
use warren_proto::parcel::{Cast, Deferred, Parcel, Publish, Relay, Routed, Settled, Share, Stamp, Unwanted};
use warren_proto::{Address, Leaders, NodeId, PartitionId, Port, Timestamp};
use warren_runtime::Budget;
use warren_transport::SendError;

use crate::Outlet;
use crate::flows::{FlowState, Past};
use crate::matching::{Receiver, Scope};
use crate::routes::Routes;
use crate::sites::Sites;
use crate::split::{Part, Splitter};
use crate::tally::Tally;

pub(crate) struct Dispatcher {
    node: NodeId,
    budget: Budget,
    pub(crate) routes: Routes,
    pub(crate) leaders: Leaders,
    pub(crate) sites: Sites,
    pub(crate) splitter: Splitter,
    pub(crate) tally: Tally,
}

/// The rest of an epoch cannot be sent in order.
pub(crate) struct Broken;

impl Dispatcher {
    pub(crate) fn new(node: NodeId, budget: Budget) -> Self {
        let (routes, sites, splitter, tally) = Default::default();
        Self { node, budget, routes, leaders: Leaders::new(node), sites, splitter, tally }
    }

    /// Takes in an update, and gives the partitions that it has changed the server of.
    pub(crate) fn apply(&mut self, update: &Arc<Update>) -> Vec<PartitionId> {
        self.routes.apply(update);
        if update.snapshot.is_some() {
            // The splitter remembers slots of the table that has just been replaced.
            let ways = std::mem::take(&mut self.splitter.ways);
            (self.splitter, self.sites) = Default::default();
            self.splitter.ways = ways;
        }
        let mut changed = Vec::new();
        for change in &update.changes {
            self.tally.apply(change, &self.routes, update.index);
            self.splitter.ways.apply(self.node, change);
            match change {
                Change::NodeSet(node) => self.sites.set(self.node, node.id, Some(node)),
                Change::NodeRemoved(node) => self.sites.set(self.node, node.id, None),
                Change::PartitionRemoved(partition) => {
                    self.leaders.remove(partition.id);
                    changed.push(partition.id);
                }
                Change::PartitionSet(partition) => {
                    let before = self.leaders.tenure(partition.id);
                    if partition.is_replicated() {
                        self.leaders.set_replicas(partition.id, partition.hosts());
                    } else {
                        self.leaders.set_single(partition.id, partition.node);
                    }
                    changed.extend((self.leaders.tenure(partition.id) != before).then_some(partition.id));
                }
                _ => {}
            }
        }
        changed
    }

    /// Sends a batch's parts, and then the router's own verdict if it has one.
    pub(crate) fn dispatch(
        &mut self,
        flow: &mut FlowState,
        Publish { stamp, batch }: &Publish,
        now: Timestamp,
        outlet: &mut impl Outlet,
    ) -> Result<(), Broken> {
        let mut verdict = Settled::accepting(stamp, Share::WHOLE);
        if stamp.catalog < self.routes.horizon() {
            // Routed by newer bindings, a retry could land below a partition's mark and pass for a duplicate.
            verdict.refused.push(0..batch.records.count());
            return Ok(outlet.send(stamp.source, Parcel::Settled(verdict))?);
        }
        let Self { node, budget, routes, leaders, sites, splitter, tally } = self;
        splitter.lesson.is_wanted = stamp.source.node != *node && batch.death.is_none();
        splitter.split(routes, Scope { vhost: batch.vhost, at: stamp.catalog }, batch, budget);
        if !stamp.resent {
            tally.count(routes, splitter, batch, stamp.catalog);
        }
        verdict.unrouted = std::mem::take(&mut splitter.unrouted);
        if let Some(addresses) = splitter.lesson.take() {
            let unwanted = Unwanted { vhost: batch.vhost, catalog: stamp.catalog, addresses };
            outlet.send(stamp.source, Parcel::Unwanted(unwanted))?;
        }

        // The router keeps whatever it does not hand on, and some of it if it has anything to report.
        let answerers = splitter.parts.iter().filter(|part| !matches!(part.receiver, Receiver::Front(..))).count();
        let mut shares = Share::WHOLE.split(answerers + usize::from(!verdict.unrouted.is_empty()));
        // Datagrams go first, so that nothing can fail between noting that they have gone and their going.
        let past = flow.note_routed(stamp);
        if splitter.parts.iter().any(|part| matches!(part.receiver, Receiver::Cast(..))) {
            splitter.parts.sort_by_key(|part| !matches!(part.receiver, Receiver::Cast(..)));
        }
        for Part { receiver, spans, queues, positions, .. } in splitter.parts.drain(..) {
            let (share, dead_letters) = (Share(0), batch.death.is_some());
            let mut routed =
                Routed { stamp: *stamp, vhost: batch.vhost, share, dead_letters, spans, queues, positions };
            match receiver {
                Receiver::Partition(partition) => {
                    routed.share = shares.next().unwrap_or_default();
                    verdict.share.0 -= routed.share.0;
                    let server = leaders.server(partition).filter(|_| !flow.deferred.contains(&partition));
                    let news = match server {
                        Some(to) => hand_over(
                            flow,
                            (partition, to),
                            sites.way(to.node, stamp.flow, leaders, now),
                            routed,
                            outlet,
                        )?,
                        None => Some(deferred(partition, routed)),
                    };
                    if let Some(news) = news {
                        tally.deferrals += 1;
                        // Were it sent a later batch, its mark would pass one that may yet be sent again.
                        if !flow.deferred.contains(&partition) {
                            flow.deferred.push(partition);
                        }
                        outlet.send(stamp.source, news)?;
                    }
                }
                Receiver::Cast(way, to) => {
                    // Its messages are not sent twice, but they may still wait for their pace, and so must its verdict.
                    if past == Past::Routed {
                        routed.spans.clear();
                    }
                    routed.share = shares.next().unwrap_or_default();
                    verdict.share.0 -= routed.share.0;
                    let cast = Cast { way, to, is_doubtful: past == Past::Unknown, routed };
                    outlet.send(Address { node: *node, port: Port::Cast }, Parcel::Cast(Box::new(cast)))?;
                }
                // A direct reply arrives at most once, and its address is a client's word. So no verdict waits for it.
                Receiver::Front(node, shard) => {
                    let to = Address { node, port: Port::Front(shard) };
                    routed.stamp.after = flow.last_sent.get(&to).copied();
                    match outlet.send(to, Parcel::Routed(routed)) {
                        Ok(()) => _ = flow.last_sent.insert(to, stamp.batch),
                        Err(SendError::Unreachable) => {}
                        Err(SendError::Full) => return Err(Broken),
                    }
                }
            }
        }
        if verdict.share != Share(0) {
            outlet.send(stamp.source, Parcel::Settled(verdict))?;
        }
        Ok(())
    }
}

/// Sends a partition its part by the way that [`Sites::way`] gave. If there is no room, gives the news for the source.
#[inline]
fn hand_over(
    flow: &mut FlowState,
    (partition, to): (PartitionId, Address),
    way: Option<Option<Address>>,
    mut routed: Routed,
    outlet: &mut impl Outlet,
) -> Result<Option<Parcel>, Broken> {
    match (way, flow.ways.iter().find(|&&(node, _)| node == to.node)) {
        (_, Some(&(_, taken))) if taken != way.flatten() => return Err(Broken),
        (Some(relay), None) => flow.ways.push((to.node, relay)),
        _ => {}
    }
    routed.stamp.after = flow.last_sent.insert(to, routed.stamp.batch);
    let (stamp, share, dead_letters) = (routed.stamp, routed.share, routed.dead_letters);
    let sent = match way.flatten() {
        Some(relay) => outlet.send(relay, Parcel::Relay(Box::new(Relay { to, routed }))),
        None => outlet.send(to, Parcel::Routed(routed)),
    };
    match sent {
        Ok(()) => Ok(None),
        Err(SendError::Full) if !dead_letters => Ok(Some(crowded_out(&stamp, share, partition))),
        Err(_) => Err(Broken),
    }
}

impl From<SendError> for Broken {
    fn from(_: SendError) -> Self {
        Self
    }
}

/// The news that a part has to wait.
fn deferred(partition: PartitionId, routed: Routed) -> Parcel {
    let Routed { stamp: Stamp { flow, epoch, batch, .. }, share, dead_letters, spans, queues, positions, .. } = routed;
    let positions: Vec<Range<u32>> = if positions.is_empty() {
        spans.iter().map(|span| span.position..span.position + span.records.count()).collect()
    } else {
        positions.into_iter().map(|position| position..position + 1).collect()
    };
    let queues = if dead_letters { queues } else { Vec::new() };
    Parcel::Deferred(Deferred { flow, epoch, batch, share, partition, positions, queues })
}

/// The same for a part that a full link has dropped. Which records it had went with it, so the whole batch waits.
pub(crate) fn crowded_out(stamp: &Stamp, share: Share, partition: PartitionId) -> Parcel {
    let (Stamp { flow, epoch, batch, .. }, positions) = (*stamp, std::iter::once(0..u32::MAX).collect());
    Parcel::Deferred(Deferred { flow, epoch, batch, share, partition, positions, queues: Vec::new() })
}
