//! A link that its holder carries, as a simulated network does.

use std::sync::Arc;
use std::task::{Context, Poll};

use warren_proto::parcel::Parcel;
use warren_proto::wire::Wire;
use warren_proto::{NodeId, Port};

use crate::Switchboard;
use crate::mailbox::Receiver;
use crate::switchboard::{Link, Outgoing};

/// One node's end of a link. The node's services see `Up` when it is made, and `Down` when it is dropped.
pub struct Line<P: Wire = Parcel> {
    switchboard: Switchboard<P>,
    link: Arc<Link<P>>,
    waiting: Receiver<Outgoing<P>>,
}

impl<P: Wire> Line<P> {
    /// Joins a node to `peer`, once its last line to that peer has been dropped. Each needs a new `serial`.
    pub fn new(switchboard: Switchboard<P>, peer: NodeId, serial: u64) -> Self {
        let link = switchboard.link_up(peer, serial);
        Self { switchboard, waiting: Receiver::new(link.mailbox.clone()), link }
    }

    /// The next parcel for the peer, with the ports that it is from and to.
    pub fn poll_outgoing(&mut self, context: &mut Context<'_>) -> Poll<(Port, Port, P)> {
        self.waiting.poll_pop(context).map(|Outgoing { from, to, parcel }| (from, to, parcel))
    }

    /// Hands a parcel from the peer to the service behind `to`, if there is one.
    pub fn deliver(&self, from: Port, to: Port, parcel: P) {
        self.switchboard.deliver(&self.link, from, to, parcel);
    }

    /// Counts bytes that the carrier holds towards [`crate::MAX_WAITING_BYTES`], or takes them off again.
    pub fn add_backlog(&self, bytes: isize) {
        self.link.mailbox.add_waiting(bytes);
    }
}

impl<P: Wire> Drop for Line<P> {
    fn drop(&mut self) {
        self.switchboard.link_down(&self.link);
    }
}
