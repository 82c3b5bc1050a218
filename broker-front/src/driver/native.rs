//! The task of one native connection: it moves what has gathered between a [`Line`] and the front.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem::take;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use warren_amqp::protocol::{AMQPClass, basic};
use warren_amqp::{ChannelCode, Frame, FrameKind};
use warren_catalog::Refusal;

use super::{Driver, Shared, act};
use crate::ConnectionId;
use crate::connection::{NATIVE_CHANNEL, News};
use crate::fault::{Fault, refusal_in};
use crate::native::{Answer, Line, Opening, Purpose, nacked, stopped};

struct Task {
    id: ConnectionId,
    line: Arc<Line>,
    purpose: Purpose,
    /// The call that the front is working on.
    caller: Option<Answer<AMQPClass>>,
    /// Who waits for a confirm, by the number of the message.
    waiters: BTreeMap<u64, Answer<()>>,
    /// Those whose message has been accepted. They are told while the lease holds.
    accepted: Vec<Answer<()>>,
    /// A message has been refused since the last flush.
    has_refusal: bool,
    lease: Option<LocalBoxFuture<'static, ()>>,
    news: Vec<News>,
}

pub(super) async fn serve(shared: Shared, id: ConnectionId, opening: Opening) {
    let Opening { line, vhost, owner, purpose, answer } = opening;
    let exchange = if let Purpose::Publish(exchange) = &purpose { Some(exchange.as_bytes()) } else { None };
    let opened = act(&shared, |front| front.open_natively(id, (&vhost, owner), exchange)).map_err(Refusal::from);
    let is_open = opened.is_ok();
    if answer.send(opened).is_ok() && is_open {
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        line.front.register(&waker);
        shared.borrow_mut().sockets.insert(id, waker);
        let (caller, waiters, accepted, has_refusal, lease, news) = Default::default();
        let mut task = Task { id, line, purpose, caller, waiters, accepted, has_refusal, lease, news };
        let why = poll_fn(|context| task.poll(&shared, context)).await;
        task.end(&why);
        shared.borrow_mut().sockets.remove(&id);
    }
    act(&shared, |front| front.handle_disconnect(id));
}

impl Task {
    /// Ready when the line is over, with the reason.
    fn poll(&mut self, shared: &Shared, context: &mut Context<'_>) -> Poll<Refusal> {
        self.line.front.register(context.waker());
        let driver = &mut *shared.borrow_mut();
        driver.refresh();
        let had_room = driver.front.needs(self.id).read_bytes > 0;
        let was_dropped = self.hand_in(driver, had_room);
        driver.flush(shared, Some(self.id));
        let needs = driver.front.needs(self.id);
        let is_settled = driver.front.take_news(self.id, &mut self.news);
        let end = self.pass_on();
        let is_leased = driver.front.is_leased();
        if is_leased {
            self.accepted.drain(..).for_each(|answer| _ = answer.send(Ok(())));
        }
        if let Some(why) = end.or_else(|| needs.hang_up.then(stopped)) {
            return Poll::Ready(why);
        }

        let mut state = self.line.lock();
        if is_settled && !state.has_batches() && state.settled.is_empty() {
            for flush in state.flushes.drain(..) {
                _ = flush.send(if take(&mut self.has_refusal) { Err(nacked()) } else { Ok(()) });
            }
        }
        if was_dropped && !state.has_batches() && self.waiters.is_empty() && self.accepted.is_empty() {
            return Poll::Ready(stopped());
        }
        let can_go_on = (!had_room && needs.read_bytes > 0) || (self.caller.is_none() && !state.calls.is_empty());
        drop(state);
        if can_go_on || (!is_leased && self.poll_lease(driver, context).is_ready()) {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn poll_lease(&mut self, driver: &Driver, context: &mut Context<'_>) -> Poll<()> {
        let lease = driver.catalog.lease().clone();
        let held = self.lease.get_or_insert_with(|| async move { lease.held().await }.boxed_local());
        held.poll_unpin(context).map(|()| self.lease = None)
    }

    /// Gives the front what the application has left on the line, and says whether that is the last.
    fn hand_in(&mut self, driver: &mut Driver, has_room: bool) -> bool {
        let mut state = self.line.lock();
        // Without the lease a binding may be missing here, and a confirm would promise too much.
        let may_publish = has_room && (driver.front.is_leased() || state.waiters.is_empty());
        let batches = if may_publish && state.has_batches() {
            self.waiters.extend(state.waiters.drain(..));
            state.take_batches()
        } else {
            Vec::new()
        };
        let call = if self.caller.is_none() { state.calls.pop_front() } else { None };
        let (settled, taken, is_dropped) = (take(&mut state.settled), take(&mut state.taken), state.is_dropped);
        let app = if batches.is_empty() { None } else { state.app.take() };
        drop(state);
        app.into_iter().for_each(|app| app.wake());
        if batches.is_empty() && call.is_none() && settled.is_empty() && taken.is_empty() {
            return is_dropped;
        }
        let (method, caller) = call.unzip();
        self.caller = self.caller.take().or(caller);
        driver.front.with_native(self.id, |scope| {
            if let Purpose::Publish(exchange) = &self.purpose {
                batches.into_iter().for_each(|(buffer, count)| scope.take_batch(exchange.as_bytes(), buffer, count));
            }
            settled.into_iter().for_each(|(tags, outcome)| scope.settle_tags(tags, outcome));
            taken.into_iter().for_each(|(consumer, bytes)| scope.note_taken(consumer, bytes));
            if let Some(payload) = &method {
                scope.handle_frame(Frame { kind: FrameKind::Method, channel: NATIVE_CHANNEL, payload });
            }
        });
        is_dropped
    }

    /// Hands the front's news to the application, up to any that ends the line.
    fn pass_on(&mut self) -> Option<Refusal> {
        let (mut news, mut app, mut end) = (take(&mut self.news), None, None);
        for item in news.drain(..) {
            match item {
                News::Deliveries(handed) => {
                    let mut state = self.line.lock();
                    state.handed.push_back(handed);
                    app = app.or(state.app.take());
                }
                News::Verdict { tag, multiple, refused } => {
                    self.has_refusal |= refused;
                    for (_, answer) in self.waiters.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true) {
                        if refused { _ = answer.send(Err(nacked())) } else { self.accepted.push(answer) }
                    }
                }
                News::Method(method) => end = self.answer(*method),
            }
            if end.is_some() {
                break;
            }
        }
        self.news = news;
        app.into_iter().for_each(|app| app.wake());
        end
    }

    /// Gives the reason if this method ends the line.
    fn answer(&mut self, method: AMQPClass) -> Option<Refusal> {
        if let AMQPClass::Basic(basic::AMQPMethod::Cancel(_)) = method {
            return Some(Fault::new(ChannelCode::NotFound, "the consumer's queue has been deleted").into());
        }
        // A session outlives a call that is refused, but not the end of its connection, which is 320.
        match refusal_in(&method) {
            Some(why) if self.purpose != Purpose::Declare || why.code == stopped().code => return Some(why),
            refusal => _ = self.caller.take()?.send(refusal.map_or(Ok(method), Err)),
        }
        None
    }

    fn end(&mut self, why: &Refusal) {
        self.caller.take().into_iter().for_each(|caller| _ = caller.send(Err(why.clone())));
        let waiters = take(&mut self.waiters).into_values().chain(self.accepted.drain(..));
        waiters.for_each(|answer| _ = answer.send(Err(why.clone())));
        self.line.end(why);
    }
}

/// Its shard may stop before it does.
impl Drop for Task {
    fn drop(&mut self) {
        self.end(&stopped());
    }
}
