//! What the policies of a queue or an exchange come to.

use std::sync::Arc;

use super::{Policy, PolicyKind, Subject};
use crate::{Json, JsonObject};

/// The policies that apply to a queue or an exchange: at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applied {
    /// The name of the ordinary policy.
    pub policy: Option<String>,
    /// The name of the operator policy.
    pub operator_policy: Option<String>,
    /// As JSON text, which takes a tenth of the memory of a map.
    pub(crate) definition: Box<str>,
}

impl Applied {
    /// Picks from `policies`, which are in order of precedence.
    pub(crate) fn choose(policies: &[Arc<Policy>], subject: Subject, name: &[u8]) -> Option<Arc<Self>> {
        let first = |kind| policies.iter().find(|policy| policy.kind == kind && policy.matches(subject, name));
        let (ordinary, operator) = (first(PolicyKind::User), first(PolicyKind::Operator));
        ordinary.or(operator)?;
        let mut merged = ordinary.map(|policy| policy.definition.clone()).unwrap_or_default();
        for (key, bound) in operator.iter().flat_map(|policy| &policy.definition) {
            let both = merged.get(key).and_then(Json::as_i64).zip(bound.as_i64()).filter(|_| key != "queue-version");
            merged.insert(key.clone(), both.map_or_else(|| bound.clone(), |(own, bound)| stricter(own, bound).into()));
        }
        let [policy, operator_policy] = [ordinary, operator].map(|policy| policy.map(|policy| policy.name.clone()));
        Some(Arc::new(Self { policy, operator_policy, definition: Json::Object(merged).to_string().into() }))
    }

    /// Both definitions merged, which RabbitMQ calls the effective policy definition. Arguments play no part in it.
    pub fn definition(&self) -> JsonObject {
        serde_json::from_str(&self.definition).unwrap_or_default()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.policy.iter().chain(&self.operator_policy)
    }
}

/// The lower of two limits, where a negative one is no limit.
pub(crate) fn stricter(one: i64, other: i64) -> i64 {
    if one < 0 || other < 0 { one.max(other) } else { one.min(other) }
}
