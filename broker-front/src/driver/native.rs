//! Serves one native connection: it moves what has gathered between a [`Line`] and the front.
//!
//! Its task takes in what the application has left. The front's news goes out from whichever task has caused it.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem::take;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use warren_amqp::protocol::{AMQPClass, basic};
use warren_amqp::{ChannelCode, Frame, FrameKind};
use warren_catalog::Refusal;
use warren_proto::QueueId;

use super::{Shared, act};
use crate::connection::{NATIVE_CHANNEL, News};
use crate::fault::{Fault, refusal_in};
use crate::native::{Answer, Batch, Line, Opening, Purpose, ShortCut, State, nacked, stopped};
use crate::{ConnectionId, Front};

pub(super) struct Attendant {
    id: ConnectionId,
    task: Waker,
    line: Arc<Line>,
    purpose: Purpose,
    /// Its own, since it withdraws its exit when it is dropped.
    short_cut: Option<Arc<ShortCut>>,
    /// The queue that the short cut leads to this line.
    clear: Option<QueueId>,
    /// The call that the front is working on.
    caller: Option<Answer<AMQPClass>>,
    /// Who waits for a confirm, by the number of the message.
    waiters: BTreeMap<u64, Answer<()>>,
    /// Those whose message has been accepted. They are told while the lease holds.
    accepted: Vec<Answer<()>>,
    /// A message has been refused since the last flush.
    has_refusal: bool,
    /// The handle is gone, and has left nothing that has not been seen.
    is_dropped: bool,
    /// Why the line is over, until its task has heard.
    end: Option<Refusal>,
    news: Vec<News>,
    batches: Vec<Batch>,
}

pub(super) async fn serve(shared: Shared, id: ConnectionId, opening: Opening) {
    let Opening { line, vhost, owner, purpose, answer } = opening;
    let exchange = if let Purpose::Publish(exchange) = &purpose { Some(exchange.as_bytes()) } else { None };
    let opened = act(&shared, |front| front.open_natively(id, (&vhost, owner), exchange)).map_err(Refusal::from);
    let is_open = opened.is_ok();
    if answer.send(opened).is_ok() && is_open {
        let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let short_cut = shared.borrow().front.short_cut().cloned();
        let (clear, caller, waiters, accepted, has_refusal, is_dropped, end, news, batches) = Default::default();
        let attendant = Attendant {
            id,
            task,
            line,
            purpose,
            short_cut,
            clear,
            caller,
            waiters,
            accepted,
            has_refusal,
            is_dropped,
            end,
            news,
            batches,
        };
        shared.borrow_mut().lines.insert(id, Box::new(attendant));
        let mut lease = None;
        let why = poll_fn(|context| poll(&shared, id, &mut lease, context)).await;
        shared.borrow_mut().lines.remove(&id).into_iter().for_each(|mut attendant| attendant.end(&why));
    }
    act(&shared, |front| front.handle_disconnect(id));
}

/// One turn of a line's task. Ready when the line is over, with the reason.
fn poll(
    shared: &Shared,
    id: ConnectionId,
    lease: &mut Option<LocalBoxFuture<'static, ()>>,
    context: &mut Context<'_>,
) -> Poll<Refusal> {
    let driver = &mut *shared.borrow_mut();
    driver.refresh();
    driver.lines.get_mut(&id).into_iter().for_each(|attendant| attendant.hand_in(&mut driver.front));
    driver.flush(shared, Some(id));
    let Some(attendant) = driver.lines.get_mut(&id) else { return Poll::Ready(stopped()) };
    let mut can_go_on = attendant.hand_out(&mut driver.front);
    if let Some(why) = attendant.end.take() {
        return Poll::Ready(why);
    } else if !driver.front.is_leased() {
        let own = driver.catalog.lease().clone();
        let held = lease.get_or_insert_with(|| async move { own.held().await }.boxed_local());
        can_go_on |= held.poll_unpin(context).map(|()| *lease = None).is_ready();
    }
    if can_go_on {
        context.waker().wake_by_ref();
    }
    Poll::Pending
}

/// Whether the front can take the batches on a line. Without the lease a binding may be missing here, and a confirm
/// would promise too much.
fn may_publish(state: &State, front: &Front) -> bool {
    state.has_batches() && (front.is_leased() || state.waiters.is_empty())
}

