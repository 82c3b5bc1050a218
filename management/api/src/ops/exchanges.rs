//! Exchanges.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_access::Session;
use warren_amqp::protocol::{AMQPClass, exchange};
use warren_catalog::{Exchange, Vhost};
use warren_observe::Routings;

use super::Paced;
use crate::json::{Object, from_table, text, to_arguments};
use crate::list::Row;
use crate::{Api, Caller, Error, ListQuery, Listing, Put, Result, loose};

/// An exchange.
#[derive(Clone, Debug, Serialize)]
pub struct ExchangeView {
    pub name: String,
    pub vhost: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Object,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// `None` until something is published to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_stats: Option<Paced<Routings>>,
}

/// An exchange to declare.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NewExchange {
    /// `direct`, if none is given.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(deserialize_with = "loose::flag")]
    pub durable: bool,
    #[serde(deserialize_with = "loose::flag")]
    pub auto_delete: bool,
    #[serde(deserialize_with = "loose::flag")]
    pub internal: bool,
    #[serde(deserialize_with = "loose::object")]
    pub arguments: Object,
}

struct ExchangeRow {
    vhost: Arc<Vhost>,
    exchange: Arc<Exchange>,
}

impl Row for ExchangeRow {
    fn place(&self) -> impl Ord {
        (&self.vhost.name[..], &self.exchange.name[..])
    }

    fn names(&self) -> impl IntoIterator<Item = &[u8]> {
        [&self.exchange.name[..]]
    }
}

/// A path cannot always hold the default exchange's empty name, so it may also be called `amq.default`.
pub(crate) fn real_name(name: &str) -> &str {
    if name == "amq.default" { "" } else { name }
}

impl Api {
    /// The exchanges of a vhost, or of all that the caller may look into.
    pub async fn exchanges(
        &self,
        caller: &Caller,
        vhost: Option<&str>,
        query: &ListQuery,
    ) -> Result<Listing<ExchangeView>> {
        let mut rows = Vec::new();
        {
            let view = self.view();
            for vhost in caller.vhosts(&view, vhost)? {
                rows.extend(
                    view.exchanges_in(vhost.id).map(|it| ExchangeRow { vhost: vhost.clone(), exchange: it.clone() }),
                );
            }
        }
        self.list_exchanges(rows, query).await
    }

    async fn list_exchanges(&self, rows: Vec<ExchangeRow>, query: &ListQuery) -> Result<Listing<ExchangeView>> {
        let routings = self.observer().exchanges().await;
        let listing = query.list_in_turns(rows, move |ExchangeRow { vhost, exchange }: &ExchangeRow| ExchangeView {
            name: text(&exchange.name),
            vhost: text(&vhost.name),
            kind: exchange.kind.name(),
            durable: exchange.durable,
            auto_delete: exchange.auto_delete,
            internal: exchange.internal,
            arguments: from_table(&exchange.arguments),
            policy: exchange.policies.as_ref().and_then(|applied| applied.policy.clone()),
            message_stats: routings.found.get(&exchange.id).map(|&(counts, rates)| Paced { counts, rates }),
        });
        Ok(listing.await?.without(routings.silent))
    }

    /// An exchange's definition, if the caller may look into its vhost.
    pub fn find_exchange(&self, caller: &Caller, vhost: &str, name: &str) -> Result<Arc<Exchange>> {
        let view = self.view();
        let exchange = view.exchange(caller.vhost(&view, vhost)?.id, real_name(name).as_bytes());
        exchange.cloned().ok_or_else(|| Error::missing("exchange_not_found"))
    }

    /// One exchange.
    pub async fn exchange(&self, caller: &Caller, vhost: &str, name: &str) -> Result<ExchangeView> {
        let exchange = self.find_exchange(caller, vhost, name).map_err(Error::in_path)?;
        let row = ExchangeRow { vhost: caller.vhost(&self.view(), vhost)?, exchange };
        self.list_exchanges(vec![row], &ListQuery::default()).await?.items.next().ok_or_else(Error::not_found)
    }

    /// Declares an exchange. One that exists must be alike.
    pub async fn declare_exchange(&self, caller: &Caller, vhost: &str, name: &str, new: &NewExchange) -> Result<Put> {
        let put = Put::over(self.find_exchange(caller, vhost, name).ok());
        let NewExchange { ref kind, durable, auto_delete, internal, ref arguments } = *new;
        let (exchange, kind) = (Session::name(real_name(name))?, Session::name(kind.as_deref().unwrap_or("direct"))?);
        let declare = exchange::Declare { exchange, kind, durable, auto_delete, internal, ..Default::default() };
        let method = AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare));
        self.call(caller, vhost, method, &to_arguments(arguments)?).await.map(|_| put)
    }

    /// Deletes an exchange and its bindings; with `if_unused`, only if none leads from it.
    pub async fn delete_exchange(&self, caller: &Caller, vhost: &str, name: &str, if_unused: bool) -> Result<()> {
        self.find_exchange(caller, vhost, name).map_err(Error::in_path)?;
        let delete = exchange::Delete { exchange: Session::name(real_name(name))?, if_unused, nowait: false };
        self.call(caller, vhost, AMQPClass::Exchange(exchange::AMQPMethod::Delete(delete)), &[]).await.map(drop)
    }
}
