//! Publishing and consuming. These speak AMQP, which has confirms and acks, and moves many messages at a time.

pub(crate) mod consume;
mod encode;
pub(crate) mod publish;

use std::env;

use warren_client::Connection;

use crate::amqp::Amqp;
use crate::failure::{Exit, Result};
use crate::flags::VHOST_VARIABLE;
use crate::http::URL_VARIABLE;
use crate::login::Login;

const LOCAL_BROKER: &str = "amqp://127.0.0.1:5672";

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
        let broker = Amqp::new(text, &self.login, |url| self.login.credentials(url))?;
        broker.in_vhost(self.vhost.as_ref().unwrap_or(&broker.0.uri.vhost)).connect(product).await
    }
}

/// For clap: a name or a key, which AMQP gives one byte of length.
pub(crate) fn short(text: &str) -> std::result::Result<String, warren_show::json::Misfit> {
    warren_show::json::short("it", text).map(String::from)
}
