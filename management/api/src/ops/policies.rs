//! Policies and operator policies.

use std::collections::BTreeSet;

use serde::Serialize;
use warren_catalog::{Json, Policy, PolicyKind, Setting, SettingKey};

use crate::json::Object;
use crate::list::own_row;
use crate::{Api, Caller, Error, ListQuery, Listing, Put, Result, Tag};

/// A policy.
#[derive(Clone, Debug, Serialize)]
pub struct PolicyView {
    pub vhost: String,
    pub name: String,
    pub pattern: String,
    #[serde(rename = "apply-to")]
    pub apply_to: &'static str,
    pub definition: Object,
    pub priority: i64,
}

own_row!(PolicyView: vhost; name);

impl PolicyView {
    fn new(policy: &Policy) -> Self {
        let Policy { vhost, name, pattern, apply_to, priority, definition, .. } = policy.clone();
        Self { vhost, name, pattern: pattern.to_string(), apply_to: apply_to.name(), definition, priority }
    }
}

impl Api {
    fn check_policymaker(&self, caller: &Caller, kind: PolicyKind, vhost: &str) -> Result<()> {
        caller.require(if kind == PolicyKind::Operator { Tag::Administrator } else { Tag::Policymaker })?;
        caller.vhost(&self.view(), vhost).map(drop)
    }

    /// The policies of a vhost, or of all that the caller may look into.
    pub fn policies(
        &self,
        caller: &Caller,
        kind: PolicyKind,
        vhost: Option<&str>,
        query: &ListQuery,
    ) -> Result<Listing<PolicyView>> {
        let view = self.view();
        let vhosts = BTreeSet::from_iter(caller.vhosts(&view, vhost)?.iter().map(|vhost| vhost.name.clone()));
        let seen = view.policies(kind).filter(|policy| vhosts.contains(policy.vhost.as_bytes()));
        query.list_views(seen.map(|policy| PolicyView::new(policy)).collect())
    }

    /// One policy, for whoever may change it.
    pub fn policy(&self, caller: &Caller, kind: PolicyKind, vhost: &str, name: &str) -> Result<PolicyView> {
        self.check_policymaker(caller, kind, vhost).map_err(Error::in_path)?;
        match self.view().setting(&SettingKey::policy(vhost, name, kind)) {
            Some(Setting::Policy(policy)) => Ok(PolicyView::new(policy)),
            _ => Err(Error::not_found()),
        }
    }

    /// Makes or replaces a policy, from an object with `pattern` and `definition`, and perhaps `apply-to` and `priority`.
    pub async fn put_policy(
        &self,
        caller: &Caller,
        kind: PolicyKind,
        vhost: &str,
        name: &str,
        policy: &Json,
    ) -> Result<Put> {
        self.check_policymaker(caller, kind, vhost)?;
        self.set(Policy::from_json(vhost, name, kind, policy)?).await
    }

    /// Deletes a policy.
    pub async fn delete_policy(&self, caller: &Caller, kind: PolicyKind, vhost: &str, name: &str) -> Result<()> {
        self.check_policymaker(caller, kind, vhost).map_err(Error::in_path)?;
        self.clear(SettingKey::policy(vhost, name, kind)).await
    }
}
