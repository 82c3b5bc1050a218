//! Draws the ways that messages take while every node is up.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::{Candidates, Member, Role, Topology, placement};

impl Topology {
    /// The nodes, paths and rules, for a terminal.
    pub(crate) fn to_text(&self) -> String {
        let mut text = String::from("Nodes\n");
        let width = self.members.iter().map(|member| member.node.name.len()).max().unwrap_or(0);
        for member in &self.members {
            _ = write!(text, "  {:width$}  {} at {}", member.node.name, roles(member), member.address);
            text.extend(member.site.iter().map(|site| format!(", site {site:?}")));
            text.extend(member.labels.iter().map(|label| format!(", label {label:?}")));
            text.push('\n');
        }
        text += "\nPublishes\n";
        for front in self.with(Role::Front) {
            let amqp = front.node.amqp.as_ref().map(ToString::to_string).unwrap_or_default();
            _ = writeln!(text, "  clients at {amqp} -> {} -> {}", front.node.name, names(self.routers_of(front)));
        }
        text += "\nRouted messages\n";
        for router in self.with(Role::Router) {
            let (queues, relays) = self.targets_of(router);
            if !queues.is_empty() {
                _ = writeln!(text, "  {} -> {}", router.node.name, names(queues));
            }
            if !relays.is_empty() {
                _ = writeln!(text, "  {} => {} (one copy for each other site)", router.node.name, names(relays));
            }
        }
        _ = writeln!(text, "\nDeliveries\n  {} -> {}", names(self.with(Role::Queue)), names(self.with(Role::Front)));
        text += "\nPlacement\n";
        for rule in &self.placement.rules {
            let vhost = rule.vhost.as_ref().map(|vhost| format!(" in vhost {vhost:?}")).unwrap_or_default();
            _ = writeln!(text, "  {:?}{vhost}: {}", rule.queues, self.holders(&rule.candidates));
        }
        if !self.placement.rules.iter().any(|rule| rule.vhost.is_none() && rule.queues == "*") {
            _ = writeln!(text, "  by default: {}", self.holders(&self.placement.otherwise));
        }
        text
    }

    /// The nodes and paths, for Graphviz.
    pub(crate) fn to_dot(&self) -> String {
        let mut dot = String::from("digraph warren {\n  rankdir=LR;\n  node [shape=box];\n");
        let mut sites = BTreeMap::<_, Vec<_>>::new();
        self.members.iter().for_each(|member| sites.entry(&member.site).or_default().push(member));
        for (index, (site, members)) in sites.into_iter().enumerate() {
            _ = match site {
                Some(site) => writeln!(dot, "  subgraph cluster_{index} {{\n    label=\"{}\";", dot_text(site)),
                None => writeln!(dot, "  {{"),
            };
            for member in members {
                let lines = [member.node.name.clone(), roles(member)].into_iter().chain(member.labels.iter().cloned());
                let label = lines.map(|line| dot_text(&line)).collect::<Vec<_>>().join("\\n");
                _ = writeln!(dot, "    \"{}\" [label=\"{label}\"];", member.node.name);
            }
            dot += "  }\n";
        }
        let mut draw = |from: &Member, targets: Vec<&Member>, style: &str| {
            for to in targets.into_iter().filter(|to| to.node.name != from.node.name) {
                _ = writeln!(dot, "  \"{}\" -> \"{}\"{style};", from.node.name, to.node.name);
            }
        };
        self.with(Role::Front).for_each(|front| draw(front, self.routers_of(front), ""));
        for router in self.with(Role::Router) {
            let (queues, relays) = self.targets_of(router);
            draw(router, queues, "");
            draw(router, relays, " [style=bold, label=\"one copy\"]");
        }
        for queue in self.with(Role::Queue) {
            draw(queue, self.with(Role::Front).collect(), " [style=dashed, color=gray, constraint=false]");
        }
        dot + "}\n"
    }

    /// Its own if it may use that, or else those that it names, those of its site, or any.
    fn routers_of(&self, front: &Member) -> Vec<&Member> {
        let named: BTreeSet<_> = front.routers.iter().collect();
        let allowed = self.with(Role::Router).filter(|router| named.is_empty() || named.contains(&router.node.name));
        let distance =
            |router: &Member| (router.node.name != front.node.name, named.is_empty() && router.site != front.site);
        let nearest = allowed.clone().map(distance).min();
        allowed.filter(|router| Some(distance(router)) == nearest).collect()
    }

    /// The queue nodes that it sends to itself, and the routers of the other sites that have several.
    fn targets_of(&self, router: &Member) -> (Vec<&Member>, Vec<&Member>) {
        let mut counts = BTreeMap::new();
        self.with(Role::Queue).for_each(|queue| *counts.entry(&queue.site).or_insert(0) += 1);
        let is_relayed = |node: &&Member| node.site != router.site && counts.get(&node.site) > Some(&1);
        let queues = self.with(Role::Queue).filter(|queue| !is_relayed(queue));
        (queues.collect(), self.with(Role::Router).filter(is_relayed).collect())
    }

    fn holders(&self, candidates: &Candidates) -> String {
        let replicas = if candidates.replicas == 1 { "replica" } else { "replicas" };
        format!("{} {replicas} among {}", candidates.replicas, names(placement::holders(candidates, &self.members)))
    }
}

fn roles(member: &Member) -> String {
    member.node.roles.iter().map(|role| role.name()).collect::<Vec<_>>().join("+")
}

fn names<'a>(members: impl IntoIterator<Item = &'a Member>) -> String {
    members.into_iter().map(|member| member.node.name.as_str()).collect::<Vec<_>>().join(", ")
}

/// Graphviz reads both backslashes and entities in a label.
fn dot_text(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
