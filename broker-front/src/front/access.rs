//! What a front does when a login has been checked, and when users or permissions change.

use std::sync::Arc;

use warren_access::LoginError;
use warren_catalog::{Change, Update, User};

use super::Front;
use crate::ConnectionId;

impl Front {
    /// Takes in the verdict that an [`crate::Effect::CheckLogin`] asked for.
    pub fn handle_login(&mut self, id: ConnectionId, verdict: Result<Arc<User>, LoginError>) {
        self.with_connection(id, |connection, hub| connection.handle_login(hub, verdict));
    }

    /// Follows an update that the definitions have just taken in.
    pub(super) fn review_access(&mut self, update: &Update) {
        let is_snapshot = update.snapshot.is_some();
        if self.hub.definitions.access_changed_at() != update.index {
            return;
        }
        self.hub.permits.forget();
        if self.hub.seat.shard == 0 {
            self.hub.seat.census.review(&self.hub.definitions, update);
        }
        if is_snapshot || update.changes.iter().any(|it| matches!(it, Change::UserRemoved(_) | Change::VhostRemoved(_)))
        {
            self.with_each_connection(|connection, hub| connection.client.check_standing(hub));
            self.hub.tally.forget_vhosts(|id| self.hub.definitions.vhost_by_id(id).is_some());
        }
    }
}
