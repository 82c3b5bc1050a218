//! What a source or a sink is.
//!
//! A ramp's fields are its configuration, and one call of `run` is its life from a start to a stop or a failure. It
//! talks to its shovel through a port: a pair of the mailboxes that services use, in which insights pass data.
//!
//! Credit bounds the data lanes. Each insight answers a message or a change of state, which bounds the other lanes.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use warren_proto::parcel::Lane;
use warren_transport::{Mailbox, Receiver};

use crate::{Fault, Message};

/// One life of a ramp.
pub type Run<'a> = BoxFuture<'a, Result<(), Fault>>;

/// What a source knows a message by, such as a delivery tag or a line's number. They rise within one run.
pub type Receipt = u64;

/// What a sink knows a message by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub(crate) u64);

/// Where messages come from.
pub trait Source: Send + 'static {
    /// Says that it is ready, then gives messages while there is room, until it is told to stop or has no more.
    /// After a failure it is run again, and must give again whatever was not settled.
    fn run(&mut self, port: SourcePort) -> Run<'_>;

    /// What its receipts count, if that tells a user which message is meant.
    fn unit(&self) -> Option<&'static str> {
        None
    }
}

/// Where messages go.
pub trait Sink: Send + 'static {
    /// Says that it is ready, then answers each message, until it is told to stop. After a failure it is run again,
    /// and is given again whatever it had not answered.
    fn run(&mut self, port: SinkPort) -> Run<'_>;

    /// The most messages that it is to have unanswered. The rest wait where a pause or a stop can hold them back.
    fn capacity(&self) -> usize {
        usize::MAX
    }
}

impl Source for Box<dyn Source> {
    fn run(&mut self, port: SourcePort) -> Run<'_> {
        (**self).run(port)
    }

    fn unit(&self) -> Option<&'static str> {
        (**self).unit()
    }
}

impl Sink for Box<dyn Sink> {
    fn run(&mut self, port: SinkPort) -> Run<'_> {
        (**self).run(port)
    }

    fn capacity(&self) -> usize {
        (**self).capacity()
    }
}

/// What a ramp needs to know of its shovel.
#[derive(Clone, Debug)]
pub struct Terms {
    /// The shovel's name.
    pub name: String,
    /// The most messages that are unsettled at once.
    pub window: u16,
    /// The source is to say when it is empty.
    pub ends_when_empty: bool,
}

/// What a sink says of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is as safe as this sink can make it.
    Taken,
    /// Not now, as when a queue is full. This opens the breaker.
    Later(Arc<str>),
    /// It has nowhere to go, though that may change.
    Unroutable(Arc<str>),
    /// Not ever.
    Refused(Arc<str>),
}

/// What a source is to do with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Forget it.
    Ack,
    /// Dead-letter it.
    Reject,
    /// Hold it, outside the window. An `Ack` may follow.
    Keep,
}

/// An insight for a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// These are settled, and there may be new room.
    Settle(Vec<(Receipt, Outcome)>),
    /// Make sure of what has been settled, and return.
    Stop,
}

/// What a sink is given.
#[derive(Debug)]
pub enum Work {
    /// Messages, in order.
    Batch(Vec<(Id, Arc<Message>)>),
    /// Return.
    Stop,
}

/// Room in the window. The bytes go below zero after a message that is larger than what was left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit {
    pub messages: i64,
    pub bytes: i64,
}

impl Credit {
    pub fn add(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
    }

    pub fn spend(&mut self, message: &Message) {
        self.add(Self { messages: -1, bytes: -(message.size() as i64) });
    }
}

/// What a source says.
#[derive(Debug)]
pub(crate) enum Supply {
    Ready { backlog: Option<u64> },
    Batch(Vec<(Receipt, Message)>),
    Empty,
}

