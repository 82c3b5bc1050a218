//! Tests drive a [`Router`] as its service would, and look only at the parcels that it sends.

mod dead_letters;
mod deletions;
mod exchanges;
mod explanations;
mod flows;
mod models;
mod sites;
mod spans;
mod unwanted;

use std::sync::Arc;

use bytes::Bytes;
use warren_catalog::{
    Binding, BindingId, Change, Destination, Exchange, ExchangeId, ExchangeKind, HashOn, Partition, Queue, Update,
};
use warren_proto::flow::Flow;
use warren_proto::parcel::{Batch, Deferred, Parcel, Routed, Settled};
use warren_proto::properties::Properties;
use warren_proto::record::{Flags, Record, Records};
use warren_proto::table::{Table, TableWriter, Value, write_short};
use warren_proto::{Address, CatalogIndex, FlowId, NodeId, PartitionId, Port, QueueId, SessionId, Timestamp, VhostId};
use warren_runtime::Budget;
use warren_transport::SendError;

use crate::{Outlet, Router};

const VHOST: VhostId = VhostId(1);
const HERE: NodeId = NodeId(1);
const SOURCE: Address = Address { node: NodeId(2), port: Port::Front(0) };
/// The nodes of partitions 0 and 1.
const QUEUE_NODES: [NodeId; 2] = [NodeId(10), NodeId(11)];

#[derive(Default)]
struct Wires {
    sent: Vec<(Address, Parcel)>,
    /// What fronts were told is unwanted, which is kept out of `sent`.
    unwanted: Vec<Bytes>,
    faults: Vec<(NodeId, SendError)>,
}

impl Outlet for Wires {
    fn send(&mut self, to: Address, parcel: Parcel) -> Result<(), SendError> {
        if let Some(&(_, error)) = self.faults.iter().find(|(node, _)| *node == to.node) {
            return Err(error);
        }
        match parcel {
            Parcel::Unwanted(unwanted) => self.unwanted.extend(unwanted.addresses),
            parcel => self.sent.push((to, parcel)),
        }
        Ok(())
    }
}

/// A router, with a catalog and a source to feed it.
struct Rig {
    router: Router,
    budget: Budget,
    wires: Wires,
    flow: Flow<()>,
    now: Timestamp,
    index: CatalogIndex,
    last_id: u64,
    queues: Vec<Arc<Queue>>,
}

impl Rig {
    fn new() -> Self {
        let budget = Budget::new(usize::MAX);
        let mut rig = Self {
            router: Router::new(HERE, budget.clone()),
            budget,
            wires: Wires::default(),
            flow: Flow::new(FlowId { session: SessionId(1), serial: 1 }, SOURCE),
            now: Timestamp(1_000_000),
            index: CatalogIndex(0),
            last_id: 0,
            queues: Vec::new(),
        };
        QUEUE_NODES.into_iter().for_each(|node| rig.router.handle_up(node, &mut rig.wires));
        rig.update(placement());
        rig
    }

