//! A partition on virtual time, with the test in the place of fronts and routers.

use std::ops::Range;

use warren_proto::parcel::*;
use warren_proto::record::{Flags, Record, Records};
use warren_proto::*;
use warren_store::Contents;

use super::store::TestStore;
use crate::{DeadLetterRoute, Identity, Partition, Rules};

pub const QUEUE: QueueId = QueueId(1);
pub const FRONT: Address = Address { node: NodeId(1), port: Port::Front(0) };
pub const ROUTER: Address = Address { node: NodeId(2), port: Port::Router(0) };
pub const HERE: Address = Address { node: NodeId(3), port: Port::Partition(PartitionId(0)) };
pub const FLOW: FlowId = FlowId { session: SessionId(1), serial: 1 };
pub const INDEX: CatalogIndex = CatalogIndex(7);

/// A persistent message whose number is in its properties.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub number: u32,
    pub priority: u8,
    pub ttl_ms: Option<u64>,
    pub size: u8,
}

impl Message {
    pub fn encode(messages: &[Self]) -> Records {
        let mut bytes = Vec::new();
        for &Self { number, priority, ttl_ms, size } in messages {
            let (properties, body) = (&number.to_le_bytes(), &[0; 255][..size.into()]);
            Record { flags: Flags::PERSISTENT, priority, ttl_ms, properties, body, ..Record::default() }
                .write(&mut bytes);
        }
        Records::parse(bytes.into()).unwrap()
    }
}

pub fn plain(numbers: Range<u32>) -> Vec<Message> {
    numbers.map(|number| Message { number, ..Message::default() }).collect()
}

pub fn numbers(records: &Records) -> Vec<u32> {
    records.iter().map(|record| u32::from_le_bytes(record.properties.try_into().unwrap())).collect()
}

pub fn durable() -> Rules {
    Rules { durable: true, ..Rules::default() }
}

pub fn with_dead_letters() -> Rules {
    Rules { dead_letters: Some(Box::new(DeadLetterRoute::default())), ..durable() }
}

pub fn terms(consumer: u64) -> Subscription {
    let (consumer, credit_bytes) = (ConsumerId(consumer), u64::MAX);
    Subscription { consumer, no_ack: false, exclusive: false, priority: 0, prefetch: 0, credit_bytes, metered: false }
}

/// One delivered message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub consumer: u64,
    pub number: u32,
    pub id: MessageId,
    pub redelivered: bool,
    pub returns: u32,
}

pub fn seen_in(delivery: &Delivery) -> Vec<Seen> {
    let &Delivery { consumer: ConsumerId(consumer), first, redelivered, returns, ref records } = delivery;
    let see = |(offset, number)| Seen { consumer, number, id: first.plus(offset), redelivered, returns };
    (0..).zip(numbers(records)).map(see).collect()
}

/// What a partition has sent, in order.
#[derive(Debug, Default)]
pub struct Sent(pub Vec<Parcel>);

macro_rules! pick {
    ($sent:expr, $pattern:pat => $value:expr) => {
        $sent.0.iter().filter_map(|parcel| if let $pattern = parcel { Some($value) } else { None })
    };
}

impl Sent {
    pub fn seen(&self) -> Vec<Seen> {
        pick!(self, Parcel::Deliveries(deliveries) => deliveries).flatten().flat_map(seen_in).collect()
    }

    pub fn numbers_for(&self, consumer: u64) -> Vec<u32> {
        self.seen().iter().filter(|seen| seen.consumer == consumer).map(|seen| seen.number).collect()
    }

    pub fn replies(&self) -> Vec<Result<Reply, Refusal>> {
        pick!(self, Parcel::Reply(_, response) => response.clone()).collect()
    }

    pub fn notices(&self) -> Vec<(u64, Notice)> {
        pick!(self, Parcel::Notice(consumer, notice) => (consumer.0, *notice)).collect()
    }

    /// Each answered batch, with its refused positions.
    pub fn verdicts(&self) -> Vec<(u64, Vec<u32>)> {
        pick!(self, Parcel::Settled(it) => (it.batch.0, it.refused.iter().cloned().flatten().collect())).collect()
    }

    pub fn batches(&self) -> Vec<Publish> {
        pick!(self, Parcel::Publish(publish) => publish.clone()).collect()
    }

    pub fn dead(&self) -> Vec<(u32, DeathReason)> {
        let letters = |Publish { batch, .. }| {
            let reason = batch.death.unwrap().reason;
            numbers(&batch.records).into_iter().map(move |number| (number, reason))
        };
        self.batches().into_iter().flat_map(letters).collect()
    }
}

pub struct Rig {
    pub partition: Partition<TestStore>,
    pub now: Timestamp,
    queues: Vec<(QueueId, Rules)>,
    last_batch: u64,
}

impl Rig {
    pub fn new(rules: Rules) -> Self {
        Self::with_queues(vec![(QUEUE, rules)])
    }

