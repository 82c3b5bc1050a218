//! What a `shovel` parameter asks for, by RabbitMQ's keys and rules.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use warren_catalog::{Json, JsonObject};
use warren_ramps::{Declare, Origin, Queue, Target, Until};
use warren_show::{json, text};

use crate::uri::{MASK, Uri};

/// The URIs of one end, which are tried in turn. More are refused.
const MAX_URIS: usize = 16;
/// RabbitMQ's default prefetch.
const DEFAULT_WINDOW: u16 = 1000;
/// A `reconnect-delay` is brought within these, so that a shovel neither spins nor sleeps for good.
const MIN_DELAY_SECONDS: f64 = 0.1;
const MAX_DELAY_SECONDS: f64 = 86_400.0;
/// How much of the list of unknown keys an error quotes.
const MAX_QUOTED_COLUMNS: usize = 200;

/// A shovel that Warren can run.
#[derive(Clone)]
pub struct Spec {
    /// Where its messages come from.
    pub source: End<Origin>,
    /// Where they go.
    pub sink: End<Target>,
    /// When it has done its work, and deletes itself.
    pub until: Until,
    pub(crate) consumer_arguments: Bytes,
    pub(crate) window: u16,
    pub(crate) reconnect: Reconnect,
    /// Encoded, to be laid over each message's own.
    pub(crate) properties: Vec<u8>,
    pub(crate) adds_forward_headers: bool,
    pub(crate) adds_timestamp: bool,
}

/// One end of a shovel.
#[derive(Clone)]
pub struct End<T> {
    /// One that is local, or at least one that is not.
    uris: Vec<Uri>,
    /// `amqp091` or `local`. It changes nothing: the URI says whether the end is in this cluster.
    pub protocol: &'static str,
    /// The queue or the exchange.
    pub at: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reconnect {
    BackingOff,
    After(Duration),
    Never,
}

impl<T> End<T> {
    /// The URI that is tried first.
    pub fn uri(&self) -> &Uri {
        &self.uris[0]
    }

    pub(crate) fn uris(&self) -> &[Uri] {
        &self.uris
    }
}

impl Spec {
    /// Reads a parameter's value. The error names everything that is wrong with it, and quotes no password.
    pub fn parse(value: &Json) -> Result<Self, String> {
        let left = value.as_object().ok_or("a shovel's value must be an object")?.clone();
        let mut keys = Keys { left, flaws: Vec::new() };
        // Its other keys differ too, and would only bury the cause.
        if ["src-protocol", "dest-protocol"].iter().any(|key| value[key] == "amqp10") {
            return Err("AMQP 1.0 is not supported: a shovel's protocol must be amqp091 or local".into());
        }
        let spec = Self {
            source: End { uris: keys.uris("src-uri"), protocol: keys.protocol("src-protocol"), at: keys.origin() },
            sink: End { uris: keys.uris("dest-uri"), protocol: keys.protocol("dest-protocol"), at: keys.target() },
            until: keys.newest(["src-delete-after", "delete-after"], until).unwrap_or(Until::Stopped),
            consumer_arguments: keys.take("src-consumer-args", arguments).unwrap_or_default(),
            window: keys.newest(["src-prefetch-count", "prefetch-count"], window).unwrap_or(DEFAULT_WINDOW),
            reconnect: keys.take("reconnect-delay", reconnect).unwrap_or(Reconnect::BackingOff),
            properties: keys.newest(["dest-publish-properties", "publish-properties"], properties).unwrap_or_default(),
            adds_forward_headers: keys.newest(["dest-add-forward-headers", "add-forward-headers"], flag) == Some(true),
            adds_timestamp: keys.newest(["dest-add-timestamp-header", "add-timestamp-header"], flag) == Some(true),
        };
        // Every mode runs as `on-confirm`, which keeps the promises of the others too.
        let ack_mode = keys.take("ack-mode", |mode| one_of(mode, &["on-confirm", "on-publish", "no-ack"]));
        if ack_mode == Some("no-ack") && matches!(spec.until, Until::Count(_)) {
            keys.refuse("Cannot specify 'no-ack' and numerical 'delete-after'");
        }
        // With these, RabbitMQ marks the shovels that it has made for itself.
        keys.take("internal", flag);
        keys.take("internal_owner", object);
        if spec.feeds_itself() {
            keys.refuse("the source and the destination are the same queue");
        }
        keys.finish().map(|()| spec)
    }

