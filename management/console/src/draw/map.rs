//! The map of the cluster.
//!
//! It has a column for each step of a message's way and a band for each site. A node has a tile in each column that it
//! works in, and a front has two, one at either end, so that messages only ever run from left to right.

use std::collections::BTreeMap;

use askama::Template;

use super::curve;
use crate::ui::Tone;
use crate::url::Url;
use warren_show::text;

const WIDTH: i32 = 1160;
const MARGIN: i32 = 16;
const TILE_WIDTH: i32 = 176;
const TILE_HEIGHT: i32 = 80;
const ROW_HEIGHT: i32 = TILE_HEIGHT + 26;
const COLUMN_WIDTH: i32 = (WIDTH - 2 * MARGIN - TILE_WIDTH) / 3;
const HEADINGS_HEIGHT: i32 = 26;
/// The straight start of a wire, where its rate is written.
const LEAD_WIDTH: i32 = 50;
/// A side of a tile has room for the rates of this many wires. With more, each wire's tip still gives its own.
const MAX_LABELS: usize = 5;

/// A column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Receive,
    Route,
    Queue,
    Deliver,
}

const HEADINGS: [&str; 4] = ["Fronts, receiving", "Routers", "Queue nodes", "Fronts, delivering"];

/// A node at one step.
pub(crate) struct Station {
    pub node: String,
    pub site: Option<String>,
    pub step: Step,
    pub url: Url,
    pub health: String,
    pub tone: Tone,
    /// `None` if it does not answer.
    pub load: Option<Load>,
    /// The stage, if the cluster's bottleneck is here.
    pub bottleneck: Option<String>,
}

pub(crate) struct Load {
    pub figure: String,
    pub detail: String,
    /// The part of its time that it works.
    pub busy: f64,
}

impl Load {
    fn bar(&self, width: i32) -> i32 {
        (self.busy.clamp(0.0, 1.0) * f64::from(width)).round() as i32
    }
}

/// What passes between two stations, which are given by their places in the list.
pub(crate) struct Link {
    pub from: usize,
    pub to: usize,
    pub carries: Carries,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Carries {
    /// For each second.
    Messages(f64),
    /// It is down.
    Nothing,
}

struct Band {
    y: i32,
    height: i32,
    title: String,
}

struct Tile {
    x: i32,
    y: i32,
    station: Station,
}

impl Tile {
    fn tone(&self) -> Tone {
        if self.station.bottleneck.is_some() { Tone::Warn } else { self.station.tone }
    }

    /// What is written above it.
    fn flag(&self) -> Option<String> {
        let Station { bottleneck, load, tone, health, .. } = &self.station;
        let trouble = (load.is_some() && *tone != Tone::Good).then(|| health.clone());
        bottleneck.as_ref().map(|stage| format!("Bottleneck: {stage}")).or(trouble)
    }
}

struct Wire {
    key: String,
    class: &'static str,
    path: String,
    width: f64,
    flowing: bool,
    tip: String,
}

struct Label {
    x: i32,
    y: i32,
    text: String,
    /// It ends at `x`.
    before: bool,
}

#[derive(Template)]
#[template(path = "map.html")]
pub(crate) struct Map {
    height: i32,
    headings: Vec<(i32, &'static str)>,
    bands: Vec<Band>,
    tiles: Vec<Tile>,
    wires: Vec<Wire>,
    labels: Vec<Label>,
}

fn column_x(step: usize) -> i32 {
    MARGIN + step as i32 * COLUMN_WIDTH
}

impl Map {
    /// Stations keep their order within a column of a site.
    pub(crate) fn new(stations: Vec<Station>, links: &[Link]) -> Self {
        let tiles =
            Vec::from_iter(stations.into_iter().map(|it| Tile { x: column_x(it.step as usize), y: 0, station: it }));
        let headings =
            HEADINGS.iter().enumerate().map(|(step, &title)| (column_x(step) + TILE_WIDTH / 2, title)).collect();
        let mut map =
            Self { height: HEADINGS_HEIGHT, headings, bands: Vec::new(), tiles, wires: Vec::new(), labels: Vec::new() };
        map.stack_sites();
        map.connect(links);
        map
    }

