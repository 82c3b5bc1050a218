//! `warren perf churn`: clients that should leave nothing behind.
//!
//! Each declares an exchange and a queue under new names, binds them, and publishes and consumes a few messages, some
//! of which it leaves unacknowledged. Its queue is exclusive, auto-delete or deleted by hand, in turn, and every other
//! client hangs up without closing.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use amq_protocol::protocol::{AMQPClass, basic, confirm, exchange, queue};
use tokio::task::JoinSet;
use warren_amqp::Ack;
use warren_client::{CHANNEL, Incoming};

use super::{join_all, report};
use crate::args::time;
use crate::error::Error;
use crate::plan::Plan;
use crate::publisher::publish_plain;
use crate::supervisor::joined;

/// Clients that may be under way at once. At the limit the next one waits, and the rate falls.
const MAX_CLIENTS: usize = 256;
const MESSAGES: u64 = 10;
const BODY: [u8; 256] = [0; 256];

#[derive(clap::Args, Clone)]
pub struct Churn {
    /// Clients each second
    #[arg(long, default_value = "100")]
    rate: NonZeroU32,
    /// How long to run, such as 30s or 20m
    #[arg(long, default_value = "10s", value_parser = time)]
    duration: Duration,
}

impl Churn {
    pub async fn run(self, plan: Arc<Plan>) -> Result<(), Error> {
        let (start, mut clients, mut count) = (Instant::now(), JoinSet::new(), 0);
        while start.elapsed() < self.duration {
            clients.spawn(visit(plan.clone(), count));
            count += 1;
            let ended = if clients.len() < MAX_CLIENTS { clients.try_join_next() } else { clients.join_next().await };
            ended.map_or(Ok(()), joined)?;
            let due = Duration::from_secs(count) / self.rate.get();
            tokio::time::sleep_until((start + due.min(self.duration)).into()).await;
        }
        join_all(clients).await?;
        report(&plan, "client", count, start)
    }
}

async fn visit(plan: Arc<Plan>, number: u64) -> Result<(), Error> {
    let name = format!("perf-{:05x}-{number}", plan.run);
    let (named, exclusive, auto_delete) = (|| name.as_str().into(), number.is_multiple_of(3), number % 3 == 1);
    let source = exchange::Declare { exchange: named(), kind: "topic".into(), auto_delete: true, ..Default::default() };
    let queue = queue::Declare { queue: named(), durable: !exclusive, exclusive, auto_delete, ..Default::default() };
    let bind = queue::Bind { queue: named(), exchange: named(), routing_key: named(), ..Default::default() };
    let consume = basic::Consume { queue: named(), consumer_tag: named(), ..Default::default() };
    let setup = [
        AMQPClass::Exchange(exchange::AMQPMethod::Declare(source)),
        AMQPClass::Queue(queue::AMQPMethod::Declare(queue)),
        AMQPClass::Queue(queue::AMQPMethod::Bind(bind)),
        AMQPClass::Basic(basic::AMQPMethod::Consume(consume)),
        AMQPClass::Confirm(confirm::AMQPMethod::Select(Default::default())),
    ];
    let mut broker = plan.connect().await?;
    broker.call_all(setup).await?;

    (0..MESSAGES).for_each(|_| publish_plain(&mut broker, name.as_bytes(), name.as_bytes(), true, &BODY));
    let mut received = 0;
    while received < MESSAGES {
        received += u64::from(matches!(broker.receive().await?, Incoming::Message(_)));
    }
    Ack { tag: MESSAGES / 2, multiple: true }.write(CHANNEL, &mut broker.out);
    if !(exclusive || auto_delete) {
        let cancel = basic::Cancel { consumer_tag: named(), nowait: false };
        broker.call(AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel))).await?;
        let delete = queue::Delete { queue: named(), ..Default::default() };
        broker.call(AMQPClass::Queue(queue::AMQPMethod::Delete(delete))).await?;
    }
    if number.is_multiple_of(2) {
        broker.close().await?;
    }
    Ok(())
}
