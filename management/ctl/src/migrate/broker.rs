//! One of the two brokers: its management API, and the AMQP port that belongs to it.

use amq_protocol::protocol::{AMQPClass, queue};
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use warren_client::Connection;
use warren_ramps::Endpoint;
use warren_show::json::short;

use super::NAME;
use super::definitions::{Definitions, text};
use super::finding::{Finding, Kind};
use super::queues::{Depth, Queue};
use super::selection::Scope;
use crate::amqp::Amqp;
use crate::failure::{Exit, Failure, Result};
use crate::http::{Api, PATIENCE};
use crate::login::Login;

#[derive(Deserialize)]
struct Overview {
    #[serde(default)]
    product_name: String,
    #[serde(default)]
    product_version: String,
    #[serde(default)]
    node: String,
    #[serde(default)]
    listeners: Vec<Value>,
    exchange_types: Vec<Value>,
}

pub(super) struct Broker {
    pub api: Api,
    amqp: Amqp,
    /// The flag that names its AMQP address.
    flag: &'static str,
    overview: Overview,
    /// As they were at the start.
    pub definitions: Definitions,
}

impl Broker {
    /// Without an `amqp` address, it takes the API's host and the port that the broker says it listens on.
    pub async fn reach(api: Api, login: &Login, amqp: Option<String>, flag: &'static str) -> Result<Self> {
        let at = |failure: Failure| match failure.exit {
            Exit::Denied => {
                failure.exit.because(format_args!("{} needs an administrator: {}", api.address, failure.text))
            }
            Exit::NotFound => failure.exit.because(format_args!("there is no management API at {}", api.address)),
            _ => failure,
        };
        let overview = api.get(&["overview"]).await.map_err(at)?;
        let definitions = fetch(&api, "definitions", None).await.map_err(at)?;
        let unknown = || Exit::Usage.because(format_args!("{} names no AMQP port to use: give {flag}", api.address));
        let address = amqp.or_else(|| amqp_address(&api.address, &overview)).ok_or_else(unknown)?;
        let amqp = Amqp::new(&address, login, |url| match url.username() {
            "" => Ok(api.credentials.clone()),
            _ => Err(Exit::Usage.because(format_args!("{flag} takes no login: that of the management API is used"))),
        })?;
        Ok(Self { api, amqp, flag, overview, definitions })
    }

    pub fn user(&self) -> &str {
        &self.api.credentials.user
    }

    pub fn is_warren(&self) -> bool {
        self.overview.product_name == "Warren"
    }

    pub fn exchange_types(&self) -> Vec<String> {
        self.overview.exchange_types.iter().map(|kind| text(kind, "name").into()).collect()
    }

    pub fn description(&self) -> Value {
        let Overview { product_name, product_version, .. } = &self.overview;
        let product = format!("{product_name} {product_version}");
        json!({"product": product.trim(), "url": self.api.address, "amqp": self.amqp_name(), "user": self.user()})
    }

    fn amqp_name(&self) -> String {
        let (scheme, at) = (if self.amqp.0.tls.is_some() { "amqps" } else { "amqp" }, &self.amqp.0.uri.authority);
        format!("{scheme}://{}:{}", at.host, at.port)
    }

    pub fn endpoint(&self, vhost: &str) -> Endpoint {
        self.amqp.in_vhost(vhost).0
    }

    pub async fn connect(&self, vhost: &str) -> Result<Connection> {
        self.amqp.in_vhost(fits(vhost)?).connect(NAME).await
    }

    /// Makes sure that the AMQP port is this broker's, and not the `other`'s: behind a container's port mapping it may
    /// be anyone's. An exclusive queue is declared through it, which only this broker's API may know.
    pub async fn prove_apart_from(&self, other: &Self) -> Result {
        let (mut connection, vhost, name) = self.declare_marker().await.map_err(|Failure { exit, text }| {
            exit.because(format_args!(
                "cannot use {}: {text}\nIf that is the wrong address, give {}",
                self.amqp_name(),
                self.flag
            ))
        })?;
        let knows = async |broker: &Self| {
            Exit::NotFound.or_default(broker.api.get::<Value>(&["queues", vhost, &name]).await.map(|_| true))
        };
        let known = (knows(self).await?, knows(other).await?);
        // Left to the close, it might still be listed among the queues to migrate.
        let delete = queue::Delete { queue: fits(&name)?.into(), ..Default::default() };
        connection.call(AMQPClass::Queue(queue::AMQPMethod::Delete(delete))).await?;
        connection.close().await?;
        let (address, flag) = (&self.api.address, self.flag);
        match known {
            (true, false) => Ok(()),
            (true, true) => Err(Exit::Usage.because("the source and the target are the same broker")),
            (false, _) => Err(Exit::Usage.because(format_args!(
                "{} is not the broker at {address}: give its address as {flag}",
                self.amqp_name()
            ))),
        }
    }

    async fn declare_marker(&self) -> Result<(Connection, &str, String)> {
        let mut outcome = Err(Exit::Denied.because(format_args!("{:?} has permissions in no vhost", self.user())));
        for vhost in self.definitions.permissions_of(self.user()).map(|permission| text(permission, "vhost")) {
            let attempt = async {
                let mut connection = self.connect(vhost).await?;
                let marker = declare(&mut connection, queue::Declare { exclusive: true, ..Default::default() }).await?;
                Ok::<_, Failure>((connection, vhost, marker.queue.to_string()))
            };
            outcome = attempt.await;
            if !outcome.as_ref().is_err_and(|failure| matches!(failure.exit, Exit::Denied | Exit::Refused)) {
                break;
            }
        }
        outcome
    }

