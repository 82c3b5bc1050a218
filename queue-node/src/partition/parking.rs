//! Commands that their queue is not ready for, because it is arriving or taking its consumers back.
//!
//! Those for one consumer keep their order, and no other queue waits. Fronts' own windows bound them.

use std::collections::BTreeMap;

use warren_proto::parcel::{Command, Operation, Refusal};
use warren_proto::{Address, ConsumerId, NodeId, QueueId};
use warren_store::Store;

use super::Partition;
use super::dues::Due;
use crate::context::{Asker, ConsumerKey};
use crate::queue::Mode;

/// What decides which commands a queue takes: its mode, and whether it is weighing. `None` if it is gone.
type Stance = Option<(Mode, bool)>;

#[derive(Default)]
pub(super) struct Parked {
    /// With the stance that turned them away. They are tried again when it changes.
    queues: BTreeMap<QueueId, (Stance, Vec<(Address, Command)>)>,
    /// The consumers that those are about.
    consumers: BTreeMap<ConsumerKey, QueueId>,
    /// Barriers of the fronts of those consumers.
    barriers: Vec<(Address, u64)>,
}

impl Parked {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn forget(&mut self, node: NodeId) {
        self.queues.values_mut().for_each(|(_, commands)| commands.retain(|(front, _)| front.node != node));
        self.consumers.retain(|key, _| key.front.node != node);
        self.barriers.retain(|(front, _)| front.node != node);
    }

    fn has_any_from(&self, front: Address) -> bool {
        let first = self.consumers.range(ConsumerKey { front, id: ConsumerId(0) }..).next();
        first.is_some_and(|(key, _)| key.front == front)
    }
}

fn consumer_of(command: &Command) -> Option<ConsumerId> {
    match command {
        Command::Request { operation, .. } => match operation {
            Operation::Subscribe(terms) => Some(terms.consumer),
            Operation::Reattach(claim) => Some(claim.consumer),
            Operation::Cancel(id) | Operation::Get { holder: id, .. } => Some(*id),
            Operation::Suspend(id) | Operation::Resume { consumer: id, .. } => Some(*id),
            Operation::Inspect | Operation::Purge | Operation::Delete { .. } => None,
        },
        Command::Settle { consumer: id, .. }
        | Command::Credit(id, _)
        | Command::Meter(id, _)
        | Command::Grant(id, _)
        | Command::Release(id) => Some(*id),
        Command::Reattached(_) | Command::Barrier(_) => None,
    }
}

impl<S: Store> Partition<S> {
    pub(super) fn obey_or_park(&mut self, front: Address, command: Command) {
        let key = consumer_of(&command).map(|id| ConsumerKey { front, id });
        let behind_others = key.and_then(|key| self.parked.consumers.get(&key).copied());
        let Some(queue) = behind_others.or_else(|| self.unready_queue(key, &command)) else {
            return self.obey(front, command);
        };
        let stance = self.stance(queue);
        self.parked.queues.entry(queue).or_insert((stance, Vec::new())).1.push((front, command));
        self.parked.consumers.extend(key.map(|key| (key, queue)));
    }

    /// The queue that a command is for, if that cannot take it yet.
    fn unready_queue(&self, key: Option<ConsumerKey>, command: &Command) -> Option<QueueId> {
        let (queue, operation) = match command {
            Command::Request { queue, operation, .. } => (*queue, Some(operation)),
            Command::Settle { .. } => (self.cx.consumers.get(&key?)?.0, None),
            _ => return None,
        };
        let waits = match (self.stance(queue)?, operation) {
            ((Mode::Arriving, _), _) => true,
            (_, Some(Operation::Reattach(_))) => false,
            ((mode, is_weighing), operation) => is_weighing || (mode == Mode::Gathering && operation.is_some()),
        };
        waits.then_some(queue)
    }

    fn stance(&self, queue: QueueId) -> Stance {
        self.roster.entries.get(&queue).map(|entry| (entry.queue.mode(), entry.queue.is_weighing()))
    }

    /// The queues whose commands are worth another try.
    pub(super) fn unparkable(&self) -> impl Iterator<Item = QueueId> {
        self.parked.queues.iter().filter(|(id, (stance, _))| self.stance(**id) != *stance).map(|(id, _)| *id)
    }

    pub(super) fn unpark(&mut self) {
        let queues: Vec<_> = self.unparkable().collect();
        if queues.is_empty() {
            return;
        }
        for id in queues {
            let (_, commands) = self.parked.queues.remove(&id).unwrap_or_default();
            let key =
                |(front, command): &(Address, Command)| Some(ConsumerKey { front: *front, id: consumer_of(command)? });
            commands.iter().filter_map(key).for_each(|key| _ = self.parked.consumers.remove(&key));
            commands.into_iter().for_each(|(front, command)| self.obey_or_park(front, command));
        }
        for (front, number) in std::mem::take(&mut self.parked.barriers) {
            self.handle_barrier(front, number);
        }
    }

    pub(super) fn handle_barrier(&mut self, front: Address, number: u64) {
        if self.parked.has_any_from(front) {
            self.parked.barriers.push((front, number));
        } else {
            self.dues.push(Due::Barrier(front, number));
        }
    }

    /// Answers as a partition that has stopped.
    pub(super) fn refuse_parked(&mut self) {
        for (front, command) in std::mem::take(&mut self.parked).queues.into_values().flat_map(|(_, commands)| commands)
        {
            if let Command::Request { id, .. } = command {
                self.cx.out.reply(Asker { front, request: id }, Err(Refusal::Unavailable));
            }
        }
    }
}
