//! One node: its resources, stages, partitions and links.

use warren_management::{Error, Result, Tag, find_bottleneck};
use warren_observe::{
    LinkReport, NodeRates, NodeReading, NodeReport, Nodes, PartitionReport, PartitionState, Stage, StageRates,
};
use warren_proto::NodeId;
use warren_runtime::now;
use warren_show::text;

use crate::show::cluster::{fresh, node_link, roles, state};
use crate::show::{self, usage};
use crate::ui::{Action, Card, Cell, Column, Facts, Note, Page, Table, Tone};
use crate::url::Url;
use crate::web::{Routes, Visit};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("node", page)
}

async fn page(visit: Visit) -> Result<Page> {
    let nodes = visit.api.nodes(&visit.caller).await?;
    let reading = nodes.nodes.iter().find(|it| it.node.name == visit.name()).ok_or_else(Error::not_found)?;
    let node = &reading.node;
    let drain = match node.draining {
        true => Action::ask("Put back in service", Url::named("node/restore", &node.name)),
        false => Action::destroy("Drain", Url::named("node/drain", &node.name)),
    };
    let page = Page::live(&node.name)
        .about(state(reading).and(roles(node)))
        .action(visit.offer(Tag::Administrator, drain).filter(|_| nodes.nodes.len() > 1));
    let Some((report, rates)) = fresh(reading) else {
        let heard = reading.heard_at.map_or("This front has never heard from it.".to_owned(), |at| {
            format!("It was last heard from {}.", show::ago(at, now()))
        });
        let lead = if node.live { "This node is not answering." } else { "This node is down." };
        return Ok(page.with(Note::new(Tone::Bad, lead, heard)).with(about(reading)));
    };
    let bottleneck = find_bottleneck(&nodes.nodes).filter(|it| it.node == node.name);
    Ok(page
        .with_all(bottleneck.as_ref().map(show::cluster::bottleneck))
        .with(resources(report, rates))
        .with(about(reading))
        .with(stages(rates, bottleneck.map(|it| it.stage)))
        .with_all(node.roles.queue.then(|| partitions(&nodes, report, rates)))
        .with_all((!report.links.is_empty()).then(|| links(&nodes, report, rates))))
}

fn resources(report: &NodeReport, rates: &NodeRates) -> Card {
    let process = report.process;
    let disk = |it: warren_observe::DiskReport| {
        Cell::text(format!("{} free", text::size(it.free_bytes)))
            .and(Cell::quiet(format!("with {} kept in reserve", text::size(it.reserve_bytes))))
    };
    let cores = Cell::quiet(format!("of {}", text::counted(process.cores.into(), "core")));
    let facts = Facts::list()
        .with("Memory", usage(process.memory_bytes, process.memory_limit_bytes, text::size))
        .with("Message buffers", usage(report.budget_used_bytes, report.budget_bytes, text::size))
        .with("File descriptors", usage(process.descriptors, process.descriptor_limit, text::count))
        .with(
            "Processor",
            Cell::meter(rates.cpu / f64::from(process.cores.max(1))).and(format!("{:.2}", rates.cpu)).and(cores),
        );
    let facts = rates.shards.iter().enumerate().fold(facts, |facts, (index, shard)| {
        facts.with(
            format!("Shard {index}"),
            Cell::meter(shard.busy).and(text::percent(shard.busy)).and(Cell::quiet("busy")),
        )
    });
    Card::new("Resources").with(facts.with("Disk", report.disk.map(disk))).half()
}

fn about(reading: &NodeReading) -> Card {
    let (profile, report) = (&reading.node.profile, fresh(reading).map(|(report, _)| report));
    let listeners =
        report.iter().flat_map(|it| &it.listeners).map(|it| Cell::pair(&it.protocol, it.address.to_string()));
    let facts = Facts::list()
        .with("Address", profile.address.as_ref().map(Cell::code))
        .with("Site", profile.site.as_deref())
        .with("Labels", show::badges(&profile.labels))
        .with("Listens on", Cell::from_iter(listeners))
        .with("Version", report.map(|it| it.version.as_str()))
        .with("Process", report.map(|it| it.process.pid.to_string()))
        .with("Uptime", report.map(|it| text::span(it.uptime)));
    Card::new("Details").with(facts).half()
}

fn time(time: std::time::Duration) -> Cell {
    if time.is_zero() { Cell::quiet("0") } else { text::delay(time.as_secs_f64()).into() }
}

