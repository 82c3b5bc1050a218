//! Puts the way of a message into words. The router's own matcher finds that way.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::spawn_blocking;
use warren_catalog::{Binding, Change, Destination, Exchange, ExchangeKind, HashOn};
use warren_proto::properties::Properties;
use warren_proto::table::Table;
use warren_router::Probe;
use warren_show::route::{Explanation, Tried, Visit};
use warren_show::text::counted;

use crate::json::{self, Object, text};
use crate::ops::real_name;
use crate::{Api, Caller, Error, Result, View};

/// The most queues that an explanation lists, and the most bindings that match. The others are counted.
const MAX_LISTED: usize = 1000;
/// The same for the bindings that do not match.
const MAX_LISTED_MISSES: usize = 200;
/// Each key is tried by itself at each exchange. A message with more is refused.
const MAX_KEYS: usize = 100;

impl Api {
    /// Where a message would go, and why. Nothing is sent, and no permission to publish is needed or checked.
    pub async fn explain_route(
        &self,
        caller: &Caller,
        vhost: &str,
        exchange: &str,
        key: &str,
        properties: &Object,
    ) -> Result<Explanation> {
        let exchange = real_name(exchange);
        let (probe, excerpt) = {
            let view = self.view();
            let start = view.exchange(caller.vhost(&view, vhost)?.id, exchange.as_bytes());
            let start =
                start.ok_or_else(|| Error::missing(format_args!("no exchange '{exchange}' in vhost '{vhost}'")))?;
            let (key, encoded) = (json::short("the routing key", key)?, json::to_properties(properties)?);
            let probe =
                Probe::new(&start.name, key.as_bytes(), &Properties::parse(&encoded).map_err(Error::bad_request)?)
                    .map_err(|bad| {
                        Error::bad_request(format_args!("the header {} must be a list of keys", bad.header))
                    })?;
            if probe.keys().len() > MAX_KEYS {
                return Err(Error::bad_request(format_args!("a message may have {MAX_KEYS} keys to be explained")));
            }
            let excerpt = Excerpt::reachable(&view, start, &probe);
            (probe, excerpt)
        };
        let turn = self.turn_to_list()?;
        spawn_blocking(move || (excerpt.explain(&probe), turn).0).await.map_err(Error::unavailable)
    }
}

/// The definitions that a message might meet.
struct Excerpt {
    start: Arc<Exchange>,
    /// Exchanges and queues, by what a binding knows them as.
    ends: HashMap<Destination, Change>,
    bindings: Vec<Arc<Binding>>,
}

impl Excerpt {
    fn reachable(view: &View<'_>, start: &Arc<Exchange>, probe: &Probe) -> Self {
        let (mut ends, mut bindings, mut pending) = (HashMap::new(), Vec::new(), vec![start]);
        let by_name =
            probe.keys().into_iter().filter(|_| start.name.is_empty()).filter_map(|key| view.queue(start.vhost, key));
        ends.extend(by_name.map(|queue| (Destination::Queue(queue.id), Change::QueueAdded(queue.clone()))));
        while let Some(exchange) = pending.pop() {
            if ends.insert(Destination::Exchange(exchange.id), Change::ExchangeAdded(exchange.clone())).is_some() {
                continue;
            }
            pending.extend(exchange.alternate.as_ref().and_then(|name| view.exchange(start.vhost, name)));
            for binding in view.bindings().leaving(exchange.id) {
                match binding.destination {
                    Destination::Exchange(id) => pending.extend(view.exchange_by_id(id)),
                    Destination::Queue(_) if ends.contains_key(&binding.destination) => {}
                    Destination::Queue(id) => {
                        ends.extend(
                            view.queue_by_id(id).map(|it| (binding.destination, Change::QueueAdded(it.clone()))),
                        );
                    }
                }
                bindings.push(binding.clone());
            }
        }
        Self { start: start.clone(), ends, bindings }
    }

