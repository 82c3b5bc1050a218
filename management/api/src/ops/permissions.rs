//! Permissions and topic permissions. Only administrators see or change them.

use serde::Serialize;
use warren_catalog::{Permission, SettingKey, TopicPermission};

use crate::list::own_row;
use crate::{Api, Caller, Error, ListQuery, Listing, Put, Result, Tag};

/// What a user may do in a vhost.
#[derive(Clone, Debug, Serialize)]
pub struct PermissionView {
    pub user: String,
    pub vhost: String,
    pub configure: String,
    pub write: String,
    pub read: String,
}

/// The keys that a user may use with a topic exchange.
#[derive(Clone, Debug, Serialize)]
pub struct TopicPermissionView {
    pub user: String,
    pub vhost: String,
    pub exchange: String,
    pub write: String,
    pub read: String,
}

own_row!(PermissionView: vhost; user);
own_row!(TopicPermissionView: vhost, exchange; user);

/// Whose permissions are wanted, and where. What is named must exist.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grants<'a> {
    pub vhost: Option<&'a str>,
    pub user: Option<&'a str>,
}

impl Grants<'_> {
    fn cover(self, vhost: &str, user: &str) -> bool {
        self.vhost.is_none_or(|it| it == vhost) && self.user.is_none_or(|it| it == user)
    }
}

impl Api {
    fn check_grants(&self, caller: &Caller, Grants { vhost, user }: Grants<'_>, missing: Error) -> Result<()> {
        caller.require(Tag::Administrator)?;
        let view = self.view();
        let has_vhost = vhost.is_none_or(|name| view.vhost(name.as_bytes()).is_some());
        if has_vhost && user.is_none_or(|name| view.user(name.as_bytes()).is_some()) { Ok(()) } else { Err(missing) }
    }

    fn check_grantee(&self, caller: &Caller, vhost: &str, user: &str) -> Result<()> {
        self.check_grants(
            caller,
            Grants { vhost: Some(vhost), user: Some(user) },
            Error::bad_request("vhost_or_user_not_found"),
        )
    }

    /// Permissions. A search looks at their users.
    pub fn permissions(
        &self,
        caller: &Caller,
        grants: Grants<'_>,
        query: &ListQuery,
    ) -> Result<Listing<PermissionView>> {
        self.check_grants(caller, grants, Error::not_found())?;
        let view = self.view();
        let views = view.permissions().filter(|it| grants.cover(&it.vhost, &it.user)).map(|it| {
            let [configure, write, read] = [&it.configure, &it.write, &it.read].map(ToString::to_string);
            PermissionView { user: it.user.clone(), vhost: it.vhost.clone(), configure, write, read }
        });
        query.list_views(views.collect())
    }

    /// Lets a user into a vhost, with these patterns for configure, write and read.
    pub async fn put_permission(&self, caller: &Caller, vhost: &str, user: &str, patterns: [&str; 3]) -> Result<Put> {
        self.check_grantee(caller, vhost, user)?;
        self.set(Permission::new(user, vhost, patterns)?).await
    }

    /// Shuts a user out of a vhost.
    pub async fn delete_permission(&self, caller: &Caller, vhost: &str, user: &str) -> Result<()> {
        caller.require(Tag::Administrator)?;
        self.clear(SettingKey::permission(user, vhost)).await
    }

    /// Topic permissions. A search looks at their users.
    pub fn topic_permissions(
        &self,
        caller: &Caller,
        grants: Grants<'_>,
        query: &ListQuery,
    ) -> Result<Listing<TopicPermissionView>> {
        self.check_grants(caller, grants, Error::not_found())?;
        let view = self.view();
        let views = view.topic_permissions().filter(|it| grants.cover(&it.vhost, &it.user)).map(|it| {
            let [user, vhost, exchange, write, read] =
                [&it.user, &it.vhost, &it.exchange, &it.write, &it.read].map(String::clone);
            TopicPermissionView { user, vhost, exchange, write, read }
        });
        query.list_views(views.collect())
    }

    /// Narrows a user's keys on an exchange to these patterns for write and read.
    pub async fn put_topic_permission(
        &self,
        caller: &Caller,
        vhost: &str,
        user: &str,
        exchange: &str,
        patterns: [&str; 2],
    ) -> Result<Put> {
        self.check_grantee(caller, vhost, user)?;
        self.set(TopicPermission::new(user, vhost, exchange, patterns)?).await
    }

    /// Lifts a user's topic permission on an exchange, or all of them in the vhost.
    pub async fn delete_topic_permissions(
        &self,
        caller: &Caller,
        vhost: &str,
        user: &str,
        exchange: Option<&str>,
    ) -> Result<()> {
        let all =
            self.topic_permissions(caller, Grants { vhost: Some(vhost), user: Some(user) }, &ListQuery::default())?;
        let doomed = Vec::from_iter(all.items.filter(|it| exchange.is_none_or(|exchange| exchange == it.exchange)));
        doomed.first().ok_or_else(Error::not_found)?;
        for permission in doomed {
            self.clear(SettingKey::topic_permission(user, vhost, &permission.exchange)).await?;
        }
        Ok(())
    }
}
