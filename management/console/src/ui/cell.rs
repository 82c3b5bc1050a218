//! A value as it stands in a table or a list: a run of text, links and badges.

use std::fmt;

use askama::Template;
use askama::filters::HtmlSafe;

use crate::url::Url;
use warren_show::text;

/// What a colour says. Words always say it too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tone {
    #[default]
    Plain,
    Accent,
    Good,
    Warn,
    Bad,
}

impl fmt::Display for Tone {
    /// Its class in the stylesheet.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Plain => "neutral",
            Self::Accent => "accent",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        })
    }
}

/// A link that reads as a command.
#[derive(Clone)]
pub(crate) struct Action {
    pub label: &'static str,
    pub url: Url,
    pub tone: Tone,
    /// It leads to a form, which the script shows in a dialog.
    pub asks: bool,
}

impl Action {
    pub(crate) fn go(label: &'static str, url: Url) -> Self {
        Self { label, url, tone: Tone::Plain, asks: false }
    }

    pub(crate) fn ask(label: &'static str, url: Url) -> Self {
        Self { asks: true, ..Self::go(label, url) }
    }

    pub(crate) fn create(label: &'static str, url: Url) -> Self {
        Self { tone: Tone::Accent, ..Self::ask(label, url) }
    }

    pub(crate) fn destroy(label: &'static str, url: Url) -> Self {
        Self { tone: Tone::Bad, ..Self::ask(label, url) }
    }
}

#[derive(Clone)]
enum Part {
    Text(String),
    Quiet(String),
    Remark(String),
    Code(String),
    Link(String, Url),
    Badge(String, Tone),
    State(String, Tone),
    Pair(String, String),
    /// In percent.
    Meter(u8, Tone),
    Action(Action),
    /// Nobody answered for it.
    Unknown,
}

#[derive(Clone, Default, Template)]
#[template(path = "cell.html")]
pub(crate) struct Cell {
    parts: Vec<Part>,
}

impl HtmlSafe for Cell {}

impl Cell {
    fn of(part: Part) -> Self {
        Self { parts: vec![part] }
    }

    pub(crate) fn text(text: impl AsRef<[u8]>) -> Self {
        if text.as_ref().is_empty() { Self::default() } else { Self::of(Part::Text(text::line(text))) }
    }

    pub(crate) fn quiet(text: impl AsRef<[u8]>) -> Self {
        Self::of(Part::Quiet(text::line(text)))
    }

    /// Small print on lines of its own, which wraps rather than widen its column.
    pub(crate) fn remark(text: impl AsRef<[u8]>) -> Self {
        Self::of(Part::Remark(text::line(text)))
    }

    /// Text in which every character counts, such as a key or a pattern.
    pub(crate) fn code(text: impl AsRef<[u8]>) -> Self {
        if text.as_ref().is_empty() { Self::quiet("(empty)") } else { Self::of(Part::Code(text::line(text))) }
    }

    pub(crate) fn link(text: impl AsRef<[u8]>, url: Url) -> Self {
        Self::of(Part::Link(text::line(text), url))
    }

    pub(crate) fn badge(text: impl AsRef<[u8]>, tone: Tone) -> Self {
        Self::of(Part::Badge(text::line(text), tone))
    }

    /// A badge for each flag that is set.
    pub(crate) fn flags<const N: usize>(flags: [(bool, &str); N]) -> Self {
        flags.into_iter().filter(|flag| flag.0).map(|flag| Self::badge(flag.1, Tone::Plain)).collect()
    }

    pub(crate) fn state(text: impl AsRef<[u8]>, tone: Tone) -> Self {
        Self::of(Part::State(text::line(text), tone))
    }

    /// A name and its value, on a line of their own.
    pub(crate) fn pair(name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self::of(Part::Pair(text::line(name), text::line(value)))
    }

    /// A bar that is this full.
    pub(crate) fn meter(fraction: f64) -> Self {
        let tone = if fraction < 0.9 { Tone::Accent } else { Tone::Warn };
        Self::of(Part::Meter((fraction.clamp(0.0, 1.0) * 100.0).round() as u8, tone))
    }

    /// A figure that a node had to answer for. One that is missing never shows as zero.
    pub(crate) fn known<T, C: Into<Self>>(value: Option<T>, show: impl FnOnce(T) -> C) -> Self {
        value.map_or(Self::of(Part::Unknown), |value| show(value).into())
    }

    pub(crate) fn and(mut self, more: impl Into<Self>) -> Self {
        self.parts.extend(more.into().parts);
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// What tells its row from the others when the order changes.
    pub(super) fn key(&self) -> Option<&Url> {
        self.parts.iter().find_map(|part| if let Part::Link(_, url) = part { Some(url) } else { None })
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        if number == 0 { Self::quiet("0") } else { Self::text(text::count(number)) }
    }
}

impl From<Action> for Cell {
    fn from(action: Action) -> Self {
        Self::of(Part::Action(action))
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map(Into::into).unwrap_or_default()
    }
}

impl FromIterator<Cell> for Cell {
    fn from_iter<I: IntoIterator<Item = Cell>>(cells: I) -> Self {
        cells.into_iter().fold(Self::default(), Self::and)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_lets_markup_through() {
        let text = "<x y=\"'>";
        let url = Url::named("user", text);
        let parts =
            [Cell::text(text), Cell::quiet(text), Cell::code(text), Cell::link(text, url), Cell::pair(text, text)];
        let html = Cell::from_iter(parts)
            .and(Cell::remark(text))
            .and(Cell::badge(text, Tone::Bad))
            .and(Cell::state(text, Tone::Bad))
            .to_string();
        assert_eq!(html.matches("&#60;x y=&#34;&#39;&#62;").count(), 9);
        assert!(!html.contains("<x"));
    }
}
