//! Queues and exchanges as ramps: those of any AMQP 0-9-1 broker, or of the node that the shovel runs in.

mod link;
mod publishes;
mod reactor;
mod sink;
mod source;
mod tap;
mod tray;

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::uri::SASLMechanism;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use link::Link;
pub use sink::{BrokerSink, Target};
pub use source::{BrokerSource, Origin};
use tokio::io::DuplexStream;
use tokio::time::timeout;
use warren_client::{Endpoint, Error};

use crate::{Fault, FaultKind};

/// Seconds between heartbeats unless the URL says otherwise. A broker that is silent for two periods is given up.
const HEARTBEAT_SECONDS: u16 = 15;

type Door = dyn Fn() -> BoxFuture<'static, DuplexStream> + Send + Sync;

/// A broker, and the way into it.
#[derive(Clone)]
pub struct Broker(Way);

#[derive(Clone)]
enum Way {
    Remote(Vec<Endpoint>),
    Local { vhost: String, door: Arc<Door> },
}

/// A queue at either end of a shovel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue {
    /// Its name.
    pub name: String,
    /// What to do if it is missing.
    pub declare: Declare,
}

/// Whether a ramp makes its queue. One that exists is used as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Declare {
    /// A missing queue is a failure.
    Never,
    /// A missing queue is declared durable, with the arguments that these encoded fields give.
    IfMissing(Bytes),
}

impl Queue {
    /// A queue that someone else makes.
    pub fn existing(name: impl Into<String>) -> Self {
        Self { name: name.into(), declare: Declare::Never }
    }
}

impl Broker {
    /// A broker at any of these addresses, which are tried in turn.
    pub fn remote(endpoints: Vec<Endpoint>) -> Self {
        Self(Way::Remote(endpoints))
    }

    /// The node in this process. `door` opens a stream to its front, on which SASL EXTERNAL logs in.
    pub fn local<F>(vhost: &str, door: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = DuplexStream> + Send + 'static,
    {
        Self(Way::Local { vhost: vhost.into(), door: Arc::new(move || door().boxed()) })
    }

    /// Each call starts with the address after the last one tried, so a node that lets clients in and then fails them
    /// is not the only one to be asked.
    async fn connect(&mut self, name: &str) -> Result<Link, Fault> {
        match &mut self.0 {
            Way::Local { vhost, door } => {
                let mut endpoint = Endpoint::parse("amqp://localhost?heartbeat=0")?;
                endpoint.uri.vhost.clone_from(vhost);
                endpoint.uri.query.auth_mechanism = Some(SASLMechanism::External);
                Link::open(Box::new(door().await), endpoint, name).await
            }
            Way::Remote(endpoints) => {
                let mut result = Err(FaultKind::Input.because("there is no address to connect to"));
                for _ in 0..endpoints.len() {
                    let mut endpoint = endpoints[0].clone();
                    endpoints.rotate_left(1);
                    endpoint.uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
                    result = connect_to(endpoint, name).await;
                    if result.is_ok() {
                        break;
                    }
                }
                result
            }
        }
    }
}

/// The URL's `connection_timeout` covers the login too, since a node that hangs may still accept sockets.
async fn connect_to(endpoint: Endpoint, name: &str) -> Result<Link, Fault> {
    let (given, place) = (endpoint.uri.query.connection_timeout, endpoint.to_string());
    let limit = given.map_or(Duration::MAX, Duration::from_millis);
    let there = |fault: Fault| fault.kind.because(format_args!("{place}: {fault}"));
    let connect = async {
        let stream = endpoint.dial().await?;
        Link::open(stream, endpoint, name).await.map_err(there)
    };
    timeout(limit, connect).await.map_err(|_| there(Error::Silent(limit).into()))?
}
