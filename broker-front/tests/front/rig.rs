//! A front with one connection, a router on another node, and two queues on a third.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::Duration;

use warren_access::Logins;
use warren_amqp::protocol::{AMQPClass, basic, channel, connection};
use warren_amqp::{Ack, Frame, FrameKind, Method, PROTOCOL_HEADER, write_address, write_content, write_method};
use warren_catalog::*;
use warren_front::{Config, ConnectionId, Effect, Front, Seat, Ticket};
use warren_proto::parcel::{Command, Delivery, Operation, Parcel, Publish, Reply, Settled, Share, Subscription};
use warren_proto::record::{Record, Records};
use warren_proto::*;
use warren_runtime::{Budget, Settings, Shard};

pub const ROUTER: NodeId = NodeId(2);
pub const PARTITION: Address = Address { node: NodeId(3), port: Port::Partition(PartitionId(0)) };
pub const NOTHING: [&str; 0] = [];
pub const MEMORY_BYTES: usize = 3 << 30;
pub const VHOST: VhostId = VhostId(1);

pub struct Rig {
    pub front: Front,
    pub id: ConnectionId,
    pub budget: Budget,
    pub submitted: Vec<(Ticket, Request)>,
    /// The receivers of what [`Rig::sent`] last gave.
    pub receivers: Vec<Address>,
    pub unfinished: Budget,
    pub index: CatalogIndex,
    partition: Address,
    seat: Seat,
    routers: Vec<NodeId>,
    flows: u64,
    now: Timestamp,
}

pub fn exchange(name: &'static str) -> Arc<Exchange> {
    Arc::new(Exchange { vhost: VHOST, name: name.into(), durable: true, ..Exchange::default() })
}

fn definitions() -> Update {
    let queue = |id, name: &'static str| {
        let (id, name) = (QueueId(id), name.into());
        Arc::new(Queue { id, vhost: VHOST, name, durable: true, ..Queue::default() })
    };
    let password = Some(PasswordHash::sha256([0; 4], b"guest"));
    let (roles, session, since) = Default::default();
    let changes = vec![
        Change::VhostSet(Arc::new(Vhost { id: VHOST, name: "/".into(), ..Vhost::default() })),
        Change::UserSet(Arc::new(User {
            id: 1,
            name: "guest".into(),
            password,
            loopback_only: true,
            ..User::default()
        })),
        Change::SettingSet(1, warren_catalog::Permission::new("guest", "/", [".*"; 3]).unwrap().into()),
        Change::NodeSet(Arc::new(Node {
            id: PARTITION.node,
            name: "queue-1".into(),
            roles,
            session,
            since,
            live: true,
            ..Node::default()
        })),
        Change::PartitionSet(Partition::single(PartitionId(0), PARTITION.node).into()),
        Change::ExchangeAdded(exchange("")),
        Change::ExchangeAdded(exchange("x")),
        Change::QueueAdded(queue(1, "a")),
        Change::QueueAdded(queue(2, "b")),
    ];
    Update { index: CatalogIndex(1), changes, snapshot: Some(Snapshot::default()) }
}

pub fn frame(channel: u16, method: AMQPClass) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_method(channel, method, &mut bytes).unwrap();
    bytes
}

pub fn publish(channel: u16, exchange: &str, body: &[u8]) -> Vec<u8> {
    publish_to(channel, (exchange, "a"), false, body)
}

pub fn publish_to(channel: u16, (exchange, key): (&str, &str), mandatory: bool, body: &[u8]) -> Vec<u8> {
    let (mut address, mut bytes) = (Vec::new(), Vec::new());
    write_address(exchange.as_bytes(), key.as_bytes(), &mut address);
    warren_amqp::Publish { address: &address, mandatory, immediate: false }.write(channel, &mut bytes);
    write_content(channel, &[0, 0], body, 131_064, &mut bytes);
    bytes
}

