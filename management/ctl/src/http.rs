//! Calls to the management API.

use std::error::Error;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::failure::{Exit, Failure, Result};
use crate::login::{Credentials, Login, parse_url};
use crate::output::{self, Column};

pub(crate) const URL_VARIABLE: &str = "WARREN_URL";

/// A million definitions take longer than any other request, so they get this many times as long.
pub(crate) const PATIENCE: u32 = 10;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print the broker's answer as JSON
    #[arg(long)]
    json: bool,
    /// Any front's HTTP address
    #[arg(long, env = URL_VARIABLE, hide_env_values = true, default_value = "http://127.0.0.1:15672", help_heading = "Broker")]
    url: String,
    #[command(flatten)]
    pub login: Login,
}

pub(crate) struct Api {
    client: Client,
    /// Without a login, or a slash at its end.
    pub address: String,
    pub credentials: Credentials,
    /// How long a request may take.
    pub timeout: Duration,
    /// The user wants JSON, and not tables.
    pub json: bool,
}

impl Api {
    pub fn new(Options { json, url, login }: &Options) -> Result<Self> {
        Ok(Self { json: *json, ..Self::at(url, login)? })
    }

    pub fn at(url: &str, login: &Login) -> Result<Self> {
        let (url, is_tls) = parse_url(url, "http")?;
        let client = (Client::builder().tls_backend_preconfigured(login.tls(is_tls)?))
            .redirect(redirect::Policy::none())
            .no_proxy()
            .connect_timeout(login.timeout())
            .build()
            .map_err(Exit::Failed.while_doing("cannot set HTTP up"))?;
        Ok(Self {
            client,
            address: address(&url),
            credentials: login.credentials(&url)?,
            timeout: login.timeout(),
            json: false,
        })
    }

    /// A request for the path under `/api` that has these parts, which may be any names.
    pub fn request(&self, method: Method, parts: &[&str]) -> Result<RequestBuilder> {
        let mut url = format!("{}/api", self.address);
        for part in parts {
            // However they are encoded, these would turn the path into that of something else.
            if matches!(*part, "" | "." | "..") {
                return Err(Exit::Usage.because(format_args!("{part:?} cannot be used as a name over HTTP")));
            }
            url.push('/');
            url.extend(utf8_percent_encode(part, UNRESERVED));
        }
        let request = self.client.request(method, url).timeout(self.timeout).header(CONTENT_TYPE, "application/json");
        Ok(request.basic_auth(&self.credentials.user, Some(&self.credentials.password)))
    }

    /// Anything but success is a failure.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let path = response.url().path().to_owned();
        let body: Value = response.json().await.unwrap_or_default();
        let reason = body["reason"].as_str().map_or_else(|| status.to_string(), String::from);
        Err(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let reason = reason.replace("Not_Authorized", "the login was refused; check the name and the password");
                Exit::Denied.because(format_args!("access is denied to {:?}: {reason}", self.credentials.user))
            }
            StatusCode::NOT_FOUND => Exit::NotFound.because(not_found(&path, reason)),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Exit::Degraded.because(reason),
            _ if status.is_client_error() => Exit::Refused.because(reason),
            _ => Exit::Failed.because(format_args!("{} answered: {reason}", self.address)),
        })
    }

    pub fn unreachable(&self, error: &reqwest::Error) -> Failure {
        let cause = std::iter::successors(Some::<&dyn Error>(error), |&error| error.source()).last().unwrap_or(error);
        Exit::Unreachable.because(format_args!("cannot reach {}: {cause}", self.address))
    }

    /// The answer to a request, which is `null` if it has no body.
    pub async fn answer<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let body = self.send(request).await?.bytes().await.map_err(|error| self.unreachable(&error))?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(
            Exit::Failed.while_doing(format_args!("{} does not answer as a management API does", self.address)),
        )
    }

    pub async fn get<T: DeserializeOwned>(&self, parts: &[&str]) -> Result<T> {
        self.answer(self.request(Method::GET, parts)?).await
    }

    pub async fn put(&self, parts: &[&str], body: Value) -> Result {
        self.send(self.request(Method::PUT, parts)?.body(body.to_string())).await.map(drop)
    }

    pub async fn delete(&self, parts: &[&str]) -> Result {
        self.send(self.request(Method::DELETE, parts)?).await.map(drop)
    }

    /// Prints items as the user wants them.
    pub fn print(&self, columns: &[Column], items: Vec<Value>) -> Result {
        if self.json { output::json(&items.into()) } else { output::say(&output::items_table(columns, &items)) }
    }

    /// Prints the whole list at a path.
    pub async fn list(&self, parts: &[&str], columns: &[Column]) -> Result {
        self.print(columns, self.get(parts).await?)
    }
}

/// Says what the API has not found at a path, which its `reason` seldom does.
fn not_found(path: &str, reason: String) -> String {
    let parts = path.split('/').skip_while(|part| *part != "api").skip(1);
    let parts = Vec::from_iter(parts.map(|part| percent_decode_str(part).decode_utf8_lossy()));
    let kind = parts.first().and_then(|kinds| kinds.strip_suffix('s'));
    match (kind, &parts[..]) {
        _ if reason.starts_with("no ") => reason,
        (Some("queue" | "exchange"), [_, vhost, _, ..]) if reason == "vhost_not_found" => format!("no vhost {vhost:?}"),
        (Some(kind @ ("queue" | "exchange")), [_, vhost, name, ..]) => format!("no {kind} {name:?} in vhost {vhost:?}"),
        (Some(kind @ ("user" | "vhost" | "connection")), [_, name]) => format!("no {kind} {name:?}"),
        _ => format!("not found: {}", parts.join(" ")),
    }
}

const UNRESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The path stays, for a broker behind a proxy's prefix.
fn address(url: &Url) -> String {
    let path = url.path().trim_end_matches('/');
    format!("{}{}", url.origin().ascii_serialization(), path.strip_suffix("/api").unwrap_or(path))
}