    fn feeds_itself(&self) -> bool {
        let (Origin::Queue(from), Target::Queue { queue: to, .. }) = (&self.source.at, &self.sink.at) else {
            return false;
        };
        let [here, there] = [&self.source.uris, &self.sink.uris].map(|uris| uris.first().and_then(Uri::local_vhost));
        here.is_some() && here == there && from.name == to.name && matches!(self.until, Until::Stopped)
    }

    /// Whether it has something that only its node holds: a count towards its limit, or an exclusive queue.
    pub(crate) fn loses_by_a_move(&self) -> bool {
        !matches!((&self.until, &self.source.at), (Until::Stopped, Origin::Queue(_)))
    }

    /// The vhosts of this cluster that it uses.
    pub fn local_vhosts(&self) -> impl Iterator<Item = &str> {
        [self.source.uri(), self.sink.uri()].into_iter().filter_map(Uri::local_vhost)
    }

    /// The queues that it declares in this cluster if they are missing: the vhost, the name and the arguments.
    pub fn local_declares(&self) -> impl Iterator<Item = (&str, &str, &Bytes)> {
        let from = if let Origin::Queue(queue) = &self.source.at { Some(queue) } else { None };
        let to = if let Target::Queue { queue, .. } = &self.sink.at { Some(queue) } else { None };
        [(self.source.uri(), from), (self.sink.uri(), to)].into_iter().filter_map(|(uri, queue)| {
            let Queue { name, declare: Declare::IfMissing(arguments) } = queue? else { return None };
            Some((uri.local_vhost()?, name.as_str(), arguments))
        })
    }

    /// Its queues, exchanges and keys, under their keys in the parameter.
    pub fn names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let from = match &self.source.at {
            Origin::Queue(queue) => [("src-queue", Some(&queue.name)), ("", None)],
            Origin::Exchange { name, keys } => [("src-exchange", Some(name)), ("src-exchange-key", keys.first())],
        };
        let to = match &self.sink.at {
            Target::Queue { queue, .. } => [("dest-queue", Some(&queue.name)), ("", None)],
            Target::Exchange { name, key } => [("dest-exchange", name.as_ref()), ("dest-exchange-key", key.as_ref())],
        };
        from.into_iter().chain(to).filter_map(|(key, name)| Some((key, name?.as_str())))
    }
}

/// The keys of a value, which are taken one by one.
struct Keys {
    left: JsonObject,
    flaws: Vec<String>,
}

type Reader<T> = fn(Json) -> Result<T, String>;

impl Keys {
    fn refuse(&mut self, why: impl Display) {
        self.flaws.push(why.to_string());
    }

    fn has(&self, key: &str) -> bool {
        self.left.contains_key(key)
    }

    fn take<T>(&mut self, key: &str, read: Reader<T>) -> Option<T> {
        read(self.left.remove(key)?).map_err(|why| self.refuse(format_args!("{key} {why}"))).ok()
    }

    /// A key that also has an older name.
    fn newest<T>(&mut self, [key, older]: [&str; 2], read: Reader<T>) -> Option<T> {
        self.take(key, read).or(self.take(older, read))
    }

    fn uris(&mut self, key: &str) -> Vec<Uri> {
        if !self.has(key) {
            self.refuse(format_args!("Key \"{key}\" not found"));
        }
        self.take(key, uris).unwrap_or_default()
    }

    fn protocol(&mut self, key: &str) -> &'static str {
        self.take(key, |protocol| one_of(protocol, &["amqp091", "local"])).unwrap_or("amqp091")
    }

    fn queue(&mut self, end: &str) -> Option<Queue> {
        let arguments = self.take(&format!("{end}-queue-args"), arguments).unwrap_or_default();
        let is_predeclared = self.take(&format!("{end}-predeclared"), flag) == Some(true);
        let declare = if is_predeclared { Declare::Never } else { Declare::IfMissing(arguments) };
        let named = |value| Some(name(value)?).filter(|name| !name.is_empty()).ok_or("cannot be empty".into());
        Some(Queue { name: self.take(&format!("{end}-queue"), named)?, declare })
    }

    fn origin(&mut self) -> Origin {
        match (self.has("src-exchange"), self.has("src-queue")) {
            (false, false) => self.refuse("Must specify 'src-exchange' or 'src-queue'"),
            (true, true) => self.refuse("Cannot specify 'src-exchange' and 'src-queue'"),
            _ => {}
        }
        let [name, key] = ["src-exchange", "src-exchange-key"].map(|key| self.take(key, name).unwrap_or_default());
        self.queue("src").map_or(Origin::Exchange { name, keys: vec![key] }, Origin::Queue)
    }

    fn target(&mut self) -> Target {
        if self.has("dest-exchange") && self.has("dest-queue") {
            self.refuse("Cannot specify 'dest-exchange' and 'dest-queue'");
        }
        let [name, key] = ["dest-exchange", "dest-exchange-key"].map(|key| self.take(key, name));
        self.queue("dest").map_or(Target::Exchange { name, key }, |queue| Target::Queue { queue, keep_keys: false })
    }

    fn finish(mut self) -> Result<(), String> {
        if !self.left.is_empty() {
            self.refuse(format_args!("Unrecognised terms {}", listed(self.left.keys())));
        }
        if self.flaws.is_empty() { Ok(()) } else { Err(self.flaws.join("; ")) }
    }
}