fn stages(rates: &NodeRates, bottleneck: Option<Stage>) -> Card {
    let columns = [
        Column::text("Stage"),
        Column::text("Busy"),
        Column::number("Rate"),
        Column::number("Batch"),
        Column::number("Waiting"),
        Column::number("Bound"),
        Column::number("Wait"),
        Column::number("Service"),
        Column::number("Stalls"),
        Column::number("Refusals"),
    ];
    let row = |(&stage, it): (&Stage, &StageRates)| {
        let unit = if stage.is_depth_in_bytes() { text::size } else { text::count };
        [
            Cell::text(stage.name()).and((bottleneck == Some(stage)).then(|| Cell::badge("bottleneck", Tone::Warn))),
            Cell::meter(it.busy).and(text::percent(it.busy)),
            show::rate(it.items),
            if it.batch_size > 0.0 { text::short(it.batch_size).into() } else { Cell::quiet("0") },
            if it.depth > 0 { unit(it.depth).into() } else { Cell::quiet("0") },
            (it.bound > 0).then(|| Cell::quiet(unit(it.bound))).into(),
            time(it.wait),
            time(it.service),
            show::rate(it.stalls),
            show::rate(it.refusals),
        ]
    };
    Card::new("Stages")
        .remark("Busy is a share of one thread's time. Service is the work for one batch.")
        .with(Table::new(columns, rates.stages.iter().map(row)))
}

fn peer(nodes: &Nodes, id: NodeId) -> Cell {
    nodes.nodes.iter().find(|it| it.node.id == id).map_or_else(|| id.to_string().into(), |it| node_link(&it.node.name))
}

/// How far a replica is behind its leader.
pub(super) fn lag(entries: u64) -> Cell {
    Cell::quiet(if entries == 0 { "in step".to_owned() } else { format!("{} behind", text::count(entries)) })
}

fn partitions(nodes: &Nodes, report: &NodeReport, rates: &NodeRates) -> Card {
    let columns = [
        Column::text("Partition"),
        Column::text("State"),
        Column::number("Queues"),
        Column::number("Ready"),
        Column::number("Unacked"),
        Column::number("Size"),
        Column::text("Log writer"),
        Column::text("Replica lag, in log entries"),
    ];
    let row = |it: &PartitionReport| {
        let (state, server) = (it.state, nodes.server(it.id));
        let shown = match state {
            PartitionState::Serving => Cell::state(if it.term.is_some() { "leading" } else { "serving" }, Tone::Good),
            PartitionState::Following => {
                Cell::state("following", Tone::Plain).and(server.map(|(node, _)| node_link(&node.name)))
            }
            PartitionState::Opening => Cell::state("opening", Tone::Warn),
            PartitionState::Stopped => Cell::state("stopped", Tone::Bad),
        };
        let followers = server.iter().flat_map(|(_, served)| &served.followers);
        let backlog = server.map(|(_, served)| served.backlog);
        let busy = rates.disks.get(&it.id).map_or(0.0, |disk| disk.busy);
        [
            Cell::text(it.id.to_string()),
            shown,
            Cell::known(backlog, |it| it.queues),
            Cell::known(backlog, |it| it.ready),
            Cell::known(backlog, |it| it.unacked),
            Cell::known(backlog, |it| text::size(it.bytes)),
            Cell::meter(busy).and(text::percent(busy)),
            followers.map(|follower| peer(nodes, follower.node).and(lag(follower.lag_entries))).collect(),
        ]
    };
    let table = Table::new(columns, report.partitions.iter().map(row)).without_empty("Replica lag, in log entries");
    Card::new("Partitions").with(table.or_say("No queue has been placed on this node yet."))
}

fn links(nodes: &Nodes, report: &NodeReport, rates: &NodeRates) -> Card {
    let columns = [
        Column::text("Peer"),
        Column::text("State"),
        Column::number("Messages out"),
        Column::number("Messages in"),
        Column::number("Bytes out"),
        Column::number("Bytes in"),
        Column::number("Waiting"),
        Column::number("Wait"),
    ];
    let row = |link: &LinkReport| {
        let rates = rates.links.get(&link.peer).copied().unwrap_or_default();
        [
            peer(nodes, link.peer),
            if link.is_up { Cell::state("up", Tone::Good) } else { Cell::state("down", Tone::Bad) },
            show::rate(rates.crossed.messages_sent),
            show::rate(rates.crossed.messages_received),
            text::byte_rate(rates.crossed.bytes_sent).into(),
            text::byte_rate(rates.crossed.bytes_received).into(),
            text::size(rates.outbound.depth).into(),
            time(rates.outbound.wait),
        ]
    };
    let by_name = nodes.nodes.iter().filter_map(|it| report.links.iter().find(|link| link.peer == it.node.id));
    Card::new("Links").with(Table::new(columns, by_name.map(row)))
}
