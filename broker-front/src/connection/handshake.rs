//! From the protocol header to `connection.open-ok`, and the other methods of channel zero.

use std::sync::LazyLock;

use warren_amqp::protocol::AMQPClass;
use warren_amqp::protocol::connection::{self, AMQPMethod};
use warren_amqp::types::{AMQPValue, FieldTable};
use warren_amqp::{ConnectionCode, MIN_FRAME_BYTES, Method, MethodId, PROTOCOL_HEADER, write_method};

use super::client::{Client, Phase};
use crate::fault::{Fault, text};
use crate::hub::Hub;
use crate::limits::{MAX_CHANNELS, MAX_FRAME_BYTES};

/// How older clients spell version 0-9.
const OLD_PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x01\x01\x00\x09";

const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

/// The `connection.start` frame, and that for clients whose origin may say who they are.
static START: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| ["PLAIN AMQPLAIN", "PLAIN AMQPLAIN EXTERNAL"].map(start));

fn start(mechanisms: &str) -> Vec<u8> {
    let (mut capabilities, mut server_properties) = (FieldTable::default(), FieldTable::default());
    for name in CAPABILITIES {
        capabilities.insert(name.into(), AMQPValue::Boolean(true));
    }
    server_properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    for (name, value) in [
        ("product", "Warren"),
        ("version", env!("CARGO_PKG_VERSION")),
        ("platform", "Rust"),
        ("cluster_name", "warren"),
        ("copyright", "Copyright the Warren authors"),
        ("information", "Licensed under the Apache License 2.0"),
    ] {
        server_properties.insert(name.into(), AMQPValue::LongString(value.into()));
    }
    let (mechanisms, locales) = (mechanisms.into(), "en_US".into());
    let start = connection::Start { version_major: 0, version_minor: 9, server_properties, mechanisms, locales };
    let mut frame = Vec::new();
    write_method(0, AMQPClass::Connection(AMQPMethod::Start(start)), &mut frame).expect("a fixed, valid method");
    frame
}

impl Client {
    /// Takes the protocol header from the start of `input`, if it is still to come.
    #[inline]
    pub(super) fn greet(&mut self, input: &mut &[u8]) {
        let Phase::Greeting(header) = &mut self.phase else { return };
        let part;
        (part, *input) = input.split_at(input.len().min(PROTOCOL_HEADER.len() - header.len()));
        header.extend_from_slice(part);
        if *header == PROTOCOL_HEADER || *header == OLD_PROTOCOL_HEADER {
            let start = &START[usize::from(self.is_offered_external())];
            self.output.buffer().extend_from_slice(start);
            self.phase = Phase::Starting;
        } else if header.len() == PROTOCOL_HEADER.len() {
            tracing::warn!(peer = %self.peer, "refused a connection that began with \"{}\"", header.escape_ascii());
            self.output.buffer().extend_from_slice(&PROTOCOL_HEADER);
            self.hang_up();
        }
    }

    pub(super) fn tell(&mut self, method: AMQPMethod) {
        self.send(0, AMQPClass::Connection(method));
    }

    /// Handles a method on channel zero.
    pub(super) fn handle_method(&mut self, hub: &mut Hub, payload: &[u8]) -> Result<(), Fault> {
        let id = MethodId::of(payload);
        let unexpected = || Fault::new(ConnectionCode::ChannelError, format_args!("unexpected {id} on channel 0"));
        let (method, table) = match Method::parse(payload) {
            Ok(Method::Other { method: AMQPClass::Connection(method), table }) => (method, table),
            Ok(_) => return Err(unexpected().during(id)),
            Err(error) => return Err(Fault::syntax(error).during(id)),
        };
        match (method, &self.phase) {
            (AMQPMethod::StartOk(start), Phase::Starting) => self.log_in(hub, &start, table)?,
            (AMQPMethod::TuneOk(tune), Phase::Tuning) => self.tune(hub, &tune),
            (AMQPMethod::Open(open), Phase::Opening) => self.open(hub, &open).map_err(|fault| fault.during(id))?,
            // Passwords are checked at login only, so there is nothing to renew.
            (AMQPMethod::UpdateSecret(_), Phase::Open) => self.tell(AMQPMethod::UpdateSecretOk(Default::default())),
            (AMQPMethod::Close(_), _) => self.handle_close(hub),
            (AMQPMethod::CloseOk(_), Phase::Ending(_)) => self.hang_up(),
            _ => return Err(unexpected().during(id)),
        }
        Ok(())
    }

    /// The protocol says to answer values beyond the offer by closing the socket, with no method.
    fn tune(&mut self, hub: &mut Hub, tune: &connection::TuneOk) {
        let (frame_max, channel_max) = (tune.frame_max as usize, tune.channel_max);
        if !(MIN_FRAME_BYTES..=MAX_FRAME_BYTES).contains(&frame_max) || !(1..=MAX_CHANNELS).contains(&channel_max) {
            tracing::warn!(
                peer = %self.peer,
                "refused a connection that asked for frame_max {frame_max} and channel_max {channel_max}: \
                 they must be {MIN_FRAME_BYTES} to {MAX_FRAME_BYTES}, and 1 to {MAX_CHANNELS}"
            );
            return self.hang_up();
        }
        (self.frame_max, self.channel_max, self.phase) = (frame_max, channel_max, Phase::Opening);
        self.start_heartbeats(hub, tune.heartbeat);
    }

    fn open(&mut self, hub: &mut Hub, open: &connection::Open) -> Result<(), Fault> {
        let name = open.virtual_host.as_str();
        self.publisher.vhost = self.enter(hub, name)?;
        (self.phase, self.hang_up_at) = (Phase::Open, None);
        self.is_counted = !self.origin.is_in_process;
        hub.tally.churn.connections_opened += u64::from(self.is_counted);
        self.tell(AMQPMethod::OpenOk(Default::default()));
        tracing::debug!(peer = %self.peer, user = ?text(&self.user), vhost = ?name, "opened a connection");
        Ok(())
    }
}
