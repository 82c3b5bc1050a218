//! Loads that are not a stream of messages: many connections, many definitions, and the churn of both.

mod churn;
mod connections;
mod definitions;

use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use indicatif::HumanCount;
use tokio::task::JoinSet;
use warren_show::text::counted;

use crate::error::Error;
use crate::plan::Plan;
use crate::report::per_second;
use crate::supervisor::joined;

#[derive(clap::Subcommand, Clone)]
pub enum Drill {
    /// Open many connections, and leave them idle or stalled
    Connections(connections::Connections),
    /// Declare many queues and bindings, or delete them
    Definitions(definitions::Definitions),
    /// Have short-lived clients come, declare, use and abandon things, at a steady rate
    Churn(churn::Churn),
}

impl Drill {
    pub async fn run(self, plan: Plan) -> Result<(), Error> {
        let plan = Arc::new(plan);
        match self {
            Self::Connections(drill) => drill.run(plan).await,
            Self::Definitions(drill) => drill.run(plan).await,
            Self::Churn(drill) => drill.run(plan).await,
        }
    }
}

/// Prints how many of a `thing` were done since `start`.
fn report(plan: &Plan, thing: &str, count: u64, start: Instant) -> Result<(), Error> {
    let time = start.elapsed();
    let (seconds, rate) = (time.as_secs_f64(), per_second(count, time));
    let text = if plan.args.json {
        serde_json::json!({ "count": count, "seconds": seconds, "per_second": rate }).to_string()
    } else {
        format!("{} in {seconds:.2} s ({}/s)", counted(count, thing), HumanCount(rate))
    };
    writeln!(std::io::stdout(), "{text}").map_err(Error::System)
}

/// Waits for all the tasks, or for the first that fails.
async fn join_all(mut tasks: JoinSet<Result<(), Error>>) -> Result<(), Error> {
    while let Some(result) = tasks.join_next().await {
        joined(result)?;
    }
    Ok(())
}
