//! The publishes that await a confirm or a commit, which may come in any order.

use std::collections::VecDeque;

use crate::stamp::Ticks;

#[derive(Default)]
pub struct Unconfirmed {
    /// The due time of each publish since the oldest that is unanswered, or `None` once it is answered.
    due: VecDeque<Option<Ticks>>,
    /// How many publishes came before those.
    before: u64,
    count: u64,
}

impl Unconfirmed {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn push(&mut self, due: Ticks) {
        self.due.push_back(Some(due));
        self.count += 1;
    }

    /// Calls `each` for every publish that this answer is the first to cover, and says how many there were.
    pub fn answer(&mut self, tag: u64, multiple: bool, mut each: impl FnMut(Ticks)) -> u64 {
        let end = tag.saturating_sub(self.before).min(self.due.len() as u64) as usize;
        let start = if multiple { 0 } else { end.saturating_sub(1) };
        let answered = self.due.range_mut(start..end).filter_map(Option::take).map(&mut each).count() as u64;
        while self.due.pop_front_if(|due| due.is_none()).is_some() {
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
        (0..5).for_each(|_| unconfirmed.push(Ticks::new(Default::default())));
        let answers = [(2, false), (2, false), (3, true), (1, false), (5, false), (u64::MAX, true)];
        assert_eq!(answers.map(|(tag, multiple)| unconfirmed.answer(tag, multiple, drop)), [1, 0, 2, 0, 1, 1]);
        assert_eq!(unconfirmed.count(), 0);
    }
}
