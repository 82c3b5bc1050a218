//! Decides, from what both brokers say of a queue, whether its messages can be moved without losing any.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use warren_show::text::{count, counted, size};

use super::finding::{Finding, Kind};
use super::selection::why_left_out;

const MAX_LENGTH: &str = "max-length";
const MAX_BYTES: &str = "max-length-bytes";

/// A queue's vhost and name.
pub(super) type Key = (String, String);

/// A queue as the management API lists it. RabbitMQ's figures are some seconds old, and absent until it has some.
#[derive(Deserialize)]
pub(super) struct Queue {
    pub vhost: String,
    pub name: String,
    #[serde(default, rename = "type")]
    kind: String,
    durable: bool,
    auto_delete: bool,
    #[serde(default)]
    exclusive: bool,
    #[serde(default)]
    arguments: Value,
    #[serde(default)]
    effective_policy_definition: Value,
    #[serde(default)]
    delivery_limit: Value,
    #[serde(default)]
    exclusive_consumer_tag: Value,
    messages_ready: Option<u64>,
    messages_unacknowledged: Option<u64>,
    message_bytes_ready: Option<u64>,
    /// What the queue itself has just said over AMQP, if it was asked.
    #[serde(skip)]
    pub depth: Option<Result<Depth, String>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Depth {
    pub ready: u64,
    pub consumers: u64,
}

impl Queue {
    pub const COLUMNS: &str = "vhost,name,type,durable,auto_delete,exclusive,arguments,effective_policy_definition,\
        delivery_limit,exclusive_consumer_tag,messages_ready,messages_unacknowledged,message_bytes_ready";

    pub fn key(&self) -> Key {
        (self.vhost.clone(), self.name.clone())
    }

    pub fn is_carried(&self) -> bool {
        why_left_out(&self.name, &self.kind, self.exclusive || self.auto_delete).is_none()
    }

    pub fn has_length_limit(&self) -> bool {
        is_limited(self, None)
    }

    pub fn delivery_limit(&self) -> Option<u64> {
        self.delivery_limit.as_u64().or(self.setting("delivery-limit"))
    }

    /// The lower of an argument and a policy's key.
    fn setting(&self, key: &str) -> Option<u64> {
        let given = [&self.arguments[format!("x-{key}")], &self.effective_policy_definition[key]];
        given.into_iter().filter_map(Value::as_u64).min()
    }

    fn exact(&self) -> Option<Depth> {
        self.depth.as_ref()?.as_ref().ok().copied()
    }

    fn consumers(&self) -> u64 {
        self.exact().unwrap_or_default().consumers
    }

    pub fn ready(&self) -> u64 {
        self.exact().map(|depth| depth.ready).or(self.messages_ready).unwrap_or(0)
    }

    /// An estimate, for AMQP tells only how many they are.
    fn ready_bytes(&self) -> u64 {
        let [bytes, listed] = [self.message_bytes_ready, self.messages_ready].map(|it| u128::from(it.unwrap_or(0)));
        (bytes * u128::from(self.ready()) / listed.max(1)).try_into().unwrap_or(u64::MAX)
    }

    /// The messages that only the API knows of. AMQP does not count those that are unacked, and RabbitMQ answers zero
    /// for a quorum queue whose leader is slow. So a queue is empty only when both say so.
    fn unseen(&self) -> u64 {
        let doubted = self.messages_ready.filter(|_| self.ready() == 0);
        self.messages_unacknowledged.unwrap_or(0).saturating_add(doubted.unwrap_or(0))
    }

    pub fn messages(&self) -> u64 {
        self.ready().saturating_add(self.unseen())
    }

    /// It seems empty, and only stale figures would explain why the API says otherwise.
    pub fn is_in_doubt(&self) -> bool {
        let is_stale = self.messages_ready > Some(0) || (self.consumers() == 0 && self.unseen() > 0);
        self.exact().is_some_and(|depth| depth.ready == 0) && is_stale
    }

    pub fn finding(&self, kind: Kind) -> Finding {
        Finding::new(kind, Some(&self.vhost), format!("queue {}", self.name))
    }
}

/// The target, as it is or as it will be after the import.
pub(super) struct Destination<'a> {
    pub queues: &'a HashMap<Key, Queue>,
    /// An import is still to make those that are missing.
    pub is_awaiting_import: bool,
    /// The vhosts in which the login has permissions.
    pub vhosts: &'a HashSet<String>,
}

