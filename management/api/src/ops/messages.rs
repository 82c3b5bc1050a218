//! Publishing a message, and fetching some.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use warren_access::{Got, Published, SessionError};

use super::exchanges::real_name;
use crate::json::{Object, from_properties, text, to_properties};
use crate::{Api, Caller, Error, Result, loose};

/// A fetch stops early once it has this many messages, or this much of their bodies and properties.
const MAX_FETCHED_MESSAGES: usize = 10_000;
const MAX_FETCHED_BYTES: usize = 16 * 1024 * 1024;

/// A message to publish.
#[derive(Clone, Debug, Default)]
pub struct NewMessage {
    pub routing_key: String,
    /// Under their names in JSON, such as `delivery_mode` and `headers`.
    pub properties: Object,
    pub body: Vec<u8>,
}

/// Which messages to take from a queue, and what becomes of them.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Fetch {
    /// The most that are wanted.
    #[serde(deserialize_with = "loose::integer")]
    pub count: usize,
    pub ackmode: AckMode,
    pub encoding: Encoding,
    /// The most bytes of each body to give.
    #[serde(default, deserialize_with = "loose::some_integer")]
    pub truncate: Option<usize>,
}

/// What becomes of fetched messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AckMode {
    /// They go back, marked as redelivered.
    AckRequeueTrue,
    /// They are removed.
    AckRequeueFalse,
    /// The same as `AckRequeueTrue`.
    RejectRequeueTrue,
    /// They are dead-lettered or dropped.
    RejectRequeueFalse,
}

/// How bodies are put in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// As text if they are UTF-8.
    Auto,
    Base64,
}

/// A fetched message.
#[derive(Clone, Debug, Serialize)]
pub struct MessageView {
    pub payload_bytes: usize,
    pub redelivered: bool,
    pub exchange: String,
    pub routing_key: String,
    pub message_count: u32,
    pub properties: Object,
    pub payload: String,
    pub payload_encoding: &'static str,
}

impl MessageView {
    fn new(got: &Got, Fetch { encoding, truncate, .. }: Fetch) -> Self {
        let body = truncate.and_then(|size| got.body.get(..size)).unwrap_or(&got.body);
        let (payload, payload_encoding) = match str::from_utf8(body) {
            Ok(text) if encoding == Encoding::Auto => (text.into(), "string"),
            _ => (BASE64_STANDARD.encode(body), "base64"),
        };
        Self {
            payload_bytes: got.body.len(),
            redelivered: got.redelivered,
            exchange: text(&got.exchange),
            routing_key: text(&got.routing_key),
            message_count: got.remaining,
            properties: from_properties(&got.properties),
            payload,
            payload_encoding,
        }
    }
}

impl Api {
    /// Publishes a message, waits for its confirm, and says whether it reached a queue.
    pub async fn publish(&self, caller: &Caller, vhost: &str, exchange: &str, message: &NewMessage) -> Result<bool> {
        self.find_exchange(caller, vhost, exchange)?;
        let (exchange, key) = (real_name(exchange).as_bytes(), message.routing_key.as_bytes());
        let properties = to_properties(&message.properties)?;
        self.in_session(caller, vhost, |mut session| async move {
            match session.publish(exchange, key, &properties, &message.body).await {
                Ok(Published::Nacked) => Err(Error::bad_request("Unable to publish message. Check queue limits.")),
                Ok(published) => Ok((session, published == Published::Routed)),
                // RabbitMQ gives 400 here even for want of a permission.
                Err(SessionError::Refused { code: code @ 400..500, text }) => {
                    Err(Error::bad_request(format_args!("{code} {text}")))
                }
                Err(error) => Err(error.into()),
            }
        })
        .await
    }

    /// Takes messages from the head of a queue. They are settled at the end, so a fetch that fails leaves them all.
    pub async fn get_messages(
        &self,
        caller: &Caller,
        vhost: &str,
        queue: &str,
        fetch: Fetch,
    ) -> Result<Vec<MessageView>> {
        self.find_queue(caller, vhost, queue)?;
        self.in_session(caller, vhost, |mut session| async move {
            let (mut messages, mut bytes, mut last_tag) = (Vec::new(), 0, None);
            while messages.len() < fetch.count.min(MAX_FETCHED_MESSAGES)
                && bytes < MAX_FETCHED_BYTES
                && let Some(got) = session.get(queue).await?
            {
                let message = MessageView::new(&got, fetch);
                (bytes, last_tag) = (bytes + message.payload.len() + got.properties.len(), Some(got.tag));
                messages.push(message);
            }
            match (last_tag, fetch.ackmode) {
                (None, _) => {}
                (Some(tag), AckMode::AckRequeueFalse) => session.ack(tag, true),
                (Some(tag), mode) => session.nack(tag, true, mode != AckMode::RejectRequeueFalse),
            }
            Ok((session, messages))
        })
        .await
    }
}
