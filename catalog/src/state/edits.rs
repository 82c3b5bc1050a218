//! Operators' edits: vhosts, users and settings.

use std::sync::Arc;

use bytes::Bytes;
use warren_proto::VhostId;

use super::State;
use super::requests::check_room;
use crate::setting::VHOST_LIMITS;
use crate::{
    Bind, Change, DeclareExchange, DeclareQueue, Edit, Exchange, ExchangeId, ExchangeKind, Limit, Limited, NewPassword,
    Parameter, Permission, Refusal, Setting, SettingKey, User, Vhost,
};

/// The exchanges of every vhost: name, kind, and whether it is internal.
const BUILT_IN: [(&str, ExchangeKind, bool); 8] = [
    ("", ExchangeKind::Direct, false),
    ("amq.direct", ExchangeKind::Direct, false),
    ("amq.fanout", ExchangeKind::Fanout, false),
    ("amq.topic", ExchangeKind::Topic, false),
    ("amq.headers", ExchangeKind::Headers, false),
    ("amq.match", ExchangeKind::Headers, false),
    ("amq.rabbitmq.log", ExchangeKind::Topic, true),
    ("amq.rabbitmq.trace", ExchangeKind::Topic, true),
];

impl State {
    /// An edit that is refused changes nothing. One that concerns all of a vhost leaves a sweep to be done.
    pub(super) fn edit(&mut self, edit: &Edit, disk_full: bool) -> Result<(), Refusal> {
        check_room(disk_full && !edit.is_deletion())?;
        match edit {
            Edit::SetVhost { name, description, tags, default_queue_type, creator } => {
                let known = self.view.vhost(name.as_bytes()).map(|_| self.vhost_named(name).cloned()).transpose()?;
                let mut vhost = known.as_deref().cloned().unwrap_or_else(|| Vhost::named(name));
                vhost.description = description.clone().unwrap_or(vhost.description);
                vhost.tags = tags.clone().unwrap_or(vhost.tags);
                vhost.default_queue_type = default_queue_type.unwrap_or(vhost.default_queue_type);
                match known {
                    Some(known) if *known == vhost => {}
                    Some(_) => self.make(Change::VhostSet(Arc::new(vhost))),
                    None => {
                        self.add_vhost(vhost);
                        if let Some(creator) = creator.as_ref().filter(|user| self.user_named(user).is_ok()) {
                            self.set(Permission::full(creator, name).into());
                        }
                    }
                }
            }
            Edit::DeleteVhost(name) => {
                let id = self.view.vhost(name.as_bytes()).ok_or_else(|| no_vhost(name))?.id;
                self.clear_all(self.view.setting_keys_in(name).cloned().collect());
                self.sweep_away(id);
            }
            Edit::SetUser { name, password, tags } => {
                let mut user =
                    self.user_named(name).map_or_else(|_| User::named(name, None), |known| User::clone(known));
                user.tags.clone_from(tags);
                match password {
                    NewPassword::Keep => {}
                    NewPassword::Clear => user.password = None,
                    NewPassword::Set(hash) => user.password = Some(hash.clone()),
                }
                self.set_user(user);
            }
            Edit::DeleteUser(name) => {
                let user = self.user_named(name)?.clone();
                self.clear_all(self.view.permission_keys_of(name).cloned().collect());
                let owned = self.view.parameters().filter(|it| it.owner.as_ref() == Some(name));
                for orphan in Vec::from_iter(owned.map(|it| Parameter { owner: None, ..Parameter::clone(it) })) {
                    self.set(orphan.into());
                }
                self.make(Change::UserRemoved(user));
            }
            Edit::SetLimit { of: Limited::User(name), limit, value } => {
                let user = User::clone(self.user_named(name)?);
                self.set_user(User { limits: user.limits.with(*limit, *value), ..user });
            }
            Edit::SetLimit { of: Limited::Vhost(name), limit, value } => self.limit_vhost(name, *limit, *value)?,
            Edit::Set(setting) => {
                self.check_owners(&setting.key())?;
                if let Setting::Parameter(parameter) = setting {
                    parameter.owner.as_ref().map(|owner| self.user_named(owner)).transpose()?;
                }
                self.set(setting.resolved()?);
            }
            Edit::Clear(key) => {
                self.check_owners(key)?;
                self.view.setting(key).ok_or_else(|| Refusal::not_found(key))?;
                self.clear(key);
            }
            Edit::Retire(setting) if self.view.setting(&setting.key()) == Some(setting) => self.clear(&setting.key()),
            Edit::Retire(_) => {}
            Edit::DeclareExchange { vhost, exchange } => {
                self.declare_exchange(
                    &DeclareExchange { vhost: self.vhost_named(vhost)?.id, ..exchange.clone() },
                    false,
                )?;
            }
            Edit::DeclareQueue { vhost, queue } => {
                self.declare_queue(&DeclareQueue { vhost: self.vhost_named(vhost)?.id, ..queue.clone() }, false)?;
            }
            Edit::Bind { vhost, binding } => self.bind(&self.located(vhost, binding)?, false)?,
        }
        Ok(())
    }

