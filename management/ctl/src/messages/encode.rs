//! Turns the input of `warren publish` into frames.

use std::io::{BufRead, BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::sync::mpsc::Sender;
use warren_amqp::{Publish, write_address, write_content};
use warren_client::CHANNEL;
use warren_show::json::{Object, short, to_properties};

use super::{Encoding, Envelope};
use crate::failure::{Exit, Result};

/// About how much is read, and sent, at a time.
const CHUNK_BYTES: usize = 128 * 1024;
/// The longest line: the largest message that RabbitMQ can be set to take. The command fails at a longer one.
const MAX_LINE_BYTES: u64 = 512 * 1024 * 1024;

/// The frames of whole messages.
#[derive(Default)]
pub(super) struct Chunk {
    pub frames: Vec<u8>,
    pub messages: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Lines,
    JsonLines,
    Whole,
}

/// What the command line says of every message.
pub(super) struct Template {
    pub exchange: Option<String>,
    pub key: Option<String>,
    pub properties: Object,
    pub mandatory: bool,
    pub format: Format,
}

/// The address and the properties of a message.
struct Head {
    address: Vec<u8>,
    properties: Vec<u8>,
}

type Mistake = Box<dyn std::error::Error>;

impl Template {
    /// Flags count before what a message says of itself. Unless something says otherwise, it is persistent.
    fn head(&self, exchange: &str, key: &str, mut properties: Object) -> std::result::Result<Head, Mistake> {
        let exchange = self.exchange.as_deref().unwrap_or(if self.key.is_some() { "" } else { exchange });
        let mut address = Vec::new();
        let (exchange, key) = (short("the exchange", exchange)?, short("the key", self.key.as_deref().unwrap_or(key))?);
        write_address(exchange.as_bytes(), key.as_bytes(), &mut address);
        for (name, value) in self.properties.clone() {
            match (properties.get_mut(&name).and_then(|old| old.as_object_mut()), value) {
                (Some(headers), serde_json::Value::Object(more)) => headers.extend(more),
                (_, value) => _ = properties.insert(name, value),
            }
        }
        properties.entry("delivery_mode").or_insert(2.into());
        Ok(Head { address, properties: to_properties(&properties)? })
    }

    /// Sends all of `input` on, until a line is bad or nobody listens. What came before a bad line is sent.
    pub fn encode(&self, input: impl Read, max_payload: usize, chunks: &Sender<Chunk>) -> Result {
        let common = self.head("", "", Object::new()).map_err(|why| Exit::Usage.because(why))?;
        let (mut input, mut line, mut chunk) =
            (BufReader::with_capacity(CHUNK_BYTES, input), Vec::new(), Chunk::default());
        let mut number = 0u64;
        loop {
            number += 1;
            let added = self.read(&mut input, &mut line).and_then(|has_more| {
                if has_more {
                    self.add(&line, &common, max_payload, &mut chunk)?;
                }
                Ok(has_more && self.format != Format::Whole)
            });
            // Nothing is held back while the next line is awaited.
            let goes_on = added.as_ref().is_ok_and(|&has_more| has_more);
            if goes_on && chunk.frames.len() < CHUNK_BYTES && input.buffer().contains(&b'\n') {
                continue;
            }
            if chunks.blocking_send(std::mem::take(&mut chunk)).is_err() || !goes_on {
                return added.map(drop).map_err(Exit::Usage.while_doing(format_args!("line {number}")));
            }
        }
    }

    /// Puts the next message's part of the input in `line`, and says whether there was one.
    fn read(&self, input: &mut impl BufRead, line: &mut Vec<u8>) -> std::result::Result<bool, Mistake> {
        line.clear();
        let mut input = input.take(MAX_LINE_BYTES);
        let size = if self.format == Format::Whole { input.read_to_end(line) } else { input.read_until(b'\n', line) }?;
        if input.limit() == 0 {
            return Err(format!("it is over {} MiB", MAX_LINE_BYTES >> 20).into());
        }
        line.pop_if(|last| *last == b'\n' && self.format != Format::Whole);
        Ok(size > 0 || self.format == Format::Whole)
    }

    fn add(
        &self,
        line: &[u8],
        common: &Head,
        max_payload: usize,
        chunk: &mut Chunk,
    ) -> std::result::Result<(), Mistake> {
        let mut write = |head: &Head, body: &[u8]| {
            Publish { address: &head.address, mandatory: self.mandatory, immediate: false }
                .write(CHANNEL, &mut chunk.frames);
            write_content(CHANNEL, &head.properties, body, max_payload, &mut chunk.frames);
            chunk.messages += 1;
        };
        if self.format != Format::JsonLines {
            write(common, line);
        } else if !line.trim_ascii().is_empty() {
            // The parser sees one line, so the number that it gives would mislead.
            let parsed = serde_json::from_slice(line).map_err(|error| error.to_string().replace("at line 1 ", "at "));
            let Envelope { exchange, routing_key, properties, payload, payload_encoding, .. } = parsed?;
            let head = self.head(&exchange, &routing_key, properties)?;
            match payload_encoding {
                Encoding::String => write(&head, payload.as_bytes()),
                Encoding::Base64 => {
                    write(&head, &BASE64_STANDARD.decode(&*payload).map_err(|_| "the payload is not base64")?)
                }
            }
        }
        Ok(())
    }
}
