//! Publishing and consuming. These speak AMQP, which has confirms and acks, and moves many messages at a time.

pub(crate) mod consume;
mod encode;
pub(crate) mod publish;

use std::borrow::Cow;
use std::env;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use warren_client::{Connection, Keep, Settings, dial};
use warren_show::json::Object;

use crate::failure::{Exit, Result};
use crate::flags::VHOST_VARIABLE;
use crate::http::URL_VARIABLE;
use crate::login::{Login, parse_url};

const LOCAL_BROKER: &str = "amqp://127.0.0.1:5672";

/// A message as a line of JSON, with the names that the HTTP API uses.
#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    #[serde(default, borrow)]
    exchange: Cow<'a, str>,
    #[serde(default, borrow)]
    routing_key: Cow<'a, str>,
    #[serde(default)]
    redelivered: bool,
    #[serde(default)]
    properties: Object,
    #[serde(borrow)]
    payload: Cow<'a, str>,
    #[serde(default)]
    payload_encoding: Encoding,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    String,
    Base64,
}

#[derive(clap::Args)]
struct Broker {
    /// The vhost [default: the URL's, or /]
    #[arg(long, env = VHOST_VARIABLE, value_name = "NAME")]
    vhost: Option<String>,
    /// Any front's AMQP address [default: amqp://127.0.0.1:5672]
    #[arg(long, env = "AMQP_URL", hide_env_values = true, help_heading = "Broker")]
    url: Option<String>,
    #[command(flatten)]
    login: Login,
}

impl Broker {
    async fn connect(&self, product: &str) -> Result<Connection> {
        // Someone who has pointed the other commands at a broker would not expect these to go to another.
        if self.url.is_none() && env::var_os(URL_VARIABLE).is_some() {
            let text =
                format!("{URL_VARIABLE} is an HTTP address, and this speaks AMQP: set AMQP_URL too, or give --url");
            return Err(Exit::Usage.because(text));
        }
        let text = self.url.as_deref().unwrap_or(LOCAL_BROKER);
        let ((url, is_tls), mut uri) = (parse_url(text, "amqp")?, warren_client::parse_url(text)?);
        let (credentials, limit) = (self.login.credentials(&url)?, self.login.timeout());
        (uri.authority.userinfo.username, uri.authority.userinfo.password) = (credentials.user, credentials.password);
        uri.vhost = self.vhost.clone().unwrap_or(uri.vhost);
        // A broker is given up after two silent periods.
        uri.query.heartbeat.get_or_insert(limit.as_secs().div_ceil(2).try_into().unwrap_or(u16::MAX));

        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let (tls, stream) = (self.login.tls(is_tls)?, dial(host, uri.authority.port, limit).await?);
        let settings = Settings { uri: &uri, product, keep: Keep::Whole, timeout: limit };
        if !is_tls {
            return Ok(Connection::open(stream, settings).await?);
        }
        let name = ServerName::try_from(host.to_owned()).map_err(Exit::Usage.while_doing(host))?;
        let handshake = async { timeout(limit, TlsConnector::from(Arc::new(tls)).connect(name, stream)).await? };
        let stream = handshake.await.map_err(Exit::Unreachable.while_doing(format_args!("no TLS with {host}")))?;
        Ok(Connection::open(stream, settings).await?)
    }
}

/// For clap: a name or a key, which AMQP gives one byte of length.
fn short(text: &str) -> std::result::Result<String, warren_show::json::Misfit> {
    warren_show::json::short("it", text).map(String::from)
}
