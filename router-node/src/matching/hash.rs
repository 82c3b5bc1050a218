//! Consistent-hash exchanges, by weighted rendezvous hashing.
//!
//! Each destination draws a number from its name and the message's hash, and the best draw wins. The result depends on
//! the set of bindings alone, so all routers agree, before and after a restart. A binding that comes or goes moves only
//! the keys that it wins, and a weight takes no memory. The price is one draw for each destination.

use warren_catalog::HashOn;
use warren_proto::properties::Properties;
use warren_proto::record::Record;

use super::headers::spell_value;

/// The hash of a destination's name. `kind` keeps a queue apart from an exchange of the same name.
pub(crate) fn seed(kind: u8, name: &[u8]) -> u64 {
    mix(hash(name) ^ u64::from(kind))
}

/// The hash of the part of a message that an exchange looks at. Messages that lack it hash alike.
pub(super) fn of_message(on: &HashOn, record: &Record<'_>, scratch: &mut Vec<u8>) -> u64 {
    let properties = || Properties::parse(record.properties).unwrap_or_default();
    let hashed = match on {
        HashOn::RoutingKey => Some(hash(record.exchange_and_key().1)),
        HashOn::MessageId => properties().message_id.map(hash),
        HashOn::CorrelationId => properties().correlation_id.map(hash),
        HashOn::Timestamp => properties().timestamp.map(mix),
        HashOn::Header(name) => properties().headers.and_then(|headers| headers.get(name)).map(|value| {
            scratch.clear();
            spell_value(value, 1, scratch);
            hash(scratch)
        }),
    };
    hashed.unwrap_or_default()
}

/// The winner among candidates, each with its seed and weight.
pub(super) fn pick<T>(message: u64, candidates: impl Iterator<Item = (T, u64, u32)>) -> Option<T> {
    // The time to an event that happens at the rate `weight`: the least of these is each one's in proportion to weight.
    let wait = |draw: u64, weight: u32| -(((draw >> 11) + 1) as f64 / (1u64 << 53) as f64).ln() / f64::from(weight);
    candidates
        .filter(|&(_, _, weight)| weight > 0)
        .map(|(candidate, seed, weight)| (candidate, mix(message ^ seed), weight))
        .reduce(|best, other| {
            let wins = if other.2 == best.2 { other.1 > best.1 } else { wait(other.1, other.2) < wait(best.1, best.2) };
            if wins { other } else { best }
        })
        .map(|(winner, ..)| winner)
}

/// 64-bit FNV-1a, mixed. It must never change, or keys would move between queues in an upgrade.
fn hash(bytes: &[u8]) -> u64 {
    mix(bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)))
}

/// SplitMix64's finaliser.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