    fn name(&self, end: Destination) -> String {
        match self.ends.get(&end) {
            Some(Change::QueueAdded(queue)) => text(&queue.name),
            Some(Change::ExchangeAdded(exchange)) => text(&exchange.name),
            _ => String::new(),
        }
    }

    fn explain(mut self, probe: &Probe) -> Explanation {
        let bindings = std::mem::take(&mut self.bindings).into_iter().map(Change::BindingAdded);
        let way = probe.follow(self.start.vhost, self.ends.values().cloned().chain(bindings).collect());
        let keys = Vec::from_iter(probe.keys().into_iter().map(text));
        let mut queues = Vec::from_iter(way.queues.iter().map(|&id| self.name(Destination::Queue(id))));
        queues.sort_unstable();

        let reached: HashSet<_> = way.visits.iter().map(|visit| &visit.exchange.name).collect();
        let mut teller =
            Teller { excerpt: &self, probe, keys: &keys, reached, matches: MAX_LISTED, misses: MAX_LISTED_MISSES };
        let exchanges = match self.start.name.is_empty() {
            true => vec![by_name(&keys, &queues)],
            false => way.visits.iter().map(|visit| teller.visit(visit)).collect(),
        };
        let mut verdict = match (queues.len() as u64, way.replies as u64) {
            (0, 0) => "It reaches no queue: it is dropped, or returned if it is mandatory.".into(),
            (0, _) => "It is a direct reply, for a client that may be waiting for it.".into(),
            (queues, 0) => format!("It reaches {}.", counted(queues, "queue")),
            (queues, _) => format!("It reaches {}, and is a direct reply too.", counted(queues, "queue")),
        };
        if self.start.internal {
            verdict += " The exchange is internal, so no client may publish to it.";
        }
        let routed = queues.len() + way.replies > 0;
        queues.truncate(MAX_LISTED);
        Explanation { keys, exchanges, queues, routed, verdict }
    }
}

/// The default exchange, as if each key were a binding.
fn by_name(keys: &[String], queues: &[String]) -> Visit {
    let tried = |key: &String| {
        let matched = queues.contains(key);
        let why = if matched { "the key is its name" } else { "there is no such queue" }.into();
        let (destination, routing_key) = (key.clone(), key.clone());
        Tried { destination, destination_type: "queue".into(), routing_key, matched, why, ..Tried::default() }
    };
    let mut bindings = Vec::from_iter(keys.iter().map(tried));
    bindings.sort_by_key(|tried| !tried.matched);
    Visit { kind: "direct".into(), outcome: "a key names a queue".into(), bindings, ..Visit::default() }
}

struct Teller<'a> {
    excerpt: &'a Excerpt,
    probe: &'a Probe,
    keys: &'a [String],
    /// The names of the exchanges on the way.
    reached: HashSet<&'a Bytes>,
    /// How many more bindings of each kind may be listed.
    matches: usize,
    misses: usize,
}

