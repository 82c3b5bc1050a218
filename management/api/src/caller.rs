//! Who is asking, and what their tags allow.

use std::sync::Arc;

use warren_catalog::{Definitions, User, Vhost};

use crate::{Error, Result};

/// What a user's tags open. An administrator has them all, and each of the others includes `Management`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// The API itself: the vhosts in which the user has permissions, and the user's own connections.
    Management,
    /// Policies and parameters, in those vhosts.
    Policymaker,
    /// Nodes, the figures of every vhost, and everyone's connections.
    Monitoring,
    /// Everything but messages and resources, for which permissions are still needed.
    Administrator,
}

/// A user who has logged in, and has at least [`Tag::Management`].
#[derive(Clone, Debug)]
pub struct Caller(Arc<User>);

impl Caller {
    pub(crate) fn new(user: Arc<User>) -> Result<Self> {
        let caller = Self(user);
        caller.require(Tag::Management).map(|()| caller)
    }

    /// The user, as of the login.
    pub fn user(&self) -> &Arc<User> {
        &self.0
    }

    /// The user's name.
    pub fn name(&self) -> String {
        crate::json::text(&self.0.name)
    }

    /// Whether the user's tags open this.
    pub fn has(&self, tag: Tag) -> bool {
        let openers: &[&str] = match tag {
            Tag::Management => &["management", "policymaker", "monitoring"],
            Tag::Policymaker => &["policymaker"],
            Tag::Monitoring => &["monitoring"],
            Tag::Administrator => &[],
        };
        self.0.has_tag("administrator") || openers.iter().any(|opener| self.0.has_tag(opener))
    }

    /// Refuses a caller whose tags do not open this.
    pub fn require(&self, tag: Tag) -> Result<()> {
        let reason = match tag {
            _ if self.has(tag) => return Ok(()),
            Tag::Management => "Not management user",
            Tag::Policymaker => "User not authorised to access object",
            Tag::Monitoring => "Not monitor user",
            Tag::Administrator => "Not administrator user",
        };
        Err(Error::not_authorised(reason))
    }

    /// Refuses a caller who is not `user`, and lacks `tag`.
    pub(crate) fn require_self_or(&self, user: &[u8], tag: Tag) -> Result<()> {
        let is_allowed = self.is_self_or(user, tag);
        if is_allowed { Ok(()) } else { Err(Error::not_authorised("User not authorised to access object")) }
    }

    pub(crate) fn is_self_or(&self, user: &[u8], tag: Tag) -> bool {
        self.0.name == user || self.has(tag)
    }

    /// The vhost with this name, if the caller may look into it.
    pub fn vhost(&self, definitions: &Definitions, name: &str) -> Result<Arc<Vhost>> {
        self.vhost_or(definitions, name, Tag::Administrator)
    }

    /// The vhost with this name or, with no name, every vhost that the caller may look into.
    pub fn vhosts(&self, definitions: &Definitions, name: Option<&str>) -> Result<Vec<Arc<Vhost>>> {
        self.vhosts_or(definitions, name, Tag::Administrator)
    }

    /// Like [`Self::vhosts`], where `tag` is enough to see them all.
    pub(crate) fn vhosts_or(&self, definitions: &Definitions, name: Option<&str>, tag: Tag) -> Result<Vec<Arc<Vhost>>> {
        match name {
            Some(name) => Ok(vec![self.vhost_or(definitions, name, tag)?]),
            None => Ok(definitions.vhosts().filter(|vhost| self.sees(definitions, vhost, tag)).cloned().collect()),
        }
    }

    fn vhost_or(&self, definitions: &Definitions, name: &str, tag: Tag) -> Result<Arc<Vhost>> {
        match definitions.vhost(name.as_bytes()) {
            None => Err(Error::missing("vhost_not_found")),
            Some(vhost) if self.sees(definitions, vhost, tag) => Ok(vhost.clone()),
            Some(_) => Err(Error::not_authorised("User not authorised to access virtual host")),
        }
    }

    fn sees(&self, definitions: &Definitions, vhost: &Vhost, tag: Tag) -> bool {
        self.has(tag) || definitions.permission(&self.0.name, vhost.id).is_some()
    }
}
