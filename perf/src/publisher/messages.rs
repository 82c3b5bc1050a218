//! The frames of one publisher's messages, which take its keys and priorities in turn.

use std::io::Write;

use amq_protocol::protocol::BasicProperties;
use amq_protocol::protocol::basic::gen_properties;
use foldhash::HashMap;
use warren_amqp::{Publish, write_address, write_content};
use warren_client::{CHANNEL, Connection};

use crate::args::Mode;
use crate::error::Error;
use crate::plan::{Plan, share};
use crate::stamp::{Lane, Stamp, Ticks};

pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// How many hexadecimal digits end a key that never repeats.
const SERIAL_DIGITS: usize = 16;
/// In a `basic.publish` frame, the key is followed by the flags and the frame's end.
const BYTES_AFTER_KEY: usize = 2;

/// Appends a single message whose only property, if any, is that it is persistent.
pub fn publish_plain(broker: &mut Connection, exchange: &[u8], routing_key: &[u8], persistent: bool, body: &[u8]) {
    const NO_PROPERTIES: &[u8] = &[0, 0];
    const PERSISTENT: &[u8] = &[0x10, 0, 2];
    let (mut address, properties) = (Vec::new(), if persistent { PERSISTENT } else { NO_PROPERTIES });
    write_address(exchange, routing_key, &mut address);
    Publish { address: &address, mandatory: false, immediate: false }.write(CHANNEL, &mut broker.out);
    write_content(CHANNEL, properties, body, broker.max_payload, &mut broker.out);
}

struct Route {
    channel: u16,
    /// The whole `basic.publish` frame.
    method: Vec<u8>,
    properties: Vec<u8>,
    /// Where its queue's counters start in `sequences`.
    counters: usize,
}

pub struct Messages {
    routes: Vec<Route>,
    lanes: Vec<Lane>,
    /// For each queue and priority, the next sequence.
    sequences: Vec<u64>,
    /// How far from the end of the properties the priority lies, if there is one.
    priority_from_end: Option<usize>,
    body: Vec<u8>,
    /// If keys never repeat, the number that ends the next.
    serial: Option<u64>,
    next_route: usize,
    next_priority: usize,
}

impl Messages {
    pub fn new(plan: &Plan, publisher: u16) -> Result<Self, Error> {
        let args = &plan.args;
        let mut common = BasicProperties::default();
        let mut priority_from_end = 1;
        if args.persistent {
            common = common.with_delivery_mode(2);
        }
        if args.priorities > 1 {
            common = common.with_priority(0);
        }
        if args.mode == Mode::Reply {
            common = common.with_reply_to(DIRECT_REPLY_TO.into());
            priority_from_end += 1 + DIRECT_REPLY_TO.len();
        }

        let lanes = Vec::from_iter((0..args.priorities).map(|priority| Lane::new(plan.run, publisher, priority)));
        let (mut routes, mut counters) = (Vec::new(), HashMap::default());
        for key in share(publisher, args.publishers, if plan.copies > 1 { 1 } else { plan.keys }) {
            let (mut envelope, channel) = (plan.envelope(key), plan.channel_of(key % args.queues));
            if args.unique_keys {
                envelope.routing_key += &format!(".{publisher}.{:0SERIAL_DIGITS$}", 0);
            }
            let (mut address, mut method) = (Vec::new(), Vec::new());
            write_address(envelope.exchange.as_bytes(), envelope.routing_key.as_bytes(), &mut address);
            Publish { address: &address, mandatory: false, immediate: false }.write(channel, &mut method);
            let properties = envelope.headers.into_iter().fold(common.clone(), BasicProperties::with_headers);
            let properties =
                gen_properties(&properties)(Vec::new().into()).map_err(warren_client::Error::Encode)?.write;
            let next_free = counters.len() * lanes.len();
            routes.push(Route {
                channel,
                method,
                properties,
                counters: *counters.entry(key % args.queues).or_insert(next_free),
            });
        }
        // Random, so that nothing on the way can gain by compressing it.
        let mut body = vec![0; args.size];
        fastrand::fill(&mut body);
        Ok(Self {
            sequences: vec![0; counters.len() * lanes.len()],
            priority_from_end: (args.priorities > 1).then_some(priority_from_end),
            routes,
            lanes,
            body,
            serial: args.unique_keys.then_some(0),
            next_route: 0,
            next_priority: 0,
        })
    }

    #[inline]
    pub fn write_next(&mut self, due: Ticks, broker: &mut Connection) {
        let (route, priority) = (&mut self.routes[self.next_route], self.next_priority);
        let sequence = &mut self.sequences[route.counters + priority];
        Stamp { lane: self.lanes[priority], sequence: *sequence, due }.write(&mut self.body);
        *sequence += 1;
        if let Some(from_end) = self.priority_from_end {
            let at = route.properties.len() - from_end;
            route.properties[at] = priority as u8;
        }
        if let Some(serial) = &mut self.serial {
            let at = route.method.len() - BYTES_AFTER_KEY - SERIAL_DIGITS;
            write!(&mut route.method[at..], "{serial:0SERIAL_DIGITS$x}").expect("the key has room for any serial");
            *serial += 1;
        }
        broker.out.extend_from_slice(&route.method);
        write_content(route.channel, &route.properties, &self.body, broker.max_payload, &mut broker.out);

        self.next_route += 1;
        if self.next_route == self.routes.len() {
            self.next_route = 0;
            self.next_priority = if priority + 1 == self.lanes.len() { 0 } else { priority + 1 };
        }
    }
}
