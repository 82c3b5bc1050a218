//! The routing keys that one topic permission has been found to allow.

use foldhash::HashSet;

/// Prefixes that are tried for each key. Keys that start with none of them are remembered whole.
const MAX_PREFIXES: usize = 8;
/// What remembering a key costs beyond its bytes.
const KEY_OVERHEAD_BYTES: usize = 32;

/// What follows for longer keys from a pattern's allowing one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    /// Nothing: it looks at what comes after its match.
    Key,
    /// It allows all that start with that one.
    Prefix,
    /// The same if they have no line feed, since it ends in `.*$`.
    Line,
}

impl Reach {
    /// Knows only the plainest syntax. Whatever else it meets, such as `$`, `\b` or `(?!`, it takes to look ahead.
    fn of(pattern: &str) -> Self {
        let (body, reach) = pattern.strip_suffix(".*$").map_or((pattern, Self::Prefix), |body| (body, Self::Line));
        let mut rest = body.as_bytes();
        loop {
            rest = match rest {
                [] if !body.is_empty() => return reach,
                [b'\\', b'.' | b'-' | b'/' | b'd' | b'w', rest @ ..] | [b'(', b'?', b':', rest @ ..] => rest,
                [b'(', b'?' | b'*', ..] | [b'*' | b'+' | b'?' | b'}', b'+', ..] => return Self::Key,
                [byte, rest @ ..] if byte.is_ascii_alphanumeric() || b"^.*+?|()[]{},-_:/@".contains(byte) => rest,
                _ => return Self::Key,
            };
        }
    }
}

/// Keys often hold an id, and so never come twice. Most patterns are settled by a key's first words, which do.
#[derive(Debug)]
pub(super) struct KnownKeys {
    reach: Reach,
    prefixes: Vec<Box<[u8]>>,
    keys: HashSet<Box<[u8]>>,
}

impl KnownKeys {
    pub fn new(pattern: &str) -> Self {
        Self { reach: Reach::of(pattern), prefixes: Vec::new(), keys: HashSet::default() }
    }

    #[inline]
    fn goes_by_prefix(&self, key: &[u8]) -> bool {
        self.reach == Reach::Prefix || (self.reach == Reach::Line && !key.contains(&b'\n'))
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        (self.prefixes.iter().any(|prefix| key.starts_with(prefix)) && self.goes_by_prefix(key))
            || self.keys.contains(key)
    }

    /// Remembers a key that the pattern `allows`, and says how many bytes that takes.
    pub fn learn(&mut self, key: &[u8], allows: impl Fn(&[u8]) -> bool) -> usize {
        if self.goes_by_prefix(key) && self.prefixes.len() < MAX_PREFIXES {
            let prefixes: Vec<_> = (0..key.len()).map(|length| &key[..length]).collect();
            self.prefixes.push(key[..prefixes.partition_point(|prefix| !allows(prefix))].into());
        } else {
            self.keys.insert(key.into());
        }
        key.len() + KEY_OVERHEAD_BYTES
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use warren_catalog::Pattern;

    use super::*;

    fn text(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
        vec(select(pieces), 1..=most).prop_map(|pieces| pieces.concat())
    }

    #[test]
    fn one_key_stands_for_all_that_start_as_the_pattern_asks() {
        for pattern in [r"^orders\.", r"^(orders|bills)\..*", r"^[a-z]+\..*$"] {
            let (mut known, pattern) = (KnownKeys::new(pattern), Pattern::new(pattern).unwrap());
            known.learn(b"orders.1", |key| pattern.is_match(key));
            assert!(known.contains(b"orders.2") && !known.contains(b"orders2"), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn no_key_is_known_that_the_pattern_would_refuse(
            pattern in text(&[
                "^", "a", "b", ".", r"\.", "*", "+", "?", "|", "$", ".*$", "(a|ab)", "[^a]", r"\b", "(?!b)", r"\",
            ], 5),
            keys in vec(text(&["a", "b", ".", "\n"], 4), 40),
        ) {
            if let Ok(compiled) = Pattern::new(&pattern) {
                let mut known = KnownKeys::new(&pattern);
                for key in keys.iter().map(String::as_bytes) {
                    if compiled.is_match(key) {
                        known.learn(key, |key| compiled.is_match(key));
                    }
                    prop_assert_eq!(known.contains(key), compiled.is_match(key));
                }
            }
        }
    }
}
