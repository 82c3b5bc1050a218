//! One channel: its frames in order, and its life from open to close.

/// The method `$class.$method` with these fields, ready to send.
macro_rules! method {
    ($module:ident::$method:ident $fields:tt, $class:ident) => {
        warren_amqp::protocol::AMQPClass::$class(warren_amqp::protocol::$module::AMQPMethod::$method(
            warren_amqp::protocol::$module::$method $fields
        ))
    };
}

mod confirm;
mod consume;
mod declare;
mod deliver;
mod describe;
mod direct_reply;
mod held;
mod incoming;
mod methods;
mod moving;
mod native;
mod permit;
mod prefetch;
mod publish;
mod reattach;
mod settle;
mod transaction;
mod unacked;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use warren_amqp::protocol::{AMQPClass, channel};
use warren_amqp::{ConnectionCode, Frame, FrameKind, Method, MethodId};
use warren_observe::Traffic;
use warren_proto::ConsumerId;

use self::confirm::Mode;
use self::direct_reply::ReplyConsumer;
use self::held::Held;
use self::incoming::Incoming;
pub(crate) use self::native::head_for;
use self::prefetch::Prefetch;
pub(crate) use self::publish::too_large;
use self::unacked::Unacked;
use self::waiting::{Awaiting, Pending, Step};
use crate::census::Entry;
use crate::connection::Client;
use crate::fault::Fault;
use crate::hub::{Hub, Place};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Closed,
    Open,
    /// We have sent `channel.close`, and discard everything up to the answer.
    Closing,
}

#[derive(Debug, Default)]
pub(crate) struct Channel {
    number: u16,
    state: State,
    /// Its place in its user's count, while it is open.
    entry: Option<Entry>,
    /// The method that has begun and not finished.
    pending: Option<Pending>,
    /// The frames that came after it.
    held: Held,
    /// The queue that an empty name stands for.
    last_queue: Bytes,

    incoming: Option<Box<Incoming>>,
    mode: Mode,
    /// Messages that are in the connection's flow and have no verdict.
    unsettled: u64,

    /// Every consumer that may still hold messages.
    consumers: BTreeSet<ConsumerId>,
    /// The subscriptions that the client has been told of and has not cancelled.
    tags: BTreeMap<Box<[u8]>, ConsumerId>,
    /// Cancel notifications that follow the answer to this channel's own `queue.delete`, as they do in RabbitMQ.
    late_cancels: Vec<AMQPClass>,
    /// The holder of gets from the queue that was asked last.
    getter: Option<ConsumerId>,
    reply_consumer: Option<Box<ReplyConsumer>>,
    /// Some consumer may have lost its partition.
    has_detached: bool,
    /// The method that begins again has just had the view confirmed.
    is_view_confirmed: bool,
    prefetch: Prefetch,
    last_tag: u64,
    unacked: Unacked,
    traffic: Traffic,
}

impl Channel {
    pub fn new(number: u16) -> Self {
        Self { number, ..Self::default() }
    }

    /// Whether there is nothing to remember of it.
    pub fn is_unused(&self) -> bool {
        self.state == State::Closed && !self.is_waiting()
    }

    /// Whether a new frame has to wait its turn.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.pending.is_some() || !self.held.is_empty()
    }

    /// Whether the client has deliveries to settle, or has yet to commit their settlement.
    #[inline]
    pub fn holds_deliveries(&self) -> bool {
        !self.unacked.is_empty() || self.mode.uncommitted().next().is_some()
    }
}

/// A channel with all that it acts on.
pub(crate) struct Scope<'a> {
    pub hub: &'a mut Hub,
    pub client: &'a mut Client,
    pub channel: &'a mut Channel,
}

