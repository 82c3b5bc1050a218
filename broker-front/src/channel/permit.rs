//! Which permissions each method needs. They are RabbitMQ's, with one more: see [`Scope::permit_feeding`].

use warren_amqp::{ChannelCode, Publish};
use warren_catalog::{Access, Bind, ExchangeKind, ResourceKind, Target, strip_name};
use warren_proto::properties::{BCC, CC};
use warren_proto::table::{Table, Value};

use super::Scope;
use crate::fault::{Fault, text};

/// Patterns that put no bound on a key.
const ANY_KEY: [&str; 3] = [".*", "^.*", "^.*$"];

impl Scope<'_> {
    fn permit(&self, access: Access, kind: ResourceKind, name: &[u8]) -> Result<(), Fault> {
        // It is part of the node, and so holds the cluster's secret.
        if self.client.native.is_some() {
            return Ok(());
        }
        Ok(self.hub.definitions.check_permission(&self.client.user, self.client.vhost(), access, kind, name)?)
    }

    pub(super) fn permit_queue(&self, access: Access, name: &[u8]) -> Result<(), Fault> {
        self.permit(access, ResourceKind::Queue, name)
    }

    pub(super) fn permit_exchange(&self, access: Access, name: &[u8]) -> Result<(), Fault> {
        self.permit(access, ResourceKind::Exchange, name)
    }

    /// For a declare or a delete. That of the default exchange is refused to everyone, for a reason of its own.
    pub(super) fn permit_configuring_exchange(&self, name: &[u8]) -> Result<(), Fault> {
        if strip_name(name).is_empty() { Ok(()) } else { self.permit_exchange(Access::Configure, name) }
    }

    /// For a queue that is about to be made.
    pub(super) fn permit_dead_letters(&self, queue: &[u8], arguments: Table<'_>) -> Result<(), Fault> {
        let word = |name| arguments.get(name).and_then(Value::as_string);
        let Some(exchange) = word("x-dead-letter-exchange") else { return Ok(()) };
        self.permit_queue(Access::Read, queue)?;
        self.permit_exchange(Access::Write, exchange)?;
        self.permit_feeding(exchange, word("x-dead-letter-routing-key"))
    }

    /// For an exchange that is about to be made.
    pub(super) fn permit_alternate(&self, exchange: &[u8], arguments: Table<'_>) -> Result<(), Fault> {
        let Some(alternate) = arguments.get("alternate-exchange").and_then(Value::as_string) else { return Ok(()) };
        self.permit_exchange(Access::Read, exchange)?;
        self.permit_exchange(Access::Write, alternate)?;
        self.permit_feeding(alternate, None)
    }

    pub(super) fn permit_unbind(&self, Bind { vhost, source, destination, key, .. }: &Bind) -> Result<(), Fault> {
        match destination {
            Target::Queue(name) => self.permit_queue(Access::Write, name)?,
            Target::Exchange(name) => self.permit_exchange(Access::Write, name)?,
        }
        if strip_name(source).is_empty() {
            return Ok(()); // The catalog refuses it to everyone.
        }
        self.permit_exchange(Access::Read, source)?;
        Ok(self.hub.definitions.check_topic_permission(&self.client.user, *vhost, Access::Read, source, key)?)
    }

    pub(super) fn permit_bind(&self, binding: &Bind) -> Result<(), Fault> {
        self.permit_unbind(binding)?;
        match &binding.destination {
            Target::Queue(_) => Ok(()),
            Target::Exchange(name) => self.permit_feeding(&strip_name(name), None),
        }
    }

    /// For a way by which messages will reach an exchange unchecked, with this `key` or else with their own. A user
    /// whose keys are limited there could send any by it, so it may only be one that sets a key within the limit.
    fn permit_feeding(&self, exchange: &[u8], key: Option<&[u8]>) -> Result<(), Fault> {
        let (definitions, user, vhost) = (&self.hub.definitions, &self.client.user, self.client.vhost());
        // One that is missing now may be a topic exchange by the time that it is used.
        let may_be_topic = definitions.exchange(vhost, exchange).is_none_or(|it| it.kind == ExchangeKind::Topic);
        let limit = definitions.topic_permission_by_name(user, vhost, exchange).filter(|_| may_be_topic);
        if limit.is_none_or(|it| ANY_KEY.contains(&&*it.write) || key.is_some_and(|key| it.allows(Access::Write, key)))
        {
            return Ok(());
        }
        let topic = key.map_or("every topic".into(), |key| format!("topic '{}'", text(key)));
        let (resource, user) = (definitions.exchange_resource(vhost, exchange), text(user));
        let detail = format_args!("write access to {topic} in {resource} refused for user '{user}'");
        Err(Fault::new(ChannelCode::AccessRefused, detail))
    }

    /// For a key of a publish whose exchange has just been checked.
    #[inline(always)]
    pub(super) fn permit_key(&mut self, publish: Publish<'_>, key: &[u8]) -> Result<(), Fault> {
        match self.client.publisher.key_rule {
            Some(rule) if !self.hub.permits.knows(rule, key) => self.permit_new_key(publish.exchange(), key),
            _ => Ok(()),
        }
    }

    #[cold]
    fn permit_new_key(&mut self, exchange: &[u8], key: &[u8]) -> Result<(), Fault> {
        let (definitions, vhost) = (&self.hub.definitions, self.client.vhost());
        let found = definitions.exchange(vhost, exchange);
        let found = found.ok_or_else(|| definitions.exchange_resource(vhost, exchange).not_found())?;
        self.client.publisher.key_rule = self.hub.permits.check_key(definitions, self.client.writer(), found, key)?;
        Ok(())
    }

    /// For the keys in a publish's `CC` and `BCC` headers.
    pub(super) fn permit_copies(&mut self, publish: Publish<'_>, headers: Table<'_>) -> Result<(), Fault> {
        if self.client.publisher.key_rule.is_none() {
            return Ok(());
        }
        for (_, value) in headers.iter().filter(|&(name, _)| name == CC.as_bytes() || name == BCC.as_bytes()) {
            if let Value::Array(keys) = value {
                keys.iter().filter_map(Value::as_string).try_for_each(|key| self.permit_key(publish, key))?;
            }
        }
        Ok(())
    }

    /// For a `user_id` property that is not the publisher's own name.
    pub(super) fn permit_impersonation(&self, claimed: &[u8]) -> Result<(), Fault> {
        if self.hub.definitions.user(&self.client.user).is_some_and(|user| user.has_tag("impersonator")) {
            return Ok(());
        }
        let (claimed, user) = (text(claimed), text(&self.client.user));
        Err(Fault::precondition(format_args!(
            "user_id property set to '{claimed}' but authenticated user was '{user}'"
        )))
    }
}
