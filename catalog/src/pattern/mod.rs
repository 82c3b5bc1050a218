//! The regular expressions of permissions and policies.

mod program;
mod search;

use std::fmt;
use std::sync::{Arc, OnceLock};

use fancy_regex::{Assertion, BytesMode, Expr, Regex, RegexBuilder};
use program::Program;

use crate::Refusal;

/// Enough to list a few hundred names. A longer pattern is refused.
pub const MAX_PATTERN_BYTES: usize = 8 * 1024;

/// Bounds on a compiled pattern, and on the cache that each thread fills as it matches. A larger pattern is refused.
const MAX_COMPILED_BYTES: usize = 512 * 1024;
const MAX_CACHE_BYTES: usize = 128 * 1024;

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
    /// One that takes time in proportion to the name.
    Linear(Box<Regex>),
    /// Any other, such as one with lookaround or a backreference.
    Backtracking(Program),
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
            Matcher::Linear(regex) => regex.is_match(name).unwrap_or(false),
            Matcher::Backtracking(program) => program.is_match(name),
            Matcher::Nothing => false,
        }
    }

    /// Roughly what one match may cost, where a comparison of bytes costs one. Whatever compiles to a large
    /// automaton has a group or a count in it.
    pub(crate) fn work(&self) -> usize {
        match self.matcher() {
            Matcher::Linear(_) if !self.as_str().contains(['(', '{']) => 32,
            Matcher::Linear(_) | Matcher::Backtracking(_) => 256,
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
        Self::compile(text).map_err(|why| Refusal::precondition(format_args!("{text:?} is not a valid pattern: {why}")))
    }

    fn compile(text: &str) -> Result<Self, String> {
        // With no flag set, not even that for Unicode, it is read as a pattern over bytes.
        let tree = Expr::parse_tree_with_flags(text, 0).map_err(|error| error.to_string())?;
        if tree.expr.has_descendant_or_self(|part| !is_linear(part)) {
            Program::new(&tree.expr, |group| tree.backrefs.contains(group)).map(Self::Backtracking)
        } else {
            linear(text).map(|regex| Self::Linear(Box::new(regex)))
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

/// Whether `fancy-regex` leaves this part to its automata, if it does so with all the others.
fn is_linear(part: &Expr) -> bool {
    let is_leaf = matches!(part, Expr::Empty | Expr::Any { .. } | Expr::Literal { .. } | Expr::Delegate { .. });
    let is_anchor = matches!(part, Expr::Assertion(Assertion::StartText | Assertion::EndText));
    is_leaf || is_anchor || matches!(part, Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) | Expr::Repeat { .. })
}

fn linear(text: &str) -> Result<Regex, String> {
    let mut builder = RegexBuilder::new(text);
    builder.bytes_mode(BytesMode::Ascii).delegate_size_limit(MAX_COMPILED_BYTES);
    builder.delegate_dfa_size_limit(MAX_CACHE_BYTES).build().map_err(|error| error.to_string())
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
    fn a_pattern_that_backtracks_matches_what_the_library_would() {
        let plain = ["a", "^", "$", "|", ".*", "[ab]+?", "(?:a|ab){1,2}"];
        let hard = ["(?!a)", "(?=ab)", "(?<!ab)", "(?>a|ab)", r"\b"];
        let pieces = || plain.into_iter().chain(hard);
        for middle in hard {
            for text in pieces().flat_map(|first| pieces().map(move |last| [first, middle, last].concat())) {
                let (pattern, library) = (Pattern::new(&text).unwrap(), linear(&text).unwrap());
                assert!(matches!(pattern.matcher(), Matcher::Backtracking(_)), "{text}");
                for name in ["", "a", "b", "ab", "ba", "aab", "abab", "abb.a", "b.ab."] {
                    let expected = library.is_match(name.as_bytes()).unwrap();
                    assert_eq!(pattern.is_match(name.as_bytes()), expected, "{text} on {name:?}");
                }
            }
        }
    }

    #[test]
    fn loops_groups_and_classes_work_in_a_pattern_that_backtracks() {
        for (text, matching, other) in [
            (r"^((?!tmp).)*$", "a.tm.p", "a.tmp.b"),
            (r"^(x)?(\w+)\.\2$", "xab.ab", "xab.aB"),
            (r"(?i)^(?!AMQ)([a-c]+)-\1$", "aB-Ab", "ab-ac"),
            (r"^(?=(a+))\1b", "aab", "aac"),
            (r"^(?:(?=(a))b|a)(?!\1)", "aa", "b"),
            (r"^(?:a*|(?=b))*b$", "aab", "aac"),
            (r"^a*+(?:a|b)", "aab", "aa"),
            (r"(?<=^é\d+)x", "é12x", "e12x"),
        ] {
            let pattern = Pattern::new(text).unwrap();
            assert!(pattern.is_match(matching.as_bytes()) && !pattern.is_match(other.as_bytes()), "{text}");
        }
    }

    #[test]
    fn steps_that_never_turn_back_count_too_and_a_lookahead_that_runs_out_of_them_lets_nothing_through() {
        let name = [b'a'; 255];
        assert!(!Pattern::new(r"^(?:.?(?=.)){16}(?:(?=(?:.*a.{30}c)?).)*+(?=.)(?!x)").unwrap().is_match(&name));
        for text in [r"^(?:(?=(?:(?=.*).)*).)*$", r"^(?!(a+)+b)"] {
            let pattern = Pattern::new(text).unwrap();
            assert!(pattern.is_match(&name[..8]) && !pattern.is_match(&name), "{text}");
        }
        for text in [&"(?=.{2000}z*)".repeat(200), r"(a)\g<1>", r"(?!a)\1"] {
            assert_eq!(Pattern::new(text).unwrap_err().code, 406, "{text}");
        }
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