/// A first delivery from queue 1.
pub fn delivery(consumer: ConsumerId, first: u64, records: Records) -> Delivery {
    let (queue, first) = (warren_proto::QueueId(1), MessageId(first));
    Delivery { consumer, queue, first, redelivered: false, returns: 0, records }
}

pub fn records(count: u32, body: &[u8]) -> Records {
    let mut bytes = Vec::new();
    (0..count)
        .for_each(|_| Record { address: &[0, 0], properties: &[0, 0], body, ..Record::default() }.write(&mut bytes));
    Records::new(bytes.into(), count)
}

fn linked_front(routers: Vec<NodeId>, seat: Seat, now: Timestamp) -> Front {
    let mut front = Front::new(Config { routers, ..Config::default() }, seat, now);
    front.handle_update(&definitions());
    front.handle_link(ROUTER, true);
    front.handle_link(PARTITION.node, true);
    front
}

impl Rig {
    /// A socket that has said nothing yet.
    pub fn accepted(peer: &str) -> Self {
        Self::accepted_with(peer, vec![ROUTER])
    }

    fn accepted_with(peer: &str, routers: Vec<NodeId>) -> Self {
        let unfinished = Budget::new(usize::MAX);
        let (budget, now) = (Budget::new(32 << 20), Timestamp(1000));
        let seat = Seat {
            node: NodeId(1),
            memory_bytes: MEMORY_BYTES,
            shard: 0,
            shards: 1,
            budget: budget.clone(),
            unfinished: unfinished.clone(),
            census: Default::default(),
            crowd: Arc::default(),
            seed: 7,
        };
        let mut front = linked_front(routers.clone(), seat.clone(), now);
        let id = front.handle_accept(
            FlowId { session: SessionId(1), serial: 1 },
            peer.parse::<std::net::SocketAddr>().unwrap().into(),
        );
        Self {
            front,
            id,
            budget,
            submitted: Vec::new(),
            receivers: Vec::new(),
            unfinished,
            index: CatalogIndex(1),
            partition: PARTITION,
            seat,
            routers,
            flows: 1,
            now,
        }
    }

