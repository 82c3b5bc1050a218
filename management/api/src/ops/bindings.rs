//! Bindings, with those that the default exchange has to every queue.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_access::Session;
use warren_amqp::protocol::{AMQPClass, exchange, queue};
use warren_catalog::{Binding, Destination, Exchange, Queue, Vhost};

use super::exchanges::real_name;
use crate::json::{Object, from_table, text, to_arguments};
use crate::list::{Key, Row};
use crate::properties_key::properties_key;
use crate::{Api, Caller, Error, ListQuery, Listing, Result, View, loose};

/// A binding.
#[derive(Clone, Debug, Serialize)]
pub struct BindingView {
    pub source: String,
    pub vhost: String,
    pub destination: String,
    pub destination_type: DestinationType,
    pub routing_key: String,
    pub arguments: Object,
    /// Tells it from the other bindings between the same ends.
    pub properties_key: String,
}

/// What a binding leads to. Paths call these `e` and `q`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    #[serde(alias = "e")]
    Exchange,
    #[serde(alias = "q")]
    Queue,
}

/// Where a binding leads from and to.
#[derive(Clone, Debug, Deserialize)]
pub struct BindingEnds {
    pub vhost: String,
    pub source: String,
    pub destination_type: DestinationType,
    pub destination: String,
}

/// The rest of a binding to make.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NewBinding {
    pub routing_key: String,
    #[serde(deserialize_with = "loose::object")]
    pub arguments: Object,
}

/// Which bindings of a vhost are wanted. What does not exist has none.
#[derive(Clone, Copy, Debug)]
pub enum BindingsOf<'a> {
    All,
    /// All but the default exchange's.
    Declared,
    /// Those that lead from this exchange.
    Source(&'a str),
    /// Those that lead to this exchange or queue.
    Destination(DestinationType, &'a str),
    /// Those that lead from the first to the second.
    Between(&'a str, DestinationType, &'a str),
}

#[derive(Clone)]
enum End {
    Exchange(Arc<Exchange>),
    Queue(Arc<Queue>),
}

impl End {
    fn name(&self) -> (DestinationType, &[u8]) {
        match self {
            Self::Exchange(exchange) => (DestinationType::Exchange, &exchange.name),
            Self::Queue(queue) => (DestinationType::Queue, &queue.name),
        }
    }
}

struct BindingRow {
    vhost: Arc<Vhost>,
    /// `None` for a queue's binding from the default exchange.
    declared: Option<(Arc<Exchange>, Arc<Binding>)>,
    destination: End,
}

impl BindingRow {
    /// The name of its source, its key, and its arguments.
    fn parts(&self) -> [&[u8]; 3] {
        let implied = [&[], self.destination.name().1, &[]];
        self.declared.as_ref().map_or(implied, |(source, binding)| [&source.name, &binding.key, &binding.arguments])
    }

    fn view(&self) -> BindingView {
        let ([source, key, arguments], (destination_type, destination)) = (self.parts(), self.destination.name());
        BindingView {
            source: text(source),
            vhost: text(&self.vhost.name),
            destination: text(destination),
            destination_type,
            routing_key: text(key),
            arguments: from_table(arguments),
            properties_key: properties_key(key, arguments),
        }
    }

    /// A field of its view other than the names, without the cost of making that.
    fn key(&self, field: &str) -> Key {
        let [_, key, arguments] = self.parts();
        match (field, field.strip_prefix("arguments.")) {
            ("destination_type", _) => Key::Number((self.destination.name().0 as u8).into()),
            ("properties_key", _) => Key::Text(properties_key(key, arguments).into()),
            _ if arguments.is_empty() => Key::Absent,
            ("arguments", _) => Key::Text(serde_json::Value::from(from_table(arguments)).to_string().into()),
            (_, Some(path)) => Key::of(&from_table(arguments), path),
            _ => Key::Absent,
        }
    }
}

impl Row for BindingRow {
    fn place(&self) -> impl Ord {
        let [source, key, arguments] = self.parts();
        (&self.vhost.name[..], source, key, self.destination.name(), arguments)
    }

    fn names(&self) -> impl IntoIterator<Item = &[u8]> {
        let [source, key, _] = self.parts();
        [source, key, self.destination.name().1]
    }
}

fn add_rows(view: &View<'_>, vhost: &Arc<Vhost>, which: BindingsOf<'_>, rows: &mut Vec<BindingRow>) -> Option<()> {
    let implied = |queue: &Arc<Queue>| BindingRow {
        vhost: vhost.clone(),
        declared: None,
        destination: End::Queue(queue.clone()),
    };
    let declared = |binding: &Arc<Binding>| {
        let destination = match binding.destination {
            Destination::Exchange(id) => End::Exchange(view.exchange_by_id(id)?.clone()),
            Destination::Queue(id) => End::Queue(view.queue_by_id(id)?.clone()),
        };
        let declared = Some((view.exchange_by_id(binding.source)?.clone(), binding.clone()));
        Some(BindingRow { vhost: vhost.clone(), declared, destination })
    };
    let exchange = |name| view.exchange(vhost.id, real_name(name).as_bytes());
    let mut add_leaving = |source: &Arc<Exchange>| match source.name.is_empty() {
        true => rows.extend(view.queues_in(vhost.id).map(implied)),
        false => rows.extend(view.bindings().leaving(source.id).filter_map(declared)),
    };
    match which {
        BindingsOf::All => view.exchanges_in(vhost.id).for_each(add_leaving),
        BindingsOf::Declared => view.exchanges_in(vhost.id).filter(|it| !it.name.is_empty()).for_each(add_leaving),
        BindingsOf::Source(name) => add_leaving(exchange(name)?),
        BindingsOf::Destination(kind, name) | BindingsOf::Between(_, kind, name) => {
            let (destination, queue) = match kind {
                DestinationType::Exchange => (Destination::Exchange(exchange(name)?.id), None),
                DestinationType::Queue => {
                    view.queue(vhost.id, name.as_bytes()).map(|it| (Destination::Queue(it.id), Some(it)))?
                }
            };
            let reaching =
                queue.map(implied).into_iter().chain(view.bindings().reaching(destination).filter_map(declared));
            rows.extend(reaching.filter(|row| match which {
                BindingsOf::Between(source, ..) => row.parts()[0] == real_name(source).as_bytes(),
                _ => true,
            }));
        }
    }
    Some(())
}

impl BindingEnds {
    pub(crate) fn between(&self) -> BindingsOf<'_> {
        BindingsOf::Between(&self.source, self.destination_type, &self.destination)
    }

    /// The methods that bind and unbind them.
    fn methods(&self, key: &str) -> Result<(AMQPClass, AMQPClass)> {
        let (source, routing_key) = (Session::name(real_name(&self.source))?, Session::name(key)?);
        Ok(match self.destination_type {
            DestinationType::Exchange => {
                let destination = Session::name(real_name(&self.destination))?;
                let bind = exchange::Bind { destination, source, routing_key, ..Default::default() };
                let exchange::Bind { destination, source, routing_key, nowait, arguments } = bind.clone();
                let unbind = exchange::Unbind { destination, source, routing_key, nowait, arguments };
                (
                    AMQPClass::Exchange(exchange::AMQPMethod::Bind(bind)),
                    AMQPClass::Exchange(exchange::AMQPMethod::Unbind(unbind)),
                )
            }
            DestinationType::Queue => {
                let queue = Session::name(&self.destination)?;
                let bind = queue::Bind { queue, exchange: source, routing_key, ..Default::default() };
                let queue::Bind { queue, exchange, routing_key, arguments, .. } = bind.clone();
                let unbind = queue::Unbind { queue, exchange, routing_key, arguments };
                (AMQPClass::Queue(queue::AMQPMethod::Bind(bind)), AMQPClass::Queue(queue::AMQPMethod::Unbind(unbind)))
            }
        })
    }
}

