//! Policies, which give queues and exchanges settings by the pattern of their names.

mod applied;
mod keys;
mod ttls;

pub use applied::Applied;
pub(crate) use applied::stricter;
use serde_json::json;
pub use ttls::FormerTtls;

use crate::{Json, JsonObject, Pattern, QueueKind, Refusal};

/// Who a policy is for. At most one of each kind applies to a queue or an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyKind {
    /// An ordinary policy.
    User,
    /// An operator policy, which sets bounds that an ordinary one cannot raise.
    Operator,
}

impl PolicyKind {
    /// The component under which RabbitMQ keeps such policies as parameters.
    pub fn component(self) -> &'static str {
        match self {
            Self::User => "policy",
            Self::Operator => "operator_policy",
        }
    }

    pub(crate) fn of_component(component: &str) -> Option<Self> {
        [Self::User, Self::Operator].into_iter().find(|kind| kind.component() == component)
    }
}

/// What a policy may apply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyTo {
    /// Queues and exchanges.
    All,
    /// Exchanges.
    Exchanges,
    /// Queues of any type.
    Queues,
    /// Classic queues.
    ClassicQueues,
    /// Quorum queues.
    QuorumQueues,
    /// Streams, of which there are none.
    Streams,
}

impl ApplyTo {
    /// Every one.
    pub const ALL: [Self; 6] =
        [Self::All, Self::Exchanges, Self::Queues, Self::ClassicQueues, Self::QuorumQueues, Self::Streams];

    /// What operators call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Exchanges => "exchanges",
            Self::Queues => "queues",
            Self::ClassicQueues => "classic_queues",
            Self::QuorumQueues => "quorum_queues",
            Self::Streams => "streams",
        }
    }

    /// The one with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == name)
    }
}

/// What a policy is matched against, besides a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Exchange,
    Queue(QueueKind),
}

/// Settings for whatever has a matching name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The vhost's name.
    pub vhost: String,
    /// Unique within the vhost and the kind.
    pub name: String,
    /// Ordinary, or an operator's.
    pub kind: PolicyKind,
    /// The names that it applies to.
    pub pattern: Pattern,
    /// The things that it applies to.
    pub apply_to: ApplyTo,
    /// Of the policies that match, the highest applies alone. Among equals, the name that sorts first does.
    pub priority: i64,
    /// Its keys, such as `max-length`, and their values.
    pub definition: JsonObject,
}

impl Policy {
    /// Reads an object with `pattern` and `definition`, and perhaps `apply-to` and `priority`. Other keys are ignored.
    pub fn from_json(vhost: &str, name: &str, kind: PolicyKind, json: &Json) -> Result<Self, Refusal> {
        let invalid = |key, expected: &str| Refusal::precondition(format_args!("a policy's {key} must be {expected}"));
        let pattern = json["pattern"].as_str().ok_or_else(|| invalid("pattern", "a string"))?;
        let definition = json["definition"].as_object().ok_or_else(|| invalid("definition", "an object"))?;
        let apply_to = match &json["apply-to"] {
            Json::Null => ApplyTo::All,
            given => (given.as_str().and_then(ApplyTo::named)).ok_or_else(|| {
                invalid("apply-to", &format!("one of {}", ApplyTo::ALL.map(ApplyTo::name).join(", ")))
            })?,
        };
        let priority = match &json["priority"] {
            Json::Null => 0,
            given => given.as_i64().ok_or_else(|| invalid("priority", "an integer"))?,
        };
        keys::check(definition, kind)?;
        let (pattern, definition) = (Pattern::new(pattern)?, definition.clone());
        Ok(Self { vhost: vhost.into(), name: name.into(), kind, pattern, apply_to, priority, definition })
    }

    /// What [`Self::from_json`] reads.
    pub fn to_json(&self) -> Json {
        let Self { pattern, apply_to, priority, definition, .. } = self;
        json!({"pattern": pattern.as_str(), "apply-to": apply_to.name(), "priority": priority, "definition": definition})
    }

    /// The keys of its definition that are accepted and have no effect, each with the reason.
    pub fn inert_keys(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.definition.keys().filter_map(|key| Some((key.as_str(), keys::find(key)?.inert?)))
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        keys::check(&self.definition, self.kind)
    }

    /// As in RabbitMQ, a policy passes over a queue whose type cannot take one of its keys.
    pub(crate) fn matches(&self, subject: Subject, name: &[u8]) -> bool {
        let is_meant = matches!(
            (self.apply_to, subject),
            (ApplyTo::All, _)
                | (ApplyTo::Exchanges, Subject::Exchange)
                | (ApplyTo::Queues, Subject::Queue(_))
                | (ApplyTo::ClassicQueues, Subject::Queue(QueueKind::Classic))
                | (ApplyTo::QuorumQueues, Subject::Queue(QueueKind::Quorum))
        );
        let is_foreign = |key: &String| match subject {
            Subject::Queue(kind) => keys::find(key).is_some_and(|key| key.not_for.contains(&kind)),
            Subject::Exchange => false,
        };
        is_meant && self.pattern.is_match(name) && !self.definition.keys().any(is_foreign)
    }
}
