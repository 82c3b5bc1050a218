use std::sync::Arc;

use bytes::Bytes;
use warren_proto::VhostId;
use warren_proto::table::{Table, Value};

use super::arguments::{check_exchange_name, parse, plain, same_argument, same_field};
use super::{RESERVED_PREFIX, strip_name, text};
use crate::{Applied, DeclareExchange, Definitions, Exchange, ExchangeId, ExchangeKind, HashOn, Refusal};

const ALTERNATE: &str = "alternate-exchange";

impl Definitions {
    /// Answers a passive `exchange.declare`.
    pub fn find_exchange(&self, vhost: VhostId, name: &[u8]) -> Result<&Arc<Exchange>, Refusal> {
        let name = strip_name(name);
        check_not_default(&name)?;
        self.exchange(vhost, &name).ok_or_else(|| self.exchange_resource(vhost, &name).not_found())
    }

    /// Checks an `exchange.declare`. Gives the exchange if an equivalent one exists, and `None` if the request has
    /// to be submitted.
    pub fn check_declare_exchange(&self, request: &DeclareExchange) -> Result<Option<&Arc<Exchange>>, Refusal> {
        let kind = kind(request)?;
        let name = strip_name(&request.name);
        check_not_default(&name)?;
        let resource = self.exchange_resource(request.vhost, &name);
        let arguments = parse(&request.arguments)?;
        let Some(current) = self.exchange(request.vhost, &name) else {
            self.check_vhost(request.vhost)?;
            resource.check_unreserved()?;
            check_exchange_name(arguments, ALTERNATE, resource)?;
            return hash_on(kind, arguments).map(|_| None);
        };
        same_field(resource, "type", atom(kind), atom(current.kind))?;
        same_field(resource, "durable", request.durable, current.durable)?;
        same_field(resource, "auto_delete", request.auto_delete, current.auto_delete)?;
        same_field(resource, "internal", request.internal, current.internal)?;
        same_argument(resource, ALTERNATE, arguments.get(ALTERNATE), parse(&current.arguments)?.get(ALTERNATE))?;
        Ok(Some(current))
    }

    /// Checks an `exchange.delete`, but for `if-unused`. Gives the exchange if there is one to delete.
    pub fn check_delete_exchange(&self, vhost: VhostId, name: &[u8]) -> Result<Option<&Arc<Exchange>>, Refusal> {
        let name = strip_name(name);
        check_not_default(&name)?;
        if name.starts_with(RESERVED_PREFIX) {
            let resource = self.exchange_resource(vhost, &name);
            return Err(Refusal::access_refused(format_args!("deletion of system {resource} not allowed")));
        }
        Ok(self.exchange(vhost, &name))
    }
}

impl DeclareExchange {
    /// The exchange that this request makes. It shares no buffer with the request.
    pub(crate) fn define(&self, id: ExchangeId, policies: Option<Arc<Applied>>) -> Result<Exchange, Refusal> {
        let Self { vhost, durable, auto_delete, internal, .. } = *self;
        let (kind, name) = (kind(self)?, Bytes::copy_from_slice(&strip_name(&self.name)));
        let arguments = Bytes::copy_from_slice(&self.arguments);
        let (alternate, hash_on) = (None, hash_on(kind, parse(&arguments)?)?);
        let exchange = Exchange {
            id,
            vhost,
            name,
            kind,
            durable,
            auto_delete,
            internal,
            arguments,
            alternate,
            hash_on,
            policies: None,
        };
        Ok(exchange.under(policies))
    }
}

impl Exchange {
    /// Itself with these policies. Its own argument comes before their alternate exchange.
    pub(crate) fn under(self, policies: Option<Arc<Applied>>) -> Self {
        let declared = parse(&self.arguments).ok().and_then(|arguments| arguments.get(ALTERNATE)?.as_string());
        let imposed = || Some(policies.as_ref()?.definition().get(ALTERNATE)?.as_str()?.to_owned().into());
        Self { alternate: declared.map(Bytes::copy_from_slice).or_else(imposed), policies, ..self }
    }
}

/// What the arguments say to hash.
fn hash_on(kind: ExchangeKind, arguments: Table<'_>) -> Result<HashOn, Refusal> {
    Ok(match (arguments.get("hash-header"), arguments.get("hash-property")) {
        _ if kind != ExchangeKind::ConsistentHash => HashOn::RoutingKey,
        (None, None) => HashOn::RoutingKey,
        (Some(Value::String(name)), None) => HashOn::Header(Bytes::copy_from_slice(name)),
        (Some(other), None) => {
            return Err(Refusal::precondition(format_args!(
                "invalid type '{}' for arg 'hash-header'",
                other.type_name()
            )));
        }
        (None, Some(Value::String(b"message_id"))) => HashOn::MessageId,
        (None, Some(Value::String(b"correlation_id"))) => HashOn::CorrelationId,
        (None, Some(Value::String(b"timestamp"))) => HashOn::Timestamp,
        (None, Some(other)) => {
            return Err(Refusal::precondition(format_args!("Unsupported property: {}", plain(other))));
        }
        (Some(_), Some(_)) => {
            return Err(Refusal::precondition("hash-header and hash-property are mutually exclusive"));
        }
    })
}

pub(super) fn check_not_default(name: &[u8]) -> Result<(), Refusal> {
    if name.is_empty() {
        Err(Refusal::access_refused("operation not permitted on the default exchange"))
    } else {
        Ok(())
    }
}

fn kind(request: &DeclareExchange) -> Result<ExchangeKind, Refusal> {
    ExchangeKind::named(&request.kind)
        .ok_or_else(|| Refusal::precondition(format_args!("unknown exchange type '{}'", text(&request.kind))))
}

/// The kind as Erlang prints its name.
fn atom(kind: ExchangeKind) -> &'static str {
    if kind == ExchangeKind::ConsistentHash { "'x-consistent-hash'" } else { kind.name() }
}
