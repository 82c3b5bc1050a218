//! What clients did and saw, in the order in which it happened.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug, Display};
use std::hash::Hash;

use crate::record::digest;

/// A place in the order of all events. It tells apart those of one millisecond.
pub type Moment = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Queue {
    Plain(u8),
    Quorum,
    /// Refuses messages while it is full.
    Limited,
    /// Dead-letters what overflows it or is rejected, to [`Queue::Dead`].
    Overflowing,
    Dead,
    /// Has one consumer, and only after the faults. So its order shows whole, and any repeat is a duplicate.
    Backlog,
    /// Is declared, and perhaps deleted, while traffic runs.
    Passing(Exchange, u16),
}

impl Queue {
    /// The queues that are there from the start, and that clients may bind and publish to.
    pub const LASTING: [Self; 7] =
        [Self::Plain(0), Self::Plain(1), Self::Plain(2), Self::Quorum, Self::Limited, Self::Overflowing, Self::Backlog];
}

impl Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Debug::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Exchange {
    Direct,
    Fanout,
    Topic,
}

impl Exchange {
    pub const BOUND: [Self; 3] = [Self::Direct, Self::Fanout, Self::Topic];
    pub const KEYS: [&str; 3] = ["a.x", "a.y", "b.x"];

    /// Its name, which is also that of its type.
    pub fn name(self) -> &'static str {
        ["direct", "fanout", "topic"][self as usize]
    }

    pub fn binding_keys(self) -> &'static [&'static str] {
        match self {
            Self::Direct => &Self::KEYS,
            Self::Fanout => &[""],
            Self::Topic => &["a.*", "*.x", "b.x", "#"],
        }
    }

    pub fn matches(self, binding_key: &str, key: &str) -> bool {
        let by_words = || binding_key.split('.').zip(key.split('.')).all(|(want, word)| want == "*" || want == word);
        self == Self::Fanout || binding_key == "#" || by_words()
    }
}

#[derive(Clone, Copy, Debug, Hash)]
pub enum Address {
    /// Through the default exchange.
    Queue(Queue),
    Exchange(Exchange, &'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    Ack,
    Nack,
}

/// A message's place in [`History::messages`], which follows the order of publishing.
pub type MessageNumber = usize;

#[derive(Clone, Debug, Hash)]
pub struct Message {
    /// Unique to the channel that it was published on.
    pub channel: Moment,
    pub address: Address,
    pub persistent: bool,
    pub mandatory: bool,
    pub sent: Moment,
    pub returned: bool,
    pub answer: Option<(Answer, Moment)>,
    /// How many nodes had synced it when it was answered.
    pub copies: usize,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Delivery {
    pub message: MessageNumber,
    pub queue: Queue,
    /// Unique to the subscription.
    pub consumer: Moment,
    pub redelivered: bool,
}

/// An exchange's bindings after one change. Each change is answered before the next is asked for.
#[derive(Clone, Debug, Default)]
pub struct Version {
    pub bindings: BTreeSet<(Queue, &'static str)>,
    pub asked: Moment,
    pub answered: Option<Moment>,
}

#[derive(Default)]
pub struct History {
    moment: Moment,
    pub messages: Vec<Message>,
    pub deliveries: Vec<Delivery>,
    /// What a consumer has sent an ack for.
    pub acked: BTreeSet<(MessageNumber, Queue)>,
    /// By exchange, oldest first.
    pub versions: [Vec<Version>; 3],
    /// The queues that a client has asked to delete.
    pub doomed: BTreeSet<Queue>,
    /// When a queue node last stopped, and took its transient messages along.
    pub queue_node_stopped: Moment,
    /// How often consumers have given each message back, or hung up on it.
    pub released: BTreeMap<(MessageNumber, Queue), usize>,
}

impl History {
    /// Gives an event its moment.
    pub fn note(&mut self, event: impl Debug + Hash) -> Moment {
        self.moment += 1;
        tracing::debug!("#{} {event:?}", self.moment);
        digest(event);
        self.moment
    }

    /// The moment of the latest event.
    pub fn moment(&self) -> Moment {
        self.moment
    }
}

/// Starts every body, so that it can be found in whatever a node writes.
const MARK: [u8; 8] = *b"\xffWarren\xfe";

/// A message's body: the mark, its number, and then bytes that follow from that.
pub fn body(number: MessageNumber) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(number as u64);
    let mut filler = vec![0; if rng.u8(..50) == 0 { rng.usize(..3000) } else { rng.usize(..80) }];
    rng.fill(&mut filler);
    [&MARK[..], &number.to_le_bytes(), &filler].concat()
}

/// The numbers of the messages whose bodies start within `bytes`.
pub fn bodies_in(bytes: &[u8]) -> impl Iterator<Item = MessageNumber> {
    let number = |at: usize| Some(MessageNumber::from_le_bytes(*bytes[at..].strip_prefix(&MARK)?.first_chunk()?));
    (0..bytes.len()).filter(|&at| bytes[at] == MARK[0]).filter_map(number)
}
