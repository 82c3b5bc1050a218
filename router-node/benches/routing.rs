//! What routing costs for each message, and what a binding costs: `cargo bench -p warren-router`.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use warren_catalog::ExchangeKind::{self, ConsistentHash, Direct, Fanout, Headers, Topic};
use warren_catalog::{Binding, BindingId, Change, Destination, Exchange, ExchangeId, Partition, Queue, Update};
use warren_proto::flow::Flow;
use warren_proto::parcel::{Batch, Parcel};
use warren_proto::properties::Properties;
use warren_proto::record::{Record, Records};
use warren_proto::table::{Table, TableWriter, Value, write_short};
use warren_proto::{Address, CatalogIndex, FlowId, NodeId, PartitionId, Port, QueueId, SessionId, Timestamp, VhostId};
use warren_router::{Outlet, Router};
use warren_runtime::Budget;
use warren_transport::SendError;

const QUEUES: u64 = 8;
const BATCH_MESSAGES: u64 = 500;
const MESSAGES: u64 = 200_000;
const NOW: Timestamp = Timestamp(0);

/// Counts the messages that reach a queue.
struct Sink(u64);

impl Outlet for Sink {
    fn send(&mut self, _: Address, parcel: Parcel) -> Result<(), SendError> {
        if let Parcel::Routed(routed) = black_box(parcel) {
            self.0 += routed.spans.iter().map(|span| u64::from(span.records.count())).sum::<u64>();
        }
        Ok(())
    }
}

fn main() {
    let symbol = |n| format!("quote.m{}.s{n}.bid", n % 7);
    let pattern = |n: u64| match n % 3 {
        0 => format!("quote.*.s{n}.*"),
        1 => format!("quote.*.s{n}.#"),
        _ => format!("#.s{n}.bid"),
    };
    measure("direct, one key", Direct, 2000, symbol, |_| symbol(0));
    measure("direct, keys in turn", Direct, 2000, symbol, |n| symbol(n % 2000));
    measure("direct, keys in turn", Direct, 1_000_000, symbol, |n| symbol(n * 5));
    measure("fanout, new keys", Fanout, QUEUES, symbol, symbol);
    measure("topic, new keys", Topic, 2000, pattern, |n| format!("quote.m{n}.s{}.bid", n % 2000));
    measure("topic, new keys", Topic, 1_000_000, pattern, |n| symbol(n * 5));
    measure("headers", Headers, 2000, symbol, |n| symbol(n % 2000));
    measure("consistent hash, new keys", ConsistentHash, QUEUES, |_| "1".into(), symbol);
}

/// A headers exchange gets each key as a header too.
fn measure(name: &str, kind: ExchangeKind, bindings: u64, bound: impl Fn(u64) -> String, key: impl Fn(u64) -> String) {
    let headers = |key: &str| {
        let mut table = Vec::new();
        if kind == Headers {
            TableWriter::new(&mut table).put("kind", Value::U8(1)).put("symbol", Value::String(key.as_bytes()));
        }
        table
    };
    let bind = |n| {
        let (key, destination) = (bound(n), Destination::Queue(QueueId(n % QUEUES)));
        let (id, arguments) = (BindingId(n), headers(&key).into());
        Change::BindingAdded(Arc::new(Binding { id, source: ExchangeId(0), destination, key: key.into(), arguments }))
    };
    let update =
        std::sync::Arc::new(Update::new(CatalogIndex(1), definitions(kind).chain((0..bindings).map(bind)).collect()));
    let (mut router, mut sink) = (Router::new(NodeId(0), Budget::new(usize::MAX)), Sink(0));
    let started = Instant::now();
    router.handle_update(&update, NOW, &mut sink);
    let bind_ns = started.elapsed().as_nanos() / u128::from(bindings);

    let source = Address { node: NodeId(0), port: Port::Front(0) };
    let mut flow = Flow::new(FlowId { session: SessionId(0), serial: 0 }, source);
    for first in (0..MESSAGES).step_by(BATCH_MESSAGES as usize) {
        let mut records = Vec::new();
        for key in (first..first + BATCH_MESSAGES).map(&key) {
            let (mut address, mut properties, headers) = (b"\x01x".to_vec(), Vec::new(), headers(&key));
            write_short(key.as_bytes(), &mut address);
            Properties { headers: Table::parse(&headers).ok(), ..Properties::default() }.write(&mut properties);
            Record { address: &address, properties: &properties, body: &[0; 16], ..Record::default() }
                .write(&mut records);
        }
        let records = Records::new(records.into(), BATCH_MESSAGES as u32);
        flow.push(Batch { vhost: VhostId(0), records, death: None }, update.index, ());
    }
    let mut times = Vec::new();
    while let Some(publish) = flow.poll_send() {
        let started = Instant::now();
        router.handle_parcel(source, Parcel::Publish(publish), NOW, &mut sink);
        times.push(started.elapsed());
    }
    assert_eq!(sink.0, MESSAGES);
    times.sort_unstable();
    let median_ns = times[times.len() / 2].as_nanos() / u128::from(BATCH_MESSAGES);
    println!("{name:26} {bindings:>9} bindings {median_ns:>5} ns a message {bind_ns:>6} ns a bind");
}

fn definitions(kind: ExchangeKind) -> impl Iterator<Item = Change> {
    let exchange = Exchange {
        id: ExchangeId(0),
        vhost: VhostId(0),
        name: "x".into(),
        kind,
        durable: false,
        auto_delete: false,
        internal: false,
        arguments: Default::default(),
        alternate: None,
        hash_on: Default::default(),
        policies: None,
    };
    let queue = |n: u64| Queue {
        id: QueueId(n),
        vhost: VhostId(0),
        name: n.to_string().into(),
        durable: false,
        auto_delete: false,
        owner: None,
        arguments: Default::default(),
        settings: Default::default(),
        partition: PartitionId(0),
        ..Queue::default()
    };
    [Change::PartitionSet(Partition::single(PartitionId(0), NodeId(0)).into()), Change::ExchangeAdded(exchange.into())]
        .into_iter()
        .chain((0..QUEUES).map(move |n| Change::QueueAdded(queue(n).into())))
}
