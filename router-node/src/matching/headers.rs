//! Headers exchanges.
//!
//! A condition is a step for the header's name and, unless any value will do, a step for the value. A binding that
//! needs all its conditions is one path, in order of name; one that needs any is a path for each. So a match costs in
//! proportion to the message's headers and the conditions that they meet, not to the bindings.

use warren_proto::table::{Table, Value};

use crate::arena::Slot;
use crate::routes::{Node, Step, Trie};

const MODE: &str = "x-match";

/// A header's name, and the spelling of its value unless any will do.
pub(super) type Condition<'a> = (&'a [u8], Option<Vec<u8>>);

/// Whether any one of a binding's conditions is enough, and those conditions in order of name.
pub(super) fn conditions(arguments: &[u8]) -> (bool, Vec<Condition<'_>>) {
    let arguments = Table::parse(arguments).unwrap_or_default();
    let mode = arguments.get(MODE).and_then(Value::as_string).unwrap_or(b"all");
    let counts =
        |name: &[u8]| if mode.ends_with(b"-with-x") { name != MODE.as_bytes() } else { !name.starts_with(b"x-") };
    let mut conditions: Vec<_> = (arguments.iter().filter(|(name, _)| counts(name)))
        .map(|(name, value)| (name, (value != Value::Void).then(|| spelled(|out| spell_value(value, 1, out)))))
        .collect();
    conditions.sort_by(|this, other| this.0.cmp(other.0).then(other.1.cmp(&this.1)));
    (mode.starts_with(b"any"), conditions)
}

pub(super) fn steps((name, value): Condition<'_>) -> Vec<Step<'static>> {
    std::iter::once(spelled(|out| spell_name(name, out))).chain(value).map(|label| Step::Exact(label.into())).collect()
}

/// The paths for a binding's arguments.
pub(crate) fn paths(arguments: &[u8]) -> Vec<Vec<Step<'static>>> {
    let (is_any_enough, mut conditions) = conditions(arguments);
    if is_any_enough {
        return conditions.into_iter().map(steps).collect();
    }
    conditions.dedup_by(|later, kept| later.0 == kept.0 && (later.1.is_none() || later.1 == kept.1));
    vec![conditions.into_iter().flat_map(steps).collect()]
}

/// Adds the nodes whose conditions `headers` meets to `found`. `label` is working space.
pub(super) fn find(
    trie: &Trie,
    root: Slot<Node>,
    headers: Table<'_>,
    label: &mut Vec<u8>,
    found: &mut Vec<Slot<Node>>,
) {
    let mut headers: Vec<_> = headers.iter().collect();
    // Of headers with the same name, the last counts.
    headers.reverse();
    headers.sort_by_key(|&(name, _)| name);
    headers.dedup_by_key(|&mut (name, _)| name);

    let first_found = found.len();
    found.push(root);
    for (name, value) in headers {
        let before = found.len();
        label.clear();
        spell_name(name, label);
        advance(trie, label, first_found, found);
        if found.len() > before {
            label.clear();
            // RabbitMQ compares a message's timestamps in milliseconds with a binding's in seconds.
            spell_value(value, 1000, label);
            advance(trie, label, before, found);
        }
    }
}

/// Adds the children under `label` of the nodes from `first` on.
fn advance(trie: &Trie, label: &[u8], first: usize, found: &mut Vec<Slot<Node>>) {
    let label = trie.label(label);
    for index in first..found.len() {
        found.extend(trie.child(found[index], label));
    }
}

fn spelled(spell: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut label = Vec::new();
    spell(&mut label);
    label
}

fn spell_name(name: &[u8], out: &mut Vec<u8>) {
    out.push(b'n');
    out.extend_from_slice(name);
}

/// Spells values alike if RabbitMQ finds them equal: integers of any width, floats of either, strings and bytes.
/// Inside arrays and tables the types must agree too. A timestamp is the integer `timestamp_scale` times as large.
pub(super) fn spell_value(value: Value<'_>, timestamp_scale: i128, out: &mut Vec<u8>) {
    let mut put = |class: u8, bytes: &[u8]| {
        out.push(class);
        out.extend_from_slice(bytes);
    };
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => put(b's', bytes),
        Value::Bool(truth) => put(b'b', &[truth.into()]),
        Value::F32(number) => put(b'f', &f64::from(number).to_le_bytes()),
        Value::F64(number) => put(b'f', &number.to_le_bytes()),
        Value::Decimal(places, digits) => put(b'd', &(u64::from(digits) << 8 | u64::from(places)).to_le_bytes()),
        Value::Array(array) => put(b'a', array.bytes()),
        Value::Table(table) => put(b't', table.bytes()),
        Value::Void => put(b'v', &[]),
        Value::Timestamp(seconds) => put(b'i', &(i128::from(seconds) * timestamp_scale).to_le_bytes()),
        integer => put(b'i', &i128::from(integer.as_integer().unwrap_or_default()).to_le_bytes()),
    }
}
