//! Declares, binds and deletes, with all that goes along with a deletion.

use std::ops::RangeInclusive;
use std::sync::Arc;

use warren_proto::{QueueId, SessionId};

use super::State;
use super::placement::pin;
use crate::policy::Subject;
use crate::{
    Applied, Bind, Binding, BindingId, Change, DeclareExchange, DeclareQueue, Destination, ExchangeId, Outcome, Owner,
    Queue, Refusal, Request, Verdict, strip_name,
};

impl State {
    /// A request that is refused changes nothing.
    pub(super) fn carry_out(&mut self, session: SessionId, request: &Request, disk_full: bool) -> Verdict {
        match request {
            Request::DeclareQueue(request) => return self.declare_queue(request, disk_full),
            Request::DeleteQueue(id) => self.delete(Destination::Queue(*id)),
            Request::DropExclusive(owner) => self.delete_exclusive(*owner..=*owner),
            Request::Confirm => {}
            Request::SwitchMove { queue, id } => self.switch_move(*queue, *id),
            Request::FinishMove { queue, id } => self.finish_move(*queue, *id),
            Request::Reconfigured { partition, version } => self.settle(*partition, *version),
            Request::Edit(edit, at) => {
                self.head.edited_at = *at;
                self.edit(edit, disk_full)?;
                self.sweep();
                return Ok(self.progress());
            }
            Request::Import(step, at) => {
                self.head.edited_at = *at;
                return self.import(session, step, disk_full);
            }
            Request::Progress => return Ok(self.progress()),
            Request::DeclareExchange(request) => self.declare_exchange(request, disk_full)?,
            Request::DeleteExchange { vhost, name, if_unused } => {
                if let Some(exchange) = self.view.check_delete_exchange(*vhost, name)? {
                    if *if_unused && self.is_source(exchange.id) {
                        let resource = self.view.exchange_resource(*vhost, &exchange.name);
                        return Err(Refusal::precondition(format_args!("{resource} in use")));
                    }
                    self.delete(Destination::Exchange(exchange.id));
                }
            }
            Request::Bind(request) => self.bind(request, disk_full)?,
            Request::Unbind(request) => {
                let named = self.view.check_unbind(request)?;
                if let Some(binding) = named.and_then(|named| self.bindings.like(&named)).cloned() {
                    self.view.check_bind_access(request, &binding)?;
                    if let Some(abandoned) = self.unbind(binding) {
                        self.delete(abandoned);
                    }
                }
            }
        }
        Ok(Outcome::Done)
    }

    fn progress(&self) -> Outcome {
        if self.head.sweeps.is_empty() { Outcome::Done } else { Outcome::Unfinished }
    }

    pub(super) fn declare_exchange(&mut self, request: &DeclareExchange, disk_full: bool) -> Result<(), Refusal> {
        if self.view.check_declare_exchange(request)?.is_none() {
            check_room(disk_full)?;
            let name = strip_name(&request.name);
            let policies = Applied::choose(self.view.policies_in(request.vhost), Subject::Exchange, &name);
            let exchange = request.define(ExchangeId(self.next_id()), policies)?;
            self.make(Change::ExchangeAdded(Arc::new(exchange)));
        }
        Ok(())
    }

    pub(super) fn bind(&mut self, request: &Bind, disk_full: bool) -> Result<(), Refusal> {
        let binding = self.view.check_bind(request)?;
        if self.bindings.like(&binding).is_none() {
            check_room(disk_full)?;
            let id = BindingId(self.next_id());
            self.make(Change::BindingAdded(Arc::new(Binding { id, ..binding })));
        }
        Ok(())
    }

    pub(super) fn declare_queue(&mut self, request: &DeclareQueue, disk_full: bool) -> Verdict {
        if let Some(queue) = self.view.check_declare_queue(request)? {
            return Ok(Outcome::Queue { queue: queue.clone(), created: false });
        }
        check_room(disk_full)?;
        let queue = self.view.define_queue(request);
        let wanted = self.wanted_for(&queue, &request.candidates);
        let partition = self.place(&wanted, request.shard).map_err(Refusal::no_place)?;
        let queue = Arc::new(Queue { id: QueueId(self.next_id()), partition, pinned: pin(&wanted), ..queue });
        self.make(Change::QueueAdded(queue.clone()));
        Ok(Outcome::Queue { queue, created: true })
    }

    pub(super) fn delete_exclusive(&mut self, owners: RangeInclusive<Owner>) {
        let range = (*owners.start(), QueueId(0))..=(*owners.end(), QueueId(u64::MAX));
        for (_, queue) in self.exclusive.range(range).copied().collect::<Vec<_>>() {
            self.delete(Destination::Queue(queue));
        }
    }

    /// Deletes a queue or an exchange with its bindings, and then each auto-delete exchange that is left with none.
    pub(super) fn delete(&mut self, first: Destination) {
        let mut doomed = vec![first];
        while let Some(thing) = doomed.pop() {
            let removal = match thing {
                Destination::Queue(id) => self.view.queue_by_id(id).cloned().map(Change::QueueRemoved),
                Destination::Exchange(id) => self.view.exchange_by_id(id).cloned().map(Change::ExchangeRemoved),
            };
            let Some(removal) = removal else { continue };
            if let Destination::Exchange(id) = thing {
                for binding in self.bindings.leaving(id).cloned().collect::<Vec<_>>() {
                    self.make(Change::BindingRemoved(binding));
                }
            }
            for binding in self.bindings.reaching(thing).cloned().collect::<Vec<_>>() {
                doomed.extend(self.unbind(binding));
            }
            self.make(removal);
        }
    }

    /// Removes a binding, and gives its source if that has to go too.
    fn unbind(&mut self, binding: Arc<Binding>) -> Option<Destination> {
        let source = binding.source;
        self.make(Change::BindingRemoved(binding));
        (self.view.exchange_by_id(source)?.auto_delete && !self.is_source(source))
            .then_some(Destination::Exchange(source))
    }

    fn is_source(&self, exchange: ExchangeId) -> bool {
        self.bindings.leaving(exchange).next().is_some()
    }
}

pub(super) fn check_room(disk_full: bool) -> Result<(), Refusal> {
    if disk_full { Err(Refusal::resource("the catalog's disk is full")) } else { Ok(()) }
}
