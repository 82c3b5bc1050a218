//! Topic exchanges: `*` stands for one word, and `#` for any number.
//!
//! All patterns that still fit a key advance together, one word at a time, and no node is held twice. So a match takes
//! one step for each word and each pattern prefix that fits, however many `#` there are.

use crate::arena::{Slot, Visited};
use crate::routes::{Node, Step, Trie};

/// The empty key has no word, while `.` has two empty ones.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut words = key.split(|&byte| byte == b'.');
    if key.is_empty() {
        words.next();
    }
    words
}

/// A binding key as a path. `#.#` means the same as `#`, and the matcher relies on never meeting it.
pub(crate) fn path(pattern: &[u8]) -> Vec<Step<'_>> {
    let mut path: Vec<_> = (words(pattern).map(|word| match word {
        b"*" => Step::OneWord,
        b"#" => Step::AnyWords,
        _ => Step::Exact(word.into()),
    }))
    .collect();
    path.dedup_by(|this, other| matches!((this, other), (Step::AnyWords, Step::AnyWords)));
    path
}

/// Working space, kept so that a match allocates nothing.
#[derive(Default)]
pub(super) struct TopicMatcher {
    /// The nodes that fit the words so far, and those that fit one more.
    fitting: Vec<Slot<Node>>,
    next: Vec<Slot<Node>>,
    /// The `#` nodes that have been entered. They fit from then on.
    entered: Visited,
}

impl TopicMatcher {
    /// Adds the nodes whose pattern fits `key` to `found`.
    pub(super) fn find(&mut self, trie: &Trie, root: Slot<Node>, key: &[u8], found: &mut Vec<Slot<Node>>) {
        let Self { fitting, next, entered } = self;
        entered.clear();
        // The `#` nodes go straight to `found`, and the others pass from `next` to `fitting` at each word.
        let first_found = found.len();
        let mut enter = |node: Slot<Node>, next: &mut Vec<_>, found: &mut Vec<_>| {
            next.push(node);
            found.extend(trie.nodes[node].any_words.filter(|&any_words| entered.insert(any_words)));
        };
        next.clear();
        enter(root, next, found);
        for word in words(key) {
            std::mem::swap(fitting, next);
            next.clear();
            fitting.extend_from_slice(&found[first_found..]);
            if fitting.is_empty() {
                return;
            }
            let word = trie.label(word);
            for &node in fitting.iter() {
                if let Some(child) = trie.child(node, word) {
                    enter(child, next, found);
                }
                if let Some(child) = trie.nodes[node].one_word {
                    enter(child, next, found);
                }
            }
        }
        found.extend_from_slice(next);
    }
}
