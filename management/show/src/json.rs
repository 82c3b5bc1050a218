//! AMQP's field tables and message properties as JSON, and back, with RabbitMQ's choice of types.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::Value as Json;
use warren_proto::properties::Properties;
use warren_proto::table::{ArrayWriter, Table, TableWriter, Value};

/// Why JSON cannot be what it was meant for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Misfit(String);

impl Misfit {
    fn new(why: impl ToString) -> Self {
        Self(why.to_string())
    }
}

type Result<T> = std::result::Result<T, Misfit>;

/// A JSON object.
pub type Object = serde_json::Map<String, Json>;

/// The longest short string of AMQP, which names and keys are.
const MAX_SHORT_BYTES: usize = u8::MAX as usize;

/// A name that a client chose, as text.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// `value`, if it fits a short string. Otherwise the error calls it `what`.
pub fn short<'a>(what: &str, value: &'a str) -> Result<&'a str> {
    match value.len() {
        0..=MAX_SHORT_BYTES => Ok(value),
        size => Err(Misfit::new(format_args!("{what} has {size} bytes, and may have {MAX_SHORT_BYTES}"))),
    }
}

/// The entries of a field table, which the broker checked when it took them, as an object.
pub fn from_table(entries: &[u8]) -> Object {
    object(Table::parse(entries).unwrap_or_default())
}

fn object(table: Table<'_>) -> Object {
    table.iter().map(|(name, value)| (text(name), json(value))).collect()
}

fn json(value: Value<'_>) -> Json {
    match value {
        Value::Bool(flag) => flag.into(),
        Value::I8(_) | Value::U8(_) | Value::I16(_) | Value::U16(_) | Value::I32(_) | Value::U32(_) | Value::I64(_) => {
            value.as_integer().into()
        }
        Value::F32(_) | Value::F64(_) => value.as_float().into(),
        Value::Decimal(places, digits) => (f64::from(digits) / 10f64.powi(places.into())).into(),
        Value::Timestamp(seconds) => seconds.into(),
        Value::String(bytes) | Value::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) => text.into(),
            Err(_) => format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)).into(),
        },
        Value::Array(array) => array.iter().map(json).collect(),
        Value::Table(table) => object(table).into(),
        Value::Void => Json::Null,
    }
}

/// An object as the entries of a field table. Integers become `long`, other numbers `double`, and nulls `void`.
pub fn to_table(object: &Object) -> Result<Bytes> {
    let mut entries = Vec::new();
    write_table(object, &mut TableWriter::new(&mut entries))?;
    Table::parse(&entries).map_err(Misfit::new)?;
    Ok(entries.into())
}

/// The same for a request to declare or bind, in which RabbitMQ takes no null.
pub fn to_arguments(object: &Object) -> Result<Bytes> {
    fn has_null(value: &Json) -> bool {
        match value {
            Json::Array(items) => items.iter().any(has_null),
            Json::Object(fields) => fields.values().any(has_null),
            other => other.is_null(),
        }
    }
    if object.values().any(has_null) { Err(Misfit::new("null_not_allowed")) } else { to_table(object) }
}

fn write_table(object: &Object, out: &mut TableWriter<'_>) -> Result<()> {
    object.iter().try_for_each(|(name, value)| {
        let (name, mut written) = (short("the name of a field", name)?, Ok(()));
        match value {
            Json::Object(inner) => out.table(name, |out| written = write_table(inner, out)),
            Json::Array(items) => out.array(name, |out| written = write_array(items, out)),
            other => out.put(name, scalar(other)?),
        };
        written
    })
}

fn write_array(items: &[Json], out: &mut ArrayWriter<'_>) -> Result<()> {
    items.iter().try_for_each(|item| {
        let mut written = Ok(());
        match item {
            Json::Object(inner) => out.table(|out| written = write_table(inner, out)),
            Json::Array(items) => out.array(|out| written = write_array(items, out)),
            other => out.push(scalar(other)?),
        };
        written
    })
}

fn scalar(value: &Json) -> Result<Value<'_>> {
    Ok(match value {
        Json::Bool(flag) => Value::Bool(*flag),
        Json::String(text) => Value::String(text.as_bytes()),
        Json::Number(number) if number.is_f64() => Value::F64(number.as_f64().unwrap_or_default()),
        Json::Number(number) => {
            let too_large = || Misfit::new(format_args!("{number} does not fit a signed 64-bit integer"));
            Value::I64(number.as_i64().ok_or_else(too_large)?)
        }
        _ => Value::Void,
    })
}

