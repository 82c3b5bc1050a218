//! What fronts and partitions say to each other about consumers.

use crate::record::Records;
use crate::{CatalogIndex, ConsumerId, IdRange, MessageId, QueueId, RequestId};

/// An order from a front. Commands keep their order, but may overtake the front's publishes.
///
/// One that names an unknown consumer, or messages that it does not hold, is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Is answered by exactly one reply, unless the link fails first.
    Request {
        /// Comes back with the reply.
        id: RequestId,
        /// The partition catches up to this index first, so that it knows the queue.
        catalog: CatalogIndex,
        /// The queue to act on.
        queue: QueueId,
        /// What to do.
        operation: Operation,
    },
    /// The consumer is done with these messages.
    Settle {
        /// Their holder.
        consumer: ConsumerId,
        /// What becomes of them.
        outcome: Outcome,
        /// Which.
        ids: Vec<IdRange>,
        /// The partition catches up to this index first, so that it knows where dead letters go. Zero for an ack.
        catalog: CatalogIndex,
    },
    /// This many bytes of records have left for the client, so as many more may be sent.
    Credit(ConsumerId, u64),
    /// Turns metering on or off; see [`Subscription::metered`].
    Meter(ConsumerId, bool),
    /// A metered consumer may take up to this many messages, now. Answered by [`Notice::Granted`].
    Grant(ConsumerId, u32),
    /// Ends the consumer, and requeues what it holds.
    Release(ConsumerId),
    /// This front shard has asked to reattach all that it has here, by the definitions as of this index. It says so to
    /// each new leader, even if it has nothing, and to a queue's new partition after reattaching there.
    Reattached(CatalogIndex),
    /// Answered by [`super::Parcel::Committed`] once the settlements before it can no longer be lost to a failover or
    /// a move. Only replicated partitions are asked, and those that a queue is moving from.
    Barrier(u64),
}

/// What a request asks of a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Starts a consumer. The reply, [`Reply::Done`], comes before its first delivery.
    Subscribe(Subscription),
    /// Stops deliveries; the consumer keeps what it holds. The reply, [`Reply::Done`], follows its last delivery, and
    /// the deletion of an auto-delete queue that it leaves without consumers.
    Cancel(ConsumerId),
    /// Takes one message. Answered by [`Reply::Got`] or [`Reply::Empty`].
    Get {
        /// Who holds the message until it is settled.
        holder: ConsumerId,
        /// It is settled as it is sent.
        no_ack: bool,
    },
    /// Answered by [`Reply::Counts`]. It counts as use of the queue, as a declare does.
    Inspect,
    /// Drops every ready message. Answered by [`Reply::Removed`].
    Purge,
    /// Deletes the queue, from the catalog too. Answered by [`Reply::Removed`].
    Delete {
        /// Only if it has no consumer.
        if_unused: bool,
        /// Only if it has no ready message.
        if_empty: bool,
    },
    /// Carries a consumer or holder over to a new leader or partition. The reply, [`Reply::Done`], comes before its
    /// next delivery. If that consumer is known already, this replaces what is known of it.
    Reattach(Box<Reattachment>),
    /// Stops a consumer's deliveries and changes nothing else. The reply, [`Reply::Done`], follows its last delivery.
    Suspend(ConsumerId),
    /// Lets a suspended consumer go on, from the front that asks. [`Refusal::Unavailable`] says that it is not known.
    Resume {
        /// Its id from now on.
        consumer: ConsumerId,
        /// The shard of the asker's node that had it.
        old_shard: u16,
        /// Its id there.
        old_id: ConsumerId,
    },
}

/// What a front knows of a consumer or holder whose queue is now served elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reattachment {
    /// The id that it had, and keeps.
    pub consumer: ConsumerId,
    /// Its terms, with all of its credit. `None` if it takes no deliveries: it holds gets, or has been cancelled.
    pub subscription: Option<Subscription>,
    /// What its client has yet to settle. Those that another consumer has been given meanwhile are not given back.
    pub held: Vec<IdRange>,
    /// Acks that may not have been committed.
    pub acked: Vec<IdRange>,
    /// Rejections that may not have been committed.
    pub rejected: Vec<IdRange>,
}

/// The terms on which a consumer takes messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    /// Its id.
    pub consumer: ConsumerId,
    /// Messages are settled as they are sent.
    pub no_ack: bool,
    /// It must be the queue's only consumer.
    pub exclusive: bool,
    /// Consumers of a lower priority get only what it cannot take.
    pub priority: i64,
    /// The most unsettled messages that it may hold; zero for no limit.
    pub prefetch: u32,
    /// Bytes of records that may be sent before more credit comes. A message may go while any is left.
    pub credit_bytes: u64,
    /// It shares a channel-wide prefetch, which only its front can count. It gets [`Notice::Starved`] in place of
    /// deliveries, and takes messages only against a [`Command::Grant`].
    pub metered: bool,
    /// It only carries messages elsewhere, as a shovel does. What it gives back does not count towards a delivery
    /// limit, which is there for messages that break their consumers.
    pub carrier: bool,
    /// It needs no acks, and publishers can reach it past the queue. So it is told when they may, by [`Notice::Clear`].
    pub has_short_cut: bool,
}

/// What becomes of a delivered message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is consumed.
    Ack,
    /// It returns to its old place.
    Requeue,
    /// It is dead-lettered, or dropped.
    Reject,
}

/// Consecutive messages for one consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// Who gets them.
    pub consumer: ConsumerId,
    /// Whose they are.
    pub queue: QueueId,
    /// The id of the first; the others follow it.
    pub first: MessageId,
    /// They may have been delivered before.
    pub redelivered: bool,
    /// How often they came back, for `x-delivery-count`. Zero in queues that do not count.
    pub returns: u32,
    /// The messages.
    pub records: Records,
}

/// A request's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// It is done.
    Done,
    /// The message that a get took.
    Got {
        /// One message.
        delivery: Delivery,
        /// Ready messages that remain.
        remaining: u64,
    },
    /// There was no message to get.
    Empty,
    /// The queue's size.
    Counts {
        /// Ready messages.
        messages: u64,
        /// Subscribed consumers.
        consumers: u32,
    },
    /// This many ready messages were dropped.
    Removed(u64),
}

/// Why a request was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The queue has been deleted.
    NoQueue,
    /// An exclusive consumer has the queue, or one was asked for and there are others.
    ExclusiveUse,
    /// The queue has consumers.
    InUse,
    /// The queue has messages.
    NotEmpty,
    /// The partition has stopped.
    Unavailable,
    /// The queue is served elsewhere: this replica does not lead, or the queue has moved. The front asks again there.
    NotLeader,
}

/// News of a consumer, in order with its deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Its queue is gone, with whatever it held.
    Cancelled,
    /// It is metered, and a grant would get it messages. Not repeated until a grant has been answered.
    Starved,
    /// The deliveries for a grant have been sent. The rest of it lapses, so no grant lies idle on an empty queue.
    Granted {
        /// How much of the grant was not used.
        unused: u32,
    },
    /// Whether its queue would now hand it any message at once, and so may be skipped. It holds until the next.
    Clear(bool),
}
