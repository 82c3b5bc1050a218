//! From the things in a file to the catalog's edits.

use std::borrow::Cow;
use std::collections::HashSet;

use bytes::Bytes;
use serde_json::{Value as Json, json};
use warren_catalog::{
    Bind, DeclareExchange, DeclareQueue, Definitions, Edit, GlobalParameter, Import, Limit, Limited, Limits,
    NewPassword, Owner, Parameter, PasswordHash, Permission, Policy, PolicyKind, QueueKind, Refusal, Target,
    TopicPermission,
};
use warren_proto::VhostId;

use super::fields::Fields;
use super::notes::Place;
use super::shovels::Shovels;
use super::{Importer, RESERVED_PREFIX, Wish};
use crate::json::Object;

/// Reads one thing. It gives `None` if it has reported a problem, or has left the thing out with a warning.
type Reader = for<'a> fn(&mut Translator<'a>, &mut Fields<'_>) -> Option<()>;

/// A list of a file.
pub(super) struct List {
    pub name: &'static str,
    /// What one of its things is called.
    pub noun: &'static str,
    /// Its things belong to a vhost, so a file for one vhost may have them.
    pub is_of_vhost: bool,
    pub read: Reader,
}

/// In the order in which they are made.
pub(super) static LISTS: [List; 10] = [
    List { name: "users", noun: "user", is_of_vhost: false, read: |to, item| to.user(item) },
    List { name: "vhosts", noun: "vhost", is_of_vhost: false, read: |to, item| to.vhost(item) },
    List { name: "permissions", noun: "permission", is_of_vhost: false, read: |to, item| to.permission(item) },
    List { name: "topic_permissions", noun: "topic permission", is_of_vhost: false, read: |to, item| to.topic(item) },
    List { name: "global_parameters", noun: "global parameter", is_of_vhost: false, read: |to, item| to.global(item) },
    List { name: "policies", noun: "policy", is_of_vhost: true, read: |to, item| to.policy(item) },
    List { name: "parameters", noun: "parameter", is_of_vhost: true, read: |to, item| to.parameter(item) },
    List { name: "exchanges", noun: "exchange", is_of_vhost: true, read: |to, item| to.exchange(item) },
    List { name: "queues", noun: "queue", is_of_vhost: true, read: |to, item| to.queue(item) },
    List { name: "bindings", noun: "binding", is_of_vhost: true, read: |to, item| to.binding(item) },
];

pub(super) struct Translator<'a> {
    pub importer: &'a Importer,
    pub wish: &'a Wish,
    /// What there is before the import.
    pub definitions: &'a Definitions,
    pub import: Import,
    /// Where each edit is from.
    pub places: Vec<Place>,
    /// How the catalog would miss each queue and exchange of the files. Where it does, that thing has been refused, and
    /// its bindings are no further problems.
    pub echoes: HashSet<String>,
    /// Set at the first shovel.
    pub shovels: Option<Shovels<'a>>,
}

fn bytes(text: Cow<'_, str>) -> Bytes {
    text.into_owned().into()
}

fn accept<T>(item: &mut Fields<'_>, checked: Result<T, Refusal>) -> Option<T> {
    checked.map_err(|refusal| item.refuse(refusal.reason())).ok()
}

fn leave_out(item: &mut Fields<'_>, why: impl std::fmt::Display) -> Option<()> {
    item.warn(why);
    None
}

