//! The route of a message, as a tree that grows to the right from the exchange that it is published to.

use askama::Template;

use super::curve;
use crate::url::Url;
use warren_show::text;

const TILE_WIDTH: i32 = 190;
const TILE_HEIGHT: i32 = 44;
/// Between tiles, where a binding's key is written.
const GAP_WIDTH: i32 = 196;
/// Beside the end of a branch, where there is room to say why it is taken or not. A letter is at most this wide.
const REMARK_COLUMNS: usize = 70;
const LETTER_WIDTH: i32 = 7;
const ROW_HEIGHT: i32 = 54;

/// An exchange or a queue.
pub(crate) struct Stop {
    pub name: String,
    pub kind: String,
    pub url: Option<Url>,
    pub branches: Vec<Branch>,
}

/// A binding, or the way to an alternate exchange.
pub(crate) struct Branch {
    pub label: String,
    /// Why the message takes it, or does not.
    pub remark: String,
    pub taken: bool,
    pub to: Stop,
}

struct Tile {
    x: i32,
    y: i32,
    name: String,
    kind: String,
    url: Option<Url>,
    reached: bool,
}

struct Hop {
    path: String,
    /// Where it ends.
    x: i32,
    y: i32,
    label: String,
    remark: String,
    tip: String,
    taken: bool,
}

#[derive(Default, Template)]
#[template(path = "route.html")]
pub(crate) struct Route {
    width: i32,
    height: i32,
    tiles: Vec<Tile>,
    hops: Vec<Hop>,
}

impl Route {
    pub(crate) fn from(start: Stop) -> Self {
        let mut route = Self::default();
        route.place(start, 1, true);
        route
    }

    /// Puts a stop in the next free row, which its first branch shares.
    fn place(&mut self, Stop { name, kind, url, branches }: Stop, x: i32, reached: bool) {
        let y = self.height + 1;
        self.width = self.width.max(x + TILE_WIDTH + 1);
        self.tiles.push(Tile { x, y, name, kind, url, reached });
        if branches.is_empty() {
            self.height += ROW_HEIGHT;
        }
        for Branch { label, remark, taken, to } in branches {
            let end = (x + TILE_WIDTH + GAP_WIDTH, self.height + 1 + TILE_HEIGHT / 2);
            let path = curve((x + TILE_WIDTH, y + TILE_HEIGHT / 2), end, 0, GAP_WIDTH - 52);
            let tip = format!("{label}\n{remark}");
            let remark = if to.branches.is_empty() { text::clip(&remark, REMARK_COLUMNS) } else { String::new() };
            self.width = self.width.max(end.0 + TILE_WIDTH + LETTER_WIDTH * (remark.chars().count() as i32 + 2));
            self.hops.push(Hop { path, x: end.0, y: end.1, label, remark, tip, taken });
            self.place(to, end.0, taken);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stop(name: &str, branches: impl IntoIterator<Item = (bool, Stop)>) -> Stop {
        let branch = |(taken, to)| Branch { label: "<key>".to_owned(), remark: String::new(), taken, to };
        Stop {
            name: name.to_owned(),
            kind: String::new(),
            url: None,
            branches: branches.into_iter().map(branch).collect(),
        }
    }

    #[test]
    fn each_end_of_the_route_has_its_own_row() {
        let inner = stop("inner", [(true, stop("a", [])), (false, stop("b", []))]);
        let route = Route::from(stop("start", [(true, inner), (false, stop("<c>", []))]));
        let cell = |tile: &Tile| (tile.x / (TILE_WIDTH + GAP_WIDTH), tile.y / ROW_HEIGHT, tile.reached);
        let cells = Vec::from_iter(route.tiles.iter().map(cell));
        assert_eq!(cells, [(0, 0, true), (1, 0, true), (2, 0, true), (2, 1, false), (1, 2, false)]);
        assert!(
            route.tiles.iter().all(|tile| tile.x + TILE_WIDTH < route.width && tile.y + TILE_HEIGHT < route.height)
        );
        assert!(!route.to_string().contains("<c>") && !route.to_string().contains("<key>"));
    }
}
