//! The settings among the definitions: all of them in order, and indexed by vhost for those that are looked up often.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use warren_proto::{CatalogIndex, VhostId};

use super::Definitions;
use crate::setting::{Class, VHOST_LIMITS};
use crate::{
    CLUSTER_NAME, ExchangeKind, GlobalParameter, Json, Limit, Limits, Parameter, Permission, Policy, PolicyKind,
    Setting, SettingKey, TopicPermission,
};

type ByName<T> = HashMap<Box<[u8]>, T>;

/// One vhost's.
#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    permissions: ByName<Arc<Permission>>,
    /// By user, and then by exchange.
    topic_permissions: ByName<ByName<Arc<TopicPermission>>>,
    /// In order of precedence.
    policies: Vec<Arc<Policy>>,
    limits: Limits,
}

impl Index {
    fn insert(&mut self, setting: &Setting) {
        match setting {
            Setting::Permission(it) => _ = self.permissions.insert(it.user.as_bytes().into(), it.clone()),
            Setting::TopicPermission(it) => {
                let of_user = self.topic_permissions.entry(it.user.as_bytes().into()).or_default();
                of_user.insert(it.exchange.as_bytes().into(), it.clone());
            }
            Setting::Policy(it) => self.policies.insert(self.rank(it).unwrap_or_else(|free| free), it.clone()),
            Setting::Parameter(it) if it.component == VHOST_LIMITS.0 => {
                self.limits = Limits::from_json(&it.value, Limit::OF_VHOSTS).unwrap_or_default();
            }
            Setting::Parameter(_) | Setting::GlobalParameter(_) => {}
        }
    }

    fn remove(&mut self, setting: &Setting) {
        match setting {
            Setting::Permission(it) => _ = self.permissions.remove(it.user.as_bytes()),
            Setting::TopicPermission(it) => {
                let Some(of_user) = self.topic_permissions.get_mut(it.user.as_bytes()) else { return };
                of_user.remove(it.exchange.as_bytes());
                if of_user.is_empty() {
                    self.topic_permissions.remove(it.user.as_bytes());
                }
            }
            Setting::Policy(it) => _ = self.rank(it).map(|rank| self.policies.remove(rank)),
            Setting::Parameter(it) if it.component == VHOST_LIMITS.0 => self.limits = Limits::default(),
            Setting::Parameter(_) | Setting::GlobalParameter(_) => {}
        }
    }

    fn rank(&self, policy: &Policy) -> Result<usize, usize> {
        fn precedence(policy: &Policy) -> impl Ord {
            (Reverse(policy.priority), &policy.name, policy.kind.component())
        }
        self.policies.binary_search_by(|known| precedence(known).cmp(&precedence(policy)))
    }
}

/// The settings of one variant, in order of vhost and name.
macro_rules! each {
    ($definitions:ident, $kind:ident) => {
        ($definitions.settings.values()).filter_map(|(_, it)| if let Setting::$kind(it) = it { Some(it) } else { None })
    };
}

impl Definitions {
    /// Replaces or removes what has this key.
    pub(super) fn change_setting(&mut self, key: SettingKey, new: Option<(u64, &Setting)>) {
        let vhost = self.vhosts.get(key.vhost.as_bytes());
        let old = match new {
            Some((id, setting)) => self.settings.insert(key, (id, setting.clone())),
            None => self.settings.remove(&key),
        };
        if let Some(namespace) = vhost.and_then(|vhost| self.namespaces.get_mut(&vhost.id)) {
            old.iter().for_each(|(_, setting)| namespace.settings.remove(setting));
            new.iter().for_each(|(_, setting)| namespace.settings.insert(setting));
        }
    }

    fn settings_of(&self, vhost: VhostId) -> Option<&Index> {
        Some(&self.namespaces.get(&vhost)?.settings)
    }

    /// The index of the last update that concerned a vhost, a user or a setting. While it stays, so does every answer
    /// of [`Self::check_permission`]. Topic permissions also follow an exchange's type.
    #[inline]
    pub fn access_changed_at(&self) -> CatalogIndex {
        self.access_changed_at
    }

    /// The setting with this key.
    pub fn setting(&self, key: &SettingKey) -> Option<&Setting> {
        self.setting_with_id(key).map(|(_, setting)| setting)
    }