    pub fn log_in(&mut self) {
        let (mut capabilities, mut properties) = (warren_amqp::types::FieldTable::default(), Default::default());
        for name in ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"] {
            capabilities.insert(name.into(), true.into());
        }
        warren_amqp::types::FieldTable::insert(&mut properties, "capabilities".into(), capabilities.into());
        self.write(&PROTOCOL_HEADER);
        self.heard();
        let response = "\0guest\0guest".into();
        self.call(
            0,
            method!(Connection, connection::StartOk,
            client_properties: properties, mechanism: "PLAIN".into(), response: response),
        );
        let is_login = |effect: &Effect| matches!(effect, Effect::CheckLogin(..));
        let effect = std::iter::from_fn(|| self.front.poll_effect()).find(is_login);
        let Some(Effect::CheckLogin(id, attempt)) = effect else { panic!("no login was asked for") };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build_local(Default::default());
        let check = async { Logins::new(Shard::on_this_thread(Settings::new(NodeId(1)))).check(*attempt).await };
        self.front.handle_login(id, runtime.unwrap().block_on(check));
    }

    /// A connection with channels 1 and 2 open.
    pub fn with_heartbeat(heartbeat: u16) -> Self {
        Self::opened(heartbeat, vec![ROUTER])
    }

    pub fn opened(heartbeat: u16, routers: Vec<NodeId>) -> Self {
        let mut rig = Self::accepted_with("127.0.0.1:1", routers);
        rig.open(heartbeat);
        rig
    }

    fn open(&mut self, heartbeat: u16) {
        self.log_in();
        self.call(0, method!(Connection, connection::TuneOk, channel_max: 9, frame_max: 131_072, heartbeat: heartbeat));
        self.call(0, method!(Connection, connection::Open, virtual_host: "/".into()));
        self.call(1, method!(Channel, channel::Open));
        self.call(2, method!(Channel, channel::Open));
        assert_eq!(self.heard(), ["0 Tune", "0 OpenOk", "1 OpenOk", "2 OpenOk"]);
    }

    pub fn next_flow(&mut self) -> FlowId {
        self.flows += 1;
        FlowId { session: SessionId(1), serial: self.flows }
    }

    /// Opens another connection, which is the rig's from now on, and gives the one before.
    pub fn open_another(&mut self) -> ConnectionId {
        let (flow, peer) = (self.next_flow(), std::net::SocketAddr::from(([127, 0, 0, 1], 2)));
        let before = std::mem::replace(&mut self.id, self.front.handle_accept(flow, peer.into()));
        self.open(0);
        before
    }

    /// Makes shard 1 of the same node the rig's, and gives the front before.
    pub fn switch_shard(&mut self) -> Front {
        let seat = Seat { shard: 1, ..self.seat.clone() };
        std::mem::replace(&mut self.front, linked_front(self.routers.clone(), seat, self.now))
    }

    pub fn new() -> Self {
        Self::with_heartbeat(0)
    }

    /// The same, with channel 1 in confirm mode.
    pub fn confirming() -> Self {
        let mut rig = Self::new();
        rig.call(1, method!(Confirm, confirm::Select, nowait: true));
        rig
    }

    /// Gets a first answer for the connection, so that it may use its whole window.
    pub fn past_first_flight(mut self) -> Self {
        self.write(&publish(2, "", b""));
        let batches = self.batches();
        self.accept(&batches);
        self
    }

    /// Has the queues' partition served by the front's own node.
    pub fn move_partition_here(&mut self) {
        self.partition.node = self.seat.node;
        let node = Node { id: self.seat.node, name: "here".into(), live: true, ..Node::default() };
        let partition = Partition::single(PartitionId(0), self.seat.node);
        self.update(vec![Change::NodeSet(node.into()), Change::PartitionSet(partition.into())]);
    }

    pub fn update(&mut self, changes: Vec<Change>) {
        self.index.0 += 1;
        self.front.handle_update(&Update::new(self.index, changes));
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.front.handle_input(self.id, bytes);
    }

    pub fn call(&mut self, channel: u16, method: AMQPClass) {
        self.write(&frame(channel, method));
    }

    pub fn ack(&mut self, tags: impl IntoIterator<Item = u64>) {
        let mut bytes = Vec::new();
        tags.into_iter().for_each(|tag| Ack { tag, multiple: false }.write(1, &mut bytes));
        self.write(&bytes);
    }

    pub fn is_paused(&mut self) -> bool {
        self.front.needs(self.id).read_bytes == 0
    }

    pub fn is_hung_up(&mut self) -> bool {
        self.front.needs(self.id).hang_up
    }

    /// Lets time pass, and fires each timer at its moment.
    pub fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
        while let Some(at) = self.front.next_timer().filter(|&at| at <= self.now) {
            self.front.set_time(at);
            self.front.handle_timers();
        }
        self.front.set_time(self.now);
    }

    /// Reads the socket dry, and describes each method and heartbeat.
    pub fn heard(&mut self) -> Vec<String> {
        let mut bytes = Vec::<u8>::new();
        while self.front.needs(self.id).write_bytes > 0 {
            let (mut slices, before) = ([IoSlice::new(&[]); 16], bytes.len());
            let used = self.front.output(self.id, &mut slices);
            slices[..used].iter().for_each(|slice| bytes.extend_from_slice(slice));
            self.front.handle_written(self.id, bytes.len() - before);
        }
        let (mut rest, mut heard) = (&bytes[..], Vec::new());
        while let Some((frame, after)) = Frame::split_first(rest, 131_064).unwrap() {
            match frame.kind {
                FrameKind::Method => heard.push(format!("{} {}", frame.channel, describe(frame.payload))),
                FrameKind::Heartbeat => heard.push("heartbeat".into()),
                FrameKind::Header | FrameKind::Body => {}
            }
            rest = after;
        }
        assert_eq!(rest, [0u8; 0]);
        heard
    }

    /// The parcels that have been sent since the last call.
    pub fn sent(&mut self) -> Vec<Parcel> {
        let mut parcels = Vec::new();
        self.receivers.clear();
        while let Some(effect) = self.front.poll_effect() {
            match effect {
                Effect::Send(to, parcel) => {
                    self.receivers.push(to);
                    parcels.push(parcel);
                }
                Effect::Submit(ticket, request) => self.submitted.push((ticket, request)),
                Effect::CheckLogin(..) | Effect::Wake(_) => {}
            }
        }
        parcels
    }

    pub fn batches(&mut self) -> Vec<Publish> {
        let batch = |parcel| if let Parcel::Publish(publish) = parcel { publish } else { panic!("{parcel:?}") };
        self.sent().into_iter().map(batch).collect()
    }

    pub fn commands(&mut self) -> Vec<Command> {
        let command = |parcel| if let Parcel::Command(command) = parcel { command } else { panic!("{parcel:?}") };
        self.sent().into_iter().map(command).collect()
    }

    pub fn give(&mut self, parcel: Parcel) {
        self.front.handle_parcel(self.partition, parcel);
    }

    pub fn accept(&mut self, batches: &[Publish]) {
        batches.iter().for_each(|batch| self.give(Parcel::Settled(Settled::accepting(&batch.stamp, Share::WHOLE))));
    }

    /// Answers the one request that is out, and gives what it asked.
    pub fn reply(&mut self, reply: Reply) -> Operation {
        let commands = self.commands();
        let [Command::Request { id, operation, .. }] = &commands[..] else { panic!("{commands:?}") };
        self.give(Parcel::Reply(*id, Ok(reply)));
        operation.clone()
    }

    pub fn subscribed(&mut self) -> Subscription {
        let Operation::Subscribe(terms) = self.reply(Reply::Done) else { panic!("no subscription") };
        terms
    }

    pub fn consume(&mut self, queue: &str) -> ConsumerId {
        self.call(1, method!(Basic, basic::Consume, queue: queue.into(), nowait: true));
        self.subscribed().consumer
    }

    pub fn get_without_ack(&mut self, queue: &str) {
        self.call(1, method!(Basic, basic::Get, queue: queue.into(), no_ack: true));
        self.reply(Reply::Got { delivery: delivery(ConsumerId(0), 0, records(1, b"m")), remaining: 0 });
        self.heard();
    }

    pub fn deliver(&mut self, consumer: ConsumerId, first: u64, records: Records) {
        let delivery = delivery(consumer, first, records);
        self.give(Parcel::Deliveries(vec![delivery]));
    }
}

pub fn bodies(batches: &[Publish]) -> Vec<Vec<u8>> {
    batches.iter().flat_map(|publish| publish.batch.records.iter().map(|record| record.body.to_vec())).collect()
}

fn describe(payload: &[u8]) -> String {
    let many = |multiple| if multiple { "..=" } else { "" };
    match Method::parse(payload).unwrap() {
        Method::Ack(ack) => format!("Ack {}{}", many(ack.multiple), ack.tag),
        Method::Nack(nack) => format!("Nack {}{}", many(nack.multiple), nack.tag),
        Method::Deliver(deliver) => format!("Deliver {}", deliver.delivery_tag),
        Method::Other { method, .. } => match method {
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => close.reply_text.to_string(),
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) => close.reply_text.to_string(),
            AMQPClass::Connection(connection::AMQPMethod::Blocked(blocked)) => format!("Blocked: {}", blocked.reason),
            AMQPClass::Basic(basic::AMQPMethod::GetOk(ok)) => format!("GetOk {}", ok.delivery_tag),
            other => format!("{other:?}").split('(').nth(1).unwrap().into(),
        },
        other => panic!("a server never sends {other:?}"),
    }
}