    fn stack_sites(&mut self) {
        let mut sites = BTreeMap::<_, [Vec<usize>; 4]>::new();
        for (index, Tile { station, .. }) in self.tiles.iter().enumerate() {
            sites.entry(station.site.clone()).or_default()[station.step as usize].push(index);
        }
        let is_one_place = sites.keys().all(Option::is_none);
        for (site, columns) in sites {
            let rows = columns.iter().map(Vec::len).max().unwrap_or(0) as i32;
            let top = self.height + if is_one_place { 26 } else { 38 };
            for column in &columns {
                let centred = top + (rows - column.len() as i32) * ROW_HEIGHT / 2;
                column.iter().zip(0..).for_each(|(&tile, row)| self.tiles[tile].y = centred + row * ROW_HEIGHT);
            }
            let title = site.map_or(if is_one_place { "" } else { "No site" }.to_owned(), |it| format!("Site {it}"));
            let bottom = top + rows * ROW_HEIGHT;
            self.bands.push(Band { y: self.height, height: bottom - self.height, title });
            self.height = bottom + 8;
        }
    }

    /// For each link, the height at which it meets its `near` tile, and how many links share that side. They are spread
    /// along it in the order of their `far` ends, so that they do not cross there.
    fn ports(&self, links: &[&Link], near: fn(&Link) -> usize, far: fn(&Link) -> usize) -> Vec<(i32, usize)> {
        let mut order = Vec::from_iter(0..links.len());
        order.sort_by_key(|&link| (near(links[link]), self.tiles[far(links[link])].y));
        let mut ports = vec![(0, 0); links.len()];
        for side in order.chunk_by(|&a, &b| near(links[a]) == near(links[b])) {
            for (&link, place) in side.iter().zip(0..) {
                let offset = TILE_HEIGHT * (2 * place + 1) / (2 * side.len() as i32);
                ports[link] = (self.tiles[near(links[link])].y + offset, side.len());
            }
        }
        ports
    }

    fn connect(&mut self, links: &[Link]) {
        let (onward, others): (Vec<_>, Vec<_>) =
            links.iter().partition(|it| self.tiles[it.from].x < self.tiles[it.to].x);
        let exits = self.ports(&onward, |link| link.from, |link| link.to);
        let entries = self.ports(&onward, |link| link.to, |link| link.from);
        for ((link, (start, sharing)), (end, _)) in onward.into_iter().zip(exits).zip(entries) {
            let (x, to) = (self.tiles[link.from].x + TILE_WIDTH, &self.tiles[link.to]);
            let class = if to.station.step == Step::Deliver { "flowing series-1" } else { "flowing series-0" };
            let path = curve((x, start), (to.x, end), LEAD_WIDTH, 8);
            self.add(link, class, path, (sharing <= MAX_LABELS).then_some((x + 6, start - 5, false)));
        }
        // Neighbours in a column are joined across the gap between them. Other peers are joined around the left side.
        for link in others {
            let (from, to) = (&self.tiles[link.from], &self.tiles[link.to]);
            let is_down = from.y < to.y;
            let (start, end) = if is_down { (from.y + TILE_HEIGHT, to.y) } else { (from.y, to.y + TILE_HEIGHT) };
            if from.x == to.x && (from.y - to.y).abs() == ROW_HEIGHT {
                let x = from.x + if is_down { 20 } else { 10 };
                let label = if is_down {
                    (x + 7, start.midpoint(end) + 4, false)
                } else {
                    (x - 7, start.midpoint(end) + 4, true)
                };
                self.add(link, "flowing series-3", format!("M{x} {start}V{end}"), Some(label));
            } else {
                let inset = if is_down { 6 } else { -6 };
                let (start, end, bulge) = (start - inset, end + inset, from.x.min(to.x) - 34 - inset);
                let path = format!("M{} {start}C{bulge} {start} {bulge} {end} {} {end}", from.x, to.x);
                // The two directions share a middle, so one is written above it and the other below.
                self.add(link, "flowing series-3", path, Some((bulge + 4, start.midpoint(end) + 4 + inset, true)));
            }
        }
    }

