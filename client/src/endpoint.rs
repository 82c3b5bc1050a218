//! Where a broker is, and who logs in there.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::uri::{AMQPScheme, AMQPUri};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::socket::dial;
use crate::tls::unusable;
use crate::{Error, tls_config};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A way to a broker, encrypted or not.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// All that it takes to connect. It is shown without its password, and has no `Debug`.
#[derive(Clone)]
pub struct Endpoint {
    /// The address, the login and the vhost.
    pub uri: AMQPUri,
    /// For `amqps`. Without it, the system's authorities are trusted.
    pub tls: Option<Arc<ClientConfig>>,
    /// How long the broker may take to answer.
    pub timeout: Duration,
}

impl Endpoint {
    /// Reads an `amqp://` or `amqps://` URL. An error never quotes it.
    pub fn parse(url: &str) -> Result<Self, Error> {
        // A password with a bare `/`, `?` or `#` would be taken for part of the address, and be shown.
        let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
        if after_scheme
            .split_once(['/', '?', '#'])
            .is_some_and(|(host, rest)| !host.contains('@') && rest.contains('@'))
        {
            return Err(Error::Url);
        }
        let mut uri: AMQPUri = url.parse().map_err(|_| Error::Url)?;
        if uri.vhost.is_empty() {
            uri.vhost.push('/');
        }
        Ok(Self { uri, tls: None, timeout: DEFAULT_TIMEOUT })
    }

    /// Connects, and shakes hands if the scheme asks for TLS.
    pub async fn dial(&self) -> Result<Box<dyn Stream>, Error> {
        let host = &self.uri.authority.host;
        let stream = dial(host, self.uri.authority.port, self.timeout).await?;
        if self.uri.scheme == AMQPScheme::AMQP {
            return Ok(Box::new(stream));
        }
        let tls = self.tls.clone().map_or_else(|| tls_config(None, None).map(Arc::new), Ok)?;
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(unusable)?;
        let handshake = async { timeout(self.timeout, TlsConnector::from(tls).connect(name, stream)).await? };
        Ok(Box::new(handshake.await.map_err(|source| Error::Handshake { host: host.clone(), source })?))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AMQPUri { scheme, authority, vhost, .. } = &self.uri;
        let scheme = if *scheme == AMQPScheme::AMQP { "amqp" } else { "amqps" };
        write!(f, "{scheme}://{}:{}", authority.host.escape_debug(), authority.port)?;
        if vhost == "/" { Ok(()) } else { write!(f, "/{}", vhost.escape_debug()) }
    }
}
