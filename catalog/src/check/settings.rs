//! What a queue's arguments and policies come to, key by key.

use std::time::Duration;

use bytes::Bytes;
use warren_proto::table::{Table, Value};

use crate::policy::stricter;
use crate::{Applied, Json, JsonObject, Overflow, QueueKind, QueueSettings};

/// Returns of a message in a quorum queue that sets no limit. The next one dead-letters it.
const DEFAULT_DELIVERY_LIMIT: u32 = 20;

/// Both places that a setting can come from. A policy's key is the argument's name without `x-`.
struct Sources<'a> {
    arguments: Table<'a>,
    policy: JsonObject,
}

impl Sources<'_> {
    fn in_policy(&self, argument: &str) -> Option<&Json> {
        self.policy.get(argument.strip_prefix("x-")?)
    }

    /// The stricter of the two. A negative one means no limit.
    fn limit(&self, argument: &str) -> Option<i64> {
        let declared = self.arguments.get(argument).and_then(Value::as_integer);
        declared.into_iter().chain(self.in_policy(argument).and_then(Json::as_i64)).reduce(stricter)
    }

    fn count(&self, argument: &str) -> Option<u64> {
        u64::try_from(self.limit(argument)?).ok()
    }

    fn small_count(&self, argument: &str) -> Option<u32> {
        self.count(argument).map(|count| u32::try_from(count).unwrap_or(u32::MAX))
    }

    fn duration(&self, argument: &str) -> Option<Duration> {
        self.count(argument).map(Duration::from_millis)
    }

    /// The argument, or else the policy's.
    fn word(&self, argument: &str) -> Option<&[u8]> {
        self.arguments.get(argument).and_then(Value::as_string).or_else(|| self.policy_word(argument))
    }

    fn policy_word(&self, argument: &str) -> Option<&[u8]> {
        self.in_policy(argument)?.as_str().map(str::as_bytes)
    }

    fn overflow(&self, kind: QueueKind) -> Overflow {
        // Here alone, and only for quorum queues, RabbitMQ puts the policy first.
        let imposed = self.policy_word("x-overflow").filter(|_| kind == QueueKind::Quorum);
        match imposed.or_else(|| self.word("x-overflow")) {
            Some(b"reject-publish") => Overflow::RejectPublish,
            // RabbitMQ's quorum queues accept this mode, and then drop from the head.
            Some(b"reject-publish-dlx") if kind == QueueKind::Classic => Overflow::RejectPublishDlx,
            _ => Overflow::DropHead,
        }
    }
}

impl QueueSettings {
    /// What arguments that a declare has accepted mean, under these policies.
    pub fn new(arguments: &[u8], policies: Option<&Applied>) -> Self {
        let arguments = Table::parse(arguments).unwrap_or_default();
        let from = Sources { arguments, policy: policies.map(Applied::definition).unwrap_or_default() };
        let kind = QueueKind::of(arguments);
        Self {
            kind,
            message_ttl: from.duration("x-message-ttl"),
            expires: from.duration("x-expires"),
            max_length: from.count("x-max-length"),
            max_length_bytes: from.count("x-max-length-bytes"),
            overflow: from.overflow(kind),
            dead_letter_exchange: from.word("x-dead-letter-exchange").map(Bytes::copy_from_slice),
            dead_letter_routing_key: from.word("x-dead-letter-routing-key").map(Bytes::copy_from_slice),
            max_priority: from.count("x-max-priority").and_then(|count| count.try_into().ok()).unwrap_or(0),
            single_active_consumer: arguments.get("x-single-active-consumer") == Some(Value::Bool(true)),
            delivery_limit: match (kind, from.limit("x-delivery-limit")) {
                (QueueKind::Classic, _) => None,
                (QueueKind::Quorum, None) => Some(DEFAULT_DELIVERY_LIMIT),
                (QueueKind::Quorum, Some(_)) => from.small_count("x-delivery-limit"),
            },
            consumer_timeout: from.duration("x-consumer-timeout"),
            replicas: from.small_count("x-quorum-initial-group-size"),
        }
    }
}
