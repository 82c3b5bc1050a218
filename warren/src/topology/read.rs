//! From a file's text to a topology, or to all of its mistakes.

use std::collections::BTreeSet;
use std::num::NonZeroU8;
use std::path::Path;
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use warren_proto::flow::FLOW_IDLE_LIMIT;

use super::mistakes::{Mistakes, Place};
use super::placement::{Rule, choose};
use super::table::{self, Table};
use super::{AMQP_PORT, Member, Placement, QUEUE_NODE_WAIT, Role, Topology, check, clashes, security};
use crate::{HostPort, Node, Period, Security, Tuning};

/// The most nodes, and the most rules. Each is compared with every other, so more are refused.
const MAX_TABLES: usize = 1024;

/// A queue node that is cut off must still know a batch when it comes again.
const MAX_WAIT_MINUTES: u64 = FLOW_IDLE_LIMIT.as_secs() / 60 / 2;

/// What `[cluster]` sets for the nodes that do not.
#[derive(Default)]
struct Defaults {
    security: Security,
    tuning: Tuning,
}

type Value<'text> = Spanned<DeValue<'text>>;

pub(super) fn topology(text: &str, folder: &Path) -> Result<Topology, Vec<String>> {
    let mistakes = &mut Mistakes::default();
    let file = document(text)?;
    let [cluster, nodes, rules, transports] = match Table::open(&table::FILE, file, mistakes) {
        Some(mut file) => ["cluster", "nodes", "placement", "transport"].map(|key| file.raw(key)),
        None => [None, None, None, None],
    };

    let cluster = cluster.unwrap_or_else(|| Spanned::new(0..0, DeValue::Table(DeTable::new())));
    let mut topology = Topology {
        name: None,
        secret_file: folder.into(),
        queue_node_wait: QUEUE_NODE_WAIT,
        placement: Placement::default(),
        transports: super::transports::read(transports, mistakes),
        members: Vec::new(),
    };
    let (mut defaults, mut replicas, mut replicas_at) = (Defaults::default(), None, 0);
    let mut definitions = None;
    if let Some(mut table) = Table::open(&table::CLUSTER, cluster, mistakes) {
        table.require("secret_file", "\"cluster.secret\" under [cluster]");
        topology.name = table.text("name");
        topology.secret_file = table.path("secret_file", folder).unwrap_or_default();
        topology.queue_node_wait = table.value("queue_node_wait").map_or(QUEUE_NODE_WAIT, |Period(time)| time);
        if topology.queue_node_wait > Duration::from_mins(MAX_WAIT_MINUTES) {
            table.reject("queue_node_wait", format_args!("`queue_node_wait` may be at most \"{MAX_WAIT_MINUTES}m\""));
        }
        defaults.security = security::shared(&mut table, folder);
        (defaults.tuning, replicas) = (tuning(&mut table, defaults.tuning), replica_count(&mut table));
        definitions = table.path("definitions", folder);
        replicas_at = table.place.of("replicas");
    }

    let (mut members, places) = members(nodes, folder, &defaults, mistakes);
    for front in members.iter_mut().filter(|member| member.has(Role::Front)) {
        front.node.definitions.clone_from(&definitions);
    }
    check::members(&members, &places, mistakes);
    clashes::find(&members, &places, mistakes);

    let otherwise = choose(&members, &[], BTreeSet::new(), replicas);
    check::replicas(&members, &otherwise, replicas_at, mistakes);
    topology.placement = Placement { rules: placement(rules, &members, replicas, mistakes), otherwise };
    topology.members = members;
    std::mem::take(mistakes).verdict(text).map(|()| topology)
}

/// What follows a slip of syntax cannot be trusted, so then nothing else is reported.
fn document(text: &str) -> Result<Value<'_>, Vec<String>> {
    let (file, errors) = DeTable::parse_recoverable(text);
    let mut mistakes = Mistakes::default();
    for error in errors {
        let at = error.span().map_or(0, |span| span.start);
        // Text that is pasted from a page brings quotes and spaces that only look right.
        let culprit = error.span().and_then(|span| text.get(at..text.ceil_char_boundary(span.end + 1)));
        let stranger = culprit.and_then(|culprit| culprit.chars().find(|character| !character.is_ascii()));
        let hint = stranger.map(|it| format!("; the character U+{:04X} may need typing again", u32::from(it)));
        mistakes.add_first(at, format_args!("this is not TOML: {}{}", error.message(), hint.unwrap_or_default()));
    }
    mistakes.verdict(text).map(|()| Spanned::new(0..0, DeValue::Table(file.into_inner())))
}

fn members(
    nodes: Option<Value>,
    folder: &Path,
    defaults: &Defaults,
    mistakes: &mut Mistakes,
) -> (Vec<Member>, Vec<Place>) {
    let at = nodes.as_ref().map_or(0, |nodes| nodes.span().start);
    let nodes = match nodes.map(Spanned::into_inner) {
        Some(DeValue::Table(nodes)) if (1..=MAX_TABLES).contains(&nodes.len()) => nodes,
        _ => {
            mistakes.add(at, format_args!("a topology has 1 to {MAX_TABLES} nodes; start each with [nodes.NAME]"));
            DeTable::new()
        }
    };
    let read = |(name, value): (Spanned<toml::de::DeString>, Value)| {
        let mut table = Table::open(&table::NODE, value, mistakes)?;
        table.place.table = name.span().start;
        Some((member(name.into_inner().into(), &mut table, folder, defaults), table.place))
    };
    nodes.into_iter().filter_map(read).unzip()
}

