//! How a message is spelled outside AMQP. A ramp is handed one of these, and knows nothing of it.

mod json;

pub use json::Json;
use warren_proto::properties::Properties;

use crate::Message;

/// Turns messages into bytes.
pub trait Encode: Send + Sync + 'static {
    /// Appends a message.
    fn encode(&self, message: &Message, out: &mut Vec<u8>);

    /// The media type of what it appends, and its content coding if it has one.
    fn media<'a>(&self, message: &'a Message) -> (&'a [u8], Option<&'a [u8]>);
}

/// Turns lines into messages.
pub trait Decode: Send + Sync + 'static {
    /// The message on a line, or `None` if the line is meant to have none. An error names the cause.
    fn decode(&self, line: &[u8]) -> Result<Option<Message>, String>;
}

/// The body, and nothing else.
#[derive(Clone, Copy, Debug)]
pub struct Body;

impl Encode for Body {
    fn encode(&self, message: &Message, out: &mut Vec<u8>) {
        out.extend_from_slice(&message.body);
    }

    fn media<'a>(&self, message: &'a Message) -> (&'a [u8], Option<&'a [u8]>) {
        let properties = Properties::parse(&message.properties).unwrap_or_default();
        (properties.content_type.unwrap_or(b"application/octet-stream"), properties.content_encoding)
    }
}