    /// The queues in order, of which the `wanted` ones are asked for their depth.
    pub async fn queues(&self, scope: Scope<'_>, wanted: fn(&Queue) -> bool) -> Result<Vec<Queue>> {
        let mut queues: Vec<Queue> = fetch(&self.api, "queues", Some(Queue::COLUMNS)).await?;
        queues.retain(|queue| scope.has(&queue.vhost));
        queues.sort_by_cached_key(Queue::key);
        for neighbours in queues.chunk_by_mut(|this, next| this.vhost == next.vhost) {
            self.sound(neighbours.iter_mut().filter(|queue| queue.is_carried() && wanted(queue))).await?;
        }
        Ok(queues)
    }

    /// Asks queues of one vhost for their depth. Only a broker that cannot be reached is a failure.
    async fn sound(&self, queues: impl Iterator<Item = &mut Queue>) -> Result {
        let mut link: Option<std::result::Result<Connection, String>> = None;
        for queue in queues {
            let connection = match &mut link {
                Some(connection) => connection,
                None => link.insert(refusal(self.connect(&queue.vhost).await)?),
            };
            let connection = match connection {
                Ok(connection) => connection,
                Err(why) => {
                    queue.depth = Some(Err(why.clone()));
                    continue;
                }
            };
            let passive = queue::Declare { queue: fits(&queue.name)?.into(), passive: true, ..Default::default() };
            let answer = refusal(declare(connection, passive).await)?;
            // A refusal closes the only channel.
            link.take_if(|_| answer.is_err());
            queue.depth =
                Some(answer.map(|it| Depth { ready: it.message_count.into(), consumers: it.consumer_count.into() }));
        }
        if let Some(Ok(connection)) = link {
            connection.close().await?;
        }
        Ok(())
    }

    /// A finding for each connection but a migration's own.
    pub async fn clients(&self, scope: Scope<'_>) -> Result<Vec<Finding>> {
        let columns = "name,user,vhost,client_properties.connection_name,client_properties.product";
        let connections: Vec<Value> = fetch(&self.api, "connections", Some(columns)).await?;
        let finding = |connection: &Value| {
            let [vhost, name, user] = ["vhost", "name", "user"].map(|field| text(connection, field));
            let properties = &connection["client_properties"];
            let label = properties["connection_name"].as_str().or(properties["product"].as_str()).unwrap_or("unnamed");
            let finding = Finding::new(Kind::Connected, Some(vhost), format!("connection {name}"));
            (scope.has(vhost) && !label.starts_with(NAME)).then(|| finding.with(format!("{label}, as {user}")))
        };
        Ok(connections.iter().filter_map(finding).collect())
    }

    /// Has the broker check definitions, and gives its warnings. RabbitMQ has no way to.
    pub async fn check(&self, definitions: &Definitions) -> Result<Vec<Finding>> {
        if !self.is_warren() {
            return Ok(Vec::new());
        }
        let verdict = self.post(&["warren", "definitions"], definitions, &[("dry_run", true)]).await?;
        let warnings = verdict["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str);
        Ok(warnings.map(|line| definitions.explain(Kind::ImportWarning, line)).collect())
    }

    pub async fn import(&self, definitions: &Definitions) -> Result {
        self.post(&["definitions"], definitions, &[]).await.map(drop)
    }

    async fn post(&self, path: &[&str], definitions: &Definitions, query: &[(&str, bool)]) -> Result<Value> {
        if definitions.is_empty() {
            return Ok(Value::Null);
        }
        let request = self.api.request(Method::POST, path)?.query(query).json(definitions);
        self.api.answer(request.timeout(self.api.timeout * PATIENCE)).await.map_err(|Failure { exit, text }| {
            let lines = text.lines().map(|line| definitions.explain(Kind::ImportWarning, line).to_string());
            exit.because(Vec::from_iter(lines).join("\n"))
        })
    }
}

/// A list that may be long.
async fn fetch<T: DeserializeOwned>(api: &Api, path: &str, columns: Option<&str>) -> Result<T> {
    let request = api.request(Method::GET, &[path])?.query(&[("columns", columns)]);
    api.answer(request.timeout(api.timeout * PATIENCE)).await
}

/// A password that went over TLS to the API is not sent in the clear.
fn amqp_address(api: &str, overview: &Overview) -> Option<String> {
    let (url, choices) = (Url::parse(api).ok()?, [("amqp", "amqp"), ("amqp/ssl", "amqps")]);
    choices[usize::from(url.scheme() == "https")..].iter().find_map(|(protocol, scheme)| {
        let listener =
            overview.listeners.iter().find(|it| it["node"] == *overview.node && it["protocol"] == *protocol)?;
        Some(format!("{scheme}://{}:{}", url.host_str()?, listener["port"].as_u64()?))
    })
}

fn fits(name: &str) -> Result<&str> {
    short("a name", name).map_err(Exit::Failed.while_doing("AMQP cannot carry what the management API lists"))
}

async fn declare(connection: &mut Connection, declare: queue::Declare) -> Result<queue::DeclareOk> {
    match connection.call(AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).await? {
        AMQPClass::Queue(queue::AMQPMethod::DeclareOk(answer)) => Ok(answer),
        _ => Err(warren_client::Error::protocol("no queue.declare-ok").into()),
    }
}

/// Tells a broker's refusal from its absence.
fn refusal<T>(result: Result<T>) -> Result<std::result::Result<T, String>> {
    match result {
        Err(failure) if failure.exit == Exit::Unreachable => Err(failure),
        other => Ok(other.map_err(|failure| failure.text)),
    }
}
