//! Logging in and out, the cookie, and the check that a form is the console's own.

use std::time::Instant;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use warren_access::Origin;
use warren_management::{Error, Result, Upload, is_cross_site};

use super::session::Secret;
use super::{Console, Login, Params, Visit, explain, respond};
use crate::ui::{Card, Field, Form, Note, Page, Tone};
use crate::url::Url;

/// A name, a password and a token. Nobody who has not logged in may send more.
const MAX_LOGIN_BYTES: usize = 16 * 1024;

/// Whether the browser speaks HTTPS. Whoever sends the header falsely only keeps the cookie from their own browser.
fn is_secure(headers: &HeaderMap, origin: &Origin) -> bool {
    origin.tls.is_some() || headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https")
}

/// Browsers share cookies between a host's ports, so each front has a name of its own for its cookie. It has another
/// for HTTPS, since plain HTTP can neither read nor replace a `Secure` cookie, and could then never log in.
fn cookie_name(console: &Console, is_secure: bool) -> String {
    format!("{}warren-{}", if is_secure { "__Host-" } else { "" }, console.api.node_name())
}

pub(super) fn secret(console: &Console, headers: &HeaderMap, origin: &Origin) -> Option<Secret> {
    let name = cookie_name(console, is_secure(headers, origin));
    let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    Secret::parse(lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?.value())
}

/// `Lax`, so that a link in an alert leads to its page. No GET changes anything.
fn with_cookie(
    console: &Console,
    headers: &HeaderMap,
    origin: &Origin,
    secret: Secret,
) -> impl FnOnce(Response) -> Response + use<> {
    let is_secure = is_secure(headers, origin);
    let cookie = Cookie::build((cookie_name(console, is_secure), secret.reveal())).path("/").http_only(true);
    let cookie = cookie.same_site(SameSite::Lax).secure(is_secure).to_string();
    move |response| ([(SET_COOKIE, cookie)], response).into_response()
}

/// A form, if it was sent from one of this console's pages in the browser that has `secret`.
pub(super) async fn read_form(
    console: &Console,
    secret: Option<Secret>,
    request: Request,
    max_bytes: usize,
) -> Result<(Params, Upload)> {
    let forged = || {
        let reason = "This form is out of date, or was sent from another site. Reload the page, with cookies allowed.";
        Error::new(StatusCode::FORBIDDEN, "forbidden", reason)
    };
    let secret = secret.filter(|_| !is_cross_site(request.headers())).ok_or_else(forged)?;
    let upload = Upload::read(&console.api, request, max_bytes).await?;
    let form = Params::parse(&upload.bytes);
    if secret.accepts(form.text("token")) { Ok((form, upload)) } else { Err(forged()) }
}

fn new_secret() -> Result<Secret> {
    Secret::random().map_err(|_| Error::unavailable("the system gives no random numbers"))
}

/// Where to go after logging in.
fn next(uri: &Uri) -> Url {
    Url::given(Params::parse(uri.query().unwrap_or_default().as_bytes()).text("next")).unwrap_or_else(Url::home)
}

fn page(console: &Console, uri: &Uri, headers: &HeaderMap, origin: &Origin, failure: Option<Error>) -> Response {
    let Ok(secret) = secret(console, headers, origin).map_or_else(new_secret, Ok) else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    // Another site's form comes without the cookie, so a new one would take the place of a session.
    let is_forged = failure.is_some() && is_cross_site(headers);
    let (status, note) = match failure {
        None => (StatusCode::OK, None),
        Some(error) if error == Error::not_authenticated() => {
            let hint = "The name or the password is wrong, or this user may not log in from here.";
            (StatusCode::FORBIDDEN, Some(Note::new(Tone::Bad, "Not logged in.", hint)))
        }
        Some(error) => {
            let (status, _, note) = explain(&error);
            (status, Some(note))
        }
    };
    let form = Form::new(Url::of("login").with("next", next(uri).as_str()), secret.token(), "Log in")
        .with(Field::text("user", "User").completed_as("username").required().focused())
        .with(Field::password("password", "Password").completed_as("current-password").required());
    let page = Page::still("Log in").with_all(note).with(Card::of(form));
    let response = respond(status, page, None);
    if is_forged { response } else { with_cookie(console, headers, origin, secret)(response) }
}

pub(super) async fn ask(
    State(console): State<Console>,
    Extension(origin): Extension<Origin>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    page(&console, &uri, &headers, &origin, None)
}

pub(super) async fn log_in(
    State(console): State<Console>,
    Extension(origin): Extension<Origin>,
    uri: Uri,
    headers: HeaderMap,
    request: Request,
) -> Response {
    let attempt = async {
        let old = secret(&console, &headers, &origin);
        let (form, _) = read_form(&console, old, request, MAX_LOGIN_BYTES).await?;
        let caller = console.api.login(form.text("user").as_bytes(), form.text("password").as_bytes(), &origin).await?;
        // A new secret, so that whoever knew or planted the old one has no share in the session.
        let (new, mut sessions) = (new_secret()?, console.sessions());
        old.inspect(|old| sessions.end(old));
        sessions.begin(&new, &caller.name(), Login { caller, notice: None }, Instant::now());
        Ok(new)
    };
    match attempt.await {
        Ok(new) => with_cookie(&console, &headers, &origin, new)(Redirect::to(next(&uri).as_str()).into_response()),
        Err(error) => page(&console, &uri, &headers, &origin, Some(error)),
    }
}

pub(super) async fn log_out(visit: Visit, request: Request) -> Response {
    if let Err(error) = visit.with_form(request).await {
        return visit.answer(Err(error));
    }
    visit.console.sessions().end(&visit.secret);
    Redirect::to(Url::of("login").as_str()).into_response()
}
