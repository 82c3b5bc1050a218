//! The changes that a shovel can make to a message's properties.

use bytes::Bytes;
use warren_proto::properties::{BCC, CC, Properties};
use warren_proto::table::{Table, TableWriter, Value};

const FORWARDED: &str = "x-shovelled";
const TIMESTAMP: &str = "x-shovelled-timestamp";
const USER_ID: &str = "x-shovelled-user-id";
const COPIES: [(&str, &str); 2] = [(CC, "x-shovelled-cc"), (BCC, "x-shovelled-bcc")];

/// What a shovel changes in each message. By default, nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rewrite {
    /// Encoded properties to [`overlay`] on the message's own, or nothing.
    pub properties: Vec<u8>,
    /// The fields of a table to put first in the header `x-shovelled`, which lists the shovels that it has passed.
    pub forwarded: Option<Bytes>,
    /// Sets the header `x-shovelled-timestamp`.
    pub timestamp: bool,
    /// Moves `user_id`, which a broker takes only from that user or an impersonator, to `x-shovelled-user-id`.
    pub move_user_id: bool,
}

impl Rewrite {
    /// Properties that do not parse are left as they are, for the sink to judge.
    pub(crate) fn apply(&self, encoded: &mut Vec<u8>, unix_seconds: u64) {
        if let Some(laid) = overlay(encoded, &self.properties) {
            *encoded = laid;
        }
        if self.forwarded.is_none() && !self.timestamp && !self.move_user_id {
            return;
        }
        let Ok(mut properties) = Properties::parse(encoded) else { return };
        let mut added = Vec::new();
        let mut headers = TableWriter::new(&mut added);
        if let Some(hop) = self.forwarded.as_deref().and_then(|fields| Table::parse(fields).ok()) {
            headers.array(FORWARDED, |hops| {
                hops.push(Value::Table(hop));
                if let Some(Value::Array(earlier)) = properties.headers.and_then(|old| old.get(FORWARDED)) {
                    earlier.iter().for_each(|hop| _ = hops.push(hop));
                }
            });
        }
        if self.timestamp {
            headers.put(TIMESTAMP, Value::I64(unix_seconds.cast_signed()));
        }
        if let Some(user) = properties.user_id.take_if(|_| self.move_user_id) {
            headers.put(USER_ID, Value::String(user));
        }
        if let Some(added) = Table::parse(&added).ok().filter(|added| !added.is_empty()) {
            *encoded = with_headers(&properties, added);
        }
    }
}

/// The properties `under`, with those that `over` has in their place. Headers are replaced one by one.
/// It is `None` unless both parse.
pub fn overlay(under: &[u8], over: &[u8]) -> Option<Vec<u8>> {
    let (over, under) = (Properties::parse(over).ok()?, Properties::parse(under).ok()?);
    let laid = Properties {
        content_type: over.content_type.or(under.content_type),
        content_encoding: over.content_encoding.or(under.content_encoding),
        delivery_mode: over.delivery_mode.or(under.delivery_mode),
        priority: over.priority.or(under.priority),
        correlation_id: over.correlation_id.or(under.correlation_id),
        reply_to: over.reply_to.or(under.reply_to),
        expiration: over.expiration.or(under.expiration),
        message_id: over.message_id.or(under.message_id),
        timestamp: over.timestamp.or(under.timestamp),
        kind: over.kind.or(under.kind),
        user_id: over.user_id.or(under.user_id),
        app_id: over.app_id.or(under.app_id),
        cluster_id: over.cluster_id.or(under.cluster_id),
        ..under
    };
    Some(with_headers(&laid, over.headers.unwrap_or_default()))
}

fn with_headers(properties: &Properties<'_>, added: Table<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    if added.is_empty() {
        properties.write(&mut out);
    } else {
        let kept = properties.headers.unwrap_or_default().fields().filter(|field| added.get(field.name).is_none());
        properties.write_with_headers(&mut out, |table| kept.chain(added.fields()).for_each(|it| _ = table.copy(it)));
    }
    out
}

/// The same properties with `CC` and `BCC` under other names, if they have either. Under their own, a broker would
/// take them for further routing keys.
pub(crate) fn without_copies(encoded: &[u8]) -> Option<Vec<u8>> {
    let properties = Properties::parse(encoded).ok().filter(|it| it.has_copies() != Ok(false))?;
    let mut out = Vec::new();
    properties.write_with_headers(&mut out, |table| {
        for field in properties.headers.unwrap_or_default().fields() {
            match COPIES.iter().find(|(name, _)| name.as_bytes() == field.name) {
                Some((_, other)) => table.put(other, field.value),
                None => table.copy(field),
            };
        }
    });
    Some(out)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};
    use warren_show::json::{from_properties, to_properties, to_table};

    use super::*;

    fn encoded(properties: Json) -> Vec<u8> {
        to_properties(properties.as_object().unwrap()).unwrap()
    }

    #[test]
    fn a_rewrite_changes_what_it_names_and_keeps_the_rest() {
        let rewrite = Rewrite {
            properties: encoded(json!({"app_id": "new", "headers": {"b": 3}})),
            forwarded: to_table(json!({"hop": 2}).as_object().unwrap()).ok(),
            timestamp: true,
            move_user_id: true,
        };
        let headers = json!({"a": 1, "b": 2, FORWARDED: [{"hop": 1}]});
        let mut properties = encoded(json!({"app_id": "old", "type": "t", "user_id": "ada", "headers": headers}));
        rewrite.apply(&mut properties, 7);
        let headers = json!({"a": 1, "b": 3, FORWARDED: [{"hop": 2}, {"hop": 1}], TIMESTAMP: 7, USER_ID: "ada"});
        assert_eq!(Json::from(from_properties(&properties)), json!({"app_id": "new", "type": "t", "headers": headers}));
    }
}