/// The properties that are short strings, under their names in JSON.
fn strings<'a, 'b>(properties: &'b mut Properties<'a>) -> [(&'static str, &'b mut Option<&'a [u8]>); 10] {
    [
        ("content_type", &mut properties.content_type),
        ("content_encoding", &mut properties.content_encoding),
        ("correlation_id", &mut properties.correlation_id),
        ("reply_to", &mut properties.reply_to),
        ("expiration", &mut properties.expiration),
        ("message_id", &mut properties.message_id),
        ("type", &mut properties.kind),
        ("user_id", &mut properties.user_id),
        ("app_id", &mut properties.app_id),
        ("cluster_id", &mut properties.cluster_id),
    ]
}

/// A message's properties, which the broker checked when it took them, as an object.
pub fn from_properties(encoded: &[u8]) -> Object {
    let mut properties = Properties::parse(encoded).unwrap_or_default();
    let others = [
        ("headers", properties.headers.map(|headers| object(headers).into())),
        ("delivery_mode", properties.delivery_mode.map(Json::from)),
        ("priority", properties.priority.map(Json::from)),
        ("timestamp", properties.timestamp.map(Json::from)),
    ];
    let strings = strings(&mut properties).map(|(name, value)| (name, value.map(|bytes| json(Value::String(bytes)))));
    strings.into_iter().chain(others).filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// An object as a message's properties. Keys that name no property are ignored, as are nulls.
pub fn to_properties(given: &Object) -> Result<Vec<u8>> {
    let get = |name: &str| given.get(name).filter(|value| !value.is_null());
    let wrong = |name: &str, kind: &str| Misfit::new(format_args!("the property `{name}` must be {kind}"));
    let headers = get("headers").map(|it| to_table(it.as_object().ok_or_else(|| wrong("headers", "an object"))?));
    let headers = headers.transpose()?;
    let octet = |name| {
        let read = |value: &Json| u8::try_from(value.as_u64()?).ok();
        get(name).map(|value| read(value).ok_or_else(|| wrong(name, "an integer from 0 to 255"))).transpose()
    };
    let seconds = |value: &Json| value.as_u64().ok_or_else(|| wrong("timestamp", "a whole number of seconds"));
    let mut properties = Properties {
        headers: headers.as_deref().map(Table::parse).transpose().map_err(Misfit::new)?,
        delivery_mode: octet("delivery_mode")?,
        priority: octet("priority")?,
        timestamp: get("timestamp").map(seconds).transpose()?,
        ..Properties::default()
    };
    for (name, slot) in strings(&mut properties) {
        if let Some(value) = get(name) {
            *slot = Some(short(name, value.as_str().ok_or_else(|| wrong(name, "a string"))?)?.as_bytes());
        }
    }
    let mut encoded = Vec::new();
    properties.write(&mut encoded);
    Ok(encoded)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object_of(value: Json) -> Object {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn every_kind_of_json_value_comes_back_from_a_table() {
        let given = object_of(json!({"a": [1, -2.5, "é", [true, null], {"b": {}}], "min": i64::MIN, "whole": 3.0}));
        assert_eq!(from_table(&to_table(&given).unwrap()), given);
    }

    #[test]
    fn what_arguments_cannot_hold_is_refused_at_any_depth() {
        for bad in [json!(null), json!(u64::MAX), json!({"k".repeat(256): 1})] {
            assert!(to_arguments(&object_of(json!({"a": [{"b": [bad]}]}))).is_err());
        }
    }

    #[test]
    fn types_that_json_lacks_are_shown_as_the_nearest() {
        let mut entries = Vec::new();
        let mut table = TableWriter::new(&mut entries);
        table.put("d", Value::Decimal(2, 150)).put("x", Value::Bytes(b"\xff")).put("v", Value::Void);
        assert_eq!(from_table(&entries), object_of(json!({"d": 1.5, "x": "Not UTF-8, base64 is: /w==", "v": null})));
    }

    #[test]
    fn properties_come_back_and_a_wrong_one_is_named() {
        let given = object_of(json!({"type": "t", "headers": {"n": 1}, "priority": 255, "timestamp": 7, "app_id": ""}));
        assert_eq!(from_properties(&to_properties(&given).unwrap()), given);
        for (name, bad) in [("priority", json!(256)), ("expiration", json!(5)), ("headers", json!([1]))] {
            assert!(to_properties(&object_of(json!({name: bad}))).unwrap_err().0.contains(name));
        }
    }
}