fn listed<'a>(keys: impl Iterator<Item = &'a String>) -> String {
    text::clip(&format!("{:?}", Vec::from_iter(keys)), MAX_QUOTED_COLUMNS)
}

fn uris(value: Json) -> Result<Vec<Uri>, String> {
    let items = if let Json::Array(items) = value { items } else { vec![value] };
    if !(1..=MAX_URIS).contains(&items.len()) {
        return Err(format!("should have 1 to {MAX_URIS} URIs"));
    }
    let uri = |item: &Json| {
        let text = item.as_str().ok_or("should be a URI, or a list of them")?;
        let uri = Uri::parse(text).map_err(|why| format!("is not a valid URI: {why}"))?;
        match uri.password.clone().is_some_and(|password| &text[password] == MASK) {
            true => Err(format!("has {MASK} in place of its password: give the password again")),
            false => Ok(uri),
        }
    };
    let uris: Vec<_> = items.iter().map(uri).collect::<Result<_, String>>()?;
    if uris.len() > 1 && uris.iter().any(|uri| uri.local_vhost().is_some()) {
        return Err("has a URI without a host, which means this cluster and must be the only one".into());
    }
    Ok(uris)
}

fn name(value: Json) -> Result<String, String> {
    let name = value.as_str().ok_or("should be a string")?;
    json::short("is too long: it", name).map(String::from).map_err(|why| why.to_string())
}

fn flag(value: Json) -> Result<bool, String> {
    value.as_bool().ok_or("should be true or false".into())
}

