//! Watches the parcels that cross links, to count the hard cases and to commit sabotage.

use std::collections::{BTreeMap, BTreeSet};

use warren_proto::parcel::{Command, Operation, Parcel, Stamp};
use warren_proto::{Address, BatchSeq, Epoch, FlowId, Port};

use super::{Cluster, Node};
use crate::Sabotage;
use crate::record::{Case, count};

#[derive(Default)]
pub(super) struct Tap {
    /// The last batch that each receiver was sent in each epoch.
    last_sent: BTreeMap<(Address, FlowId, Epoch), BatchSeq>,
    /// The last batch that each receiver has answered.
    last_settled: BTreeMap<(Address, FlowId), BatchSeq>,
    retries: BTreeSet<(FlowId, Epoch)>,
    /// The highest term in which each partition has been served.
    terms: BTreeMap<Port, u64>,
}

impl Tap {
    pub fn inspect(&mut self, cluster: &Cluster, from: (&Node, Port), to: (&Node, Port), parcel: &mut Parcel) {
        tracing::trace!("{} {:?} to {} {:?}: {:.700}", from.0.name, from.1, to.0.name, to.1, format!("{parcel:?}"));
        let [from, to] = [from, to].map(|(node, port)| Address { node: node.id(), port });
        match parcel {
            Parcel::Publish(publish) => {
                self.follow_chain(cluster, to, &mut publish.stamp);
                if publish.stamp.resent && cluster.sabotage == Some(Sabotage::ChangedRoute) {
                    publish.stamp.catalog = publish.stamp.catalog.max(cluster.catalog.last_rebinding());
                }
            }
            Parcel::Routed(routed) => {
                self.follow_chain(cluster, to, &mut routed.stamp);
                if self.last_settled.get(&(to, routed.stamp.flow)) >= Some(&routed.stamp.batch) {
                    count(Case::Duplicate);
                }
                if routed.stamp.resent && routed.stamp.catalog < cluster.catalog.last_rebinding() {
                    count(Case::AsOf);
                }
            }
            Parcel::Settled(settled) => _ = self.last_settled.insert((from, settled.flow), settled.batch),
            Parcel::Deliveries(deliveries) if cluster.sabotage == Some(Sabotage::Redelivered) => {
                deliveries.iter_mut().for_each(|delivery| delivery.redelivered = false);
            }
            Parcel::Relay(_) => count(Case::Relay),
            Parcel::Deferred(_) => count(Case::Deferral),
            &mut Parcel::Leading { term, serving: true } => {
                let known = self.terms.entry(from.port).or_insert(term);
                if std::mem::replace(known, term.max(*known)) < term {
                    count(Case::Failover);
                }
            }
            Parcel::Command(Command::Request { operation: Operation::Reattach(it), .. }) if !it.held.is_empty() => {
                count(Case::Reattachment);
            }
            &mut Parcel::Command(Command::Request { operation: Operation::Resume { old_shard, .. }, .. })
                if from.port != Port::Front(old_shard) =>
            {
                count(Case::ShardMove);
            }
            _ => {}
        }
    }

    fn follow_chain(&mut self, cluster: &Cluster, to: Address, stamp: &mut Stamp) {
        cluster.traffic.notify_waiters();
        if stamp.resent && self.retries.insert((stamp.flow, stamp.epoch)) {
            count(Case::FailedEpoch);
        }
        let last = self.last_sent.insert((to, stamp.flow, stamp.epoch), stamp.batch);
        if stamp.after != last {
            count(Case::Gap);
        }
        if cluster.sabotage == Some(Sabotage::Gap) {
            stamp.after = last;
        }
    }
}