impl Attendant {
    /// Passes the front's news on at once, and wakes its task only if that has something to do.
    pub fn handle_wake(&mut self, front: &mut Front) {
        if self.hand_out(front) || self.end.is_some() || !front.is_leased() {
            self.task.wake_by_ref();
        }
    }

    /// Gives the application what the front has for it, and says whether the front can take more from the line now.
    fn hand_out(&mut self, front: &mut Front) -> bool {
        if self.end.is_some() {
            return false;
        }
        let needs = front.needs(self.id);
        let is_settled = front.take_news(self.id, &mut self.news);
        if !self.news.is_empty() {
            self.end = self.pass_on();
        }
        if needs.hang_up {
            self.end.get_or_insert_with(stopped);
        }
        if front.is_leased() && !self.accepted.is_empty() {
            self.accepted.drain(..).for_each(|answer| _ = answer.send(Ok(())));
        }
        if self.end.is_some() {
            return false;
        }
        let mut state = self.line.lock();
        state.is_in_flight = !is_settled;
        if is_settled && !state.flushes.is_empty() && !state.has_batches() && state.settled.is_empty() {
            for flush in state.flushes.drain(..) {
                _ = flush.send(if take(&mut self.has_refusal) { Err(nacked()) } else { Ok(()) });
            }
        }
        if self.is_dropped && !state.has_batches() && self.waiters.is_empty() && self.accepted.is_empty() {
            self.end = Some(stopped());
        }
        (needs.read_bytes > 0 && may_publish(&state, front)) || (self.caller.is_none() && !state.calls.is_empty())
    }

    /// Gives the front what the application has left on the line.
    fn hand_in(&mut self, front: &mut Front) {
        if self.end.is_some() {
            return;
        }
        self.line.front.register(&self.task);
        let has_room = front.needs(self.id).read_bytes > 0;
        let (mut state, mut app) = (self.line.lock(), None);
        if has_room && may_publish(&state, front) {
            while let Some((number, answer)) = state.waiters.pop() {
                self.waiters.insert(number, answer);
            }
            state.take_batches(&mut self.batches);
            app = state.app.take();
        }
        let call = if self.caller.is_none() { state.calls.pop_front() } else { None };
        let (settled, taken) = (take(&mut state.settled), take(&mut state.taken));
        self.is_dropped = state.is_dropped;
        drop(state);
        app.into_iter().for_each(Waker::wake);
        if self.batches.is_empty() && call.is_none() && settled.is_empty() && taken.is_empty() {
            return;
        }
        let (method, caller) = call.unzip();
        self.caller = self.caller.take().or(caller);
        front.with_native(self.id, |scope| {
            if let Purpose::Publish(exchange) = &self.purpose {
                self.batches.drain(..).for_each(|(buffer, count)| scope.take_batch(exchange.as_bytes(), buffer, count));
            }
            settled.into_iter().for_each(|(tags, outcome)| scope.settle_tags(tags, outcome));
            taken.into_iter().for_each(|(consumer, bytes)| scope.note_taken(consumer, bytes));
            if let Some(payload) = &method {
                scope.handle_frame(Frame { kind: FrameKind::Method, channel: NATIVE_CHANNEL, payload });
            }
        });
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
                    if self.waiters.is_empty() {
                        continue;
                    }
                    for (_, answer) in self.waiters.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true) {
                        if refused { _ = answer.send(Err(nacked())) } else { self.accepted.push(answer) }
                    }
                }
                News::Clear(queue) => self.set_clear(queue),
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

    fn set_clear(&mut self, queue: Option<QueueId>) {
        let Some(short_cut) = &self.short_cut else { return };
        std::mem::replace(&mut self.clear, queue).inspect(|&before| short_cut.remove_exit(before, &self.line));
        queue.inspect(|&queue| short_cut.add_exit(queue, &self.line));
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
        self.set_clear(None);
        self.caller.take().into_iter().for_each(|caller| _ = caller.send(Err(why.clone())));
        let waiters = take(&mut self.waiters).into_values().chain(self.accepted.drain(..));
        waiters.for_each(|answer| _ = answer.send(Err(why.clone())));
        self.line.end(why);
    }
}

/// Its shard may stop before it does.
impl Drop for Attendant {
    fn drop(&mut self) {
        self.end(&stopped());
    }
}
