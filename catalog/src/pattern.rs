//! The regular expressions of permissions and policies.

use std::fmt;
use std::sync::{Arc, OnceLock};

use fancy_regex::{BytesMode, Regex, RegexBuilder};

use crate::Refusal;

/// Enough to list a few hundred names. A longer pattern is refused.
pub const MAX_PATTERN_BYTES: usize = 8 * 1024;

/// Bounds on a compiled pattern, and on the cache that each thread fills as it matches. A larger pattern is refused.
const MAX_COMPILED_BYTES: usize = 512 * 1024;
const MAX_INSTRUCTIONS: usize = 2048;
const MAX_CACHE_BYTES: usize = 128 * 1024;

/// Only lookaround and backreferences backtrack; all else takes linear time. A name of 255 bytes needs a few hundred
/// steps for each lookahead. At the limit, the name does not match.
const MAX_BACKTRACKS: usize = 20_000;

/// A regular expression over bytes that may match anywhere in a name, as in RabbitMQ. Cheap to clone.
#[derive(Clone)]
pub struct Pattern(Arc<Inner>);

struct Inner {
    text: Box<str>,
    /// Made on first use, since most nodes never match most patterns.
    matcher: OnceLock<Matcher>,
}

enum Matcher {
    /// Plain text at the start of a name.
    Prefix(Box<[u8]>),
    /// Plain text that is the whole name.
    Exact(Box<[u8]>),
    Regex(Box<Regex>),
    Nothing,
}

impl Pattern {
    /// Compiles `text`, or says what is wrong with it.
    pub fn new(text: &str) -> Result<Self, Refusal> {
        Ok(Self(Arc::new(Inner { text: text.into(), matcher: Matcher::new(text)?.into() })))
    }

    /// A pattern that was accepted once. Should it no longer compile, it matches nothing, and the catalog still opens.
    pub(crate) fn stored(text: &str) -> Self {
        Self(Arc::new(Inner { text: text.into(), matcher: OnceLock::new() }))
    }

    /// As it was given.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// Whether it matches some part of `name`. The empty pattern matches every name.
    #[inline]
    pub fn is_match(&self, name: &[u8]) -> bool {
        match self.matcher() {
            Matcher::Prefix(prefix) => name.starts_with(prefix),
            Matcher::Exact(whole) => name == &**whole,
            Matcher::Regex(regex) => regex.is_match(name).unwrap_or(false),
            Matcher::Nothing => false,
        }
    }

    /// Roughly what one match may cost, where a comparison of bytes costs one. Whatever can backtrack or compile to a
    /// large program has a group or a count in it.
    pub(crate) fn work(&self) -> usize {
        match self.matcher() {
            Matcher::Regex(_) if self.as_str().contains(['(', '{']) => 256,
            Matcher::Regex(_) => 32,
            Matcher::Prefix(_) | Matcher::Exact(_) | Matcher::Nothing => 1,
        }
    }

    #[inline]
    fn matcher(&self) -> &Matcher {
        self.0.matcher.get_or_init(|| Matcher::new(&self.0.text).unwrap_or(Matcher::Nothing))
    }
}

impl Matcher {
    fn new(text: &str) -> Result<Self, Refusal> {
        if text.len() > MAX_PATTERN_BYTES {
            let size = text.len();
            return Err(Refusal::precondition(format_args!(
                "a pattern of {size} bytes is over the limit of {MAX_PATTERN_BYTES}"
            )));
        }
        if let Some(plain) = Self::plain(text) {
            return Ok(plain);
        }
        let mut builder = RegexBuilder::new(text);
        builder.bytes_mode(BytesMode::Ascii).backtrack_limit(MAX_BACKTRACKS).max_prog_size(MAX_INSTRUCTIONS);
        match builder.delegate_size_limit(MAX_COMPILED_BYTES).delegate_dfa_size_limit(MAX_CACHE_BYTES).build() {
            Ok(regex) => Ok(Self::Regex(Box::new(regex))),
            Err(error) => Err(Refusal::precondition(format_args!("{text:?} is not a valid pattern: {error}"))),
        }
    }

    /// The commonest patterns, such as `.*`, `^$`, `^orders$` and `^billing\.`, need no engine.
    fn plain(text: &str) -> Option<Self> {
        let mut rest = if matches!(text, "" | ".*") { &[] } else { text.strip_prefix('^')?.as_bytes() };
        let mut literal = Vec::new();
        loop {
            let byte;
            (byte, rest) = match rest {
                [] | b".*" => return Some(Self::Prefix(literal.into())),
                b"$" => return Some(Self::Exact(literal.into())),
                [b'\\', byte @ (b'.' | b'-' | b'/'), rest @ ..] => (*byte, rest),
                [byte, rest @ ..] if !br"\^$.|?*+()[]{}".contains(byte) => (*byte, rest),
                _ => return None,
            };
            literal.push(byte);
        }
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Pattern {}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_pattern_matches_what_the_engine_would() {
        let mut random = fastrand::Rng::with_seed(8);
        let mut pick = |pieces: &[&str]| -> String {
            (0..random.usize(0..4)).map(|_| pieces[random.usize(..pieces.len())]).collect()
        };
        let mut plain = 0;
        for _ in 0..2000 {
            let text = format!("^{}", pick(&["a", "b", r"\.", r"\-", ".", ".*", "$", "*", "|", "é"]));
            let Some(pattern) = Pattern::new(&text).ok().filter(|pattern| pattern.work() == 1) else { continue };
            let engine = Pattern::new(&format!("(?:{text})")).unwrap();
            plain += 1;
            for name in (0..20).map(|_| pick(&["a", "b", ".", "-", "\n", "é"])) {
                assert_eq!(pattern.is_match(name.as_bytes()), engine.is_match(name.as_bytes()), "{text} on {name:?}");
            }
        }
        assert!(plain > 500);
    }

    #[test]
    fn lookaround_works_and_names_need_not_be_text() {
        let pattern = Pattern::new(r"^(?!amq\.).*(?<!\.tmp)$").unwrap();
        assert!(pattern.is_match(b"orders") && pattern.is_match(b"\xff\xfe"));
        assert!(!pattern.is_match(b"amq.gen") && !pattern.is_match(b"orders.tmp"));
        assert!(Pattern::new("^(é|ü)+[a-z]$").unwrap().is_match("éüx".as_bytes()));
    }

    #[test]
    fn a_pattern_that_would_never_finish_gives_up_and_one_that_is_too_large_is_refused() {
        let name = [&[b'a'; 254][..], b"!"].concat();
        assert!(!Pattern::new(r"^(a|a(?=a))*\1$").unwrap().is_match(&name));
        assert!(!Pattern::new("^(a+)+$").unwrap().is_match(&name));
        for text in ["(", "((a{1000}){1000}){1000}", &"(".repeat(4000), &"a".repeat(MAX_PATTERN_BYTES + 1)] {
            assert_eq!(Pattern::new(text).unwrap_err().code, 406);
            assert!(!Pattern::stored(text).is_match(b"a"));
        }
    }
}
