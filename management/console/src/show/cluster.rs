//! From what the nodes report to the map, and to the table of nodes.

use std::collections::BTreeMap;

use warren_catalog::Node;
use warren_management::{Bottleneck, find_bottleneck};
use warren_observe::{Crossings, NodeRates, NodeReading, NodeReport, Nodes, PartitionState, Stage};
use warren_proto::NodeId;
use warren_show::text;

use super::{silence, usage};
use crate::draw::map::{Carries, Link, Load, Map, Station, Step};
use crate::ui::{Cell, Column, Note, Table, Tone};
use crate::url::Url;

/// A hop of a message's way, and how a link counts what takes it.
struct Leg {
    from: Step,
    to: Step,
    sent: fn(&Crossings<f64>) -> f64,
}

const LEGS: [Leg; 3] = [
    Leg { from: Step::Receive, to: Step::Route, sent: |it| it.published_sent },
    Leg { from: Step::Route, to: Step::Queue, sent: |it| it.routed_sent },
    Leg { from: Step::Queue, to: Step::Deliver, sent: |it| it.delivered_sent },
];

pub(crate) fn node_link(name: &str) -> Cell {
    Cell::link(name, Url::named("node", name))
}

pub(crate) fn roles(node: &Node) -> Cell {
    let names = node.profile.is_peer.then_some("peer").into_iter().chain(node.roles.names());
    let roles = Cell::from_iter(names.map(|name| Cell::badge(name, Tone::Plain)));
    if roles.is_empty() { Cell::badge("catalog", Tone::Plain) } else { roles }
}

/// What a node has just said, if it has answered.
pub(crate) fn fresh(reading: &NodeReading) -> Option<(&NodeReport, &NodeRates)> {
    reading.report.as_deref().zip(reading.rates.as_ref())
}

pub(crate) fn health(reading: &NodeReading) -> (String, Tone) {
    let Some((report, _)) = fresh(reading) else {
        return (if reading.node.live { "Not answering" } else { "Down" }.to_owned(), Tone::Bad);
    };
    let shortages = Vec::from_iter(report.alarms.names());
    if report.partitions.iter().any(|partition| partition.state == PartitionState::Stopped) {
        ("Storage has failed".to_owned(), Tone::Bad)
    } else if !shortages.is_empty() {
        (format!("Short of {}", shortages.join(", ")), Tone::Warn)
    } else if reading.node.draining {
        ("Draining".to_owned(), Tone::Warn)
    } else {
        ("Up".to_owned(), Tone::Good)
    }
}

pub(crate) fn state(reading: &NodeReading) -> Cell {
    let (health, tone) = health(reading);
    Cell::state(health, tone)
}

pub(crate) fn bottleneck(Bottleneck { node, stage, reason }: &Bottleneck) -> Note {
    Note::new(Tone::Warn, format!("The bottleneck is the {stage} stage of {node}:"), format!("{reason}."))
}

/// Which nodes are silent, and what limits the others.
pub(crate) fn notes(nodes: &Nodes) -> impl Iterator<Item = Note> {
    silence(&nodes.silent(), "Counts include what was last heard from there, and rates do not.")
        .into_iter()
        .chain(find_bottleneck(&nodes.nodes).as_ref().map(bottleneck))
}

pub(crate) fn table(nodes: &Nodes) -> Table {
    let columns = [
        Column::text("Node"),
        Column::text("State"),
        Column::text("Roles"),
        Column::text("Site"),
        Column::text("Busiest shard"),
        Column::text("Message buffers"),
        Column::number("Memory"),
        Column::number("Disk free"),
        Column::number("Uptime"),
    ];
    let row = |reading: &NodeReading| {
        let (report, rates) = fresh(reading).unzip();
        [
            node_link(&reading.node.name),
            state(reading),
            roles(&reading.node),
            reading.node.profile.site.as_deref().into(),
            Cell::known(rates.map(busiest_shard), |busy| Cell::meter(busy).and(text::percent(busy))),
            Cell::known(report, |it| usage(it.budget_used_bytes, it.budget_bytes, text::size)),
            Cell::known(report, |it| text::size(it.process.memory_bytes)),
            Cell::known(report, |it| it.disk.map(|disk| text::size(disk.free_bytes))),
            Cell::known(report, |it| text::span(it.uptime)),
        ]
    };
    Table::new(columns, nodes.nodes.iter().map(row)).without_empty("Site")
}