impl Destination<'_> {
    /// Whether the queue's ready messages can be moved now. All that there is to say of it goes to `findings`.
    pub fn takes(&self, queue: &Queue, findings: &mut Vec<Finding>) -> bool {
        let messages = || counted(queue.messages(), "message");
        if !queue.is_carried() {
            // No export has these, so they have not been reported with the definitions.
            findings.extend(queue.exclusive.then(|| queue.finding(Kind::ClientsQueue)));
            findings.extend((queue.messages() > 0).then(|| queue.finding(Kind::NotCarried).with(messages())));
            return false;
        }
        if let Some(Err(why)) = &queue.depth {
            findings.push(queue.finding(Kind::Uncounted).with(why));
            return false;
        }
        if queue.consumers() > 0 || queue.unseen() > 0 {
            let detail = format!("{}, {}", counted(queue.consumers(), "consumer"), counted(queue.unseen(), "message"));
            findings.push(queue.finding(Kind::Held).with(detail));
        }
        if queue.ready() == 0 {
            return false;
        }
        let twin = self.queues.get(&queue.key());
        let has_one_consumer =
            queue.arguments["x-single-active-consumer"] == true || queue.exclusive_consumer_tag.is_string();
        let obstacle = if !self.vhosts.contains(&queue.vhost) {
            Some(queue.finding(Kind::NoAccess).with(messages()))
        } else if !twin.map_or(self.is_awaiting_import, Queue::is_carried) {
            Some(queue.finding(Kind::NoQueue).with(messages()))
        } else if has_one_consumer && queue.consumers() > 0 {
            Some(queue.finding(Kind::Monopolised).with(messages()))
        } else {
            overflow(queue, twin).map(|detail| queue.finding(Kind::NoRoom).with(detail))
        };
        let is_movable = obstacle.is_none();
        findings.extend(obstacle);
        if is_movable {
            findings.extend(cautions(queue, twin));
        }
        is_movable
    }
}

fn cautions(queue: &Queue, twin: Option<&Queue>) -> impl Iterator<Item = Finding> {
    let time = |key| settled(queue, twin).setting(key).map(|time| format!("{} ms", count(time)));
    let details = [
        (Kind::TimeToLive, time("message-ttl")),
        (Kind::Expires, time("expires")),
        (Kind::DeliveryLimit, queue.delivery_limit().map(|limit| format!("the limit is {limit}"))),
        (
            Kind::NotDurable,
            (!queue.durable || !twin.unwrap_or(queue).durable).then(|| counted(queue.ready(), "message")),
        ),
    ];
    details.into_iter().filter_map(|(kind, detail)| Some(queue.finding(kind).with(detail?)))
}

/// The queue whose settings hold at the target. Until that has them, they are the source's.
fn settled<'a>(queue: &'a Queue, twin: Option<&'a Queue>) -> &'a Queue {
    twin.filter(|twin| !twin.effective_policy_definition.is_null()).unwrap_or(queue)
}

/// Whether the queue can overflow at the target.
pub(super) fn is_limited(queue: &Queue, twin: Option<&Queue>) -> bool {
    [MAX_LENGTH, MAX_BYTES].iter().any(|key| settled(queue, twin).setting(key).is_some())
}

/// How the queue's messages would pass a limit at the target, if they would.
fn overflow(queue: &Queue, twin: Option<&Queue>) -> Option<String> {
    let passes = |key, measure: fn(&Queue) -> u64, spell: fn(u64) -> String| {
        let (limit, coming, there) = (settled(queue, twin).setting(key)?, measure(queue), twin.map_or(0, measure));
        let detail = || format!("{} to move, {} there, and {key} is {}", spell(coming), spell(there), spell(limit));
        (coming.saturating_add(there) > limit).then(detail)
    };
    passes(MAX_LENGTH, Queue::ready, count).or_else(|| passes(MAX_BYTES, Queue::ready_bytes, size))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_queue_is_empty_only_when_amqp_and_the_api_agree() {
        let vhosts = &HashSet::from(["/".into()]);
        let target = Destination { queues: &HashMap::new(), is_awaiting_import: true, vhosts };
        let judge = |ready, [listed_ready, listed_unacked]: [Option<u64>; 2]| {
            let listed = json!({"vhost": "/", "name": "q", "durable": true, "auto_delete": false,
                "messages_ready": listed_ready, "messages_unacknowledged": listed_unacked});
            let depth = Some(Ok(Depth { ready, consumers: 0 }));
            let (queue, mut findings) = (Queue { depth, ..serde_json::from_value(listed).unwrap() }, Vec::new());
            let is_movable = target.takes(&queue, &mut findings);
            (is_movable, queue.is_in_doubt(), findings.first().map(|finding| finding.kind))
        };
        assert_eq!([judge(0, [Some(0); 2]), judge(0, [None; 2])], [(false, false, None); 2]);
        assert_eq!([judge(5, [Some(0); 2]), judge(5, [None; 2])], [(true, false, None); 2]);
        assert_eq!([judge(0, [Some(5), None]), judge(0, [None, Some(5)])], [(false, true, Some(Kind::Held)); 2]);
    }
}
