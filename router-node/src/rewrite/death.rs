//! Dead letters, with their history in the headers as RabbitMQ writes it.
//!
//! `x-death` has an entry for each pair of queue and reason, the latest first. Only a record that is marked
//! [`Flags::DEAD_LETTERED`] has a history: whatever a publisher put in these headers is replaced.

use foldhash::HashMap;
use warren_proto::parcel::{Death, DeathReason};
use warren_proto::properties::Properties;
use warren_proto::record::{Flags, Record, short_strings};
use warren_proto::table::{Array, ArrayWriter, Table, TableWriter, Value, write_short};

use super::Scratch;
use super::copies::shown_keys;

const HISTORY: &str = "x-death";
const FIRST: [&str; 3] = ["x-first-death-exchange", "x-first-death-queue", "x-first-death-reason"];
const LAST: [&str; 3] = ["x-last-death-exchange", "x-last-death-queue", "x-last-death-reason"];

/// A message that has just died.
pub(crate) struct DeadLetter<'a> {
    record: Record<'a>,
    death: &'a Death,
    properties: Properties<'a>,
    headers: Table<'a>,
    history: Option<Array<'a>>,
}

impl<'a> DeadLetter<'a> {
    pub(crate) fn new(record: Record<'a>, death: &'a Death) -> Self {
        let properties = Properties::parse(record.properties).unwrap_or_default();
        let headers = properties.headers.unwrap_or_default();
        let history = match record.flags.has(Flags::DEAD_LETTERED).then(|| headers.get(HISTORY)) {
            Some(Some(Value::Array(history))) => Some(history),
            _ => None,
        };
        Self { record, death, properties, headers, history }
    }

    /// The queues that it must not go to: those that it has died in since a consumer last rejected it. Going back to
    /// one would close a cycle that no client takes part in.
    pub(crate) fn cycle(&self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::once(self.cause())
            .chain(self.entries().map(cause_of).filter(|&cause| cause != self.cause()))
            .take_while(|&(_, reason)| reason != reason_text(DeathReason::Rejected))
            .map(|(queue, _)| queue)
    }

    /// Appends the record that goes to the dead-letter exchange.
    pub(crate) fn write(&self, scratch: &mut Scratch, out: &mut Vec<u8>) {
        let Self { record, death, .. } = *self;
        scratch.clear();
        write_short(&death.exchange, &mut scratch.address);
        write_short(death.routing_key.as_deref().unwrap_or(record.exchange_and_key().1), &mut scratch.address);
        Properties { expiration: None, ..self.properties }
            .write_with_headers(&mut scratch.properties, |headers| self.write_headers(headers));

        let flags = record.flags.without(Flags::MANDATORY) | Flags::DEAD_LETTERED;
        // A new key replaces all the old ones. The `CC` header stays, but is no longer in force.
        let (flags, hidden_keys) = match death.routing_key {
            Some(_) => (flags.without(Flags::COPIES), &[][..]),
            None => (flags, record.hidden_keys),
        };
        Record {
            flags,
            ttl_ms: None,
            hidden_keys,
            address: &scratch.address,
            properties: &scratch.properties,
            ..record
        }
        .write(out);
    }

    fn cause(&self) -> (&'a [u8], &'a [u8]) {
        (&self.death.queue, reason_text(self.death.reason))
    }

    fn entries(&self) -> impl Iterator<Item = Table<'a>> + use<'a> {
        let entry = |value| if let Value::Table(entry) = value { Some(entry) } else { None };
        self.history.unwrap_or_default().iter().filter_map(entry)
    }

    fn write_headers(&self, table: &mut TableWriter<'_>) {
        let summaries: &[_] = if self.history.is_some() { &[LAST] } else { &[FIRST, LAST] };
        let is_replaced = |name: &[u8]| {
            name.starts_with(b"x-")
                && summaries.as_flattened().iter().chain(&[HISTORY]).any(|own| own.as_bytes() == name)
        };
        self.headers.fields().filter(|field| !is_replaced(field.name)).for_each(|field| _ = table.copy(field));
        table.array(HISTORY, |history| self.write_history(history));
        let (queue, reason) = self.cause();
        for names in summaries {
            for (name, text) in names.iter().zip([self.record.exchange_and_key().0, queue, reason]) {
                table.put(name, Value::String(text));
            }
        }
    }

    fn write_history(&self, history: &mut ArrayWriter<'_>) {
        let same = self.entries().find(|&entry| cause_of(entry) == self.cause());
        history.table(|entry| match same {
            Some(same) => write_recounted(same, entry),
            None => self.write_new_entry(entry),
        });
        self.entries().filter(|&entry| Some(entry) != same).for_each(|entry| _ = history.push(Value::Table(entry)));
    }

    fn write_new_entry(&self, entry: &mut TableWriter<'_>) {
        if let Some(ttl_ms) = self.record.ttl_ms {
            entry.put("original-expiration", Value::String(ttl_ms.to_string().as_bytes()));
        }
        let (queue, reason) = self.cause();
        entry
            .put("count", Value::I64(1))
            .put("reason", Value::String(reason))
            .put("queue", Value::String(queue))
            .put("time", Value::Timestamp(self.death.at.0 / 1000))
            .put("exchange", Value::String(self.record.exchange_and_key().0))
            .array("routing-keys", |keys| self.write_keys(keys));
    }

    /// Lists the keys as RabbitMQ does: all of them, less the first mention of each blind one.
    fn write_keys(&self, keys: &mut ArrayWriter<'_>) {
        let hidden = || short_strings(self.record.hidden_keys);
        let mut to_omit = HashMap::<_, usize>::default();
        hidden().for_each(|key| *to_omit.entry(key).or_default() += 1);
        for key in shown_keys(&self.record, self.headers).chain(hidden()) {
            match to_omit.get_mut(key) {
                Some(left @ 1..) => *left -= 1,
                _ => _ = keys.push(Value::String(key)),
            }
        }
    }
}

/// Writes an entry again with its count raised. The rest goes on telling of the first such death.
fn write_recounted(old: Table<'_>, entry: &mut TableWriter<'_>) {
    for field in old.fields() {
        match (field.name, field.value) {
            (b"count", Value::I64(count)) => entry.put(field.name, Value::I64(count.saturating_add(1))),
            _ => entry.copy(field),
        };
    }
}

/// An entry's queue and reason.
fn cause_of(entry: Table<'_>) -> (&[u8], &[u8]) {
    let text = |name| entry.get(name).and_then(Value::as_string).unwrap_or_default();
    (text("queue"), text("reason"))
}

fn reason_text(reason: DeathReason) -> &'static [u8] {
    match reason {
        DeathReason::Rejected => b"rejected",
        DeathReason::Expired => b"expired",
        DeathReason::MaxLength => b"maxlen",
        DeathReason::DeliveryLimit => b"delivery_limit",
    }
}
