//! Which nodes may hold a queue, and how many of them do.

use std::collections::BTreeSet;

pub use warren_catalog::Candidates;

use super::{Member, Role};

/// The queue nodes that are named or have all the labels, or any if neither is given.
pub(super) fn choose(
    members: &[Member],
    names: &[String],
    labels: BTreeSet<String>,
    replicas: Option<u8>,
) -> Candidates {
    let names: BTreeSet<_> = names.iter().collect();
    let is_chosen = |member: &&Member| {
        names.contains(&member.node.name) || (!labels.is_empty() && labels.is_subset(&member.labels))
    };
    let nodes = members.iter().filter(|member| member.has(Role::Queue)).filter(is_chosen).map(Member::id).collect();
    let candidates = Candidates { nodes, labels, replicas: 1 };
    let default = if holders(&candidates, members).count() >= 3 { 3 } else { 1 };
    Candidates { replicas: replicas.unwrap_or(default), ..candidates }
}

/// The members that may hold a queue with these candidates.
pub(super) fn holders<'a>(candidates: &Candidates, members: &'a [Member]) -> impl Iterator<Item = &'a Member> {
    let nodes: BTreeSet<_> = candidates.nodes.iter().collect();
    members.iter().filter(move |member| member.has(Role::Queue) && (nodes.is_empty() || nodes.contains(&member.id())))
}

/// One `[[placement]]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    pub(super) vhost: Option<String>,
    /// A pattern in which `*` stands for any bytes.
    pub(super) queues: String,
    pub(super) candidates: Candidates,
}

/// A topology's rules for placing queues. The default puts one replica on any queue node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub(super) rules: Vec<Rule>,
    pub(super) otherwise: Candidates,
}

impl Default for Placement {
    fn default() -> Self {
        Self { rules: Vec::new(), otherwise: choose(&[], &[], BTreeSet::new(), None) }
    }
}

impl Placement {
    /// What the first rule that matches says, or else the cluster's default.
    pub fn candidates(&self, vhost: &[u8], queue: &[u8]) -> &Candidates {
        let applies = |rule: &&Rule| {
            rule.vhost.as_ref().is_none_or(|name| name.as_bytes() == vhost) && matches(&rule.queues, queue)
        };
        self.rules.iter().find(applies).map_or(&self.otherwise, |rule| &rule.candidates)
    }
}

/// Whether the pattern covers the whole name. The earliest place for each middle part is as good as any other.
pub(super) fn matches(pattern: &str, name: &[u8]) -> bool {
    let mut parts = pattern.split('*').map(str::as_bytes);
    let Some(rest) = parts.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let after =
        |rest: &'_ [u8], part: &[u8]| rest.windows(part.len()).position(|it| it == part).map(|at| at + part.len());
    let middle = rest.strip_suffix(last);
    parts.filter(|part| !part.is_empty()).fold(middle, |rest, part| rest?.get(after(rest?, part)?..)).is_some()
}
