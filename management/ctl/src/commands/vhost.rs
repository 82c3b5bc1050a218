//! `warren vhost`

use serde_json::{Map, Value};

use super::limits::{self, Ceiling, ceiling};
use crate::failure::Result;
use crate::http::Api;
use crate::output::Column;
use crate::remote::Action;

const COLUMNS: &[Column] = &[
    ("NAME", "/name"),
    ("QUEUE-TYPE", "/default_queue_type"),
    ("MESSAGES", "/messages"),
    ("TAGS", "/tags"),
    ("LIMITS", "/limits"),
    ("DESCRIPTION", "/description"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List vhosts
    List,
    /// Create a vhost, or change what is given of one
    Set {
        /// The vhost
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// Its tags
        #[arg(long, value_name = "TAG,...")]
        tags: Option<String>,
        /// The type of queues that are declared without one
        #[arg(long, value_name = "TYPE", value_parser = ["classic", "quorum"])]
        default_queue_type: Option<String>,
        /// The most connections that it may have, or none
        #[arg(long, value_name = "COUNT", value_parser = ceiling)]
        max_connections: Option<Ceiling>,
        /// The most queues that it may have, or none
        #[arg(long, value_name = "COUNT", value_parser = ceiling)]
        max_queues: Option<Ceiling>,
    },
    /// Delete a vhost and all that is in it
    Delete {
        /// The vhost
        name: String,
    },
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        match self {
            Self::List => {
                let (mut vhosts, limits): (Vec<Value>, Vec<Value>) =
                    (api.get(&["vhosts"]).await?, api.get(&["vhost-limits"]).await?);
                let by_vhost = |it: &Value| Some((it["vhost"].as_str()?.to_owned(), it["value"].clone()));
                let mut limits: Map<_, _> = limits.iter().filter_map(by_vhost).collect();
                for vhost in vhosts.iter_mut().filter_map(Value::as_object_mut) {
                    let own = vhost.get("name").and_then(|name| limits.remove(name.as_str()?));
                    vhost.insert("limits".into(), own.unwrap_or(Map::new().into()));
                }
                api.print(COLUMNS, vhosts)
            }
            Self::Set { name, description, tags, default_queue_type, max_connections, max_queues } => {
                let given = [("description", description), ("tags", tags), ("default_queue_type", default_queue_type)];
                let field = |(key, new): (&str, Option<String>)| Some((key.into(), Value::from(new?)));
                api.put(&["vhosts", &name], Map::from_iter(given.into_iter().filter_map(field)).into()).await?;
                let given = [("max-connections", max_connections), ("max-queues", max_queues)];
                limits::apply(api, "vhost-limits", &name, given).await
            }
            Self::Delete { name } => api.delete(&["vhosts", &name]).await,
        }
    }
}
