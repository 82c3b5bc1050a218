//! Clients that consume: they hold messages for a while, and then ack, requeue or reject them.

use std::rc::Rc;

use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};
use warren_amqp::{Ack, Reject};

use super::Stage;
use super::connection::{Connection, Heard, Lost};
use crate::entropy::{one_in, pick, span};
use crate::history::{Delivery, MessageNumber, Queue};
use crate::record::{Case, count, violation};

const NOT_FOUND: u16 = 404;

/// One or two consumers for each lasting queue but the backlog.
pub fn start_consumers(stage: &Rc<Stage>) {
    for queue in Queue::LASTING.into_iter().filter(|&queue| queue != Queue::Backlog).chain([Queue::Dead]) {
        (0..pick([1, 1, 2])).for_each(|_| drop(spawn_local(consume(stage.clone(), queue))));
    }
}

pub fn read_backlog(stage: &Rc<Stage>) {
    spawn_local(consume(stage.clone(), Queue::Backlog));
}

/// Returns when the queue is being deleted.
pub(super) async fn consume(stage: Rc<Stage>, queue: Queue) {
    while !stage.history.borrow().doomed.contains(&queue) {
        _ = session(&stage, queue).await;
        sleep(span(1, 1_000)).await;
    }
}

async fn session(stage: &Rc<Stage>, queue: Queue) -> Result<(), Lost> {
    let front = stage.any_front();
    let mut connection = Connection::open(stage, front, 1).await?;
    let (prefetch, is_shared) = (pick([1, 4, 4, 30, 0]), queue != Queue::Quorum && one_in(6));
    connection.call(1, method!(Basic, basic::Qos, prefetch_count: prefetch, global: is_shared)).await?;
    let is_doomed = || stage.history.borrow().doomed.contains(&queue);
    match connection.call(1, method!(Basic, basic::Consume, queue: queue.to_string().into())).await? {
        Heard::Method(_) => {}
        Heard::Closed { code: NOT_FOUND, text } if is_doomed() || !text.contains("no queue") => return Ok(()),
        other => {
            violation("forgotten", format_args!("subscribing to {queue} gave {other:?}"));
            return Ok(());
        }
    }
    let consumer = stage.history.borrow_mut().note(("consuming", queue, &front.name));
    let (mut held, mut due) = (Vec::new(), Instant::now());
    loop {
        tokio::select! {
            biased;
            heard = connection.hear() => match heard?.1 {
                Heard::Delivery { tag, redelivered, message } => {
                    note(stage, Delivery { message, queue, consumer, redelivered });
                    if held.is_empty() {
                        let is_slow = matches!(queue, Queue::Limited | Queue::Overflowing) || one_in(10);
                        let longest_ms = if is_slow && !stage.is_winding_down() { 3_000 } else { 20 };
                        due = Instant::now() + span(0, longest_ms);
                    }
                    held.push((tag, message));
                }
                Heard::Cancel if is_doomed() => return Ok(()),
                other => {
                    violation("unexpected", format_args!("a consumer of {queue} heard {other:?}"));
                    return Ok(());
                }
            },
            () = sleep_until(due), if !held.is_empty() => {
                if one_in(60) && !stage.is_winding_down() {
                    // It hangs up on what it holds.
                    let released = &mut stage.history.borrow_mut().released;
                    held.iter().for_each(|&(_, message)| *released.entry((message, queue)).or_default() += 1);
                    return Ok(());
                }
                let mut bytes = Vec::new();
                held.drain(..).for_each(|delivery| settle(stage, queue, delivery, &mut bytes));
                connection.write(&bytes).await;
            }
        }
    }
}

fn note(stage: &Stage, delivery: Delivery) {
    let history = &mut *stage.history.borrow_mut();
    history.note(delivery);
    history.deliveries.push(delivery);
    count(Case::Delivered);
    let cases = [(delivery.redelivered, Case::Redelivered), (delivery.queue == Queue::Dead, Case::DeadLetter)];
    cases.into_iter().filter(|&(applies, _)| applies).for_each(|(_, case)| count(case));
}

fn settle(stage: &Stage, queue: Queue, (tag, message): (u64, MessageNumber), out: &mut Vec<u8>) {
    let history = &mut *stage.history.borrow_mut();
    let requeue = one_in(12);
    if !stage.is_winding_down() && (requeue || (queue == Queue::Overflowing && one_in(3))) {
        history.note((if requeue { "requeue" } else { "reject" }, message, queue));
        *history.released.entry((message, queue)).or_default() += usize::from(requeue);
        Reject { tag, requeue }.write(1, out);
    } else {
        history.note(("ack", message, queue));
        history.acked.insert((message, queue));
        Ack { tag, multiple: false }.write(1, out);
    }
}
