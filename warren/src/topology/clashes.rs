//! Ports and folders that two nodes, or two keys of one, would both use.

use std::net::IpAddr;

use super::Member;
use super::mistakes::{Mistakes, Place};
use crate::HostPort;

/// Where a node runs, as far as its addresses tell.
#[derive(PartialEq)]
enum Machine<'a> {
    Local,
    Host(String),
    /// Its port is forwarded, so its host's name may be that of a gateway to many machines.
    Own(&'a str),
}

impl<'a> Machine<'a> {
    fn of(member: &'a Member) -> Self {
        match host(&member.address.host) {
            _ if member.bind.port != member.address.port => Self::Own(&member.node.name),
            host if is_loopback(&host) => Self::Local,
            host => Self::Host(host),
        }
    }
}

struct Claim<'a> {
    machine: &'a Machine<'a>,
    host: String,
    port: u16,
    /// Such as "the `amqp` of front-1".
    user: String,
}

impl Claim<'_> {
    fn clashes_with(&self, other: &Self) -> bool {
        if self.port != other.port {
            false
        } else if is_wildcard(&self.host) || is_wildcard(&other.host) {
            self.machine == other.machine
        } else {
            self.host == other.host && (self.machine == other.machine || !is_loopback(&self.host))
        }
    }
}

pub(super) fn find(members: &[Member], places: &[Place], mistakes: &mut Mistakes) {
    let mut nodes: Vec<_> = members.iter().zip(places).map(|(it, place)| (it, place, Machine::of(it))).collect();
    nodes.sort_by_key(|(_, place, _)| place.table);
    let mut claims: Vec<Claim> = Vec::new();
    for (index, (member @ Member { node, .. }, place, machine)) in nodes.iter().enumerate() {
        for (key, what, used) in ports(member) {
            let user = format!("the {what} of {}", node.name);
            let claim = Claim { machine, host: host(&used.host), port: used.port, user };
            if let Some(first) = claims.iter().find(|first| first.clashes_with(&claim)) {
                let (first, second) = (&first.user, &claim.user);
                let mistake = format_args!("{used} is both {first} and {second}; give `{key}` another port");
                mistakes.add_first(place.of(key), mistake);
            }
            claims.push(claim);
        }

        let Some(data) = &node.data else { continue };
        let neighbours = nodes[..index].iter().filter(|(.., other)| other == machine).map(|(other, ..)| &other.node);
        let mut folders = neighbours.filter_map(|other| Some((&other.name, other.data.as_ref()?)));
        if let Some((first, _)) = folders.find(|(_, other)| data.starts_with(other) || other.starts_with(data)) {
            let mistake = format_args!("the `data` of {} overlaps that of {first}", node.name);
            mistakes.add_first(place.of("data"), format_args!("{mistake}; give each node a folder of its own"));
        }
    }
}

/// Each port that a node uses, with its key and what to call it.
fn ports(member: &Member) -> Vec<(&'static str, &'static str, HostPort)> {
    let Member { node, address, bind, .. } = member;
    let mut ports = Vec::new();
    if address.port != 0 {
        ports.push(("address", "`address`", address.clone()));
        ports.push(("address", "port after the `address`", member.catalog_address()));
    }
    // A `bind` on the same port is the same socket, and a wildcard then covers the advertised host.
    if bind.port != address.port {
        ports.push(("bind", "`bind`", bind.clone()));
        ports.push(("bind", "port after the `bind`", member.catalog_bind()));
    } else if is_wildcard(&bind.host) {
        ports.iter_mut().for_each(|(.., used)| used.host.clone_from(&bind.host));
    }
    ports.extend(node.amqp.clone().map(|used| ("amqp", "`amqp`", used)));
    ports.extend(node.http.clone().map(|used| ("http", "`http`", used)));
    ports.extend(node.security.amqps.clone().map(|used| ("amqps", "`amqps`", used)));
    ports.extend(node.security.https.clone().map(|used| ("https", "`https`", used)));
    ports.retain(|(.., used)| used.port != 0);
    ports
}

/// One spelling for each host.
fn host(text: &str) -> String {
    let name = text.parse().map_or_else(|_| text.to_ascii_lowercase(), |ip: IpAddr| ip.to_string());
    if name == "localhost" { "127.0.0.1".into() } else { name }
}

fn is_loopback(host: &str) -> bool {
    host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub(super) fn is_wildcard(host: &str) -> bool {
    host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}
