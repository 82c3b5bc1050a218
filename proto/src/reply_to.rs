//! The names of direct reply-to, which lead straight to the front that holds the consumer.

use std::fmt;

use crate::{Address, NodeId, Port, QueueId};

/// What a requester consumes from, and puts in `reply-to` for its front to replace.
pub const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";
/// How every [`ReplyTo`] name starts.
const PREFIX: &str = "amq.rabbitmq.reply-to.";

/// One direct reply-to consumer. Its name is [`PSEUDO_QUEUE`], a dot, and then each field in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyTo {
    /// The front's node.
    pub node: NodeId,
    /// The front's shard.
    pub shard: u16,
    /// Chosen at random by the front, so that only those who were given the name can reply.
    pub token: QueueId,
}

impl ReplyTo {
    /// Reads a name, as `Display` writes it.
    #[inline]
    pub fn parse(name: &[u8]) -> Option<Self> {
        let digits: &[u8; 36] = name.strip_prefix(PREFIX.as_bytes())?.try_into().ok()?;
        let (node, shard, token) = (hex(&digits[..16])?, hex(&digits[16..20])?, hex(&digits[20..])?);
        Some(Self { node: NodeId(node), shard: shard as u16, token: QueueId(token) })
    }

    /// Where replies go.
    pub fn front(self) -> Address {
        Address { node: self.node, port: Port::Front(self.shard) }
    }
}

impl fmt::Display for ReplyTo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{:016x}{:04x}{:016x}", self.node.0, self.shard, self.token.0)
    }
}

fn hex(digits: &[u8]) -> Option<u64> {
    digits.iter().try_fold(0, |number, digit| match digit {
        b'0'..=b'9' => Some((number << 4) | u64::from(digit - b'0')),
        b'a'..=b'f' => Some((number << 4) | u64::from(digit - b'a' + 10)),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_and_nothing_near_it_does() {
        let reply_to = ReplyTo { node: NodeId(u64::MAX - 1), shard: 3, token: QueueId(0xabc) };
        let name = reply_to.to_string();
        assert_eq!(ReplyTo::parse(name.as_bytes()), Some(reply_to));
        for other in [PSEUDO_QUEUE, PREFIX, &name[..name.len() - 1], &format!("{name}0"), &name.replace("abc", "ABC")] {
            assert_eq!(ReplyTo::parse(other.as_bytes()), None);
        }
    }
}
