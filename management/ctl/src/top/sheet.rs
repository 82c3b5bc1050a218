//! The cluster as lines and tables, whatever they are then drawn on.

use warren_show::stages::{Bottleneck, Load, Messages, Node, Queue, Stage, Stages, State, Totals};
use warren_show::text::{self, counted};

use crate::output;

/// How much a line wants attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    Idle,
    Plain,
    Warning,
    Alarm,
}

pub(crate) struct Column {
    pub heading: &'static str,
    pub is_number: bool,
    /// Where there is too little room, the columns with the highest go first.
    pub dispensable: u8,
}

const fn words(heading: &'static str, dispensable: u8) -> Column {
    Column { heading, is_number: false, dispensable }
}

const fn number(heading: &'static str, dispensable: u8) -> Column {
    Column { heading, is_number: true, dispensable }
}

pub(crate) struct Row {
    pub cells: Vec<String>,
    pub tone: Tone,
    /// Where there is too little room, rows go by their tone, and then the lightest first.
    pub weight: f64,
}

pub(crate) struct Grid {
    pub columns: &'static [Column],
    pub rows: Vec<Row>,
}

impl Grid {
    pub fn text(&self) -> String {
        let headings = Vec::from_iter(self.columns.iter().map(|column| column.heading));
        output::table(&headings, self.rows.iter().map(|row| row.cells.clone()))
    }
}

/// What is wrong with the nodes, in a few words for each.
pub(crate) fn troubles(stages: &Stages) -> Vec<String> {
    let trouble = |node: &Node| match (node.state, &node.load) {
        (State::Down, _) => Some(format!("{} is down", node.name)),
        (State::Silent, _) => Some(format!("{} does not answer", node.name)),
        (State::Up, Some(load)) if !load.alarms.is_empty() => {
            Some(format!("{} is short of {}", node.name, load.alarms.join(" and ")))
        }
        (State::Up, _) => None,
    };
    stages.nodes.iter().filter_map(trouble).collect()
}

/// The lines above the tables, with the most important first.
pub(crate) fn summary(stages: &Stages) -> Vec<(Tone, String)> {
    let Totals { messages, queues, connections, blocked_connections } = stages.totals;
    let troubles = troubles(stages);
    let mut lines =
        Vec::from_iter((!troubles.is_empty()).then(|| (Tone::Alarm, format!("Trouble: {}", troubles.join("; ")))));
    lines.push(match &stages.bottleneck {
        Some(Bottleneck { node, stage, reason }) => (Tone::Warning, format!("Bottleneck: {stage} on {node}: {reason}")),
        None if troubles.is_empty() => (Tone::Plain, "No bottleneck: every stage has room".into()),
        None => (Tone::Plain, "No bottleneck among the nodes that answer".into()),
    });
    let [ready, unacked] = [messages.ready, messages.unacked].map(text::count);
    let [publish, deliver, ack] = [messages.publish_rate, messages.deliver_rate, messages.ack_rate].map(text::rate);
    lines.push((Tone::Plain, format!("In {publish}, out {deliver}, acked {ack}; {ready} ready, {unacked} unacked")));
    let blocked = if blocked_connections > 0 {
        format!(" ({} blocked)", text::count(blocked_connections))
    } else {
        String::new()
    };
    let (queues, consumers) = (counted(queues, "queue"), counted(messages.consumers, "consumer"));
    let counts = format!("{}: {queues}, {consumers}, {}{blocked}", stages.cluster, counted(connections, "connection"));
    lines.push((if blocked_connections > 0 { Tone::Warning } else { Tone::Plain }, counts));
    lines.into_iter().map(|(tone, line)| (tone, text::line(line))).collect()
}

