//! Declaring, binding, purging and deleting. The rules are the catalog's; what its view can answer costs no round trip.

use std::sync::Arc;

use bytes::Bytes;
use warren_amqp::ChannelCode;
use warren_amqp::protocol::{AMQPClass, exchange, queue};
use warren_amqp::types::ShortString;
use warren_catalog::{Access, Bind, DeclareExchange, DeclareQueue, Queue, QueueKind, Request, Target, strip_name};
use warren_proto::parcel::Operation;
use warren_proto::reply_to::PSEUDO_QUEUE;
use warren_proto::table::Table;

use super::Scope;
use super::waiting::{OnReply, OnVerdict, Step};
use crate::fault::{Fault, text};

fn bytes(name: &ShortString) -> Bytes {
    Bytes::copy_from_slice(name.as_str().as_bytes())
}

fn answer(nowait: bool, method: AMQPClass) -> OnVerdict {
    OnVerdict::Answer((!nowait).then_some(method))
}

impl Scope<'_> {
    fn answer_from_view(&mut self, nowait: bool, method: AMQPClass) -> Step {
        self.confirm_view(nowait).unwrap_or_else(|| self.answer(nowait, method))
    }

    pub(super) fn declare_exchange(&mut self, declare: &exchange::Declare, arguments: Table<'_>) -> Step {
        let exchange::Declare { passive, durable, auto_delete, internal, nowait, .. } = *declare;
        let (vhost, name, ok) =
            (self.client.vhost(), bytes(&declare.exchange), method!(exchange::DeclareOk {}, Exchange));
        if passive {
            self.hub.definitions.find_exchange(vhost, &name)?;
            return self.answer_from_view(nowait, ok);
        }
        self.permit_configuring_exchange(&name)?;
        let (kind, table, arguments) = (bytes(&declare.kind), arguments, Bytes::copy_from_slice(arguments.bytes()));
        let request = DeclareExchange { vhost, name, kind, durable, auto_delete, internal, arguments };
        match self.hub.definitions.check_declare_exchange(&request)? {
            Some(_) => self.answer_from_view(nowait, ok),
            None => {
                self.permit_alternate(&request.name, table)?;
                self.submit(Request::DeclareExchange(request), answer(nowait, ok))
            }
        }
    }

    pub(super) fn delete_exchange(&mut self, delete: &exchange::Delete) -> Step {
        let exchange::Delete { if_unused, nowait, .. } = *delete;
        let (vhost, name, ok) =
            (self.client.vhost(), bytes(&delete.exchange), method!(exchange::DeleteOk {}, Exchange));
        let found = self.hub.definitions.check_delete_exchange(vhost, &name)?;
        self.permit_configuring_exchange(&name)?;
        match found {
            Some(_) => self.submit(Request::DeleteExchange { vhost, name, if_unused }, answer(nowait, ok)),
            None => self.answer_from_view(nowait, ok),
        }
    }

    fn binding(&self, source: &ShortString, destination: Target, key: Bytes, arguments: Table<'_>) -> Bind {
        let (vhost, connection) = (self.client.vhost(), self.client.owner);
        let (source, arguments) = (bytes(source), Bytes::copy_from_slice(arguments.bytes()));
        Bind { vhost, source, destination, key, arguments, connection }
    }

    pub(super) fn bind_exchange(&mut self, bind: &exchange::Bind, arguments: Table<'_>) -> Step {
        let destination = Target::Exchange(bytes(&bind.destination));
        let binding = self.binding(&bind.source, destination, bytes(&bind.routing_key), arguments);
        self.permit_bind(&binding)?;
        self.submit(Request::Bind(binding), answer(bind.nowait, method!(exchange::BindOk {}, Exchange)))
    }

    pub(super) fn unbind_exchange(&mut self, unbind: &exchange::Unbind, arguments: Table<'_>) -> Step {
        let destination = Target::Exchange(bytes(&unbind.destination));
        let binding = self.binding(&unbind.source, destination, bytes(&unbind.routing_key), arguments);
        self.permit_unbind(&binding)?;
        self.submit(Request::Unbind(binding), answer(unbind.nowait, method!(exchange::UnbindOk {}, Exchange)))
    }

    /// A binding's queue and key. When both are empty, both stand for the queue that was declared last.
    fn queue_and_key(&self, queue: &ShortString, key: &ShortString) -> Result<(Target, Bytes), Fault> {
        let name = Bytes::copy_from_slice(self.queue_name(queue)?);
        let key = if queue.is_empty() && key.is_empty() { name.clone() } else { bytes(key) };
        Ok((Target::Queue(name), key))
    }

    pub(super) fn bind_queue(&mut self, bind: &queue::Bind, arguments: Table<'_>) -> Step {
        let (destination, key) = self.queue_and_key(&bind.queue, &bind.routing_key)?;
        let binding = self.binding(&bind.exchange, destination, key, arguments);
        self.permit_bind(&binding)?;
        self.submit(Request::Bind(binding), answer(bind.nowait, method!(queue::BindOk {}, Queue)))
    }

    pub(super) fn unbind_queue(&mut self, unbind: &queue::Unbind, arguments: Table<'_>) -> Step {
        let (destination, key) = self.queue_and_key(&unbind.queue, &unbind.routing_key)?;
        let binding = self.binding(&unbind.exchange, destination, key, arguments);
        self.permit_unbind(&binding)?;
        self.submit(Request::Unbind(binding), answer(false, method!(queue::UnbindOk {}, Queue)))
    }

    /// The name, or for an empty one that of the queue that was declared last.
    fn queue_name<'a>(&'a self, name: &'a ShortString) -> Result<&'a [u8], Fault> {
        match (name.as_str().as_bytes(), &*self.channel.last_queue) {
            ([], []) => Err(Fault::new(ChannelCode::NotFound, "no previously declared queue")),
            ([], name) | (name, _) => Ok(name),
        }
    }

    /// The queue that a get, consume or purge names, if this connection may use it. As in RabbitMQ, these three take
    /// the name exactly, where other methods strip line ends from it.
    pub(super) fn find_queue(&self, name: &ShortString) -> Result<Arc<Queue>, Fault> {
        let (definitions, vhost, name) = (&self.hub.definitions, self.client.vhost(), self.queue_name(name)?);
        self.permit_queue(Access::Read, name)?;
        let queue =
            definitions.queue(vhost, name).ok_or_else(|| definitions.queue_resource(vhost, name).not_found())?;
        definitions.check_access(queue, self.client.owner)?;
        Ok(queue.clone())
    }

    pub(super) fn declare_queue(&mut self, declare: &queue::Declare, arguments: Table<'_>) -> Step {
        let queue::Declare { passive, durable, exclusive, auto_delete, nowait, .. } = *declare;
        let (vhost, connection) = (self.client.vhost(), self.client.owner);
        let name = Bytes::copy_from_slice(&strip_name(declare.queue.as_str().as_bytes()));
        if name.starts_with(PSEUDO_QUEUE.as_bytes()) {
            return self.declare_reply_address(name, nowait);
        }
        if passive {
            let queue = self.hub.definitions.find_queue(vhost, &name, connection)?.clone();
            return self.confirm_view(nowait).unwrap_or_else(|| self.count(&queue, nowait, true));
        }
        self.hub.tally.churn.queues_declared += u64::from(!self.channel.is_view_confirmed);
        let server_named = name.is_empty();
        let name = if server_named { self.hub.random_name("amq.gen-").into() } else { name };
        self.permit_queue(Access::Configure, &name)?;
        let (table, arguments, shard) = (arguments, Bytes::copy_from_slice(arguments.bytes()), self.hub.seat.shard);
        let vhost_name = self.hub.definitions.vhost_name(vhost).map_or(&[][..], |name| name);
        let candidates = self.hub.config.placement.candidates(vhost_name, &name);
        let (candidates, shard) = self.own_place().filter(|_| !durable).unwrap_or((candidates, shard));
        let request = DeclareQueue {
            vhost,
            name,
            server_named,
            durable,
            exclusive,
            auto_delete,
            arguments,
            connection,
            shard,
            candidates,
        };
        match self.hub.definitions.check_declare_queue(&request)?.cloned() {
            Some(queue) => self.confirm_view(nowait).unwrap_or_else(|| self.count(&queue, nowait, false)),
            None => {
                self.permit_dead_letters(&request.name, table)?;
                self.client.owns_queues |= exclusive;
                if let Some(native) = self.client.native.as_mut().filter(|_| !durable) {
                    native.next_slot = native.next_slot.wrapping_add(1);
                }
                self.submit(Request::DeclareQueue(request), OnVerdict::DeclareQueue { nowait })
            }
        }
    }

    pub(super) fn queue_declared(&mut self, queue: &Arc<Queue>, created: bool, nowait: bool) -> Step {
        if created { self.declare_ok(queue.name.clone(), 0, 0, nowait) } else { self.count(queue, nowait, false) }
    }

    /// Answers the declare of a queue that exists, with its counts.
    fn count(&mut self, queue: &Arc<Queue>, nowait: bool, passive: bool) -> Step {
        if nowait {
            return self.declare_ok(queue.name.clone(), 0, 0, true);
        }
        self.ask_queue(queue, |_, _| (Operation::Inspect, OnReply::Declare { remake: (!passive).then_some(queue.id) }))
    }

    pub(super) fn declare_ok(&mut self, name: Bytes, message_count: u32, consumer_count: u32, nowait: bool) -> Step {
        let queue = ShortString::truncated(text(&name));
        self.channel.last_queue = name;
        self.answer(nowait, method!(queue::DeclareOk { queue, message_count, consumer_count }, Queue))
    }

    pub(super) fn purge_queue(&mut self, purge: &queue::Purge) -> Step {
        let queue = self.find_queue(&purge.queue)?;
        self.ask_queue(&queue, |_, _| (Operation::Purge, OnReply::Purge { nowait: purge.nowait }))
    }

    pub(super) fn delete_queue(&mut self, delete: &queue::Delete) -> Step {
        let queue::Delete { if_unused, if_empty, nowait, .. } = *delete;
        let nothing_removed = method!(queue::DeleteOk { message_count: 0 }, Queue);
        let name = strip_name(self.queue_name(&delete.queue)?);
        self.permit_queue(Access::Configure, &name)?;
        let Some(queue) = self.hub.definitions.queue(self.client.vhost(), &name).cloned() else {
            return self.answer_from_view(nowait, nothing_removed);
        };
        self.hub.definitions.check_access(&queue, self.client.owner)?;
        if queue.settings.kind == QueueKind::Quorum && (if_unused || if_empty) {
            let resource = self.hub.definitions.queue_resource(queue.vhost, &queue.name);
            let flag = if if_unused { "if-unused" } else { "if-empty" };
            return Err(Fault::not_implemented(format_args!(
                "cannot delete {resource}. queue.delete operations with {flag} flag set \
                 are not supported by quorum queues"
            )));
        }
        if !if_unused && !if_empty && self.hub.partition_of(&queue).is_none() {
            return self.await_link(&queue, Some(answer(nowait, nothing_removed)));
        }
        self.ask_queue(&queue, |_, _| (Operation::Delete { if_unused, if_empty }, OnReply::Delete { nowait }))
    }
}
