//! Judges a history. What a client can tell by itself, such as a garbled body, it reports on the spot.

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{Address, Answer, Delivery, History, Message, MessageNumber, Queue};

/// The kind of a broken promise, and the details.
pub type Finding = (&'static str, String);

type Queues = BTreeSet<Queue>;

pub fn judge(history: &History) -> Vec<Finding> {
    let mut reached = vec![Queues::new(); history.messages.len()];
    for delivery in &history.deliveries {
        reached[delivery.message].insert(if delivery.queue == Queue::Dead {
            Queue::Overflowing
        } else {
            delivery.queue
        });
    }
    let routing = reached.iter().enumerate().filter_map(|(number, reached)| check_routing(history, number, reached));
    routing.chain(check_sequence(history)).collect()
}

/// Where a message may have been routed: by any bindings that were asked for before it was answered, and that were not
/// known to be replaced when it was sent.
fn possible_routes(history: &History, message: &Message) -> Vec<Queues> {
    let (exchange, key) = match message.address {
        Address::Queue(queue) => return vec![[queue].into()],
        Address::Exchange(exchange, key) => (exchange, key),
    };
    let versions = &history.versions[exchange as usize];
    let in_force = versions.iter().rposition(|version| version.answered.is_some_and(|at| at < message.sent));
    (versions[in_force.unwrap_or(0)..].iter())
        .take_while(|version| message.answer.is_none_or(|(_, at)| version.asked < at))
        .map(|version| version.bindings.iter().filter(|(_, bound)| exchange.matches(bound, key)))
        .map(|bindings| bindings.map(|&(queue, _)| queue).collect())
        .collect()
}

/// One route must account for all that became of a message.
fn check_routing(history: &History, number: MessageNumber, reached: &Queues) -> Option<Finding> {
    let message = &history.messages[number];
    let (routes, answer) = (possible_routes(history, message), message.answer.map(|(answer, _)| answer));
    let is_owed = answer == Some(Answer::Ack) && (message.persistent || history.queue_node_stopped < message.sent);
    let is_done = |queue: &Queue| {
        let is_acked = |queue| history.acked.contains(&(number, queue));
        is_acked(*queue) || (*queue == Queue::Overflowing && is_acked(Queue::Dead)) || history.doomed.contains(queue)
    };
    let is_complete = |route: &&Queues| !is_owed || route.iter().all(is_done);
    let fits = |route: &Queues| {
        let should_return = message.mandatory && route.is_empty();
        let return_fits = if message.returned { should_return } else { !should_return || answer != Some(Answer::Ack) };
        return_fits && reached.is_subset(route)
    };
    let may_be_full = || routes.iter().any(|route| route.contains(&Queue::Limited));
    let kind = if !routes.iter().any(|route| is_complete(&route)) {
        "lost"
    } else if !routes.iter().filter(is_complete).any(fits) {
        "misrouted"
    } else if answer == Some(Answer::Nack) && history.forbids_nacks && !may_be_full() {
        "nacked"
    } else {
        return None;
    };
    Some((kind, format!("message {number} reached {reached:?}, and its possible routes are {routes:?}: {message:?}")))
}

/// A delivery that is not marked must be the only such one, and must not follow a later message of its channel.
///
/// Dead letters are left out, since a crash may repeat them and they have no channel.
fn check_sequence(history: &History) -> Vec<Finding> {
    let (mut findings, mut unmarked, mut latest) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    for &Delivery { message, queue, consumer, redelivered } in &history.deliveries {
        let before = latest.get(&(consumer, history.messages[message].channel)).copied();
        latest.insert((consumer, history.messages[message].channel), before.unwrap_or(0).max(message));
        if queue == Queue::Dead || (redelivered && queue != Queue::Backlog) {
            continue;
        }
        if !unmarked.insert((message, queue)) {
            findings.push(("repeated", format!("{queue} delivered message {message} twice as if for the first time")));
        } else if let Some(before) = before.filter(|&before| before >= message) {
            findings.push(("reordered", format!("{queue} first delivered message {message} after message {before}")));
        }
    }
    findings
}
