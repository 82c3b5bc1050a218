//! Which messages leave as datagrams: those of certain exchanges, for queues that are elsewhere and not replicated.

use foldhash::HashMap;
use warren_catalog::Change;
use warren_proto::{NodeId, PartitionId, VhostId};

use crate::matching::{Receiver, Target};

/// An exchange whose unconfirmed, transient messages travel as datagrams. The first that fits a message counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CastWay {
    /// Its vhost, or else any.
    pub vhost: Option<String>,
    /// Its name.
    pub exchange: String,
    /// One stream serves all nodes.
    pub is_multicast: bool,
}

#[derive(Default)]
pub(crate) struct Ways {
    all: Vec<CastWay>,
    /// Those that hold in each vhost, by their place.
    in_vhost: HashMap<VhostId, Vec<u8>>,
    /// The partitions that take datagrams, and their nodes.
    afar: HashMap<PartitionId, NodeId>,
}

impl Ways {
    pub(crate) fn new(all: Vec<CastWay>) -> Self {
        Self { all, ..Self::default() }
    }

    pub(crate) fn apply(&mut self, own: NodeId, change: &Change) {
        match change {
            _ if self.all.is_empty() => {}
            Change::VhostSet(vhost) => {
                let holds = |way: &CastWay| way.vhost.as_ref().is_none_or(|name| *name == vhost.name);
                let places = (0..=u8::MAX).zip(&self.all).filter(|(_, way)| holds(way)).map(|(place, _)| place);
                self.in_vhost.insert(vhost.id, places.collect());
            }
            Change::VhostRemoved(vhost) => _ = self.in_vhost.remove(&vhost.id),
            Change::PartitionRemoved(it) => _ = self.afar.remove(&it.id),
            Change::PartitionSet(it) if it.node != own && !it.is_replicated() => _ = self.afar.insert(it.id, it.node),
            _ => {}
        }
    }

    /// The way of an exchange, if it has one.
    #[inline]
    pub(crate) fn find<'a>(&self, vhost: VhostId, exchange: impl FnOnce() -> &'a [u8]) -> Option<u8> {
        let (places, exchange) = (self.in_vhost.get(&vhost)?, exchange());
        places.iter().copied().find(|&place| self.all[usize::from(place)].exchange.as_bytes() == exchange)
    }

    /// Puts `targets` in `out`, with each that can be reached by `way` behind its stream, and grouped by receiver again.
    pub(crate) fn divert(&self, way: u8, targets: &[Target], out: &mut Vec<Target>) {
        let is_multicast = self.all[usize::from(way)].is_multicast;
        let diverted = |&target: &Target| match target.receiver {
            Receiver::Partition(partition) if let Some(&node) = self.afar.get(&partition) => {
                Target { receiver: Receiver::Cast(way, (!is_multicast).then_some(node)), ..target }
            }
            _ => target,
        };
        out.clear();
        out.extend(targets.iter().map(diverted));
        out.sort_unstable();
    }
}
