//! The definitions in RabbitMQ's format: sorted, and with a line for each thing, so that two exports can be compared.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value as Json, json};
use warren_catalog::{Binding, Definitions, Destination, Exchange, Policy, PolicyKind, Queue, Vhost};
use warren_proto::VhostId;

use super::RESERVED_PREFIX;
use crate::UserView;
use crate::json::{Object, from_table, text};

/// The version whose format this is. RabbitMQ reads older files differently.
const FORMAT_VERSION: &str = "4.2.0";

/// A copy of the definitions, to be written without holding up the API.
pub(super) struct Export {
    pub definitions: Definitions,
    pub bindings: Vec<Arc<Binding>>,
    /// The only vhost that is wanted. Its things are then written without its name.
    pub only: Option<Arc<Vhost>>,
}

#[derive(Serialize)]
struct BindingLine<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    vhost: Option<Cow<'a, str>>,
    source: Cow<'a, str>,
    destination_type: &'static str,
    destination: Cow<'a, str>,
    routing_key: Cow<'a, str>,
    arguments: Object,
}

impl Export {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let definitions = &self.definitions;
        write!(out, "{{")?;
        let preamble = self.preamble();
        for (position, (name, value)) in preamble.as_object().into_iter().flatten().enumerate() {
            write!(out, "{}\n  \"{name}\": {value}", if position == 0 { "" } else { "," })?;
        }
        if self.only.is_none() {
            list(out, "users", sorted(definitions.users(), |it| &it.name).map(|it| json!(UserView::new(it))))?;
            list(out, "vhosts", sorted(definitions.vhosts(), |it| &it.name).map(|it| vhost(it)))?;
            let permissions = definitions.permissions().map(|it| {
                let [configure, write, read] = [&it.configure, &it.write, &it.read].map(|pattern| pattern.as_str());
                json!({"user": it.user, "vhost": it.vhost, "configure": configure, "write": write, "read": read})
            });
            list(out, "permissions", permissions)?;
            let topic_permissions = definitions.topic_permissions().map(|it| {
                json!({"user": it.user, "vhost": it.vhost, "exchange": it.exchange, "write": it.write, "read": it.read})
            });
            list(out, "topic_permissions", topic_permissions)?;
            let globals = definitions.global_parameters().map(|it| json!({"name": it.name, "value": it.value}));
            list(out, "global_parameters", globals)?;
        }

