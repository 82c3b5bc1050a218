//! Whether a user may do a thing. Every way into the broker asks here.

use std::sync::Arc;

use warren_proto::VhostId;

use super::{strip_name, text};
use crate::{Access, Definitions, Refusal, Vhost};

/// What a permission calls the default exchange.
const DEFAULT_EXCHANGE: &[u8] = b"amq.default";

/// What a name is the name of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ResourceKind {
    /// A queue.
    Queue,
    /// An exchange.
    Exchange,
}

impl Definitions {
    /// The vhost, if `user` has a permission in it. The refusal is 530.
    pub fn check_vhost_access(&self, user: &[u8], vhost: &[u8]) -> Result<&Arc<Vhost>, Refusal> {
        let (name, user_name) = (text(vhost), text(user));
        let vhost = self.vhost(vhost).ok_or_else(|| Refusal::not_allowed(format_args!("vhost {name} not found")))?;
        self.permission(user, vhost.id).map(|_| vhost).ok_or_else(|| {
            Refusal::not_allowed(format_args!("access to vhost '{name}' refused for user '{user_name}'"))
        })
    }

    /// Refuses with 403 unless `user` may use the queue or exchange that a client calls `name`. It need not exist.
    pub fn check_permission(
        &self,
        user: &[u8],
        vhost: VhostId,
        access: Access,
        kind: ResourceKind,
        name: &[u8],
    ) -> Result<(), Refusal> {
        let name = strip_name(name);
        let name = if kind == ResourceKind::Exchange && name.is_empty() { DEFAULT_EXCHANGE } else { &name };
        if self.permission(user, vhost).is_some_and(|permission| permission.allows(access, name)) {
            return Ok(());
        }
        let resource = match kind {
            ResourceKind::Queue => self.queue_resource(vhost, name),
            ResourceKind::Exchange => self.exchange_resource(vhost, name),
        };
        Err(Refusal::access_refused(format_args!("{access} access to {resource} refused for user '{}'", text(user))))
    }

    /// Refuses with 403 if a topic permission keeps `user` from publishing (write) or binding (read) with `key`.
    /// It adds to [`Self::check_permission`], and passes wherever [`Self::topic_permission`] finds none.
    pub fn check_topic_permission(
        &self,
        user: &[u8],
        vhost: VhostId,
        access: Access,
        exchange: &[u8],
        key: &[u8],
    ) -> Result<(), Refusal> {
        if self.topic_permission(user, vhost, exchange).is_none_or(|permission| permission.allows(access, key)) {
            return Ok(());
        }
        let (key, user, resource) = (text(key), text(user), self.exchange_resource(vhost, exchange));
        Err(Refusal::access_refused(format_args!(
            "{access} access to topic '{key}' in {resource} refused for user '{user}'"
        )))
    }
}
