//! The publishes that await a confirm or a commit, which may come in any order.

use std::collections::VecDeque;
use std::ops::Range;

/// Which of `count` publishes an answer covers, where `before` others came first. A tag that is not theirs names none.
pub fn covered(tag: u64, multiple: bool, before: u64, count: usize) -> Range<usize> {
    let end = tag.saturating_sub(before);
    let start = if multiple { 0 } else { end.saturating_sub(1) };
    start.min(count as u64) as usize..end.min(count as u64) as usize
}

/// Publishes that have had no answer, each with a note of its owner's.
pub struct Unconfirmed<T> {
    /// The note of each publish since the oldest that is unanswered, or `None` once it is answered.
    notes: VecDeque<Option<T>>,
    /// How many publishes came before those.
    before: u64,
    count: u64,
}

impl<T> Default for Unconfirmed<T> {
    fn default() -> Self {
        Self { notes: VecDeque::new(), before: 0, count: 0 }
    }
}

impl<T> Unconfirmed<T> {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The note of the oldest.
    pub fn oldest(&self) -> Option<&T> {
        self.notes.front()?.as_ref()
    }

    /// Adds the next publish.
    pub fn push(&mut self, note: T) {
        self.notes.push_back(Some(note));
        self.count += 1;
    }

    /// Calls `each` for every publish that this answer is the first to cover, and says how many there were.
    pub fn answer(&mut self, tag: u64, multiple: bool, mut each: impl FnMut(T)) -> u64 {
        let covered = covered(tag, multiple, self.before, self.notes.len());
        let answered = self.notes.range_mut(covered).filter_map(Option::take).map(&mut each).count() as u64;
        while self.notes.pop_front_if(|note| note.is_none()).is_some() {
            self.before += 1;
        }
        self.count -= answered;
        answered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_publish_is_answered_once_in_any_order() {
        let mut unconfirmed = Unconfirmed::default();
        (0..5).for_each(|note| unconfirmed.push(note));
        let answers = [(9, false), (2, false), (2, false), (3, true), (1, false), (5, false), (u64::MAX, true)];
        assert_eq!(answers.map(|(tag, multiple)| unconfirmed.answer(tag, multiple, drop)), [0, 1, 0, 2, 0, 1, 1]);
        assert_eq!(unconfirmed.count(), 0);
    }
}
