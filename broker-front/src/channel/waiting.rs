//! Methods that cannot finish at once.
//!
//! A waiting method keeps its frame's payload. When the way that it took turns out to be closed, it simply begins
//! again, against the definitions and links of that moment. No wait depends on the client, so none can deadlock it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use warren_amqp::protocol::AMQPClass;
use warren_amqp::{ChannelCode, ConnectionCode, MethodId};
use warren_catalog::{Outcome, Queue, Request, Verdict};
use warren_proto::parcel::{self, Operation, Refusal, Reply};
use warren_proto::{Address, CatalogIndex, ConsumerId, IdRange, QueueId, Timestamp};

use super::Scope;
use crate::fault::Fault;
use crate::limits::METHOD_WAIT;

/// How long a method waits after a server has disowned its queue, for the news of where it is now.
const REDIRECT_PAUSE: Duration = Duration::from_millis(20);

/// How far a method has come: it is done, it waits, or it has failed.
pub(super) type Step = Result<Option<Awaiting>, Fault>;

#[derive(Debug)]
pub(super) struct Pending {
    /// The method frame's payload. Empty if the wait is not a method's.
    method: Box<[u8]>,
    awaiting: Box<Awaiting>,
}

impl Pending {
    pub fn is_delete(&self) -> bool {
        matches!(*self.awaiting, Awaiting::Reply { then: OnReply::Delete { .. }, .. })
    }
}

#[derive(Debug)]
pub(super) enum Awaiting {
    /// The channel's publishes to be settled, to begin again.
    Settlement,
    /// The same, to answer `tx.commit`.
    Commit,
    /// The same, to close the channel.
    Failure(Fault),
    /// The queue's node to come up, to begin again. After `until` it gives up, or goes to the catalog alone.
    Link { queue: Arc<Queue>, until: Timestamp, or_delete: Option<OnVerdict> },
    /// This time, to begin again.
    Pause { until: Timestamp },
    /// A reply from this server about the queue of this name.
    Reply { from: Address, queue: Bytes, then: OnReply },
    /// The catalog's verdict.
    Verdict(OnVerdict),
}

/// Which method a reply finishes.
#[derive(Debug)]
pub(super) enum OnReply {
    /// A declare, with the queue's id unless it is passive.
    Declare {
        remake: Option<QueueId>,
    },
    Purge {
        nowait: bool,
    },
    Delete {
        nowait: bool,
    },
    Get {
        holder: ConsumerId,
        no_ack: bool,
        /// The queue keeps the message until it is settled.
        is_held: bool,
    },
    Consume {
        consumer: ConsumerId,
        nowait: bool,
    },
    Cancel {
        consumer: ConsumerId,
        answer: Option<AMQPClass>,
    },
    /// A close, which goes on to the next consumer.
    Close,
}

/// Which method a verdict finishes.
#[derive(Debug)]
pub(super) enum OnVerdict {
    /// One that needs only this answer, if any.
    Answer(Option<AMQPClass>),
    DeclareQueue {
        nowait: bool,
    },
    /// One that had to clear its way first.
    BeginAgain,
    /// One that answers from the view, which every front now has as far as this.
    ViewConfirmed(CatalogIndex),
}

