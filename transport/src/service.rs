//! A service's two ends.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use foldhash::HashMap;
use tokio::task::coop;
use warren_proto::parcel::Parcel;
use warren_proto::wire::Wire;
use warren_proto::{Address, NodeId, Port};

use crate::Switchboard;
use crate::mailbox::{Mailbox, Receiver};
use crate::switchboard::{Link, Mail, Outgoing, postage};

/// What a service is told. For each peer it sees strictly `Up`, parcels, `Down`. Its own node is always up, untold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<P = Parcel> {
    /// Something was sent to it.
    Parcel {
        /// The sender.
        from: Address,
        /// The port on this node that it was sent to.
        to: Port,
        /// What was sent.
        parcel: P,
    },
    /// This peer can be sent to.
    Up(NodeId),
    /// The link to this peer broke. Parcels that were on their way, in either direction, may be lost.
    Down(NodeId),
}

/// Why a parcel was dropped in place of being sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// The link is down, or the service has not yet taken its `Up`. Within a node: no such service runs.
    #[error("the receiver cannot be reached")]
    Unreachable,
    /// The parcel is refusable, and [`crate::MAX_WAITING_BYTES`] already wait for its receiver or link.
    #[error("the receiver has too much waiting")]
    Full,
}

/// What the two ends share: the links whose `Up` the service has taken, and whose `Down` it has not.
struct View<P> {
    switchboard: Switchboard<P>,
    links: RefCell<HashMap<NodeId, Arc<Link<P>>>>,
}

pub(crate) fn open<P>(switchboard: Switchboard<P>, mailbox: Arc<Mailbox<Mail<P>>>) -> (Inbox<P>, Outbox<P>) {
    let view = Rc::new(View { switchboard, links: RefCell::default() });
    (Inbox { mail: Receiver::new(mailbox), view: view.clone() }, Outbox(view))
}

/// Where a service receives. Insights, `Up` and `Down` come before any data that is waiting.
pub struct Inbox<P = Parcel> {
    mail: Receiver<Mail<P>>,
    view: Rc<View<P>>,
}

impl<P> Inbox<P> {
    /// The next event. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Event<P> {
        poll_fn(|context| self.poll_recv(context)).await
    }

    /// Whether nothing is waiting.
    pub fn is_empty(&self) -> bool {
        self.mail.is_empty()
    }

    /// How many parcels wait in the data lane.
    pub fn waiting_data(&self) -> usize {
        self.mail.waiting_data()
    }

    /// The next event, if one is waiting.
    #[inline]
    pub fn try_recv(&mut self) -> Option<Event<P>> {
        loop {
            let mail = self.mail.pop()?;
            if let Some(event) = self.admit(mail) {
                return Some(event);
            }
        }
    }

    /// The next event, or a wake-up when there is one. Like a socket, it makes a task that never waits yield in time.
    #[inline]
    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Event<P>> {
        loop {
            ready!(self.mail.poll_ready(context));
            ready!(coop::poll_proceed(context)).made_progress();
            if let Some(event) = self.try_recv() {
                return Poll::Ready(event);
            }
        }
    }

    #[inline]
    fn admit(&self, mail: Mail<P>) -> Option<Event<P>> {
        let links = &self.view.links;
        match mail {
            Mail::Parcel { link, from, to, parcel } => link
                .is_none_or(|serial| links.borrow().get(&from.node).is_some_and(|link| link.serial == serial))
                .then_some(Event::Parcel { from, to, parcel }),
            Mail::Up(link) => {
                let peer = link.peer;
                links.borrow_mut().insert(peer, link);
                Some(Event::Up(peer))
            }
            Mail::Down(peer) => {
                links.borrow_mut().remove(&peer);
                Some(Event::Down(peer))
            }
        }
    }
}

/// Where a service sends. It stays on its service's thread.
pub struct Outbox<P = Parcel>(Rc<View<P>>);

impl<P> Clone for Outbox<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Wire> Outbox<P> {
    /// Hands a parcel over without waiting. If it is then lost, both ends' services get a `Down`.
    pub fn send(&self, from: Port, to: Address, parcel: P) -> Result<(), SendError> {
        let node = self.0.switchboard.node();
        if to.node == node {
            let mailbox = self.0.switchboard.mailbox(to.port).ok_or(SendError::Unreachable)?;
            let from = Address { node, port: from };
            offer(mailbox, parcel, |parcel| Mail::Parcel { link: None, from, to: to.port, parcel })
        } else {
            let links = self.0.links.borrow();
            let link = links.get(&to.node).filter(|link| !link.broken.load(Relaxed)).ok_or(SendError::Unreachable)?;
            offer(&link.mailbox, parcel, |parcel| Outgoing { from, to: to.port, parcel })
        }
    }

    /// Whether `node` is this one, or the last that the service heard of it was `Up`.
    pub fn is_up(&self, node: NodeId) -> bool {
        node == self.0.switchboard.node() || self.0.links.borrow().contains_key(&node)
    }
}

#[inline]
fn offer<P: Wire, T>(mailbox: &Mailbox<T>, parcel: P, wrap: impl FnOnce(P) -> T) -> Result<(), SendError> {
    if parcel.refusable() && mailbox.is_full() {
        mailbox.meter.refuse(1);
        return Err(SendError::Full);
    }
    let (lane, bytes) = postage(&parcel);
    mailbox.push(lane, bytes, wrap(parcel));
    Ok(())
}
