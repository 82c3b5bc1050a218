//! Fits the sheet to a terminal of any size, by leaving out what matters least.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row as TableRow, Table, Wrap};
use warren_show::text;

use super::sheet::{Grid, Row, Tone};

const COLUMN_GAP: u16 = 2;

/// Below this height, the blank lines between tables go.
const ROOMY_LINES: u16 = 20;

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Idle => Style::new().dim(),
        Tone::Plain => Style::new(),
        Tone::Warning => Style::new().fg(Color::Yellow).bold(),
        Tone::Alarm => Style::new().fg(Color::Red).bold(),
    }
}

pub(super) fn draw(frame: &mut Frame<'_>, summary: &[(Tone, String)], grids: &[Grid], keys: &str) {
    let mut area = frame.area();
    let gap = u16::from(area.height >= ROOMY_LINES);
    let mut take = |lines: u16| {
        let taken;
        [taken, area] = Layout::vertical([Constraint::Length(lines), Constraint::Fill(1)]).areas(area);
        taken
    };
    let (width, mut left) = (frame.area().width, frame.area().height);
    for (tone, line) in summary {
        // Only bad news gets a second line, with some slack for breaking it between words.
        let columns = Line::raw(line).width();
        let is_long = *tone >= Tone::Warning && columns > width.into();
        let lines = if is_long { (columns + 8).div_ceil(width.max(1).into()).min(3) as u16 } else { 1 };
        frame.render_widget(Paragraph::new(line.as_str()).style(style(*tone)).wrap(Wrap { trim: true }), take(lines));
        left = left.saturating_sub(lines);
    }
    let wanted = Vec::from_iter(grids.iter().map(|grid| grid.rows.len()));
    for (grid, rows) in
        grids.iter().zip(share(left.saturating_sub(gap), &wanted, 1 + gap)).filter(|(_, rows)| *rows > 0)
    {
        take(gap);
        draw_grid(frame, take(rows + 1), grid, rows.into());
    }
    if gap > 0 {
        frame
            .render_widget(Line::styled(keys, Style::new().dim()), frame.area().rows().next_back().unwrap_or_default());
    }
}

/// Deals `lines` out as rows, one to each table in turn. A table's first row also costs its `overhead`.
fn share(mut lines: u16, wanted: &[usize], overhead: u16) -> Vec<u16> {
    let mut rows = vec![0; wanted.len()];
    loop {
        let before = lines;
        for (rows, &wanted) in rows.iter_mut().zip(wanted) {
            let cost = if *rows == 0 { 1 + overhead } else { 1 };
            if usize::from(*rows) < wanted && cost <= lines {
                (*rows, lines) = (*rows + 1, lines - cost);
            }
        }
        if lines == before {
            return rows;
        }
    }
}

fn draw_grid(frame: &mut Frame<'_>, area: Rect, grid: &Grid, room: usize) {
    let mut kept = Vec::from_iter(grid.rows.iter().enumerate());
    kept.sort_by(|(_, this), (_, other)| other.tone.cmp(&this.tone).then(other.weight.total_cmp(&this.weight)));
    kept.truncate(room);
    kept.sort_by_key(|(position, _)| *position);

    let mut headings = Vec::from_iter(grid.columns.iter().map(|column| column.heading.to_owned()));
    if let Some(first) = headings.first_mut().filter(|_| kept.len() < grid.rows.len()) {
        *first += &format!(" +{}", grid.rows.len() - kept.len());
    }
    let shown = |cell: &String| if cell.is_empty() { "-".into() } else { text::line(cell) };
    let cells = |(_, Row { cells, tone, .. }): (usize, &Row)| (cells.iter().map(shown).collect(), style(*tone));
    let rows: Vec<(Vec<_>, _)> =
        [(headings, Style::new().reversed())].into_iter().chain(kept.into_iter().map(cells)).collect();

    let width_of = |column: usize| {
        let widest = rows.iter().map(|(cells, _)| Line::raw(&cells[column]).width()).max().unwrap_or(0);
        // Numbers get a steady width, so that columns do not jump about, and a long name does not push them all out.
        let steady = if grid.columns[column].is_number && area.width >= 100 { 8 } else { 0 };
        widest.min(usize::from(area.width * 2 / 5).max(8)).max(steady) as u16
    };
    let mut columns = Vec::from_iter((0..grid.columns.len()).map(|column| (column, width_of(column))));
    while columns.iter().map(|(_, width)| u32::from(width + COLUMN_GAP)).sum::<u32>()
        > u32::from(area.width + COLUMN_GAP)
        && let Some(least) = (0..columns.len()).max_by_key(|&position| grid.columns[columns[position].0].dispensable)
    {
        columns.remove(least);
    }
    let row = |(cells, style): &(Vec<String>, Style)| {
        let cell = |&(column, width): &(usize, u16)| {
            let line = Line::raw(text::clip(&cells[column], width.into()));
            if grid.columns[column].is_number { line.right_aligned() } else { line }
        };
        TableRow::new(columns.iter().map(cell)).style(*style)
    };
    let widths = columns.iter().map(|&(_, width)| width);
    frame.render_widget(Table::new(rows.iter().map(row), widths).column_spacing(COLUMN_GAP), area);
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use warren_show::stages::{Bottleneck, Load, Node, Queue, Stage, Stages, State};

    use super::super::sheet;
    use super::*;

    fn cluster() -> Stages {
        let stages = ["decode", "route", "queue", "disk"].map(|name| Stage { name: name.into(), ..Stage::default() });
        let load = Load { stages: stages.into(), ..Load::default() };
        let up = |number| Node { name: format!("node-{number}"), load: Some(load.clone()), ..Node::default() };
        let down = Node { name: "node-lost".into(), state: State::Down, ..Node::default() };
        Stages {
            bottleneck: Some(Bottleneck { node: "node-7".into(), stage: "disk".into(), reason: "it syncs".into() }),
            nodes: (0..9).map(up).chain([down]).collect(),
            queues: vec![Queue { name: format!("\x1b[2J{}", "長".repeat(80)), ..Queue::default() }],
            ..Stages::default()
        }
    }

    fn screen(width: u16, height: u16) -> String {
        let (mut terminal, stages) = (Terminal::new(TestBackend::new(width, height)).unwrap(), cluster());
        let grids = [sheet::nodes(&stages), sheet::stages(&stages), sheet::queues(&stages)];
        terminal.draw(|frame| draw(frame, &sheet::summary(&stages), &grids, "q quits")).unwrap();
        terminal.backend().buffer().content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn a_small_terminal_keeps_the_bottleneck_and_the_node_that_is_down() {
        let screen = screen(44, 11);
        for kept in ["node-lost is down", "Bottleneck: disk on node-7", "DOWN", "disk*", r"\u{1b}[2J", "READY"] {
            assert!(screen.contains(kept), "{kept} in {screen}");
        }
    }

    #[test]
    fn any_size_can_be_drawn_on() {
        for (width, height) in [(0, 0), (1, 1), (3, 40), (200, 2), (20, 5), (400, 100)] {
            assert_eq!(screen(width, height).contains("down"), width >= 20, "{width} by {height}");
        }
    }
}