impl Scope<'_> {
    /// Acts on how far the method in `payload` has come.
    #[inline]
    pub(super) fn follow(&mut self, payload: &[u8], step: Step) {
        match step {
            Ok(None) => {}
            Ok(Some(awaiting)) => {
                if let Awaiting::Link { until, .. } | Awaiting::Pause { until } = awaiting {
                    self.client.wake_by(self.hub, until);
                }
                self.channel.pending = Some(Pending { method: payload.into(), awaiting: Box::new(awaiting) });
            }
            Err(fault) => self.fail(fault.during(MethodId::of(payload))),
        }
    }

    /// Ends the wait if `is_over` says so, and goes on with `next`, which is handed the wait and the method's payload.
    fn resume(
        &mut self,
        is_over: impl FnOnce(&Awaiting) -> bool,
        next: impl FnOnce(&mut Self, Awaiting, &[u8]) -> Step,
    ) {
        if let Some(Pending { method, awaiting }) = self.channel.pending.take_if(|pending| is_over(&pending.awaiting)) {
            let step = next(self, *awaiting, &method);
            self.follow(&method, step);
        }
    }

    fn begin_again(&mut self, method: &[u8]) -> Step {
        if method.is_empty() { Ok(None) } else { self.handle_method(method) }
    }

    pub(super) fn submit(&mut self, request: Request, then: OnVerdict) -> Step {
        self.hub.submit(self.place(), request);
        Ok(Some(Awaiting::Verdict(then)))
    }

    /// A reply promises that what it says holds on every front. So before a method is answered from the view alone,
    /// this waits for the other fronts, if they may not have the latest change yet.
    pub(super) fn confirm_view(&mut self, nowait: bool) -> Option<Step> {
        let changed_at = self.hub.definitions.changed_at();
        (!nowait && changed_at > self.hub.confirmed && !self.channel.is_view_confirmed)
            .then(|| self.submit(Request::Confirm, OnVerdict::ViewConfirmed(changed_at)))
    }

    pub(super) fn ask(
        &mut self,
        to: Address,
        queue: (QueueId, &Bytes),
        operation: Operation,
        then: OnReply,
    ) -> Awaiting {
        self.hub.request(self.place(), None, to, queue.0, operation);
        Awaiting::Reply { from: to, queue: queue.1.clone(), then }
    }

    /// Sends a queue the request that `make` builds, or waits for its node if that is down.
    pub(super) fn ask_queue(
        &mut self,
        queue: &Arc<Queue>,
        make: impl FnOnce(&mut Self, Address) -> (Operation, OnReply),
    ) -> Step {
        let Some(partition) = self.hub.partition_of(queue) else { return self.await_link(queue, None) };
        let (operation, then) = make(self, partition);
        Ok(Some(self.ask(partition, (queue.id, &queue.name), operation, then)))
    }

    pub(super) fn await_link(&self, queue: &Arc<Queue>, or_delete: Option<OnVerdict>) -> Step {
        Ok(Some(Awaiting::Link { queue: queue.clone(), until: self.hub.now + METHOD_WAIT, or_delete }))
    }

    /// Goes on with whatever waited for the channel's publishes, now that all are settled.
    pub(super) fn handle_all_settled(&mut self) {
        let is_over = |wait: &Awaiting| matches!(wait, Awaiting::Settlement | Awaiting::Commit | Awaiting::Failure(_));
        self.resume(is_over, |scope, awaiting, method| match awaiting {
            Awaiting::Commit => scope.finish_commit(),
            Awaiting::Failure(fault) => {
                scope.fail(fault);
                Ok(None)
            }
            _ => scope.begin_again(method),
        });
    }

    pub fn handle_verdict(&mut self, verdict: Verdict) {
        let is_over = |wait: &Awaiting| matches!(wait, Awaiting::Verdict(_));
        self.resume(is_over, |scope, awaiting, method| match (awaiting, verdict?) {
            (Awaiting::Verdict(OnVerdict::BeginAgain), _) => scope.begin_again(method),
            (Awaiting::Verdict(OnVerdict::ViewConfirmed(index)), _) => {
                scope.hub.confirmed = scope.hub.confirmed.max(index);
                scope.channel.is_view_confirmed = true;
                let step = scope.begin_again(method);
                scope.channel.is_view_confirmed = false;
                step
            }
            (Awaiting::Verdict(OnVerdict::Answer(answer)), _) => scope.answer_with(answer),
            (Awaiting::Verdict(OnVerdict::DeclareQueue { nowait }), Outcome::Queue { queue, created }) => {
                scope.queue_declared(&queue, created, nowait)
            }
            _ => Err(Fault::new(ConnectionCode::InternalError, "the catalog's verdict does not fit the request")),
        });
    }

    pub fn handle_reply(&mut self, reply: Result<Reply, Refusal>) {
        let is_over = |wait: &Awaiting| matches!(wait, Awaiting::Reply { .. });
        self.resume(is_over, |scope, awaiting, method| {
            let Awaiting::Reply { from, queue, then } = awaiting else { return Ok(None) };
            match (then, reply) {
                (OnReply::Close, _) => scope.begin_again(method),
                (OnReply::Cancel { consumer, answer }, _) => {
                    scope.retire(consumer);
                    scope.answer_with(answer)
                }
                (then, Err(Refusal::NotLeader)) => {
                    if let OnReply::Consume { consumer, .. } = then {
                        scope.forget(consumer);
                    }
                    Ok(Some(Awaiting::Pause { until: scope.hub.now + REDIRECT_PAUSE }))
                }
                // The queue has moved meanwhile, and its new partition knows nothing of this.
                (OnReply::Consume { consumer, .. } | OnReply::Get { holder: consumer, is_held: true, .. }, Ok(_))
                    if !scope.is_at(consumer, from) =>
                {
                    scope.begin_again(method)
                }
                (OnReply::Consume { consumer, nowait }, Ok(Reply::Done)) => scope.subscribed(consumer, nowait),
                (OnReply::Get { holder, no_ack, is_held }, Ok(Reply::Got { delivery, remaining })) => {
                    scope.deliver_got(holder, no_ack, &delivery, clamp(remaining));
                    if let Some(consumer) = scope.hub.consumers.get_mut(holder.0).filter(|_| no_ack && is_held) {
                        consumer.held += 1;
                        scope.hub.settle(holder, IdRange::new(delivery.first, 1), parcel::Outcome::Ack);
                    }
                    Ok(None)
                }
                (OnReply::Get { .. }, Ok(Reply::Empty)) => {
                    scope.tally(|traffic| traffic.got_empty += 1);
                    scope.answer(false, method!(basic::GetEmpty {}, Basic))
                }
                (OnReply::Declare { .. }, Ok(Reply::Counts { messages, consumers })) => {
                    scope.declare_ok(queue, clamp(messages), consumers, false)
                }
                (OnReply::Purge { nowait }, Ok(Reply::Removed(count))) => {
                    scope.answer(nowait, method!(queue::PurgeOk { message_count: clamp(count) }, Queue))
                }
                (OnReply::Delete { nowait }, Ok(Reply::Removed(count))) => {
                    scope.answer(nowait, method!(queue::DeleteOk { message_count: clamp(count) }, Queue))
                }
                (OnReply::Delete { nowait }, Err(Refusal::NoQueue)) => {
                    scope.answer(nowait, method!(queue::DeleteOk { message_count: 0 }, Queue))
                }
                // It is being deleted. Once the catalog agrees, the declare makes a new one.
                (OnReply::Declare { remake: Some(id) }, Err(Refusal::NoQueue)) => {
                    scope.submit(Request::DeleteQueue(id), OnVerdict::BeginAgain)
                }
                (_, Err(refusal)) => Err(scope.refused(&queue, refusal)),
                (_, Ok(_)) => {
                    Err(Fault::new(ConnectionCode::InternalError, "a queue's reply does not fit the request"))
                }
            }
        });
    }

    fn answer_with(&mut self, answer: Option<AMQPClass>) -> Step {
        answer.map_or(Ok(None), |answer| self.answer(false, answer))
    }

    pub(super) fn refused(&self, queue: &[u8], refusal: Refusal) -> Fault {
        let queue = self.hub.definitions.queue_resource(self.client.vhost(), queue);
        match refusal {
            Refusal::NoQueue => queue.not_found().into(),
            Refusal::ExclusiveUse => Fault::new(ChannelCode::AccessRefused, format_args!("{queue} in exclusive use")),
            Refusal::InUse => Fault::precondition(format_args!("{queue} in use")),
            Refusal::NotEmpty => Fault::precondition(format_args!("{queue} not empty")),
            Refusal::Unavailable | Refusal::NotLeader => {
                Fault::new(ChannelCode::NotFound, format_args!("the storage of {queue} has stopped"))
            }
        }
    }

    /// Goes on after links or servers have changed. `is_lost` picks those that will not answer what they were asked.
    pub fn handle_shift(&mut self, is_lost: impl Fn(Address) -> bool) {
        self.follow_all_queues();
        let is_over = match self.channel.pending.as_ref().map(|pending| &*pending.awaiting) {
            Some(Awaiting::Reply { from, .. }) => is_lost(*from),
            Some(Awaiting::Link { queue, .. }) => self.hub.partition_of(queue).is_some(),
            _ => false,
        };
        self.resume(|_| is_over, |scope, _, method| scope.begin_again(method));
    }

    /// `paused` says that the connection is not being read, so that its acks cannot arrive.
    pub fn handle_timer(&mut self, paused: bool) {
        if self.channel.has_detached {
            self.follow_all_queues();
        }
        let now = self.hub.now;
        let is_over =
            |wait: &Awaiting| matches!(wait, Awaiting::Link { until, .. } | Awaiting::Pause { until } if *until <= now);
        self.resume(is_over, |scope, awaiting, method| match awaiting {
            Awaiting::Link { queue, or_delete, .. }
                if scope.hub.definitions.queue_by_id(queue.id).is_some_and(|it| it.partition == queue.partition) =>
            {
                let Some(then) = or_delete else { return Err(scope.node_is_down(&queue)) };
                scope.submit(Request::DeleteQueue(queue.id), then)
            }
            _ => scope.begin_again(method),
        });
        if let Some(Awaiting::Link { until, .. } | Awaiting::Pause { until }) =
            self.channel.pending.as_ref().map(|pending| &*pending.awaiting)
        {
            self.client.wake_by(self.hub, *until);
        }
        self.check_consumer_timeout(paused);
    }

    fn node_is_down(&self, queue: &Queue) -> Fault {
        let definitions = &self.hub.definitions;
        let node = definitions.node_of(queue.partition).and_then(|node| definitions.node(node));
        let (node, durable) = (node.map_or("", |node| &node.name), if queue.durable { "durable " } else { "" });
        let queue = definitions.queue_resource(queue.vhost, &queue.name);
        Fault::new(
            ChannelCode::NotFound,
            format_args!("home node '{node}' of {durable}{queue} is down or inaccessible"),
        )
    }
}

/// A count as the protocol's 32 bits can hold it.
fn clamp(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
