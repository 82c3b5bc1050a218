//! A whole page: its heading, its cards, and the frame around them.

use askama::Template;

use super::{Action, Cell, Form, Html, Note};
use crate::url::Url;
use warren_show::text;

/// An entry of the menu.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Section {
    Overview,
    Map,
    Queues,
    Exchanges,
    Bindings,
    Shovels,
    Connections,
    Channels,
    Consumers,
    Policies,
    Users,
    Vhosts,
    Permissions,
    Definitions,
}

impl Section {
    /// The one that a page is in. An address starts with the section's title, or with the noun for one of its things.
    pub(crate) fn of(url: &Url) -> Option<Self> {
        Some(match url.path().split('/').nth(2) {
            None => Self::Overview,
            Some("map" | "node") => Self::Map,
            Some("queues" | "queue") => Self::Queues,
            Some("exchanges" | "exchange") => Self::Exchanges,
            Some("bindings" | "binding") => Self::Bindings,
            Some("shovels" | "shovel") => Self::Shovels,
            Some("connections" | "connection") => Self::Connections,
            Some("channels" | "channel") => Self::Channels,
            Some("consumers") => Self::Consumers,
            Some("policies" | "policy") => Self::Policies,
            Some("users" | "user") => Self::Users,
            Some("vhosts" | "vhost") => Self::Vhosts,
            Some("permissions" | "permission") => Self::Permissions,
            Some("definitions") => Self::Definitions,
            Some(_) => return None,
        })
    }

    pub(crate) fn title(self) -> String {
        format!("{self:?}")
    }

    pub(crate) fn url(self) -> Url {
        if self == Self::Overview { Url::home() } else { Url::of(&self.title().to_lowercase()) }
    }
}

#[derive(Template)]
#[template(path = "card.html")]
pub(crate) struct Card {
    title: String,
    remark: String,
    width: &'static str,
    actions: Vec<Action>,
    parts: Vec<Html>,
}

impl Card {
    pub(crate) fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), remark: String::new(), width: "whole", actions: Vec::new(), parts: Vec::new() }
    }

    /// One without a title.
    pub(crate) fn of(part: impl Into<Html>) -> Self {
        Self::new("").with(part)
    }

    pub(crate) fn with(mut self, part: impl Into<Html>) -> Self {
        self.parts.push(part.into());
        self
    }

    pub(crate) fn remark(self, remark: impl Into<String>) -> Self {
        Self { remark: remark.into(), ..self }
    }

    pub(crate) fn action(mut self, action: impl Into<Option<Action>>) -> Self {
        self.actions.extend(action.into());
        self
    }

    pub(crate) fn half(self) -> Self {
        Self { width: "half", ..self }
    }
}

pub(crate) struct Page {
    title: String,
    /// The line under the title.
    about: Cell,
    actions: Vec<Action>,
    parts: Vec<Html>,
    /// The script fetches it again and again.
    live: bool,
}

impl Page {
    /// A page that stays as it was loaded.
    pub(crate) fn still(title: impl AsRef<[u8]>) -> Self {
        Self { title: text::line(title), about: Cell::default(), actions: Vec::new(), parts: Vec::new(), live: false }
    }

    pub(crate) fn live(title: impl AsRef<[u8]>) -> Self {
        Self { live: true, ..Self::still(title) }
    }

    /// A page that is one form, which leads `back` if it is cancelled.
    pub(crate) fn asking(title: impl AsRef<[u8]>, form: Form, back: Url) -> Self {
        Self::still(title).with(Card::of(form.or_back_to(back)).half())
    }

    pub(crate) fn about(self, about: impl Into<Cell>) -> Self {
        Self { about: about.into(), ..self }
    }

    pub(crate) fn action(mut self, action: impl Into<Option<Action>>) -> Self {
        self.actions.extend(action.into());
        self
    }

    pub(crate) fn with(self, part: impl Into<Html>) -> Self {
        self.with_all([part])
    }

    pub(crate) fn with_all(mut self, parts: impl IntoIterator<Item: Into<Html>>) -> Self {
        self.parts.extend(parts.into_iter().map(Into::into));
        self
    }
}

/// Who is logged in, and what they are shown.
pub(crate) struct Account {
    pub user: String,
    /// The node that serves the page.
    pub node: String,
    pub token: String,
    /// In groups.
    pub menu: Vec<Vec<Section>>,
    /// The entry that the page is under.
    pub section: Option<Section>,
    /// What came of their last command.
    pub notice: Option<Note>,
}

#[derive(Template)]
#[template(path = "document.html")]
pub(crate) struct Document {
    pub page: Page,
    pub account: Option<Account>,
}
