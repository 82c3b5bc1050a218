use serde_json::{from_str, to_string};
use warren_proto::VhostId;

use super::pb::user::Algorithm;
use super::{Codec, pb};
use crate::setting::Class;
use crate::{
    ApplyTo, GlobalParameter, HashAlgorithm, Limit, Limits, Parameter, PasswordHash, Pattern, Permission, Policy,
    PolicyKind, QueueKind, Setting, SettingKey, TopicPermission, User, Vhost,
};

impl Codec for Vhost {
    type Record = pb::Vhost;

    fn to_record(&self) -> pb::Vhost {
        let Self { id, name, description, tags, default_queue_type } = self.clone();
        pb::Vhost { id: id.0, name: name.into(), description, tags, quorum: default_queue_type == QueueKind::Quorum }
    }

    fn from_record(pb::Vhost { id, name, description, tags, quorum }: pb::Vhost) -> Option<Self> {
        Some(Self { id: VhostId(id), name: name.into(), description, tags, default_queue_type: queue_kind(quorum) })
    }
}

pub(super) fn queue_kind(quorum: bool) -> QueueKind {
    if quorum { QueueKind::Quorum } else { QueueKind::Classic }
}

impl Codec for User {
    type Record = pb::User;

    fn to_record(&self) -> pb::User {
        let Self { id, name, password, loopback_only, tags, limits } = self.clone();
        let (algorithm, hash) = password.map_or((Algorithm::None, Vec::new()), |PasswordHash { algorithm, hash }| {
            let algorithm = match algorithm {
                HashAlgorithm::Sha256 => Algorithm::Sha256,
                HashAlgorithm::Sha512 => Algorithm::Sha512,
                HashAlgorithm::Md5 => Algorithm::Md5,
                HashAlgorithm::Argon2 => Algorithm::Argon2,
            };
            (algorithm, hash.into())
        });
        let [max_connections, max_channels] = Limit::OF_USERS.map(|limit| limits.0.get(&limit).copied());
        let (name, algorithm) = (name.into(), algorithm.into());
        pb::User { id, name, algorithm, hash, loopback_only, tags, max_connections, max_channels }
    }

    fn from_record(record: pb::User) -> Option<Self> {
        let pb::User { id, name, algorithm, hash, loopback_only, tags, max_connections, max_channels } = record;
        let algorithm = match algorithm.try_into().ok()? {
            Algorithm::Sha256 => Some(HashAlgorithm::Sha256),
            Algorithm::Sha512 => Some(HashAlgorithm::Sha512),
            Algorithm::Md5 => Some(HashAlgorithm::Md5),
            Algorithm::Argon2 => Some(HashAlgorithm::Argon2),
            Algorithm::None => None,
        };
        let password = algorithm.map(|algorithm| PasswordHash { algorithm, hash: hash.into() });
        let limits = Limits::default().with(Limit::Connections, max_connections).with(Limit::Channels, max_channels);
        Some(Self { id, name: name.into(), password, loopback_only, tags, limits })
    }
}

impl Codec for SettingKey {
    type Record = pb::SettingKey;

    fn to_record(&self) -> pb::SettingKey {
        let Self { vhost, class, owner, name } = self.clone();
        pb::SettingKey { vhost, class: class as u32, owner, name }
    }

    fn from_record(pb::SettingKey { vhost, class, owner, name }: pb::SettingKey) -> Option<Self> {
        use Class::{GlobalParameter, OperatorPolicy, Parameter, Permission, Policy, TopicPermission};
        let classes = [Permission, TopicPermission, Policy, OperatorPolicy, Parameter, GlobalParameter];
        Some(Self { vhost, class: classes.into_iter().find(|&known| known as u32 == class)?, owner, name })
    }
}

impl Codec for Setting {
    type Record = pb::Setting;

    fn to_record(&self) -> pb::Setting {
        let (mut key, mut record) = (self.key(), pb::Setting::default());
        match self {
            Self::Permission(it) => {
                record.patterns = [&it.configure, &it.write, &it.read].map(Pattern::to_string).into()
            }
            Self::TopicPermission(it) => record.patterns = vec![it.write.clone(), it.read.clone()],
            Self::Policy(it) => {
                record.patterns = vec![it.pattern.to_string()];
                (record.apply_to, record.priority) = (it.apply_to.name().into(), it.priority);
                record.json = to_string(&it.definition).unwrap_or_default();
            }
            Self::Parameter(it) => {
                // It may stand for a policy, whose key would decode as one.
                key = SettingKey::new(&it.vhost, Class::Parameter, &it.component, &it.name);
                (record.json, record.owner) = (it.value.to_string(), it.owner.clone());
            }
            Self::GlobalParameter(it) => record.json = it.value.to_string(),
        }
        pb::Setting { key: Some(key.to_record()), ..record }
    }

    fn from_record(pb::Setting { key, patterns, json, apply_to, priority, owner: user }: pb::Setting) -> Option<Self> {
        let SettingKey { vhost, class, owner, name } = Codec::from_record(key?)?;
        let patterns: Vec<_> = patterns.iter().map(String::as_str).collect();
        Some(match class {
            Class::Permission => Permission::stored(&owner, &vhost, patterns.try_into().ok()?).into(),
            Class::TopicPermission => TopicPermission::stored(&owner, &vhost, &name, patterns.try_into().ok()?).into(),
            Class::Policy | Class::OperatorPolicy => {
                let kind = if class == Class::Policy { PolicyKind::User } else { PolicyKind::Operator };
                let (pattern, apply_to) = (Pattern::stored(patterns.first()?), ApplyTo::named(&apply_to)?);
                Policy { vhost, name, kind, pattern, apply_to, priority, definition: from_str(&json).ok()? }.into()
            }
            Class::Parameter => {
                Parameter { vhost, component: owner, name, value: from_str(&json).ok()?, owner: user }.into()
            }
            Class::GlobalParameter => GlobalParameter { name, value: from_str(&json).ok()? }.into(),
        })
    }
}
