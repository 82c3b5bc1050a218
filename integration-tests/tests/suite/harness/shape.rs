//! How the roles are spread over processes, and what else the topology says.

use std::collections::BTreeMap;

#[derive(Clone)]
pub(super) struct Node {
    pub name: &'static str,
    pub roles: &'static [&'static str],
    /// Each with its value as TOML.
    pub keys: BTreeMap<&'static str, String>,
    /// It is in no file but its own.
    pub joined: bool,
}

impl Node {
    pub fn new(name: &'static str, roles: &'static [&'static str]) -> Self {
        Self { name, roles, keys: BTreeMap::new(), joined: false }
    }
}

#[derive(Clone)]
pub struct Shape {
    pub(super) nodes: Vec<Node>,
    /// The keys of `[cluster]`, each with its value as TOML.
    pub(super) tuning: BTreeMap<&'static str, &'static str>,
    /// Whole tables, each with its title.
    pub(super) rules: Vec<String>,
}

impl Shape {
    pub fn of(nodes: &[(&'static str, &'static [&'static str])]) -> Self {
        let nodes = nodes.iter().map(|&(name, roles)| Node::new(name, roles)).collect();
        Self { nodes, tuning: BTreeMap::new(), rules: Vec::new() }
    }

    /// `warren serve`.
    pub fn single() -> Self {
        Self::of(&[("serve", &["front", "router", "queue", "catalog"])])
    }

    /// One process for each role.
    pub fn split() -> Self {
        Self::of(&[("front-1", &["front"]), ("router-1", &["router"]), ("queue-1", &["queue", "catalog"])])
    }

    /// Two processes for each role, with two shards in each, and work spread over all of them.
    pub fn wide() -> Self {
        Self::of(&[
            ("front-1", &["front"]),
            ("front-2", &["front"]),
            ("router-1", &["router"]),
            ("router-2", &["router"]),
            ("queue-1", &["queue", "catalog"]),
            ("queue-2", &["queue"]),
        ])
        .sharded()
    }

    /// Three queue nodes that vote, so that durable queues have three replicas, behind two fronts that route.
    pub fn replicated() -> Self {
        Self::of(&[
            ("front-1", &["front", "router"]),
            ("front-2", &["front", "router"]),
            ("queue-1", &["queue", "catalog"]),
            ("queue-2", &["queue", "catalog"]),
            ("queue-3", &["queue", "catalog"]),
        ])
    }

    /// Two shards in each process, and work spread over all of them.
    pub fn sharded(self) -> Self {
        self.tuned("shards", "2").tuned("spread", "true")
    }

    /// With one more node.
    pub fn and(mut self, name: &'static str, roles: &'static [&'static str]) -> Self {
        self.nodes.push(Node::new(name, roles));
        self
    }

    /// With a key of `[cluster]`, whose value is given as TOML.
    pub fn tuned(mut self, key: &'static str, value: &'static str) -> Self {
        self.tuning.insert(key, value);
        self
    }

    /// With a key of each node whose name starts with `prefix`.
    pub fn set(mut self, prefix: &str, key: &'static str, value: &str) -> Self {
        for node in self.nodes.iter_mut().filter(|node| node.name.starts_with(prefix)) {
            node.keys.insert(key, value.to_owned());
        }
        self
    }

    /// With one more `[[placement]]`.
    pub fn rule(mut self, keys: &'static str) -> Self {
        self.rules.push(format!("[[placement]]\n{keys}"));
        self
    }

    /// With one more `[[transport]]`.
    pub fn transport(mut self, keys: &str) -> Self {
        self.rules.push(format!("[[transport]]\n{keys}"));
        self
    }
}