impl Scope<'_> {
    fn place(&self) -> Place {
        Place { connection: self.client.id, channel: self.channel.number }
    }

    fn send(&mut self, method: AMQPClass) {
        self.client.send(self.channel.number, method);
    }

    /// Ends a method with its answer, unless the client wants none.
    fn answer(&mut self, nowait: bool, method: AMQPClass) -> Step {
        if !nowait {
            self.send(method);
        }
        Ok(None)
    }

    /// Takes as many whole publishes and acks as lie at the start of `input`, if it is their turn.
    #[inline]
    pub fn handle_run(&mut self, input: &mut &[u8]) {
        if !self.channel.is_waiting() && self.hub.leased {
            self.run(input);
        }
    }

    /// Takes any frame.
    pub fn handle_frame(&mut self, frame: Frame<'_>) {
        if self.channel.is_waiting() || !self.hub.leased {
            self.client.held_bytes += self.channel.held.push(frame);
        } else {
            self.apply(frame);
        }
    }

    /// The fast path. It does just what [`Self::apply`] would do with the same frames.
    fn run(&mut self, input: &mut &[u8]) {
        while self.channel.state == State::Open && self.channel.pending.is_none() && self.channel.incoming.is_none() {
            let before = input.len();
            let published = self.publish_run(input).map_err(|fault| fault.during(MethodId::PUBLISH));
            if let Err(fault) =
                published.and_then(|()| self.ack_run(input).map_err(|fault| fault.during(MethodId::ACK)))
            {
                self.fail(fault);
            }
            if input.len() == before {
                break;
            }
        }
    }

    fn apply(&mut self, Frame { kind, payload, .. }: Frame<'_>) {
        if self.channel.state == State::Closing {
            return self.apply_while_closing(kind, payload);
        }
        if self.channel.incoming.is_some() {
            if let Err(fault) = self.handle_content(kind, payload) {
                self.fail(fault.during(MethodId::PUBLISH));
            }
        } else if kind == FrameKind::Method {
            let step = self.handle_method(payload);
            self.follow(payload, step);
        } else {
            self.fail(Fault::new(
                ConnectionCode::UnexpectedFrame,
                "expected method frame, got non method frame instead",
            ));
        }
    }

    fn apply_while_closing(&mut self, kind: FrameKind, payload: &[u8]) {
        if kind == FrameKind::Method
            && let Ok(Method::Other { method: AMQPClass::Channel(method), .. }) = Method::parse(payload)
        {
            match method {
                // It crossed ours, whose answer is still to come.
                channel::AMQPMethod::Close(_) => self.send(method!(channel::CloseOk {}, Channel)),
                channel::AMQPMethod::CloseOk(_) => self.channel.state = State::Closed,
                _ => {}
            }
        }
    }

    /// Goes on with held frames as far as it can, and closes the channel if its connection is ending.
    #[inline]
    pub fn go_on(&mut self) {
        if !self.channel.late_cancels.is_empty() && self.channel.pending.is_none() {
            std::mem::take(&mut self.channel.late_cancels).into_iter().for_each(|cancel| self.send(cancel));
        }
        if !self.channel.held.is_empty() {
            self.replay();
        }
        if self.client.is_ending() {
            self.leave();
        }
    }

    fn replay(&mut self) {
        let mut held = std::mem::take(&mut self.channel.held);
        let mut input = held.frames();
        while self.channel.pending.is_none() && self.hub.leased && !self.client.is_congested() {
            self.run(&mut input);
            if self.channel.pending.is_some() {
                break;
            }
            let Ok(Some((frame, rest))) = Frame::split_first(input, usize::MAX) else { break };
            input = rest;
            self.apply(frame);
        }
        self.client.held_bytes -= held.keep_last(input.len());
        self.channel.held = held;
    }

    /// Closes the channel along with its connection, once it has done what it was asked before that.
    fn leave(&mut self) {
        if !self.client.is_listening() {
            // Nobody would get what they are sent, and a consumer that does not acknowledge would lose it.
            self.release_no_ack_consumers();
        }
        if self.channel.is_waiting() || (self.client.is_listening() && self.channel.unsettled > 0) {
            return;
        }
        match self.cancel_auto_deleting() {
            None => self.reset(State::Closed),
            awaiting => self.follow(&[], Ok(awaiting)),
        }
    }

    /// Closes the channel, or its connection. What it published before the fault is confirmed or returned first.
    ///
    /// A native client is only told, and finds its channel as good as new.
    fn fail(&mut self, fault: Fault) {
        let is_native = self.client.native.is_some();
        if fault.closes_connection() && !is_native {
            self.client.abort(self.hub, &fault);
        } else if self.channel.unsettled > 0 {
            return self.follow(&[], Ok(Some(Awaiting::Failure(fault))));
        } else {
            // Those report what matters themselves, and a shovel expects to be told that its queue is missing.
            if !self.client.is_the_nodes_own() {
                tracing::warn!(peer = %self.client.peer, channel = self.channel.number, "closing a channel: {fault}");
            }
            self.send(fault.to_close());
        }
        self.reset(if is_native { State::Open } else { State::Closing });
    }

    /// Gives up everything but the frames that it holds, which may open it again.
    fn reset(&mut self, state: State) {
        self.hub.tally.churn.channels_closed += u64::from(self.channel.is_open() && self.client.is_counted);
        self.drop_incoming();
        self.drop_uncommitted();
        self.drop_reply_consumer();
        while let Some(id) = self.channel.consumers.pop_first() {
            self.release(id);
        }
        let held = std::mem::take(&mut self.channel.held);
        *self.channel = Channel { state, held, ..Channel::new(self.channel.number) };
    }
}
