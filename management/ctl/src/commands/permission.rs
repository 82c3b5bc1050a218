//! `warren permission`

use serde_json::json;

use crate::failure::Result;
use crate::flags::{AnyVhost, Vhost};
use crate::http::Api;
use crate::output::Column;
use crate::remote::Action;

const COLUMNS: &[Column] =
    &[("VHOST", "/vhost"), ("USER", "/user"), ("CONFIGURE", "/configure"), ("WRITE", "/write"), ("READ", "/read")];
const TOPIC_COLUMNS: &[Column] =
    &[("VHOST", "/vhost"), ("USER", "/user"), ("EXCHANGE", "/exchange"), ("WRITE", "/write"), ("READ", "/read")];

const EVERYTHING: &str = ".*";
const NOTHING: &str = "^$";

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List who may do what
    List {
        /// List topic permissions
        #[arg(long)]
        topic: bool,
        #[command(flatten)]
        vhost: AnyVhost,
    },
    /// Replace what a user may do in a vhost; what is not given is not allowed
    #[command(group = clap::ArgGroup::new("rights").args(["all", "configure", "write", "read"]).multiple(true).required(true))]
    Set {
        /// The user
        name: String,
        /// Allow everything
        #[arg(long, conflicts_with_all = ["configure", "write", "read"])]
        all: bool,
        /// The names that may be declared and deleted
        #[arg(long, value_name = "REGEX", conflicts_with = "topic")]
        configure: Option<String>,
        /// The names, or with --topic the keys, that may be published to
        #[arg(long, value_name = "REGEX")]
        write: Option<String>,
        /// The names, or with --topic the keys, that may be consumed or bound from
        #[arg(long, value_name = "REGEX")]
        read: Option<String>,
        /// Set the keys that are allowed on this topic exchange
        #[arg(long, value_name = "EXCHANGE")]
        topic: Option<String>,
        #[command(flatten)]
        vhost: Vhost,
    },
    /// Shut a user out of a vhost
    Delete {
        /// The user
        name: String,
        /// Only lift the limits on keys for this topic exchange
        #[arg(long, value_name = "EXCHANGE")]
        topic: Option<String>,
        #[command(flatten)]
        vhost: Vhost,
    },
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        match self {
            Self::List { topic: false, vhost } => api.list(&vhost.before("permissions"), COLUMNS).await,
            Self::List { topic: true, vhost } => api.list(&vhost.before("topic-permissions"), TOPIC_COLUMNS).await,
            Self::Set { name, all, configure, write, read, topic, vhost: Vhost { vhost } } => {
                let otherwise = if all { EVERYTHING } else { NOTHING };
                let [configure, write, read] = [configure, write, read].map(|given| given.unwrap_or(otherwise.into()));
                let (list, permission) = match topic {
                    Some(exchange) => {
                        ("topic-permissions", json!({"exchange": exchange, "write": write, "read": read}))
                    }
                    None => ("permissions", json!({"configure": configure, "write": write, "read": read})),
                };
                api.put(&[list, &vhost, &name], permission).await
            }
            Self::Delete { name, topic, vhost: Vhost { vhost } } => match topic {
                Some(exchange) => api.delete(&["topic-permissions", &vhost, &name, &exchange]).await,
                None => api.delete(&["permissions", &vhost, &name]).await,
            },
        }
    }
}
