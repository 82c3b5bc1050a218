//! A message in a queue.

use askama::Template;
use warren_observe::PeekedMessage;
use warren_proto::Timestamp;
use warren_proto::properties::Properties;
use warren_proto::table::{Table, Value};
use warren_show::{json, text};

use super::{ago, exchange};
use crate::ui::{Cell, Facts};

/// A dump is five times the size of its bytes, and nobody reads far into one.
const MAX_DUMPED_BYTES: usize = 2048;
/// A message may have tens of thousands of headers, and a page a hundred messages. The rest are counted, or cut.
const MAX_HEADERS: usize = 100;
const MAX_HEADER_COLUMNS: usize = 4000;

#[derive(Template)]
#[template(path = "message.html")]
pub(crate) struct Message {
    facts: Facts,
    caption: String,
    body: String,
    is_binary: bool,
}

impl Message {
    pub(crate) fn new(vhost: &str, message: &PeekedMessage, now: Timestamp) -> Self {
        let PeekedMessage { body, body_bytes, .. } = message;
        let facts = Facts::list()
            .with("Exchange", exchange(vhost, &json::text(&message.exchange)))
            .with("Routing key", Cell::code(&message.routing_key))
            .with(
                "Enqueued",
                Cell::text(ago(message.enqueued_at, now)).and(Cell::flags([(message.redelivered, "redelivered")])),
            );
        let readable = text::readable(body, (body.len() as u64) < *body_bytes);
        let shown = &body[..if readable.is_some() { body.len() } else { body.len().min(MAX_DUMPED_BYTES) }];
        let mut caption =
            format!("{}, {}", if readable.is_some() { "Text" } else { "Binary" }, text::size(*body_bytes));
        if *body_bytes == 0 {
            caption = "The body is empty.".to_owned();
        } else if (shown.len() as u64) < *body_bytes {
            caption += &format!(". This is its first {}.", text::size(shown.len() as u64));
        }
        Self {
            facts: with_properties(facts, &Properties::parse(&message.properties).unwrap_or_default()),
            caption,
            body: readable.map_or_else(|| text::hex_dump(shown), str::to_owned),
            is_binary: readable.is_none(),
        }
    }
}

fn with_properties(facts: Facts, properties: &Properties<'_>) -> Facts {
    let strings = [
        ("Content type", properties.content_type),
        ("Content encoding", properties.content_encoding),
        ("Type", properties.kind),
        ("Message id", properties.message_id),
        ("Correlation id", properties.correlation_id),
        ("Reply to", properties.reply_to),
        ("Expiration", properties.expiration),
        ("User id", properties.user_id),
        ("App id", properties.app_id),
        ("Cluster id", properties.cluster_id),
    ];
    let facts = facts
        .with("Delivery", if properties.is_persistent() { "persistent" } else { "transient" })
        .with("Priority", properties.priority.map(|priority| priority.to_string()))
        .with("Timestamp", properties.timestamp.map(time));
    let facts = strings.into_iter().fold(facts, |facts, (label, value)| facts.with(label, value.map(Cell::code)));
    facts.with("Headers", properties.headers.map(fields))
}

/// A table's fields in their own order, which JSON would lose, along with bytes that are not text.
fn fields(table: Table<'_>) -> Cell {
    let pair = |(name, it)| {
        let whole = if let Value::String(bytes) = it { text::line(bytes) } else { value(it) };
        Cell::pair(name, text::clip(&whole, MAX_HEADER_COLUMNS))
    };
    let unlisted = table.iter().skip(MAX_HEADERS).count() as u64;
    let shown = Cell::from_iter(table.iter().take(MAX_HEADERS).map(pair));
    shown.and((unlisted > 0).then(|| Cell::quiet(format!("and {} more", text::count(unlisted)))))
}

fn value(it: Value<'_>) -> String {
    let list = |items: &mut dyn Iterator<Item = String>| Vec::from_iter(items).join(", ");
    match it {
        Value::Bool(flag) => flag.to_string(),
        Value::F32(number) => number.to_string(),
        Value::F64(number) => number.to_string(),
        Value::Decimal(places, digits) => format!("{digits}e-{places}"),
        Value::String(bytes) => format!("\"{}\"", text::line(bytes)),
        Value::Bytes(bytes) => format!("b\"{}\"", bytes.escape_ascii()),
        Value::Timestamp(seconds) => time(seconds),
        Value::Array(array) => format!("[{}]", list(&mut array.iter().map(value))),
        Value::Table(table) => {
            format!("{{{}}}", list(&mut table.iter().map(|(name, it)| format!("{}: {}", text::line(name), value(it)))))
        }
        other => other.as_integer().map_or("null".to_owned(), |number| number.to_string()),
    }
}

/// In UTC. Some publishers count milliseconds, which makes no date.
fn time(seconds: u64) -> String {
    let date = i64::try_from(seconds).ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    date.map_or_else(|| seconds.to_string(), |date| date.to_string())
}

#[cfg(test)]
mod tests {
    use warren_proto::table::TableWriter;

    use super::*;

    #[test]
    fn nested_headers_read_as_one_line() {
        let mut bytes = Vec::new();
        TableWriter::new(&mut bytes).put("raw", Value::Bytes(b"\xff<")).array("list", |list| {
            list.push(Value::Timestamp(86_400)).push(Value::Timestamp(u64::MAX)).push(Value::Void).push(Value::I8(-1));
        });
        let expected = r#"{raw: b"\xff<", list: [1970-01-02T00:00:00Z, 18446744073709551615, null, -1]}"#;
        assert_eq!(value(Value::Table(Table::parse(&bytes).unwrap())), expected);
    }

    #[test]
    fn a_body_that_was_cut_says_so() {
        let caption = |body: Vec<u8>, body_bytes| {
            Message::new("/", &PeekedMessage { body: body.into(), body_bytes, ..Default::default() }, Timestamp(0))
                .caption
        };
        assert_eq!(caption(b"whole".into(), 5), "Text, 5 B");
        assert_eq!(caption(b"start".into(), 1024), "Text, 1 KiB. This is its first 5 B.");
        assert_eq!(caption(vec![0; 4096], 4096), "Binary, 4 KiB. This is its first 2 KiB.");
    }
}
