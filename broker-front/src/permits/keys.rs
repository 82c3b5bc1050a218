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

/// A key of 8 to 31 bytes as its two ends, which overlap, with its length in place of a byte that both have. It is hashed
/// and compared in a few instructions, with no call and no pointer to follow.
#[inline]
fn packed(key: &[u8]) -> Option<(u128, u128)> {
    let length = key.len() as u128;
    match key.len() {
        ..16 => {
            let (first, last) = (u64::from_le_bytes(*key.first_chunk()?), u64::from_le_bytes(*key.last_chunk()?));
            Some((u128::from(first) | u128::from(last) << 64, length))
        }
        16..32 => {
            let (first, last) = (u128::from_le_bytes(*key.first_chunk()?), u128::from_le_bytes(*key.last_chunk()?));
            Some((first, last & !0xff | length))
        }
        _ => None,
    }
}

/// Keys often hold an id, and so never come twice. Most patterns are settled by a key's first words, which do.
#[derive(Debug)]
pub(super) struct KnownKeys {
    reach: Reach,
    prefixes: Vec<Box<[u8]>>,
    packed: HashSet<(u128, u128)>,
    others: HashSet<Box<[u8]>>,
}

impl KnownKeys {
    pub fn new(pattern: &str) -> Self {
        Self { reach: Reach::of(pattern), prefixes: Vec::new(), packed: HashSet::default(), others: HashSet::default() }
    }

    #[inline]
    fn goes_by_prefix(&self, key: &[u8]) -> bool {
        self.reach == Reach::Prefix || (self.reach == Reach::Line && !key.contains(&b'\n'))
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        (self.prefixes.iter().any(|prefix| key.starts_with(prefix)) && self.goes_by_prefix(key))
            || packed(key).map_or_else(|| self.others.contains(key), |key| self.packed.contains(&key))
    }

    /// Remembers a key that the pattern `allows`, and says how many bytes that takes.
    pub fn learn(&mut self, key: &[u8], allows: impl Fn(&[u8]) -> bool) -> usize {
        if self.goes_by_prefix(key) && self.prefixes.len() < MAX_PREFIXES {
            let prefixes: Vec<_> = (0..key.len()).map(|length| &key[..length]).collect();
            self.prefixes.push(key[..prefixes.partition_point(|prefix| !allows(prefix))].into());
        } else if let Some(key) = packed(key) {
            self.packed.insert(key);
        } else {
            self.others.insert(key.into());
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

    #[test]
    fn a_key_of_any_length_stands_for_none_that_differs_in_a_byte_or_in_length() {
        for length in 0..40 {
            let (mut known, key) = (KnownKeys::new("$"), vec![0; length]);
            known.learn(&key, |_| true);
            assert!((0..40).all(|other| known.contains(&vec![0; other]) == (other == length)), "{length}");
            for at in 0..length {
                let mut other = key.clone();
                other[at] = 1;
                assert!(!known.contains(&other), "{at} of {length}");
            }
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
