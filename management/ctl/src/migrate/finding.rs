//! What an operator should know of a migration, and the words for it.

use std::fmt;

use serde::Serialize;

/// What a finding means for the migration. They are reported in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Effect {
    /// A definition is not carried over.
    LeftOut,
    /// It is carried over, but may not behave as expected.
    Caution,
    /// Messages stay at the source, or may yet appear there.
    Unfinished,
}

/// Scripts rely on the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Stream,
    StreamsByDefault,
    ClientsQueue,
    ExchangeType,
    Binding,
    Federation,
    Shovel,
    Differs,
    Argon2,
    ImportWarning,
    NotDurable,
    TimeToLive,
    Expires,
    DeliveryLimit,
    UserId,
    NarrowPermission,
    NotCarried,
    Uncounted,
    NoAccess,
    NoQueue,
    NoRoom,
    Monopolised,
    Failed,
    Refilled,
    Held,
    Connected,
}

impl Kind {
    pub fn meaning(self) -> (Effect, &'static str) {
        use Effect::*;
        match self {
            Self::Stream => (LeftOut, "Streams are not supported"),
            Self::StreamsByDefault => (LeftOut, "A vhost's default queue type cannot be `stream`"),
            Self::ClientsQueue => {
                (LeftOut, "Exclusive, auto-delete and server-named queues belong to clients, which declare them again")
            }
            Self::ExchangeType => (LeftOut, "The target has no exchanges of these types"),
            Self::Binding => (LeftOut, "One end of these bindings is not carried over"),
            Self::Federation => {
                (LeftOut, "Federation is not supported. A policy loses its keys for that, and goes if it has no others")
            }
            Self::Shovel => {
                (LeftOut, "Shovels would run on both brokers. Use --with-shovels once their addresses suit the target")
            }
            Self::Differs => (LeftOut, "The target has these otherwise, and keeps its own"),
            Self::Argon2 => (Caution, "The target cannot check these users' password hashes, so set them anew there"),
            Self::ImportWarning => (Caution, "The target warns of these definitions"),
            Self::NotDurable => (Caution, "These queues are not durable, so a restart of either broker empties them"),
            Self::TimeToLive => (Caution, "The time to live of messages in these queues starts again at the target"),
            Self::Expires => (Caution, "These queues expire at the target, with their messages, unless they are used"),
            Self::DeliveryLimit => {
                (Caution, "Each interruption counts against the delivery limit of the messages that are on their way")
            }
            Self::UserId => (
                Caution,
                "The target refuses a message with another user's `user_id`, since this login lacks the tag `impersonator`",
            ),
            Self::NarrowPermission => (Caution, "The login's permissions may not cover every queue in these vhosts"),
            Self::NotCarried => (Unfinished, "These queues have messages, and are not carried over"),
            Self::Uncounted => (Unfinished, "The source does not let these queues be read"),
            Self::NoAccess => (Unfinished, "The login has no permissions in these queues' vhosts at the target"),
            Self::NoQueue => (Unfinished, "The target has no lasting queues of these names"),
            Self::NoRoom => (
                Unfinished,
                "The target would drop or refuse messages of these queues. Raise the limits there, or consume some",
            ),
            Self::Monopolised => {
                (Unfinished, "A single active or exclusive consumer has these queues to itself, so stop it first")
            }
            Self::Failed => (Unfinished, "These queues could not be emptied"),
            Self::Refilled => (Unfinished, "These queues were drained several times, and still have messages"),
            Self::Held => (Unfinished, "Clients consume from these queues, or hold messages that they have not acked"),
            Self::Connected => (Unfinished, "Clients are still connected to the source, and may publish more"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Finding {
    pub effect: Effect,
    pub kind: Kind,
    pub vhost: Option<String>,
    /// What it is about, such as `queue orders`. It never has a parameter's value, where passwords are.
    pub subject: String,
    pub detail: Option<String>,
}

impl Finding {
    pub fn new(kind: Kind, vhost: Option<&str>, subject: impl Into<String>) -> Self {
        Self { effect: kind.meaning().0, kind, vhost: vhost.map(String::from), subject: subject.into(), detail: None }
    }

    pub fn with(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.subject)?;
        self.vhost.iter().try_for_each(|vhost| write!(out, " in {vhost}"))?;
        self.detail.iter().try_for_each(|detail| write!(out, ": {detail}"))
    }
}
