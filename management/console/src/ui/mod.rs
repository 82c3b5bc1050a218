//! The parts that pages are made of. Each has a template, and the templates are the only source of markup.

mod cell;
mod form;
mod page;
mod table;

use std::fmt;

use askama::Template;
use askama::filters::HtmlSafe;

pub(crate) use cell::{Action, Cell, Tone};
pub(crate) use form::{Bar, Field, Form};
pub(crate) use page::{Account, Card, Document, Page, Section};
pub(crate) use table::{Column, Pager, Table};

/// What a template has rendered. There is no other way to make one, so it can be put in a page as it is.
pub(crate) struct Html(String);

impl<T: Template> From<T> for Html {
    fn from(part: T) -> Self {
        Self(part.to_string())
    }
}

impl fmt::Display for Html {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl HtmlSafe for Html {}

/// Something that the reader should know, in a coloured box.
#[derive(Template)]
#[template(path = "note.html")]
pub(crate) struct Note {
    tone: Tone,
    lead: String,
    text: String,
}

impl Note {
    pub(crate) fn new(tone: Tone, lead: impl Into<String>, text: impl Into<String>) -> Self {
        Self { tone, lead: lead.into(), text: text.into() }
    }
}

/// Why there is nothing to show.
#[derive(Template)]
#[template(source = r#"<p class="empty">{{ self.0 }}</p>"#, ext = "html")]
pub(crate) struct Empty(pub String);

/// A sentence or two of explanation.
#[derive(Template)]
#[template(source = r#"<p class="prose">{{ self.0 }}</p>"#, ext = "html")]
pub(crate) struct Prose(pub &'static str);

/// Labelled values.
#[derive(Template)]
#[template(path = "facts.html")]
pub(crate) struct Facts {
    class: &'static str,
    items: Vec<(String, Cell)>,
}

impl Facts {
    /// One to a line.
    pub(crate) fn list() -> Self {
        Self { class: "facts", items: Vec::new() }
    }

    /// Side by side, and large.
    pub(crate) fn figures() -> Self {
        Self { class: "figures", items: Vec::new() }
    }

    /// With one more, unless it is empty.
    pub(crate) fn with(mut self, label: impl Into<String>, value: impl Into<Cell>) -> Self {
        self.items.extend(Some((label.into(), value.into())).filter(|(_, value)| !value.is_empty()));
        self
    }
}
