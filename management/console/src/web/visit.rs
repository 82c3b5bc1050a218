//! A request from someone who has logged in.

use std::time::Instant;

use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use warren_management::{Api, Caller, Error, Result, Upload};
use warren_show::text;

use super::headers::is_scripted;
use super::session::Secret;
use super::{Console, MAX_FORM_BYTES, Params, explain, login, respond};
use crate::pages;
use crate::ui::{Account, Form, Note, Page, Section, Tone};
use crate::url::Url;

#[derive(Clone)]
pub(crate) struct Visit {
    pub api: Api,
    pub caller: Caller,
    /// What was asked for.
    pub url: Url,
    pub query: Params,
    /// Empty but in a command.
    pub form: Params,
    pub(super) console: Console,
    pub(super) secret: Secret,
    is_scripted: bool,
}

/// What a command has done, and where the browser goes next.
pub(crate) struct Done {
    next: Url,
    notice: Note,
}

impl Done {
    pub(crate) fn new(next: Url, text: impl Into<String>) -> Self {
        Self { next, notice: Note::new(Tone::Good, "Done.", text) }
    }

    /// It did less than the user may have hoped.
    pub(crate) fn partly(next: Url, lead: impl Into<String>, text: impl Into<String>) -> Self {
        Self { next, notice: Note::new(Tone::Warn, lead, text) }
    }
}

impl FromRequestParts<Console> for Visit {
    type Rejection = Redirect;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Redirect> {
        let url = parts.uri.path_and_query().and_then(|it| Url::given(it.as_str())).unwrap_or_else(Url::home);
        let secret = parts.extensions.get().and_then(|origin| login::secret(console, &parts.headers, origin));
        let Some((secret, caller)) = secret.and_then(|secret| Some((secret, resume(console, &secret)?))) else {
            let is_return = parts.method == Method::GET && url != Url::home();
            let login = if is_return { Url::of("login").with("next", url.as_str()) } else { Url::of("login") };
            return Err(Redirect::to(login.as_str()));
        };
        let query = Params::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let (api, console, is_scripted) = (console.api.clone(), console.clone(), is_scripted(&parts.headers));
        Ok(Self { api, caller, url, query, form: Params::default(), console, secret, is_scripted })
    }
}

/// The user of a session, with the tags that they have now. A new password ends it, and so does a new user of that name.
fn resume(console: &Console, secret: &Secret) -> Option<Caller> {
    let earlier = console.sessions().find(secret, Instant::now())?.caller.clone();
    let is_same = |now: &Caller| now.user().id == earlier.user().id && now.user().password == earlier.user().password;
    let caller = console.api.caller(&earlier.name()).ok().filter(is_same);
    if caller.is_none() {
        console.sessions().end(secret);
    }
    caller
}

impl Visit {
    /// The vhost that the page is about.
    pub(crate) fn vhost(&self) -> &str {
        self.query.text("vhost")
    }

    /// The name of what the page is about.
    pub(crate) fn name(&self) -> &str {
        self.query.text("name")
    }

    /// What a form asks for unless its address gives it.
    pub(crate) fn either(&self, name: &str) -> &str {
        self.form.given(name).unwrap_or(self.query.text(name))
    }

    /// The page that a command was begun from, if its address says.
    pub(crate) fn back(&self) -> Option<Url> {
        Url::given(self.query.text("back"))
    }

    /// Another page about the same thing.
    pub(crate) fn beside(&self, page: &str) -> Url {
        Url::within(page, self.vhost(), self.name())
    }

    /// A form that is sent to this page's own address.
    pub(crate) fn new_form(&self, submit: &'static str) -> Form {
        Form::new(self.url.clone(), self.secret.token(), submit)
    }

    /// The same visit with its form, and the turn to hold a body of that size.
    pub(super) async fn with_form(&self, request: Request) -> Result<(Self, Upload)> {
        let (form, upload) = login::read_form(&self.console, Some(self.secret), request, MAX_FORM_BYTES).await?;
        Ok((Self { form, ..self.clone() }, upload))
    }

    pub(super) fn answer(&self, outcome: Result<Page, Error>) -> Response {
        // The list has become shorter since the link to this page of it was made.
        if outcome.as_ref().is_err_and(|error| error.error == "page_out_of_range") {
            return Redirect::to(self.url.without("page").as_str()).into_response();
        }
        let (status, page) = match outcome.map_err(|error| explain(&error)) {
            Ok(page) => (StatusCode::OK, page),
            Err((status, title, note)) => (status, Page::still(title).with(note)),
        };
        let take_notice = || self.console.sessions().find(&self.secret, Instant::now())?.notice.take();
        let account = Account {
            user: text::line(self.caller.name()),
            node: self.api.node_name().to_owned(),
            token: self.secret.token(),
            menu: pages::menu(&self.caller),
            section: Section::of(&self.url),
            notice: if self.is_scripted { None } else { take_notice() },
        };
        respond(status, page, Some(account))
    }

    pub(super) fn conclude(&self, Done { next, notice }: Done) -> Response {
        if let Some(login) = self.console.sessions().find(&self.secret, Instant::now()) {
            login.notice = Some(notice);
        }
        Redirect::to(next.as_str()).into_response()
    }
}
