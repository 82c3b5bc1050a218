//! The `[[transport]]` tables: which exchanges' messages travel as datagrams, and how.

use std::net::SocketAddrV4;
use std::num::NonZeroU8;

use serde::Deserialize;
use toml::Spanned;
use toml::de::DeValue;
use warren_transport::datagram::{MTU_RANGE, Medium, Mode, Terms};

use super::mistakes::Mistakes;
use super::table::{self, Table};
use crate::Size;

/// The most tables. A router looks through those of a vhost for each run of messages, so more are refused.
const MAX_TRANSPORTS: usize = 64;

/// The least rate, at which the largest datagram takes a second. A lower one is refused.
const MIN_RATE: Size = Size(64 * 1024);

/// An exchange whose unconfirmed, transient messages reach other nodes' queues as datagrams.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transport {
    /// Its vhost, or else any.
    pub vhost: Option<String>,
    /// Its name.
    pub exchange: String,
    /// How they are sent.
    pub terms: Terms,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Via {
    Unix,
    Udp,
    Multicast,
}

pub(super) fn read(tables: Option<Spanned<DeValue<'_>>>, mistakes: &mut Mistakes) -> Vec<Transport> {
    let mut transports = Vec::<Transport>::new();
    for value in table::list_of(&table::TRANSPORT, tables, MAX_TRANSPORTS, mistakes) {
        let Some(mut table) = Table::open(&table::TRANSPORT, value, mistakes) else { continue };
        table.require("exchange", "\"quotes\"");
        let (vhost, exchange) = (table.text("vhost"), table.text("exchange"));
        let (Some(terms), Some(exchange)) = (terms(&mut table), exchange) else { continue };
        if transports.iter().any(|it| it.exchange == exchange && (it.vhost.is_none() || it.vhost == vhost)) {
            table.reject("exchange", format_args!("an earlier [[transport]] already takes {exchange:?}; remove one"));
        }
        transports.push(Transport { vhost, exchange, terms });
    }
    transports
}

fn terms(table: &mut Table) -> Option<Terms> {
    table.require("via", "\"multicast\"");
    let medium = match table.plain("via", "\"unix\", \"udp\" or \"multicast\"")? {
        Via::Unix => Medium::Unix,
        Via::Udp => Medium::Udp,
        Via::Multicast => Medium::Multicast(group(table)?),
    };
    let defaults = Terms::new(medium);
    let terms = Terms {
        medium,
        mode: table.plain("mode", "\"repaired\" or \"best-effort\"").unwrap_or(defaults.mode),
        mtu: table.value("mtu").map_or(defaults.mtu, |Size(bytes)| bytes),
        bytes_per_second: table.value("rate").map_or(defaults.bytes_per_second, |Size(bytes)| bytes as u64),
        window_bytes: table.value("window").map_or(defaults.window_bytes, |Size(bytes)| bytes),
        hops: table.plain("hops", "a whole number from 1 to 255").map_or(defaults.hops, NonZeroU8::get),
    };
    if !MTU_RANGE.contains(&terms.mtu) {
        table.reject("mtu", format_args!("give `mtu` {} to {} bytes", MTU_RANGE.start(), MTU_RANGE.end()));
    }
    if terms.bytes_per_second < MIN_RATE.0 as u64 {
        table.reject("rate", format_args!("`rate` is in bytes a second; give at least {}KiB", MIN_RATE.0 >> 10));
    }
    let is_multicast = matches!(medium, Medium::Multicast(_));
    let (by_group, by_repairs) =
        ((is_multicast, "via = \"multicast\""), (terms.mode == Mode::Repaired, "repaired mode"));
    for (key, (is_used, user)) in [("group", by_group), ("hops", by_group), ("window", by_repairs)] {
        if !is_used && table.place.keys.contains_key(key) {
            table.reject(key, format_args!("only {user} uses `{key}`; remove it"));
        }
    }
    Some(terms)
}

fn group(table: &mut Table) -> Option<SocketAddrV4> {
    const EXAMPLE: &str = "\"239.255.0.1:7400\"";
    table.require("group", EXAMPLE);
    let group: SocketAddrV4 = table.plain("group", &format!("an IPv4 address and a port, such as {EXAMPLE}"))?;
    if !group.ip().is_multicast() || group.port() == 0 {
        table.reject("group", format_args!("{group} is not a multicast group with a port; give one such as {EXAMPLE}"));
    }
    Some(group)
}
