//! Judges a history. What a client can tell by itself, such as a garbled body, it reports on the spot.

use std::collections::{BTreeMap, BTreeSet};

use crate::faults::Scope;
use crate::history::{Address, Answer, Delivery, History, Message, MessageNumber, Queue};

/// The kind of a broken promise, and the details.
pub type Finding = (&'static str, String);

type Queues = BTreeSet<Queue>;

/// `is_replicated` says whether a queue has had several replicas all its life.
pub fn judge(history: &History, scope: Scope, is_replicated: &dyn Fn(Queue) -> bool) -> Vec<Finding> {
    let mut reached = vec![Queues::new(); history.messages.len()];
    for delivery in &history.deliveries {
        reached[delivery.message].insert(if delivery.queue == Queue::Dead {
            Queue::Overflowing
        } else {
            delivery.queue
        });
    }
    let routing = reached.iter().enumerate().filter_map(|(number, reached)| check_routing(history, number, reached));
    let answers = (0..reached.len()).filter_map(|number| check_answer(history, number, scope, is_replicated));
    let mut findings: Vec<_> = answers.chain(routing).chain(check_sequence(history)).collect();
    if let Scope::OneReplica(_) = scope {
        findings.extend(check_tags(history));
    }
    findings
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
    let kind = if !routes.iter().any(|route| is_complete(&route)) {
        "lost"
    } else if !routes.iter().filter(is_complete).any(fits) {
        "misrouted"
    } else {
        return None;
    };
    Some((kind, format!("message {number} reached {reached:?}, and its possible routes are {routes:?}: {message:?}")))
}

/// A persistent message is confirmed only once it is synced, on a majority where it is replicated. Faults that clients
/// are promised not to notice cause no nack.
fn check_answer(
    history: &History,
    number: MessageNumber,
    scope: Scope,
    is_replicated: &dyn Fn(Queue) -> bool,
) -> Option<Finding> {
    let message = &history.messages[number];
    let routes = possible_routes(history, message);
    let is_safe_in =
        |queue: &Queue| message.copies > usize::from(is_replicated(*queue)) || history.doomed.contains(queue);
    let kind = match message.answer?.0 {
        Answer::Ack if message.persistent && !routes.iter().any(|route| route.iter().all(is_safe_in)) => "unsynced",
        Answer::Nack if scope != Scope::Anything && !routes.iter().any(|it| it.contains(&Queue::Limited)) => "nacked",
        _ => return None,
    };
    Some((kind, format!("message {number} has the possible routes {routes:?}: {message:?}")))
}

/// Consumers keep what they hold over a failover, and their acks count. So a message comes again only if it was let go.
fn check_tags(history: &History) -> Vec<Finding> {
    let mut times = BTreeMap::<_, usize>::new();
    for delivery in history.deliveries.iter().filter(|delivery| delivery.queue != Queue::Dead) {
        *times.entry((delivery.message, delivery.queue)).or_default() += 1;
    }
    times.retain(|key, times| *times > 1 + history.released.get(key).unwrap_or(&0));
    let finding = |(message, queue)| ("snatched", format!("{queue} took message {message} back from its consumer"));
    times.into_keys().map(finding).collect()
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
