//! Decides, from what both brokers say of a queue, whether its messages can be moved without losing any.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use warren_show::text::{count, counted, size};

use super::finding::{Finding, Kind};
use super::selection::why_left_out;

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
        self.setting("max-length").is_some()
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
    /// The most duplicates that one interruption makes.
    pub window: u16,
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
            overflow(queue, twin, 0).map(|detail| queue.finding(Kind::NoRoom).with(detail))
        };
        let is_movable = obstacle.is_none();
        findings.extend(obstacle);
        if is_movable {
            findings.extend(self.cautions(queue, twin));
        }
        is_movable
    }

    fn cautions(&self, queue: &Queue, twin: Option<&Queue>) -> impl Iterator<Item = Finding> {
        let time = |key| settled(queue, twin).setting(key).map(|time| format!("{} ms", count(time)));
        let details = [
            (Kind::TimeToLive, time("message-ttl")),
            (Kind::Expires, time("expires")),
            (Kind::NearlyFull, overflow(queue, twin, self.window.into())),
            (Kind::DeliveryLimit, queue.delivery_limit().map(|limit| format!("the limit is {limit}"))),
            (
                Kind::NotDurable,
                (!queue.durable || !twin.unwrap_or(queue).durable).then(|| counted(queue.ready(), "message")),
            ),
        ];
        details.into_iter().filter_map(|(kind, detail)| Some(queue.finding(kind).with(detail?)))
    }
}

/// The queue whose settings hold at the target. Until that has them, they are the source's.
fn settled<'a>(queue: &'a Queue, twin: Option<&'a Queue>) -> &'a Queue {
    twin.filter(|twin| !twin.effective_policy_definition.is_null()).unwrap_or(queue)
}

/// How the queue's messages and `extra` more of their size would pass a limit at the target, if they would.
fn overflow(queue: &Queue, twin: Option<&Queue>, extra: u64) -> Option<String> {
    let bytes = |queue: &Queue| queue.message_bytes_ready.unwrap_or(0);
    let (coming, extra) = (queue.ready(), extra.min(queue.ready()));
    let mean_bytes = bytes(queue).div_ceil(queue.messages_ready.unwrap_or(0).max(1));
    let passes = |key, there: u64, each: u64, spell: fn(u64) -> String| {
        let limit = settled(queue, twin).setting(key)?;
        let needed = coming.saturating_add(extra).saturating_mul(each).saturating_add(there);
        let (coming, there) = (spell(coming.saturating_mul(each)), spell(there));
        (needed > limit).then(|| format!("{coming} to move, {there} there, and {key} is {}", spell(limit)))
    };
    passes("max-length", twin.map_or(0, Queue::ready), 1, count)
        .or_else(|| passes("max-length-bytes", twin.map_or(0, bytes), mean_bytes, size))
}
