//! Parameters of vhosts and of the cluster. Their values may hold secrets, so their views have no `Debug`.

use std::collections::BTreeSet;

use serde::Serialize;
use warren_catalog::{CLUSTER_NAME, Definitions, GlobalParameter, Json, Parameter, PolicyKind, SettingKey};
use warren_shovels::{COMPONENT as SHOVEL, hide_passwords};

use crate::list::own_row;
use crate::{Api, Caller, Error, ListQuery, Listing, Put, Result, Tag};

/// The components that bound what a policymaker may do, and so are not a policymaker's to change.
const OPERATORS_COMPONENTS: [&str; 2] = ["vhost-limits", "operator_policy"];

/// A parameter of a vhost.
#[derive(Clone, Serialize)]
pub struct ParameterView {
    pub vhost: String,
    pub component: String,
    pub name: String,
    pub value: Json,
    /// Whom a shovel acts for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

/// A parameter of the cluster.
#[derive(Clone, Serialize)]
pub struct GlobalParameterView {
    pub name: String,
    pub value: Json,
}

own_row!(ParameterView: vhost, component; name);
own_row!(GlobalParameterView: ; name);

impl Api {
    /// Parameters, of one component or all, in one vhost or all. As in RabbitMQ, operator policies are among them.
    ///
    /// A shovel comes back as it was set to its owner and to administrators. Others do not get its passwords.
    pub fn parameters(
        &self,
        caller: &Caller,
        component: Option<&str>,
        vhost: Option<&str>,
        query: &ListQuery,
    ) -> Result<Listing<ParameterView>> {
        caller.require(Tag::Policymaker)?;
        let view = self.view();
        let vhosts = BTreeSet::from_iter(caller.vhosts(&view, vhost)?.iter().map(|vhost| vhost.name.clone()));
        let plain = view.parameters().map(|it| {
            let is_hidden = it.component == SHOVEL && !caller.knows_secrets_of(it);
            let value = if is_hidden { hide_passwords(it.value.clone()) } else { it.value.clone() };
            (&it.vhost, &*it.component, &it.name, value, it.owner.clone())
        });
        let policies = view
            .policies(PolicyKind::Operator)
            .map(|it| (&it.vhost, it.kind.component(), &it.name, it.to_json(), None));
        let views = plain.chain(policies).filter_map(|(vhost, own, name, value, owner)| {
            let is_wanted = vhosts.contains(vhost.as_bytes()) && component.is_none_or(|component| component == own);
            is_wanted.then(|| ParameterView {
                vhost: vhost.clone(),
                component: own.into(),
                name: name.clone(),
                value,
                owner,
            })
        });
        query.list_views(views.collect())
    }

    /// One parameter.
    pub fn parameter(&self, caller: &Caller, component: &str, vhost: &str, name: &str) -> Result<ParameterView> {
        let mut all =
            self.parameters(caller, Some(component), Some(vhost), &ListQuery::default()).map_err(Error::in_path)?;
        all.items.find(|parameter| parameter.name == name).ok_or_else(Error::not_found)
    }

    fn check_component(&self, caller: &Caller, component: &str, vhost: &str) -> Result<()> {
        caller.require(if OPERATORS_COMPONENTS.contains(&component) {
            Tag::Administrator
        } else {
            Tag::Policymaker
        })?;
        caller.vhost(&self.view(), vhost).map(drop)
    }

    /// Makes or replaces a parameter.
    pub async fn put_parameter(
        &self,
        caller: &Caller,
        component: &str,
        vhost: &str,
        name: &str,
        value: Json,
    ) -> Result<Put> {
        if component == SHOVEL {
            return self.put_shovel(caller, vhost, name, value).await;
        }
        self.check_component(caller, component, vhost)?;
        self.set(Parameter::new(vhost, component, name, value)).await
    }

    /// Deletes a parameter.
    pub async fn delete_parameter(&self, caller: &Caller, component: &str, vhost: &str, name: &str) -> Result<()> {
        self.check_component(caller, component, vhost).map_err(Error::in_path)?;
        self.clear(SettingKey::parameter(vhost, component, name)).await
    }

    /// The cluster's parameters.
    pub fn global_parameters(&self, caller: &Caller, query: &ListQuery) -> Result<Listing<GlobalParameterView>> {
        caller.require(Tag::Policymaker)?;
        let view = self.view();
        query.list_views(
            view.global_parameters()
                .map(|it| GlobalParameterView { name: it.name.clone(), value: it.value.clone() })
                .collect(),
        )
    }

    /// One of them.
    pub fn global_parameter(&self, caller: &Caller, name: &str) -> Result<GlobalParameterView> {
        caller.require(Tag::Policymaker)?;
        let value = self.view().global_parameter(name).cloned().ok_or_else(Error::not_found)?;
        Ok(GlobalParameterView { name: name.into(), value })
    }

    /// Makes or replaces one.
    pub async fn put_global_parameter(&self, caller: &Caller, name: &str, value: Json) -> Result<Put> {
        caller.require(tag_to_change(name))?;
        self.set(GlobalParameter { name: name.into(), value }).await
    }

    /// Deletes one.
    pub async fn delete_global_parameter(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.require(tag_to_change(name))?;
        self.clear(SettingKey::global_parameter(name)).await
    }

    /// The name that an operator has given the cluster, or else its topology's, or else `warren`.
    pub fn cluster_name(&self) -> String {
        cluster_name(&self.view(), self.0.cluster.as_deref())
    }
}

pub(crate) fn cluster_name(definitions: &Definitions, in_topology: Option<&str>) -> String {
    definitions.cluster_name().or(in_topology).unwrap_or("warren").into()
}

fn tag_to_change(global_parameter: &str) -> Tag {
    if global_parameter == CLUSTER_NAME { Tag::Administrator } else { Tag::Policymaker }
}