impl Translator<'_> {
    fn push(&mut self, item: &Fields<'_>, edit: Edit) -> Option<()> {
        self.import.push(edit);
        self.places.push(item.place);
        Some(())
    }

    /// Adds what has been kept for the end.
    pub fn finish(&mut self) {
        for (place, edit) in self.shovels.take().into_iter().flat_map(|shovels| shovels.edits) {
            self.import.push(edit);
            self.places.push(place);
        }
    }

    fn vhost_of(&self, item: &mut Fields<'_>) -> Option<String> {
        let Some(chosen) = &self.wish.vhost else {
            if !item.has("vhost") {
                item.refuse("`vhost` is missing; a file that was exported from one vhost must be imported into one");
            }
            return item.text("vhost").map(Cow::into_owned);
        };
        if let Some(named) = item.text("vhost").filter(|named| named != chosen) {
            item.warn(format_args!("what belongs to vhost '{named}' goes into vhost '{chosen}'"));
        }
        Some(chosen.clone())
    }

    fn known_vhost(&self, name: &str) -> Option<VhostId> {
        Some(self.definitions.vhost(name.as_bytes())?.id)
    }

    fn user(&mut self, item: &mut Fields<'_>) -> Option<()> {
        let (name, tags, limits) = (item.texts(["name"]), item.tags("tags"), item.object("limits"));
        let [password, hash, algorithm] = ["password", "password_hash", "hashing_algorithm"].map(|key| item.text(key));
        let name = name?[0].to_string();
        let known = self.definitions.user(name.as_bytes());
        let limits = accept(item, Limits::from_json(&limits.unwrap_or_default().into(), Limit::OF_USERS));
        let password = match (password, hash) {
            (Some(_), Some(_)) => Err("give either `password` or `password_hash`".into()),
            (Some(password), None) if password.is_empty() => Ok(NewPassword::Clear),
            (Some(password), None) => Ok(self.hash(known.and_then(|user| user.password.as_ref()), password.as_bytes())),
            (None, Some(hash)) => PasswordHash::import(algorithm.as_deref(), &hash)
                .map(|hash| hash.map_or(NewPassword::Clear, NewPassword::Set))
                .map_err(|refusal| refusal.reason().to_owned()),
            (None, None) => Ok(NewPassword::Keep),
        };
        // The user is made even so, or each of its permissions would be reported too.
        let password = password.map_err(|why| item.refuse(why)).unwrap_or(NewPassword::Keep);
        let tags = tags.or(known.map(|user| user.tags.clone())).unwrap_or_default();
        self.push(item, Edit::SetUser { name: name.clone(), password, tags });
        limits?.0.into_iter().try_for_each(|(limit, value)| {
            self.push(item, Edit::SetLimit { of: Limited::User(name.clone()), limit, value: Some(value) })
        })
    }

    /// A password that has not changed keeps its hash, so that an import at each start changes nothing.
    fn hash(&self, old: Option<&PasswordHash>, password: &[u8]) -> NewPassword {
        let is_moot = self.wish.dry_run || old.is_some_and(|old| old.verify(password));
        if is_moot { NewPassword::Keep } else { NewPassword::Set(PasswordHash::argon2(password)) }
    }

    fn vhost(&mut self, item: &mut Fields<'_>) -> Option<()> {
        let (name, metadata) = (item.texts(["name"]), item.object("metadata").unwrap_or_default());
        let inner = |key| metadata.get(key).and_then(Json::as_str).map(Cow::from);
        let description = item.text("description").or(inner("description")).map(Cow::into_owned);
        let tags = item.tags("tags").or_else(|| crate::loose::tags(metadata.get("tags")?).ok()?);
        // Some versions of RabbitMQ write this word where there is no type.
        let kind = item.text("default_queue_type").or(inner("default_queue_type")).filter(|kind| kind != "undefined");
        let default_queue_type = kind.and_then(|kind| {
            let known = QueueKind::named(kind.as_bytes());
            known.or_else(|| {
                item.refuse(format_args!("the default queue type is '{kind}', and Warren has classic and quorum"));
                None
            })
        });
        if item.flag("tracing") == Some(true) {
            item.warn("Warren does not trace messages");
        }
        if metadata.get("protected_from_deletion") == Some(&true.into()) {
            item.warn("Warren does not protect a vhost from deletion");
        }
        // They are among the parameters too.
        item.skip(&["limits"]);
        let (name, creator) = (name?[0].to_string(), self.wish.user.clone());
        self.push(item, Edit::SetVhost { name, description, tags, default_queue_type, creator })
    }

    fn permission(&mut self, item: &mut Fields<'_>) -> Option<()> {
        let [user, vhost, configure, write, read] = item.texts(["user", "vhost", "configure", "write", "read"])?;
        let permission = accept(item, Permission::new(&user, &vhost, [&configure, &write, &read]))?;
        self.push(item, Edit::Set(permission.into()))
    }

    fn topic(&mut self, item: &mut Fields<'_>) -> Option<()> {
        let [user, vhost, exchange, write, read] = item.texts(["user", "vhost", "exchange", "write", "read"])?;
        let permission = accept(item, TopicPermission::new(&user, &vhost, &exchange, [&write, &read]))?;
        self.push(item, Edit::Set(permission.into()))
    }

    fn global(&mut self, item: &mut Fields<'_>) -> Option<()> {
        let ([name], value) = item.texts(["name"]).zip(item.require("value").json("value"))?;
        self.push(item, Edit::Set(GlobalParameter { name: name.into(), value }.into()))
    }

    fn policy(&mut self, item: &mut Fields<'_>) -> Option<()> {
        let (vhost, name) = (self.vhost_of(item), item.texts(["name"]));
        let fields = ["pattern", "definition", "apply-to", "priority"].map(|key| (key.into(), json!(item.json(key))));
        self.set_policy(item, &vhost?, &name?[0], PolicyKind::User, &Object::from_iter(fields).into())
    }

    fn set_policy(
        &mut self,
        item: &mut Fields<'_>,
        vhost: &str,
        name: &str,
        kind: PolicyKind,
        value: &Json,
    ) -> Option<()> {
        let policy = accept(item, Policy::from_json(vhost, name, kind, value))?;
        policy.inert_keys().for_each(|(key, why)| item.warn(format_args!("`{key}` has no effect: {why}")));
        self.push(item, Edit::Set(policy.into()))
    }

    fn parameter(&mut self, item: &mut Fields<'_>) -> Option<()> {
        let (vhost, names, value) =
            (self.vhost_of(item), item.texts(["component", "name"]), item.require("value").json("value"));
        let (vhost, [component, name], value) = (vhost?, names?, value?);
        if let Some(kind) =
            [PolicyKind::User, PolicyKind::Operator].into_iter().find(|kind| kind.component() == component)
        {
            return self.set_policy(item, &vhost, &name, kind, &value);
        }
        let parameter = Parameter::new(&vhost, &component, &name, value);
        if component == warren_shovels::COMPONENT {
            let first = || Shovels::new(self.import.outcome(self.definitions), self.wish.user.as_deref());
            return self.shovels.get_or_insert_with(first).add(item, parameter);
        }
        if component != "vhost-limits" {
            item.warn(format_args!(
                "a '{component}' parameter is kept, but has no effect: Warren has no such component"
            ));
        }
        self.push(item, Edit::Set(parameter.into()))
    }

    fn exchange(&mut self, item: &mut Fields<'_>) -> Option<()> {
        let (vhost, names, arguments) =
            (self.vhost_of(item), item.texts(["name", "type"]), item.table("arguments", |_| {}));
        let [durable, auto_delete, internal] = ["durable", "auto_delete", "internal"].map(|key| item.flag(key));
        let (vhost, [name, kind]) = (vhost?, names?);
        if name.is_empty() || name.starts_with(RESERVED_PREFIX) {
            return leave_out(
                item,
                "the default exchange and those named amq.* are the broker's own, and are left out",
            );
        }
        self.echoes.insert(format!("no exchange '{name}' in vhost '{vhost}'"));
        let known = self.known_vhost(&vhost).filter(|&id| self.definitions.exchange(id, name.as_bytes()).is_some());
        let exchange = DeclareExchange {
            vhost: known.unwrap_or_default(),
            name: bytes(name),
            kind: bytes(kind),
            durable: durable.unwrap_or(true),
            auto_delete: auto_delete.unwrap_or(false),
            internal: internal.unwrap_or(false),
            arguments,
        };
        match known {
            Some(_) => keep(item, self.definitions.check_declare_exchange(&exchange)),
            None => self.push(item, Edit::DeclareExchange { vhost, exchange }),
        }
    }

    fn queue(&mut self, item: &mut Fields<'_>) -> Option<()> {
        let (vhost, name, kind) = (self.vhost_of(item), item.texts(["name"]), item.text("type"));
        let [durable, auto_delete, exclusive] = ["durable", "auto_delete", "exclusive"].map(|key| item.flag(key));
        let typed = |arguments: &mut Object| {
            kind.into_iter().for_each(|kind| _ = arguments.entry("x-queue-type").or_insert(kind.into()))
        };
        let (arguments, vhost, [name]) = (item.table("arguments", typed), vhost?, name?);
        if name.starts_with(RESERVED_PREFIX) {
            return leave_out(item, "a queue that a broker has named, amq.*, is left out");
        }
        self.echoes.insert(format!("no queue '{name}' in vhost '{vhost}'"));
        let known = self.known_vhost(&vhost).filter(|&id| self.definitions.queue(id, name.as_bytes()).is_some());
        let queue = DeclareQueue {
            vhost: known.unwrap_or_default(),
            candidates: (self.importer.placement)(vhost.as_bytes(), name.as_bytes()),
            shard: (self.places.len() % usize::from(self.importer.shards.max(1))) as u16,
            name: bytes(name),
            durable: durable.unwrap_or(true),
            auto_delete: auto_delete.unwrap_or(false),
            exclusive: exclusive.unwrap_or(false),
            arguments,
            ..DeclareQueue::default()
        };
        match known {
            Some(_) => keep(item, self.definitions.check_declare_queue(&queue)),
            None => self.push(item, Edit::DeclareQueue { vhost, queue }),
        }
    }

    fn binding(&mut self, item: &mut Fields<'_>) -> Option<()> {
        let (vhost, ends) = (self.vhost_of(item), item.texts(["source", "destination", "destination_type"]));
        let (key, arguments) = (item.text("routing_key").unwrap_or_default(), item.table("arguments", |_| {}));
        item.skip(&["properties_key"]);
        let (vhost, [source, destination, kind]) = (vhost?, ends?);
        let destination = match &*kind {
            "queue" if destination.starts_with(RESERVED_PREFIX) => {
                return leave_out(item, "a binding to a queue that a broker has named, amq.*, is left out");
            }
            "queue" if source.is_empty() && key == destination => return Some(()),
            "queue" => Target::Queue(bytes(destination)),
            "exchange" => Target::Exchange(bytes(destination)),
            _ => {
                item.refuse("`destination_type` must be \"queue\" or \"exchange\"");
                return None;
            }
        };
        let (source, key, connection) = (bytes(source), bytes(key), Owner::default());
        let binding = Bind { vhost: VhostId::default(), source, destination, key, arguments, connection };
        self.push(item, Edit::Bind { vhost, binding })
    }
}

/// As in RabbitMQ, what exists stays as it is.
fn keep<T>(item: &mut Fields<'_>, same: Result<T, Refusal>) -> Option<()> {
    match same {
        Ok(_) => Some(()),
        Err(refusal) => leave_out(item, format_args!("it exists otherwise, and stays so: {}", refusal.reason())),
    }
}
