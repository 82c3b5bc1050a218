//! From a publish to a record: the checks, and the fast path for messages that lie whole in one read.

use std::fmt::Display;
use std::num::IntErrorKind;

use warren_amqp::{ChannelCode, Publish, WholePublish};
use warren_catalog::{Access, MAX_TTL_MS};
use warren_proto::properties::{BadCopies, Properties};
use warren_proto::record::{Flags, Record};
use warren_proto::reply_to::PSEUDO_QUEUE;

use super::Scope;
use super::confirm::Mode;
use crate::fault::{Fault, text};

impl Scope<'_> {
    /// Takes the whole publishes at the start of `input`.
    #[inline]
    pub(super) fn publish_run(&mut self, input: &mut &[u8]) -> Result<(), Fault> {
        let (number, max_payload, mut rewritten) = (self.channel.number, self.client.frame_max, Vec::new());
        while let Some((whole, rest)) = WholePublish::split_first(input, number, max_payload) {
            // A record is smaller than its frames, so what is left of the read bounds what is left of the batch.
            let (left, frames) = (input.len(), &input[..input.len() - rest.len()]);
            *input = rest;
            let head = self.admit(whole.publish, whole.properties, whole.body.len() as u64, &mut rewritten)?;
            self.take(&Record { body: whole.body, ..head }, left)?;
            // Those that differ only in the bytes of their bodies would pass the same checks.
            while let Some((body, rest)) = whole.split_alike(frames, input) {
                *input = rest;
                self.take(&Record { body, ..head }, 0)?;
            }
        }
        Ok(())
    }

    /// Puts a record in the open batch or transaction. `left` is how many bytes of records are likely to come.
    #[inline(always)]
    pub(super) fn take(&mut self, record: &Record<'_>, left: usize) -> Result<(), Fault> {
        if matches!(self.channel.mode, Mode::Transaction(_)) {
            return self.take_uncommitted(record);
        }
        self.client.publisher.reserve(left);
        self.client.publisher.push(self.channel.number, record);
        self.channel.unsettled += 1;
        Ok(())
    }

    /// Checks a publish, in RabbitMQ's order, and gives its record without the body. If the properties have to be
    /// changed, the new ones are put in `rewritten`.
    #[inline(always)]
    pub(super) fn admit<'a>(
        &mut self,
        publish: Publish<'a>,
        mut encoded: &'a [u8],
        body_size: u64,
        rewritten: &'a mut Vec<u8>,
    ) -> Result<Record<'a>, Fault> {
        if publish.immediate {
            return Err(Fault::not_implemented("immediate=true"));
        }
        let limit = self.hub.config.max_message_bytes;
        if body_size > limit as u64 {
            return Err(too_large(body_size, limit));
        }
        self.check_exchange(publish)?;
        let is_plain = matches!(self.channel.mode, Mode::Plain);
        let flags = Flags::MANDATORY.only_if(publish.mandatory) | Flags::UNCONFIRMED.only_if(is_plain);
        let mut record = Record { flags, address: publish.address, ..Record::default() };
        if encoded != [0, 0] {
            let properties = Properties::parse(encoded).map_err(Fault::syntax)?;
            if properties.reply_to == Some(PSEUDO_QUEUE.as_bytes()) {
                self.write_with_reply_address(encoded, rewritten)?;
                encoded = rewritten;
            }
            record.ttl_ms = properties.expiration.map(parse_expiration).transpose()?;
            let copies = properties.has_copies().map_err(bad_copies)?;
            if copies {
                self.permit_copies(publish, properties.headers.unwrap_or_default())?;
            }
            if let Some(claimed) = properties.user_id.filter(|&claimed| claimed != self.client.user) {
                self.permit_impersonation(claimed)?;
            }
            record.flags =
                record.flags | Flags::PERSISTENT.only_if(properties.is_persistent()) | Flags::COPIES.only_if(copies);
            record.priority = properties.priority.unwrap_or(0);
        }
        Ok(Record { properties: encoded, ..record })
    }

    /// Looks the exchange up, unless the last publish named it too and the definitions have not changed since. Then
    /// checks the key, if the user's keys are limited there.
    #[inline(always)]
    pub(super) fn check_exchange(&mut self, publish: Publish<'_>) -> Result<(), Fault> {
        let (name, index) = &self.client.publisher.checked;
        if *index != self.hub.definitions.index() || name.is_empty() || !publish.address.starts_with(name) {
            self.look_up_exchange(publish)?;
        }
        if self.client.publisher.key_rule.is_none() {
            return Ok(());
        }
        let key = publish.address.get(self.client.publisher.checked.0.len() + 1..);
        self.permit_key(publish, key.unwrap_or_default())
    }

    fn look_up_exchange(&mut self, publish: Publish<'_>) -> Result<(), Fault> {
        let (definitions, vhost, name) = (&self.hub.definitions, self.client.vhost(), publish.exchange());
        let resource = || definitions.exchange_resource(vhost, name);
        let Some(exchange) = definitions.exchange(vhost, name) else {
            return self.permit_exchange(Access::Write, name).and_then(|()| Err(resource().not_found().into()));
        };
        let key_rule = self.hub.permits.check_exchange(definitions, self.client.writer(), exchange)?;
        if exchange.internal {
            return Err(internal_exchange(resource()));
        }
        self.client.publisher.key_rule = key_rule;
        let (checked, index) = &mut self.client.publisher.checked;
        publish.address[..=name.len()].clone_into(checked);
        *index = definitions.index();
        Ok(())
    }
}

#[cold]
pub(crate) fn too_large(size: u64, limit: usize) -> Fault {
    Fault::precondition(format_args!("message size {size} is larger than configured max size {limit}"))
}

#[cold]
pub(super) fn internal_exchange(resource: impl Display) -> Fault {
    Fault::new(ChannelCode::AccessRefused, format_args!("cannot publish to internal {resource}"))
}

#[cold]
pub(super) fn bad_copies(BadCopies { header, value }: BadCopies<'_>) -> Fault {
    let kind = value.type_name();
    Fault::precondition(format_args!("invalid message: {{unacceptable_type_in_header,\"{header}\",{kind}}}"))
}

/// The `expiration` property, in milliseconds.
pub(super) fn parse_expiration(expiration: &[u8]) -> Result<u64, Fault> {
    let expiration = text(expiration);
    let sign = usize::from(expiration.starts_with(['+', '-']));
    let (number, rest) =
        expiration.split_at(sign + expiration.bytes().skip(sign).take_while(u8::is_ascii_digit).count());
    let why = match number.parse::<i64>().map_err(|error| *error.kind()) {
        Err(IntErrorKind::Empty | IntErrorKind::InvalidDigit) => "no_integer".into(),
        _ if !rest.is_empty() => format!("{{leftover_string,{rest:?}}}"),
        Ok(ttl_ms @ 0..=MAX_TTL_MS) => return Ok(ttl_ms as u64),
        Ok(..0) | Err(IntErrorKind::NegOverflow) => format!("{{value_negative,{number}}}"),
        _ => format!("{{value_too_large,{number}}}"),
    };
    Err(Fault::precondition(format_args!("invalid expiration '{expiration}': {why}")))
}
