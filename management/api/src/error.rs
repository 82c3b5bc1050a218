//! Why a request failed, in RabbitMQ's terms.

use std::fmt::Display;

use axum::http::StatusCode;
use serde::Serialize;
use warren_access::{LoginError, SessionError};
use warren_catalog::Refusal;

/// The result of an operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. Its JSON is the body of the reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{reason}")]
pub struct Error {
    /// The status of the reply.
    #[serde(skip)]
    pub status: StatusCode,
    /// The kind of failure, which programs match on.
    pub error: &'static str,
    /// The cause, for people. It may quote what the caller sent, but never a password.
    pub reason: String,
}

impl Error {
    /// Any failure.
    pub fn new(status: StatusCode, error: &'static str, reason: impl Display) -> Self {
        Self { status, error, reason: reason.to_string() }
    }

    /// The request makes no sense, or conflicts with what exists.
    pub fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    /// The caller is known, and may not do this. RabbitMQ says so with 401.
    pub fn not_authorised(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    /// The caller is not known.
    pub fn not_authenticated() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized")
    }

    /// The thing that the path names does not exist.
    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    /// Something that the request needs does not exist.
    pub fn missing(reason: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", reason)
    }

    /// The same request may succeed later.
    pub fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    /// The same failure, for a request whose path names the thing that may be missing.
    pub(crate) fn in_path(self) -> Self {
        if self.status == StatusCode::NOT_FOUND { Self::not_found() } else { self }
    }

    /// What an AMQP reply code and its whole text come to.
    pub(crate) fn of_reply(code: u16, text: &str) -> Self {
        let reason = text.split_once(" - ").map_or(text, |(_, reason)| reason);
        match code {
            403 => Self::not_authorised(text),
            404 => Self::missing(reason),
            320 | 506 | 541 => Self::unavailable(reason),
            _ => Self::bad_request(reason),
        }
    }
}

impl From<crate::json::Misfit> for Error {
    fn from(misfit: crate::json::Misfit) -> Self {
        Self::bad_request(misfit)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::of_reply(refusal.code, &refusal.text)
    }
}

impl From<SessionError> for Error {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Refused { code, text } => Self::of_reply(code, &text),
            other => Self::unavailable(other),
        }
    }
}

impl From<LoginError> for Error {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::Refused => Self::not_authenticated(),
            LoginError::Busy => Self::unavailable(error),
        }
    }
}
