//! Runs a source, a sink and the engine between them, as one task.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until};
use warren_proto::parcel::Lane;

use crate::engine::{Effect, Engine, Input};
use crate::ramp::{Port, Supply};
use crate::{Fault, Notice, Options, Side, Sink, SinkPort, Source, SourcePort, Status, Terms, Until, Work};

/// Moves messages from a source to a sink. The source forgets a message only after the sink has confirmed it.
pub struct Shovel {
    source: Box<dyn Source>,
    sink: Box<dyn Sink>,
    options: Options,
    on_notice: Box<dyn FnMut(&Notice) + Send>,
    handle: Handle,
}

/// Watches and stops a shovel, from any thread.
#[derive(Clone, Debug, Default)]
pub struct Handle(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    status: watch::Sender<Status>,
    stop: tokio::sync::Notify,
}

impl Handle {
    /// How it stands, or how it ended.
    pub fn status(&self) -> Status {
        self.0.status.borrow().clone()
    }

    /// Has it settle what the sink has, and end. That takes five seconds at most.
    pub fn stop(&self) {
        self.0.stop.notify_one();
    }
}

impl Shovel {
    /// A shovel that has not started.
    pub fn new(source: impl Source, sink: impl Sink, options: Options) -> Self {
        let (source, sink) = (Box::new(source), Box::new(sink));
        Self { source, sink, options, on_notice: Box::new(|_| ()), handle: Handle::default() }
    }

    /// Has failures, recoveries and refused messages told to `tell`.
    #[must_use]
    pub fn on_notice(self, tell: impl FnMut(&Notice) + Send + 'static) -> Self {
        Self { on_notice: Box::new(tell), ..self }
    }

    /// Its handle.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs until it has finished, is stopped or gives up. Dropping the future loses no message of a queue.
    pub async fn run(self) -> Result<Status, Fault> {
        let Self { source, sink, options, mut on_notice, handle } = self;
        let (terms, rewrite) = (terms(&options), options.rewrite.clone());
        let mut engine = Engine::new(options, source.unit(), sink.capacity());
        let (mut source, mut sink) = (Slot::Idle(source), Slot::Idle(sink));
        let (started, mut inputs) = (Instant::now(), Vec::new());
        let (mut timer, mut stop) = (pin!(sleep_until(started)), pin!(handle.0.stop.notified().fuse()));
        loop {
            let now = started.elapsed();
            for mut input in inputs.drain(..) {
                if let Input::Source(Supply::Batch(batch)) = &mut input {
                    let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
                    batch.iter_mut().for_each(|(_, message)| rewrite.apply(&mut message.properties, seconds));
                }
                engine.handle(input, now);
            }
            let effects = engine.flush(now);
            handle.0.status.send_replace(engine.status().clone());
            for effect in effects {
                match effect {
                    Effect::Start(Side::Source) => source.start(|mut ramp, port| {
                        let port = SourcePort::new(terms.clone(), port);
                        async move { (ramp.run(port).await, ramp) }.boxed()
                    }),
                    Effect::Start(Side::Sink) => sink.start(|mut ramp, port| {
                        let port = SinkPort { terms: terms.clone(), port };
                        async move { (ramp.run(port).await, ramp) }.boxed()
                    }),
                    Effect::Source(order, credit) => source.send(Lane::Insight, (order, credit)),
                    Effect::Sink(Work::Stop) => sink.send(Lane::Insight, Work::Stop),
                    Effect::Sink(batch) => sink.send(Lane::Data, batch),
                    Effect::Notice(notice) => on_notice(&notice),
                    Effect::End(result) => return result.map(|()| handle.status()),
                }
            }
            let alarm = engine.next_time(now).and_then(|time| started.checked_add(time));
            if let Some(alarm) = alarm.filter(|&alarm| alarm != timer.deadline()) {
                timer.as_mut().reset(alarm);
            }
            consume_budget().await;
            poll_fn(|context| {
                sink.poll(context, Side::Sink, Input::Sink, &mut inputs);
                source.poll(context, Side::Source, Input::Source, &mut inputs);
                if stop.poll_unpin(context).is_ready() {
                    inputs.push(Input::Stop);
                }
                let is_due = alarm.is_some() && timer.poll_unpin(context).is_ready();
                if inputs.is_empty() && !is_due { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
        }
    }
}

fn terms(options: &Options) -> Terms {
    let most = if let Until::Count(count) = options.until { count.try_into().unwrap_or(u16::MAX) } else { u16::MAX };
    Terms {
        name: options.name.clone(),
        window: options.window.min(most).max(1),
        ends_when_empty: matches!(options.until, Until::Empty | Until::Backlog),
    }
}

/// A run, which gives its ramp back when it ends.
type Running<R> = BoxFuture<'static, (Result<(), Fault>, R)>;

/// A ramp. Each run has mailboxes of its own, so nothing from one run reaches the next.
enum Slot<R, In, Out> {
    Idle(R),
    Running(Running<R>, Port<In, Out>),
    Vacant,
}

impl<R, In, Out> Slot<R, In, Out> {
    fn start(&mut self, run: impl FnOnce(R, Port<Out, In>) -> Running<R>) {
        *self = match std::mem::replace(self, Self::Vacant) {
            Self::Idle(ramp) => {
                let (near, far) = Port::pair();
                Self::Running(run(ramp, far), near)
            }
            other => other,
        };
    }

    fn send(&self, lane: Lane, item: Out) {
        if let Self::Running(_, port) = self {
            port.send(lane, item);
        }
    }

    /// Lets the ramp work, and gathers all that it has said.
    fn poll(&mut self, context: &mut Context<'_>, side: Side, wrap: fn(In) -> Input, inputs: &mut Vec<Input>) {
        let Self::Running(run, port) = self else { return };
        let ended = run.poll_unpin(context);
        while let Poll::Ready(said) = port.poll_recv(context) {
            inputs.push(wrap(said));
        }
        if let Poll::Ready((result, ramp)) = ended {
            inputs.push(Input::Ended(side, result));
            *self = Self::Idle(ramp);
        }
    }
}
