//! `warren route`

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use warren_show::route::{Explanation, Tried, Visit};
use warren_show::text::{counted, line};

use crate::failure::{Exit, Result};
use crate::flags::{Properties, Vhost};
use crate::http::Api;
use crate::output;
use crate::remote::Action;

/// How many bindings that do not match are shown for an exchange, unless all are asked for.
const SHOWN_MISSES: usize = 10;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// Show where a message would go, and why, without sending it
    Explain {
        /// Its routing key
        #[arg(default_value = "")]
        key: String,
        /// The exchange [default: the default exchange, where the key names a queue]
        #[arg(long, short, value_name = "NAME")]
        exchange: Option<String>,
        #[command(flatten)]
        properties: Properties,
        /// Show every binding that the broker lists as not matching
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        vhost: Vhost,
    },
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        let Self::Explain { key, exchange, properties, all, vhost: Vhost { vhost } } = self;
        let message =
            json!({"exchange": exchange.unwrap_or_default(), "routing_key": key, "properties": properties.object()});
        let request = api.request(Method::POST, &["warren", "route", &vhost])?.body(message.to_string());
        let answer: Value = api.answer(request).await?;
        let explanation =
            Explanation::deserialize(&answer).map_err(Exit::Failed.while_doing("cannot read the answer"))?;
        if api.json { output::json(&answer) } else { output::say(&text(&explanation, all)) }?;
        if explanation.routed { Ok(()) } else { Err(Exit::Refused.because("the message is unroutable")) }
    }
}

fn text(explanation: &Explanation, all: bool) -> String {
    let mut lines = Vec::new();
    for Visit { name, kind, outcome, bindings, unlisted, .. } in &explanation.exchanges {
        let name = if name.is_empty() { "the default exchange".into() } else { format!("exchange {name}") };
        lines.push(format!("{name} ({kind}): {outcome}"));
        let matches = bindings.iter().filter(|binding| binding.matched).count();
        let shown = if all { bindings.len() } else { bindings.len().min(matches + SHOWN_MISSES) };
        for Tried { destination, destination_type, matched, why, .. } in &bindings[..shown] {
            lines.push(format!("  {} {destination_type} {destination}: {why}", if *matched { "->" } else { " x" }));
        }
        let left_out = unlisted + (bindings.len() - shown) as u64;
        lines.extend((left_out > 0).then(|| format!("     and {}", counted(left_out, "other binding"))));
    }
    lines.extend([String::new(), explanation.verdict.clone()]);
    lines.extend(explanation.queues.iter().map(|queue| format!("  {queue}")));
    Vec::from_iter(lines.iter().map(line)).join("\n")
}
