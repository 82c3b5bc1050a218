//! How what the API reports is shown, where several pages show it. All of it is pure.

pub(crate) mod cluster;
pub(crate) mod history;
pub(crate) mod message;
pub(crate) mod route;

use std::time::Duration;

use serde_json::Value as Json;
use warren_proto::Timestamp;
use warren_show::json::Object;
use warren_show::text;

use crate::ui::{Cell, Note, Tone};
use crate::url::Url;

/// How many names a sentence lists before it counts the rest.
const MAX_LISTED_NAMES: usize = 5;

pub(crate) fn queue(vhost: &str, name: &str) -> Cell {
    Cell::link(name, Url::within("queue", vhost, name))
}

pub(crate) fn exchange_name(name: &str) -> &str {
    if name.is_empty() { "(default)" } else { name }
}

pub(crate) fn exchange(vhost: &str, name: &str) -> Cell {
    Cell::link(exchange_name(name), Url::within("exchange", vhost, name))
}

pub(crate) fn badges<'a>(words: impl IntoIterator<Item = &'a String>) -> Cell {
    words.into_iter().map(|word| Cell::badge(word, Tone::Plain)).collect()
}

/// A name within a sentence.
pub(crate) fn quoted(name: &str) -> String {
    format!("“{}”", text::line(name))
}

pub(crate) fn rate(per_second: f64) -> Cell {
    if per_second < 0.05 { Cell::quiet("0/s") } else { text::rate(per_second).into() }
}

/// How much of a limit is used.
pub(crate) fn usage(used: u64, limit: u64, unit: fn(u64) -> String) -> Cell {
    Cell::meter(used as f64 / limit.max(1) as f64).and(unit(used)).and(Cell::quiet(format!("of {}", unit(limit))))
}

pub(crate) fn ago(then: Timestamp, now: Timestamp) -> String {
    format!("{} ago", text::span(Duration::from_secs(now.since(then).as_secs())))
}

/// Arguments or a policy's definition, one to a line.
pub(crate) fn pairs(object: &Object) -> Cell {
    let pair = |(name, value): (&String, &Json)| match value {
        Json::String(text) if !text.is_empty() => Cell::pair(name, text),
        other => Cell::pair(name, other.to_string()),
    };
    object.iter().map(pair).collect()
}

/// Says which nodes did not answer, if any, and what that means for the page.
pub(crate) fn silence(nodes: &[String], consequence: &str) -> Option<Note> {
    let names = match nodes {
        [] => return None,
        [only] => only.clone(),
        [first @ .., last] if nodes.len() <= MAX_LISTED_NAMES => format!("{} and {last}", first.join(", ")),
        _ => format!("{} and {} more", nodes[..MAX_LISTED_NAMES].join(", "), nodes.len() - MAX_LISTED_NAMES),
    };
    let verb = if nodes.len() == 1 { "is" } else { "are" };
    Some(Note::new(Tone::Bad, format!("{names} {verb} not answering."), consequence))
}