fn busiest_shard(rates: &NodeRates) -> f64 {
    rates.shards.iter().map(|shard| shard.busy).fold(0.0, f64::max)
}

fn steps(node: &Node) -> impl Iterator<Item = Step> + use<> {
    let roles = node.roles;
    let all = [
        (roles.front, Step::Receive),
        (roles.router, Step::Route),
        (roles.queue, Step::Queue),
        (roles.front, Step::Deliver),
    ];
    all.into_iter().filter_map(|(has, step)| has.then_some(step))
}

/// The step that a stage belongs to. Links belong to none, and are marked at their node's first.
fn step_of(stage: Stage, node: &Node) -> Option<Step> {
    match stage {
        Stage::Accept | Stage::Login | Stage::Decode => Some(Step::Receive),
        Stage::Route => Some(Step::Route),
        Stage::Queue | Stage::Disk => Some(Step::Queue),
        Stage::Deliver => Some(Step::Deliver),
        Stage::Link => steps(node).next(),
    }
}

/// The messages that come to a step in a second.
fn intake(step: Step, rates: &NodeRates) -> f64 {
    match step {
        Step::Receive => rates.traffic.published,
        Step::Route => rates.stage(Stage::Route).items,
        Step::Queue => rates.stage(Stage::Queue).items,
        Step::Deliver => rates.traffic.handed_out(),
    }
}

fn load(step: Step, report: &NodeReport, rates: &NodeRates) -> Load {
    let backlog = report.backlog();
    let detail = match step {
        Step::Receive => text::counted(report.totals.connections, "connection"),
        Step::Route => format!("{} to a batch", text::short(rates.stage(Stage::Route).batch_size.round())),
        Step::Queue => {
            format!("{}, {} ready", text::counted(backlog.queues, "queue"), text::short(backlog.ready as f64))
        }
        Step::Deliver => text::counted(report.totals.consumers, "consumer"),
    };
    Load { figure: text::rate(intake(step, rates)), detail, busy: busiest_shard(rates) }
}

pub(crate) fn map(nodes: &Nodes) -> Map {
    let places = Vec::from_iter(nodes.nodes.iter().flat_map(|it| steps(&it.node).map(move |step| (it, step))));
    let bottleneck = find_bottleneck(&nodes.nodes);
    let station = |&(reading, step): &(&NodeReading, Step)| {
        let (node, (health, tone)) = (&reading.node, health(reading));
        let bottleneck = bottleneck.as_ref().filter(|it| it.node == node.name && step_of(it.stage, node) == Some(step));
        Station {
            node: node.name.clone(),
            site: node.profile.site.as_ref().map(text::line),
            step,
            url: Url::named("node", &node.name),
            health,
            tone,
            load: fresh(reading).map(|(report, rates)| load(step, report, rates)),
            bottleneck: bottleneck.map(|it| it.stage.to_string()),
        }
    };
    Map::new(places.iter().map(station).collect(), &links(&places))
}