    pub fn with_queues(queues: Vec<(QueueId, Rules)>) -> Self {
        Self::open(TestStore::default(), Contents::default(), queues, CatalogIndex(0), Timestamp(1000))
    }

    fn open(
        store: TestStore,
        held: Contents,
        queues: Vec<(QueueId, Rules)>,
        since: CatalogIndex,
        now: Timestamp,
    ) -> Self {
        let identity = Identity { address: HERE, flow: FlowId { session: SessionId(since.0), serial: 9 }, since };
        let mut partition = Partition::new(identity, store, held, queues.clone(), now);
        partition.set_router(Some(ROUTER));
        Self { partition, now, queues, last_batch: 0 }
    }

    /// Loses what was not synced, and starts again.
    pub fn crash(self) -> Self {
        let queues = self.queues.clone();
        self.crash_into(queues)
    }

    pub fn crash_into(self, queues: Vec<(QueueId, Rules)>) -> Self {
        let (store, contents) = self.partition.abort().0.crash();
        Self::open(store, contents, queues, INDEX, self.now)
    }

    pub fn store(&mut self) -> &mut TestStore {
        self.partition.store()
    }

    /// The messages that the store holds for [`QUEUE`], in the order of their numbers.
    pub fn stored(&mut self) -> Vec<u32> {
        let messages = self.store().state.queues[&QUEUE].messages.values();
        let mut stored: Vec<_> = messages.map(|stored| numbers(&stored.records.clone().take(1))[0]).collect();
        stored.sort_unstable();
        stored
    }

    /// The flow's next batch, as one span.
    pub fn batch(&mut self, messages: &[Message], queues: &[QueueId]) -> Routed {
        self.last_batch += 1;
        let stamp = Stamp {
            flow: FLOW,
            source: FRONT,
            epoch: Epoch(1),
            batch: BatchSeq(self.last_batch),
            after: (self.last_batch > 1).then(|| BatchSeq(self.last_batch - 1)),
            settled_below: BatchSeq(1),
            catalog: INDEX,
            resent: false,
        };
        let span = Span { position: 0, records: Message::encode(messages), queues: 0..queues.len() as u32 };
        let (spans, queues) = (vec![span], queues.to_vec());
        Routed { stamp, share: Share::WHOLE, dead_letters: false, spans, queues, positions: Vec::new() }
    }

    pub fn route(&mut self, routed: Routed) -> &mut Self {
        self.give(ROUTER, Parcel::Routed(routed))
    }

    pub fn publish(&mut self, messages: &[Message]) -> &mut Self {
        let routed = self.batch(messages, &[QUEUE]);
        self.route(routed)
    }

    pub fn give(&mut self, from: Address, parcel: Parcel) -> &mut Self {
        self.partition.handle_parcel(from, parcel, self.now);
        self
    }

    pub fn command(&mut self, command: Command) -> &mut Self {
        self.give(FRONT, Parcel::Command(command))
    }

    pub fn request_of(&mut self, queue: QueueId, operation: Operation) -> &mut Self {
        self.command(Command::Request { id: RequestId(0), catalog: INDEX, queue, operation })
    }

    pub fn request(&mut self, operation: Operation) -> &mut Self {
        self.request_of(QUEUE, operation)
    }

    pub fn subscribe(&mut self, terms: Subscription) -> &mut Self {
        self.request(Operation::Subscribe(terms))
    }

    pub fn settle(&mut self, outcome: Outcome, seen: &[Seen]) -> &mut Self {
        let ids = seen.iter().map(|seen| IdRange::new(seen.id, 1)).collect();
        self.command(Command::Settle { consumer: ConsumerId(seen[0].consumer), outcome, ids })
    }

    /// Answers a batch of dead letters.
    pub fn answer(&mut self, publish: &Publish, refused: Option<Range<u32>>) -> &mut Self {
        let refused = refused.into_iter().collect();
        self.give(ROUTER, Parcel::Settled(Settled { refused, ..Settled::accepting(&publish.stamp, Share::WHOLE) }))
    }

    pub fn pass(&mut self, milliseconds: u64) -> &mut Self {
        self.now.0 += milliseconds;
        self
    }

    /// Ends one round.
    pub fn flush(&mut self) -> Sent {
        Sent(self.partition.flush(INDEX, self.now).map(|(_, parcel)| parcel).collect())
    }

    /// Runs rounds, loads and syncs until there is nothing to do at this time.
    pub fn finish(&mut self) -> Sent {
        let mut sent = Sent::default();
        loop {
            sent.0.extend(self.flush().0);
            self.store().sync();
            sent.0.extend(self.flush().0);
            std::mem::take(&mut self.store().loading).into_iter().for_each(|id| self.partition.handle_loaded(id));
            if self.partition.deadline().is_none_or(|at| at > self.now) {
                return sent;
            }
        }
    }
}
