//! Limits on a vhost or a user.

use std::collections::BTreeMap;

use crate::{Json, Refusal};

/// What is limited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// The connections of a vhost or a user.
    Connections,
    /// The channels of a user.
    Channels,
    /// The queues of a vhost.
    Queues,
}

impl Limit {
    /// Those that a vhost can have.
    pub const OF_VHOSTS: [Self; 2] = [Self::Connections, Self::Queues];
    /// Those that a user can have.
    pub const OF_USERS: [Self; 2] = [Self::Connections, Self::Channels];

    /// What operators call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Connections => "max-connections",
            Self::Channels => "max-channels",
            Self::Queues => "max-queues",
        }
    }

    /// The one among `known` that has this name.
    pub fn named(name: &str, known: [Self; 2]) -> Result<Self, Refusal> {
        let [one, other] = known.map(Self::name);
        (known.into_iter().find(|limit| limit.name() == name))
            .ok_or_else(|| Refusal::precondition(format_args!("unknown limit {name:?}; expected {one} or {other}")))
    }
}

/// The limits that are set. A negative one is kept, and limits nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits(pub BTreeMap<Limit, i64>);

impl Limits {
    /// The most that is allowed, if there is a most.
    pub fn max(&self, limit: Limit) -> Option<u64> {
        u64::try_from(*self.0.get(&limit)?).ok()
    }

    /// An object such as `{"max-connections": 500}`.
    pub fn to_json(&self) -> Json {
        self.0.iter().map(|(limit, &value)| (limit.name(), value)).collect()
    }

    /// Reads such an object, which may name only `known` limits.
    pub fn from_json(json: &Json, known: [Limit; 2]) -> Result<Self, Refusal> {
        let invalid = |what: &str, expected| Refusal::precondition(format_args!("{what} must be {expected}"));
        let read = |(name, value): (&String, &Json)| {
            Ok((Limit::named(name, known)?, value.as_i64().ok_or_else(|| invalid(name, "an integer"))?))
        };
        let entries = json.as_object().ok_or_else(|| invalid("limits", "an object"))?;
        entries.iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn with(mut self, limit: Limit, value: Option<i64>) -> Self {
        match value {
            Some(value) => self.0.insert(limit, value),
            None => self.0.remove(&limit),
        };
        self
    }
}
