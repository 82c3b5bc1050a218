use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use warren_proto::VhostId;
use warren_proto::table::{Table, TableWriter, Value};

use super::arguments::{check_exchange_name, parse, plain, same_argument, same_field};
use super::{Resource, strip_name, text};
use crate::policy::Subject;
use crate::{Applied, DeclareQueue, Definitions, Limit, Owner, Queue, QueueKind, QueueSettings, Refusal};

/// RabbitMQ's limit on a TTL or an expiry: ten years. A longer one is refused.
pub const MAX_TTL_MS: i64 = 315_360_000_000;

const TYPE: &str = "x-queue-type";
const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";

/// The arguments that each kind of queue takes, in the order in which a redeclare compares them.
const CLASSIC: &[&str] = &[
    "x-expires",
    "x-message-ttl",
    DEAD_LETTER_EXCHANGE,
    "x-dead-letter-routing-key",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-overflow",
    "x-queue-mode",
    "x-queue-version",
    "x-single-active-consumer",
    TYPE,
    "x-queue-master-locator",
    "x-queue-leader-locator",
];
const QUORUM: &[&str] = &[
    DEAD_LETTER_EXCHANGE,
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-overflow",
    "x-single-active-consumer",
    TYPE,
    "x-quorum-initial-group-size",
    "x-delivery-limit",
    "x-message-ttl",
    "x-queue-leader-locator",
];
const STREAM_ONLY: &[&str] = &["x-max-age", "x-stream-max-segment-size-bytes", "x-initial-cluster-size"];

/// What an argument's value must be.
enum Rule {
    Integer(RangeInclusive<i64>),
    /// RabbitMQ does not check these, and clients send a null for a setting that is not made.
    IntegerOrNull(RangeInclusive<i64>),
    Bool,
    Text,
    DeadLetterKey,
    /// One of these strings, or else this complaint.
    OneOf(&'static [&'static str], &'static str),
    Mode,
    Version,
}

/// In the order in which they are checked.
const RULES: &[(&str, Rule)] = &[
    ("x-expires", Rule::Integer(1..=MAX_TTL_MS)),
    ("x-message-ttl", Rule::Integer(0..=MAX_TTL_MS)),
    (DEAD_LETTER_EXCHANGE, Rule::Text),
    ("x-dead-letter-routing-key", Rule::DeadLetterKey),
    ("x-dead-letter-strategy", Rule::OneOf(&["at-most-once", "at-least-once"], "invalid_dlx_strategy")),
    ("x-max-length", Rule::Integer(0..=i64::MAX)),
    ("x-max-length-bytes", Rule::Integer(0..=i64::MAX)),
    ("x-max-in-memory-length", Rule::Integer(0..=i64::MAX)),
    ("x-max-in-memory-bytes", Rule::Integer(0..=i64::MAX)),
    ("x-max-priority", Rule::Integer(0..=255)),
    ("x-overflow", Rule::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"], "invalid_overflow")),
    ("x-queue-mode", Rule::Mode),
    ("x-queue-version", Rule::Version),
    ("x-single-active-consumer", Rule::Bool),
    ("x-quorum-initial-group-size", Rule::Integer(1..=i64::MAX)),
    (
        "x-queue-leader-locator",
        Rule::OneOf(
            &["client-local", "balanced", "random", "least-leaders", "min-masters"],
            "invalid_queue_locator_arg",
        ),
    ),
    ("x-delivery-limit", Rule::IntegerOrNull(i64::MIN..=i64::MAX)),
    ("x-consumer-timeout", Rule::IntegerOrNull(0..=i64::MAX)),
];

impl Rule {
    /// What is wrong with `value`, as RabbitMQ puts it.
    fn complaint(&self, value: Value<'_>, arguments: Table<'_>) -> Option<String> {
        match (self, value) {
            (Self::IntegerOrNull(_), Value::Void) => None,
            (Self::Integer(range) | Self::IntegerOrNull(range), _) => match value.as_integer() {
                None => Some(format!("\"expected integer, got {}\"", value.type_name())),
                Some(number) if range.contains(&number) => None,
                Some(0) => Some("{value_zero,0}".into()),
                Some(number @ ..0) => Some(format!("{{value_negative,{number}}}")),
                Some(number) if *range.end() == MAX_TTL_MS => Some(format!("{{value_too_large,{number}}}")),
                Some(number) => Some(format!("{{max_value_exceeded,{number}}}")),
            },
            (Self::Version, _) => Self::Integer(0..=i64::MAX).complaint(value, arguments).or_else(|| {
                let known = matches!(value.as_integer(), Some(1 | 2));
                (!known).then(|| format!("\"unsupported queue version '{}'\"", plain(value)))
            }),
            (Self::DeadLetterKey, Value::String(_)) if arguments.get(DEAD_LETTER_EXCHANGE).is_none() => {
                Some("routing_key_but_no_dlx_defined".into())
            }
            // Both are written into dead letters as short strings.
            (Self::Text | Self::DeadLetterKey, Value::String(name)) => {
                (name.len() > 255).then(|| "\"longer than 255 bytes\"".into())
            }
            (Self::Bool, Value::Bool(_)) | (Self::Mode, Value::String(b"default" | b"lazy")) => None,
            (Self::Mode, Value::String(mode)) => Some(format!("\"unsupported queue mode '{}'\"", text(mode))),
            (Self::OneOf(known, complaint), Value::String(word)) => {
                (!known.iter().any(|known| known.as_bytes() == word)).then(|| (*complaint).into())
            }
            _ => Some(format!("{{unacceptable_type,{}}}", value.type_name())),
        }
    }
}

impl QueueKind {
    fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Classic => CLASSIC,
            Self::Quorum => QUORUM,
        }
    }

    fn module(self) -> &'static str {
        match self {
            Self::Classic => "rabbit_classic_queue",
            Self::Quorum => "rabbit_quorum_queue",
        }
    }

    pub(super) fn of(arguments: Table<'_>) -> Self {
        if type_of(arguments) == Value::String(b"quorum") { Self::Quorum } else { Self::Classic }
    }
}

