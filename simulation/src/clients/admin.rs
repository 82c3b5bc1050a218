//! Clients that declare, bind, unbind and delete. Each exchange has one, which makes one change at a time.

use std::rc::Rc;

use tokio::task::spawn_local;
use tokio::time::sleep;
use warren_amqp::protocol::AMQPClass;
use warren_amqp::types::{AMQPValue, FieldTable};

use super::Stage;
use super::connection::{Connection, Heard, Lost};
use super::consumer::consume;
use crate::cluster::Node;
use crate::entropy::{one_in, pick, span};
use crate::history::{Exchange, Queue, Version};
use crate::record::{Case, count, violation};

const NOT_FOUND: u16 = 404;
const MAX_LENGTH: i32 = 4;

/// An admin unbinds when its exchange has this many bindings.
const MAX_BINDINGS: usize = 4;

/// Passing queues that one admin declares in a run.
const MAX_PASSING: u16 = 3;

#[derive(Clone, Copy, Debug, Hash)]
enum Change {
    Declare(Queue),
    Bind(Queue, &'static str),
    Unbind(Queue, &'static str),
    Delete(Queue),
}

/// It keeps to one front. Once that has started again, whatever its last run had asked can no longer take effect.
struct Admin {
    stage: Rc<Stage>,
    front: Rc<Node>,
    connection: Option<Connection>,
}

/// Declares the exchanges and the lasting queues, once every node has joined.
pub async fn set_up(stage: &Rc<Stage>) {
    while stage.cluster.catalog.read(|state| state.nodes().count()) < stage.cluster.nodes.len() {
        sleep(span(50, 100)).await;
    }
    let mut admin = Admin::new(stage);
    for exchange in Exchange::BOUND {
        let (name, kind) = (exchange.name().into(), exchange.name().into());
        admin.insist(method!(Exchange, exchange::Declare, exchange: name, kind: kind, durable: true)).await;
        stage.history.borrow_mut().versions[exchange as usize].push(Version::default());
    }
    let mut queues = [&Queue::LASTING[..], &[Queue::Dead]].concat();
    fastrand::shuffle(&mut queues);
    for queue in queues {
        // A queue is placed on the shard of its connection.
        Admin::new(stage).insist(declare(queue)).await;
    }
}

/// Returns when the run winds down, once its last change has been answered.
pub async fn administer(stage: Rc<Stage>, exchange: Exchange) {
    let (mut admin, mut passing, mut declared) = (Admin::new(&stage), Vec::new(), 0);
    while !stage.is_winding_down() {
        let bindings = stage.history.borrow().versions[exchange as usize].last().map(|it| it.bindings.clone());
        let bindings = bindings.unwrap_or_default();
        let key = *pick(exchange.binding_keys());
        if one_in(8) && declared < MAX_PASSING {
            let queue = Queue::Passing(exchange, declared);
            declared += 1;
            passing.push(queue);
            admin.make(exchange, Change::Declare(queue)).await;
            spawn_local(probe(stage.clone(), queue, true));
            spawn_local(consume(stage.clone(), queue));
            admin.make(exchange, Change::Bind(queue, key)).await;
        } else if one_in(12) && !passing.is_empty() {
            let queue = passing.swap_remove(fastrand::usize(..passing.len()));
            admin.make(exchange, Change::Delete(queue)).await;
            spawn_local(probe(stage.clone(), queue, false));
        } else {
            // A key moves from one queue to another, and has a route all the while.
            let old = (!bindings.is_empty()).then(|| *pick(&bindings));
            let old = old.filter(|_| bindings.len() >= MAX_BINDINGS || one_in(2));
            let queue = *pick(Queue::LASTING.iter().chain(&passing));
            admin.make(exchange, Change::Bind(queue, old.map_or(key, |(_, key)| key))).await;
            if let Some((queue, key)) = old {
                admin.make(exchange, Change::Unbind(queue, key)).await;
            }
        }
        sleep(span(200, 6_000)).await;
    }
}

impl Admin {
    fn new(stage: &Rc<Stage>) -> Self {
        Self { stage: stage.clone(), front: stage.any_front().clone(), connection: None }
    }

    async fn make(&mut self, exchange: Exchange, change: Change) {
        let method = self.note_asked(exchange, change);
        self.insist(method).await;
        count(Case::Change);
        let history = &mut *self.stage.history.borrow_mut();
        let answered = Some(history.note(("done", exchange, change)));
        history.versions[exchange as usize].last_mut().into_iter().for_each(|version| version.answered = answered);
    }

    fn note_asked(&self, exchange: Exchange, change: Change) -> AMQPClass {
        let history = &mut *self.stage.history.borrow_mut();
        let (asked, source) = (history.note(("asking", exchange, change, &self.front.name)), exchange.name().into());
        let versions = &mut history.versions[exchange as usize];
        let mut bindings = versions.last().map(|version| version.bindings.clone()).unwrap_or_default();
        let method = match change {
            Change::Declare(queue) => declare(queue),
            Change::Bind(queue, key) => {
                bindings.insert((queue, key));
                method!(Queue, queue::Bind, queue: queue.to_string().into(), exchange: source, routing_key: key.into())
            }
            Change::Unbind(queue, key) => {
                bindings.remove(&(queue, key));
                method!(Queue, queue::Unbind, queue: queue.to_string().into(), exchange: source, routing_key: key.into())
            }
            Change::Delete(queue) => {
                bindings.retain(|&(bound, _)| bound != queue);
                history.doomed.insert(queue);
                method!(Queue, queue::Delete, queue: queue.to_string().into())
            }
        };
        versions.push(Version { bindings, asked, answered: None });
        method
    }

    /// Asks until it is told that the method is done.
    async fn insist(&mut self, method: AMQPClass) {
        loop {
            match self.attempt(method.clone()).await {
                Ok(Heard::Method(_)) => return,
                Ok(Heard::Closed { code: NOT_FOUND, text }) if !text.contains("- no ") => {}
                Ok(other) => violation("forgotten", format_args!("{method:?} gave {other:?}")),
                Err(Lost) => {}
            }
            self.connection = None;
            sleep(span(10, 500)).await;
        }
    }

    async fn attempt(&mut self, method: AMQPClass) -> Result<Heard, Lost> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::open(&self.stage, &self.front, 1).await?,
        };
        self.connection.insert(connection).call(1, method).await
    }
}

