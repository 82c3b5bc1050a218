//! Connections to a broker's AMQP port.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::uri::AMQPUri;
use reqwest::Url;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use warren_client::{Connection, Keep, Settings, dial};

use crate::failure::{Exit, Result};
use crate::login::{Credentials, Login, parse_url};

/// All that it takes to connect. It has no `Debug`, so that it cannot be printed.
#[derive(Clone)]
pub(crate) struct Amqp {
    pub uri: AMQPUri,
    /// Set for `amqps`.
    pub tls: Option<Arc<ClientConfig>>,
    host: String,
    timeout: Duration,
}

impl Amqp {
    pub fn new(text: &str, login: &Login, credentials: impl FnOnce(&Url) -> Result<Credentials>) -> Result<Self> {
        let ((url, is_tls), mut uri) = (parse_url(text, "amqp")?, warren_client::parse_url(text)?);
        let (credentials, timeout) = (credentials(&url)?, login.timeout());
        (uri.authority.userinfo.username, uri.authority.userinfo.password) = (credentials.user, credentials.password);
        // A broker is given up after two silent periods.
        uri.query.heartbeat.get_or_insert(timeout.as_secs().div_ceil(2).try_into().unwrap_or(u16::MAX));
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        Ok(Self { uri, tls: is_tls.then(|| login.tls(true).map(Arc::new)).transpose()?, host, timeout })
    }

    pub fn in_vhost(&self, vhost: &str) -> Self {
        Self { uri: AMQPUri { vhost: vhost.into(), ..self.uri.clone() }, ..self.clone() }
    }

    pub async fn connect(&self, product: &str) -> Result<Connection> {
        let Self { uri, tls, host, timeout: limit } = self;
        let stream = dial(host, uri.authority.port, *limit).await?;
        let settings = Settings { uri, product, keep: Keep::Whole, timeout: *limit };
        let Some(tls) = tls else { return Ok(Connection::open(stream, settings).await?) };
        let name = ServerName::try_from(host.clone()).map_err(Exit::Usage.while_doing(host))?;
        let handshake = async { timeout(*limit, TlsConnector::from(tls.clone()).connect(name, stream)).await? };
        let stream = handshake.await.map_err(Exit::Unreachable.while_doing(format_args!("no TLS with {host}")))?;
        Ok(Connection::open(stream, settings).await?)
    }
}
