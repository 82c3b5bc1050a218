//! Turns the input of `warren publish` into frames.

use std::io::{BufRead, BufReader, Read};

use tokio::sync::mpsc::Sender;
use warren_amqp::{Publish, write_address, write_content};
use warren_client::CHANNEL;
use warren_proto::properties::Properties;
use warren_ramps::encoding::{Decode, Json};
use warren_ramps::{Message, overlay};
use warren_show::json::{Object, to_properties};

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
    fn head(&self, own: &Message, flags: &[u8]) -> std::result::Result<Head, Mistake> {
        let exchange = self.exchange.as_deref().or(self.key.as_ref().map(|_| "")).map_or(own.exchange(), str::as_bytes);
        let mut address = Vec::new();
        write_address(exchange, self.key.as_deref().map_or(own.routing_key(), str::as_bytes), &mut address);
        let laid = overlay(&own.properties, flags).ok_or("`raw_properties` does not hold properties")?;
        let (given, mut properties) = (Properties::parse(&laid)?, Vec::new());
        Properties { delivery_mode: given.delivery_mode.or(Some(2)), ..given }.write(&mut properties);
        Ok(Head { address, properties })
    }

    /// Sends all of `input` on, until a line is bad or nobody listens. What came before a bad line is sent.
    pub fn encode(&self, input: impl Read, max_payload: usize, chunks: &Sender<Chunk>) -> Result {
        let flags = to_properties(&self.properties).map_err(|why| Exit::Usage.because(why))?;
        let bare = Message { properties: flags.clone(), ..Message::default() };
        let common = self.head(&bare, &flags).map_err(|why| Exit::Usage.because(why))?;
        let (mut input, mut line, mut chunk) =
            (BufReader::with_capacity(CHUNK_BYTES, input), Vec::new(), Chunk::default());
        let mut number = 0u64;
        loop {
            number += 1;
            let added = self.read(&mut input, &mut line).and_then(|has_more| {
                if has_more {
                    self.add(&line, &common, &flags, max_payload, &mut chunk)?;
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
        flags: &[u8],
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
        } else if let Some(message) = Json.decode(line)? {
            write(&self.head(&message, flags)?, &message.body);
        }
        Ok(())
    }
}