fn member(name: String, table: &mut Table, folder: &Path, defaults: &Defaults) -> Member {
    table.require("roles", "[\"front\", \"router\"]");
    table.require("address", "\"127.0.0.1:7100\"");
    let roles: BTreeSet<_> = table.list("roles").iter().flatten().filter_map(|word| role(word, table)).collect();
    // Port 0 clashes with nothing, so it stands in for an address that has been reported.
    let address = peer_address(table, "address").unwrap_or(HostPort { host: name.clone(), port: 0 });
    if clashes::is_wildcard(&address.host) {
        table.reject(
            "address",
            format_args!("other nodes cannot reach {address}; give a real host, and move this to `bind`"),
        );
    }
    let has_default_amqp = roles.contains(&Role::Front) && !table.place.keys.contains_key("amqp");
    let amqp = table.value("amqp").or(has_default_amqp.then(|| HostPort::loopback(AMQP_PORT)));
    let routers = table.list("routers");
    if routers.as_ref().is_some_and(Vec::is_empty) {
        table.reject("routers", "`routers` names nothing; leave it out to use any router");
    }
    let (http, data, tuning) = (table.value("http"), table.path("data", folder), tuning(table, defaults.tuning));
    let security = security::of_node(table, folder, &defaults.security);
    Member {
        node: Node { name, roles, amqp, http, data, definitions: None, first_user: None, security, tuning },
        bind: peer_address(table, "bind").unwrap_or_else(|| address.clone()),
        address,
        site: table.text("site"),
        labels: table.list("labels").into_iter().flatten().collect(),
        routers: routers.unwrap_or_default(),
    }
}

fn role(word: &str, table: &mut Table) -> Option<Role> {
    let named = |word: &str| Role::ALL.into_iter().find(|role| role.name() == word);
    named(word).or_else(|| {
        let meant = table.mistakes.nearest(word, Role::ALL.map(Role::name));
        let choices = || "the roles are front, router, queue and catalog".into();
        let suggestion = meant.map_or_else(choices, |meant| format!("did you mean `{meant}`?"));
        table.reject("roles", format_args!("unknown role {word:?}; {suggestion}"));
        meant.and_then(named)
    })
}

fn peer_address(table: &mut Table, key: &str) -> Option<HostPort> {
    let address: HostPort = table.value(key)?;
    let is_usable = ![0, u16::MAX].contains(&address.port);
    if !is_usable {
        table.reject(
            key,
            format_args!("a node needs a fixed port and the next one; give `{key}` a port from 1 to 65534"),
        );
    }
    is_usable.then_some(address)
}

/// A table's settings, over the defaults.
fn tuning(table: &mut Table, defaults: Tuning) -> Tuning {
    let own = Tuning {
        shards: table.plain("shards", "a whole number from 1 to 256"),
        spread: table.plain("spread", "true or false, with no quotes"),
        prefer: table.plain("prefer", "\"latency\", \"balanced\" or \"throughput\""),
        pin_cores: table.plain("pin_cores", "true or false, with no quotes"),
        memory_budget: table.value("memory_budget"),
        max_message_size: table.value("max_message_size"),
        consumer_timeout: table.value("consumer_timeout"),
        handshake_timeout: table.value("handshake_timeout"),
    };
    own.mistakes().for_each(|(key, mistake)| table.reject(key, format_args!("{mistake}; lower `{key}`")));
    own.or(defaults)
}

fn replica_count(table: &mut Table) -> Option<u8> {
    table.plain("replicas", "a whole number such as 1, 3 or 5").map(NonZeroU8::get)
}

fn placement(rules: Option<Value>, members: &[Member], replicas: Option<u8>, mistakes: &mut Mistakes) -> Vec<Rule> {
    let tables = table::list_of(&table::RULE, rules, MAX_TABLES, mistakes);
    let mut rules = Vec::new();
    for value in tables {
        let Some(mut table) = Table::open(&table::RULE, value, mistakes) else { continue };
        table.require("queues", "\"orders.*\"");
        let [names, labels] = ["nodes", "labels"].map(|key| {
            let list = table.list(key);
            if list.as_ref().is_some_and(Vec::is_empty) {
                table.reject(key, format_args!("`{key}` names nothing; fill it in or leave it out"));
            }
            list.unwrap_or_default()
        });
        let candidates = choose(members, &names, labels.into_iter().collect(), replica_count(&mut table).or(replicas));
        let rule = Rule { vhost: table.text("vhost"), queues: table.text("queues").unwrap_or_default(), candidates };
        check::rule(&rule, &names, &rules, members, &table.place, table.mistakes);
        rules.push(rule);
    }
    rules
}
