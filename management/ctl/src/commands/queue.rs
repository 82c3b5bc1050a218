//! `warren queue`

use reqwest::Method;
use serde_json::{Value, json};

use crate::failure::Result;
use crate::flags::{AnyVhost, Arguments, Selection, Vhost};
use crate::http::Api;
use crate::output::{self, Column};
use crate::remote::Action;

const COLUMNS: &[Column] = &[
    ("VHOST", "/vhost"),
    ("NAME", "/name"),
    ("TYPE", "/type"),
    ("NODE", "/node"),
    ("STATE", "/state"),
    ("READY", "/messages_ready"),
    ("UNACKED", "/messages_unacknowledged"),
    ("CONSUMERS", "/consumers"),
    ("IN/S", "/message_stats/publish_details/rate"),
    ("OUT/S", "/message_stats/deliver_get_details/rate"),
    ("POLICY", "/policy"),
];

const DETAILS: &[Column] = &[
    ("Name", "/name"),
    ("Vhost", "/vhost"),
    ("Type", "/type"),
    ("State", "/state"),
    ("Node", "/node"),
    ("Replicas", "/members"),
    ("Durable", "/durable"),
    ("Auto-delete", "/auto_delete"),
    ("Exclusive", "/exclusive"),
    ("Arguments", "/arguments"),
    ("Policy", "/policy"),
    ("Operator policy", "/operator_policy"),
    ("By policy", "/effective_policy_definition"),
    ("Ready", "/messages_ready"),
    ("Unacked", "/messages_unacknowledged"),
    ("Bytes", "/message_bytes"),
    ("Consumers", "/consumers"),
    ("Published/s", "/message_stats/publish_details/rate"),
    ("Delivered/s", "/message_stats/deliver_get_details/rate"),
    ("Acked/s", "/message_stats/ack_details/rate"),
];

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The queue
    name: String,
    #[command(flatten)]
    vhost: Vhost,
}

impl Named {
    fn path(&self) -> [&str; 3] {
        ["queues", &self.vhost.vhost, &self.name]
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List queues, with their depths and rates
    List {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        vhost: AnyVhost,
    },
    /// Show one queue
    Show(Named),
    /// Create a durable queue, unless it exists just so
    Declare {
        #[command(flatten)]
        queue: Named,
        /// Its type [default: the vhost's]
        #[arg(long = "type", value_name = "TYPE", value_parser = ["classic", "quorum"])]
        kind: Option<String>,
        /// It does not survive a restart
        #[arg(long)]
        transient: bool,
        /// It goes with its last consumer
        #[arg(long)]
        auto_delete: bool,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Drop a queue's ready messages
    Purge(Named),
    /// Delete a queue and its messages
    Delete {
        #[command(flatten)]
        queue: Named,
        /// Only if it has no messages
        #[arg(long)]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(long)]
        if_unused: bool,
    },
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        match self {
            Self::List { selection, vhost } => selection.print(api, &vhost.after("queues"), COLUMNS).await,
            Self::Show(queue) => {
                let request = api.request(Method::GET, &queue.path())?.query(&[("disable_stats", !api.json)]);
                let queue: Value = api.answer(request).await?;
                if api.json { output::json(&queue) } else { output::say(&output::fields(DETAILS, &queue)) }
            }
            Self::Declare { queue, kind, transient, auto_delete, arguments } => {
                let mut arguments = arguments.object();
                arguments.extend(kind.map(|kind| ("x-queue-type".into(), kind.into())));
                api.put(
                    &queue.path(),
                    json!({"durable": !transient, "auto_delete": auto_delete, "arguments": arguments}),
                )
                .await
            }
            Self::Purge(queue) => api.delete(&[&queue.path()[..], &["contents"]].concat()).await,
            Self::Delete { queue, if_empty, if_unused } => {
                let conditions = [("if-empty", if_empty), ("if-unused", if_unused)];
                api.send(api.request(Method::DELETE, &queue.path())?.query(&conditions)).await.map(drop)
            }
        }
    }
}