fn type_of(arguments: Table<'_>) -> Value<'_> {
    // RabbitMQ has exported "undefined" for queues without a type, and takes it back.
    arguments.get(TYPE).filter(|&name| name != Value::String(b"undefined")).unwrap_or(Value::String(b"classic"))
}

impl Definitions {
    /// The queue that `connection` may use under this name: for a passive declare, consume, get, purge or delete.
    /// The refusal is 404 or 405.
    pub fn find_queue(&self, vhost: VhostId, name: &[u8], connection: Owner) -> Result<&Arc<Queue>, Refusal> {
        let queue = self.lookup_queue(vhost, name)?;
        self.check_access(queue, connection).map(|()| queue)
    }

    /// Refuses the use of another connection's exclusive queue.
    pub fn check_access(&self, queue: &Queue, connection: Owner) -> Result<(), Refusal> {
        if queue.owner.is_none_or(|owner| owner == connection) {
            return Ok(());
        }
        Err(locked(self.queue_resource(queue.vhost, &queue.name)))
    }

    /// Checks a `queue.declare`. Gives the queue if an equivalent one exists, and `None` if the request has to be
    /// submitted.
    pub fn check_declare_queue(&self, request: &DeclareQueue) -> Result<Option<&Arc<Queue>>, Refusal> {
        let name = strip_name(&request.name);
        let resource = self.queue_resource(request.vhost, &name);
        let arguments = self.typed_arguments(request);
        let arguments = parse(&arguments)?;
        if !request.server_named {
            resource.check_unreserved()?;
        } else if QueueKind::of(arguments) == QueueKind::Quorum {
            let module = QueueKind::Quorum.module();
            return Err(Refusal::precondition(format_args!("Cannot declare a server-named queue for type {module}")));
        }
        let Some(current) = self.queue(request.vhost, &name) else {
            self.check_vhost(request.vhost)?;
            check_new(request, arguments, resource)?;
            return self.check_queue_limit(request.vhost, resource).map(|()| None);
        };
        if current.owner != request.owner() {
            return Err(locked(resource));
        }
        same_field(resource, "durable", request.is_durable(), current.durable)?;
        same_field(resource, "auto_delete", request.auto_delete, current.auto_delete)?;
        let current_arguments = parse(&current.arguments)?;
        for &key in current.settings.kind.arguments() {
            let [received, current] = [arguments, current_arguments]
                .map(|table| if key == TYPE { Some(type_of(table)) } else { table.get(key) });
            same_argument(resource, key, received, current)?;
        }
        Ok(Some(current))
    }

    /// A request's arguments, with the vhost's default type if they name none and the queue can be of it.
    fn typed_arguments<'a>(&self, request: &'a DeclareQueue) -> Cow<'a, [u8]> {
        let mut arguments = Cow::Borrowed(&request.arguments[..]);
        if self.vhost_by_id(request.vhost).is_some_and(|vhost| vhost.default_queue_type == QueueKind::Quorum)
            && request.is_durable()
            && !request.auto_delete
            && parse(&arguments).is_ok_and(|arguments| arguments.get(TYPE).is_none())
        {
            TableWriter::new(arguments.to_mut()).put(TYPE, Value::String(b"quorum"));
        }
        arguments
    }

    fn check_queue_limit(&self, vhost: VhostId, queue: Resource<'_>) -> Result<(), Refusal> {
        match self.vhost_limits(vhost).max(Limit::Queues) {
            Some(max) if self.queues_in(vhost).len() as u64 >= max => {
                let (name, vhost) = (text(queue.name), text(queue.vhost));
                Err(Refusal::precondition(format_args!(
                    "cannot declare queue '{name}': queue limit in vhost '{vhost}' ({max}) is reached"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The queue that a request makes, once it has been checked, with no id or place yet. It shares no buffer with the
    /// request.
    pub(crate) fn define_queue(&self, request: &DeclareQueue) -> Queue {
        let DeclareQueue { vhost, auto_delete, .. } = *request;
        let name = Bytes::copy_from_slice(&strip_name(&request.name));
        let arguments = Bytes::copy_from_slice(&self.typed_arguments(request));
        let kind = QueueKind::of(parse(&arguments).unwrap_or_default());
        let policies = Applied::choose(self.policies_in(vhost), Subject::Queue(kind), &name);
        let settings = QueueSettings::new(&arguments, policies.as_deref());
        let (durable, owner) = (request.is_durable(), request.owner());
        Queue { vhost, name, durable, auto_delete, owner, arguments, settings, policies, ..Queue::default() }
    }

    pub(super) fn lookup_queue(&self, vhost: VhostId, name: &[u8]) -> Result<&Arc<Queue>, Refusal> {
        let name = strip_name(name);
        self.queue(vhost, &name).ok_or_else(|| self.queue_resource(vhost, &name).not_found())
    }
}

fn locked(resource: Resource<'_>) -> Refusal {
    Refusal::locked(format_args!(
        "cannot obtain exclusive access to locked {resource}. It could be originally declared on another connection \
         or the exclusive property value does not match that of the original declaration."
    ))
}

fn check_new(request: &DeclareQueue, arguments: Table<'_>, resource: Resource<'_>) -> Result<(), Refusal> {
    let invalid =
        |key, complaint| Refusal::precondition(format_args!("invalid arg '{key}' for {resource}: {complaint}"));
    check_exchange_name(arguments, DEAD_LETTER_EXCHANGE, resource)?;
    match type_of(arguments) {
        Value::String(b"classic" | b"quorum") => {}
        Value::String(other) => return Err(invalid(TYPE, format!("\"unsupported queue type '{}'\"", text(other)))),
        other => return Err(invalid(TYPE, format!("{{unacceptable_type,{}}}", other.type_name()))),
    }
    let kind = QueueKind::of(arguments);
    let is_foreign = |key: &[u8]| {
        let among = |keys: &[&str]| keys.iter().any(|known| known.as_bytes() == key);
        !among(kind.arguments()) && [CLASSIC, QUORUM, STREAM_ONLY].into_iter().any(among)
    };
    for (key, rule) in RULES.iter().filter(|(key, _)| !is_foreign(key.as_bytes())) {
        if let Some(complaint) = arguments.get(key).and_then(|value| rule.complaint(value, arguments)) {
            return Err(invalid(key, complaint));
        }
    }
    if let Some((key, _)) = arguments.iter().find(|(key, _)| is_foreign(key)) {
        let (key, module) = (text(key), kind.module());
        return Err(Refusal::precondition(format_args!("invalid arg '{key}' for {resource} of queue type {module}")));
    }
    let property = match kind {
        QueueKind::Quorum if request.auto_delete => "auto-delete",
        QueueKind::Quorum if request.exclusive => "exclusive-owner",
        QueueKind::Quorum if !request.durable => "non-durable",
        QueueKind::Quorum | QueueKind::Classic => return Ok(()),
    };
    Err(Refusal::precondition(format_args!("invalid property '{property}' for {resource}")))
}

impl DeclareQueue {
    pub(crate) fn owner(&self) -> Option<Owner> {
        self.exclusive.then_some(self.connection)
    }

    fn is_durable(&self) -> bool {
        self.durable && !self.exclusive
    }
}
