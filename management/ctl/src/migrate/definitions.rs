//! An export in RabbitMQ's format, as far as a migration has to understand it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::finding::{Finding, Kind};

/// The lists of an export, each after those that it refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum List {
    Users,
    Vhosts,
    Permissions,
    TopicPermissions,
    GlobalParameters,
    Policies,
    Parameters,
    Exchanges,
    Queues,
    Bindings,
    /// A field that only describes the export.
    #[serde(other)]
    Preamble,
}

impl List {
    /// What one of its things is called, and the fields that tell them apart within a vhost.
    fn shape(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Users => ("user", &["name"]),
            Self::Vhosts => ("vhost", &["name"]),
            Self::Permissions => ("permission", &["user"]),
            Self::TopicPermissions => ("topic permission", &["user", "exchange"]),
            Self::GlobalParameters => ("global parameter", &["name"]),
            Self::Policies => ("policy", &["name"]),
            Self::Parameters => ("parameter", &["component", "name"]),
            Self::Exchanges => ("exchange", &["name"]),
            Self::Queues => ("queue", &["name"]),
            Self::Bindings => ("binding", &["source", "destination_type", "destination", "routing_key", "arguments"]),
            Self::Preamble => ("", &[]),
        }
    }

    pub fn noun(self) -> &'static str {
        self.shape().0
    }

    /// The same for a thing on any broker, and for no other thing.
    pub fn identity(self, thing: &Value) -> (Self, String) {
        let fields = ["vhost"].iter().chain(self.shape().1);
        (self, Value::from_iter(fields.map(|field| thing[field].clone())).to_string())
    }

    pub fn finding(self, kind: Kind, thing: &Value) -> Finding {
        let subject = match self {
            Self::Bindings => {
                let [source, to, destination] = ["source", "destination_type", "destination"].map(|it| text(thing, it));
                format!("binding from {source} to {to} {destination}")
            }
            _ => self.shape().1.iter().fold(self.noun().into(), |words, field| words + " " + text(thing, field)),
        };
        Finding::new(kind, thing["vhost"].as_str(), subject)
    }
}

/// A field that should be a string, or else nothing.
pub(super) fn text<'a>(thing: &'a Value, field: &str) -> &'a str {
    thing[field].as_str().unwrap_or_default()
}

/// It has no `Debug`, since it holds passwords and their hashes.
#[derive(Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<List, Value>")]
pub(super) struct Definitions(BTreeMap<List, Vec<Value>>);

impl From<BTreeMap<List, Value>> for Definitions {
    fn from(fields: BTreeMap<List, Value>) -> Self {
        let list = |(list, value)| match value {
            Value::Array(things) if list != List::Preamble => {
                Some((list, things.into_iter().filter(Value::is_object).collect()))
            }
            _ => None,
        };
        Self(fields.into_iter().filter_map(list).collect())
    }
}

impl Definitions {
    pub fn list(&self, list: List) -> &[Value] {
        self.0.get(&list).map_or(&[], Vec::as_slice)
    }

    pub fn things(&self) -> impl Iterator<Item = (List, &Value)> {
        self.0.iter().flat_map(|(list, things)| things.iter().map(|thing| (*list, thing)))
    }

    pub fn push(&mut self, list: List, thing: Value) {
        self.0.entry(list).or_default().push(thing);
    }

    pub fn is_empty(&self) -> bool {
        self.things().next().is_none()
    }

    pub fn counts(&self) -> BTreeMap<List, u64> {
        self.0.iter().map(|(list, things)| (*list, things.len() as u64)).collect()
    }

    pub fn permissions_of(&self, user: &str) -> impl Iterator<Item = &Value> {
        self.list(List::Permissions).iter().filter(move |permission| permission["user"] == user)
    }

    /// A line of Warren's verdict on these definitions. It names a place such as `line 1, column 9, queues[2]`, in a
    /// text that the operator never sees, so the thing is looked up.
    pub fn explain(&self, kind: Kind, line: &str) -> Finding {
        let found = || {
            let (place, remark) = line.split_once("]: ")?;
            let (list, position) = place.rsplit(' ').next()?.split_once('[')?;
            let list = List::deserialize(Value::from(list)).ok()?;
            Some(list.finding(kind, self.list(list).get(position.parse::<usize>().ok()?)?).with(remark))
        };
        found().unwrap_or_else(|| Finding::new(kind, None, line))
    }
}
