//! Takes the values out of one TOML table, noting each mistake and reading on as if it had been put right.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};

use super::mistakes::{Mistakes, Place};
use super::security;

/// The longest name, label or pattern: an AMQP short string. A longer one is refused.
const MAX_TEXT_BYTES: usize = 255;

/// A kind of table, and the keys that it takes.
pub(super) struct Kind {
    pub(super) title: &'static str,
    pub(super) keys: &'static [&'static [&'static str]],
}

const TUNING: &[&str] = &[
    "shards",
    "spread",
    "prefer",
    "pin_cores",
    "memory_budget",
    "max_message_size",
    "consumer_timeout",
    "handshake_timeout",
];

pub(super) const FILE: Kind =
    Kind { title: "the top of the file", keys: &[&["cluster", "nodes", "placement", "transport"]] };
pub(super) const CLUSTER: Kind = Kind {
    title: "[cluster]",
    keys: &[&["name", "secret_file", "replicas", "queue_node_wait", "definitions"], security::SHARED_KEYS, TUNING],
};
pub(super) const NODE: Kind = Kind {
    title: "[nodes.NAME]",
    keys: &[
        &["roles", "address", "bind", "amqp", "amqps", "http", "https", "data", "site", "labels", "routers"],
        security::SHARED_KEYS,
        TUNING,
    ],
};
pub(super) const RULE: Kind =
    Kind { title: "[[placement]]", keys: &[&["vhost", "queues", "nodes", "labels", "replicas"]] };
pub(super) const TRANSPORT: Kind = Kind {
    title: "[[transport]]",
    keys: &[&["vhost", "exchange", "via", "group", "mode", "rate", "mtu", "window", "hops"]],
};

/// The values of a key that stands for up to `most` tables of one kind.
pub(super) fn list_of<'text>(
    kind: &Kind,
    value: Option<Spanned<DeValue<'text>>>,
    most: usize,
    mistakes: &mut Mistakes,
) -> Vec<Spanned<DeValue<'text>>> {
    let Some(value) = value else { return Vec::new() };
    let tables = value.get_ref().as_array().filter(|tables| tables.len() <= most);
    if tables.is_none() {
        let key = kind.title.trim_matches(['[', ']']);
        mistakes.add(value.span().start, format_args!("`{key}` is up to {most} rules; start each with {}", kind.title));
    }
    tables.into_iter().flatten().cloned().collect()
}

impl Kind {
    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.keys.iter().copied().flatten().copied()
    }

    fn key(&self, name: &str) -> Option<&'static str> {
        self.keys().find(|key| *key == name)
    }
}

pub(super) struct Table<'a, 'text> {
    kind: &'static Kind,
    values: BTreeMap<&'static str, Spanned<DeValue<'text>>>,
    pub(super) place: Place,
    pub(super) mistakes: &'a mut Mistakes,
}

impl<'a, 'text> Table<'a, 'text> {
    /// `None` if the value is no table.
    pub(super) fn open(
        kind: &'static Kind,
        value: Spanned<DeValue<'text>>,
        mistakes: &'a mut Mistakes,
    ) -> Option<Self> {
        let mut place = Place { table: value.span().start, ..Place::default() };
        let DeValue::Table(entries) = value.into_inner() else {
            mistakes.add(place.table, format_args!("this must be a table; start it with {}", kind.title));
            return None;
        };
        let mut values = BTreeMap::new();
        for (name, value) in &entries {
            let (at, name) = (name.span().start, name.get_ref().as_ref());
            let key =
                kind.key(name).or_else(|| correct(kind, name, at, mistakes).filter(|key| !entries.contains_key(*key)));
            if let Some(key) = key {
                place.keys.insert(key, at);
                values.insert(key, value.clone());
            }
        }
        Some(Self { kind, values, place, mistakes })
    }

    pub(super) fn require(&mut self, key: &str, example: &str) {
        if !self.place.keys.contains_key(key) {
            self.mistakes
                .add(self.place.table, format_args!("`{key}` is missing; add a line such as {key} = {example}"));
        }
    }

    pub(super) fn raw(&mut self, key: &str) -> Option<Spanned<DeValue<'text>>> {
        debug_assert!(self.kind.key(key).is_some(), "{key} is not listed");
        self.values.remove(key)
    }

    /// A value whose own error says how it is spelled.
    pub(super) fn value<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        let value = T::deserialize(ValueDeserializer::from(self.raw(key)?));
        value.map_err(|error| self.reject(key, format_args!("`{key}`: {}", error.message()))).ok()
    }

    /// A value that must be `what`.
    pub(super) fn plain<T: DeserializeOwned>(&mut self, key: &str, what: &str) -> Option<T> {
        let value = T::deserialize(ValueDeserializer::from(self.raw(key)?));
        value.map_err(|_| self.reject(key, format_args!("`{key}` has the wrong kind of value; give {what}"))).ok()
    }

    pub(super) fn text(&mut self, key: &str) -> Option<String> {
        self.plain(key, "text in quotes").filter(|text: &String| self.is_sound(key, text))
    }

    pub(super) fn list(&mut self, key: &str) -> Option<Vec<String>> {
        if let Some(one) = self.values.get(key).and_then(|value| value.get_ref().as_str()).map(String::from) {
            self.reject(key, format_args!("`{key}` is a list; write {key} = [{one:?}]"));
            return Some(vec![one]);
        }
        let mut list: Vec<String> = self.plain(key, "a list such as [\"one\", \"two\"]")?;
        list.retain(|text| self.is_sound(key, text));
        Some(list)
    }

    pub(super) fn path(&mut self, key: &str, folder: &Path) -> Option<PathBuf> {
        let path: PathBuf = self.plain(key, "a path in quotes")?;
        if path.as_os_str().is_empty() || path.starts_with("~") {
            self.reject(
                key,
                format_args!("`{key}` is {path:?}; give a path that is absolute, or relative to this file"),
            );
        }
        Some(folder.join(path))
    }

    pub(super) fn reject(&mut self, key: &str, mistake: impl std::fmt::Display) {
        self.mistakes.add(self.place.of(key), mistake);
    }

    fn is_sound(&mut self, key: &str, text: &str) -> bool {
        let is_sound = (1..=MAX_TEXT_BYTES).contains(&text.len()) && !text.contains(char::is_control);
        if !is_sound {
            let rule = format_args!("give 1 to {MAX_TEXT_BYTES} bytes with no control character");
            self.reject(key, format_args!("`{key}` has text that cannot be used; {rule}"));
        }
        is_sound
    }
}

/// Reports an unknown key, and gives the one that was probably meant.
fn correct(kind: &Kind, name: &str, at: usize, mistakes: &mut Mistakes) -> Option<&'static str> {
    let home = [&CLUSTER, &NODE, &RULE, &TRANSPORT].into_iter().find(|other| other.key(name).is_some());
    let meant = mistakes.nearest(name, kind.keys()).filter(|_| home.is_none());
    let suggestion = match (home, meant) {
        (Some(home), _) => format!("it belongs under {}", home.title),
        (_, Some(meant)) => format!("did you mean `{meant}`?"),
        _ => format!("{} takes {}", kind.title, kind.keys().collect::<Vec<_>>().join(", ")),
    };
    mistakes.add(at, format_args!("unknown key {name:?}; {suggestion}"));
    meant
}