        let parameter = |vhost: &str, component: &str, name: &str, value: &Json| {
            self.in_vhost(vhost.as_bytes(), json!({"component": component, "name": name, "value": value}))
        };
        let parameters = definitions.parameters().map(|it| {
            let mut thing = parameter(&it.vhost, &it.component, &it.name, &it.value)?;
            if it.component == warren_shovels::COMPONENT {
                thing["owner"] = it.owner.as_deref().unwrap_or_default().into();
            }
            Some(thing)
        });
        let operators = definitions.policies(PolicyKind::Operator);
        let operators = operators.map(|it| parameter(&it.vhost, it.kind.component(), &it.name, &it.to_json()));
        list(out, "parameters", parameters.chain(operators).flatten())?;
        list(out, "policies", definitions.policies(PolicyKind::User).filter_map(|it| self.policy(it)))?;
        let queues =
            sorted(definitions.queues().filter(|it| is_exported(it)), |it| (self.vhost_name(it.vhost), &it.name));
        list(out, "queues", queues.filter_map(|it| self.queue(it)))?;
        let exchanges = sorted(definitions.exchanges(), |it| (self.vhost_name(it.vhost), &it.name));
        list(out, "exchanges", exchanges.filter_map(|it| self.exchange(it)))?;
        let mut bindings =
            Vec::from_iter(self.bindings.iter().filter_map(|it| Some((self.ends(it)?, &it.key, &it.arguments))));
        bindings.sort_unstable();
        let lines = bindings.into_iter().map(|((names, destination_type), key, arguments)| {
            let [vhost, source, destination] = names.map(String::from_utf8_lossy);
            let (vhost, routing_key) = (self.only.is_none().then_some(vhost), String::from_utf8_lossy(key));
            BindingLine { vhost, source, destination_type, destination, routing_key, arguments: from_table(arguments) }
        });
        list(out, "bindings", lines)?;
        writeln!(out, "\n}}")
    }

    fn preamble(&self) -> Json {
        let mut preamble = match &self.only {
            None => {
                json!({"rabbitmq_definition_format": "cluster", "original_cluster_name": self.definitions.cluster_name()})
            }
            Some(only) => json!({
                "rabbitmq_definition_format": "single_virtual_host",
                "original_vhost_name": text(&only.name),
                "description": only.description,
                "metadata": metadata(only),
                "limits": self.definitions.vhost_limits(only.id).to_json(),
            }),
        };
        let versions = [("rabbit_version", FORMAT_VERSION), ("rabbitmq_version", FORMAT_VERSION)];
        for (name, value) in
            versions.into_iter().chain([("product_name", "Warren"), ("product_version", env!("CARGO_PKG_VERSION"))])
        {
            preamble[name] = value.into();
        }
        preamble
    }

    fn vhost_name(&self, id: VhostId) -> &[u8] {
        self.definitions.vhost_name(id).map_or(&[], |name| name)
    }

    /// The thing as it is written, if its vhost is wanted.
    fn in_vhost(&self, vhost: &[u8], mut thing: Json) -> Option<Json> {
        match &self.only {
            Some(only) if only.name != vhost => return None,
            Some(_) => {}
            None => thing["vhost"] = text(vhost).into(),
        }
        Some(thing)
    }

    fn policy(&self, policy: &Policy) -> Option<Json> {
        let mut thing = policy.to_json();
        thing["name"] = policy.name.as_str().into();
        self.in_vhost(policy.vhost.as_bytes(), thing)
    }

    fn queue(&self, Queue { vhost, name, durable, auto_delete, arguments, settings, .. }: &Queue) -> Option<Json> {
        let mut arguments = from_table(arguments);
        arguments.insert("x-queue-type".into(), settings.kind.name().into());
        let thing = json!({"name": text(name), "durable": durable, "auto_delete": auto_delete, "arguments": arguments});
        self.in_vhost(self.vhost_name(*vhost), thing)
    }

    fn exchange(&self, exchange: &Exchange) -> Option<Json> {
        let thing = json!({
            "name": text(Some(&exchange.name).filter(|name| !name.is_empty() && !is_reserved(name))?),
            "type": exchange.kind.name(),
            "durable": exchange.durable,
            "auto_delete": exchange.auto_delete,
            "internal": exchange.internal,
            "arguments": from_table(&exchange.arguments),
        });
        self.in_vhost(self.vhost_name(exchange.vhost), thing)
    }

    /// The names of a binding's vhost, source and destination, and the type of that, if it is exported.
    fn ends(&self, binding: &Binding) -> Option<([&[u8]; 3], &'static str)> {
        let source = self.definitions.exchange_by_id(binding.source)?;
        let (destination, kind) = match binding.destination {
            Destination::Queue(id) => (&self.definitions.queue_by_id(id).filter(|it| is_exported(it))?.name, "queue"),
            Destination::Exchange(id) => (&self.definitions.exchange_by_id(id)?.name, "exchange"),
        };
        let is_wanted = self.only.as_ref().is_none_or(|only| only.id == source.vhost);
        is_wanted.then(|| ([self.vhost_name(source.vhost), &source.name, destination], kind))
    }
}

fn is_reserved(name: &[u8]) -> bool {
    name.starts_with(RESERVED_PREFIX.as_bytes())
}

/// No broker could import an exclusive queue, or one that it has not named itself.
fn is_exported(queue: &Queue) -> bool {
    queue.owner.is_none() && !is_reserved(&queue.name)
}

fn metadata(Vhost { description, tags, default_queue_type, .. }: &Vhost) -> Json {
    json!({"description": description, "tags": tags, "default_queue_type": default_queue_type.name()})
}

fn vhost(vhost: &Vhost) -> Json {
    json!({"name": text(&vhost.name), "description": vhost.description, "tags": vhost.tags, "metadata": metadata(vhost)})
}

fn sorted<'a, T: 'a, K: Ord>(
    things: impl Iterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = &'a T> {
    let mut things = Vec::from_iter(things.map(|thing| (key(thing), thing)));
    things.sort_unstable_by(|this, other| this.0.cmp(&other.0));
    things.into_iter().map(|(_, thing)| thing)
}

fn list(out: &mut impl Write, name: &str, things: impl Iterator<Item = impl Serialize>) -> io::Result<()> {
    write!(out, ",\n  \"{name}\": [")?;
    let mut is_empty = true;
    for thing in things {
        out.write_all(if std::mem::take(&mut is_empty) { b"\n    " } else { b",\n    " })?;
        serde_json::to_writer(&mut *out, &thing)?;
    }
    out.write_all(if is_empty { b"]" } else { b"\n  ]" })
}
