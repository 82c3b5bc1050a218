//! The console as HTTP. A page answers GET and changes nothing. A command answers GET with its form, and POST by doing it.

mod assets;
mod headers;
mod login;
mod params;
mod session;
mod visit;

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::from_fn;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use warren_management::{Api, Caller, Error, Result};

pub(crate) use assets::{ICON, SCRIPT, STYLESHEET};
pub(crate) use params::Params;
use session::Sessions;
pub(crate) use visit::{Done, Visit};

use crate::pages;
use crate::ui::{Account, Document, Note, Page, Tone};
use crate::url::{ROOT, Url};

/// The largest form: room for a message or a definitions file of several megabytes, once a browser has encoded it.
const MAX_FORM_BYTES: usize = 16 << 20;

/// The console's routes: `/`, and everything under `/console`.
///
/// Requests must carry their `warren_access::Origin` as an extension, as the API's server sees to.
pub fn router(api: Api) -> Router {
    let Routes(pages) = pages::routes(Routes(Router::new()));
    pages
        .route(ROOT, get(async || Redirect::to(Url::home().as_str())))
        .route(Url::of("login").path(), get(login::ask).post(login::log_in))
        .route(Url::of("logout").path(), post(login::log_out))
        .route(
            &format!("{ROOT}/{{*unknown}}"),
            get(async |visit: Visit| visit.answer(Err(Error::missing("There is no such page.")))),
        )
        .merge(assets::routes())
        .layer(from_fn(headers::finish))
        .with_state(Console { api, sessions: Arc::new(Mutex::new(Sessions::new())) })
}

#[derive(Clone)]
pub(crate) struct Console {
    api: Api,
    sessions: Arc<Mutex<Sessions<Login>>>,
}

/// What a session remembers.
struct Login {
    /// As of the login.
    caller: Caller,
    /// What came of the last command, until a page has shown it.
    notice: Option<Note>,
}

impl Console {
    fn sessions(&self) -> MutexGuard<'_, Sessions<Login>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A function from a visit to its outcome.
pub(crate) trait Handler<T> {
    /// Gives all the same type. Otherwise axum's layers would be compiled again for each.
    fn erased(self) -> Erased<T>;
}

type Erased<T> = Arc<dyn Fn(Visit) -> Pin<Box<dyn Future<Output = Result<T>> + Send>> + Send + Sync>;

impl<T, F: Future<Output = Result<T>> + Send + 'static, H: Fn(Visit) -> F + Send + Sync + 'static> Handler<T> for H {
    fn erased(self) -> Erased<T> {
        Arc::new(move |visit| Box::pin(self(visit)))
    }
}

/// Every route that is added here needs a login, and every command a token.
pub(crate) struct Routes(Router<Console>);

impl Routes {
    pub(crate) fn home(self, page: impl Handler<Page>) -> Self {
        self.add(Url::home(), shown(page.erased()))
    }

    pub(crate) fn page(self, name: &str, page: impl Handler<Page>) -> Self {
        self.add(Url::of(name), shown(page.erased()))
    }

    pub(crate) fn command(self, name: &str, form: impl Handler<Page>, command: impl Handler<Done>) -> Self {
        self.add(Url::of(name), shown(form.erased()).merge(done(command.erased())))
    }

    /// A file to save.
    pub(crate) fn download(self, name: &str, file: impl Handler<Response>) -> Self {
        let file = file.erased();
        let send = move |visit: Visit| async move {
            file(visit.clone()).await.unwrap_or_else(|error| visit.answer(Err(error)))
        };
        self.add(Url::of(name), get(send))
    }

    fn add(self, url: Url, methods: MethodRouter<Console>) -> Self {
        Self(self.0.route(url.path(), methods))
    }
}

fn shown(page: Erased<Page>) -> MethodRouter<Console> {
    get(move |visit: Visit| async move { visit.answer(page(visit.clone()).await) })
}

fn done(command: Erased<Done>) -> MethodRouter<Console> {
    post(move |visit: Visit, request: Request| async move {
        let outcome = match visit.with_form(request).await {
            Ok((visit, _upload)) => command(visit).await,
            Err(error) => Err(error),
        };
        outcome.map_or_else(|error| visit.answer(Err(error)), |done| visit.conclude(done))
    })
}

fn respond(status: StatusCode, page: Page, account: Option<Account>) -> Response {
    (status, Html(Document { page, account }.to_string())).into_response()
}

/// The status for a failure, a title, and its cause.
fn explain(error: &Error) -> (StatusCode, &'static str, Note) {
    // The API's 401 asks for credentials in a header, which no browser should be led to try.
    let status = if error.status == StatusCode::UNAUTHORIZED { StatusCode::FORBIDDEN } else { error.status };
    let title = match status {
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => "Not available",
        _ => "Refused",
    };
    let reason = if *error == Error::not_found() { "It does not exist, or not any more." } else { &error.reason };
    (status, title, Note::new(Tone::Bad, "", reason))
}