fn one_of(value: Json, words: &[&'static str]) -> Result<&'static str, String> {
    words.iter().copied().find(|&word| value == word).ok_or_else(|| format!("should be one of {}", words.join(", ")))
}

/// Older versions of RabbitMQ write an empty one as a list.
fn object(value: Json) -> Result<JsonObject, String> {
    match value {
        Json::Object(fields) => Ok(fields),
        Json::Array(items) if items.is_empty() => Ok(JsonObject::new()),
        _ => Err("should be an object".into()),
    }
}

fn arguments(value: Json) -> Result<Bytes, String> {
    json::to_arguments(&object(value)?).map_err(|why| format!("cannot be used: {why}"))
}

fn properties(value: Json) -> Result<Vec<u8>, String> {
    let given = object(value)?;
    let encoded = json::to_properties(&given).map_err(|why| format!("cannot be used: {why}"))?;
    let known = json::from_properties(&encoded);
    let mut unknown = given.keys().filter(|key| *key == "headers" || !known.contains_key(*key)).peekable();
    match unknown.peek() {
        Some(_) => Err(format!("has unrecognised terms {}", listed(unknown))),
        None if given.is_empty() => Ok(Vec::new()),
        None => Ok(encoded),
    }
}

fn until(value: Json) -> Result<Until, String> {
    match (value.as_str(), value.as_u64()) {
        (Some("never"), _) => Ok(Until::Stopped),
        (Some("queue-length"), _) => Ok(Until::Backlog),
        (_, Some(count)) => Ok(Until::Count(count)),
        _ => Err("should be a number greater than or equal to 0, \"never\" or \"queue-length\"".into()),
    }
}

/// Zero means no limit to RabbitMQ, and here the greatest.
fn window(value: Json) -> Result<u16, String> {
    let count = value.as_u64().and_then(|count| u16::try_from(count).ok());
    count.map(|count| if count == 0 { u16::MAX } else { count }).ok_or("should be a whole number up to 65535".into())
}

fn reconnect(value: Json) -> Result<Reconnect, String> {
    match value.as_f64() {
        Some(0.0) => Ok(Reconnect::Never),
        Some(seconds @ 0.0..) => {
            Ok(Reconnect::After(Duration::from_secs_f64(seconds.clamp(MIN_DELAY_SECONDS, MAX_DELAY_SECONDS))))
        }
        _ => Err("should be a number of seconds".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A plain shovel with these changes. A null takes a key away.
    fn parse(changes: Json) -> Result<Spec, String> {
        let mut value =
            object(json!({"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}))?;
        value.extend(object(changes)?);
        value.retain(|_, value| !value.is_null());
        Spec::parse(&value.into())
    }

    #[test]
    fn what_rabbitmq_takes_and_warren_can_honour_is_taken() {
        for changes in [
            json!({"dest-queue": null}),
            json!({"src-queue": null, "src-exchange": "x", "src-exchange-key": "#"}),
            json!({"src-uri": ["amqp://a", "amqps://b?verify=verify_peer&unheard-of=1"]}),
            json!({"src-protocol": "local", "dest-protocol": "amqp091", "ack-mode": "no-ack"}),
            json!({"src-delete-after": 0, "reconnect-delay": 0.5, "prefetch-count": 0}),
            json!({"src-queue-args": [], "dest-queue-args": {"x-foo": 1}, "src-consumer-args": {"x-priority": 1}}),
            json!({"publish-properties": [], "dest-publish-properties": {"delivery_mode": 2, "cluster_id": "x"}}),
            json!({"dest-exchange-key": "k", "src-exchange-key": "k", "internal": true, "internal_owner": {}}),
            json!({"dest-queue": "a", "delete-after": "queue-length"}),
        ] {
            assert_eq!(parse(changes.clone()).err(), None, "{changes}");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (changes, cause) in [
            (json!({"src-uri": null}), "Key \"src-uri\" not found"),
            (json!({"src-queue": null}), "Must specify 'src-exchange' or 'src-queue'"),
            (json!({"src-exchange": "x"}), "Cannot specify 'src-exchange' and 'src-queue'"),
            (json!({"dest-exchange": "x"}), "Cannot specify 'dest-exchange' and 'dest-queue'"),
            (json!({"ack-mode": "no-ack", "delete-after": 3}), "Cannot specify 'no-ack' and numerical"),
            (json!({"dest-address": "x"}), "Unrecognised terms [\"dest-address\"]"),
            (json!({"dest-protocol": "amqp10", "dest-address": "x"}), "AMQP 1.0 is not supported"),
            (json!({"src-uri": []}), "src-uri should have 1 to 16 URIs"),
            (json!({"src-uri": 5}), "src-uri should be a URI"),
            (json!({"src-uri": ["amqp://", "amqp://a"]}), "must be the only one"),
            (json!({"dest-uri": "amqp://ada:****@a"}), "give the password again"),
            (json!({"src-queue": ""}), "src-queue cannot be empty"),
            (json!({"src-queue": "q".repeat(256)}), "src-queue is too long: it has 256 bytes"),
            (json!({"dest-queue": "a"}), "the same queue"),
            (json!({"ack-mode": "x"}), "ack-mode should be one of"),
            (json!({"src-delete-after": "3"}), "src-delete-after should be a number"),
            (json!({"reconnect-delay": -1}), "reconnect-delay should be a number"),
            (json!({"src-prefetch-count": 70_000}), "up to 65535"),
            (json!({"src-predeclared": "true"}), "true or false"),
            (
                json!({"publish-properties": {"headers": {}, "colour": 1}}),
                "unrecognised terms [\"colour\", \"headers\"]",
            ),
            (json!({"publish-properties": {"priority": "high"}}), "`priority` must be an integer"),
        ] {
            let error = parse(changes.clone()).err().unwrap_or_default();
            assert!(error.contains(cause) && !error.contains("; "), "{changes}: {error}");
        }
    }

    #[test]
    fn a_keys_newer_name_wins() {
        let spec = parse(json!({"prefetch-count": 1, "src-prefetch-count": 2, "reconnect-delay": 1e300})).unwrap();
        assert_eq!((spec.window, spec.reconnect), (2, Reconnect::After(Duration::from_secs(86_400))));
    }
}
