//! `warren exchange`

use reqwest::Method;
use serde_json::json;

use crate::failure::Result;
use crate::flags::{AnyVhost, Arguments, Selection, Vhost};
use crate::http::Api;
use crate::output::Column;
use crate::remote::Action;

const COLUMNS: &[Column] = &[
    ("VHOST", "/vhost"),
    ("NAME", "/name"),
    ("TYPE", "/type"),
    ("DURABLE", "/durable"),
    ("AUTO-DELETE", "/auto_delete"),
    ("INTERNAL", "/internal"),
    ("POLICY", "/policy"),
    ("ARGUMENTS", "/arguments"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List exchanges
    List {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        vhost: AnyVhost,
    },
    /// Create a durable exchange, unless it exists just so
    Declare {
        /// The exchange
        name: String,
        /// How it matches
        #[arg(long = "type", value_name = "TYPE", default_value = "direct")]
        #[arg(value_parser = ["direct", "fanout", "topic", "headers", "x-consistent-hash"])]
        kind: String,
        /// It does not survive a restart
        #[arg(long)]
        transient: bool,
        /// It goes with its last binding
        #[arg(long)]
        auto_delete: bool,
        /// Clients may not publish to it
        #[arg(long)]
        internal: bool,
        #[command(flatten)]
        arguments: Arguments,
        #[command(flatten)]
        vhost: Vhost,
    },
    /// Delete an exchange and its bindings
    Delete {
        /// The exchange
        name: String,
        /// Only if no binding leads from it
        #[arg(long)]
        if_unused: bool,
        #[command(flatten)]
        vhost: Vhost,
    },
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        match self {
            Self::List { selection, vhost } => selection.print(api, &vhost.after("exchanges"), COLUMNS).await,
            Self::Declare { name, kind, transient, auto_delete, internal, arguments, vhost: Vhost { vhost } } => {
                let exchange = json!({
                    "type": kind,
                    "durable": !transient,
                    "auto_delete": auto_delete,
                    "internal": internal,
                    "arguments": arguments.object(),
                });
                api.put(&["exchanges", &vhost, &name], exchange).await
            }
            Self::Delete { name, if_unused, vhost: Vhost { vhost } } => {
                let request = api.request(Method::DELETE, &["exchanges", &vhost, &name])?;
                api.send(request.query(&[("if-unused", if_unused)])).await.map(drop)
            }
        }
    }
}