/// What a sink says.
#[derive(Debug)]
pub(crate) enum Report {
    Ready,
    Verdicts(Vec<(Id, Verdict)>),
    /// Why it takes nothing for now, or `None` when that is over.
    Stalled(Option<String>),
}

/// One end of a pair of mailboxes.
pub(crate) struct Port<In, Out> {
    inbox: Receiver<In>,
    outbox: Arc<Mailbox<Out>>,
    #[cfg(test)]
    own: Arc<Mailbox<In>>,
}

impl<In, Out> Port<In, Out> {
    pub fn pair() -> (Self, Port<Out, In>) {
        let (near, far) = (Mailbox::new(usize::MAX, Arc::default()), Mailbox::new(usize::MAX, Arc::default()));
        (Self::new(near.clone(), far.clone()), Port::new(far, near))
    }

    fn new(own: Arc<Mailbox<In>>, outbox: Arc<Mailbox<Out>>) -> Self {
        Self {
            #[cfg(test)]
            own: own.clone(),
            inbox: Receiver::new(own),
            outbox,
        }
    }

    /// How many insights wait, in the direction that has more.
    #[cfg(test)]
    pub fn deepest_lane(&self) -> usize {
        self.own.insights().max(self.outbox.insights())
    }

    pub fn send(&self, lane: Lane, item: Out) {
        self.outbox.push(lane, 0, item);
    }

    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<In> {
        self.inbox.poll_pop(context)
    }
}

/// A source's side of its shovel.
pub struct SourcePort {
    /// What the shovel asks.
    pub terms: Terms,
    pub(crate) port: Port<(Order, Credit), Supply>,
    credit: Credit,
}

impl SourcePort {
    pub(crate) fn new(terms: Terms, port: Port<(Order, Credit), Supply>) -> Self {
        Self { terms, port, credit: Credit::default() }
    }

    /// Says that it has started, and how many messages it has if it knows.
    pub fn ready(&self, backlog: Option<u64>) {
        self.port.send(Lane::Insight, Supply::Ready { backlog });
    }

    /// Whether it may give a message.
    pub fn has_room(&self) -> bool {
        self.credit.messages > 0 && self.credit.bytes > 0
    }

    /// Gives messages as one batch, for as long as `next` has any and there is room.
    pub fn give(&mut self, mut next: impl FnMut() -> Option<(Receipt, Message)>) {
        let mut batch = Vec::new();
        while let Some((receipt, message)) = self.has_room().then(&mut next).flatten() {
            self.credit.spend(&message);
            batch.push((receipt, message));
        }
        if !batch.is_empty() {
            self.port.send(Lane::Data, Supply::Batch(batch));
        }
    }

    /// Says that nothing more will come, though it still takes orders.
    pub fn empty(&self) {
        self.port.send(Lane::Data, Supply::Empty);
    }

    /// The next order. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Order {
        let (order, credit) = poll_fn(|context| self.port.poll_recv(context)).await;
        self.credit.add(credit);
        order
    }
}

/// A sink's side of its shovel.
pub struct SinkPort {
    /// What the shovel asks.
    pub terms: Terms,
    pub(crate) port: Port<Work, Report>,
}

impl SinkPort {
    /// Says that it has started.
    pub fn ready(&self) {
        self.port.send(Lane::Insight, Report::Ready);
    }

    /// Answers messages, in any order.
    pub fn answer(&self, verdicts: Vec<(Id, Verdict)>) {
        if !verdicts.is_empty() {
            self.port.send(Lane::Insight, Report::Verdicts(verdicts));
        }
    }

    /// Says why the messages that it has will be answered late, or that this is over.
    pub fn stalled(&self, cause: Option<String>) {
        self.port.send(Lane::Insight, Report::Stalled(cause));
    }

    /// The next work. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Work {
        poll_fn(|context| self.port.poll_recv(context)).await
    }

    /// The next work, if some is waiting.
    pub fn try_recv(&mut self) -> Option<Work> {
        self.port.inbox.pop()
    }
}