    pub(super) fn located(&self, vhost: &str, binding: &Bind) -> Result<Bind, Refusal> {
        Ok(Bind { vhost: self.vhost_named(vhost)?.id, ..binding.clone() })
    }

    fn vhost_named(&self, name: &str) -> Result<&Arc<Vhost>, Refusal> {
        let vhost = self.view.vhost(name.as_bytes()).ok_or_else(|| no_vhost(name))?;
        if self.is_being_deleted(vhost.id) {
            return Err(Refusal::precondition(format_args!("vhost '{name}' is being deleted")));
        }
        Ok(vhost)
    }

    fn user_named(&self, name: &str) -> Result<&Arc<User>, Refusal> {
        self.view.user(name.as_bytes()).ok_or_else(|| Refusal::not_found(format_args!("user '{name}'")))
    }

    fn check_owners(&self, key: &SettingKey) -> Result<(), Refusal> {
        key.vhost().map(|vhost| self.vhost_named(vhost)).transpose()?;
        key.user().map(|user| self.user_named(user)).transpose().map(drop)
    }

    /// Gives it an id, and its built-in exchanges.
    pub(super) fn add_vhost(&mut self, vhost: Vhost) {
        let id = VhostId(self.next_id());
        self.make(Change::VhostSet(Arc::new(Vhost { id, ..vhost })));
        for (name, kind, internal) in BUILT_IN {
            let name = Bytes::from_static(name.as_bytes());
            let exchange = Exchange { vhost: id, name, kind, durable: true, internal, ..Exchange::default() };
            let id = ExchangeId(self.next_id());
            self.make(Change::ExchangeAdded(Arc::new(Exchange { id, ..exchange })));
        }
    }

    /// Gives it an id, if it is new.
    pub(super) fn set_user(&mut self, user: User) {
        let id = match self.view.user(&user.name) {
            Some(known) if **known == user => return,
            Some(known) => known.id,
            None => self.next_id(),
        };
        self.make(Change::UserSet(Arc::new(User { id, ..user })));
    }

    fn limit_vhost(&mut self, vhost: &str, limit: Limit, value: Option<i64>) -> Result<(), Refusal> {
        let limits = self.view.vhost_limits(self.vhost_named(vhost)?.id).clone().with(limit, value);
        let (component, name) = VHOST_LIMITS;
        if limits.0.is_empty() {
            self.clear(&SettingKey::parameter(vhost, component, name));
        } else {
            self.set(Parameter::new(vhost, component, name, limits.to_json()).into());
        }
        Ok(())
    }

    pub(super) fn set(&mut self, setting: Setting) {
        let id = match self.view.setting_with_id(&setting.key()) {
            Some((_, known)) if *known == setting => return,
            Some((id, _)) => *id,
            None => {
                self.head.last_setting += 1;
                self.head.last_setting
            }
        };
        self.sweep_for(&setting);
        self.make(Change::SettingSet(id, setting));
    }

    fn clear(&mut self, key: &SettingKey) {
        if let Some((id, setting)) = self.view.setting_with_id(key).cloned() {
            self.sweep_for(&setting);
            self.make(Change::SettingRemoved(id, setting));
        }
    }

    fn clear_all(&mut self, keys: Vec<SettingKey>) {
        keys.iter().for_each(|key| self.clear(key));
    }
}

fn no_vhost(name: &str) -> Refusal {
    Refusal::not_found(format_args!("vhost '{name}'"))
}