pub(crate) fn nodes(stages: &Stages) -> Grid {
    const COLUMNS: &[Column] = &[
        words("NODE", 0),
        words("ROLES", 4),
        words("STATE", 0),
        number("CPU", 1),
        number("SHARD", 5),
        number("MEMORY", 2),
        number("BUDGET", 3),
        number("DISK-FREE", 6),
        number("CLIENTS", 7),
        number("LINKS-OUT", 8),
        number("UP", 9),
    ];
    let figures = |load: &Load| {
        [
            text::percent(load.cpu),
            text::percent(load.shards.iter().copied().fold(0.0, f64::max)),
            text::size(load.memory_bytes),
            text::percent(load.budget_used_bytes as f64 / load.budget_bytes.max(1) as f64),
            load.disk_free_bytes.map(text::size).unwrap_or_default(),
            text::count(load.connections),
            load.links
                .iter()
                .map(|link| link.byte_rate)
                .reduce(|sum, more| sum + more)
                .map(text::byte_rate)
                .unwrap_or_default(),
            text::span(std::time::Duration::from_secs(load.uptime_seconds)),
        ]
    };
    let row = |node: &Node| {
        let alarms = node.load.as_ref().map_or(&[][..], |load| &load.alarms);
        let (tone, state) = match node.state {
            State::Down => (Tone::Alarm, "DOWN".into()),
            State::Silent => (Tone::Alarm, "SILENT".into()),
            State::Up if !alarms.is_empty() => (Tone::Alarm, format!("LOW:{}", alarms.join(","))),
            State::Up if node.draining => (Tone::Warning, "draining".into()),
            State::Up => (Tone::Plain, "up".into()),
        };
        let cells = [node.name.clone(), node.roles.join(","), state].into_iter();
        let cells = cells.chain(node.load.as_ref().map(figures).unwrap_or_default()).collect();
        Row { cells, tone, weight: node.load.as_ref().map_or(0.0, |load| load.cpu) }
    };
    Grid { columns: COLUMNS, rows: stages.nodes.iter().map(row).collect() }
}

pub(crate) fn stages(stages: &Stages) -> Grid {
    const COLUMNS: &[Column] = &[
        words("NODE", 0),
        words("STAGE", 0),
        number("RATE", 1),
        number("BUSY", 0),
        number("DEPTH", 2),
        number("FULL", 6),
        number("WAIT", 3),
        number("SERVICE", 7),
        number("BATCH", 5),
        number("STALLS", 4),
        number("REFUSED", 4),
    ];
    let row = |node: &Node, stage: &Stage| {
        let is_bottleneck = stages.bottleneck.as_ref().is_some_and(|it| it.node == node.name && it.stage == stage.name);
        let is_idle = stage.rate == 0.0 && stage.depth == 0 && stage.stall_rate + stage.refusal_rate == 0.0;
        let cells = vec![
            node.name.clone(),
            format!("{}{}", stage.name, if is_bottleneck { "*" } else { "" }),
            text::rate(stage.rate),
            text::percent(stage.busy),
            if stage.in_bytes { text::size(stage.depth) } else { text::count(stage.depth) },
            if stage.bound > 0 { text::percent(stage.depth as f64 / stage.bound as f64) } else { String::new() },
            text::delay(stage.wait_seconds),
            text::delay(stage.service_seconds),
            text::short(stage.batch_size.round()),
            text::rate(stage.stall_rate),
            text::rate(stage.refusal_rate),
        ];
        let tone = if is_bottleneck {
            Tone::Warning
        } else if is_idle {
            Tone::Idle
        } else {
            Tone::Plain
        };
        Row { cells, tone, weight: stage.busy }
    };
    let all = stages.nodes.iter().flat_map(|node| node.load.iter().flat_map(|it| &it.stages).map(move |it| (node, it)));
    Grid { columns: COLUMNS, rows: all.map(|(node, stage)| row(node, stage)).collect() }
}

pub(crate) fn queues(stages: &Stages) -> Grid {
    const COLUMNS: &[Column] = &[
        words("QUEUE", 0),
        words("VHOST", 4),
        words("NODE", 5),
        number("IN", 1),
        number("OUT", 1),
        number("ACKED", 6),
        number("READY", 0),
        number("UNACKED", 3),
        number("CONSUMERS", 2),
    ];
    let row = |(rank, queue): (usize, &Queue)| {
        let Messages { ready, unacked, consumers, publish_rate, deliver_rate, ack_rate } = queue.messages;
        let names = [queue.name.clone(), queue.vhost.clone(), queue.node.clone().unwrap_or_default()];
        let rates =
            [publish_rate, deliver_rate, ack_rate].map(|rate| if queue.stale { "?".into() } else { text::rate(rate) });
        let counts = [ready, unacked, consumers].map(|count| text::count(count) + if queue.stale { "?" } else { "" });
        let cells = names.into_iter().chain(rates).chain(counts).collect();
        Row { cells, tone: if queue.stale { Tone::Alarm } else { Tone::Plain }, weight: -(rank as f64) }
    };
    Grid { columns: COLUMNS, rows: stages.queues.iter().enumerate().map(row).collect() }
}

/// The summary and some tables, for a pipe.
pub(crate) fn text(stages: &Stages, grids: &[Grid]) -> String {
    let summary = Vec::from_iter(summary(stages).into_iter().map(|(_, line)| line)).join("\n");
    let tables = grids.iter().filter(|grid| !grid.rows.is_empty()).map(Grid::text);
    Vec::from_iter([summary].into_iter().chain(tables)).join("\n\n")
}
