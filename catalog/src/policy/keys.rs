//! The keys that a policy's definition may have.

use std::ops::RangeInclusive;

use super::PolicyKind;
use crate::QueueKind::{self, Classic, Quorum};
use crate::{Json, JsonObject, Refusal};

pub(super) struct Key {
    name: &'static str,
    values: Values,
    /// An operator policy may have it.
    for_operators: bool,
    /// A policy that has it does not apply to queues of these types.
    pub(super) not_for: &'static [QueueKind],
    /// Why it has no effect, if it has none.
    pub(super) inert: Option<&'static str>,
}

enum Values {
    Integer(RangeInclusive<i64>),
    /// What fits a short string.
    Name,
    OneOf(&'static [&'static str]),
    Any,
}

const COUNT: Values = Values::Integer(0..=i64::MAX);
const POSITIVE: Values = Values::Integer(1..=i64::MAX);

const PAGING: &str = "queues move messages to disk as the memory budget requires";
const PLACEMENT: &str = "the topology places and replicates queues";
const STREAMS: &str = "it is for streams, which Warren lacks";

const KEYS: &[Key] = &[
    key("alternate-exchange", Values::Name),
    key("consumer-timeout", COUNT),
    key("dead-letter-exchange", Values::Name),
    key("dead-letter-routing-key", Values::Name),
    key("dead-letter-strategy", Values::OneOf(&["at-most-once", "at-least-once"])).not_for(&[Classic]),
    key("delivery-limit", Values::Integer(i64::MIN..=i64::MAX)).for_operators().not_for(&[Classic]),
    key("expires", POSITIVE).for_operators(),
    key("max-length", COUNT).for_operators(),
    key("max-length-bytes", COUNT).for_operators(),
    key("message-ttl", COUNT).for_operators(),
    key("overflow", Values::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"])).for_operators(),
    key("max-in-memory-bytes", COUNT).for_operators().not_for(&[Classic]).inert(PAGING),
    key("max-in-memory-length", COUNT).for_operators().not_for(&[Classic]).inert(PAGING),
    key("queue-mode", Values::OneOf(&["default", "lazy"])).not_for(&[Quorum]).inert(PAGING),
    key("queue-version", Values::Integer(1..=2)).for_operators().inert("there is one storage format"),
    key("queue-leader-locator", Values::OneOf(&["client-local", "balanced", "random", "least-leaders"]))
        .inert(PLACEMENT),
    key("queue-master-locator", Values::OneOf(&["client-local", "balanced", "random", "min-masters"]))
        .for_operators()
        .not_for(&[Quorum])
        .inert(PLACEMENT),
    key("target-group-size", POSITIVE).for_operators().not_for(&[Classic]).inert(PLACEMENT),
    mirroring("ha-mode"),
    mirroring("ha-params"),
    mirroring("ha-promote-on-failure"),
    mirroring("ha-promote-on-shutdown"),
    mirroring("ha-sync-batch-size"),
    mirroring("ha-sync-mode"),
    key("initial-cluster-size", COUNT).not_for(&[Classic, Quorum]).inert(STREAMS),
    key("max-age", Values::Name).not_for(&[Classic, Quorum]).inert(STREAMS),
    key("stream-filter-size-bytes", Values::Integer(16..=255)).inert(STREAMS),
    key("stream-max-segment-size-bytes", COUNT).not_for(&[Classic, Quorum]).inert(STREAMS),
];

const fn key(name: &'static str, values: Values) -> Key {
    Key { name, values, for_operators: false, not_for: &[], inert: None }
}

/// RabbitMQ 3 has these, so the definitions of those who leave it do.
const fn mirroring(name: &'static str) -> Key {
    key(name, Values::Any).for_operators().not_for(&[Quorum]).inert(PLACEMENT)
}

impl Key {
    const fn for_operators(self) -> Self {
        Self { for_operators: true, ..self }
    }

    const fn not_for(self, not_for: &'static [QueueKind]) -> Self {
        Self { not_for, ..self }
    }

    const fn inert(self, why: &'static str) -> Self {
        Self { inert: Some(why), ..self }
    }
}

impl Values {
    /// What `value` should have been, if it is not.
    fn expected(&self, value: &Json) -> Option<String> {
        match self {
            Self::Integer(range) if value.as_i64().is_some_and(|number| range.contains(&number)) => None,
            Self::Integer(range) => Some(match range.clone().into_inner() {
                (i64::MIN, _) => "an integer".into(),
                (least, i64::MAX) => format!("an integer of at least {least}"),
                (least, most) => format!("an integer from {least} to {most}"),
            }),
            Self::Name => {
                value.as_str().is_none_or(|name| name.len() > 255).then(|| "a string of at most 255 bytes".into())
            }
            Self::OneOf(words) => {
                value.as_str().is_none_or(|word| !words.contains(&word)).then(|| format!("one of {}", words.join(", ")))
            }
            Self::Any => None,
        }
    }
}

pub(super) fn find(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.name == name)
}

pub(super) fn check(definition: &JsonObject, kind: PolicyKind) -> Result<(), Refusal> {
    let complaint = |(name, value): (&String, &Json)| match find(name) {
        None if name.starts_with("federation-") => Some(format!("{name:?} needs federation, which Warren lacks")),
        None => Some(match name.strip_prefix("x-").and_then(find) {
            Some(meant) => format!("{name:?} is not a recognised policy setting; a policy calls it {:?}", meant.name),
            None => format!("{name:?} is not a recognised policy setting"),
        }),
        Some(key) if kind == PolicyKind::Operator && !key.for_operators => {
            Some(format!("{name:?} cannot be set by an operator policy"))
        }
        Some(key) => key.values.expected(value).map(|expected| format!("{name:?} must be {expected}, not {value}")),
    };
    match definition.iter().find_map(complaint) {
        Some(complaint) => Err(Refusal::precondition(complaint)),
        None if definition.is_empty() => Err(Refusal::precondition("no policy provided: its definition is empty")),
        None => Ok(()),
    }
}
