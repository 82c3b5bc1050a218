//! `warren connection`

use reqwest::Method;
use reqwest::header::HeaderValue;

use crate::failure::{Exit, Result};
use crate::flags::{AnyVhost, Selection};
use crate::http::Api;
use crate::output::Column;
use crate::remote::Action;

const COLUMNS: &[Column] = &[
    ("NODE", "/node"),
    ("VHOST", "/vhost"),
    ("USER", "/user"),
    ("STATE", "/state"),
    ("CHANNELS", "/channels"),
    ("TLS", "/ssl"),
    ("CLIENT", "/client_properties/product"),
    ("NAME", "/name"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List the clients of every front
    List {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        vhost: AnyVhost,
    },
    /// Close a client's connection
    Close {
        /// Its name, as it is listed
        name: String,
        /// What the client is told
        #[arg(long, value_name = "TEXT", default_value = "Closed by an operator")]
        reason: String,
    },
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        match self {
            Self::List { selection, vhost } => selection.print(api, &vhost.before("connections"), COLUMNS).await,
            Self::Close { name, reason } => {
                let reason = HeaderValue::from_bytes(reason.as_bytes());
                let reason = reason.map_err(|_| Exit::Usage.because("the reason may not hold control characters"))?;
                let request = api.request(Method::DELETE, &["connections", &name])?;
                api.send(request.header("X-Reason", reason)).await.map(drop)
            }
        }
    }
}
