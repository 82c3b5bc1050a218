//! Acks and rejections that a failover or a move could still undo. They are kept until a barrier behind them has been
//! answered, and sent again to whoever serves their queue next.

use std::collections::BTreeMap;
use std::time::Duration;

use warren_proto::parcel::{Outcome, Reattachment};
use warren_proto::{ConsumerId, IdRange, PartitionId, QueueId, Timestamp};

/// How long settlements gather before a barrier follows them. With a commit's time, it bounds how many are kept.
const BARRIER_DELAY: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(crate) struct Uncommitted {
    logs: BTreeMap<PartitionId, Log>,
    barriers: u64,
    /// When [`Uncommitted::barriers`] is due.
    pub due: Option<Timestamp>,
}

#[derive(Debug, Default)]
struct Log {
    settlements: Vec<Settlement>,
    /// The barrier that is out, and how many settlements lie before it.
    barrier: Option<(u64, usize)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settlement {
    pub queue: QueueId,
    pub consumer: ConsumerId,
    pub outcome: Outcome,
    pub ids: IdRange,
}

impl Uncommitted {
    pub fn note(&mut self, partition: PartitionId, new: Settlement, now: Timestamp) {
        let Log { settlements, barrier } = self.logs.entry(partition).or_default();
        match settlements[barrier.map_or(0, |(_, before)| before)..].last_mut() {
            Some(last) if (last.consumer, last.outcome, last.ids.end) == (new.consumer, new.outcome, new.ids.start) => {
                last.ids.end = new.ids.end;
            }
            _ => settlements.push(new),
        }
        self.arm(now);
    }

    fn arm(&mut self, now: Timestamp) {
        self.due.get_or_insert(now + BARRIER_DELAY);
    }

    /// A barrier for each partition that needs one.
    pub fn barriers(&mut self) -> Vec<(PartitionId, u64)> {
        self.due = None;
        self.logs.retain(|_, log| !log.settlements.is_empty());
        let raise = |(&partition, log): (_, &mut Log)| {
            self.barriers += 1;
            log.barrier = Some((self.barriers, log.settlements.len()));
            (partition, self.barriers)
        };
        self.logs.iter_mut().filter(|(_, log)| log.barrier.is_none()).map(raise).collect()
    }

    pub fn handle_committed(&mut self, partition: PartitionId, number: u64, now: Timestamp) {
        let Some(log) = self.logs.get_mut(&partition) else { return };
        if let Some((_, before)) = log.barrier.take_if(|(out, _)| *out == number) {
            log.settlements.drain(..before);
            self.arm(now);
        }
    }

    /// Drops what was settled in a partition that has released this front's consumers for good.
    pub fn forget(&mut self, partition: PartitionId) {
        self.logs.remove(&partition);
    }

    /// Files a queue's settlements under its new partition.
    pub fn relocate(&mut self, queue: QueueId, to: PartitionId, now: Timestamp) {
        let mut moved = Vec::new();
        for (_, log) in self.logs.iter_mut().filter(|(partition, _)| **partition != to) {
            let before = moved.len();
            moved.extend(log.settlements.extract_if(.., |settlement| settlement.queue == queue));
            log.barrier.take_if(|_| moved.len() > before);
        }
        moved.into_iter().for_each(|settlement| self.note(to, settlement, now));
    }

    /// What to send a partition's new server, of all its queues or `only` one. Any barrier that is out is void.
    pub fn resend(&mut self, to: PartitionId, only: Option<QueueId>, now: Timestamp) -> Vec<(QueueId, Reattachment)> {
        let Some(log) = self.logs.get_mut(&to) else { return Vec::new() };
        log.barrier = None;
        let mut by_consumer = BTreeMap::new();
        for &Settlement { queue, consumer, outcome, ids } in &log.settlements {
            if only.is_none_or(|only| only == queue) {
                let (subscription, held, acked, rejected) = Default::default();
                let empty = Reattachment { consumer, subscription, held, acked, rejected };
                let (_, Reattachment { acked, rejected, .. }) = by_consumer.entry(consumer).or_insert((queue, empty));
                if outcome == Outcome::Ack { acked } else { rejected }.push(ids);
            }
        }
        self.arm(now);
        by_consumer.into_values().collect()
    }
}
