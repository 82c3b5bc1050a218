//! What operators ask of the catalog. They name things, so an edit can refer to what an earlier one makes.

use crate::{Bind, DeclareExchange, DeclareQueue, Limit, PasswordHash, QueueKind, Setting, SettingKey};

/// An operator's change. One that names what does not exist is refused with 404, and an invalid one with 406.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Makes a vhost with its built-in exchanges, or changes what is given of one that exists.
    SetVhost {
        /// Its name.
        name: String,
        /// What it is for.
        description: Option<String>,
        /// Its tags.
        tags: Option<Vec<String>>,
        /// The type of its queues that are declared with none.
        default_queue_type: Option<QueueKind>,
        /// A user who gets full permissions in it, if it is new.
        creator: Option<String>,
    },
    /// Deletes a vhost and all that is in it.
    DeleteVhost(String),
    /// Makes or changes a user.
    SetUser {
        /// Its name.
        name: String,
        /// What becomes of its password.
        password: NewPassword,
        /// All of its tags.
        tags: Vec<String>,
    },
    /// Deletes a user and its permissions.
    DeleteUser(String),
    /// Sets or clears one limit.
    SetLimit {
        /// Whose.
        of: Limited,
        /// Which.
        limit: Limit,
        /// The most that is allowed. Zero allows none, and a negative number any.
        value: Option<i64>,
    },
    /// Makes or replaces a permission, a policy or a parameter.
    Set(Setting),
    /// Deletes one.
    Clear(SettingKey),
    /// Deletes one if it is still just like this, and otherwise does nothing.
    Retire(Setting),
    /// Declares an exchange, as a client would.
    DeclareExchange {
        /// The name of its vhost, in place of the id in the request.
        vhost: String,
        /// The request.
        exchange: DeclareExchange,
    },
    /// Declares a queue, as a client would. It cannot be exclusive.
    DeclareQueue {
        /// The name of its vhost, in place of the id in the request.
        vhost: String,
        /// The request.
        queue: DeclareQueue,
    },
    /// Binds, as a client would.
    Bind {
        /// The name of its vhost, in place of the id in the request.
        vhost: String,
        /// The request.
        binding: Bind,
    },
}

/// What an edit does to a user's password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NewPassword {
    /// It stays. A new user gets none.
    Keep,
    /// No password lets the user in.
    Clear,
    /// This replaces it.
    Set(PasswordHash),
}

/// Who has a limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limited {
    /// The vhost with this name.
    Vhost(String),
    /// The user with this name.
    User(String),
}

impl Edit {
    /// Whether it only frees space, and so has no place in an import.
    pub(crate) fn is_deletion(&self) -> bool {
        matches!(self, Self::DeleteVhost(_) | Self::DeleteUser(_) | Self::Clear(_) | Self::Retire(_))
    }
}
