//! `warren perf connections`: a storm, a crowd of idle clients, or consumers that never read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use amq_protocol::protocol::{AMQPClass, basic};
use clap::value_parser;
use tokio::task::JoinSet;
use warren_client::Connection;

use super::{join_all, report};
use crate::args::{name, time};
use crate::error::Error;
use crate::plan::Plan;
use crate::supervisor::joined;

#[derive(clap::Args, Clone)]
pub struct Connections {
    /// Connections to open
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    count: u32,
    /// Channels on each connection
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    channels: u16,
    /// How many may be connecting at a time
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
    at_once: u32,
    /// Keep them for this long after the result is printed
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = time)]
    hold: Duration,
    /// Have each consume from this queue, with no prefetch limit, and acknowledge nothing
    #[arg(long, value_name = "QUEUE", value_parser = name)]
    consume: Option<String>,
    /// Consumers on each connection
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1_000_000))]
    #[arg(requires = "consume")]
    consumers: u32,
    /// Never read from a connection once it is set up; heartbeats are still sent
    #[arg(long)]
    stall: bool,
}

impl Connections {
    pub async fn run(self, plan: Arc<Plan>) -> Result<(), Error> {
        let (start, mut started) = (Instant::now(), 0);
        let (mut opening, mut held) = (JoinSet::new(), JoinSet::new());
        loop {
            while started < self.count && opening.len() < self.at_once as usize {
                opening.spawn(self.clone().open(plan.clone()));
                started += 1;
            }
            let Some(opened) = opening.join_next().await else { break };
            held.spawn(keep(joined(opened)?, self.stall));
        }
        report(&plan, "connection", self.count.into(), start)?;
        // They end as a crashed client's do, with no word to the broker.
        tokio::time::timeout(self.hold, join_all(held)).await.unwrap_or(Ok(()))
    }

    async fn open(self, plan: Arc<Plan>) -> Result<Connection, Error> {
        let mut broker = plan.connect_with(self.channels).await?;
        if let Some(queue) = self.consume {
            let consume = basic::Consume { queue: queue.into(), ..Default::default() };
            let consume = AMQPClass::Basic(basic::AMQPMethod::Consume(consume));
            broker.call_all(std::iter::repeat_n(consume, self.consumers as usize)).await?;
        }
        Ok(broker)
    }
}

/// Ends only if the connection fails.
async fn keep(mut broker: Connection, stall: bool) -> Result<(), Error> {
    Err(if stall { broker.keep_alive().await } else { broker.idle().await }.into())
}
