//! Why a channel or a connection is closed.

use std::borrow::Cow;
use std::fmt;

use warren_amqp::protocol::AMQPClass;
use warren_amqp::{ChannelCode, ConnectionCode, MethodId, ReplyCode, close_reason};
use warren_catalog::Refusal;

/// What a client is told with a close. It is boxed so that results on the message path stay small.
#[derive(Debug)]
pub(crate) struct Fault(Box<Cause>);

#[derive(Debug)]
struct Cause {
    code: ReplyCode,
    detail: String,
    method: MethodId,
}

impl Fault {
    #[cold]
    pub fn new(code: impl Into<ReplyCode>, detail: impl fmt::Display) -> Self {
        Self(Box::new(Cause { code: code.into(), detail: detail.to_string(), method: MethodId::default() }))
    }

    pub fn precondition(detail: impl fmt::Display) -> Self {
        Self::new(ChannelCode::PreconditionFailed, detail)
    }

    pub fn not_implemented(detail: impl fmt::Display) -> Self {
        Self::new(ConnectionCode::NotImplemented, detail)
    }

    /// For a frame whose contents do not parse.
    pub fn syntax(error: impl fmt::Display) -> Self {
        Self::new(ConnectionCode::SyntaxError, error)
    }

    /// Names the method that caused it.
    pub fn during(mut self, method: MethodId) -> Self {
        self.0.method = method;
        self
    }

    pub fn closes_connection(&self) -> bool {
        matches!(self.0.code, ReplyCode::Connection(_))
    }

    /// The `channel.close` or `connection.close` that reports it.
    pub fn to_close(&self) -> AMQPClass {
        self.0.code.close(&self.0.detail, self.0.method)
    }
}

/// Quoted and escaped for a log, since it repeats what clients send.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0.code.text(&self.0.detail))
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let code: ReplyCode = match refusal.code {
            403 => ChannelCode::AccessRefused.into(),
            404 => ChannelCode::NotFound.into(),
            405 => ChannelCode::ResourceLocked.into(),
            406 => ChannelCode::PreconditionFailed.into(),
            503 => ConnectionCode::CommandInvalid.into(),
            530 => ConnectionCode::NotAllowed.into(),
            540 => ConnectionCode::NotImplemented.into(),
            _ => ConnectionCode::InternalError.into(),
        };
        Self::new(code, refusal.text.split_once(" - ").map_or(&*refusal.text, |(_, detail)| detail))
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        refusal_in(&fault.to_close()).unwrap_or(Self { code: 541, text: fault.0.detail })
    }
}

/// What a `channel.close` or a `connection.close` says.
pub(crate) fn refusal_in(method: &AMQPClass) -> Option<Refusal> {
    close_reason(method).map(|(code, text)| Refusal { code, text: text.into() })
}

/// A client's bytes, for a reply text.
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}
