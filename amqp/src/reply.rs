//! Reply codes, and the close methods that carry them.

use amq_protocol::protocol::{AMQPClass, channel, connection};
use amq_protocol::types::ShortString;

use crate::method::MethodId;

macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u16)]
        pub enum $name {
            $(#[doc = concat!("`", $text, "`.")] $variant = $number,)*
        }

        impl $name {
            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

codes! {
    /// A reason to close one channel.
    ChannelCode {
        AccessRefused = 403 "ACCESS_REFUSED",
        NotFound = 404 "NOT_FOUND",
        ResourceLocked = 405 "RESOURCE_LOCKED",
        PreconditionFailed = 406 "PRECONDITION_FAILED",
    }
}

codes! {
    /// A reason to close a whole connection.
    ConnectionCode {
        ConnectionForced = 320 "CONNECTION_FORCED",
        AccessRefused = 403 "ACCESS_REFUSED",
        FrameError = 501 "FRAME_ERROR",
        SyntaxError = 502 "SYNTAX_ERROR",
        CommandInvalid = 503 "COMMAND_INVALID",
        ChannelError = 504 "CHANNEL_ERROR",
        UnexpectedFrame = 505 "UNEXPECTED_FRAME",
        NotAllowed = 530 "NOT_ALLOWED",
        NotImplemented = 540 "NOT_IMPLEMENTED",
        InternalError = 541 "INTERNAL_ERROR",
    }
}

/// A reply code, which knows what it closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyCode {
    /// It closes a channel.
    Channel(ChannelCode),
    /// It closes the connection.
    Connection(ConnectionCode),
}

impl From<ChannelCode> for ReplyCode {
    fn from(code: ChannelCode) -> Self {
        Self::Channel(code)
    }
}

impl From<ConnectionCode> for ReplyCode {
    fn from(code: ConnectionCode) -> Self {
        Self::Connection(code)
    }
}

impl ReplyCode {
    /// The code's name and then `detail`. A text too long for a short string ends in `...`.
    pub fn text(self, detail: &str) -> String {
        let name = match self {
            Self::Channel(code) => code.name(),
            Self::Connection(code) => code.name(),
        };
        let mut text = format!("{name} - {detail}");
        if text.len() > 255 {
            text.truncate(text.floor_char_boundary(252));
            text.push_str("...");
        }
        text
    }

    /// The `channel.close` or `connection.close` that reports this code, with the method that caused it.
    pub fn close(self, detail: &str, cause: MethodId) -> AMQPClass {
        let (reply_text, class_id, method_id) = (ShortString::truncated(self.text(detail)), cause.class, cause.method);
        match self {
            Self::Channel(code) => {
                let close = channel::Close { reply_code: code as u16, reply_text, class_id, method_id };
                AMQPClass::Channel(channel::AMQPMethod::Close(close))
            }
            Self::Connection(code) => {
                let close = connection::Close { reply_code: code as u16, reply_text, class_id, method_id };
                AMQPClass::Connection(connection::AMQPMethod::Close(close))
            }
        }
    }
}

/// The reply code and text of a `channel.close` or a `connection.close`.
pub fn close_reason(method: &AMQPClass) -> Option<(u16, &str)> {
    match method {
        AMQPClass::Channel(channel::AMQPMethod::Close(channel::Close { reply_code, reply_text, .. }))
        | AMQPClass::Connection(connection::AMQPMethod::Close(connection::Close { reply_code, reply_text, .. })) => {
            Some((*reply_code, reply_text.as_str()))
        }
        _ => None,
    }
}
