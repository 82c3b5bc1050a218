//! The parcels that a round produces.

use foldhash::HashMap;
use warren_proto::parcel::{Delivery, Notice, Parcel};
use warren_proto::{Address, NodeId};

use crate::context::{Asker, ConsumerKey, Response};

/// Parcels in the order of sending. A front's deliveries share one parcel until a reply or a notice comes between.
#[derive(Default)]
pub(crate) struct Outbound {
    parcels: Vec<(Address, Parcel)>,
    /// For each front, the place in `parcels` of the deliveries that may still grow.
    open: HashMap<Address, usize>,
}

impl Outbound {
    pub fn send(&mut self, to: Address, parcel: Parcel) {
        self.parcels.push((to, parcel));
    }

    #[inline]
    pub fn deliver(&mut self, front: Address, delivery: Delivery) {
        if let Some((to, Parcel::Deliveries(deliveries))) = self.parcels.last_mut()
            && *to == front
        {
            return deliveries.push(delivery);
        }
        let place = *self.open.entry(front).or_insert(self.parcels.len());
        match self.parcels.get_mut(place) {
            Some((_, Parcel::Deliveries(deliveries))) => deliveries.push(delivery),
            _ => self.send(front, Parcel::Deliveries(vec![delivery])),
        }
    }

    pub fn reply(&mut self, asker: Asker, response: Response) {
        self.open.remove(&asker.front);
        self.send(asker.front, Parcel::Reply(asker.request, response));
    }

    pub fn notify(&mut self, consumer: ConsumerKey, notice: Notice) {
        self.open.remove(&consumer.front);
        self.send(consumer.front, Parcel::Notice(consumer.id, notice));
    }

    /// Takes back what was meant for a node whose link has broken, so that it cannot go out on the next link.
    pub fn retract(&mut self, node: NodeId) {
        self.open.clear();
        self.parcels.retain(|(to, _)| to.node != node);
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (Address, Parcel)> + '_ {
        self.open.clear();
        self.parcels.drain(..)
    }
}