impl Teller<'_> {
    fn visit(&mut self, warren_router::Visit { exchange, matched, unmatched }: &warren_router::Visit) -> Visit {
        let spend = |left: &mut usize, wanted: usize| {
            let spent = wanted.min(*left);
            *left -= spent;
            spent
        };
        let (matches, misses) = (spend(&mut self.matches, matched.len()), spend(&mut self.misses, unmatched.len()));
        // Those whose keys start like the message's are the likeliest to have been meant.
        let likeness =
            |binding: &Binding| binding.key.iter().zip(self.keys[0].bytes()).take_while(|(a, b)| *a == b).count();
        let mut nearest = Vec::from_iter(unmatched.iter().filter(|_| misses > 0));
        nearest.sort_by_cached_key(|binding| (std::cmp::Reverse(likeness(binding)), binding.id));
        let bindings = (matched[..matches].iter().map(|(binding, key)| (binding, Some(*key))))
            .chain(nearest.into_iter().take(misses).map(|binding| (binding, None)));
        let bindings = Vec::from_iter(bindings.map(|(binding, key)| self.tried(exchange, binding, key)));

        let total = (matched.len() + unmatched.len()) as u64;
        let mut outcome = match (matched.len(), total) {
            (_, 0) => "it has no bindings".into(),
            (0, 1) => "its only binding does not match".into(),
            (0, _) => format!("none of its {total} bindings matches"),
            (1, 1) => "its only binding matches".into(),
            (1, _) => format!("1 of its {total} bindings matches"),
            (count, _) => format!("{count} of its {total} bindings match"),
        };
        let alternate = exchange.alternate.as_ref().filter(|_| matched.is_empty());
        outcome.extend(alternate.map(|name| match self.reached.contains(name) {
            true => format!(", so the message goes to its alternate exchange, {}", text(name)),
            false => format!(", and its alternate exchange, {:?}, does not exist", text(name)),
        }));
        Visit {
            name: text(&exchange.name),
            kind: exchange.kind.name().into(),
            outcome,
            unlisted: total - bindings.len() as u64,
            bindings,
            alternate: alternate.filter(|name| self.reached.contains(name)).map(|name| text(name)),
        }
    }

    /// `key` is the position of the key by which it matches, if it does.
    fn tried(&self, source: &Exchange, binding: &Binding, key: Option<usize>) -> Tried {
        let own = text(&binding.key);
        let message = match (key, self.keys) {
            (None, [_, _, ..]) => "any of the keys".into(),
            (None | Some(0), _) => format!("the key {:?}", self.keys[0]),
            (Some(copy), _) => format!("the key {:?} of a copy (CC or BCC)", self.keys[copy]),
        };
        let why = match (source.kind, key.is_some()) {
            (ExchangeKind::Fanout, _) => "a fanout takes every binding".into(),
            (ExchangeKind::Direct, true) => format!("it is bound by {message}"),
            (ExchangeKind::Direct, false) => format!("{own:?} is not {message}"),
            (ExchangeKind::Topic, true) => format!("{own:?} fits {message}"),
            (ExchangeKind::Topic, false) => format!("{own:?} does not fit {message}"),
            (ExchangeKind::Headers, _) => self.headers(binding),
            (ExchangeKind::ConsistentHash, is_picked) => {
                format!("the hash of {} picks {}", hashed(&source.hash_on), if is_picked { "it" } else { "another" })
            }
        };
        Tried {
            destination: self.excerpt.name(binding.destination),
            destination_type: if matches!(binding.destination, Destination::Queue(_)) { "queue" } else { "exchange" }
                .into(),
            routing_key: own,
            arguments: json::from_table(&binding.arguments),
            matched: key.is_some(),
            why,
        }
    }

    fn headers(&self, binding: &Binding) -> String {
        let (wanted, conditions) = (json::from_table(&binding.arguments), self.probe.conditions(binding));
        let mode = Table::parse(&binding.arguments).ok().and_then(|table| table.get("x-match")?.as_string());
        let spelled = |is_met: bool| {
            let names = conditions.iter().filter(|(_, met)| *met == is_met).map(|(name, _)| text(name));
            let spell = |name: String| match wanted.get(&name).filter(|value| !value.is_null()) {
                Some(value) => format!("{name}={value}"),
                None => name,
            };
            Vec::from_iter(names.map(spell)).join(", ")
        };
        let parts =
            [("has", spelled(true)), ("lacks", spelled(false))].into_iter().filter(|(_, list)| !list.is_empty());
        let facts = Vec::from_iter(parts.map(|(verb, list)| format!("{verb} {list}"))).join(" but ");
        let mode = text(mode.unwrap_or(b"all"));
        if facts.is_empty() {
            format!("x-match is {mode}, of no headers")
        } else {
            format!("x-match is {mode}, and the message {facts}")
        }
    }
}

fn hashed(on: &HashOn) -> String {
    match on {
        HashOn::RoutingKey => "the key".into(),
        HashOn::Header(name) => format!("the header {:?}", text(name)),
        HashOn::MessageId => "the message_id".into(),
        HashOn::CorrelationId => "the correlation_id".into(),
        HashOn::Timestamp => "the timestamp".into(),
    }
}
