//! A message as one line of JSON, with the names that the HTTP API uses.
//!
//! JSON has no integer widths, byte strings or order of keys. So where the readable form would not give the same bytes
//! back, the bytes stand beside it in base64.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use warren_amqp::write_address;
use warren_show::json::{Object, from_properties, short, to_properties};

use super::{Decode, Encode};
use crate::Message;

/// Headers that are nested deeper have no readable form, since parsers of JSON have limits of their own.
const MAX_READABLE_LEVELS: usize = 32;
const ONE_TO_A_LINE: &str = "each line must hold one whole message";

/// The JSON form of a message, which keeps all of it.
#[derive(Clone, Copy, Debug)]
pub struct Json;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    #[serde(default, borrow)]
    exchange: Cow<'a, str>,
    #[serde(default, borrow)]
    routing_key: Cow<'a, str>,
    #[serde(default)]
    redelivered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<Object>,
    #[serde(borrow)]
    payload: Cow<'a, str>,
    #[serde(default)]
    payload_encoding: Spelling,
    #[serde(skip_serializing_if = "Option::is_none")]
    raw_properties: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    raw_exchange: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    raw_routing_key: Option<String>,
    // The HTTP API gives these too.
    #[serde(default, skip_serializing, rename = "payload_bytes")]
    _payload_bytes: IgnoredAny,
    #[serde(default, skip_serializing, rename = "message_count")]
    _message_count: IgnoredAny,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Spelling {
    #[default]
    String,
    Base64,
}

impl Encode for Json {
    fn encode(&self, message: &Message, out: &mut Vec<u8>) {
        let (payload, payload_encoding) = match str::from_utf8(&message.body) {
            Ok(text) => (Cow::from(text), Spelling::String),
            Err(_) => (BASE64_STANDARD.encode(&message.body).into(), Spelling::Base64),
        };
        let readable = Some(from_properties(&message.properties))
            .filter(|it| it.values().all(|value| holds_throughout(value, MAX_READABLE_LEVELS, |_| true)));
        // A fraction may not be read back to its last bit.
        let is_exact = readable.as_ref().is_some_and(|it| {
            it.values().all(|value| holds_throughout(value, MAX_READABLE_LEVELS, |leaf| !leaf.is_f64()))
                && to_properties(it).is_ok_and(|again| again == message.properties)
        });
        let raw = |bytes| str::from_utf8(bytes).is_err().then(|| BASE64_STANDARD.encode(bytes));
        let envelope = Envelope {
            exchange: String::from_utf8_lossy(message.exchange()),
            routing_key: String::from_utf8_lossy(message.routing_key()),
            redelivered: message.redelivered,
            properties: readable,
            payload,
            payload_encoding,
            raw_properties: (!is_exact).then(|| BASE64_STANDARD.encode(&message.properties)),
            raw_exchange: raw(message.exchange()),
            raw_routing_key: raw(message.routing_key()),
            _payload_bytes: IgnoredAny,
            _message_count: IgnoredAny,
        };
        serde_json::to_writer(out, &envelope).expect("every key is a string, and a vector takes any write");
    }

    fn media<'a>(&self, _: &'a Message) -> (&'a [u8], Option<&'a [u8]>) {
        (b"application/json", None)
    }
}

impl Decode for Json {
    fn decode(&self, line: &[u8]) -> Result<Option<Message>, String> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_end();
        match line.trim_ascii() {
            [] => return Ok(None),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..] => {
                return Err("it is in UTF-16; save the file as UTF-8".into());
            }
            [b'{', ..] => {}
            _ => return Err(format!("it is not a JSON object; {ONE_TO_A_LINE}")),
        }
        let envelope: Envelope<'_> = serde_json::from_slice(line).map_err(mistake)?;
        let mut address = Vec::new();
        let exchange = name("exchange", &envelope.exchange, envelope.raw_exchange)?;
        write_address(&exchange, &name("routing_key", &envelope.routing_key, envelope.raw_routing_key)?, &mut address);
        let body = match envelope.payload_encoding {
            Spelling::String => envelope.payload.into_owned().into_bytes(),
            Spelling::Base64 => base64("the payload", &envelope.payload)?,
        };
        let properties = properties(envelope.properties, envelope.raw_properties)?;
        Ok(Some(Message { address, properties, body, redelivered: envelope.redelivered }))
    }
}

fn mistake(error: serde_json::Error) -> String {
    // The parser sees one line, so the number that it gives would mislead.
    let cause = error.to_string().replace("at line 1 ", "at ");
    if error.is_eof() {
        format!("EOF in the middle of a message; {ONE_TO_A_LINE}")
    } else if cause.starts_with("trailing characters") {
        format!("{cause}; {ONE_TO_A_LINE}, and end with LF or CRLF")
    } else {
        cause
    }
}

fn base64(what: &str, text: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD.decode(text).map_err(|_| format!("{what} is not base64"))
}

/// Someone has edited one of the two forms, and it would be a guess to say which is meant.
fn disagreement(field: &str) -> String {
    format!("`{field}` and `raw_{field}` differ; remove the one that is not meant")
}

fn name(field: &str, readable: &str, raw: Option<String>) -> Result<Vec<u8>, String> {
    let Some(raw) = raw else {
        return short(&format!("`{field}`"), readable).map(Vec::from).map_err(|why| why.to_string());
    };
    let bytes = base64(&format!("`raw_{field}`"), &raw)?;
    if bytes.len() > u8::MAX.into() {
        return Err(format!("`raw_{field}` has {} bytes, and may have {}", bytes.len(), u8::MAX));
    }
    if readable.is_empty() || readable == String::from_utf8_lossy(&bytes) {
        Ok(bytes)
    } else {
        Err(disagreement(field))
    }
}

fn properties(readable: Option<Object>, raw: Option<String>) -> Result<Vec<u8>, String> {
    if let Some(raw) = raw {
        let bytes = base64("`raw_properties`", &raw)?;
        let agrees = readable.is_none_or(|readable| are_alike(&readable.into(), &from_properties(&bytes).into()));
        return if agrees { Ok(bytes) } else { Err(disagreement("properties")) };
    }
    let readable = readable.unwrap_or_default();
    let bytes = to_properties(&readable).map_err(|why| why.to_string())?;
    let known = from_properties(&bytes);
    match readable.iter().find(|(name, value)| !value.is_null() && !known.contains_key(*name)) {
        Some((name, _)) => Err(format!("{name:?} is not a property; other names belong in `headers`")),
        None => Ok(bytes),
    }
}

/// Whether a value is nested at most `levels` deep, and `test` holds for all its leaves.
fn holds_throughout(value: &Value, levels: usize, test: fn(&Value) -> bool) -> bool {
    let inner = |value| levels > 0 && holds_throughout(value, levels - 1, test);
    match value {
        Value::Array(items) => items.iter().all(inner),
        Value::Object(fields) => fields.values().all(inner),
        leaf => test(leaf),
    }
}

/// Equal, but for the rounding that numbers meet in tools for JSON.
fn are_alike(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| are_alike(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len() && one.iter().all(|(key, one)| other.get(key).is_some_and(|it| are_alike(one, it)))
        }
        _ => match one.as_f64().zip(other.as_f64()) {
            Some((one, other)) => (one - other).abs() <= (4.0 * f64::EPSILON * one.abs()).max(f64::MIN_POSITIVE),
            None => one == other,
        },
    }
}
