//! What a ramp shares with its tap, which runs on lapin's thread.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::task::AtomicWaker;

use crate::{Fault, Message, Receipt};

/// Deliveries that may wait for room in the window. Beyond it the socket is not read.
const MAX_DELIVERED_BYTES: usize = 2 * 1024 * 1024;

/// A message to publish.
pub(super) struct Outgoing {
    pub message: Arc<Message>,
    pub address: Vec<u8>,
    /// What goes in place of the message's own.
    pub properties: Option<Vec<u8>>,
}

impl Outgoing {
    pub fn properties(&self) -> &[u8] {
        self.properties.as_deref().unwrap_or(&self.message.properties)
    }
}

/// What a broker says of publishes. A return comes before the confirm of the same publish.
pub(super) enum Reply {
    Returned(Message),
    Confirm { tag: u64, multiple: bool, is_ack: bool },
}

/// What passes between them.
#[derive(Default)]
pub(super) struct Tray {
    deliveries: VecDeque<(Receipt, Message)>,
    delivered_bytes: usize,
    /// The channel that is published on, once it is in confirm mode.
    pub publishing: Option<u16>,
    pub outgoing: VecDeque<Arc<Outgoing>>,
    pub replies: Vec<Reply>,
    pub max_payload: usize,
    /// Why the broker closed a channel or the connection, or cancelled a consumer.
    pub refusal: Option<Fault>,
    /// Why the broker is not reading.
    pub blocked: Option<String>,
    /// Deliveries are dropped, so that the answer to a close can be read. The broker then requeues them.
    pub is_closing: bool,
    /// The tap or the ramp has been dropped.
    pub is_cut: bool,
}

impl Tray {
    pub fn has_deliveries(&self) -> bool {
        !self.deliveries.is_empty()
    }

    pub fn add_delivery(&mut self, tag: Receipt, message: Message) {
        if !self.is_closing {
            self.delivered_bytes += message.size();
            self.deliveries.push_back((tag, message));
        }
    }

    pub fn take_delivery(&mut self) -> Option<(Receipt, Message)> {
        self.deliveries.pop_front().inspect(|(_, message)| self.delivered_bytes -= message.size())
    }

    pub fn is_full(&self) -> bool {
        self.delivered_bytes >= MAX_DELIVERED_BYTES && !self.is_closing
    }

    /// Nobody would take those that were not asked for, and they would pile up.
    pub fn add_reply(&mut self, reply: Reply) -> io::Result<()> {
        self.publishing.ok_or_else(|| not_amqp("it answers a publish that was not made"))?;
        self.replies.push(reply);
        Ok(())
    }

    /// The next publish and its channel, unless the broker has closed that or has asked for a pause.
    pub fn take_outgoing(&mut self) -> Option<(u16, Arc<Outgoing>)> {
        let channel = self.publishing.filter(|_| self.refusal.is_none() && self.blocked.is_none())?;
        Some((channel, self.outgoing.pop_front()?))
    }
}

#[derive(Default)]
pub(super) struct Shared {
    tray: Mutex<Tray>,
    pub ramp: AtomicWaker,
    /// Has the tap look at the tray again.
    pub reader: AtomicWaker,
}

impl Shared {
    pub fn tray(&self) -> MutexGuard<'_, Tray> {
        self.tray.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn cut(&self) {
        self.tray().is_cut = true;
        self.ramp.wake();
        self.reader.wake();
    }
}

pub(super) fn not_amqp(cause: impl ToString) -> io::Error {
    io::Error::other(warren_client::Error::protocol(cause))
}
