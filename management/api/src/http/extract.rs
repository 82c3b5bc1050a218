//! What handlers take from a request: the login, and the body.

use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use warren_access::Origin;

use crate::{Api, Caller, Error, Result};

/// The largest body of any request but a publish or an import: twice what an AMQP frame can hold of arguments.
pub(crate) const MAX_BODY_BYTES: usize = 256 * 1024;
/// How long a body may take to arrive, or wait for its turn if it is large. Then the request gets 408.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// The API, and who has logged in to it.
pub(crate) struct Call(pub(crate) Api, pub(crate) Caller);

impl FromRequestParts<Api> for Call {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self> {
        let Credentials { name, password, origin } = Credentials::of(parts)?;
        Ok(Self(api.clone(), api.login(&name, &password, origin).await?))
    }
}

/// Who a request says that it is from.
pub(crate) struct Credentials<'a> {
    pub(crate) name: Vec<u8>,
    pub(crate) password: Vec<u8>,
    pub(crate) origin: &'a Origin,
}

impl<'a> Credentials<'a> {
    pub(crate) fn of(parts: &'a Parts) -> Result<Self> {
        if is_cross_site(&parts.headers) {
            return Err(Error::new(StatusCode::FORBIDDEN, "forbidden", "another site's page may not call this API"));
        }
        let (credentials, origin) =
            credentials(&parts.headers).zip(parts.extensions.get::<Origin>()).ok_or_else(Error::not_authenticated)?;
        let mut halves = credentials.splitn(2, |&byte| byte == b':').map(<[u8]>::to_vec);
        let (name, password) = halves.next().zip(halves.next()).ok_or_else(Error::not_authenticated)?;
        Ok(Self { name, password, origin })
    }
}

fn credentials(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

/// A browser adds the credentials that it remembers to whatever a page sends, but says where that page is from.
/// Other clients send neither header.
pub fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let text = |name| headers.get(name)?.to_str().ok();
    let is_own = || Some(text(ORIGIN)?.split_once("://")?.1.eq_ignore_ascii_case(text(HOST)?));
    headers.contains_key(ORIGIN) && is_own() != Some(true)
}

/// A body that is a JSON object. An empty body counts as an empty object.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequest<Api> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, api: &Api) -> Result<Self> {
        Upload::read(api, request, MAX_BODY_BYTES).await?.json().map(Self)
    }
}

/// A whole body. Only a few large ones are in memory at a time, so keep it until the request is done.
pub struct Upload {
    /// All of it.
    pub bytes: Bytes,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Upload {
    /// Reads a body of at most `max_bytes`. One that says that it is larger is refused before any of it is read.
    pub async fn read(api: &Api, request: Request, max_bytes: usize) -> Result<Self> {
        let too_large = || {
            let reason = format_args!("the body may have {max_bytes} bytes");
            Error::new(StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large", reason)
        };
        if request.body().size_hint().lower() > max_bytes as u64 {
            return Err(too_large());
        }
        let read = async {
            let (mut chunks, mut bytes, mut turn) = (request.into_body().into_data_stream(), Vec::new(), None);
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|error| Error::bad_request(format_args!("cannot read the body: {error}")))?;
                match bytes.len() + chunk.len() {
                    size if size > max_bytes => return Err(too_large()),
                    size if size > MAX_BODY_BYTES && turn.is_none() => turn = api.turn_to_upload().await,
                    _ => {}
                }
                bytes.extend_from_slice(&chunk);
            }
            Ok(Self { bytes: bytes.into(), _turn: turn })
        };
        timeout(BODY_TIMEOUT, read).await.unwrap_or_else(|_| {
            let reason = format_args!("the body has not come within {BODY_TIMEOUT:?}");
            Err(Error::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", reason))
        })
    }

    /// The body as a JSON object.
    pub(crate) fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let text = match self.bytes.trim_ascii_start() {
            [] => b"{}",
            [b'{', ..] => &self.bytes[..],
            _ => return Err(Error::bad_request("not_json: the body must be a JSON object")),
        };
        serde_json::from_slice(text).map_err(|error| match error.is_data() {
            true => Error::bad_request(error),
            false => Error::bad_request(format_args!("not_json: {error}")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_from_elsewhere_is_cross_site() {
        let check = |extra: &[(&'static str, &str)]| {
            let all = extra.iter().chain(&[("host", "mq:15672")]);
            is_cross_site(&all.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect())
        };
        assert!(!check(&[]) && !check(&[("origin", "http://MQ:15672")]) && !check(&[("sec-fetch-site", "none")]));
        assert!(!check(&[("origin", "https://proxy"), ("sec-fetch-site", "same-origin")]));
        for origin in ["null", "http://mq", "http://mq:15672.example", ""] {
            assert!(check(&[("origin", origin)]), "{origin}");
        }
        assert!(check(&[("sec-fetch-site", "same-site")]) && check(&[("sec-fetch-site", "cross-site")]));
    }
}