/// Nearly every node is linked to every other, so an idle link is drawn only where messages are likely to take it.
fn links(places: &[(&NodeReading, Step)]) -> Vec<Link> {
    let index: BTreeMap<(NodeId, Step), usize> = places.iter().map(|(it, step)| (it.node.id, *step)).zip(0..).collect();
    let mut links = Vec::new();
    for (from, &(reading, step)) in places.iter().enumerate() {
        let Some(leg) = LEGS.iter().find(|leg| leg.from == step) else { continue };
        let (own, rates) = (index.get(&(reading.node.id, leg.to)), reading.rates.as_ref());
        let inside = rates.map_or(Carries::Nothing, |rates| Carries::Messages(within(leg.to, rates)));
        links.extend(own.map(|&to| Link { from, to, carries: inside }));
        // A silent node's links are drawn as it last had them.
        for link in reading.report.iter().flat_map(|report| &report.links) {
            let crossed = rates.and_then(|rates| rates.links.get(&link.peer)).map(|it| it.crossed).unwrap_or_default();
            let (onward, sent) = (index.get(&(link.peer, leg.to)), (leg.sent)(&crossed));
            if let Some(&to) = onward {
                let peer = places[to].0;
                let are_up = !reading.is_silent && !peer.is_silent;
                let is_likely =
                    peer.node.profile.site == reading.node.profile.site && (own.is_none() || step != Step::Receive);
                if is_likely || (are_up && (sent > 0.0 || !link.is_up)) {
                    let carries = if are_up && link.is_up { Carries::Messages(sent) } else { Carries::Nothing };
                    links.push(Link { from, to, carries });
                }
            }
            let aside = match step {
                Step::Route if onward.is_none() => sent,
                Step::Queue => crossed.messages_sent - LEGS.iter().map(|leg| (leg.sent)(&crossed)).sum::<f64>(),
                _ => 0.0,
            };
            let beside = index.get(&(link.peer, step)).filter(|_| aside >= 0.05);
            links.extend(beside.map(|&to| Link { from, to, carries: Carries::Messages(aside) }));
        }
    }
    links
}

/// What comes to a step from its own node: all that comes, less what links bring.
fn within(step: Step, rates: &NodeRates) -> f64 {
    let crossed: Crossings<f64> = rates.links.values().map(|link| link.crossed).sum();
    let brought = match step {
        Step::Receive | Step::Route => crossed.published_received,
        Step::Queue => crossed.routed_received,
        Step::Deliver => crossed.delivered_received,
    };
    (intake(step, rates) - brought).max(0.0)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use warren_catalog::Roles;
    use warren_observe::{LinkRates, LinkReport, StageRates};

    use super::*;

    /// A node with every role and one peer, at whose queues and consumers 100 messages arrive in a second.
    fn node(name: &str, peer: &str, crossed: Crossings<f64>) -> NodeReading {
        let (peer, roles) = (NodeId::of(peer), Roles { front: true, router: true, queue: true });
        let report =
            NodeReport { links: vec![LinkReport { peer, is_up: true, ..Default::default() }], ..Default::default() };
        let mut rates =
            NodeRates { links: [(peer, LinkRates { crossed, ..Default::default() })].into(), ..Default::default() };
        rates.stages.insert(Stage::Queue, StageRates { items: 100.0, ..Default::default() });
        rates.traffic.delivered = 100.0;
        let node =
            Arc::new(Node { id: NodeId::of(name), name: name.to_owned(), roles, live: true, ..Default::default() });
        NodeReading { node, is_silent: false, report: Some(Arc::new(report)), heard_at: None, rates: Some(rates) }
    }

    #[test]
    fn one_link_between_nodes_with_every_role_is_drawn_as_the_hops_that_it_carries() {
        let sent = Crossings { messages_sent: 47.0, routed_sent: 30.0, delivered_sent: 10.0, ..Default::default() };
        let received = Crossings { routed_received: 30.0, delivered_received: 10.0, ..Default::default() };
        let nodes = [node("a", "b", sent), node("b", "a", received)];
        let places = Vec::from_iter(nodes.iter().flat_map(|it| steps(&it.node).map(move |step| (it, step))));
        let end = |place: usize| format!("{} {:?}", places[place].0.node.name, places[place].1);
        let flowing = links(&places).into_iter().filter_map(|link| match link.carries {
            Carries::Messages(rate) if rate > 0.0 => Some(format!("{}, {}: {rate}", end(link.from), end(link.to))),
            _ => None,
        });
        let expected = [
            "a Route, a Queue: 100",
            "a Route, b Queue: 30",
            "a Queue, a Deliver: 100",
            "a Queue, b Deliver: 10",
            "a Queue, b Queue: 7",
            "b Route, b Queue: 70",
            "b Queue, b Deliver: 90",
        ];
        assert_eq!(Vec::from_iter(flowing), expected);
    }
}
