//! Extra routing keys in the `CC` and `BCC` headers.

use warren_proto::properties::{BCC, CC, Properties};
use warren_proto::record::{Flags, Record};
use warren_proto::table::{Table, Value, write_short};

use super::Scratch;

/// The strings in an array. Other values are no keys.
fn keys<'a>(header: Option<Value<'a>>) -> impl Iterator<Item = &'a [u8]> {
    let array = if let Some(Value::Array(array)) = header { array } else { Default::default() };
    array.iter().filter_map(Value::as_string)
}

/// The keys of a message that its consumers may learn: its own, and those in `CC` while that header is in force.
pub(crate) fn shown_keys<'a>(record: &Record<'a>, headers: Table<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let copies = record.flags.has(Flags::COPIES).then(|| headers.get(CC)).flatten();
    std::iter::once(record.exchange_and_key().1).chain(keys(copies))
}

/// If a message has a `BCC` header, appends it to `out` with that header turned into hidden keys, and says so.
///
/// A string too long to be a routing key is left out.
pub(crate) fn hide_blind_copies(record: &Record<'_>, scratch: &mut Scratch, out: &mut Vec<u8>) -> bool {
    let Ok(properties) = Properties::parse(record.properties) else { return false };
    let Some(blind) = properties.headers.unwrap_or_default().get(BCC) else { return false };
    scratch.clear();
    for key in keys(Some(blind)).filter(|key| u8::try_from(key.len()).is_ok()) {
        write_short(key, &mut scratch.hidden_keys);
    }
    properties.write_without_header(BCC, &mut scratch.properties);
    Record { hidden_keys: &scratch.hidden_keys, properties: &scratch.properties, ..*record }.write(out);
    true
}