fn declare(queue: Queue) -> AMQPClass {
    let (text, length) = (|text: &str| AMQPValue::LongString(text.into()), AMQPValue::LongInt(MAX_LENGTH));
    let arguments = match queue {
        Queue::Quorum => vec![("x-queue-type", text("quorum")), ("x-delivery-limit", AMQPValue::LongInt(1_000_000))],
        Queue::Limited => vec![("x-max-length", length), ("x-overflow", text("reject-publish"))],
        Queue::Overflowing => vec![
            ("x-max-length", length),
            ("x-dead-letter-exchange", text("")),
            ("x-dead-letter-routing-key", text(&Queue::Dead.to_string())),
        ],
        _ => Vec::new(),
    };
    let mut table = FieldTable::default();
    arguments.into_iter().for_each(|(name, value)| _ = table.insert(name.into(), value));
    method!(Queue, queue::Declare, queue: queue.to_string().into(), durable: true, arguments: table)
}

/// Checks through any front that a queue which was just declared is there, or that one just deleted is not.
async fn probe(stage: Rc<Stage>, queue: Queue, should_exist: bool) {
    let look = method!(Queue, queue::Declare, queue: queue.to_string().into(), passive: true);
    let Ok(heard) = Admin::new(&stage).attempt(look).await else { return };
    count(Case::Probe);
    let exists = !matches!(&heard, Heard::Closed { text, .. } if text.contains("no queue"));
    if exists != should_exist && (exists || !stage.history.borrow().doomed.contains(&queue)) {
        violation("forgotten", format_args!("looking for {queue} after the change was answered gave {heard:?}"));
    }
}
