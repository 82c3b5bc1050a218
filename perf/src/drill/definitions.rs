//! `warren perf definitions`: durable queues NAME-0, NAME-1, ..., bound to the durable exchange NAME.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use amq_protocol::protocol::{AMQPClass, exchange, queue};
use amq_protocol::types::ShortString;
use clap::{ValueEnum, value_parser};
use tokio::task::JoinSet;

use super::{join_all, report};
use crate::args::name;
use crate::error::Error;
use crate::plan::Plan;

#[derive(clap::Args, Clone)]
pub struct Definitions {
    /// The direct exchange's name, and the start of each queue's
    #[arg(long, default_value = "perf", value_parser = name)]
    name: String,
    /// Number of queues
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    queues: u32,
    /// Number of bindings, each with a key of its own, dealt over the queues
    #[arg(long, default_value_t = 0)]
    bindings: u32,
    /// Connections that share the work
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..=4096))]
    at_once: u32,
    /// Delete this instead of declaring anything
    #[arg(long, value_enum, value_name = "WHAT")]
    delete: Option<Deletion>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Deletion {
    Bindings,
    Queues,
    Exchange,
}

/// Makes the method with a given number.
type Method = fn(&Definitions, u32) -> AMQPClass;

impl Definitions {
    pub async fn run(self, plan: Arc<Plan>) -> Result<(), Error> {
        let steps: &[(u32, Method)] = match self.delete {
            None => &[(1, Self::declare_exchange), (self.queues, Self::declare_queue), (self.bindings, Self::bind)],
            Some(Deletion::Bindings) => &[(self.bindings, Self::unbind)],
            Some(Deletion::Queues) => &[(self.queues, Self::delete_queue)],
            Some(Deletion::Exchange) => &[(1, Self::delete_exchange)],
        };
        let start = Instant::now();
        for &(count, method) in steps {
            let worker = |first| self.clone().call_share(plan.clone(), first..count, method);
            join_all(JoinSet::from_iter((0..self.at_once.min(count)).map(worker))).await?;
        }
        report(&plan, "definition", steps.iter().map(|&(count, _)| u64::from(count)).sum(), start)
    }

    /// Calls one connection's share of the methods.
    async fn call_share(self, plan: Arc<Plan>, numbers: Range<u32>, method: Method) -> Result<(), Error> {
        let mut broker = plan.connect().await?;
        broker.call_all(numbers.step_by(self.at_once as usize).map(|number| method(&self, number))).await?;
        Ok(broker.close().await?)
    }

    fn queue(&self, number: u32) -> String {
        format!("{}-{}", self.name, number % self.queues)
    }

    fn declare_exchange(&self, _: u32) -> AMQPClass {
        let (exchange, kind) = (self.name.as_str().into(), "direct".into());
        let declare = exchange::Declare { exchange, kind, durable: true, ..Default::default() };
        AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare))
    }

    fn declare_queue(&self, number: u32) -> AMQPClass {
        let declare = queue::Declare { queue: self.queue(number).into(), durable: true, ..Default::default() };
        AMQPClass::Queue(queue::AMQPMethod::Declare(declare))
    }

    /// Its queue, exchange and key.
    fn binding(&self, number: u32) -> [ShortString; 3] {
        [self.queue(number), self.name.clone(), format!("key-{number}")].map(ShortString::from)
    }

    fn bind(&self, number: u32) -> AMQPClass {
        let [queue, exchange, routing_key] = self.binding(number);
        AMQPClass::Queue(queue::AMQPMethod::Bind(queue::Bind { queue, exchange, routing_key, ..Default::default() }))
    }

    fn unbind(&self, number: u32) -> AMQPClass {
        let [queue, exchange, routing_key] = self.binding(number);
        let unbind = queue::Unbind { queue, exchange, routing_key, ..Default::default() };
        AMQPClass::Queue(queue::AMQPMethod::Unbind(unbind))
    }

    fn delete_queue(&self, number: u32) -> AMQPClass {
        let delete = queue::Delete { queue: self.queue(number).into(), ..Default::default() };
        AMQPClass::Queue(queue::AMQPMethod::Delete(delete))
    }

    fn delete_exchange(&self, _: u32) -> AMQPClass {
        let delete = exchange::Delete { exchange: self.name.as_str().into(), ..Default::default() };
        AMQPClass::Exchange(exchange::AMQPMethod::Delete(delete))
    }
}
