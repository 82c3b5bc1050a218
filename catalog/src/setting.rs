//! What operators set by name: permissions, policies and parameters.

use std::fmt;
use std::sync::Arc;

use crate::{Json, Permission, Policy, PolicyKind, TopicPermission};

/// The component and name of the parameter that holds a vhost's limits.
pub(crate) const VHOST_LIMITS: (&str, &str) = ("vhost-limits", "limits");

/// The global parameter that names the cluster.
pub const CLUSTER_NAME: &str = "cluster_name";

/// A value that some component of the broker reads, in one vhost.
#[derive(Clone, PartialEq, Eq)]
pub struct Parameter {
    /// The vhost's name.
    pub vhost: String,
    /// Who reads it.
    pub component: String,
    /// Unique within the vhost and the component.
    pub name: String,
    /// It may hold secrets, such as an address with a password.
    pub value: Json,
    /// The user for whom its component acts. Deleting that user takes this away, so no namesake inherits it.
    pub owner: Option<String>,
}

impl Parameter {
    /// One with no owner.
    pub fn new(vhost: &str, component: &str, name: &str, value: Json) -> Self {
        Self { vhost: vhost.into(), component: component.into(), name: name.into(), value, owner: None }
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SettingKey::parameter(&self.vhost, &self.component, &self.name).fmt(f)
    }
}

/// A value for the whole cluster.
#[derive(Clone, PartialEq, Eq)]
pub struct GlobalParameter {
    /// Its name.
    pub name: String,
    /// It may hold secrets.
    pub value: Json,
}

impl fmt::Debug for GlobalParameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SettingKey::global_parameter(&self.name).fmt(f)
    }
}

macro_rules! settings {
    ($($kind:ident),*) => {
        /// Any of the things that are set by name. Setting one replaces whatever has its [`SettingKey`].
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Setting {
            $(#[doc = concat!("A [`", stringify!($kind), "`].")] $kind(Arc<$kind>),)*
        }

        $(impl From<$kind> for Setting {
            fn from(setting: $kind) -> Self {
                Self::$kind(Arc::new(setting))
            }
        })*
    };
}

settings!(Permission, TopicPermission, Policy, Parameter, GlobalParameter);

impl Setting {
    /// What names it.
    pub fn key(&self) -> SettingKey {
        match self {
            Self::Permission(it) => SettingKey::permission(&it.user, &it.vhost),
            Self::TopicPermission(it) => SettingKey::topic_permission(&it.user, &it.vhost, &it.exchange),
            Self::Policy(it) => SettingKey::policy(&it.vhost, &it.name, it.kind),
            Self::Parameter(it) => SettingKey::parameter(&it.vhost, &it.component, &it.name),
            Self::GlobalParameter(it) => SettingKey::global_parameter(&it.name),
        }
    }
}

/// Names a [`Setting`]. It displays as a reply text would name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SettingKey {
    /// Empty for a global parameter.
    pub(crate) vhost: String,
    pub(crate) class: Class,
    /// The user, or the component.
    pub(crate) owner: String,
    pub(crate) name: String,
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Permission = 0,
    TopicPermission = 1,
    Policy = 2,
    OperatorPolicy = 3,
    Parameter = 4,
    GlobalParameter = 5,
}

impl SettingKey {
    pub(crate) fn new(vhost: &str, class: Class, owner: &str, name: &str) -> Self {
        Self { vhost: vhost.into(), class, owner: owner.into(), name: name.into() }
    }

    /// A user's permission in a vhost.
    pub fn permission(user: &str, vhost: &str) -> Self {
        Self::new(vhost, Class::Permission, user, "")
    }

    /// A user's permission for the keys of an exchange.
    pub fn topic_permission(user: &str, vhost: &str, exchange: &str) -> Self {
        Self::new(vhost, Class::TopicPermission, user, exchange)
    }

    /// A policy.
    pub fn policy(vhost: &str, name: &str, kind: PolicyKind) -> Self {
        Self::new(vhost, if kind == PolicyKind::Operator { Class::OperatorPolicy } else { Class::Policy }, "", name)
    }

    /// A parameter. As in RabbitMQ, policies are also the parameters of two components.
    pub fn parameter(vhost: &str, component: &str, name: &str) -> Self {
        match PolicyKind::of_component(component) {
            Some(kind) => Self::policy(vhost, name, kind),
            None => Self::new(vhost, Class::Parameter, component, name),
        }
    }

    /// A global parameter.
    pub fn global_parameter(name: &str) -> Self {
        Self::new("", Class::GlobalParameter, "", name)
    }

    pub(crate) fn vhost(&self) -> Option<&str> {
        (self.class != Class::GlobalParameter).then_some(&self.vhost)
    }

    pub(crate) fn user(&self) -> Option<&str> {
        matches!(self.class, Class::Permission | Class::TopicPermission).then_some(&self.owner)
    }
}

impl fmt::Display for SettingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { owner, name, .. } = self;
        match self.class {
            Class::Permission => write!(f, "permission of user '{owner}'"),
            Class::TopicPermission => write!(f, "topic permission of user '{owner}' for exchange '{name}'"),
            Class::Policy => write!(f, "policy '{name}'"),
            Class::OperatorPolicy => write!(f, "operator policy '{name}'"),
            Class::Parameter => write!(f, "{owner} parameter '{name}'"),
            Class::GlobalParameter => write!(f, "global parameter '{name}'"),
        }?;
        self.vhost().map_or(Ok(()), |vhost| write!(f, " in vhost '{vhost}'"))
    }
}
