//! Connections to a broker's AMQP port.

use std::sync::Arc;

use reqwest::Url;
use warren_client::{Connection, Endpoint, Keep, Settings};

use crate::failure::Result;
use crate::login::{Credentials, Login, parse_url};

/// An endpoint, as the command line gives it.
#[derive(Clone)]
pub(crate) struct Amqp(pub Endpoint);

impl Amqp {
    pub fn new(text: &str, login: &Login, credentials: impl FnOnce(&Url) -> Result<Credentials>) -> Result<Self> {
        let ((url, is_tls), Endpoint { mut uri, .. }) = (parse_url(text, "amqp")?, Endpoint::parse(text)?);
        let (credentials, timeout) = (credentials(&url)?, login.timeout());
        (uri.authority.userinfo.username, uri.authority.userinfo.password) = (credentials.user, credentials.password);
        // A broker is given up after two silent periods.
        uri.query.heartbeat.get_or_insert(timeout.as_secs().div_ceil(2).try_into().unwrap_or(u16::MAX));
        Ok(Self(Endpoint { uri, tls: is_tls.then(|| login.tls(true).map(Arc::new)).transpose()?, timeout }))
    }

    pub fn in_vhost(&self, vhost: &str) -> Self {
        let mut other = self.clone();
        other.0.uri.vhost = vhost.into();
        other
    }

    pub async fn connect(&self, product: &str) -> Result<Connection> {
        let settings = Settings { uri: &self.0.uri, product, keep: Keep::Whole, timeout: self.0.timeout };
        Ok(Connection::open(self.0.dial().await?, settings).await?)
    }
}
