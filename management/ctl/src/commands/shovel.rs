//! The subcommands of `warren shovel`, for the shovels that a cluster keeps and runs.

use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};
use warren_show::input::{Pair, pair};

use crate::failure::{Exit, Result};
use crate::flags::{AnyVhost, Vhost, object};
use crate::http::Api;
use crate::output::{self, Column};
use crate::password;
use crate::remote::Action;

const COLUMNS: &[Column] = &[
    ("VHOST", "/vhost"),
    ("NAME", "/name"),
    ("STATE", "/state"),
    ("NODE", "/node"),
    ("OWNER", "/owner"),
    ("MOVED", "/forwarded"),
    ("REFUSED", "/refused"),
    ("FROM", "/src_uri"),
    ("SOURCE", "/src_name"),
    ("TO", "/dest_uri"),
    ("DESTINATION", "/dest_name"),
    ("REASON", "/reason"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List the lasting shovels, and how each is doing
    List(AnyVhost),
    /// Print a lasting shovel's settings, without its passwords
    Show(Named),
    /// Create or replace a lasting shovel, which the cluster then runs with your permissions
    Set(Box<Settings>),
    /// Have a lasting shovel connect again
    Restart(Named),
    /// Stop a lasting shovel, and delete it
    Delete(Named),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The shovel
    name: String,
    #[command(flatten)]
    vhost: Vhost,
}

#[derive(clap::Args)]
pub(crate) struct Settings {
    #[command(flatten)]
    shovel: Named,
    /// More of RabbitMQ's keys, such as src-delete-after=queue-length
    #[arg(value_name = "KEY=VALUE", value_parser = pair)]
    more: Vec<Pair>,
    /// The source's broker, as the cluster reaches it [default: the shovel's own vhost]
    #[arg(long, value_name = "URL")]
    from: Option<String>,
    /// A file with the password of that URL's user; otherwise it comes from WARREN_FROM_PASSWORD
    #[arg(long, value_name = "FILE", requires = "from")]
    from_password_file: Option<PathBuf>,
    /// The queue to take messages from
    #[arg(long, value_name = "NAME")]
    from_queue: Option<String>,
    /// Or the exchange to copy them from
    #[arg(long, value_name = "NAME", conflicts_with = "from_queue")]
    from_exchange: Option<String>,
    /// The key to bind to it with
    #[arg(long, value_name = "KEY", requires = "from_exchange")]
    from_key: Option<String>,
    /// The destination's broker [default: the shovel's own vhost]
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// A file with the password of that URL's user; otherwise it comes from WARREN_TO_PASSWORD
    #[arg(long, value_name = "FILE", requires = "to")]
    to_password_file: Option<PathBuf>,
    /// The queue to put messages in
    #[arg(long, value_name = "NAME")]
    to_queue: Option<String>,
    /// Or the exchange to publish them to [default: each message's own]
    #[arg(long, value_name = "NAME", conflicts_with = "to_queue")]
    to_exchange: Option<String>,
    /// The key to publish with [default: each message's own]
    #[arg(long, value_name = "KEY", conflicts_with = "to_queue")]
    to_key: Option<String>,
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        match self {
            Self::List(vhost) => {
                let mut shovels: Vec<Value> = api.get(&vhost.after("shovels")).await?;
                shovels.iter_mut().filter_map(Value::as_object_mut).filter(|_| !api.json).for_each(name_ends);
                api.print(COLUMNS, shovels)
            }
            Self::Show(Named { name, vhost: Vhost { vhost } }) => {
                let shovel: Value = api.get(&["shovels", "vhost", &vhost, &name]).await?;
                output::json(if api.json { &shovel } else { &shovel["value"] })
            }
            Self::Set(settings) => settings.put(api).await,
            Self::Restart(Named { name, vhost: Vhost { vhost } }) => {
                api.delete(&["shovels", "vhost", &vhost, &name, "restart"]).await
            }
            Self::Delete(Named { name, vhost: Vhost { vhost } }) => {
                api.delete(&["parameters", "shovel", &vhost, &name]).await
            }
        }
    }
}

/// A table has one column for an end's queue or exchange.
fn name_ends(shovel: &mut Map<String, Value>) {
    for end in ["src", "dest"] {
        let name = ["queue", "exchange"].iter().find_map(|kind| shovel.remove(&format!("{end}_{kind}")));
        shovel.extend(name.map(|name| (format!("{end}_name"), name)));
    }
}

impl Settings {
    async fn put(self, api: &Api) -> Result {
        let Named { name, vhost: Vhost { vhost } } = self.shovel;
        let from = self.from.map(|url| with_password(url, self.from_password_file.as_deref(), "WARREN_FROM_PASSWORD"));
        let to = self.to.map(|url| with_password(url, self.to_password_file.as_deref(), "WARREN_TO_PASSWORD"));
        let flags = [
            ("src-uri", from.transpose()?),
            ("src-queue", self.from_queue),
            ("src-exchange", self.from_exchange),
            ("src-exchange-key", self.from_key),
            ("dest-uri", to.transpose()?),
            ("dest-queue", self.to_queue),
            ("dest-exchange", self.to_exchange),
            ("dest-exchange-key", self.to_key),
        ];
        let mut value = object(self.more);
        value.extend(flags.into_iter().filter_map(|(key, flag)| Some((key.into(), flag?.into()))));
        for key in ["src-uri", "dest-uri"] {
            value.entry(key).or_insert(format!("amqp:///{}", utf8_percent_encode(&vhost, NON_ALPHANUMERIC)).into());
        }
        api.put(&["parameters", "shovel", &vhost, &name], json!({ "value": value })).await
    }
}

/// Gives a password to a URL that has a user, a host and none. Whether it is a sound URL is for the broker to say.
fn with_password(url: String, file: Option<&Path>, variable: &str) -> Result<String> {
    let lacks_one =
        |(login, host): &(&str, &str)| login.matches(':').count() == 1 && !host.starts_with('/') && !host.is_empty();
    let Some((login, host)) = url.rsplit_once('@').filter(lacks_one) else {
        let unused = || Exit::Usage.because("a password file needs a URL such as amqp://USER@HOST, with no password");
        return if file.is_some() { Err(unused()) } else { Ok(url) };
    };
    Ok(match password::stored(file, variable)? {
        Some(password) => format!("{login}:{}@{host}", utf8_percent_encode(&password, NON_ALPHANUMERIC)),
        None => url,
    })
}