    fn add(&mut self, link: &Link, class: &'static str, path: String, label: Option<(i32, i32, bool)>) {
        let (from, to) = (&self.tiles[link.from].station, &self.tiles[link.to].station);
        let (weight, rate) = match link.carries {
            Carries::Messages(rate) => (rate, text::rate(rate)),
            Carries::Nothing => (0.0, "down".to_owned()),
        };
        let flowing = weight >= 0.05;
        let way = if from.node == to.node {
            format!("Within {}", from.node)
        } else {
            format!("{} to {}", from.node, to.node)
        };
        self.wires.push(Wire {
            key: format!("{} {}", link.from, link.to),
            class: if flowing {
                class
            } else if link.carries == Carries::Nothing {
                "broken"
            } else {
                "idle"
            },
            path,
            width: 1.0 + weight.max(1.0).log10() * 0.45,
            flowing,
            tip: format!("{way}: {rate}"),
        });
        self.labels.extend(label.filter(|_| flowing).map(|(x, y, before)| Label { x, y, text: rate, before }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn station(node: &str, site: Option<&str>, step: Step) -> Station {
        let load = Some(Load { figure: String::new(), detail: String::new(), busy: 0.5 });
        let (node, site, health) = (node.to_owned(), site.map(str::to_owned), "up".to_owned());
        Station { url: Url::named("node", &node), node, site, step, health, tone: Tone::Good, load, bottleneck: None }
    }

    #[test]
    fn tiles_lie_apart_and_inside_their_sites() {
        let steps = [Step::Receive, Step::Route, Step::Queue, Step::Deliver];
        let sites = [None, Some("east"), Some("west")];
        let stations = (0..50).map(|index| station("node", sites[index % 7 % 3], steps[index % 5 % 4]));
        let map = Map::new(stations.collect(), &[]);
        for (index, tile) in map.tiles.iter().enumerate() {
            let band = &map.bands[sites.iter().position(|site| *site == tile.station.site.as_deref()).unwrap()];
            assert!(band.y < tile.y && tile.y + TILE_HEIGHT < band.y + band.height && tile.x + TILE_WIDTH < WIDTH);
            assert!(map.tiles[..index].iter().all(|other| other.x != tile.x || (other.y - tile.y).abs() >= ROW_HEIGHT));
        }
    }

    #[test]
    fn a_wire_says_whether_it_flows_idles_or_is_down() {
        let routers = ["a", "b", "c"].map(|node| station(node, None, Step::Route));
        let stations = [station("front", None, Step::Receive)].into_iter().chain(routers).collect();
        let carried = [Carries::Messages(12_300.0), Carries::Messages(0.0), Carries::Nothing];
        let map = Map::new(
            stations,
            &Vec::from_iter(carried.into_iter().zip(1..).map(|(carries, to)| Link { from: 0, to, carries })),
        );
        let wires = Vec::from_iter(map.wires.iter().map(|wire| (wire.class, wire.tip.as_str())));
        let expected =
            [("flowing series-0", "front to a: 12.3k/s"), ("idle", "front to b: 0/s"), ("broken", "front to c: down")];
        assert_eq!(wires, expected);
        assert_eq!(Vec::from_iter(map.labels.iter().map(|label| &label.text)), ["12.3k/s"]);
    }

    #[test]
    fn wires_around_a_tile_have_their_rates_one_under_the_other() {
        let stations = ["a", "b", "c"].map(|node| station(node, None, Step::Queue));
        let links =
            [(2, 0, 7.0), (0, 2, 9.0)].map(|(from, to, rate)| Link { from, to, carries: Carries::Messages(rate) });
        let map = Map::new(stations.into(), &links);
        let [up, down] = &map.labels[..] else { panic!("{} labels", map.labels.len()) };
        assert_eq!([&up.text, &down.text], ["7/s", "9/s"]);
        assert!(down.y - up.y > 11 && up.x.max(down.x) < map.tiles[1].x);
    }

    #[test]
    fn the_bottleneck_is_marked_in_words() {
        let slow = Station { bottleneck: Some("disk".to_owned()), ..station("slow", Some("<east>"), Step::Queue) };
        let html = Map::new(vec![slow], &[]).to_string();
        assert!(html.contains("Bottleneck: disk") && !html.contains("<east>"));
    }
}
