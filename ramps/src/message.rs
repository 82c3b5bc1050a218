//! A message on its way from a source to a sink.

use warren_proto::record::short_strings;

/// The largest body that RabbitMQ can be set to take. A source fails at a larger one.
pub(crate) const MAX_BODY_BYTES: usize = 512 * 1024 * 1024;

/// A message as AMQP spells it, so that it crosses byte for byte.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The exchange and the routing key, each behind a length byte.
    pub address: Vec<u8>,
    /// The properties, as a content header holds them.
    pub properties: Vec<u8>,
    /// The body.
    pub body: Vec<u8>,
    /// Its source may have given it out before.
    pub redelivered: bool,
}

impl Message {
    /// Where it was published.
    pub fn exchange(&self) -> &[u8] {
        short_strings(&self.address).next().unwrap_or_default()
    }

    /// With what key.
    pub fn routing_key(&self) -> &[u8] {
        short_strings(&self.address).nth(1).unwrap_or_default()
    }

    /// What it counts for in a window.
    pub fn size(&self) -> usize {
        self.address.len() + self.properties.len() + self.body.len()
    }
}
