//! Reading arguments, comparing them on a redeclare, and showing them as RabbitMQ's texts do.

use std::fmt::Display;

use warren_proto::table::{Table, Value};

use super::{Resource, text};
use crate::Refusal;

pub(super) fn parse(arguments: &[u8]) -> Result<Table<'_>, Refusal> {
    Table::parse(arguments).map_err(|error| Refusal::precondition(format_args!("invalid arguments: {error}")))
}

/// Refuses an argument that names an exchange with anything but a string.
pub(super) fn check_exchange_name(arguments: Table<'_>, key: &str, resource: Resource<'_>) -> Result<(), Refusal> {
    match arguments.get(key) {
        None | Some(Value::String(_)) => Ok(()),
        Some(other) => Err(Refusal::precondition(format_args!(
            "invalid type '{}' for arg '{key}' in {resource}",
            other.type_name()
        ))),
    }
}

pub(super) fn same_field<T: Display + PartialEq>(
    resource: Resource<'_>,
    key: &str,
    received: T,
    current: T,
) -> Result<(), Refusal> {
    if received == current {
        return Ok(());
    }
    Err(inequivalent(resource, key, format_args!("'{received}'"), format_args!("'{current}'")))
}

pub(super) fn same_argument(
    resource: Resource<'_>,
    key: &str,
    received: Option<Value<'_>>,
    current: Option<Value<'_>>,
) -> Result<(), Refusal> {
    let typed = |value: Value<'_>| format!("the value '{}' of type '{}'", plain(value), value.type_name());
    match (received, current) {
        (None, None) => Ok(()),
        (Some(received), Some(current)) if received.equivalent(current) => Ok(()),
        (Some(received), Some(current)) => {
            let quoted =
                |value| if matches!(value, Value::Void) { "none".into() } else { format!("'{}'", plain(value)) };
            Err(inequivalent(resource, key, quoted(received), quoted(current)))
        }
        (Some(received), None) => Err(inequivalent(resource, key, typed(received), "none")),
        (None, Some(current)) => Err(inequivalent(resource, key, "none", typed(current))),
    }
}

fn inequivalent(resource: Resource<'_>, key: &str, received: impl Display, current: impl Display) -> Refusal {
    Refusal::precondition(format_args!(
        "inequivalent arg '{key}' for {resource}: received {received} but current is {current}"
    ))
}

/// A string as it is, and anything else as a [`term`].
pub(super) fn plain(value: Value<'_>) -> String {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => text(bytes).into_owned(),
        other => term(other),
    }
}

/// A value in Erlang's notation.
pub(super) fn term(value: Value<'_>) -> String {
    let list = |items: Vec<String>| format!("[{}]", items.join(","));
    let tagged = |value: Value<'_>| format!("{},{}", value.type_name(), term(value));
    match value {
        Value::String([]) | Value::Bytes([]) => "<<>>".into(),
        Value::String(bytes) | Value::Bytes(bytes) => format!("<<{:?}>>", text(bytes)),
        Value::Bool(value) => value.to_string(),
        Value::F32(_) | Value::F64(_) => format!("{:?}", value.as_float().unwrap_or_default()),
        Value::Decimal(places, digits) => format!("{{{places},{digits}}}"),
        Value::Timestamp(seconds) => seconds.to_string(),
        Value::Array(array) => list(array.iter().map(|item| format!("{{{}}}", tagged(item))).collect()),
        Value::Table(table) => list(
            table.iter().map(|(name, item)| format!("{{{},{}}}", term(Value::String(name)), tagged(item))).collect(),
        ),
        Value::Void => "undefined".into(),
        integer => integer.as_integer().unwrap_or_default().to_string(),
    }
}
