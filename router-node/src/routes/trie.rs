//! The patterns of all bindings, as one tree for each exchange.
//!
//! A pattern is a path from its exchange's root: no step for a fanout, the whole key for a direct exchange, a step for
//! each word of a topic, and up to two for each condition on a header. Its bindings hang on the node where it ends.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::links::Lists;
use crate::arena::{Arena, Lookup, Slot};

/// One step of a pattern.
pub(crate) enum Step<'a> {
    Exact(Cow<'a, [u8]>),
    /// A topic's `*`.
    OneWord,
    /// A topic's `#`.
    AnyWords,
}

#[derive(Default)]
pub(crate) struct Node {
    parent: Option<Slot<Node>>,
    /// The text of the exact step that leads here.
    label: Box<[u8]>,
    exact_children: u32,
    pub(crate) one_word: Option<Slot<Node>>,
    pub(crate) any_words: Option<Slot<Node>>,
    pub(crate) lists: Lists,
}

impl Node {
    /// Whether no binding hangs on it or below it, as of any index that is kept.
    pub(crate) fn is_unused(&self) -> bool {
        self.exact_children == 0 && self.one_word.is_none() && self.any_words.is_none() && self.lists.is_empty()
    }
}

/// Text that is hashed once, however many nodes it is looked up under.
#[derive(Clone, Copy)]
pub(crate) struct Label<'a> {
    text: &'a [u8],
    hash: u64,
}

impl Label<'_> {
    #[inline]
    fn hash_under(self, parent: Slot<Node>) -> u64 {
        self.hash ^ (parent.index() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

#[derive(Default)]
pub(crate) struct Trie {
    pub(crate) nodes: Arena<Node>,
    /// Every node that an exact step leads to, by its parent and label.
    exact: Lookup<Node>,
    hasher: RandomState,
}

impl Trie {
    #[inline]
    pub(crate) fn label<'a>(&self, text: &'a [u8]) -> Label<'a> {
        Label { text, hash: self.hasher.hash_one(text) }
    }

    /// Where an exact step leads.
    #[inline(always)]
    pub(crate) fn child(&self, parent: Slot<Node>, label: Label<'_>) -> Option<Slot<Node>> {
        if self.nodes[parent].exact_children == 0 {
            return None;
        }
        let is_it = |child: Slot<Node>| {
            let child = &self.nodes[child];
            child.parent == Some(parent) && *child.label == *label.text
        };
        self.exact.find(label.hash_under(parent), is_it)
    }

    pub(crate) fn add_root(&mut self) -> Slot<Node> {
        self.nodes.insert(Node::default())
    }

    /// Drops a root, whose bindings must have gone.
    pub(super) fn remove_root(&mut self, root: Slot<Node>) {
        self.nodes.remove(root);
    }

    /// Where a path ends, if it exists.
    pub(crate) fn find(&self, root: Slot<Node>, path: &[Step<'_>]) -> Option<Slot<Node>> {
        path.iter().try_fold(root, |node, step| self.follow(node, step))
    }

    /// Where a path ends, after adding whatever part of it is missing.
    pub(crate) fn grow(&mut self, root: Slot<Node>, path: &[Step<'_>]) -> Slot<Node> {
        path.iter().fold(root, |node, step| self.follow(node, step).unwrap_or_else(|| self.add_child(node, step)))
    }

    fn follow(&self, node: Slot<Node>, step: &Step<'_>) -> Option<Slot<Node>> {
        match step {
            Step::Exact(text) => self.child(node, self.label(text)),
            Step::OneWord => self.nodes[node].one_word,
            Step::AnyWords => self.nodes[node].any_words,
        }
    }

    fn add_child(&mut self, parent: Slot<Node>, step: &Step<'_>) -> Slot<Node> {
        let nodes = &mut self.nodes;
        let child = nodes.insert(Node { parent: Some(parent), ..Node::default() });
        match step {
            Step::OneWord => nodes[parent].one_word = Some(child),
            Step::AnyWords => nodes[parent].any_words = Some(child),
            Step::Exact(text) => {
                nodes[parent].exact_children += 1;
                nodes[child].label = text.as_ref().into();
                self.exact.insert(self.label(text).hash_under(parent), child);
            }
        }
        child
    }

    /// Drops a node and its ancestors below the root, as far as nothing else needs them.
    pub(super) fn trim(&mut self, mut slot: Slot<Node>) {
        while let Some(parent_slot) = self.nodes[slot].parent.filter(|_| self.nodes[slot].is_unused()) {
            let node = self.nodes.remove(slot);
            let hash = self.label(&node.label).hash_under(parent_slot);
            let parent = &mut self.nodes[parent_slot];
            if parent.one_word == Some(slot) {
                parent.one_word = None;
            } else if parent.any_words == Some(slot) {
                parent.any_words = None;
            } else {
                self.exact.remove(hash, slot);
                parent.exact_children -= 1;
            }
            slot = parent_slot;
        }
    }

    #[cfg(test)]
    pub(super) fn entries(&self) -> usize {
        self.nodes.len() + self.exact.len()
    }
}
