//! `warren policy`

use serde_json::json;
use warren_show::input::{Pair, pair};

use crate::failure::Result;
use crate::flags::{AnyVhost, Vhost, object};
use crate::http::Api;
use crate::output::Column;
use crate::remote::Action;

const COLUMNS: &[Column] = &[
    ("VHOST", "/vhost"),
    ("NAME", "/name"),
    ("PATTERN", "/pattern"),
    ("APPLY-TO", "/apply-to"),
    ("PRIORITY", "/priority"),
    ("DEFINITION", "/definition"),
];

#[derive(clap::Args)]
pub(crate) struct Kind {
    /// Operator policies, which cap what users' policies and arguments set
    #[arg(long)]
    operator: bool,
}

impl Kind {
    fn list(&self) -> &'static str {
        if self.operator { "operator-policies" } else { "policies" }
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List policies
    List {
        #[command(flatten)]
        kind: Kind,
        #[command(flatten)]
        vhost: AnyVhost,
    },
    /// Create or replace a policy
    Set {
        /// The policy
        name: String,
        /// The names that it applies to
        #[arg(value_name = "REGEX")]
        pattern: String,
        /// What it sets, such as max-length=1000
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = pair)]
        definition: Vec<Pair>,
        /// What it applies to
        #[arg(long, value_name = "KIND", default_value = "queues")]
        #[arg(value_parser = ["queues", "classic_queues", "quorum_queues", "exchanges", "all"])]
        apply_to: String,
        /// Of the policies that match, only the highest applies
        #[arg(long, value_name = "NUMBER", default_value_t = 0, allow_negative_numbers = true)]
        priority: i64,
        #[command(flatten)]
        kind: Kind,
        #[command(flatten)]
        vhost: Vhost,
    },
    /// Delete a policy
    Delete {
        /// The policy
        name: String,
        #[command(flatten)]
        kind: Kind,
        #[command(flatten)]
        vhost: Vhost,
    },
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        match self {
            Self::List { kind, vhost } => api.list(&vhost.after(kind.list()), COLUMNS).await,
            Self::Set { name, pattern, definition, apply_to, priority, kind, vhost: Vhost { vhost } } => {
                let definition = object(definition);
                let policy =
                    json!({"pattern": pattern, "definition": definition, "apply-to": apply_to, "priority": priority});
                api.put(&[kind.list(), &vhost, &name], policy).await
            }
            Self::Delete { name, kind, vhost: Vhost { vhost } } => api.delete(&[kind.list(), &vhost, &name]).await,
        }
    }
}
