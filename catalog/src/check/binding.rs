use std::num::IntErrorKind;
use std::sync::Arc;

use bytes::Bytes;
use warren_proto::table::{TableWriter, Value};

use super::arguments::{parse, term};
use super::exchange::check_not_default;
use super::{strip_name, text};
use crate::{Bind, Binding, BindingId, Definitions, Destination, Exchange, ExchangeKind, Refusal, Target};

impl Definitions {
    /// The binding that a bind asks for, with no id yet.
    pub(crate) fn check_bind(&self, request: &Bind) -> Result<Binding, Refusal> {
        let (source, binding) = self.resolve(request)??;
        match source.kind {
            ExchangeKind::Headers => check_match(&binding.arguments)?,
            ExchangeKind::ConsistentHash => check_weight(&binding.key)?,
            ExchangeKind::Direct | ExchangeKind::Fanout | ExchangeKind::Topic => {}
        }
        self.check_bind_access(request, &binding)?;
        Ok(binding)
    }

    /// The binding that an unbind names, with no id, if both of its ends exist.
    pub(crate) fn check_unbind(&self, request: &Bind) -> Result<Option<Binding>, Refusal> {
        Ok(self.resolve(request)?.ok().map(|(_, binding)| binding))
    }

    pub(crate) fn check_bind_access(&self, request: &Bind, binding: &Binding) -> Result<(), Refusal> {
        let Destination::Queue(id) = binding.destination else { return Ok(()) };
        self.queue_by_id(id).map_or(Ok(()), |queue| self.check_access(queue, request.connection))
    }

    /// The inner refusal says that an end is missing, which only a bind minds.
    fn resolve(&self, request: &Bind) -> Result<Result<(&Arc<Exchange>, Binding), Refusal>, Refusal> {
        let vhost = request.vhost;
        check_not_default(&strip_name(&request.source))?;
        let destination = match &request.destination {
            Target::Queue(name) => self.lookup_queue(vhost, name).map(|queue| Destination::Queue(queue.id)),
            Target::Exchange(name) => {
                check_not_default(&strip_name(name))?;
                self.find_exchange(vhost, name).map(|exchange| Destination::Exchange(exchange.id))
            }
        };
        let (key, arguments) = (Bytes::copy_from_slice(&request.key), sorted(&request.arguments)?);
        Ok(self.find_exchange(vhost, &request.source).and_then(|source| {
            Ok((source, Binding { id: BindingId(0), source: source.id, destination: destination?, key, arguments }))
        }))
    }
}

/// The order of a binding's arguments is no part of its identity.
fn sorted(arguments: &[u8]) -> Result<Bytes, Refusal> {
    let mut fields: Vec<_> = parse(arguments)?.fields().collect();
    fields.sort_by_key(|field| field.name);
    let mut out = Vec::with_capacity(arguments.len());
    for field in fields {
        TableWriter::new(&mut out).copy(field);
    }
    Ok(out.into())
}

fn check_match(arguments: &[u8]) -> Result<(), Refusal> {
    Err(Refusal::precondition(match parse(arguments)?.get("x-match") {
        None | Some(Value::String(b"all" | b"any" | b"all-with-x" | b"any-with-x")) => return Ok(()),
        Some(other @ Value::String(_)) => {
            format!("Invalid x-match field value {}; expected all, any, all-with-x, or any-with-x", term(other))
        }
        Some(other) => {
            format!("Invalid x-match field type {} (value {}); expected longstr", other.type_name(), term(other))
        }
    }))
}

fn check_weight(key: &[u8]) -> Result<(), Refusal> {
    Err(Refusal::precondition(match text(key).parse::<i32>().map_err(|error| *error.kind()) {
        Ok(1..) => return Ok(()),
        Ok(_) | Err(IntErrorKind::NegOverflow) => "The binding key must be greater than 0".into(),
        Err(IntErrorKind::PosOverflow) => format!("The binding key must be at most {}", i32::MAX),
        Err(_) => format!("The binding key must be an integer: {}", term(Value::String(key))),
    }))
}
