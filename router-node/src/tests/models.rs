//! The router against plain models, which copy every definition at every index and try every binding.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

fn words(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

fn fits(pattern: &[&str], key: &[&str]) -> bool {
    match pattern.split_first() {
        None => key.is_empty(),
        Some((&"#", rest)) => (0..=key.len()).any(|skipped| fits(rest, &key[skipped..])),
        Some((&word, rest)) => !key.is_empty() && (word == "*" || word == key[0]) && fits(rest, &key[1..]),
    }
}

fn meets(arguments: Table<'_>, headers: Table<'_>) -> bool {
    let mode = arguments.get("x-match").and_then(Value::as_string).unwrap();
    let counted = |name: &[u8]| name != b"x-match" && (mode.ends_with(b"x") || !name.starts_with(b"x-"));
    let mut met = arguments.iter().filter(|(name, _)| counted(name)).map(|(name, wanted)| {
        let last = headers.iter().filter(|header| header.0 == name).last();
        last.is_some_and(|(_, value)| wanted == Value::Void || wanted == value)
    });
    if mode.starts_with(b"any") { met.any(|met| met) } else { met.all(|met| met) }
}

#[derive(Clone, Default)]
struct Model {
    exchanges: Vec<Arc<Exchange>>,
    queues: Vec<Arc<Queue>>,
    bindings: Vec<Arc<Binding>>,
}

impl Model {
    fn exchange(&self, name: &[u8]) -> Option<&Arc<Exchange>> {
        self.exchanges.iter().find(|exchange| exchange.name == name)
    }

    fn route(&self, (exchange, key, headers): &Message) -> BTreeSet<QueueId> {
        if exchange.is_empty() {
            return self.queues.iter().filter(|queue| queue.name == key).map(|queue| queue.id).collect();
        }
        let mut reached: BTreeSet<_> =
            self.exchange(exchange.as_bytes()).map(|x| Destination::Exchange(x.id)).into_iter().collect();
        for _ in 0..=self.exchanges.len() {
            for exchange in &self.exchanges {
                if reached.contains(&Destination::Exchange(exchange.id)) {
                    let bound = self.bindings.iter().filter(|binding| binding.source == exchange.id);
                    let mut next: Vec<_> = (bound.filter(|binding| match exchange.kind {
                        ExchangeKind::Direct => binding.key == key,
                        ExchangeKind::Topic => fits(&words(str::from_utf8(&binding.key).unwrap()), &words(key)),
                        ExchangeKind::Headers => {
                            meets(Table::parse(&binding.arguments).unwrap(), Table::parse(headers).unwrap())
                        }
                        _ => true,
                    }))
                    .map(|binding| binding.destination)
                    .collect();
                    let alternate = exchange.alternate.as_ref().filter(|_| next.is_empty());
                    next.extend(alternate.and_then(|name| self.exchange(name)).map(|x| Destination::Exchange(x.id)));
                    reached.extend(next);
                }
            }
        }
        reached.into_iter().filter_map(|end| if let Destination::Queue(id) = end { Some(id) } else { None }).collect()
    }

    /// Removes an exchange or a queue, after its bindings.
    fn remove(&mut self, end: Destination) -> Vec<Change> {
        let touches =
            |binding: &mut Arc<Binding>| binding.destination == end || Destination::Exchange(binding.source) == end;
        (self.bindings.extract_if(.., touches).map(Change::BindingRemoved))
            .chain(self.exchanges.extract_if(.., |x| Destination::Exchange(x.id) == end).map(Change::ExchangeRemoved))
            .chain(self.queues.extract_if(.., |queue| Destination::Queue(queue.id) == end).map(Change::QueueRemoved))
            .collect()
    }

    fn ends(&self) -> Vec<Destination> {
        let queues = self.queues.iter().map(|queue| Destination::Queue(queue.id));
        queues.chain(self.exchanges.iter().map(|exchange| Destination::Exchange(exchange.id))).collect()
    }
}

/// An exchange, a key and headers.
type Message = (&'static str, String, Bytes);

#[derive(Clone, Debug)]
enum Action {
    Exchange(&'static str, ExchangeKind, Option<&'static str>),
    Queue(&'static str, u32),
    Bind(Index, Index, String, Bytes),
    Unbind(Index),
    Remove(Index),
    Horizon(Index),
    Publish(Index, Vec<Message>),
}

fn key(words: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(select(words), 0..=most).prop_map(|words| words.join("."))
}

fn headers() -> impl Strategy<Value = Bytes> {
    vec((select(&["a", "b", "x-c"][..]), select(&[Value::Void, Value::U8(1), Value::U8(2)][..])), 0..4)
        .prop_map(|fields| table(&fields))
}

fn action() -> impl Strategy<Value = Action> {
    use ExchangeKind::{Direct, Fanout, Headers, Topic};
    let (name, index) = (|| select(&["a", "b", "c"][..]), any::<Index>);
    let arguments =
        (headers(), select(&["all", "any", "all-with-x", "any-with-x"][..])).prop_map(|(conditions, mode)| {
            [conditions, table(&[("x-match", Value::String(mode.as_bytes()))])].concat().into()
        });
    let message = (select(&["", "a", "b", "c"][..]), key(&["a", "b"], 2), headers());
    prop_oneof![
        3 => (name(), select(&[Direct, Fanout, Topic, Headers][..]), prop::option::of(name()))
            .prop_map(|(name, kind, alternate)| Action::Exchange(name, kind, alternate)),
        3 => (name(), 0..2u32).prop_map(|(name, partition)| Action::Queue(name, partition)),
        10 => (index(), index(), key(&["a", "b", "*", "#"], 2), arguments)
            .prop_map(|(source, end, key, arguments)| Action::Bind(source, end, key, arguments)),
        3 => index().prop_map(Action::Unbind),
        1 => index().prop_map(Action::Remove),
        1 => index().prop_map(Action::Horizon),
        6 => (index(), vec(message, 1..8)).prop_map(|(at, messages)| Action::Publish(at, messages)),
    ]
}

proptest! {
    #[test]
    fn topics_match_as_backtracking_does(
        patterns in vec(key(&["a", "b", "", "*", "#"], 6), 1..12),
        keys in vec(key(&["a", "b", "c", "", "*", "#"], 7), 1..20),
    ) {
        let mut rig = Rig::new();
        let topic = rig.exchange("t", ExchangeKind::Topic);
        for (number, pattern) in patterns.iter().enumerate() {
            rig.bound_queue(&format!("{number:02}"), &topic, pattern);
        }
        for key in &keys {
            let fitting = patterns.iter().enumerate().filter(|(_, pattern)| fits(&words(pattern), &words(key)));
            let expected: Vec<_> = fitting.map(|(number, _)| format!("{number:02}")).collect();
            prop_assert_eq!(rig.route(message("t", key)), expected.join(" "));
        }
    }

    #[test]
    fn a_batch_is_routed_as_of_its_stamp_and_the_horizon_frees_everything(actions in vec(action(), 1..120)) {
        let (mut rig, mut model) = (Rig::new(), Model::default());
        // From the horizon on.
        let mut history = vec![(rig.index, model.clone())];
        for action in actions {
            let ends = model.ends();
            match action {
                Action::Exchange(name, kind, alternate) if model.exchange(name.as_bytes()).is_none() => {
                    model.exchanges.push(rig.exchange_with(name, kind, |new| new.alternate = alternate.map(text)));
                }
                Action::Queue(name, partition) if model.queues.iter().all(|queue| queue.name != name) => {
                    model.queues.push(rig.queue_in(partition, name));
                }
                Action::Bind(source, end, key, arguments) if !model.exchanges.is_empty() => {
                    model.bindings.push(rig.bind(source.get::<Arc<_>>(&model.exchanges), *end.get(&ends), &key, arguments));
                }
                Action::Unbind(which) if !model.bindings.is_empty() => {
                    rig.update(vec![Change::BindingRemoved(model.bindings.remove(which.index(model.bindings.len())))]);
                }
                Action::Remove(which) if !ends.is_empty() => rig.update(model.remove(*which.get(&ends))),
                Action::Horizon(at) => {
                    history.drain(..at.index(history.len()));
                    rig.update(vec![Change::Horizon(history[0].0)]);
                }
                Action::Publish(at, messages) => {
                    let (at, then) = at.get(&history);
                    let records: Vec<_> = messages.iter().map(|(x, key, headers)| with_headers(x, key, headers)).collect();
                    let mut expected = Vec::new();
                    for ((position, message), record) in (0..).zip(&messages).zip(&records) {
                        expected.extend(then.route(message).into_iter().map(|queue| (position, queue, record.clone())));
                    }
                    prop_assert_eq!(arrivals(&rig.send_as_of(*at, batch(&records))), expected);
                }
                _ => {}
            }
            history.push((rig.index, model.clone()));
        }
        model.ends().into_iter().for_each(|end| rig.update(model.remove(end)));
        rig.update(vec![Change::Horizon(rig.index)]);
        while rig.router.tidy() {}
        prop_assert_eq!(rig.router.definition_entries(), 0);
    }
}
