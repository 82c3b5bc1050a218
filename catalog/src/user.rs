//! Users.

use bytes::Bytes;

use crate::{Limits, PasswordHash};

/// Whoever has this name may log in from loopback only.
pub(crate) const GUEST: &str = "guest";

/// Someone who may log in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    /// Its id, never reused. It stays when the user is changed.
    pub id: u64,
    /// The login name.
    pub name: Bytes,
    /// What proves it. Without one, only a certificate does.
    pub password: Option<PasswordHash>,
    /// Only connections from a loopback address may log in.
    pub loopback_only: bool,
    /// Such as `administrator` and `monitoring`, in the order given.
    pub tags: Vec<String>,
    /// On its connections and channels, in the whole cluster.
    pub limits: Limits,
}

impl User {
    /// Whether it has exactly this tag.
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    /// A user with no id yet.
    pub(crate) fn named(name: &str, password: Option<PasswordHash>) -> Self {
        Self { name: name.to_owned().into(), password, loopback_only: name == GUEST, ..Self::default() }
    }
}

/// The administrator whom a new cluster starts with, in place of `guest`.
#[derive(Clone, PartialEq, Eq)]
pub struct FirstUser {
    /// The login name.
    pub name: String,
    /// Only its hash is stored or sent.
    pub password: String,
    /// The vhost that the cluster starts with, in place of `/`.
    pub vhost: Option<String>,
}

impl FirstUser {
    /// The user, with no id yet.
    pub(crate) fn hashed(&self) -> User {
        User::named(&self.name, Some(PasswordHash::argon2(self.password.as_bytes())))
    }
}

impl std::fmt::Debug for FirstUser {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FirstUser").field("name", &self.name).field("vhost", &self.vhost).finish_non_exhaustive()
    }
}
