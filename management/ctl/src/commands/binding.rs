//! `warren binding`

use reqwest::Method;
use serde_json::{Value, json};

use crate::failure::{Exit, Result};
use crate::flags::{AnyVhost, Arguments, Vhost};
use crate::http::Api;
use crate::output::Column;
use crate::remote::Action;

const COLUMNS: &[Column] = &[
    ("VHOST", "/vhost"),
    ("SOURCE", "/source"),
    ("KEY", "/routing_key"),
    ("TO", "/destination_type"),
    ("DESTINATION", "/destination"),
    ("ARGUMENTS", "/arguments"),
];

#[derive(clap::Args)]
pub(crate) struct Binding {
    /// The exchange that it leads from
    source: String,
    /// The queue that it leads to
    destination: String,
    /// Its key, or pattern
    #[arg(default_value = "")]
    key: String,
    /// The destination is an exchange
    #[arg(long)]
    to_exchange: bool,
    #[command(flatten)]
    arguments: Arguments,
    #[command(flatten)]
    vhost: Vhost,
}

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List bindings, but for those of the default exchange
    List {
        /// Only those from this exchange
        #[arg(long, value_name = "EXCHANGE")]
        source: Option<String>,
        /// Only those to this queue
        #[arg(long, value_name = "NAME", conflicts_with = "source")]
        queue: Option<String>,
        #[command(flatten)]
        vhost: AnyVhost,
    },
    /// Bind a queue or an exchange to an exchange
    Declare(Binding),
    /// Remove the binding that has just this key and these arguments
    Delete(Binding),
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        let is_deletion = matches!(self, Self::Delete(_));
        let Binding { source, destination, key, to_exchange, arguments, vhost: Vhost { vhost } } = match self {
            Self::List { source, queue, vhost } => return list(api, source, queue, vhost).await,
            Self::Declare(binding) | Self::Delete(binding) => binding,
        };
        let ends = ["bindings", &vhost, "e", &source, if to_exchange { "e" } else { "q" }, &destination];
        let arguments = Value::from(arguments.object());
        if !is_deletion {
            let binding = json!({"routing_key": key, "arguments": arguments});
            return api.send(api.request(Method::POST, &ends)?.body(binding.to_string())).await.map(drop);
        }
        let between: Vec<Value> = api.get(&ends).await?;
        let found = between.iter().find(|binding| binding["routing_key"] == key && binding["arguments"] == arguments);
        let Some(id) = found.and_then(|binding| binding["properties_key"].as_str()) else {
            let text = format!("no binding from {source:?} to {destination:?} has the key {key:?} and those arguments");
            return Err(Exit::NotFound.because(text));
        };
        api.delete(&[&ends[..], &[id]].concat()).await
    }
}

async fn list(api: &Api, source: Option<String>, queue: Option<String>, scope: AnyVhost) -> Result {
    let vhost = scope.vhost.as_deref().unwrap_or("/");
    let path = match (&source, &queue) {
        (Some(source), _) => vec!["exchanges", vhost, source, "bindings", "source"],
        (_, Some(queue)) => vec!["queues", vhost, queue, "bindings"],
        _ => scope.after("bindings"),
    };
    let mut bindings: Vec<Value> = api.get(&path).await?;
    bindings.retain(|binding| binding["source"] != "");
    api.print(COLUMNS, bindings)
}