    pub(crate) fn setting_with_id(&self, key: &SettingKey) -> Option<&(u64, Setting)> {
        self.settings.get(key)
    }

    pub(crate) fn setting_keys_in(&self, vhost: &str) -> impl Iterator<Item = &SettingKey> {
        keys_from(&self.settings, SettingKey::permission("", vhost)).take_while(move |key| key.vhost == vhost)
    }

    /// Those of its permissions and topic permissions.
    pub(crate) fn permission_keys_of(&self, user: &str) -> impl Iterator<Item = &SettingKey> {
        let in_class = move |vhost: &[u8], class| {
            let first = SettingKey::new(&String::from_utf8_lossy(vhost), class, user, "");
            keys_from(&self.settings, first.clone())
                .take_while(move |key| (&key.vhost, key.class, &key.owner) == (&first.vhost, class, &first.owner))
        };
        (self.vhosts.keys())
            .flat_map(move |vhost| in_class(vhost, Class::Permission).chain(in_class(vhost, Class::TopicPermission)))
    }

    /// What a user may do in a vhost. Without one, the user may not enter.
    #[inline]
    pub fn permission(&self, user: &[u8], vhost: VhostId) -> Option<&Arc<Permission>> {
        self.settings_of(vhost)?.permissions.get(user)
    }

    /// What restricts a user's keys on an exchange, if that is a topic exchange. Without one, any key will do.
    #[inline]
    pub fn topic_permission(&self, user: &[u8], vhost: VhostId, exchange: &[u8]) -> Option<&Arc<TopicPermission>> {
        let exchange = crate::strip_name(exchange);
        self.topic_permission_by_name(user, vhost, &exchange)
            .filter(|_| self.exchange(vhost, &exchange).is_some_and(|it| it.kind == ExchangeKind::Topic))
    }

    /// The same for exactly this name, whatever has it, if anything does.
    pub fn topic_permission_by_name(&self, user: &[u8], vhost: VhostId, name: &[u8]) -> Option<&Arc<TopicPermission>> {
        self.settings_of(vhost)?.topic_permissions.get(user)?.get(name)
    }

    /// A vhost's limits.
    pub fn vhost_limits(&self, vhost: VhostId) -> &Limits {
        static NONE: Limits = Limits(BTreeMap::new());
        self.settings_of(vhost).map_or(&NONE, |settings| &settings.limits)
    }

    /// A vhost's policies of both kinds, in order of precedence.
    pub(crate) fn policies_in(&self, vhost: VhostId) -> &[Arc<Policy>] {
        self.settings_of(vhost).map_or(&[], |settings| &settings.policies)
    }

    /// Every permission, in order of vhost and user.
    pub fn permissions(&self) -> impl Iterator<Item = &Arc<Permission>> {
        each!(self, Permission)
    }

    /// Every topic permission, in order of vhost, user and exchange.
    pub fn topic_permissions(&self) -> impl Iterator<Item = &Arc<TopicPermission>> {
        each!(self, TopicPermission)
    }

    /// Every policy of one kind, in order of vhost and name.
    pub fn policies(&self, kind: PolicyKind) -> impl Iterator<Item = &Arc<Policy>> {
        each!(self, Policy).filter(move |policy| policy.kind == kind)
    }

    /// Every parameter, in order of vhost, component and name. Vhosts' limits are among them, and policies are not.
    pub fn parameters(&self) -> impl Iterator<Item = &Arc<Parameter>> {
        each!(self, Parameter)
    }

    /// Every global parameter, in order of name.
    pub fn global_parameters(&self) -> impl Iterator<Item = &Arc<GlobalParameter>> {
        each!(self, GlobalParameter)
    }

    /// The value of a global parameter.
    pub fn global_parameter(&self, name: &str) -> Option<&Json> {
        let Setting::GlobalParameter(parameter) = self.setting(&SettingKey::global_parameter(name))? else {
            return None;
        };
        Some(&parameter.value)
    }

    /// The name that an operator has given the cluster.
    pub fn cluster_name(&self) -> Option<&str> {
        self.global_parameter(CLUSTER_NAME)?.as_str()
    }
}

fn keys_from<T>(settings: &BTreeMap<SettingKey, T>, first: SettingKey) -> impl Iterator<Item = &SettingKey> {
    settings.range(first..).map(|(key, _)| key)
}
