//! What a user may do in a vhost.

use std::fmt;

use crate::{Pattern, Refusal};

/// A kind of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Declaring and deleting.
    Configure,
    /// Publishing, and being the destination of a binding.
    Write,
    /// Consuming, purging, and being the source of a binding.
    Read,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        })
    }
}

/// Lets a user into a vhost, and names the queues and exchanges that it may use there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    /// The user's name.
    pub user: String,
    /// The vhost's name.
    pub vhost: String,
    /// What it may declare and delete.
    pub configure: Pattern,
    /// What it may write to.
    pub write: Pattern,
    /// What it may read from.
    pub read: Pattern,
}

impl Permission {
    /// From the patterns for configure, write and read.
    pub fn new(user: &str, vhost: &str, patterns: [&str; 3]) -> Result<Self, Refusal> {
        let [configure, write, read] = patterns.map(Pattern::new);
        Ok(Self { user: user.into(), vhost: vhost.into(), configure: configure?, write: write?, read: read? })
    }

    pub(crate) fn stored(user: &str, vhost: &str, patterns: [&str; 3]) -> Self {
        let [configure, write, read] = patterns.map(Pattern::stored);
        Self { user: user.into(), vhost: vhost.into(), configure, write, read }
    }

    pub(crate) fn full(user: &str, vhost: &str) -> Self {
        Self::stored(user, vhost, [".*"; 3])
    }

    /// Whether it covers this name.
    #[inline]
    pub fn allows(&self, access: Access, name: &[u8]) -> bool {
        match access {
            Access::Configure => covers(&self.configure, name),
            Access::Write => covers(&self.write, name),
            Access::Read => covers(&self.read, name),
        }
    }
}

/// Narrows the keys that a user may publish and bind with, on one topic exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicPermission {
    /// The user's name.
    pub user: String,
    /// The vhost's name.
    pub vhost: String,
    /// The exchange's name. It need not exist.
    pub exchange: String,
    /// The routing keys that it may publish with, as given.
    pub write: String,
    /// The keys that it may bind with, as given.
    pub read: String,
    /// Both, with `{username}` and `{vhost}` filled in.
    expanded: [Pattern; 2],
}

impl TopicPermission {
    /// From the patterns for write and read.
    pub fn new(user: &str, vhost: &str, exchange: &str, patterns: [&str; 2]) -> Result<Self, Refusal> {
        patterns.iter().try_for_each(|text| Pattern::new(text).map(drop))?;
        let permission = Self::stored(user, vhost, exchange, patterns);
        permission.expanded.iter().try_for_each(|pattern| Pattern::new(pattern.as_str()).map(drop))?;
        Ok(permission)
    }

    pub(crate) fn stored(user: &str, vhost: &str, exchange: &str, patterns: [&str; 2]) -> Self {
        // Escaping also keeps a name that holds `{vhost}` from being expanded in its turn.
        let [own_name, own_vhost] = [user, vhost].map(fancy_regex::escape);
        let expand =
            |text: &str| Pattern::stored(&text.replace("{username}", &own_name).replace("{vhost}", &own_vhost));
        let ([write, read], expanded) = (patterns.map(String::from), patterns.map(expand));
        Self { user: user.into(), vhost: vhost.into(), exchange: exchange.into(), write, read, expanded }
    }

    /// Whether it covers this key. Nothing about a topic is configured.
    #[inline]
    pub fn allows(&self, access: Access, key: &[u8]) -> bool {
        let [write, read] = &self.expanded;
        match access {
            Access::Configure => false,
            Access::Write => covers(write, key),
            Access::Read => covers(read, key),
        }
    }
}

/// In a permission, the empty pattern stands for `^$`.
#[inline]
fn covers(pattern: &Pattern, name: &[u8]) -> bool {
    if pattern.as_str().is_empty() { name.is_empty() } else { pattern.is_match(name) }
}