impl Api {
    fn binding_rows(&self, caller: &Caller, vhost: Option<&str>, which: BindingsOf<'_>) -> Result<Vec<BindingRow>> {
        let (view, mut rows) = (self.view(), Vec::new());
        for vhost in caller.vhosts(&view, vhost)? {
            add_rows(&view, &vhost, which, &mut rows);
        }
        Ok(rows)
    }

    /// Bindings in a vhost, or in all that the caller may look into. A search looks at both ends, and at the key.
    pub fn bindings(
        &self,
        caller: &Caller,
        vhost: Option<&str>,
        which: BindingsOf<'_>,
        query: &ListQuery,
    ) -> Result<Listing<BindingView>> {
        let found = query.search(self.binding_rows(caller, vhost, which)?)?;
        // The names can be compared where they are, without a view of each row.
        let name: fn(&BindingRow) -> &[u8] = match query.field() {
            Some("vhost") => |row| &row.vhost.name,
            Some("source") => |row| row.parts()[0],
            Some("routing_key") => |row| row.parts()[1],
            Some("destination") => |row| row.destination.name().1,
            Some(field) => return Ok(found.sorted_by_key(query, |row| row.key(field)).into_listing(|row| row.view())),
            None => return Ok(found.sorted(query).into_listing(|row| row.view())),
        };
        let page = found.sorted_by(query, |this, other| name(this).cmp(name(other)));
        Ok(page.into_listing(|row| row.view()))
    }

    fn find_binding(&self, caller: &Caller, ends: &BindingEnds, wanted: &str) -> Result<BindingRow> {
        let rows = self.binding_rows(caller, Some(&ends.vhost), ends.between()).map_err(Error::in_path)?;
        // Some clients put the routing key itself in the path, where it is unescaped on its way here.
        let named =
            rows.iter().position(|row| matches!(row.parts(), [_, key, table] if properties_key(key, table) == wanted));
        let plain = || rows.iter().position(|row| matches!(row.parts(), [_, key, []] if key == wanted.as_bytes()));
        let position = named.or_else(plain);
        position.and_then(|position| rows.into_iter().nth(position)).ok_or_else(Error::not_found)
    }

    /// One binding.
    pub fn binding(&self, caller: &Caller, ends: &BindingEnds, properties_key: &str) -> Result<BindingView> {
        self.find_binding(caller, ends, properties_key).map(|row| row.view())
    }

    /// Makes a binding, unless it exists, and gives its properties key.
    pub async fn bind(&self, caller: &Caller, ends: &BindingEnds, new: &NewBinding) -> Result<String> {
        let ((bind, _), arguments) = (ends.methods(&new.routing_key)?, to_arguments(&new.arguments)?);
        self.call(caller, &ends.vhost, bind, &arguments).await?;
        Ok(properties_key(new.routing_key.as_bytes(), &arguments))
    }

    /// Removes a binding.
    pub async fn unbind(&self, caller: &Caller, ends: &BindingEnds, properties_key: &str) -> Result<()> {
        let row = self.find_binding(caller, ends, properties_key)?;
        let [_, key, arguments] = row.parts();
        let (_, unbind) = ends.methods(&text(key))?;
        self.call(caller, &ends.vhost, unbind, arguments).await.map(drop)
    }
}
