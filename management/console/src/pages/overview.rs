//! The cluster at a glance, and its map.

use warren_management::{Overview, Result, Tag, find_bottleneck};
use warren_observe::Nodes;
use warren_runtime::now;
use warren_show::text;

use crate::show::{self, cluster, history};
use crate::ui::{Card, Cell, Column, Facts, Page, Section, Table, Tone};
use crate::web::{Routes, Visit};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.home(overview).page("map", map)
}

async fn overview(visit: Visit) -> Result<Page> {
    let Visit { api, caller, .. } = &visit;
    let (overview, nodes) = tokio::join!(api.overview(caller), api.nodes(caller));
    let overview = overview?;
    let page = Page::live("Overview");
    if !caller.has(Tag::Monitoring) {
        let about = "Your vhosts and your connections. Charts and nodes need the monitoring tag.";
        let silence = show::silence(&overview.silent_nodes, "These figures may be out of date.");
        return Ok(page.about(about).with_all(silence).with(figures(&overview)));
    }
    let nodes = nodes?;
    Ok(page
        .about(format!("Cluster {}", show::quoted(&overview.cluster_name)))
        .with_all(cluster::notes(&nodes))
        .with(figures(&overview))
        .with_all(history::of_cluster(&api.history(caller)?, now()))
        .with(Card::new("Nodes").with(cluster::table(&nodes))))
}

fn figures(overview: &Overview) -> Card {
    let (objects, rates) = (overview.object_totals, overview.message_stats.rates);
    let depth = (!overview.lacks_counts()).then_some(overview.queue_totals);
    let count = |section: Section, count: u64| Cell::link(text::count(count), section.url());
    let figures = Facts::figures()
        .with("Published", text::rate(rates.published))
        .with("Delivered", text::rate(rates.handed_out()))
        .with("Ready", Cell::known(depth, |depth| text::count(depth.ready)))
        .with("Unacked", Cell::known(depth, |depth| text::count(depth.unacked)))
        .with("Queues", count(Section::Queues, objects.queues as u64))
        .with("Connections", count(Section::Connections, objects.connections))
        .with("Consumers", count(Section::Consumers, objects.consumers));
    Card::of(figures)
}

async fn map(visit: Visit) -> Result<Page> {
    let nodes = visit.api.nodes(&visit.caller).await?;
    let verdict = if find_bottleneck(&nodes.nodes).is_some() { "" } else { " No stage is at its limit." };
    Ok(Page::live("Map")
        .about(format!("Messages flow from left to right.{verdict}"))
        .with_all(cluster::notes(&nodes))
        .with(Card::of(cluster::map(&nodes)))
        .with(Card::new("Nodes").with(cluster::table(&nodes)))
        .with_all((nodes.nodes.len() > 1).then(|| links(&nodes))))
}

/// The links that carry most bytes. Each node's page has all of its own.
fn links(nodes: &Nodes) -> Card {
    const SHOWN: usize = 12;
    let mut links = Vec::new();
    for from in &nodes.nodes {
        let to = |peer| nodes.nodes.iter().find(|it| it.node.id == peer);
        let rates = from.rates.iter().flat_map(|rates| &rates.links);
        links.extend(
            rates
                .filter(|(_, link)| link.crossed.messages_sent > 0.0)
                .filter_map(|(&peer, link)| Some((from, to(peer)?, link))),
        );
    }
    links.sort_by(|this, other| other.2.crossed.bytes_sent.total_cmp(&this.2.crossed.bytes_sent));
    let columns = [
        Column::text("From"),
        Column::text("To"),
        Column::number("Messages"),
        Column::number("Bytes"),
        Column::number("Waiting"),
        Column::number("Wait"),
    ];
    let rows = links.iter().take(SHOWN).map(|(from, to, link)| {
        [
            Cell::text(&from.node.name),
            Cell::text(&to.node.name).and(to.is_silent.then(|| Cell::badge("down", Tone::Bad))),
            show::rate(link.crossed.messages_sent),
            text::byte_rate(link.crossed.bytes_sent).into(),
            text::size(link.outbound.depth).into(),
            text::delay(link.outbound.wait.as_secs_f64()).into(),
        ]
    });
    Card::new("Busiest links").with(Table::new(columns, rows).or_say("No messages are passing between nodes."))
}