    fn update(&mut self, changes: Vec<Change>) {
        self.index.0 += 1;
        self.router.handle_update(&Update::new(self.index, changes).into(), self.now, &mut self.wires);
        self.router.tidy();
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn exchange(&mut self, name: &str, kind: ExchangeKind) -> Arc<Exchange> {
        self.exchange_with(name, kind, |_| {})
    }

    fn exchange_with(&mut self, name: &str, kind: ExchangeKind, adjust: impl FnOnce(&mut Exchange)) -> Arc<Exchange> {
        let mut exchange = Exchange {
            id: ExchangeId(self.next_id()),
            vhost: VHOST,
            name: text(name),
            kind,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: Bytes::new(),
            alternate: None,
            hash_on: HashOn::RoutingKey,
            policies: None,
        };
        adjust(&mut exchange);
        let exchange = Arc::new(exchange);
        self.update(vec![Change::ExchangeAdded(exchange.clone())]);
        exchange
    }

    fn queue(&mut self, name: &str) -> Arc<Queue> {
        self.queue_in(0, name)
    }

    fn queue_in(&mut self, partition: u32, name: &str) -> Arc<Queue> {
        let queue = Arc::new(Queue {
            id: QueueId(self.next_id()),
            vhost: VHOST,
            name: text(name),
            durable: true,
            auto_delete: false,
            owner: None,
            arguments: Bytes::new(),
            settings: Default::default(),
            partition: PartitionId(partition),
            ..Queue::default()
        });
        self.update(vec![Change::QueueAdded(queue.clone())]);
        self.queues.push(queue.clone());
        queue
    }

    fn bind(&mut self, source: &Exchange, destination: Destination, key: &str, arguments: Bytes) -> Arc<Binding> {
        let id = BindingId(self.next_id());
        let binding = Arc::new(Binding { id, source: source.id, destination, key: text(key), arguments });
        self.update(vec![Change::BindingAdded(binding.clone())]);
        binding
    }

    /// A new queue with one binding.
    fn bound_queue(&mut self, name: &str, source: &Exchange, key: &str) -> Arc<Binding> {
        let queue = self.queue(name);
        self.bind(source, Destination::Queue(queue.id), key, Bytes::new())
    }

    /// Sends whatever the flow has not yet sent in this epoch, and returns what came of it.
    fn pump(&mut self) -> Vec<(Address, Parcel)> {
        while let Some(publish) = self.flow.poll_send() {
            self.router.handle_parcel(SOURCE, Parcel::Publish(publish), self.now, &mut self.wires);
        }
        std::mem::take(&mut self.wires.sent)
    }

    fn send_as_of(&mut self, at: CatalogIndex, batch: Batch) -> Vec<(Address, Parcel)> {
        self.flow.push(batch, at, ());
        self.pump()
    }

    fn send(&mut self, messages: &[Vec<u8>]) -> Vec<(Address, Parcel)> {
        self.send_as_of(self.index, batch(messages))
    }

    fn to(&mut self, queue: &str) -> Vec<(Address, Parcel)> {
        self.send(&[message("", queue)])
    }

    fn give(&mut self, from: Address, parcel: Parcel) -> Vec<(Address, Parcel)> {
        self.router.handle_parcel(from, parcel, self.now, &mut self.wires);
        self.pump()
    }

    fn epoch_failed(&self) -> Vec<(Address, Parcel)> {
        vec![(SOURCE, Parcel::EpochFailed(self.flow.id(), self.flow.epoch()))]
    }

    fn resend(&mut self) -> Vec<(Address, Parcel)> {
        self.flow.fail(self.flow.epoch());
        self.pump()
    }

    fn lose(&mut self, node: NodeId) -> Vec<(Address, Parcel)> {
        self.wires.faults.push((node, SendError::Unreachable));
        self.router.handle_down(node, &mut self.wires);
        self.pump()
    }

    /// The names of the queues that one message reaches, sorted and joined by spaces.
    fn route(&mut self, message: Vec<u8>) -> String {
        let sent = self.send(&[message]);
        self.names(&sent)
    }

    fn names(&self, sent: &[(Address, Parcel)]) -> String {
        let name = |id| &self.queues.iter().find(|queue| queue.id == id).unwrap().name;
        let mut names: Vec<_> = arrivals(sent).iter().map(|(_, id, _)| str::from_utf8(name(*id)).unwrap()).collect();
        names.sort_unstable();
        names.join(" ")
    }
}

fn placement() -> Vec<Change> {
    (0..)
        .zip(QUEUE_NODES)
        .map(|(id, node)| Change::PartitionSet(Partition::single(PartitionId(id), node).into()))
        .collect()
}

fn text(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

fn table(fields: &[(&str, Value<'_>)]) -> Bytes {
    let mut bytes = Vec::new();
    fields.iter().for_each(|&(name, value)| _ = TableWriter::new(&mut bytes).put(name, value));
    bytes.into()
}

/// A table of arrays of strings.
fn key_lists(lists: &[(&str, &[&str])]) -> Bytes {
    let mut bytes = Vec::new();
    for (name, keys) in lists {
        TableWriter::new(&mut bytes)
            .array(name, |array| keys.iter().for_each(|key| _ = array.push(Value::String(key.as_bytes()))));
    }
    bytes.into()
}

/// A record as a front writes it. `base` gives the flags, the priority, the TTL and the body.
fn message_from(exchange: &str, key: &str, properties: Properties<'_>, base: Record<'_>) -> Vec<u8> {
    let (mut address, mut encoded, mut record) = (Vec::new(), Vec::new(), Vec::new());
    write_short(exchange.as_bytes(), &mut address);
    write_short(key.as_bytes(), &mut address);
    properties.write(&mut encoded);
    let flags = if properties.has_copies().unwrap() { base.flags | Flags::COPIES } else { base.flags };
    Record { flags, address: &address, properties: &encoded, ..base }.write(&mut record);
    record
}

fn message(exchange: &str, key: &str) -> Vec<u8> {
    message_from(exchange, key, Properties::default(), Record::default())
}

fn flagged(exchange: &str, key: &str, flags: Flags) -> Vec<u8> {
    message_from(exchange, key, Properties::default(), Record { flags, ..Record::default() })
}

fn with_headers(exchange: &str, key: &str, headers: &[u8]) -> Vec<u8> {
    let properties = Properties { headers: Some(Table::parse(headers).unwrap()), ..Properties::default() };
    message_from(exchange, key, properties, Record::default())
}

fn batch(messages: &[Vec<u8>]) -> Batch {
    Batch { vhost: VHOST, records: Records::parse(messages.concat().into()).unwrap(), death: None }
}

fn parts(sent: &[(Address, Parcel)]) -> Vec<&Routed> {
    sent.iter().filter_map(|(_, parcel)| if let Parcel::Routed(part) = parcel { Some(part) } else { None }).collect()
}

fn deferrals(sent: &[(Address, Parcel)]) -> Vec<&Deferred> {
    sent.iter().filter_map(|(_, parcel)| if let Parcel::Deferred(part) = parcel { Some(part) } else { None }).collect()
}

fn nodes(sent: &[(Address, Parcel)]) -> Vec<u64> {
    sent.iter().map(|(to, _)| to.node.0).collect()
}

fn verdict(sent: &[(Address, Parcel)]) -> Option<&Settled> {
    sent.iter().find_map(|(_, parcel)| if let Parcel::Settled(verdict) = parcel { Some(verdict) } else { None })
}

/// Each position, a queue that it reached, and the record as it arrived there; sorted.
fn arrivals(sent: &[(Address, Parcel)]) -> Vec<(u32, QueueId, Vec<u8>)> {
    let mut arrivals = Vec::new();
    for part in parts(sent) {
        for span in &part.spans {
            assert_eq!(Records::parse(span.records.bytes().clone()).as_ref(), Some(&span.records));
            for (position, record) in (span.position..).zip(span.records.iter()) {
                let mut bytes = Vec::new();
                record.write(&mut bytes);
                let queues = &part.queues[span.queues.start as usize..span.queues.end as usize];
                arrivals.extend(queues.iter().map(|&queue| (position, queue, bytes.clone())));
            }
        }
    }
    arrivals.sort();
    arrivals
}

fn record(bytes: &[u8]) -> Record<'_> {
    Record::split_first(bytes).unwrap().0
}

fn headers_of(bytes: &[u8]) -> Table<'_> {
    Properties::parse(record(bytes).properties).unwrap().headers.unwrap()
}
