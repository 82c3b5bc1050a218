//! Where a shard's users have been found to be allowed to publish, so that no pattern is matched for each message.
//!
//! Only permission is remembered, never refusal, and all of it is forgotten when any permission changes. It is kept
//! for the shard rather than for each channel, so that a fleet shares it and an idle connection holds none.

mod keys;

use foldhash::HashMap;
use keys::KnownKeys;
use warren_catalog::{Access, Definitions, Exchange, ExchangeId, Refusal, ResourceKind};

/// What one shard remembers. At the limit it is all forgotten, and learned again.
const MAX_BYTES: usize = 4 * 1024 * 1024;
/// What remembering an exchange costs, at most.
const EXCHANGE_BYTES: usize = 128;

/// Says that a user's keys on some exchange have to be checked, and where those that are known may be found.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyRule {
    edition: u64,
    index: usize,
}

#[derive(Debug)]
pub(crate) struct Permits {
    /// Goes up whenever it forgets, from a random start, so that no rule of the past or of another shard fits it.
    edition: u64,
    bytes: usize,
    /// By user's id and exchange.
    exchanges: HashMap<(u64, ExchangeId), Option<KeyRule>>,
    keys: Vec<KnownKeys>,
}

/// Who publishes.
#[derive(Clone, Copy)]
pub(crate) struct Writer<'a> {
    pub id: u64,
    pub name: &'a [u8],
}

impl Permits {
    pub fn new(edition: u64) -> Self {
        Self { edition, bytes: 0, exchanges: HashMap::default(), keys: Vec::new() }
    }

    pub fn forget(&mut self) {
        *self = Self::new(self.edition.wrapping_add(1));
    }

    /// Checks that a user may write to an exchange. Gives `None` if any key will do.
    #[inline]
    pub fn check_exchange(
        &mut self,
        definitions: &Definitions,
        writer: Writer<'_>,
        exchange: &Exchange,
    ) -> Result<Option<KeyRule>, Refusal> {
        match self.exchanges.get(&(writer.id, exchange.id)) {
            Some(&rule) => Ok(rule),
            None => self.learn_exchange(definitions, writer, exchange),
        }
    }

    #[cold]
    fn learn_exchange(
        &mut self,
        definitions: &Definitions,
        writer: Writer<'_>,
        exchange: &Exchange,
    ) -> Result<Option<KeyRule>, Refusal> {
        let Exchange { id, vhost, name, .. } = exchange;
        definitions.check_permission(writer.name, *vhost, Access::Write, ResourceKind::Exchange, name)?;
        self.spend(EXCHANGE_BYTES);
        let topic = definitions.topic_permission(writer.name, *vhost, name);
        let rule = topic.map(|topic| {
            self.keys.push(KnownKeys::new(&topic.write));
            KeyRule { edition: self.edition, index: self.keys.len() - 1 }
        });
        self.exchanges.insert((writer.id, *id), rule);
        Ok(rule)
    }

    /// Whether a key is known to be allowed. If not, [`Self::check_key`] finds out.
    #[inline]
    pub fn knows(&self, rule: KeyRule, key: &[u8]) -> bool {
        rule.edition == self.edition && self.keys.get(rule.index).is_some_and(|known| known.contains(key))
    }

    /// Checks a key for an exchange, and gives the rule under which it may be known next time.
    pub fn check_key(
        &mut self,
        definitions: &Definitions,
        writer: Writer<'_>,
        exchange: &Exchange,
        key: &[u8],
    ) -> Result<Option<KeyRule>, Refusal> {
        let Some(rule) = self.check_exchange(definitions, writer, exchange)? else { return Ok(None) };
        let Exchange { vhost, name, .. } = exchange;
        definitions.check_topic_permission(writer.name, *vhost, Access::Write, name, key)?;
        // A string in a `CC` header may be of any length.
        if let Some(topic) = definitions.topic_permission(writer.name, *vhost, name)
            && u8::try_from(key.len()).is_ok()
        {
            let bytes = self.keys[rule.index].learn(key, |key| topic.allows(Access::Write, key));
            self.spend(bytes);
        }
        Ok(Some(rule))
    }

    fn spend(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            self.forget();
        }
    }
}
