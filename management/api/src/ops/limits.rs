//! Limits on vhosts and users.

use serde::Serialize;
use warren_catalog::{Edit, Json, Limit, Limited, Limits};

use crate::json::text;
use crate::list::Row;
use crate::{Api, Caller, Error, ListQuery, Listing, Result, Tag};

/// The limits of a vhost, or else of a user.
#[derive(Clone, Debug, Serialize)]
pub struct LimitsView {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Such as `{"max-connections": 500}`.
    pub value: Json,
}

impl LimitsView {
    fn new(vhost: Option<&[u8]>, user: Option<&[u8]>, limits: &Limits) -> Option<Self> {
        (!limits.0.is_empty()).then(|| Self { vhost: vhost.map(text), user: user.map(text), value: limits.to_json() })
    }
}

impl Row for LimitsView {
    fn place(&self) -> impl Ord {
        (&self.vhost, &self.user)
    }

    fn names(&self) -> impl IntoIterator<Item = &[u8]> {
        self.vhost.iter().chain(&self.user).map(String::as_bytes)
    }
}

impl Api {
    /// The limits of a vhost, or of all that the caller can list. One with none is left out.
    pub fn vhost_limits(&self, caller: &Caller, vhost: Option<&str>, query: &ListQuery) -> Result<Listing<LimitsView>> {
        let view = self.view();
        let vhosts = caller.vhosts_or(&view, vhost, Tag::Monitoring)?;
        query.list_views(
            vhosts.iter().filter_map(|it| LimitsView::new(Some(&it.name), None, view.vhost_limits(it.id))).collect(),
        )
    }

    /// The same for users. Without [`Tag::Monitoring`], a caller sees only its own.
    pub fn user_limits(&self, caller: &Caller, user: Option<&str>, query: &ListQuery) -> Result<Listing<LimitsView>> {
        let view = self.view();
        let users = match user.map(str::as_bytes) {
            Some(name) => {
                caller.require_self_or(name, Tag::Monitoring)?;
                vec![view.user(name).ok_or_else(Error::not_found)?]
            }
            None => view.users().filter(|user| caller.is_self_or(&user.name, Tag::Monitoring)).collect(),
        };
        query
            .list_views(users.iter().filter_map(|user| LimitsView::new(None, Some(&user.name), &user.limits)).collect())
    }

    /// Sets the limit with this name, or with no value clears it.
    pub async fn set_limit(&self, caller: &Caller, of: Limited, name: &str, value: Option<i64>) -> Result<()> {
        caller.require(Tag::Administrator)?;
        let limit =
            Limit::named(name, if matches!(of, Limited::Vhost(_)) { Limit::OF_VHOSTS } else { Limit::OF_USERS })?;
        self.edit(Edit::SetLimit { of, limit, value }).await
    }
}
