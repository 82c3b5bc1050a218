//! What a catalog starts with.

use std::sync::Arc;

use super::{Registration, State};
use crate::user::GUEST;
use crate::{Change, ClusterId, PasswordHash, Permission, User, Vhost};

impl State {
    /// The first session's id is the only randomness at hand.
    ///
    /// A log of format 1 is replayed through here, and its later entries name ids. So this must use up the same ones
    /// as it did then, which is why settings are numbered apart.
    pub(super) fn found(&mut self, founder: &Registration) {
        self.head.cluster = ClusterId(founder.session.0);
        self.add_vhost(Vhost::named(founder.first_vhost.as_deref().unwrap_or("/")));
        // Everyone knows this password, so a slow hash would protect nothing.
        let hash = PasswordHash::sha256((founder.session.0 as u32).to_le_bytes(), GUEST.as_bytes());
        self.set_user(founder.first_user.as_deref().cloned().unwrap_or_else(|| User::named(GUEST, Some(hash))));
        self.empower_founder();
    }

    /// Brings a restored checkpoint of format 1, which had one user, one vhost and no settings, to the state that
    /// replaying its whole log would give. Returns what has to be stored. No update is made, since later entries of the
    /// log name indexes.
    pub(crate) fn migrate(&mut self) -> Vec<Change> {
        if self.head.last_setting == 0 {
            self.empower_founder();
        }
        std::mem::take(&mut self.unannounced)
    }

    fn empower_founder(&mut self) {
        let (Some(user), Some(vhost)) = (self.view.users().next().cloned(), self.view.vhosts().next().cloned()) else {
            return;
        };
        let description = "Default virtual host".into();
        self.make(Change::VhostSet(Arc::new(Vhost { description, ..Vhost::clone(&vhost) })));
        self.set_user(User { tags: vec!["administrator".into()], ..User::clone(&user) });
        let [user, vhost] = [&user.name, &vhost.name].map(|name| String::from_utf8_lossy(name));
        self.set(Permission::full(&user, &vhost).into());
    }
}
