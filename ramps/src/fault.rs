//! Why a ramp stopped working.

use std::fmt::Display;

/// What sort of trouble it is, which decides whether the ramp is started again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The other end is down, or the connection was lost.
    Unreachable,
    /// The login, or what it tried, is not allowed.
    Denied,
    /// The queue, exchange or address does not exist.
    NotFound,
    /// The other end turned something down. From a sink that was ready: one of the messages that it had not answered.
    Refused,
    /// What the user gave is of no use, such as a bad line or a file that is in the way. It ends the shovel.
    Input,
    /// A stream broke that cannot be opened again. It ends the shovel.
    Broken,
    /// The source keeps taking back a message that the sink has not taken, and may drop it in the end. It ends the shovel.
    Worn,
    /// Anything else, such as a full disk.
    Failed,
}

/// A failure, in one line that holds no password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Fault {
    /// Its sort.
    pub kind: FaultKind,
    /// Its cause.
    pub text: String,
}

impl FaultKind {
    /// A fault of this kind.
    pub fn because(self, text: impl Display) -> Fault {
        Fault { kind: self, text: text.to_string() }
    }

    /// The kind that an AMQP reply code stands for.
    pub(crate) fn of_reply(code: u16) -> Self {
        match code {
            320 => Self::Unreachable,
            403 | 530 => Self::Denied,
            404 => Self::NotFound,
            405 | 406 => Self::Refused,
            _ => Self::Failed,
        }
    }
}

impl From<warren_client::Error> for Fault {
    fn from(error: warren_client::Error) -> Self {
        use warren_client::Error::*;
        let kind = match error {
            Url | Vhost | TlsSetup(_) => FaultKind::Input,
            Connect { .. } | Handshake { .. } | Lost(_) | HungUp | Silent(_) => FaultKind::Unreachable,
            Closed { code, .. } => FaultKind::of_reply(code),
            Cancelled => FaultKind::NotFound,
            Protocol(_) | Encode(_) => FaultKind::Failed,
        };
        kind.because(error)
    }
}
